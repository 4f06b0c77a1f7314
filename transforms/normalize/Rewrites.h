// The rewrites that `normalize` and `foldViewMatmul` apply.

#ifndef STREW_TRANSFORMS_NORMALIZE_REWRITES_H
#define STREW_TRANSFORMS_NORMALIZE_REWRITES_H

#include "dialect/Dialect.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/PatternMatch.h"

namespace mlir::strew {

// The file of each name says what its patterns do.
void populateEinsumOrderPatterns(RewritePatternSet &patterns);
void populateElementwisePatterns(RewritePatternSet &patterns);
void populateReshapePatterns(RewritePatternSet &patterns);

LogicalResult expandSoftmax(linalg::SoftmaxOp op, PatternRewriter &rewriter);

/// Where a reduction compares and selects, gives it the max or min op that this amounts to.
LogicalResult nameExtremum(linalg::LinalgOp op, OpOperand &init, RewriterBase &rewriter);

/// Makes a `strew.attention`, and its gradient, of each attention that is written out.
void raiseAttention(func::FuncOp function);

/// Makes each `strew.attention` compute its masks and biases itself, from what they are made of.
void foldAttentionMasks(func::FuncOp function);

/// Gives each `strew.attention` its keys and values as they were before heads were repeated.
void groupAttentionHeads(func::FuncOp function);

/// Makes a `linalg.fill` of each splat, and of each view and slice of a fill.
void fillUniformTensors(func::FuncOp function);

/// Makes two views of each that both merges and divides dimensions. Between them the tensor is
/// flat, where one exchange takes any sharding of the input to any of the result.
void splitViews(func::FuncOp function);

/// Keeps apart the dimensions that views flatten on their way to a product in `block`, and gives
/// the products that it rewrote.
SmallVector<Operation *> unflattenProducts(RewriterBase &rewriter, Block &block);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_NORMALIZE_REWRITES_H
