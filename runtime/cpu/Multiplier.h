#ifndef STREW_RUNTIME_CPU_MULTIPLIER_H
#define STREW_RUNTIME_CPU_MULTIPLIER_H

#include "runtime/Abi.h"
#include "runtime/cpu/DirectGemm.h"
#include "runtime/cpu/TiledGemm.h"

#include "absl/status/status.h"

#include <cstdint>
#include <vector>

namespace strew::runtime::cpu {

/// The matrix products of one rank.
class Multiplier {
public:
  explicit Multiplier(int64_t workerCount) : workers(workerCount) {}

  /// Serves `abi::Services::product` for `worker`. Outside a parallel loop it uses the whole team.
  absl::Status multiply(const abi::Product &product, const abi::Buffer *buffers, int64_t worker);

private:
  struct Worker {
    DirectGemm direct;
    TiledGemm tiled;
  };

  absl::Status multiplyOne(Gemm gemm, int64_t worker);

  std::vector<Worker> workers;
};

} // namespace strew::runtime::cpu

#endif // STREW_RUNTIME_CPU_MULTIPLIER_H
