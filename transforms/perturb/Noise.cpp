#include "transforms/perturb/Noise.h"

#include "dialect/Elements.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

#include <cmath>

namespace mlir::strew {

using arith::CmpFPredicate;
using arith::CmpIPredicate;

FloatType partTypeOf(Type type) {
  auto complex = dyn_cast<ComplexType>(type);
  auto part = dyn_cast<FloatType>(complex ? complex.getElementType() : type);
  return part && part.getWidth() >= 16 && part.getWidth() <= 64 ? part : nullptr;
}

double epsilonOf(FloatType type) {
  return std::ldexp(1.0, 1 - static_cast<int>(type.getFPMantissaWidth()));
}

bool isApproximated(Operation *op) {
  return isa_and_present<math::MathDialect, complex::ComplexDialect>(op->getDialect()) &&
         op->getNumResults() == 1 && partTypeOf(op->getResult(0).getType()) &&
         !isa<math::AbsFOp, math::CeilOp, math::CopySignOp, math::FloorOp, math::RoundEvenOp,
              math::RoundOp, math::SqrtOp, math::TruncOp, complex::BitcastOp, complex::ConjOp,
              complex::ConstantOp, complex::CreateOp, complex::ImOp, complex::NegOp, complex::ReOp>(
             op);
}

SmallVector<Operation *> findRoundings(Operation *root) {
  SmallVector<Operation *> ops;
  root->walk([&](Operation *op) {
    if (isApproximated(op) ||
        (isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::DivFOp>(op) &&
         partTypeOf(op->getResult(0).getType())))
      ops.push_back(op);
  });
  return ops;
}

void replaceUses(Value value, function_ref<Value()> make) {
  SmallVector<OpOperand *> uses = llvm::to_vector(llvm::make_pointer_range(value.getUses()));
  Value replacement = make();
  for (OpOperand *use : uses)
    use->set(replacement);
}

NoiseBuilder builderAfter(Operation *op, Value seed) {
  NoiseBuilder builder(op->getLoc(), OpBuilder(op), seed);
  builder.setInsertionPointAfter(op);
  return builder;
}

Value mapElements(NoiseBuilder &builder, ValueRange tensors,
                  function_ref<Value(ValueRange, ValueRange)> body) {
  return generate(builder, builder.getLoc(),
                  tensor::getMixedSizes(builder, builder.getLoc(), tensors.front()),
                  getElementTypeOrSelf(tensors.front()), tensors, body);
}

Value NoiseBuilder::word(uint32_t value) {
  return create<arith::ConstantOp>(getI32IntegerAttr(static_cast<int32_t>(value)));
}

Value NoiseBuilder::real(Type type, double value) {
  return create<arith::ConstantOp>(
      getFloatAttr(partTypeOf(type).isF64() ? getF64Type() : getF32Type(), value));
}

SmallVector<Value, 2> NoiseBuilder::partsOf(Value number) {
  if (isa<ComplexType>(number.getType()))
    return {create<complex::ReOp>(number), create<complex::ImOp>(number)};
  return {number};
}

Value NoiseBuilder::widened(Value part) {
  return part.getType().isF64() ? part : widen(*this, getLoc(), part, getF32Type());
}

/// The finalizer of MurmurHash3, on the two combined.
Value NoiseBuilder::mix(Value bits, Value next) {
  bits = create<arith::XOrIOp>(bits, next);
  for (uint32_t factor : {0x85ebca6bU, 0xc2b2ae35U}) {
    bits = create<arith::XOrIOp>(bits, create<arith::ShRUIOp>(bits, word(15)));
    bits = create<arith::MulIOp>(bits, word(factor));
  }
  return bits;
}

Value NoiseBuilder::hash(ValueRange values) {
  Value bits = mix(seed, word(0x9e3779b9));
  for (Value value : values) {
    if (value.getType().isIndex()) {
      bits = mix(bits, create<arith::IndexCastOp>(getI32Type(), value));
    } else if (value.getType().isInteger(32)) {
      bits = mix(bits, value);
    } else if (partTypeOf(value.getType())) {
      for (Value part : partsOf(value)) {
        Value wide = widened(part);
        Value raw =
            create<arith::BitcastOp>(getIntegerType(wide.getType().getIntOrFloatBitWidth()), wide);
        if (wide.getType().isF64())
          raw = create<arith::TruncIOp>(
              getI32Type(),
              create<arith::XOrIOp>(
                  raw, create<arith::ShRUIOp>(raw, create<arith::ConstantIntOp>(32, 64))));
        bits = mix(bits, raw);
      }
    }
  }
  return bits;
}

Value NoiseBuilder::magnitude(Value number) {
  Value largest;
  for (Value part : partsOf(number)) {
    Value size = create<math::AbsFOp>(widened(part));
    largest = largest ? create<arith::MaxNumFOp>(largest, size) : size;
  }
  return largest;
}

Value NoiseBuilder::isCount(Value real) {
  return create<arith::CmpFOp>(CmpFPredicate::OEQ, widened(real),
                               create<math::FloorOp>(magnitude(real)));
}

Value NoiseBuilder::isBelowRounding(Value number, double epsilon) {
  return create<arith::CmpFOp>(CmpFPredicate::OLT, magnitude(number),
                               real(number.getType(), 2 / epsilon));
}

Value NoiseBuilder::withRandomSign(Value number, Value bits) {
  Value negated = isa<ComplexType>(number.getType()) ? Value(create<complex::NegOp>(number))
                                                     : Value(create<arith::NegFOp>(number));
  return create<arith::SelectOp>(create<arith::CmpIOp>(CmpIPredicate::slt, bits, word(0)), negated,
                                 number);
}

Value NoiseBuilder::shake(Value number, Value reach, Value bits, Value isExact) {
  Type type = number.getType();
  FloatType partType = partTypeOf(type);
  Value stays = create<arith::OrIOp>(
      create<arith::OrIOp>(isExact, create<arith::CmpIOp>(CmpIPredicate::eq, seed, word(0))),
      create<arith::CmpFOp>(CmpFPredicate::UEQ, reach, real(type, 0)));
  // Subnormal numbers are evenly spaced, and those of f16 are not rare.
  if (partType.isF16())
    reach = create<arith::MaxNumFOp>(reach, real(type, 0x1p-24));
  Value largest = real(type, APFloat::getLargest(partType.getFloatSemantics()).convertToDouble());
  SmallVector<Value, 2> parts = partsOf(number);
  for (auto [index, part] : llvm::enumerate(parts)) {
    bits = index == 0 ? bits : mix(bits, word(1));
    Value uniform =
        create<arith::MulFOp>(create<arith::SIToFPOp>(reach.getType(), bits), real(type, 0x1p-31));
    Value moved = create<arith::AddFOp>(widened(part), create<arith::MulFOp>(uniform, reach));
    // A sum that cancels to within its error often comes out as exactly 0.
    Value vanishes = create<arith::AndIOp>(
        create<arith::CmpFOp>(CmpFPredicate::OLT, magnitude(part), reach),
        create<arith::CmpIOp>(CmpIPredicate::eq, create<arith::AndIOp>(bits, word(0x30000)),
                              word(0)));
    moved = create<arith::SelectOp>(vanishes, real(type, 0), moved);
    Value overflows = create<arith::CmpFOp>(CmpFPredicate::UGT, magnitude(moved), largest);
    if (moved.getType() != partType)
      moved = create<arith::TruncFOp>(partType, moved);
    part = create<arith::SelectOp>(create<arith::OrIOp>(stays, overflows), part, moved);
  }
  return parts.size() == 1 ? parts[0] : create<complex::CreateOp>(type, parts[0], parts[1]);
}

} // namespace mlir::strew
