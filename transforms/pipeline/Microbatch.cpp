// The function is partitioned on a mesh of microbatches, with its own annotations put aside. Its
// local program is then again a program on whole tensors: those of one microbatch.

#include "dialect/Dialect.h"
#include "dialect/Elements.h"
#include "dialect/ExtensionOps.h"
#include "dialect/Late.h"
#include "dialect/Limits.h"
#include "dialect/LocalProgram.h"
#include "transforms/partition/Partition.h"
#include "transforms/pipeline/BatchCuts.h"
#include "transforms/pipeline/Pipelines.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/PatternMatch.h"

namespace mlir::strew {
namespace {

/// On the barrier that stands for a `strew.redistribute` meanwhile.
constexpr StringLiteral kAsideAttr = "pipeline.sharding";
constexpr int64_t kMostPasses = 1 << 14;

class Microbatcher {
public:
  Microbatcher(func::FuncOp function, MeshOp meshOp, Pipeline pipeline)
      : function(function), meshOp(meshOp), mesh(meshOp.getMesh()), pipeline(std::move(pipeline)),
        axis(llvm::find(mesh.names, this->pipeline.axis) - mesh.names.begin()),
        b(function.getContext()) {}

  LogicalResult run() {
    SmallVector<Value> batched;
    for (BlockArgument argument : function.getArguments())
      if (function.getArgAttr(argument.getArgNumber(), kBatchAttr))
        batched.push_back(argument);
    if (batched.empty() && function.getNumArguments() > 0)
      batched.push_back(function.getArgument(0));
    if (batched.empty() || llvm::any_of(batched, [](Value each) {
          auto type = dyn_cast<RankedTensorType>(each.getType());
          return !type || type.getRank() == 0;
        }))
      return emitError(function.getLoc()) << "a pipeline needs a batch: the first dimension of the "
                                             "first argument, or of those with '"
                                          << kBatchAttr << "'";
    if (failed(putAnnotationsAside()))
      return failure();

    setMesh({{"microbatch"}, {pipeline.microbatches}});
    FailureOr<Graph> graph = Graph::build(function);
    if (failed(graph))
      return failure();
    FailureOr<std::vector<Strategy>> strategies = followBatch(graph.value(), batched);
    if (failed(strategies))
      return failure();
    CostModel model;
    model.mesh = graph.value().mesh;
    // Any profile will do, since each redistribution here has one route.
    model.hardware = llvm::cantFail(Hardware::load("cpu"));
    model.widenReductions = true;
    func::FuncOp source = std::exchange(
        function, buildLocalFunction(graph.value(), strategies.value(), model).function);
    SmallVector<Sharding> ofResults;
    for (OpOperand &result : source.front().getTerminator()->getOpOperands()) {
      auto port = graph.value().portOf.find(&result);
      ofResults.push_back(
          port == graph.value().portOf.end()
              ? Sharding()
              : strategies.value()[port->second.node].shardings[port->second.tensor]);
    }
    const FunctionType type = source.getFunctionType();
    source.erase();
    if (failed(replaceLocalOps(type)))
      return failure();
    mesh.sizes[axis] = 1;
    setMesh(mesh);
    return restoreSignature(type, ofResults);
  }

private:
  void setMesh(const Mesh &to) {
    meshOp.setAxisNamesAttr(
        b.getStrArrayAttr(SmallVector<StringRef>(to.names.begin(), to.names.end())));
    meshOp.setAxisSizes(to.sizes);
  }

  /// Replicates it on the pipeline's axis, and gives its owner.
  FailureOr<int64_t> takeOwner(ShardingAttr &sharding, Location loc) const {
    auto placements = llvm::to_vector(sharding.getPlacements());
    const PlacementAttr given = std::exchange(
        placements[axis], ShardingAttr::from(sharding.getMesh(), mesh, {}).getPlacements()[axis]);
    sharding = ShardingAttr::get(sharding.getContext(), sharding.getMesh(), placements);
    if (given.getKind() == PlacementKind::On)
      return given.getDim();
    if (given.getKind() == PlacementKind::Open || given.getKind() == PlacementKind::Replicate)
      return given.getKind() == PlacementKind::Open ? Pipeline::kAnywhere : Pipeline::kEverywhere;
    return emitError(loc)
           << "the axis '" << pipeline.axis
           << "' holds the stages, so a placement on it must be ?, replicate or on(N)";
  }

  LogicalResult takeOwners(MutableArrayRef<DictionaryAttr> all,
                           std::vector<int64_t> &owners) const {
    for (DictionaryAttr &given : all) {
      NamedAttrList attributes(given);
      attributes.erase(kLateAttr);
      attributes.erase(kBatchAttr);
      auto sharding = given.getAs<ShardingAttr>(kShardingAttr);
      const FailureOr<int64_t> owner =
          sharding ? takeOwner(sharding, function->getLoc()) : Pipeline::kAnywhere;
      if (failed(owner))
        return failure();
      owners.push_back(owner.value());
      if (sharding)
        attributes.set(kShardingAttr, sharding);
      given = attributes.getDictionary(b.getContext());
    }
    return success();
  }

  LogicalResult putAnnotationsAside() {
    function.getAllArgAttrs(argumentAttributes);
    function.getAllResultAttrs(resultAttributes);
    if (failed(takeOwners(argumentAttributes, pipeline.argumentOwners)) ||
        failed(takeOwners(resultAttributes, pipeline.resultOwners)))
      return failure();
    function.removeArgAttrsAttr();
    function.removeResAttrsAttr();
    auto putAside = [&](Operation *op) -> WalkResult {
      op->removeAttr(kOperandShardingsAttr);
      op->removeAttr(kResultShardingsAttr);
      if (isa<PerRankOp>(op))
        return emitError(op->getLoc(), "a pipeline cannot have a strew.local");
      auto redistribute = dyn_cast<RedistributeOp>(op);
      if (!redistribute)
        return success();
      ShardingAttr sharding = redistribute.getSharding();
      if (failed(takeOwner(sharding, op->getLoc())))
        return failure();
      b.setInsertionPoint(op);
      b.replaceOpWithNewOp<BarrierOp>(op, redistribute.getType(), redistribute.getInput(),
                                      /*pause=*/false)
          ->setAttr(kAsideAttr, sharding);
      return success();
    };
    return failure(function.walk(putAside).wasInterrupted());
  }

  LogicalResult replaceLocalOps(FunctionType type) {
    Block &body = function.front();
    b.setInsertionPointToStart(&body);
    for (BlockArgument size : body.getArguments().drop_front(type.getNumInputs())) {
      auto of = function.getArgAttrOfType<DenseI64ArrayAttr>(size.getArgNumber(), kSizeOfAttr);
      size.replaceAllUsesWith(
          b.create<tensor::DimOp>(size.getLoc(), body.getArgument(of[0]), of[1]));
    }
    body.eraseArguments(type.getNumInputs(), body.getNumArguments() - type.getNumInputs());
    Value number = body.addArgument(b.getIndexType(), NameLoc::get(b.getStringAttr("microbatch")));
    function.walk([&](LocalSliceOp slice) { expandLocalSlice(b, slice); });
    function.walk([&](AxisIndexOp index) { b.replaceOp(index, number); });
    auto replace = [&](CollectiveOpInterface op) -> WalkResult {
      if (op.getKind() != CollectiveKind::AllReduce || op->getBlock() != &body)
        return emitError(op.getLoc(),
                         "this op mixes the batch's rows, so microbatches would change the answer");
      const Combiner combiner = *getTransfer(op).from.combiner();
      b.setInsertionPoint(op);
      b.replaceOpWithNewOp<BarrierOp>(op, op->getResultTypes(), op->getOperand(0), /*pause=*/false)
          ->setAttr(kCombinesAttr, b.getI64IntegerAttr(static_cast<int64_t>(combiner)));
      return success();
    };
    return failure(function.walk(replace).wasInterrupted());
  }

  /// Both tensors are whole on the other axes, so that joining them moves nothing.
  Value join(Value piece, RankedTensorType type, ValueRange sizes, int64_t dim) {
    const Location loc = piece.getLoc();
    auto whole = ShardingAttr::from(FlatSymbolRefAttr::get(meshOp), mesh, {});
    SmallVector<Value> inputs{piece, b.create<tensor::EmptyOp>(loc, type, sizes)};
    for (Value &each : inputs)
      each = b.create<RedistributeOp>(loc, each, whole);
    auto barrier = b.create<BarrierOp>(loc, ValueRange(inputs).getTypes(), inputs, /*pause=*/false);
    barrier->setAttr(kJoinsAttr, b.getI64IntegerAttr(dim));
    return barrier.getResult(1);
  }

  LogicalResult restoreSignature(FunctionType type, ArrayRef<Sharding> ofResults) {
    function.walk([&](BarrierOp op) {
      b.setInsertionPoint(op);
      if (auto sharding = op->getAttrOfType<ShardingAttr>(kAsideAttr))
        b.replaceOpWithNewOp<RedistributeOp>(op, op.getInputs().front(), sharding);
    });
    Operation *terminator = function.front().getTerminator();
    b.setInsertionPoint(terminator);
    SmallVector<Value> results = terminator->getOperands().take_front(type.getNumResults());
    ValueRange sizes = terminator->getOperands().drop_front(results.size());
    for (auto [result, sharding, own] : llvm::zip_equal(results, ofResults, type.getResults())) {
      auto tensor = dyn_cast<RankedTensorType>(own);
      const size_t count = tensor ? tensor.getNumDynamicDims() : 0;
      if (!sharding.isReplicated() && sharding.placements.front().isGrouped())
        return emitError(result.getLoc(),
                         "in this result, the microbatches' elements would be interleaved");
      if (!sharding.isReplicated())
        result = join(result, tensor, sizes.take_front(count), sharding.placements.front().dim);
      sizes = sizes.drop_front(count);
    }
    terminator->setOperands(results);
    function.setType(b.getFunctionType(function.front().getArgumentTypes(), type.getResults()));
    argumentAttributes.push_back(
        b.getDictionaryAttr({{kTypicalAttr, b.getDenseI64ArrayAttr({0})}}));
    function.setAllArgAttrs(argumentAttributes);
    function.setAllResultAttrs(resultAttributes);
    function->removeAttr(kPartitionedAttr);
    pipeline.recordOn(function);
    return success();
  }

  func::FuncOp function;
  MeshOp meshOp;
  Mesh mesh;
  Pipeline pipeline;
  const size_t axis;
  IRRewriter b;
  SmallVector<DictionaryAttr> argumentAttributes, resultAttributes;
};

} // namespace

LogicalResult makeMicrobatch(func::FuncOp function, Pipeline pipeline) {
  auto error = [&] { return emitError(UnknownLoc::get(function.getContext())); };
  if (Pipeline::of(function))
    return error() << "this plan has a pipeline already: leave --pipeline out";
  if (pipeline.axis.empty())
    return error() << "--microbatches needs --pipeline";
  auto meshes = llvm::to_vector(function->getParentOfType<ModuleOp>().getOps<MeshOp>());
  const Mesh mesh = meshes.size() == 1 ? meshes.front().getMesh() : Mesh();
  auto axis = llvm::find(mesh.names, pipeline.axis);
  if (axis == mesh.names.end())
    return error() << "--pipeline=" << pipeline.axis
                   << ": the program must have one mesh, with an axis of that name";
  if (!llvm::is_contained({"gpipe", "1f1b", "zero-bubble"}, StringRef(pipeline.order)))
    return error() << "--order=" << pipeline.order << ": expected gpipe, 1f1b or zero-bubble";
  pipeline.ranks = mesh.sizes[axis - mesh.names.begin()];
  if (pipeline.interleave < 1 || pipeline.interleave > kMostPasses)
    return error() << "--interleave=" << pipeline.interleave
                   << ": expected the number of stages on each rank";
  if (pipeline.microbatches == 0)
    pipeline.microbatches = pipeline.stageCount();
  if (pipeline.microbatches < 1 || pipeline.microbatches > kMostPasses / pipeline.stageCount())
    return error() << "--microbatches=" << pipeline.microbatches << ": expected 1 to "
                   << kMostPasses / pipeline.stageCount() << " for " << pipeline.stageCount()
                   << " stages";
  return Microbatcher(function, meshes.front(), std::move(pipeline)).run();
}

std::optional<int64_t> limitOfAllStages(func::FuncOp function, std::optional<int64_t> limit) {
  const std::optional<Pipeline> pipeline = Pipeline::of(function);
  if (!limit || !pipeline || pipeline->isCut())
    return limit;
  return std::min(*limit, INT64_MAX / pipeline->ranks) * pipeline->ranks;
}

LogicalResult refuseOwners(func::FuncOp function) {
  auto check = [](Operation *op) -> WalkResult {
    auto find = [](PlacementAttr placement) {
      return WalkResult(success(placement.getKind() != PlacementKind::On));
    };
    if (isa<func::FuncOp, RedistributeOp, PerRankOp>(op) &&
        op->getAttrDictionary().walk(find).wasInterrupted())
      return emitError(op->getLoc(), "only the axis of --pipeline can have a placement on(N)");
    return success();
  };
  return failure(function.walk(check).wasInterrupted());
}

} // namespace mlir::strew
