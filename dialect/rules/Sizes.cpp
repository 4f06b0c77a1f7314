#include "dialect/rules/Sizes.h"

#include "dialect/AttentionOp.h"
#include "dialect/Dialect.h"
#include "dialect/OrderedOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/LinalgInterfaces.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"
#include "llvm/ADT/STLExtras.h"

#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <utility>

namespace mlir::strew {
namespace {

/// A dimension of the tensor `value`, the index `value` itself, or with no value the number `dim`.
struct Size {
  Value value;
  int64_t dim = 0;
};

using Sizes = SmallVector<Size, 2>;

} // namespace

static Size sizeFrom(OpFoldResult index) {
  if (std::optional<int64_t> number = getConstantIntValue(index))
    return {nullptr, *number};
  return {cast<Value>(index)};
}

/// The dimensions of the operands that follow `loop`.
static void addOperandSizes(Operation *op, ArrayRef<AffineMap> maps, AffineExpr loop,
                            Sizes &sizes) {
  for (auto [operand, map] : llvm::zip(op->getOperands(), maps))
    if (std::optional<unsigned> position = map.getResultPosition(loop))
      sizes.push_back({operand, *position});
}

static Sizes earlierResultSizes(OpResult result, int64_t dim) {
  Operation *op = result.getOwner();
  auto dynamicIndex = cast<RankedTensorType>(result.getType()).getDynamicDimIndex(dim);
  if (isa<tensor::EmptyOp>(op))
    return {sizeFrom(op->getOperand(dynamicIndex))};
  if (auto view = dyn_cast<ViewOp>(op); view && !view.getSizes().empty())
    return {sizeFrom(view.getSizes()[dynamicIndex])};
  if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op))
    return {sizeFrom(slice.getSizes()[dynamicIndex])};
  if (isa<ScanOp, SortOp, TopKOp>(op))
    return {{op->getOperand(0), dim}};
  if (isa<BarrierOp>(op))
    return {{op->getOperand(result.getResultNumber()), dim}};
  auto pad = dyn_cast<tensor::PadOp>(op);
  if (isa<RedistributeOp, StrideOrderOp, ViewAsRealOp, ViewAsComplexOp, tensor::CastOp>(op) ||
      (pad && !pad.getPaddedDims()[dim]))
    return {{op->getOperand(0), dim}};

  Sizes sizes;
  if (auto destinationStyle = dyn_cast<DestinationStyleOpInterface>(op))
    sizes.push_back({destinationStyle.getTiedOpOperand(result)->get(), dim});
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    if (auto loop =
            dyn_cast<AffineDimExpr>(structured.getIndexingMapMatchingResult(result).getResult(dim)))
      addOperandSizes(op, structured.getIndexingMapsArray(), loop, sizes);
  if (auto einsum = dyn_cast<EinsumOp>(op))
    addOperandSizes(op, einsum.getIndexingMaps(), getAffineDimExpr(dim, op->getContext()), sizes);
  if (auto attention = dyn_cast<AnyAttentionOp>(op)) {
    SmallVector<AffineMap> maps = attention.getIndexingMaps();
    addOperandSizes(op, maps, maps[op->getNumOperands() + result.getResultNumber()].getResult(dim),
                    sizes);
  }
  if (auto concat = dyn_cast<tensor::ConcatOp>(op);
      concat && std::cmp_not_equal(concat.getDim(), dim))
    for (Value input : concat.getInputs())
      sizes.push_back({input, dim});
  return sizes;
}

static Sizes earlierIndexSizes(Value index) {
  if (auto dimOp = index.getDefiningOp<tensor::DimOp>())
    if (std::optional<int64_t> dim = dimOp.getConstantIndex())
      return {{dimOp.getSource(), *dim}};
  // Front ends take sizes through i64 and back.
  if (auto cast = index.getDefiningOp<arith::IndexCastOp>())
    if (cast.getType().isInteger(64) || cast.getIn().getType().isInteger(64))
      return {sizeFrom(cast.getIn())};
  return {};
}

namespace {

/// Searches backwards from two sizes for one that both equal.
class Prover {
public:
  std::optional<Size> findCommon(Size a, Size b) {
    std::array<DenseSet<std::pair<Value, int64_t>>, 2> seen;
    std::deque<std::pair<Size, int>> queue{{a, 0}, {b, 1}};
    for (; !queue.empty(); queue.pop_front()) {
      auto [size, side] = queue.front();
      if (seen[1 - side].contains({size.value, size.dim}))
        return size;
      if (seen[side].insert({size.value, size.dim}).second && size.value)
        for (Size earlier : earlierSizes(size))
          queue.emplace_back(earlier, side);
    }
    return std::nullopt;
  }

private:
  Sizes earlierSizes(Size size) {
    auto type = dyn_cast<RankedTensorType>(size.value.getType());
    if (!type)
      return size.value.getType().isIntOrIndex() ? earlierIndexSizes(size.value) : Sizes();
    if (size.dim < 0 || size.dim >= type.getRank())
      return {};
    if (!type.isDynamicDim(size.dim))
      return {{nullptr, type.getDimSize(size.dim)}};
    auto result = dyn_cast<OpResult>(size.value);
    if (!result)
      return earlierArgumentSizes(cast<BlockArgument>(size.value), size.dim);
    unsigned number = result.getResultNumber();
    if (auto loop = dyn_cast<scf::ForOp>(result.getOwner()))
      return earlierArgumentSizes(loop.getRegionIterArg(number), size.dim);
    if (auto loop = dyn_cast<scf::WhileOp>(result.getOwner()))
      return {{loop.getConditionOp().getArgs()[number], size.dim}};
    if (auto branch = dyn_cast<scf::IfOp>(result.getOwner())) {
      Size taken{branch.thenYield().getOperand(number), size.dim};
      Size other{branch.elseYield().getOperand(number), size.dim};
      // What else a branch proves equal holds only if it runs.
      std::optional<Size> common = findOnce(size, taken, other);
      return common ? Sizes{*common} : Sizes();
    }
    return earlierResultSizes(result, size.dim);
  }

  /// What a loop carries has the size of its init if an iteration keeps that size.
  Sizes earlierArgumentSizes(BlockArgument argument, int64_t dim) {
    Operation *op = argument.getOwner()->getParentOp();
    if (!isa<scf::ForOp, scf::WhileOp>(op))
      return {};
    if (auto loop = dyn_cast<scf::WhileOp>(op); loop && argument.getOwner() == loop.getAfterBody())
      return {{loop.getConditionOp().getArgs()[argument.getArgNumber()], dim}};
    auto loop = cast<LoopLikeOpInterface>(op);
    Size carried{argument, dim};
    if (!findOnce(carried, carried, {loop.getTiedLoopYieldedValue(argument)->get(), dim}))
      return {};
    return {{loop.getTiedLoopInit(argument)->get(), dim}};
  }

  /// While the question about `subject` is open, searches that come back to it stop there.
  std::optional<Size> findOnce(Size subject, Size a, Size b) {
    std::pair key(subject.value, subject.dim);
    if (auto [entry, isNew] = answers.try_emplace(key); !isNew)
      return entry->second;
    std::optional<Size> answer = findCommon(a, b);
    return answers[key] = answer;
  }

  DenseMap<std::pair<Value, int64_t>, std::optional<Size>> answers;
};

} // namespace

bool isSizeOf(OpFoldResult size, Value tensor, int64_t dim) {
  return Prover().findCommon(sizeFrom(size), {tensor, dim}).has_value();
}

bool haveSameSize(Value a, int64_t aDim, Value b, int64_t bDim) {
  return Prover().findCommon({a, aDim}, {b, bDim}).has_value();
}

} // namespace mlir::strew
