#include "test/gpu/kit/WholeCall.h"

#include "runtime/api/Context.h"
#include "runtime/cuda/Status.h"

#include <chrono>

#define STREW_CHECK_API(call) STREW_RETURN_IF_ERROR(runtime::fromC(call))

namespace strew::kit {

absl::StatusOr<void *> WholeCall::allocate(size_t bytes) {
  cuda::DeviceMemory &made = memory.emplace_back();
  if (bytes > 0)
    STREW_CHECK_CALL(cudaMalloc, made.madeOn(gpu), bytes);
  return static_cast<void *>(made);
}

absl::Status WholeCall::prepare(const strew_context_options &options, const strew_program *program,
                                std::span<const std::string> inputs) {
  rank = options.rank;
  isAlone = options.rank_count == 1;
  strew_context *madeContext = nullptr;
  STREW_CHECK_API(strew_context_create(&options, &madeContext));
  context.reset(madeContext);
  strew_call *made = nullptr;
  STREW_CHECK_API(strew_call_create(madeContext, program, 0, nullptr, 0, &made));
  call.reset(made);

  strew_entry_info entry{sizeof entry};
  STREW_CHECK_API(strew_entry_describe(program, 0, &entry));
  if (entry.argument_count != std::ssize(inputs))
    return runtime::invalid("the program takes ", entry.argument_count, " inputs, not ",
                            inputs.size());
  strew_piece_info piece{sizeof piece};
  std::vector<void *> arguments;
  for (const std::string &input : inputs) {
    const int64_t index = std::ssize(arguments);
    STREW_CHECK_API(strew_call_describe_piece(made, rank, STREW_ARGUMENT, index, &piece));
    if (piece.bytes != input.size())
      return runtime::invalid("input ", index, " needs ", piece.bytes, " bytes");
    STREW_ASSIGN_OR_RETURN(arguments.emplace_back(), allocate(piece.bytes));
    STREW_CHECK_API(
        strew_memory_write(madeContext, rank, arguments.back(), input.data(), piece.bytes));
  }
  STREW_CHECK_API(strew_call_set_buffers(made, rank, STREW_ARGUMENT, arguments.data()));
  for (int64_t index = 0; index < entry.result_count; ++index) {
    strew_tensor_info tensor{sizeof tensor};
    STREW_CHECK_API(strew_tensor_describe(program, 0, STREW_RESULT, index, &tensor));
    STREW_CHECK_API(strew_call_describe_piece(made, rank, STREW_RESULT, index, &piece));
    STREW_ASSIGN_OR_RETURN(void *data,
                           tensor.alias < 0 ? allocate(piece.bytes) : arguments[tensor.alias]);
    results.push_back({data, piece.bytes, tensor.alias < 0});
    STREW_CHECK_API(strew_call_set_buffer(made, rank, STREW_RESULT, index, data));
  }
  size_t bytes = 0;
  STREW_CHECK_API(strew_call_workspace_size(made, rank, &bytes));
  STREW_ASSIGN_OR_RETURN(void *workspace, allocate(bytes));
  STREW_CHECK_API(strew_call_set_workspace(made, rank, workspace, bytes));
  STREW_CHECK_CALL(cudaStreamCreateWithPriority, stream.madeOn(gpu), cudaStreamNonBlocking, 0);
  return runtime::fromC(strew_call_set_stream(made, rank, stream));
}

absl::Status WholeCall::capture() {
  for (auto [data, bytes, isOwn] : results)
    if (isOwn)
      STREW_CHECK_CALL(cudaMemset2DAsync, data, bytes, 0xff, bytes, 1, stream);
  Graph captured;
  STREW_CHECK_CALL(cudaStreamBeginCapture, stream, cudaStreamCaptureModeGlobal);
  absl::Status status = runtime::fromC(strew_call_launch(call.get()));
  status.Update(STREW_CALL(cudaStreamEndCapture, stream, captured.madeOn(gpu)));
  STREW_RETURN_IF_ERROR(status);
  return STREW_CALL(cudaGraphInstantiate, graph.madeOn(gpu), captured, 0);
}

absl::StatusOr<double> WholeCall::run() {
  const auto start = std::chrono::steady_clock::now();
  STREW_RETURN_IF_ERROR(graph ? STREW_CALL(cudaGraphLaunch, graph, stream)
                              : runtime::fromC(strew_call_launch(call.get())));
  // strew's own wait has a deadline, which only a collective needs, but it sleeps between looks.
  if (isAlone)
    STREW_CHECK_CALL(cudaStreamSynchronize, stream);
  STREW_CHECK_API(strew_call_wait(call.get()));
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

absl::StatusOr<std::vector<std::string>> WholeCall::readResults() {
  std::vector<std::string> all;
  for (auto [data, bytes, isOwn] : results)
    STREW_CHECK_API(
        strew_memory_read(context.get(), rank, data, all.emplace_back(bytes, 0).data(), bytes));
  return all;
}

} // namespace strew::kit
