// The host program: what one rank does, in order, on strided memory. This one sums each row of a
// 4 x 3 matrix:
//
//   %in = strew_host.view %x[0] sizes [4, 3] strides [3, 1] : <f32>
//   %out = strew_host.view %y[0] sizes [4, 3] strides [1, 0] : <f32>
//   strew_host.kernel rows 0 {
//     strew_host.stage ins(%in) outs(%out) reductions 1 from(%zero) {
//     ^bb0(%i: index, %j: index, %element: f32, %sum: f32):
//       %next = arith.addf %sum, %element : f32
//       strew_host.yield %next : f32
//
// A stage is a loop nest, and each of its views has a size and a stride for every loop. The stride
// of 0 says that all iterations of %j meet in one element of %y. Ops.td has the other ops.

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
/// Among a `tensor_routine`'s orders.
inline constexpr int64_t kAnyOrder[] = {-1};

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

/// Whether `op` is a product or a routine.
inline bool isLibraryCall(Operation *op) { return isa<ProductOp, FusedProductOp, RoutineOp>(op); }

/// Whether a `strew_host.load` within `root` reads the buffer of a view or pointer.
bool loadsFrom(Operation *root, Value viewOrPointer);

/// Creates a kernel of one stage, whose body has its arguments and no ops. Outputs are accumulators
/// if `reductions` is not zero.
StageOp createKernel(OpBuilder &builder, Location location, ValueRange inputs, ValueRange outputs,
                     ValueRange inits = {}, int64_t reductions = 0);

/// A `strew_host.alloc` for so many elements.
Value allocate(OpBuilder &builder, Location location, Type element, ArrayRef<OpFoldResult> sizes);

// Arithmetic on indices that stays static where it can.
OpFoldResult add(OpBuilder &builder, Location location, OpFoldResult a, OpFoldResult b);
OpFoldResult multiply(OpBuilder &builder, Location location, OpFoldResult a, OpFoldResult b);
OpFoldResult productOf(OpBuilder &builder, Location location, ArrayRef<OpFoldResult> factors);
Value toValue(OpBuilder &builder, Location location, OpFoldResult index);

} // namespace mlir::strew::host

#endif // STREW_CONVERSION_IR_OPS_H
