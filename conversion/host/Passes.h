// The passes on the host program that all targets share. See docs/backends.md.

#ifndef STREW_CONVERSION_HOST_PASSES_H
#define STREW_CONVERSION_HOST_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Support/LLVM.h"

#include <cstdint>
#include <string>

namespace mlir::strew {

void widenSums(ModuleOp module);
void groupRows(ModuleOp module);
void fuseBiases(ModuleOp module, bool isCpu);
void splitProducts(ModuleOp module);

/// Whether `splitProducts` would rewrite a `strew_host.product`.
bool mayBeDeep(Operation *product);

/// `--strew-plan-memory`: places allocations in one workspace. One lives from the first to the last
/// op of any dialect that uses it or a view of it. It is aligned to `alignment` or, if less, to the
/// largest power of two that divides its size. With `keepsApart`, each is only freed after its last
/// use.
void planMemory(ModuleOp module, int64_t alignment, bool keepsApart);

/// `--strew-outline-kernels`: each kernel and copy becomes a `strew_host.launch` of a private
/// `func.func`, one for all that are the same. Its arguments are scalars, and pointers that do not
/// alias in what is written. Its body has constants, views of offset 0, and the kernel.
void outlineKernels(ModuleOp module);

/// On a pointer that an outlined kernel takes: another leads into the same buffer, which it writes.
inline constexpr StringLiteral kOverlapsAttr = "strew_host.overlaps";

/// Equal for functions that differ only in name and locations.
std::string structureOf(Operation *function);

} // namespace mlir::strew

#endif // STREW_CONVERSION_HOST_PASSES_H
