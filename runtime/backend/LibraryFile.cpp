#include "runtime/backend/LibraryFile.h"

#include "runtime/Errors.h"
#include "runtime/backend/ElfCheck.h"
#include "runtime/descriptor/Seal.h"

#include "absl/cleanup/cleanup.h"
#include "absl/strings/strip.h"

#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string_view>

namespace strew::runtime {
namespace {

absl::Status copyFailure() {
  return absl::ResourceExhaustedError(
      absl::StrCat("cannot copy it into memory: ", std::strerror(errno)));
}

absl::Status resize(int copy, size_t size) {
  // Passing this limit would kill the process, even for a file that lies in memory.
  if (rlimit most{}; getrlimit(RLIMIT_FSIZE, &most) == 0 && size > most.rlim_cur)
    return absl::ResourceExhaustedError(
        "cannot copy it into memory: it is larger than the limit on file size, `ulimit -f`");
  return ftruncate(copy, static_cast<off_t>(size)) == 0 ? absl::OkStatus() : copyFailure();
}

/// The loader trusts a file, and crashes on much of the damage that one can have.
absl::StatusOr<uint32_t> check(std::string_view file) {
  uint32_t sum = 0;
  const abi::SealState seal = abi::inspectSeal(file, sum);
  if (seal == abi::SealState::Intact)
    return sum;
  if (seal == abi::SealState::Broken)
    return invalid("the library is damaged: it is truncated or has changed since it was compiled, "
                   "so its checksum does not match; copy or compile it again");
  if (!file.starts_with(ELFMAG))
    return invalid("not a shared library, or a damaged one");
  if (const char *flaw = findElfFlaw(file))
    return invalid("the library is truncated or damaged: ", flaw, "; copy or compile it again");
  return sum;
}

/// Fills the empty file `copy` with the bytes at `path`, and gives their checksum.
absl::StatusOr<uint32_t> copyAndCheck(const std::string &path, int copy) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (error)
    return absl::NotFoundError(error.message());
  std::ifstream file(path, std::ios::binary);
  if (!file)
    return absl::NotFoundError(std::strerror(errno));
  if (size == 0)
    return check({});
  STREW_RETURN_IF_ERROR(resize(copy, size));
  void *bytes = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, copy, 0);
  if (bytes == MAP_FAILED)
    return copyFailure();
  const absl::Cleanup unmap = [&] { munmap(bytes, size); };
  file.read(static_cast<char *>(bytes), static_cast<std::streamsize>(size));
  return check({static_cast<const char *>(bytes), static_cast<size_t>(file.gcount())});
}

/// The loader takes a name that it has seen for the library that it has already, and descriptors
/// are reused. So the name spells out the copy's inode number, in steps that lead nowhere.
std::string uniqueNameOf(int copy) {
  struct stat facts{};
  fstat(copy, &facts);
  // A debugger would take "self" to mean its own process.
  std::string name = absl::StrCat(std::filesystem::canonical("/proc/self").string(), "/fd/");
  for (ino_t bits = facts.st_ino; bits != 0; bits /= 2)
    name += bits % 2 == 0 ? "/" : "./";
  return absl::StrCat(name, copy);
}

} // namespace

absl::StatusOr<LibraryFile> LibraryFile::open(const std::string &path) {
  const int copy = memfd_create("strew library", MFD_CLOEXEC);
  if (copy < 0)
    return copyFailure();
  const absl::Cleanup closeCopy = [&] { close(copy); };
  STREW_ASSIGN_OR_RETURN(const uint32_t sum, copyAndCheck(path, copy));
  const std::string name = uniqueNameOf(copy);
  void *handle = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!handle)
    return invalid(absl::StripPrefix(dlerror(), name + ": "));
  return LibraryFile{{handle, dlclose}, sum};
}

} // namespace strew::runtime
