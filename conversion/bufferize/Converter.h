// Walks a prepared local program once, in order, and gives each tensor a place in memory or leaves
// it to be computed by its consumers. For `return exp(transpose(%x)) + %b`:
//
//   %x, %b          are views of the caller's buffers;
//   the transpose   is the view of %x with its strides swapped, and emits nothing;
//   the exp         is marked as fused, so `Memory` only notes that it reads the buffer of %x;
//   the sum         is stored. `Destinations` finds the result's buffer for it, and `StageBuilder`
//                   emits one kernel, whose body has both the exp and the sum.
//
// Converter.cpp has the ops on tensors, and ControlFlow.cpp the signature, loops and branches.

#ifndef STREW_CONVERSION_BUFFERIZE_CONVERTER_H
#define STREW_CONVERSION_BUFFERIZE_CONVERTER_H

#include "conversion/bufferize/Destinations.h"
#include "conversion/bufferize/StageBuilder.h"
#include "conversion/fuse/Passes.h"
#include "dialect/Dialect.h"
#include "dialect/ExtensionOps.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::strew {

class Converter {
public:
  /// Creates the entry before the function, which is left as it is.
  static FailureOr<host::EntryOp> createEntry(func::FuncOp function, const HostOptions &options);

private:
  Converter(func::FuncOp function, const HostOptions &options, DenseSet<unsigned> &rereadResults)
      : function(function), options(options), rereadResults(rereadResults),
        builder(function.getLoc(), function), memory(function, builder), destinations(memory) {}

  FailureOr<host::EntryOp> run();
  void bindArguments();
  /// Lets the ops from here on write results into the caller's buffers.
  void bindResult(unsigned number, OpOperand &operand);
  void bindResults(strew::BarrierOp pause);
  void convertPause(strew::BarrierOp pause);
  void convertReturn(func::ReturnOp op);
  /// All but the terminator, whose moment it leaves current.
  LogicalResult convertBlock(Block &block);
  LogicalResult convertFor(scf::ForOp op);
  LogicalResult convertWhile(scf::WhileOp op);
  LogicalResult convertIf(scf::IfOp op);
  SmallVector<host::View> carry(ValueRange inits, ValueRange results);
  void bindCarried(ValueRange values, ValueRange scalars, ArrayRef<host::View> carried);
  /// Puts each tensor in its slot, as if all at once.
  void fillSlots(ArrayRef<OpOperand *> operands);
  void pack(Value value, SmallVectorImpl<Value> &scalars);
  void unpack(Value value, ValueRange &scalars);

  LogicalResult convert(Operation *op);
  LogicalResult convertScalar(Operation *op);
  LogicalResult convertConstant(arith::ConstantOp op);
  LogicalResult convertGeneric(linalg::GenericOp op);
  bool foldUniform(linalg::GenericOp op);
  void convertPointwise(linalg::GenericOp op);
  void convertReduction(linalg::GenericOp op);
  void convertProduct(linalg::GenericOp op);
  void convertSlice(tensor::ExtractSliceOp op);
  void convertInsert(tensor::InsertSliceOp op);
  void convertReshape(strew::ViewOp op);
  void convertComplexView(Operation *op);
  void convertCollective(CollectiveOpInterface op);
  void convertExternal(strew::ExternalOp op);
  void convertRoutine(host::TensorRoutineOp op);
  void convertPeek(host::PeekOp op);
  void convertShardedConstant(LocalSliceOp op);
  void convertDim(tensor::DimOp op);

  /// For an op that gives its first operand's elements other indices. Returns false if the operand
  /// is stored, or has now been stored in `stored`, so that the op must make a view.
  bool reindexLazily(Operation *op, ArrayRef<OpFoldResult> sizes, host::View &stored);
  void defineFused(Operation *op, ArrayRef<OpFoldResult> sizes);
  void define(Value value, const host::View &view) { memory.define(value, Tensor::stored(view)); }
  /// The tensor dense in `order`: where it is, or else copied to a place that suits `result`.
  host::View densified(Value value, Value result, ArrayRef<int64_t> order = {});
  /// Where to compute `result` by overwriting `init`: in its buffer if that is free. The caller
  /// stores `init` there, which does nothing in that case.
  host::View placeUpdate(Value init, Value result, ArrayRef<host::View> sources = {});
  /// Reserves what the op's other operands and its body read.
  void reserveAllBut(Operation *op, OpOperand *updated);

  func::FuncOp function;
  const HostOptions &options;
  /// The results whose values are read after a pause, when the caller may have changed its buffers.
  DenseSet<unsigned> &rereadResults;
  bool hasPaused = false;
  ImplicitLocOpBuilder builder;
  Memory memory;
  Destinations destinations;
};

} // namespace mlir::strew

#endif // STREW_CONVERSION_BUFFERIZE_CONVERTER_H
