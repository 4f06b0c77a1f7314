// A scatter becomes the `linalg.generic` of dialect/Scatters.h. Its loops are the table's
// dimensions, and then, as reductions, those of the updates that pair with none of them.

#include "conversion/import/Foreign.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"

#include <cstdint>
#include <optional>

namespace mlir::strew {

static bool isScalarTensor(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && tensor.getRank() == 0;
}

/// Copies a block of arithmetic on tensors of rank 0 as arithmetic on their elements.
static LogicalResult scalarize(OpBuilder &builder, Block &block, IRMapping &scalars) {
  auto scalarOf = [&](Value value) -> Value {
    if (scalars.contains(value) || !isScalarTensor(value.getType()))
      return scalars.lookupOrDefault(value);
    return tensor::ExtractOp::create(builder, value.getLoc(), value, ValueRange());
  };
  for (Operation &op : block.without_terminator()) {
    auto structured = dyn_cast<linalg::LinalgOp>(op);
    auto constant = dyn_cast<arith::ConstantOp>(op);
    auto elements = constant ? dyn_cast<DenseElementsAttr>(constant.getValue()) : nullptr;
    if (structured && structured.getNumLoops() == 0 && structured.hasPureTensorSemantics()) {
      Block &body = *structured.getBlock();
      for (auto [argument, operand] : llvm::zip(body.getArguments(), op.getOperands()))
        if (!argument.use_empty())
          scalars.map(argument, scalarOf(operand));
      if (failed(scalarize(builder, body, scalars)))
        return failure();
      for (auto [result, yielded] : llvm::zip(op.getResults(), body.back().getOperands()))
        scalars.map(result, scalarOf(yielded));
    } else if (isa<tensor::ExtractOp>(op) && op.getNumOperands() == 1) {
      scalars.map(op.getResult(0), scalarOf(op.getOperand(0)));
    } else if (isa<tensor::FromElementsOp>(op) && isScalarTensor(op.getResult(0).getType())) {
      scalars.map(op.getResult(0), scalarOf(op.getOperand(0)));
    } else if (elements && isScalarTensor(elements.getType()) &&
               elements.getElementType().isSignlessIntOrFloat()) {
      scalars.map(constant.getResult(),
                  arith::ConstantOp::create(builder, op.getLoc(),
                                            cast<TypedAttr>(elements.getSplatValue<Attribute>())));
    } else if (isa<tensor::EmptyOp>(op)) {
      builder.clone(op, scalars);
      if (isScalarTensor(op.getResult(0).getType()))
        scalars.map(op.getResult(0),
                    builder.create<tensor::ExtractOp>(op.getLoc(), scalars.lookup(op.getResult(0)),
                                                      ValueRange()));
    } else if (llvm::none_of(op.getOperandTypes(), llvm::IsaPred<ShapedType>) &&
               llvm::none_of(op.getResultTypes(), llvm::IsaPred<ShapedType>)) {
      builder.clone(op, scalars);
    } else {
      return op.emitOpError("cannot be imported within a scatter, which combines single elements");
    }
  }
  for (Value result : block.back().getOperands())
    scalars.map(result, scalarOf(result));
  return success();
}

namespace {

class ScatterImporter {
public:
  ScatterImporter(RewriterBase &rewriter, Operation *op, DictionaryAttr numbers)
      : b(rewriter), op(op), loc(op->getLoc()), numbers(numbers), count(op->getNumResults()),
        table(cast<RankedTensorType>(op->getOperand(0).getType())),
        indices(cast<RankedTensorType>(op->getOperand(count).getType())),
        updates(cast<RankedTensorType>(op->getOperand(count + 1).getType())),
        addressed(dims("scatter_dims_to_operand_dims")), loops(table.getRank()),
        windowLoops(table.getRank()), windowSizes(table.getRank(), 1) {}

  LogicalResult run() {
    if (!mapUpdates() || !mapIndices())
      return reportMalformed(op);
    auto map = [&](ArrayRef<AffineExpr> exprs) {
      return AffineMap::get(loops, 0, exprs, b.getContext());
    };
    SmallVector<Value> inputs(addressed.size(), op->getOperand(count));
    llvm::append_range(inputs, op->getOperands().take_back(count));
    SmallVector<AffineMap> maps;
    for (size_t component : llvm::seq(addressed.size())) {
      if (vectorDim < indices.getRank())
        indexExprs[vectorDim] = b.getAffineConstantExpr(static_cast<int64_t>(component));
      maps.push_back(map(indexExprs));
    }
    maps.append(count, map(updateExprs));
    maps.append(count, b.getMultiDimIdentityMap(loops).getMajorSubMap(table.getRank()));
    SmallVector<utils::IteratorType> iterators(table.getRank(), utils::IteratorType::parallel);
    iterators.resize(loops, utils::IteratorType::reduction);

    LogicalResult status = success();
    auto generic = b.create<linalg::GenericOp>(
        loc, op->getResultTypes(), inputs, op->getOperands().take_front(count), maps, iterators,
        [&](OpBuilder &, Location, ValueRange elements) { status = buildBody(elements); });
    if (failed(status))
      return failure();
    for (Operation &step : llvm::make_early_inc_range(llvm::reverse(*generic.getBody())))
      if (isOpTriviallyDead(&step))
        step.erase();
    b.replaceOp(op, generic);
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
    ArrayRef<int64_t> batches = dims("scatter_indices_batching_dims");
    ArrayRef<int64_t> tableBatches = dims("input_batching_dims");
    auto isTableDim = [&](int64_t dim) { return dim >= 0 && dim < table.getRank(); };
    if (vectorDim < 0 || vectorDim > indices.getRank() || batches.size() != tableBatches.size() ||
        !llvm::all_of(llvm::concat<const int64_t>(addressed, tableBatches), isTableDim) ||
        std::ssize(addressed) !=
            (vectorDim < indices.getRank() ? indices.getDimSize(vectorDim) : 1))
      return false;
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

  Value constant(int64_t number) { return b.create<arith::ConstantIndexOp>(loc, number); }

  Value both(Value first, Value second) {
    return first ? arith::AndIOp::create(b, loc, first, second) : second;
  }

  /// Whether this update goes to this element. As in XLA, a window that sticks out is dropped.
  Value buildHit(ValueRange components) {
    SmallVector<Value> starts(table.getRank());
    Value fits;
    for (auto [dim, component] : llvm::zip(addressed, components)) {
      starts[dim] = component;
      if (!component.getType().isIndex())
        starts[dim] = arith::IndexCastOp::create(b, loc, b.getIndexType(), component);
      if (windowSizes[dim] != 1 || !llvm::is_contained(located, dim))
        fits =
            both(fits, arith::CmpIOp::create(b, loc, arith::CmpIPredicate::ule, starts[dim],
                                             constant(table.getDimSize(dim) - windowSizes[dim])));
    }
    Value hit = fits;
    for (int64_t dim : located) {
      Value position = starts[dim] ? starts[dim] : constant(0);
      if (std::optional<int64_t> loop = windowLoops[dim])
        position = arith::AddIOp::create(b, loc, position, b.create<linalg::IndexOp>(loc, *loop));
      hit = both(hit, arith::CmpIOp::create(b, loc, arith::CmpIPredicate::eq, position,
                                            b.create<linalg::IndexOp>(loc, dim)));
    }
    return hit;
  }

  LogicalResult buildBody(ValueRange elements) {
    Block &combiner = op->getRegion(0).front();
    ValueRange olds = elements.take_back(count);
    IRMapping scalars;
    scalars.map(combiner.getArguments().take_front(count), olds);
    scalars.map(combiner.getArguments().take_back(count), elements.slice(addressed.size(), count));
    Value hit = buildHit(elements.take_front(addressed.size()));
    if (failed(scalarize(b, combiner, scalars)))
      return failure();
    SmallVector<Value> results;
    for (auto [combined, old] : llvm::zip(combiner.back().getOperands(), olds)) {
      Value next = scalars.lookup(combined);
      results.push_back(hit ? arith::SelectOp::create(b, loc, hit, next, old) : next);
    }
    linalg::YieldOp::create(b, loc, results);
    return success();
  }

  RewriterBase &b;
  Operation *op;
  Location loc;
  DictionaryAttr numbers;
  unsigned count;
  RankedTensorType table;
  RankedTensorType indices;
  RankedTensorType updates;
  /// The table's dimension for each component of an index.
  ArrayRef<int64_t> addressed;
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
  for (Type type : op->getOperandTypes())
    if (auto tensor = dyn_cast<RankedTensorType>(type); !tensor || !tensor.hasStaticShape())
      return op->emitOpError("can be imported only with tensors of static shape");
  SmallVector<Type> elements = llvm::map_to_vector(op->getResultTypes(), [](Type type) -> Type {
    return RankedTensorType::get({}, getElementTypeOrSelf(type));
  });
  SmallVector<Type> pairs = elements;
  pairs.append(elements);
  if (!hasSignature(op->getRegion(0), pairs, elements) ||
      !getElementTypeOrSelf(op->getOperand(count)).isSignlessIntOrIndex())
    return reportMalformed(op);
  return ScatterImporter(rewriter, op, numbers).run();
}

} // namespace mlir::strew
