// The ops of the stand-in dialects, which nothing has verified. Their attributes are parsed to
// dictionaries of builtin ones.

#ifndef STREW_TRANSFORMS_IMPORT_FOREIGN_H
#define STREW_TRANSFORMS_IMPORT_FOREIGN_H

#include "dialect/Dialect.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/PatternMatch.h"

#include <cstdint>
#include <optional>

namespace mlir::strew {

/// An attribute or a property.
Attribute getForeignAttr(Operation *op, StringRef name);

/// The integers or booleans of a list or a table, or a single one. Empty for anything else.
SmallVector<int64_t> toNumbers(Attribute attribute);

std::optional<int64_t> getForeignNumber(Operation *op, StringRef name);

/// The numbers under `name`, if `fields` is a dictionary that has it.
SmallVector<int64_t> getField(Attribute fields, StringRef name);

/// `RFFT` for `#stablehlo<fft_type RFFT>`.
StringRef getEnumCase(Operation *op, StringRef name);

/// What a `stablehlo.custom_call` calls. Empty for any other op.
StringRef getCallTarget(Operation *op);

/// The dictionary of a `stablehlo.custom_call`'s options.
Attribute getCallOptions(Operation *op);

bool areDistinctDims(ArrayRef<int64_t> dims, size_t rank);

/// Whether it is a ranked tensor of integers, floats or complex floats.
bool holdsNumbers(Type type);

/// Whether `region` is one block from and to these types.
bool hasSignature(Region &region, TypeRange arguments, TypeRange results);

LogicalResult reportMalformed(Operation *op);

/// Whether all operands and results are tensors of static shape.
LogicalResult verifyStatic(Operation *op);

/// Whether it has so many operands, results and regions, and only static tensors of numbers.
LogicalResult verifyArity(Operation *op, size_t operands, size_t results, size_t regions = 0);

bool isOfTorchMlir(Operation *op);

/// Makes `axes`, major first, cut a dimension into equal ranges.
void cutInOrder(Sharding &sharding, int dim, const Axes &axes);

/// `sharding` as an attribute. If its groups do not divide the tensor, it loses them, with a
/// warning.
ShardingAttr fitSharding(MeshOp mesh, Sharding sharding, RankedTensorType tensor, Location loc);

/// Imports `sdy` meshes, shardings, constraints, collectives and manual computations.
LogicalResult importShardings(ModuleOp module);

/// Imports `mhlo.sharding`, and the custom calls that go with it.
LogicalResult importGspmd(ModuleOp module);

/// Gives each donated argument a result that aliases it. Shardings must have been imported.
void importDonations(ModuleOp module);

/// The `strew.scan` that a `stablehlo.reduce_window` with the windows of one amounts to, or null if
/// it combines or starts otherwise.
Value createScanOfWindows(OpBuilder &builder, Operation *op, int64_t dim, bool reverse);

// Each replaces its op, before which the rewriter stands.
LogicalResult importScatter(RewriterBase &rewriter, Operation *op);
LogicalResult importTorchScatter(RewriterBase &rewriter, Operation *op);
LogicalResult importSort(RewriterBase &rewriter, Operation *op);
LogicalResult importCollective(RewriterBase &rewriter, Operation *op);
LogicalResult importPermute(RewriterBase &rewriter, Operation *op);
LogicalResult importPartitionId(RewriterBase &rewriter, Operation *op);
LogicalResult importWhile(RewriterBase &rewriter, Operation *op);
LogicalResult importCase(RewriterBase &rewriter, Operation *op);
LogicalResult importConvert(RewriterBase &rewriter, Operation *op);
LogicalResult importDot(RewriterBase &rewriter, Operation *op);
LogicalResult importConvolution(RewriterBase &rewriter, Operation *op);
LogicalResult importReduce(RewriterBase &rewriter, Operation *op);
LogicalResult importReduceWindow(RewriterBase &rewriter, Operation *op);
LogicalResult importSelectAndScatter(RewriterBase &rewriter, Operation *op);
LogicalResult importTopK(RewriterBase &rewriter, Operation *op);
LogicalResult importApproximateTopK(RewriterBase &rewriter, Operation *op);
LogicalResult importDynamicSlice(RewriterBase &rewriter, Operation *op);
LogicalResult importGather(RewriterBase &rewriter, Operation *op);
LogicalResult importFourier(RewriterBase &rewriter, Operation *op);
LogicalResult importCholesky(RewriterBase &rewriter, Operation *op);
LogicalResult importTriangularSolve(RewriterBase &rewriter, Operation *op);
LogicalResult importLu(RewriterBase &rewriter, Operation *op);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_IMPORT_FOREIGN_H
