#include "transforms/normalize/Normalize.h"
#include "transforms/normalize/Rewriting.h"

#include "dialect/Elements.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/STLExtras.h"

#include <algorithm>
#include <cstdint>

namespace mlir::strew {

LogicalResult decomposeMatmul(MatmulOp op, PatternRewriter &rewriter) {
  Location loc = op.getLoc();
  RankedTensorType type = op.getType();
  auto rank = static_cast<unsigned>(type.getRank());
  bool hasRows = op.getLhs().getType().getRank() > 1;
  bool hasColumns = op.getRhs().getType().getRank() > 1;
  unsigned batches = rank - (hasRows ? 1 : 0) - (hasColumns ? 1 : 0);

  // The result's dimensions are the first loops, and the contracted one is the last.
  SmallVector<unsigned> matrixLoops[] = {{rank}, {rank}};
  if (hasRows)
    matrixLoops[0].insert(matrixLoops[0].begin(), batches);
  if (hasColumns)
    matrixLoops[1].push_back(rank - 1);
  auto batchSize = [&](unsigned side, unsigned loop) -> std::optional<int64_t> {
    ArrayRef<int64_t> batch = cast<RankedTensorType>(op->getOperand(side).getType())
                                  .getShape()
                                  .drop_back(matrixLoops[side].size());
    size_t missing = batches - batch.size();
    return loop < missing ? std::nullopt : std::optional(batch[loop - missing]);
  };

  SmallVector<Value> inputs;
  SmallVector<AffineMap> maps;
  for (unsigned side : {0U, 1U}) {
    Value input = op->getOperand(side);
    SmallVector<OpFoldResult> given = tensor::getMixedSizes(rewriter, loc, input);
    SmallVector<OpFoldResult> sizes;
    SmallVector<unsigned> loops;
    unsigned dim = 0;
    for (unsigned loop : llvm::seq(batches)) {
      std::optional<int64_t> size = batchSize(side, loop);
      // A dimension that broadcasts is dropped, so that it ties nothing to the other operand's.
      if (size && (size != 1 || batchSize(1 - side, loop).value_or(1) == 1)) {
        sizes.push_back(given[dim]);
        loops.push_back(loop);
      }
      dim += size ? 1 : 0;
    }
    sizes.append(given.begin() + dim, given.end());
    loops.append(matrixLoops[side]);
    inputs.push_back(createView(rewriter, loc, input, sizes));
    maps.push_back(AffineMap::getMultiDimMapWithTargets(rank + 1, loops, op.getContext()));
  }
  maps.push_back(rewriter.getMultiDimIdentityMap(rank + 1).dropResult(rank));
  auto einsum = rewriter.create<EinsumOp>(loc, type, inputs, maps);
  if (Attribute sharding = op->getAttr(kShardingAttr))
    einsum->setAttr(kShardingAttr, sharding);
  return replaceKeepingAttributes(rewriter, op, einsum);
}

} // namespace mlir::strew
