#include "runtime/cpu/Barrier.h"

namespace strew::runtime::cpu {

constexpr uint32_t kBroken = 1U << 16;
constexpr uint32_t kArrivals = kBroken - 1;
constexpr uint32_t kOneMeeting = kBroken << 1;
constexpr uint32_t kMeetings = ~(kBroken | kArrivals);

uint32_t Barrier::arrive(bool evenIfBroken) {
  uint32_t seen = state.value.load();
  while (evenIfBroken || !(seen & kBroken)) {
    const bool isLast = (seen & kArrivals) + 1 == members;
    if (state.value.compare_exchange_weak(seen,
                                          isLast ? (seen & ~kArrivals) + kOneMeeting : seen + 1)) {
      if (isLast)
        state.wakeAll();
      break;
    }
  }
  return seen;
}

bool Barrier::meet(std::chrono::duration<double> limit, absl::FunctionRef<void()> onTimeout) {
  const uint32_t seen = arrive(/*evenIfBroken=*/false);
  if (seen & kBroken)
    return false;
  while (!state.await(seen, kMeetings | kBroken, spin, deadlineAfter(limit)))
    onTimeout();
  return ((state.value.load() ^ seen) & kMeetings) != 0;
}

void Barrier::meetSurely() { state.await(arrive(/*evenIfBroken=*/true), kMeetings, spin); }

void Barrier::breakNow() {
  state.value |= kBroken;
  state.wakeAll();
}

} // namespace strew::runtime::cpu
