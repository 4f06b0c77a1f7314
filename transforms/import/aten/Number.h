// Scalar arithmetic with PyTorch's types. `1 / (1 + apply<math::ExpOp>(-x))` builds the ops of a
// sigmoid in the type of `x`, and `x < y` compares as that type does.

#ifndef STREW_TRANSFORMS_IMPORT_ATEN_NUMBER_H
#define STREW_TRANSFORMS_IMPORT_ATEN_NUMBER_H

#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinTypes.h"

namespace mlir::strew::aten {

/// How elements of `dtype` are held, since arith has no unsigned types.
Type toStorage(Type dtype);

/// The type in which PyTorch does the arithmetic of `dtype`: f32 for narrower floats.
Type toOpMath(Type dtype);

class Number {
public:
  Number(ImplicitLocOpBuilder &builder, Value value, Type dtype)
      : builder(&builder), value(value), dtype(dtype) {}
  /// A literal, which takes the type of the number that it meets.
  Number(double literal) : literal(literal) {}

  /// An integer, float or complex attribute, converted to `dtype`.
  static Number constant(ImplicitLocOpBuilder &builder, Attribute number, Type dtype);

  Number like(double number) const;
  Number with(Value other) const { return {*builder, other, dtype}; }
  /// As `Tensor.to`.
  Number to(Type other) const;

  bool isFloat() const { return isa<FloatType>(dtype); }
  bool isComplex() const { return isa<ComplexType>(dtype); }
  bool isBool() const { return dtype.isInteger(1); }
  bool isUnsigned() const { return isBool() || dtype.isUnsignedInteger(); }

  ImplicitLocOpBuilder *builder = nullptr;
  Value value;
  Type dtype;
  double literal = 0;
};

template <typename Op, typename... Numbers>
Number apply(const Number &first, const Numbers &...rest) {
  return first.with(first.builder->create<Op>(first.value, rest.value...));
}

Number operator-(Number a);
/// Of booleans, the sum is `|` and the product `&`.
Number operator+(Number a, Number b);
Number operator-(Number a, Number b);
Number operator*(Number a, Number b);
/// As in C, these two round a quotient of integers to zero.
Number operator/(Number a, Number b);
Number operator%(Number a, Number b);

Number operator&(Number a, Number b);
Number operator|(Number a, Number b);
Number operator^(Number a, Number b);
Number operator~(Number a);

Number operator==(Number a, Number b);
Number operator!=(Number a, Number b);
Number operator<(Number a, Number b);
Number operator<=(Number a, Number b);
inline Number operator>(Number a, Number b) { return b < a; }
inline Number operator>=(Number a, Number b) { return b <= a; }

Number where(Number condition, Number a, Number b);
/// These two keep NaN.
Number maximum(Number a, Number b);
Number minimum(Number a, Number b);

} // namespace mlir::strew::aten

#endif // STREW_TRANSFORMS_IMPORT_ATEN_NUMBER_H
