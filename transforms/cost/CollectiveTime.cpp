#include "transforms/cost/Times.h"

#include "llvm/Support/MathExtras.h"

#include <algorithm>
#include <cstdint>

namespace mlir::strew {

using ::strew::CollectiveKind;

Group Group::of(const Hardware &hardware, const ::strew::Mesh &mesh, const ::strew::Axes &axes) {
  Group group{.size = groupSize(axes), .link = hardware.linkOver(mesh, axes)};
  int64_t nodeSize = hardware.nodeSize;
  for (const ::strew::SubAxis &axis : axes) {
    group.hasOwnLink |= hardware.axisLinks.contains(mesh.names[axis.axis]);
    // An axis that does not divide a node straddles two in some group.
    if (nodeSize > 0 && mesh.rankCount() > nodeSize && nodeSize % axis.span() != 0)
      group.nodes *=
          std::min(axis.size, std::max<int64_t>(2, llvm::divideCeilSigned(axis.span(), nodeSize)));
  }
  return group;
}

double collectiveSeconds(const Hardware &, CollectiveKind kind, double bytes, const Group &group) {
  double share = 1 - 1 / static_cast<double>(group.size);
  if (kind == CollectiveKind::AllReduce)
    share *= 2;
  else if (kind == CollectiveKind::Exchange)
    share = 1;
  return group.link.latency + share * bytes / group.link.bandwidth;
}

} // namespace mlir::strew
