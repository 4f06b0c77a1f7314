// A sort becomes a bitonic network: a loop in each round of which an element meets the one whose
// index differs by a mask. Every comparison ascends, so elements past the end are simply left out.
// The original positions travel along, and make the sort stable.

#include "dialect/Elements.h"
#include "transforms/import/Foreign.h"
#include "transforms/import/Scalars.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <cstdint>

namespace mlir::strew {
namespace {

class SortImporter {
public:
  SortImporter(RewriterBase &rewriter, Operation *op, int64_t dim)
      : b(rewriter), op(op), loc(op->getLoc()), dim(dim),
        shape(cast<RankedTensorType>(op->getOperand(0).getType()).getShape()),
        sizes(getAsIndexOpFoldResult(op->getContext(), shape)) {}

  LogicalResult run() {
    // The loop carries the length of the runs being merged, the distance, and then the tensors.
    SmallVector<Value> inits{constant(1), constant(1)};
    llvm::append_range(inits, castToSignless(b, loc, op->getOperands()));
    inits.push_back(
        generate(b, loc, sizes, b.getI64Type(), {}, [&](ValueRange, ValueRange indices) {
          return b.create<arith::IndexCastOp>(loc, b.getI64Type(), indices[dim]);
        }));
    int64_t stages = shape[dim] > 1 ? llvm::Log2_64_Ceil(shape[dim]) : 0;
    Value zero = constant(0);
    Value rounds = constant(stages * (stages + 1) / 2);
    auto loop = b.create<scf::ForOp>(loc, zero, rounds, constant(1), inits,
                                     [&](OpBuilder &, Location, Value, ValueRange carried) {
                                       b.create<scf::YieldOp>(loc, buildRound(carried));
                                     });
    if (failed(status))
      return failure();
    replaceCastingSigns(b, op, loop.getResults().drop_front(2).drop_back());
    return success();
  }

private:
  Value constant(int64_t number) { return b.create<arith::ConstantIndexOp>(loc, number); }
  Value select(Value condition, Value yes, Value no) {
    return b.create<arith::SelectOp>(loc, condition, yes, no);
  }
  Value isLess(Value x, Value y) {
    return b.create<arith::CmpIOp>(loc, arith::CmpIPredicate::slt, x, y);
  }
  Value isEqual(Value x, Value y) {
    return b.create<arith::CmpIOp>(loc, arith::CmpIPredicate::eq, x, y);
  }

  SmallVector<Value> buildRound(ValueRange carried) {
    Value run = carried[0];
    Value distance = carried[1];
    Value one = constant(1);
    Value merged = b.create<arith::AddIOp>(loc, run, run);
    // A merge starts by mirroring its second run.
    Value mirror = b.create<arith::SubIOp>(loc, merged, one);
    Value mask = select(isEqual(distance, run), mirror, distance);
    Value isLast = isEqual(distance, one);
    Value half = b.create<arith::ShRUIOp>(loc, distance, one);
    SmallVector<Value> next{select(isLast, merged, run), select(isLast, merged, half)};

    ValueRange tensors = carried.drop_front(2);
    auto empties = llvm::map_to_vector(tensors, [&](Value tensor) -> Value {
      return b.create<tensor::EmptyOp>(loc, sizes, getElementTypeOrSelf(tensor));
    });
    SmallVector<AffineMap> maps(2 * tensors.size(), b.getMultiDimIdentityMap(shape.size()));
    SmallVector<utils::IteratorType> iterators(shape.size(), utils::IteratorType::parallel);
    auto step = b.create<linalg::GenericOp>(
        loc, tensors.getTypes(), tensors, empties, maps, iterators,
        [&](OpBuilder &, Location, ValueRange elements) {
          b.create<linalg::YieldOp>(loc, meet(tensors, elements.take_front(tensors.size()), mask));
        });
    llvm::append_range(next, step.getResults());
    return next;
  }

  /// What takes the place of `own`: it or its partner.
  SmallVector<Value> meet(ValueRange tensors, ValueRange own, Value mask) {
    auto indices = llvm::map_to_vector(llvm::seq(shape.size()), [&](size_t loop) -> Value {
      return b.create<linalg::IndexOp>(loc, loop);
    });
    Value here = indices[dim];
    Value there = b.create<arith::XOrIOp>(loc, here, mask);
    Value exists =
        b.create<arith::CmpIOp>(loc, arith::CmpIPredicate::ult, there, constant(shape[dim]));
    indices[dim] = select(exists, there, here);
    auto other = llvm::map_to_vector(tensors, [&](Value tensor) -> Value {
      return b.create<tensor::ExtractOp>(loc, tensor, indices);
    });
    auto pick = [&](Value condition, ValueRange yes, ValueRange no) {
      return llvm::map_to_vector(llvm::seq(yes.size()),
                                 [&](size_t i) { return select(condition, yes[i], no[i]); });
    };
    Value wasFirst = isLess(own.back(), other.back());
    SmallVector<Value> earlier = pick(wasFirst, own.drop_back(), other);
    SmallVector<Value> later = pick(wasFirst, ValueRange(other).drop_back(), own);
    Value goesFirst = isEqual(wasFirst, keepsOrder(earlier, later));
    return pick(isEqual(goesFirst, isLess(here, there)), own, other);
  }

  /// StableHLO's region says whether its first element is less, and torch-mlir's whether it may
  /// stay first.
  Value keepsOrder(ValueRange earlier, ValueRange later) {
    bool isTorch = isOfTorchMlir(op);
    Block &comparator = op->getRegion(0).front();
    IRMapping scalars;
    for (unsigned i : llvm::seq(op->getNumOperands())) {
      scalars.map(comparator.getArgument(2 * i), isTorch ? earlier[i] : later[i]);
      scalars.map(comparator.getArgument(2 * i + 1), isTorch ? later[i] : earlier[i]);
    }
    Value no = b.create<arith::ConstantIntOp>(loc, b.getI1Type(), 0);
    status = scalarize(b, comparator, scalars);
    if (failed(status))
      return no;
    Value answer = scalars.lookupOrDefault(comparator.back().getOperand(0));
    return isTorch ? withNansLargest(answer) : isEqual(answer, no);
  }

  /// As PyTorch has it. torch-mlir's plain comparison gives NaN no place in the order.
  Value withNansLargest(Value answer) {
    using Predicate = arith::CmpFPredicate;
    auto compare = answer.getDefiningOp<arith::CmpFOp>();
    if (!compare || !llvm::is_contained({Predicate::OLE, Predicate::OGE}, compare.getPredicate()))
      return answer;
    Value larger = compare.getPredicate() == Predicate::OGE ? compare.getLhs() : compare.getRhs();
    return b.create<arith::OrIOp>(loc, answer,
                                  b.create<arith::CmpFOp>(loc, Predicate::UNO, larger, larger));
  }

  RewriterBase &b;
  Operation *op;
  Location loc;
  int64_t dim;
  ArrayRef<int64_t> shape;
  SmallVector<OpFoldResult> sizes;
  LogicalResult status = success();
};

} // namespace

LogicalResult importSort(RewriterBase &rewriter, Operation *op) {
  if (op->getNumOperands() == 0 || op->getNumRegions() != 1 ||
      !llvm::equal(op->getOperandTypes(), op->getResultTypes()))
    return reportMalformed(op);
  if (failed(verifyStatic(op)))
    return failure();
  auto asArgument = [&](Type element) {
    return isOfTorchMlir(op) ? element : RankedTensorType::get({}, element);
  };
  SmallVector<Type> arguments;
  for (Type type : op->getOperandTypes())
    arguments.append(2, asArgument(getElementTypeOrSelf(type)));
  int64_t rank = cast<RankedTensorType>(op->getOperand(0).getType()).getRank();
  auto given = dyn_cast_if_present<IntegerAttr>(getForeignAttr(op, "dimension"));
  int64_t dim = given ? given.getValue().trySExtValue().value_or(rank) : -1;
  if (dim < -rank || dim >= rank || failed(verifyCompatibleShapes(op->getOperandTypes())) ||
      !hasSignature(op->getRegion(0), arguments, asArgument(rewriter.getI1Type())))
    return reportMalformed(op);
  return SortImporter(rewriter, op, dim < 0 ? dim + rank : dim).run();
}

} // namespace mlir::strew
