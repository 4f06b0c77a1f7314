// StableHLO's and torch-mlir's sorts become a `strew.sort`, with their comparison as its region.

#include "dialect/Elements.h"
#include "dialect/OrderedOps.h"
#include "transforms/import/Foreign.h"
#include "transforms/import/Scalars.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/STLExtras.h"

#include <cstdint>

namespace mlir::strew {

/// As PyTorch has it. torch-mlir's plain comparison gives NaN no place in the order.
static Value withNansLargest(OpBuilder &b, Location loc, Value answer) {
  using Predicate = arith::CmpFPredicate;
  auto compare = answer.getDefiningOp<arith::CmpFOp>();
  if (!compare || !llvm::is_contained({Predicate::OLE, Predicate::OGE}, compare.getPredicate()))
    return answer;
  Value larger = compare.getPredicate() == Predicate::OGE ? compare.getLhs() : compare.getRhs();
  return b.create<arith::OrIOp>(loc, answer,
                                b.create<arith::CmpFOp>(loc, Predicate::UNO, larger, larger));
}

/// Whether `first` must precede `second`. StableHLO's region says just that of its two elements,
/// and torch-mlir's whether its first may stay first.
static FailureOr<Value> importComparison(OpBuilder &b, Operation *op, ValueRange first,
                                         ValueRange second) {
  bool isTorch = isOfTorchMlir(op);
  Block &comparator = op->getRegion(0).front();
  IRMapping scalars;
  for (unsigned i : llvm::seq(op->getNumOperands())) {
    scalars.map(comparator.getArgument(2 * i), isTorch ? second[i] : first[i]);
    scalars.map(comparator.getArgument(2 * i + 1), isTorch ? first[i] : second[i]);
  }
  if (failed(scalarize(b, comparator, scalars)))
    return failure();
  Value answer = scalars.lookupOrDefault(comparator.back().getOperand(0));
  if (!isTorch)
    return answer;
  answer = withNansLargest(b, op->getLoc(), answer);
  Value yes = b.create<arith::ConstantIntOp>(op->getLoc(), b.getI1Type(), 1);
  return Value(b.create<arith::XOrIOp>(op->getLoc(), answer, yes));
}

LogicalResult importSort(RewriterBase &rewriter, Operation *op) {
  if (op->getNumOperands() == 0 || op->getNumRegions() != 1 ||
      !llvm::all_of(op->getOperandTypes(), llvm::IsaPred<RankedTensorType>) ||
      !llvm::equal(op->getOperandTypes(), op->getResultTypes()))
    return reportMalformed(op);
  auto asArgument = [&](Type element) {
    return isOfTorchMlir(op) ? element : RankedTensorType::get({}, element);
  };
  SmallVector<Type> arguments;
  for (Type type : op->getOperandTypes())
    arguments.append(2, asArgument(getElementTypeOrSelf(type)));
  auto type = cast<RankedTensorType>(op->getOperand(0).getType());
  int64_t rank = type.getRank();
  auto given = dyn_cast_if_present<IntegerAttr>(getForeignAttr(op, "dimension"));
  int64_t dim = given ? given.getValue().trySExtValue().value_or(rank) : -1;
  auto hasItsShape = [&](Type other) {
    return cast<ShapedType>(other).getShape() == type.getShape();
  };
  if (dim < -rank || dim >= rank || !llvm::all_of(op->getOperandTypes(), hasItsShape) ||
      !hasSignature(op->getRegion(0), arguments, asArgument(rewriter.getI1Type())))
    return reportMalformed(op);

  Location loc = op->getLoc();
  FailureOr<Value> answer;
  auto sort = rewriter.create<SortOp>(
      loc, castToSignless(rewriter, loc, op->getOperands()), dim < 0 ? dim + rank : dim,
      [&](ValueRange first, ValueRange second) {
        answer = importComparison(rewriter, op, first, second);
        return succeeded(answer) ? *answer : createZero(rewriter, loc, rewriter.getI1Type());
      });
  if (failed(answer))
    return failure();
  (void)runRegionDCE(rewriter, sort->getRegions());
  replaceCastingSigns(rewriter, op, sort.getResults());
  return success();
}

} // namespace mlir::strew
