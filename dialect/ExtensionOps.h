// The ways in which a program brings its own code: per-rank regions and external kernels.

#ifndef STREW_DIALECT_EXTENSIONOPS_H
#define STREW_DIALECT_EXTENSIONOPS_H

#include "dialect/AxisSet.h"
#include "dialect/Dialect.h"

#define GET_OP_CLASSES
#include "dialect/ExtensionOps.h.inc"

namespace mlir::strew {

/// On a call to a function without a body, or on that function: `"bsD,D->bsD"`.
inline constexpr StringLiteral kRuleAttr = "strew.rule";

/// The terms of a `strew.rule`: one for each argument, and then one for each result.
SmallVector<StringRef> getRuleTerms(StringRef equation);

LogicalResult verifyRuleAttribute(Operation *op, Attribute value);

/// What an edge of a `strew.local` declares on the manual axes, in canonical form.
Sharding resolveEdge(ShardingAttr edge, const Mesh &mesh, ArrayRef<int64_t> shape);

void registerExtensionOps(Dialect &dialect);

} // namespace mlir::strew

#endif // STREW_DIALECT_EXTENSIONOPS_H
