// Works on each stretch of a block between loops, branches and barriers.
//
// 1. Backwards: a collective moves up, with the ops that prepare a weight for it, until the work
//    that it has passed lasts as long as the wire is busy.
// 2. Forwards: its wait moves down to the first op that needs it. If only results need it, as with
// a
//    gradient, the wait and the ops after it stay back until it is modelled to have arrived.
//
// Both keep a tensor for longer, so the bytes in flight have an allowance.

#include "transforms/schedule/Overlap.h"

#include "dialect/ExtensionOps.h"
#include "dialect/LocalProgram.h"
#include "transforms/schedule/Recompute.h"
#include "transforms/schedule/Weights.h"
#include "transforms/timeline/Memory.h"

#include "mlir/IR/IRMapping.h"

#include <algorithm>
#include <deque>
#include <limits>
#include <utility>
#include <vector>

namespace mlir::strew {

/// Room for errors of the model.
constexpr double kWireMargin = 1.25;

static bool communicates(Operation *op) {
  auto collective = dyn_cast<CollectiveOpInterface>(op);
  return collective && !collective.getAxes().empty();
}

static bool endsStretch(Operation *op) {
  return isControlFlow(op) || isa<BarrierOp, ExternalOp>(op) ||
         op->hasTrait<OpTrait::IsTerminator>();
}

/// The ops of its own block that make what `op` uses.
static SmallVector<Operation *> getMakers(Operation *op) {
  SmallVector<Operation *> makers;
  op->walk([&](Operation *user) {
    for (Value operand : user->getOperands())
      if (Operation *maker = operand.getDefiningOp(); maker && maker->getBlock() == op->getBlock())
        makers.push_back(maker);
  });
  return makers;
}

namespace {

struct Price {
  double seconds = 0;
  /// Of a collective's larger buffer.
  int64_t bytes = 0;
};

class Stretch {
public:
  Stretch(std::vector<Operation *> ops, Operation *end, const DenseMap<Operation *, Price> &prices,
          double allowance)
      : ops(std::move(ops)), end(end), prices(prices), allowance(allowance) {}

  void overlap() && {
    startEarly();
    waitLate();
  }

private:
  double computeOf(Operation *op) const { return communicates(op) ? 0 : prices.lookup(op).seconds; }
  double wireOf(Operation *op) const { return kWireMargin * prices.lookup(op).seconds; }
  double bytesOf(Operation *op) const { return static_cast<double>(prices.lookup(op).bytes); }

  /// Goes up with the collectives that it has met in hand, and puts down the last of them each time
  /// that enough work has passed.
  void startEarly() {
    struct Carried {
      /// The collective, and then what moves with it, last first.
      llvm::SetVector<Operation *> ops;
      DenseSet<Operation *> needs;
    };
    std::deque<Carried> carried;
    DenseSet<Operation *> placed;
    std::vector<Operation *> reversed;
    double passed = 0, bytes = 0;
    auto putDown = [&] {
      for (Operation *op : carried.front().ops)
        if (placed.insert(op).second)
          reversed.push_back(op);
      bytes -= bytesOf(carried.front().ops.front());
      passed = std::max(passed - wireOf(carried.front().ops.front()), 0.0);
      carried.pop_front();
    };
    auto isNeeded = [&](Operation *op) {
      return llvm::any_of(carried, [&](const Carried &each) { return each.needs.contains(op); });
    };
    auto take = [&](Carried &into, Operation *op) {
      into.ops.insert(op);
      into.needs.insert_range(getMakers(op));
    };
    DenseSet<Operation *> preparing;
    for (Operation *op : llvm::reverse(ops)) {
      if (communicates(op) && isa<AllGatherOp>(op) && bytesOf(op) <= allowance)
        if (SmallVector<Operation *> steps = getPreparation(op->getResult(0)); !steps.empty()) {
          preparing.insert_range(steps);
          take(carried.emplace_back(), op);
          for (bytes += bytesOf(op); bytes > allowance || carried.size() > kMostInFlight;)
            putDown();
          continue;
        }
      bool isScalar = !llvm::any_of(op->getOperandTypes(), llvm::IsaPred<TensorType>) &&
                      op->getNumRegions() == 0;
      if ((preparing.contains(op) || isScalar) && !communicates(op) && isMemoryEffectFree(op) &&
          isNeeded(op)) {
        // It goes with the one that is put down last, and so before all that need it.
        take(carried.back(), op);
        continue;
      }
      // A check may guard what is carried.
      while (isNeeded(op) || (!carried.empty() && !isMemoryEffectFree(op)))
        putDown();
      // A collective that is awaited at once must not queue behind these.
      while (communicates(op) && passed > 0 && !carried.empty() &&
             passed >= wireOf(carried.front().ops.front()) / kWireMargin)
        putDown();
      reversed.push_back(op);
      passed = carried.empty() ? 0 : passed + computeOf(op);
      while (!carried.empty() && passed >= wireOf(carried.front().ops.front()))
        putDown();
    }
    while (!carried.empty())
      putDown();
    ops.assign(reversed.rbegin(), reversed.rend());
  }

  /// The ops that no product of the stretch needs.
  DenseSet<Operation *> findTails() const {
    DenseSet<Operation *> needed, tails;
    for (Operation *op : llvm::reverse(ops))
      if (needed.contains(op) || multiplies(op) || !isMemoryEffectFree(op))
        needed.insert_range(getMakers(op));
      else
        tails.insert(op);
    return tails;
  }

  void waitLate() {
    DenseSet<Operation *> tails = findTails();
    for (Operation *op : ops) {
      SmallVector<Operation *> makers = getMakers(op);
      auto isBack = [&](Operation *maker) { return behind.contains(maker); };
      // A view is no reason to wait.
      if ((tails.contains(op) || (isMemoryEffectFree(op) && prices.lookup(op).seconds == 0)) &&
          llvm::any_of(makers, isBack)) {
        size_t latest = 0;
        for (Operation *maker : llvm::make_filter_range(makers, isBack))
          latest = std::max(latest, behind.lookup(maker));
        behind[op] = latest;
        flights[latest].followers.push_back(op);
        continue;
      }
      run(op);
      while (landed < flights.size() &&
             (flying > allowance || flights.size() - landed > kMostInFlight ||
              (flights[landed].arrival <= now && flights[landed].isOutbound)))
        land();
    }
    while (landed < flights.size())
      land();
    for (Flight &flight : flights)
      if (!flight.overlaps)
        inlineStart(flight.wait);
  }

  void run(Operation *op) {
    auto isBack = [&](Operation *maker) { return behind.contains(maker); };
    while (llvm::any_of(getMakers(op), isBack))
      land();
    op->moveBefore(end);
    if (!communicates(op)) {
      now += computeOf(op);
      if (computeOf(op) > 0)
        for (Flight &flight : MutableArrayRef(flights).drop_front(landed))
          flight.overlaps = true;
      return;
    }
    wireIsFree = std::max(wireIsFree, now) + wireOf(op);
    OpBuilder builder(end);
    WaitOp wait = startTogether(builder, cast<CollectiveOpInterface>(op));
    behind[wait] = flights.size();
    flying += bytesOf(op);
    flights.push_back({wait, wireIsFree, bytesOf(op), !isa<AllGatherOp>(op)});
  }

  /// Collectives arrive in the order of their starts.
  void land() {
    Flight &flight = flights[landed++];
    now = std::max(now, flight.arrival);
    flying -= flight.bytes;
    flight.wait->moveBefore(end);
    behind.erase(flight.wait);
    for (Operation *op : std::exchange(flight.followers, {})) {
      // It may follow a collective that has only now been started.
      size_t latest = 0;
      for (Operation *maker : getMakers(op))
        if (behind.contains(maker))
          latest = std::max(latest, behind.lookup(maker) + 1);
      if (latest > 0) {
        behind[op] = latest - 1;
        flights[latest - 1].followers.push_back(op);
        continue;
      }
      behind.erase(op);
      run(op);
    }
  }

  /// Bounds the time to compile where thousands of collectives follow one another.
  static constexpr size_t kMostInFlight = 64;

  struct Flight {
    WaitOp wait;
    double arrival = 0;
    double bytes = 0;
    /// Whether its source is worth freeing as soon as it has arrived.
    bool isOutbound = false;
    bool overlaps = false;
    /// The ops that stay back with its wait, in order.
    SmallVector<Operation *> followers = {};
  };

  std::vector<Operation *> ops;
  Operation *end;
  const DenseMap<Operation *, Price> &prices;
  double allowance;

  std::vector<Flight> flights;
  size_t landed = 0;
  /// For each op that stays back, the flight for which it waits.
  DenseMap<Operation *, size_t> behind;
  double now = 0, wireIsFree = 0, flying = 0;
};

} // namespace

void reduceEarly(func::FuncOp local, const Hardware &hardware) {
  local.walk([&](Block *block) {
    // Each op's place, which a collective shares with the op that it is put behind.
    DenseMap<Operation *, size_t> places;
    SmallVector<Operation *> lastAt;
    size_t lastEnd = 0, lastCheck = 0;
    for (Operation &op : llvm::make_early_inc_range(*block)) {
      if (isa<ReduceScatterOp>(op) || (isa<AllReduceOp>(op) && hardware.isGpu)) {
        size_t place = cast<CollectiveOpInterface>(op).getSizes().empty() ? lastEnd : lastCheck;
        for (Operation *maker : getMakers(&op))
          place = std::max(place, places.lookup(maker));
        if (place > 0) {
          op.moveAfter(std::exchange(lastAt[place - 1], &op));
          places[&op] = place;
          continue;
        }
      }
      lastAt.push_back(&op);
      places[&op] = lastAt.size();
      lastEnd = endsStretch(&op) ? lastAt.size() : lastEnd;
      lastCheck = endsStretch(&op) || !isMemoryEffectFree(&op) ? lastAt.size() : lastCheck;
    }
  });
}

/// The allowance is a multiple of the largest collective.
static void overlapWithin(func::FuncOp local, const Hardware &hardware, double multiple) {
  const Work work(local, hardware);
  DenseMap<Operation *, Price> prices;
  llvm::SetVector<Block *> blocks;
  int64_t largest = 0;
  local.walk([&](CollectiveOpInterface op) {
    if (communicates(op))
      blocks.insert(op->getBlock());
  });
  for (Block *block : blocks)
    for (Operation &op : *block) {
      int64_t bytes = communicates(&op) ? work.countedBytesOf(cast<CollectiveOpInterface>(op)) : 0;
      prices[&op] = {endsStretch(&op) ? 0 : work.secondsOf(&op), bytes};
      largest = std::max(largest, bytes);
    }
  for (Block *block : blocks) {
    std::vector<Operation *> ops;
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(*block)))
      if (endsStretch(op))
        Stretch(std::exchange(ops, {}), op, prices, multiple * static_cast<double>(largest))
            .overlap();
      else
        ops.push_back(op);
  }
}

void overlapCollectives(func::FuncOp local, const Hardware &hardware,
                        std::optional<int64_t> limit) {
  for (double multiple : {1.5, 0.5, 0.125}) {
    if (limit) {
      IRMapping unused;
      OwningOpRef<func::FuncOp> trial = cloneBeside(local, unused);
      overlapWithin(*trial, hardware, multiple);
      if (getMemory(Work(*trial, hardware)).peakBytes > *limit)
        continue;
    }
    return overlapWithin(local, hardware, multiple);
  }
}

} // namespace mlir::strew
