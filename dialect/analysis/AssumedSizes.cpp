#include "dialect/analysis/AssumedSizes.h"

#include "dialect/Limits.h"

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/OwningOpRef.h"

namespace mlir::strew {

int64_t typicalSize(DictionaryAttr argument, size_t dim) {
  auto sizes = argument ? argument.getAs<DenseI64ArrayAttr>(kTypicalAttr) : nullptr;
  return sizes ? sizes[dim] : kAssumedSize;
}

std::optional<int64_t> SizeEvaluator::operator()(Value integer) {
  IntegerAttr number = evaluate(integer);
  return number ? number.getValue().trySExtValue() : std::nullopt;
}

IntegerAttr SizeEvaluator::evaluate(Value value) {
  if (!value.getType().isIntOrIndex())
    return {};
  if (auto found = known.find(value); found != known.end())
    return found->second;
  IntegerAttr number = fold(value.getDefiningOp());
  if (std::optional<int64_t> assumed = number ? std::nullopt : assume(value, *this))
    number = IntegerAttr::get(value.getType(), *assumed);
  return known[value] = number;
}

IntegerAttr SizeEvaluator::fold(Operation *op) {
  if (!op || op->getNumResults() != 1 || op->getNumRegions() > 0)
    return {};
  auto operands = llvm::map_to_vector(
      op->getOperands(), [&](Value operand) -> Attribute { return evaluate(operand); });
  // Folding may change the op that it is given.
  OwningOpRef<Operation *> copy = op->clone();
  SmallVector<OpFoldResult> folded;
  if (failed(copy.get()->fold(operands, folded)) || folded.empty())
    return {};
  auto same = dyn_cast<Value>(folded.front());
  return same ? evaluate(same) : dyn_cast<IntegerAttr>(cast<Attribute>(folded.front()));
}

} // namespace mlir::strew
