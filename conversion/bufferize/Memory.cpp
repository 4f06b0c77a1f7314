#include "conversion/bufferize/Memory.h"

#include "dialect/analysis/Structure.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

namespace mlir::strew {

using host::View;

Tensor Tensor::stored(const View &view) {
  return {Kind::Stored, view.sizes, view, {}, {view.base}};
}

OpFoldResult Memory::index(OpFoldResult source) const {
  if (auto value = dyn_cast<Value>(source))
    source = scalars.lookup(value);
  std::optional<int64_t> number = getConstantIntValue(source);
  return number ? builder.getIndexAttr(*number) : source;
}

Indices Memory::indices(ArrayRef<OpFoldResult> source) const {
  return llvm::map_to_vector(source, [&](OpFoldResult each) { return index(each); });
}

void Memory::define(Value value, Tensor tensor) {
  for (auto [size, known] : llvm::zip(tensor.sizes, cast<ShapedType>(value.getType()).getShape()))
    if (!ShapedType::isDynamic(known))
      size = builder.getIndexAttr(known);
  if (tensor.isStored())
    tensor.view.sizes = tensor.sizes;

  if (!tensor.reads.empty()) {
    int64_t lastUse = now;
    for (OpOperand &use : value.getUses()) {
      if (!readsElements(use))
        continue;
      Operation *user = moments.userWithin(use.getOwner(), value.getParentBlock());
      // A loop takes its own operands as it starts.
      lastUse = std::max(lastUse, user == use.getOwner() ? moments.start(user) : moments.end(user));
    }
    for (Value base : tensor.reads)
      buffers[base].lastUse = std::max(buffers[base].lastUse, lastUse);
  }
  tensors[value] = &storage.emplace_back(std::move(tensor));
}

View Memory::denseView(Value base, Type element, ArrayRef<OpFoldResult> sizes,
                       ArrayRef<int64_t> order) {
  return {base, element, builder.getIndexAttr(0), Indices(sizes),
          denseStrides(builder, sizes, order)};
}

View Memory::allocate(Type element, ArrayRef<OpFoldResult> sizes, ArrayRef<int64_t> order) {
  Value base = host::allocate(builder, builder.getLoc(), element, sizes);
  markWritable(base);
  return denseView(base, element, sizes, order);
}

SmallVector<int64_t> orderOfStrides(const View &view) {
  auto dims = llvm::to_vector(llvm::reverse(llvm::seq(view.strides.size())));
  llvm::stable_sort(dims, [&](size_t a, size_t b) {
    return estimate(view.strides[a]) < estimate(view.strides[b]);
  });
  SmallVector<int64_t> order(dims.size());
  for (auto [place, dim] : llvm::enumerate(dims))
    order[dim] = static_cast<int64_t>(place);
  return order;
}

SmallVector<int64_t> Memory::orderLike(ArrayRef<View> sources, ArrayRef<OpFoldResult> sizes) const {
  for (const View &source : sources) {
    auto moves = [&](size_t dim) {
      return isOneInteger(sizes[dim]) || !isZeroInteger(source.strides[dim]);
    };
    if (buffers.lookup(source.base).isModel && source.strides.size() == sizes.size() &&
        llvm::all_of(llvm::seq(sizes.size()), moves))
      return orderOfStrides(source);
  }
  return {};
}

View Memory::allocateLike(ArrayRef<View> sources, Type element, ArrayRef<OpFoldResult> sizes) {
  const SmallVector<int64_t> order = orderLike(sources, sizes);
  View view = allocate(element, sizes, order);
  buffers[view.base].isModel = !order.empty();
  return view;
}

bool Memory::isFree(const View &view, int64_t moment) const {
  Buffer buffer = buffers.lookup(view.base);
  return buffer.isWritable && buffer.lastUse <= moment && buffer.reservedAt != now &&
         !isBroadcast(view);
}

void Memory::reserve(const Tensor &tensor) {
  for (Value base : tensor.reads)
    reserve(base);
}

} // namespace mlir::strew
