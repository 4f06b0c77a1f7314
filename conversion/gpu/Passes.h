// The CUDA back end, from a local program to code. See docs/gpu.md.

#ifndef STREW_CONVERSION_GPU_PASSES_H
#define STREW_CONVERSION_GPU_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/DialectRegistry.h"
#include "mlir/Support/LLVM.h"

#include <cstdint>
#include <string>

namespace mlir::strew::cuda {

/// `--strew-to-gpu`: kernels in a `gpu.module`, and entries that enqueue them, cuBLAS and NCCL.
LogicalResult convertToGpu(ModuleOp module, bool allowsTf32);

/// What a rank will really hold for a partitioned function, which is left as it is; 0 if it cannot
/// be compiled. Beyond its tensors, that is early gathers, copies and the staging buffer.
int64_t heldBytes(Operation *local);

// These take what `convertToGpu` made. `chip` is such as `sm_90`; empty means sm_80 and sm_90.

/// The rest of `--strew-gpu-pipeline`: the `gpu.module` becomes a `gpu.binary` with a cubin for
/// each chip, and PTX for later ones.
LogicalResult assembleKernels(ModuleOp module, StringRef chip);

/// For the oldest of the chips.
FailureOr<std::string> compileToPtx(ModuleOp module, StringRef chip);

/// Leaves a library in the LLVM dialect, for the host, with the kernels in a fat binary.
LogicalResult convertToLibrary(ModuleOp module, StringRef chip);

/// For test builds: makes what libraries hold in place of the fat binary from a `gpu.module` in the
/// NVVM dialect.
using ImageMaker = FailureOr<std::string> (*)(Operation *kernels);
void setImageMaker(ImageMaker maker);

void registerDialects(DialectRegistry &registry);
void registerPasses();

} // namespace mlir::strew::cuda

#endif // STREW_CONVERSION_GPU_PASSES_H
