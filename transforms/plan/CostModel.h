#ifndef STREW_TRANSFORMS_PLAN_COSTMODEL_H
#define STREW_TRANSFORMS_PLAN_COSTMODEL_H

#include "dialect/Dialect.h"
#include "dialect/rules/Rule.h"
#include "dialect/rules/Strategy.h"
#include "transforms/plan/Hardware.h"

#include <cstdint>

namespace mlir::strew {

/// What a dynamic size, and a loop of unknown length, count as in prices.
inline constexpr int64_t kNominalSize = 1024;
inline constexpr int64_t kNominalTrips = 16;

/// Far below any real cost, so it only breaks ties, towards plans with fewer steps.
inline constexpr double kStepSeconds = 1e-13;

/// Models the seconds that the busiest rank takes: compute by roofline, collectives as rings.
struct CostModel {
  Mesh mesh;
  Hardware hardware;
  bool widenReductions = false;
  /// Makes any collective that no `strew.redistribute` asks for dearer than all plans without one.
  bool avoidsImplicitCollectives = false;

  /// The elements of a rank's piece: f32 for partial sums that are kept wide.
  Type localElement(Type element, const Sharding &sharding) const;

  double copySeconds(double bytes) const { return 2 * bytes / hardware.memoryBandwidth; }

  /// The time on the wire of a collective whose counted size is `bytes`.
  double wireSeconds(CollectiveKind kind, const Axes &axes, double bytes) const;

  /// With the copies that pack and unpack it. Over no axes it is a local slice or copy.
  double transferSeconds(const Transfer &transfer, Type element) const;

  /// With the exchanges that the strategy includes.
  double opSeconds(const Rule &rule, const Strategy &strategy) const;
};

/// The number of elements on the busiest rank, with nominal sizes for dynamic ones.
double localElements(const Sharding &sharding, ArrayRef<int64_t> shape);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_PLAN_COSTMODEL_H
