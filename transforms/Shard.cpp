#include "transforms/Shard.h"

#include "dialect/Limits.h"
#include "transforms/normalize/Normalize.h"
#include "transforms/partition/Partition.h"
#include "transforms/plan/Graph.h"
#include "transforms/plan/Record.h"
#include "transforms/plan/Search.h"
#include "transforms/report/Causes.h"
#include "transforms/report/Report.h"
#include "transforms/solve/AutoShard.h"
#include "transforms/solve/Loops.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace mlir::strew {

/// `1000000`, `1e9`, `40GiB`, `1.5 GB`. A bare `G` is binary, as memory sizes usually are.
static std::optional<int64_t> parseBytes(StringRef text) {
  std::string plain = text.lower();
  llvm::erase_if(plain, [](char c) { return llvm::isSpace(c) || c == '_'; });
  StringRef number = plain;
  bool isBinary =
      number.consume_back("ib") || number.consume_back("i") || !number.consume_back("b");
  size_t prefix = number.empty() ? StringRef::npos : StringRef("kmgt").find(number.back());
  double amount = 0;
  if (number.drop_back(prefix == StringRef::npos ? 0 : 1).getAsDouble(amount))
    return std::nullopt;
  if (prefix != StringRef::npos)
    amount *= std::pow(isBinary ? 1024 : 1000, prefix + 1);
  return amount >= 0 && amount < 9e18 ? std::optional(static_cast<int64_t>(amount)) : std::nullopt;
}

static Plan replicateAll(const Graph &graph, const Catalog &catalog) {
  Plan plan;
  for (int node : llvm::seq(static_cast<int>(graph.nodes.size())))
    plan.push_back(catalog.first(node));
  return plan;
}

namespace {

class Sharder {
public:
  Sharder(const SpmdOptions &options, Hardware hardware, std::optional<int64_t> memoryLimit)
      : options(options), hardware(std::move(hardware)), memoryLimit(memoryLimit) {}

  LogicalResult run(func::FuncOp function, bool mayUnhoist = true) {
    if (!isToBePartitioned(function))
      return function.isExternal() ? success() : checkLocal(function);
    FailureOr<Graph> built = Graph::build(function);
    if (failed(built))
      return failure();
    const Graph &graph = built.value();
    CostModel model{graph.mesh, hardware, options.widenReductions, options.noImplicitCollectives};
    model.intend(graph.annotatedSplits());
    if (memoryLimit && mayUnhoist && unhoistIfNeeded(graph, model, *memoryLimit))
      return run(function, /*mayUnhoist=*/false);
    warn(graph);
    Catalog catalog(graph, model);
    bool solves = options.solves || memoryLimit;
    FailureOr<Solution> solved = solves ? autoShard(graph, catalog, model, memoryLimit)
                                 : options.replicates ? Solution{replicateAll(graph, catalog)}
                                                      : Solution{propagate(graph, catalog, model)};
    if (failed(solved))
      return failure();
    std::vector<Strategy> strategies = getStrategies(catalog, solved.value().plan);
    recordStrategies(graph, strategies);
    if (!options.partitions && !options.reports && !options.explains &&
        !options.noImplicitCollectives)
      return success();

    LocalFunction local = buildLocalFunction(graph, strategies, model);
    LogicalResult status = explain(graph, strategies, local,
                                   solves ? std::optional(solved.value().gap) : std::nullopt);
    (options.partitions && succeeded(status) ? function : local.function).erase();
    return status;
  }

private:
  void warn(const Graph &graph) const {
    for (Operation *op : graph.opsWithoutRule)
      if (!op->hasAttr(kResultShardingsAttr))
        emitWarning(op->getLoc()) << "'" << op->getName()
                                  << "' has no sharding rule, so it runs replicated";
    auto axes = llvm::to_vector(hardware.axisLinks.keys());
    llvm::sort(axes);
    for (StringRef axis : axes)
      if (!llvm::is_contained(graph.mesh.names, axis))
        emitWarning(graph.function->getLoc())
            << "the hardware profile has figures for axis '" << axis << "', which mesh "
            << graph.meshName << " lacks";
    if (memoryLimit && llvm::any_of(graph.nets, [](const Net &net) {
          return !cast<ShapedType>(net.value.getType()).hasStaticShape();
        }))
      emitWarning(graph.function->getLoc())
          << "the memory limit holds only while dynamic sizes are at most " << kNominalSize;
  }

  /// A local program leaves nothing to choose, but must still fit.
  LogicalResult checkLocal(func::FuncOp function) const {
    if (!memoryLimit && !options.reports)
      return success();
    Report report = makeReport(function, hardware);
    if (memoryLimit && report.peakBytes > *memoryLimit)
      return emitError(function.getLoc())
             << "this local program needs " << report.peakBytes
             << " bytes a rank, more than the limit of " << *memoryLimit;
    if (options.reports && function.isPublic())
      options.reports->push_back(std::move(report));
    return success();
  }

  LogicalResult explain(const Graph &graph, ArrayRef<Strategy> strategies,
                        const LocalFunction &local, std::optional<double> gap) {
    if (!options.reports && !options.explains && !options.noImplicitCollectives)
      return success();
    Causes causes = findCauses(graph, strategies, local);
    LogicalResult status = success();
    local.function->walk([&](CollectiveOpInterface collective) {
      auto cause = causes.find(collective);
      if (options.noImplicitCollectives && cause != causes.end() && !cause->second.isExplicit)
        status = emitError(collective.getLoc())
                 << "no strew.redistribute asks for this "
                 << StringRef(toString(collective.getKind())) << ": " << cause->second.text;
    });
    if (failed(status))
      return status;

    Report report = makeReport(local.function, hardware, &causes);
    report.gap = gap;
    for (Operation *op : graph.opsWithoutRule)
      report.opsWithoutRule.push_back({op->getName().getStringRef().str(), describe(op->getLoc())});
    if (options.explains)
      remarkOn(local.function, causes, report);
    if (options.reports &&
        SymbolTable::getSymbolVisibility(local.function) == SymbolTable::Visibility::Public)
      options.reports->push_back(std::move(report));
    return success();
  }

  static void remarkOn(func::FuncOp local, const Causes &causes, const Report &report) {
    auto entry = report.collectives.begin();
    local.walk([&](CollectiveOpInterface collective) {
      if (!causes.contains(collective))
        return;
      emitRemark(collective.getLoc()) << toSentence(*entry++);
    });
  }

  const SpmdOptions &options;
  Hardware hardware;
  std::optional<int64_t> memoryLimit;
};

} // namespace

LogicalResult shard(ModuleOp module, const SpmdOptions &options) {
  auto error = [&] { return emitError(UnknownLoc::get(module.getContext())); };
  llvm::Expected<Hardware> hardware = Hardware::load(options.hardware);
  if (!hardware)
    return error() << toString(hardware.takeError());
  std::optional<int64_t> memoryLimit = parseBytes(options.memoryLimit);
  if (!memoryLimit && !options.memoryLimit.empty())
    return error() << "--memory-limit=" << options.memoryLimit
                   << ": expected a number of bytes, such as 1000000, 40GiB or 80GB";
  if (failed(normalize(module)))
    return failure();
  hardware->heldBytes = options.heldBytes;
  if (memoryLimit && options.heldBytes)
    for (func::FuncOp function : module.getOps<func::FuncOp>())
      function->setAttr(kMemoryLimitAttr, Builder(function).getI64IntegerAttr(*memoryLimit));
  Sharder sharder(options, std::move(*hardware), memoryLimit);
  for (func::FuncOp function : llvm::to_vector(module.getOps<func::FuncOp>()))
    if (failed(sharder.run(function)))
      return failure();
  return success();
}

} // namespace mlir::strew
