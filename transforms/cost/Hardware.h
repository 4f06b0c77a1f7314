// The machine that the cost model prices plans for. All figures are per rank, in SI units.

#ifndef STREW_TRANSFORMS_COST_HARDWARE_H
#define STREW_TRANSFORMS_COST_HARDWARE_H

#include "layout/Mesh.h"

#include "mlir/IR/Types.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/Error.h"

#include <cstdint>

namespace mlir::strew {

struct Link {
  double bandwidth = 0;
  double latency = 0;
};

/// What shapes the time of a product and of attention on a GPU.
struct Chip {
  /// With none, a product takes the longer of its flops and its bytes.
  double multiprocessors = 0;
  /// From the cache to all multiprocessors together.
  double cacheBandwidth = 0;
  /// The share of its clock that the chip keeps at its power limit.
  double sustainedShare = 1;
  /// The share of the peak flops that fused attention reaches on long sequences.
  double attentionShare = 1;
};

struct Hardware {
  double flops = 0;
  double memoryBandwidth = 0;
  Link link;
  /// Groups that do not fit in a node of this many consecutive ranks use `network`. 0 is one node.
  int64_t nodeSize = 0;
  Link network;
  llvm::StringMap<Link> axisLinks;
  /// By the name of the operands' element type.
  llvm::StringMap<double> elementFlops;
  /// A GPU runs collectives beside its kernels, and a CPU rank one after the other.
  bool isGpu = false;
  /// What the least kernel takes.
  double launchLatency = 0;
  /// Simple steps of arithmetic on single elements a second, in kernels. 0 is no limit.
  double kernelRate = 0;
  /// What a rank has, in bytes. 0 is unknown.
  double memory = 0;
  Chip chip;
  /// From one rank of a ring to the next. With none, a collective is one latency and its bytes.
  double hopLatency = 0;
  /// Whether a node's switch can add, as NVLink's does from the H100 on.
  bool switchReduces = false;

  /// A built-in profile's name, such as `cpu` or `h100`, or the path of a JSON profile.
  static llvm::Expected<Hardware> load(StringRef name);

  double flopsFor(Type element) const;
  /// The slowest link among `axes`.
  Link linkOver(const ::strew::Mesh &mesh, const ::strew::Axes &axes) const;
};

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_COST_HARDWARE_H
