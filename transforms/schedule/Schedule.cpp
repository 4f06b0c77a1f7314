#include "transforms/schedule/Schedule.h"

#include "transforms/schedule/Buckets.h"
#include "transforms/schedule/Chunks.h"
#include "transforms/schedule/Draft.h"
#include "transforms/schedule/Overlap.h"
#include "transforms/schedule/Rings.h"
#include "transforms/schedule/Stretches.h"
#include "transforms/timeline/Timeline.h"

#include <algorithm>
#include <memory>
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
Forecast forecastOverlapped(const Work &work, std::optional<int64_t> limit) {
  if (!work.hardware.isGpu)
    return {work, limit.has_value()};
  const std::vector<Stretch> before = findStretches(work.function);
  const int64_t peakBytes = overlapCollectives(work, limit);
  Forecast forecast(work, /*countsMemory=*/false);
  forecast.peakBytes = peakBytes;
  undoOverlap(work.function, before);
  return forecast;
}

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

void hideCommunication(func::FuncOp local, const Hardware &hardware, std::optional<int64_t> limit) {
  if (findStretches(local).empty())
    return;
  // With nothing beside it, a bucket gains what its members' own figures say.
  if (!hardware.isGpu && !limit)
    return (void)formBuckets(local, hardware);
  auto work = std::make_unique<Work>(local, hardware);
  Forecast best = forecastOverlapped(*work, limit);
  auto attempt = [&](const Draft &changed) {
    auto other = std::make_unique<Work>(*changed, hardware);
    if (Forecast forecast = forecastOverlapped(*other, limit); forecast.beats(best, limit)) {
      best = std::move(forecast);
      work = std::move(other);
    }
  };
  std::optional<Draft> ringed;
  if (hardware.isGpu) {
    ringed.emplace(local);
    DenseMap<Operation *, double> exposed;
    for (auto [op, seconds] : best.timeline.exposedBy)
      exposed[ringed->own.lookup(op)] = seconds;
    if (formRings(**ringed, hardware, [&](Operation *op) { return exposed.lookup(op); }))
      attempt(*ringed);
  }
  const Draft bucketed(work->function);
  if (formBuckets(*bucketed, hardware))
    attempt(bucketed);
  if (hardware.isGpu)
    overlapCollectives(*work, limit);
  if (work->function != local)
    local.getBody().takeBody(work->function.getBody());
}

} // namespace mlir::strew
