#include "runtime/backend/SharedFile.h"

#include "absl/strings/str_cat.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <random>
#include <string>
#include <utility>

namespace strew::runtime {

static std::string nameOf(int64_t token) { return absl::StrCat("/strew-", absl::Hex(token)); }

static flock wholeFile() { return {.l_type = F_WRLCK, .l_whence = SEEK_SET}; }

int64_t SharedFile::drawToken() {
  std::random_device random;
  return std::uniform_int_distribution<int64_t>()(random);
}

absl::StatusOr<std::unique_ptr<SharedFile>> SharedFile::map(int64_t token, size_t size,
                                                            Access access) {
  const bool isNew = access == Access::Create;
  auto failure = [&](int error) {
    return absl::UnavailableError(
        absl::StrCat("cannot ", isNew ? "make " : "open ", size,
                     " bytes of shared memory in /dev/shm: ", std::strerror(error)));
  };
  std::unique_ptr<SharedFile> made(new SharedFile(token, size));
  const int file = made->file =
      shm_open(nameOf(token).c_str(), O_RDWR | (isNew ? O_CREAT | O_EXCL : 0), 0600);
  if (file < 0)
    return failure(errno);
  made->hasName = isNew;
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
  made->memory = static_cast<std::byte *>(memory);
  return made;
}

SharedFile::~SharedFile() {
  hide();
  if (memory)
    munmap(memory, size);
  if (file >= 0)
    close(file);
}

void SharedFile::hide() {
  if (std::exchange(hasName, false))
    shm_unlink(nameOf(token).c_str());
}

bool SharedFile::isAbandoned() const {
  flock lock = wholeFile();
  return fcntl(file, F_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
}

} // namespace strew::runtime
