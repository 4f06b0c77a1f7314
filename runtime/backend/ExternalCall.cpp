#include "runtime/backend/ExternalCall.h"

#include "runtime/Errors.h"
#include "runtime/backend/CTypes.h"
#include "runtime/backend/Piece.h"

#include <deque>
#include <vector>

namespace strew::runtime {

absl::Status callExternal(const Binding &binding, int64_t index, const int64_t *sizes,
                          const abi::Buffer *buffers, void *stream) {
  struct Operand {
    Shape globalShape;
    Shape offsets;
    strew_buffer buffer;
  };

  const abi::Entry &signature = binding.program->descriptor().externals[index];
  ShapeRef sizesLeft(sizes, sizeCount(signature.arguments) + sizeCount(signature.results));
  std::deque<Operand> operands;
  std::vector<const strew_buffer *> described;
  for (const auto *tensors : {&signature.arguments, &signature.results}) {
    for (const abi::Tensor &tensor : *tensors) {
      Operand &operand = operands.emplace_back();
      STREW_ASSIGN_OR_RETURN(operand.globalShape, takeShape(tensor, sizesLeft));
      for (const Ranges &ranges : Piece(tensor, operand.globalShape, binding.rank).ranges)
        operand.offsets.push_back(ranges.empty() ? 0 : ranges.front().start);
      const abi::Buffer &buffer = buffers[described.size()];
      operand.buffer = {.struct_size = sizeof(strew_buffer),
                        .data = buffer.data,
                        .type = toC(tensor.localType),
                        .dimension_count = std::ssize(tensor.shape),
                        .shape = buffer.sizes,
                        .strides = buffer.strides,
                        .global_shape = operand.globalShape.data(),
                        .offsets = operand.offsets.data()};
      described.push_back(&operand.buffer);
    }
  }

  const BoundKernel &kernel = binding.externals[index];
  const strew_kernel_call call{.struct_size = sizeof(strew_kernel_call),
                               .user_data = kernel.userData,
                               .rank = binding.rank,
                               .argument_count = std::ssize(signature.arguments),
                               .arguments = described.data(),
                               .result_count = std::ssize(signature.results),
                               .results = described.data() + signature.arguments.size(),
                               .stream = stream};
  if (const int32_t status = kernel.function(&call))
    return absl::AbortedError(
        absl::StrCat("the external kernel '", signature.name, "' returned ", status));
  return absl::OkStatus();
}

} // namespace strew::runtime
