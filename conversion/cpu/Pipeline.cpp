#include "conversion/common/Footprint.h"
#include "conversion/common/Library.h"
#include "conversion/cpu/Kernels.h"
#include "conversion/cpu/Passes.h"
#include "conversion/native/Native.h"

namespace mlir::strew {

static bool isBlasType(Type operands, Type result) {
  if (isa<Float16Type, BFloat16Type>(operands))
    return result == operands || result.isF32();
  return result == operands && isa<Float32Type, Float64Type>(operands);
}

HostOptions cpuHostOptions() { return {.isBlasType = isBlasType}; }

static LogicalResult convertToPlannedHost(ModuleOp module) {
  constexpr int64_t kCacheLine = 64;
  if (failed(convertToHost(module, cpuHostOptions())))
    return failure();
  groupRows(module);
  tileChains(module);
  shareKernels(module);
  planMemory(module, kCacheLine);
  return success();
}

LogicalResult convertToCpu(ModuleOp module) {
  if (failed(convertToPlannedHost(module)))
    return failure();
  outlineKernels(module);
  return success();
}

int64_t heldBytesOnCpu(Operation *local) {
  TrialModule trial(local);
  return succeeded(trial.lower(convertToPlannedHost))
             ? footprintOf(trial.entry(), ::strew::abi::Target::Cpu)
             : 0;
}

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

LogicalResult convertCpuToLlvm(ModuleOp module) {
  if (module.getOps<host::EntryOp>().empty())
    return emitError(module.getLoc()) << "there is no host program: run --strew-to-cpu first";
  AbiBuilder builder(module);
  builder.descriptor.cpuFeatures = hostCpuFeatures();
  for (func::FuncOp function : module.getOps<func::FuncOp>())
    if (!function.isExternal() && !function.getOps<host::KernelOp>().empty())
      lowerKernel(function, builder);
  if (failed(lowerEntries(module, builder, lowerLaunch)))
    return failure();
  return lowerToLlvmDialect(module);
}

} // namespace mlir::strew
