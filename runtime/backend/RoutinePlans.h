#ifndef STREW_RUNTIME_BACKEND_ROUTINEPLANS_H
#define STREW_RUNTIME_BACKEND_ROUTINEPLANS_H

#include "runtime/backend/Routines.h"

#include "absl/functional/function_ref.h"

#include <cstdint>
#include <map>
#include <memory>

namespace strew::runtime {

/// The plans of one rank's call, for each routine and the sizes and strides that it has had.
class RoutinePlans {
public:
  using Planner = absl::FunctionRef<PlannedRoutine(const RoutineCall &)>;

  /// Null if the library declines, which is printed once in a process for each reason.
  absl::StatusOr<RoutinePlan *> find(const abi::Descriptor &descriptor, int64_t index,
                                     const abi::Buffer *buffers, Planner planner);

private:
  std::map<Shape, std::unique_ptr<RoutinePlan>> plans;
  /// A member, so that a step allocates nothing.
  Shape key;
};

} // namespace strew::runtime

#endif // STREW_RUNTIME_BACKEND_ROUTINEPLANS_H
