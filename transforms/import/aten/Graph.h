// Lowers PyTorch's functional ATen graph, which python/strew/_aten prints. For `(x * 2).sum(-1)`:
//
//   %0 = "aten.mul"(%x, %rows) {args = ["%", 2]} : (tensor<?x4xf16>, index) -> tensor<?x4xf16>
//   %1 = "aten.sum"(%0, %rows) {args = ["%", [-1]]} : (tensor<?x4xf16>, index) -> tensor<?xf16>
//
// `args` has the arguments in the order of the op's schema, and those left out are None. In it, "%"
// stands for the next operand and `unit` for None. The operands that remain are the dynamic sizes
// of the results, so no lowering works out a shape, and sizes that are equal are one value. An op
// that computes in a type other than its result's, as a comparison does, names it in `dtype`.

#ifndef STREW_TRANSFORMS_IMPORT_ATEN_GRAPH_H
#define STREW_TRANSFORMS_IMPORT_ATEN_GRAPH_H

#include "mlir/IR/BuiltinOps.h"

namespace mlir::strew::aten {

/// Replaces each `aten` op that it has a lowering for, and leaves the others.
LogicalResult lowerGraph(ModuleOp module);

} // namespace mlir::strew::aten

#endif // STREW_TRANSFORMS_IMPORT_ATEN_GRAPH_H
