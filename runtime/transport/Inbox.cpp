#include "runtime/transport/Inbox.h"

#include "runtime/Errors.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cstring>
#include <string>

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

static std::string nameOf(int64_t token) { return absl::StrCat("/strew-", absl::Hex(token)); }

static flock wholeFile() { return {.l_type = F_WRLCK, .l_whence = SEEK_SET}; }

Inbox::Inbox(int64_t token, int64_t ringCount)
    : token(token), capacity(std::max(kLeastRingBytes, std::bit_floor(kInboxBytes / ringCount))),
      size(sizeof(Head) + ringCount * (sizeof(Ring) + capacity)) {}

absl::StatusOr<std::unique_ptr<Inbox>> Inbox::create(int64_t token, int64_t ringCount) {
  std::unique_ptr<Inbox> inbox(new Inbox(token, ringCount));
  STREW_RETURN_IF_ERROR(inbox->map(/*isNew=*/true));
  return inbox;
}

absl::StatusOr<std::unique_ptr<Inbox>> Inbox::open(int64_t token, int64_t ringCount) {
  std::unique_ptr<Inbox> inbox(new Inbox(token, ringCount));
  STREW_RETURN_IF_ERROR(inbox->map(/*isNew=*/false));
  return inbox;
}

absl::Status Inbox::map(bool isNew) {
  auto failure = [&](int error) {
    return absl::UnavailableError(
        absl::StrCat("cannot ", isNew ? "make " : "open ", size,
                     " bytes of shared memory in /dev/shm: ", std::strerror(error)));
  };
  file = shm_open(nameOf(token).c_str(), O_RDWR | (isNew ? O_CREAT | O_EXCL : 0), 0600);
  if (file < 0)
    return failure(errno);
  hasName = isNew;
  if (isNew) {
    // Pages that are only promised would raise SIGBUS once /dev/shm is full.
    if (const int error = posix_fallocate(file, 0, static_cast<off_t>(size)))
      return failure(error);
    // The lock ends with this process, and its forks do not inherit it.
    if (flock lock = wholeFile(); fcntl(file, F_SETLK, &lock) != 0)
      return failure(errno);
  }
  void *memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED)
    return failure(errno);
  head = isNew ? new (memory) Head : static_cast<Head *>(memory);
  return absl::OkStatus();
}

Inbox::~Inbox() {
  hide();
  if (head)
    munmap(head, size);
  if (file >= 0)
    close(file);
}

void Inbox::hide() {
  if (std::exchange(hasName, false))
    shm_unlink(nameOf(token).c_str());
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

bool Inbox::isAbandoned() const {
  flock lock = wholeFile();
  return fcntl(file, F_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
}

} // namespace strew::runtime::transport
