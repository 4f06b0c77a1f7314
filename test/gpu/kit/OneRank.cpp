#include "test/gpu/kit/OneRank.h"

#include "runtime/Abi.h"
#include "runtime/api/Context.h"
#include "runtime/cuda/Handles.h"
#include "runtime/cuda/Status.h"
#include "runtime/descriptor/Descriptor.h"

#include <array>
#include <memory>
#include <numeric>

#define STREW_CHECK_API(call) STREW_RETURN_IF_ERROR(runtime::fromC(call))

namespace strew::kit {
namespace {

constexpr int64_t kCount = 1024;
constexpr int64_t kCollectives = 3;
using Numbers = std::array<float, kCount>;

STREW_DEFINE_HANDLE(Graph, cudaGraph_t, cudaGraphDestroy);
STREW_DEFINE_HANDLE(ExecutableGraph, cudaGraphExec_t, cudaGraphExecDestroy);

/// Each collective takes the last one's result.
abi::Status runStep(abi::Host *host, const int64_t *, const abi::Buffer *arguments,
                    const abi::Buffer *results, void *) {
  const abi::Services &services = *host->services;
  abi::Status status = services.recordEvent(host, 0, 0) || services.waitEvent(host, 0, 1);
  for (int64_t i = 0; i < kCollectives && status == 0; ++i)
    status = services.collective(host, i, nullptr, i ? &results[i - 1] : arguments, &results[i], 1);
  return status || services.recordEvent(host, 0, 1) || services.waitEvent(host, 0, 0);
}

abi::Status needNoWorkspace(abi::Host *, const int64_t *, int64_t *bytes) {
  *bytes = 0;
  return 0;
}

std::string describeStep() {
  using enum CollectiveKind;
  const Mesh mesh{{"x"}, {1}};
  const Shape shape{kCount};
  const Sharding partial{{Placement::partial(mesh.axis(0), Combiner::Sum)}};
  const Sharding shard{{Placement::shard(mesh.axis(0), 0)}};
  const abi::Tensor tensor{.type = abi::kF32, .localType = abi::kF32, .shape = shape};
  auto collective = [&](CollectiveKind kind, const Sharding &from, const Sharding &to) {
    return abi::Collective{Transfer::of(kind, {mesh.axis(0)}, from, to, shape), abi::kF32};
  };
  return abi::encode(
      {.target = abi::Target::Cuda,
       .mesh = mesh,
       .entries = {{"main", {tensor}, std::vector(kCollectives, tensor)}},
       .collectives = {collective(AllReduce, partial, {}),
                       collective(ReduceScatter, partial, shard), collective(AllGather, shard, {})},
       .streamCount = 2,
       .eventCount = 1});
}

absl::Status launchAsGraph(const cuda::Gpu &gpu, strew_call *call, cudaStream_t stream) {
  Graph graph;
  ExecutableGraph executable;
  STREW_CHECK_CALL(cudaStreamBeginCapture, stream, cudaStreamCaptureModeGlobal);
  absl::Status status = runtime::fromC(strew_call_launch(call));
  status.Update(STREW_CALL(cudaStreamEndCapture, stream, graph.madeOn(gpu)));
  STREW_RETURN_IF_ERROR(status);
  STREW_CHECK_CALL(cudaGraphInstantiate, executable.madeOn(gpu), graph, 0);
  STREW_CHECK_CALL(cudaGraphLaunch, executable, stream);
  return runtime::fromC(strew_call_wait(call));
}

absl::Status checkOn(strew_context *context, const strew_program *program) {
  const cuda::Gpu gpu(0, 0);
  std::array<cuda::DeviceMemory, kCollectives + 1> buffers;
  cuda::Stream stream;
  strew_call *call = nullptr;
  STREW_CHECK_API(strew_call_create(context, program, 0, nullptr, 0, &call));
  const std::unique_ptr<strew_call, void (*)(strew_call *)> owner(call, strew_call_destroy);
  for (int64_t i = 0; i <= kCollectives; ++i) {
    STREW_CHECK_CALL(cudaMalloc, buffers[i].madeOn(gpu), sizeof(Numbers));
    STREW_CHECK_API(strew_call_set_buffer(call, 0, i ? STREW_RESULT : STREW_ARGUMENT, i ? i - 1 : 0,
                                          buffers[i]));
  }
  STREW_CHECK_CALL(cudaStreamCreateWithPriority, stream.madeOn(gpu), cudaStreamNonBlocking, 0);
  STREW_CHECK_API(strew_call_set_stream(call, 0, stream));

  for (bool isCaptured : {false, true}) {
    Numbers sent{}, received{};
    std::iota(sent.begin(), sent.end(), isCaptured ? 5000 : 1);
    STREW_CHECK_API(strew_memory_write(context, 0, buffers.front(), sent.data(), sizeof sent));
    STREW_RETURN_IF_ERROR(isCaptured ? launchAsGraph(gpu, call, stream)
                                     : runtime::fromC(strew_call_launch(call)));
    STREW_CHECK_API(strew_call_wait(call));
    STREW_CHECK_API(
        strew_memory_read(context, 0, buffers.back(), received.data(), sizeof received));
    if (received != sent)
      return absl::InternalError(isCaptured ? "the graph's result is wrong"
                                            : "the result is wrong");
  }
  return absl::OkStatus();
}

} // namespace

absl::Status checkOneRankCommunicator() {
  const std::string descriptor = describeStep();
  const abi::EntryCode code{runStep, nullptr, needNoWorkspace};
  const abi::Library library{
      abi::kMagic, abi::kVersion, {descriptor.data(), std::ssize(descriptor)}, &code};
  const strew_context_options options{
      .struct_size = sizeof options, .target = STREW_CUDA, .rank_count = 1, .timeout_seconds = 60};
  strew_program *program = nullptr;
  strew_context *context = nullptr;
  absl::Status status = runtime::fromC(strew_program_adopt(&library, nullptr, nullptr, &program));
  if (status.ok())
    status = runtime::fromC(strew_context_create(&options, &context));
  if (status.ok())
    status = checkOn(context, program);
  strew_context_destroy(context);
  strew_program_destroy(program);
  return status;
}

} // namespace strew::kit
