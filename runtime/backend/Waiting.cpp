#include "runtime/backend/Waiting.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <ctime>
#include <thread>

namespace strew::runtime {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

/// Waking a sleeper costs tens of microseconds, which is little beside a wait longer than this.
constexpr auto kSpinTime = 2ms;
/// Between bursts a spinner yields, in case the scheduler has put its peer on the same core.
constexpr int kSpinBurst = 256;

bool WatchedWord::await(uint32_t seen, uint32_t mask, bool spin, Clock::time_point deadline) {
  auto differs = [&](uint32_t current) { return ((current ^ seen) & mask) != 0; };
  for (const auto start = Clock::now(); spin && Clock::now() - start < kSpinTime;) {
    for (int attempt = 0; attempt < kSpinBurst; ++attempt) {
      if (differs(value.load()))
        return true;
      __builtin_ia32_pause();
    }
    std::this_thread::yield();
  }

  for (uint32_t current = value.load(); !differs(current); current = value.load()) {
    const std::chrono::nanoseconds left = deadline - Clock::now();
    if (left <= 0ns)
      return false;
    const timespec limit{left / 1s, (left % 1s).count()};
    ++sleepers;
    syscall(SYS_futex, &value, among == Among::Threads ? FUTEX_WAIT_PRIVATE : FUTEX_WAIT, current,
            &limit);
    --sleepers;
  }
  return true;
}

void WatchedWord::wakeAll() {
  if (sleepers.load() > 0)
    syscall(SYS_futex, &value, among == Among::Threads ? FUTEX_WAKE_PRIVATE : FUTEX_WAKE, INT_MAX);
}

Clock::time_point deadlineAfter(std::chrono::duration<double> limit) {
  const std::chrono::duration<double> longest = std::chrono::years(100);
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(std::min(limit, longest));
}

} // namespace strew::runtime
