#ifndef STREW_RUNTIME_BACKEND_SHAREDFILE_H
#define STREW_RUNTIME_BACKEND_SHAREDFILE_H

#include "absl/status/statusor.h"

#include <cstddef>
#include <cstdint>
#include <memory>

namespace strew::runtime {

/// Memory that processes of one host share. It starts as zeros.
class SharedFile {
public:
  enum class Access : uint8_t { Create, Open };

  /// Others open it by `token`, until its maker calls `hide`.
  static absl::StatusOr<std::unique_ptr<SharedFile>> map(int64_t token, size_t size, Access access);
  static int64_t drawToken();
  SharedFile(const SharedFile &) = delete;
  SharedFile &operator=(const SharedFile &) = delete;
  ~SharedFile();

  std::byte *data() const { return memory; }
  /// Removes its name, so that nothing is left when the processes end in whatever way.
  void hide();
  /// Whether its maker, another process, has ended or closed it.
  bool isAbandoned() const;

private:
  SharedFile(int64_t token, size_t size) : token(token), size(size) {}

  const int64_t token;
  const size_t size;
  bool hasName = false;
  int file = -1;
  std::byte *memory = nullptr;
};

} // namespace strew::runtime

#endif // STREW_RUNTIME_BACKEND_SHAREDFILE_H
