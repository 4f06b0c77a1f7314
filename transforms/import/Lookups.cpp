// Slices and gathers at run-time positions, which StableHLO clamps so that the slice fits. A slice
// that spans a dimension can start only at 0. That is said outright, so that ranks may divide the
// dimension without any traffic.

#include "dialect/Elements.h"
#include "transforms/import/Foreign.h"
#include "transforms/import/Nests.h"
#include "transforms/import/Scalars.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"

#include <cstdint>
#include <optional>

namespace mlir::strew {

/// `start`, which was of type `given`, as an index from 0 to `last`.
static Value clampStart(OpBuilder &b, Location loc, Value start, Type given, int64_t last) {
  Value most = b.create<arith::ConstantIndexOp>(loc, last);
  if (given.isUnsignedInteger())
    return b.createOrFold<arith::MinUIOp>(
        loc, b.createOrFold<arith::IndexCastUIOp>(loc, b.getIndexType(), start), most);
  Value index = b.createOrFold<arith::IndexCastOp>(loc, b.getIndexType(), start);
  Value zero = b.create<arith::ConstantIndexOp>(loc, 0);
  return b.createOrFold<arith::MinSIOp>(loc, b.createOrFold<arith::MaxSIOp>(loc, index, zero),
                                        most);
}

/// The last operands of `op` say where a slice of `shape` starts in the first.
static std::optional<SmallVector<OpFoldResult>> readOffsets(OpBuilder &b, Operation *op,
                                                            ArrayRef<int64_t> shape) {
  ArrayRef<int64_t> whole = getTensorShape(op->getOperand(0));
  if (whole.size() != shape.size())
    return std::nullopt;
  Location loc = op->getLoc();
  SmallVector<OpFoldResult> offsets;
  for (auto [start, size, room] :
       llvm::zip(op->getOperands().take_back(shape.size()), shape, whole)) {
    Type type = getElementTypeOrSelf(start);
    if (size > room || !type.isInteger() || !getTensorShape(start).empty())
      return std::nullopt;
    if (size == room)
      offsets.push_back(b.getIndexAttr(0));
    else
      offsets.push_back(
          getAsOpFoldResult(clampStart(b, loc, readScalar(b, loc, start), type, room - size)));
  }
  return offsets;
}

LogicalResult importDynamicSlice(RewriterBase &rewriter, Operation *op) {
  const bool updates = op->getName().stripDialect() == "dynamic_update_slice";
  auto table =
      op->getNumOperands() > 0 ? dyn_cast<RankedTensorType>(op->getOperand(0).getType()) : nullptr;
  if (failed(verifyArity(op, (updates ? 2 : 1) + (table ? table.getRank() : 0), 1)))
    return failure();
  Location loc = op->getLoc();
  ArrayRef<int64_t> shape = getTensorShape(updates ? op->getOperand(1) : op->getResult(0));
  std::optional<SmallVector<OpFoldResult>> offsets = readOffsets(rewriter, op, shape);
  if (!offsets)
    return reportMalformed(op);
  const SmallVector<OpFoldResult> sizes = getAsIndexOpFoldResult(op->getContext(), shape);
  const SmallVector<OpFoldResult> strides(shape.size(), rewriter.getIndexAttr(1));
  Values tensors = castToSignless(rewriter, loc, op->getOperands().drop_back(shape.size()));
  Value result = tensors.front();
  if (shape == table.getShape())
    result = tensors.back();
  else if (!updates)
    result = rewriter.create<tensor::ExtractSliceOp>(loc, result, *offsets, sizes, strides);
  else if (!llvm::is_contained(shape, 0))
    result =
        rewriter.create<tensor::InsertSliceOp>(loc, tensors[1], result, *offsets, sizes, strides);
  return replaceIfTypesFit(rewriter, op, result);
}

namespace {

/// The loops are the result's dimensions, and the body looks up one element of the table.
class GatherImporter {
public:
  GatherImporter(RewriterBase &rewriter, Operation *op)
      : b(rewriter), op(op), loc(op->getLoc()), numbers(getForeignAttr(op, "dimension_numbers")),
        table(getTensorShape(op->getOperand(0))), indices(getTensorShape(op->getOperand(1))),
        shape(getTensorShape(op->getResult(0))),
        sizes(toNumbers(getForeignAttr(op, "slice_sizes"))),
        addressed(getField(numbers, "start_index_map")),
        offsetDims(getField(numbers, "offset_dims")), nest(b, loc),
        loops(nest.addLoops(std::ssize(shape))), atTable(table.size()), atIndices(indices.size()) {}

  LogicalResult run() {
    Type index = getElementTypeOrSelf(op->getOperand(1));
    if (!isa_and_present<DictionaryAttr>(numbers) || !index.isInteger() || !mapIndices() ||
        !mapSlices())
      return reportMalformed(op);
    Values operands = castToSignless(b, loc, op->getOperands());
    Type element = getElementTypeOrSelf(operands[0]);
    if (llvm::is_contained(shape, 0) || llvm::is_contained(sizes, 0))
      return replaceIfTypesFit(b, op, createFilled(b, loc, shape, createZero(b, loc, element)));
    SmallVector<int64_t> moving;
    for (auto [component, dim] : llvm::enumerate(addressed)) {
      if (sizes[dim] == table[dim] || mapAsBatch(static_cast<int64_t>(component), dim))
        continue;
      if (vectorDim < std::ssize(indices))
        atIndices[vectorDim] = b.getAffineConstantExpr(static_cast<int64_t>(component));
      nest.read(operands[1], atIndices);
      moving.push_back(dim);
    }
    auto lookUp = [&](ValueRange starts, ValueRange) -> Values {
      Values at =
          llvm::map_to_vector(atTable, [&](AffineExpr expr) { return nest.evaluate(expr); });
      for (auto [dim, start] : llvm::zip(moving, starts))
        at[dim] = b.createOrFold<arith::AddIOp>(
            loc, clampStart(b, loc, start, index, table[dim] - sizes[dim]), at[dim]);
      return {b.create<tensor::ExtractOp>(loc, operands[0], at)};
    };
    Value empty = b.create<tensor::EmptyOp>(loc, shape, element);
    return replaceIfTypesFit(b, op, nest.build(empty, loops, lookUp));
  }

private:
  /// The result's dimensions that are no slice's pair with those of the indices, in order.
  bool mapIndices() {
    const SmallVector<int64_t> given = getField(numbers, "index_vector_dim");
    vectorDim = given.empty() ? 0 : given[0];
    const bool hasVectors = vectorDim < std::ssize(indices);
    if (!areDistinctDims(vectorDim, indices.size() + 1) ||
        !areDistinctDims(offsetDims, shape.size()) || !areDistinctDims(addressed, table.size()) ||
        std::ssize(addressed) != (hasVectors ? indices[vectorDim] : 1) ||
        offsetDims.size() + indices.size() != shape.size() + (hasVectors ? 1 : 0))
      return false;
    int64_t next = 0;
    for (int64_t dim : llvm::seq(std::ssize(shape))) {
      next += next == vectorDim ? 1 : 0;
      if (!llvm::is_contained(offsetDims, dim))
        atIndices[next++] = loops[dim];
    }
    return true;
  }

  /// Gives each dimension of the table its index within a slice, or its batch's loop.
  bool mapSlices() {
    const SmallVector<int64_t> batches = getField(numbers, "operand_batching_dims");
    const SmallVector<int64_t> paired = getField(numbers, "start_indices_batching_dims");
    SmallVector<int64_t> dropped = getField(numbers, "collapsed_slice_dims");
    dropped.append(batches);
    if (sizes.size() != table.size() || !areDistinctDims(dropped, table.size()) ||
        dropped.size() + offsetDims.size() != table.size() || batches.size() != paired.size() ||
        !areDistinctDims(paired, indices.size()) || llvm::is_contained(paired, vectorDim))
      return false;
    ArrayRef<int64_t> offsets = offsetDims;
    for (int64_t dim : llvm::seq(std::ssize(table))) {
      const bool isDropped = llvm::is_contained(dropped, dim);
      if (sizes[dim] < 0 || sizes[dim] > table[dim] ||
          (isDropped ? sizes[dim] > 1 : sizes[dim] != shape[offsets.front()]))
        return false;
      atTable[dim] = isDropped ? b.getAffineConstantExpr(0) : loops[offsets.consume_front()];
    }
    for (auto [dim, ofIndices] : llvm::zip(batches, paired)) {
      if (table[dim] != indices[ofIndices] || llvm::is_contained(addressed, dim))
        return false;
      atTable[dim] = atIndices[ofIndices];
    }
    return true;
  }

  /// A component that counts through all of `dim` makes a batch of it, which ranks can divide.
  bool mapAsBatch(int64_t component, int64_t dim) {
    std::optional<int64_t> counted = findCountedDim(op->getOperand(1), vectorDim, component);
    if (!counted || sizes[dim] != 1 || indices[*counted] != table[dim] ||
        llvm::is_contained(atTable, atIndices[*counted]))
      return false;
    atTable[dim] = atIndices[*counted];
    return true;
  }

  RewriterBase &b;
  Operation *op;
  Location loc;
  Attribute numbers;
  ArrayRef<int64_t> table;
  ArrayRef<int64_t> indices;
  ArrayRef<int64_t> shape;
  /// Of a slice.
  SmallVector<int64_t> sizes;
  /// The table's dimension for each component of an index.
  SmallVector<int64_t> addressed;
  SmallVector<int64_t> offsetDims;
  int64_t vectorDim = 0;
  Nest nest;
  Subscripts loops;
  Subscripts atTable;
  Subscripts atIndices;
};

} // namespace

LogicalResult importGather(RewriterBase &rewriter, Operation *op) {
  return failed(verifyArity(op, 2, 1)) ? failure() : GatherImporter(rewriter, op).run();
}

} // namespace mlir::strew
