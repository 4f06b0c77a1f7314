#include "conversion/gpu/HostProgram.h"

#include "conversion/bufferize/ToHost.h"
#include "conversion/gpu/Biases.h"
#include "conversion/gpu/DeviceScalars.h"
#include "conversion/gpu/Ops.h"
#include "conversion/gpu/Overlap.h"
#include "conversion/gpu/Passes.h"
#include "conversion/gpu/Staging.h"
#include "conversion/gpu/kernels/Reducer.h"
#include "conversion/host/Footprint.h"
#include "conversion/host/Passes.h"
#include "dialect/Dialect.h"
#include "dialect/Limits.h"
#include "runtime/Abi.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <limits>

namespace mlir::strew::cuda {
namespace {

/// Arithmetic is cheap beside a trip to memory: a softmax computes its exponentials twice.
constexpr int64_t kRecomputeBudget = 32;

bool isCublasType(Type operands, Type result) {
  if (operands.isF16() || operands.isBF16())
    return result == operands || result.isF32();
  auto complex = dyn_cast<ComplexType>(operands);
  Type real = complex ? complex.getElementType() : operands;
  return result == operands && (real.isF32() || real.isF64());
}

int64_t footprintWithStaging(host::EntryOp entry) {
  return footprintOf(entry, ::strew::abi::Target::Cuda) + stagingBytesOf(entry);
}

/// The largest buffer that overlapping may keep for longer, if the entry is to fit in `limit`.
double allowanceWithin(host::EntryOp entry, int64_t limit) {
  for (double allowance = std::numeric_limits<double>::infinity();;) {
    TrialModule trial(entry);
    double largest = overlapCollectives(trial.entry(), allowance);
    planMemory(trial.module(), ::strew::abi::kAlignment);
    if (largest == 0 || footprintWithStaging(trial.entry()) <= limit)
      return allowance;
    allowance = largest / 2;
  }
}

} // namespace

LogicalResult convertToPlannedHost(ModuleOp module) {
  module.getContext()->loadDialect<CudaDialect, host::HostDialect>();
  DenseMap<StringAttr, int64_t> limits;
  for (auto function : module.getOps<func::FuncOp>())
    if (auto limit = function->getAttrOfType<IntegerAttr>(kMemoryLimitAttr))
      limits[function.getSymNameAttr()] = limit.getInt();
  if (failed(convertToHost(module, {.isBlasType = isCublasType,
                                    .denseCollectives = true,
                                    .recomputeBudget = kRecomputeBudget,
                                    .keepsScatters = true})))
    return failure();
  splitReductions(module);
  groupRows(module);
  for (auto entry : module.getOps<host::EntryOp>()) {
    keepScalarsOnDevice(entry);
    fuseBiases(entry);
    auto limit = limits.find(entry.getSymNameAttr());
    overlapCollectives(entry, limit == limits.end() ? std::numeric_limits<double>::infinity()
                                                    : allowanceWithin(entry, limit->second));
  }
  planMemory(module, ::strew::abi::kAlignment);
  return success();
}

int64_t heldBytes(Operation *local) {
  TrialModule trial(local);
  return succeeded(trial.lower(convertToPlannedHost)) ? footprintWithStaging(trial.entry()) : 0;
}

} // namespace mlir::strew::cuda
