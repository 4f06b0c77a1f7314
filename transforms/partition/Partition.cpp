// Walks the source function once, and builds the local function beside it.

#include "transforms/partition/Partition.h"

#include "dialect/Elements.h"
#include "dialect/ExtensionOps.h"
#include "dialect/rules/Sizes.h"
#include "dialect/rules/Tensors.h"
#include "layout/Ownership.h"
#include "transforms/partition/FactoryElements.h"
#include "transforms/partition/GlobalSizes.h"
#include "transforms/partition/LocalBuilder.h"
#include "transforms/partition/LocalOp.h"
#include "transforms/partition/Pause.h"
#include "transforms/partition/Redistributor.h"
#include "transforms/partition/Shifter.h"
#include "transforms/partition/Tidy.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/SaveAndRestore.h"

#include <cstdint>
#include <map>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

namespace mlir::strew {

namespace {

class Partitioner : OpBuilder::Listener {
public:
  Partitioner(const Graph &graph, ArrayRef<Strategy> strategies, const CostModel &model)
      : graph(graph), strategies(strategies), b(graph.meshName, model), sizes(b, scalars),
        pieces(b), shifter(b) {
    b.setListener(this);
  }

  LocalFunction run() {
    func::FuncOp source = graph.function;
    b.setInsertionPoint(source);
    b.loc = source.getLoc();
    func::FuncOp function = b.cloneWithoutRegions(source);
    function->setAttr(kPartitionedAttr, graph.meshName);
    Operation *terminator = source.front().getTerminator();
    emitBlock(source.front(), function.getBody(), /*carriesSizes=*/true);
    function.setType(b.getFunctionType(function.front().getArgumentTypes(),
                                       function.front().getTerminator()->getOperandTypes()));
    SmallVector<DictionaryAttr> attributes;
    source.getAllArgAttrs(attributes);
    function.setAllArgAttrs(describe(source.getArguments(), attributes));
    attributes.clear();
    source.getAllResultAttrs(attributes);
    function.setAllResultAttrs(describe(terminator->getOperands(), attributes));
    tidy(function);
    insertPause(function);
    return {function, std::move(demands)};
  }

private:
  void notifyOperationInserted(Operation *op, OpBuilder::InsertPoint) override {
    if (isa<CollectiveOpInterface>(op))
      demands[op] = demand;
  }

  const Sharding &shardingAt(Port port) const {
    return strategies[port.node].shardings[port.tensor];
  }
  const Sharding &heldAs(Value tensor) const {
    return shardingAt(graph.nets[graph.netOf.at(tensor)].source);
  }

  /// The attributes of the local function's arguments or results.
  SmallVector<DictionaryAttr> describe(ValueRange values, ArrayRef<DictionaryAttr> given) {
    SmallVector<DictionaryAttr> all(given);
    for (auto [index, value] : llvm::enumerate(values)) {
      if (!isTensor(value))
        continue;
      NamedAttrList attributes(given[index]);
      attributes.set(kGlobalTypeAttr, TypeAttr::get(value.getType()));
      all[index] = attributes.getDictionary(b.getContext());
      for (int64_t dim : llvm::seq(typeOf(value).getRank()))
        if (typeOf(value).isDynamicDim(dim))
          all.push_back(b.getDictionaryAttr(b.getNamedAttr(
              kSizeOfAttr, b.getDenseI64ArrayAttr({static_cast<int64_t>(index), dim}))));
    }
    return all;
  }

  void define(Value tensor, Value piece) {
    const Net &net = graph.nets[graph.netOf.at(tensor)];
    auto needs = llvm::map_to_vector(net.uses, [&](Port use) { return &shardingAt(use); });
    pieces.define(tensor, shardingAt(net.source), piece, needs);
  }

  /// Builds in the block that defines the tensor, so what a loop does not change stays outside it.
  void moveToHomeOf(Value tensor) {
    Block *home = scalars.lookup(tensor.getParentBlock());
    if (b.getInsertionBlock() != home)
      b.setInsertionPoint(home->findAncestorOpInBlock(*b.getInsertionBlock()->getParentOp()));
  }

  Value pieceOf(Value tensor, const Sharding &sharding) {
    if (graph.isFactory(tensor))
      return manufacture({tensor, sharding});
    OpBuilder::InsertionGuard guard(b);
    moveToHomeOf(tensor);
    demand = {tensor, sharding};
    return pieces.get(tensor, sharding, sizes.of(tensor));
  }

  /// Redistributes a result at once if all its users need one sharding that takes no more memory,
  /// so that a large partial value does not wait for them.
  void shrinkEarly(Value tensor) {
    ArrayRef<Port> uses = graph.nets[graph.netOf.at(tensor)].uses;
    if (uses.empty())
      return;
    const Sharding &need = shardingAt(uses.front());
    ArrayRef<int64_t> shape = typeOf(tensor).getShape();
    if (need == heldAs(tensor) ||
        localElements(need, shape) > localElements(heldAs(tensor), shape) ||
        llvm::any_of(uses, [&](Port use) { return shardingAt(use) != need; }))
      return;
    const Node &user = graph.nodes[uses.front().node];
    Operation *first = user.op ? user.op : *tensor.user_begin();
    Location producer = std::exchange(b.loc, first->getLoc());
    pieceOf(tensor, need);
    b.loc = producer;
  }

  Value pieceFor(OpOperand &use) {
    return isTensor(use.get()) ? pieceOf(use.get(), shardingAt(graph.portOf.at(&use)))
                               : scalars.lookup(use.get());
  }

  /// A strategy in which a factory makes its result as `sharding`, or less divided, with no
  /// exchange.
  const Strategy &factoryStrategy(const Rule &rule, const Sharding &sharding) {
    auto &known = factoryStrategies[&rule];
    auto [entry, isNew] = known.try_emplace(sharding);
    if (!isNew)
      return entry->second;
    std::vector<Roles> options = induceRoles(rule, rule.operandCount, sharding, {});
    options.emplace_back();
    for (Roles &roles : options) {
      std::optional<Strategy> strategy = applyRoles(rule, std::move(roles));
      if (strategy && strategy->shifted.empty() &&
          (strategy->shardings.back() == sharding || strategy->roles.isReplicated()))
        return entry->second = std::move(*strategy);
    }
    return entry->second;
  }

  /// A piece of a factory's result.
  struct Order {
    Value tensor;
    Sharding sharding;
  };

  Value findManufactured(const Order &order) {
    for (const auto &[made, piece] : manufactured[order.tensor])
      if (made == order.sharding)
        return piece;
    return nullptr;
  }

  /// Keeps its own stack, since a chain of factories may be as long as the program.
  Value manufacture(const Order &wanted) {
    SmallVector<Order> orders{wanted};
    while (!orders.empty()) {
      Order order = orders.pop_back_val();
      if (findManufactured(order))
        continue;
      OpBuilder::InsertionGuard guard(b);
      llvm::SaveAndRestore location(b.loc, order.tensor.getLoc());
      moveToHomeOf(order.tensor);
      SmallVector<Order> missing;
      if (Value piece = tryToManufacture(order, missing)) {
        manufactured[order.tensor].emplace_back(order.sharding, piece);
        continue;
      }
      orders.push_back(std::move(order));
      llvm::append_range(orders, llvm::reverse(missing));
    }
    return findManufactured(wanted);
  }

  Value fillPartial(linalg::FillOp fill, const Sharding &sharding, Combiner combiner) {
    Value tensor = fill.getResult(0);
    Value scalar = scalars.lookup(fill.value());
    bool isZero = matchPattern(scalar, m_PosZeroFloat()) || matchPattern(scalar, m_Zero());
    Value empty = b.createEmpty(typeOf(tensor), sharding, sizes.of(tensor));
    Type element = typeOf(empty).getElementType();
    if (isZero && combiner == Combiner::Sum)
      scalar = createZero(b, b.loc, element);
    else
      scalar = b.keepOnFirst(widen(b, b.loc, scalar, element), sharding.partialAxes(), combiner);
    return b.create<linalg::FillOp>(b.loc, scalar, empty).getResult(0);
  }

  /// Gives null, and builds nothing, if it needs pieces that are still `missing`.
  Value tryToManufacture(const Order &order, SmallVectorImpl<Order> &missing) {
    Value tensor = order.tensor;
    const Sharding &sharding = order.sharding;
    Operation *op = tensor.getDefiningOp();
    auto fill = dyn_cast<linalg::FillOp>(op);
    std::optional<Combiner> combiner = sharding.combiner();
    if (combiner && fill && fill.value().getType() == typeOf(tensor).getElementType())
      return fillPartial(fill, sharding, *combiner);

    const Rule &rule = *graph.factories.at(op);
    Sharding cut = sharding.withoutPartials();
    const Strategy &strategy = factoryStrategy(rule, cut);
    // A slice's own strategies all need more of its source than it keeps.
    bool isComputed = (strategy.shardings.back() != cut || isa<tensor::ExtractSliceOp>(op)) &&
                      !isComputingByElement && isComputedByElement(tensor);
    const Sharding &made = isComputed ? cut : strategy.shardings.back();
    auto need = [&](const Order &other) {
      Value piece = findManufactured(other);
      if (!piece)
        missing.push_back(other);
      return piece;
    };
    if (made != sharding) {
      Value piece = need({tensor, made});
      return piece ? pieces.convert(piece, typeOf(tensor), made, sharding, sizes.of(tensor))
                   : nullptr;
    }
    if (isComputed) {
      // This looks back only so far. The tensors at which it stops are made by their own ops.
      llvm::SaveAndRestore computing(isComputingByElement, true);
      return computeByElement(b, sizes, scalars, tensor, sharding,
                              [&](Value operand) { return pieceOf(operand, {}); });
    }
    for (auto [use, needed] : llvm::zip(getTensorUses(op), strategy.shardings))
      need({use->get(), needed});
    return missing.empty() ? emitOp(op, rule, strategy).front() : nullptr;
  }

  /// Copies `op` and settles what in its regions speaks of whole tensors.
  Operation *copy(Operation *op) {
    // A mapping of its own, since a factory is copied several times and its results are not
    // scalars.
    IRMapping mapping;
    op->walk([&](Operation *user) {
      for (Value operand : user->getOperands())
        if (Value local = scalars.lookupOrNull(operand))
          mapping.map(operand, local);
    });
    Operation *result = b.clone(*op, mapping);
    result->removeAttr(kOperandShardingsAttr);
    result->removeAttr(kResultShardingsAttr);
    result->walk([&](tensor::DimOp dim) {
      if (result->isAncestor(dim.getSource().getParentRegion()->getParentOp()))
        return;
      OpBuilder::InsertionGuard guard(b);
      b.setInsertionPoint(dim);
      dim.replaceAllUsesWith(sizes.sizeAt(dim.getSource(), dim.getIndex()));
      dim.erase();
    });
    return result;
  }

  SmallVector<Value> emitOp(Operation *op, const Rule &rule, const Strategy &strategy) {
    SmallVector<Value> operands;
    SmallVector<Sizes, 4> shapes;
    for (auto [use, sharding] : llvm::zip(getTensorUses(op), strategy.shardings)) {
      operands.push_back(pieceOf(use->get(), sharding));
      shapes.push_back(sizes.of(use->get()));
    }
    for (Value result : op->getResults())
      if (isTensor(result))
        shapes.push_back(sizes.of(result));
    demand = {nullptr, {}, op};
    Operation *local = copy(op);
    SmallVector<OpOperand *> uses = getTensorUses(local);
    for (auto [use, piece] : llvm::zip(uses, operands))
      use->set(piece);
    // Within an op that has no rule, everything is replicated.
    if (local->getNumRegions() > 0 && !isa<linalg::LinalgOp>(local))
      local->walk([](RedistributeOp inner) {
        inner.replaceAllUsesWith(inner.getInput());
        inner.erase();
      });
    return localize(b, {op, local, std::move(uses), rule, strategy, shapes, shifter});
  }

  /// The local types of `values`, and then an index for each dynamic size if those are carried.
  SmallVector<Type> typesOf(ValueRange values, bool carriesSizes) {
    SmallVector<Type> types;
    size_t dynamic = 0;
    for (Value value : values) {
      types.push_back(isTensor(value) ? b.localType(typeOf(value), heldAs(value))
                                      : value.getType());
      dynamic += isTensor(value) && carriesSizes ? typeOf(value).getNumDynamicDims() : 0;
    }
    types.append(dynamic, b.getIndexType());
    return types;
  }

  SmallVector<Value> operandsOf(Operation *op, bool carriesSizes) {
    auto operands =
        llvm::map_to_vector(op->getOpOperands(), [&](OpOperand &use) { return pieceFor(use); });
    for (Value operand : op->getOperands())
      if (carriesSizes && isTensor(operand))
        llvm::append_range(operands, sizes.dynamicOf(operand));
    return operands;
  }

  /// The counterpart of `typesOf`.
  void bind(ValueRange values, ValueRange locals) {
    ValueRange carried = locals.drop_front(values.size());
    for (auto [value, local] : llvm::zip(values, locals)) {
      if (!isTensor(value)) {
        scalars.map(value, local);
        continue;
      }
      define(value, local);
      size_t dynamic = std::min(typeOf(value).getNumDynamicDims(), carried.size());
      sizes.set(value, carried.take_front(dynamic));
      carried = carried.drop_front(dynamic);
    }
  }

  /// Gives the tensors of a loop the sizes of its inits, if no iteration changes them.
  bool keepsSizes(scf::ForOp loop) {
    for (auto [init, result] : llvm::zip(loop.getInitArgs(), loop.getResults()))
      for (int64_t dim : llvm::seq(isTensor(init) ? typeOf(init).getRank() : 0))
        if (!haveSameSize(init, dim, result, dim))
          return false;
    for (auto [init, argument, result] :
         llvm::zip(loop.getInitArgs(), loop.getRegionIterArgs(), loop.getResults())) {
      sizes.set(argument, sizes.dynamicOf(init));
      sizes.set(result, sizes.dynamicOf(init));
    }
    return true;
  }

  void emitControlFlow(Operation *op) {
    auto loop = dyn_cast<scf::ForOp>(op);
    bool carriesSizes = !loop || !keepsSizes(loop);
    OperationState state(op->getLoc(), op->getName(), operandsOf(op, carriesSizes),
                         typesOf(op->getResults(), carriesSizes));
    for (size_t count = op->getNumRegions(); count > 0; --count)
      state.addRegion();
    Operation *local = b.create(state);
    inheritAttributes(op, local);
    for (auto [region, target] : llvm::zip(op->getRegions(), local->getRegions()))
      if (!region.empty())
        emitBlock(region.front(), target, carriesSizes);
    bind(op->getResults(), local->getResults());
  }

  void emitBarrier(BarrierOp op) {
    auto inputs =
        llvm::map_to_vector(op->getOpOperands(), [&](OpOperand &use) { return pieceFor(use); });
    auto local = b.create<BarrierOp>(b.loc, ValueRange(inputs).getTypes(), inputs, /*pause=*/false);
    inheritAttributes(op, local);
    for (auto [input, result] : llvm::zip(op.getInputs(), op.getResults()))
      sizes.set(result, sizes.dynamicOf(input));
    bind(op.getResults(), local.getResults());
  }

  /// The sizes of the rank's piece of a tensor at an edge of a region, on its manual axes.
  SmallVector<OpFoldResult> sizesWithin(Value whole, Port edge) {
    return b.indexing().localShape(graph.nodes[edge.node].rule->tensors.back().declared,
                                   sizes.of(whole));
  }

  /// A rank holds the same elements on both sides of an edge.
  void crossEdge(Value piece, Value tensor) {
    Type type = b.localType(typeOf(tensor), heldAs(tensor));
    define(tensor, castTensor(b, b.loc, piece, type));
  }

  void emitPerRank(PerRankOp op) {
    Block *body = op.getBody();
    scalars.map(body, b.getInsertionBlock());
    SmallVector<Value> dynamic;
    for (auto [use, argument] : llvm::zip(op->getOpOperands(), body->getArguments())) {
      crossEdge(pieceFor(use), argument);
      SmallVector<Value> own;
      for (auto [dim, size] : llvm::enumerate(sizesWithin(use.get(), graph.portOf.at(&use))))
        if (typeOf(argument).isDynamicDim(dim))
          own.push_back(b.at(size).materialize());
      sizes.set(argument, own);
      llvm::append_range(dynamic, sizes.dynamicOf(use.get()));
    }
    scalars.map(body->getArguments().take_back(dynamic.size()), dynamic);

    for (Operation &step : body->without_terminator())
      emit(step);
    b.loc = op.getLoc();
    ValueRange given = body->back().getOperands().drop_front(op.getNumResults());
    for (auto [use, result] : llvm::zip(body->back().getOpOperands(), op.getResults())) {
      size_t count = typeOf(result).getNumDynamicDims();
      sizes.set(result, llvm::map_to_vector(given.take_front(count),
                                            [&](Value size) { return scalars.lookup(size); }));
      given = given.drop_front(count);
      for (auto [size, due] :
           llvm::zip(sizes.of(use.get()), sizesWithin(result, graph.portOf.at(&use))))
        sizes.assertEqual(due, size, "strew.local must yield the rank's piece of each result");
      crossEdge(pieceFor(use), result);
    }
  }

  void emitNode(Operation *op, int node) {
    const Rule &rule = *graph.nodes[node].rule;
    sizes.infer(op, rule, getTensorUses(op));
    SmallVector<Value> results = emitOp(op, rule, strategies[node]);
    for (auto [result, piece] : llvm::zip(op->getResults(), results))
      sizes.complete(result, piece);
    bind(op->getResults(), results);
    for (Value result : op->getResults())
      if (isTensor(result))
        shrinkEarly(result);
  }

  void emitBlock(Block &source, Region &region, bool carriesSizes) {
    OpBuilder::InsertionGuard guard(b);
    SmallVector<Type> types = typesOf(source.getArguments(), carriesSizes);
    auto locations = llvm::map_to_vector(source.getArguments(), [](Value v) { return v.getLoc(); });
    locations.resize(types.size(), b.loc);
    Block *block = b.createBlock(&region, {}, types, locations);
    scalars.map(&source, block);
    bind(source.getArguments(), block->getArguments());
    for (Operation &op : source.without_terminator())
      emit(op);
    Operation *last = source.getTerminator();
    b.loc = last->getLoc();
    b.create(last->getLoc(), last->getName().getIdentifier(), operandsOf(last, carriesSizes), {},
             last->getAttrs());
  }

  void emit(Operation &op) {
    b.loc = op.getLoc();
    if (isa<scf::ForOp, scf::WhileOp, scf::IfOp>(op)) {
      emitControlFlow(&op);
    } else if (auto redistribute = dyn_cast<RedistributeOp>(op)) {
      sizes.set(redistribute, sizes.dynamicOf(redistribute.getInput()));
      define(redistribute, pieceFor(redistribute.getInputMutable()));
    } else if (auto barrier = dyn_cast<BarrierOp>(op)) {
      emitBarrier(barrier);
    } else if (auto perRank = dyn_cast<PerRankOp>(op)) {
      emitPerRank(perRank);
    } else if (auto dim = dyn_cast<tensor::DimOp>(op)) {
      scalars.map(dim.getResult(), sizes.sizeAt(dim.getSource(), scalars.lookup(dim.getIndex())));
    } else if (auto factory = graph.factories.find(&op); factory != graph.factories.end()) {
      sizes.infer(&op, *factory->second, getTensorUses(&op));
    } else if (auto node = graph.nodeOf.find(&op); node != graph.nodeOf.end()) {
      emitNode(&op, node->second);
    } else {
      bind(op.getResults(), copy(&op)->getResults());
    }
  }

  const Graph &graph;
  ArrayRef<Strategy> strategies;
  LocalBuilder b;
  IRMapping scalars;
  GlobalSizes sizes;
  Redistributor pieces;
  Shifter shifter;
  Demand demand;
  DenseMap<Operation *, Demand> demands;
  DenseMap<Value, SmallVector<std::pair<Sharding, Value>, 1>> manufactured;
  bool isComputingByElement = false;
  std::map<const Rule *, std::unordered_map<Sharding, Strategy, ::strew::ShardingHash>>
      factoryStrategies;
};

} // namespace

LocalFunction buildLocalFunction(const Graph &graph, ArrayRef<Strategy> strategies,
                                 const CostModel &model) {
  return Partitioner(graph, strategies, model).run();
}

} // namespace mlir::strew
