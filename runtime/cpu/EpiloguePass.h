#ifndef STREW_RUNTIME_CPU_EPILOGUEPASS_H
#define STREW_RUNTIME_CPU_EPILOGUEPASS_H

#include "runtime/cpu/Gemm.h"

#include <oneapi/dnnl/dnnl.hpp>

#include <array>
#include <cstdint>
#include <map>

namespace strew::runtime::cpu {

/// As oneDNN names an activation other than `None`.
struct Eltwise {
  explicit Eltwise(abi::Activation activation);

  dnnl::algorithm algorithm;
  float alpha;
};

/// Applies an epilogue to sums that one of strew's kernels has stored. For one thread.
class EpiloguePass {
public:
  /// A row is taken in chunks, so that one primitive serves every size.
  static constexpr int64_t kChunk = 256;

  static int64_t countChunks(const Gemm &gemm);
  void run(const Gemm &gemm, int64_t beginChunk, int64_t endChunk);

private:
  struct Activator {
    Activator(abi::Activation activation, float *values);

    dnnl::engine engine{dnnl::engine::kind::cpu, 0};
    dnnl::stream stream{engine};
    dnnl::memory chunk;
    dnnl::eltwise_forward primitive;
  };

  void activate(abi::Activation activation);

  std::array<float, kChunk> values{};
  std::map<abi::Activation, Activator> activators;
};

} // namespace strew::runtime::cpu

#endif // STREW_RUNTIME_CPU_EPILOGUEPASS_H
