// What strew refuses to compile because of its size. docs/reference/limits.md lists the figures.

#ifndef STREW_DIALECT_LIMITS_H
#define STREW_DIALECT_LIMITS_H

#include "mlir/IR/Operation.h"
#include "llvm/Support/SourceMgr.h"

namespace mlir::strew {

/// On a function: the bytes a rank may hold, which bound how early a back end starts collectives.
inline constexpr StringLiteral kMemoryLimitAttr = "strew.memory_limit";
/// Beside it: the bytes of the limit that the schedule leaves to the back end.
inline constexpr StringLiteral kReservedBytesAttr = "strew.reserved_bytes";

/// On an op that the schedule runs a second time to save memory. It keeps the two from being
/// merged.
inline constexpr StringLiteral kRecomputedAttr = "strew.recomputed";
/// On an argument: the whole shape, or an integer's value, for which to plan and to report.
inline constexpr StringLiteral kTypicalAttr = "strew.typical";

/// Checks the ranks and sizes of the tensors that an op takes and gives.
LogicalResult verifyTensorLimits(Operation *op);

/// Checks all tensors under `root`, and what upstream's verifiers let through but no rule allows.
LogicalResult verifyLimits(Operation *root);

/// Checks the main file before it is parsed, since MLIR is slow on deep nesting.
LogicalResult verifyNesting(llvm::SourceMgr &sources, MLIRContext &context);

} // namespace mlir::strew

#endif // STREW_DIALECT_LIMITS_H
