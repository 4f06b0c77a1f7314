// A collective as NCCL calls and kernel launches. What does not lie as NCCL needs it passes through
// a staging buffer of bounded size, in as many rounds as that takes. Every choice that the ranks
// must agree on depends only on the transfer, its type and that bound.

#ifndef STREW_RUNTIME_CUDA_SCHEDULE_H
#define STREW_RUNTIME_CUDA_SCHEDULE_H

#include "runtime/collectives/Plan.h"
#include "runtime/cuda/Copy.h"

#include <cstdint>
#include <variant>
#include <vector>

namespace strew::cuda {

inline constexpr int64_t kDefaultStagingLimit = int64_t{128} << 20;

/// NCCL's own all-reduce, all-gather or reduce-scatter. `bytes` is the smaller of its buffers.
struct NativeCollective {
  CollectiveKind kind;
  Address from;
  Address to;
  int64_t bytes;
};

/// Sends and receives that make up one NCCL group.
struct Messages {
  struct Message {
    /// The peer's place in the group.
    int peer;
    Address address;
    int64_t bytes;
  };

  std::vector<Message> sends;
  std::vector<Message> receives;
};

/// Reduces pieces of `bytes` each, which follow each other.
struct Combine {
  Address from;
  Address to;
  int64_t bytes;
  int64_t pieces;
};

struct Schedule : runtime::Plan::Attachment {
  using Step = std::variant<Copy, NativeCollective, Messages, Combine>;

  /// The plan's buffers are dense and row-major.
  Schedule(const runtime::Plan &plan, int64_t rank, int64_t stagingLimit);

  std::vector<Step> steps;
  int64_t stagingBytes = 0;
};

/// The most staging that a schedule of `collective` takes, whatever its sizes.
int64_t stagingBound(const abi::Collective &collective, int64_t stagingLimit);

/// What `rank` sets aside for it: that bound if its sizes are dynamic, and else what it needs.
int64_t stagingBytes(const abi::Collective &collective, int64_t rank, int64_t stagingLimit);

} // namespace strew::cuda

#endif // STREW_RUNTIME_CUDA_SCHEDULE_H
