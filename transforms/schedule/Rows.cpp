#include "transforms/schedule/Rows.h"

#include "dialect/LocalProgram.h"
#include "dialect/analysis/Structure.h"
#include "dialect/rules/Tensors.h"
#include "dialect/rules/ViewGroups.h"
#include "transforms/schedule/Pieces.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

#include <utility>

namespace mlir::strew {

static std::optional<RowDims> followThroughView(ViewOp view, Value known, unsigned count) {
  if (view.getSizes().empty() && view.getType().getNumDynamicDims() > 0)
    return std::nullopt;
  for (const auto &[input, result] : getViewGroups(view)) {
    const ::strew::Range &side = known == view.getInput() ? input : result;
    if (input.size > 0 && result.size > 0 && side.end() == count) {
      RowDims dims;
      dims[view.getInput()] = input.end();
      dims[view.getResult()] = result.end();
      return dims;
    }
  }
  return std::nullopt;
}

/// The loop whose index picks the first dimension of a table, as the label's lookup does.
static std::optional<unsigned> getLeadingLoop(tensor::ExtractOp lookup) {
  auto index = lookup.getIndices().empty()
                   ? nullptr
                   : lookup.getIndices().front().getDefiningOp<linalg::IndexOp>();
  return index ? std::optional<unsigned>(index.getDim()) : std::nullopt;
}

/// A sum that is rounded after each chunk would lose digits, unless it can be kept in f32.
static bool canCarryOn(linalg::LinalgOp op, Value result) {
  Type element = getElementTypeOrSelf(result);
  Block &body = *op.getBlock();
  return sumTypeOf(element) == element ||
         (op->getNumOperands() == 2 && body.getOperations().size() == 2 &&
          isa<arith::AddFOp>(body.front()) &&
          llvm::all_of(body.getArguments(), [](Value term) { return term.hasOneUse(); }));
}

static std::optional<RowDims> followThroughLoops(Operation *op, Value known, unsigned count) {
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  SmallVector<AffineMap> maps =
      structured ? structured.getIndexingMapsArray() : cast<EinsumOp>(op).getIndexingMaps();
  SmallVector<Value> tensors = op->getOperands();
  llvm::append_range(tensors, op->getResults());
  if (structured)
    maps.append(SmallVector<AffineMap>(ArrayRef(maps).take_back(op->getNumResults())));
  SmallVector<tensor::ExtractOp> lookups;
  op->walk([&](tensor::ExtractOp lookup) { lookups.push_back(lookup); });

  SmallVector<AffineExpr> loops;
  if (const Value *found = llvm::find(tensors, known); found != tensors.end())
    llvm::append_range(loops, maps[found - tensors.begin()].getResults().take_front(count));
  for (tensor::ExtractOp lookup : lookups)
    if (auto loop = getLeadingLoop(lookup); loop && loops.empty() && lookup.getTensor() == known)
      loops.push_back(getAffineDimExpr(*loop, op->getContext()));
  if (loops.size() != count || !llvm::all_of(loops, llvm::IsaPred<AffineDimExpr>))
    return std::nullopt;
  auto isRowLoop = [&](unsigned loop) {
    return llvm::is_contained(loops, getAffineDimExpr(loop, op->getContext()));
  };

  RowDims dims;
  auto note = [&](Value tensor, unsigned own) {
    return dims.try_emplace(tensor, own).first->second == own;
  };
  for (auto [tensor, map] : llvm::zip_equal(tensors, maps)) {
    unsigned own = map.getResults().take_front(count) == ArrayRef(loops) ? count : 0;
    for (AffineExpr expr : map.getResults().drop_front(own))
      for (AffineExpr loop : loops)
        if (expr.isFunctionOfDim(cast<AffineDimExpr>(loop).getPosition()))
          return std::nullopt;
    bool isSum = own == 0 && tensor.getDefiningOp() == op;
    if ((isSum && structured && !canCarryOn(structured, tensor)) ||
        (isTensor(tensor) && !note(tensor, own)))
      return std::nullopt;
  }
  for (tensor::ExtractOp lookup : lookups) {
    std::optional<unsigned> loop = getLeadingLoop(lookup);
    if (!note(lookup.getTensor(), loop && isRowLoop(*loop) ? 1 : 0))
      return std::nullopt;
  }
  // Within a chunk, a row's index counts from the chunk's start.
  WalkResult indices = op->walk([&](linalg::IndexOp index) {
    return WalkResult(
        success(!isRowLoop(index.getDim()) || llvm::all_of(index->getUses(), [&](OpOperand &use) {
          return count == 1 && isa<tensor::ExtractOp>(use.getOwner()) &&
                 use.getOperandNumber() == 1;
        })));
  });
  return indices.wasInterrupted() ? std::nullopt : std::optional(std::move(dims));
}

std::optional<RowDims> followRows(Operation *op, Value known, unsigned count) {
  if (auto view = dyn_cast<ViewOp>(op))
    return followThroughView(view, known, count);
  if (isa<linalg::LinalgOp, EinsumOp>(op))
    return followThroughLoops(op, known, count);
  if (!isa<AllReduceOp, tensor::CastOp, tensor::EmptyOp>(op))
    return std::nullopt;
  RowDims dims;
  dims[op->getResult(0)] = count;
  if (!isa<tensor::EmptyOp>(op))
    dims[op->getOperand(0)] = count;
  return dims;
}

OpFoldResult findSizeBefore(OpBuilder &builder, Value tensor, unsigned dim) {
  RankedTensorType type = typeOf(tensor);
  if (!type.isDynamicDim(dim))
    return builder.getIndexAttr(type.getDimSize(dim));
  Operation *op = tensor.getDefiningOp();
  if (auto empty = dyn_cast_if_present<tensor::EmptyOp>(op))
    return empty.getDynamicSize(dim);
  if (auto view = dyn_cast_if_present<ViewOp>(op); view && !view.getSizes().empty())
    return view.getSizes()[type.getDynamicDimIndex(dim)];
  if (auto structured = dyn_cast_if_present<linalg::LinalgOp>(op))
    return findSizeBefore(builder, structured.getTiedOpOperand(cast<OpResult>(tensor))->get(), dim);
  if (isa_and_present<AllReduceOp, tensor::CastOp>(op))
    return findSizeBefore(builder, op->getOperand(0), dim);
  if (auto einsum = dyn_cast_if_present<EinsumOp>(op))
    for (auto [input, map] : llvm::zip(einsum.getInputs(), einsum.getIndexingMaps()))
      if (std::optional<unsigned> same = map.getResultPosition(builder.getAffineDimExpr(dim)))
        return findSizeBefore(builder, input, *same);
  return tensor::getMixedSize(builder, tensor.getLoc(), tensor, dim);
}

} // namespace mlir::strew
