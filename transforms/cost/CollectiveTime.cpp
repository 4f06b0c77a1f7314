// NCCL runs a collective by the fastest of a few algorithms and protocols, and so does this model.
// docs/hardware.md says what its constants were fitted to.

#include "transforms/cost/Times.h"

#include "llvm/Support/MathExtras.h"

#include <algorithm>
#include <cmath>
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

// Beside what it passes on, a rank copies its own piece, at this share of a transfer's cost.
static constexpr double kOwnPieceShare = 0.33;
// The low-latency protocol fills half of each word with a flag, and copies through shared memory.
static constexpr double kLowLatencyShare = 0.41;
// The simple protocol fences memory at each hop.
static constexpr double kFencedHops = 2.7;
// A message flows in chunks. More chunks fill the pipeline sooner but cost this many hops each,
// and at the best count the loss is the geometric mean of that and the time on the wire.
static constexpr double kHopsPerChunk = 13.6;
// The share of its links' rates that a tree, a switch that adds, and messages between pairs reach.
static constexpr double kTreeShare = 0.9;
static constexpr double kSwitchShare = 0.84;
static constexpr double kPairShare = 0.93;

namespace {

/// One way to run a collective: the latency of its longest chain of hops, and its time on the wire.
struct Route {
  double chain = 0;
  double wire = 0;
};

/// NCCL's algorithms on one group. It has a port to the network for each of its ranks on a node.
class Algorithms {
public:
  Algorithms(const Hardware &hardware, const Group &group, double bytes)
      : hardware(hardware), ranks(static_cast<double>(group.size)),
        nodes(static_cast<double>(group.nodes)), local(group.ranksPerNode()),
        inside(bytes / hardware.link.bandwidth),
        across(nodes > 1 ? bytes / hardware.network.bandwidth : 0) {}

  /// A gather or a reduce-scatter goes round once, and an all-reduce twice.
  double ring(double rounds) const {
    // With one rank on each node, NCCL's parallel aggregated trees take the ring's place.
    double far = local == 1 && rounds == 1 ? std::ceil(std::log2(nodes)) : nodes - 1;
    return fastest({rounds * ((ranks - nodes) * hardware.hopLatency + far * networkHop()),
                    std::max((rounds * (ranks - 1) + kOwnPieceShare) / ranks * inside,
                             rounds * (ranks - 1) / ranks * across / local)});
  }

  /// A chain within each node and two trees across them, up and then down.
  double tree() const {
    double crossings = nodes > 2 ? 2 : 1;
    return fastest(
        {2 * ((local - 1) * hardware.hopLatency + std::ceil(std::log2(nodes)) * networkHop()),
         std::max(2 * inside, crossings * across / local) / kTreeShare});
  }

  /// Each rank sends its tensor to the switch once, and its part of the sum again.
  double inSwitch() const {
    return fastest(
        {2 * (ranks - 1) * hardware.hopLatency, (1 + 1 / ranks) * inside / kSwitchShare});
  }

  /// Messages between pairs: these shares of the bytes stay in the node and leave it.
  double pairs(double near, double far, double farPeers) const {
    double wire = std::max(near * inside, far * across / kPairShare);
    double hops = kFencedHops * (1 + farPeers);
    return hops * hardware.hopLatency + (far > 0 ? networkHop() : 0) + wire + filling(0, wire);
  }

  double allToAll() const {
    return pairs((local - 1 + kOwnPieceShare) / ranks, (nodes - 1) / nodes, ranks - local);
  }

  double exchange() const { return nodes > 1 ? pairs(0, 1, 1) : pairs(1, 0, 0); }

private:
  double networkHop() const { return hardware.network.latency; }

  double filling(double chain, double wire) const {
    return std::sqrt(std::max(kHopsPerChunk * hardware.hopLatency, nodes > 1 ? chain : 0) * wire);
  }

  /// The faster of the two protocols. Over the network, the low-latency one goes through the host.
  double fastest(Route route) const {
    double lowLatency = route.chain + route.wire / kLowLatencyShare * (nodes > 1 ? 2 : 1);
    return std::min(lowLatency,
                    kFencedHops * route.chain + route.wire + filling(route.chain, route.wire));
  }

  const Hardware &hardware;
  double ranks;
  double nodes;
  double local;
  /// What all the bytes would take on one link within a node, and on one across nodes.
  double inside;
  double across;
};

} // namespace

static double plainSeconds(CollectiveKind kind, double bytes, const Group &group) {
  double share = 1 - 1 / static_cast<double>(group.size);
  if (kind == CollectiveKind::AllReduce)
    share *= 2;
  else if (kind == CollectiveKind::Exchange)
    share = 1;
  return group.link.latency + share * bytes / group.link.bandwidth;
}

double collectiveSeconds(const Hardware &hardware, CollectiveKind kind, double bytes,
                         const Group &group) {
  if (hardware.hopLatency == 0 || group.hasOwnLink || group.size == 1)
    return plainSeconds(kind, bytes, group);
  Algorithms algorithms(hardware, group, bytes);
  double seconds = 0;
  switch (kind) {
  case CollectiveKind::AllGather:
  case CollectiveKind::ReduceScatter:
    seconds = algorithms.ring(1);
    break;
  case CollectiveKind::AllReduce:
    seconds = algorithms.ring(2);
    if (group.nodes > 1)
      seconds = std::min(seconds, algorithms.tree());
    else if (hardware.switchReduces && group.size > 2)
      seconds = std::min(seconds, algorithms.inSwitch());
    break;
  case CollectiveKind::AllToAll:
    seconds = algorithms.allToAll();
    break;
  case CollectiveKind::Exchange:
    seconds = algorithms.exchange();
    break;
  }
  return hardware.link.latency + seconds;
}

} // namespace mlir::strew
