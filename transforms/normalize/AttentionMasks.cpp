// Front ends build a mask of queries by keys, and give it to every layer. Here each attention takes
// over the pointwise ops that make its inputs, back to tensors that are linear in the length:
//
//   mask[b, 0, i, j] = (j <= i) & padding[b, j]      attention with (iota, iota, padding):
//   attention with (mask):                     ==>     select((j <= i) & padding, score, -inf)
//     select(mask, score, -inf)
//
// Indices become iotas, which every rank makes for its own positions.

#include "dialect/AttentionOp.h"
#include "dialect/Elements.h"
#include "dialect/rules/Sizes.h"
#include "dialect/rules/Tensors.h"
#include "dialect/rules/ViewGroups.h"
#include "transforms/normalize/Assertions.h"
#include "transforms/normalize/Rewrites.h"
#include "transforms/normalize/Rewriting.h"

#include "dialect/analysis/Walk.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

namespace mlir::strew {
namespace {

/// An index into one dimension of a tensor: `offset` plus a number whose digits are loops of the
/// attention. Loops of size 1 are left out.
struct Subscript {
  SmallVector<unsigned, 2> loops;
  int64_t offset = 0;
  /// Whether it may skip some of the dimension.
  bool isSliced = false;

  bool operator==(const Subscript &) const = default;
};

using Subscripts = SmallVector<Subscript, 4>;

Subscripts pickSubscripts(AffineMap map, ArrayRef<Subscript> ofLoops) {
  return llvm::map_to_vector<4>(map.getResults(), [&](AffineExpr expr) {
    auto loop = dyn_cast<AffineDimExpr>(expr);
    return loop ? ofLoops[loop.getPosition()] : Subscript();
  });
}

/// Whether each element is scalar arithmetic on its indices and on one element of each operand.
bool computesByElement(linalg::LinalgOp op) {
  std::optional<SmallVector<AffineMap>> maps = getSimpleMaps(op);
  auto isScalar = [](Operation &step) {
    return step.getNumRegions() == 0 && isMemoryEffectFree(&step) &&
           llvm::none_of(step.getOperandTypes(), llvm::IsaPred<ShapedType>) &&
           llvm::none_of(step.getResultTypes(), llvm::IsaPred<ShapedType>);
  };
  return maps && op->getNumResults() == 1 && maps->back().isPermutation() &&
         llvm::all_of(*maps, [](AffineMap map) { return map.isProjectedPermutation(true); }) &&
         llvm::all_of(*op.getBlock(), isScalar);
}

/// Whether `value` takes a few additions and comparisons of indices and scalars, and no tensor.
bool isMadeOfIndices(Value value, int depth = 0) {
  constexpr int kDeepest = 6;
  if (!isTensor(value))
    return true;
  Operation *op = value.getDefiningOp();
  auto isCheap = [&](Value operand) { return isMadeOfIndices(operand, depth + 1); };
  if (depth > kDeepest || !op)
    return false;
  if (isa<ViewOp, tensor::CastOp, tensor::ExtractSliceOp>(op))
    return isCheap(op->getOperand(0));
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  return structured && computesByElement(structured) &&
         llvm::all_of(*structured.getBlock(),
                      llvm::IsaPred<linalg::IndexOp, linalg::YieldOp, arith::ConstantOp,
                                    arith::IndexCastOp, arith::ExtSIOp, arith::TruncIOp,
                                    arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::CmpIOp>) &&
         llvm::all_of(op->getOpOperands(), [&](OpOperand &use) {
           return !structured.payloadUsesValueFromOperand(&use) || isCheap(use.get());
         });
}

/// The subscripts of a view's input, if the view merges no dimensions.
std::optional<Subscripts> subscriptsBeforeView(ViewOp view, ArrayRef<Subscript> at) {
  Subscripts before(view.getInput().getType().getRank());
  for (const auto &[input, result] : getViewGroups(view)) {
    ArrayRef<Subscript> digits = at.slice(result.start, result.size);
    bool isSliced = llvm::any_of(digits, [](const Subscript &digit) { return digit.isSliced; });
    if (input.size > 1 || (result.size != 1 && isSliced))
      return std::nullopt;
    if (input.size == 0)
      continue;
    if (result.size == 1)
      before[input.start] = digits.front();
    else
      for (const Subscript &digit : digits)
        llvm::append_range(before[input.start].loops, digit.loops);
  }
  return before;
}

std::optional<Subscripts> subscriptsBeforeSlice(tensor::ExtractSliceOp slice,
                                                ArrayRef<Subscript> at) {
  if (!slice.hasUnitStride() || !slice.getOffsets().empty())
    return std::nullopt;
  llvm::SmallBitVector dropped = slice.getDroppedDims();
  const Subscript *next = at.begin();
  Subscripts before;
  for (auto [dim, offset, size] :
       llvm::enumerate(slice.getStaticOffsets(), slice.getMixedSizes())) {
    Subscript &subscript = before.emplace_back(dropped[dim] ? Subscript() : *next++);
    subscript.offset += offset;
    subscript.isSliced |= !isSizeOf(size, slice.getSource(), static_cast<int64_t>(dim));
  }
  return before;
}

/// The subscripts of the operand of a cast, a view or a slice, if they can be told.
std::optional<Subscripts> subscriptsBefore(Operation *op, const Subscripts &at) {
  if (auto view = dyn_cast<ViewOp>(op))
    return subscriptsBeforeView(view, at);
  if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op))
    return subscriptsBeforeSlice(slice, at);
  return isa<tensor::CastOp>(op) && isTensor(op->getOperand(0)) ? std::optional(at) : std::nullopt;
}

/// Whether `attention` had better compute the elements of `tensor` that it needs than read them.
bool isWorthComputing(AnyAttentionOp attention, Value tensor, Subscripts at) {
  Operation *op = tensor.getDefiningOp();
  for (; op && !op->hasAttr(kResultShardingsAttr) && !isa<linalg::LinalgOp>(op);
       op = op->getOperand(0).getDefiningOp()) {
    std::optional<Subscripts> before = subscriptsBefore(op, at);
    if (!before)
      return false;
    at = std::move(*before);
  }
  auto producer = dyn_cast_if_present<linalg::LinalgOp>(op);
  if (!producer || op->hasAttr(kResultShardingsAttr) || !computesByElement(producer))
    return false;
  auto follows = [&](unsigned loop) {
    return llvm::any_of(
        at, [&](const Subscript &each) { return llvm::is_contained(each.loops, loop); });
  };
  bool onlyCopies = llvm::hasSingleElement(*producer.getBlock());
  return (follows(attention.getQueryLoop()) && follows(attention.getKeyLoop())) || onlyCopies ||
         isMadeOfIndices(op->getResult(0));
}

SmallVector<Subscripts> subscriptsOfInputs(AnyAttentionOp op) {
  auto sizes = llvm::to_vector(op.getQuery().getType().getShape());
  sizes.back() = op.getKey().getType().getDimSize(op.getBatchRank());
  Subscripts ofLoops(sizes.size());
  for (auto [loop, size] : llvm::enumerate(sizes))
    if (size != 1)
      ofLoops[loop].loops = {static_cast<unsigned>(loop)};
  SmallVector<Subscripts> all;
  for (AffineMap map : op.getInputMaps())
    all.push_back(pickSubscripts(map, ofLoops));
  return all;
}

bool isIota(Value tensor) {
  auto op = tensor.getDefiningOp<linalg::GenericOp>();
  return op && op.getNumLoops() == 1 &&
         op.getBody()->back().getOperand(0).getDefiningOp<linalg::IndexOp>();
}

bool hasMaskToFold(AnyAttentionOp op) {
  for (auto [number, input, at] : llvm::enumerate(op.getInputs(), subscriptsOfInputs(op)))
    if (number >= op.getInputGradCount() && !isIota(input) && isWorthComputing(op, input, at))
      return true;
  return false;
}

class MaskFolder {
public:
  /// `checked` has the ops whose sizes have been asserted, since layers share them.
  MaskFolder(AnyAttentionOp op, DenseSet<Operation *> &checked)
      : op(op), checked(checked), outside(op), inside(op.getLoc(), op->getRegion(0)),
        sizes(op.createLoopSizes(outside)) {}

  void run() {
    assertSizesAgree(op);
    for (auto [number, input, at] : llvm::enumerate(op.getInputs(), subscriptsOfInputs(op))) {
      // An input that gets a gradient stays as it is, among the first.
      Value element = number < op.getInputGradCount() ? addInput(input, op.getInputMaps()[number])
                                                      : elementOf(input, at, 0);
      op.getBody()->getArgument(number + 1).replaceAllUsesWith(element);
    }
    op.getBody()->eraseArguments(1, op.getInputs().size());
    op.getInputsMutable().assign(inputs);
    op.setInputMaps(maps);
  }

private:
  /// The region's scalar for an element of `tensor`.
  Value elementOf(Value tensor, const Subscripts &at, int depth) {
    // Each step back takes a frame of the stack. The next round goes on from there.
    constexpr int kDeepest = 128;
    if (!isTensor(tensor))
      return tensor;
    for (const auto &[subscripts, element] : elements[tensor])
      if (subscripts == at)
        return element;
    Value element = depth < kDeepest && isWorthComputing(op, tensor, at)
                        ? compute(tensor.getDefiningOp(), at, depth)
                        : read(tensor, at);
    elements[tensor].emplace_back(at, element);
    return element;
  }

  Value compute(Operation *producer, const Subscripts &at, int depth) {
    if (checked.insert(producer).second) {
      assertSizesAgree(producer);
      if (auto slice = dyn_cast<tensor::ExtractSliceOp>(producer))
        assertInRange(slice);
    }
    if (std::optional<Subscripts> before = subscriptsBefore(producer, at))
      return elementOf(producer->getOperand(0), *before, depth);
    return computeBody(cast<linalg::LinalgOp>(producer), at, depth + 1);
  }

  static void assertInRange(tensor::ExtractSliceOp slice) {
    Asserter b(slice);
    for (auto [dim, offset, size] :
         llvm::enumerate(slice.getStaticOffsets(), slice.getMixedSizes())) {
      Value room = b.sizeOf(slice.getSource(), static_cast<int64_t>(dim));
      room = b.createOrFold<arith::SubIOp>(room, b.index(offset));
      room = b.createOrFold<arith::MaxSIOp>(room, b.index(0));
      b.require(b.compare(Asserter::Predicate::ule, b.index(size), room),
                "the slice of tensor.extract_slice is out of range");
    }
  }

  Value computeBody(linalg::LinalgOp producer, const Subscripts &at, int depth) {
    Subscripts ofLoops =
        pickSubscripts(inversePermutation(producer.getIndexingMapsArray().back()), at);
    IRMapping mapping;
    for (OpOperand &use : producer->getOpOperands())
      if (producer.payloadUsesValueFromOperand(&use))
        mapping.map(producer.getMatchingBlockArgument(&use),
                    elementOf(use.get(),
                              pickSubscripts(producer.getMatchingIndexingMap(&use), ofLoops),
                              depth));
    for (Operation &step : producer.getBlock()->without_terminator()) {
      if (auto index = dyn_cast<linalg::IndexOp>(step)) {
        mapping.map(index.getResult(), indexOf(ofLoops[index.getDim()]));
        continue;
      }
      // Adding an offset of 0, for one, would hide that a mask compares plain positions.
      Operation *copy = inside.clone(step, mapping);
      SmallVector<Value> folded;
      if (!isa<arith::ConstantOp>(copy) && succeeded(inside.tryFold(copy, folded)) &&
          !folded.empty()) {
        mapping.map(step.getResults(), folded);
        copy->erase();
      }
    }
    return mapping.lookupOrDefault(producer.getBlock()->back().getOperand(0));
  }

  Value indexOf(const Subscript &at) {
    Value index = inside.create<arith::ConstantIndexOp>(0);
    for (unsigned loop : at.loops) {
      Value &position = positions[loop];
      if (!position)
        position = addInput(generate(outside, op.getLoc(), sizes[loop], outside.getIndexType(), {},
                                     [](ValueRange, ValueRange indices) { return indices[0]; }),
                            loop);
      Value size = getValueOrCreateConstantIndexOp(inside, op.getLoc(), sizes[loop]);
      index = inside.createOrFold<arith::AddIOp>(position,
                                                 inside.createOrFold<arith::MulIOp>(size, index));
    }
    return inside.createOrFold<arith::AddIOp>(index,
                                              inside.create<arith::ConstantIndexOp>(at.offset));
  }

  /// Makes an input of what `at` reaches of `tensor`, with one dimension for each loop.
  Value read(Value tensor, const Subscripts &at) {
    SmallVector<OpFoldResult> offsets, counts, loopSizes;
    SmallVector<unsigned> loops;
    bool isSliced = llvm::any_of(at, [](const Subscript &each) { return each.isSliced; });
    for (auto [dim, subscript] : llvm::enumerate(at)) {
      llvm::append_range(loops, subscript.loops);
      Value count = outside.index(1);
      for (unsigned loop : subscript.loops) {
        loopSizes.push_back(sizes[loop]);
        count = outside.createOrFold<arith::MulIOp>(outside.index(sizes[loop]), count);
      }
      offsets.push_back(outside.getIndexAttr(subscript.offset));
      counts.push_back(getAsOpFoldResult(count));
    }
    if (isSliced)
      tensor = outside.create<tensor::ExtractSliceOp>(
          tensor, offsets, counts, SmallVector<OpFoldResult>(at.size(), outside.getIndexAttr(1)));
    // A dimension that is one loop keeps its own size, so that the view is seen to keep it.
    OpFoldResult *size = loopSizes.begin();
    for (auto [dim, subscript] : llvm::enumerate(at)) {
      if (subscript.loops.size() == 1)
        *size = tensor::getMixedSize(outside, op.getLoc(), tensor, static_cast<int64_t>(dim));
      size += subscript.loops.size();
    }
    return addInput(createView(outside, op.getLoc(), tensor, loopSizes), loops);
  }

  Value addInput(Value tensor, ArrayRef<unsigned> loops) {
    return addInput(tensor,
                    AffineMap::getMultiDimMapWithTargets(sizes.size(), loops, op.getContext()));
  }

  Value addInput(Value tensor, AffineMap map) {
    inputs.push_back(tensor);
    maps.push_back(map);
    return op.getBody()->addArgument(getElementTypeOrSelf(tensor), op.getLoc());
  }

  AnyAttentionOp op;
  DenseSet<Operation *> &checked;
  Asserter outside;
  /// Builds before the ops that the region had.
  ImplicitLocOpBuilder inside;
  SmallVector<OpFoldResult> sizes;
  SmallVector<Value> inputs;
  SmallVector<AffineMap> maps;
  DenseMap<unsigned, Value> positions;
  DenseMap<Value, std::vector<std::pair<Subscripts, Value>>> elements;
};

} // namespace

void foldAttentionMasks(func::FuncOp function) {
  DenseSet<Operation *> checked;
  walkOutsideBodies(function, [&](AnyAttentionOp op) {
    while (!op->hasAttr(kResultShardingsAttr) && hasMaskToFold(op))
      MaskFolder(op, checked).run();
  });
}

} // namespace mlir::strew
