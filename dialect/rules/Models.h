// The built-in rules.

#ifndef STREW_DIALECT_RULES_MODELS_H
#define STREW_DIALECT_RULES_MODELS_H

#include "dialect/AttentionOp.h"
#include "dialect/Dialect.h"
#include "dialect/rules/Rule.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/LinalgInterfaces.h"

#include <optional>

namespace mlir::strew {

Rule getEinsumRule(EinsumOp op);

/// Factor i is loop i.
Rule getAttentionRule(AnyAttentionOp op);

/// Factor i is loop i. Further factors are the dimensions of tables that the body looks up.
std::optional<Rule> getLinalgRule(linalg::LinalgOp op);

/// For a grouped product or its gradient. Factor i is loop i.
Rule getGroupedRule(Operation *op);

/// From the `strew.rule` of the call or its callee.
std::optional<Rule> getCallRule(func::CallOp call);

/// For a scan, a sort or a top-k.
std::optional<Rule> getOrderedRule(Operation *op);

/// For ops that make, reshape, slice, join or pad tensors.
std::optional<Rule> getDataMovementRule(Operation *op);

} // namespace mlir::strew

#endif // STREW_DIALECT_RULES_MODELS_H
