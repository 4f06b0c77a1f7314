// All tiles are equally high, so the last may start early and compute a few rows again. For 1,031
// queries, tiles of 344 start at 0, 344 and 687.

#include "conversion/fuse/TileAttention.h"

#include "conversion/ir/Strides.h"
#include "dialect/Elements.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"
#include "mlir/IR/TypeUtilities.h"

#include <algorithm>
#include <cstdint>
#include <optional>

namespace mlir::strew {
namespace {

/// The most queries in a tile: enough to keep a GPU busy, and fewer the more heads share the tile.
int64_t mostQueriesInTile(AttentionOp op) {
  constexpr int64_t kRows = 8192, kFewest = 128, kMost = 512;
  int64_t queries = kRows;
  for (int64_t heads : op.getQuery().getType().getShape().take_front(op.getQueryLoop()))
    queries /= std::max<int64_t>(heads, 1);
  return std::clamp(queries, kFewest, kMost);
}

/// The elements of one of the op's tensors that belong to a range of queries.
struct QueryRange {
  QueryRange(ImplicitLocOpBuilder &builder, Value tensor, std::optional<unsigned> dim,
             OpFoldResult start, OpFoldResult height)
      : sizes(tensor::getMixedSizes(builder, builder.getLoc(), tensor)),
        offsets(sizes.size(), builder.getIndexAttr(0)),
        strides(sizes.size(), builder.getIndexAttr(1)) {
    if (dim) {
      offsets[*dim] = start;
      sizes[*dim] = height;
    }
  }

  Indices sizes;
  Indices offsets;
  Indices strides;
};

/// Computes a range of a vector that depends on its index alone, such as positions. The kernels of
/// the tile then see a causal mask as a comparison of their own indices.
Value recomputeRange(ImplicitLocOpBuilder &builder, linalg::GenericOp vector,
                     const QueryRange &range) {
  auto element = [&](ValueRange, ValueRange indices) {
    Value index = builder.createOrFold<arith::AddIOp>(
        indices[0], host::toValue(builder, builder.getLoc(), range.offsets[0]));
    IRMapping mapping;
    for (Operation &step : vector.getBody()->without_terminator()) {
      if (isa<linalg::IndexOp>(step))
        mapping.map(step.getResult(0), index);
      else
        builder.clone(step, mapping);
    }
    return mapping.lookupOrDefault(vector.getBody()->back().getOperand(0));
  };
  return generate(builder, builder.getLoc(), range.sizes, getElementTypeOrSelf(vector.getType(0)),
                  {}, element);
}

bool dependsOnIndexAlone(linalg::GenericOp op) {
  return op->getNumOperands() == 1 && op.getIndexingMapsArray().front().isIdentity() &&
         op.getNumLoops() == 1 && op.getBody()->getArgument(0).use_empty() &&
         llvm::all_of(*op.getBody(), [](Operation &step) {
           return isa<linalg::IndexOp, linalg::YieldOp>(step) ||
                  isa<arith::ArithDialect>(step.getDialect());
         });
}

/// A copy of `op` for `height` queries from `start` on.
AttentionOp createTile(ImplicitLocOpBuilder &builder, AttentionOp op, Value start,
                       OpFoldResult height) {
  SmallVector<Value> operands;
  for (auto [operand, map] : llvm::zip(op->getOperands(), op.getIndexingMaps())) {
    std::optional<unsigned> dim =
        map.getResultPosition(builder.getAffineDimExpr(op.getQueryLoop()));
    QueryRange range(builder, operand, dim, start, height);
    auto producer = operand.getDefiningOp<linalg::GenericOp>();
    if (producer && dependsOnIndexAlone(producer))
      operands.push_back(recomputeRange(builder, producer, range));
    else if (dim)
      operands.push_back(builder.create<tensor::ExtractSliceOp>(operand, range.offsets, range.sizes,
                                                                range.strides));
    else
      operands.push_back(operand);
  }
  auto tile = cast<AttentionOp>(builder.clone(*op));
  tile->setOperands(operands);
  for (Value result : tile->getResults()) {
    auto type = cast<RankedTensorType>(result.getType());
    SmallVector<int64_t> shape(type.getShape());
    shape[op.getQueryLoop()] = tile.getQuery().getType().getDimSize(op.getQueryLoop());
    result.setType(type.clone(shape));
  }
  return tile;
}

} // namespace

void writeOutAttentionInTiles(RewriterBase &rewriter, AttentionOp op) {
  unsigned queryDim = op.getQueryLoop();
  int64_t most = mostQueriesInTile(op), known = op.getQuery().getType().getDimSize(queryDim);
  if (ShapedType::isStatic(known) && known <= most)
    return writeOutAttention(rewriter, op);

  ImplicitLocOpBuilder builder(op.getLoc(), op);
  auto constant = [&](int64_t number) -> Value {
    return builder.create<arith::ConstantIndexOp>(number);
  };
  Value zero = constant(0), one = constant(1);
  auto ceilDivide = [&](Value count, Value parts) {
    Value raised =
        builder.createOrFold<arith::AddIOp>(count, builder.createOrFold<arith::SubIOp>(parts, one));
    return builder.createOrFold<arith::DivUIOp>(raised, parts);
  };
  Value queries = builder.createOrFold<tensor::DimOp>(op.getQuery(), queryDim);
  Value tiles = ceilDivide(queries, constant(most));
  Value height = ceilDivide(queries, builder.createOrFold<arith::MaxSIOp>(tiles, one));
  Value lastStart = builder.createOrFold<arith::SubIOp>(queries, height);

  Indices rowSizes = op.createLoopSizes(builder);
  rowSizes.pop_back();
  SmallVector<OpResult> wanted;
  SmallVector<Value> inits;
  for (OpResult result : op->getResults()) {
    if (result.use_empty())
      continue;
    Indices sizes = rowSizes;
    if (result == op.getResult())
      sizes.push_back(
          tensor::getMixedSize(builder, op.getLoc(), op.getValue(), op.getBatchRank() + 1));
    wanted.push_back(result);
    inits.push_back(builder.create<tensor::EmptyOp>(sizes, getElementTypeOrSelf(result)));
  }

  auto loop = builder.create<scf::ForOp>(zero, tiles, one, inits,
                                         [](OpBuilder &, Location, Value, ValueRange) {});
  builder.setInsertionPointToStart(loop.getBody());
  Value start = builder.create<arith::MinSIOp>(
      builder.create<arith::MulIOp>(loop.getInductionVar(), height), lastStart);
  AttentionOp tile = createTile(builder, op, start, getAsOpFoldResult(height));
  SmallVector<Value> updated;
  for (auto [result, init, whole] : llvm::zip_equal(wanted, inits, loop.getRegionIterArgs())) {
    QueryRange range(builder, init, queryDim, start, getAsOpFoldResult(height));
    auto type = cast<RankedTensorType>(init.getType());
    Value part = castTensor(builder, op.getLoc(), tile->getResult(result.getResultNumber()),
                            type.clone(decomposeMixedValues(range.sizes).first));
    updated.push_back(builder.create<tensor::InsertSliceOp>(part, whole, range.offsets, range.sizes,
                                                            range.strides));
  }
  builder.create<scf::YieldOp>(updated);
  writeOutAttention(rewriter, tile);

  builder.setInsertionPointAfter(loop);
  for (auto [result, whole] : llvm::zip_equal(wanted, loop.getResults()))
    rewriter.replaceAllUsesWith(result, castTensor(builder, op.getLoc(), whole, result.getType()));
  rewriter.eraseOp(op);
}

} // namespace mlir::strew
