#include "transforms/schedule/Pieces.h"

#include "dialect/Elements.h"
#include "dialect/analysis/Products.h"
#include "dialect/rules/KnownFloats.h"
#include "dialect/rules/Tensors.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::strew {

namespace {

struct SpanBox {
  SpanBox(ImplicitLocOpBuilder &b, Value whole, unsigned dim, Span span)
      : sizes(tensor::getMixedSizes(b, b.getLoc(), whole)),
        offsets(sizes.size(), b.getIndexAttr(0)), strides(sizes.size(), b.getIndexAttr(1)) {
    offsets[dim] = span.start;
    sizes[dim] = span.size;
  }

  SmallVector<OpFoldResult> sizes;
  SmallVector<OpFoldResult> offsets;
  SmallVector<OpFoldResult> strides;
};

} // namespace

Value extractSpan(ImplicitLocOpBuilder &b, Value whole, unsigned dim, Span span) {
  const SpanBox box(b, whole, dim, span);
  return b.create<tensor::ExtractSliceOp>(whole, box.offsets, box.sizes, box.strides);
}

Value insertSpan(ImplicitLocOpBuilder &b, Value piece, Value whole, unsigned dim, Span span) {
  const SpanBox box(b, whole, dim, span);
  piece =
      castTensor(b, b.getLoc(), piece, typeOf(piece).clone(decomposeMixedValues(box.sizes).first));
  return b.create<tensor::InsertSliceOp>(piece, whole, box.offsets, box.sizes, box.strides);
}

Value reshapeTo(ImplicitLocOpBuilder &b, Value tensor, ArrayRef<OpFoldResult> sizes) {
  auto [shape, dynamic] = decomposeMixedValues(sizes);
  RankedTensorType type = typeOf(tensor).clone(shape);
  return type == tensor.getType() && dynamic.size() <= 1 ? tensor
                                                         : b.create<ViewOp>(type, tensor, dynamic);
}

Type sumTypeOf(Type element) {
  bool isNarrow = isa<FloatType>(element) && element.getIntOrFloatBitWidth() < 32;
  return isNarrow ? Float32Type::get(element.getContext()) : element;
}

Value createZeros(ImplicitLocOpBuilder &b, ArrayRef<OpFoldResult> sizes, Type element) {
  Value empty = b.create<tensor::EmptyOp>(sizes, element);
  return b.create<linalg::FillOp>(createZero(b, b.getLoc(), element), empty).getResult(0);
}

void raiseProducts(func::FuncOp local) {
  for (auto op : llvm::make_early_inc_range(local.getOps<linalg::LinalgOp>())) {
    if (!isProduct(op))
      continue;
    const SmallVector<Value> inputs = op.getDpsInputs();
    const SmallVector<AffineMap> maps = op.getIndexingMapsArray();
    const std::optional<APFloat> start = getUniformFloat(op.getDpsInits().front());
    auto element = dyn_cast<FloatType>(getElementTypeOrSelf(inputs.front()));
    auto isRead = [&](unsigned loop) {
      return maps[0].isFunctionOfDim(loop) || maps[1].isFunctionOfDim(loop);
    };
    if (!start || !start->isZero() || !element || getElementTypeOrSelf(inputs.back()) != element ||
        !llvm::is_contained<Type>({element, sumTypeOf(element)},
                                  getElementTypeOrSelf(op->getResult(0))) ||
        !llvm::all_of(maps, [](AffineMap map) { return map.isProjectedPermutation(); }) ||
        !llvm::all_of(llvm::seq(op.getNumLoops()), isRead) || op.getNumLoops() > 26)
      continue;
    IRRewriter rewriter(op);
    rewriter.replaceOpWithNewOp<EinsumOp>(op, op->getResult(0).getType(), inputs, maps);
  }
}

Value addProduct(ImplicitLocOpBuilder &b, EinsumOp product, ValueRange inputs, Value sum) {
  IRRewriter rewriter(b);
  linalg::GenericOp generic =
      lowerEinsum(rewriter, b.create<EinsumOp>(sum.getType(), inputs, product.getIndexingMaps()));
  generic.getOutputsMutable().assign(sum);
  return generic.getResult(0);
}

std::optional<EvenCut> matchEvenCut(CollectiveOpInterface op) {
  if (!isa<AllGatherOp, ReduceScatterOp>(*op) || !op.getSizes().empty() ||
      !typeOf(op->getOperand(0)).hasStaticShape() || !typeOf(op->getResult(0)).hasStaticShape())
    return std::nullopt;
  const Transfer transfer = getTransfer(op);
  const Sharding &cut = transfer.reduces() ? transfer.to : transfer.from;
  const Placement *first = nullptr;
  for (const Placement &placement : cut.placements)
    if (!first && placement.isShard() && placement.axis == transfer.axes.front())
      first = &placement;
  if (!first)
    return std::nullopt;
  // The group's cuts must be the last of their dimension, and so divide what the others leave.
  const Cuts cuts = cut.cutsOf(first->dim);
  if (!llvm::equal(ArrayRef(cuts).take_back(transfer.axes.size()), transfer.axes,
                   [&](const Placement &each, const SubAxis &axis) {
                     return each == Placement::shard(axis, first->dim);
                   }))
    return std::nullopt;
  Value block = transfer.reduces() ? op->getResult(0) : op->getOperand(0);
  if (typeOf(block).getNumElements() == 0)
    return std::nullopt;
  return EvenCut{static_cast<unsigned>(first->dim), groupSize(transfer.axes),
                 typeOf(block).getDimSize(first->dim)};
}

/// A rank's part in a collective follows from the group alone, so the other axes are left out.
static ShardingAttr placeOnGroup(CollectiveOpInterface model,
                                 function_ref<std::optional<Placement>(const SubAxis &)> place) {
  Sharding sharding;
  for (const SubAxis &axis : getTransfer(model).axes)
    if (std::optional<Placement> placement = place(axis))
      sharding.add(*placement);
  FlatSymbolRefAttr name = model.getFrom().getMesh();
  return ShardingAttr::from(name, getMesh(model, name), sharding);
}

static ShardingAttr cutOnGroup(CollectiveOpInterface model) {
  return placeOnGroup(model, [](const SubAxis &axis) { return Placement::shard(axis, 0); });
}

Value createCollectiveLike(ImplicitLocOpBuilder &b, CollectiveOpInterface model, Value input,
                           ArrayRef<OpFoldResult> sizes) {
  const Transfer transfer = getTransfer(model);
  auto [global, dynamic] = decomposeMixedValues(sizes);
  SmallVector<int64_t> result = global;
  ShardingAttr whole = placeOnGroup(model, [](const SubAxis &) { return std::nullopt; });
  ShardingAttr from = cutOnGroup(model), to = whole;
  if (transfer.reduces())
    from = placeOnGroup(model, [&](const SubAxis &axis) {
      return Placement::partial(axis, transfer.from.combiner().value_or(Combiner::Sum));
    });
  if (isa<AllGatherOp>(*model)) {
    result.front() = global.front() *= groupSize(transfer.axes);
  } else if (isa<ReduceScatterOp>(*model)) {
    result.front() /= groupSize(transfer.axes);
    to = cutOnGroup(model);
  }
  Operation *made = b.clone(*model);
  dynamic.insert(dynamic.begin(), input);
  made->setOperands(dynamic);
  made->setAttr("from", from);
  made->setAttr("to", to);
  made->setAttr("shape", b.getDenseI64ArrayAttr(global));
  made->getResult(0).setType(typeOf(input).clone(result));
  return made->getResult(0);
}

Value createRingShift(ImplicitLocOpBuilder &b, CollectiveOpInterface model, Value piece) {
  SmallVector<int64_t> shape(typeOf(piece).getShape());
  const int64_t own = shape.front();
  shape.front() *= groupSize(getTransfer(model).axes);
  SmallVector<int64_t> shapes = shape, origins(2 * shape.size());
  shapes.append(shape);
  origins.front() = -own;
  origins[shape.size()] = shape.front() - own;
  ShardingAttr blocks = cutOnGroup(model);
  auto shift = b.create<ExchangeOp>(piece.getType(), ValueRange{piece, piece}, ValueRange(),
                                    model.getAxes(), blocks, blocks, b.getDenseI64ArrayAttr(shape),
                                    b.getDenseI64ArrayAttr(shapes), b.getDenseI64ArrayAttr(origins),
                                    nullptr, nullptr);
  shift->setDiscardableAttrs(model->getDiscardableAttrDictionary());
  return shift;
}

} // namespace mlir::strew
