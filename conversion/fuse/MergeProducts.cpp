// Products of one tensor become one product, with their weights side by side:
//
//   %q = %x @ %wq          %all = %x @ concat(%wq, %wk)
//   %k = %x @ %wk    ->    %q = %all[:, :32]
//                          %k = %all[:, 32:]
//
// That copies the weights. It pays where they are narrow and %x is long, so that the time goes to
// reading %x. It costs nothing where they are converted for each call anyway, and saves a launch.

#include "conversion/fuse/MergeProducts.h"

#include "dialect/Dialect.h"
#include "dialect/Limits.h"
#include "dialect/analysis/Structure.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

#include <deque>

namespace mlir::strew {

/// A smaller input is still in the nearest caches when it is read again.
constexpr int64_t kLeastMergedElements = 1 << 17;

/// The op that makes the einsum's second input, which is a static matrix, from arguments alone.
static linalg::GenericOp findWeightMaker(EinsumOp op) {
  auto maker =
      op->getNumOperands() == 2 ? op->getOperand(1).getDefiningOp<linalg::GenericOp>() : nullptr;
  if (!maker || maker->getBlock() != op->getBlock() || maker->getNumResults() != 1 ||
      !isPointwise(maker) || !isPure(maker) ||
      !maker.getDpsInits().front().getDefiningOp<tensor::EmptyOp>())
    return nullptr;
  auto type = cast<RankedTensorType>(maker->getResult(0).getType());
  bool usesOthers = false;
  maker.getBody()->walk([&](Operation *step) {
    for (Value operand : step->getOperands())
      usesOthers |= !maker->isAncestor(operand.getParentRegion()->getParentOp());
  });
  return type.getRank() == 2 && type.hasStaticShape() && !usesOthers &&
                 llvm::all_of(maker.getDpsInputs(), llvm::IsaPred<BlockArgument>)
             ? maker
             : nullptr;
}

/// The dimensions of the weight and of the result that only those two have, if there is one.
static std::optional<std::pair<unsigned, unsigned>> findColumns(EinsumOp op) {
  const SmallVector<AffineMap> maps = op.getIndexingMaps();
  for (unsigned dim : {0, 1}) {
    const std::optional<unsigned> ofResult = maps[2].getResultPosition(maps[1].getResult(dim));
    if (ofResult && !maps[0].getResultPosition(maps[1].getResult(dim)) &&
        maps[0].getResultPosition(maps[1].getResult(1 - dim)))
      return std::pair(dim, *ofResult);
  }
  return std::nullopt;
}

/// Whether the weight is much less to copy than the first input is to read again.
static bool hasNarrowWeight(EinsumOp op) {
  constexpr int64_t kMostColumns = 64, kLeastRowsToAColumn = 8;
  auto input = cast<ShapedType>(op->getOperand(0).getType());
  auto weight = cast<ShapedType>(op->getOperand(1).getType());
  if (!weight.hasStaticShape() || !input.hasStaticShape() || weight.getNumElements() == 0)
    return false;
  return weight.getDimSize(findColumns(op)->first) <= kMostColumns &&
         input.getNumElements() / kLeastRowsToAColumn >= weight.getNumElements() &&
         input.getNumElements() >= kLeastMergedElements;
}

static Value sliceAlong(ImplicitLocOpBuilder &b, Value whole, unsigned dim, int64_t start,
                        int64_t size) {
  SmallVector<OpFoldResult> sizes = tensor::getMixedSizes(b, b.getLoc(), whole);
  SmallVector<OpFoldResult> starts(sizes.size(), b.getIndexAttr(0)),
      steps(sizes.size(), b.getIndexAttr(1));
  starts[dim] = b.getIndexAttr(start);
  sizes[dim] = b.getIndexAttr(size);
  return b.create<tensor::ExtractSliceOp>(whole, starts, sizes, steps);
}

static void mergeInto(EinsumOp first, ArrayRef<EinsumOp> ops) {
  const auto [ofWeight, ofResult] = *findColumns(first);
  ImplicitLocOpBuilder b(first.getLoc(), first);
  SmallVector<Value> weights;
  for (EinsumOp op : ops) {
    weights.push_back(op->getOperand(1));
    linalg::GenericOp maker = findWeightMaker(op);
    if (!maker)
      continue;
    Value room = maker.getDpsInits().front();
    for (Operation *step : {room.getDefiningOp(), maker.getOperation()})
      if (step->getBlock() == first->getBlock() && first->isBeforeInBlock(step))
        step->moveBefore(first);
  }
  auto joined = b.create<tensor::ConcatOp>(ofWeight, weights);
  auto shape = llvm::to_vector(first.getType().getShape());
  shape[ofResult] = joined.getType().getDimSize(ofWeight);
  Value all = b.create<EinsumOp>(first.getType().clone(shape), first.getEquationAttr(),
                                 ValueRange{first->getOperand(0), joined});
  int64_t start = 0;
  for (auto [op, weight] : llvm::zip_equal(ops, weights)) {
    const int64_t size = cast<RankedTensorType>(weight.getType()).getDimSize(ofWeight);
    // A backward pass reads the joined weight too, so that it is stored once.
    if (isa<OpResult>(weight))
      weight.replaceUsesWithIf(sliceAlong(b, joined, ofWeight, start, size), [&](OpOperand &use) {
        return joined->isBeforeInBlock(joined->getBlock()->findAncestorOpInBlock(*use.getOwner()));
      });
    op->getResult(0).replaceAllUsesWith(sliceAlong(b, all, ofResult, start, size));
    start += size;
  }
  for (EinsumOp op : ops)
    op.erase();
}

static bool gainsFromMerging(EinsumOp op, const HostOptions &options) {
  if (op->getNumOperands() != 2 || cast<ShapedType>(op->getOperand(1).getType()).getRank() != 2 ||
      !findColumns(op) || op.getType().isDynamicDim(findColumns(op)->second))
    return false;
  const bool isMade = static_cast<bool>(findWeightMaker(op));
  if (isMade && options.prefersFewLaunches)
    return true;
  // A merged result lives as long as any part of it, for which a limit may have no room.
  return (isMade || isa<BlockArgument>(op->getOperand(1))) && hasNarrowWeight(op) &&
         !op->getParentOp()->hasAttr(kMemoryLimitAttr);
}

void mergeProducts(func::FuncOp function, const HostOptions &options) {
  // All results are made at the first, so the others must follow within this many products.
  constexpr int64_t kFarthest = 8;
  struct Group {
    int64_t start = 0;
    SmallVector<EinsumOp> ops = {};
  };
  std::deque<Group> groups;
  DenseMap<std::tuple<Value, Attribute, Type, Type>, Group *> open;
  DenseSet<Value> weights;
  int64_t products = 0;
  for (Operation &step : function.front()) {
    // Products on the two sides of a pause or a barrier stay apart.
    if (isa<BarrierOp>(step))
      open.clear();
    auto op = dyn_cast<EinsumOp>(step);
    products += op ? 1 : 0;
    if (!op || !gainsFromMerging(op, options) || !weights.insert(op->getOperand(1)).second)
      continue;
    Group *&group = open[{op->getOperand(0), op.getEquationAttr(), op.getType().getElementType(),
                          getElementTypeOrSelf(op->getOperand(1))}];
    if (!group || products - group->start > kFarthest)
      group = &groups.emplace_back(products);
    group->ops.push_back(op);
  }
  for (const Group &group : groups)
    if (group.ops.size() > 1)
      mergeInto(group.ops.front(), group.ops);
}

} // namespace mlir::strew
