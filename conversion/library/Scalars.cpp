#include "conversion/library/Scalars.h"

#include "conversion/ir/Ops.h"

#include "mlir/Conversion/ComplexToStandard/ComplexToStandard.h"
#include "mlir/Conversion/MathToFuncs/MathToFuncs.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"

#include <numbers>

namespace mlir::strew {
namespace {

using arith::CmpFPredicate;
using arith::CmpIPredicate;

bool isNarrow(Type type) { return isa<Float16Type, BFloat16Type>(type); }

class ScalarBuilder : public ImplicitLocOpBuilder {
public:
  explicit ScalarBuilder(Operation *op) : ImplicitLocOpBuilder(op->getLoc(), op) {}

  Value integer(int64_t number, Type type) {
    return create<arith::ConstantOp>(getIntegerAttr(type, number));
  }
  Value i32(int64_t number) { return integer(number, getI32Type()); }
  Value f32(double number) { return create<arith::ConstantOp>(getF32FloatAttr(number)); }
  Value bitsOf(Value x) { return create<arith::BitcastOp>(getI32Type(), x); }
  Value fromBits(Value bits) { return create<arith::BitcastOp>(getF32Type(), bits); }

  /// Fused where the processor can.
  Value multiplyAdd(Value a, Value b, Value c) {
    constexpr auto kContract = arith::FastMathFlags::contract;
    return create<arith::AddFOp>(create<arith::MulFOp>(a, b, kContract), c, kContract);
  }

  Value toF32(Value x) {
    if (x.getType().isF16())
      return create<arith::ExtFOp>(getF32Type(), x);
    Value bits = create<arith::ExtUIOp>(getI32Type(), create<arith::BitcastOp>(getI16Type(), x));
    return fromBits(create<arith::ShLIOp>(bits, i32(16)));
  }

  /// From f32 or f64, to nearest and ties to even.
  Value round(Value x, Type narrow) {
    if (x.getType().isF64())
      x = roundToOdd(x);
    if (narrow.isF16())
      return create<arith::TruncFOp>(narrow, x);
    Value bits = bitsOf(x), shift = i32(16);
    Value isOdd = create<arith::AndIOp>(create<arith::ShRUIOp>(bits, shift), i32(1));
    Value rounded = create<arith::AddIOp>(create<arith::AddIOp>(bits, isOdd), i32(0x7fff));
    Value isNan = create<arith::CmpFOp>(CmpFPredicate::UNO, x, x);
    Value high =
        create<arith::ShRUIOp>(create<arith::SelectOp>(isNan, i32(0x7fc00000), rounded), shift);
    return create<arith::BitcastOp>(narrow, create<arith::TruncIOp>(getI16Type(), high));
  }

  /// Within 1 ulp, subnormal results included. With x = n ln 2 + r, it is 2^n times e^r's series.
  Value exp(Value x) {
    // Adding this leaves a small number's nearest integer in the low bits.
    constexpr double kShifter = 0x1.8p23;
    // Few enough bits that its product with n is exact.
    constexpr double kLn2High = 0x1.62ep-1;
    Value least = f32(-104), most = f32(89);
    // Underflow is slow on some processors, and masks make much of it.
    Value vanishes = create<arith::CmpFOp>(CmpFPredicate::OLT, x, least);
    x = create<arith::SelectOp>(vanishes, f32(0), x);
    x = create<arith::SelectOp>(create<arith::CmpFOp>(CmpFPredicate::OLT, most, x), most, x);
    Value shifter = f32(kShifter);
    Value shifted = multiplyAdd(x, f32(std::numbers::log2e), shifter);
    Value n = create<arith::SubFOp>(shifted, shifter);
    Value r = multiplyAdd(n, f32(-kLn2High), x);
    r = multiplyAdd(n, f32(kLn2High - std::numbers::ln2), r);

    // Terms are paired, which shortens the chain of operations that wait for one another.
    auto pair = [&](double factorial, double next) {
      return multiplyAdd(f32(1 / next), r, f32(1 / factorial));
    };
    Value square = create<arith::MulFOp>(r, r), tail = pair(720, 5040);
    tail = multiplyAdd(tail, square, pair(24, 120));
    tail = multiplyAdd(tail, square, pair(2, 6));
    Value series = create<arith::AddFOp>(multiplyAdd(tail, square, r), f32(1));

    // 2^n as two factors, since it may be out of range alone. The shifts drop the shifter's bits.
    Value biased = create<arith::AddIOp>(bitsOf(shifted), i32(2 * 127));
    Value half = create<arith::ShRUIOp>(biased, i32(1));
    for (Value exponent : {half, Value(create<arith::SubIOp>(biased, half))})
      series = create<arith::MulFOp>(series, fromBits(create<arith::ShLIOp>(exponent, i32(23))));
    return create<arith::SelectOp>(vanishes, f32(0), series);
  }

private:
  /// Keeps enough in the last bit that rounding again gives what rounding once would.
  Value roundToOdd(Value wide) {
    Value nearest = create<arith::TruncFOp>(getF32Type(), wide);
    Value back = create<arith::ExtFOp>(wide.getType(), nearest);
    auto flag = [&](CmpFPredicate predicate, Value a, Value b) -> Value {
      return create<arith::ExtUIOp>(getI32Type(), create<arith::CmpFOp>(predicate, a, b));
    };
    Value magnitude = create<math::AbsFOp>(wide);
    Value overshoots = flag(CmpFPredicate::OGT, create<math::AbsFOp>(back), magnitude);
    Value truncated = create<arith::SubIOp>(bitsOf(nearest), overshoots);
    return fromBits(create<arith::OrIOp>(truncated, flag(CmpFPredicate::ONE, back, wide)));
  }
};

void replace(Operation *op, Value value) {
  op->getResult(0).replaceAllUsesWith(value);
  op->erase();
}

void computeInF32(Operation *op) {
  if (!isa<arith::ArithDialect, math::MathDialect>(op->getDialect()) ||
      isa<arith::ConstantOp, arith::SelectOp, arith::BitcastOp>(op) ||
      (llvm::none_of(op->getOperandTypes(), isNarrow) &&
       llvm::none_of(op->getResultTypes(), isNarrow)))
    return;
  ScalarBuilder builder(op);
  for (OpOperand &operand : op->getOpOperands())
    if (isNarrow(operand.get().getType()))
      operand.set(builder.toF32(operand.get()));
  Type type = op->getResult(0).getType();
  if (isa<arith::ExtFOp>(op) && type.isF32())
    return replace(op, op->getOperand(0));
  if (!isNarrow(type))
    return;
  if (isa<arith::TruncFOp>(op))
    return replace(op, builder.round(op->getOperand(0), type));
  Value wide = builder.clone(*op)->getResult(0);
  wide.setType(isa<arith::SIToFPOp, arith::UIToFPOp>(op) ? builder.getF64Type()
                                                         : builder.getF32Type());
  replace(op, builder.round(wide, type));
}

/// The processor would trap on these divisors, and end the caller's process.
void guardDivision(Operation *op) {
  Value dividend = op->getOperand(0), divisor = op->getOperand(1);
  if (APInt number; matchPattern(divisor, m_ConstantInt(&number)) && number.isStrictlyPositive())
    return;
  ScalarBuilder builder(op);
  Type type = divisor.getType();
  auto equals = [&](Value value, const APInt &number) -> Value {
    return builder.create<arith::CmpIOp>(
        CmpIPredicate::eq, value,
        builder.create<arith::ConstantOp>(IntegerAttr::get(type, number)));
  };
  unsigned width =
      type.isIndex() ? IndexType::kInternalStorageBitWidth : type.getIntOrFloatBitWidth();
  Value traps = equals(divisor, APInt::getZero(width));
  if (isa<arith::DivSIOp, arith::RemSIOp>(op)) {
    Value isLeast = equals(dividend, APInt::getSignedMinValue(width));
    Value overflows =
        builder.create<arith::AndIOp>(isLeast, equals(divisor, APInt::getAllOnes(width)));
    traps = builder.create<arith::OrIOp>(traps, overflows);
  }
  op->setOperand(1, builder.create<arith::SelectOp>(traps, builder.integer(1, type), divisor));
}

/// LLVM has no intrinsic for these, or MLIR's lowering loses precision.
void callLibm(Operation *op, SymbolTable &symbols) {
  ScalarBuilder builder(op);
  Type type = op->getResult(0).getType();
  std::string name = (op->getName().stripDialect() + (type.isF32() ? "f" : "")).str();
  auto function = symbols.lookup<func::FuncOp>(name);
  if (!function) {
    function = func::FuncOp::create(op->getLoc(), name, builder.getFunctionType(type, type));
    function.setPrivate();
    symbols.insert(function);
  }
  replace(op, builder.create<func::CallOp>(function, op->getOperands()).getResult(0));
}

/// Squares and multiplies, as the function for any exponent does, but where LLVM can vectorise it.
void expandConstantPower(math::FPowIOp op) {
  APInt exponent;
  if (!isa<FloatType>(op.getType()) || !matchPattern(op.getRhs(), m_ConstantInt(&exponent)))
    return;
  ScalarBuilder builder(op);
  Value base = isNarrow(op.getType()) ? builder.toF32(op.getLhs()) : op.getLhs();
  Value one = builder.create<arith::ConstantOp>(builder.getFloatAttr(base.getType(), 1));
  Value power = one;
  for (APInt rest = exponent.abs(); !rest.isZero(); rest.lshrInPlace(1)) {
    if (rest[0])
      power = builder.create<arith::MulFOp>(power, base);
    base = builder.create<arith::MulFOp>(base, base);
  }
  if (exponent.isNegative())
    power = builder.create<arith::DivFOp>(one, power);
  replace(op, isNarrow(op.getType()) ? builder.round(power, op.getType()) : power);
}

/// Runs passes that most programs do not need only for those that do.
LogicalResult expandRareOps(ModuleOp module) {
  bool hasComplex = false;
  module.walk([&](Operation *op) { hasComplex |= isa<complex::ComplexDialect>(op->getDialect()); });
  PassManager passes(module.getContext());
  passes.enableVerifier(false);
  if (hasComplex)
    passes.addPass(createConvertComplexToStandardPass());
  if (host::contains<math::IPowIOp, math::FPowIOp>(module))
    passes.addPass(createConvertMathToFuncs());
  return passes.empty() ? success() : passes.run(module);
}

} // namespace

void guardDivisions(Operation *root) {
  RewritePatternSet patterns(root->getContext());
  arith::populateCeilFloorDivExpandOpsPatterns(patterns);
  walkAndApplyPatterns(root, std::move(patterns));
  root->walk([](Operation *op) {
    if (isa<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp>(op))
      guardDivision(op);
  });
}

LogicalResult expandScalars(ModuleOp module) {
  emulateFloat8(module);
  module.walk(expandConstantPower);
  if (failed(expandRareOps(module)))
    return failure();
  module.walk(computeInF32);
  guardDivisions(module);

  RewritePatternSet patterns(module.getContext());
  populatePolynomialApproximateTanhPattern(patterns);
  populatePolynomialApproximateErfPattern(patterns);
  walkAndApplyPatterns(module, std::move(patterns));

  SymbolTable symbols(module);
  module.walk([&](Operation *op) {
    if (isa<math::ExpOp>(op) && op->getResult(0).getType().isF32())
      replace(op, ScalarBuilder(op).exp(op->getOperand(0)));
    else if (isa<math::AcoshOp, math::AsinhOp, math::AtanhOp, math::CbrtOp, math::ErfOp,
                 math::ErfcOp, math::ExpM1Op, math::Log1pOp>(op))
      callLibm(op, symbols);
  });
  return success();
}

} // namespace mlir::strew
