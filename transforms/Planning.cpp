#include "transforms/Planning.h"

#include "dialect/Wording.h"
#include "dialect/analysis/Walk.h"
#include "dialect/rules/Routes.h"
#include "transforms/plan/Choices.h"
#include "transforms/plan/Record.h"
#include "transforms/plan/Search.h"
#include "transforms/solve/AutoShard.h"
#include "transforms/solve/Regather.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringSet.h"

#include <memory>
#include <optional>
#include <string>
#include <utility>

namespace mlir::strew {

CostModel getCostModel(CostModel prices, const Graph &graph) {
  prices.mesh = graph.mesh;
  prices.intend(graph.annotatedSplits());
  return prices;
}

static void warn(const Graph &graph, const Hardware &hardware) {
  // All layers of a model run one line, which gets one warning.
  llvm::StringSet<> given;
  auto warnOnce = [&](Operation *op, const std::string &what) {
    if (!op->hasAttr(kResultShardingsAttr) &&
        given
            .insert(describePlace(op->getLoc()) + getSourceWords(op->getLoc()).op +
                    op->getName().getStringRef().str() + what)
            .second)
      emitWarning(op->getLoc()) << nameOp(op) << what;
  };
  for (Operation *op : graph.opsWithoutRule)
    if (!op->hasAttr(kFrameworkOpAttr))
      warnOnce(op, " has no sharding rule, so it runs replicated");
  walkOutsideBodies(graph.function, [&](Operation *op) {
    if (auto name = op->getAttrOfType<StringAttr>(kFrameworkOpAttr))
      warnOnce(op, " is not compiled: the framework runs " + name.str() +
                       (llvm::is_contained(graph.opsWithoutRule, op) ? " on whole tensors"
                                                                     : " on each rank's pieces"));
  });
  auto axes = llvm::to_vector(hardware.axisLinks.keys());
  llvm::sort(axes);
  for (StringRef axis : axes)
    if (!llvm::is_contained(graph.mesh.names, axis))
      emitWarning(graph.function->getLoc()) << "the hardware profile has figures for axis '" << axis
                                            << "', which mesh " << graph.meshName << " lacks";
}

static FunctionPlan choose(Graph built, const PlanRequest &request) {
  FunctionPlan made{std::move(built)};
  const Graph &graph = made.graph;
  CostModel model = getCostModel(request.prices, graph);
  Catalog catalog(graph, model);
  Plan plan;
  if (request.method == PlanRequest::Method::Solve) {
    Solution solution = autoShard(graph, catalog, model, request.budget, request.explainsChoices);
    plan = std::move(solution.plan);
    made.gap = solution.gap;
    made.peakBytes = solution.peakBytes;
  } else if (request.method == PlanRequest::Method::Propagate) {
    plan = propagate(graph, catalog, model);
  } else {
    for (int node : llvm::seq(static_cast<int>(graph.nodes.size())))
      plan.push_back(catalog.first(node));
  }
  if (request.explainsChoices)
    explainChoices(graph, catalog, plan);
  made.strategies = getStrategies(catalog, plan);
  recordStrategies(graph, made.strategies);
  return made;
}

FailureOr<FunctionPlan> planFunction(func::FuncOp function, const PlanRequest &request) {
  FailureOr<Graph> graph = Graph::build(function);
  if (failed(graph))
    return failure();
  warn(graph.value(), request.prices.hardware);
  // Copied first, since choosing leaves a plan on record.
  OwningOpRef<func::FuncOp> spare = request.budget.limit ? function.clone() : nullptr;
  auto leanest = std::make_unique<FunctionPlan>(choose(std::move(graph).value(), request));
  auto isOver = [&] { return request.budget.limit && leanest->peakBytes > *request.budget.limit; };
  auto attempt = [&](bool mayRouteRows) {
    FailureOr<Graph> other = Graph::build(
        cast<func::FuncOp>(OpBuilder(leanest->graph.function).clone(**spare)), mayRouteRows);
    if (failed(other))
      return false;
    auto plan = std::make_unique<FunctionPlan>(choose(std::move(other).value(), request));
    if (plan->peakBytes < leanest->peakBytes)
      std::swap(plan, leanest);
    plan->graph.function.erase();
    return true;
  };
  // The solver's model of memory lacks the room for the worst load.
  auto routes = [&] {
    return llvm::any_of(llvm::zip(leanest->graph.nodes, leanest->strategies), [](auto each) {
      return routesRows(*std::get<0>(each).rule, std::get<1>(each));
    });
  };
  bool mayRouteRows = true;
  if (isOver() && routes() && !attempt(mayRouteRows = false))
    return failure();
  if (isOver() && regatherLate(*spare) && !attempt(mayRouteRows || routes()))
    return failure();
  return std::move(*leanest);
}

} // namespace mlir::strew
