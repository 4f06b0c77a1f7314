#ifndef STREW_TEST_GPU_KIT_TALLY_H
#define STREW_TEST_GPU_KIT_TALLY_H

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

#include <span>
#include <string>

namespace strew::kit {

/// Runs `check` for each name, prints its outcome, and gives the exit status. OutOfRange means that
/// it was skipped.
///
/// A fault on a GPU ruins its whole process. So the checks run in a child process, and after a
/// failure, a crash or a hang the rest get a new one. The caller must not have used CUDA.
int checkApart(std::span<const std::string> names,
               absl::FunctionRef<absl::Status(const std::string &)> check);

} // namespace strew::kit

#endif // STREW_TEST_GPU_KIT_TALLY_H
