// The local forms of a scan and a top-k whose own dimension is divided. Each rank runs the op on
// its piece, the ranks gather a summary of what they got, and each finishes alone. On two ranks:
//
//                   pieces          each rank gets       gathered                  results
//   scan sum        [3 1] [4 1]     [3 4] [4 5]          totals 4 and 5            [3 4] [8 9]
//   top_k, k = 1    [3 1] [4 1]     3 at 0, and 4 at 0   pairs (3, 0) and (4, 2)   4 at 2, on both

#include "dialect/Elements.h"
#include "dialect/OrderedOps.h"
#include "dialect/rules/Tensors.h"
#include "transforms/partition/LocalOp.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"

#include <cstdint>

namespace mlir::strew {
namespace {

/// A value, and then its position if the op gives those.
using Finding = SmallVector<Value>;

class OrderedLocalizer {
public:
  OrderedLocalizer(LocalBuilder &builder, const LocalOp &local, int64_t dim)
      : b(builder), loc(builder.loc), local(local), summary(*local.rule.summary), dim(dim),
        gather(*getSummaryGather(local.rule, local.strategy)), ranks(gather.shape.front()),
        piece(local.op->getOperand(0)), pieceSizes(tensor::getMixedSizes(builder, loc, piece)) {}

  SmallVector<Value> localize(ScanOp op) {
    Type carry = op.getCarryType();
    Type position = op.getPositions() ? getElementTypeOrSelf(op.getPositions()) : Type();
    Value wide = piece;
    if (carry != getElementTypeOrSelf(piece))
      wide = generate(b, loc, pieceSizes, carry, piece,
                      [&](ValueRange given, ValueRange) { return widen(b, loc, given[0], carry); });
    auto own = b.create<ScanOp>(loc, op.getKind(), wide, dim, op.getReverse(), op.getIsUnsigned(),
                                position);
    inheritAttributes(op, own);
    Value totals = gatherFindings(1, [&](ValueRange row) { return totalOf(own, row); });

    SmallVector<Value> carries;
    for (auto [number, result] : llvm::enumerate(own.getResults()))
      carries.push_back(generateAlong(1, getElementTypeOrSelf(result), [&](ValueRange row) {
        return joinEarlierTotals(own, totals, row)[number];
      }));
    auto finish = [&](ValueRange running, ValueRange indices) {
      Finding before = read(carries, at(indices, index(0)));
      return own.createJoin(b, before, withGlobalPosition(running));
    };
    SmallVector<Value> results;
    for (auto [number, result] : llvm::enumerate(op.getResults())) {
      Type element = getElementTypeOrSelf(result);
      results.push_back(b.generateElements(
          pieceSizes, element, own.getResults(), [&](ValueRange running, ValueRange indices) {
            return convertScalarToDtype(b, loc, finish(running, indices)[number], element,
                                        /*isUnsignedCast=*/false);
          }));
    }
    return results;
  }

  SmallVector<Value> localize(TopKOp op) {
    int64_t k = op.getK();
    // A top-k takes fewer than k elements only from a dimension that is dynamic.
    SmallVector<int64_t> shape(typeOf(piece).getShape());
    shape[dim] = shape[dim] < k ? ShapedType::kDynamic : shape[dim];
    auto own = b.create<TopKOp>(loc, castTensor(b, loc, piece, typeOf(piece).clone(shape)), dim, k,
                                op.getOrder(), getElementTypeOrSelf(op.getPositions()));
    inheritAttributes(op, own);
    Value pairs = gatherFindings(
        k, [&](ValueRange indices) { return withGlobalPosition(read(own.getResults(), indices)); });

    SmallVector<Value> candidates;
    for (auto [number, result] : llvm::enumerate(own.getResults()))
      candidates.push_back(
          generateAlong(ranks * k, getElementTypeOrSelf(result), [&](ValueRange indices) {
            IndexValue place = b.at(indices[dim]);
            Value rank = (place % IndexValue(ranks)).materialize();
            return unpack(own, pairs, rank,
                          at(indices, (place / IndexValue(ranks)).materialize()))[number];
          }));
    auto sorted = b.create<SortOp>(loc, candidates, dim, [&](ValueRange first, ValueRange second) {
      return precedes(op.getOrder(), first, second);
    });
    SmallVector<OpFoldResult> zeros(shape.size(), b.getIndexAttr(0));
    SmallVector<OpFoldResult> ones(shape.size(), b.getIndexAttr(1));
    return llvm::map_to_vector(sorted.getResults(), [&](Value all) -> Value {
      return b.create<tensor::ExtractSliceOp>(loc, all, zeros, sizesWith(k), ones);
    });
  }

private:
  Value index(int64_t number) { return b.create<arith::ConstantIndexOp>(loc, number); }
  Value compare(arith::CmpIPredicate predicate, Value x, Value y) {
    return b.create<arith::CmpIOp>(loc, predicate, x, y);
  }
  Value resize(Value integer, Type type) {
    return getValueOrCreateCastToIndexLike(b, loc, type, integer);
  }
  Value isAbsent(Value position) {
    return compare(arith::CmpIPredicate::slt, position, createZero(b, loc, position.getType()));
  }

  SmallVector<Value> at(ValueRange indices, Value place) const {
    SmallVector<Value> moved(indices);
    moved[dim] = place;
    return moved;
  }
  SmallVector<OpFoldResult> sizesWith(int64_t size) {
    SmallVector<OpFoldResult> sizes = pieceSizes;
    sizes[dim] = b.getIndexAttr(size);
    return sizes;
  }
  /// A tensor with `size` elements in each of the piece's rows.
  Value generateAlong(int64_t size, Type element, function_ref<Value(ValueRange)> body) {
    return b.generateElements(sizesWith(size), element, {},
                              [&](ValueRange, ValueRange indices) { return body(indices); });
  }
  Finding read(ValueRange tensors, ValueRange indices) {
    return llvm::map_to_vector(tensors, [&](Value tensor) -> Value {
      return b.create<tensor::ExtractOp>(loc, tensor, indices);
    });
  }

  Finding withGlobalPosition(Finding finding) {
    if (finding.size() == 1)
      return finding;
    Value own = finding[1];
    OpFoldResult global =
        b.indexing().toGlobal(local.strategy.roles, summary.factor, local.sizeOf(summary.factor),
                              resize(own, b.getIndexType()));
    finding[1] = b.create<arith::SelectOp>(loc, isAbsent(own), own,
                                           resize(b.at(global).materialize(), own.getType()));
    return finding;
  }

  Value toWord(Value number) {
    if (isa<FloatType>(number.getType()))
      number = b.create<arith::BitcastOp>(
          loc, b.getIntegerType(number.getType().getIntOrFloatBitWidth()), number);
    return resize(number, summary.word);
  }
  Value fromWord(Value word, Type type) {
    if (!isa<FloatType>(type))
      return resize(word, type);
    return b.create<arith::BitcastOp>(loc, type,
                                      resize(word, b.getIntegerType(type.getIntOrFloatBitWidth())));
  }

  /// Each rank's `count` findings in each row, as a [ranks, the piece's dimensions..., words]
  /// tensor.
  Value gatherFindings(int64_t count, function_ref<Finding(ValueRange)> find) {
    auto framed = [&](int64_t first, ArrayRef<OpFoldResult> middle) {
      Sizes sizes{b.getIndexAttr(first)};
      llvm::append_range(sizes, middle);
      sizes[dim + 1] = b.getIndexAttr(count);
      sizes.push_back(b.getIndexAttr(summary.words));
      return sizes;
    };
    Value own = b.generateElements(
        framed(1, pieceSizes), summary.word, {}, [&](ValueRange, ValueRange indices) -> Value {
          Finding parts = find(indices.drop_front().drop_back());
          if (Value number = parts[0]; isa<ComplexType>(number.getType()))
            parts = {b.create<complex::ReOp>(loc, number), b.create<complex::ImOp>(loc, number)};
          if (parts.size() == 1)
            return toWord(parts[0]);
          Value isFirst = compare(arith::CmpIPredicate::eq, indices.back(), index(0));
          Value first = toWord(parts[0]);
          return b.create<arith::SelectOp>(loc, isFirst, first, toWord(parts[1]));
        });
    return b.createTransfer(gather, own, framed(ranks, local.sizes.front()));
  }

  /// What `rank` found at `indices`, in the element types of the results of `op`.
  Finding unpack(Operation *op, Value gathered, Value rank, ValueRange indices) {
    auto part = [&](int64_t word, Type type) {
      SmallVector<Value> place{rank};
      llvm::append_range(place, indices);
      place.push_back(index(word));
      return fromWord(b.create<tensor::ExtractOp>(loc, gathered, place), type);
    };
    if (auto complex = dyn_cast<ComplexType>(getElementTypeOrSelf(op->getResult(0)))) {
      Value real = part(0, complex.getElementType());
      return {b.create<complex::CreateOp>(loc, complex, real, part(1, complex.getElementType()))};
    }
    Finding finding;
    for (OpResult result : op->getResults())
      finding.push_back(part(result.getResultNumber(), getElementTypeOrSelf(result)));
    return finding;
  }

  /// The state in which the scan of a row of the piece ends. The piece may be empty.
  Finding totalOf(ScanOp own, ValueRange row) {
    IndexValue size = b.at(pieceSizes[dim]);
    Value last = own.getReverse() ? index(0) : (size - IndexValue(1)).materialize();
    Value zero = index(0);
    auto choice = b.create<scf::IfOp>(
        loc, compare(arith::CmpIPredicate::sgt, size.materialize(), zero),
        [&](OpBuilder &, Location) {
          b.create<scf::YieldOp>(loc, withGlobalPosition(read(own.getResults(), at(row, last))));
        },
        [&](OpBuilder &, Location) {
          b.create<scf::YieldOp>(loc, own.createStart(b, getElementTypeOrSelf(own.getValues())));
        });
    return choice.getResults();
  }

  /// The state in which the whole scan reaches this rank's piece of a row.
  Finding joinEarlierTotals(ScanOp own, Value totals, ValueRange row) {
    auto inScanOrder = [&](IndexValue rank) {
      return (own.getReverse() ? IndexValue(ranks - 1) - rank : rank).materialize();
    };
    Value zero = index(0);
    Value one = index(1);
    Value earlier = inScanOrder(
        b.at(b.indexing().toGlobal(gather.from, 0, b.getIndexAttr(ranks), b.getIndexAttr(0))));
    auto loop = b.create<scf::ForOp>(
        loc, zero, earlier, one, own.createStart(b, getElementTypeOrSelf(own.getValues())),
        [&](OpBuilder &, Location, Value step, ValueRange state) {
          Finding total = unpack(own, totals, inScanOrder(b.at(step)), row);
          b.create<scf::YieldOp>(loc, own.createJoin(b, state, total));
        });
    return loop.getResults();
  }

  /// Of two candidates of a top-k. Those that a short piece could not give come last.
  Value precedes(ElementOrder order, ValueRange first, ValueRange second) {
    Value firstKey = createSortKey(b, loc, first[0], order);
    Value secondKey = createSortKey(b, loc, second[0], order);
    Value firstIsAbsent = isAbsent(first[1]);
    Value anyIsAbsent = b.create<arith::OrIOp>(loc, firstIsAbsent, isAbsent(second[1]));
    Value goesByPosition = b.create<arith::OrIOp>(
        loc, anyIsAbsent, compare(arith::CmpIPredicate::eq, firstKey, secondKey));
    // As an unsigned number, -1 lies beyond every position.
    Value isEarlier = compare(arith::CmpIPredicate::ult, first[1], second[1]);
    return b.create<arith::SelectOp>(loc, goesByPosition, isEarlier,
                                     compare(arith::CmpIPredicate::slt, firstKey, secondKey));
  }

  LocalBuilder &b;
  Location loc;
  const LocalOp &local;
  const Summary &summary;
  int64_t dim;
  Transfer gather;
  /// How many divide the dimension.
  int64_t ranks;
  Value piece;
  SmallVector<OpFoldResult> pieceSizes;
};

} // namespace

SmallVector<Value> localizeOrdered(LocalBuilder &builder, const LocalOp &local) {
  auto run = [&](auto op) {
    return OrderedLocalizer(builder, local, static_cast<int64_t>(op.getDim())).localize(op);
  };
  SmallVector<Value> results =
      isa<ScanOp>(local.op) ? run(cast<ScanOp>(local.op)) : run(cast<TopKOp>(local.op));
  for (auto [number, result] : llvm::enumerate(results)) {
    size_t tensor = local.resultIndex() + number;
    result = castTensor(
        builder, builder.loc, result,
        builder.localType(local.rule.tensors[tensor].type, local.strategy.shardings[tensor]));
  }
  local.op->erase();
  return results;
}

} // namespace mlir::strew
