// Prints a module with strategies on record that no cost model need ever choose.
//
//   force_strategies FILE random   gives most ops one, often following their operands
//   force_strategies FILE every    also returns each op's results under each of its strategies

#include "dialect/Elements.h"
#include "dialect/rules/Strategy.h"
#include "layout/Ownership.h"
#include "test/layout/Model.h"
#include "transforms/Passes.h"
#include "transforms/plan/Graph.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Parser/Parser.h"
#include "llvm/ADT/STLExtras.h"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <random>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

namespace mlir::strew {

static std::vector<Combiner> combinersOf(RankedTensorType type) {
  if (isa<ComplexType>(type.getElementType()))
    return {Combiner::Sum, Combiner::Prod};
  return {Combiner::Sum, Combiner::Max, Combiner::Min, Combiner::Prod};
}

/// The strategy with these roles as the IR can record it, which is by its shardings.
static std::optional<Strategy> recordable(const Rule &rule, Roles roles) {
  std::optional<Strategy> strategy = applyRoles(rule, std::move(roles));
  return strategy ? findStrategy(rule, strategy->shardings) : std::nullopt;
}

/// The same, with the parts and windows of `tensor` taken as they lie in `sharding`.
static std::optional<Strategy> recordableAs(const Rule &rule, Roles roles, int tensor,
                                            const Sharding &sharding) {
  std::optional<Strategy> strategy =
      applyRoles(rule, toSpareFactors(rule, tensor, sharding, std::move(roles)));
  if (strategy)
    strategy = recut(rule, std::move(*strategy), tensor, sharding);
  return strategy ? findStrategy(rule, strategy->shardings) : std::nullopt;
}

static void record(const Graph &graph, Operation *op, const Rule &rule, const Strategy &strategy) {
  auto all = llvm::map_to_vector(strategy.shardings, [&](const Sharding &sharding) -> Attribute {
    return ShardingAttr::from(graph.meshName, graph.mesh, sharding);
  });
  Builder builder(op);
  op->setAttr(kOperandShardingsAttr,
              builder.getArrayAttr(ArrayRef(all).take_front(rule.operandCount)));
  op->setAttr(kResultShardingsAttr,
              builder.getArrayAttr(ArrayRef(all).drop_front(rule.operandCount)));
}

static void forceRandom(const Graph &graph) {
  std::mt19937 random(graph.nodes.size());
  std::vector<Strategy> chosen;
  for (const Node &node : graph.nodes) {
    const Rule &rule = *node.rule;
    Strategy strategy = applyRoles(rule, {}).value_or(Strategy());
    auto tryOneOf = [&](std::vector<Roles> options) {
      if (std::optional<Strategy> next = recordable(rule, options[random() % options.size()]))
        strategy = std::move(*next);
    };
    size_t tensor = random() % rule.tensors.size();
    RankedTensorType type = rule.tensors[tensor].type;
    Sharding drawn;
    for (int axis : llvm::seq(graph.mesh.axisCount())) {
      tryOneOf(varyRoles(rule, strategy, graph.mesh.axis(axis)));
      std::vector<Sharding> options = ::strew::test::extensionsOf(
          drawn, graph.mesh.axis(axis), type.getShape(), combinersOf(type));
      drawn = options[random() % options.size()];
    }
    auto tryToTake = [&](size_t index, const Sharding &sharding) {
      auto taken = static_cast<int>(index);
      tryOneOf(induceRoles(rule, taken, sharding, strategy.roles));
      if (mayRecut(rule.tensors[index]) && random() % 4 != 0)
        strategy = recordableAs(rule, strategy.roles, taken, sharding).value_or(strategy);
    };
    if (random() % 2 == 0)
      tryToTake(tensor, canonicalize(drawn, type.getShape()));
    if (node.op) {
      for (auto [index, use] : llvm::enumerate(getTensorUses(node.op))) {
        if (graph.isFactory(use->get()) || random() % 2 == 0)
          continue;
        Port source = graph.nets[graph.netOf.at(use->get())].source;
        tryToTake(index, chosen[source.node].shardings[source.tensor]);
      }
      if (random() % 8 != 0)
        record(graph, node.op, rule, strategy);
    }
    chosen.push_back(std::move(strategy));
  }
}

static std::vector<Strategy> allStrategies(const Mesh &mesh, const Rule &rule) {
  std::vector<Strategy> all;
  std::unordered_set<Roles, ::strew::ShardingHash> seen;
  auto add = [&](std::vector<Roles> options) {
    for (Roles &roles : options)
      if (std::optional<Strategy> strategy = recordable(rule, std::move(roles)))
        if (seen.insert(strategy->roles).second)
          all.push_back(std::move(*strategy));
  };
  for (auto [index, tensor] : llvm::enumerate(rule.tensors))
    for (const Sharding &sharding :
         ::strew::test::canonicalShardings(mesh, tensor.type.getShape(), combinersOf(tensor.type)))
      add(induceRoles(rule, static_cast<int>(index), sharding, {}));
  for (int axis : llvm::seq(mesh.axisCount()))
    for (size_t base : llvm::seq(all.size()))
      add(varyRoles(rule, all[base], mesh.axis(axis)));
  for (auto [index, tensor] : llvm::enumerate(rule.tensors)) {
    if (!mayRecut(tensor))
      continue;
    auto taken = static_cast<int>(index);
    for (const Sharding &sharding :
         ::strew::test::canonicalShardings(mesh, tensor.type.getShape(), combinersOf(tensor.type)))
      for (Roles &roles : induceRoles(rule, taken, sharding, {}))
        if (std::optional<Strategy> strategy = recordableAs(rule, roles, taken, sharding))
          if (llvm::none_of(all,
                            [&](const Strategy &s) { return s.shardings == strategy->shardings; }))
            all.push_back(std::move(*strategy));
  }
  return all;
}

/// A tensor like `input` that is partial as `sharding`, with terms of its own on every rank. Merely
/// redistributing would leave the identity on all ranks but one, which hides most faults.
static Value makePartial(OpBuilder &b, const Graph &graph, Value input, const Sharding &sharding,
                         Combiner combiner) {
  Location loc = input.getLoc();
  Type element = getElementTypeOrSelf(input);
  SmallVector<OpFoldResult> sizes = tensor::getMixedSizes(b, loc, input);
  auto rank = static_cast<unsigned>(sizes.size());
  Value isFirst =
      generate(b, loc, {b.getIndexAttr(groupSize(sharding.partialAxes()))}, b.getI1Type(), {},
               [&](ValueRange, ValueRange index) -> Value {
                 return b.create<arith::CmpIOp>(loc, arith::CmpIPredicate::eq, index[0],
                                                b.create<arith::ConstantIndexOp>(loc, 0));
               });
  Value init = generate(b, loc, sizes, element, {}, [&](ValueRange, ValueRange) {
    return createIdentity(b, loc, element, combiner);
  });
  AffineMap loops = b.getMultiDimIdentityMap(rank + 1);
  SmallVector<utils::IteratorType> iterators(rank, utils::IteratorType::parallel);
  iterators.push_back(utils::IteratorType::reduction);
  auto op = b.create<linalg::GenericOp>(
      loc, init.getType(), ValueRange{input, isFirst}, init,
      ArrayRef{loops.dropResult(rank), loops.getMinorSubMap(1), loops.dropResult(rank)}, iterators,
      [&](OpBuilder &, Location, ValueRange in) {
        Value square = combine(b, loc, Combiner::Prod, in[0], in[0]);
        Value term = b.create<arith::SelectOp>(
            loc, in[1], combine(b, loc, Combiner::Prod, square, in[0]), in[0]);
        b.create<linalg::YieldOp>(loc, combine(b, loc, combiner, in[2], term));
      });
  Roles roles = sharding;
  for (Placement &role : roles.placements)
    if (role.isPartial())
      role = Placement::shard(role.axis, static_cast<int>(rank));
  if (std::optional<Rule> rule = getRule(op))
    if (std::optional<Strategy> strategy = recordable(*rule, roles))
      record(graph, op, *rule, *strategy);
  return op.getResult(0);
}

static void forceEvery(const Graph &graph) {
  func::FuncOp function = graph.function;
  Operation *terminator = function.front().getTerminator();
  SmallVector<DictionaryAttr> attributes;
  function.getAllResultAttrs(attributes);
  OpBuilder b(terminator);
  size_t count = 0;
  for (const Node &node : graph.nodes) {
    if (!node.op || node.op->getBlock() != &function.front())
      continue;
    for (const Strategy &strategy : allStrategies(graph.mesh, *node.rule)) {
      ++count;
      Operation *copy = node.op->clone();
      for (auto [use, sharding] : llvm::zip(getTensorUses(node.op), strategy.shardings))
        if (std::optional<Combiner> combiner = sharding.combiner())
          copy->walk([&, from = use->get(),
                      to = makePartial(b, graph, use->get(), sharding, *combiner)](Operation *op) {
            op->replaceUsesOfWith(from, to);
          });
      record(graph, b.insert(copy), *node.rule, strategy);
      if (!isa<RankedTensorType>(copy->getResult(0).getType()))
        continue;
      terminator->insertOperands(terminator->getNumOperands(), copy->getResults());
      for (Attribute sharding : copy->getAttrOfType<ArrayAttr>(kResultShardingsAttr))
        attributes.push_back(b.getDictionaryAttr(b.getNamedAttr(kShardingAttr, sharding)));
    }
  }
  function.setType(b.getFunctionType(function.getArgumentTypes(), terminator->getOperandTypes()));
  function.setAllResultAttrs(attributes);
  llvm::outs() << "// " << count << " strategies\n";
}

static LogicalResult run(StringRef file, StringRef mode) {
  DialectRegistry registry;
  registerSourceDialects(registry);
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.loadAllAvailableDialects();
  OwningOpRef<ModuleOp> module = parseSourceFile<ModuleOp>(file, &context);
  PassManager manager(&context);
  manager.addPass(createNormalizePass());
  if (!module || failed(manager.run(*module)))
    return failure();
  FailureOr<Graph> graph = Graph::build(module->lookupSymbol<func::FuncOp>("main"));
  if (failed(graph))
    return failure();
  (mode == "every" ? forceEvery : forceRandom)(graph.value());
  module->print(llvm::outs());
  return success();
}

} // namespace mlir::strew

int main(int argc, char **argv) {
  return argc == 3 && mlir::succeeded(mlir::strew::run(argv[1], argv[2])) ? 0 : 1;
}
