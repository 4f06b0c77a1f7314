// The passes that plan, partition, schedule and report. Each works from the IR alone. Where one
// follows another directly, an analysis also hands on why the IR is as it is.

#include "dialect/Limits.h"
#include "dialect/LocalProgram.h"
#include "dialect/Pipeline.h"
#include "dialect/Wording.h"
#include "dialect/analysis/Walk.h"
#include "transforms/Passes.h"
#include "transforms/Planning.h"
#include "transforms/normalize/Normalize.h"
#include "transforms/partition/Partition.h"
#include "transforms/pipeline/Pipelines.h"
#include "transforms/report/Causes.h"
#include "transforms/report/Report.h"
#include "transforms/schedule/Overlap.h"
#include "transforms/schedule/Schedule.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"

#include <cmath>
#include <map>
#include <utility>

namespace mlir::strew {

#define GEN_PASS_DEF_AUTOSHARDPASS
#define GEN_PASS_DEF_MICROBATCHPASS
#define GEN_PASS_DEF_PARTITIONPASS
#define GEN_PASS_DEF_PROPAGATEPASS
#define GEN_PASS_DEF_REPORTPASS
#define GEN_PASS_DEF_SCHEDULEPASS
#define GEN_PASS_DEF_STAGESPASS
#include "transforms/Passes.h.inc"

LogicalResult parseMemoryLimit(StringRef text, MLIRContext &context,
                               std::optional<int64_t> &limit) {
  if (text.empty())
    return success();
  std::string plain = text.lower();
  llvm::erase_if(plain, [](char c) { return llvm::isSpace(c) || c == '_'; });
  StringRef number = plain;
  // A bare `G` is binary, as memory sizes usually are.
  bool isBinary =
      number.consume_back("ib") || number.consume_back("i") || !number.consume_back("b");
  size_t power = number.empty() ? 0 : StringRef("kmgt").find(number.back()) + 1;
  double amount = 0;
  bool isNumber = !number.drop_back(power > 0 ? 1 : 0).getAsDouble(amount);
  amount *= std::pow(isBinary ? 1024 : 1000, power);
  if (!isNumber || !(amount >= 0 && amount < 9e18))
    return emitError(UnknownLoc::get(&context))
           << "--memory-limit=" << text
           << ": expected a number of bytes, such as 1000000, 40GiB or 80GB";
  limit = static_cast<int64_t>(amount);
  return success();
}

static LogicalResult loadHardware(StringRef name, MLIRContext &context, Hardware &hardware) {
  if (llvm::Error error = Hardware::load(name).moveInto(hardware))
    return emitError(UnknownLoc::get(&context)) << toString(std::move(error));
  return success();
}

/// An empty text means that there is no schedule.
static LogicalResult parseRecomputation(StringRef text, MLIRContext &context,
                                        std::optional<Recomputation> &policy) {
  policy = llvm::StringSwitch<std::optional<Recomputation>>(text)
               .Case("auto", Recomputation::Auto)
               .Case("none", Recomputation::None)
               .Case("selective", Recomputation::Selective)
               .Case("full", Recomputation::Full)
               .Default(std::nullopt);
  if (policy || text.empty())
    return success();
  return emitError(UnknownLoc::get(&context))
         << "--recompute=" << text << ": expected auto, none, selective or full";
}

static SmallVector<func::FuncOp> getDefinitions(ModuleOp module) {
  return llvm::filter_to_vector(module.getOps<func::FuncOp>(),
                                [](func::FuncOp function) { return !function.isExternal(); });
}

namespace {

/// What a local function cannot say of itself.
struct Origin {
  Causes causes;
  std::optional<double> gap;
  std::vector<Report::Op> opsWithoutRule;

  Report reportOn(func::FuncOp local, const Hardware &hardware) const {
    Report report = makeReport(local, hardware, &causes);
    report.gap = gap;
    report.opsWithoutRule = opsWithoutRule;
    return report;
  }
};

/// The analysis that the last pass left, by function.
struct History {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(History)
  explicit History(Operation *) {}

  std::map<Operation *, FunctionPlan> plans;
  std::map<Operation *, Origin> origins;
};

/// What the passes with the cost model's options share.
template <typename Generated>
struct PricedPass : Generated {
  using Generated::Generated;

  virtual LogicalResult run(ModuleOp module, History &history) = 0;

  void runOnOperation() override {
    request.prices.widenReductions = this->widenReductions;
    request.prices.avoidsImplicitCollectives = this->noImplicitCollectives;
    if (failed(loadHardware(this->hardware, this->getContext(), request.prices.hardware)) ||
        failed(run(this->getOperation(), this->template getAnalysis<History>())))
      this->signalPassFailure();
    this->template markAnalysesPreserved<History>();
  }

  /// Builds the local function beside the planned one, and says what the options ask about it.
  FailureOr<func::FuncOp> partition(const FunctionPlan &plan, Origin &origin) {
    LocalFunction local =
        buildLocalFunction(plan.graph, plan.strategies, getCostModel(request.prices, plan.graph));
    origin = {findCauses(plan.graph, plan.strategies, local), plan.gap};
    for (Operation *op : plan.graph.opsWithoutRule) {
      SourceWords words = getSourceWords(op->getLoc());
      if (!op->hasAttr(kFrameworkOpAttr))
        origin.opsWithoutRule.push_back(
            {words.op.empty() ? op->getName().getStringRef().str() : words.op,
             describePlace(op->getLoc()), words.module});
    }
    Report report =
        this->explains ? origin.reportOn(local.function, request.prices.hardware) : Report();
    auto listed = report.collectives.begin();
    LogicalResult status = success();
    walkOutsideBodies(local.function, [&](CollectiveOpInterface collective) {
      auto cause = origin.causes.find(collective);
      if (cause == origin.causes.end())
        return;
      if (this->noImplicitCollectives && !cause->second.isExplicit)
        status = emitError(collective.getLoc())
                 << "no strew.redistribute asks for this "
                 << StringRef(toString(collective.getKind())) << ": " << cause->second.text;
      if (listed != report.collectives.end())
        emitRemark(collective.getLoc()) << toSentence(*listed++);
    });
    if (succeeded(status))
      return local.function;
    local.function.erase();
    return failure();
  }

  /// Plans the function, and tries the plan out if an option needs its collectives or it is over
  /// `mostBytes`.
  LogicalResult plan(func::FuncOp function, History &history, std::optional<int64_t> mostBytes) {
    FailureOr<FunctionPlan> made = planFunction(function, request);
    if (failed(made))
      return failure();
    function = made.value().graph.function;
    const FunctionPlan &plan =
        history.plans.emplace(function, std::move(made).value()).first->second;
    bool isOver = mostBytes && plan.peakBytes > *mostBytes;
    if (!isOver && !this->explains && !this->noImplicitCollectives)
      return success();
    Origin origin;
    OwningOpRef<func::FuncOp> local = partition(plan, origin).value_or(nullptr);
    if (local && isOver)
      saveMemory(*local, request.prices.hardware, request.budget);
    return local && isOver ? verifyFits(origin.reportOn(*local, request.prices.hardware),
                                        *mostBytes, function.getLoc())
                           : success(static_cast<bool>(local));
  }

  PlanRequest request;
};

/// For a pass that is run alone, and for the views that `--strew-fold-view-matmul` has joined.
LogicalResult prepare(ModuleOp module) {
  if (failed(normalize(module)))
    return failure();
  for (func::FuncOp function : module.getOps<func::FuncOp>())
    if (isToBePartitioned(function)) {
      if (failed(refuseOwners(function)))
        return failure();
      checkBounds(function);
    }
  return success();
}

struct PropagatePass : PricedPass<impl::PropagatePassBase<PropagatePass>> {
  using PricedPass::PricedPass;

  LogicalResult run(ModuleOp module, History &history) override {
    request.method = replicates ? PlanRequest::Method::Replicate : PlanRequest::Method::Propagate;
    request.explainsChoices = explainsChoices;
    history.plans.clear();
    return success(succeeded(prepare(module)) &&
                   llvm::all_of(getDefinitions(module), [&](func::FuncOp function) {
                     return !isToBePartitioned(function) || succeeded(plan(function, history, {}));
                   }));
  }
};

struct AutoShardPass : PricedPass<impl::AutoShardPassBase<AutoShardPass>> {
  using PricedPass::PricedPass;

  LogicalResult run(ModuleOp module, History &history) override {
    std::optional<int64_t> limit;
    if (failed(parseMemoryLimit(memoryLimit, getContext(), limit)) ||
        failed(parseRecomputation(recompute, getContext(), request.budget.recomputation)) ||
        failed(prepare(module)))
      return failure();
    request.method = PlanRequest::Method::Solve;
    request.explainsChoices = explainsChoices;
    history.plans.clear();
    for (auto [index, function] : llvm::enumerate(getDefinitions(module))) {
      bool callerChecks = index < reserve.size();
      request.budget.limit = limit && callerChecks ? *limit - reserve[index] : limit;
      request.budget.limit = limitOfAllStages(function, request.budget.limit);
      if (isToBePartitioned(function)) {
        if (failed(plan(function, history,
                        callerChecks ? std::nullopt : limitOfAllStages(function, limit))))
          return failure();
      } else if (limit && !callerChecks &&
                 failed(verifyFits(makeReport(function, request.prices.hardware), *limit,
                                   function.getLoc()))) {
        return failure();
      }
    }
    return success();
  }
};

struct PartitionPass : PricedPass<impl::PartitionPassBase<PartitionPass>> {
  using PricedPass::PricedPass;

  LogicalResult run(ModuleOp module, History &history) override {
    std::map<Operation *, FunctionPlan> plans = std::exchange(history.plans, {});
    history.origins.clear();
    if (plans.empty() && failed(prepare(module)))
      return failure();
    for (func::FuncOp function :
         llvm::filter_to_vector(getDefinitions(module), isToBePartitioned)) {
      auto kept = plans.extract(function);
      FailureOr<FunctionPlan> plan = kept ? FailureOr<FunctionPlan>(std::move(kept.mapped()))
                                          : planFunction(function, request);
      if (failed(plan))
        return failure();
      Origin origin;
      FailureOr<func::FuncOp> local = partition(plan.value(), origin);
      if (failed(local))
        return failure();
      history.origins[*local] = std::move(origin);
      function.erase();
    }
    return success();
  }
};

/// A collective that `change` makes from another inherits its attributes, and so its cause.
void keepingCauses(func::FuncOp function, Causes &causes, function_ref<void()> change) {
  constexpr StringLiteral kCauseAttr = "strew.cause";
  SmallVector<Cause> numbered;
  walkOutsideBodies(function, [&](CollectiveOpInterface op) {
    op->setAttr(kCauseAttr, Builder(op).getIndexAttr(std::ssize(numbered)));
    numbered.push_back(causes.lookup(op));
  });
  change();
  causes.clear();
  walkOutsideBodies(function, [&](CollectiveOpInterface op) {
    auto number = cast_if_present<IntegerAttr>(op->removeAttr(kCauseAttr));
    causes[op] =
        number ? numbered[number.getInt()] : Cause{"another stage of the pipeline needs it"};
  });
}

struct SchedulePass : impl::SchedulePassBase<SchedulePass> {
  using Base::Base;

  void runOnOperation() override {
    Hardware profile;
    std::optional<int64_t> limit;
    MemoryBudget budget;
    if (failed(loadHardware(hardware, getContext(), profile)) ||
        failed(parseMemoryLimit(memoryLimit, getContext(), limit)) ||
        failed(parseRecomputation(recompute, getContext(), budget.recomputation)))
      return signalPassFailure();
    for (func::FuncOp function : getDefinitions(getOperation())) {
      const std::optional<Pipeline> pipeline = Pipeline::of(function);
      if (isToBePartitioned(function) || (pipeline && pipeline->isCut()))
        continue;
      // A saved plan names the limit for which it was made.
      auto saved = function->getAttrOfType<IntegerAttr>(kMemoryLimitAttr);
      budget.limit = limit || !saved ? limit : saved.getInt();
      if (auto reserved = function->getAttrOfType<IntegerAttr>(kReservedBytesAttr);
          reserved && budget.limit)
        *budget.limit -= reserved.getInt();
      budget.limit = limitOfAllStages(function, budget.limit);
      if (isScheduled(function)) {
        if (!budget.limit || getMemory(Work(function, profile)).peakBytes <= *budget.limit)
          continue;
        undoOverlap(function);
      }
      keepingCauses(function, getAnalysis<History>().origins[function].causes, [&] {
        saveMemory(function, profile, budget);
        if (!pipeline)
          hideCommunication(function, profile, budget.limit);
      });
    }
    markAnalysesPreserved<History>();
  }

  static bool isScheduled(func::FuncOp function) {
    bool hasMarks = false;
    walkOutsideBodies(function, [&](Operation *op) {
      hasMarks |= isa<StartOp>(op) || op->hasAttr(kRecomputedAttr);
    });
    return hasMarks;
  }
};

struct MicrobatchPass : impl::MicrobatchPassBase<MicrobatchPass> {
  using Base::Base;

  void runOnOperation() override {
    auto functions = llvm::filter_to_vector(getDefinitions(getOperation()), isToBePartitioned);
    if (functions.size() != 1) {
      emitError(getOperation().getLoc())
          << "--pipeline needs one function on whole tensors, but there are " << functions.size();
      return signalPassFailure();
    }
    if (failed(makeMicrobatch(functions.front(), {axis, microbatches, order, interleave})))
      signalPassFailure();
  }
};

struct StagesPass : impl::StagesPassBase<StagesPass> {
  using Base::Base;

  void runOnOperation() override {
    Hardware profile;
    if (failed(loadHardware(hardware, getContext(), profile)))
      return signalPassFailure();
    for (func::FuncOp function : getDefinitions(getOperation())) {
      const std::optional<Pipeline> pipeline = Pipeline::of(function);
      if (!pipeline || pipeline->isCut() || isToBePartitioned(function))
        continue;
      keepingCauses(function, getAnalysis<History>().origins[function].causes, [&] {
        if (failed(cutIntoStages(function, profile)))
          signalPassFailure();
      });
    }
    markAnalysesPreserved<History>();
  }
};

struct ReportPass : impl::ReportPassBase<ReportPass> {
  using Base::Base;

  void runOnOperation() override {
    Hardware profile;
    if (failed(loadHardware(hardware, getContext(), profile)))
      return signalPassFailure();
    for (func::FuncOp function : getDefinitions(getOperation())) {
      if (isToBePartitioned(function)) {
        emitError(function.getLoc()) << "this is no local program: run --strew-partition first";
        return signalPassFailure();
      }
      Report report = getAnalysis<History>().origins[function].reportOn(function, profile);
      if (reports)
        reports->push_back(std::move(report));
      else
        llvm::errs() << toTable(report);
    }
    markAllAnalysesPreserved();
  }

  std::vector<Report> *reports = nullptr;
};

} // namespace

void addPlanningPass(OpPassManager &manager, const SpmdOptions &options,
                     ArrayRef<int64_t> reserve) {
  // The partitioner explains the collectives, if it runs.
  bool explains = options.explains && !options.partitions;
  manager.addPass(
      options.solves || !options.memoryLimit.empty()
          ? createAutoShardPass({options.hardware, options.widenReductions,
                                 options.noImplicitCollectives, explains, options.explainsChoices,
                                 options.memoryLimit, llvm::to_vector(reserve),
                                 options.schedules ? options.recompute : ""})
          : createPropagatePass({options.hardware, options.widenReductions,
                                 options.noImplicitCollectives, explains, options.explainsChoices,
                                 options.replicates}));
}

void addLocalPasses(OpPassManager &manager, const SpmdOptions &options) {
  manager.addPass(
      createPartitionPass({options.hardware, options.widenReductions, options.noImplicitCollectives,
                           options.explains && options.partitions}));
  if (options.schedules)
    manager.addPass(createSchedulePass({options.hardware, options.memoryLimit, options.recompute}));
  manager.addPass(createStagesPass({options.hardware}));
}

std::unique_ptr<Pass> createReportPass(std::string hardware, std::vector<Report> &reports) {
  auto pass = std::make_unique<ReportPass>(ReportPassOptions{std::move(hardware)});
  pass->reports = &reports;
  return pass;
}

} // namespace mlir::strew
