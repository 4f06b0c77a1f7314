#ifndef STREW_RUNTIME_CPU_MULTIPLIER_H
#define STREW_RUNTIME_CPU_MULTIPLIER_H

#include "runtime/Abi.h"
#include "runtime/cpu/DirectGemm.h"
#include "runtime/cpu/EpiloguePass.h"
#include "runtime/cpu/Sealed.h"
#include "runtime/cpu/TiledGemm.h"

#include "absl/status/status.h"

#include <cstdint>
#include <vector>

namespace strew::runtime::cpu {

struct Batch;

/// The matrix products of one rank.
class Multiplier {
public:
  Multiplier(int64_t workerCount, const PackableBuffers &packable)
      : workers(workerCount), packable(packable) {}

  /// Serves `abi::Services::product` for `worker`. Outside a parallel loop it uses the whole team.
  absl::Status multiply(const abi::Product &product, const abi::Buffer *buffers, int64_t worker);

private:
  struct Worker {
    DirectGemm direct;
    TiledGemm tiled;
    EpiloguePass pass;
  };

  /// Tells whether the rhs is packed now. If not, the operands are as they were given.
  bool packRhs(const Gemm &gemm, bool isAlone, int64_t worker);
  absl::Status multiplyBatch(Batch batch, int64_t worker);
  absl::Status multiplyOne(Gemm gemm, int64_t worker);

  std::vector<Worker> workers;
  const PackableBuffers &packable;
};

} // namespace strew::runtime::cpu

#endif // STREW_RUNTIME_CPU_MULTIPLIER_H
