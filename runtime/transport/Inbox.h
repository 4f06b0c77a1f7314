#ifndef STREW_RUNTIME_TRANSPORT_INBOX_H
#define STREW_RUNTIME_TRANSPORT_INBOX_H

#include "runtime/backend/SharedFile.h"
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
  /// As `SharedFile::map` and `SharedFile::hide`.
  static absl::StatusOr<std::unique_ptr<Inbox>> map(int64_t token, int64_t ringCount,
                                                    SharedFile::Access access);
  void hide() { file->hide(); }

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
  bool isAbandoned() const { return file->isAbandoned(); }

private:
  struct Head;
  struct Ring;

  Ring &ringAt(int64_t ring);

  std::unique_ptr<SharedFile> file;
  size_t capacity = 0;
  Head *head = nullptr;
};

} // namespace strew::runtime::transport

#endif // STREW_RUNTIME_TRANSPORT_INBOX_H
