// Each elementwise op becomes one linalg.generic, which broadcasts, promotes and rounds.

#include "dialect/Dialect.h"
#include "transforms/import/aten/Node.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/STLExtras.h"

#include <cmath>
#include <limits>
#include <numbers>
#include <optional>

namespace mlir::strew::aten {

namespace {

/// The arguments at one position of the result.
struct Operands {
  Number as(size_t position, Type dtype) const {
    const Argument &given = node[position];
    return given.isTensor() ? Number(node, elements[position], given.dtype).to(dtype)
                            : node.scalar(given, dtype);
  }

  /// Promoted. One op on narrow floats rounds as it would by way of f32, and a partial sum can pass
  /// it, so these are for results of one op.
  Number operator[](size_t position) const { return as(position, common); }
  /// Promoted, and then in f32 if that is wider.
  Number wide(size_t position) const { return as(position, common).to(toOpMath(common)); }
  /// As PyTorch takes a factor or a divisor: a scalar is not rounded to the narrow type first.
  Number unrounded(size_t position) const {
    return isScalar(position) ? as(position, toOpMath(common)) : wide(position);
  }

  bool isScalar(size_t position) const {
    return !node[position].isTensor() || node[position].rank() == 0;
  }

  std::optional<double> constant(size_t position) const {
    if (auto real = dyn_cast_if_present<FloatAttr>(node[position].constant))
      return real.getValueAsDouble();
    if (isa_and_present<IntegerAttr>(node[position].constant))
      return static_cast<double>(node[position].integer());
    return std::nullopt;
  }

  bool isRoundedByPromotion(size_t position) const {
    if (toOpMath(common) == common || !isScalar(position) || node[position].dtype == common)
      return false;
    std::optional<double> number = constant(position);
    return !number || FloatAttr::get(common, *number).getValueAsDouble() != *number;
  }

  StringRef word(size_t position) const {
    auto text = dyn_cast_if_present<StringAttr>(node[position].constant);
    return text ? text.getValue() : "";
  }

  Node &node;
  Type common;
  /// By the position of the argument.
  Values elements;
};

using Formula = Number (*)(const Operands &);

constexpr double kInfinity = std::numeric_limits<double>::infinity();

} // namespace

static Values lowerElementwise(Node &node, Formula formula, size_t count) {
  auto named = node.op->getAttrOfType<TypeAttr>("dtype");
  Operands operands{node, named ? named.getValue() : node.dtype(), Values(count)};
  SmallVector<Read> reads;
  SmallVector<size_t> positions;
  for (size_t position : llvm::seq(count)) {
    if (!node[position].isTensor())
      continue;
    reads.push_back(node.broadcast(node[position].value, node.sizes(), node.loops(node.rank())));
    positions.push_back(position);
  }
  Value result = node.map(node.sizes(), node.element(), reads, [&](ValueRange elements) {
    for (auto [position, element] : llvm::zip(positions, elements))
      operands.elements[position] = element;
    return formula(operands).to(node.dtype()).value;
  });
  auto generic = result.getDefiningOp<linalg::GenericOp>();
  auto same = dyn_cast<BlockArgument>(generic.getBody()->back().getOperand(0));
  if (!same || same.getOwner() != generic.getBody() ||
      reads[same.getArgNumber()].tensor.getType() != result.getType())
    return {result};
  generic.erase();
  return {reads[same.getArgNumber()].tensor};
}

static Number isNan(const Number &x) {
  return x != x; // NOLINT(misc-redundant-expression): only NaN differs from itself.
}

static Number magnitude(const Number &x) {
  if (x.isComplex())
    return {*x.builder, x.builder->create<complex::AbsOp>(x.value),
            cast<ComplexType>(x.dtype).getElementType()};
  if (x.isUnsigned())
    return x;
  return x.isFloat() ? apply<math::AbsFOp>(x) : maximum(x, -x);
}

/// PyTorch refuses to divide an integer by zero.
static Number checkDivisor(const Number &divisor) {
  if (divisor.isFloat() || matchPattern(divisor.value, m_NonZero()))
    return divisor;
  Number isZero = (divisor == 0).to(divisor.builder->getIndexType());
  Number zero = isZero.with(divisor.builder->create<CheckedIndexOp>(
      isZero.value, isZero.like(1).value, "an integer is divided by zero"));
  return divisor + zero.to(divisor.dtype);
}

/// Whether rounding the quotient to zero and rounding it down differ.
static Number hasOtherSign(const Number &rest, const Number &divisor) {
  return (rest != 0) & ((rest < 0) ^ (divisor < 0));
}

/// For floats as in Python, where it agrees with the remainder: 1 // 0.1 is 9.
static Number floorDivide(const Operands &x) {
  Number a = x.wide(0), b = checkDivisor(x.unrounded(1)), rest = a % b;
  Number step = hasOtherSign(rest, b).to(a.dtype);
  if (!a.isFloat())
    return a / b - step;
  Number quotient = (a - rest) / b - step;
  Number down = apply<math::FloorOp>(quotient);
  Number nearest = where(quotient - down > 0.5, down + 1, down);
  Number plain = a / b;
  return where(b == 0, plain,
               where(quotient == 0, apply<math::CopySignOp>(a.like(0), plain), nearest));
}

static Number divideAs(const Operands &x) {
  if (x.word(2) == "floor")
    return floorDivide(x);
  Number quotient = x.isRoundedByPromotion(1) ? x.wide(0) / x.unrounded(1)
                    : x.word(2) == "trunc"    ? x[0] / checkDivisor(x[1])
                                              : x[0] / x[1];
  return x.word(2) == "trunc" && quotient.isFloat() ? apply<math::TruncOp>(quotient) : quotient;
}

static Number power(const Operands &x) {
  Number base = x.wide(0);
  std::optional<double> known = x.constant(1);
  if (known == 1)
    return base;
  if (known == 2)
    return base * base;
  if (known == 3)
    return base * base * base;
  if (!base.isFloat()) {
    // Where the result wraps, it does so alike in a wider type, in which no operand is negative.
    Type word = base.isUnsigned() ? x.node.getI64Type() : base.dtype;
    Number whole = apply<math::IPowIOp>(base.to(word), x[1].to(word));
    return where((base == 0) & (x[1] < 0), 0, whole);
  }
  // Roots differ from powers at -0 and -infinity, and PyTorch does not take them in f16.
  if (known == 0.5 && !x.common.isF16())
    return apply<math::SqrtOp>(base);
  if (known == -0.5 && !x.common.isF16())
    return apply<math::RsqrtOp>(base);
  if (known == -1)
    return 1 / base;
  if (known == -2)
    return 1 / (base * base);
  return apply<math::PowFOp>(base, x.wide(1));
}

static Number hypotenuse(const Operands &x) {
  Number a = magnitude(x.wide(0)), b = magnitude(x.wide(1));
  Number longer = maximum(a, b), ratio = minimum(a, b) / longer;
  Number length = where(longer == 0, 0, longer * apply<math::SqrtOp>(1 + ratio * ratio));
  return where((a == kInfinity) | (b == kInfinity), kInfinity, length);
}

static Number gelu(const Operands &operands) {
  using namespace std::numbers;
  Number x = operands.wide(0);
  if (operands.word(1) != "tanh")
    return 0.5 * x * (1 + apply<math::ErfOp>(x * (sqrt2 / 2)));
  return 0.5 * x * (1 + apply<math::TanhOp>(sqrt2 * inv_sqrtpi * (x + 0.044715 * (x * x * x))));
}

static Number clampBetween(const Operands &x) {
  Number raised = x.node[1].isNone() ? x[0] : maximum(x[0], x[1]);
  return x.node[2].isNone() ? raised : minimum(raised, x[2]);
}

static Number signBit(const Operands &operands) {
  Number x = operands.wide(0);
  return (x.isFloat() ? apply<math::CopySignOp>(x.like(1), x) : x) < 0;
}

/// An amount that is negative or too large shifts all bits out.
static Number shiftBits(const Operands &x, bool isLeft) {
  Number a = x[0], amount = x[1];
  const double width = a.dtype.isInteger() ? a.dtype.getIntOrFloatBitWidth() : 1;
  Number isValid = (amount >= 0) & (amount < width);
  if (isLeft)
    return where(isValid, apply<arith::ShLIOp>(a, amount), 0);
  if (a.isUnsigned())
    return where(isValid, apply<arith::ShRUIOp>(a, amount), 0);
  return apply<arith::ShRSIOp>(a, where(isValid, amount, width - 1));
}

template <typename Op>
static Number ofFloat(const Operands &x) {
  return apply<Op>(x.wide(0));
}

template <typename Op>
static Number ofTwoFloats(const Operands &x) {
  return apply<Op>(x.wide(0), x.wide(1));
}

template <typename Op>
static Number toWhole(const Operands &x) {
  return isa<FloatType>(x.common) ? ofFloat<Op>(x) : x[0];
}

void addElementwise(Lowerings &table) {
  using X = const Operands &;
  auto define = [&](StringRef name, StringRef signature, Formula formula) {
    const size_t count = signature.size() - signature.count('?');
    table[name] = {signature, [=](Node &node) { return lowerElementwise(node, formula, count); }};
  };

  define("acos", "t", ofFloat<math::AcosOp>);
  define("acosh", "t", ofFloat<math::AcoshOp>);
  define("asin", "t", ofFloat<math::AsinOp>);
  define("asinh", "t", ofFloat<math::AsinhOp>);
  define("atan", "t", ofFloat<math::AtanOp>);
  define("atanh", "t", ofFloat<math::AtanhOp>);
  define("cos", "t", ofFloat<math::CosOp>);
  define("cosh", "t", ofFloat<math::CoshOp>);
  define("erf", "t", ofFloat<math::ErfOp>);
  define("erfc", "t", ofFloat<math::ErfcOp>);
  define("exp", "t", ofFloat<math::ExpOp>);
  define("exp2", "t", ofFloat<math::Exp2Op>);
  define("expm1", "t", ofFloat<math::ExpM1Op>);
  define("log", "t", ofFloat<math::LogOp>);
  define("log10", "t", ofFloat<math::Log10Op>);
  define("log1p", "t", ofFloat<math::Log1pOp>);
  define("log2", "t", ofFloat<math::Log2Op>);
  define("rsqrt", "t", ofFloat<math::RsqrtOp>);
  define("sin", "t", ofFloat<math::SinOp>);
  define("sinh", "t", ofFloat<math::SinhOp>);
  define("sqrt", "t", ofFloat<math::SqrtOp>);
  define("tan", "t", ofFloat<math::TanOp>);
  define("tanh", "t", ofFloat<math::TanhOp>);
  define("atan2", "xx", ofTwoFloats<math::Atan2Op>);
  define("copysign", "xx", ofTwoFloats<math::CopySignOp>);
  define("hypot", "xx", hypotenuse);
  define("pow", "xx", power);

  define("ceil", "t", toWhole<math::CeilOp>);
  define("floor", "t", toWhole<math::FloorOp>);
  define("round", "t", toWhole<math::RoundEvenOp>);
  define("trunc", "t", toWhole<math::TruncOp>);

  define("gelu", "tw?", gelu);
  define("relu", "t", [](X x) { return where(x[0] < 0, 0, x[0]); });
  define("sigmoid", "t", [](X x) { return 1 / (1 + apply<math::ExpOp>(-x.wide(0))); });
  define("silu", "t", [](X x) { return x.wide(0) / (1 + apply<math::ExpOp>(-x.wide(0))); });

  define("_to_copy", "t", [](X x) { return x[0]; });
  define("copy", "tx", [](X x) { return x[1]; });
  define("abs", "t", [](X x) { return magnitude(x.as(0, x.node[0].dtype)); });
  define("neg", "t", [](X x) { return -x[0]; });
  define("reciprocal", "t", [](X x) { return 1 / x[0]; });
  define("sign", "t", [](X x) {
    return x[0].isBool() ? x[0] : (x[0] > 0).to(x.common) - (x[0] < 0).to(x.common);
  });
  define("_conj_physical", "t",
         [](X x) { return x[0].isComplex() ? apply<complex::ConjOp>(x[0]) : x[0]; });
  define("complex", "tt", [](X x) {
    Value parts[] = {x.elements[0], x.elements[1]};
    return Number(x.node, x.node.create<complex::CreateOp>(TypeRange(x.common), parts), x.common);
  });

  define("add", "xxs?", [](X x) {
    return x.node[2].isNone() || x.constant(2) == 1 ? x[0] + x[1]
                                                    : x.wide(0) + x.wide(1) * x.wide(2);
  });
  define("sub", "xxs?", [](X x) {
    return x.node[2].isNone() || x.constant(2) == 1 ? x[0] - x[1]
                                                    : x.wide(0) - x.wide(1) * x.wide(2);
  });
  define("mul", "xx",
         [](X x) { return x.isRoundedByPromotion(1) ? x.wide(0) * x.unrounded(1) : x[0] * x[1]; });
  define("div", "xxw?", divideAs);
  define("floor_divide", "xx", floorDivide);
  define("fmod", "xx", [](X x) { return x.wide(0) % checkDivisor(x.wide(1)); });
  define("remainder", "xx", [](X x) {
    Number divisor = checkDivisor(x.wide(1)), rest = x.wide(0) % divisor;
    return where(hasOtherSign(rest, divisor), rest + divisor, rest);
  });

  define("clamp", "tx?x?", clampBetween);
  define("maximum", "xx", [](X x) { return maximum(x[0], x[1]); });
  define("minimum", "xx", [](X x) { return minimum(x[0], x[1]); });
  define("fmax", "xx", [](X x) { return where((x[0] < x[1]) | isNan(x[0]), x[1], x[0]); });
  define("fmin", "xx", [](X x) { return where((x[0] > x[1]) | isNan(x[0]), x[1], x[0]); });
  define("where", "txx", [](X x) { return where(x.as(0, x.node.getI1Type()), x[1], x[2]); });

  define("eq", "xx", [](X x) { return x[0] == x[1]; });
  define("ne", "xx", [](X x) { return x[0] != x[1]; });
  define("lt", "xx", [](X x) { return x[0] < x[1]; });
  define("le", "xx", [](X x) { return x[0] <= x[1]; });
  define("gt", "xx", [](X x) { return x[0] > x[1]; });
  define("ge", "xx", [](X x) { return x[0] >= x[1]; });
  define("isnan", "t", [](X x) { return isNan(x[0]); });
  define("signbit", "t", signBit);

  define("logical_and", "tt", [](X x) { return x[0] & x[1]; });
  define("logical_or", "tt", [](X x) { return x[0] | x[1]; });
  define("logical_xor", "tt", [](X x) { return x[0] ^ x[1]; });
  define("logical_not", "t", [](X x) { return ~x[0]; });
  define("bitwise_and", "xx", [](X x) { return x[0] & x[1]; });
  define("bitwise_or", "xx", [](X x) { return x[0] | x[1]; });
  define("bitwise_xor", "xx", [](X x) { return x[0] ^ x[1]; });
  define("bitwise_not", "t", [](X x) { return ~x[0]; });
  define("bitwise_left_shift", "xx", [](X x) { return shiftBits(x, /*isLeft=*/true); });
  define("bitwise_right_shift", "xx", [](X x) { return shiftBits(x, /*isLeft=*/false); });
}

} // namespace mlir::strew::aten
