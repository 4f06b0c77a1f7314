#include "dialect/rules/KnownFloats.h"

#include "dialect/Dialect.h"
#include "dialect/analysis/Products.h"
#include "dialect/rules/Body.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/Dialect/Linalg/IR/LinalgInterfaces.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/STLExtras.h"

#include <optional>

namespace mlir::strew {

constexpr int kMostSteps = 16;

/// The operand of a linalg op that `value` stands for: as a block argument, or as a result.
static OpOperand *getLinalgOperand(Value value) {
  if (auto op = value.getDefiningOp<linalg::LinalgOp>())
    return op.getDpsInitOperand(cast<OpResult>(value).getResultNumber());
  auto argument = dyn_cast<BlockArgument>(value);
  auto op = argument ? dyn_cast<linalg::LinalgOp>(argument.getOwner()->getParentOp()) : nullptr;
  return op ? op.getMatchingOpOperand(argument) : nullptr;
}

/// The value whose elements `value` merely copies, if any.
static Value getCopied(Value value) {
  if (isa_and_present<ViewOp, StrideOrderOp, RedistributeOp, tensor::CastOp,
                      tensor::ExtractSliceOp>(value.getDefiningOp()))
    return value.getDefiningOp()->getOperand(0);
  OpOperand *operand = getLinalgOperand(value);
  if (!operand)
    return nullptr;
  auto op = cast<linalg::LinalgOp>(operand->getOwner());
  if (op.isDpsInit(operand) && !overwritesInit(op, *operand))
    return nullptr;
  return isa<OpResult>(value) ? op.getMatchingYieldValue(operand)->get() : operand->get();
}

static Value skipCopies(Value value) {
  for (int step = 0; step < kMostSteps; ++step) {
    Value copied = getCopied(value);
    if (!copied)
      break;
    value = copied;
  }
  return value;
}

std::optional<APFloat> getUniformFloat(Value value) {
  value = skipCopies(value);
  APFloat number(0.0);
  if (matchPattern(value, m_ConstantFloat(&number)))
    return number;
  Operation *conversion = value.getDefiningOp();
  auto type = dyn_cast<FloatType>(value.getType());
  if (!type || !isa_and_present<arith::ExtFOp, arith::TruncFOp, arith::SIToFPOp>(conversion))
    return std::nullopt;
  Value input = skipCopies(conversion->getOperand(0));
  if (APInt integer; matchPattern(input, m_ConstantInt(&integer)))
    number.convertFromAPInt(integer, /*IsSigned=*/true, APFloat::rmNearestTiesToEven);
  else if (!matchPattern(input, m_ConstantFloat(&number)))
    return std::nullopt;
  bool losesDigits = false;
  number.convert(type.getFloatSemantics(), APFloat::rmNearestTiesToEven, &losesDigits);
  return number;
}

std::optional<APFloat> getLargestMagnitude(Value value) {
  auto magnitude = [](const APFloat &number) {
    return number.isFinite() ? llvm::abs(number) : APFloat::getZero(number.getSemantics());
  };
  if (std::optional<APFloat> number = getUniformFloat(value))
    return magnitude(*number);
  DenseFPElementsAttr elements;
  if (!matchPattern(skipCopies(value), m_Constant(&elements)) || elements.empty())
    return std::nullopt;
  APFloat largest = magnitude(*elements.begin());
  for (const APFloat &number : elements)
    largest = llvm::maximum(largest, magnitude(number));
  return largest;
}

/// Values that must all be -0 for `value` to be.
static SmallVector<Value, 2> getSourcesOfNegativeZero(Value value) {
  if (OpOperand *operand = getLinalgOperand(value)) {
    auto op = cast<linalg::LinalgOp>(operand->getOwner());
    if (op.isDpsInit(operand) && getAccumulation(op, *operand) == Combiner::Sum)
      return {operand->get()};
  }
  Operation *op = value.getDefiningOp();
  if (isa_and_present<arith::AddFOp, complex::AddOp>(op))
    return op->getOperands();
  if (isa_and_present<arith::SubFOp, complex::SubOp, arith::ExtFOp>(op))
    return {op->getOperand(0)};
  if (isa_and_present<arith::MulFOp, arith::DivFOp>(op))
    for (unsigned side : llvm::seq(isa<arith::MulFOp>(op) ? 2U : 1U))
      if (std::optional<APFloat> scale = getUniformFloat(op->getOperand(1 - side));
          scale && scale->isNormal() && !scale->isNegative())
        return {op->getOperand(side)};
  return {};
}

bool isNeverNegativeZero(Value value) {
  SmallVector<Value> sources{value};
  for (int step = 0; step < kMostSteps && !sources.empty(); ++step) {
    Value source = skipCopies(sources.pop_back_val());
    std::optional<APFloat> number = getUniformFloat(source);
    auto einsum = source.getDefiningOp<EinsumOp>();
    if ((number && !number->isNegZero()) || (einsum && isProduct(einsum)))
      return true;
    llvm::append_range(sources, getSourcesOfNegativeZero(source));
  }
  return false;
}

} // namespace mlir::strew
