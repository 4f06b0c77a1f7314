#include "conversion/bufferize/Destinations.h"

#include "dialect/Dialect.h"
#include "dialect/analysis/Structure.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::strew {

using host::View;

std::optional<Indices> reshapedSizes(Memory &memory, Operation *op, ArrayRef<OpFoldResult> source) {
  auto view = cast<strew::ViewOp>(op);
  ImplicitLocOpBuilder &builder = memory.builder;
  RankedTensorType type = view.getType();
  SmallVector<OpFoldResult> dynamic;
  if (!view.getSizes().empty()) {
    if (!llvm::all_of(view.getSizes(), [&](Value size) { return memory.scalars.contains(size); }))
      return std::nullopt;
    dynamic = memory.indices(getAsOpFoldResult(view.getSizes()));
  } else if (type.getNumDynamicDims() == 1) {
    Indices known;
    for (int64_t size : type.getShape())
      if (!ShapedType::isDynamic(size))
        known.push_back(builder.getIndexAttr(std::max<int64_t>(size, 1)));
    // A size of the source's own keeps strides comparable.
    const OpFoldResult *same = llvm::find_if(source, [&](OpFoldResult size) {
      Indices all = known;
      all.push_back(size);
      return areEqualProducts(all, source);
    });
    auto count = [&](ArrayRef<OpFoldResult> sizes) {
      return host::toValue(builder, op->getLoc(), host::productOf(builder, op->getLoc(), sizes));
    };
    Value total = count(source);
    dynamic.push_back(
        same != source.end() ? *same : builder.createOrFold<arith::DivUIOp>(total, count(known)));
  } else {
    for (auto [size, declared] : llvm::zip(source, view.getInput().getType().getShape()))
      if (ShapedType::isDynamic(declared))
        dynamic.push_back(size);
  }
  const OpFoldResult *next = dynamic.begin();
  return llvm::map_to_vector(type.getShape(), [&](int64_t size) -> OpFoldResult {
    return ShapedType::isDynamic(size) ? *next++ : builder.getIndexAttr(size);
  });
}

View Destinations::slotOf(OpOperand &operand, ArrayRef<OpFoldResult> sizes) {
  const Slot &slot = slots.at(&operand);
  if (!slot.view)
    return memory.denseView(slot.base, getElementTypeOrSelf(operand.get()), sizes, slot.order);
  ImplicitLocOpBuilder &builder = memory.builder;
  for (auto [size, room] : llvm::zip_equal(sizes, slot.view->sizes)) {
    if (areEqual(size, room))
      continue;
    Location location = operand.getOwner()->getLoc();
    Value wanted = host::toValue(builder, location, size);
    Value fits = builder.create<arith::CmpIOp>(arith::CmpIPredicate::eq, wanted,
                                               host::toValue(builder, location, room));
    builder.create<cf::AssertOp>(
        location, fits, "a tensor that is carried by a loop or updated in place changed its shape");
  }
  View view = *slot.view;
  for (auto [size, room] : llvm::zip_equal(sizes, view.sizes))
    room = isa<Attribute>(size) ? size : room;
  return view;
}

View Destinations::place(Value tensor, ArrayRef<OpFoldResult> sizes, ArrayRef<View> sources) {
  std::optional<View> view = find(tensor, sizes);
  if (!view || !memory.isFree(*view))
    view = memory.allocateLike(sources, getElementTypeOrSelf(tensor), sizes);
  memory.reserve(view->base);
  return *view;
}

std::optional<View> Destinations::search(Value tensor, ArrayRef<OpFoldResult> sizes,
                                         bool isPermuted, int depth) {
  constexpr int kDeepest = 1024;
  if (depth > kDeepest)
    return std::nullopt;
  // Of several slots, the first.
  OpOperand *slotted = nullptr;
  for (OpOperand &use : tensor.getUses())
    if (use.getOwner()->getBlock() == tensor.getParentBlock() && slots.contains(&use) &&
        (!slotted || use.getOperandNumber() < slotted->getOperandNumber()))
      slotted = &use;
  if (slotted)
    return slotOf(*slotted, sizes);
  for (OpOperand &use : tensor.getUses())
    if (use.getOwner()->getBlock() == tensor.getParentBlock() && readsElements(use))
      if (std::optional<View> view = through(use, sizes, isPermuted, depth + 1))
        return view;
  return std::nullopt;
}

std::optional<View> Destinations::throughReshape(Operation *op, ArrayRef<OpFoldResult> sizes,
                                                 bool isPermuted, int depth) {
  Value result = op->getResult(0);
  Type element = getElementTypeOrSelf(result);
  std::optional<Indices> resultSizes = reshapedSizes(memory, op, sizes);
  if (!resultSizes) {
    for (OpOperand &use : result.getUses())
      if (auto slot = slots.find(&use);
          slot != slots.end() && !slot->second.view && slot->second.order.empty())
        return memory.denseView(slot->second.base, element, sizes);
    return std::nullopt;
  }
  bool merges = !splittingMap(cast<ShapedType>(op->getOperand(0).getType()),
                              cast<ShapedType>(result.getType()));
  if (std::optional<View> later = search(result, *resultSizes, isPermuted && !merges, depth))
    if (std::optional<View> view = reshape(memory.builder, *later, sizes))
      return view;
  // Merging dimensions after a transpose is free only if they are written in the new order.
  return isPermuted && merges ? std::optional(memory.allocate(element, sizes)) : std::nullopt;
}

std::optional<View> Destinations::through(OpOperand &use, ArrayRef<OpFoldResult> sizes,
                                          bool isPermuted, int depth) {
  Operation *user = use.getOwner();
  Type element = getElementTypeOrSelf(use.get());
  auto same = [&](Value result) { return search(result, sizes, isPermuted, depth); };

  if (isa<strew::ViewOp>(user))
    return throughReshape(user, sizes, isPermuted, depth);
  if (auto order = dyn_cast<StrideOrderOp>(user)) {
    std::optional<View> later = same(order.getResult());
    return later && isDense(*later, order.getOrder())
               ? *later
               : memory.allocate(element, sizes, order.getOrder());
  }
  if (isa<tensor::CastOp, strew::BarrierOp>(user))
    return same(user->getResult(use.getOperandNumber()));
  if (auto generic = dyn_cast<linalg::GenericOp>(user); generic && viewedOperand(generic) == &use) {
    AffineMap in = generic.getMatchingIndexingMap(&use),
              out = generic.getIndexingMapsArray().back();
    if (!in.isPermutation() || !out.isPermutation())
      return std::nullopt;
    AffineMap toResult = out.compose(inversePermutation(in));
    std::optional<View> later = search(generic.getResult(0), applyPermutationMap(toResult, sizes),
                                       isPermuted || !toResult.isIdentity(), depth);
    if (later) {
      later->sizes = Indices(sizes);
      later->strides =
          applyPermutationMap<OpFoldResult>(inversePermutation(toResult), later->strides);
    }
    return later;
  }

  // These overwrite their operand.
  if (!llvm::hasSingleElement(llvm::make_filter_range(use.get().getUses(), readsElements)))
    return std::nullopt;
  if (isa<AllReduceOp>(user))
    return same(user->getResult(0));
  if (auto loop = dyn_cast<scf::ForOp>(user))
    return same(loop.getTiedLoopResult(&use));
  if (auto updater = dyn_cast<DestinationStyleOpInterface>(user);
      updater && updater.isDpsInit(&use))
    return same(updater.getTiedOpResult(&use));
  return std::nullopt;
}

} // namespace mlir::strew
