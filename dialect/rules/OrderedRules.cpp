// The rules of scan, sort and top-k. Each row along their dimension is a task of its own, so ranks
// may divide all other dimensions freely.

#include "dialect/Elements.h"
#include "dialect/OrderedOps.h"
#include "dialect/rules/Models.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cstdint>
#include <limits>
#include <optional>

namespace mlir::strew {

/// Gives each dimension but `own` a factor. A table that a sort's region reads stays whole.
static Rule getRowsRule(Operation *op, uint64_t own) {
  Rule rule = getWholeRule(op);
  for (auto [dim, size] : llvm::enumerate(rule.tensors.front().type.getShape())) {
    if (dim == own)
      continue;
    int factor = rule.addFactor(size);
    for (auto [index, tensor] : llvm::enumerate(rule.tensors))
      if (index < op->getNumOperands() || rule.isResult(static_cast<int>(index)))
        tensor.dims[dim].factor = factor;
  }
  return rule;
}

/// The narrowest word that holds `number`, and any of `positions` along a dimension of `size`.
static Type getWordFor(Type number, Value positions, int64_t size) {
  bool isShort = !positions || getElementTypeOrSelf(positions).isInteger(32) ||
                 (ShapedType::isStatic(size) && size <= std::numeric_limits<int32_t>::max());
  return IntegerType::get(number.getContext(), isShort && getElementBytes(number) <= 4 ? 32 : 64);
}

static Rule getScanRule(ScanOp op) {
  Rule rule = getRowsRule(op, op.getDim());
  int own = rule.tie(static_cast<int64_t>(op.getDim()));
  // One total can stand for a rank's elements only if no other rank's lie between them.
  rule.factors[own].contiguous = true;
  Type carry = op.getCarryType();
  auto complex = dyn_cast<ComplexType>(carry);
  Type word = getWordFor(complex ? complex.getElementType() : carry, op.getPositions(),
                         rule.factors[own].size);
  rule.summary = {own, word, complex || op.getPositions() ? 2 : 1};
  return rule;
}

static Rule getSortRule(SortOp op) {
  Rule rule = getRowsRule(op, op.getDim());
  // It has a factor all the same, through which the results get a dynamic size.
  int own = rule.addFactor(rule.tensors.front().type.getDimSize(op.getDim()), Factor::Kind::Whole);
  for (unsigned index : llvm::seq(op.getNumOperands()))
    rule.tensors[index].dims[op.getDim()].factor =
        rule.tensors[rule.operandCount + index].dims[op.getDim()].factor = own;
  return rule;
}

static Rule getTopKRule(TopKOp op) {
  Rule rule = getRowsRule(op, op.getDim());
  RankedTensorType type = op.getInput().getType();
  int64_t size = type.getDimSize(op.getDim());
  // Only the input follows this factor: all ranks that divide it end with the whole results.
  int own = rule.addFactor(size);
  rule.tensors.front().dims[op.getDim()].factor = own;
  rule.summary = {own, getWordFor(type.getElementType(), op.getPositions(), size)};
  return rule;
}

std::optional<Rule> getOrderedRule(Operation *op) {
  return TypeSwitch<Operation *, std::optional<Rule>>(op)
      .Case<ScanOp>(getScanRule)
      .Case<SortOp>(getSortRule)
      .Case<TopKOp>(getTopKRule)
      .Default([](Operation *) { return std::nullopt; });
}

} // namespace mlir::strew
