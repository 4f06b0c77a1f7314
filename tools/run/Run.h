// All of strew-run after the program is compiled and loaded.

#ifndef STREW_TOOLS_RUN_RUN_H
#define STREW_TOOLS_RUN_RUN_H

#include "runtime/strew.h"

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace strew::run {

/// A .safetensors or .npz file, or a checkpoint's index.
struct Weights {
  std::string path;
  /// For an index, the file of each tensor.
  std::map<std::string, std::string> shards;
};

/// One field for each flag of the same name.
struct Options {
  /// Empty means `main`, else the only entry.
  std::string entry;
  /// A .npy file for each argument that `weights` does not give, in order; or none, for random
  /// ones.
  std::vector<std::string> inputs;
  /// They give arguments by name.
  std::vector<Weights> weights;
  /// A file for each result, one .npz or .safetensors file for all, or none.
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
  /// No flag: the program and its hardware profile, which no output may replace either.
  std::vector<std::string> sources;
};

/// Compiles the unsharded program with rounding-sized noise, whose runs read their seed from
/// `seed`. Null on an error.
using PerturbedProgram = std::function<const strew_program *(int32_t *seed)>;

/// Runs `program`, reports on standard output and error, and returns the exit status. `unsharded`
/// is null, or for --check the same function compiled unsharded; its inputs are the same values.
int run(const Options &options, const strew_program *program, const strew_program *unsharded,
        const PerturbedProgram &perturbed = {});

/// Of `options.repeat` runs on threads, with random inputs. On an error it says why.
std::optional<double> medianSeconds(const Options &options, const strew_program *program);

} // namespace strew::run

#endif // STREW_TOOLS_RUN_RUN_H
