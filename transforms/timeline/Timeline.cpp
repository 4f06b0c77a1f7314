#include "transforms/timeline/Timeline.h"

#include "dialect/AttentionOp.h"
#include "dialect/Likely.h"
#include "dialect/Limits.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

#include <algorithm>
#include <utility>

namespace mlir::strew {

namespace {

class Lanes {
public:
  Lanes(const Work &work, const Memory &memory) : work(work), memory(memory) {}

  Timeline run(Block &block) && {
    for (Operation &op : block) {
      heldBytes = memory.bytesDuring.lookup(&op);
      if (auto start = dyn_cast<StartOp>(op)) {
        for (CollectiveOpInterface each : start.getOps<CollectiveOpInterface>())
          arrivals[start] = send(each);
        if (!work.hardware.isGpu)
          waitUntil(wireIsFree);
      } else if (auto wait = dyn_cast<WaitOp>(op)) {
        StartOp start = wait.getStart();
        timeline.exposedBy[&start.getBody()->front()] = waitUntil(arrivals.lookup(start));
      } else if (communicates(&op)) {
        timeline.exposedBy[&op] = waitUntil(send(cast<CollectiveOpInterface>(op)));
      } else if (isControlFlow(&op)) {
        runControlFlow(&op);
      } else {
        compute(&op,
                isa<AnyAttentionOp>(op) ? "attention" : (multiplies(&op) ? "product" : "kernel"),
                work.secondsOf(&op));
      }
    }
    return std::move(timeline);
  }

private:
  void compute(Operation *op, StringRef kind, double seconds) {
    if (seconds == 0)
      return;
    bool isRecomputed = op->hasAttr(kRecomputedAttr);
    timeline.events.push_back(
        {kind, op->getLoc(), false, isRecomputed, timeline.seconds, seconds, heldBytes});
    timeline.seconds += seconds;
    timeline.recomputedSeconds += isRecomputed ? seconds : 0;
  }

  /// Gives the time at which it arrives.
  double send(CollectiveOpInterface op) {
    double start = std::max(timeline.seconds, wireIsFree), seconds = work.secondsOf(op);
    timeline.events.push_back({toString(op.getKind()), op->getLoc(), true,
                               op->hasAttr(kRecomputedAttr), start, seconds, heldBytes});
    return wireIsFree = start + seconds;
  }

  /// Gives the time that it waits.
  double waitUntil(double time) {
    double waited = std::max(time - timeline.seconds, 0.0);
    timeline.exposedSeconds += waited;
    timeline.seconds += waited;
    return waited;
  }

  void runControlFlow(Operation *op) {
    waitUntil(wireIsFree);
    bool branches = isa<scf::IfOp>(op);
    double seconds = 0, exposed = 0, recomputed = 0;
    for (Region &region : op->getRegions().drop_back(branches && op->hasAttr(kLikelyAttr) ? 1 : 0))
      for (Block &block : region) {
        Timeline inner = Lanes(work, memory).run(block);
        if (branches && inner.seconds < seconds)
          continue;
        seconds = (branches ? 0 : seconds) + inner.seconds;
        exposed = (branches ? 0 : exposed) + inner.exposedSeconds;
        recomputed = (branches ? 0 : recomputed) + inner.recomputedSeconds;
        timeline.exposedBy.insert_range(inner.exposedBy);
      }
    auto trips = static_cast<double>(work.rank.tripsOf(op).value_or(1));
    compute(op, branches ? "branch" : "loop", trips * seconds);
    timeline.exposedSeconds += trips * exposed;
    timeline.recomputedSeconds += trips * recomputed;
  }

  const Work &work;
  const Memory &memory;
  Timeline timeline;
  int64_t heldBytes = 0;
  double wireIsFree = 0;
  DenseMap<Operation *, double> arrivals;
};

} // namespace

Timeline getTimeline(const Work &work, const Memory &memory) {
  return Lanes(work, memory).run(work.function->getRegion(0).front());
}

} // namespace mlir::strew
