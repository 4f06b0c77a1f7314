// A short row is scanned in order, by one loop that stores its state after each step. A long one is
// cut into blocks, which threads can scan side by side once each knows where it starts from. That
// takes a scan of the blocks' totals, so the work stays linear. With blocks of 2:
//
//   elements            3 1 | 4 1 | 5
//   totals              4   | 5
//   their scan          4   | 9
//   each block starts   0   | 4   | 9
//   and gives           3 4 | 8 9 | 14

#include "conversion/fuse/OrderedOps.h"

#include "conversion/ir/Accumulators.h"
#include "dialect/Elements.h"
#include "dialect/RankIndexing.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"

#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

namespace mlir::strew {
namespace {

/// A running value, and then its position if the op gives those.
using ScanState = SmallVector<Value>;
/// Builds the state at some indices. Along the scanned dimension, they count in the scan's order.
using StateReader = std::function<ScanState(SmallVector<Value>)>;

constexpr int64_t kScanBlock = 64;
/// Rows need no blocks if they are no longer than this, or if there are this many to share out.
constexpr int64_t kLongestShortScan = 256;
constexpr int64_t kPlentyOfRows = 1024;
/// How often a row is cut into blocks, and then its totals, if its length is not known.
constexpr int kDynamicScanLevels = 2;

/// A running sum takes its terms one by one, so it needs f64 sooner than others do.
Type getAccumulatorType(ScanOp op) {
  Type carry = op.getCarryType();
  int64_t length = op.getInput().getType().getDimSize(op.getDim());
  bool adds = op.getKind() == ScanKind::Sum || op.getKind() == ScanKind::LogSumExp;
  if (!adds || carry.isIntOrIndex() ||
      (ShapedType::isStatic(length) && length <= kLongestShortScan))
    return carry;
  Type wide = Float64Type::get(op.getContext());
  return isa<ComplexType>(carry) ? ComplexType::get(wide) : wide;
}

class ScanExpander {
public:
  ScanExpander(OpBuilder &builder, ScanOp op)
      : b(builder), loc(op.getLoc()), op(op), dim(static_cast<int64_t>(op.getDim())),
        sizes(tensor::getMixedSizes(b, loc, op.getInput())), accumulator(getAccumulatorType(op)),
        start(op.createStart(b, accumulator)) {}

  SmallVector<Value> run() {
    SmallVector<Type> elements = llvm::map_to_vector(
        op.getResultTypes(), [](Type type) { return getElementTypeOrSelf(type); });
    StateReader scanned =
        scan([&](SmallVector<Value> indices) { return readElement(std::move(indices)); },
             at(sizes[dim]), elements, /*level=*/0);
    SmallVector<Value> results;
    for (auto [number, element] : llvm::enumerate(elements))
      results.push_back(generate(b, loc, sizes, element, {}, [&](ValueRange, ValueRange indices) {
        return scanned(flipped(indices))[number];
      }));
    return results;
  }

private:
  IndexValue at(OpFoldResult index) { return {b, loc, index}; }

  bool hasPlentyOfRows() {
    int64_t rows = 1;
    for (auto [other, size] : llvm::enumerate(op.getInput().getType().getShape()))
      if (std::cmp_not_equal(other, dim) && ShapedType::isStatic(size))
        rows *= size;
    return rows >= kPlentyOfRows;
  }

  /// Between a tensor's own indices and those in the scan's order, either way.
  SmallVector<Value> flipped(SmallVector<Value> indices) {
    if (op.getReverse())
      indices[dim] = (at(sizes[dim]) - IndexValue(1) - at(indices[dim])).materialize();
    return indices;
  }

  ScanState readElement(SmallVector<Value> indices) {
    indices = flipped(std::move(indices));
    Value element = b.create<tensor::ExtractOp>(loc, op.getInput(), indices);
    ScanState state{convertFloat(b, loc, element, accumulator)};
    if (op.getPositions())
      state.push_back(b.create<arith::IndexCastOp>(loc, start[1].getType(), indices[dim]));
    return state;
  }

  ScanState readStored(ValueRange tensors, ValueRange indices) {
    return llvm::map_to_vector(tensors, [&](Value tensor) -> Value {
      return b.create<tensor::ExtractOp>(loc, tensor, indices);
    });
  }

  /// The running states of rows of `length`, which it stores as elements of the types `stored`.
  StateReader scan(const StateReader &source, IndexValue length, TypeRange stored, int level) {
    std::optional<int64_t> known = getConstantIntValue(length.get(b));
    bool isLong = known ? *known > kLongestShortScan : level < kDynamicScanLevels;
    bool isBlocked = isLong && !hasPlentyOfRows();
    IndexValue one = at(b.getIndexAttr(1));
    IndexValue blocks = one;
    IndexValue width = length;
    StateReader carries = [&](const SmallVector<Value> &) { return start; };
    if (isBlocked) {
      blocks = (length + IndexValue(kScanBlock - 1)) / IndexValue(kScanBlock);
      width = minOf(length, IndexValue(kScanBlock));
      // Nothing starts from the last block's total.
      IndexValue leading = maxOf(blocks - one, IndexValue(0));
      SmallVector<Value> totals = accumulate(source, length, leading, width, carries, {});
      carries = precededByStart(
          scan([&](const SmallVector<Value> &indices) { return readStored(totals, indices); },
               leading, ValueRange(start).getTypes(), level + 1));
    }
    SmallVector<Value> states = accumulate(source, length, blocks, width, carries, stored);
    return [this, states, isBlocked](SmallVector<Value> indices) {
      IndexValue place = at(indices[dim]);
      IndexValue block = isBlocked ? place / IndexValue(kScanBlock) : at(b.getIndexAttr(0));
      indices[dim] = (place - block * IndexValue(kScanBlock)).materialize();
      indices.insert(indices.begin() + dim, block.materialize());
      return readStored(states, indices);
    };
  }

  StateReader precededByStart(const StateReader &states) {
    return [this, states](SmallVector<Value> indices) -> ScanState {
      Value zero = b.create<arith::ConstantIndexOp>(loc, 0);
      Value isFirst = b.create<arith::CmpIOp>(loc, arith::CmpIPredicate::eq, indices[dim], zero);
      indices[dim] = (at(indices[dim]) - IndexValue(1)).materialize();
      auto choice = b.create<scf::IfOp>(
          loc, isFirst, [&](OpBuilder &, Location) { b.create<scf::YieldOp>(loc, start); },
          [&](OpBuilder &, Location) { b.create<scf::YieldOp>(loc, states(indices)); });
      return choice.getResults();
    };
  }

  /// Runs through the first `blocks` blocks of each row, each from its element of `carries`. With
  /// no `stored` types it gives the state at each block's end. Otherwise it gives that after every
  /// step, with the dimension split in blocks and steps.
  SmallVector<Value> accumulate(const StateReader &source, IndexValue length, IndexValue blocks,
                                IndexValue width, const StateReader &carries, TypeRange stored) {
    SmallVector<OpFoldResult> loops = sizes;
    loops[dim] = blocks.get(b);
    SmallVector<Value> outputs;
    for (auto [number, part] : llvm::enumerate(start))
      outputs.push_back(generate(b, loc, loops, part.getType(), {},
                                 [&](ValueRange, ValueRange row) { return carries(row)[number]; }));
    loops.insert(loops.begin() + dim + 1, width.get(b));
    AffineMap steps = b.getMultiDimIdentityMap(loops.size());
    SmallVector<AffineMap> maps(outputs.size(), steps.dropResult(dim + 1));
    SmallVector<Value> inputs;
    if (stored.empty()) {
      // It is there only to give the loop over the steps its length.
      inputs.push_back(b.create<tensor::EmptyOp>(loc, loops[dim + 1], b.getI1Type()));
      maps.insert(maps.begin(), steps.getSliceMap(dim + 1, 1));
    }
    for (Type element : stored)
      outputs.push_back(b.create<tensor::EmptyOp>(loc, loops, element));
    maps.append(stored.size(), steps);
    SmallVector<utils::IteratorType> iterators(loops.size(), utils::IteratorType::parallel);
    iterators[dim + 1] = utils::IteratorType::reduction;

    auto body = [&](OpBuilder &, Location, ValueRange arguments) {
      auto indices = llvm::map_to_vector(llvm::seq(loops.size()), [&](size_t loop) -> Value {
        return b.create<linalg::IndexOp>(loc, loop);
      });
      IndexValue place = at(indices[dim]) * IndexValue(kScanBlock) + at(indices[dim + 1]);
      // The last block may be short. What follows its end is never read back.
      indices[dim] = (stored.empty() ? place : minOf(place, length - IndexValue(1))).materialize();
      indices.erase(indices.begin() + dim + 1);
      ScanState next =
          op.createJoin(b, arguments.slice(inputs.size(), start.size()), source(indices));
      for (auto [number, element] : llvm::enumerate(stored))
        next.push_back(convertFloat(b, loc, next[number], element));
      b.create<linalg::YieldOp>(loc, next);
    };
    auto generic = b.create<linalg::GenericOp>(loc, ValueRange(outputs).getTypes(), inputs, outputs,
                                               maps, iterators, body);
    return generic.getResults().take_back(start.size());
  }

  OpBuilder &b;
  Location loc;
  ScanOp op;
  int64_t dim;
  SmallVector<OpFoldResult> sizes;
  Type accumulator;
  ScanState start;
};

} // namespace

SmallVector<Value> expandScan(OpBuilder &builder, ScanOp op) {
  return ScanExpander(builder, op).run();
}

} // namespace mlir::strew
