#ifndef STREW_RUNTIME_CPU_TILEDGEMM_H
#define STREW_RUNTIME_CPU_TILEDGEMM_H

#include "runtime/cpu/Gemm.h"

#include <cstddef>
#include <cstdint>
#include <vector>

namespace strew::runtime::cpu {

/// Products of any types and strides. Blocks are converted as they are packed, so the extra memory
/// is fixed. For one thread.
class TiledGemm {
public:
  static int64_t tileCount(const Gemm &gemm);
  /// Computes the tiles [begin, end) of the result.
  void run(const Gemm &gemm, int64_t begin, int64_t end);

private:
  std::vector<std::byte> scratch;
};

} // namespace strew::runtime::cpu

#endif // STREW_RUNTIME_CPU_TILEDGEMM_H
