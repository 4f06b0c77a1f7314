#include "conversion/FitTarget.h"

#include "conversion/Passes.h"
#include "dialect/Limits.h"
#include "transforms/plan/Graph.h"
#include "transforms/report/Report.h"
#include "transforms/timeline/Memory.h"
#include "transforms/timeline/Sample.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/Verifier.h"

#include <optional>
#include <utility>

namespace mlir::strew {

#define GEN_PASS_DEF_FITTARGET
#include "conversion/Passes.h.inc"

namespace {

struct Attempt {
  std::vector<Report> reports;
  /// Held back, since only the last attempt counts.
  std::vector<Diagnostic> diagnostics;
  OwningOpRef<ModuleOp> savedPlan;
};

struct KeepCopyPass : PassWrapper<KeepCopyPass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(KeepCopyPass)
  explicit KeepCopyPass(OwningOpRef<ModuleOp> &copy) : copy(copy) {}

  void runOnOperation() override {
    copy = getOperation().clone();
    markAllAnalysesPreserved();
  }

  OwningOpRef<ModuleOp> &copy;
};

class FitTargetPass : public impl::FitTargetBase<FitTargetPass> {
public:
  using Base::Base;

  FitTargetPass(const SpmdOptions &given, Target target, std::vector<Report> *wanted)
      : Base({target == Target::Cuda, given.hardware, given.memoryLimit}), options(given),
        wanted(wanted) {}

  void getDependentDialects(DialectRegistry &registry) const override {
    registerSourceDialects(registry);
    registerConversionDialects(registry);
  }

  void runOnOperation() override {
    options.hardware = hardware;
    options.memoryLimit = memoryLimit;
    if (failed(parseMemoryLimit(options.memoryLimit, getContext(), limit)))
      return signalPassFailure();
    Attempt last;
    LogicalResult status = search(last);
    for (Diagnostic &diagnostic : last.diagnostics)
      getContext().getDiagEngine().emit(std::move(diagnostic));
    for (auto [function, report] : llvm::zip(functions(), last.reports))
      if (succeeded(status) && limit)
        status = verifyFits(report, *limit, function.getLoc());
    if (failed(status))
      return signalPassFailure();
    if (!options.reportedSizes.empty() && failed(resize(functions().front(), last.reports.front())))
      return signalPassFailure();
    if (!options.partitions)
      restore(*last.savedPlan);
    // The passes within have left no analysis, and verify the result if the caller wants that.
    markAllAnalysesPreserved();
    if (wanted)
      *wanted = std::move(last.reports);
  }

private:
  SmallVector<func::FuncOp> functions() {
    return llvm::filter_to_vector(getOperation().getOps<func::FuncOp>(),
                                  [](func::FuncOp function) { return !function.isExternal(); });
  }

  void restore(ModuleOp copy) { getOperation().getBodyRegion().takeBody(copy.getBodyRegion()); }

  Target target() const { return isCuda ? Target::Cuda : Target::Cpu; }

  /// Whether the back end adds nothing to a few layers, which leave nothing behind. If they did, a
  /// fuller part of the sample could hide what each adds.
  bool isClearedBySample(func::FuncOp local, const Hardware &profile) const {
    const std::optional<Sample> sample = takeSample(local);
    if (!sample || sample->accumulates)
      return false;
    const int64_t held = heldBytes(*sample->function, target());
    return held > 0 && held <= getMemory(Work(*sample->function, profile)).peakBytes;
  }

  void addBackEnd(func::FuncOp local, Report &report) {
    if (!options.countsBackEnd || isClearedBySample(local, report.hardware))
      return;
    if (int64_t added = heldBytes(local, target()) - report.peakBytes; added > 0) {
      report.peakShares.push_back({"what the back end adds", added});
      report.peakBytes += added;
    }
  }

  /// Makes the figures of `report` those of `reportedSizes`.
  LogicalResult resize(func::FuncOp local, Report &report) {
    ArrayRef<int64_t> left = options.reportedSizes;
    for (unsigned number : llvm::seq(local.getNumArguments())) {
      auto typical = local.getArgAttrOfType<DenseI64ArrayAttr>(number, kTypicalAttr);
      if (!typical)
        continue;
      if (std::cmp_less(left.size(), typical.size()))
        return emitError(local.getLoc()) << "too few sizes are given for the report";
      local.setArgAttr(number, kTypicalAttr,
                       DenseI64ArrayAttr::get(&getContext(), left.take_front(typical.size())));
      left = left.drop_front(typical.size());
    }
    if (failed(verify(local)))
      return failure();
    Report resized = makeReport(local, llvm::cantFail(Hardware::load(options.hardware)));
    for (auto [now, before] : llvm::zip_equal(resized.collectives, report.collectives))
      now.cause = before.cause;
    resized.gap = report.gap;
    resized.opsWithoutRule = report.opsWithoutRule;
    addBackEnd(local, report = std::move(resized));
    return success();
  }

  LogicalResult search(Attempt &last) {
    constexpr int kMostCorrections = 4;
    SmallVector<int64_t> reserve(functions().size());
    for (func::FuncOp function : limit ? functions() : SmallVector<func::FuncOp>())
      function->setAttr(kMemoryLimitAttr, Builder(function).getI64IntegerAttr(*limit));
    for (int attempt = 0;; ++attempt) {
      OwningOpRef<ModuleOp> source = limit ? getOperation().clone() : nullptr;
      if (failed(shard(reserve, last = {})))
        return failure();
      bool isSettled = true;
      for (auto [function, report, room] : llvm::zip(functions(), last.reports, reserve)) {
        int64_t tensors = report.peakBytes;
        addBackEnd(function, report);
        // A planner that overran its room has given its leanest plan already.
        if (!limit || report.peakBytes <= *limit || !report.gap || tensors > *limit - room)
          continue;
        room = attempt < kMostCorrections ? report.peakBytes - tensors : *limit + 1;
        isSettled = false;
      }
      if (isSettled)
        return success();
      restore(*source);
    }
  }

  LogicalResult shard(ArrayRef<int64_t> reserve, Attempt &made) {
    ScopedDiagnosticHandler holder(&getContext(), [&](Diagnostic &diagnostic) {
      made.diagnostics.push_back(std::move(diagnostic));
    });
    for (auto [function, room] : llvm::zip(functions(), reserve)) {
      if (room > 0)
        function->setAttr(kReservedBytesAttr, Builder(function).getI64IntegerAttr(room));
      else if (limit && isToBePartitioned(function))
        function->removeAttr(kReservedBytesAttr);
    }
    OpPassManager passes(ModuleOp::getOperationName());
    addPlanningPass(passes, options, reserve);
    if (!options.partitions)
      passes.addPass(std::make_unique<KeepCopyPass>(made.savedPlan));
    addLocalPasses(passes, options);
    passes.addPass(createReportPass(options.hardware, made.reports));
    return runPipeline(passes, getOperation());
  }

  SpmdOptions options;
  std::vector<Report> *wanted = nullptr;
  std::optional<int64_t> limit;
};

} // namespace

std::unique_ptr<Pass> createFitTarget(const SpmdOptions &options, Target target,
                                      std::vector<Report> *reports) {
  return std::make_unique<FitTargetPass>(options, target, reports);
}

} // namespace mlir::strew
