// A Fourier transform becomes products with small matrices, of n log n steps in all. A length with
// a small factor is split by it, after Cooley and Tukey. Any other becomes a convolution of a
// length that is a power of two, after Bluestein.

#include "dialect/Elements.h"
#include "transforms/import/Foreign.h"
#include "transforms/import/Nests.h"
#include "transforms/import/Scalars.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <algorithm>
#include <cstdint>
#include <numbers>
#include <utility>

namespace mlir::strew {
namespace {

/// The sign of a transform is -1 forward and 1 backward. Neither scales.
class FourierBuilder {
public:
  FourierBuilder(OpBuilder &builder, Location loc, ComplexType type)
      : b(builder), loc(loc), type(type) {}

  Value transform(Value x, int64_t dim, int sign) {
    constexpr int64_t kMostRadix = 16;
    constexpr int64_t kMostPrime = 128;
    const int64_t n = getTensorShape(x)[dim];
    if (n == 1)
      return x;
    for (int64_t radix = kMostRadix; radix > 1; --radix)
      if (n % radix == 0)
        return n == radix ? multiplyOut(x, dim, sign) : splitBy(radix, x, dim, sign);
    return n <= kMostPrime ? multiplyOut(x, dim, sign) : convolveChirps(x, dim, sign);
  }

  /// Crops `dim`, or fills it up with zeros.
  Value resize(Value x, int64_t dim, int64_t size) {
    SmallVector<Slide> pads(getTensorShape(x).size());
    pads[dim].high = size - getTensorShape(x)[dim];
    return createPadded(b, loc, x, createZero(b, loc, type), pads);
  }

  /// The whole spectrum of `n` real numbers, from its first half in the last dimension.
  Value mirror(Value half, int64_t n) {
    SmallVector<int64_t> shape(getTensorShape(half));
    shape.back() = n;
    return tabulate(b, loc, shape, type, {}, [&](ValueRange, ValueRange indices) -> Value {
      Values at = indices;
      Value opposite = b.create<arith::SubIOp>(loc, index(n), at.back());
      Value isKept = b.create<arith::CmpIOp>(loc, arith::CmpIPredicate::ule, at.back(), opposite);
      at.back() = b.create<arith::MinUIOp>(loc, at.back(), opposite);
      Value element = b.create<tensor::ExtractOp>(loc, half, at);
      return b.create<arith::SelectOp>(loc, isKept, element,
                                       b.create<complex::ConjOp>(loc, element));
    });
  }

  /// Divides by `count`, and converts to `element`.
  Value scale(Value x, int64_t count, Type element) {
    auto divide = [&](ValueRange read, ValueRange) -> Value {
      Value by = b.create<arith::ConstantOp>(
          loc, b.getFloatAttr(type.getElementType(), static_cast<double>(count)));
      Value real = b.create<arith::DivFOp>(loc, b.create<complex::ReOp>(loc, read[0]), by);
      if (element != type)
        return real;
      Value imaginary = b.create<arith::DivFOp>(loc, b.create<complex::ImOp>(loc, read[0]), by);
      return b.create<complex::CreateOp>(loc, type, real, imaginary);
    };
    return tabulate(b, loc, getTensorShape(x), element, x, divide);
  }

private:
  Value index(int64_t number) { return b.create<arith::ConstantIndexOp>(loc, number); }

  /// exp(sign * 2 pi i * j * k / n). The turns are counted exactly, and the angle is an f64.
  Value root(Value j, Value k, int64_t n, int sign) {
    Value turns = b.create<arith::RemUIOp>(loc, b.create<arith::MulIOp>(loc, j, k), index(n));
    Value count = b.create<arith::SIToFPOp>(
        loc, b.getF64Type(), b.create<arith::IndexCastOp>(loc, b.getI64Type(), turns));
    Value step = b.create<arith::ConstantOp>(
        loc, b.getF64FloatAttr(sign * 2 * std::numbers::pi / static_cast<double>(n)));
    Value angle = b.create<arith::MulFOp>(loc, count, step);
    auto narrow = [&](Value part) {
      return convertElement(b, loc, part, b.getF64Type(), type.getElementType());
    };
    Value real = narrow(b.create<math::CosOp>(loc, angle));
    return b.create<complex::CreateOp>(loc, type, real, narrow(b.create<math::SinOp>(loc, angle)));
  }

  Value roots(int64_t rows, int64_t columns, int64_t n, int sign) {
    return tabulate(b, loc, {rows, columns}, type, {},
                    [&](ValueRange, ValueRange at) { return root(at[0], at[1], n, sign); });
  }

  /// Multiplies `x` by `factors`, whose dimensions are its own from `dim` on.
  Value weigh(Value x, int64_t dim, Value factors) {
    Nest nest(b, loc);
    const Subscripts at = nest.addLoops(std::ssize(getTensorShape(x)));
    nest.read(x, at);
    nest.read(factors, ArrayRef(at).slice(dim, getTensorShape(factors).size()));
    Value empty = b.create<tensor::EmptyOp>(loc, getTensorShape(x), type);
    auto multiply = [&](ValueRange read, ValueRange) -> Values {
      return {combine(b, loc, Combiner::Prod, read[0], read[1])};
    };
    return nest.build(empty, at, multiply).front();
  }

  Value multiplyOut(Value x, int64_t dim, int sign) {
    ArrayRef<int64_t> shape = getTensorShape(x);
    Nest nest(b, loc);
    const Subscripts to = nest.addLoops(std::ssize(shape));
    Subscripts from = to;
    from[dim] = nest.addReduction();
    nest.read(x, from);
    nest.read(roots(shape[dim], shape[dim], shape[dim], sign), {from[dim], to[dim]});
    auto step = [&](ValueRange read, ValueRange running) -> Values {
      Value product = combine(b, loc, Combiner::Prod, read[0], read[1]);
      return {combine(b, loc, Combiner::Sum, running[0], product)};
    };
    return nest.build(createFilled(b, loc, shape, createZero(b, loc, type)), to, step).front();
  }

  Value splitBy(int64_t radix, Value x, int64_t dim, int sign) {
    const int64_t n = getTensorShape(x)[dim];
    SmallVector<int64_t> shape(getTensorShape(x));
    shape[dim] = n / radix;
    shape.insert(shape.begin() + dim, radix);
    Value y = multiplyOut(createReshaped(b, loc, x, shape), dim, sign);
    y = transform(weigh(y, dim, roots(radix, n / radix, n, sign)), dim + 1, sign);
    // The frequency's digits come out in the other order.
    Nest nest(b, loc);
    const Subscripts to = nest.addLoops(std::ssize(shape));
    Subscripts from = to;
    std::swap(from[dim], from[dim + 1]);
    std::swap(shape[dim], shape[dim + 1]);
    nest.read(y, from);
    return createReshaped(b, loc, nest.copy(shape, to), getTensorShape(x));
  }

  /// 2jk = j^2 + k^2 - (k - j)^2, and the last term makes the sum over j a convolution.
  Value convolveChirps(Value x, int64_t dim, int sign) {
    const int64_t n = getTensorShape(x)[dim];
    const auto length = static_cast<int64_t>(llvm::PowerOf2Ceil(2 * n - 1));
    Value chirp = tabulate(b, loc, n, type, {}, [&](ValueRange, ValueRange at) {
      return root(at[0], at[0], 2 * n, sign);
    });
    Value filter = tabulate(b, loc, length, type, {}, [&](ValueRange, ValueRange at) {
      Value distance =
          b.create<arith::MinUIOp>(loc, at[0], b.create<arith::SubIOp>(loc, index(length), at[0]));
      return root(distance, distance, 2 * n, -sign);
    });
    Value spectrum = transform(resize(weigh(x, dim, chirp), dim, length), dim, -1);
    Value convolved = transform(weigh(spectrum, dim, transform(filter, 0, -1)), dim, 1);
    return weigh(scale(resize(convolved, dim, n), length, type), dim, chirp);
  }

  OpBuilder &b;
  Location loc;
  ComplexType type;
};

} // namespace

LogicalResult importFourier(RewriterBase &rewriter, Operation *op) {
  if (failed(verifyArity(op, 1, 1)))
    return failure();
  const StringRef kind = getEnumCase(op, "fft_type");
  const SmallVector<int64_t> lengths = toNumbers(getForeignAttr(op, "fft_length"));
  const bool fromReal = kind == "RFFT";
  const bool toReal = kind == "IRFFT";
  Value x = op->getOperand(0);
  Value result = op->getResult(0);
  auto type = dyn_cast<ComplexType>(getElementTypeOrSelf(fromReal ? result : x));
  // The side that has the lengths, where the other may have half of the last.
  ArrayRef<int64_t> full = getTensorShape(toReal ? result : x);
  if (!type || !llvm::is_contained({"FFT", "IFFT", "RFFT", "IRFFT"}, kind) || lengths.empty() ||
      full.take_back(lengths.size()) != ArrayRef(lengths) ||
      getTensorShape(x).size() != full.size() ||
      !llvm::all_of(lengths, [](int64_t length) { return llvm::isInt<31>(length); }))
    return reportMalformed(op);
  Location loc = op->getLoc();
  Type element = toReal ? type.getElementType() : type;
  if (llvm::is_contained(full, 0))
    return replaceIfTypesFit(
        rewriter, op,
        createFilled(rewriter, loc, getTensorShape(result), createZero(rewriter, loc, element)));

  FourierBuilder fourier(rewriter, loc, type);
  const int sign = kind.starts_with("I") ? 1 : -1;
  const int64_t last = std::ssize(full) - 1;
  if (fromReal) {
    x = tabulate(rewriter, loc, full, type, x, [&](ValueRange read, ValueRange) {
      return convertElement(rewriter, loc, read[0], read[0].getType(), type);
    });
    x = fourier.resize(fourier.transform(x, last, sign), last, full[last] / 2 + 1);
  }
  for (int64_t dim : llvm::seq(last + 1 - std::ssize(lengths), last))
    x = fourier.transform(x, dim, sign);
  if (!fromReal)
    x = fourier.transform(toReal ? fourier.mirror(x, full[last]) : x, last, sign);
  if (sign > 0)
    x = fourier.scale(x, ShapedType::getNumElements(lengths), element);
  return replaceIfTypesFit(rewriter, op, x);
}

} // namespace mlir::strew
