// A scatter becomes the `linalg.generic` of dialect/analysis/Scatters.h. Its loops are the table's
// dimensions, and then, as reductions, those of the updates that pair with none of them.

#include "transforms/import/Foreign.h"
#include "transforms/import/Nests.h"
#include "transforms/import/Scalars.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <cstdint>
#include <optional>

namespace mlir::strew {

namespace {

class ScatterImporter {
public:
  /// The operands are in StableHLO's order: the tables, the indices and the updates.
  ScatterImporter(RewriterBase &rewriter, Operation *op, ValueRange given, DictionaryAttr numbers)
      : b(rewriter), op(op), loc(op->getLoc()), numbers(numbers), count(op->getNumResults()),
        isTorch(isOfTorchMlir(op)), operands(castToSignless(rewriter, loc, given)),
        table(cast<RankedTensorType>(given[0].getType())),
        indices(cast<RankedTensorType>(given[count].getType())),
        updates(cast<RankedTensorType>(given[count + 1].getType())),
        addressed(dims("scatter_dims_to_operand_dims")), loops(table.getRank()),
        windowLoops(table.getRank()), windowSizes(table.getRank(), 1) {}

  LogicalResult run() {
    if (!mapUpdates() || !mapIndices())
      return reportMalformed(op);
    auto map = [&](ArrayRef<AffineExpr> exprs) {
      return AffineMap::get(loops, 0, exprs, b.getContext());
    };
    SmallVector<Value> inputs(components.size(), operands[count]);
    llvm::append_range(inputs, ArrayRef(operands).take_back(count));
    ValueRange tables = ValueRange(operands).take_front(count);
    SmallVector<AffineMap> maps;
    for (int64_t component : components) {
      if (vectorDim < indices.getRank())
        indexExprs[vectorDim] = b.getAffineConstantExpr(component);
      maps.push_back(map(indexExprs));
    }
    maps.append(count, map(updateExprs));
    maps.append(count, b.getMultiDimIdentityMap(loops).getMajorSubMap(table.getRank()));
    SmallVector<utils::IteratorType> iterators(table.getRank(), utils::IteratorType::parallel);
    iterators.resize(loops, utils::IteratorType::reduction);

    LogicalResult status = success();
    auto generic = b.create<linalg::GenericOp>(
        loc, tables.getTypes(), inputs, tables, maps, iterators,
        [&](OpBuilder &, Location, ValueRange elements) { status = buildBody(elements); });
    if (failed(status))
      return failure();
    replaceCastingSigns(b, op, generic.getResults());
    return success();
  }

private:
  ArrayRef<int64_t> dims(StringRef name) const {
    auto list = numbers.getAs<DenseI64ArrayAttr>(name);
    return list ? list.asArrayRef() : ArrayRef<int64_t>();
  }

  /// Gives a loop to each window dimension.
  bool mapUpdates() {
    updateExprs.resize(updates.getRank());
    ArrayRef<int64_t> windows = dims("update_window_dims");
    for (int64_t dim : llvm::seq(table.getRank())) {
      if (llvm::is_contained(dims("input_batching_dims"), dim))
        continue;
      if (!llvm::is_contained(dims("inserted_window_dims"), dim)) {
        if (windows.empty() || windows.front() < 0 || windows.front() >= updates.getRank())
          return false;
        int64_t from = windows.consume_front();
        windowSizes[dim] = updates.getDimSize(from);
        if (windowSizes[dim] == table.getDimSize(dim)) {
          updateExprs[from] = b.getAffineDimExpr(dim);
          continue;
        }
        windowLoops[dim] = loops;
        updateExprs[from] = b.getAffineDimExpr(loops++);
      }
      located.push_back(dim);
    }
    return windows.empty();
  }

  /// The other dimensions of the updates pair with those of the indices, in order.
  bool mapIndices() {
    vectorDim = dims("index_vector_dim").empty() ? 0 : dims("index_vector_dim").front();
    batches = llvm::to_vector(dims("scatter_indices_batching_dims"));
    tableBatches = llvm::to_vector(dims("input_batching_dims"));
    auto isTableDim = [&](int64_t dim) { return dim >= 0 && dim < table.getRank(); };
    if (vectorDim < 0 || vectorDim > indices.getRank() || batches.size() != tableBatches.size() ||
        !llvm::all_of(addressed, isTableDim) || !llvm::all_of(tableBatches, isTableDim) ||
        std::ssize(addressed) !=
            (vectorDim < indices.getRank() ? indices.getDimSize(vectorDim) : 1))
      return false;
    for (int64_t component : llvm::seq(std::ssize(addressed)))
      if (!mapAsBatch(component, addressed[component]))
        components.push_back(component);
    indexExprs.resize(indices.getRank());
    for (int64_t dim : llvm::seq(indices.getRank())) {
      if (dim == vectorDim)
        continue;
      AffineExpr *paired = llvm::find(updateExprs, AffineExpr());
      if (paired == updateExprs.end())
        return false;
      const int64_t *batch = llvm::find(batches, dim);
      *paired = indexExprs[dim] = b.getAffineDimExpr(
          batch == batches.end() ? loops++ : tableBatches[batch - batches.begin()]);
    }
    return !llvm::is_contained(updateExprs, AffineExpr());
  }

  /// A component that counts through all of `dim` makes a batch of it, which ranks can divide.
  bool mapAsBatch(int64_t component, int64_t dim) {
    std::optional<int64_t> counted = findCountedDim(operands[count], vectorDim, component);
    if (!counted || windowSizes[dim] != 1 || !llvm::is_contained(located, dim) ||
        indices.getDimSize(*counted) != table.getDimSize(dim) ||
        llvm::is_contained(batches, *counted))
      return false;
    batches.push_back(*counted);
    tableBatches.push_back(dim);
    llvm::erase(located, dim);
    return true;
  }

  Value constant(int64_t number) { return b.create<arith::ConstantIndexOp>(loc, number); }

  Value both(Value first, Value second) {
    return first ? b.create<arith::AndIOp>(loc, first, second) : second;
  }

  Value toStart(Value component, int64_t dim) {
    if (indices.getElementType().isUnsignedInteger())
      return b.create<arith::IndexCastUIOp>(loc, b.getIndexType(), component);
    if (!component.getType().isIndex())
      component = b.create<arith::IndexCastOp>(loc, b.getIndexType(), component);
    if (!isTorch)
      return component;
    // torch-mlir passes on PyTorch's indices from the end.
    Value isNegative =
        b.create<arith::CmpIOp>(loc, arith::CmpIPredicate::slt, component, constant(0));
    Value wrapped = b.create<arith::AddIOp>(loc, component, constant(table.getDimSize(dim)));
    Value start = b.create<arith::SelectOp>(loc, isNegative, wrapped, component);
    // PyTorch refuses what XLA drops.
    return b.create<CheckedIndexOp>(
        loc, start, constant(table.getDimSize(dim) - windowSizes[dim] + 1),
        llvm::formatv("an index of a scatter is out of range for dimension {0} of {1}", dim, table)
            .str());
  }

  /// Whether this update goes to this element. As in XLA, a window that sticks out is dropped.
  Value buildHit(ValueRange elements) {
    SmallVector<Value> starts(table.getRank());
    Value fits;
    for (auto [component, element] : llvm::zip(components, elements)) {
      const int64_t dim = addressed[component];
      starts[dim] = toStart(element, dim);
      if (windowSizes[dim] != 1 || !llvm::is_contained(located, dim))
        fits =
            both(fits, b.create<arith::CmpIOp>(loc, arith::CmpIPredicate::ule, starts[dim],
                                               constant(table.getDimSize(dim) - windowSizes[dim])));
    }
    Value hit = fits;
    for (int64_t dim : located) {
      Value position = starts[dim] ? starts[dim] : constant(0);
      if (std::optional<int64_t> loop = windowLoops[dim])
        position = b.create<arith::AddIOp>(loc, position, b.create<linalg::IndexOp>(loc, *loop));
      hit = both(hit, b.create<arith::CmpIOp>(loc, arith::CmpIPredicate::eq, position,
                                              b.create<linalg::IndexOp>(loc, dim)));
    }
    return hit;
  }

  LogicalResult buildBody(ValueRange elements) {
    Block &combiner = op->getRegion(0).front();
    ValueRange olds = elements.take_back(count);
    IRMapping scalars;
    ValueRange news = elements.slice(components.size(), count);
    scalars.map(combiner.getArguments().take_front(count), isTorch ? news : olds);
    scalars.map(combiner.getArguments().take_back(count), isTorch ? olds : news);
    Value hit = buildHit(elements.take_front(components.size()));
    if (failed(scalarize(b, combiner, scalars)))
      return failure();
    SmallVector<Value> results;
    for (auto [combined, old] : llvm::zip(combiner.back().getOperands(), olds)) {
      Value next = scalars.lookup(combined);
      results.push_back(hit ? b.create<arith::SelectOp>(loc, hit, next, old) : next);
    }
    b.create<linalg::YieldOp>(loc, results);
    return success();
  }

  RewriterBase &b;
  Operation *op;
  Location loc;
  DictionaryAttr numbers;
  unsigned count;
  bool isTorch;
  SmallVector<Value> operands;
  RankedTensorType table;
  RankedTensorType indices;
  RankedTensorType updates;
  /// The table's dimension for each component of an index.
  ArrayRef<int64_t> addressed;
  /// Those that are read.
  SmallVector<int64_t> components;
  /// Dimensions of the indices, and those of the table that they pair with.
  SmallVector<int64_t> batches;
  SmallVector<int64_t> tableBatches;
  int64_t loops;
  int64_t vectorDim = 0;
  /// The table's dimensions that an update covers only in part.
  SmallVector<int64_t> located;
  SmallVector<std::optional<int64_t>> windowLoops;
  SmallVector<int64_t> windowSizes;
  SmallVector<AffineExpr> updateExprs;
  SmallVector<AffineExpr> indexExprs;
};

} // namespace

LogicalResult importScatter(RewriterBase &rewriter, Operation *op) {
  auto numbers =
      dyn_cast_if_present<DictionaryAttr>(getForeignAttr(op, "scatter_dimension_numbers"));
  unsigned count = op->getNumResults();
  if (!numbers || count == 0 || op->getNumOperands() != 2 * count + 1 || op->getNumRegions() != 1)
    return reportMalformed(op);
  if (failed(verifyStatic(op)))
    return failure();
  SmallVector<Type> elements = llvm::map_to_vector(op->getResultTypes(), [](Type type) -> Type {
    return RankedTensorType::get({}, getElementTypeOrSelf(type));
  });
  SmallVector<Type> pairs = elements;
  pairs.append(elements);
  if (!hasSignature(op->getRegion(0), pairs, elements) ||
      !getElementTypeOrSelf(op->getOperand(count)).isIntOrIndex())
    return reportMalformed(op);
  return ScatterImporter(rewriter, op, op->getOperands(), numbers).run();
}

/// Its operands are the updates, the indices and the table. Dimension 0 of the first two counts the
/// updates, whose other dimensions are the table's last.
LogicalResult importTorchScatter(RewriterBase &rewriter, Operation *op) {
  auto addressed = dyn_cast_if_present<DenseI64ArrayAttr>(getForeignAttr(op, "dimension_map"));
  if (!addressed || op->getNumResults() != 1 || op->getNumOperands() != 3 ||
      op->getNumRegions() != 1 || op->getOperand(2).getType() != op->getResult(0).getType())
    return reportMalformed(op);
  if (failed(verifyStatic(op)))
    return failure();
  auto table = cast<RankedTensorType>(op->getOperand(2).getType());
  int64_t windows = cast<RankedTensorType>(op->getOperand(0).getType()).getRank() - 1;
  Type element = table.getElementType();
  if (windows < 0 || windows > table.getRank() ||
      !hasSignature(op->getRegion(0), {element, element}, element) ||
      !getElementTypeOrSelf(op->getOperand(1)).isIntOrIndex())
    return reportMalformed(op);
  auto range = [&](int64_t begin, int64_t end) {
    return rewriter.getDenseI64ArrayAttr(llvm::to_vector(llvm::seq(begin, end)));
  };
  NamedAttrList numbers;
  numbers.set("scatter_dims_to_operand_dims", addressed);
  numbers.set("update_window_dims", range(1, windows + 1));
  numbers.set("inserted_window_dims", range(0, table.getRank() - windows));
  numbers.set("index_vector_dim", range(1, 2));
  SmallVector<Value> operands{op->getOperand(2), op->getOperand(1), op->getOperand(0)};
  return ScatterImporter(rewriter, op, operands, numbers.getDictionary(op->getContext())).run();
}

} // namespace mlir::strew
