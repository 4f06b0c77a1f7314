#include "transforms/normalize/Rewriting.h"

#include "dialect/Dialect.h"
#include "dialect/Elements.h"
#include "dialect/Likely.h"
#include "dialect/rules/Sizes.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"

#include <cstdint>
#include <optional>

namespace mlir::strew {

SmallVector<OpFoldResult> sizesOf(Builder &builder, RankedTensorType type,
                                  function_ref<Value(int64_t)> dynamicSize) {
  return llvm::map_to_vector(llvm::seq(type.getRank()), [&](int64_t dim) -> OpFoldResult {
    if (type.isDynamicDim(dim))
      return dynamicSize(dim);
    return builder.getIndexAttr(type.getDimSize(dim));
  });
}

std::optional<SmallVector<AffineMap>> getSimpleMaps(Operation *op) {
  if (auto einsum = dyn_cast<EinsumOp>(op))
    return einsum.getIndexingMaps();
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  if (!structured || !structured.hasPureTensorSemantics())
    return std::nullopt;
  SmallVector<AffineMap> maps = structured.getIndexingMapsArray();
  for (auto [map, operand] : llvm::zip(maps, op->getOpOperands()))
    for (auto [expr, size] : llvm::zip(map.getResults(), structured.getShape(&operand)))
      if (!isa<AffineDimExpr>(expr) && !(isa<AffineConstantExpr>(expr) && size == 1))
        return std::nullopt;
  return maps;
}

Value createView(OpBuilder &builder, Location loc, Value input, ArrayRef<OpFoldResult> sizes) {
  auto [shape, dynamicSizes] = decomposeMixedValues(sizes);
  auto type = cast<RankedTensorType>(input.getType()).clone(shape);
  auto fits = [&](Value value) {
    return value.getType() == type && llvm::all_of(llvm::seq(type.getRank()), [&](int64_t dim) {
             return isSizeOf(sizes[dim], value, dim);
           });
  };
  // A view whose strategy is on record stays, with its users.
  auto earlier = input.getDefiningOp<ViewOp>();
  if (!fits(input) && earlier && !earlier->hasAttr(kResultShardingsAttr))
    input = earlier.getInput();
  return fits(input) ? input : builder.create<ViewOp>(loc, type, input, dynamicSizes);
}

Value createLikelyView(OpBuilder &builder, Location loc, Value input,
                       ArrayRef<OpFoldResult> sizes) {
  Value view = createView(builder, loc, input, sizes);
  if (view != input && view.use_empty())
    view.getDefiningOp()->setDiscardableAttr(kLikelyAttr, builder.getUnitAttr());
  return view;
}

Value addToInit(OpBuilder &builder, Location loc, Value init, Value product) {
  auto fill = init.getDefiningOp<linalg::FillOp>();
  if (fill &&
      (matchPattern(fill.value(), m_AnyZeroFloat()) || matchPattern(fill.value(), m_Zero())))
    return product;
  return generate(builder, loc, tensor::getMixedSizes(builder, loc, product),
                  getElementTypeOrSelf(product), {init, product},
                  [&](ValueRange terms, ValueRange) {
                    return combine(builder, loc, Combiner::Sum, terms[0], terms[1]);
                  });
}

LogicalResult replaceKeepingAttributes(RewriterBase &rewriter, Operation *op, Value replacement) {
  if (Operation *heir = replacement.getDefiningOp(); heir && replacement.use_empty())
    inheritAttributes(op, heir);
  rewriter.replaceOp(op,
                     castTensor(rewriter, op->getLoc(), replacement, op->getResult(0).getType()));
  return success();
}

} // namespace mlir::strew
