// LLVM has no 8-bit floats, and upstream MLIR cannot expand the conversions of these two. So they
// become bytes, which each op decodes to f32 and rounds its result to.

#include "conversion/library/Scalars.h"
#include "dialect/Elements.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/AttrTypeSubElements.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"

#include <cmath>
#include <cstdint>
#include <optional>

namespace mlir::strew {
namespace {

/// How a float's bits are laid out.
struct FloatLayout {
  explicit FloatLayout(Type type)
      : semantics(cast<FloatType>(type).getFloatSemantics()),
        width(static_cast<int>(APFloat::getSizeInBits(semantics))),
        fraction(static_cast<int>(APFloat::semanticsPrecision(semantics)) - 1),
        bias(1 - APFloat::semanticsMinExponent(semantics)) {}

  /// The least positive number.
  double step() const { return std::ldexp(1.0, 1 - bias - fraction); }
  /// The bits after those of the largest number: infinity, or NaN if there is none.
  int64_t overflow() const {
    return APFloat::getLargest(semantics).bitcastToAPInt().getSExtValue() + 1;
  }
  int64_t nan() const { return APFloat::getQNaN(semantics).bitcastToAPInt().getSExtValue(); }

  const llvm::fltSemantics &semantics;
  int width;
  int fraction;
  int bias;
};

class Float8Builder : public ImplicitLocOpBuilder {
public:
  explicit Float8Builder(Operation *op) : ImplicitLocOpBuilder(op->getLoc(), op) {}

  /// To f32, exactly.
  Value decode(Value x) {
    const FloatLayout narrow(x.getType()), wide(getF32Type());
    Value bits = create<arith::ExtUIOp>(getI32Type(), create<arith::BitcastOp>(getI8Type(), x));
    Value size = with<arith::AndIOp>(bits, 0x7f);
    Value moved = with<arith::ShLIOp>(size, wide.fraction - narrow.fraction);
    Value normal = with<arith::AddIOp>(moved, (wide.bias - narrow.bias) << wide.fraction);
    Value subnormal = bitsOf(create<arith::MulFOp>(create<arith::SIToFPOp>(getF32Type(), size),
                                                   real(narrow.step(), getF32Type())));
    Value finite = create<arith::SelectOp>(isBelow(size, 1 << narrow.fraction), subnormal, normal);
    Value magnitude = create<arith::SelectOp>(isBelow(size, narrow.overflow()), finite,
                                              with<arith::OrIOp>(moved, wide.overflow()));
    Value sign = with<arith::ShLIOp>(with<arith::AndIOp>(bits, 0x80), wide.width - 8);
    return create<arith::BitcastOp>(getF32Type(), create<arith::OrIOp>(magnitude, sign));
  }

  /// From a wider float, to nearest and ties to even.
  Value encode(Value x, Type type) {
    if (x.getType().isFloat(16))
      x = create<arith::ExtFOp>(getF32Type(), x);
    const FloatLayout narrow(type), wide(x.getType());
    const int dropped = wide.fraction - narrow.fraction;
    const int64_t rebias = wide.bias - narrow.bias;
    Value magnitude = create<math::AbsFOp>(x);
    Value size = bitsOf(magnitude);

    Value isOdd = with<arith::AndIOp>(with<arith::ShRUIOp>(size, dropped), 1);
    Value raised =
        with<arith::AddIOp>(create<arith::AddIOp>(size, isOdd), (int64_t{1} << (dropped - 1)) - 1);
    Value normal =
        with<arith::SubIOp>(with<arith::ShRUIOp>(raised, dropped), rebias << narrow.fraction);
    // Adding this leaves the nearest number of steps in the low bits.
    Value shifter = real(std::ldexp(narrow.step(), wide.fraction), x.getType());
    Value subnormal =
        create<arith::SubIOp>(bitsOf(create<arith::AddFOp>(magnitude, shifter)), bitsOf(shifter));
    Value rounded = create<arith::SelectOp>(isBelow(size, (rebias + 1) << wide.fraction), subnormal,
                                            with<arith::MinSIOp>(normal, narrow.overflow()));
    rounded = create<arith::SelectOp>(isBelow(size, wide.overflow() + 1), rounded,
                                      integer(narrow.nan(), size.getType()));
    Value sign = with<arith::AndIOp>(with<arith::ShRUIOp>(bitsOf(x), wide.width - 8), 0x80);
    return create<arith::BitcastOp>(
        type, create<arith::TruncIOp>(getI8Type(), create<arith::OrIOp>(rounded, sign)));
  }

private:
  Value integer(int64_t number, Type type) {
    return create<arith::ConstantOp>(getIntegerAttr(type, number));
  }
  Value real(double number, Type type) {
    return create<arith::ConstantOp>(getFloatAttr(type, number));
  }
  Value bitsOf(Value x) {
    return create<arith::BitcastOp>(getIntegerType(x.getType().getIntOrFloatBitWidth()), x);
  }
  Value isBelow(Value bits, int64_t limit) {
    return create<arith::CmpIOp>(arith::CmpIPredicate::slt, bits, integer(limit, bits.getType()));
  }

  template <typename Op>
  Value with(Value bits, int64_t number) {
    return create<Op>(bits, integer(number, bits.getType()));
  }
};

void computeFloat8InF32(Operation *op) {
  Float8Builder builder(op);
  for (OpOperand &operand : op->getOpOperands())
    if (isFloat8(operand.get().getType()))
      operand.set(builder.decode(operand.get()));
  Type type = op->getResult(0).getType();
  Value result = op->getOperand(0);
  if (!isa<arith::ExtFOp, arith::TruncFOp>(op)) {
    if (!isFloat8(type))
      return;
    result = builder.clone(*op)->getResult(0);
    result.setType(builder.getF32Type());
  }
  if (isFloat8(type))
    result = builder.encode(result, type);
  else if (type.isFloat(16))
    result = builder.create<arith::TruncFOp>(type, result);
  else
    result = widen(builder, op->getLoc(), result, type);
  op->getResult(0).replaceAllUsesWith(result);
  op->erase();
}

} // namespace

void emulateFloat8(Operation *root) {
  bool isUsed = false;
  root->walk([&](Operation *op) {
    if (llvm::none_of(op->getOperandTypes(), isFloat8) &&
        llvm::none_of(op->getResultTypes(), isFloat8))
      return;
    isUsed = true;
    if (isa<arith::ArithDialect, math::MathDialect>(op->getDialect()) &&
        !isa<arith::ConstantOp, arith::SelectOp, arith::BitcastOp>(op))
      computeFloat8InF32(op);
  });
  Type byte = IntegerType::get(root->getContext(), 8);
  AttrTypeReplacer replacer;
  replacer.addReplacement([&](FloatType type) -> Type { return isFloat8(type) ? byte : type; });
  replacer.addReplacement([&](FloatAttr number) -> std::optional<Attribute> {
    if (!isFloat8(number.getType()))
      return std::nullopt;
    return IntegerAttr::get(byte, number.getValue().bitcastToAPInt());
  });
  if (isUsed)
    replacer.recursivelyReplaceElementsIn(root, /*replaceAttrs=*/true, /*replaceLocs=*/false,
                                          /*replaceTypes=*/true);
}

} // namespace mlir::strew
