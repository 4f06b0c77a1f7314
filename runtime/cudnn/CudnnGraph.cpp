#include "runtime/cudnn/CudnnGraph.h"

#include "runtime/Errors.h"
#include "runtime/descriptor/Routines.h"

#include <cudnn_frontend.h>

#include <algorithm>
#include <unordered_map>
#include <utility>

namespace strew::runtime {
namespace {

namespace fe = cudnn_frontend;
namespace routines = abi::routines;
using Operand = RoutineCall::Operand;
using Tensor = std::shared_ptr<fe::graph::Tensor_attributes>;

fe::DataType_t frontEndTypeOf(abi::ElementType type) {
  using enum fe::DataType_t;
  for (auto [ours, theirs] :
       {std::pair(abi::kF16, HALF), {abi::kBF16, BFLOAT16}, {abi::kF32, FLOAT}, {abi::kI32, INT32}})
    if (ours == type)
      return theirs;
  return NOT_SET;
}

absl::Status declinedIf(fe::error_t error) {
  return error.is_good() ? absl::OkStatus()
                         : absl::UnimplementedError("cuDNN says: " + error.get_message());
}

/// The stride of a dimension of size 1 means nothing to strew, but cuDNN checks it.
Operand withFullStrides(Operand operand) {
  int64_t extent = 1;
  for (size_t dim = operand.sizes.size(); dim-- > 0;) {
    if (operand.sizes[dim] == 1)
      operand.strides[dim] = extent;
    extent = std::max(extent, operand.sizes[dim] * operand.strides[dim]);
  }
  return operand;
}

/// cuDNN lists the channels second, and wants at least two dimensions of positions.
Operand asImage(Operand operand) {
  for (Shape *numbers : {&operand.sizes, &operand.strides})
    if (numbers->size() == 3)
      numbers->insert(numbers->begin() + 1, 1);
  operand = withFullStrides(operand);
  for (Shape *numbers : {&operand.sizes, &operand.strides})
    std::rotate(numbers->begin() + 1, numbers->end() - 1, numbers->end());
  return operand;
}

} // namespace

class CudnnGraph::Builder {
public:
  /// A negative `smVersion` stands for the current GPU's.
  Builder(RoutineCall described, int32_t smVersion) : call(std::move(described)) {
    graph.set_sm_version(smVersion).set_io_data_type(frontEndTypeOf(call.operands.front().type));
    graph.set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    if (call.name == routines::kAttention)
      addAttention();
    else if (call.name == routines::kAttentionGradient)
      addAttentionGradient();
    else if (call.name == routines::kGroupedProduct)
      addGroupedProduct();
    else
      addConvolution();
  }

  /// Without a handle, for the device that the graph has been told of.
  absl::Status findEngines(cudnnHandle_t handle) {
    STREW_RETURN_IF_ERROR(declinedIf(graph.validate()));
    STREW_RETURN_IF_ERROR(
        declinedIf(handle ? graph.build_operation_graph(handle) : graph.build_operation_graph()));
    STREW_RETURN_IF_ERROR(
        declinedIf(graph.create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK})));
    graph.deselect_numeric_notes(unwanted);
    return declinedIf(graph.check_support());
  }

  fe::graph::Graph graph;
  /// By the tensors' ids, which are the operands' positions plus 1.
  std::unordered_map<int64_t, void *> addresses;

private:
  void describe(fe::graph::Tensor_attributes &tensor, const Operand &operand) {
    const auto id = static_cast<int64_t>(operand.position) + 1;
    tensor.set_name(operand.name)
        .set_uid(id)
        .set_data_type(frontEndTypeOf(operand.type))
        .set_dim({operand.sizes.begin(), operand.sizes.end()})
        .set_stride({operand.strides.begin(), operand.strides.end()});
    addresses[id] = nullptr;
  }

  Tensor source(const Operand &operand) {
    fe::graph::Tensor_attributes tensor;
    describe(tensor, operand);
    return graph.tensor(tensor);
  }

  void target(const Tensor &tensor, const Operand &operand) {
    describe(tensor->set_output(true), operand);
  }
  Tensor source(const char *name) { return source(withFullStrides(call[name])); }
  void target(const Tensor &tensor, const char *name) {
    target(tensor, withFullStrides(call[name]));
  }

  template <typename Attributes>
  Attributes attentionAttributes() {
    Attributes attributes;
    attributes.set_attn_scale(static_cast<float>(call.real("scale")));
    if (call.find("bias"))
      attributes.set_bias(source("bias"));
    if (call.find("key_lengths"))
      attributes.set_padding_mask(true)
          .set_seq_len_q(source("query_lengths"))
          .set_seq_len_kv(source("key_lengths"));
    if (call.has("causal"))
      attributes.set_diagonal_band_right_bound(0).set_diagonal_alignment(
          call.has("from_end") ? fe::DiagonalAlignment_t::BOTTOM_RIGHT
                               : fe::DiagonalAlignment_t::TOP_LEFT);
    if (call.has("window") && call.number("window") < call["k"].sizes[2])
      attributes.set_diagonal_band_left_bound(static_cast<int>(call.number("window")));
    return attributes;
  }

  void addAttention() {
    const bool givesLogSumExp = call.find("log_sum_exp");
    auto [output, logSumExp] = graph.sdpa(
        source("q"), source("k"), source("v"),
        attentionAttributes<fe::graph::SDPA_attributes>().set_generate_stats(givesLogSumExp));
    target(output, "o");
    if (givesLogSumExp)
      target(logSumExp, "log_sum_exp");
  }

  // The deterministic form would store an array of queries by keys.
  void addAttentionGradient() {
    auto [query, key, value] = graph.sdpa_backward(
        source("q"), source("k"), source("v"), source("o"), source("do"), source("log_sum_exp"),
        attentionAttributes<fe::graph::SDPA_backward_attributes>());
    target(query, "dq");
    target(key, "dk");
    target(value, "dv");
  }

  void addGroupedProduct() {
    auto asRows = [&](const char *name) {
      Operand operand = call[name];
      operand.sizes.insert(operand.sizes.begin(), 1);
      operand.strides.insert(operand.strides.begin(), 1);
      return withFullStrides(operand);
    };
    Operand weights = withFullStrides(call["rhs"]), starts = call["starts"];
    std::swap(weights.sizes[1], weights.sizes[2]);
    std::swap(weights.strides[1], weights.strides[2]);
    starts.sizes = {starts.sizes[0], 1, 1};
    starts.strides = {1, 1, 1};
    target(
        graph.moe_grouped_matmul(
            source(asRows("lhs")), source(weights), source(starts), nullptr, nullptr,
            fe::graph::Moe_grouped_matmul_attributes().set_mode(fe::MoeGroupedMatmulMode_t::NONE)),
        asRows("y"));
  }

  template <typename Attributes>
  Attributes convolutionAttributes() const {
    auto option = [&](const char *name, int64_t neutral) {
      const Shape given = call.numbers(name);
      std::vector<int64_t> numbers(given.size() == 1 ? 1 : 0, neutral);
      numbers.insert(numbers.end(), given.begin(), given.end());
      return numbers;
    };
    return Attributes()
        .set_padding(option("padding", 0))
        .set_stride(option("strides", 1))
        .set_dilation(option("dilations", 1));
  }

  // The groups follow from the filter's channels.
  void addConvolution() {
    using enum fe::NumericalNote_t;
    const Operand x = asImage(call["x"]), w = asImage(call["w"]), y = asImage(call["y"]);
    if (call.name == routines::kConvolution)
      target(graph.conv_fprop(source(x), source(w),
                              convolutionAttributes<fe::graph::Conv_fprop_attributes>()),
             y);
    else if (call.name == routines::kConvolutionImageGradient)
      target(graph.conv_dgrad(source(y), source(w),
                              convolutionAttributes<fe::graph::Conv_dgrad_attributes>()),
             x);
    else
      target(graph.conv_wgrad(source(y), source(x),
                              convolutionAttributes<fe::graph::Conv_wgrad_attributes>()),
             w);
    unwanted = {NONDETERMINISTIC, DOWN_CONVERT_INPUTS, REDUCED_PRECISION_REDUCTION};
    if (x.type == abi::kF32 && !call.has("tf32"))
      unwanted.push_back(TENSOR_CORE);
  }

  const RoutineCall call;
  std::vector<fe::NumericalNote_t> unwanted;
};

CudnnGraph::CudnnGraph(const RoutineCall &call) : builder(std::make_unique<Builder>(call, -1)) {}
CudnnGraph::~CudnnGraph() = default;

absl::Status CudnnGraph::checkSupport(const RoutineCall &call, std::string_view properties) {
  auto device = std::make_shared<fe::DeviceProperties>();
  STREW_RETURN_IF_ERROR(declinedIf(device->deserialize({properties.begin(), properties.end()})));
  Builder described(call, nlohmann::json::parse(properties).at("deviceVer").get<int32_t>() / 10);
  described.graph.set_device_properties(device);
  return described.findEngines(nullptr);
}

absl::Status CudnnGraph::build(cudnnHandle_t handle, int64_t workspaceBytes) {
  builder->graph.deselect_workspace_greater_than(workspaceBytes);
  STREW_RETURN_IF_ERROR(builder->findEngines(handle));
  STREW_RETURN_IF_ERROR(declinedIf(builder->graph.build_plans()));
  // The front end adds some of its own to the engine's.
  int64_t needed = 0;
  STREW_RETURN_IF_ERROR(declinedIf(builder->graph.get_workspace_size(needed)));
  return needed <= workspaceBytes ? absl::OkStatus()
                                  : absl::UnimplementedError(absl::StrCat(
                                        "cuDNN wants a workspace of ", needed, " bytes"));
}

absl::Status CudnnGraph::execute(cudnnHandle_t handle, const abi::Buffer *buffers,
                                 void *workspace) {
  for (auto &[id, address] : builder->addresses)
    address = buffers[id - 1].data;
  // The front end adds its own tensors to the map that it gets.
  std::unordered_map<int64_t, void *> addresses = builder->addresses;
  fe::error_t error = builder->graph.execute(handle, addresses, workspace);
  return error.is_good() ? absl::OkStatus()
                         : absl::InternalError("cuDNN failed: " + error.get_message());
}

} // namespace strew::runtime
