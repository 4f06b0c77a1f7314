#include "tools/run/ResultFile.h"

#include "runtime/Errors.h"
#include "support/OutputPaths.h"
#include "tools/formats/Npy.h"
#include "tools/formats/Npz.h"
#include "tools/formats/Safetensors.h"
#include "tools/run/Results.h"

#include <algorithm>
#include <climits>
#include <set>
#include <utility>
#include <vector>

namespace strew::run {
namespace {

/// Lets the other processes write to the file that the process of rank 0 has open.
absl::Status shareFile(const Instance &instance, const std::string &path, OutputFile &file) {
  std::string name;
  STREW_RETURN_IF_ERROR(
      instance.agree(instance.isLocal(0) ? toStatus(file.share(name)) : absl::OkStatus()));
  std::vector<int64_t> words(PATH_MAX / sizeof(int64_t));
  name.copy(reinterpret_cast<char *>(words.data()), PATH_MAX - 1);
  STREW_ASSIGN_OR_RETURN(words, instance.processes()->allGather(words));
  return instance.agree(instance.isLocal(0)
                            ? absl::OkStatus()
                            : toStatus(file.join(path, reinterpret_cast<char *>(words.data()))));
}

absl::Status writeElements(const Instance &instance, const Tensor &result, const StoredArray &array,
                           OutputFile &file) {
  const int64_t size = array.type.bytes();
  std::vector<std::byte> chunk;
  auto writeRow = [&](const Piece &, int64_t start, int64_t step, runtime::Row row, int64_t count) {
    chunk.resize(count * size);
    runtime::convertRow(result.localType, row, array.type, {chunk.data()}, count);
    const int64_t most = step == 1 ? count : 1;
    for (int64_t done = 0; done < count; done += most)
      STREW_RETURN_IF_ERROR(toStatus(file.write(
          array.offset + (start + done * step) * size,
          std::string_view(reinterpret_cast<char *>(chunk.data()) + done * size, most * size))));
    return absl::OkStatus();
  };
  return visitResult(instance, result, Gathering::OnceInPlace, writeRow);
}

/// A result that updates an argument has its name, so that the file can be the next run's weights.
absl::StatusOr<ArrayList> describe(const Instance &instance, std::span<const Tensor> results) {
  ArrayList arrays;
  std::set<std::string> names;
  for (const Tensor &result : results) {
    STREW_ASSIGN_OR_RETURN(const Piece piece, instance.piece(result, 0));
    std::string name = result.alias < 0 ? "" : instance.function().arguments[result.alias].name;
    if (name.empty())
      name = absl::StrCat("result", result.index);
    while (!names.insert(name).second)
      name += '_';
    arrays.emplace_back(name, StoredArray{npyTypeFor(result.type), piece.globalShape});
  }
  return arrays;
}

/// Gives each array its place in a zip archive.
std::vector<ZipMember> layOutNpz(ArrayList &arrays) {
  std::vector<ZipMember> members;
  int64_t end = 0;
  for (auto &[name, array] : arrays) {
    ZipMember &member = members.emplace_back(ZipMember{name + ".npy"});
    member.start = end + std::ssize(zipMemberHeader(member));
    array.offset = member.start + std::ssize(npyHeader(array.type, array.shape));
    end = array.offset + byteCount(array).value_or(0);
    member.bytes = end - member.start;
  }
  return members;
}

/// Checksums are of what all processes wrote, so that is read back.
absl::Status finishNpz(const ArrayList &arrays, std::vector<ZipMember> &members, OutputFile &file) {
  constexpr int64_t kChunkBytes = 1 << 20;
  std::string chunk;
  int64_t end = 0;
  for (size_t index = 0; index < members.size(); ++index) {
    ZipMember &member = members[index];
    const StoredArray &array = arrays[index].second;
    STREW_RETURN_IF_ERROR(toStatus(file.write(member.start, npyHeader(array.type, array.shape))));
    for (int64_t done = 0; done < member.bytes; done += kChunkBytes) {
      chunk.resize(std::min(kChunkBytes, member.bytes - done));
      STREW_RETURN_IF_ERROR(toStatus(file.read(member.start + done, chunk)));
      member.checksum = extendChecksum(member.checksum, chunk);
    }
    STREW_RETURN_IF_ERROR(toStatus(file.write(end, zipMemberHeader(member))));
    end = member.start + member.bytes;
  }
  return toStatus(file.write(end, zipDirectory(members)));
}

} // namespace

absl::Status toStatus(const FileError &error) {
  return error ? runtime::invalid(*error) : absl::OkStatus();
}

bool ResultFile::holdsSeveral(const std::string &path) {
  return extensionOf(path) == ".npz" || extensionOf(path) == ".safetensors";
}

absl::Status ResultFile::verify() const {
  for (const Tensor &result : results)
    if (extensionOf(path) == ".safetensors" && !isSafetensorsType(npyTypeFor(result.type)))
      return runtime::invalid("cannot write ", path, ": the format has no ", toString(result.type),
                              " for ", result.label(), "; use .npy or .npz");
  return toStatus(verifyFormat(path, "a result", {".npy", ".npz", ".safetensors"}));
}

absl::Status ResultFile::write(const Instance &instance) {
  STREW_ASSIGN_OR_RETURN(ArrayList arrays, describe(instance, results));
  const bool isNpz = extensionOf(path) == ".npz";
  std::vector<ZipMember> members;
  std::string header;
  if (isNpz) {
    members = layOutNpz(arrays);
  } else if (holdsSeveral(path)) {
    header = layOutSafetensors(arrays);
  } else {
    StoredArray &array = arrays.front().second;
    header = npyHeader(array.type, array.shape);
    array.offset = std::ssize(header);
  }
  if (instance.processes())
    STREW_RETURN_IF_ERROR(shareFile(instance, path, file));
  for (size_t index = 0; index < results.size(); ++index)
    STREW_RETURN_IF_ERROR(writeElements(instance, results[index], arrays[index].second, file));
  STREW_RETURN_IF_ERROR(
      instance.agree(toStatus(instance.isLocal(0) ? file.write(0, header) : file.flush())));
  if (!isNpz)
    return absl::OkStatus();
  return instance.agree(instance.isLocal(0) ? finishNpz(arrays, members, file) : absl::OkStatus());
}

} // namespace strew::run
