#include "runtime/backend/RoutinePlans.h"

#include "runtime/Errors.h"

#include <cstdio>
#include <mutex>
#include <set>
#include <string>
#include <utility>

namespace strew::runtime {
namespace {

/// A loop whose sizes change every time must not keep a plan for each.
constexpr size_t kMostRoutinePlans = 4096;

RoutineCall describeRoutine(const abi::Routine &routine, const abi::Buffer *buffers) {
  RoutineCall call{routine.name, {}, routine.options};
  for (const auto &[name, type, rank] : routine.operands) {
    const size_t position = call.operands.size();
    const abi::Buffer &buffer = buffers[position];
    call.operands.push_back({name, position, type, Shape(buffer.sizes, buffer.sizes + rank),
                             Shape(buffer.strides, buffer.strides + rank)});
  }
  return call;
}

void warnOfDeclinedRoutine(const std::string &name, const absl::Status &reason) {
  static std::mutex mutex;
  static std::set<std::string> printed;
  const std::scoped_lock lock(mutex);
  auto [text, isNew] =
      printed.insert(absl::StrCat(name, " runs on strew's slower kernels: ", reason.message()));
  if (isNew)
    std::fprintf(stderr, "strew: warning: %s\n", text->c_str());
}

} // namespace

absl::StatusOr<RoutinePlan *> RoutinePlans::find(const abi::Descriptor &descriptor, int64_t index,
                                                 const abi::Buffer *buffers, Planner planner) {
  const abi::Routine &routine = descriptor.routines[index];
  key.assign({index});
  for (size_t position = 0; position < routine.operands.size(); ++position)
    for (const int64_t *numbers : {buffers[position].sizes, buffers[position].strides})
      key.insert(key.end(), numbers, numbers + routine.operands[position].rank);
  if (auto known = plans.find(key); known != plans.end())
    return known->second.get();

  PlannedRoutine plan = planner(describeRoutine(routine, buffers));
  if (absl::IsUnimplemented(plan.status())) {
    if (!plan.status().message().empty())
      warnOfDeclinedRoutine(routine.name, plan.status());
    plan = nullptr;
  }
  STREW_RETURN_IF_ERROR(at(routine.name, plan.status()));
  // A GPU's plans are all made with the call, and may be in use.
  if (plans.size() == kMostRoutinePlans && descriptor.target == abi::Target::Cpu)
    plans.clear();
  return plans.emplace(key, *std::move(plan)).first->second.get();
}

} // namespace strew::runtime
