// Waiting for a word to change, with a time limit that std::atomic::wait lacks.

#ifndef STREW_RUNTIME_BACKEND_WAITING_H
#define STREW_RUNTIME_BACKEND_WAITING_H

#include <atomic>
#include <chrono>
#include <cstdint>

namespace strew::runtime {

class WatchedWord {
public:
  /// One among processes lies in memory that they share.
  enum class Among : uint8_t { Threads, Processes };

  WatchedWord() = default;
  explicit WatchedWord(Among among) : among(among) {}

  /// Returns once the bits of `mask` differ from those of `seen`, or false at the deadline. To
  /// `spin` is quicker, if the thread that will change them has a core of its own.
  bool await(uint32_t seen, uint32_t mask, bool spin,
             std::chrono::steady_clock::time_point deadline =
                 std::chrono::steady_clock::time_point::max());
  /// Call after a change that ends a wait.
  void wakeAll();

  std::atomic<uint32_t> value = 0;

private:
  std::atomic<uint32_t> sleepers = 0;
  Among among = Among::Threads;
};

/// A time limit from now, cut to what the clock can hold.
std::chrono::steady_clock::time_point deadlineAfter(std::chrono::duration<double> limit);

} // namespace strew::runtime

#endif // STREW_RUNTIME_BACKEND_WAITING_H
