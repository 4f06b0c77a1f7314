#include "transforms/plan/TypicalSizes.h"

#include "dialect/Limits.h"
#include "transforms/plan/FirstRank.h"

#include "llvm/ADT/STLExtras.h"

#include <utility>
#include <vector>

namespace mlir::strew {

static void fillIn(Rule &rule, int tensor, ArrayRef<int64_t> shape) {
  TensorRule &own = rule.tensors[tensor];
  own.type = own.type.clone(shape);
  for (auto [dim, size] : llvm::zip_equal(own.dims, shape))
    if (dim.factor != DimRule::kNone && dim.kind == DimRule::Kind::Direct &&
        ShapedType::isDynamic(rule.factors[dim.factor].size))
      rule.factors[dim.factor].size = size;
}

void priceAtTypicalSizes(Graph &graph) {
  for (Node &node : graph.nodes)
    node.priced = node.rule;
  if (llvm::none_of(llvm::seq(graph.function.getNumArguments()), [&](unsigned argument) {
        return graph.function.getArgAttr(argument, kTypicalAttr);
      }))
    return;
  const FirstRank sizes(graph.function);
  auto fill = [&](Port port, Value value) {
    Node &node = graph.nodes[port.node];
    if (node.priced->tensors[port.tensor].type.hasStaticShape())
      return;
    Rule rule = *node.priced;
    // A site's two tensors are one value, unless it is the edge of a region.
    for (int tensor : llvm::seq(rule.tensorCount()))
      if (tensor == port.tensor || (!node.op && rule.tensors.back().declared.isReplicated()))
        fillIn(rule, tensor, sizes.shapeOf(value));
    node.priced = graph.intern(std::move(rule));
  };
  for (const Net &net : graph.nets)
    fill(net.source, net.value);
  graph.function.walk([&](Operation *op) {
    for (OpOperand &use : op->getOpOperands())
      if (auto port = graph.portOf.find(&use); port != graph.portOf.end())
        fill(port->second, use.get());
  });
}

} // namespace mlir::strew
