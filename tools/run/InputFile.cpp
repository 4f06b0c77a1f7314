#include "tools/run/InputFile.h"

#include "runtime/Errors.h"
#include "runtime/collectives/BlockWalk.h"
#include "runtime/collectives/Elements.h"
#include "tools/formats/Npy.h"
#include "tools/formats/Npz.h"
#include "tools/formats/Safetensors.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

namespace strew::run {
namespace {

using runtime::invalid;

class File {
public:
  File() = default;
  File(const File &) = delete;
  File &operator=(const File &) = delete;
  ~File() {
    if (descriptor >= 0)
      close(descriptor);
  }

  absl::Status open(const std::string &path) {
    // Opening a pipe must not wait for its writer.
    descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat status{};
    if (descriptor < 0 || fstat(descriptor, &status) != 0)
      return invalid(std::strerror(errno));
    if (!S_ISREG(status.st_mode))
      return invalid("it is not a regular file");
    size = status.st_size;
    return absl::OkStatus();
  }

  absl::Status read(int64_t offset, int64_t bytes, void *data) const {
    for (int64_t done = 0; done < bytes;) {
      const ssize_t got =
          pread(descriptor, static_cast<char *>(data) + done, bytes - done, offset + done);
      if (got == 0)
        return invalid("the file is truncated");
      if (got < 0 && errno != EINTR)
        return invalid(std::strerror(errno));
      done += std::max<ssize_t>(got, 0);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> operator()(int64_t offset, int64_t bytes) const {
    if (bytes > size - offset)
      return invalid("the file is truncated");
    std::string part(bytes, '\0');
    STREW_RETURN_IF_ERROR(read(offset, bytes, part.data()));
    return part;
  }

  /// No more than the first `bytes`.
  absl::StatusOr<std::string> readStart(int64_t bytes) const {
    return (*this)(0, std::min(bytes, size));
  }

  int64_t size = 0;

private:
  int descriptor = -1;
};

bool isUnsigned(abi::ElementType type) {
  return type.kind == abi::ElementType::Kind::Unsigned || type.bits == 1;
}

template <typename Integer>
bool fits(Integer value, abi::ElementType type) {
  const uint64_t most = ~uint64_t{0} >> (64 - type.bits + (isUnsigned(type) ? 0 : 1));
  const int64_t least = isUnsigned(type) ? 0 : -static_cast<int64_t>(most) - 1;
  return std::cmp_less_equal(least, value) && std::cmp_less_equal(value, most);
}

class FileInput final : public Input {
public:
  FileInput(std::string path, const StoredArray &array) : path(std::move(path)), array(array) {
    shape = array.shape;
    Shape order(array.isColumnMajor ? shape.size() : 0);
    std::iota(order.begin(), order.end(), 0);
    strides = runtime::denseStrides(shape, order);
  }

  absl::Status read(int64_t first, int64_t count, abi::ElementType type,
                    std::byte *elements) override {
    const int64_t size = array.type.bytes();
    stored.resize(type == array.type ? 0 : count * size);
    std::byte *raw = type == array.type ? elements : stored.data();
    STREW_RETURN_IF_ERROR(readBytes(array.offset + first * size, count * size, raw));

    const int64_t word = array.type.isComplex() ? size / 2 : size;
    if (array.isBigEndian)
      for (std::byte *at = raw; at < raw + count * size; at += word)
        std::reverse(at, at + word);
    if (array.type == kBoolean)
      std::replace_if(
          raw, raw + count, [](std::byte byte) { return byte != std::byte{}; }, std::byte{1});
    if (type == array.type)
      return absl::OkStatus();
    if (type.isInteger())
      STREW_RETURN_IF_ERROR(checkRange(count, type));
    runtime::convertRow(array.type, {raw}, type, {elements}, count);
    return absl::OkStatus();
  }

  void release() override {
    file.reset();
    extracted.reset();
    stored = std::vector<std::byte>();
  }

private:
  absl::Status readBytes(int64_t offset, int64_t bytes, std::byte *data) {
    if (!file)
      STREW_RETURN_IF_ERROR(file.emplace().open(path));
    if (!array.member)
      return file->read(offset, bytes, data);
    if (!extracted) {
      STREW_ASSIGN_OR_RETURN(extracted, extract(*file, *array.member));
    }
    std::memcpy(data, extracted->data() + offset, bytes);
    return absl::OkStatus();
  }

  absl::Status checkRange(int64_t count, abi::ElementType type) {
    std::vector<int64_t> numbers(count);
    runtime::loadRow(array.type, {stored.data()}, count, numbers.data());
    auto check = [&](auto value) {
      return fits(value, type) ? absl::OkStatus()
                               : invalid("the value ", value, " does not fit ", toString(type));
    };
    for (int64_t number : numbers)
      STREW_RETURN_IF_ERROR(isUnsigned(array.type) ? check(static_cast<uint64_t>(number))
                                                   : check(number));
    return absl::OkStatus();
  }

  std::string path;
  StoredArray array;
  std::optional<File> file;
  std::optional<std::string> extracted;
  std::vector<std::byte> stored;
};

} // namespace

absl::StatusOr<StoredArray> readNpyHeader(const std::string &path) {
  File file;
  STREW_RETURN_IF_ERROR(file.open(path));
  STREW_ASSIGN_OR_RETURN(const std::string start, file.readStart(kMostNpyHeaderBytes));
  return parseNpy(start, file.size);
}

absl::StatusOr<NamedArrays> readNamedHeaders(const std::string &path) {
  File file;
  STREW_RETURN_IF_ERROR(file.open(path));
  STREW_ASSIGN_OR_RETURN(const std::string start, file.readStart(kSafetensorsLengthBytes));
  if (startsAsZip(start))
    return parseNpz(file, file.size);
  if (start.starts_with("\x93NUMPY"))
    return invalid("it is a .npy file, whose array has no name; give it to --input");
  if (start == "version ")
    return invalid("it is a pointer of Git LFS, not the weights; run `git lfs pull`");
  STREW_ASSIGN_OR_RETURN(const int64_t size, safetensorsHeaderSize(start, file.size));
  STREW_ASSIGN_OR_RETURN(const std::string header, file.readStart(size));
  return parseSafetensors(header, file.size);
}

std::unique_ptr<Input> inputFromFile(const std::string &path, const StoredArray &array) {
  return std::make_unique<FileInput>(path, array);
}

} // namespace strew::run
