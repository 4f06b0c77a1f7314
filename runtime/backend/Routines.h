// What a library of routines implements. For example, compiled code calls
//
//   "convolution" {strides = [2], ...} on x [8, 3, 32], w [16, 3, 5] and y [8, 16, 14]
//
// The runtime describes that as a `RoutineCall`, asks the back end's library for a `RoutinePlan`
// once, and runs that plan whenever the same routine comes with the same sizes and strides.
// runtime/descriptor/Routines.h says what each routine means.

#ifndef STREW_RUNTIME_BACKEND_ROUTINES_H
#define STREW_RUNTIME_BACKEND_ROUTINES_H

#include "runtime/Abi.h"
#include "runtime/descriptor/Descriptor.h"

#include "absl/status/status.h"
#include "absl/status/statusor.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace strew::runtime {

/// A routine at given sizes and strides.
struct RoutineCall {
  struct Operand {
    std::string name;
    /// Among the buffers.
    size_t position = 0;
    abi::ElementType type;
    Shape sizes;
    Shape strides;
  };

  /// Null if the call has no such operand.
  const Operand *find(std::string_view wanted) const {
    auto found = std::ranges::find(operands, wanted, &Operand::name);
    return found == operands.end() ? nullptr : &*found;
  }

  const Operand &operator[](std::string_view wanted) const {
    if (const Operand *found = find(wanted))
      return *found;
    throw std::runtime_error("the routine " + name + " lacks the operand " + std::string(wanted));
  }

  /// Empty if the call has no such option.
  Shape numbers(std::string_view wanted) const {
    auto found = std::ranges::find(options, wanted, &abi::Routine::Option::name);
    return found == options.end() ? Shape() : found->numbers;
  }

  bool has(std::string_view option) const { return !numbers(option).empty(); }
  int64_t number(std::string_view option) const { return numbers(option).at(0); }
  double real(std::string_view option) const { return std::bit_cast<double>(number(option)); }

  std::string name;
  std::vector<Operand> operands;
  std::vector<abi::Routine::Option> options;
};

class RoutinePlan {
public:
  virtual ~RoutinePlan() = default;
  /// Only `data` of each buffer is new. `stream` is the target's own, or null. It allocates no
  /// device memory and does not wait, so it can be captured.
  virtual absl::Status run(const abi::Buffer *buffers, void *stream) = 0;
};

/// The code Unimplemented *declines* the call, and its message, unless empty, warns the user.
/// Any other error is a failure.
using PlannedRoutine = absl::StatusOr<std::unique_ptr<RoutinePlan>>;

/// It belongs to one rank, and outlives its plans.
class RoutineLibrary {
public:
  virtual ~RoutineLibrary() = default;
  virtual PlannedRoutine plan(const RoutineCall &call) = 0;
};

} // namespace strew::runtime

#endif // STREW_RUNTIME_BACKEND_ROUTINES_H
