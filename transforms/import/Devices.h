// StableHLO's collectives list devices, and strew's name axes. This turns the one into the other.
//
// On the mesh <["a"=2, "b"=2], device_ids=[3, 1, 2, 0]>, rank 0 is device 3 and rank 3 is device 0.
// So the groups of devices [[3, 2], [1, 0]] are the groups of ranks [[0, 2], [1, 3]], which run
// along the axis "a".

#ifndef STREW_TRANSFORMS_IMPORT_DEVICES_H
#define STREW_TRANSFORMS_IMPORT_DEVICES_H

#include "dialect/Dialect.h"

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

namespace mlir::strew {

/// Groups of ranks, or pairs of a sender and a receiver.
using RankTable = std::vector<::strew::Shape>;

/// Tells the StableHLO ops of each region, and of the functions that it calls, which device each
/// rank is. A function that is called under several orders is copied.
void assignDevices(ModuleOp module, ArrayRef<std::pair<Operation *, DenseI64ArrayAttr>> regions);

/// The device of each rank, or nothing if they count alike.
ArrayRef<int64_t> getDevices(Operation *op);

/// The ranks in a table of devices. Empty if it is none.
RankTable readRanks(Operation *op, StringRef name, const Mesh &mesh);

/// The rank's number in its group over `axes`.
int64_t positionOf(int64_t rank, const Axes &axes);

Axes axesWhere(const Mesh &mesh, function_ref<bool(const SubAxis &)> holds);

/// The whole axes on which the ranks of some row differ.
Axes varyingAxes(const Mesh &mesh, const RankTable &rows);

/// Where a collective can run.
struct AlignedGroups {
  /// The sub-axes, major first, over which the members of a group count.
  Axes axes;
  /// Pairs of a rank and the one that stands in for it. Empty if all stand for themselves.
  RankTable standIns;
};

/// Nothing unless each rank is in exactly one of `groups`.
std::optional<AlignedGroups> alignGroups(const Mesh &mesh, RankTable groups);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_IMPORT_DEVICES_H
