#ifndef STREW_CONVERSION_GPU_KERNELS_DIVISIBILITY_H
#define STREW_CONVERSION_GPU_KERNELS_DIVISIBILITY_H

#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/DenseMap.h"

#include <cstdint>

namespace mlir::strew::cuda {

/// What compiled code asks of the caller's buffers, which allows the widest access.
inline constexpr int64_t kWidestAccess = 16;

/// A power of two that divides each index and address of a host program with outlined kernels. A
/// kernel's argument has the least of all its launches.
class Divisibility {
public:
  explicit Divisibility(ModuleOp module);

  int64_t of(OpFoldResult indexOrPointer) const;

private:
  void visit(Operation *op, SymbolTable &symbols);
  int64_t ofResult(Operation *op) const;
  int64_t assumed(Value value) const;
  void limit(Value value, int64_t divisor);

  DenseMap<Value, int64_t> divisors;
  bool changed = false;
};

} // namespace mlir::strew::cuda

#endif // STREW_CONVERSION_GPU_KERNELS_DIVISIBILITY_H
