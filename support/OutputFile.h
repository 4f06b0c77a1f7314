// Output files that appear whole or not at all.

#ifndef STREW_SUPPORT_OUTPUTFILE_H
#define STREW_SUPPORT_OUTPUTFILE_H

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace strew {

/// A message that names the file and the cause, or nothing on success.
using FileError = std::optional<std::string>;

/// Collects a file's contents beside its path, and replaces the file only on `commit`. Until then
/// they have no name where the file system allows that, so even a kill leaves nothing behind. A
/// device or a pipe is written in place, on `commit`.
class OutputFile {
public:
  OutputFile() = default;
  OutputFile(const OutputFile &) = delete;
  OutputFile &operator=(const OutputFile &) = delete;
  ~OutputFile();

  [[nodiscard]] FileError open(const std::string &name);
  [[nodiscard]] FileError write(int64_t offset, std::string_view bytes);
  [[nodiscard]] FileError read(int64_t offset, std::span<char> bytes);

  /// Gives the contents a temporary name, by which other processes can `join` in writing them.
  [[nodiscard]] FileError share(std::string &temporaryName);
  [[nodiscard]] FileError join(const std::string &name, const std::string &temporaryName);
  /// Reports what a file system tells only late, such as a full disk on a server.
  [[nodiscard]] FileError flush();

  /// Replaces no file unless all of them were written.
  [[nodiscard]] static FileError commit(std::span<OutputFile *const> files);

private:
  FileError failure() const;
  FileError giveName();
  FileError copyToDevice();

  std::string path;
  /// `path` with links followed. It is empty for a device.
  std::string destination;
  std::string temporary;
  int descriptor = -1;
};

/// Unlike `canonical`, this follows a link to a file that is not there yet.
std::string followLinks(std::string path);

[[nodiscard]] FileError writeFileAtomically(const std::string &path, std::string_view contents);

} // namespace strew

#endif // STREW_SUPPORT_OUTPUTFILE_H
