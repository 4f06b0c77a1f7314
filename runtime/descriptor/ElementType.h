#ifndef STREW_RUNTIME_DESCRIPTOR_ELEMENTTYPE_H
#define STREW_RUNTIME_DESCRIPTOR_ELEMENTTYPE_H

#include <bit>
#include <cstdint>
#include <string>

namespace strew::abi {

/// An integer lies in the low bits of its bytes. The runtime ignores the rest, and writes zeros.
struct ElementType {
  /// Libraries store these numbers, so new kinds go last.
  enum class Kind : uint8_t {
    Float,
    BFloat,
    Integer,
    Unsigned,
    Index,
    Complex,
    Float8E4M3FN,
    Float8E5M2
  };

  Kind kind = Kind::Float;
  /// Of both parts, for a complex number. An index has 64.
  int bits = 32;

  int64_t bytes() const { return std::bit_ceil(static_cast<unsigned>(bits + 7) / 8); }
  bool isFloat8() const { return kind == Kind::Float8E4M3FN || kind == Kind::Float8E5M2; }
  bool isReal() const { return kind == Kind::Float || kind == Kind::BFloat || isFloat8(); }
  bool isComplex() const { return kind == Kind::Complex; }
  bool isInteger() const { return !isReal() && !isComplex(); }
  /// Whether it is an 8-bit float, f16, bf16, f32, f64, an integer of 1 to 64 bits, or complex of
  /// f16, f32 or f64.
  bool isSupported() const;
  bool operator==(const ElementType &) const = default;
};

inline constexpr ElementType kF8E4M3FN{ElementType::Kind::Float8E4M3FN, 8};
inline constexpr ElementType kF8E5M2{ElementType::Kind::Float8E5M2, 8};
inline constexpr ElementType kF16{ElementType::Kind::Float, 16};
inline constexpr ElementType kBF16{ElementType::Kind::BFloat, 16};
inline constexpr ElementType kF32{ElementType::Kind::Float, 32};
inline constexpr ElementType kF64{ElementType::Kind::Float, 64};
inline constexpr ElementType kI1{ElementType::Kind::Integer, 1};
inline constexpr ElementType kI8{ElementType::Kind::Integer, 8};
inline constexpr ElementType kI16{ElementType::Kind::Integer, 16};
inline constexpr ElementType kI32{ElementType::Kind::Integer, 32};
inline constexpr ElementType kI64{ElementType::Kind::Integer, 64};
inline constexpr ElementType kIndex{ElementType::Kind::Index, 64};
inline constexpr ElementType kComplex64{ElementType::Kind::Complex, 64};
inline constexpr ElementType kComplex128{ElementType::Kind::Complex, 128};

/// As MLIR spells it.
std::string toString(ElementType type);

} // namespace strew::abi

#endif // STREW_RUNTIME_DESCRIPTOR_ELEMENTTYPE_H
