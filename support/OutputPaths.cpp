#include "support/OutputPaths.h"

#include <sys/stat.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <filesystem>
#include <map>
#include <optional>
#include <tuple>
#include <utility>

namespace strew {

namespace fs = std::filesystem;

constexpr std::string_view kKnownFormats =
    " .7z .a .arrow .bc .bin .bmp .bz2 .c .cc .ckpt .cpp .csv .cu .cubin .dll .docx .dot .dylib"
    " .exe .fatbin .feather .ggml .gguf .gif .gz .h .h5 .hdf5 .htm .html .joblib .jpeg .jpg .json"
    " .jsonl .keras .ll .mat .md .mlir .mlirbc .msgpack .nc .npy .npz .o .onnx .parquet .pb .pdf"
    " .pickle .pkl .png .pt .pt2 .pth .ptx .py .raw .s .safetensor .safetensors .so .svg .tar"
    " .tflite .tgz .tif .tiff .toml .tsv .txt .wav .xls .xlsx .xml .xz .yaml .yml .zarr .zip .zst ";

/// A file's device and inode, or those of its folder and its name if it is not there yet.
using Identity = std::tuple<dev_t, ino_t, std::string>;

static std::optional<Identity> identityOf(const std::string &path) {
  struct stat status{};
  if (stat(path.c_str(), &status) == 0)
    return S_ISREG(status.st_mode) ? std::optional(Identity(status.st_dev, status.st_ino, ""))
                                   : std::nullopt;
  if (errno != ENOENT || path.empty())
    return std::nullopt;
  const fs::path place = "." / fs::path(followLinks(path));
  if (stat(place.parent_path().c_str(), &status) != 0)
    return std::nullopt;
  return Identity(status.st_dev, status.st_ino, place.filename());
}

bool isSameFile(const std::string &a, const std::string &b) {
  const std::optional<Identity> identity = identityOf(a);
  return identity && identity == identityOf(b);
}

FileError verifyDistinct(std::span<const std::string> inputs,
                         std::span<const std::string> outputs) {
  std::map<Identity, std::string> taken;
  for (const std::string &input : inputs)
    if (auto identity = identityOf(input == "-" ? "/dev/stdin" : input);
        identity && std::get<std::string>(*identity).empty())
      taken.emplace(*identity, "the input " + input);
  bool isStreamTaken = false;
  for (const std::string &output : outputs) {
    // Outputs to the standard stream follow each other.
    const bool isStream = output == "-" || output == "/dev/stdout" || output == "/dev/stderr";
    if (isStream && std::exchange(isStreamTaken, true))
      continue;
    const std::optional<Identity> identity = identityOf(output == "-" ? "/dev/stdout" : output);
    if (!identity)
      continue;
    if (auto [other, isNew] = taken.emplace(*identity, "another output, " + output); !isNew)
      return "writing " + output + " would replace " + other->second;
  }
  return std::nullopt;
}

std::string extensionOf(const std::string &path) {
  std::string extension = fs::path(path).extension();
  std::ranges::transform(extension, extension.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  return extension;
}

FileError verifyFormat(const std::string &path, std::string_view contents,
                       const std::vector<std::string_view> &extensions) {
  const std::string extension = extensionOf(path);
  if (kKnownFormats.find(" " + extension + " ") == std::string_view::npos ||
      std::ranges::count(extensions, extension) > 0)
    return std::nullopt;
  std::string message = "cannot write " + path + ": " + std::string(contents) + " cannot be a " +
                        extension + " file; use a name that ends in ";
  for (const std::string_view &each : extensions)
    message.append(&each == &extensions.front() ? "" : " or ").append(each);
  return message;
}

} // namespace strew
