#include "dialect/Elements.h"
#include "dialect/IndexedOps.h"
#include "transforms/partition/LocalOp.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::strew {

void countRunsFromOwnRows(LocalBuilder &builder, const LocalOp &local) {
  const Sharding &rows = local.strategy.shardings.front();
  if (!rows.cuts(0))
    return;
  const Location loc = builder.loc;
  Value first =
      builder
          .at(builder.indexing().toGlobal(rows, 0, local.sizes.front()[0], builder.getIndexAttr(0)))
          .materialize();
  for (OpOperand *bounds : llvm::drop_begin(local.uses, 2)) {
    Type number = getElementTypeOrSelf(bounds->get());
    Value offset = builder.create<arith::IndexCastOp>(loc, number, first);
    bounds->set(generate(builder, loc, tensor::getMixedSizes(builder, loc, bounds->get()), number,
                         bounds->get(), [&](ValueRange bound, ValueRange) {
                           return builder.create<arith::SubIOp>(loc, bound[0], offset);
                         }));
  }
}

} // namespace mlir::strew
