// Manual axes cut a tensor first, and automatic ones cut the pieces. Placements apply in mesh
// order, so an automatic axis that comes before manual ones takes its chunk of each of their
// pieces.

#include "dialect/rules/Regions.h"

#include "dialect/LocalProgram.h"
#include "layout/Ownership.h"

#include "llvm/ADT/STLExtras.h"

#include <cstdint>
#include <optional>
#include <utility>

namespace mlir::strew {

Rule getEdgeRule(RankedTensorType piece, RankedTensorType whole, Sharding declared) {
  Rule rule = getIdentityRule(piece);
  rule.tensors.back().type = whole;
  rule.tensors.back().declared = std::move(declared);
  return rule;
}

/// Into how many equal ranges those of `declared` that follow `cut` divide, if they do.
static std::optional<int64_t> rangesAfter(const Cuts &declared, const Placement &cut) {
  int64_t ranges = 1;
  for (const Placement &later : declared) {
    if (later.axis.stride > cut.axis.stride)
      continue;
    if (later.isGrouped() || later.unit != 1 || !cut.groupSizes.empty())
      return std::nullopt;
    ranges *= later.axis.size;
  }
  return ranges;
}

std::optional<Sharding> nestWithin(const TensorRule &tensor, Sharding inner) {
  for (Placement &placement : inner.placements) {
    std::optional<int64_t> ranges =
        placement.isShard() ? rangesAfter(tensor.declared.cutsOf(placement.dim), placement) : 1;
    if (!ranges)
      return std::nullopt;
    placement.groups *= *ranges;
  }
  for (const Placement &placement : tensor.declared.placements)
    inner.add(placement);
  if (whyInvalid(inner, tensor.type.getShape()))
    return std::nullopt;
  return inner;
}

Cuts cutsWithin(const Cuts &declared, Cuts cuts) {
  for (Placement &cut : cuts) {
    int64_t ranges = rangesAfter(declared, cut).value_or(1);
    cut.groups = cut.groups % ranges == 0 ? cut.groups / ranges : 1;
  }
  return cuts;
}

Transfer getTransferByHand(Operation *op) {
  auto slice = dyn_cast<LocalSliceOp>(op);
  if (!slice)
    return getTransfer(cast<CollectiveOpInterface>(op));
  Mesh mesh = getMesh(op, slice.getFrom().getMesh());
  ArrayRef<int64_t> shape = slice.getShape();
  return Transfer::of(CollectiveKind::Exchange, {}, slice.getFrom().resolve(mesh, shape),
                      slice.getTo().resolve(mesh, shape), shape);
}

Rule getCollectiveRule(Operation *op) {
  Rule rule = getWholeRule(op);
  Transfer transfer = getTransferByHand(op);
  if (isa<RaggedAllToAllOp>(op) ||
      llvm::any_of(transfer.sources, [](const ::strew::Source &source) {
        return ShapedType::isDynamicShape(source.origin);
      }))
    return rule;
  for (int dim : llvm::seq(static_cast<int>(transfer.shape.size()))) {
    auto isInPlace = [&](const ::strew::Source &source) {
      return source.origin[dim] == 0 && source.shape[dim] == transfer.shape[dim];
    };
    auto hasCommonSize = [&](const TensorRule &tensor) {
      return tensor.type.getDimSize(dim) == rule.tensors.back().type.getDimSize(dim);
    };
    if (transfer.from.cutsOf(dim) == transfer.to.cutsOf(dim) &&
        (transfer.windows.empty() || transfer.windows[dim] == ::strew::Window{}) &&
        llvm::all_of(transfer.sources, isInPlace) && llvm::all_of(rule.tensors, hasCommonSize))
      rule.tie(dim);
  }
  return rule;
}

} // namespace mlir::strew
