// Works on each stretch, in two sweeps.
//
// 1. Backwards: a collective moves up, with the ops that prepare a weight for it, until the work
//    that it has passed lasts as long as the wire is busy.
// 2. Forwards: its wait moves down to the first op that needs it. If only results need it, as with
//    a gradient, the wait and the ops after it stay back until it is modelled to have arrived.
//
// Both keep a tensor for longer, so the bytes in flight have an allowance.

#include "transforms/schedule/Overlap.h"

#include "dialect/LocalProgram.h"
#include "dialect/analysis/Walk.h"
#include "transforms/schedule/Stretches.h"
#include "transforms/schedule/Weights.h"
#include "transforms/timeline/Memory.h"

#include <algorithm>
#include <deque>
#include <utility>
#include <vector>

namespace mlir::strew {

/// Room for errors of the model.
constexpr double kWireMargin = 1.25;

namespace {

struct Price {
  double seconds = 0;
  /// Of a collective's larger buffer.
  int64_t bytes = 0;
};

class Overlapper {
public:
  Overlapper(Stretch stretch, const DenseMap<Operation *, Price> &prices, double allowance)
      : ops(std::move(stretch.ops)), end(stretch.end), prices(prices), allowance(allowance) {}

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
    std::vector<Operation *> reversed;
    double passed = 0, bytes = 0;
    auto putDown = [&] {
      llvm::append_range(reversed, carried.front().ops);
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
      // A view is no reason to wait.
      if ((tails.contains(op) || (isMemoryEffectFree(op) && prices.lookup(op).seconds == 0)) &&
          stayBack(op))
        continue;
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

  /// Puts the op behind the latest flight that it needs, if there is one.
  bool stayBack(Operation *op) {
    std::optional<size_t> latest;
    for (Operation *maker : getMakers(op))
      if (behind.contains(maker))
        latest = std::max(latest.value_or(0), behind.lookup(maker));
    if (latest)
      flights[behind[op] = *latest].followers.push_back(op);
    return latest.has_value();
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
      if (stayBack(op))
        continue;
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
  for (Block *block : findCommunicatingBlocks(local)) {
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
  }
}

/// The allowance is a multiple of the largest collective.
static void overlapWithin(const Work &work, double multiple) {
  DenseMap<Operation *, Price> prices;
  std::vector<Stretch> stretches = findStretches(work.function);
  int64_t largest = 0;
  for (const Stretch &stretch : stretches)
    for (Operation *op : stretch.ops) {
      int64_t bytes = communicates(op) ? work.countedBytesOf(cast<CollectiveOpInterface>(op)) : 0;
      prices[op] = {work.secondsOf(op), bytes};
      // A ring of attention passes on two tensors at a time.
      largest = std::max(largest, (isa<ExchangeOp>(op) ? 2 : 1) * bytes);
    }
  for (Stretch &stretch : stretches)
    Overlapper(std::move(stretch), prices, multiple * static_cast<double>(largest)).overlap();
}

void undoOverlap(func::FuncOp local, ArrayRef<Stretch> before) {
  walkOutsideBodies(local, [](WaitOp wait) {
    wait.getStart()->moveBefore(wait);
    inlineStart(wait);
  });
  for (const Stretch &stretch : before)
    for (Operation *op : stretch.ops)
      op->moveBefore(stretch.end);
}

int64_t overlapCollectives(const Work &work, std::optional<int64_t> limit) {
  const std::vector<Stretch> before = findStretches(work.function);
  auto findPeak = [&] { return getMemory(Work(work.function, work.hardware)).peakBytes; };
  for (double multiple : {1.5, 0.5, 0.125}) {
    overlapWithin(work, multiple);
    if (const int64_t peak = limit ? findPeak() : 0; peak <= limit.value_or(0))
      return peak;
    undoOverlap(work.function, before);
  }
  return findPeak();
}

} // namespace mlir::strew
