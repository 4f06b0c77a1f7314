// When each op of a local function runs on the first rank. There are two lanes. Kernels run one
// after the other on the first, and collectives on the second:
//
//   compute         | product 1 |  product 2  |     | product 3 |
//   communication   | gather |  |     gather        |
//                                             ^^^^^^ exposed: the first lane waits

#ifndef STREW_TRANSFORMS_TIMELINE_TIMELINE_H
#define STREW_TRANSFORMS_TIMELINE_TIMELINE_H

#include "transforms/timeline/Memory.h"
#include "transforms/timeline/Work.h"

#include <cstdint>
#include <vector>

namespace mlir::strew {

struct Timeline {
  /// A loop or a branch is one event on the first lane, with all that it waits for.
  struct Event {
    /// `product`, `attention`, `kernel`, `loop`, `branch` or a collective's kind.
    StringRef kind;
    Location location;
    bool communicates = false;
    bool isRecomputed = false;
    double start = 0;
    double seconds = 0;
    /// What the rank holds as it is launched.
    int64_t heldBytes = 0;
  };

  std::vector<Event> events;
  double seconds = 0;
  /// The part of it in which the first lane waits for the second.
  double exposedSeconds = 0;
  /// For how long it waits for each collective, in one run of that.
  DenseMap<Operation *, double> exposedBy;
  /// The part in which it runs ops for a second time.
  double recomputedSeconds = 0;
};

/// A loop of unknown length counts once, and of two branches the likely or else the longer one.
Timeline getTimeline(const Work &work, const Memory &memory);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_TIMELINE_TIMELINE_H
