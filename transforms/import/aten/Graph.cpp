#include "transforms/import/aten/Graph.h"

#include "dialect/Elements.h"
#include "dialect/Limits.h"
#include "transforms/import/aten/Node.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/STLExtras.h"

#include <utility>

namespace mlir::strew::aten {

static Lowerings listLowerings() {
  Lowerings table;
  for (auto add : {addAttention, addElementwise, addFactories, addIndexing, addMovement,
                   addProducts, addReductions})
    add(table);
  return table;
}

/// All ops but these have a tensor for their first result.
static bool hasRightResults(Operation *op) {
  StringRef name = op->getName().stripDialect();
  if (name == "_assert_async")
    return op->getNumResults() == 0;
  return op->getNumResults() > 0 && isTensor(op->getResult(0)) != (name == "_local_scalar_dense");
}

/// PyTorch lets much pass if the result has no elements, such as a slice of an empty dimension.
static bool isEmpty(const Node &node) {
  return node.op->getNumResults() == 1 && llvm::any_of(node.sizes(), isZeroInteger);
}

/// Gives `made` the type that the graph has for it, or fails if they disagree.
static Value toGraphType(Node &node, Value made, Type due) {
  auto type = dyn_cast<RankedTensorType>(due);
  if (!type || !isTensor(made))
    return made.getType() == due ? made : nullptr;
  RankedTensorType signless = type.clone(toStorage(type.getElementType()));
  if (!tensor::CastOp::areCastCompatible(made.getType(), signless))
    return nullptr;
  made = castTensor(node, node.getLoc(), made, signless);
  return signless == type ? made : node.create<tensor::BitcastOp>(type, made);
}

static LogicalResult lowerNode(Operation *op, const Lowering &lowering) {
  if (failed(verifyTensorLimits(op)))
    return failure();
  Node node(op);
  Values made;
  node.isMalformed = !hasRightResults(op) || failed(node.readArguments(lowering.signature));
  if (!node.isMalformed)
    made = isEmpty(node) ? Values{node.create<tensor::EmptyOp>(node.sizes(), node.element())}
                         : lowering.lower(node);
  if (node.isMalformed || made.size() != op->getNumResults())
    return op->emitOpError("has arguments or results that do not fit together");
  for (auto [value, result] : llvm::zip(made, op->getResults())) {
    Value typed = toGraphType(node, value, result.getType());
    if (!typed)
      return op->emitOpError() << "gives " << value.getType() << ", but the graph says "
                               << result.getType();
    result.replaceAllUsesWith(typed);
  }
  op->erase();
  return success();
}

LogicalResult lowerGraph(ModuleOp module) {
  static const Lowerings table = listLowerings();
  // In order, so that a lowering sees what its operands have become.
  WalkResult walk = module.walk([&](Operation *op) {
    auto found = table.find(op->getName().stripDialect());
    if (op->getName().getDialectNamespace() != "aten" || found == table.end())
      return WalkResult::advance();
    return WalkResult(lowerNode(op, found->second));
  });
  return failure(walk.wasInterrupted());
}

} // namespace mlir::strew::aten
