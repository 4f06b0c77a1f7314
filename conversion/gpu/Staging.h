#ifndef STREW_CONVERSION_GPU_STAGING_H
#define STREW_CONVERSION_GPU_STAGING_H

#include "conversion/ir/Ops.h"

#include <cstdint>

namespace mlir::strew::cuda {

/// An entry's `footprintOf`, and the staging buffer that the runtime will make for its collectives
/// on the rank that has the most to stage.
int64_t footprintWithStaging(host::EntryOp entry);

} // namespace mlir::strew::cuda

#endif // STREW_CONVERSION_GPU_STAGING_H
