#include "conversion/cpu/Kernels.h"
#include "conversion/cpu/Passes.h"
#include "conversion/library/Library.h"
#include "conversion/native/Native.h"

#include "mlir/IR/AttrTypeSubElements.h"

namespace mlir::strew {

static bool lowerLaunch(AbiBuilder &builder, Operation *op) {
  auto launch = dyn_cast<host::LaunchOp>(op);
  if (!launch)
    return false;
  SmallVector<Value> arguments = {builder.host()};
  llvm::append_range(arguments, launch.getArguments());
  auto call = builder.create<func::CallOp>(launch.getCallee(), builder.getI32Type(), arguments);
  builder.create<host::CheckOp>(call.getResult(0));
  return true;
}

/// Its arithmetic is done in f32 by now. Where a bf16 is only selected or carried, LLVM would round
/// it again, by a library call for each element.
static void holdBf16AsIntegers(ModuleOp module) {
  Type bits = IntegerType::get(module.getContext(), 16);
  AttrTypeReplacer replacer;
  replacer.addReplacement([&](BFloat16Type) { return bits; });
  replacer.addReplacement([&](FloatAttr number) -> std::optional<Attribute> {
    if (!number.getType().isBF16())
      return std::nullopt;
    return IntegerAttr::get(bits, number.getValue().bitcastToAPInt());
  });
  replacer.recursivelyReplaceElementsIn(module, /*replaceAttrs=*/true, /*replaceLocs=*/false,
                                        /*replaceTypes=*/true);
}

static bool usesBf16(ModuleOp module) {
  auto find = [](Operation *op) {
    return WalkResult(failure(llvm::any_of(op->getOperandTypes(), llvm::IsaPred<BFloat16Type>)));
  };
  return module.walk(find).wasInterrupted();
}

LogicalResult convertCpuToLlvm(ModuleOp module) {
  if (module.getOps<host::EntryOp>().empty())
    return emitError(module.getLoc()) << "there is no host program: run --strew-to-cpu first";
  bool hasBf16 = usesBf16(module);
  AbiBuilder builder(module);
  builder.descriptor.cpuFeatures = hostCpuFeatures();
  for (func::FuncOp function : module.getOps<func::FuncOp>())
    if (!function.isExternal() && !function.getOps<host::KernelOp>().empty())
      lowerKernel(function, builder);
  if (failed(lowerEntries(module, builder, lowerLaunch)))
    return failure();
  if (failed(lowerToLlvmDialect(module)))
    return failure();
  if (hasBf16)
    holdBf16AsIntegers(module);
  return success();
}

} // namespace mlir::strew
