// Ops that speak of single elements become linalg ops or slices, which have rules.

#include "transforms/normalize/Rewrites.h"

#include "dialect/Elements.h"
#include "dialect/rules/Tensors.h"
#include "transforms/normalize/Rewriting.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"

#include <cstdint>

namespace mlir::strew {
namespace {

/// For `arith`, `math` and `complex` ops on tensors.
struct ExpandElementwise : OpTraitRewritePattern<OpTrait::Elementwise> {
  using OpTraitRewritePattern::OpTraitRewritePattern;
  LogicalResult matchAndRewrite(Operation *op, PatternRewriter &rewriter) const override;
};

} // namespace

LogicalResult ExpandElementwise::matchAndRewrite(Operation *op, PatternRewriter &rewriter) const {
  Location loc = op->getLoc();
  SmallVector<Value> tensors = llvm::filter_to_vector(op->getOperands(), isTensor);
  if (tensors.empty() || op->getNumRegions() > 0)
    return failure();
  SmallVector<Value> results;
  for (OpResult result : op->getResults()) {
    auto sizes = sizesOf(rewriter, typeOf(result), [&](int64_t dim) {
      return rewriter.createOrFold<tensor::DimOp>(loc, tensors.front(), dim);
    });
    results.push_back(generate(rewriter, loc, sizes, getElementTypeOrSelf(result), tensors,
                               [&](ValueRange elements, ValueRange) -> Value {
                                 IRMapping mapping;
                                 mapping.map(tensors, elements);
                                 Operation *scalar = op->clone(mapping);
                                 for (Value value : scalar->getResults())
                                   value.setType(getElementTypeOrSelf(value));
                                 return rewriter.insert(scalar)->getResult(
                                     result.getResultNumber());
                               }));
    inheritAttributes(op, results.back().getDefiningOp());
  }
  rewriter.replaceOp(op, results);
  return success();
}

/// Copies the body of `op` with `arguments` for its block's, and gives what it yields.
static Value inlineBody(RewriterBase &rewriter, Operation *op, ValueRange arguments) {
  Block &body = op->getRegion(0).front();
  IRMapping mapping;
  mapping.map(body.getArguments(), arguments);
  for (Operation &step : body.without_terminator())
    rewriter.clone(step, mapping);
  return mapping.lookupOrDefault(body.getTerminator()->getOperand(0));
}

static LogicalResult expandGenerate(tensor::GenerateOp op, PatternRewriter &rewriter) {
  RankedTensorType type = op.getType();
  auto sizes = getMixedValues(type.getShape(), op.getDynamicExtents(), rewriter);
  return replaceKeepingAttributes(
      rewriter, op,
      generate(rewriter, op.getLoc(), sizes, type.getElementType(), {},
               [&](ValueRange, ValueRange indices) { return inlineBody(rewriter, op, indices); }));
}

static LogicalResult expandMap(linalg::MapOp op, PatternRewriter &rewriter) {
  auto sizes = tensor::getMixedSizes(rewriter, op.getLoc(), op.getInit());
  return replaceKeepingAttributes(rewriter, op,
                                  generate(rewriter, op.getLoc(), sizes,
                                           getElementTypeOrSelf(op.getInit()), op.getInputs(),
                                           [&](ValueRange elements, ValueRange) {
                                             return inlineBody(rewriter, op, elements);
                                           }));
}

/// One element of a large tensor is a slice, whose rule spares gathering the tensor.
static LogicalResult sliceExtract(tensor::ExtractOp op, PatternRewriter &rewriter) {
  constexpr int64_t kMostToGather = 64;
  // Front ends keep scalars, such as a reduction's start, in constant tensors.
  if (SmallVector<Value> folded; matchPattern(op.getTensor(), m_Constant()) &&
                                 succeeded(rewriter.tryFold(op, folded)) && !folded.empty())
    return replaceKeepingAttributes(rewriter, op, folded.front());
  RankedTensorType type = op.getTensor().getType();
  if ((type.hasStaticShape() && type.getNumElements() <= kMostToGather) ||
      !isa<func::FuncOp, scf::ForOp, scf::WhileOp, scf::IfOp>(op->getParentOp()) ||
      op->getParentOfType<linalg::LinalgOp>() || op->getParentOfType<tensor::GenerateOp>())
    return failure();
  SmallVector<OpFoldResult> ones(type.getRank(), rewriter.getIndexAttr(1));
  Value element = rewriter.create<tensor::ExtractSliceOp>(
      op.getLoc(), type.clone(ArrayRef<int64_t>()), op.getTensor(),
      getAsOpFoldResult(op.getIndices()), ones, ones);
  rewriter.modifyOpInPlace(op, [&] { op->setOperands(element); });
  return success();
}

static LogicalResult sliceInsert(tensor::InsertOp op, PatternRewriter &rewriter) {
  SmallVector<OpFoldResult> ones(op.getIndices().size(), rewriter.getIndexAttr(1));
  Value empty =
      rewriter.create<tensor::EmptyOp>(op.getLoc(), ArrayRef<int64_t>(), op.getScalar().getType());
  Value element = rewriter.create<linalg::FillOp>(op.getLoc(), op.getScalar(), empty).getResult(0);
  return replaceKeepingAttributes(
      rewriter, op,
      rewriter.create<tensor::InsertSliceOp>(op.getLoc(), element, op.getDest(),
                                             getAsOpFoldResult(op.getIndices()), ones, ones));
}

void populateElementwisePatterns(RewritePatternSet &patterns) {
  patterns.add<ExpandElementwise>(patterns.getContext());
  patterns.add(expandGenerate).add(expandMap, /*benefit=*/2).add(sliceExtract).add(sliceInsert);
}

} // namespace mlir::strew
