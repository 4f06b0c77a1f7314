#include "transforms/schedule/Recompute.h"

#include "dialect/AttentionOp.h"
#include "dialect/ExtensionOps.h"
#include "dialect/Limits.h"
#include "dialect/Wording.h"
#include "dialect/rules/Tensors.h"
#include "transforms/schedule/Draft.h"
#include "transforms/schedule/Weights.h"
#include "transforms/timeline/Memory.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/StringExtras.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <optional>
#include <queue>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace mlir::strew {

/// Each copy of an op, with its original.
using Copies = SmallVector<std::pair<Operation *, Operation *>>;

/// `model.layers.3` for an op in `model.layers.3.mlp`, or nothing.
static std::string layerOf(Operation *op) {
  std::string path = getSourceWords(op->getLoc()).module;
  size_t number = path.find_first_of("0123456789");
  while (number != std::string::npos && number > 0 && !StringRef("._/").contains(path[number - 1]))
    number = path.find_first_of("0123456789", path.find_first_of("./", number));
  return number == std::string::npos ? "" : path.substr(0, path.find_first_of("./", number));
}

namespace {

/// The two sides of a function's cut.
class Cut {
public:
  Cut(func::FuncOp local, const Hardware &hardware) : work(local, hardware) {
    auto barriers = local.getOps<BarrierOp>();
    auto pause = llvm::find_if(barriers, [](BarrierOp op) { return op.getPause(); });
    Memory memory = getMemory(work);
    peakBytes = memory.peakBytes;
    last = pause == barriers.end() ? memory.fullest : *pause;
    // The caller's buffers hold results anyway.
    for (Value result : work.storedInputs(local.front().getTerminator()))
      kept.insert(result);
    DenseSet<Value> readLate;
    for (Operation *op = last->getNextNode(); op; op = op->getNextNode())
      readLate.insert_range(work.storedInputs(op));
    for (Operation &op : early())
      for (Value result : op.getResults())
        if (readLate.contains(result) && canCopy(&op) && kept.insert(result).second)
          saved.push_back(result);
  }

  llvm::iterator_range<Block::iterator> early() const {
    return {last->getBlock()->begin(), std::next(last->getIterator())};
  }

  static bool canCopy(Operation *op) {
    return op && isMemoryEffectFree(op) && !isControlFlow(op) && !isa<ExternalOp>(op) &&
           !op->hasTrait<OpTrait::ConstantLike>();
  }

  /// The saved tensors in the order in which to drop them: the fewest seconds for a byte first. A
  /// tensor's seconds include those of all that it needs and that is dropped already, so some stay
  /// as checkpoints along a chain.
  SmallVector<Value> rank() const {
    using Entry = std::tuple<double, size_t>;
    std::priority_queue<Entry, std::vector<Entry>, std::greater<>> queue;
    DenseSet<Value> held = kept;
    for (size_t index : llvm::seq(saved.size()))
      queue.emplace(0, index);
    SmallVector<Value> order;
    while (!queue.empty()) {
      auto [before, index] = queue.top();
      queue.pop();
      std::optional<double> seconds = secondsToRemake(saved[index], held);
      int64_t bytes = work.rank.bytesOf(saved[index]);
      if (!seconds || bytes == 0)
        continue;
      if (double price = *seconds / static_cast<double>(bytes); price > before) {
        queue.emplace(price, index);
        continue;
      }
      held.erase(saved[index]);
      order.push_back(saved[index]);
    }
    return order;
  }

  const Work work;
  /// The last op before the cut.
  Operation *last = nullptr;
  int64_t peakBytes = 0;
  /// Those that could be dropped, in the order in which they are made.
  SmallVector<Value> saved;
  /// What ops after the cut may read as it is.
  DenseSet<Value> kept;

private:
  struct Step {
    double seconds = 0;
    llvm::SetVector<Value> inputs;
  };

  std::optional<double> secondsToRemake(Value tensor, const DenseSet<Value> &held) const {
    constexpr size_t kMostOps = 256;
    double seconds = 0;
    llvm::SetVector<Operation *> ops;
    ops.insert(tensor.getDefiningOp());
    for (size_t next = 0; next < ops.size(); ++next) {
      if (ops.size() > kMostOps)
        return std::nullopt;
      auto [entry, isNew] = steps.try_emplace(ops[next]);
      if (isNew)
        entry->second = {work.secondsOf(ops[next]), work.storedInputs(ops[next])};
      seconds += entry->second.seconds;
      for (Value input : entry->second.inputs)
        if (!held.contains(input) && canCopy(input.getDefiningOp()))
          ops.insert(input.getDefiningOp());
    }
    return seconds;
  }

  mutable DenseMap<Operation *, Step> steps;
};

/// Makes again, for the ops after a cut, whatever they read and that is not kept.
class Remaker {
public:
  /// `own` maps the cut's function to the one that is changed, which may be a copy.
  Remaker(const Cut &cut, const DenseSet<Value> &kept, const IRMapping &own = {})
      : last(own.lookupOrDefault(cut.last)) {
    for (Operation &op : cut.early()) {
      bool isFree = cut.work.isFree(&op);
      for (Value result : op.getResults())
        if (isTensor(result) && Cut::canCopy(&op) && !kept.contains(result) &&
            (!isFree || llvm::any_of(getReadTensors(&op), [&](Value input) {
              return gone.contains(own.lookupOrDefault(input));
            })))
          gone.insert(own.lookupOrDefault(result));
    }
  }

  Copies run() && {
    for (Operation *op = last->getNextNode(); op; op = op->getNextNode())
      redirect(op, op);
    return std::move(copies);
  }

private:
  void redirect(Operation *reader, Operation *place) {
    SmallVector<Value> read = getReadTensors(reader);
    for (Value tensor : read)
      if (gone.contains(tensor) && !remade.contains(tensor))
        copy(tensor.getDefiningOp(), place);
    reader->walk([&](Operation *user) {
      for (OpOperand &use : user->getOpOperands())
        if (gone.contains(use.get()) && llvm::is_contained(read, use.get()))
          use.set(remade.lookup(use.get()));
    });
  }

  void copy(Operation *op, Operation *place) {
    Operation *again = op->clone();
    OpBuilder(place).insert(again);
    again->setAttr(kRecomputedAttr, UnitAttr::get(op->getContext()));
    redirect(again, again);
    remade.map(op->getResults(), again->getResults());
    copies.emplace_back(again, op);
  }

  Operation *last;
  DenseSet<Value> gone;
  IRMapping remade;
  Copies copies;
};

} // namespace

/// An op whose results only ops after the cut read is now run there alone.
static void finish(const Cut &cut, const DenseSet<Value> &kept, const IRMapping &own = {}) {
  Copies copies = Remaker(cut, kept, own).run();
  DenseMap<Operation *, Operation *> copyOf;
  for (auto [again, original] : copies)
    copyOf[original] = again;
  for (Operation *op = own.lookupOrDefault(cut.last), *before = nullptr; op; op = before) {
    before = op->getPrevNode();
    if (Operation *again = copyOf.lookup(op); again && op->use_empty()) {
      again->removeAttr(kRecomputedAttr);
      op->erase();
    }
  }
}

static void recomputeByPolicy(func::FuncOp local, const Hardware &hardware, Recomputation policy) {
  const Cut cut(local, hardware);
  DenseSet<Value> kept = cut.kept;
  DenseMap<Operation *, std::string> layers;
  for (Operation &op : cut.early())
    layers[&op] = policy == Recomputation::None ? "" : layerOf(&op);
  for (Value tensor : cut.saved)
    if (!layers[tensor.getDefiningOp()].empty())
      kept.erase(tensor);

  std::string layer;
  int products = 0;
  for (Operation &op : cut.early()) {
    const std::string &own = layers[&op];
    if (own.empty() || cut.work.isFree(&op))
      continue;
    for (Value input : cut.work.storedInputs(&op))
      if (Operation *maker = input.getDefiningOp(); maker && layers.lookup(maker) != own)
        kept.insert(input);
    if (policy != Recomputation::Selective)
      continue;
    products = std::exchange(layer, own) == own ? products : 0;
    if (isa<AnyAttentionOp, ReduceScatterOp>(op) || (multiplies(&op) && products++ % 2 == 0))
      kept.insert_range(op.getResults());
  }
  // What follows the layers must not reach back into the last one.
  for (Operation &op : cut.early())
    if (layers[&op].empty() && !cut.work.isFree(&op))
      for (Value input : cut.work.storedInputs(&op))
        if (!layers.lookup(input.getDefiningOp()).empty())
          kept.insert(input);

  for (Value tensor : cut.saved)
    if (llvm::any_of(getPreparation(tensor), llvm::IsaPred<AllGatherOp>))
      kept.erase(tensor);
  finish(cut, kept);
}

static void recomputeToFit(func::FuncOp local, const Hardware &hardware, int64_t limit) {
  const Cut cut(local, hardware);
  SmallVector<Value> order = cut.peakBytes > limit ? cut.rank() : SmallVector<Value>();
  if (order.empty())
    return;
  // The bytes of the first so many.
  SmallVector<double> dropped{0};
  for (Value tensor : order)
    dropped.push_back(dropped.back() + static_cast<double>(cut.work.rank.bytesOf(tensor)));
  auto countFor = [&](double bytes) {
    return std::min<size_t>(llvm::lower_bound(dropped, bytes) - dropped.begin(), order.size());
  };
  auto keptWithout = [&](size_t count) {
    DenseSet<Value> kept = cut.kept;
    for (Value tensor : ArrayRef(order).take_front(count))
      kept.erase(tensor);
    return kept;
  };
  auto peakWithout = [&](size_t count) {
    const Draft trial(local);
    finish(cut, keptWithout(count), trial.own);
    return getMemory(Work(*trial, hardware)).peakBytes;
  };

  // Dropping more can need more, so a few counts are tried. They do not depend on the limit, so the
  // least peak that an error names can be met.
  size_t tooFew = countFor(static_cast<double>(cut.peakBytes - limit)) - 1, best = 0;
  int64_t least = cut.peakBytes;
  size_t tried = 0;
  for (double share : {0.125, 0.25, 0.375, 0.5, 0.625, 0.75, 0.8125, 0.875, 0.9375, 1.0}) {
    size_t count = countFor(share * dropped.back());
    if (count == tried || (count <= tooFew && share < 0.75))
      continue;
    tried = count;
    if (int64_t peak = peakWithout(count); peak < least)
      std::tie(least, best) = std::pair(peak, count);
    if (least <= limit)
      break;
    tooFew = std::max(tooFew, count);
  }
  constexpr int kMostHalvings = 4;
  for (int step = 0; least <= limit && step < kMostHalvings && tooFew + 1 < best; ++step) {
    size_t count = std::midpoint(tooFew, best);
    (peakWithout(count) <= limit ? best : tooFew) = count;
  }
  finish(cut, keptWithout(best));
}

void recomputeWithin(func::FuncOp local, const Hardware &hardware, const MemoryBudget &budget) {
  if (budget.recomputation && *budget.recomputation != Recomputation::Auto)
    recomputeByPolicy(local, hardware, *budget.recomputation);
  else if (budget.recomputation && budget.limit)
    recomputeToFit(local, hardware, *budget.limit);
}

} // namespace mlir::strew
