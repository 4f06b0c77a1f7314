#include "conversion/cpu/Bundles.h"

#include "conversion/ir/Strides.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

namespace mlir::strew {

static host::StageOp firstStageOf(host::KernelOp kernel) {
  return *kernel.getOps<host::StageOp>().begin();
}

static BundledKernel measure(host::KernelOp kernel) {
  // Threads share whole rows.
  constexpr int64_t kLongestRow = 1 << 14;
  host::StageOp stage = firstStageOf(kernel);
  const std::optional<SmallVector<int64_t>> sizes = getConstantIntValues(stage.getLoopSizes());
  if (!llvm::hasSingleElement(*kernel.getBody()) || stage.getReductions() > 0 || !sizes ||
      sizes->empty() || stage.getParallelCount() != sizes->size() ||
      !llvm::all_of(stage.getBody()->without_terminator(),
                    [](Operation &step) { return isMemoryEffectFree(&step); }))
    return {kernel};
  const int64_t row = ShapedType::getNumElements(ArrayRef(*sizes).drop_front());
  return {kernel, row > kLongestRow ? 0 : sizes->front() * row, row};
}

/// Threads get equal numbers of iterations, so those should take equally long.
static bool doesTheSame(host::StageOp a, host::StageOp b) {
  auto names = [](host::StageOp stage) {
    return llvm::map_range(*stage.getBody(), [](Operation &step) { return step.getName(); });
  };
  return llvm::equal(names(a), names(b));
}

/// Once memory is planned, temporaries share the workspace. A pointer that has passed through a
/// branch or a loop may point anywhere.
static bool mayOverlap(Value a, Value b) {
  auto isKnown = [](Value view) {
    return isa_and_present<host::ArgumentOp, host::ResultOp, host::ConstantOp, host::WorkspaceOp>(
        host::rootOf(view).getDefiningOp());
  };
  return host::rootOf(a) == host::rootOf(b) || !isKnown(a) || !isKnown(b);
}

static bool mayWrite(host::StageOp writer, Value view) {
  return llvm::any_of(writer.getOutputs(), [&](Value output) { return mayOverlap(output, view); });
}

static bool writesWhatOtherTouches(host::StageOp writer, host::StageOp other) {
  return llvm::any_of(other.getViews(), [&](Value view) { return mayWrite(writer, view); });
}

static bool canFollow(host::StageOp stage, Operation &op) {
  auto load = dyn_cast<host::LoadOp>(op);
  return load ? !mayWrite(stage, load.getView())
              : isMemoryEffectFree(&op) || isa<host::CountFlopsOp, host::InFlightOp>(op);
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
                       [&](Operation &op) { return canFollow(firstStageOf(each.kernel), op); });
  });
}

std::vector<Bundle> findBundles(ArrayRef<host::KernelOp> kernels) {
  std::vector<Bundle> bundles;
  for (host::KernelOp kernel : kernels) {
    const BundledKernel next = measure(kernel);
    if (next.size == 0 || bundles.empty() || !canAdd(bundles.back(), kernel))
      bundles.emplace_back();
    bundles.back().push_back(next);
  }
  return bundles;
}

} // namespace mlir::strew
