// Products with so few rows, as in decoding, that packing the rhs would take longer than using it.
// The rhs is read where it lies, once and in order.

#ifndef STREW_RUNTIME_CPU_STREAMEDGEMM_H
#define STREW_RUNTIME_CPU_STREAMEDGEMM_H

#include "runtime/cpu/Gemm.h"

#include <cstdint>

namespace strew::runtime::cpu {

/// How many of the first columns are best computed so. The rest make less than a cache line of
/// sums.
int64_t streamedColumns(const Gemm &gemm);

/// The floats of `room` that `addStreamed` needs.
int64_t streamingRoom(const Gemm &gemm);

/// Adds the product of the lhs and the rhs to row-major `sums`. All columns must be streamed ones.
void addStreamed(const Gemm &gemm, float *sums, int64_t sumsStride, float *room);

} // namespace strew::runtime::cpu

#endif // STREW_RUNTIME_CPU_STREAMEDGEMM_H
