// Turns entries into functions against runtime/Abi.h, and adds the `strew_library` symbol.

#ifndef STREW_CONVERSION_LIBRARY_LIBRARY_H
#define STREW_CONVERSION_LIBRARY_LIBRARY_H

#include "conversion/ir/Ops.h"
#include "runtime/descriptor/Descriptor.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"
#include "llvm/ADT/DenseMap.h"

#include <cstddef>

namespace mlir::strew {

::strew::Transfer getTransfer(host::CollectiveOp op);

/// The message, after the file, line and column where those are known.
std::string assertionText(cf::AssertOp op);

/// Builds calls to the runtime in a `func.func` that returns a status and whose first argument is
/// the `abi::Host`. What it creates may lie within `scf` ops.
class AbiBuilder : public ImplicitLocOpBuilder {
public:
  static constexpr int64_t kDataAlignment = 64;

  explicit AbiBuilder(ModuleOp module);

  /// What the library will say about itself.
  ::strew::abi::Descriptor descriptor;

  Value host();
  Value null();
  /// An index as an i64.
  Value word(OpFoldResult index);
  Value word(int64_t number);
  /// The address at a byte offset, and what is there.
  Value field(Value pointer, size_t offset);
  Value loadField(Value pointer, size_t offset, Type type);
  /// Stack memory that lasts until the next `callService`.
  Value scratch(int64_t bytes);
  /// Scratch memory with each scalar or pointer at the start of a word; a complex<f64> takes two.
  Value words(ValueRange values);
  /// Where `words` puts each value, and then the whole size.
  static SmallVector<int64_t> wordOffsets(TypeRange types);
  /// An array of int64_t, constant if it can be.
  Value indexArray(ArrayRef<OpFoldResult> indices);
  /// An array of `abi::Buffer`.
  Value buffers(ValueRange views);
  /// Read-only bytes in the library.
  Value bytes(StringRef data, int64_t alignment = kDataAlignment);
  Value functionPointer(StringAttr name, FunctionType type);
  /// Adds to `Library::blobs`, and returns the index.
  int64_t addBlob(StringRef data);

  /// Calls the member of `abi::Services` at this `offsetof`, with the host and then `arguments`,
  /// and returns from the function if it fails.
  void callService(size_t offset, ValueRange arguments);

  /// Fails with the assertion's place and message unless its condition holds.
  void callAssert(cf::AssertOp op);

  // The default lowerings, for a target that only chooses the stream or the descriptor's fields.
  /// `op` is a `strew_host.product` or `fused_product`.
  void callProduct(Operation *op, bool allowsTf32 = false);
  void callRoutine(host::RoutineOp op);
  /// Offers each routine that `op` guards, from wherever the builder is, and gives whether all are
  /// accepted.
  Value callOffers(host::OfferOp op);
  void callCollective(host::CollectiveOp op, int64_t stream = 0);
  void callExternal(host::ExternalOp op);

  /// An entry's functions, as `abi::Library` lists them. Only one that pauses has a resumption.
  struct EntryFunctions {
    func::FuncOp run, resultSizes, workspaceSize, preparation, resumption;
  };

  /// Defines `strew_library`.
  void defineLibrary(ArrayRef<EntryFunctions> entries);

private:
  StringAttr global(StringRef data, int64_t alignment);
  StringAttr defineStruct(StringRef name, LLVM::Linkage linkage,
                          function_ref<SmallVector<Value>()> buildFields);

  ModuleOp module;
  DenseMap<Attribute, LLVM::GlobalOp> globals;
  SmallVector<std::pair<StringAttr, int64_t>> blobs;
  /// Each function's stack memory, and how much of it the call being built has taken.
  DenseMap<Operation *, Value> scratchOf;
  int64_t scratchUsed = 0;
};

/// Sees each op of each entry first, from the last to the first, with the builder placed before it.
/// It returns true if it has built the op's replacement and redirected its uses; the op is then
/// erased. It must take launches.
using LowerOp = function_ref<bool(AbiBuilder &builder, Operation *op)>;

/// Needs planned memory and outlined kernels. Set what only the target knows of
/// `builder.descriptor` beforehand or in `lowerOp`. Scalar arguments and results are `onHost`.
LogicalResult lowerEntries(ModuleOp module, AbiBuilder &builder, LowerOp lowerOp);

/// Moves what follows `pause` in its function to the start of `resumption`, and erases it.
void moveAfterPause(AbiBuilder &builder, host::PauseOp pause, func::FuncOp resumption);

/// The address of an element, and its load and store, as `llvm` ops that `arith` can use.
Value addressOf(ImplicitLocOpBuilder &builder, const host::View &view, ValueRange indices = {});
Value loadElement(ImplicitLocOpBuilder &builder, Type element, Value address);
void storeElement(ImplicitLocOpBuilder &builder, Value value, Value address);

/// Lowers what remains, for this machine: `func`, `scf`, `cf`, `arith`, `math`, `complex` and
/// `strew_host.check`. Integer division never traps: a divisor of 0 acts as 1.
LogicalResult lowerToLlvmDialect(ModuleOp module);

/// Of a `strew_host.product` or `strew_host.fused_product`.
::strew::abi::Product describeProduct(Operation *op);

} // namespace mlir::strew

#endif // STREW_CONVERSION_LIBRARY_LIBRARY_H
