#include "dialect/reference/Scatter.h"

#include "dialect/Dialect.h"
#include "dialect/Elements.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::strew {

SmallVector<Value> writeOutScatter(OpBuilder &builder, ScatterOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), builder);
  const size_t updateCount = op.getUpdates().size(), tableCount = op.getTables().size();
  const SmallVector<int64_t> addressed = op.getAddressedDims();
  auto sizes = llvm::map_to_vector(addressed, [&](int64_t dim) {
    return b.createOrFold<tensor::DimOp>(op.getTables().front(), dim);
  });
  auto buildHit = [&](ValueRange indices) {
    Value hit;
    for (auto [dim, size, given] : llvm::zip_equal(addressed, sizes, indices)) {
      Value index =
          given.getType().isIndex() ? given : b.create<arith::IndexCastOp>(b.getIndexType(), given);
      if (!op.getDrop())
        index = b.create<CheckedIndexOp>(
            index, size,
            llvm::formatv("an index of a scatter is out of range for dimension {0} of {1}", dim,
                          op.getTableType())
                .str());
      Value isHere =
          b.create<arith::CmpIOp>(arith::CmpIPredicate::eq, index, b.create<linalg::IndexOp>(dim));
      hit = hit ? b.create<arith::AndIOp>(hit, isHere) : isHere;
    }
    return hit;
  };
  auto body = [&](OpBuilder &, Location, ValueRange scalars) {
    Value hit = buildHit(scalars.slice(updateCount, addressed.size()));
    ValueRange olds = scalars.take_back(tableCount);
    SmallVector<Value> results = scalars.take_front(updateCount);
    if (!op.getFormula().empty()) {
      Block &formula = op.getFormula().front();
      IRMapping mapping;
      mapping.map(formula.getArguments(), results);
      mapping.map(formula.getArguments().drop_front(updateCount), olds);
      for (Operation &step : formula.without_terminator())
        b.clone(step, mapping);
      results = llvm::map_to_vector(formula.back().getOperands(),
                                    [&](Value each) { return mapping.lookupOrDefault(each); });
    }
    for (auto [result, old] : llvm::zip_equal(results, olds)) {
      result = widen(b, b.getLoc(), result, old.getType());
      if (std::optional<Combiner> combiner = op.getCombiner())
        result = combine(b, b.getLoc(), *combiner, old, result);
      if (hit)
        result = b.create<arith::SelectOp>(hit, result, old);
    }
    b.create<linalg::YieldOp>(results);
  };
  SmallVector<AffineMap> maps = op.getIndexingMaps();
  SmallVector<utils::IteratorType> iterators(op.getTableType().getRank(),
                                             utils::IteratorType::parallel);
  iterators.resize(maps.front().getNumDims(), utils::IteratorType::reduction);
  return b
      .create<linalg::GenericOp>(op->getResultTypes(), op->getOperands().drop_back(tableCount),
                                 op.getTables(), maps, iterators, body)
      .getResults();
}

} // namespace mlir::strew
