#include "dialect/ExtensionOps.h"

#include "dialect/LocalProgram.h"
#include "layout/Ownership.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Builders.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <cstdint>
#include <utility>
#include <vector>

#define GET_OP_CLASSES
#include "dialect/Elements.h"
#include "dialect/ExtensionOps.cpp.inc"

namespace mlir::strew {

void registerExtensionOps(Dialect &dialect) {
  RegisteredOperationName::insert<ExternalOp>(dialect);
  RegisteredOperationName::insert<PerRankOp>(dialect);
  RegisteredOperationName::insert<PerRankYieldOp>(dialect);
}

/// The axes whose placement is of `kind`.
static AxisSet axesThatAre(PlacementKind kind, ShardingAttr sharding) {
  AxisSet axes;
  for (auto [axis, placement] : llvm::enumerate(sharding.getPlacements().take_front(axes.size())))
    axes[axis] = placement.getKind() == kind;
  return axes;
}

/// The axes on which `sharding` divides a tensor or makes it partial.
static AxisSet usedAxes(ShardingAttr sharding) {
  return axesThatAre(PlacementKind::Shard, sharding) |
         axesThatAre(PlacementKind::Partial, sharding) |
         axesThatAre(PlacementKind::Split, sharding);
}

static AxisSet closedAxes(ShardingAttr sharding) {
  return usedAxes(sharding) | axesThatAre(PlacementKind::Replicate, sharding);
}

Sharding resolveEdge(ShardingAttr edge, const Mesh &mesh, ArrayRef<int64_t> shape) {
  Sharding sharding = edge.resolveLiterally(mesh, std::ssize(shape));
  std::erase_if(sharding.placements, [](const Placement &p) { return p.isOpen(); });
  return canonicalize(std::move(sharding), shape);
}

/// Checks that each of `pieces` is what its sharding leaves of its tensor in `wholes`. Shardings
/// may be open only on the whole axes `open`.
static LogicalResult verifyPieces(Operation *op, StringRef what, TypeRange wholes,
                                  ArrayAttr shardings, TypeRange pieces, AxisSet open = {}) {
  if (shardings.size() != wholes.size() || pieces.size() != wholes.size())
    return op->emitOpError() << "needs a sharding and a piece for each of its " << wholes.size()
                             << " " << what << "s";
  for (auto [index, type, sharding, piece] :
       llvm::enumerate(wholes, shardings.getAsRange<ShardingAttr>(), pieces)) {
    auto error = [&] { return op->emitOpError() << what << " " << index << ": "; };
    auto whole = dyn_cast<RankedTensorType>(type);
    if (!whole)
      return error() << "expected a ranked tensor, not " << type;
    if (failed(verifySharding(sharding, op, whole.getShape(), error)))
      return failure();
    Mesh mesh = getMesh(op, sharding.getMesh());
    for (const Placement &placement : sharding.resolveLiterally(mesh, whole.getRank()).placements)
      if (placement.isOpen() && !open[placement.axis.axis])
        return error() << "a placement cannot be open here";
    Sharding resolved = resolveEdge(sharding, mesh, whole.getShape());
    if (resolved.combiner() == Combiner::Sum &&
        (whole.getElementType().isFloat(16) || isFloat8(whole.getElementType())))
      return error() << "a partial sum must be of floats wider than 16 bits here";
    if (Type expected = whole.clone(commonLocalShape(resolved, whole.getShape()));
        piece != expected)
      return error() << "a rank's piece is a " << expected << ", not a " << piece;
  }
  return success();
}

ShardingAttr PerRankOp::getFirstEdge() {
  ArrayAttr edges = getFrom().empty() ? getTo() : getFrom();
  return edges.empty() ? nullptr : cast<ShardingAttr>(edges[0]);
}

AxisSet PerRankOp::getManualAxes() {
  auto outer = (*this)->getParentOfType<PerRankOp>();
  ShardingAttr edge = getFirstEdge();
  return (edge ? closedAxes(edge) : ~AxisSet()) | (outer ? outer.getManualAxes() : AxisSet());
}

/// Checks one side of a region: `inner` holds the pieces of `wholes`, and then their dynamic sizes.
static LogicalResult verifyEdges(PerRankOp op, StringRef what, TypeRange wholes, ArrayAttr edges,
                                 TypeRange inner) {
  ShardingAttr first = op.getFirstEdge();
  for (auto edge : edges.getAsRange<ShardingAttr>())
    if (edge.getMesh() != first.getMesh() ||
        axesThatAre(PlacementKind::Open, edge) != axesThatAre(PlacementKind::Open, first))
      return op.emitOpError("must have one mesh, and the same axes open, at all of its edges");
  if (failed(verifyPieces(op, what, wholes, edges, inner.take_front(wholes.size()),
                          first ? axesThatAre(PlacementKind::Open, first) : AxisSet())))
    return failure();
  size_t dynamic = 0;
  for (Type whole : wholes)
    dynamic += cast<RankedTensorType>(whole).getNumDynamicDims();
  TypeRange sizes = inner.drop_front(wholes.size());
  if (sizes.size() != dynamic || !llvm::all_of(sizes, llvm::IsaPred<IndexType>))
    return op.emitOpError() << "needs, after the pieces of its " << what << "s, an index for each "
                            << "of their " << dynamic << " dynamic sizes";
  return success();
}

/// Checks that an op of a region's body uses manual axes only by hand, and no others by hand.
static LogicalResult verifyWithin(PerRankOp region, Operation *op) {
  ShardingAttr edge = region.getFirstEdge();
  AxisSet manual = region.getManualAxes();
  bool isByHand = isa<CollectiveOpInterface, LocalSliceOp, ExternalOp, AxisIndexOp>(op);
  AxisSet byHand;
  AxisSet annotated;
  bool isOnMesh = true;
  for (NamedAttribute attribute : op->getAttrDictionary()) {
    bool isOwn = isByHand && !op->getDiscardableAttr(attribute.getName());
    attribute.getValue().walk([&](ShardingAttr sharding) {
      (isOwn ? byHand : annotated) |= usedAxes(sharding);
      isOnMesh &= !edge || sharding.getMesh() == edge.getMesh();
    });
  }
  if (auto inner = dyn_cast<PerRankOp>(op); inner && inner.getFirstEdge())
    annotated |= closedAxes(inner.getFirstEdge());
  if (auto index = dyn_cast<AxisIndexOp>(op); index && edge) {
    isOnMesh = index.getMeshAttr() == edge.getMesh();
    Mesh mesh = getMesh(region, edge.getMesh());
    for (auto [axis, name] : llvm::enumerate(mesh.names))
      byHand[axis] = name == index.getAxis();
  }
  if (!isOnMesh)
    return op->emitOpError() << "must be on the mesh of the strew.local around it, "
                             << edge.getMesh();
  if ((byHand & ~manual).any())
    return op->emitOpError("uses an axis that the strew.local around it leaves automatic");
  if ((annotated & manual).any())
    return op->emitOpError(
        "speaks of whole tensors on an axis on which strew.local has only pieces");
  return success();
}

LogicalResult PerRankOp::verifySymbolUses(SymbolTableCollection &) {
  auto yield = getBody()->empty() ? nullptr : dyn_cast<PerRankYieldOp>(getBody()->back());
  if (!yield)
    return emitOpError("must end in strew.yield");
  if (failed(verifyEdges(*this, "operand", getOperandTypes(), getFrom(),
                         getBody()->getArgumentTypes())) ||
      failed(verifyEdges(*this, "result", getResultTypes(), getTo(), yield.getOperandTypes())))
    return failure();
  WalkResult nested = getBodyRegion().walk<WalkOrder::PreOrder>([&](Operation *inner) {
    if (failed(verifyWithin(*this, inner)))
      return WalkResult::interrupt();
    return isa<PerRankOp>(inner) ? WalkResult::skip() : WalkResult::advance();
  });
  return failure(nested.wasInterrupted());
}

LogicalResult ExternalOp::verifySymbolUses(SymbolTableCollection &) {
  auto wholes = llvm::to_vector(getGlobalTypes().getAsValueRange<TypeAttr>());
  SmallVector<Type> pieces(getInputs().getTypes());
  llvm::append_range(pieces, getResultTypes());
  if (failed(verifyPieces(*this, "tensor", wholes, getShardings(), pieces)))
    return failure();
  size_t dynamic = 0;
  for (Type whole : wholes)
    dynamic += cast<RankedTensorType>(whole).getNumDynamicDims();
  if (getSizes().size() != dynamic)
    return emitOpError() << "needs " << dynamic << " dynamic sizes";
  return success();
}

static SmallVector<StringRef> splitTerms(StringRef side) {
  return llvm::map_to_vector(llvm::split(side, ','), [](StringRef term) { return term.trim(); });
}

SmallVector<StringRef> getRuleTerms(StringRef equation) {
  auto [arguments, results] = equation.split("->");
  SmallVector<StringRef> terms = splitTerms(arguments);
  terms.append(splitTerms(results));
  return terms;
}

LogicalResult verifyRuleAttribute(Operation *op, Attribute value) {
  auto error = [&] { return op->emitOpError() << "'" << kRuleAttr << "' "; };
  auto call = dyn_cast<func::CallOp>(op);
  auto kernel = dyn_cast<func::FuncOp>(op);
  if (call)
    kernel = SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(
        op, call->getAttrOfType<FlatSymbolRefAttr>("callee"));
  if (!kernel || !kernel.isExternal())
    return error() << "belongs on a function without a body, or on a call to one";
  FunctionType type = call ? call.getCalleeType() : kernel.getFunctionType();
  auto equation = dyn_cast<StringAttr>(value);
  SmallVector<StringRef> terms = getRuleTerms(equation ? equation.getValue() : "");
  if (!equation || !equation.getValue().contains("->") ||
      splitTerms(equation.getValue().split("->").first).size() != type.getNumInputs() ||
      terms.size() != type.getNumInputs() + type.getNumResults())
    return error() << "must be a string such as \"bK,Kn->bn\", with terms for "
                   << type.getNumInputs() << " arguments and " << type.getNumResults()
                   << " results";
  llvm::SmallDenseMap<char, int64_t> sizes;
  for (auto [term, described] :
       llvm::zip(terms, llvm::concat<const Type>(type.getInputs(), type.getResults()))) {
    auto tensor = dyn_cast<RankedTensorType>(described);
    if (!tensor || std::ssize(term) != tensor.getRank() || !llvm::all_of(term, llvm::isAlpha))
      return error() << "needs a letter for each dimension of " << described << ", not '" << term
                     << "'";
    for (auto [letter, size] : llvm::zip(term, tensor.getShape()))
      if (sizes.try_emplace(letter, size).first->second != size)
        return error() << "gives the letter '" << letter << "' two sizes";
  }
  return success();
}

} // namespace mlir::strew
