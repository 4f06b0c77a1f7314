// The rules at the edges of a `strew.local`, and of the collectives within it.

#ifndef STREW_DIALECT_RULES_REGIONS_H
#define STREW_DIALECT_RULES_REGIONS_H

#include "dialect/rules/Rule.h"

#include <optional>

namespace mlir::strew {

/// The identity rule of `piece`, but with the whole tensor in second place.
Rule getEdgeRule(RankedTensorType piece, RankedTensorType whole, Sharding declared);

/// How a tensor lies whose pieces under `tensor.declared` lie as `inner`, if placements can say it.
std::optional<Sharding> nestWithin(const TensorRule &tensor, Sharding inner);

/// The inverse, for the cuts of one dimension, or as near to it as there is.
Cuts cutsWithin(const Cuts &declared, Cuts cuts);

/// What a collective or a local slice moves.
Transfer getTransferByHand(Operation *op);

/// For a collective or a local slice: automatic axes may divide the dimensions that it leaves
/// alone.
Rule getCollectiveRule(Operation *op);

} // namespace mlir::strew

#endif // STREW_DIALECT_RULES_REGIONS_H
