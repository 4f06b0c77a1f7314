#ifndef STREW_RUNTIME_BACKEND_PROCESSES_H
#define STREW_RUNTIME_BACKEND_PROCESSES_H

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace strew::runtime {

/// The processes of a context that has one for each rank. Every wait ends at the context's
/// deadline.
class Processes {
public:
  struct Packet {
    int64_t peer = 0;
    std::span<std::byte> bytes;
  };

  virtual ~Processes() = default;

  virtual int64_t rank() const = 0;
  virtual int64_t count() const = 0;
  /// The same among those on this machine.
  virtual int64_t rankOnHost() const = 0;
  virtual int64_t countOnHost() const = 0;
  virtual bool isOnHost(int64_t other) const = 0;

  /// Every process gives as many words, and gets those of all, in rank order.
  virtual absl::StatusOr<std::vector<int64_t>> allGather(std::span<const int64_t> words) = 0;

  /// Sends and receives host memory. Packets between two ranks arrive in order. It ends early if
  /// another process has failed or `interruption` gives an error; the packets' memory must then
  /// stay valid until `agree` returns.
  virtual absl::Status exchange(std::span<const Packet> sends, std::span<const Packet> receives,
                                absl::FunctionRef<absl::Status()> interruption) = 0;

  /// Ends a step that every process took. If any failed, all get the same error, and what was in
  /// flight is dropped.
  virtual absl::Status agree(const absl::Status &outcome) = 0;
};

} // namespace strew::runtime

#endif // STREW_RUNTIME_BACKEND_PROCESSES_H
