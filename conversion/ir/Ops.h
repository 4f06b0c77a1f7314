// The host program: see Ops.td and docs/backends.md.

#ifndef STREW_CONVERSION_IR_OPS_H
#define STREW_CONVERSION_IR_OPS_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace mlir::strew::host {
Type pointerType(MLIRContext *context);
bool isPointer(Type type);
} // namespace mlir::strew::host

#include "conversion/ir/Dialect.h.inc"

#define GET_TYPEDEF_CLASSES
#include "conversion/ir/Types.h.inc"

#define GET_OP_CLASSES
#include "conversion/ir/Ops.h.inc"

namespace mlir::strew::host {

/// Among an entry's attributes for an argument.
inline constexpr StringLiteral kNameAttr = "name";

/// What a `strew_host.view` says. Static numbers are index attributes.
struct View {
  Value base;
  Type element;
  OpFoldResult offset;
  SmallVector<OpFoldResult> sizes;
  SmallVector<OpFoldResult> strides;

  static View of(Value view);
  Value create(OpBuilder &builder, Location location) const;
  bool operator==(const View &) const = default;
};

/// An element's bytes in memory. An i1 takes one.
int64_t byteSize(Type element);

/// The pointer that a view or an advanced pointer derives from.
Value rootOf(Value viewOrPointer);

/// Whether `root` is one of `Ops` or has one in its regions.
template <typename... Ops>
bool contains(Operation *root) {
  auto find = [](Operation *op) {
    return isa<Ops...>(op) ? WalkResult::interrupt() : WalkResult::advance();
  };
  return root->walk(find).wasInterrupted();
}

/// Whether a `strew_host.load` within `root` reads the buffer of a view or pointer.
bool loadsFrom(Operation *root, Value viewOrPointer);

/// Creates a kernel of one stage, whose body has its arguments and no ops. Outputs are accumulators
/// if `reductions` is not zero.
StageOp createKernel(OpBuilder &builder, Location location, ValueRange inputs, ValueRange outputs,
                     ValueRange inits = {}, int64_t reductions = 0);

// Arithmetic on indices that stays static where it can.
OpFoldResult add(OpBuilder &builder, Location location, OpFoldResult a, OpFoldResult b);
OpFoldResult multiply(OpBuilder &builder, Location location, OpFoldResult a, OpFoldResult b);
OpFoldResult productOf(OpBuilder &builder, Location location, ArrayRef<OpFoldResult> factors);
Value toValue(OpBuilder &builder, Location location, OpFoldResult index);

} // namespace mlir::strew::host

#endif // STREW_CONVERSION_IR_OPS_H
