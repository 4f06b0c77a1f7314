#ifndef STREW_DIALECT_RULES_ATTENTIONRULE_H
#define STREW_DIALECT_RULES_ATTENTIONRULE_H

#include "dialect/AttentionOp.h"
#include "dialect/rules/Rule.h"
#include "dialect/rules/Strategy.h"
#include "layout/Transfer.h"

#include <optional>

namespace mlir::strew {

/// Factor i is loop i of the op.
Rule getAttentionRule(AttentionOp op);

/// The gather of a [ranks, batch..., rows...] tensor of each rank's own log-sum-exps, if the
/// strategy divides attention's keys.
std::optional<Transfer> getLogSumExpGather(const Rule &rule, const Strategy &strategy);

} // namespace mlir::strew

#endif // STREW_DIALECT_RULES_ATTENTIONRULE_H
