#include "runtime/cpu/DirectGemm.h"

#include "runtime/cpu/StreamedGemm.h"
#include "runtime/cpu/Team.h"

#include <oneapi/dnnl/dnnl.hpp>

#include <array>
#include <limits>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

namespace strew::runtime::cpu {
namespace {

using DataType = dnnl::memory::data_type;

/// Sizes that keep changing must not keep a primitive each.
constexpr size_t kMostPrimitives = 1024;

/// oneDNN has no products of f64.
DataType dataTypeOf(abi::ElementType type) {
  if (type == abi::kF32)
    return DataType::f32;
  if (type == abi::kBF16)
    return DataType::bf16;
  return type == abi::kF16 ? DataType::f16 : DataType::undef;
}

/// A matrix as BLAS sees it.
struct Layout {
  bool isTransposed = false;
  int64_t leading = 0;
};

/// Gives nothing unless the matrix is row-major or column-major, with any leading dimension.
std::optional<Layout> layoutOf(const Matrix &matrix, int64_t rows, int64_t columns) {
  if ((columns == 1 || matrix.columnStride == 1) && (rows == 1 || matrix.rowStride >= columns))
    return Layout{false, rows == 1 ? columns : matrix.rowStride};
  if (rows > 1 && matrix.rowStride == 1 && matrix.columnStride >= rows)
    return Layout{true, matrix.columnStride};
  return std::nullopt;
}

std::optional<dnnl::memory::desc> describe(const Matrix &matrix, int64_t rows, int64_t columns) {
  const std::optional<Layout> layout = layoutOf(matrix, rows, columns);
  const int64_t extent = (rows - 1) * matrix.rowStride + (columns - 1) * matrix.columnStride;
  // Some of the primitive's kernels hold offsets in 32 bits.
  if (!layout || extent * matrix.type.bytes() > std::numeric_limits<int32_t>::max())
    return std::nullopt;
  using Strides = dnnl::memory::dims;
  return {{{rows, columns},
           dataTypeOf(matrix.type),
           layout->isTransposed ? Strides{1, layout->leading} : Strides{layout->leading, 1}}};
}

enum class Route : uint8_t { Sgemm, Primitive, Tiles };

/// The matmul primitive is tuned for AVX-512. Without that, oneDNN's sgemm is fastest on smallish
/// products, which it reads unpacked, unless the rhs's rows all fall in the same few cache sets.
/// For larger ones it allocates on every call, and waits for the memory that tiles fetch ahead.
/// With a few rows it waits too, except in its routine for just one.
Route routeOf(const Gemm &gemm) {
  constexpr int64_t kConflictingStride = 512;
  constexpr int64_t kPackedFrom = 264;
  constexpr int64_t kLargeRhs = 1 << 17;
  const bool isTuned = (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) &
                        dnnl_cpu_isa_avx512_core) == dnnl_cpu_isa_avx512_core;
  const bool isGemv = gemm.m == 1 && gemm.rhs.type == abi::kF32 && gemm.rhs.columnStride == 1;
  if (!isTuned && !isGemv && streamedColumns(gemm) > 0)
    return Route::Tiles;
  if (isTuned || gemm.lhs.type != abi::kF32)
    return Route::Primitive;
  const bool isDeep = gemm.k >= 128;
  if (gemm.m * gemm.n >= kPackedFrom * (gemm.m + gemm.n))
    return isDeep ? Route::Tiles : Route::Sgemm;
  if (gemm.m > 8 && gemm.rhs.rowStride % kConflictingStride == 0)
    return isDeep ? Route::Tiles : Route::Primitive;
  const bool streamsRhs =
      gemm.rhs.columnStride == 1 && gemm.n >= 256 && gemm.n * gemm.k >= kLargeRhs;
  return isDeep && streamsRhs && gemm.m >= 32 ? Route::Tiles : Route::Sgemm;
}

bool trySgemm(const Gemm &gemm) {
  const auto lhs = layoutOf(gemm.lhs, gemm.m, gemm.k);
  const auto rhs = layoutOf(gemm.rhs, gemm.k, gemm.n);
  const auto result = layoutOf(gemm.result, gemm.m, gemm.n);
  if (!lhs || !rhs || !result || result->isTransposed)
    return false;
  auto floats = [](const Matrix &matrix) { return reinterpret_cast<float *>(matrix.data); };
  dnnl::error::wrap_c_api(dnnl_sgemm(lhs->isTransposed ? 'T' : 'N', rhs->isTransposed ? 'T' : 'N',
                                     gemm.m, gemm.n, gemm.k, 1, floats(gemm.lhs), lhs->leading,
                                     floats(gemm.rhs), rhs->leading, gemm.accumulates ? 1 : 0,
                                     floats(gemm.result), result->leading),
                          "oneDNN's sgemm failed");
  return true;
}

dnnl::primitive_attr attributesOf(const Gemm &gemm) {
  dnnl::post_ops steps;
  if (gemm.accumulates)
    steps.append_sum();
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(steps);
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

using Key = std::array<int64_t, 13>;

Key keyOf(const Gemm &gemm) {
  return {gemm.m,
          gemm.n,
          gemm.k,
          gemm.lhs.rowStride,
          gemm.lhs.columnStride,
          gemm.rhs.rowStride,
          gemm.rhs.columnStride,
          gemm.result.rowStride,
          gemm.result.columnStride,
          static_cast<int64_t>(dataTypeOf(gemm.lhs.type)),
          static_cast<int64_t>(dataTypeOf(gemm.result.type)),
          gemm.accumulates,
          teamSize()};
}

struct Primitive {
  dnnl::matmul matmul;
  size_t scratchBytes = 0;
  /// The lhs, rhs, result and scratch.
  std::array<dnnl::memory, 4> memories;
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
  std::map<Key, std::optional<Primitive>> primitives;
  std::vector<CacheLine> scratch;
};

std::optional<Primitive> DirectGemm::State::make(const Gemm &gemm) const {
  const auto lhs = describe(gemm.lhs, gemm.m, gemm.k);
  const auto rhs = describe(gemm.rhs, gemm.k, gemm.n);
  const auto result = describe(gemm.result, gemm.m, gemm.n);
  if (!lhs || !rhs || !result)
    return std::nullopt;

  const dnnl::matmul::primitive_desc chosen(engine, *lhs, *rhs, *result, attributesOf(gemm),
                                            /*allow_empty=*/true);
  if (!chosen || std::string_view(chosen.impl_info_str()).starts_with("ref"))
    return std::nullopt;
  auto unbound = [&](const dnnl::memory::desc &desc) {
    return dnnl::memory(desc, engine, nullptr);
  };
  return Primitive{
      dnnl::matmul(chosen),
      chosen.scratchpad_desc().get_size(),
      {unbound(*lhs), unbound(*rhs), unbound(*result), unbound(chosen.scratchpad_desc())}};
}

void DirectGemm::State::run(const Primitive &primitive, const Gemm &gemm) {
  if (scratch.size() * sizeof(CacheLine) < primitive.scratchBytes)
    scratch = std::vector<CacheLine>(primitive.scratchBytes / sizeof(CacheLine) + 1);
  void *room = primitive.scratchBytes > 0 ? scratch.data() : nullptr;
  const std::array<std::pair<int, void *>, 4> operands{{{DNNL_ARG_SRC, gemm.lhs.data},
                                                        {DNNL_ARG_WEIGHTS, gemm.rhs.data},
                                                        {DNNL_ARG_DST, gemm.result.data},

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
  if (dataTypeOf(gemm.lhs.type) == DataType::undef)
    return false;
  if (const Route route = routeOf(gemm); route != Route::Primitive)
    return route == Route::Sgemm && trySgemm(gemm);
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
