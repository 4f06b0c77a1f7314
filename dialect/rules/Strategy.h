// A *strategy* is one way to run an op on a mesh. It gives each mesh axis a *role* in the op's rule
// (Rule.h), and the shardings of all operands and results follow from the roles.
//
// An axis may divide a factor, pass partial operands by a linearity, or do nothing, in which case
// its ranks all do the same work. For y[i, j] += a[i, k] * b[k, j] on the mesh [dp, tp]:
//
//   dp          tp          %a                    %b                    %y
//   nothing     nothing     replicate, replicate  replicate, replicate  replicate, replicate
//   divides i   divides j   shard(0), replicate   replicate, shard(1)   shard(0), shard(1)
//   divides i   divides k   shard(0), shard(1)    replicate, shard(0)   shard(0), partial(sum)
//
// `applyRoles` reads this table from left to right, and `findStrategy` from right to left.
// `induceRoles` finds the rows that fit one tensor's sharding, and `varyRoles` a row's neighbours.
//
// Most strategies need no communication within the op. But if two ranks concatenate two sharded
// vectors, rank 0 needs all of the first and holds only half of it. Such a factor is *shifted*, and
// the op includes an exchange, which `getShift` describes.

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
  /// How the parts and windows of those factors are cut, on some or all of their roles' axes.
  Roles partCuts;

  bool shifts(const DimRule &dim) const { return llvm::is_contained(shifted, dim.factor); }
  /// `dim` as a window on its spare factor, if the strategy takes it so.
  DimRule resolve(const DimRule &dim) const;
};

/// The strategy with these roles, if the rule allows them. Shifted parts and windows are cut
/// plainly.
std::optional<Strategy> applyRoles(const Rule &rule, Roles roles);

/// Whether `recut` can change anything.
bool mayRecut(const TensorRule &tensor);

/// `base` with the parts and windows of `tensor` cut as in `sharding`. An exchange takes elements
/// from wherever they are and leaves them wherever they are wanted, so they need no move before or
/// after it.
std::optional<Strategy> recut(const Rule &rule, Strategy base, int tensor,
                              const Sharding &sharding);

/// `roles` with the axes that cut dimensions of `tensor` in `sharding` given to their spare
/// factors.
Roles toSpareFactors(const Rule &rule, int tensor, const Sharding &sharding, Roles roles);

/// The strategy with these shardings, if the rule has one. On an axis where they call for an unsafe
/// linearity, the strategy has no role, and so takes the operands reduced.
std::optional<Strategy> findStrategy(const Rule &rule, ArrayRef<Sharding> shardings);

/// Roles under which `tensor` lies as `sharding`, or as nearly as the rule allows. Axes that it
/// does not use keep those roles of `base` that leave it alone. The rule may not allow them all.
std::vector<Roles> induceRoles(const Rule &rule, int tensor, const Sharding &sharding,
                               const Roles &base);

/// The roles of `base` with `axis` replicating, or dividing one loop or dimension, in every way.
std::vector<Roles> varyRoles(const Rule &rule, const Strategy &base, const SubAxis &axis);

/// The exchange, if any, that shifted factors call for at `tensor`. For an op that moves data it
/// makes the result from operands that already have the result's other dimensions. For other ops it
/// fetches an operand's windows. Origins are dynamic wherever a size or an offset is.
std::optional<Transfer> getShift(const Rule &rule, const Strategy &strategy, int tensor);

/// The gather of a [ranks, the last result's dimensions..., words] tensor, if the strategy divides
/// the factor of the rule's summary. A dimension that follows that factor has size 1 there.
std::optional<Transfer> getSummaryGather(const Rule &rule, const Strategy &strategy);

} // namespace mlir::strew

#endif // STREW_DIALECT_RULES_STRATEGY_H
