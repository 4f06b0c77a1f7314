#ifndef STREW_CONVERSION_FUSE_HOSTOPTIONS_H
#define STREW_CONVERSION_FUSE_HOSTOPTIONS_H

#include "mlir/IR/Types.h"

#include <cstdint>

namespace mlir::strew {

/// What a target asks of its host program.
struct HostOptions {
  /// Whether BLAS takes a product of these elements. The others become kernels.
  bool (*isBlasType)(Type operands, Type result) = nullptr;
  /// Makes the sources and target of every collective dense and row-major.
  bool denseCollectives = false;
  /// A pointwise op with several consumers is computed in each if that repeats at most this much
  /// work. An addition costs 1, a division 4 and an exponential 16.
  int64_t recomputeBudget = 8;
  /// Leaves a scatter as one stage, for which `getAddresses` gives the positions.
  bool keepsScatters = false;
};

} // namespace mlir::strew

#endif // STREW_CONVERSION_FUSE_HOSTOPTIONS_H
