#ifndef STREW_TOOLS_RUN_INSTANCE_H
#define STREW_TOOLS_RUN_INSTANCE_H

#include "runtime/backend/Processes.h"
#include "runtime/strew.h"
#include "tools/run/Arguments.h"
#include "tools/run/Tensor.h"

#include "absl/status/statusor.h"

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <tuple>
#include <vector>

namespace strew::run {

/// A function on its ranks, with their buffers. Every process makes the same calls on it.
class Instance {
public:
  static absl::StatusOr<Instance> start(Function function, strew_launch launch,
                                        const Options &options);

  /// Makes the call, and gives each rank its part of the arguments.
  absl::Status prepare(Arguments &arguments);
  /// Restores the arguments that a run updates in place.
  absl::Status restore(Arguments &arguments);
  absl::StatusOr<strew_statistics> run();

  const Function &function() const { return signature; }
  absl::StatusOr<Piece> piece(const Tensor &tensor, int64_t rank) const;
  /// The buffer of a local rank, in host memory: where it is, or copied to `room`.
  absl::StatusOr<std::span<std::byte>> view(const Tensor &tensor, int64_t rank,
                                            std::vector<std::byte> &room) const;

  bool isLocal(int64_t rank) const;
  /// Null if this process has all the ranks.
  runtime::Processes *processes() const;
  /// One error for all processes if any of them has one.
  absl::Status agree(const absl::Status &outcome) const;

private:
  struct Buffer {
    std::unique_ptr<void, std::function<void(void *)>> memory;
    int64_t bytes = 0;
  };

  Instance() = default;
  absl::StatusOr<Buffer> allocate(int64_t rank, int64_t bytes, bool onHost);
  absl::Status allocateFor(int64_t rank);
  bool isAliased(const Tensor &argument) const;
  absl::Status fill(const Tensor &argument, Input &input);
  absl::Status fillAll(Arguments &arguments, bool onlyAliased);
  const Buffer &bufferOf(const Tensor &tensor, int64_t rank) const;

  Function signature;
  std::unique_ptr<strew_context, void (*)(strew_context *)> context{nullptr, strew_context_destroy};
  std::vector<int64_t> localRanks;
  int64_t hostBytes = 0;
  bool listsCollectives = false;
  /// By rank, role and index.
  std::map<std::tuple<int64_t, strew_role, int64_t>, Buffer> buffers;
  std::vector<Buffer> workspaces;
  std::unique_ptr<strew_call, void (*)(strew_call *)> call{nullptr, strew_call_destroy};
};

} // namespace strew::run

#endif // STREW_TOOLS_RUN_INSTANCE_H
