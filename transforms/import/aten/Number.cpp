#include "transforms/import/aten/Number.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

#include <cmath>
#include <cstdint>
#include <utility>

namespace mlir::strew::aten {

Type toStorage(Type dtype) {
  return dtype.isUnsignedInteger()
             ? IntegerType::get(dtype.getContext(), dtype.getIntOrFloatBitWidth())
             : dtype;
}

Type toOpMath(Type dtype) {
  bool isNarrow = isa<FloatType>(dtype) && dtype.getIntOrFloatBitWidth() < 32;
  return isNarrow ? Float32Type::get(dtype.getContext()) : dtype;
}

/// PyTorch rounds to a narrow float by way of f32.
static FloatAttr roundTo(Type type, double number) {
  return FloatAttr::get(type, type.isF64() ? number : static_cast<float>(number));
}

Number Number::constant(ImplicitLocOpBuilder &builder, Attribute number, Type dtype) {
  double real = 0, imaginary = 0;
  int64_t whole = 0;
  if (auto integer = dyn_cast<IntegerAttr>(number)) {
    whole = isa<BoolAttr>(integer) ? !integer.getValue().isZero()
                                   : integer.getValue().sextOrTrunc(64).getSExtValue();
    real = static_cast<double>(whole);
  } else {
    auto pair = dyn_cast<complex::NumberAttr>(number);
    real = (pair ? pair.getReal() : cast<FloatAttr>(number).getValue()).convertToDouble();
    imaginary = pair ? pair.getImag().convertToDouble() : 0;
    whole = std::abs(real) < 0x1p63 ? static_cast<int64_t>(real) : INT64_MIN;
  }
  if (auto type = dyn_cast<ComplexType>(dtype)) {
    Type part = type.getElementType();
    ArrayAttr parts = builder.getArrayAttr({roundTo(part, real), roundTo(part, imaginary)});
    return {builder, builder.create<complex::ConstantOp>(type, parts), dtype};
  }
  TypedAttr typed;
  if (isa<FloatType>(dtype))
    typed = roundTo(dtype, real);
  else if (dtype.isInteger(1))
    typed = builder.getBoolAttr(real != 0 || imaginary != 0);
  else
    typed = builder.getIntegerAttr(
        toStorage(dtype),
        APInt(64, whole).trunc(dtype.isIndex() ? 64 : dtype.getIntOrFloatBitWidth()));
  return {builder, builder.create<arith::ConstantOp>(typed), dtype};
}

Number Number::like(double number) const {
  return constant(*builder, builder->getF64FloatAttr(number), dtype);
}

static Number resizeFloat(const Number &x, Type dtype) {
  ImplicitLocOpBuilder &b = *x.builder;
  if (x.dtype.getIntOrFloatBitWidth() < dtype.getIntOrFloatBitWidth())
    return {b, b.create<arith::ExtFOp>(dtype, x.value), dtype};
  return {b, b.create<arith::TruncFOp>(dtype, x.value), dtype};
}

static Number resizeInteger(const Number &x, Type dtype) {
  ImplicitLocOpBuilder &b = *x.builder;
  unsigned from = x.dtype.getIntOrFloatBitWidth(), to = dtype.getIntOrFloatBitWidth();
  Value resized = x.value;
  if (from > to)
    resized = b.create<arith::TruncIOp>(toStorage(dtype), x.value);
  else if (from < to && x.isUnsigned())
    resized = b.create<arith::ExtUIOp>(toStorage(dtype), x.value);
  else if (from < to)
    resized = b.create<arith::ExtSIOp>(toStorage(dtype), x.value);
  return {b, resized, dtype};
}

/// A float that does not fit is undefined in LLVM. This gives what PyTorch does on x86: the least
/// i32 or i64, which then wraps into a narrower type.
static Number truncateFloat(const Number &x, Type dtype) {
  ImplicitLocOpBuilder &b = *x.builder;
  unsigned width = dtype.isUnsignedInteger() || dtype.isInteger(64) ? 64 : 32;
  Type word = b.getIntegerType(width);
  const double limit = std::ldexp(1, static_cast<int>(width) - 1);
  Number whole(b, b.create<arith::FPToSIOp>(word, x.value), word);
  whole = where(apply<math::AbsFOp>(x) < limit, whole, -limit);
  if (dtype.isUnsignedInteger(64))
    whole = where((x >= limit) & (x < 2 * limit),
                  whole.with(b.create<arith::FPToUIOp>(word, x.value)), whole);
  return whole.to(dtype);
}

Number Number::to(Type other) const {
  if (dtype == other)
    return *this;
  ImplicitLocOpBuilder &b = *builder;
  if (other.isInteger(1))
    return *this != 0;
  if (isComplex() || isa<ComplexType>(other)) {
    Type part = isComplex() ? cast<ComplexType>(dtype).getElementType() : dtype;
    Number real = isComplex() ? Number(b, b.create<complex::ReOp>(value), part) : *this;
    auto type = dyn_cast<ComplexType>(other);
    if (!type)
      return real.to(other);
    real = real.to(type.getElementType());
    Number imaginary =
        isComplex() ? Number(b, b.create<complex::ImOp>(value), part).to(real.dtype) : real.like(0);
    return {b, b.create<complex::CreateOp>(type, real.value, imaginary.value), other};
  }
  if (dtype.isIndex() || other.isIndex()) {
    Type word = b.getI64Type();
    if (dtype != word && other != word)
      return to(word).to(other);
    return {b, b.createOrFold<arith::IndexCastOp>(other, value), other};
  }
  Type single = b.getF32Type();
  if (dtype != single && other != single && (toOpMath(dtype) != dtype || toOpMath(other) != other))
    return to(single).to(other);
  if (isFloat())
    return isa<FloatType>(other) ? resizeFloat(*this, other) : truncateFloat(*this, other);
  if (!isa<FloatType>(other))
    return resizeInteger(*this, other);
  if (isUnsigned())
    return {b, b.create<arith::UIToFPOp>(other, value), other};
  return {b, b.create<arith::SIToFPOp>(other, value), other};
}

/// Gives a literal the type of the other number.
static void unify(Number &a, Number &b) {
  if (!a.value)
    a = b.like(a.literal);
  else if (!b.value)
    b = a.like(b.literal);
}

template <typename FloatOp, typename SignedOp, typename UnsignedOp = SignedOp,
          typename ComplexOp = FloatOp>
static Number applyByType(Number a, Number b) {
  unify(a, b);
  if (a.isComplex())
    return apply<ComplexOp>(a, b);
  if (a.isFloat())
    return apply<FloatOp>(a, b);
  return a.isUnsigned() ? apply<UnsignedOp>(a, b) : apply<SignedOp>(a, b);
}

Number operator-(Number a) {
  if (a.isComplex())
    return apply<complex::NegOp>(a);
  return a.isFloat() ? apply<arith::NegFOp>(a) : 0 - a;
}

Number operator+(Number a, Number b) {
  unify(a, b);
  // Models add an offset of 0 to positions, which would hide what they are.
  if (matchPattern(b.value, m_Zero()))
    return a;
  if (a.isBool())
    return a | b;
  return applyByType<arith::AddFOp, arith::AddIOp, arith::AddIOp, complex::AddOp>(a, b);
}

Number operator-(Number a, Number b) {
  return applyByType<arith::SubFOp, arith::SubIOp, arith::SubIOp, complex::SubOp>(a, b);
}

Number operator*(Number a, Number b) {
  unify(a, b);
  if (matchPattern(b.value, m_One()))
    return a;
  if (a.isBool())
    return a & b;
  return applyByType<arith::MulFOp, arith::MulIOp, arith::MulIOp, complex::MulOp>(a, b);
}

Number operator/(Number a, Number b) {
  return applyByType<arith::DivFOp, arith::DivSIOp, arith::DivUIOp, complex::DivOp>(a, b);
}

Number operator%(Number a, Number b) {
  return applyByType<arith::RemFOp, arith::RemSIOp, arith::RemUIOp>(a, b);
}

Number operator&(Number a, Number b) { return applyByType<arith::AndIOp, arith::AndIOp>(a, b); }
Number operator|(Number a, Number b) { return applyByType<arith::OrIOp, arith::OrIOp>(a, b); }
Number operator^(Number a, Number b) { return applyByType<arith::XOrIOp, arith::XOrIOp>(a, b); }
Number operator~(Number a) { return a ^ -1; }

using Floats = arith::CmpFPredicate;
using Integers = arith::CmpIPredicate;

static Number compareNumbers(Number a, Number b, Floats floats, Integers ifSigned,
                             Integers ifUnsigned) {
  unify(a, b);
  ImplicitLocOpBuilder &builder = *a.builder;
  Value answer;
  if (a.isComplex() && floats == Floats::OEQ)
    answer = builder.create<complex::EqualOp>(a.value, b.value);
  else if (a.isComplex() && floats == Floats::UNE)
    answer = builder.create<complex::NotEqualOp>(a.value, b.value);
  else if (a.isFloat())
    answer = builder.create<arith::CmpFOp>(floats, a.value, b.value);
  else
    answer =
        builder.create<arith::CmpIOp>(a.isUnsigned() ? ifUnsigned : ifSigned, a.value, b.value);
  return {builder, answer, builder.getI1Type()};
}

Number operator==(Number a, Number b) {
  return compareNumbers(a, b, Floats::OEQ, Integers::eq, Integers::eq);
}

Number operator!=(Number a, Number b) {
  return compareNumbers(a, b, Floats::UNE, Integers::ne, Integers::ne);
}

Number operator<(Number a, Number b) {
  return compareNumbers(a, b, Floats::OLT, Integers::slt, Integers::ult);
}

Number operator<=(Number a, Number b) {
  return compareNumbers(a, b, Floats::OLE, Integers::sle, Integers::ule);
}

Number where(Number condition, Number a, Number b) {
  unify(a, b);
  return a.with(a.builder->create<arith::SelectOp>(condition.value, a.value, b.value));
}

Number maximum(Number a, Number b) {
  return applyByType<arith::MaximumFOp, arith::MaxSIOp, arith::MaxUIOp>(a, b);
}

Number minimum(Number a, Number b) {
  return applyByType<arith::MinimumFOp, arith::MinSIOp, arith::MinUIOp>(a, b);
}

} // namespace mlir::strew::aten
