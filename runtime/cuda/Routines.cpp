#include "runtime/cuda/Routines.h"

#include "runtime/Errors.h"
#include "runtime/cudnn/Library.h"
#include "runtime/descriptor/Routines.h"

#include <dlfcn.h>

#include <algorithm>

#pragma weak strewMakeCudnnLibrary

namespace strew::cuda {
namespace {

using abi::routines::kOperandAlignment;
using runtime::RoutineCall;

class ScaledProduct final : public runtime::RoutinePlan {
public:
  static runtime::PlannedRoutine plan(const RoutineCall &call, const BlasQueue &queue) {
    auto made = std::make_unique<ScaledProduct>(call, queue);
    STREW_ASSIGN_OR_RETURN(auto found, made->product.findAlgorithm(queue));
    if (!found)
      return absl::UnimplementedError("cuBLASLt has no algorithm for it on this GPU");
    made->algorithm = *found;
    return made;
  }

  // A row-major result is the column-major product of the transposes, swapped.
  ScaledProduct(const RoutineCall &call, const BlasQueue &queue)
      : queue(queue), lhs(call["lhs"].position), rhs(call["rhs"].position), y(call["y"].position),
        product{transposed(call["rhs"]), transposed(call["lhs"]), transposed(call["y"])} {
    product.a.operation = CUBLAS_OP_T;
    if (const RoutineCall::Operand *given = call.find("scale")) {
      scale = given->position;
      product.scale = queue.workspace;
    }
  }

  absl::Status run(const abi::Buffer *buffers, void *stream) override {
    product.a.data = buffers[rhs].data;
    product.b.data = buffers[lhs].data;
    product.d.data = buffers[y].data;
    product.scale = scale ? buffers[*scale].data : nullptr;
    queue.stream = static_cast<cudaStream_t>(stream);
    return product.enqueue(queue, algorithm);
  }

private:
  /// Until it runs, its address only stands for the least alignment that it may have.
  StoredMatrix transposed(const RoutineCall::Operand &matrix) const {
    const int64_t rows = matrix.sizes[0], columns = matrix.sizes[1];
    return {static_cast<char *>(queue.workspace) + kOperandAlignment, *dataTypeOf(matrix.type),
            columns, rows, rows == 1 ? columns : matrix.strides[0]};
  }

  BlasQueue queue;
  size_t lhs, rhs, y;
  std::optional<size_t> scale;
  LtProduct product;
  cublasLtMatmulAlgo_t algorithm{};
};

bool hasAlignedRows(const RoutineCall::Operand &operand) {
  for (size_t dim = 0; dim + 1 < operand.sizes.size(); ++dim)
    if (operand.sizes[dim] > 1 &&
        (operand.strides[dim] <= 0 ||
         operand.strides[dim] * operand.type.bytes() % kOperandAlignment != 0))
      return false;
  return operand.strides.back() == 1;
}

/// Declines what a library takes without a check, and then gets wrong.
absl::Status checkPitfalls(const RoutineCall &call) {
  for (const RoutineCall::Operand &operand : call.operands)
    if (std::ranges::count(operand.sizes, 0) > 0)
      return absl::UnimplementedError("");
  for (const char *name : {"q", "k", "v", "o", "do", "dq", "dk", "dv", "lhs", "rhs"})
    if (const RoutineCall::Operand *operand = call.find(name); operand && !hasAlignedRows(*operand))
      return absl::UnimplementedError("its rows are not multiples of 16 bytes apart");
  // Some query would then see no key.
  if ((call.has("window") || call.has("from_end")) && call["q"].sizes[2] > call["k"].sizes[2])
    return absl::UnimplementedError("it has more queries than keys");
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<runtime::RoutineLibrary>> loadCudnn(const BlasQueue &queue) {
  auto *make = strewMakeCudnnLibrary;
  if (!make) {
    void *handle = dlopen("libstrew_cudnn.so", RTLD_NOW | RTLD_LOCAL);
    make =
        reinterpret_cast<decltype(make)>(handle ? dlsym(handle, "strewMakeCudnnLibrary") : nullptr);
  }
  if (!make)
    return absl::UnimplementedError(
        absl::StrCat("cuDNN 9 is missing: put its folder in LD_LIBRARY_PATH, or pip install "
                     "strew's extra [cuda] (",
                     dlerror(), ")"));
  absl::StatusOr<std::unique_ptr<runtime::RoutineLibrary>> library;
  make(queue.workspace, queue.workspaceBytes, library);
  return library;
}

} // namespace

runtime::PlannedRoutine Routines::plan(const RoutineCall &call, const BlasQueue &queue) {
  STREW_RETURN_IF_ERROR(checkPitfalls(call));
  if (call.name == abi::routines::kScaledProduct)
    return ScaledProduct::plan(call, queue);
  if (!cudnn) {
    STREW_ASSIGN_OR_RETURN(cudnn, loadCudnn(queue));
  }
  return cudnn->plan(call);
}

} // namespace strew::cuda
