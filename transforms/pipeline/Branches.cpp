// Writes the code of each rank of the pipeline's axis into a branch of its own:
//
//   1. Ranks hand over the arguments that one owns and another needs too, such as a tied weight.
//   2. They follow the order of passes and hand-overs.
//   3. Each final op runs where its inputs are, and results go where they are wanted.

#include "dialect/Dialect.h"
#include "dialect/Elements.h"
#include "dialect/Late.h"
#include "dialect/LocalProgram.h"
#include "dialect/RankIndexing.h"
#include "dialect/rules/Tensors.h"
#include "support/DeadOps.h"
#include "transforms/cost/Times.h"
#include "transforms/pipeline/LocalSizes.h"
#include "transforms/pipeline/Orders.h"
#include "transforms/pipeline/Pipelines.h"
#include "transforms/schedule/Pieces.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"

#include <deque>

namespace mlir::strew {
namespace {

class BranchWriter {
public:
  BranchWriter(func::FuncOp function, Pipeline given, const Hardware &hardware)
      : function(function), body(function.front()), pipeline(std::move(given)), hardware(hardware),
        meshName(function->getAttrOfType<FlatSymbolRefAttr>(kPartitionedAttr)),
        mesh(getMesh(function)), number(body.getArgument(pipeline.argumentOwners.size())) {
    const auto own = static_cast<int>(llvm::find(mesh.names, pipeline.axis) - mesh.names.begin());
    mesh.sizes[own] = pipeline.ranks;
    axis = mesh.axis(own);
  }

  LogicalResult run() {
    function.walk([&](LocalSliceOp slice) {
      IRRewriter rewriter(slice);
      expandLocalSlice(rewriter, slice);
    });
    const Work work(function, hardware);
    FailureOr<Stages> cut = Stages::cut(work, pipeline);
    if (failed(cut))
      return failure();
    stages = std::move(cut).value();
    findHandOvers(work);
    chooseOwners();
    const std::optional<std::vector<PipelineStep>> steps =
        orderPasses(pipeline, stages, handOvers, needs);
    if (!steps)
      return emitError(function.getLoc())
             << "the order " << pipeline.order << " deadlocks with " << pipeline.microbatches
             << " microbatches on " << pipeline.stageCount() << " stages";
    SymbolTable::lookupNearestSymbolFrom<MeshOp>(function, meshName).setAxisSizes(mesh.sizes);
    for (int64_t rank : llvm::seq(pipeline.ranks))
      ranks.emplace_back(function.getLoc(), rank);
    for (const auto &[argument, users] : argumentUsers)
      for (int64_t user : users)
        bring(argument, user);
    for (const PipelineStep &step : *steps) {
      if (const HandOver *each = step.handOver)
        handOver(each->tensor, step.pass.microbatch, rankOf(each->maker),
                 rankOf(each->users.front()));
      else
        runPass(pipeline.table.emplace_back(step.pass));
    }
    runFinalOps();
    gatherResults();
    if (unsent)
      return emitError(unsent.getLoc())
             << "another stage needs this value, but it is no tensor of known sizes";
    replaceBody();
    return success();
  }

private:
  static constexpr int64_t kAll = -1;

  struct Rank {
    Rank(Location loc, int64_t number) : number(number), b(loc, loc.getContext()) {
      b.setInsertionPointToStart(block.get());
    }

    const int64_t number;
    std::unique_ptr<Block> block = std::make_unique<Block>();
    ImplicitLocOpBuilder b;
    /// By the body's value and its microbatch, or `kAll`.
    DenseMap<std::pair<Value, int64_t>, Value> values;
    /// For each barrier over microbatches, its inputs so far: combined, or to be joined.
    DenseMap<Operation *, SmallVector<Value>> collected;
    SmallVector<Value> results;
  };

  int64_t rankOf(Stages::Place place) const { return place.stage % pipeline.ranks; }
  std::pair<Value, int64_t> keyOf(Value value, int64_t microbatch) const {
    return {value, stages.varying.contains(value) ? microbatch : kAll};
  }

  /// Visits the arguments and the results of placed ops that these values are, or are made from.
  void forSources(SmallVector<Value> left, DenseSet<Value> &seen,
                  function_ref<void(Value)> visit) const {
    while (!left.empty()) {
      Value value = left.pop_back_val();
      Operation *maker = value.getDefiningOp();
      if (!seen.insert(value).second)
        continue;
      if (!maker || stages.places.contains(maker))
        visit(value);
      else
        left.append(getInputsOf(maker));
    }
  }

  void findHandOvers(const Work &work) {
    for (Operation &op : body.without_terminator())
      if (!stages.places.contains(&op) && op.use_empty() && !isMemoryEffectFree(&op))
        checks.push_back(&op);
    const Group pair = Group::of(hardware, mesh, {axis});
    llvm::MapVector<std::pair<Value, int64_t>, HandOver> found;
    for (const auto &[place, ops] : stages.ops) {
      DenseSet<Value> seen;
      for (Operation *op : llvm::concat<Operation *const>(ops, std::as_const(checks))) {
        forSources(place.kind == Pipeline::Final ? SmallVector<Value>() : getInputsOf(op), seen,
                   [&](Value source) {
                     if (isa<BlockArgument>(source))
                       return void(argumentUsers[source].insert(rankOf(place)));
                     const Stages::Place maker = stages.places.at(source.getDefiningOp());
                     if (rankOf(maker) == rankOf(place))
                       return maker == place ? void() : void(needs.emplace(place, maker));
                     const int64_t bytes =
                         isa<RankedTensorType>(source.getType()) ? work.rank.bytesOf(source) : 0;
                     const double seconds = collectiveSeconds(hardware, CollectiveKind::Exchange,
                                                              static_cast<double>(bytes), pair);
                     found.insert({{source, rankOf(place)}, {source, maker, {}, seconds}})
                         .first->second.users.push_back(place);
                   });
      }
    }
    handOvers = llvm::to_vector(llvm::make_second_range(found));
  }

  static bool canBeOwned(Type type) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    return tensor && tensor.getRank() > 0;
  }

  std::optional<unsigned> twinOf(unsigned result) {
    for (StringRef name : {kAliasAttr, kGradientOfAttr})
      if (auto argument = function.getResultAttrOfType<IntegerAttr>(result, name))
        return argument.getInt();
    return std::nullopt;
  }

  /// An argument that only final ops use, such as an optimizer's state, gets its owner later.
  void chooseOwners() {
    for (BlockArgument argument : body.getArguments()) {
      const unsigned own = argument.getArgNumber();
      int64_t owner = own < pipeline.argumentOwners.size() && canBeOwned(argument.getType()) &&
                              pipeline.ranks > 1
                          ? pipeline.argumentOwners[own]
                          : Pipeline::kEverywhere;
      if (auto *users = argumentUsers.find(argument);
          owner == Pipeline::kAnywhere && users != argumentUsers.end())
        owner = users->second.front();
      if (owner != Pipeline::kAnywhere)
        homes[argument] = owner;
    }
  }

  /// The rank's own value for one of the body's. It runs the shared ops that this needs.
  Value get(Rank &rank, Value wanted, int64_t microbatch) {
    for (SmallVector<Value> left{wanted}; !left.empty();) {
      Value value = left.back();
      if (rank.values.contains(keyOf(value, microbatch))) {
        left.pop_back();
      } else if (value == number) {
        rank.values[{value, microbatch}] = rank.b.create<arith::ConstantIndexOp>(microbatch);
      } else if (isa<BlockArgument>(value)) {
        // Its type changes if it has an owner.
        rank.values[{value, kAll}] =
            homes.at(value) < 0 ? value : rank.b.create<tensor::CastOp>(value.getType(), value);
      } else if (stages.places.contains(value.getDefiningOp())) {
        // Only sizes can be lacking here, if they depend on another stage's data.
        rank.values[keyOf(value, microbatch)] = unsent = value;
      } else {
        const size_t known = left.size();
        for (Value input : getInputsOf(value.getDefiningOp()))
          if (!rank.values.contains(keyOf(input, microbatch)))
            left.push_back(input);
        if (left.size() == known)
          copy(rank, value.getDefiningOp(), microbatch);
      }
    }
    return rank.values.at(keyOf(wanted, microbatch));
  }

  void copy(Rank &rank, Operation *op, int64_t microbatch) {
    IRMapping mapping;
    for (Value input : getInputsOf(op))
      mapping.map(input, get(rank, input, microbatch));
    Operation *clone = rank.b.clone(*op, mapping);
    for (auto [result, own] : llvm::zip_equal(op->getResults(), clone->getResults()))
      rank.values[keyOf(result, microbatch)] = own;
  }

  /// What a rank has in place of a tensor of these sizes that another owns.
  static Value createNothing(ImplicitLocOpBuilder &b, SmallVector<OpFoldResult> sizes,
                             Type element) {
    sizes.front() = b.create<arith::ConstantIndexOp>(0).getResult();
    return b.create<tensor::EmptyOp>(sizes, element);
  }

  static RankedTensorType ownedType(Type type) {
    auto shape = llvm::to_vector(cast<RankedTensorType>(type).getShape());
    shape.front() = ShapedType::kDynamic;
    return cast<RankedTensorType>(type).clone(shape);
  }

  SmallVector<OpFoldResult> sizesOn(Rank &rank, Value tensor, int64_t microbatch) {
    auto [known, isNew] = localSizes.try_emplace(tensor);
    if (isNew)
      known->second = findLocalSizes(tensor);
    if (isNew && known->second && !typeOf(tensor).hasStaticShape())
      for (Operation &added : body.without_terminator())
        if (!stages.places.contains(&added) && llvm::any_of(added.getOperands(), [&](Value each) {
              return stages.varying.contains(each);
            }))
          stages.varying.insert_range(added.getResults());
    if (!known->second) {
      unsent = tensor;
      return {};
    }
    SmallVector<OpFoldResult> sizes = *known->second;
    for (auto [dim, size] : llvm::enumerate(sizes)) {
      if (auto scalar = dyn_cast<Value>(size))
        size = get(rank, scalar, microbatch);
      else if (cast<RankedTensorType>(tensor.getType()).isDynamicDim(dim))
        size = getValueOrCreateConstantIndexOp(rank.b, rank.b.getLoc(), size);
    }
    return sizes;
  }

  /// Both ranks describe the tensor by their own piece, which the other axes do not cut further.
  void handOver(Value tensor, int64_t microbatch, int64_t from, int64_t to) {
    for (Rank *rank : {&ranks[from], &ranks[to]}) {
      ImplicitLocOpBuilder &b = rank->b;
      b.setLoc(tensor.getLoc());
      const SmallVector<OpFoldResult> own = sizesOn(*rank, tensor, microbatch);
      if (unsent)
        return;
      const SmallVector<OpFoldResult> sizes =
          own.empty() ? SmallVector<OpFoldResult>{b.getIndexAttr(1)} : own;
      Value piece = rank->number == from ? get(*rank, tensor, microbatch)
                                         : createNothing(b, sizes, getElementTypeOrSelf(tensor));
      if (own.empty() && rank->number == from)
        piece = reshapeTo(b, piece, sizes);
      // Or else equal receipts would be merged.
      if (rank->number == to)
        piece = b.create<BarrierOp>(piece.getType(), piece, /*pause=*/false).getResult(0);
      auto [shape, dynamic] = decomposeMixedValues(sizes);
      auto on = [&](int64_t owner) {
        return ShardingAttr::from(meshName, mesh, {{Placement::on(axis, owner)}});
      };
      const RankedTensorType type = ownedType(piece.getType());
      Value moved =
          b.create<ExchangeOp>(type, castTensor(b, b.getLoc(), piece, type), dynamic,
                               getAxisNames(b.getContext(), mesh, {axis}), on(from), on(to),
                               b.getDenseI64ArrayAttr(shape), nullptr, nullptr, nullptr, nullptr);
      if (rank->number == from) {
        // Nothing uses the sender's result.
        b.create<BarrierOp>(type, moved, /*pause=*/false);
        continue;
      }
      moved = castTensor(b, b.getLoc(), moved, type.clone(shape));
      rank->values[keyOf(tensor, microbatch)] = own.empty() ? reshapeTo(b, moved, own) : moved;
    }
  }

  /// For a value that is the same for all microbatches.
  void bring(Value value, int64_t to) {
    const int64_t home = homes.try_emplace(value, to).first->second;
    if (home >= 0 && home != to && !ranks[to].values.contains({value, kAll}))
      handOver(value, kAll, home, to);
  }

  void collect(Rank &rank, Operation *barrier, int64_t microbatch) {
    ImplicitLocOpBuilder &b = rank.b;
    Value term = get(rank, barrier->getOperand(0), microbatch);
    SmallVector<Value> &all = rank.collected[barrier];
    auto combiner = barrier->getAttrOfType<IntegerAttr>(kCombinesAttr);
    auto product = term.getDefiningOp<EinsumOp>();
    if (!combiner || all.empty()) {
      all.push_back(term);
    } else if (product && barrier->getOperand(0).hasOneUse()) {
      all.back() = addProduct(b, product, product.getInputs(), all.back());
    } else {
      all.back() = generate(
          b, b.getLoc(), tensor::getMixedSizes(b, b.getLoc(), term), getElementTypeOrSelf(term),
          {all.back(), term}, [&](ValueRange terms, ValueRange) {
            return combine(b, b.getLoc(), static_cast<Combiner>(combiner.getInt()), terms[0],
                           terms[1]);
          });
      // Or the additions would fuse, and keep every term until the last.
      all.back() = b.create<BarrierOp>(term.getType(), all.back(), /*pause=*/false).getResult(0);
    }
    if (microbatch + 1 < pipeline.microbatches)
      return;
    Value result = barrier->getResults().back(), whole = all.back();
    if (!combiner)
      whole =
          b.create<tensor::ConcatOp>(barrier->getAttrOfType<IntegerAttr>(kJoinsAttr).getInt(), all);
    rank.values[{result, kAll}] = castTensor(b, b.getLoc(), whole, result.getType());
    homes[result] = rank.number;
  }

  void runPass(const Pipeline::Pass &pass) {
    Rank &rank = ranks[pass.stage % pipeline.ranks];
    for (Operation *check :
         pass.kind == Pipeline::Forward ? ArrayRef(checks) : ArrayRef<Operation *>())
      copy(rank, check, pass.microbatch);
    for (Operation *op : stages.ops.at({pass.stage, pass.kind})) {
      rank.b.setLoc(op->getLoc());
      isOverMicrobatches(op) ? collect(rank, op, pass.microbatch) : copy(rank, op, pass.microbatch);
      // A single microbatch's values need no combining to be results.
      for (Value result : pipeline.microbatches == 1 ? op->getResults() : ValueRange())
        homes[result] = rank.number;
    }
  }

  SmallVector<Value> sourcesOf(SmallVector<Value> values) const {
    SmallVector<Value> sources;
    DenseSet<Value> seen;
    forSources(std::move(values), seen, [&](Value source) { sources.push_back(source); });
    return sources;
  }

  /// The home of an argument among them, or else that of the tensor of the highest rank.
  int64_t chooseRank(ArrayRef<Value> sources) const {
    std::tuple<bool, int64_t, int64_t> best{false, -1, 0};
    for (Value source : sources)
      if (auto type = dyn_cast<RankedTensorType>(source.getType());
          homes.lookup_or(source, -1) >= 0)
        best = std::max(best,
                        {isa<BlockArgument>(source), type ? type.getRank() : 0, -homes.at(source)});
    return -std::get<2>(best);
  }

  void runFinalOps() {
    SmallVector<double> seconds(pipeline.ranks);
    for (Operation *op : stages.ops[{0, Pipeline::Final}]) {
      const SmallVector<Value> sources = sourcesOf(getInputsOf(op));
      const int64_t rank = chooseRank(sources);
      for (Value source : sources)
        bring(source, rank);
      copy(ranks[rank], op, 0);
      for (Value result : op->getResults())
        homes[result] = rank;
      seconds[rank] += stages.secondsOf.lookup(op);
    }
    SmallVector<double> clocks(pipeline.ranks);
    for (const Pipeline::Pass &pass : pipeline.table)
      clocks[pass.stage % pipeline.ranks] = pass.start + pass.seconds;
    for (int64_t rank : llvm::seq(pipeline.ranks))
      pipeline.table.push_back({rank, 0, Pipeline::Final, clocks[rank], seconds[rank]});
  }

  void gatherResults() {
    pipeline.resultOwners.resize(function.getNumResults(), Pipeline::kEverywhere);
    for (auto [index, result, owner] :
         llvm::enumerate(body.getTerminator()->getOperands(), pipeline.resultOwners)) {
      const SmallVector<Value> sources = sourcesOf({result});
      if (std::optional<unsigned> twin = twinOf(index))
        owner = homes.try_emplace(body.getArgument(*twin), chooseRank(sources)).first->second;
      if (!canBeOwned(result.getType()) || pipeline.ranks == 1)
        owner = Pipeline::kEverywhere;
      if (owner == Pipeline::kAnywhere)
        owner = chooseRank(sources);
      for (Rank &rank : ranks) {
        ImplicitLocOpBuilder &b = rank.b;
        const bool hasIt = owner < 0 || owner == rank.number;
        for (Value source : hasIt ? sources : SmallVector<Value>())
          bring(source, rank.number);
        const SmallVector<OpFoldResult> sizes =
            hasIt ? SmallVector<OpFoldResult>() : sizesOn(rank, result, 0);
        if (unsent)
          return;
        Value own =
            hasIt ? get(rank, result, 0) : createNothing(b, sizes, getElementTypeOrSelf(result));
        rank.results.push_back(
            owner < 0 ? own : castTensor(b, b.getLoc(), own, ownedType(result.getType())));
      }
    }
  }

  Attribute withOwner(Attribute sharding, int64_t owner) const {
    auto placements = llvm::to_vector(cast<ShardingAttr>(sharding).getPlacements());
    placements[axis.axis] = ShardingAttr::from(meshName, mesh, {{Placement::on(axis, owner)}})
                                .getPlacements()[axis.axis];
    return ShardingAttr::get(function->getContext(), meshName, placements);
  }

  void replaceBody() {
    while (!body.empty())
      body.back().erase();
    ImplicitLocOpBuilder b = ImplicitLocOpBuilder::atBlockEnd(function.getLoc(), &body);
    const auto types = llvm::to_vector(ValueRange(ranks.front().results).getTypes());
    Value coordinate = RankIndexing(b, b.getLoc(), meshName, mesh).coordinate(axis).materialize();
    for (Rank &rank : ranks) {
      ValueRange results = rank.results;
      scf::IfOp branch;
      if (&rank != &ranks.back()) {
        branch = b.create<scf::IfOp>(
            types,
            b.create<arith::CmpIOp>(arith::CmpIPredicate::eq, coordinate,
                                    b.create<arith::ConstantIndexOp>(rank.number)),
            /*addThenBlock=*/true, /*addElseBlock=*/true);
        OpBuilder::atBlockEnd(branch.thenBlock()).create<scf::YieldOp>(b.getLoc(), results);
        results = branch.getResults();
      }
      Operation *end = rank.number == 0 ? b.create<func::ReturnOp>(results).getOperation()
                                        : b.create<scf::YieldOp>(results);
      Block *block = branch ? branch.thenBlock() : end->getBlock();
      block->getOperations().splice(block->back().getIterator(), rank.block->getOperations());
      if (branch)
        b.setInsertionPointToEnd(branch.elseBlock());
    }

    for (BlockArgument argument : body.getArguments()) {
      const unsigned own = argument.getArgNumber();
      if (const int64_t owner = homes.lookup(argument); owner >= 0) {
        argument.setType(ownedType(argument.getType()));
        function.setArgAttr(own, kShardingAttr,
                            withOwner(function.getArgAttr(own, kShardingAttr), owner));
      }
    }
    for (auto [index, owner] : llvm::enumerate(pipeline.resultOwners))
      if (owner >= 0)
        function.setResultAttr(index, kShardingAttr,
                               withOwner(function.getResultAttr(index, kShardingAttr), owner));
    function.setType(b.getFunctionType(body.getArgumentTypes(), types));
    (void)function.eraseArgument(number.getArgNumber());
    pipeline.recordOn(function);
    removeDeadOps(function);
  }

  func::FuncOp function;
  Block &body;
  Pipeline pipeline;
  const Hardware &hardware;
  FlatSymbolRefAttr meshName;
  /// With the axis at its size.
  Mesh mesh;
  SubAxis axis;
  BlockArgument number;
  Stages stages;
  /// Shared ops that only assert. Each stage runs them.
  SmallVector<Operation *> checks;
  SmallVector<HandOver> handOvers;
  std::multimap<Stages::Place, Stages::Place> needs;
  llvm::MapVector<Value, llvm::SmallSetVector<int64_t, 2>> argumentUsers;
  /// The rank that has an argument, a combined tensor or a final op's result, or `kEverywhere`.
  DenseMap<Value, int64_t> homes;
  DenseMap<Value, std::optional<SmallVector<OpFoldResult>>> localSizes;
  std::deque<Rank> ranks;
  /// A value that could not be handed over.
  Value unsent;
};

} // namespace

LogicalResult cutIntoStages(func::FuncOp local, const Hardware &hardware) {
  const Pipeline pipeline = *Pipeline::of(local);
  if (!llvm::is_contained(getMesh(local).names, pipeline.axis))
    return emitError(local.getLoc())
           << "the mesh lacks the pipeline's axis '" << pipeline.axis << "'";
  return BranchWriter(local, pipeline, hardware).run();
}

} // namespace mlir::strew
