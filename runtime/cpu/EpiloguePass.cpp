#include "runtime/cpu/EpiloguePass.h"

#include "runtime/cpu/Packing.h"
#include "runtime/cpu/Team.h"

#include <algorithm>
#include <functional>

namespace strew::runtime::cpu {

Eltwise::Eltwise(abi::Activation activation)
    : algorithm(activation == abi::Activation::Relu   ? dnnl::algorithm::eltwise_relu
                : activation == abi::Activation::Gelu ? dnnl::algorithm::eltwise_gelu_tanh
                                                      : dnnl::algorithm::eltwise_swish),
      alpha(activation == abi::Activation::Silu ? 1 : 0) {}

EpiloguePass::Activator::Activator(abi::Activation activation, float *values) {
  const dnnl::memory::desc layout({kChunk}, dnnl::memory::data_type::f32,
                                  dnnl::memory::format_tag::a);
  const auto [algorithm, alpha] = Eltwise(activation);
  chunk = {layout, engine, values};
  primitive = dnnl::eltwise_forward(
      {engine, dnnl::prop_kind::forward_inference, algorithm, layout, layout, alpha});
}

void EpiloguePass::activate(abi::Activation activation) {
  const Activator &own =
      activators.try_emplace(activation, activation, values.data()).first->second;
  own.primitive.execute(own.stream, {{DNNL_ARG_SRC, own.chunk}, {DNNL_ARG_DST, own.chunk}});
}

int64_t EpiloguePass::countChunks(const Gemm &gemm) { return gemm.m * countOf(gemm.n, kChunk); }

void EpiloguePass::run(const Gemm &gemm, int64_t beginChunk, int64_t endChunk) {
  const TeamSize alone(1);
  const auto &[bias, addend, activation, factor] = gemm.epilogue;
  const int64_t across = countOf(gemm.n, kChunk);
  for (int64_t chunk = beginChunk; chunk < endChunk; ++chunk) {
    const int64_t row = chunk / across, left = chunk % across * kChunk;
    const int64_t count = std::min(kChunk, gemm.n - left);
    auto combine = [&](const Matrix &other, int64_t otherRow, auto how) {
      if (!other.data)
        return;
      std::array<float, kChunk> others{};
      loadRow(other.type, other.at(otherRow, left), count, others.data());
      std::ranges::transform(values, others, values.begin(), how);
    };
    loadRow(gemm.result.type, gemm.result.at(row, left), count, values.data());
    combine(bias, 0, std::plus());
    combine(addend, row, std::plus());
    if (activation != abi::Activation::None)
      activate(activation);
    combine(factor, row, std::multiplies());
    storeRow(gemm.result.type, values.data(), count, gemm.result.at(row, left));
  }
}

} // namespace strew::runtime::cpu
