#ifndef STREW_RUNTIME_TRANSPORT_INBOX_H
#define STREW_RUNTIME_TRANSPORT_INBOX_H

#include "runtime/backend/Waiting.h"

#include "absl/status/status.h"
#include "absl/status/statusor.h"

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace strew::runtime::transport {

/// Shared memory through which one process receives: a ring of bytes for each of its neighbours,
/// which are the processes on its host.
class Inbox {
public:
  /// Makes this process's own. Others open it by `token`, until `hide` is called.
  static absl::StatusOr<std::unique_ptr<Inbox>> create(int64_t token, int64_t ringCount);
  static absl::StatusOr<std::unique_ptr<Inbox>> open(int64_t token, int64_t ringCount);
  Inbox(const Inbox &) = delete;
  Inbox &operator=(const Inbox &) = delete;
  ~Inbox();

  /// Removes its name, so that nothing is left when the processes end in whatever way.
  void hide();

  /// These never block. They give the number of bytes that they moved.
  size_t write(int64_t ring, std::span<const std::byte> bytes);
  size_t read(int64_t ring, std::span<std::byte> bytes);

  /// Changes when a ring that the owner waits for may have changed.
  WatchedWord &bell();
  /// The rank that the owner waits for, or -1.
  std::atomic<int64_t> &awaitedRank();

  /// The owner says why it has given up. Its neighbours then give the same reason.
  void setLoss(const absl::Status &reason);
  absl::Status loss() const;
  /// Whether the owner, another process, has ended or closed its context.
  bool isAbandoned() const;

private:
  struct Head;
  struct Ring;

  Inbox(int64_t token, int64_t ringCount);
  absl::Status map(bool isNew);
  Ring &ringAt(int64_t ring);

  const int64_t token;
  const size_t capacity;
  const size_t size;
  bool hasName = false;
  int file = -1;
  Head *head = nullptr;
};

} // namespace strew::runtime::transport

#endif // STREW_RUNTIME_TRANSPORT_INBOX_H
