// The encoding is each field in order: numbers as variable-length integers, and lists after their
// length. A change to it needs a new `kVersion`.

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
STREW_FIELDS(Placement, axis, kind, combiner, dim, groups, groupSizes, unit)
STREW_FIELDS(Sharding, placements)
STREW_FIELDS(Window, stride, extent)
STREW_FIELDS(Source, shape, origin)
STREW_FIELDS(Transfer, kind, axes, from, to, shape, sources, windows)
STREW_FIELDS(ElementType, kind, bits)
STREW_FIELDS(Tensor, name, type, localType, shape, sharding, strideOrder, alignment, alias, onHost,
             isSize)
STREW_FIELDS(Entry, name, arguments, results)
STREW_FIELDS(Collective, transfer, type, overtakenBy)
STREW_FIELDS(Product, lhs, rhs, result, batchDimensions, accumulates, hasBias, allowsTf32)
STREW_FIELDS(Constant, tensor, blob)
STREW_FIELDS(Kernel, name, blob)
STREW_FIELDS(Descriptor, target, cpuFeatures, mesh, entries, collectives, products, constants,
             externals, kernels, assertions, streamCount, eventCount, memoryLimits)

#undef STREW_FIELDS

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
bool read(std::string_view &bytes, T &value) {
  if constexpr (std::is_scalar_v<T> || List<T>) {
    uint64_t number = 0;
    if (!readNumber(bytes, number))
      return false;
    if constexpr (std::is_scalar_v<T>) {
      value = static_cast<T>(number);
    } else {
      for (; number > 0; --number) {
        value.push_back({});
        if (!read(bytes, value.back()))
          return false;
      }
    }
    return true;
  } else {
    return std::apply([&](auto &...field) { return (read(bytes, field) && ...); }, fields(value));
  }
}

} // namespace

std::string encode(const Descriptor &descriptor) {
  std::string bytes;
  write(bytes, descriptor);
  return bytes;
}

std::optional<Descriptor> decode(std::string bytes, int64_t version) {
  // Version 1 ends before the memory limits.
  if (version == 1)
    write(bytes, Descriptor().memoryLimits);
  std::string_view rest = bytes;
  Descriptor descriptor;
  if (!read(rest, descriptor) || !rest.empty())
    return std::nullopt;
  return descriptor;
}

} // namespace strew::abi
