#ifndef STREW_RUNTIME_CPU_BARRIER_H
#define STREW_RUNTIME_CPU_BARRIER_H

#include "runtime/backend/Waiting.h"

#include "absl/functional/function_ref.h"

#include <chrono>
#include <cstdint>

namespace strew::runtime::cpu {

/// A barrier that can be broken. Each meeting succeeds for all members or for none, so a member
/// never leaves while another may touch its memory.
class alignas(64) Barrier {
public:
  Barrier(uint32_t members, bool spin) : members(members), spin(spin) {}

  /// False if the barrier is broken first. `onTimeout` must break it.
  bool meet(std::chrono::duration<double> limit, absl::FunctionRef<void()> onTimeout);
  /// Meets even if the barrier is broken, for members that cannot fail on their way here.
  void meetSurely();

  void breakNow();
  /// While no member waits.
  void repair() { state.value = 0; }

private:
  /// Gives the state before, and opens the barrier if this is the last member.
  uint32_t arrive(bool evenIfBroken);

  const uint32_t members;
  const bool spin;
  /// The number of arrivals, whether it is broken, and the number of meetings so far.
  WatchedWord state;
};

} // namespace strew::runtime::cpu

#endif // STREW_RUNTIME_CPU_BARRIER_H
