#include "tools/formats/Npy.h"

#include "runtime/Errors.h"
#include "tools/formats/Scanner.h"

#include "absl/strings/escaping.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <set>
#include <utility>

namespace strew::run {
namespace {

using runtime::invalid;
using Kind = abi::ElementType::Kind;

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kVersionBytes = 2;
/// Names that NumPy reads once ml_dtypes is imported, and those under which it saves these types.
constexpr std::array<std::pair<std::string_view, std::string_view>, 3> kMlDtypesNames{
    {{"bfloat16", "V2"}, {"float8_e4m3fn", "V1"}, {"float8_e5m2", "f1"}}};

absl::Status parseType(std::string_view descr, StoredArray &array) {
  std::string_view name = descr;
  array.isBigEndian = name.starts_with('>');
  if (name.find_first_of("<>|=") == 0)
    name.remove_prefix(1);
  if (name.starts_with('O'))
    return invalid("it holds pickled Python objects, not numbers");
  for (auto [alias, saved] : kMlDtypesNames)
    name = name == alias ? saved : name;
  const auto *known = std::ranges::find(kStoredTypes, name, &StoredType::npyName);
  if (known == kStoredTypes.end())
    return invalid("the dtype '", absl::CHexEscape(descr.substr(0, 40)), "' is not supported");
  array.type = known->type;
  return absl::OkStatus();
}

absl::Status parseDictionary(std::string_view text, StoredArray &array) {
  Scanner scanner(text);
  std::string descr;
  std::set<std::string> keys;
  bool isStructured = false;
  const bool isWellFormed = scanner.readDictionary([&](const std::string &key) {
    keys.insert(key);
    if (key == "descr") {
      isStructured = scanner.accept("[");
      return !isStructured && scanner.readString(descr);
    }
    if (key == "shape")
      return scanner.readSizes("(", ")", array.shape);
    array.isColumnMajor = scanner.accept("True");
    return key == "fortran_order" && (array.isColumnMajor || scanner.accept("False"));
  });
  if (isStructured)
    return invalid("it holds records, not plain numbers");
  if (!isWellFormed || !scanner.isAtEnd() || keys.size() != 3)
    return invalid("its header is malformed near character ", scanner.position());
  return parseType(descr, array);
}

absl::Status explainOtherFile(std::string_view start) {
  if (start.empty())
    return invalid("the file is empty");
  if (start.starts_with("PK"))
    return invalid("it is a zip archive, such as a .npz file; give that to --weights");
  if (start.starts_with('\x80'))
    return invalid("it is a pickle, not a .npy file");
  return invalid(kMagic.starts_with(start) ? "the file is truncated" : "it is not a .npy file");
}

} // namespace

absl::StatusOr<StoredArray> parseNpy(std::string_view start, int64_t fileSize) {
  if (!start.starts_with(kMagic))
    return explainOtherFile(start);
  const size_t lengthAt = kMagic.size() + kVersionBytes;
  if (start.size() < lengthAt + sizeof(uint32_t))
    return invalid("the file is truncated, within its header");
  const int version = static_cast<unsigned char>(start[kMagic.size()]);
  if (version < 1 || version > 3)
    return invalid(".npy format version ", version, " is not supported");

  const size_t lengthBytes = version == 1 ? sizeof(uint16_t) : sizeof(uint32_t);
  uint32_t length = 0;
  std::memcpy(&length, start.data() + lengthAt, lengthBytes);
  StoredArray array{.offset = static_cast<int64_t>(lengthAt + lengthBytes + length)};
  if (array.offset > fileSize)
    return invalid("the file is truncated, within its header");
  if (array.offset > std::ssize(start))
    return invalid("its header is too long, at ", length, " bytes");
  STREW_RETURN_IF_ERROR(parseDictionary(start.substr(lengthAt + lengthBytes, length), array));
  STREW_ASSIGN_OR_RETURN(const int64_t bytes, byteCount(array));
  if (bytes > fileSize - array.offset)
    return invalid("the file is truncated: it has ", fileSize - array.offset, " of ", bytes,
                   " bytes of data");
  return array;
}

abi::ElementType npyTypeFor(abi::ElementType type) {
  if (type.isComplex())
    return {Kind::Complex, std::max(type.bits, 64)};
  if (type.isReal())
    return type;
  if (type.bits == 1)
    return kBoolean;
  return {type.kind == Kind::Unsigned ? Kind::Unsigned : Kind::Integer,
          static_cast<int>(8 * type.bytes())};
}

std::string npyHeader(abi::ElementType type, ShapeRef shape) {
  constexpr size_t kAlignment = 64;
  const size_t prefixBytes = kMagic.size() + kVersionBytes + sizeof(uint16_t);
  // NumPy cannot load the `f1` that it saves.
  const std::string descr =
      type == abi::kF8E5M2
          ? "float8_e5m2"
          : absl::StrCat(type.bytes() == 1 ? "|" : "<",
                         std::ranges::find(kStoredTypes, type, &StoredType::type)->npyName);
  std::string text = absl::StrCat("{'descr': '", descr, "', 'fortran_order': False, 'shape': (",
                                  absl::StrJoin(shape, ", "), shape.size() == 1 ? "," : "", "), }");
  text.append(kAlignment - 1 - (prefixBytes + text.size()) % kAlignment, ' ');
  text += '\n';
  const std::string versionAndLength{1, 0, static_cast<char>(text.size() % 256),
                                     static_cast<char>(text.size() / 256)};
  return absl::StrCat(kMagic, versionAndLength, text);
}

} // namespace strew::run
