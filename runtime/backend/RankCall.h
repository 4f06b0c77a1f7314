#ifndef STREW_RUNTIME_BACKEND_RANKCALL_H
#define STREW_RUNTIME_BACKEND_RANKCALL_H

#include "runtime/Abi.h"
#include "runtime/backend/CollectiveLog.h"
#include "runtime/backend/Program.h"
#include "runtime/backend/RoutinePlans.h"
#include "runtime/collectives/Plan.h"
#include "runtime/strew.h"

#include "absl/status/status.h"
#include "absl/status/statusor.h"

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace strew::runtime {

class Backend;

struct BoundKernel {
  strew_kernel function = nullptr;
  void *userData = nullptr;
};

/// What a launch runs of an entry: all, what precedes its pause, or what follows it.
enum class Part : uint8_t { Whole, Early, Late };

/// What a call gives one rank. It outlives the `RankCall`. Buffers and stream may change between
/// launches.
struct Binding {
  const Program *program = nullptr;
  int64_t entry = 0;
  int64_t rank = 0;
  std::vector<int64_t> sizes;
  std::vector<abi::Buffer> arguments;
  std::vector<abi::Buffer> results;
  void *workspace = nullptr;
  /// The caller's, if it gave one.
  std::optional<void *> stream;
  std::vector<const void *> constants;
  std::vector<BoundKernel> externals;
  /// The threads of the rank's `parallelFor`, for which the workspace has room.
  int64_t workerCount = 1;
  /// Of the arguments, results, constants, workspace and scratch.
  int64_t heldBytes = 0;
  /// Whether `Counts` has only the tally of the collectives, and no log.
  bool onlyTallies = false;
  Part part = Part::Whole;
};

/// What one rank did in its last run.
struct Counts {
  struct Tally {
    int64_t count = 0;
    int64_t mostBytes = 0;
  };

  CollectiveLog log;
  /// For each of the descriptor's collectives.
  std::vector<Tally> tallies;
  int64_t flops = 0;
  /// The most that `Services::allocate` had out at once.
  int64_t allocatedBytes = 0;
  std::chrono::steady_clock::time_point start;
  std::chrono::steady_clock::time_point end;
};

/// One rank of a call: it runs the compiled code and serves it. This class checks, plans and
/// counts; a back end's subclass does the work. The virtual functions mirror `abi::Services`.
class RankCall {
public:
  RankCall(Backend &backend, const Binding &binding);
  RankCall(const RankCall &) = delete;
  RankCall &operator=(const RankCall &) = delete;
  virtual ~RankCall();

  /// Runs the entry on this thread. Its error, which names the rank, also goes to `Backend::fail`.
  absl::Status run();
  /// Frees what compiled code left allocated. The caller of `run` does this when no rank can still
  /// be reading that memory. At a pause it does nothing.
  absl::Status freeLeftovers();

  int64_t rank() const { return binding.rank; }
  const Binding &bound() const { return binding; }
  const Counts &counts() const { return counted; }
  /// The device memory that the back end holds for this call, such as for packing.
  virtual int64_t scratchBytes() const { return 0; }

protected:
  /// The buffers have the plan's shapes.
  virtual absl::Status collective(Plan &plan, const abi::Buffer *sources, const abi::Buffer &target,
                                  int64_t stream) = 0;
  virtual bool readsAbridgedPlans() const { return false; }
  virtual absl::Status product(int64_t index, const abi::Buffer *buffers, int64_t worker,
                               int64_t stream) = 0;
  virtual PlannedRoutine planRoutine(const RoutineCall &call) = 0;
  virtual absl::Status routine(RoutinePlan &plan, const abi::Buffer *buffers, int64_t stream);
  /// By default, one `runTask` on this thread.
  virtual absl::Status parallelFor(int64_t count, abi::Task task, void *closure);
  virtual absl::Status beginIteration() { return absl::OkStatus(); }
  /// Memory within a launch. Work that is enqueued may still use what is freed.
  virtual absl::StatusOr<void *> allocate(int64_t bytes);
  virtual absl::Status free(void *memory);
  virtual absl::Status copy(void *to, const void *from, int64_t bytes, abi::Direction direction,
                            int64_t stream);

  // By default there are no streams: these give null, or an error.
  virtual void *nativeStream(int64_t stream);
  virtual absl::Status launch(int64_t index, const int64_t *dimensions, int64_t sharedBytes,
                              void **parameters, int64_t stream);
  virtual absl::Status recordEvent(int64_t event, int64_t stream);
  virtual absl::Status waitEvent(int64_t event, int64_t stream);
  virtual absl::StatusOr<int32_t *> failureFlag();

  /// Plans every routine that a run may offer.
  absl::Status prepareRoutines();

  /// Runs part of a parallel loop on this thread, as `worker`.
  absl::Status runTask(int64_t worker, abi::Task task, void *closure, int64_t begin, int64_t end);

  const abi::Descriptor &descriptor() const { return binding.program->descriptor(); }

  const Binding &binding;

private:
  struct Worker;
  friend struct ServiceTable;

  absl::Status serveCollective(int64_t index, const int64_t *shape, const abi::Buffer *sources,
                               const abi::Buffer &target, int64_t stream);
  absl::Status serveRagged(int64_t index, int64_t dimensions, const abi::Buffer *sources,
                           const abi::Buffer &target, int64_t stream);
  absl::Status countAndPerform(Plan &plan, const abi::Buffer *sources, const abi::Buffer &target,
                               int64_t stream);
  absl::StatusOr<Plan *> planFor(int64_t index, const int64_t *shape);
  /// Null if it is declined.
  absl::StatusOr<RoutinePlan *> routinePlanFor(int64_t index, const abi::Buffer *buffers);
  absl::Status serveAllocate(int64_t bytes, void **memory);
  absl::Status serveFree(void *memory);
  absl::Status releaseAll();

  Backend &owner;
  std::vector<Worker> workers;
  /// For each collective, the plans of the sizes that it has had.
  std::vector<std::vector<std::unique_ptr<Plan>>> plans;
  RoutinePlans routinePlans;
  std::unordered_map<void *, int64_t> allocations;
  int64_t liveBytes = 0;
  bool isPaused = false;
  std::vector<std::byte> kept;
  Counts counted;
};

/// The error of a call that would need `bytes` on a rank, more than its entry's memory limit.
absl::Status overLimit(const Binding &binding, uint64_t bytes, std::string_view purposes);

/// Calls `resultSizes` or `workspaceSize` of an `abi::EntryCode`.
absl::Status querySizes(decltype(abi::EntryCode::workspaceSize) query, int64_t rank,
                        int64_t workerCount, std::span<const int64_t> sizes, int64_t *answer);

} // namespace strew::runtime

#endif // STREW_RUNTIME_BACKEND_RANKCALL_H
