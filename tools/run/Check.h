#ifndef STREW_TOOLS_RUN_CHECK_H
#define STREW_TOOLS_RUN_CHECK_H

#include "tools/run/Arguments.h"
#include "tools/run/Instance.h"

#include "absl/status/statusor.h"

#include <string>

namespace strew::run {

/// Runs `unsharded` in the process of rank 0, and compares every rank's results with its. Where
/// they differ, runs of `perturbed` show how far rounding can move each element. Gives a line for
/// each result, or an error that says where they differ by more.
absl::StatusOr<std::string> checkResults(const Instance &sharded, const strew_program *unsharded,
                                         const PerturbedProgram &perturbed, Arguments &arguments,
                                         const Options &options);

} // namespace strew::run

#endif // STREW_TOOLS_RUN_CHECK_H
