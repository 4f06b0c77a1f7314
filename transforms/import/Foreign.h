// The ops of the stand-in dialects, which nothing has verified. Their attributes are parsed to
// dictionaries of builtin ones.

#ifndef STREW_TRANSFORMS_IMPORT_FOREIGN_H
#define STREW_TRANSFORMS_IMPORT_FOREIGN_H

#include "dialect/Dialect.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/PatternMatch.h"

namespace mlir::strew {

/// An attribute or a property.
Attribute getForeignAttr(Operation *op, StringRef name);

/// Whether `region` is one block from and to these types.
bool hasSignature(Region &region, TypeRange arguments, TypeRange results);

LogicalResult reportMalformed(Operation *op);

/// Whether all operands and results are tensors of static shape.
LogicalResult verifyStatic(Operation *op);

bool isOfTorchMlir(Operation *op);

/// Makes `axes`, major first, cut a dimension into equal ranges.
void cutInOrder(Sharding &sharding, int dim, const Axes &axes);

/// Imports `sdy` meshes, shardings, constraints and manual computations.
LogicalResult importShardings(ModuleOp module);

// Each replaces its op, before which the rewriter stands.
LogicalResult importScatter(RewriterBase &rewriter, Operation *op);
LogicalResult importTorchScatter(RewriterBase &rewriter, Operation *op);
LogicalResult importSort(RewriterBase &rewriter, Operation *op);
LogicalResult importCollective(RewriterBase &rewriter, Operation *op);
LogicalResult importPermute(RewriterBase &rewriter, Operation *op);
LogicalResult importPartitionId(RewriterBase &rewriter, Operation *op);
LogicalResult importWhile(RewriterBase &rewriter, Operation *op);
LogicalResult importCase(RewriterBase &rewriter, Operation *op);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_IMPORT_FOREIGN_H
