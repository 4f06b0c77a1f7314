#include "support/OutputFile.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <random>

namespace strew {

namespace fs = std::filesystem;

constexpr mode_t kNewFileMode = 0666;

static fs::path folderOf(const fs::path &path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

std::string followLinks(std::string path) {
  for (std::error_code error;;) {
    const fs::path next = fs::read_symlink(path, error);
    if (error)
      return path;
    path = folderOf(path) / next;
  }
}

static std::string freshNameBeside(const fs::path &path) {
  std::random_device random;
  return folderOf(path) / (".strew-" + std::to_string(random()) + std::to_string(random()));
}

static std::string nameOfDescriptor(int descriptor) {
  return "/proc/self/fd/" + std::to_string(descriptor);
}

/// Its descriptor, or -1 for any other path.
static int standardStream(const std::string &path) {
  if (path == "/dev/stdout")
    return STDOUT_FILENO;
  return path == "/dev/stderr" ? STDERR_FILENO : -1;
}

OutputFile::~OutputFile() {
  if (descriptor >= 0)
    close(descriptor);
  if (!temporary.empty())
    unlink(temporary.c_str());
}

FileError OutputFile::failure() const {
  const char *cause = std::strerror(errno);
  return "cannot write " + path + ": " + cause;
}

FileError OutputFile::open(const std::string &name) {
  path = name;
  struct stat old{};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (exists ? access(path.c_str(), W_OK) != 0 : errno != ENOENT || path.empty())
    return failure();
  if (S_ISDIR(old.st_mode) || path.ends_with('/')) {
    errno = EISDIR;
    return failure();
  }
  if (exists && (!S_ISREG(old.st_mode) || standardStream(path) >= 0)) {
    descriptor = memfd_create("strew-output", MFD_CLOEXEC);
    return descriptor < 0 ? failure() : std::nullopt;
  }

  destination = followLinks(path);
  if (fs::exists("/proc/self/fd"))
    descriptor =
        ::open(folderOf(destination).c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, kNewFileMode);
  if (descriptor < 0) {
    const std::string fresh = freshNameBeside(destination);
    descriptor = ::open(fresh.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, kNewFileMode);
    if (descriptor < 0)
      return failure();
    temporary = fresh;
  }
  if (exists)
    fchmod(descriptor, old.st_mode & ACCESSPERMS);
  return std::nullopt;
}

FileError OutputFile::write(int64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(descriptor, bytes.data(), bytes.size(), offset);
    if (written < 0 && errno == EINTR)
      continue;
    if (written < 0)
      return failure();
    bytes.remove_prefix(written);
    offset += written;
  }
  return std::nullopt;
}

FileError OutputFile::read(int64_t offset, std::span<char> bytes) {
  errno = EIO;
  return pread(descriptor, bytes.data(), bytes.size(), offset) == std::ssize(bytes) ? std::nullopt
                                                                                    : failure();
}

FileError OutputFile::giveName() {
  if (!temporary.empty())
    return std::nullopt;
  const std::string fresh = freshNameBeside(destination);
  if (linkat(AT_FDCWD, nameOfDescriptor(descriptor).c_str(), AT_FDCWD, fresh.c_str(),
             AT_SYMLINK_FOLLOW) != 0)
    return failure();
  temporary = fresh;
  return std::nullopt;
}

FileError OutputFile::share(std::string &temporaryName) {
  if (destination.empty())
    return "cannot write " + path + ": several processes can write only a regular file";
  FileError error = giveName();
  temporaryName = temporary;
  return error;
}

FileError OutputFile::join(const std::string &name, const std::string &temporaryName) {
  path = name;
  descriptor = ::open(temporaryName.c_str(), O_WRONLY | O_CLOEXEC);
  if (descriptor < 0 && errno == ENOENT)
    return "cannot write " + path + ": the processes do not share its folder";
  return descriptor < 0 ? failure() : std::nullopt;
}

FileError OutputFile::flush() {
  return fdatasync(descriptor) != 0 && errno != EINVAL ? failure() : std::nullopt;
}

FileError OutputFile::copyToDevice() {
  // Opening a standard stream anew would leave its offset behind, for the next writer to overwrite.
  const int stream = standardStream(path);
  std::FILE *device = stream < 0 ? std::fopen(path.c_str(), "ab") : fdopen(dup(stream), "wb");
  if (!device)
    return failure();
  std::array<char, 1 << 16> chunk{};
  ssize_t size = 0;
  while ((size = ::read(descriptor, chunk.data(), chunk.size())) > 0)
    if (std::fwrite(chunk.data(), size, 1, device) != 1)
      break;
  return std::fclose(device) != 0 || size != 0 ? failure() : std::nullopt;
}

FileError OutputFile::commit(std::span<OutputFile *const> files) {
  for (OutputFile *file : files)
    if (FileError error = file->destination.empty() ? file->copyToDevice() : file->flush())
      return error;
  for (OutputFile *file : files)
    if (FileError error = file->destination.empty() ? std::nullopt : file->giveName())
      return error;
  for (OutputFile *file : files) {
    if (!file->destination.empty() &&
        std::rename(file->temporary.c_str(), file->destination.c_str()) != 0)
      return file->failure();
    file->temporary.clear();
  }
  return std::nullopt;
}

FileError writeFileAtomically(const std::string &path, std::string_view contents) {
  OutputFile file;
  if (FileError error = file.open(path))
    return error;
  if (FileError error = file.write(0, contents))
    return error;
  return OutputFile::commit(std::array{&file});
}

} // namespace strew
