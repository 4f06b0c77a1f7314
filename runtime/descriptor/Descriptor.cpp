// The encoding is each field in order: numbers as variable-length integers, and lists after their
// length. A change to it needs a new `kVersion`, and may only append fields to a struct.

#include "runtime/descriptor/Descriptor.h"

#include <tuple>
#include <type_traits>

namespace strew::abi {
namespace {

template <typename T, typename U>
concept Is = std::is_same_v<std::remove_const_t<T>, U>;

// A structured binding must name every field, so a new field cannot be left out by accident.
#define STREW_FIELDS(Type, ...)                                                                    \
  auto fields(Is<Type> auto &value) {                                                              \
    auto &[__VA_ARGS__] = value;                                                                   \
    return std::tie(__VA_ARGS__);                                                                  \
  }

STREW_FIELDS(SubAxis, axis, stride, size)
STREW_FIELDS(Mesh, names, sizes)
STREW_FIELDS(Placement, axis, kind, combiner, dim, groups, groupSizes, unit, owner)
STREW_FIELDS(Sharding, placements)
STREW_FIELDS(Window, stride, extent)
STREW_FIELDS(Source, shape, origin)
STREW_FIELDS(Transfer, kind, axes, from, to, shape, sources, windows)
STREW_FIELDS(ElementType, kind, bits)
STREW_FIELDS(Tensor, name, type, localType, shape, sharding, strideOrder, alignment, alias, onHost,
             isSize, isLate, isOnlyMultiplied)
STREW_FIELDS(Entry, name, arguments, results)
STREW_FIELDS(Collective, transfer, type, overtakenBy)
STREW_FIELDS(Product, lhs, rhs, result, batchDimensions, accumulates, hasBias, allowsTf32,
             hasAddend, activation, hasFactor)
STREW_FIELDS(Routine::Operand, name, type, rank)
STREW_FIELDS(Routine::Option, name, numbers)
STREW_FIELDS(Routine, name, operands, options)
STREW_FIELDS(Constant, tensor, blob)
STREW_FIELDS(Kernel, name, blob)
STREW_FIELDS(Descriptor, target, cpuFeatures, mesh, entries, collectives, products, constants,
             externals, kernels, assertions, streamCount, eventCount, memoryLimits, routines)

#undef STREW_FIELDS

/// How many of a struct's fields a library of that version has. The rest keep their defaults.
template <typename T>
size_t storedFields(int64_t version) {
  if (std::is_same_v<T, Descriptor> && version < 3)
    return version == 1 ? 12 : 13;
  if ((std::is_same_v<T, Product> || std::is_same_v<T, Placement>) && version < 3)
    return 7;
  if (std::is_same_v<T, Product> && version < 4)
    return 9;
  if (std::is_same_v<T, Tensor> && version < 4)
    return version < 3 ? 10 : 11;
  return SIZE_MAX;
}

template <typename T>
concept List = requires(T list) { list.emplace_back(); } || std::is_same_v<T, std::string>;

constexpr unsigned kDigitBits = 7;
constexpr uint64_t kMoreDigits = 1U << kDigitBits;

template <typename T>
void write(std::string &bytes, const T &value) {
  if constexpr (std::is_scalar_v<T>) {
    auto number = static_cast<uint64_t>(value);
    for (; number >= kMoreDigits; number >>= kDigitBits)
      bytes.push_back(static_cast<char>(number | kMoreDigits));
    bytes.push_back(static_cast<char>(number));
  } else if constexpr (List<T>) {
    write(bytes, value.size());
    for (const auto &element : value)
      write(bytes, element);
  } else {
    std::apply([&](const auto &...field) { (write(bytes, field), ...); }, fields(value));
  }
}

bool readNumber(std::string_view &bytes, uint64_t &number) {
  number = 0;
  for (unsigned shift = 0; shift < 64 && !bytes.empty(); shift += kDigitBits) {
    const uint64_t digit = static_cast<unsigned char>(bytes.front());
    bytes.remove_prefix(1);
    number |= digit % kMoreDigits << shift;
    if (digit < kMoreDigits)
      return true;
  }
  return false;
}

template <typename T>
bool read(std::string_view &bytes, T &value, int64_t version) {
  if constexpr (std::is_scalar_v<T> || List<T>) {
    uint64_t number = 0;
    if (!readNumber(bytes, number))
      return false;
    if constexpr (std::is_scalar_v<T>) {
      value = static_cast<T>(number);
    } else {
      for (; number > 0; --number) {
        value.push_back({});
        if (!read(bytes, value.back(), version))
          return false;
      }
    }
    return true;
  } else {
    size_t position = 0;
    auto readField = [&](auto &field) {
      return position++ >= storedFields<T>(version) || read(bytes, field, version);
    };
    return std::apply([&](auto &...field) { return (readField(field) && ...); }, fields(value));
  }
}

} // namespace

std::string encode(const Descriptor &descriptor) {
  std::string bytes;
  write(bytes, descriptor);
  return bytes;
}

std::optional<Descriptor> decode(std::string_view bytes, int64_t version) {
  Descriptor descriptor;
  if (!read(bytes, descriptor, version) || !bytes.empty())
    return std::nullopt;
  return descriptor;
}

} // namespace strew::abi
