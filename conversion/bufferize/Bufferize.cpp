#include "conversion/bufferize/Bufferize.h"
#include "conversion/bufferize/Converter.h"
#include "conversion/ir/Signature.h"
#include "dialect/Elements.h"
#include "dialect/Late.h"
#include "dialect/Limits.h"
#include "dialect/LocalProgram.h"
#include "dialect/analysis/HostOptions.h"
#include "support/DeadOps.h"

namespace mlir::strew {

static void lowerAxisIndices(host::EntryOp entry) {
  entry.walk([](AxisIndexOp op) {
    ImplicitLocOpBuilder builder(op.getLoc(), op);
    SubAxis axis = getAxis(op);
    Value stride = builder.create<arith::ConstantIndexOp>(axis.stride);
    Value size = builder.create<arith::ConstantIndexOp>(axis.size);
    Value digits = builder.createOrFold<arith::DivUIOp>(builder.create<host::RankOp>(), stride);
    op.replaceAllUsesWith(builder.createOrFold<arith::RemUIOp>(digits, size));
    op.erase();
  });
}

static bool isSupportedElement(Type type) {
  if (auto complex = dyn_cast<ComplexType>(type))
    return isa<Float16Type, Float32Type, Float64Type>(complex.getElementType());
  if (auto integer = dyn_cast<IntegerType>(type))
    return integer.getWidth() >= 1 && integer.getWidth() <= 64;
  return isFloat8(type) ||
         isa<Float16Type, BFloat16Type, Float32Type, Float64Type, IndexType>(type);
}

static LogicalResult checkType(Value value) {
  auto tensor = dyn_cast<RankedTensorType>(value.getType());
  if (isSupportedElement(tensor ? tensor.getElementType() : value.getType()))
    return success();
  // Wide integers serve within a body, as in a hash.
  if (isa<IntegerType>(value.getType()) && isa<OpResult>(value))
    return success();
  return emitError(value.getLoc())
         << "a value of type " << value.getType() << " cannot be compiled";
}

static LogicalResult checkFunction(func::FuncOp function) {
  if (!function.getBody().hasOneBlock())
    return function.emitOpError("cannot be compiled: its body must be one block");
  for (BlockArgument argument : function.getArguments()) {
    unsigned number = argument.getArgNumber();
    if (failed(checkType(argument)))
      return failure();
    if (isa<TensorType>(argument.getType()) && (!function.getArgAttr(number, kGlobalTypeAttr) ||
                                                !function.getArgAttr(number, kShardingAttr)))
      return emitError(argument.getLoc()) << "an argument of a local program needs "
                                          << kGlobalTypeAttr << " and " << kShardingAttr;
  }
  if (failed(checkLateTensors(function)))
    return failure();
  if (hasLateTensors(function) &&
      llvm::none_of(function.getOps<BarrierOp>(), [](BarrierOp op) { return op.getPause(); }))
    return function.emitOpError("has late tensors, but no strew.barrier that pauses");
  WalkResult result = function.walk([](Operation *op) {
    return WalkResult(success(
        llvm::all_of(op->getResults(), [](Value value) { return succeeded(checkType(value)); })));
  });
  return failure(result.wasInterrupted());
}

LogicalResult checkLocalProgram(ModuleOp module) {
  auto functions = llvm::make_filter_range(module.getOps<func::FuncOp>(), [](func::FuncOp each) {
    return each->hasAttr(kPartitionedAttr);
  });
  if (functions.empty())
    return emitError(module.getLoc()) << "no function is partitioned: run --strew-spmd first";
  return success(
      llvm::all_of(functions, [](func::FuncOp each) { return succeeded(checkFunction(each)); }));
}

LogicalResult bufferize(ModuleOp module, const HostOptions &options) {
  if (failed(checkLocalProgram(module)))
    return failure();
  for (func::FuncOp function : llvm::to_vector(module.getOps<func::FuncOp>())) {
    if (function->hasAttr(kPartitionedAttr)) {
      FailureOr<host::EntryOp> entry = Converter::createEntry(function, options);
      if (failed(entry))
        return failure();
      if (Attribute limit = function->getAttr(kMemoryLimitAttr))
        entry.value()->setAttr(kEntryMemoryLimitAttr, limit);
      lowerAxisIndices(*entry);
      removeDeadOps(*entry);
    }
    function.erase();
  }
  for (Operation &op : llvm::make_early_inc_range(module))
    if (!isa<host::EntryOp, MeshOp>(op))
      op.erase();
  return success();
}

} // namespace mlir::strew
