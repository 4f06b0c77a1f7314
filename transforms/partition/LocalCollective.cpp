// The local form of a collective that a `strew.local` holds, on pieces that automatic axes divide.

#include "dialect/rules/Regions.h"
#include "transforms/partition/LocalOp.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/STLExtras.h"

#include <vector>

namespace mlir::strew {

Value localizeCollective(LocalBuilder &builder, const LocalOp &local) {
  Transfer transfer = getTransferByHand(local.original);
  OperandRange operands = local.op->getOperands();
  Sizes sizes(getMixedValues(transfer.shape, operands.drop_front(local.uses.size()), builder));
  const Sharding &automatic = local.resultSharding();
  RankedTensorType piece = builder.localType(local.rule.tensors.back().type, automatic);
  // All ranks of a group hold the same part of such a dimension, so to them that part is the whole.
  for (int dim : llvm::seq(static_cast<int>(sizes.size()))) {
    if (!automatic.cuts(dim))
      continue;
    for (Sharding *side : {&transfer.from, &transfer.to})
      std::erase_if(side->placements, [&](const Placement &p) { return p.cuts(dim); });
    transfer.shape[dim] = piece.getDimSize(dim);
    for (::strew::Source &source : transfer.sources)
      source.shape[dim] = piece.getDimSize(dim);
    sizes[dim] = builder.getIndexAttr(piece.getDimSize(dim));
    if (piece.isDynamicDim(dim))
      sizes[dim] = builder.at(builder.indexing().localSize(automatic, dim, local.sizes.back()[dim]))
                       .materialize();
  }
  return builder.createTransfer(transfer, operands.take_front(local.uses.size()), sizes);
}

} // namespace mlir::strew
