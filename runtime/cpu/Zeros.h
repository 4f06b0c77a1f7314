#ifndef STREW_RUNTIME_CPU_ZEROS_H
#define STREW_RUNTIME_CPU_ZEROS_H

#include "runtime/cpu/Gemm.h"

#include <cstdint>

namespace strew::runtime::cpu {

/// The depth that is left without the last columns of the lhs that hold only zeros, as those of
/// masked attention do. They stay if they meet a NaN or an infinity, which must propagate.
int64_t depthWithoutZeros(const Gemm &gemm);

} // namespace strew::runtime::cpu

#endif // STREW_RUNTIME_CPU_ZEROS_H
