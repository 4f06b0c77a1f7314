// What a target implements. Loading, checking, planning, counting and the C API are shared.
//
// For example, a program that runs on two ranks passes through these objects:
//
//   strew_context_create   makes a `Backend`, which has the two ranks' threads or GPUs.
//   strew_call_create      asks it to `load` the program, once, which gives a `Module`. That
//                          `prepare`s a `RankCall` for each rank, at the call's sizes.
//   strew_call_launch      asks it to `launch` both. Each `RankCall` runs the compiled code, whose
//                          products and collectives arrive at its `product` and `collective`.
//   strew_call_wait        asks it to `wait`, which matters where `launch` only enqueues.
//
// If rank 1 fails, its error goes to `fail`. Rank 0 then stops too, and `launch` returns the error.

#ifndef STREW_RUNTIME_BACKEND_BACKEND_H
#define STREW_RUNTIME_BACKEND_BACKEND_H

#include "runtime/backend/Processes.h"
#include "runtime/backend/Program.h"
#include "runtime/backend/RankCall.h"
#include "runtime/strew.h"

#include "absl/status/status.h"
#include "absl/status/statusor.h"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

namespace strew::runtime {

/// `strew_context_options`, checked and with its defaults filled in.
struct BackendOptions {
  strew_launch launch = STREW_THREADS;
  int64_t rankCount = 1;
  /// This process's ranks. A back end corrects the first for `STREW_NCCL_COMMUNICATOR`.
  int64_t firstRank = 0;
  int64_t localRankCount = 1;
  /// Valid only while the back end is being made.
  const void *communicator = nullptr;
  /// One for each local rank, or none.
  std::vector<int32_t> devices;
  int64_t threadsPerRank = 0;
  std::chrono::duration<double> timeout{};
  /// Set under MPI, and with a transport.
  std::shared_ptr<Processes> processes;
};

/// A program made ready on a back end's ranks: its binaries, communicators and the like.
class Module {
public:
  virtual ~Module() = default;
  /// Called for each local rank in turn, on the caller's thread.
  virtual absl::StatusOr<std::unique_ptr<RankCall>> prepare(const Binding &binding) = 0;
};

/// A call's local ranks, in order.
using RankCalls = std::span<const std::unique_ptr<RankCall>>;

/// The ranks of a context. It outlives its modules, and they outlive their rank calls. Errors use
/// the codes InvalidArgument, NotFound, ResourceExhausted, Aborted (a failed assertion),
/// DeadlineExceeded, Cancelled, Unavailable and Internal.
class Backend {
public:
  explicit Backend(BackendOptions options) : settings(std::move(options)) {}
  virtual ~Backend() = default;

  const BackendOptions &options() const { return settings; }
  /// The most threads that each rank's `parallelFor` may have.
  virtual int64_t workerCount() const { return 1; }

  // Never asked for zero bytes. Any thread may call these. Memory is aligned to `abi::kAlignment`.
  virtual absl::StatusOr<void *> allocate(int64_t rank, size_t bytes) = 0;
  virtual void free(int64_t rank, void *memory) = 0;
  virtual absl::Status write(int64_t rank, void *memory, const void *host, size_t bytes) = 0;
  virtual absl::Status read(int64_t rank, const void *memory, void *host, size_t bytes) = 0;
  /// As `strew_memory_seal` and `strew_memory_unseal`. By default they change nothing.
  virtual void seal(int64_t rank, void *memory, size_t bytes) {}
  virtual void unseal(void *memory) {}

  /// Once for each program, by all processes together. The program outlives the module.
  virtual absl::StatusOr<std::unique_ptr<Module>> load(const Program &program) = 0;

  /// Calls `run` of every rank, each on a thread of its own; see `RankThreads`.
  virtual absl::Status launch(RankCalls ranks) = 0;
  /// Whether the last launch has ended. By default, it has.
  virtual absl::StatusOr<bool> poll(RankCalls ranks) { return true; }
  virtual absl::Status wait(RankCalls ranks) { return absl::OkStatus(); }
  /// Of the last launch, which has ended. By default, what the ranks' `run` took on the host.
  virtual absl::StatusOr<double> seconds(RankCalls ranks);

  /// As `Processes::allGather`, which the default uses if there are several processes.
  virtual absl::StatusOr<std::vector<int64_t>> allGather(std::span<const int64_t> words);

  /// Keeps the first error of a launch, and wakes the ranks that wait. Any thread may call it.
  void fail(absl::Status error);
  bool hasFailed() const { return failed.load(); }
  absl::Status failure() const;
  void clearFailure();

  /// Shared code calls these around each launch.
  void beginLaunch() { launcher = getpid(); }
  void endLaunch() { launcher = 0; }
  /// An error if this process is a fork that cannot use, or even destroy, the ranks.
  absl::Status checkProcess() const;

protected:
  /// Whether idle ranks still work in a forked process.
  virtual bool survivesFork() const { return false; }
  /// Called by `fail`, for a back end whose ranks sleep while they wait.
  virtual void wake() {}

  BackendOptions settings;

private:
  mutable std::mutex mutex;
  absl::Status firstError;
  std::atomic<bool> failed = false;
  const pid_t creator = getpid();
  /// The process in which a launch is running, if one is.
  std::atomic<pid_t> launcher = 0;
};

} // namespace strew::runtime

// Optional parts of the runtime. Each is taken from the program if it is linked in, and the last
// two otherwise from libstrew_cuda.so or libstrew_mpi.so.
extern "C" {
void strewMakeCpuBackend(const strew::runtime::BackendOptions &options,
                         absl::StatusOr<std::unique_ptr<strew::runtime::Backend>> &backend);
STREW_API void
strewMakeCudaBackend(const strew::runtime::BackendOptions &options,
                     absl::StatusOr<std::unique_ptr<strew::runtime::Backend>> &backend);
STREW_API void
strewMakeMpiProcesses(const strew::runtime::BackendOptions &options,
                      absl::StatusOr<std::unique_ptr<strew::runtime::Processes>> &processes);
}

#endif // STREW_RUNTIME_BACKEND_BACKEND_H
