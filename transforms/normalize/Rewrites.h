// The rewrites of single ops that `normalize` and `foldViewMatmul` apply. Those of `normalize`
// build at the rewriter's insertion point, which is before the op.

#ifndef STREW_TRANSFORMS_NORMALIZE_REWRITES_H
#define STREW_TRANSFORMS_NORMALIZE_REWRITES_H

#include "dialect/Dialect.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/PatternMatch.h"

namespace mlir::strew {

void normalizeOp(RewriterBase &rewriter, CatOp op);
void normalizeOp(RewriterBase &rewriter, RepeatOp op);
void normalizeOp(RewriterBase &rewriter, ViewOp op);
void normalizeOp(RewriterBase &rewriter, tensor::ConcatOp op);
void normalizeOp(RewriterBase &rewriter, tensor::ReshapeOp op);
void normalizeOp(RewriterBase &rewriter, tensor::CollapseShapeOp op);
void normalizeOp(RewriterBase &rewriter, tensor::ExpandShapeOp op);
void normalizeOp(RewriterBase &rewriter, tensor::SplatOp op);
void normalizeOp(RewriterBase &rewriter, tensor::GenerateOp op);
void normalizeOp(RewriterBase &rewriter, tensor::ExtractOp op);
void normalizeOp(RewriterBase &rewriter, tensor::InsertOp op);
void normalizeOp(RewriterBase &rewriter, linalg::MapOp op);
void normalizeOp(RewriterBase &rewriter, linalg::SoftmaxOp op);

/// For a product of three or more tensors, where that saves work.
LogicalResult contractInPairs(EinsumOp op, RewriterBase &rewriter);
LogicalResult contractInPairs(linalg::GenericOp op, RewriterBase &rewriter);

/// For `arith`, `math` and `complex` ops on tensors.
void normalizeElementwise(RewriterBase &rewriter, Operation *op);

/// For splat constants, and for views and slices of fills. Leaves any other op alone.
void normalizeUniform(RewriterBase &rewriter, Operation *op);

/// Makes two views of each that both merges and divides dimensions. Between them the tensor is
/// flat, where one exchange takes any sharding of the input to any of the result.
void splitViews(RewriterBase &rewriter, func::FuncOp function);

/// Where a reduction compares and selects, gives it the max or min op that this amounts to.
void nameExtrema(RewriterBase &rewriter, linalg::LinalgOp op);

/// Keeps apart the dimensions that views flatten on their way to a product in `block`, and gives
/// the products that it rewrote.
SmallVector<Operation *> unflattenProducts(RewriterBase &rewriter, Block &block);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_NORMALIZE_REWRITES_H
