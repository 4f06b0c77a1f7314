#include "runtime/cpu/DirectGemm.h"

#include "runtime/cpu/Team.h"

#include "absl/container/flat_hash_map.h"

#include <oneapi/dnnl/dnnl.hpp>

#include <array>
#include <bit>
#include <limits>
#include <optional>
#include <string_view>
#include <vector>

namespace strew::runtime::cpu {
namespace {

using Activation = abi::Product::Activation;
using DataType = dnnl::memory::data_type;

/// Sizes that keep changing must not keep a primitive each.
constexpr size_t kMostPrimitives = 1024;

/// oneDNN's integer products saturate, and it has no others for f64 or complex numbers.
DataType dataTypeOf(abi::ElementType type) {
  if (type == abi::kF32)
    return DataType::f32;
  if (type == abi::kBF16)
    return DataType::bf16;
  return type == abi::kF16 ? DataType::f16 : DataType::undef;
}

/// Gives nothing unless the matrix is row-major or column-major, with any leading dimension.
std::optional<dnnl::memory::desc> describe(const Matrix &matrix, int64_t rows, int64_t columns) {
  // Its kernels hold offsets in 32 bits.
  if (((rows - 1) * matrix.rowStride + (columns - 1) * matrix.columnStride) * matrix.type.bytes() >
      std::numeric_limits<int32_t>::max())
    return std::nullopt;
  const DataType type = dataTypeOf(matrix.type);
  if ((columns == 1 || matrix.columnStride == 1) && (rows == 1 || matrix.rowStride >= columns))
    return {{{rows, columns}, type, {rows == 1 ? columns : matrix.rowStride, 1}}};
  if (rows > 1 && matrix.rowStride == 1 && matrix.columnStride >= rows)
    return {{{rows, columns}, type, {1, matrix.columnStride}}};
  return std::nullopt;
}

dnnl::primitive_attr attributesOf(const abi::Product &product) {
  dnnl::post_ops steps;
  if (product.scale != 1)
    steps.append_eltwise(dnnl::algorithm::eltwise_linear, static_cast<float>(product.scale), 0);
  if (product.accumulates)
    steps.append_sum();
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(steps);
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

using Key = std::array<int64_t, 16>;

Key keyOf(const Gemm &gemm) {
  const abi::Product &product = *gemm.product;
  return {gemm.m,
          gemm.n,
          gemm.k,
          gemm.lhs.rowStride,
          gemm.lhs.columnStride,
          gemm.rhs.rowStride,
          gemm.rhs.columnStride,
          gemm.result.rowStride,
          gemm.result.columnStride,
          gemm.bias.rowStride,
          gemm.bias.columnStride,
          static_cast<int64_t>(dataTypeOf(gemm.lhs.type)),
          static_cast<int64_t>(dataTypeOf(gemm.result.type)),
          product.accumulates * 2 + product.hasBias,
          std::bit_cast<int64_t>(product.scale),
          teamSize()};
}

struct Primitive {
  dnnl::matmul matmul;
  size_t scratchBytes = 0;
  /// The lhs, rhs, result, bias and scratch.
  std::array<dnnl::memory, 5> memories;
};

} // namespace

struct DirectGemm::State {
  std::optional<Primitive> make(const Gemm &gemm) const;
  void run(const Primitive &primitive, const Gemm &gemm);

  struct alignas(64) CacheLine {
    std::array<std::byte, 64> bytes;
  };

  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream{engine};
  absl::flat_hash_map<Key, std::optional<Primitive>> primitives;
  std::vector<CacheLine> scratch;
};

std::optional<Primitive> DirectGemm::State::make(const Gemm &gemm) const {
  const abi::Product &product = *gemm.product;
  const auto lhs = describe(gemm.lhs, gemm.m, gemm.k);
  const auto rhs = describe(gemm.rhs, gemm.k, gemm.n);
  const auto result = describe(gemm.result, gemm.m, gemm.n);
  // oneDNN adds its bias before the scale.
  const bool isPlainBias = product.scale == 1 && (gemm.m == 1 || gemm.bias.rowStride == 0);
  const auto bias = !product.hasBias ? dnnl::memory::desc()
                    : isPlainBias    ? describe(gemm.bias, 1, gemm.n)
                                     : std::nullopt;
  if (!lhs || !rhs || !result || !bias)
    return std::nullopt;

  const dnnl::matmul::primitive_desc chosen(engine, *lhs, *rhs, *bias, *result,
                                            attributesOf(product), /*allow_empty=*/true);
  if (!chosen || std::string_view(chosen.impl_info_str()).starts_with("ref"))
    return std::nullopt;
  auto unbound = [&](const dnnl::memory::desc &desc) {
    return dnnl::memory(desc, engine, nullptr);
  };
  return Primitive{dnnl::matmul(chosen),
                   chosen.scratchpad_desc().get_size(),
                   {unbound(*lhs), unbound(*rhs), unbound(*result), unbound(*bias),
                    unbound(chosen.scratchpad_desc())}};
}

void DirectGemm::State::run(const Primitive &primitive, const Gemm &gemm) {
  if (scratch.size() * sizeof(CacheLine) < primitive.scratchBytes)
    scratch = std::vector<CacheLine>(primitive.scratchBytes / sizeof(CacheLine) + 1);
  void *room = primitive.scratchBytes > 0 ? scratch.data() : nullptr;
  const std::array<std::pair<int, void *>, 5> operands{{{DNNL_ARG_SRC, gemm.lhs.data},
                                                        {DNNL_ARG_WEIGHTS, gemm.rhs.data},
                                                        {DNNL_ARG_DST, gemm.result.data},
                                                        {DNNL_ARG_BIAS, gemm.bias.data},
                                                        {DNNL_ARG_SCRATCHPAD, room}}};
  std::array<dnnl_exec_arg_t, operands.size()> arguments{};
  int count = 0;
  for (size_t index = 0; index < operands.size(); ++index) {
    if (const auto [role, data] = operands[index]; data) {
      primitive.memories[index].set_data_handle(data);
      arguments[count++] = {role, primitive.memories[index].get()};
    }
  }
  dnnl::error::wrap_c_api(
      dnnl_primitive_execute(primitive.matmul.get(), stream.get(), count, arguments.data()),
      "oneDNN's matmul failed");
}

DirectGemm::DirectGemm() = default;
DirectGemm::~DirectGemm() = default;

bool DirectGemm::tryToRun(const Gemm &gemm) {
  if (gemm.lhs.type != gemm.rhs.type || dataTypeOf(gemm.lhs.type) == DataType::undef ||
      (gemm.result.type != gemm.lhs.type && gemm.result.type != abi::kF32) ||
      gemm.product->activation != Activation::None)
    return false;
  if (!state)
    state = std::make_unique<State>();
  const Key key = keyOf(gemm);
  auto known = state->primitives.find(key);
  if (known == state->primitives.end()) {
    if (state->primitives.size() == kMostPrimitives)
      state->primitives.clear();
    known = state->primitives.emplace(key, state->make(gemm)).first;
  }
  if (known->second)
    state->run(*known->second, gemm);
  return known->second.has_value();
}

} // namespace strew::runtime::cpu
