#include "runtime/transport/Inbox.h"

#include "runtime/Errors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

namespace strew::runtime::transport {

/// A container often has only 64 MiB of shared memory, and rings that fit the cache are faster.
constexpr size_t kInboxBytes = size_t{1} << 20;
constexpr size_t kLeastRingBytes = size_t{1} << 12;
/// A reader can start on one part while the writer fills the next.
constexpr size_t kPartBytes = size_t{1} << 16;

struct alignas(64) Inbox::Head {
  WatchedWord bell{WatchedWord::Among::Processes};
  alignas(64) std::atomic<int64_t> awaitedRank = -1;
  std::atomic<absl::StatusCode> lossCode = absl::StatusCode::kOk;
  std::array<char, 256> lossText{};
};

/// Its bytes follow it. The counts only grow.
struct Inbox::Ring {
  alignas(64) std::atomic<uint64_t> written;
  alignas(64) std::atomic<uint64_t> taken;

  std::byte *bytes() { return reinterpret_cast<std::byte *>(this + 1); }
};

absl::StatusOr<std::unique_ptr<Inbox>> Inbox::map(int64_t token, int64_t ringCount,
                                                  SharedFile::Access access) {
  auto inbox = std::make_unique<Inbox>();
  inbox->capacity = std::max(kLeastRingBytes, std::bit_floor(kInboxBytes / ringCount));
  const size_t size = sizeof(Head) + ringCount * (sizeof(Ring) + inbox->capacity);
  STREW_ASSIGN_OR_RETURN(inbox->file, SharedFile::map(token, size, access));
  void *memory = inbox->file->data();
  inbox->head =
      access == SharedFile::Access::Create ? new (memory) Head : static_cast<Head *>(memory);
  return inbox;
}

Inbox::Ring &Inbox::ringAt(int64_t ring) {
  auto *first = reinterpret_cast<std::byte *>(head + 1);
  return *reinterpret_cast<Ring *>(first + ring * (sizeof(Ring) + capacity));
}

size_t Inbox::write(int64_t ring, std::span<const std::byte> bytes) {
  Ring &to = ringAt(ring);
  const uint64_t written = to.written.load(std::memory_order_relaxed);
  const size_t at = written % capacity;
  const size_t room = capacity - (written - to.taken.load(std::memory_order_acquire));
  const size_t count = std::min({bytes.size(), room, capacity - at, kPartBytes});
  if (count > 0) {
    std::memcpy(to.bytes() + at, bytes.data(), count);
    to.written.store(written + count, std::memory_order_release);
  }
  return count;
}

size_t Inbox::read(int64_t ring, std::span<std::byte> bytes) {
  Ring &from = ringAt(ring);
  const uint64_t taken = from.taken.load(std::memory_order_relaxed);
  const size_t at = taken % capacity;
  const size_t ready = from.written.load(std::memory_order_acquire) - taken;
  const size_t count = std::min({bytes.size(), ready, capacity - at, kPartBytes});
  if (count > 0) {
    std::memcpy(bytes.data(), from.bytes() + at, count);
    from.taken.store(taken + count, std::memory_order_release);
  }
  return count;
}

WatchedWord &Inbox::bell() { return head->bell; }

std::atomic<int64_t> &Inbox::awaitedRank() { return head->awaitedRank; }

void Inbox::setLoss(const absl::Status &reason) {
  reason.message().copy(head->lossText.data(), head->lossText.size() - 1);
  head->lossCode = reason.code();
}

absl::Status Inbox::loss() const {
  const absl::StatusCode code = head->lossCode;
  return code == absl::StatusCode::kOk ? absl::OkStatus()
                                       : absl::Status(code, head->lossText.data());
}

} // namespace strew::runtime::transport
