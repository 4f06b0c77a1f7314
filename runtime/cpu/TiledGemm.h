#ifndef STREW_RUNTIME_CPU_TILEDGEMM_H
#define STREW_RUNTIME_CPU_TILEDGEMM_H

#include "runtime/cpu/Gemm.h"

#include <cstddef>
#include <cstdint>
#include <vector>

namespace strew::runtime::cpu {

/// Products with any strides. Blocks are converted as they are packed, so the extra memory
/// is fixed. For one thread.
class TiledGemm {
public:
  /// How the result is cut for a team of threads.
  struct Tiling {
    Tiling(const Gemm &gemm, int64_t team);

    int64_t rows;
    int64_t columns;
    int64_t across;
    int64_t count;
  };

  /// Computes the tiles [begin, end) of the result.
  void run(const Gemm &gemm, const Tiling &tiling, int64_t begin, int64_t end);

private:
  std::vector<std::byte> scratch;
};

} // namespace strew::runtime::cpu

#endif // STREW_RUNTIME_CPU_TILEDGEMM_H
