#include "conversion/cpu/Bundles.h"

#include "conversion/host/JoinStages.h"
#include "conversion/ir/Strides.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

namespace mlir::strew {

static host::StageOp firstStageOf(host::KernelOp kernel) {
  return *kernel.getOps<host::StageOp>().begin();
}

static int64_t countPointwiseIterations(host::KernelOp kernel) {
  host::StageOp stage = firstStageOf(kernel);
  const Indices sizes = stage.getLoopSizes();
  if (!llvm::hasSingleElement(*kernel.getBody()) || stage.getReductions() > 0 ||
      sizes.size() != 1 || stage.getParallelCount() != 1 ||
      !llvm::all_of(stage.getBody()->without_terminator(),
                    [](Operation &step) { return isMemoryEffectFree(&step); }))
    return 0;
  return getConstantIntValue(sizes.front()).value_or(0);
}

/// Threads get equal numbers of iterations, so those should take equally long.
static bool doesTheSame(host::StageOp a, host::StageOp b) {
  auto names = [](host::StageOp stage) {
    return llvm::map_range(*stage.getBody(), [](Operation &step) { return step.getName(); });
  };
  return llvm::equal(names(a), names(b));
}

/// Once memory is planned, all temporaries have the workspace as their root.
static bool writesWhatOtherTouches(host::StageOp writer, host::StageOp other) {
  return llvm::any_of(writer.getOutputs(), [&](Value output) {
    return llvm::is_contained(llvm::map_range(other.getViews(), host::rootOf),
                              host::rootOf(output));
  });
}

static bool canAdd(const Bundle &bundle, host::KernelOp next) {
  // Each adds its pointers to what the threads are handed.
  constexpr size_t kMostKernels = 64;
  host::KernelOp last = bundle.back().kernel;
  const host::StageOp stage = firstStageOf(next);
  if (bundle.back().size == 0 || bundle.size() == kMostKernels ||
      last->getBlock() != next->getBlock() || !doesTheSame(firstStageOf(last), stage))
    return false;
  return llvm::all_of(bundle, [&](const BundledKernel &each) {
    return !writesWhatOtherTouches(firstStageOf(each.kernel), stage) &&
           !writesWhatOtherTouches(stage, firstStageOf(each.kernel)) &&
           std::all_of(std::next(last->getIterator()), next->getIterator(),
                       [&](Operation &op) { return canMovePast(each.kernel, &op); });
  });
}

std::vector<Bundle> findBundles(ArrayRef<host::KernelOp> kernels) {
  std::vector<Bundle> bundles;
  for (host::KernelOp kernel : kernels) {
    const int64_t size = countPointwiseIterations(kernel);
    if (size == 0 || bundles.empty() || !canAdd(bundles.back(), kernel))
      bundles.emplace_back();
    bundles.back().push_back({kernel, size});
  }
  return bundles;
}

} // namespace mlir::strew
