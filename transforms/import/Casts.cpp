// Conversions between element types, as XLA has them. StableHLO leaves open what becomes of a float
// that fits no integer, but programs rely on XLA's answer: the nearest that there is, and 0 for
// NaN.

#include "dialect/Elements.h"
#include "transforms/import/Foreign.h"
#include "transforms/import/Scalars.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

#include <cmath>

namespace mlir::strew {

static Value saturateToInteger(OpBuilder &b, Location loc, Value real, IntegerType to) {
  // From f32 up, a float holds both bounds exactly.
  if (real.getType().getIntOrFloatBitWidth() < 32)
    real = b.create<arith::ExtFOp>(loc, b.getF32Type(), real);
  const unsigned width = to.getWidth();
  const bool isUnsigned = to.isUnsigned();
  const double end = std::ldexp(1.0, static_cast<int>(isUnsigned ? width : width - 1));
  Type type = toSignless(to);
  Value result = isUnsigned ? b.create<arith::FPToUIOp>(loc, type, real).getResult()
                            : b.create<arith::FPToSIOp>(loc, type, real).getResult();
  auto replaceIf = [&](arith::CmpFPredicate predicate, double bound, const APInt &number) {
    Value limit = b.create<arith::ConstantOp>(loc, b.getFloatAttr(real.getType(), bound));
    Value holds = b.create<arith::CmpFOp>(loc, predicate, real, limit);
    Value nearest = b.create<arith::ConstantOp>(loc, b.getIntegerAttr(type, number));
    result = b.create<arith::SelectOp>(loc, holds, nearest, result);
  };
  replaceIf(arith::CmpFPredicate::OGE, end,
            isUnsigned ? APInt::getMaxValue(width) : APInt::getSignedMaxValue(width));
  if (!isUnsigned)
    replaceIf(arith::CmpFPredicate::OLE, -end, APInt::getSignedMinValue(width));
  replaceIf(isUnsigned ? arith::CmpFPredicate::ULE : arith::CmpFPredicate::UNO, 0, APInt(width, 0));
  return result;
}

Value convertElement(OpBuilder &b, Location loc, Value element, Type from, Type to) {
  if (from == to)
    return element;
  if (auto complex = dyn_cast<ComplexType>(from); complex && !isa<ComplexType>(to))
    return convertElement(b, loc, b.create<complex::ReOp>(loc, element), complex.getElementType(),
                          to);
  if (to.isInteger(1)) {
    Value zero = createZero(b, loc, element.getType());
    if (isa<FloatType>(from))
      return b.create<arith::CmpFOp>(loc, arith::CmpFPredicate::UNE, element, zero);
    return b.create<arith::CmpIOp>(loc, arith::CmpIPredicate::ne, element, zero);
  }
  if (isa<FloatType>(from) && to.isInteger())
    return saturateToInteger(b, loc, element, cast<IntegerType>(to));
  // No op converts between two floats of one width.
  if (isa<FloatType>(from) && from.getIntOrFloatBitWidth() < 32)
    element = b.create<arith::ExtFOp>(loc, b.getF32Type(), element);
  return convertScalarToDtype(b, loc, element, toSignless(to),
                              from.isUnsignedInteger() || from.isInteger(1));
}

LogicalResult importConvert(RewriterBase &rewriter, Operation *op) {
  if (op->getNumOperands() != 1 || op->getNumResults() != 1 ||
      !holdsNumbers(op->getOperand(0).getType()) || !holdsNumbers(op->getResult(0).getType()))
    return reportMalformed(op);
  Location loc = op->getLoc();
  Type from = getElementTypeOrSelf(op->getOperand(0));
  Type to = getElementTypeOrSelf(op->getResult(0));
  Value input = castToSignless(rewriter, loc, op->getOperands()).front();
  auto convert = [&](ValueRange elements, ValueRange) {
    return convertElement(rewriter, loc, elements[0], from, to);
  };
  return replaceIfTypesFit(rewriter, op,
                           generate(rewriter, loc, tensor::getMixedSizes(rewriter, loc, input),
                                    toSignless(to), input, convert));
}

} // namespace mlir::strew
