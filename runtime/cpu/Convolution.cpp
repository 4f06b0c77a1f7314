#include "runtime/cpu/Convolution.h"

#include "runtime/descriptor/Routines.h"

#include <dnnl.hpp>

#include <algorithm>
#include <functional>
#include <numeric>
#include <unordered_map>

namespace strew::runtime::cpu {
namespace {

namespace routines = abi::routines;
using Dims = dnnl::memory::dims;
using Description = dnnl::memory::desc;

constexpr auto kFloat = dnnl::memory::data_type::f32;

int64_t countElements(const RoutineCall::Operand &operand) {
  return std::reduce(operand.sizes.begin(), operand.sizes.end(), int64_t{1}, std::multiplies());
}

/// oneDNN lists the channels before the positions, and a filter's groups before all.
Description describeDense(const RoutineCall::Operand &operand, int64_t groups = 1) {
  Dims sizes(operand.sizes.begin(), operand.sizes.end()), strides(sizes.size());
  std::exclusive_scan(sizes.rbegin(), sizes.rend(), strides.rbegin(), int64_t{1},
                      std::multiplies());
  for (size_t dim = 0; dim < sizes.size(); ++dim)
    strides[dim] = sizes[dim] > 1 ? operand.strides[dim] : strides[dim];
  for (Dims *numbers : {&sizes, &strides})
    std::rotate(numbers->begin() + 1, numbers->end() - 1, numbers->end());
  if (groups > 1) {
    sizes[0] /= groups;
    strides.insert(strides.begin(), sizes[0] * strides[0]);
    sizes.insert(sizes.begin(), groups);
  }
  return {sizes, kFloat, strides};
}

/// A sum of no terms.
class EmptyConvolution final : public RoutinePlan {
public:
  explicit EmptyConvolution(const RoutineCall::Operand &target)
      : position(target.position), count(countElements(target)) {}

  absl::Status run(const abi::Buffer *buffers, void *) override {
    std::fill_n(static_cast<float *>(buffers[position].data), count, 0.0F);
    return absl::OkStatus();
  }

private:
  size_t position;
  int64_t count;
};

/// The images stay as they are. The filter is small, and is copied to or from the layout that
/// oneDNN's kernel wants.
class Convolution final : public RoutinePlan {
public:
  explicit Convolution(const RoutineCall &call)
      : givesFilter(call.name == routines::kConvolutionFilterGradient),
        positions{call["x"].position, call["w"].position, call["y"].position} {
    const Description x = describeDense(call["x"]), y = describeDense(call["y"]),
                      w = describeDense(call["w"], call.number("groups"));
    const Description anyFilter(w.get_dims(), kFloat, dnnl::memory::format_tag::any);
    auto option = [&](const char *name) {
      const Shape numbers = call.numbers(name);
      return Dims(numbers.begin(), numbers.end());
    };
    const Dims strides = option("strides"), padding = option("padding");
    Dims gaps = option("dilations");
    for (int64_t &gap : gaps)
      --gap;
    dnnl::primitive_attr exact;
    exact.set_fpmath_mode(dnnl::fpmath_mode::strict);
    exact.set_deterministic(true);
    const auto direct = dnnl::algorithm::convolution_direct;
    const dnnl::convolution_forward::primitive_desc forward(
        engine, dnnl::prop_kind::forward_training, direct, x, anyFilter, y, strides, gaps, padding,
        padding, exact);

    std::array<int, 3> roles{DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST};
    dnnl::primitive_desc chosen = forward;
    if (givesFilter) {
      roles = {DNNL_ARG_SRC, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_DST};
      chosen = dnnl::convolution_backward_weights::primitive_desc(
          engine, direct, x, anyFilter, y, strides, gaps, padding, padding, forward, exact);
    } else if (call.name == routines::kConvolutionImageGradient) {
      roles = {DNNL_ARG_DIFF_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_DST};
      chosen = dnnl::convolution_backward_data::primitive_desc(
          engine, direct, x, anyFilter, y, strides, gaps, padding, padding, forward, exact);
    }
    primitive = dnnl::primitive(chosen);
    given = {dnnl::memory(x, engine, nullptr), dnnl::memory(w, engine, nullptr),
             dnnl::memory(y, engine, nullptr)};
    packed = dnnl::memory(chosen.query_md(dnnl::query::exec_arg_md, roles[1]), engine, nullptr);
    copy = givesFilter ? dnnl::reorder(packed, given[1]) : dnnl::reorder(given[1], packed);
    arguments = {{roles[0], given[0]}, {roles[1], packed}, {roles[2], given[2]}};
  }

  absl::Status run(const abi::Buffer *buffers, void *) override {
    for (size_t operand = 0; operand < given.size(); ++operand)
      given[operand].set_data_handle(buffers[positions[operand]].data);
    // Only for this run, or a model would hold a second copy of every filter.
    const dnnl::memory room(packed.get_desc(), engine);
    packed.set_data_handle(room.get_data_handle());
    if (!givesFilter)
      copy.execute(stream, given[1], packed);
    primitive.execute(stream, arguments);
    if (givesFilter)
      copy.execute(stream, packed, given[1]);
    stream.wait();
    return absl::OkStatus();
  }

private:
  const bool givesFilter;
  /// Of x, w and y, as is `given`.
  const std::array<size_t, 3> positions;
  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream{engine};
  std::array<dnnl::memory, 3> given;
  dnnl::memory packed;
  dnnl::reorder copy;
  dnnl::primitive primitive;
  std::unordered_map<int, dnnl::memory> arguments;
};

} // namespace

PlannedRoutine planConvolution(const RoutineCall &call) {
  if (std::ranges::any_of(call.operands, [](const auto &each) { return countElements(each) == 0; }))
    return std::make_unique<EmptyConvolution>(call.operands.back());
  return std::make_unique<Convolution>(call);
}

} // namespace strew::runtime::cpu
