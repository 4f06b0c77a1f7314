// The CUDA back end, from a host program to code. conversion/Passes.td shows each pass.

#ifndef STREW_CONVERSION_GPU_PASSES_H
#define STREW_CONVERSION_GPU_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/DialectRegistry.h"
#include "mlir/Support/LLVM.h"

#include <string>

namespace mlir::strew::cuda {

void splitReductions(ModuleOp module);
void keepScalarsOnDevice(ModuleOp module);
/// Memory must not be planned yet.
void overlapCollectives(ModuleOp module);
void versionKernels(ModuleOp module);

/// Kernels must be outlined.
void mapKernels(ModuleOp module);
void enqueueWork(ModuleOp module, bool allowsTf32);

// These take what `enqueueWork` made. `chip` is such as `sm_90`; empty means sm_80 and sm_90.

/// The `gpu.module` becomes a `gpu.binary` with a cubin for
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

} // namespace mlir::strew::cuda

#endif // STREW_CONVERSION_GPU_PASSES_H
