// The solver works on the graph with its layers tied.
//
// 1. Rounds over single axes and pairs of them find a cheap plan, ignoring memory.
// 2. While that does not fit, the bytes at its fullest step get a rising price, and rounds go on.
// 3. The options of all those plans and of their neighbours go to HiGHS, which chooses among them
//    for all axes together under the limit. A small graph gives it every option that there is.
//
// A plan fits if the local program made from it does, whatever the solver's own model of memory
// says. A plan that is over may still fit once the schedule drops tensors, and then competes with
// the time to make them again added to its price.

#include "transforms/solve/AutoShard.h"

#include "dialect/Limits.h"
#include "transforms/partition/Partition.h"
#include "transforms/plan/Formulation.h"
#include "transforms/plan/Record.h"
#include "transforms/plan/Search.h"
#include "transforms/report/Report.h"
#include "transforms/schedule/Overlap.h"
#include "transforms/schedule/Schedule.h"
#include "transforms/solve/Exact.h"
#include "transforms/solve/Layers.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Process.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <utility>
#include <vector>

namespace mlir::strew {

using ::strew::ChoiceProblem;

constexpr size_t kMostRoutes = 600'000;
constexpr double kChargeGrowth = 3;

namespace {

/// A line on the terminal, once a solve has taken long enough to wonder about.
class Progress {
public:
  Progress() = default;
  Progress(const Progress &) = delete;
  Progress &operator=(const Progress &) = delete;
  ~Progress() {
    if (isShown)
      llvm::errs() << "\r\033[K";
  }

  void show(const Twine &state) {
    if (std::chrono::steady_clock::now() - start < std::chrono::seconds(1) ||
        !llvm::sys::Process::StandardErrIsDisplayed())
      return;
    llvm::errs() << "\r\033[Ksolving: " << state;
    isShown = true;
  }

private:
  std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
  bool isShown = false;
};

/// A plan for the whole graph, with its price and its real peak.
struct Trial {
  Plan plan;
  double seconds = 0;
  /// The search steers by this, which is before anything is dropped only to meet the limit.
  int64_t peakBytes = 0;
  int64_t scheduledBytes = 0;
};

class AutoSharder {
public:
  AutoSharder(const Graph &graph, Catalog &catalog, const CostModel &model,
              const MemoryBudget &budget, bool traces)
      : graph(graph), catalog(catalog), model(model), budget(budget), limit(budget.limit),
        traces(traces), tied(tieLayers(graph, catalog)), whole(graph, catalog, model),
        folded(tied.graph, catalog, model, limit ? ArrayRef(tied.lifetimes) : ArrayRef<Lifetime>()),
        pool(graph.nodes.size()) {
    for (int axis : llvm::seq(graph.mesh.axisCount()))
      if (graph.mesh.sizes[axis] > 1)
        axes.push_back(axis);
  }

  Solution run() {
    Plan propagated = propagate(graph, catalog, model);
    consider(propagated);
    Search search(tied.graph, catalog, folded, propagated);
    search.improve(axes, kMostRoutes);
    if (axes.size() > 2 && canListEverything())
      search.improveJointly(axes);
    bool isAmple = fits(considerTied(search.plan()));
    if (!isAmple)
      economize(search);
    if (!best)
      scheduleHopeless();
    if (!best)
      findLeanest(search.plan());
    if (!best)
      return {leanestScheduled->plan, 0, leanestScheduled->scheduledBytes};
    if (!isAmple && fits(*leanest))
      lowerCharges(search);
    chooseExactly(best->plan, limit ? std::max(*limit, best->peakBytes) : limit);
    if (tied.tiesAny && isAmple) {
      Search untied(graph, catalog, whole, best->plan);
      untied.improve(axes, 0);
      consider(untied.plan());
    }
    return Solution{best->plan,
                    best->seconds > 0 ? std::clamp(1 - bound / best->seconds, 0.0, 1.0) : 0,
                    best->scheduledBytes};
  }

private:
  void measure(Trial &trial) {
    std::vector<Strategy> strategies = getStrategies(catalog, trial.plan);
    recordStrategies(graph, strategies);
    OwningOpRef<func::FuncOp> local = buildLocalFunction(graph, strategies, model).function;
    if (budget.recomputation)
      reduceEarly(*local, model.hardware);
    const Memory memory = getMemory(Work(*local, model.hardware));
    trial.scheduledBytes = trial.peakBytes = memory.peakBytes;
    bool isByPolicy = budget.recomputation != Recomputation::Auto;
    if (!isByPolicy && skipsHopeless && memory.argumentBytes > *limit)
      return hopeless.push_back(&trial);
    if (!budget.recomputation ||
        (!isByPolicy && (fits(trial) || (best && best->seconds <= trial.seconds))))
      return;
    trial.seconds += saveMemory(*local, model.hardware, budget);
    trial.scheduledBytes = getMemory(Work(*local, model.hardware)).peakBytes;
    if (isByPolicy)
      trial.peakBytes = trial.scheduledBytes;
  }

  /// They cannot fit, but an error names the least that any plan needs.
  void scheduleHopeless() {
    skipsHopeless = false;
    for (Trial *trial : hopeless) {
      measure(*trial);
      if (trial->scheduledBytes < leanestScheduled->scheduledBytes)
        leanestScheduled = trial;
    }
  }

  static Candidates only(const Plan &plan) {
    Candidates candidates(plan.size());
    for (auto [options, option] : llvm::zip(candidates, plan))
      options.push_back(option);
    return candidates;
  }

  bool fits(const Trial &trial) const { return !limit || trial.peakBytes <= *limit; }

  const Trial &consider(const Plan &plan) {
    auto [entry, isNew] = trials.try_emplace(plan);
    Trial &trial = entry->second;
    if (!isNew)
      return trial;
    auto [problem, start] = whole.formulate(only(plan));
    trial = {plan, problem.costOf(start)};
    if (limit)
      measure(trial);
    if (traces)
      emitRemark(graph.function->getLoc())
          << "plan " << trials.size() << " takes " << formatSeconds(trial.seconds)
          << (limit ? " and " + formatBytes(trial.scheduledBytes) : "");
    if ((!limit || trial.scheduledBytes <= *limit) && (!best || trial.seconds < best->seconds))
      best = &trial;
    if (!leanest || trial.peakBytes < leanest->peakBytes)
      leanest = &trial;
    if (!leanestScheduled || trial.scheduledBytes < leanestScheduled->scheduledBytes)
      leanestScheduled = &trial;
    for (auto [options, option] : llvm::zip(pool, plan))
      if (!llvm::is_contained(options, option))
        options.push_back(option);
    progress.show(best ? llvm::formatv("{0} plans, the best that fits takes {1:f1} us",
                                       trials.size(), 1e6 * best->seconds)
                             .str()
                       : llvm::formatv("{0} plans, the leanest needs {1}", trials.size(),
                                       formatBytes(leanestScheduled->scheduledBytes))
                             .str());
    return trial;
  }

  const Trial &considerTied(const Plan &plan) { return consider(tied.spread(plan)); }

  ChoiceProblem::Peak modelPeak(const Plan &plan) {
    auto [problem, start] = folded.formulate(only(plan));
    return problem.peakOf(start);
  }

  void economize(Search &search) {
    constexpr int kMostSteps = 14;
    const Trial &first = considerTied(search.plan());
    // At first, halving the memory is worth a hundredth of the time.
    double charge =
        0.02 * std::max(first.seconds, 1e-9) / std::max(static_cast<double>(first.peakBytes), 1.0);
    for (int attempt = 0; attempt < kMostSteps; ++attempt, charge *= kChargeGrowth) {
      int step = modelPeak(search.plan()).step;
      if (!llvm::is_contained(steps, step))
        steps.push_back(step);
      // Steps that were the fullest before must stay as dear, or they would take turns.
      for (int full : steps)
        search.chargeMemory(full, charge / static_cast<double>(steps.size()));
      search.improve(axes, kMostRoutes);
      if (fits(considerTied(search.plan())))
        return;
    }
  }

  /// Memory is too dear once a plan has fitted. The plans on both sides of the lowest price at
  /// which one does are what HiGHS best combines.
  void lowerCharges(Search &search) {
    constexpr int kHalvings = 4;
    double factor = kChargeGrowth;
    bool hasFitted = true;
    for (int halving = 0; halving < kHalvings; ++halving) {
      factor = std::sqrt(factor);
      search.scaleCharges(hasFitted ? 1 / factor : factor);
      search.improve(axes, 0);
      hasFitted = fits(considerTied(search.plan()));
    }
  }

  /// Goes the same way under any limit, so that the peak which an error names can be met. A limit
  /// at that peak leads to a search for a cheaper plan, and what that finds may be leaner still.
  void findLeanest(const Plan &start) {
    chooseExactly(start, std::nullopt, /*minimisesPeak=*/true);
    for (const Trial *before = nullptr; !best && before != leanest;) {
      before = leanest;
      chooseExactly(leanest->plan, leanest->peakBytes);
    }
  }

  /// Whether pricing each pair of options of neighbouring nodes, on all axes at once, is
  /// affordable.
  bool canListEverything() const {
    constexpr double kMostPairs = 400'000;
    auto options = [&](Port port) {
      auto roles = static_cast<double>(tied.graph.nodes[port.node].rule->factors.size() + 1);
      return catalog.isFixed(port.node) ? 1 : std::pow(roles, static_cast<double>(axes.size()));
    };
    double pairs = 0;
    for (const Net &net : tied.graph.nets)
      for (Port use : net.uses)
        pairs += options(net.source) * options(use);
    return pairs <= kMostPairs;
  }

  static size_t countPairs(const ChoiceProblem &problem) {
    size_t pairs = 0;
    for (const ChoiceProblem::Edge &edge : problem.edges)
      pairs += edge.costs->values.size();
    return pairs;
  }

  /// The others follow the node that they are tied to.
  static bool isChosen(const Node &node) { return node.weight > 0; }

  /// The widest set of candidates around `plan` that HiGHS can take.
  Candidates gatherCandidates(const Plan &plan) {
    // With rows for memory, its time grows with the nodes as well as with their pairs of options.
    const size_t mostPairs =
        steps.empty() ? 2'000'000
                      : 25'000 / std::max<size_t>(llvm::count_if(tied.graph.nodes, isChosen), 1);
    auto join = [&](Candidates into, const Candidates &more) {
      for (auto [node, options, others] : llvm::zip(tied.graph.nodes, into, more))
        for (OptionId option : others)
          if (isChosen(node) && !llvm::is_contained(options, option))
            options.push_back(option);
      return into;
    };
    Candidates widest = join(only(plan), pool);
    auto widen = [&](ArrayRef<int> freed) {
      Candidates wider = join(widest, growCandidates(tied.graph, catalog, plan, freed));
      if (countPairs(folded.formulate(wider).problem) <= mostPairs)
        widest = std::move(wider);
    };
    for (int axis : axes)
      widen(axis);
    if (axes.size() > 1 && canListEverything())
      widen(axes);
    return widest;
  }

  /// The solver's model of memory is off by some bytes, so its limit moves by the error last seen.
  void chooseExactly(const Plan &around, std::optional<int64_t> target,
                     bool minimisesPeak = false) {
    constexpr int kMostCorrections = 4;
    Candidates candidates = gatherCandidates(around);
    auto [problem, choices] = folded.formulate(candidates);
    ::strew::ExactQuery query{std::numeric_limits<double>::infinity(), minimisesPeak, steps};
    // Rows for memory make solutions fractional, so there is more to branch on.
    query.effort.mostColumns *= steps.empty() ? 1 : 2;
    auto meets = [&](const Trial *trial) { return !target || trial->peakBytes <= *target; };
    const Trial *last = &considerTied(around);
    double modelled = problem.peakOf(choices).bytes;
    for (int attempt = 0; attempt < kMostCorrections; ++attempt) {
      if (target) {
        double corrected = modelled + static_cast<double>(*target - last->peakBytes);
        if (meets(last) && attempt > 0 && corrected <= query.limit * 1.001)
          return;
        query.limit = corrected;
      }
      ::strew::ExactAnswer answer = solveExactly(problem, choices, query);
      const Trial *previous =
          std::exchange(last, &considerTied(toPlan(candidates, answer.choices)));
      if (attempt == 0 || (meets(last) && answer.columns > 0))
        bound = answer.bound;
      if (!target || last == previous)
        return;
      modelled = problem.peakOf(answer.choices).bytes;
      query.steps = std::move(answer.steps);
      query.effort.mostColumns -= std::min(answer.columns, query.effort.mostColumns);
      if (meets(last))
        choices = std::move(answer.choices);
    }
  }

  const Graph &graph;
  Catalog &catalog;
  const CostModel &model;
  MemoryBudget budget;
  std::optional<int64_t> limit;
  bool traces;
  TiedGraph tied;
  Formulator whole;
  Formulator folded;
  SmallVector<int> axes;
  std::map<Plan, Trial> trials;
  /// The cheapest trial that fits, and those with the least peak and the least after recomputing.
  const Trial *best = nullptr;
  const Trial *leanest = nullptr;
  const Trial *leanestScheduled = nullptr;
  /// Those whose arguments alone are over the limit, and which have not been scheduled.
  std::vector<Trial *> hopeless;
  bool skipsHopeless = true;
  /// Each node's options in all trials.
  Candidates pool;
  /// The steps that have been a plan's fullest.
  std::vector<int> steps;
  double bound = 0;
  Progress progress;
};

} // namespace

Solution autoShard(const Graph &graph, Catalog &catalog, const CostModel &model,
                   const MemoryBudget &budget, bool traces) {
  return AutoSharder(graph, catalog, model, budget, traces).run();
}

} // namespace mlir::strew
