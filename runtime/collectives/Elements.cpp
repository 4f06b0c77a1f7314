#include "runtime/collectives/Elements.h"

#include "runtime/collectives/Vectorized.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

namespace strew::runtime {
namespace {

using abi::ElementType;

/// Few enough numbers to stay in the first-level cache.
constexpr int64_t kChunk = 512;

template <typename Number>
constexpr bool kIsComplex = !std::is_arithmetic_v<Number>;

/// Room for a chunk that, unlike an array of std::complex, is not zeroed first.
template <typename Number>
union Chunk {
  Chunk() {}
  Number numbers[kChunk];
};

struct BFloat {
  uint16_t bits;

  explicit BFloat(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const uint32_t toNearestEven = word + 0x7fff + (word >> 16 & 1);
    bits = (std::isnan(value) ? word | 0x400000 : toNearestEven) >> 16;
  }
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

/// One of the two 8-bit floats. The codes of its magnitudes rise with their values.
class Float8Format {
public:
  static const Float8Format &of(ElementType type) {
    static const Float8Format kE4M3FN(3, 7, 0x7f, 0x7f), kE5M2(2, 15, 0x7c, 0x7e);
    return type == abi::kF8E5M2 ? kE5M2 : kE4M3FN;
  }

  float decode(uint8_t bits) const { return values[bits]; }
  /// Infinity, if it has that.
  float greatest() const { return values[overflow == nan ? overflow - 1 : overflow]; }

  /// To nearest, and ties to even.
  uint8_t encode(double value) const {
    const double size = std::min(std::abs(value), 0x1p20);
    int code = nan;
    if (!std::isnan(value)) {
      const int exponent = std::max(std::ilogb(std::max(size, 0x1p-20)), 1 - bias);
      const auto steps = static_cast<int>(std::lrint(std::ldexp(size, fraction - exponent)));
      code = std::min(((exponent + bias - 1) << fraction) + steps, overflow);
    }
    return code | (std::signbit(value) ? kSign : 0);
  }

private:
  static constexpr int kSign = 0x80;

  Float8Format(int fraction, int bias, int overflow, int nan)
      : fraction(fraction), bias(bias), overflow(overflow), nan(nan) {
    for (int code = 0; code < kSign; ++code) {
      const int exponent = std::max(code >> fraction, 1);
      const auto steps = static_cast<float>(code - ((exponent - 1) << fraction));
      if (code < overflow)
        values[code] = std::ldexp(steps, exponent - bias - fraction);
      else
        values[code] = code == overflow && overflow != nan ? INFINITY : NAN;
      values[code | kSign] = -values[code];
    }
  }

  int fraction;
  int bias;
  /// The code after that of the largest number.
  int overflow;
  int nan;
  std::array<float, 256> values{};
};

template <typename Part>
struct Pair {
  Part real;
  Part imaginary;
};

template <typename From, typename To, typename Convert>
void convertEach(const From *from, int64_t fromStride, To *to, int64_t toStride, int64_t count,
                 Convert convert) {
  if constexpr (std::is_same_v<From, To>) {
    if (fromStride == 1 && toStride == 1)
      return static_cast<void>(std::copy_n(from, count, to));
  } else if constexpr (sizeof(From) == 2 || sizeof(To) == 2) {
    // Without F16C, each conversion of an f16 is a library call.
    if (fromStride == 1 && toStride == 1)
      return vectorized([=] {
        for (int64_t i = 0; i < count; ++i)
          to[i] = convert(from[i]);
      });
  }
  for (int64_t i = 0; i < count; ++i)
    to[i * toStride] = convert(from[i * fromStride]);
}

template <typename Stored, typename Number, typename Convert>
void read(Row row, int64_t count, Number *numbers, Convert convert) {
  convertEach(reinterpret_cast<const Stored *>(row.data), row.stride, numbers, 1, count, convert);
}

template <typename Stored, typename Number, typename Convert>
void write(const Number *numbers, int64_t count, Row row, Convert convert) {
  convertEach(numbers, 1, reinterpret_cast<Stored *>(row.data), row.stride, count, convert);
}

template <typename Function>
void withUnsignedOf(int64_t bytes, Function function) {
  switch (bytes) {
  case 1:
    return function(uint8_t{});
  case 2:
    return function(uint16_t{});
  case 4:
    return function(uint32_t{});
  default:
    return function(uint64_t{});
  }
}

template <typename Function>
void withRealOf(int bits, Function function) {
  if (bits == 16)
    function(_Float16{});
  else if (bits == 32)
    function(float{});
  else
    function(double{});
}

/// a * b, wrapping for integers and without C's recovery of complex infinities.
template <typename Number>
Number times(Number a, Number b) {
  if constexpr (std::is_integral_v<Number>)
    return static_cast<Number>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
  else if constexpr (std::is_floating_point_v<Number>)
    return a * b;
  else
    return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

/// a + b, wrapping for integers.
template <typename Number>
Number plus(Number a, Number b) {
  if constexpr (std::is_integral_v<Number>)
    return static_cast<Number>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
  else
    return a + b;
}

template <typename Number>
Number maximum(Number a, Number b) {
  if constexpr (std::is_floating_point_v<Number>)
    return std::isnan(b) || a < b || (a == b && std::signbit(a)) ? b : a;
  else
    return std::max(a, b);
}

template <typename Number>
Number minimum(Number a, Number b) {
  if constexpr (std::is_floating_point_v<Number>)
    return std::isnan(b) || b < a || (a == b && std::signbit(b)) ? b : a;
  else
    return std::min(a, b);
}

template <typename Number>
void combine(Combiner combiner, const Number *a, const Number *b, int64_t count, Number *result) {
  auto apply = [&](auto operation) {
    vectorized([=] {
      for (int64_t i = 0; i < count; ++i)
        result[i] = operation(a[i], b[i]);
    });
  };
  if (combiner == Combiner::Sum)
    return apply([](Number x, Number y) { return plus(x, y); });
  if (combiner == Combiner::Prod)
    return apply([](Number x, Number y) { return times(x, y); });
  if constexpr (!kIsComplex<Number>) {
    if (combiner == Combiner::Max)
      return apply([](Number x, Number y) { return maximum(x, y); });
    apply([](Number x, Number y) { return minimum(x, y); });
  }
}

Row advanced(Row row, ElementType type, int64_t count) {
  return {row.data + count * row.stride * type.bytes(), row.stride};
}

/// The row as numbers: in place if it already is that, else in `room`.
template <typename Number>
const Number *view(ElementType type, Row row, int64_t count, Number *room) {
  if (row.stride == 1 && type.bits == 8 * sizeof(Number))
    return reinterpret_cast<const Number *>(row.data);
  loadRow(type, row, count, room);
  return room;
}

} // namespace

template <typename Number>
void loadRow(ElementType type, Row row, int64_t count, Number *numbers) {
  if (type.isInteger()) {
    const int spare = 64 - type.bits;
    return withUnsignedOf(type.bytes(), [&]<typename Stored>(Stored) {
      if (type.kind == ElementType::Kind::Unsigned)
        read<Stored>(row, count, numbers, [=](uint64_t x) { return Number(x << spare >> spare); });
      else
        read<Stored>(row, count, numbers,
                     [=](uint64_t x) { return Number(static_cast<int64_t>(x << spare) >> spare); });
    });
  }
  if constexpr (!std::is_integral_v<Number>) {
    using Part = decltype(std::real(Number{}));
    if (type.isFloat8())
      return read<uint8_t>(row, count, numbers, [&format = Float8Format::of(type)](uint8_t x) {
        return Number(format.decode(x));
      });
    if (type.kind == ElementType::Kind::BFloat)
      return read<BFloat>(row, count, numbers, [](BFloat x) { return Number(float(x)); });
    if (type.isReal())
      return withRealOf(type.bits, [&]<typename Stored>(Stored) {
        read<Stored>(row, count, numbers, [](Stored x) { return Number(Part(x)); });
      });
    if constexpr (kIsComplex<Number>)
      withRealOf(type.bits / 2, [&]<typename Stored>(Stored) {
        read<Pair<Stored>>(row, count, numbers,
                           [](Pair<Stored> x) { return Number(Part(x.real), Part(x.imaginary)); });
      });
  }
}

template <typename Number>
void storeRow(ElementType type, const Number *numbers, int64_t count, Row row) {
  if constexpr (std::is_integral_v<Number>) {
    const uint64_t mask = ~uint64_t{0} >> (64 - type.bits);
    withUnsignedOf(type.bytes(), [&]<typename Stored>(Stored) {
      write<Stored>(numbers, count, row, [=](uint64_t x) { return Stored(x & mask); });
    });
  } else if constexpr (kIsComplex<Number>) {
    withRealOf(type.bits / 2, [&]<typename Stored>(Stored) {
      write<Pair<Stored>>(numbers, count, row, [](Number x) {
        return Pair<Stored>{Stored(x.real()), Stored(x.imag())};
      });
    });
  } else if (type.isFloat8()) {
    write<uint8_t>(numbers, count, row,
                   [&format = Float8Format::of(type)](Number x) { return format.encode(x); });
  } else if (type.kind == ElementType::Kind::BFloat) {
    write<BFloat>(numbers, count, row, [](Number x) { return BFloat(float(x)); });
  } else {
    withRealOf(type.bits, [&]<typename Stored>(Stored) {
      write<Stored>(numbers, count, row, [](Number x) { return Stored(x); });
    });
  }
}

#define STREW_INSTANTIATE(Number)                                                                  \
  template void loadRow(ElementType, Row, int64_t, Number *);                                      \
  template void storeRow(ElementType, const Number *, int64_t, Row);
STREW_INSTANTIATE(int64_t)
STREW_INSTANTIATE(float)
STREW_INSTANTIATE(double)
STREW_INSTANTIATE(std::complex<float>)
STREW_INSTANTIATE(std::complex<double>)
#undef STREW_INSTANTIATE

void copyRow(int64_t elementBytes, Row from, Row to, int64_t count) {
  if (from.stride == 1 && to.stride == 1) {
    std::memcpy(to.data, from.data, count * elementBytes);
    return;
  }
  auto copy = [&]<typename Word>(Word) {
    for (int64_t i = 0; i < count; ++i)
      std::memcpy(to.data + i * to.stride * sizeof(Word),
                  from.data + i * from.stride * sizeof(Word), sizeof(Word));
  };
  if (elementBytes == sizeof(Pair<double>))
    copy(Pair<double>{});
  else
    withUnsignedOf(elementBytes, copy);
}

void convertRow(ElementType fromType, Row from, ElementType toType, Row to, int64_t count) {
  if (fromType == toType)
    return copyRow(toType.bytes(), from, to, count);
  withNumberFor(fromType, [&]<typename Number>(Number) {
    Chunk<Number> chunk;
    for (int64_t done = 0; done < count; done += kChunk) {
      const int64_t size = std::min(kChunk, count - done);
      loadRow(fromType, advanced(from, fromType, done), size, chunk.numbers);
      storeRow(toType, chunk.numbers, size, advanced(to, toType, done));
    }
  });
}

void combineRows(ElementType type, Combiner combiner, std::span<const Row> sources,
                 std::span<const Row> targets, int64_t count) {
  if (type.kind == ElementType::Kind::Unsigned)
    type.kind = ElementType::Kind::Integer;
  withNumberFor(type, [&]<typename Number>(Number) {
    // The totals take turns, since a loop whose output is an input is not vectorised.
    std::array<Chunk<Number>, 2> totals;
    Chunk<Number> term;
    for (int64_t done = 0; done < count; done += kChunk) {
      const int64_t size = std::min(kChunk, count - done);
      const Number *total = view(type, advanced(sources[0], type, done), size, totals[0].numbers);
      if (sources.size() == 1)
        total = static_cast<Number *>(std::memmove(term.numbers, total, size * sizeof(Number)));
      for (size_t next = 1; next < sources.size(); ++next) {
        combine(combiner, total,
                view(type, advanced(sources[next], type, done), size, term.numbers), size,
                totals[next % 2].numbers);
        total = totals[next % 2].numbers;
      }
      for (Row target : targets)
        storeRow(type, total, size, advanced(target, type, done));
    }
  });
}

void fillWithIdentity(ElementType type, Combiner combiner, Row row, int64_t count) {
  withNumberFor(type, [&]<typename Number>(Number) {
    Number identity = combiner == Combiner::Prod ? Number(1) : -Number(0);
    if constexpr (!kIsComplex<Number>) {
      Number lowest{};
      if constexpr (std::is_integral_v<Number>)
        lowest = std::numeric_limits<int64_t>::min() >> (64 - type.bits);
      else if (type.isFloat8())
        lowest = -Float8Format::of(type).greatest();
      else
        lowest = -std::numeric_limits<Number>::infinity();
      if (combiner == Combiner::Max)
        identity = lowest;
      else if (combiner == Combiner::Min)
        identity = std::is_integral_v<Number> ? -(lowest + 1) : -lowest;
    }
    Pair<double> element{};
    const Row repeated{reinterpret_cast<std::byte *>(&element), 0};
    storeRow(type, &identity, 1, repeated);
    copyRow(type.bytes(), repeated, row, count);
  });
}

} // namespace strew::runtime
