#include "tools/formats/Safetensors.h"

#include "runtime/Errors.h"
#include "tools/formats/Json.h"
#include "tools/formats/Scanner.h"

#include "absl/strings/escaping.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>
#include <vector>

namespace strew::run {
namespace {

using runtime::invalid;

/// The limit of the format's own library.
constexpr uint64_t kMostHeaderBytes = 100'000'000;

struct Record {
  std::string type;
  std::optional<Shape> shape;
  Shape offsets;
};

bool readRecord(Scanner &scanner, Record &record) {
  return scanner.readDictionary([&](const std::string &key) {
    if (key == "dtype")
      return scanner.readString(record.type);
    if (key == "shape")
      return scanner.readSizes("[", "]", record.shape.emplace());
    if (key == "data_offsets")
      return scanner.readSizes("[", "]", record.offsets);
    return scanner.skipValue();
  }) && record.shape &&
         record.offsets.size() == 2;
}

absl::StatusOr<StoredArray> arrayOf(const Record &record, int64_t dataStart, int64_t fileSize) {
  const auto *known = std::ranges::find(kStoredTypes, record.type, &StoredType::safetensorsName);
  if (record.type.empty() || known == kStoredTypes.end())
    return invalid("the dtype '", absl::CHexEscape(record.type.substr(0, 40)),
                   "' is not supported");
  StoredArray array{known->type, *record.shape};
  STREW_ASSIGN_OR_RETURN(const int64_t bytes, byteCount(array));
  if (record.offsets[1] - record.offsets[0] != bytes)
    return invalid("its data_offsets do not span the ", bytes, " bytes of its shape");
  if (record.offsets[1] > fileSize - dataStart)
    return invalid("the file is truncated");
  array.offset = dataStart + record.offsets[0];
  return array;
}

} // namespace

absl::StatusOr<int64_t> safetensorsHeaderSize(std::string_view start, int64_t fileSize) {
  uint64_t length = 0;
  if (start.size() < sizeof length)
    return invalid("the file is truncated, within its header");
  std::memcpy(&length, start.data(), sizeof length);
  if (length > kMostHeaderBytes)
    return invalid("it is not a safetensors file; --weights takes that, a .npz file, or a "
                   "checkpoint's folder or index");
  if (std::cmp_greater(length, fileSize - kSafetensorsLengthBytes))
    return invalid("the file is truncated, within its header");
  return kSafetensorsLengthBytes + static_cast<int64_t>(length);
}

absl::StatusOr<NamedArrays> parseSafetensors(std::string_view header, int64_t fileSize) {
  Scanner scanner(header.substr(kSafetensorsLengthBytes));
  NamedArrays arrays;
  const bool isWellFormed = scanner.readDictionary([&](const std::string &name) {
    if (name == "__metadata__")
      return scanner.skipValue();
    Record record;
    return readRecord(scanner, record) &&
           arrays.emplace(name, arrayOf(record, std::ssize(header), fileSize)).second;
  });
  if (!isWellFormed || !scanner.isAtEnd())
    return invalid("its header is malformed near character ", scanner.position());
  return arrays;
}

bool isSafetensorsType(abi::ElementType type) {
  const auto *known = std::ranges::find(kStoredTypes, type, &StoredType::type);
  return known != kStoredTypes.end() && !known->safetensorsName.empty();
}

std::string layOutSafetensors(ArrayList &arrays) {
  // With the widest elements first, every array is aligned.
  std::vector<ArrayList::value_type *> order;
  for (ArrayList::value_type &named : arrays)
    order.push_back(&named);
  std::ranges::stable_sort(order, {}, [](auto *named) { return -named->second.type.bytes(); });
  std::string json = "{";
  int64_t end = 0;
  for (ArrayList::value_type *named : order) {
    auto &[name, array] = *named;
    array.offset = std::exchange(end, end + byteCount(array).value_or(0));
    json += named == order.front() ? "" : ",";
    appendQuoted(&json, name);
    absl::StrAppendFormat(
        &json, R"(:{"dtype":"%s","shape":[%s],"data_offsets":[%d,%d]})",
        std::ranges::find(kStoredTypes, array.type, &StoredType::type)->safetensorsName,
        absl::StrJoin(array.shape, ","), array.offset, end);
  }
  json += '}';
  json.append(-json.size() % kSafetensorsLengthBytes, ' ');
  const int64_t length = std::ssize(json);
  for (auto &[name, array] : arrays)
    array.offset += kSafetensorsLengthBytes + length;
  return std::string(reinterpret_cast<const char *>(&length), sizeof length) + json;
}

} // namespace strew::run
