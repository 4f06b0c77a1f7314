#ifndef STREW_RUNTIME_TRANSPORT_LINKS_H
#define STREW_RUNTIME_TRANSPORT_LINKS_H

#include "runtime/backend/Processes.h"
#include "runtime/strew.h"
#include "runtime/transport/Inbox.h"

#include "absl/status/status.h"

#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace strew::runtime::transport {

using Packet = Processes::Packet;

/// Moves bytes between this process and others: through shared memory to its neighbours, and
/// through the host's transport to the rest. After an error it gives that error for good.
class Links {
public:
  Links(const strew_transport &transport, int64_t rank, std::chrono::duration<double> timeout)
      : transport(transport), self(rank), timeout(timeout) {}

  /// Finds the neighbours. All `count` processes call it together.
  absl::Status connect(int64_t count);

  /// In increasing order, with this rank.
  const std::vector<int64_t> &neighbours() const { return hostRanks; }

  /// A short packet is on its way before this waits for any other.
  absl::Status exchange(std::span<const Packet> sends, std::span<const Packet> receives);
  /// As `Processes::allGather`.
  absl::StatusOr<std::vector<int64_t>> allGather(std::span<const int64_t> words);

  absl::Status lose(absl::Status reason);

private:
  absl::Status exchangeRemote();
  /// Moves what the rings allow now. False if that is nothing.
  bool advance();
  absl::Status finishLocal();
  absl::Status checkOn(int64_t peer, bool isLate);

  const strew_transport transport;
  const int64_t self;
  const std::chrono::duration<double> timeout;
  int64_t rankCount = 0;
  std::vector<int64_t> hostRanks;
  /// By rank. Null for those that only the transport reaches.
  std::vector<std::unique_ptr<Inbox>> inboxes;
  /// By rank: its ring in the inboxes of its neighbours.
  std::vector<int64_t> rings;
  bool spins = false;
  absl::Status loss;

  /// What is left of the exchange in progress.
  std::vector<Packet> localSends, localReceives;
  std::vector<strew_packet> remoteSends, remoteReceives;
};

} // namespace strew::runtime::transport

#endif // STREW_RUNTIME_TRANSPORT_LINKS_H
