#ifndef STREW_CONVERSION_CPU_BUNDLES_H
#define STREW_CONVERSION_CPU_BUNDLES_H

#include "conversion/ir/Ops.h"

#include <vector>

namespace mlir::strew {

struct BundledKernel {
  host::KernelOp kernel;
  /// Its iterations, if it is pointwise with static sizes. Otherwise 0, and it is alone.
  int64_t size = 0;
  /// Those of one step of its outermost loop.
  int64_t row = 1;
};

/// Kernels that do the same to different tensors, and may all run at once in the place of the last.
using Bundle = SmallVector<BundledKernel, 1>;

/// Puts each of `kernels`, which are in the program's order, into one bundle.
std::vector<Bundle> findBundles(ArrayRef<host::KernelOp> kernels);

} // namespace mlir::strew

#endif // STREW_CONVERSION_CPU_BUNDLES_H
