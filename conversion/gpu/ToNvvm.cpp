#include "conversion/gpu/ToNvvm.h"

#include "conversion/ir/Accumulators.h"
#include "conversion/ir/Ops.h"
#include "conversion/library/Scalars.h"

#include "mlir/Conversion/ComplexToStandard/ComplexToStandard.h"
#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"
#include "mlir/Transforms/DialectConversion.h"

namespace mlir::strew::cuda {
namespace {

/// By squaring. A negative exponent gives 0, unless the base is 1 or -1.
Value integerPower(ImplicitLocOpBuilder &builder, Value base, Value exponent) {
  using arith::CmpIPredicate;
  Type type = base.getType();
  auto constant = [&](int64_t number) -> Value {
    return builder.create<arith::ConstantOp>(builder.getIntegerAttr(type, number));
  };
  Value zero = constant(0), one = constant(1);
  auto loop = builder.create<scf::WhileOp>(
      TypeRange{type, type, type}, ValueRange{one, base, exponent},
      [&](OpBuilder &, Location, ValueRange state) {
        builder.create<scf::ConditionOp>(
            builder.create<arith::CmpIOp>(CmpIPredicate::ne, state[2], zero), state);
      },
      [&](OpBuilder &, Location, ValueRange state) {
        Value isOdd = builder.create<arith::CmpIOp>(
            CmpIPredicate::ne, builder.create<arith::AndIOp>(state[2], one), zero);
        Value factor = builder.create<arith::SelectOp>(isOdd, state[1], one);
        builder.create<scf::YieldOp>(ValueRange{builder.create<arith::MulIOp>(state[0], factor),
                                                builder.create<arith::MulIOp>(state[1], state[1]),
                                                builder.create<arith::ShRUIOp>(state[2], one)});
      });
  Value vanishes = builder.create<arith::AndIOp>(
      builder.create<arith::CmpIOp>(CmpIPredicate::slt, exponent, zero),
      builder.create<arith::CmpIOp>(CmpIPredicate::ne, builder.create<math::AbsIOp>(base), one));
  return builder.create<arith::SelectOp>(vanishes, zero, loop.getResult(0));
}

/// Rewrites the powers that libdevice lacks.
void expandPowers(Operation *op) {
  ImplicitLocOpBuilder builder(op->getLoc(), op);
  if (auto power = dyn_cast<math::IPowIOp>(op)) {
    power.replaceAllUsesWith(integerPower(builder, power.getLhs(), power.getRhs()));
    power.erase();
  } else if (auto power = dyn_cast<math::FPowIOp>(op);
             power && !power.getRhs().getType().isInteger(32)) {
    Type wide = builder.getF64Type();
    bool isWide = power.getType() == wide;
    Value base = isWide ? power.getLhs() : builder.create<arith::ExtFOp>(wide, power.getLhs());
    Value result =
        builder.create<math::PowFOp>(base, builder.create<arith::SIToFPOp>(wide, power.getRhs()));
    power.replaceAllUsesWith(isWide ? result
                                    : builder.create<arith::TruncFOp>(power.getType(), result));
    power.erase();
  }
}

/// libdevice's is approximate unless NVIDIA's own compiler asks for more.
void roundSquareRoot(math::SqrtOp op) {
  if (op.getType().isF64())
    return;
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  Type wide = builder.getF32Type();
  Value given = convertFloat(builder, op.getLoc(), op.getOperand(), wide);
  auto root =
      builder.create<LLVM::CallIntrinsicOp>(wide, builder.getStringAttr("llvm.sqrt.f32"), given);
  op.replaceAllUsesWith(convertFloat(builder, op.getLoc(), root.getResult(0), op.getType()));
  op.erase();
}

/// PTX has parameters only of the widths in which integers lie in memory, which the host passes.
void widenParameters(gpu::GPUFuncOp kernel) {
  auto builder = ImplicitLocOpBuilder::atBlockBegin(kernel.getLoc(), &kernel.front());
  for (BlockArgument parameter : kernel.getArguments()) {
    auto type = dyn_cast<IntegerType>(parameter.getType());
    if (!type || type.getWidth() == 8 * host::byteSize(type))
      continue;
    parameter.setType(builder.getIntegerType(8 * host::byteSize(type)));
    auto narrow =
        builder.create<arith::TruncIOp>(builder.getIntegerType(type.getWidth()), parameter);
    auto cast = builder.create<UnrealizedConversionCastOp>(type, narrow.getResult());
    parameter.replaceAllUsesExcept(cast.getResult(0), narrow);
  }
  kernel.setType(builder.getFunctionType(kernel.front().getArgumentTypes(), {}));
}

LogicalResult expand(gpu::GPUModuleOp kernels) {
  emulateFloat8(kernels);
  llvm::for_each(kernels.getOps<gpu::GPUFuncOp>(), widenParameters);
  kernels.walk(expandPowers);
  kernels.walk(roundSquareRoot);
  MLIRContext *context = kernels.getContext();
  RewritePatternSet patterns(context);

  populateComplexToStandardConversionPatterns(patterns);
  populateSCFToControlFlowConversionPatterns(patterns);
  ConversionTarget target(*context);
  target.addIllegalDialect<complex::ComplexDialect, scf::SCFDialect>();
  target.addLegalOp<complex::ConstantOp, complex::CreateOp, complex::ReOp, complex::ImOp>();

  target.markUnknownOpDynamicallyLegal([](Operation *) { return true; });
  return applyPartialConversion(kernels, target, std::move(patterns));
}

} // namespace

LogicalResult convertToNvvm(gpu::GPUModuleOp kernels) {
  MLIRContext *context = kernels.getContext();
  context->loadDialect<NVVM::NVVMDialect, math::MathDialect, cf::ControlFlowDialect>();
  for (auto kernel : kernels.getOps<gpu::GPUFuncOp>())
    if (constexpr unsigned kMostParameters = 4095; kernel.getNumArguments() > kMostParameters)
      return emitError(kernel.getLoc()) << "a GPU kernel takes at most " << kMostParameters
                                        << " tensors and scalars, not " << kernel.getNumArguments();
  if (failed(expand(kernels)))
    return failure();

  LLVMTypeConverter types(context);
  configureGpuToNVVMTypeConverter(types);
  RewritePatternSet patterns(context);
  // Before the general patterns for `math`, whose intrinsics NVPTX mostly lacks.
  populateGpuToNVVMConversionPatterns(types, patterns, /*benefit=*/10);
  LLVMConversionTarget target(*context);
  configureGpuToNVVMConversionLegality(target);
  return convertWithScalars(kernels, target, types, std::move(patterns));
}

} // namespace mlir::strew::cuda
