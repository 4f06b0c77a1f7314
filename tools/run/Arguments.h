#ifndef STREW_TOOLS_RUN_ARGUMENTS_H
#define STREW_TOOLS_RUN_ARGUMENTS_H

#include "tools/run/Input.h"
#include "tools/run/Run.h"
#include "tools/run/Tensor.h"

#include "absl/status/statusor.h"

#include <memory>
#include <string>
#include <vector>

namespace strew::run {

/// Where each argument's values come from.
struct Arguments {
  /// Reads the files' headers, and checks them against the function.
  static absl::StatusOr<Arguments> choose(const Options &options, const Function &function);

  std::vector<std::unique_ptr<Input>> inputs;
  /// The call's dynamic sizes.
  Shape sizes;
  /// What the user should know: conversions, and which values are random.
  std::vector<std::string> notes;
};

/// `x.npy: argument 0`.
std::string placeOf(const Input &input, const Tensor &argument);

} // namespace strew::run

#endif // STREW_TOOLS_RUN_ARGUMENTS_H
