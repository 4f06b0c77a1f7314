#include "transforms/schedule/Schedule.h"

#include "transforms/schedule/Buckets.h"
#include "transforms/schedule/Chunks.h"
#include "transforms/schedule/Draft.h"
#include "transforms/schedule/Overlap.h"
#include "transforms/schedule/Rings.h"
#include "transforms/schedule/Stretches.h"
#include "transforms/timeline/Sample.h"
#include "transforms/timeline/Timeline.h"

#include <algorithm>
#include <utility>

namespace mlir::strew {

namespace {

struct Forecast {
  Forecast(func::FuncOp local, const Hardware &hardware) : Forecast(Work(local, hardware), true) {}

  Forecast(const Work &work, bool countsMemory) {
    const Memory memory = countsMemory ? getMemory(work) : Memory();
    timeline = getTimeline(work, memory);
    peakBytes = memory.peakBytes;
  }

  /// One that fits is better than one that does not, and of two that do not, the leaner.
  bool beats(const Forecast &other, std::optional<int64_t> limit) const {
    auto rank = [&](const Forecast &each) {
      return std::pair(limit ? std::max(each.peakBytes, *limit) : 0, each.timeline.seconds);
    };
    return rank(*this) < rank(other);
  }

  Timeline timeline;
  int64_t peakBytes = 0;
};

/// Leaves the function as it is.
Forecast forecastOverlapped(func::FuncOp local, const Hardware &hardware,
                            std::optional<int64_t> limit) {
  const Work work(local, hardware);
  if (!hardware.isGpu)
    return {work, limit.has_value()};
  const std::vector<Stretch> before = findStretches(local);
  const int64_t peakBytes = overlapCollectives(work, limit);
  Forecast forecast(work, /*countsMemory=*/false);
  forecast.peakBytes = peakBytes;
  undoOverlap(local, before);
  return forecast;
}

struct Steps {
  bool formsRings = false;
  bool formsBuckets = false;
  /// The time for which each collective is awaited without either.
  DenseMap<Operation *, double> exposed;
};

} // namespace

double saveMemory(func::FuncOp local, const Hardware &hardware, const MemoryBudget &budget) {
  if (!budget.recomputation)
    return 0;
  reduceEarly(local, hardware);
  const bool isByPolicy = budget.recomputation != Recomputation::Auto;
  if (!isByPolicy && !budget.limit)
    return 0;
  const Forecast before(local, hardware);
  if (!isByPolicy && before.peakBytes <= *budget.limit)
    return 0;
  const bool keepsLeast = budget.recomputation == Recomputation::Full;
  Draft chunked(local);
  recomputeWithin(local, hardware, budget);
  Forecast best(local, hardware);
  if ((keepsLeast || budget.limit) && computeLossInChunks(*chunked)) {
    recomputeWithin(*chunked, hardware, budget);
    if (Forecast other(*chunked, hardware); other.beats(best, keepsLeast ? 0 : budget.limit)) {
      chunked.adopt();
      best = std::move(other);
    }
  }
  return std::max(best.timeline.seconds - before.timeline.seconds, 0.0);
}

/// Tries rings and then buckets on copies.
static Steps chooseSteps(func::FuncOp local, const Hardware &hardware,
                         std::optional<int64_t> limit) {
  Steps steps;
  Forecast best = forecastOverlapped(local, hardware, limit);
  auto helps = [&](const Draft &changed) {
    Forecast forecast = forecastOverlapped(*changed, hardware, limit);
    const bool isBetter = forecast.beats(best, limit);
    if (isBetter)
      best = std::move(forecast);
    return isBetter;
  };
  steps.exposed = best.timeline.exposedBy;
  std::optional<Draft> ringed;
  if (hardware.isGpu) {
    ringed.emplace(local);
    DenseMap<Operation *, double> exposed;
    for (auto [op, seconds] : steps.exposed)
      exposed[ringed->own.lookup(op)] = seconds;
    steps.formsRings =
        formRings(**ringed, hardware, [&](Operation *op) { return exposed.lookup(op); }) &&
        helps(*ringed);
  }
  const Draft bucketed(steps.formsRings ? **ringed : local);
  steps.formsBuckets = formBuckets(*bucketed, hardware) && helps(bucketed);
  return steps;
}

/// Gives the peak, if there is a limit. `steps` were chosen on the sample, if there is one.
static int64_t takeSteps(func::FuncOp local, const Hardware &hardware, std::optional<int64_t> limit,
                         const Steps &steps, const Sample *sample) {
  if (steps.formsRings)
    formRings(local, hardware, [&](Operation *op) {
      return steps.exposed.lookup(sample ? sample->standIns.lookupOrNull(op) : op);
    });
  if (steps.formsBuckets)
    formBuckets(local, hardware);
  const Work work(local, hardware);
  return hardware.isGpu ? overlapCollectives(work, limit) : getMemory(work).peakBytes;
}

void hideCommunication(func::FuncOp local, const Hardware &hardware, std::optional<int64_t> limit) {
  if (findStretches(local).empty())
    return;
  // With nothing beside it, a bucket gains what its members' own figures say.
  if (!hardware.isGpu && !limit)
    return (void)formBuckets(local, hardware);
  if (const std::optional<Sample> sample = takeSample(local);
      sample && !(limit && sample->accumulates)) {
    std::optional<Draft> spare;
    if (limit)
      spare.emplace(local);
    const Steps steps = chooseSteps(*sample->function, hardware, limit);
    if (takeSteps(local, hardware, limit, steps, &*sample) <= limit.value_or(INT64_MAX))
      return;
    spare->adopt();
  }
  takeSteps(local, hardware, limit, chooseSteps(local, hardware, limit), nullptr);
}

} // namespace mlir::strew
