#ifndef STREW_TRANSFORMS_PLAN_COSTMODEL_H
#define STREW_TRANSFORMS_PLAN_COSTMODEL_H

#include "dialect/Dialect.h"
#include "dialect/analysis/AssumedSizes.h"
#include "dialect/rules/Rule.h"
#include "dialect/rules/Strategy.h"
#include "transforms/cost/Hardware.h"

#include <cstdint>
#include <vector>

namespace mlir::strew {

/// What a loop of unknown length counts as in prices.
inline constexpr int64_t kNominalTrips = 16;

/// Far below any real cost, so it only breaks ties, towards plans with fewer steps.
inline constexpr double kStepSeconds = 1e-13;

/// A dimension's size and its cuts, numbered 0.
struct Split {
  int64_t size = 0;
  Cuts cuts;

  static Split of(const Sharding &sharding, int dim, int64_t size);
  bool operator==(const Split &) const = default;
};

/// Models the seconds that the busiest rank takes, as a sum of the times in cost/Times.h.
struct CostModel {
  Mesh mesh;
  Hardware hardware;
  bool widenReductions = false;
  /// Makes any collective that no `strew.redistribute` asks for dearer than all plans without one.
  bool avoidsImplicitCollectives = false;
  /// Uneven splits whose work is priced at the ranks' mean, so that no collective evens them out.
  std::vector<Split> intendedSplits;

  /// Takes those of `splits` as intended that are uneven, but have an element for each rank.
  void intend(ArrayRef<Split> splits);

  /// The elements of a rank's piece: f32 for partial sums that are kept wide.
  Type localElement(Type element, const Sharding &sharding) const;

  double copySeconds(double bytes) const { return 2 * bytes / hardware.memoryBandwidth; }

  /// The time on the wire of a collective whose counted size is `bytes`.
  double wireSeconds(CollectiveKind kind, const Axes &axes, double bytes) const;

  /// With the copies that pack and unpack it. Over no axes it is a local slice or copy.
  double transferSeconds(const Transfer &transfer, Type element) const;

  /// Of the exchange that `getShift` gives, if any.
  double shiftSeconds(const Rule &rule, const Strategy &strategy, int tensor) const;

  /// With the exchanges that the strategy includes. `priced` is the rule at typical sizes.
  double opSeconds(const Rule &rule, const Rule &priced, const Strategy &strategy) const;
};

/// The number of elements on the busiest rank, with `kAssumedSize` for each dynamic size.
double localElements(const Sharding &sharding, ArrayRef<int64_t> shape);

/// What the busiest rank of an exchange trades if it keeps nothing. It needs no origins.
double shiftedElements(const Transfer &transfer);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_PLAN_COSTMODEL_H
