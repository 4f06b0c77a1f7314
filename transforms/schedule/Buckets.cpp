// The gathers of weights move up to the first of a bucket, with the ops that prepare them. Other
// collectives move down to the last, with the small ops that follow them.

#include "transforms/schedule/Buckets.h"

#include "dialect/Elements.h"
#include "dialect/analysis/Walk.h"
#include "dialect/rules/Tensors.h"
#include "transforms/cost/Times.h"
#include "transforms/schedule/Pieces.h"
#include "transforms/schedule/Stretches.h"
#include "transforms/schedule/Weights.h"
#include "transforms/timeline/Work.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

#include <algorithm>
#include <tuple>

namespace mlir::strew {

/// A bucket is full once its bytes take this many times its latency.
constexpr double kLatenciesInBucket = 4;

static int64_t staticBytesOf(Value tensor) {
  return typeOf(tensor).getNumElements() * getElementBytes(getElementTypeOrSelf(tensor));
}

static int64_t largerBufferOf(Operation *collective) {
  return std::max(staticBytesOf(collective->getOperand(0)),
                  staticBytesOf(collective->getResult(0)));
}

static bool hasStaticBuffers(Operation *op) {
  return typeOf(op->getOperand(0)).hasStaticShape() && typeOf(op->getResult(0)).hasStaticShape();
}

static Value reshapeToStatic(ImplicitLocOpBuilder &b, Value tensor, ArrayRef<int64_t> shape) {
  return reshapeTo(b, tensor, getAsIndexOpFoldResult(b.getContext(), shape));
}

static Value swapFirstTwoOfThree(ImplicitLocOpBuilder &b, Value tensor) {
  ArrayRef<int64_t> shape = typeOf(tensor).getShape();
  Value empty = b.create<tensor::EmptyOp>(ArrayRef({shape[1], shape[0], shape[2]}),
                                          getElementTypeOrSelf(tensor));
  return b.create<linalg::TransposeOp>(tensor, empty, ArrayRef<int64_t>{1, 0, 2})->getResult(0);
}

namespace {

/// A member's tensors as matrices, with a row for each rank's block.
struct BlockRows {
  explicit BlockRows(CollectiveOpInterface op) {
    RankedTensorType given = typeOf(op->getOperand(0)), made = typeOf(op->getResult(0));
    columns = std::min(given.getNumElements(), made.getNumElements());
    if (std::optional<EvenCut> cut = matchEvenCut(op)) {
      ranks = cut->ranks;
      outer = ShapedType::getNumElements(given.getShape().take_front(cut->dim));
    }
  }

  Value pack(ImplicitLocOpBuilder &b, Value tensor) const {
    int64_t rows = typeOf(tensor).getNumElements() / columns;
    if (rows > 1 && outer > 1)
      tensor = swapFirstTwoOfThree(b, reshapeToStatic(b, tensor, {outer, ranks, columns / outer}));
    return reshapeToStatic(b, tensor, {rows, columns});
  }

  Value unpack(ImplicitLocOpBuilder &b, Value part, RankedTensorType type) const {
    if (typeOf(part).getDimSize(0) > 1) {
      part = swapFirstTwoOfThree(b, reshapeToStatic(b, part, {ranks, outer, columns / outer}));
      part = b.create<StrideOrderOp>(part, ArrayRef<int64_t>{2, 1, 0});
    }
    return reshapeToStatic(b, part, type.getShape());
  }

  int64_t ranks = 1;
  int64_t columns = 0;
  /// The product of the sizes before the dimension that is cut.
  int64_t outer = 1;
};

/// The collectives of one kind, group and type.
class BucketFiller {
public:
  BucketFiller(const Hardware &hardware, CollectiveOpInterface model, int64_t mostBytes)
      : hardware(hardware), kind(model.getKind()),
        group(Group::of(hardware, getMesh(model, model.getFrom().getMesh()),
                        getTransfer(model).axes)),
        mostBytes(mostBytes) {}

  bool gainsFromBucket(Operation *op) const {
    int64_t bytes = largerBufferOf(op);
    double latency = secondsFor(0),
           copies = 2 * kernelSeconds(hardware, 2 * static_cast<double>(bytes));
    return bytes > 0 && 2 * bytes <= mostBytes && 2 * copies < latency &&
           secondsFor(bytes) < kLatenciesInBucket * latency;
  }

  /// Goes from `op` to the end of its stretch.
  bool fill(Operation *op, const DenseSet<Operation *> &small, bool movesUp) {
    while (!endsStretch(op)) {
      Operation *next = op->getNextNode();
      bool follows = !movesUp && llvm::any_of(getMakers(op), [&](Operation *maker) {
        return behind.contains(maker);
      });
      if (small.contains(op)) {
        if (follows || isFullWith(op))
          close(movesUp);
        members.push_back(cast<CollectiveOpInterface>(op));
        bytes += largerBufferOf(op);
        behind.insert(op);
      } else if (follows && canStayBack(op)) {
        behind.insert(op);
      } else if (follows) {
        close(movesUp);
      }
      op = next;
    }
    close(movesUp);
    return hasMerged;
  }

private:
  double secondsFor(int64_t count) const {
    return collectiveSeconds(hardware, kind, static_cast<double>(count), group);
  }

  bool isFullWith(Operation *op) const {
    return bytes + largerBufferOf(op) > mostBytes ||
           secondsFor(bytes) > (1 + kLatenciesInBucket) * secondsFor(0);
  }

  /// It must not keep a large tensor for longer.
  bool canStayBack(Operation *op) const {
    return isMemoryEffectFree(op) && !multiplies(op) &&
           llvm::all_of(getReadTensors(op), [&](Value tensor) {
             return behind.contains(tensor.getDefiningOp()) ||
                    (typeOf(tensor).hasStaticShape() && staticBytesOf(tensor) <= bytes);
           });
  }

  static void moveUpWithMakers(Operation *op, Operation *place) {
    if (op->isBeforeInBlock(place))
      return;
    for (Operation *maker : getMakers(op))
      moveUpWithMakers(maker, place);
    op->moveBefore(place);
  }

  void close(bool movesUp) {
    if (members.size() > 1) {
      Operation *place = movesUp ? members.front() : members.back();
      for (CollectiveOpInterface member : members)
        for (Operation *maker : getMakers(member))
          moveUpWithMakers(maker, place);
      Operation *last = place;
      for (Operation *op : behind)
        if (!movesUp && op->isBeforeInBlock(place))
          op->moveAfter(std::exchange(last, op));
      merge(place);
    }
    members.clear();
    behind.clear();
    bytes = 0;
  }

  void merge(Operation *place) {
    ImplicitLocOpBuilder b(members.front().getLoc(), place);
    SmallVector<Value> parts;
    for (CollectiveOpInterface member : members)
      parts.push_back(BlockRows(member).pack(b, member->getOperand(0)));
    Value packed = b.create<tensor::ConcatOp>(1, parts);
    Value arrived = createCollectiveLike(b, members.front(), packed,
                                         tensor::getMixedSizes(b, b.getLoc(), packed));
    int64_t start = 0;
    for (CollectiveOpInterface member : members) {
      const BlockRows rows(member);
      Value part =
          extractSpan(b, arrived, 1, {b.getIndexAttr(start), b.getIndexAttr(rows.columns)});
      member->getResult(0).replaceAllUsesWith(rows.unpack(b, part, typeOf(member->getResult(0))));
      start += rows.columns;
    }
    for (CollectiveOpInterface member : members)
      member->erase();
    hasMerged = true;
  }

  const Hardware &hardware;
  CollectiveKind kind;
  Group group;
  int64_t mostBytes;

  SmallVector<CollectiveOpInterface> members;
  /// They, and the ops that follow from them, in order.
  llvm::SetVector<Operation *> behind;
  int64_t bytes = 0;
  bool hasMerged = false;
};

} // namespace

/// Whether it can be made at any earlier place, in a few steps and with no collective.
static bool canMoveUp(Operation *op, int depth = 0) {
  constexpr int kDeepest = 8;
  return depth < kDeepest && isPure(op) && !communicates(op) && !endsStretch(op) &&
         !multiplies(op) &&
         llvm::all_of(getMakers(op), [&](Operation *maker) { return canMoveUp(maker, depth + 1); });
}

static bool gathersWeight(Operation *op) {
  return isa<AllGatherOp>(op) && !getPreparation(op->getResult(0)).empty() &&
         llvm::all_of(getMakers(op), [](Operation *maker) { return canMoveUp(maker); });
}

bool formBuckets(func::FuncOp local, const Hardware &hardware) {
  // No bucket is larger than this, or than a collective that there is already.
  int64_t mostBytes = int64_t{32} << 20;
  walkOutsideBodies(local, [&](CollectiveOpInterface op) {
    if (hasStaticBuffers(op))
      mostBytes = std::max(mostBytes, largerBufferOf(op));
  });
  bool hasMerged = false;
  for (const Stretch &stretch : findStretches(local)) {
    using Key = std::tuple<OperationName, Attribute, Type, int, int>;
    llvm::MapVector<Key, SmallVector<CollectiveOpInterface>> alike;
    for (Operation *op : llvm::make_filter_range(stretch.ops, communicates)) {
      auto collective = cast<CollectiveOpInterface>(op);
      if (isa<AllReduceOp>(op) ? !hasStaticBuffers(op) : !matchEvenCut(collective))
        continue;
      Combiner combiner = getTransfer(collective).from.combiner().value_or(Combiner::Sum);
      alike[{op->getName(), collective.getAxes(), getElementTypeOrSelf(op->getResult(0)),
             static_cast<int>(combiner), gathersWeight(op)}]
          .push_back(collective);
    }
    for (auto &[key, collectives] : alike) {
      BucketFiller filler(hardware, collectives.front(), mostBytes);
      llvm::erase_if(collectives, [&](Operation *op) { return !filler.gainsFromBucket(op); });
      if (collectives.size() < 2)
        continue;
      Operation *first = *llvm::min_element(
          collectives, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
      hasMerged |= filler.fill(first, {collectives.begin(), collectives.end()}, std::get<4>(key));
    }
  }
  return hasMerged;
}

} // namespace mlir::strew
