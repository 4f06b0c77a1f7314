#include "dialect/rules/Sizes.h"

#include "dialect/Dialect.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"
#include "llvm/ADT/STLExtras.h"

#include <cstdint>
#include <optional>

namespace mlir::strew {
namespace {

/// A dimension of the tensor `value`, the index `value` itself, or with no value the number `dim`.
struct Size {
  Value value;
  int64_t dim = 0;

  bool operator==(const Size &) const = default;
};

} // namespace

static Size sizeFrom(OpFoldResult index) {
  if (std::optional<int64_t> number = getConstantIntValue(index))
    return {nullptr, *number};
  return {cast<Value>(index)};
}

static std::optional<Size> earlierEinsumSize(EinsumOp op, int64_t dim) {
  AffineExpr loop = getAffineDimExpr(dim, op.getContext());
  for (auto [input, map] : llvm::zip(op.getInputs(), op.getIndexingMaps()))
    if (std::optional<unsigned> position = map.getResultPosition(loop))
      return Size{input, *position};
  return std::nullopt;
}

static std::optional<Size> earlierResultSize(OpResult result, int64_t dim) {
  Operation *op = result.getOwner();
  auto dynamicIndex = cast<RankedTensorType>(result.getType()).getDynamicDimIndex(dim);
  if (auto destinationStyle = dyn_cast<DestinationStyleOpInterface>(op))
    return Size{destinationStyle.getTiedOpOperand(result)->get(), dim};
  if (isa<tensor::EmptyOp>(op))
    return sizeFrom(op->getOperand(dynamicIndex));
  if (auto view = dyn_cast<ViewOp>(op); view && !view.getSizes().empty())
    return sizeFrom(view.getSizes()[dynamicIndex]);
  if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op))
    return sizeFrom(slice.getSizes()[dynamicIndex]);
  if (auto einsum = dyn_cast<EinsumOp>(op))
    return earlierEinsumSize(einsum, dim);
  if (isa<BarrierOp>(op))
    return Size{op->getOperand(result.getResultNumber()), dim};
  auto concat = dyn_cast<tensor::ConcatOp>(op);
  auto pad = dyn_cast<tensor::PadOp>(op);
  if (isa<RedistributeOp, StrideOrderOp, ViewAsRealOp, ViewAsComplexOp, tensor::CastOp>(op) ||
      (concat && static_cast<int64_t>(concat.getDim()) != dim) ||
      (pad && !pad.getPaddedDims()[dim]))
    return Size{op->getOperand(0), dim};
  return std::nullopt;
}

static Size originOf(Size size, scf::ForOp within = nullptr);

/// A loop's argument or result has the size of its init if an iteration keeps that size.
static std::optional<Size> earlierLoopSize(scf::ForOp loop, unsigned index, int64_t dim) {
  if (originOf({loop.getYieldedValues()[index], dim}, loop) !=
      Size{loop.getRegionIterArg(index), dim})
    return std::nullopt;
  return Size{loop.getInitArgs()[index], dim};
}

static std::optional<Size> earlierSize(Size size, scf::ForOp within) {
  if (size.value.getType().isIndex()) {
    auto dimOp = size.value.getDefiningOp<tensor::DimOp>();
    std::optional<int64_t> dim = dimOp ? dimOp.getConstantIndex() : std::nullopt;
    return dim ? std::optional(Size{dimOp.getSource(), *dim}) : std::nullopt;
  }
  auto type = dyn_cast<RankedTensorType>(size.value.getType());
  if (!type || size.dim < 0 || size.dim >= type.getRank())
    return std::nullopt;
  if (!type.isDynamicDim(size.dim))
    return Size{nullptr, type.getDimSize(size.dim)};
  if (auto result = dyn_cast<OpResult>(size.value)) {
    if (auto loop = dyn_cast<scf::ForOp>(result.getOwner()))
      return earlierLoopSize(loop, result.getResultNumber(), size.dim);
    return earlierResultSize(result, size.dim);
  }
  auto argument = cast<BlockArgument>(size.value);
  auto loop = dyn_cast<scf::ForOp>(argument.getOwner()->getParentOp());
  if (!loop || within)
    return std::nullopt;
  return earlierLoopSize(loop, argument.getArgNumber() - 1, size.dim);
}

/// While the body of a loop `within` is examined, the search stops at all loops' arguments.
static Size originOf(Size size, scf::ForOp within) {
  while (size.value) {
    std::optional<Size> earlier = earlierSize(size, within);
    if (!earlier)
      break;
    size = *earlier;
  }
  return size;
}

bool isSizeOf(OpFoldResult size, Value tensor, int64_t dim) {
  return originOf(sizeFrom(size)) == originOf({tensor, dim});
}

bool haveSameSize(Value a, int64_t aDim, Value b, int64_t bDim) {
  return originOf({a, aDim}) == originOf({b, bDim});
}

} // namespace mlir::strew
