// The strategies of an op, from its rule alone.

#ifndef STREW_DIALECT_RULES_STRATEGY_H
#define STREW_DIALECT_RULES_STRATEGY_H

#include "dialect/rules/Rule.h"
#include "layout/Sharding.h"
#include "layout/Transfer.h"

#include <optional>
#include <vector>

namespace mlir::strew {

/// What each mesh axis does in a rule, as a sharding whose dimensions are the rule's factors. In a
/// partial placement, `dim` is the number of the linearity by which partial operands pass.
using Roles = Sharding;

struct Strategy {
  Roles roles;
  /// One for each tensor of the rule, in canonical form.
  std::vector<Sharding> shardings;
  /// The factors whose parts or windows do not lie where they are needed, so that the op includes
  /// an exchange.
  std::vector<int> shifted;

  bool shifts(const DimRule &dim) const { return llvm::is_contained(shifted, dim.factor); }
};

/// The strategy with these roles, if the rule allows them.
std::optional<Strategy> applyRoles(const Rule &rule, Roles roles);

/// The strategy with these shardings, if the rule has one.
std::optional<Strategy> findStrategy(const Rule &rule, ArrayRef<Sharding> shardings);

/// Roles under which `tensor` lies as `sharding`, or as nearly as the rule allows. Axes that it
/// does not use keep those roles of `base` that leave it alone. The rule may not allow them all.
std::vector<Roles> induceRoles(const Rule &rule, int tensor, const Sharding &sharding,
                               const Roles &base);

/// The roles of `base` with `axis` replicating, or dividing one loop or dimension, in every way.
std::vector<Roles> varyRoles(const Rule &rule, const Strategy &base, const SubAxis &axis);

/// The exchange, if any, that shifted factors call for at `tensor`. For an op that moves data it
/// makes the result from operands that already have the result's other dimensions. For other ops it
/// fetches an operand's windows.
std::optional<Transfer> getShift(const Rule &rule, const Strategy &strategy, int tensor);

} // namespace mlir::strew

#endif // STREW_DIALECT_RULES_STRATEGY_H
