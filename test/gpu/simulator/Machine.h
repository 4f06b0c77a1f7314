// The state that the simulated libraries share: work, streams and faults.

#ifndef STREW_TEST_GPU_SIMULATOR_MACHINE_H
#define STREW_TEST_GPU_SIMULATOR_MACHINE_H

#include <cuda_runtime_api.h>

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

namespace strew::sim {

/// Thrown for a broken rule. `code` is the status of the library whose entry point is running.
struct Rejection {
  int code;
  std::string reason;
};

inline void require(bool holds, int code, const char *reason) {
  if (!holds)
    throw Rejection{code, reason};
}

/// For each lane, the last piece of work known to come before.
using Clock = std::map<int64_t, int64_t>;

/// One piece of enqueued work. A lane is a stream, or a stream within one launch of a graph.
struct Work {
  std::string name;
  int device = 0;
  int64_t lane = 0;
  /// Grows in the order of submission.
  int64_t id = 0;
  Clock clock;
  std::vector<std::shared_ptr<Work>> after;
  /// The submitted work that has this among its `after`, until this ends.
  std::vector<std::shared_ptr<Work>> followers;
  /// Runs at each submission, which for captured work is each launch of its graph.
  std::function<void(const std::shared_ptr<Work> &)> onSubmit;
  /// Returns false if it must wait for another rank.
  std::function<bool(Work &)> run;
  bool done = false;

  bool isReady() const;
};
using WorkPtr = std::shared_ptr<Work>;

inline bool covers(const Clock &clock, int64_t lane, int64_t id) {
  auto found = clock.find(lane);
  return found != clock.end() && found->second >= id;
}

struct Capture {
  cudaStream_t origin = nullptr;
  std::vector<cudaStream_t> streams;
  std::vector<WorkPtr> work;
  /// What its graphs keep alive.
  std::set<std::shared_ptr<void>> held;
};

/// Nothing runs until the host waits or polls. Then, of the work that is free to run, the latest
/// goes first, so two pieces that no stream or event orders run the wrong way round.
class Machine {
public:
  static Machine &get();

  std::mutex mutex;
  int deviceCount;
  int activeCaptures = 0;
  bool sharesDriverLock = false;
  /// Set by a fault on the device, after which every wait fails.
  bool poisoned = false;
  std::vector<std::string> faults;
  std::map<std::string, int64_t> callCounts;
  /// An entry point that is to fail, and how many calls to it succeed before.
  std::string planted;
  int64_t callsBeforePlanted = 0;
  /// The work whose end the host has seen.
  Clock hostClock;
  std::set<cudaStream_t> streams;

  int64_t nextId() { return ++lastId; }
  void report(const std::string &fault);
  void poison(const std::string &fault);

  /// Checks that the stream is alive and belongs to the current device.
  CUstream_st &streamOf(cudaStream_t stream);
  WorkPtr enqueue(cudaStream_t stream, Work work);
  void submit(const WorkPtr &work);

  /// Runs what it can, and says whether `work`, which may be null, has ended.
  bool poll(const WorkPtr &work);
  /// Releases `mutex` while other threads have yet to do their part.
  void wait(const WorkPtr &work);
  void waitForDevice(int device);
  void waitUntil(const std::function<bool()> &holds);
  void notify() { changed.notify_all(); }

private:
  Machine();
  bool runOne();

  int64_t lastId = 0;
  std::map<int64_t, WorkPtr> pending;
  /// The pending work that waits for no other.
  std::map<int64_t, WorkPtr> ready;
  std::condition_variable_any changed;
};

int &currentDevice();

/// Whether the device has a collective that another rank has yet to enqueue.
bool awaitsOtherRanks(int device);

/// The frame of every entry point: it locks the machine and turns a rejection into a status.
template <typename Status, typename Body>
Status enter(const char *name, Body body) {
  Machine &machine = Machine::get();
  std::lock_guard lock(machine.mutex);
  ++machine.callCounts[name];
  if (machine.planted == name && machine.callsBeforePlanted-- == 0)
    return static_cast<Status>(1);
  try {
    if constexpr (std::is_void_v<decltype(body(machine))>) {
      body(machine);
      return Status{};
    } else {
      return body(machine);
    }
  } catch (const Rejection &rejection) {
    machine.report(std::string(name) + ": " + rejection.reason);
    return static_cast<Status>(rejection.code);
  }
}

} // namespace strew::sim

// NOLINTNEXTLINE(readability-identifier-naming): CUDA's name.
struct CUstream_st {
  int device = 0;
  int64_t lane = 0;
  strew::sim::WorkPtr last;
  /// Set while the stream is captured, with what `last` was before.
  std::shared_ptr<strew::sim::Capture> capture;
  strew::sim::WorkPtr lastBeforeCapture;
};

#endif // STREW_TEST_GPU_SIMULATOR_MACHINE_H
