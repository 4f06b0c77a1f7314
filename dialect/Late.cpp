#include "dialect/Late.h"

#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"

namespace mlir::strew {

bool isLate(BlockArgument argument) {
  auto function = dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp());
  return function && function.getArgAttr(argument.getArgNumber(), kLateAttr);
}

bool hasLateTensors(func::FuncOp function) {
  return llvm::any_of(function.getArguments(), isLate) ||
         llvm::any_of(llvm::seq(function.getNumResults()),
                      [&](unsigned result) { return function.getResultAttr(result, kLateAttr); });
}

SmallVector<OpOperand *> getEarlyResults(func::FuncOp function) {
  SmallVector<OpOperand *> early;
  for (OpOperand &result : function.front().getTerminator()->getOpOperands())
    if (!function.getResultAttr(result.getOperandNumber(), kLateAttr) &&
        !function.getResultAttr(result.getOperandNumber(), kSizeOfAttr))
      early.push_back(&result);
  return early;
}

LogicalResult checkLateTensors(func::FuncOp function) {
  if (!hasLateTensors(function))
    return success();
  DenseSet<Value> late;
  late.insert_range(llvm::make_filter_range(function.getArguments(), isLate));
  for (Operation &op : function.front()) {
    WalkResult reads = op.walk([&](Operation *user) {
      return WalkResult(success(
          llvm::none_of(user->getOperands(), [&](Value value) { return late.contains(value); })));
    });
    if (reads.wasInterrupted())
      late.insert_range(op.getResults());
  }
  SmallVector<OpOperand *> early = getEarlyResults(function);
  if (early.empty())
    return emitError(function.getLoc()) << "a function with late tensors needs an early result";
  for (OpOperand *result : early) {
    auto refuse = [&](StringRef why) {
      return emitError(function.getLoc()) << "result " << result->getOperandNumber() << " " << why
                                          << ", so it must be marked '" << kLateAttr << "'";
    };
    if (late.contains(result->get()))
      return refuse("depends on a late argument");
    if (function.getResultAttr(result->getOperandNumber(), kAliasAttr))
      return refuse("aliases an argument of a function that pauses");
  }
  return success();
}

} // namespace mlir::strew
