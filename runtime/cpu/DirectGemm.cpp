#include "runtime/cpu/DirectGemm.h"

#include "runtime/cpu/EpiloguePass.h"
#include "runtime/cpu/Sealed.h"
#include "runtime/cpu/StreamedGemm.h"
#include "runtime/cpu/Team.h"

#include <oneapi/dnnl/dnnl.hpp>

#include <array>
#include <limits>
#include <map>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

namespace strew::runtime::cpu {
namespace {

using DataType = dnnl::memory::data_type;
using Description = dnnl::memory::desc;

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

/// Gives nothing unless the matrix is row-major or column-major, with any leading dimension.
std::optional<Description> describe(const Matrix &matrix, int64_t rows, int64_t columns) {
  const int64_t extent = (rows - 1) * matrix.rowStride + (columns - 1) * matrix.columnStride;
  // Some of the primitive's kernels hold offsets in 32 bits.
  if (extent * matrix.type.bytes() > std::numeric_limits<int32_t>::max())
    return std::nullopt;
  const DataType type = dataTypeOf(matrix.type);
  if ((columns == 1 || matrix.columnStride == 1) && (rows == 1 || matrix.rowStride >= columns))
    return {{{rows, columns}, type, {rows == 1 ? columns : matrix.rowStride, 1}}};
  if (rows > 1 && matrix.rowStride == 1 && matrix.columnStride >= rows)
    return {{{rows, columns}, type, {1, matrix.columnStride}}};
  return std::nullopt;
}

/// Where strew's kernels are more than 5% faster. With few rows they read the rhs where it lies,
/// and oneDNN copies it first, unless it has AVX-512 and the rhs is row-major or of 16 bits.
bool isFasterInTiles(const Gemm &gemm) {
  const bool hasAvx512 = (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) &
                          dnnl_cpu_isa_avx512_core) == dnnl_cpu_isa_avx512_core;
  const bool isRowMajor = gemm.rhs.columnStride == 1;
  return streamedColumns(gemm) > 0 && (!hasAvx512 || (gemm.rhs.type == abi::kF32 && !isRowMajor));
}

using Key = std::array<int64_t, 19>;

Key keyOf(const Gemm &gemm, bool isPacked) {
  const auto &[bias, addend, activation, factor] = gemm.epilogue;
  auto strideOf = [](const Matrix &matrix) { return matrix.data ? matrix.rowStride : -1; };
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
          teamSize(),
          isPacked,
          strideOf(bias),
          strideOf(addend),
          addend.data == gemm.result.data,
          static_cast<int64_t>(activation),
          strideOf(factor)};
}

struct Primitive {
  struct Operand {
    int role = 0;
    dnnl::memory memory;
    std::byte *(*find)(const Gemm &) = nullptr;
  };

  dnnl::matmul matmul;
  std::vector<Operand> operands;
  size_t scratchBytes = 0;
  dnnl::memory scratch;
};

/// The operands and the steps after the sums, as oneDNN is told of them.
class PrimitiveBuilder {
public:
  PrimitiveBuilder(const dnnl::engine &engine, const Gemm &gemm) : engine(engine), gemm(gemm) {}

  std::optional<Primitive> build(bool isPacked) && {
    const Description lhs = add(DNNL_ARG_SRC, describe(gemm.lhs, gemm.m, gemm.k),
                                [](const Gemm &each) { return each.lhs.data; });
    const std::optional<Description> plain = describe(gemm.rhs, gemm.k, gemm.n);
    const Description rhs = add(
        DNNL_ARG_WEIGHTS, plain && isPacked ? packedLayout(gemm.rhs.type, gemm.k, gemm.n) : plain,
        [](const Gemm &each) { return each.rhs.data; });
    const Description result = add(DNNL_ARG_DST, describe(gemm.result, gemm.m, gemm.n),
                                   [](const Gemm &each) { return each.result.data; });
    const Description bias = gemm.epilogue.bias.data
                                 ? add(DNNL_ARG_BIAS, describe(gemm.epilogue.bias, 1, gemm.n),
                                       [](const Gemm &each) { return each.epilogue.bias.data; })
                                 : Description();
    dnnl::primitive_attr attributes;
    attributes.set_post_ops(listSteps());
    attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    if (!isDescribed)
      return std::nullopt;
    const dnnl::matmul::primitive_desc chosen(engine, lhs, rhs, bias, result, attributes,
                                              /*allow_empty=*/true);
    if (!chosen || std::string_view(chosen.impl_info_str()).starts_with("ref"))
      return std::nullopt;
    return Primitive{dnnl::matmul(chosen),
                     std::move(operands),
                     chosen.scratchpad_desc().get_size(),
                     {chosen.scratchpad_desc(), engine, nullptr}};
  }

private:
  Description add(int role, const std::optional<Description> &layout,
                  std::byte *(*find)(const Gemm &)) {
    isDescribed &= layout.has_value();
    if (layout)
      operands.push_back({role, {*layout, engine, nullptr}, find});
    return layout.value_or(Description());
  }

  dnnl::post_ops listSteps() {
    using enum dnnl::algorithm;
    const auto &[bias, addend, activation, factor] = gemm.epilogue;
    dnnl::post_ops steps;
    auto combine = [&](dnnl::algorithm how, const Matrix &other, std::byte *(*find)(const Gemm &)) {
      const Description layout = add(DNNL_ARG_ATTR_MULTIPLE_POST_OP(steps.len()) | DNNL_ARG_SRC_1,
                                     describe(other, gemm.m, gemm.n), find);
      if (isDescribed)
        steps.append_binary(how, layout);
    };
    if (gemm.accumulates || addend.data == gemm.result.data)
      steps.append_sum();
    else if (addend.data)
      combine(binary_add, addend, [](const Gemm &each) { return each.epilogue.addend.data; });
    if (activation != abi::Activation::None)
      steps.append_eltwise(Eltwise(activation).algorithm, Eltwise(activation).alpha, 0);
    if (factor.data)
      combine(binary_mul, factor, [](const Gemm &each) { return each.epilogue.factor.data; });
    return steps;
  }

  const dnnl::engine &engine;
  const Gemm &gemm;
  std::vector<Primitive::Operand> operands;
  bool isDescribed = true;
};

} // namespace

struct DirectGemm::State {
  const Primitive *find(const Gemm &gemm, bool isPacked);
  void run(const Primitive &primitive, const Gemm &gemm);

  struct alignas(64) CacheLine {
    std::array<std::byte, 64> bytes;
  };

  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream{engine};
  std::map<Key, std::optional<Primitive>> primitives;
  std::vector<CacheLine> scratch;
  std::vector<dnnl_exec_arg_t> arguments;
};

const Primitive *DirectGemm::State::find(const Gemm &gemm, bool isPacked) {
  const Key key = keyOf(gemm, isPacked);
  auto known = primitives.find(key);
  if (known == primitives.end()) {
    if (primitives.size() == kMostPrimitives)
      primitives.clear();
    known = primitives.emplace(key, PrimitiveBuilder(engine, gemm).build(isPacked)).first;
  }
  const std::optional<Primitive> &primitive = known->second;
  return primitive ? &*primitive : nullptr;
}

void DirectGemm::State::run(const Primitive &primitive, const Gemm &gemm) {
  arguments.clear();
  for (const auto &[role, memory, find] : primitive.operands) {
    memory.set_data_handle(find(gemm));
    arguments.push_back({role, memory.get()});
  }
  if (primitive.scratchBytes > 0) {
    if (scratch.size() * sizeof(CacheLine) < primitive.scratchBytes)
      scratch = std::vector<CacheLine>(primitive.scratchBytes / sizeof(CacheLine) + 1);
    primitive.scratch.set_data_handle(scratch.data());
    arguments.push_back({DNNL_ARG_SCRATCHPAD, primitive.scratch.get()});
  }
  dnnl::error::wrap_c_api(dnnl_primitive_execute(primitive.matmul.get(), stream.get(),
                                                 static_cast<int>(arguments.size()),
                                                 arguments.data()),
                          "oneDNN's matmul failed");
}

DirectGemm::DirectGemm() = default;
DirectGemm::~DirectGemm() = default;

DirectGemm::State &DirectGemm::ready() {
  if (!state)
    state = std::make_unique<State>();
  return *state;
}

bool DirectGemm::takesPacked(const Gemm &gemm) { return ready().find(gemm, /*isPacked=*/true); }

bool DirectGemm::tryToRun(const Gemm &gemm, bool isPacked) {
  if (dataTypeOf(gemm.lhs.type) == DataType::undef || (!isPacked && isFasterInTiles(gemm)))
    return false;
  const Primitive *primitive = ready().find(gemm, isPacked);
  if (primitive)
    state->run(*primitive, gemm);
  return primitive;
}

} // namespace strew::runtime::cpu
