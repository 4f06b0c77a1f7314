#include "transforms/plan/Graph.h"

#include "dialect/ExtensionOps.h"
#include "dialect/IndexedOps.h"
#include "dialect/Late.h"
#include "dialect/LocalProgram.h"
#include "dialect/OrderedOps.h"
#include "dialect/rules/Regions.h"
#include "dialect/rules/Routes.h"
#include "dialect/rules/Tensors.h"
#include "layout/Ownership.h"
#include "transforms/plan/CostModel.h"
#include "transforms/plan/TypicalSizes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/STLExtras.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

namespace mlir::strew {

bool isToBePartitioned(func::FuncOp function) {
  return !function.isExternal() && !function->hasAttr(kPartitionedAttr);
}

ShardingAttr Slot::read() const {
  switch (kind) {
  case Kind::Argument:
    return cast<func::FuncOp>(op).getArgAttrOfType<ShardingAttr>(index, kShardingAttr);
  case Kind::Result:
    return cast<func::FuncOp>(op).getResultAttrOfType<ShardingAttr>(index, kShardingAttr);
  case Kind::Redistribute:
    return cast<RedistributeOp>(op).getSharding();
  case Kind::OperandList:
  case Kind::ResultList:
    break;
  }
  auto list = op->getAttrOfType<ArrayAttr>(kind == Kind::OperandList ? kOperandShardingsAttr
                                                                     : kResultShardingsAttr);
  return list && index < list.size() ? cast<ShardingAttr>(list[index]) : nullptr;
}

const Rule *Graph::intern(Rule rule) {
  size_t hash = hashRule(rule);
  auto [begin, end] = rulesByHash.equal_range(hash);
  for (const auto &entry : llvm::make_range(begin, end))
    if (*entry.second == rule)
      return entry.second;
  return rulesByHash.emplace(hash, &rules.emplace_back(std::move(rule)))->second;
}

std::vector<Split> Graph::annotatedSplits() const {
  std::vector<Split> splits;
  for (const Node &node : nodes) {
    if (!node.pin)
      continue;
    ArrayRef<int64_t> shape = node.rule->tensors.front().type.getShape();
    for (const Placement &cut : node.pin->placements)
      if (cut.isShard())
        if (Split split = Split::of(canonicalize(*node.pin, shape), cut.dim, shape[cut.dim]);
            !llvm::is_contained(splits, split))
          splits.push_back(std::move(split));
  }
  return splits;
}

static double getTrips(Operation *op) {
  if (isa<scf::IfOp>(op))
    return 1;
  std::optional<int64_t> trips;
  if (auto loop = dyn_cast<scf::ForOp>(op))
    trips = constantTripCount(getAsOpFoldResult(loop.getLowerBound()),
                              getAsOpFoldResult(loop.getUpperBound()),
                              getAsOpFoldResult(loop.getStep()));
  return static_cast<double>(std::max<int64_t>(trips.value_or(kNominalTrips), 1));
}

/// The one mesh that the function's annotations name, else the module's first.
static FailureOr<FlatSymbolRefAttr> findMesh(func::FuncOp function) {
  FlatSymbolRefAttr found;
  LogicalResult status = success();
  auto note = [&](ShardingAttr sharding, Location loc) {
    if (sharding && found && sharding.getMesh() != found && succeeded(status))
      status = emitError(loc) << "a function runs on one mesh, but this is on "
                              << sharding.getMesh() << " and an earlier annotation on " << found;
    if (sharding && !found)
      found = sharding.getMesh();
  };
  for (BlockArgument argument : function.getArguments())
    note(Slot{Slot::Kind::Argument, function, argument.getArgNumber()}.read(), argument.getLoc());
  for (unsigned result : llvm::seq(function.getNumResults()))
    note(Slot{Slot::Kind::Result, function, result}.read(), function.getLoc());
  function.walk([&](RedistributeOp op) { note(op.getSharding(), op.getLoc()); });
  function.walk([&](PerRankOp op) { note(op.getFirstEdge(), op.getLoc()); });
  if (failed(status))
    return failure();
  if (found)
    return found;
  auto module = function->getParentOfType<ModuleOp>();
  for (MeshOp mesh : module.getOps<MeshOp>())
    return FlatSymbolRefAttr::get(mesh.getSymNameAttr());
  auto mesh = OpBuilder(module.getContext()).create<MeshOp>(module.getLoc(), "mesh", Mesh());
  return FlatSymbolRefAttr::get(SymbolTable(module).insert(mesh, module.getBody()->begin()));
}

namespace {

class GraphBuilder {
public:
  GraphBuilder(Graph &graph, bool mayRouteRows) : graph(graph), mayRouteRows(mayRouteRows) {}

  LogicalResult build() {
    func::FuncOp function = graph.function;
    for (BlockArgument argument : function.getArguments()) {
      if (isa<UnrankedTensorType>(argument.getType()))
        return emitError(argument.getLoc(), "strew needs tensors of known rank");
      if (!isTensor(argument))
        continue;
      int site = addSite(argument, {Slot::Kind::Argument, function, argument.getArgNumber()});
      graph.nodes[site].mayBePartial = false;
      graph.nodes[site].isPlain = bool(function.getArgAttr(argument.getArgNumber(), kPlainAttr));
      define(argument, {site, 1});
    }
    addBlock(function.front());
    return status;
  }

private:
  int addNode(Rule rule) {
    rule.manualAxes = manualAxes;
    Node &node = graph.nodes.emplace_back();
    node.rule = graph.intern(std::move(rule));
    node.weight = weight;
    return static_cast<int>(graph.nodes.size()) - 1;
  }

  LogicalResult verifyRecord(ShardingAttr sharding, RankedTensorType type, Operation *op) {
    if (sharding.getMesh() != graph.meshName)
      return op->emitOpError() << "must be on the function's mesh, " << graph.meshName;
    return sharding.verifyFits(graph.mesh, type.getShape(), [&] { return op->emitOpError(); });
  }

  void addSlot(int site, Slot slot) {
    Node &node = graph.nodes[site];
    node.slots.push_back(slot);
    ShardingAttr annotation = slot.read();
    if (!annotation)
      return;
    RankedTensorType type = node.rule->tensors.front().type;
    if (failed(verifyRecord(annotation, type, slot.op))) {
      status = failure();
      return;
    }
    Sharding pin = annotation.resolveLiterally(graph.mesh, type.getRank());
    if (node.pin && failed(narrow(pin, *node.pin, type)))
      status = slot.op->emitError()
               << "result " << slot.index
               << " aliases an argument or is its gradient, so both must have one sharding";
    node.pin = std::move(pin);
  }

  /// Lets `pin` ask for what `other` does too.
  LogicalResult narrow(Sharding &pin, const Sharding &other, RankedTensorType type) const {
    Sharding a = pin;
    Sharding b = other;
    auto fill = [&](Sharding &open, const Sharding &from) {
      for (int index : llvm::seq(graph.mesh.axisCount())) {
        SubAxis axis = graph.mesh.axis(index);
        if (std::erase_if(open.placements,
                          [&](const Placement &p) { return p.isOpen() && p.axis == axis; }) > 0)
          for (const Placement &placement : from.placements)
            if (placement.axis.axis == index)
              open.add(placement);
      }
    };
    fill(a, other);
    fill(b, pin);
    pin = a;
    return success(!whyInvalid(a, type.getShape()) && !whyInvalid(b, type.getShape()) &&
                   canonicalize(a, type.getShape()) == canonicalize(b, type.getShape()));
  }

  int addSite(Value like, Slot slot) {
    int site = addNode(getIdentityRule(cast<RankedTensorType>(like.getType())));
    addSlot(site, slot);
    return site;
  }

  void define(Value value, Port source) {
    graph.netOf[value] = static_cast<int>(graph.nets.size());
    graph.nets.push_back({value, source, {}, weight});
  }

  void use(OpOperand &operand, Port port) {
    graph.portOf[&operand] = port;
    if (graph.isFactory(operand.get()))
      return;
    Net &net = graph.nets[graph.netOf.at(operand.get())];
    net.uses.push_back(port);
    net.mayBeFetchedThrough = mayFetchThrough(operand);
  }

  void addBlock(Block &block) {
    for (Operation &op : block) {
      if (failed(status))
        return;
      if (llvm::any_of(op.getResultTypes(), llvm::IsaPred<UnrankedTensorType>))
        status = op.emitOpError("gives a tensor of unknown rank, which strew cannot shard");
      else if (isa<CollectiveOpInterface, LocalSliceOp, AxisIndexOp, ExternalOp>(op) &&
               !op.getParentOfType<PerRankOp>())
        status = op.emitOpError("belongs in a local program, not in one on whole tensors");
      else if (isa<scf::ForOp, scf::WhileOp, scf::IfOp>(op))
        addControlFlow(&op);
      else if (auto redistribute = dyn_cast<RedistributeOp>(op))
        addRedistribute(redistribute);
      else if (auto barrier = dyn_cast<BarrierOp>(op))
        addBarrier(barrier);
      else if (auto perRank = dyn_cast<PerRankOp>(op))
        addPerRank(perRank);
      else if (auto terminator = dyn_cast<func::ReturnOp>(op))
        addReturn(terminator);
      else if (!op.hasTrait<OpTrait::IsTerminator>())
        addOp(&op);
    }
  }

  void addRedistribute(RedistributeOp op) {
    int site = addSite(op.getResult(), {Slot::Kind::Redistribute, op});
    use(op.getInputMutable(), {site, 0});
    define(op.getResult(), {site, 1});
  }

  /// A result is a new value with the operand's source, so it shares no redistribution with it.
  void addBarrier(BarrierOp op) {
    for (auto [operand, result] : llvm::zip(op->getOpOperands(), op.getResults())) {
      if (!isTensor(result))
        continue;
      Port source;
      if (graph.isFactory(operand.get())) {
        source = {addNode(getIdentityRule(cast<RankedTensorType>(result.getType()))), 1};
        graph.nodes.back().pin = Sharding();
      } else {
        source = graph.nets[graph.netOf.at(operand.get())].source;
      }
      graph.portOf[&operand] = source;
      define(result, source);
    }
  }

  /// A site whose tensor 0 is the piece within the region, and whose tensor 1 is the whole.
  int addEdge(Value piece, Value whole, Attribute declared, Slot slot) {
    int site = addNode(getEdgeRule(
        typeOf(piece), typeOf(whole),
        resolveEdge(cast<ShardingAttr>(declared), graph.mesh, typeOf(whole).getShape())));
    addSlot(site, slot);
    const Node &node = graph.nodes[site];
    if (node.pin && succeeded(status) &&
        (llvm::any_of(node.pin->placements,
                      [&](const Placement &p) { return manualAxes[p.axis.axis]; }) ||
         !nestWithin(node.rule->tensors.back(), *node.pin)))
      status = slot.op->emitOpError("records a sharding that cannot cross its edge");
    return site;
  }

  /// The body joins the graph, with only the automatic axes to choose for.
  void addPerRank(PerRankOp op) {
    // Inlining may have brought in ops that no verifier has seen here.
    if (SymbolTableCollection symbols; failed(op.verifySymbolUses(symbols))) {
      status = failure();
      return;
    }
    AxisSet outer = std::exchange(manualAxes, op.getManualAxes());
    Block *body = op.getBody();
    for (auto [operand, piece, declared] :
         llvm::zip(op->getOpOperands(), body->getArguments(), op.getFrom())) {
      int site = addEdge(piece, operand.get(), declared,
                         {Slot::Kind::OperandList, op, operand.getOperandNumber()});
      use(operand, {site, 1});
      define(piece, {site, 0});
    }
    addBlock(*body);
    for (auto [piece, result, declared] :
         llvm::zip(body->back().getOpOperands(), op.getResults(), op.getTo())) {
      if (failed(status))
        return;
      int site = addEdge(piece.get(), result, declared,
                         {Slot::Kind::ResultList, op, piece.getOperandNumber()});
      use(piece, {site, 0});
      define(result, {site, 1});
    }
    manualAxes = outer;
  }

  /// Whether every axis is manual here, so that running replicated costs nothing.
  bool isAllManual() const {
    return manualAxes.any() && llvm::all_of(llvm::seq(graph.mesh.axisCount()),
                                            [&](int axis) { return manualAxes[axis]; });
  }

  void addReturn(func::ReturnOp op) {
    func::FuncOp function = graph.function;
    for (OpOperand &operand : op->getOpOperands()) {
      if (!isTensor(operand.get()))
        continue;
      Slot slot{Slot::Kind::Result, function, operand.getOperandNumber()};
      int site = 0;
      auto alias = function.getResultAttrOfType<IntegerAttr>(slot.index, kAliasAttr);
      auto trained = function.getResultAttrOfType<IntegerAttr>(slot.index, kGradientOfAttr);
      if (IntegerAttr twin = alias ? alias : trained) {
        Value argument = function.getArgument(twin.getValue().getZExtValue());
        site = graph.nets[graph.netOf.at(argument)].source.node;
        graph.nodes[site].isTrained |= bool(trained);
        addSlot(site, slot);
      } else {
        site = addSite(operand.get(), slot);
        graph.nodes[site].mayBePartial = false;
      }
      graph.nodes[site].isPlain |= bool(function.getResultAttr(slot.index, kPlainAttr));
      use(operand, {site, 0});
    }
  }

  /// A site for each tensor among `values`, and -1 for the others.
  SmallVector<int> addSites(ValueRange values, Slot slot) {
    return llvm::map_to_vector(values, [&](Value value) {
      if (!isTensor(value))
        return -1;
      return addSite(value, {slot.kind, slot.op, slot.index++});
    });
  }

  void defineAll(ValueRange values, ArrayRef<int> sites) {
    for (auto [value, site] : llvm::zip(values.take_back(sites.size()), sites))
      if (site >= 0)
        define(value, {site, 1});
  }

  void useAll(Operation *op, ArrayRef<int> sites) {
    for (auto [operand, site] : llvm::zip(op->getOpOperands().take_back(sites.size()), sites))
      if (site >= 0 && succeeded(status))
        use(operand, {site, 0});
  }

  void addControlFlow(Operation *op) {
    SmallVector<int> results = addSites(op->getResults(), {Slot::Kind::ResultList, op});
    SmallVector<int> inits = isa<scf::IfOp>(op) ? SmallVector<int>() : results;
    if (isa<scf::WhileOp>(op))
      inits = addSites(op->getOperands(), {Slot::Kind::OperandList, op});
    useAll(op, inits);
    double outer = std::exchange(weight, weight * getTrips(op));
    for (Region &region : op->getRegions()) {
      if (region.empty())
        continue;
      bool isBody = isa<scf::WhileOp>(op) && region.getRegionNumber() == 1;
      defineAll(region.getArguments(), isBody ? results : inits);
      addBlock(region.front());
      useAll(region.front().getTerminator(), isBody ? inits : results);
    }
    weight = outer;
    defineAll(op->getResults(), results);
  }

  /// The shardings in one of an op's lists, which must fit `tensors`.
  LogicalResult readList(Operation *op, StringRef name, ArrayRef<TensorRule> tensors,
                         SmallVectorImpl<Sharding> &shardings) {
    auto list = op->getAttrOfType<ArrayAttr>(name);
    if (!list || list.size() != tensors.size())
      return op->emitOpError() << "needs " << tensors.size() << " shardings in '" << name << "'";
    for (auto [sharding, tensor] : llvm::zip(list.getAsRange<ShardingAttr>(), tensors)) {
      if (failed(verifyRecord(sharding, tensor.type, op)))
        return failure();
      shardings.push_back(sharding.resolve(graph.mesh, tensor.type.getShape()));
    }
    return success();
  }

  LogicalResult readStrategy(Node &node) {
    Attribute operands = node.op->getDiscardableAttr(kOperandShardingsAttr);
    Attribute results = node.op->getDiscardableAttr(kResultShardingsAttr);
    if (!operands && !results)
      return success();
    std::optional<Strategy> &known = strategies[{node.rule, operands, results}];
    if (!known) {
      ArrayRef<TensorRule> tensors = node.rule->tensors;
      SmallVector<Sharding> shardings;
      if (failed(readList(node.op, kOperandShardingsAttr,
                          tensors.take_front(node.rule->operandCount), shardings)) ||
          failed(readList(node.op, kResultShardingsAttr,
                          tensors.drop_front(node.rule->operandCount), shardings)))
        return failure();
      known = findStrategy(*node.rule, shardings);
      if (!known)
        return node.op->emitOpError("cannot give these result shardings from these operand "
                                    "shardings");
    }
    node.recorded = known;
    return success();
  }

  bool isFactory(Operation *op, ArrayRef<OpOperand *> uses) const {
    auto structured = dyn_cast<linalg::LinalgOp>(op);
    return op->getNumResults() == 1 && isTensor(op->getResult(0)) &&
           llvm::all_of(uses, [&](OpOperand *use) { return graph.isFactory(use->get()); }) &&
           !isa<EinsumOp, ShardingRuleOpInterface, tensor::InsertSliceOp>(op) &&
           !isa<CollectiveOpInterface, LocalSliceOp, ScanOp, SortOp, GroupedMatmulOp,
                GroupedMatmulGradOp>(op) &&
           !(structured && structured.getNumReductionLoops() > 0) && isMemoryEffectFree(op);
  }

  void addOp(Operation *op) {
    SmallVector<OpOperand *> uses = getTensorUses(op);
    if (uses.empty() && llvm::none_of(op->getResults(), isTensor))
      return;
    std::optional<Rule> rule = getRule(op);
    if (rule && isFactory(op, uses)) {
      graph.factories[op] = graph.intern(std::move(*rule));
      return;
    }
    if (rule && hasExperts)
      mayRouteRows ? addRouting(op, *rule) : removeRouting(*rule);
    if (!rule && !isAllManual())
      graph.opsWithoutRule.push_back(op);
    int node = addNode(rule ? std::move(*rule) : getWholeRule(op));
    graph.nodes[node].op = op;
    graph.nodeOf[op] = node;
    if (failed(readStrategy(graph.nodes[node])))
      status = failure();
    int tensor = 0;
    for (OpOperand *operand : uses)
      use(*operand, {node, tensor++});
    for (Value result : op->getResults())
      if (isTensor(result))
        define(result, {node, tensor++});
  }

  Graph &graph;
  const bool mayRouteRows;
  /// Routing makes a GPU's host wait, which only the traffic of experts is worth.
  const bool hasExperts =
      graph.function.walk([](GroupedMatmulOp) { return WalkResult::interrupt(); }).wasInterrupted();
  double weight = 1;
  AxisSet manualAxes;
  LogicalResult status = success();
  DenseMap<std::tuple<const Rule *, Attribute, Attribute>, std::optional<Strategy>> strategies;
};

} // namespace

FailureOr<Graph> Graph::build(func::FuncOp function, bool mayRouteRows) {
  if (!function.getBody().hasOneBlock())
    return function.emitOpError("has several blocks; write its control flow with scf");
  FailureOr<FlatSymbolRefAttr> meshName = findMesh(function);
  if (failed(meshName) || failed(checkLateTensors(function)))
    return failure();
  Graph graph;
  graph.function = function;
  graph.meshName = *meshName;
  graph.mesh = getMesh(function, graph.meshName);
  if (failed(GraphBuilder(graph, mayRouteRows).build()))
    return failure();
  priceAtTypicalSizes(graph);
  return graph;
}

} // namespace mlir::strew
