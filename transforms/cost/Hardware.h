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

  /// `cpu`, `h100`, `a100`, or the path of a JSON profile.
  static llvm::Expected<Hardware> load(StringRef name);

  double flopsFor(Type element) const;
  /// The slowest link among `axes`.
  Link linkOver(const ::strew::Mesh &mesh, const ::strew::Axes &axes) const;
};

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_COST_HARDWARE_H
