#include "runtime/backend/RankCall.h"

#include "layout/Ownership.h"
#include "layout/SourceNumbers.h"
#include "runtime/Errors.h"
#include "runtime/backend/Backend.h"
#include "runtime/backend/ExternalCall.h"

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>

namespace strew::runtime {
namespace {

/// A loop whose sizes change every time must not keep a plan for each.
constexpr size_t kMostPlans = 64;

/// The host that services get, which keeps the reason for a failure.
struct Frame : abi::Host {
  RankCall *call = nullptr;
  absl::Status error;

  absl::Status take(abi::Status status) {
    if (status == 0)
      return absl::OkStatus();
    if (error.ok())
      return absl::InternalError(absl::StrCat("compiled code returned ", status));
    return std::exchange(error, absl::OkStatus());
  }
};

absl::Status checkShape(const abi::Buffer &buffer, ShapeRef expected) {
  const ShapeRef shape(buffer.sizes, expected.size());
  if (std::ranges::equal(shape, expected))
    return absl::OkStatus();
  return invalid("a collective got a piece of shape ", shapeText(shape), " where its sizes imply ",
                 shapeText(expected));
}

absl::Status needsGpu() { return absl::InternalError("the program uses a GPU on the CPU target"); }

} // namespace

struct RankCall::Worker : Frame {};

/// `abi::Services`, in terms of a `RankCall`.
struct ServiceTable {
  template <typename Function>
  static abi::Status serve(abi::Host *host, Function function) {
    auto &frame = *static_cast<Frame *>(host);
    frame.error = guarded([&] {
      return frame.call && frame.call->owner.hasFailed() ? frame.call->owner.failure()
                                                         : function(frame.call);
    });
    return frame.error.raw_code();
  }

  static const abi::Services &get();
};

const abi::Services &ServiceTable::get() {
  using abi::Buffer;
  using abi::Host;
  static constexpr abi::Services services{
      .fail =
          [](Host *host, const char *message) {
            return serve(host, [&](RankCall *) { return absl::AbortedError(message); });
          },
      .collective =
          [](Host *host, int64_t index, const int64_t *shape, const Buffer *sources,
             const Buffer *target, int64_t stream) {
            return serve(host, [&](RankCall *call) {
              return call->serveCollective(index, shape, sources, *target, stream);
            });
          },
      .product =
          [](Host *host, int64_t index, const Buffer *buffers, int64_t stream) {
            return serve(host, [&](RankCall *call) {
              return call->product(index, buffers, host->worker, stream);
            });
          },
      .countFlops =
          [](Host *host, int64_t flops) {
            static_cast<Frame *>(host)->call->counted.flops += flops;
            return abi::Status{0};
          },
      .parallelFor =
          [](Host *host, int64_t count, abi::Task task, void *closure) {
            return serve(host, [&](RankCall *call) {
              return count > 0 ? call->parallelFor(count, task, closure) : absl::OkStatus();
            });
          },
      .allocate =
          [](Host *host, int64_t bytes, void **memory) {
            return serve(host, [&](RankCall *call) { return call->serveAllocate(bytes, memory); });
          },
      .free =
          [](Host *host, void *memory) {
            return serve(host, [&](RankCall *call) { return call->serveFree(memory); });
          },
      .constant =
          [](Host *host, int64_t index, const void **data) {
            *data = static_cast<Frame *>(host)->call->binding.constants[index];
            return abi::Status{0};
          },
      .external =
          [](Host *host, int64_t index, const int64_t *sizes, const Buffer *buffers,
             int64_t stream) {
            return serve(host, [&](RankCall *call) {
              return callExternal(call->binding, index, sizes, buffers, call->nativeStream(stream));
            });
          },
      .launch =
          [](Host *host, int64_t index, const int64_t *dimensions, int64_t sharedBytes,
             void **parameters, int64_t stream) {
            return serve(host, [&](RankCall *call) {
              return call->launch(index, dimensions, sharedBytes, parameters, stream);
            });
          },
      .copy =
          [](Host *host, void *to, const void *from, int64_t bytes, int64_t direction,
             int64_t stream) {
            return serve(host, [&](RankCall *call) {
              return call->copy(to, from, bytes, static_cast<abi::Direction>(direction), stream);
            });
          },
      .recordEvent =
          [](Host *host, int64_t event, int64_t stream) {
            return serve(host, [&](RankCall *call) { return call->recordEvent(event, stream); });
          },
      .waitEvent =
          [](Host *host, int64_t event, int64_t stream) {
            return serve(host, [&](RankCall *call) { return call->waitEvent(event, stream); });
          },
      .failureFlag =
          [](Host *host, int32_t **flag) {
            return serve(host, [&](RankCall *call) -> absl::Status {
              STREW_ASSIGN_OR_RETURN(*flag, call->failureFlag());
              return absl::OkStatus();
            });
          },
      .beginIteration =
          [](Host *host) {
            return serve(host, [](RankCall *call) { return call->beginIteration(); });
          },
      .offerRoutine =
          [](Host *host, int64_t index, const Buffer *buffers, bool *isAccepted) {
            // Not through `serve`: an earlier launch's failure must not keep a call from being
            // made.
            auto &frame = *static_cast<Frame *>(host);
            frame.error = guarded([&]() -> absl::Status {
              STREW_ASSIGN_OR_RETURN(const RoutinePlan *plan,
                                     frame.call->routinePlanFor(index, buffers));
              *isAccepted = plan != nullptr;
              return absl::OkStatus();
            });
            return frame.error.raw_code();
          },
      .routine =
          [](Host *host, int64_t index, const Buffer *buffers, int64_t stream) {
            return serve(host, [&](RankCall *call) -> absl::Status {
              STREW_ASSIGN_OR_RETURN(RoutinePlan * plan, call->routinePlanFor(index, buffers));
              if (plan)
                return call->routine(*plan, buffers, stream);
              return absl::InternalError("no library takes the routine " +
                                         call->descriptor().routines[index].name);
            });
          },
      .keep =
          [](Host *host, int64_t bytes, void **memory) {
            return serve(host, [&](RankCall *call) {
              call->kept.resize(bytes);
              *memory = call->kept.data();
              return absl::OkStatus();
            });
          },
      .raggedAllToAll =
          [](Host *host, int64_t index, int64_t dimensions, const Buffer *sources,
             const Buffer *target, int64_t stream) {
            return serve(host, [&](RankCall *call) {
              return call->serveRagged(index, dimensions, sources, *target, stream);
            });
          },
  };
  return services;
}

absl::Status overLimit(const Binding &binding, uint64_t bytes, std::string_view purposes) {
  const std::string sizes =
      binding.sizes.empty() ? "" : absl::StrCat("at the sizes ", shapeText(binding.sizes), ", ");
  return absl::ResourceExhaustedError(
      absl::StrCat(sizes, "the call needs ", bytes, " bytes, more than the memory limit of ",
                   binding.program->memoryLimit(binding.entry), ": ", purposes));
}

absl::Status querySizes(decltype(abi::EntryCode::workspaceSize) query, int64_t rank,
                        int64_t workerCount, std::span<const int64_t> sizes, int64_t *answer) {
  Frame frame{{&ServiceTable::get(), rank, workerCount, 0}};
  absl::Status status = frame.take(query(&frame, sizes.data(), answer));
  if (status.ok())
    return status;
  return invalid("the sizes ", shapeText(sizes), " do not suit the program: ", status.message());
}

RankCall::RankCall(Backend &backend, const Binding &binding)
    : binding(binding), owner(backend), plans(descriptor().collectives.size()) {
  for (int64_t worker = 0; worker < binding.workerCount; ++worker)
    workers.push_back({{{&ServiceTable::get(), binding.rank, binding.workerCount, worker}, this}});
}

RankCall::~RankCall() {
  for (auto [memory, bytes] : allocations)
    owner.free(rank(), memory);
}

absl::Status RankCall::run() {
  Worker &main = workers.front();
  auto enter = [&](decltype(abi::EntryCode::run) code) {
    return code(&main, binding.sizes.data(), binding.arguments.data(), binding.results.data(),
                binding.workspace);
  };
  abi::Status outcome = 0;
  if (binding.part == Part::Late) {
    counted.start += std::chrono::steady_clock::now() - counted.end;
  } else {
    STREW_RETURN_IF_ERROR(releaseAll()); // Of a pause that was not resumed.
    counted.log.clear();
    counted.tallies.assign(descriptor().collectives.size(), {});
    counted.flops = 0;
    counted.allocatedBytes = 0;
    counted.start = std::chrono::steady_clock::now();
    outcome = enter(binding.program->code(binding.entry).run);
  }
  if (auto *rest = binding.program->resumption(binding.entry);
      rest && outcome == 0 && binding.part != Part::Early)
    outcome = enter(rest);
  isPaused = outcome == 0 && binding.part == Part::Early;
  counted.end = std::chrono::steady_clock::now();
  if (outcome == 0)
    return absl::OkStatus();
  absl::Status error = guarded([&] { return onRank(rank(), main.take(outcome)); });
  owner.fail(error);
  return error;
}

absl::Status RankCall::runTask(int64_t worker, abi::Task task, void *closure, int64_t begin,
                               int64_t end) {
  return workers[worker].take(task(&workers[worker], closure, begin, end));
}

/// Whether `holds` of each number that a call gives for the sources of `transfer`.
static bool allSourceNumbers(const Transfer &transfer, const int64_t *shape, auto holds) {
  bool all = true;
  size_t next = transfer.shape.size();
  forEachSourceNumber(transfer, [&](SourceNumber number) { all &= holds(number, shape[next++]); });
  return all;
}

absl::StatusOr<Plan *> RankCall::planFor(int64_t index, const int64_t *shape) {
  const abi::Collective &collective = descriptor().collectives[index];
  const Transfer &transfer = collective.transfer;
  const ShapeRef sizes = shape ? ShapeRef(shape, transfer.shape.size()) : transfer.shape;
  std::vector<std::unique_ptr<Plan>> &known = plans[index];
  for (const std::unique_ptr<Plan> &plan : known)
    if (std::ranges::equal(plan->transfer.shape, sizes) &&
        allSourceNumbers(transfer, shape, [&](SourceNumber number, int64_t given) {
          return number.in(plan->transfer) == given;
        }))
      return plan.get();

  for (size_t dim = 0; dim < sizes.size(); ++dim)
    if (sizes[dim] < 0 || (transfer.shape[dim] != kDynamic && transfer.shape[dim] != sizes[dim]))
      return invalid("a collective of shape ", shapeText(transfer.shape), " got ",
                     shapeText(sizes));
  constexpr int64_t kFarthest = int64_t{1} << 60;
  if (!allSourceNumbers(transfer, shape, [](SourceNumber number, int64_t given) {
        return given <= kFarthest && given >= (number.isOrigin ? -kFarthest : 0);
      }))
    return invalid("a size or an offset of a slice, a pad or a concatenation is out of range");
  if (transfer.kind != CollectiveKind::Exchange)
    for (const Sharding *sharding : {&transfer.from, &transfer.to})
      if (std::optional<std::string> reason = whyInvalid(*sharding, sizes))
        return invalid("the shape ", shapeText(sizes), " does not suit its sharding: ", *reason);
  if (known.size() == kMostPlans)
    known.pop_back();
  const ShapeRef given(sizes.data(), sizes.size() + countSourceNumbers(transfer));
  Plan *plan =
      known.emplace_back(std::make_unique<Plan>(collective, given, rank(), readsAbridgedPlans()))
          .get();
  plan->index = index;
  return plan;
}

absl::Status RankCall::serveCollective(int64_t index, const int64_t *shape,
                                       const abi::Buffer *sources, const abi::Buffer &target,
                                       int64_t stream) {
  STREW_ASSIGN_OR_RETURN(Plan * plan, planFor(index, shape));
  for (size_t source = 0; source < plan->sourceShapes.size(); ++source)
    STREW_RETURN_IF_ERROR(checkShape(sources[source], plan->sourceShapes[source]));
  STREW_RETURN_IF_ERROR(checkShape(target, plan->targetShape));
  return countAndPerform(*plan, sources, target, stream);
}

absl::Status RankCall::serveRagged(int64_t index, int64_t dimensions, const abi::Buffer *sources,
                                   const abi::Buffer &target, int64_t stream) {
  const abi::Buffer &table = sources[1];
  std::vector<RowTrade> trades(table.sizes[0]);
  STREW_RETURN_IF_ERROR(copy(trades.data(), table.data, std::span(trades).size_bytes(),
                             abi::Direction::ToHost, stream));
  auto isWithin = [](Range rows, const abi::Buffer &buffer) {
    return rows.size == 0 ||
           (rows.size > 0 && rows.start >= 0 && rows.start <= buffer.sizes[0] - rows.size);
  };
  const abi::Collective &collective = descriptor().collectives[index];
  const std::vector<int64_t> group = peersOf(collective.transfer, rank());
  for (size_t member = 0; member < trades.size(); ++member)
    if (const auto [sent, received] = trades[member];
        !isWithin(sent, *sources) || !isWithin(received, target) ||
        (group[member] == rank() && sent.size != received.size))
      return invalid("the rows that are traded with rank ", group[member],
                     " do not fit their tensors");
  Plan plan(collective, trades, ShapeRef(sources->sizes, dimensions),
            ShapeRef(target.sizes, dimensions), rank());
  plan.index = index;
  return countAndPerform(plan, sources, target, stream);
}

absl::Status RankCall::countAndPerform(Plan &plan, const abi::Buffer *sources,
                                       const abi::Buffer &target, int64_t stream) {
  if (!plan.transfer.axes.empty()) {
    Counts::Tally &tally = counted.tallies[plan.index];
    tally = {tally.count + 1, std::max(tally.mostBytes, plan.countedBytes)};
    if (!binding.onlyTallies)
      counted.log.add({plan.index, plan.countedBytes});
  }
  return collective(plan, sources, target, stream);
}

absl::StatusOr<RoutinePlan *> RankCall::routinePlanFor(int64_t index, const abi::Buffer *buffers) {
  return routinePlans.find(descriptor(), index, buffers,
                           [&](const RoutineCall &call) { return planRoutine(call); });
}

absl::Status RankCall::prepareRoutines() {
  const abi::Preparation prepare = binding.program->preparation(binding.entry);
  Worker &main = workers.front();
  return prepare ? main.take(prepare(&main, binding.sizes.data())) : absl::OkStatus();
}

absl::Status RankCall::routine(RoutinePlan &plan, const abi::Buffer *buffers, int64_t stream) {
  return plan.run(buffers, nativeStream(stream));
}

absl::Status RankCall::serveAllocate(int64_t bytes, void **memory) {
  *memory = nullptr;
  if (bytes < 0)
    return absl::AbortedError("a tensor's size is negative");
  if (bytes == 0)
    return absl::OkStatus();
  const int64_t held = binding.heldBytes + liveBytes;
  const int64_t limit = binding.program->memoryLimit(binding.entry);
  if (limit != abi::kNoMemoryLimit && bytes > limit - held)
    return overLimit(
        binding, static_cast<uint64_t>(held) + bytes,
        absl::StrCat(bytes, " for a tensor whose size depends on data, beside ", held, " in use"));
  STREW_ASSIGN_OR_RETURN(*memory, allocate(bytes));
  allocations.emplace(*memory, bytes);
  liveBytes += bytes;
  counted.allocatedBytes = std::max(counted.allocatedBytes, liveBytes);
  return absl::OkStatus();
}

absl::Status RankCall::serveFree(void *memory) {
  auto allocation = allocations.extract(memory);
  if (!allocation)
    return absl::OkStatus();
  liveBytes -= allocation.mapped();
  return free(memory);
}

absl::Status RankCall::freeLeftovers() { return isPaused ? absl::OkStatus() : releaseAll(); }

absl::Status RankCall::releaseAll() {
  while (!allocations.empty())
    STREW_RETURN_IF_ERROR(serveFree(allocations.begin()->first));
  return absl::OkStatus();
}

absl::StatusOr<void *> RankCall::allocate(int64_t bytes) { return owner.allocate(rank(), bytes); }

absl::Status RankCall::free(void *memory) {
  owner.free(rank(), memory);
  return absl::OkStatus();
}

absl::Status RankCall::parallelFor(int64_t count, abi::Task task, void *closure) {
  return runTask(0, task, closure, 0, count);
}

void *RankCall::nativeStream(int64_t) { return nullptr; }

absl::Status RankCall::launch(int64_t, const int64_t *, int64_t, void **, int64_t) {
  return needsGpu();
}

absl::Status RankCall::copy(void *to, const void *from, int64_t bytes, abi::Direction, int64_t) {
  std::memcpy(to, from, bytes);
  return absl::OkStatus();
}

absl::Status RankCall::recordEvent(int64_t, int64_t) { return needsGpu(); }

absl::Status RankCall::waitEvent(int64_t, int64_t) { return needsGpu(); }

absl::StatusOr<int32_t *> RankCall::failureFlag() { return needsGpu(); }

} // namespace strew::runtime
