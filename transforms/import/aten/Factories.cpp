// The ops between scalars and tensors.

#include "dialect/IndexedOps.h"
#include "transforms/import/aten/Node.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::strew::aten {

static Values fillWith(Node &node, const Argument &given) {
  return {node.fill(node.sizes(), node.scalar(given, node.dtype()).value)};
}

static Values lowerArange(Node &node) {
  if (node.rank() != 1)
    return {};
  const Argument zero{.constant = node.getI64IntegerAttr(0)};
  const Argument one{.constant = node.getI64IntegerAttr(1)};
  const Argument &start = node[1].isNone() ? zero : node[0];
  const Argument &step = node[2].isNone() ? one : node[2];
  auto isWhole = [](const Argument &given) {
    return given.value ? !given.dtype.isF64() : isa<IntegerAttr>(given.constant);
  };
  bool isExact = node.dtype().isInteger() || (isWhole(start) && isWhole(step));
  Type wide = isExact ? Type(node.getI64Type()) : node.getF64Type();
  return {node.map(node.sizes(), node.element(), {}, [&](ValueRange) {
    Number position = node.index(node.create<linalg::IndexOp>(0).getResult()).to(wide);
    return (position * node.scalar(step, wide) + node.scalar(start, wide)).to(node.dtype()).value;
  })};
}

static Number onlyElement(Node &node) {
  return {node, node.create<tensor::ExtractOp>(node.view(node[0].value, {}), ValueRange()),
          node[0].dtype};
}

static Values lowerItem(Node &node) { return {onlyElement(node).to(node.dtype()).value}; }

static Values lowerAssertion(Node &node) {
  auto message = dyn_cast_if_present<StringAttr>(node[1].constant);
  node.create<cf::AssertOp>(onlyElement(node).to(node.getI1Type()).value,
                            message ? message.getValue() : "an assertion fails");
  return {};
}

/// `random_bits(seed, sizes, stream)`. Each stream of a seed has a key of its own.
static Values lowerRandomBits(Node &node) {
  if (!node[0].dtype.isInteger(64) || !isa<IntegerType>(node.element()))
    return {};
  Number key = onlyElement(node) + node.scalar(node[2], node[0].dtype);
  return {node.create<RandomOp>(key.value, node.sizes(), node.element())};
}

void addFactories(Lowerings &table) {
  table["arange"] = {"ss?s?", lowerArange};
  table["scalar_tensor"] = {"s", [](Node &node) { return fillWith(node, node[0]); }};
  table["full"] = {"_s", [](Node &node) { return fillWith(node, node[1]); }};
  table["_local_scalar_dense"] = {"t", lowerItem};
  table["random_bits"] = {"t_i", lowerRandomBits};
  table["_assert_async"] = {"tw?", lowerAssertion};
}

} // namespace mlir::strew::aten
