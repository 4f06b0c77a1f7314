// A sort becomes a bitonic network: a loop in each round of which an element meets the one whose
// index differs by a mask. Every comparison ascends, so elements past the end are simply left out.
// Only what the comparison needs goes through it, along with the original positions. Those make the
// sort stable, and at the end tell where each operand's elements come from.

#include "conversion/fuse/OrderedOps.h"

#include "dialect/Elements.h"
#include "dialect/RankIndexing.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"

#include <cstdint>
#include <limits>

namespace mlir::strew {
namespace {

class SortExpander {
public:
  SortExpander(OpBuilder &builder, SortOp op)
      : b(builder), loc(op.getLoc()), op(op), dim(static_cast<int64_t>(op.getDim())),
        first(op.getOperand(0)), sizes(tensor::getMixedSizes(b, loc, first)),
        length(getValueOrCreateConstantIndexOp(b, loc, sizes[dim])) {
    int64_t size = cast<RankedTensorType>(first.getType()).getDimSize(dim);
    isShort = ShapedType::isStatic(size) && size <= std::numeric_limits<int32_t>::max();
    position = b.getIntegerType(isShort ? 32 : 64);
  }

  SmallVector<Value> run() {
    Value origins = op.getComparator().empty() ? sortByKeys() : sortByRegion();
    return llvm::map_to_vector(op.getInputs(), [&](Value input) {
      return generate(b, loc, sizes, getElementTypeOrSelf(input), origins,
                      [&](ValueRange origin, ValueRange indices) -> Value {
                        SmallVector<Value> from(indices);
                        from[dim] = resize(resize(origin[0], position), b.getIndexType());
                        return b.create<tensor::ExtractOp>(loc, input, from);
                      });
    });
  }

private:
  /// Says of two entries, which are an element of each tensor, whether the first goes first. Unless
  /// they are the same, it must say the opposite if they are swapped.
  using Comparison = function_ref<Value(ValueRange, ValueRange)>;

  Value constant(int64_t number) { return b.create<arith::ConstantIndexOp>(loc, number); }
  Value resize(Value x, Type type) { return getValueOrCreateCastToIndexLike(b, loc, type, x); }
  Value select(Value condition, Value yes, Value no) {
    return b.create<arith::SelectOp>(loc, condition, yes, no);
  }
  Value isLess(Value x, Value y) {
    return b.create<arith::CmpIOp>(loc, arith::CmpIPredicate::slt, x, y);
  }
  Value isEqual(Value x, Value y) {
    return b.create<arith::CmpIOp>(loc, arith::CmpIPredicate::eq, x, y);
  }

  Value sortByKeys() {
    IntegerType type = getSortKeyType(getElementTypeOrSelf(first));
    // Where both fit, a key and its position travel as the halves of one number.
    bool isPacked = isShort && type.getWidth() == 32;
    type = isPacked ? b.getI64Type() : type;
    Value keys = generate(b, loc, sizes, type, first, [&](ValueRange given, ValueRange indices) {
      Value key = resize(createSortKey(b, loc, given[0], op.getOrder()), type);
      if (isPacked) {
        key = b.create<arith::ShLIOp>(loc, key, b.create<arith::ConstantIntOp>(loc, type, 32));
        key = b.create<arith::OrIOp>(loc, key, resize(indices[dim], type));
      }
      return key;
    });
    if (isPacked)
      return runNetwork(keys, [&](ValueRange x, ValueRange y) { return isLess(x[0], y[0]); });
    return runNetwork({keys, createPositions(b, loc, first, dim, position)},
                      [&](ValueRange x, ValueRange y) {
                        Value areTied = isEqual(x[0], y[0]);
                        Value isEarlier = isLess(x[1], y[1]);
                        return select(areTied, isEarlier, isLess(x[0], y[0]));
                      });
  }

  Value sortByRegion() {
    Block &comparator = op.getComparator().front();
    SmallVector<Value> tensors;
    SmallVector<unsigned> compared;
    for (auto [number, input] : llvm::enumerate(op.getInputs())) {
      if (comparator.getArgument(2 * number).use_empty() &&
          comparator.getArgument(2 * number + 1).use_empty())
        continue;
      compared.push_back(number);
      tensors.push_back(input);
    }
    tensors.push_back(createPositions(b, loc, first, dim, position));
    // Both partners ask the region the same question, so they agree even if it is no order at all.
    return runNetwork(tensors, [&](ValueRange x, ValueRange y) -> Value {
      Value wasFirst = isLess(x.back(), y.back());
      IRMapping scalars;
      for (auto [number, own, other] : llvm::zip(compared, x, y)) {
        scalars.map(comparator.getArgument(2 * number), select(wasFirst, other, own));
        scalars.map(comparator.getArgument(2 * number + 1), select(wasFirst, own, other));
      }
      for (Operation &step : comparator.without_terminator())
        b.clone(step, scalars);
      Value overtakes = scalars.lookupOrDefault(comparator.back().getOperand(0));
      return b.create<arith::XOrIOp>(loc, wasFirst, overtakes);
    });
  }

  /// Merging runs of 1, 2, 4, ... elements takes 1, 2, 3, ... rounds.
  Value countRounds() {
    IndexValue one(1);
    Value last = (maxOf(IndexValue(b, loc, length), one) - one).materialize();
    Value zeros = b.createOrFold<math::CountLeadingZerosOp>(
        loc, b.createOrFold<arith::IndexCastOp>(loc, b.getI64Type(), last));
    IndexValue merges =
        IndexValue(64) -
        IndexValue(b, loc, b.createOrFold<arith::IndexCastOp>(loc, b.getIndexType(), zeros));
    return (merges * (merges + one) / IndexValue(2)).materialize();
  }

  /// Sorts the tensors alike, and gives the last.
  Value runNetwork(ValueRange tensors, Comparison goesFirst) {
    Value zero = constant(0);
    Value one = constant(1);
    // The loop carries the length of the runs being merged, the distance, and then the tensors.
    SmallVector<Value> inits{one, one};
    llvm::append_range(inits, tensors);
    auto loop = b.create<scf::ForOp>(loc, zero, countRounds(), one, inits,
                                     [&](OpBuilder &, Location, Value, ValueRange carried) {
                                       b.create<scf::YieldOp>(loc, buildRound(carried, goesFirst));
                                     });
    return loop.getResults().back();
  }

  SmallVector<Value> buildRound(ValueRange carried, Comparison goesFirst) {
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
    SmallVector<AffineMap> maps(2 * tensors.size(), b.getMultiDimIdentityMap(sizes.size()));
    SmallVector<utils::IteratorType> iterators(sizes.size(), utils::IteratorType::parallel);
    auto step = b.create<linalg::GenericOp>(
        loc, tensors.getTypes(), tensors, empties, maps, iterators,
        [&](OpBuilder &, Location, ValueRange elements) {
          b.create<linalg::YieldOp>(
              loc, meet(tensors, elements.take_front(tensors.size()), mask, goesFirst));
        });
    llvm::append_range(next, step.getResults());
    return next;
  }

  /// What takes the place of `own`: it or its partner.
  SmallVector<Value> meet(ValueRange tensors, ValueRange own, Value mask, Comparison goesFirst) {
    auto indices = llvm::map_to_vector(llvm::seq(sizes.size()), [&](size_t loop) -> Value {
      return b.create<linalg::IndexOp>(loc, loop);
    });
    Value here = indices[dim];
    Value there = b.create<arith::XOrIOp>(loc, here, mask);
    indices[dim] = select(isLess(there, length), there, here);
    auto other = llvm::map_to_vector(tensors, [&](Value tensor) -> Value {
      return b.create<tensor::ExtractOp>(loc, tensor, indices);
    });
    Value isFirst = isLess(here, there);
    Value stays = isEqual(isFirst, goesFirst(own, other));
    return llvm::map_to_vector(llvm::seq(own.size()),
                               [&](size_t i) { return select(stays, own[i], other[i]); });
  }

  OpBuilder &b;
  Location loc;
  SortOp op;
  int64_t dim;
  Value first;
  SmallVector<OpFoldResult> sizes;
  Value length;
  /// Positions fit in an i32.
  bool isShort = false;
  Type position;
};

} // namespace

SmallVector<Value> expandSort(OpBuilder &builder, SortOp op) {
  return SortExpander(builder, op).run();
}

} // namespace mlir::strew
