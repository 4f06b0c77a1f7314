#ifndef STREW_CONVERSION_GPU_STAGING_H
#define STREW_CONVERSION_GPU_STAGING_H

#include "conversion/ir/Ops.h"

#include <cstdint>

namespace mlir::strew::cuda {

/// The size of the staging buffer that the runtime will make for an entry's collectives, on the
/// rank that has the most to stage.
int64_t stagingBytesOf(host::EntryOp entry);

} // namespace mlir::strew::cuda

#endif // STREW_CONVERSION_GPU_STAGING_H
