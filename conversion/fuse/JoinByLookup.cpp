// A rotary embedding joins two halves of a tensor, one of them negated, and multiplies the result.
// Stored, each half takes a kernel. As one pointwise op that looks its elements up, it fuses with
// its user:
//
//   concat(-x[:, 4:8], x[:, 0:4])    ->    y[i, j] = j < 4 ? -x[i, j + 4] : x[i, j - 4]

#include "conversion/fuse/JoinByLookup.h"

#include "conversion/ir/Strides.h"
#include "dialect/Elements.h"
#include "dialect/analysis/Structure.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::strew {

namespace {

/// A slice of a tensor, perhaps with a pointwise op after it.
struct JoinedPart {
  explicit JoinedPart(Value part) {
    auto op = part.getDefiningOp<linalg::GenericOp>();
    if (op && op->getNumOperands() == 2 && op->getNumResults() == 1 && isPure(op) &&
        !op.hasIndexSemantics() && op.getRegionOutputArgs().front().use_empty() &&
        llvm::all_of(op.getIndexingMapsArray(), [](AffineMap map) { return map.isIdentity(); }))
      change = op;
    slice = (change ? change->getOperand(0) : part).getDefiningOp<tensor::ExtractSliceOp>();
  }

  bool canBeLookedUp() {
    return slice && slice.hasUnitStride() && slice.getOffsets().empty() &&
           slice.getDroppedDims().none();
  }

  Value elementAt(ImplicitLocOpBuilder &b, SmallVector<Value> indices) {
    for (auto [index, offset] : llvm::zip_equal(indices, slice.getStaticOffsets()))
      index = b.createOrFold<arith::AddIOp>(index, b.create<arith::ConstantIndexOp>(offset));
    Value element = b.create<tensor::ExtractOp>(slice.getSource(), indices);
    if (!change)
      return element;
    IRMapping scalars;
    scalars.map(change.getBody()->getArgument(0), element);
    for (Operation &step : change.getBody()->without_terminator())
      b.clone(step, scalars);
    return scalars.lookupOrDefault(change.getBody()->back().getOperand(0));
  }

  linalg::GenericOp change;
  tensor::ExtractSliceOp slice;
};

} // namespace

LogicalResult joinByLookup(tensor::ConcatOp op, PatternRewriter &rewriter) {
  const auto dim = static_cast<int64_t>(op.getDim());
  if (op.getInputs().size() != 2 || !llvm::all_of(op->getUsers(), [](Operation *user) {
        auto structured = dyn_cast<linalg::LinalgOp>(user);
        return isa<tensor::DimOp>(user) || (structured && isPointwise(structured));
      }))
    return failure();
  JoinedPart first(op.getInputs()[0]), second(op.getInputs()[1]);
  if (!first.canBeLookedUp() || !second.canBeLookedUp() ||
      first.slice.getSource() != second.slice.getSource())
    return failure();
  const int64_t half = first.slice.getType().getDimSize(dim);
  if (half <= 0 || half != second.slice.getType().getDimSize(dim))
    return failure();
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Indices sizes = first.slice.getMixedSizes();
  sizes[dim] = b.getIndexAttr(2 * half);
  auto element = [&](ValueRange, ValueRange at) {
    Value count = b.create<arith::ConstantIndexOp>(half);
    SmallVector<Value> within = at;
    within[dim] = b.create<arith::RemUIOp>(at[dim], count);
    Value isFirst = b.create<arith::CmpIOp>(arith::CmpIPredicate::ult, at[dim], count);
    Value ofFirst = first.elementAt(b, within);
    return b.create<arith::SelectOp>(isFirst, ofFirst, second.elementAt(b, within));
  };
  Value joined = generate(b, op.getLoc(), sizes, op.getType().getElementType(), {}, element);
  rewriter.replaceOp(op, castTensor(b, op.getLoc(), joined, op.getType()));
  return success();
}

} // namespace mlir::strew
