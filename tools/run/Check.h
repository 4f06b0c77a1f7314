#ifndef STREW_TOOLS_RUN_CHECK_H
#define STREW_TOOLS_RUN_CHECK_H

#include "tools/run/Arguments.h"
#include "tools/run/Instance.h"

#include "absl/status/statusor.h"

#include <string>

namespace strew::run {

/// Runs `unsharded` in the process of rank 0, and compares every rank's results with its. Gives a
/// line for each result, or an error that says where they differ.
absl::StatusOr<std::string> checkResults(const Instance &sharded, const Function &unsharded,
                                         Arguments &arguments, const Options &options);

} // namespace strew::run

#endif // STREW_TOOLS_RUN_CHECK_H
