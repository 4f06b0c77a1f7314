// Finds the components of an index that only count, as the first does in `x[arange(n), labels]`.
// JAX wraps negative indices, clips, broadcasts and concatenates them, so this works out one
// element of the indices, in terms of its own coordinates, from the ops that made it.

#include "transforms/import/Nests.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/SymbolTable.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <algorithm>
#include <cstdint>
#include <optional>

namespace mlir::strew {

namespace {

/// A signed number: `low` plus the coordinate along `dim`, which goes up to `steps`, if it has one.
struct Ramp {
  int64_t low = 0;
  std::optional<int64_t> dim = std::nullopt;
  int64_t steps = 0;

  int64_t high() const { return low + steps; }
  Ramp operator+(int64_t shift) const { return {low + shift, dim, steps}; }
  bool operator==(const Ramp &) const = default;
};

using Ramps = SmallVector<Ramp>;
using MaybeRamp = std::optional<Ramp>;

class RampTracer {
public:
  MaybeRamp ofElement(Value tensor, const Ramps &at) {
    auto type = dyn_cast<RankedTensorType>(tensor.getType());
    if (--budget < 0 || !type || !type.hasStaticShape() || !type.getElementType().isInteger() ||
        type.getElementTypeBitWidth() > 64)
      return std::nullopt;
    for (auto [index, size] : llvm::zip(at, type.getShape()))
      if (index.low < 0 || index.high() >= size)
        return std::nullopt;
    auto result = dyn_cast<OpResult>(tensor);
    if (!result)
      return ofArgument(cast<BlockArgument>(tensor), at);
    Operation *op = result.getOwner();
    if (DenseIntElementsAttr elements; matchPattern(tensor, m_Constant(&elements)))
      return ofConstant(elements, at);
    if (isa<tensor::BitcastOp>(op))
      return ofElement(op->getOperand(0), at);
    if (isa<tensor::CollapseShapeOp, tensor::ExpandShapeOp>(op))
      return ofReshaped(op->getOperand(0), type.getShape(), at);
    if (auto concat = dyn_cast<tensor::ConcatOp>(op))
      return ofConcat(concat, at);
    if (auto nest = dyn_cast<linalg::LinalgOp>(op)) {
      if (op->getNumResults() != 1 || !nest.getIndexingMapsArray().back().isIdentity())
        return std::nullopt;
      return ofScalar(nest.getBlock()->back().getOperand(0), nest, at);
    }
    auto call = dyn_cast<func::CallOp>(op);
    auto callee =
        call ? symbols.lookupNearestSymbolFrom<func::FuncOp>(call, call.getCalleeAttr()) : nullptr;
    if (!callee || !callee.getBody().hasOneBlock() || !isa<func::ReturnOp>(callee.front().back()))
      return std::nullopt;
    return ofElement(callee.front().back().getOperand(result.getResultNumber()), at);
  }

private:
  /// Such that sums cannot overflow.
  static MaybeRamp ofNumber(const APInt &number) {
    return number.isSignedIntN(48) ? MaybeRamp({number.getSExtValue()}) : std::nullopt;
  }

  /// What all callers pass. The gradient of a jitted function gets its indices so.
  MaybeRamp ofArgument(BlockArgument argument, const Ramps &at) {
    auto function = dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp());
    if (!function || !function.isPrivate() || !argument.getOwner()->isEntryBlock())
      return std::nullopt;
    std::optional<SymbolTable::UseRange> uses = function.getSymbolUses(function->getParentOp());
    if (!uses)
      return std::nullopt;
    MaybeRamp common;
    for (const SymbolTable::SymbolUse &use : *uses) {
      Operation *user = use.getUser();
      MaybeRamp passed = isa<func::CallOp>(user)
                             ? ofElement(user->getOperand(argument.getArgNumber()), at)
                             : std::nullopt;
      if (!passed || (common && common != passed))
        return std::nullopt;
      common = passed;
    }
    return common;
  }

  static MaybeRamp ofConstant(DenseIntElementsAttr elements, const Ramps &at) {
    if (elements.isSplat())
      return ofNumber(elements.getSplatValue<APInt>());
    Ramp moving;
    int64_t first = 0, stride = 0;
    for (auto [index, size] : llvm::zip(at, elements.getType().getShape())) {
      if (index.dim && moving.dim)
        return std::nullopt;
      moving = index.dim ? index : moving;
      first = first * size + index.low;
      stride = index.dim ? 1 : stride * size;
    }
    auto read = [&](int64_t step) { return ofNumber(*(elements.begin() + first + step * stride)); };
    MaybeRamp start = read(0);
    if (!start || !llvm::all_of(llvm::seq(moving.steps + 1),
                                [&](int64_t step) { return read(step) == *start + step; }))
      return std::nullopt;
    return Ramp{start->low, moving.dim, moving.steps};
  }

  /// Only if dimensions of size 1 come and go.
  MaybeRamp ofReshaped(Value source, ArrayRef<int64_t> shape, const Ramps &at) {
    Ramps from;
    size_t next = 0;
    for (int64_t size : getTensorShape(source)) {
      while (next < shape.size() && shape[next] == 1)
        ++next;
      if (size != 1 && (next == shape.size() || shape[next] != size))
        return std::nullopt;
      from.push_back(size == 1 ? Ramp() : at[next++]);
    }
    return ofElement(source, from);
  }

  MaybeRamp ofConcat(tensor::ConcatOp op, Ramps at) {
    Ramp &along = at[op.getDim()];
    for (Value part : op.getInputs()) {
      const int64_t size = getTensorShape(part)[op.getDim()];
      if (ShapedType::isDynamic(size) || along.low < size)
        return ofElement(part, at);
      along.low -= size;
    }
    return std::nullopt;
  }

  MaybeRamp ofInput(OpOperand &input, linalg::LinalgOp nest, const Ramps &loops) {
    Ramps at;
    const AffineMap map = nest.getMatchingIndexingMap(&input);
    for (AffineExpr expr : map.getResults()) {
      if (auto loop = dyn_cast<AffineDimExpr>(expr))
        at.push_back(loops[loop.getPosition()]);
      else if (auto constant = dyn_cast<AffineConstantExpr>(expr))
        at.push_back({constant.getValue()});
      else
        return std::nullopt;
    }
    return ofElement(input.get(), at);
  }

  /// Nothing if it may wrap around.
  MaybeRamp ofScalar(Value scalar, linalg::LinalgOp nest, const Ramps &loops) {
    Type type = scalar.getType();
    if (--budget < 0 || !type.isIntOrIndex())
      return std::nullopt;
    if (APInt number; matchPattern(scalar, m_ConstantInt(&number)))
      return ofNumber(number);
    if (scalar.getParentBlock() != nest.getBlock())
      return std::nullopt;
    if (auto argument = dyn_cast<BlockArgument>(scalar))
      return ofInput(*nest.getMatchingOpOperand(argument), nest, loops);
    MaybeRamp ramp = ofArithmetic(scalar.getDefiningOp(), nest, loops);
    const unsigned bits = type.isIndex() ? 48 : std::min(48U, type.getIntOrFloatBitWidth());
    return ramp && llvm::isIntN(bits, ramp->low) && llvm::isIntN(bits, ramp->high()) ? ramp
                                                                                     : std::nullopt;
  }

  MaybeRamp ofArithmetic(Operation *op, linalg::LinalgOp nest, const Ramps &loops) {
    auto operand = [&](unsigned index) { return ofScalar(op->getOperand(index), nest, loops); };
    if (auto loop = dyn_cast<linalg::IndexOp>(op))
      return loops[loop.getDim()];
    if (isa<arith::IndexCastOp, arith::TruncIOp, arith::ExtSIOp>(op))
      return operand(0);
    if (!isa<arith::ExtUIOp, arith::SelectOp, arith::AddIOp, arith::MinSIOp, arith::MaxSIOp,
             arith::CmpIOp>(op))
      return std::nullopt;
    MaybeRamp left = operand(0);
    if (!left)
      return std::nullopt;
    if (isa<arith::ExtUIOp>(op))
      return left->low >= 0 ? left : std::nullopt;
    if (isa<arith::SelectOp>(op))
      return left->dim ? std::nullopt : operand(left->low != 0 ? 1 : 2);
    MaybeRamp right = operand(1);
    if (!right || (left->dim && right->dim))
      return std::nullopt;
    if (isa<arith::AddIOp>(op))
      return left->dim ? *left + right->low : *right + left->low;
    if (auto comparison = dyn_cast<arith::CmpIOp>(op)) {
      if (comparison.getPredicate() != arith::CmpIPredicate::slt)
        return std::nullopt;
      if (left->high() < right->low)
        return Ramp{-1};
      return left->low >= right->high() ? MaybeRamp(Ramp()) : std::nullopt;
    }
    const bool isLess = left->high() <= right->low;
    if (!isLess && right->high() > left->low)
      return std::nullopt;
    return isLess == isa<arith::MinSIOp>(op) ? left : right;
  }

  /// Ends the search in recursive functions, and in chains whose every link is used twice.
  int budget = 1024;
  SymbolTableCollection symbols;
};

} // namespace

std::optional<int64_t> findCountedDim(Value indices, int64_t vectorDim, int64_t component) {
  Ramps at;
  for (int64_t size : getTensorShape(indices)) {
    const int64_t dim = std::ssize(at);
    if (size == 0)
      return std::nullopt;
    at.push_back(dim == vectorDim ? Ramp{component} : size == 1 ? Ramp() : Ramp{0, dim, size - 1});
  }
  MaybeRamp ramp = RampTracer().ofElement(indices, at);
  return ramp && ramp->low == 0 ? ramp->dim : std::nullopt;
}

} // namespace mlir::strew
