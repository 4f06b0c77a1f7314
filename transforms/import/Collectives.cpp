// StableHLO's collectives list ranks. strew's name axes, and say how a tensor lies before and
// after: here, the tensor that the pieces of one group make up.

#include "dialect/Dialect.h"
#include "dialect/Elements.h"
#include "dialect/ExtensionOps.h"
#include "dialect/LocalProgram.h"
#include "dialect/RankIndexing.h"
#include "dialect/rules/Body.h"
#include "transforms/import/Devices.h"
#include "transforms/import/Foreign.h"
#include "transforms/import/Scalars.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"

#include <cstdint>
#include <optional>
#include <set>
#include <utility>

namespace mlir::strew {

using ::strew::Shape;

/// That of the region around `op`. A function that a region calls has only the module's to go by.
static MeshOp findMesh(Operation *op) {
  auto module = op->getParentOfType<ModuleOp>();
  if (auto region = op->getParentOfType<PerRankOp>(); region && region.getFirstEdge())
    return module.lookupSymbol<MeshOp>(region.getFirstEdge().getMesh());
  if (auto meshes = module.getOps<MeshOp>(); llvm::hasSingleElement(meshes))
    return *meshes.begin();
  op->emitOpError("can be imported only within a sdy.manual_computation");
  return nullptr;
}

namespace {

struct RankCombiner {
  std::optional<Combiner> combiner;
  /// Whether it orders unsigned numbers, which no combiner does.
  bool isUnsigned = false;
};

} // namespace

static RankCombiner readCombiner(Operation *op) {
  Type element = getElementTypeOrSelf(op->getOperand(0));
  Type scalar = RankedTensorType::get({}, element);
  if (op->getNumRegions() != 1 || !hasSignature(op->getRegion(0), {scalar, scalar}, scalar))
    return {};
  Block copy;
  Operation *step = traceResult(op->getRegion(0), copy);
  if (!step || step->getNumOperands() != 2 || !llvm::all_of(copy.getArguments(), [&](Value term) {
        return llvm::is_contained(step->getOperands(), term);
      }))
    return {};
  if (isa<arith::MaxUIOp, arith::MinUIOp>(step) && !element.isInteger(1))
    return {isa<arith::MaxUIOp>(step) ? Combiner::Max : Combiner::Min, /*isUnsigned=*/true};
  return {getCombiner(step)};
}

/// Turns the order of unsigned numbers into that of signed ones, and back.
static Value flipSignBits(OpBuilder &b, Location loc, Value tensor) {
  auto type = cast<RankedTensorType>(tensor.getType());
  Type element = type.getElementType();
  auto flip = [&](ValueRange elements, ValueRange) -> Value {
    auto bit = b.getIntegerAttr(element, APInt::getSignMask(type.getElementTypeBitWidth()));
    return b.create<arith::XOrIOp>(loc, elements[0], b.create<arith::ConstantOp>(loc, bit));
  };
  return generate(b, loc, getAsIndexOpFoldResult(b.getContext(), type.getShape()), element, tensor,
                  flip);
}

static ShardingAttr toAttr(MeshOp mesh, const Sharding &sharding) {
  return ShardingAttr::from(FlatSymbolRefAttr::get(mesh.getSymNameAttr()), mesh.getMesh(),
                            sharding);
}

template <typename Op, typename... Rest>
static Op createAs(OpBuilder &b, Location loc, MeshOp mesh, const Transfer &transfer, Value input,
                   Rest... rest) {
  Type type = cast<RankedTensorType>(input.getType()).clone(commonTargetShape(transfer));
  return b.create<Op>(loc, type, input, ValueRange(),
                      getAxisNames(b.getContext(), mesh.getMesh(), spanningAxes(transfer.axes)),
                      toAttr(mesh, transfer.from), toAttr(mesh, transfer.to),
                      b.getDenseI64ArrayAttr(transfer.shape), rest...);
}

static Value createCollective(OpBuilder &b, Location loc, MeshOp mesh, const Transfer &transfer,
                              Value input) {
  if (transfer.kind == CollectiveKind::AllReduce)
    return createAs<AllReduceOp>(b, loc, mesh, transfer, input);
  if (transfer.kind == CollectiveKind::AllGather)
    return createAs<AllGatherOp>(b, loc, mesh, transfer, input);
  if (transfer.kind == CollectiveKind::ReduceScatter)
    return createAs<ReduceScatterOp>(b, loc, mesh, transfer, input);
  if (transfer.kind == CollectiveKind::AllToAll)
    return createAs<AllToAllOp>(b, loc, mesh, transfer, input);
  DenseI64ArrayAttr none;
  return createAs<ExchangeOp>(b, loc, mesh, transfer, input, none, none, none, none);
}

/// Nothing if the dimensions that `op` names do not fit a piece of `shape`.
static std::optional<Transfer> describe(Operation *op, const Axes &axes,
                                        std::optional<Combiner> combiner, Shape shape) {
  int64_t ranks = groupSize(axes);
  auto readDim = [&](StringRef name) -> std::optional<int> {
    auto dim = dyn_cast_if_present<IntegerAttr>(getForeignAttr(op, name));
    if (!dim || dim.getValue().uge(shape.size()))
      return std::nullopt;
    return static_cast<int>(dim.getValue().getZExtValue());
  };
  StringRef name = op->getName().stripDialect();
  bool trades = name == "all_to_all";
  std::optional<int> joined = readDim(trades ? "concat_dimension" : "all_gather_dim");
  std::optional<int> split = readDim(trades ? "split_dimension" : "scatter_dimension");
  if (joined.has_value() == combiner.has_value() ||
      split.has_value() != (trades || name == "reduce_scatter") ||
      (split && shape[*split] % ranks != 0))
    return std::nullopt;

  Sharding from;
  Sharding to;
  CollectiveKind kind = split ? CollectiveKind::ReduceScatter : CollectiveKind::AllReduce;
  if (combiner)
    for (const SubAxis &axis : axes)
      from.add(Placement::partial(axis, *combiner));
  if (split)
    cutInOrder(to, *split, axes);
  if (joined) {
    shape[*joined] *= ranks;
    cutInOrder(from, *joined, axes);
    kind = split ? CollectiveKind::AllToAll : CollectiveKind::AllGather;
  }
  if (joined == split && joined) {
    kind = CollectiveKind::Exchange;
    for (Placement &cut : to.placements)
      cut.groups *= ranks;
  }
  return Transfer::of(kind, axes, from, to, shape);
}

/// `positionOf` the rank that runs it.
static Value createPosition(OpBuilder &b, Location loc, MeshOp mesh, const Axes &axes) {
  Mesh grid = mesh.getMesh();
  RankIndexing indexing(b, loc, FlatSymbolRefAttr::get(mesh.getSymNameAttr()), grid);
  IndexValue position = indexing.at(b.getIndexAttr(0));
  for (const SubAxis &axis : axes)
    position = position * IndexValue(axis.size) + indexing.coordinate(axis);
  return indexing.at(position.get(b)).materialize();
}

LogicalResult importPartitionId(RewriterBase &rewriter, Operation *op) {
  Type element = rewriter.getI32Type();
  if (op->getNumResults() != 1 ||
      toSignless(op->getResult(0).getType()) != RankedTensorType::get({}, element))
    return reportMalformed(op);
  MeshOp mesh = findMesh(op);
  if (!mesh)
    return failure();
  Location loc = op->getLoc();
  Axes axes = axesWhere(mesh.getMesh(), [](const SubAxis &axis) { return axis.size > 1; });
  Value rank = createPosition(rewriter, loc, mesh, axes);
  Value devices;
  if (!getDevices(op).empty())
    devices = rewriter.create<arith::ConstantOp>(loc, rewriter.getIndexTensorAttr(getDevices(op)));
  auto device = [&](ValueRange, ValueRange) -> Value {
    return rewriter.create<arith::IndexCastOp>(
        loc, element, devices ? rewriter.create<tensor::ExtractOp>(loc, devices, rank) : rank);
  };
  replaceCastingSigns(rewriter, op, generate(rewriter, loc, {}, element, {}, device));
  return success();
}

/// Gives each rank the piece of the one `distance` before it in a ring over `axes`.
static Value rotate(OpBuilder &b, Location loc, MeshOp mesh, const Axes &axes, Value piece,
                    int64_t distance) {
  if (distance == 0)
    return piece;
  auto type = cast<RankedTensorType>(piece.getType());
  Shape shape = type.getShape().vec();
  shape.insert(shape.begin(), 1);
  Value row = b.create<ViewOp>(loc, type.clone(shape), piece, ValueRange());
  shape[0] = groupSize(axes);
  Sharding rows;
  cutInOrder(rows, 0, axes);
  Transfer transfer = Transfer::of(CollectiveKind::Exchange, axes, rows, rows, shape);
  auto exchange = createCollective(b, loc, mesh, transfer, row).getDefiningOp<ExchangeOp>();
  // The rows twice over: shifted on, and wrapped around.
  Shape origins(2 * shape.size());
  origins[0] = distance;
  origins[shape.size()] = distance - shape[0];
  exchange.getInputsMutable().append(row);
  exchange.setSourceShapes(llvm::to_vector(llvm::concat<int64_t>(shape, shape)));
  exchange.setSourceOrigins(origins);
  return b.create<ViewOp>(loc, type, exchange.getResult(), ValueRange());
}

/// One rotation for each distance over which some rank sends. A rank that gets nothing has zeros.
static Value permute(OpBuilder &b, Location loc, MeshOp mesh, const RankTable &pairs, Value piece) {
  Mesh grid = mesh.getMesh();
  Axes ring = varyingAxes(grid, pairs);
  constexpr int64_t kNothing = -1;
  Shape distances(grid.rankCount(), kNothing);
  for (const Shape &pair : pairs)
    distances[pair[1]] =
        (positionOf(pair[1], ring) - positionOf(pair[0], ring) + groupSize(ring)) % groupSize(ring);
  Axes deciding = axesWhere(grid, [&](const SubAxis &axis) {
    return llvm::any_of(llvm::seq(grid.rankCount()), [&](int64_t rank) {
      return distances[rank] != distances[rank - axis.coordinate(rank) * axis.stride];
    });
  });

  auto type = cast<RankedTensorType>(piece.getType());
  Value position = createPosition(b, loc, mesh, deciding);
  SmallVector<Value> rotated;
  SmallVector<Value> applies;
  for (int64_t distance : std::set(distances.begin(), distances.end())) {
    if (distance == kNothing)
      continue;
    rotated.push_back(rotate(b, loc, mesh, ring, piece, distance));
    Value &isOwn = applies.emplace_back(b.create<arith::ConstantIntOp>(loc, b.getI1Type(), 0));
    std::set<int64_t> receivers;
    for (auto [rank, own] : llvm::enumerate(distances))
      if (own == distance)
        receivers.insert(positionOf(static_cast<int64_t>(rank), deciding));
    for (int64_t receiver : receivers) {
      Value isThis = b.create<arith::CmpIOp>(loc, arith::CmpIPredicate::eq, position,
                                             b.create<arith::ConstantIndexOp>(loc, receiver));
      isOwn = b.createOrFold<arith::OrIOp>(loc, isThis, isOwn);
    }
  }
  auto choose = [&](ValueRange elements, ValueRange) {
    Value chosen = createZero(b, loc, type.getElementType());
    for (auto [isOwn, element] : llvm::zip(applies, elements))
      chosen = b.create<arith::SelectOp>(loc, isOwn, element, chosen);
    return chosen;
  };
  if (deciding.empty() && !rotated.empty())
    return rotated.front();
  return generate(b, loc, getAsIndexOpFoldResult(b.getContext(), type.getShape()),
                  type.getElementType(), rotated, choose);
}

LogicalResult importPermute(RewriterBase &rewriter, Operation *op) {
  if (op->getNumOperands() != 1 || !llvm::equal(op->getOperandTypes(), op->getResultTypes()))
    return reportMalformed(op);
  MeshOp mesh = findMesh(op);
  if (!mesh || failed(verifyStatic(op)))
    return failure();
  RankTable pairs = readRanks(op, "source_target_pairs", mesh.getMesh());
  auto table = dyn_cast_if_present<ElementsAttr>(getForeignAttr(op, "source_target_pairs"));
  if (!table || table.size() != 2 * std::ssize(pairs) || (!pairs.empty() && pairs[0].size() != 2))
    return reportMalformed(op);
  Value piece = castToSignless(rewriter, op->getLoc(), op->getOperands()).front();
  replaceCastingSigns(rewriter, op, permute(rewriter, op->getLoc(), mesh, pairs, piece));
  return success();
}

LogicalResult importCollective(RewriterBase &rewriter, Operation *op) {
  if (op->getNumOperands() == 0 || op->getNumOperands() != op->getNumResults())
    return reportMalformed(op);
  MeshOp mesh = findMesh(op);
  if (!mesh || failed(verifyStatic(op)))
    return failure();
  RankTable groups = readRanks(op, "replica_groups", mesh.getMesh());
  if (op->getName().stripDialect() == "all_reduce")
    for (Shape &group : groups)
      llvm::sort(group);
  std::optional<AlignedGroups> aligned = alignGroups(mesh.getMesh(), std::move(groups));
  if (!aligned)
    return op->emitOpError("needs groups that have each device of the mesh once");
  const auto &[axes, standIns] = *aligned;
  RankTable back = standIns;
  for (Shape &pair : back)
    std::swap(pair[0], pair[1]);
  auto send = [&](const RankTable &pairs, Value piece) {
    return pairs.empty() ? piece : permute(rewriter, op->getLoc(), mesh, pairs, piece);
  };
  bool reduces = op->getName().stripDialect().contains("reduce");
  const auto [combiner, isUnsigned] = reduces ? readCombiner(op) : RankCombiner();
  if (reduces && !combiner)
    return op->emitOpError("can be imported only as a sum, a product, a max or a min");
  auto reorder = [&](Value piece) {
    return isUnsigned ? flipSignBits(rewriter, op->getLoc(), piece) : piece;
  };
  SmallVector<Value> results = castToSignless(rewriter, op->getLoc(), op->getOperands());
  for (auto [value, type] : llvm::zip(results, op->getResultTypes())) {
    std::optional<Transfer> transfer =
        describe(op, axes, combiner, cast<RankedTensorType>(value.getType()).getShape().vec());
    if (isUnsigned && !getElementTypeOrSelf(value).isInteger())
      return reportMalformed(op);
    if (transfer && !axes.empty())
      value = reorder(send(back, createCollective(rewriter, op->getLoc(), mesh, *transfer,
                                                  send(standIns, reorder(value)))));
    if (!transfer || value.getType() != toSignless(type))
      return reportMalformed(op);
  }
  replaceCastingSigns(rewriter, op, results);
  return success();
}

} // namespace mlir::strew
