// All of strew-run after the program is compiled and loaded.

#ifndef STREW_TOOLS_RUN_RUN_H
#define STREW_TOOLS_RUN_RUN_H

#include "runtime/strew.h"

#include <cstdint>
#include <string>
#include <vector>

namespace strew::run {

/// One field for each flag of the same name.
struct Options {
  /// Empty means `main`, else the only entry.
  std::string entry;
  /// A .npy file for each argument that `weights` does not give, in order; or none, for random
  /// ones.
  std::vector<std::string> inputs;
  /// Safetensors files, which give arguments by name.
  std::vector<std::string> weights;
  /// A .npy file for each result, or none.
  std::vector<std::string> outputs;
  std::string statistics;
  int64_t repeat = 1;
  uint64_t seed = 0;
  /// The dynamic sizes of random inputs: one for all of them, or one for each, in order.
  std::vector<int64_t> sizes;
  /// Seconds that a rank waits for another. 0 is the runtime's default.
  double timeout = 0;
  /// For each rank. 0 shares the cores equally.
  int64_t threads = 0;
  /// No flag: a hash of the MLIR, if the program came from that. Processes compare theirs.
  int64_t sourceDigest = 0;
};

/// Runs `program`, reports on standard output and error, and returns the exit status. `unsharded`
/// is null, or for --check the same function compiled unsharded; its inputs are the same values.
int run(const Options &options, const strew_program *program, const strew_program *unsharded);

} // namespace strew::run

#endif // STREW_TOOLS_RUN_RUN_H
