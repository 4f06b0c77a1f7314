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
  Forecast(func::FuncOp local, const Hardware &hardware) {
    const Work work(local, hardware);
    const Memory memory = getMemory(work);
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
  auto finish = [&](func::FuncOp function) {
    if (hardware.isGpu)
      overlapCollectives(function, hardware, limit);
    return Forecast(function, hardware);
  };
  auto finished = std::make_unique<Draft>(local);
  Forecast best = finish(**finished);
  auto attempt = [&](Draft &changed) {
    auto other = std::make_unique<Draft>(*changed);
    if (Forecast forecast = finish(**other); forecast.beats(best, limit)) {
      best = std::move(forecast);
      changed.adopt();
      finished = std::move(other);
    }
  };
  if (hardware.isGpu) {
    Draft ringed(local);
    DenseMap<Operation *, double> exposed;
    for (auto [op, copy] : finished->own.getOperationMap())
      if (double seconds = best.timeline.exposedBy.lookup(copy); seconds > 0)
        exposed[ringed.own.lookup(op)] = seconds;
    if (formRings(*ringed, hardware, [&](Operation *op) { return exposed.lookup(op); }))
      attempt(ringed);
  }
  if (Draft bucketed(local); formBuckets(*bucketed, hardware))
    attempt(bucketed);
  local.getBody().takeBody((**finished).getBody());
}

} // namespace mlir::strew
