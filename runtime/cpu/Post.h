// Packets between processes. Within a host a large one is not sent: its sender packs it on a
// *board* in shared memory and sends only its place, and the receiver reads it there.

#ifndef STREW_RUNTIME_CPU_POST_H
#define STREW_RUNTIME_CPU_POST_H

#include "runtime/backend/Backend.h"
#include "runtime/backend/SharedFile.h"

#include "absl/status/status.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace strew::runtime::cpu {

class Post {
public:
  static constexpr int64_t kBoardBytes = int64_t{1} << 20;

  explicit Post(Backend &backend) : backend(backend) {}

  /// All processes call it together.
  absl::Status connect();

  /// Starts a collective, whose rounds send and receive at most so many bytes. Its members must
  /// agree on `fitsBoard`.
  void begin(int64_t sentBytes, int64_t receivedBytes, bool fitsBoard);
  /// Room for what is to be sent, until the round ends.
  std::span<std::byte> reserve(int64_t bytes);
  void send(int64_t peer, std::span<std::byte> bytes);
  void expect(int64_t peer, int64_t bytes);
  /// Gives where each expected packet can be read, until the next exchange or the round's end.
  absl::StatusOr<std::span<std::byte *const>> exchange();
  /// Waits until no peer reads this board.
  absl::Status endRound();

private:
  using Packet = Processes::Packet;

  bool goesByBoard(int64_t peer, size_t bytes) const;
  absl::Status trade();

  Backend &backend;
  /// By rank. Null for those of other hosts.
  std::vector<std::unique_ptr<SharedFile>> boards;
  std::vector<std::byte> outbox, inbox;
  bool usesBoard = false;
  int64_t reserved = 0;

  std::vector<Packet> outgoing;
  /// Each a peer and a number of bytes.
  std::vector<std::pair<int64_t, int64_t>> expected;
  std::vector<std::byte *> arrived;
  /// Who has read this board in this round, and whose boards this process has.
  std::vector<int64_t> readers, lenders;
  /// What is in flight. After a failure it must stay until the processes have agreed.
  std::vector<int64_t> words;
  std::vector<Packet> sends, receives;
};

} // namespace strew::runtime::cpu

#endif // STREW_RUNTIME_CPU_POST_H
