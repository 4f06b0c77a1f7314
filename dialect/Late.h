// A call can pause between its early results and its late arguments, as a training step does
// between the loss and the loss's gradient:
//
//   func.func @step(%w: tensor<8xf32>, %dloss: tensor<f32> {strew.late})
//       -> (tensor<f32>, tensor<8xf32> {strew.late, strew.gradient_of = 0})
//
// docs/local-program.md has the rules.

#ifndef STREW_DIALECT_LATE_H
#define STREW_DIALECT_LATE_H

#include "dialect/Dialect.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::strew {

inline constexpr StringLiteral kLateAttr = "strew.late";
/// On a result: it is placed as this argument is, which an optimizer will update.
inline constexpr StringLiteral kGradientOfAttr = "strew.gradient_of";
/// On an argument or a result: its open placements become `replicate` or a plain `shard`.
inline constexpr StringLiteral kPlainAttr = "strew.plain";

bool isLate(BlockArgument argument);
bool hasLateTensors(func::FuncOp function);

/// The operands of the function's return that are neither late nor sizes.
SmallVector<OpOperand *> getEarlyResults(func::FuncOp function);

/// Reports what would keep a call of `function` from pausing.
LogicalResult checkLateTensors(func::FuncOp function);

} // namespace mlir::strew

#endif // STREW_DIALECT_LATE_H
