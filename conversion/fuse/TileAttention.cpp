// The tiles of an attention are equally high, so the last may start early and compute a few rows
// again. For 1,031 queries, tiles of 344 start at 0, 344 and 687. A gradient sums over its tiles,
// so there the last one is lower instead.

#include "conversion/fuse/TileAttention.h"

#include "conversion/ir/Strides.h"
#include "dialect/Elements.h"
#include "dialect/attention/WriteOut.h"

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
int64_t mostQueriesInTile(AnyAttentionOp op) {
  constexpr int64_t kRows = 8192, kFewest = 128, kMost = 512;
  int64_t queries = kRows;
  for (int64_t heads : op.getQuery().getType().getShape().take_front(op.getQueryLoop()))
    queries /= std::max<int64_t>(heads, 1);
  return std::clamp(queries, kFewest, kMost);
}

/// The stretch of one of the op's loops that a tile covers.
struct TileSpan {
  unsigned loop;
  OpFoldResult start;
  OpFoldResult size;
};

/// The elements of one of the op's tensors that belong to a tile.
struct TilePart {
  TilePart(ImplicitLocOpBuilder &builder, Value tensor, AffineMap map, ArrayRef<TileSpan> spans)
      : sizes(tensor::getMixedSizes(builder, builder.getLoc(), tensor)),
        offsets(sizes.size(), builder.getIndexAttr(0)),
        strides(sizes.size(), builder.getIndexAttr(1)) {
    for (const TileSpan &span : spans) {
      if (std::optional<unsigned> dim =
              map.getResultPosition(builder.getAffineDimExpr(span.loop))) {
        offsets[*dim] = span.start;
        sizes[*dim] = span.size;
        isWhole = false;
      }
    }
  }

  Value of(ImplicitLocOpBuilder &builder, Value tensor) const {
    return isWhole ? tensor
                   : builder.create<tensor::ExtractSliceOp>(tensor, offsets, sizes, strides);
  }

  Indices sizes;
  Indices offsets;
  Indices strides;
  bool isWhole = true;
};

/// Computes a range of a vector that depends on its index alone, such as positions. The kernels of
/// the tile then see a causal mask as a comparison of their own indices.
Value recomputeRange(ImplicitLocOpBuilder &builder, linalg::GenericOp vector,
                     const TilePart &range) {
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

/// A copy of `op` on the operands of a tile.
Operation *createTile(ImplicitLocOpBuilder &builder, AnyAttentionOp op, ArrayRef<TileSpan> spans) {
  SmallVector<Value> operands;
  for (auto [operand, map] : llvm::zip(op->getOperands(), op.getIndexingMaps())) {
    TilePart part(builder, operand, map, spans);
    auto producer = operand.getDefiningOp<linalg::GenericOp>();
    operands.push_back(producer && dependsOnIndexAlone(producer)
                           ? recomputeRange(builder, producer, part)
                           : part.of(builder, operand));
  }
  Operation *tile = builder.clone(*op);
  tile->setOperands(operands);
  SmallVector<AffineMap> maps = op.getIndexingMaps();
  for (auto [piece, map] : llvm::zip(tile->getResults(), llvm::drop_begin(maps, operands.size()))) {
    auto type = cast<RankedTensorType>(piece.getType());
    SmallVector<int64_t> shape(type.getShape());
    for (const TileSpan &span : spans)
      if (std::optional<unsigned> dim = map.getResultPosition(builder.getAffineDimExpr(span.loop)))
        shape[*dim] = getConstantIntValue(span.size).value_or(ShapedType::kDynamic);
    piece.setType(type.clone(shape));
  }
  return tile;
}

/// A result of the op, which the tiles fill or add to.
struct TiledResult {
  OpResult result;
  AffineMap map;
  bool isSum;
  Value init;
};

TiledResult startResult(ImplicitLocOpBuilder &builder, AnyAttentionOp op, OpResult result) {
  SmallVector<AffineMap> maps = op.getIndexingMaps();
  AffineMap map = maps[op->getNumOperands() + result.getResultNumber()];
  auto sizes = llvm::map_to_vector(map.getResults(), [&](AffineExpr loop) -> OpFoldResult {
    for (auto [operand, ofOperand] : llvm::zip(op->getOperands(), maps))
      if (std::optional<unsigned> dim = ofOperand.getResultPosition(loop))
        return tensor::getMixedSize(builder, op.getLoc(), operand, *dim);
    return builder.getIndexAttr(1);
  });
  // Of the gradients, only that of the queries is sure to be written whole, and once.
  bool isSum = op.isGradient() && result.getResultNumber() > 0;
  Type element = isSum ? op.getScoreType() : getElementTypeOrSelf(result);
  Value init = builder.create<tensor::EmptyOp>(sizes, element);
  if (isSum)
    init = builder.create<linalg::FillOp>(createZero(builder, op.getLoc(), element), init)
               .getResult(0);
  return {result, map, isSum, init};
}

/// `whole` with the tile's `piece` in it.
Value updateResult(ImplicitLocOpBuilder &builder, const TiledResult &tiled, Value whole,
                   Value piece, ArrayRef<TileSpan> spans) {
  Location loc = builder.getLoc();
  TilePart part(builder, tiled.init, tiled.map, spans);
  Type element = getElementTypeOrSelf(whole);
  auto type = cast<RankedTensorType>(piece.getType()).clone(element);
  piece.setType(type);
  piece = castTensor(builder, loc, piece, type.clone(decomposeMixedValues(part.sizes).first));
  if (tiled.isSum)
    piece = generate(builder, loc, part.sizes, element, {part.of(builder, whole), piece},
                     [&](ValueRange terms, ValueRange) {
                       return builder.create<arith::AddFOp>(terms[0], terms[1]);
                     });
  return builder.create<tensor::InsertSliceOp>(piece, whole, part.offsets, part.sizes,
                                               part.strides);
}

} // namespace

void writeOutAttentionInTiles(RewriterBase &rewriter, AnyAttentionOp op) {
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
  std::optional<int64_t> knownHeight = getConstantIntValue(height);

  SmallVector<TiledResult> wanted;
  for (OpResult result : op->getResults())
    if (!result.use_empty())
      wanted.push_back(startResult(builder, op, result));
  auto loop = builder.create<scf::ForOp>(
      zero, tiles, one, llvm::map_to_vector(wanted, [](TiledResult &each) { return each.init; }),
      [](OpBuilder &, Location, Value, ValueRange) {});
  builder.setInsertionPointToStart(loop.getBody());
  Value start = builder.create<arith::MulIOp>(loop.getInductionVar(), height);
  if (!op.isGradient())
    start = builder.create<arith::MinSIOp>(start, lastStart);
  else if (!knownHeight || known % *knownHeight != 0)
    height = builder.create<arith::MinSIOp>(height, builder.create<arith::SubIOp>(queries, start));
  SmallVector<TileSpan> spans{{queryDim, start, getAsOpFoldResult(height)}};

  Operation *tile = createTile(builder, op, spans);
  SmallVector<Value> updated;
  for (auto [tiled, whole] : llvm::zip_equal(wanted, loop.getRegionIterArgs()))
    updated.push_back(updateResult(builder, tiled, whole,
                                   tile->getResult(tiled.result.getResultNumber()), spans));
  builder.create<scf::YieldOp>(updated);
  writeOutAttention(rewriter, tile);

  builder.setInsertionPointAfter(loop);
  for (auto [tiled, whole] : llvm::zip_equal(wanted, loop.getResults())) {
    Value rounded = convertFloats(builder, op.getLoc(), whole, getElementTypeOrSelf(tiled.result));
    rewriter.replaceAllUsesWith(tiled.result,
                                castTensor(builder, op.getLoc(), rounded, tiled.result.getType()));
  }
  rewriter.eraseOp(op);
}

} // namespace mlir::strew
