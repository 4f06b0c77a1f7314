#ifndef STREW_CONVERSION_GPU_FOOTPRINT_H
#define STREW_CONVERSION_GPU_FOOTPRINT_H

#include "conversion/host/Ops.h"

#include <cstdint>

namespace mlir::strew::cuda {

/// The `allocated_bytes` that the runtime will count for an entry whose memory is planned, with
/// dynamic sizes taken as the report takes them.
int64_t footprintOf(host::EntryOp entry);

} // namespace mlir::strew::cuda

#endif // STREW_CONVERSION_GPU_FOOTPRINT_H
