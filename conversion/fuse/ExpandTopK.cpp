// A top-k works on entries: an element's key (the smaller, the better) and its position, which
// breaks ties. A long row is first narrowed down in one pass. If it is cut into blocks, the best k
// entries lie in the k blocks whose own best are the best. For the two largest, with blocks of 3:
//
//   elements      3 1 4 | 1 5 9 | 2 6 5 | 3 5 8
//   their best    4     | 9     | 6     | 8
//   candidates            1 5 9           3 5 8
//
// Among the blocks, and then among the candidates, a few are found by one search each, and many by
// sorting.

#include "conversion/fuse/OrderedOps.h"

#include "dialect/Elements.h"
#include "dialect/RankIndexing.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"

#include <cstdint>
#include <optional>

namespace mlir::strew {
namespace {

constexpr int64_t kMostSearches = 16;
/// The candidates are at most this share of a row, and come in blocks of this many to so many.
constexpr int64_t kLeastNarrowing = 4;
constexpr int64_t kNarrowestKeyBlock = 4;
constexpr int64_t kWidestKeyBlock = 64;

class TopKExpander {
public:
  TopKExpander(OpBuilder &builder, TopKOp op)
      : b(builder), loc(op.getLoc()), op(op), dim(static_cast<int64_t>(op.getDim())), k(op.getK()),
        sizes(tensor::getMixedSizes(b, loc, op.getInput())), length(at(sizes[dim])),
        keyType(getSortKeyType(op.getInput().getType().getElementType())) {}

  SmallVector<Value> run() {
    Value best = findBest();
    Type element = op.getInput().getType().getElementType();
    Type position = op.getPositions().getType().getElementType();
    SmallVector<OpFoldResult> shape = sizesWith(IndexValue(k));
    Value values = generate(b, loc, shape, element, best, [&](ValueRange found, ValueRange row) {
      return readWithin(row, asIndex(found[0]), length, createZero(b, loc, element),
                        [&](ValueRange indices) { return read(op.getInput(), indices); });
    });
    Value positions = generate(b, loc, shape, position, best, [&](ValueRange found, ValueRange) {
      Value exists = isLess(asIndex(found[0]), length.materialize());
      Value absent = b.create<arith::ConstantIntOp>(loc, position, -1);
      return select(exists, getValueOrCreateCastToIndexLike(b, loc, position, found[0]), absent);
    });
    return {values, positions};
  }

private:
  using ElementReader = function_ref<Value(ValueRange)>;

  IndexValue at(OpFoldResult index) { return {b, loc, index}; }
  Value asIndex(Value word) { return b.create<arith::IndexCastOp>(loc, b.getIndexType(), word); }
  Value asWord(Value index) { return b.create<arith::IndexCastOp>(loc, b.getI64Type(), index); }
  Value largest(Type type) { return createIdentity(b, loc, type, Combiner::Min); }
  Value select(Value condition, Value yes, Value no) {
    return b.create<arith::SelectOp>(loc, condition, yes, no);
  }
  Value isLess(Value x, Value y) {
    return b.create<arith::CmpIOp>(loc, arith::CmpIPredicate::slt, x, y);
  }
  Value isEqual(Value x, Value y) {
    return b.create<arith::CmpIOp>(loc, arith::CmpIPredicate::eq, x, y);
  }
  /// Of two entries.
  Value precedes(ValueRange x, ValueRange y) {
    Value areTied = isEqual(x[0], y[0]);
    Value isEarlier = isLess(x[1], y[1]);
    return select(areTied, isEarlier, isLess(x[0], y[0]));
  }

  SmallVector<OpFoldResult> sizesWith(IndexValue count) {
    SmallVector<OpFoldResult> shape = sizes;
    shape[dim] = count.get(b);
    return shape;
  }
  Value fill(ArrayRef<OpFoldResult> shape, Value scalar) {
    return generate(b, loc, shape, scalar.getType(), {},
                    [&](ValueRange, ValueRange) { return scalar; });
  }
  Value read(Value tensor, ValueRange indices) {
    return b.create<tensor::ExtractOp>(loc, tensor, indices);
  }
  Value readKey(ValueRange indices) {
    return createSortKey(b, loc, read(op.getInput(), indices), op.getOrder());
  }

  /// The element at `place` in the row of `indices`, or `otherwise` if the row has only `count`.
  Value readWithin(SmallVector<Value> indices, Value place, IndexValue count, Value otherwise,
                   ElementReader reader) {
    indices[dim] = place;
    auto choice = b.create<scf::IfOp>(
        loc, isLess(place, count.materialize()),
        [&](OpBuilder &, Location) { b.create<scf::YieldOp>(loc, reader(indices)); },
        [&](OpBuilder &, Location) { b.create<scf::YieldOp>(loc, otherwise); });
    return choice.getResult(0);
  }

  /// The positions of the best k elements.
  Value findBest() {
    auto ofElement = [&](ValueRange indices) { return readKey(indices); };
    auto inPlace = [&](ValueRange indices) { return indices[dim]; };
    IndexValue one(1);
    IndexValue width =
        minOf(maxOf(length / IndexValue(kLeastNarrowing * k), one), IndexValue(kWidestKeyBlock));
    if (std::optional<int64_t> known = getConstantIntValue(width.get(b));
        known && *known < kNarrowestKeyBlock)
      return chooseAmong(length, inPlace, length, ofElement);

    IndexValue blocks = (length + width - one) / width;
    Value bestKeys = findBestOfBlocks(blocks, width);
    Value chosen = chooseAmong(maxOf(blocks, IndexValue(k)), inPlace, blocks,
                               [&](ValueRange indices) { return read(bestKeys, indices); });
    auto inChosenBlock = [&](ValueRange indices) {
      IndexValue place = at(indices[dim]);
      SmallVector<Value> slot(indices);
      slot[dim] = (place % IndexValue(k)).materialize();
      return (at(asIndex(read(chosen, slot))) * width + place / IndexValue(k)).materialize();
    };
    return chooseAmong(width * IndexValue(k), inChosenBlock, length, ofElement);
  }

  Value findBestOfBlocks(IndexValue blocks, IndexValue width) {
    Value init = fill(sizesWith(blocks), largest(keyType));
    // It is there only to give the loop within a block its length.
    Value block = b.create<tensor::EmptyOp>(loc, width.get(b), b.getI1Type());
    AffineMap all = b.getMultiDimIdentityMap(sizes.size() + 1);
    SmallVector<utils::IteratorType> iterators(sizes.size(), utils::IteratorType::parallel);
    iterators.push_back(utils::IteratorType::reduction);
    auto body = [&](OpBuilder &, Location, ValueRange arguments) {
      auto indices = llvm::map_to_vector(llvm::seq(iterators.size()), [&](size_t loop) -> Value {
        return b.create<linalg::IndexOp>(loc, loop);
      });
      IndexValue step = at(indices.pop_back_val());
      // A short last block repeats its last element.
      indices[dim] = minOf(at(indices[dim]) * width + step, length - IndexValue(1)).materialize();
      b.create<linalg::YieldOp>(loc,
                                combine(b, loc, Combiner::Min, arguments[1], readKey(indices)));
    };
    SmallVector<AffineMap> maps{all.getMinorSubMap(1), all.getMajorSubMap(sizes.size())};
    return b.create<linalg::GenericOp>(loc, init.getType(), block, init, maps, iterators, body)
        .getResult(0);
  }

  /// The positions of the best k of `count` entries, which are k or more. A position from `end` on
  /// stands for no entry, and has the worst key.
  Value chooseAmong(IndexValue count, ElementReader positionOf, IndexValue end,
                    ElementReader keyAt) {
    SmallVector<OpFoldResult> shape = sizesWith(count);
    Value positions = generate(b, loc, shape, b.getI64Type(), {},
                               [&](ValueRange, ValueRange row) { return asWord(positionOf(row)); });
    Value keys = generate(b, loc, shape, keyType, positions, [&](ValueRange place, ValueRange row) {
      return readWithin(row, asIndex(place[0]), end, largest(keyType), keyAt);
    });
    return k <= kMostSearches ? searchInTurn(keys, positions) : sortAndCut(keys, positions);
  }

  Value sortAndCut(Value keys, Value positions) {
    auto sort = b.create<SortOp>(loc, ValueRange{keys, positions}, dim,
                                 [&](ValueRange x, ValueRange y) { return precedes(x, y); });
    Value sorted = expandSort(b, sort).back();
    sort.erase();
    return b.create<tensor::ExtractSliceOp>(loc, sorted, repeated(0), sizesWith(IndexValue(k)),
                                            repeated(1));
  }

  SmallVector<OpFoldResult> repeated(int64_t number) {
    return SmallVector<OpFoldResult>(sizes.size(), b.getIndexAttr(number));
  }

  /// The least `term` in each row, as a column. A term comes from an entry and from the row's
  /// elements of `columns`.
  Value findLeast(ValueRange entries, ValueRange columns, Type type,
                  function_ref<Value(ValueRange, ValueRange)> term) {
    Value init = fill(sizesWith(IndexValue(1)), largest(type));
    AffineMap all = b.getMultiDimIdentityMap(sizes.size());
    SmallVector<AffineMap> maps(entries.size(), all);
    maps.append(columns.size() + 1,
                all.dropResult(dim).insertResult(b.getAffineConstantExpr(0), dim));
    SmallVector<utils::IteratorType> iterators(sizes.size(), utils::IteratorType::parallel);
    iterators[dim] = utils::IteratorType::reduction;
    SmallVector<Value> inputs(entries);
    llvm::append_range(inputs, columns);
    auto body = [&](OpBuilder &, Location, ValueRange arguments) {
      Value next = term(arguments.take_front(entries.size()),
                        arguments.slice(entries.size(), columns.size()));
      b.create<linalg::YieldOp>(loc, combine(b, loc, Combiner::Min, arguments.back(), next));
    };
    return b.create<linalg::GenericOp>(loc, init.getType(), inputs, init, maps, iterators, body)
        .getResult(0);
  }

  /// Each turn finds the best entry that comes after the last one found: first its key, and then
  /// its position. Both are plain minima, which threads and vectors can share.
  Value searchInTurn(Value keys, Value positions) {
    Type word = b.getI64Type();
    SmallVector<OpFoldResult> column = sizesWith(IndexValue(1));
    SmallVector<Value> inits{fill(column, createIdentity(b, loc, keyType, Combiner::Max)),
                             fill(column, createIdentity(b, loc, word, Combiner::Max)),
                             b.create<tensor::EmptyOp>(loc, sizesWith(IndexValue(k)), word)};
    auto turn = [&](OpBuilder &, Location, Value number, ValueRange carried) {
      Value key = findLeast({keys, positions}, carried.take_front(2), keyType,
                            [&](ValueRange entry, ValueRange last) {
                              Value isLeft = precedes(last, entry);
                              return select(isLeft, entry[0], largest(keyType));
                            });
      Value position = findLeast({keys, positions}, {carried[0], carried[1], key}, word,
                                 [&](ValueRange entry, ValueRange row) {
                                   Value isLeft = precedes(row, entry);
                                   Value counts = b.create<arith::AndIOp>(
                                       loc, isLeft, isEqual(entry[0], row[2]));
                                   return select(counts, entry[1], largest(word));
                                 });
      SmallVector<OpFoldResult> offsets = repeated(0);
      offsets[dim] = number;
      Value found =
          b.create<tensor::InsertSliceOp>(loc, position, carried[2], offsets, column, repeated(1));
      b.create<scf::YieldOp>(loc, ValueRange{key, position, found});
    };
    Value zero = b.create<arith::ConstantIndexOp>(loc, 0);
    Value turns = b.create<arith::ConstantIndexOp>(loc, k);
    Value one = b.create<arith::ConstantIndexOp>(loc, 1);
    return b.create<scf::ForOp>(loc, zero, turns, one, inits, turn).getResults().back();
  }

  OpBuilder &b;
  Location loc;
  TopKOp op;
  int64_t dim;
  int64_t k;
  SmallVector<OpFoldResult> sizes;
  IndexValue length;
  Type keyType;
};

} // namespace

SmallVector<Value> expandTopK(OpBuilder &builder, TopKOp op) {
  return TopKExpander(builder, op).run();
}

} // namespace mlir::strew
