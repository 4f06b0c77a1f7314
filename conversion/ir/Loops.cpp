#include "conversion/ir/Loops.h"

#include "conversion/ir/Strides.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

namespace mlir::strew {

using host::KernelOp;
using host::StageOp;
using host::View;

KernelOp expandCopy(host::CopyOp copy) {
  OpBuilder builder(copy);
  StageOp stage = host::createKernel(builder, copy.getLoc(), copy.getSource(), copy.getTarget());
  builder.setInsertionPointToEnd(stage.getBody());
  builder.create<host::YieldOp>(copy.getLoc(), stage.getElements());
  copy.erase();
  return stage.getParentOp();
}

void changeViews(StageOp stage, function_ref<void(View &)> change) {
  for (OpOperand &operand : stage->getOpOperands().take_front(stage.getViews().size())) {
    View view = View::of(operand.get());
    change(view);
    OpBuilder builder(view.base.getDefiningOp<host::LocalOp>() ? stage : stage->getParentOp());
    operand.set(view.create(builder, operand.get().getLoc()));
  }
}

static bool canMerge(StageOp stage, unsigned outer) {
  unsigned inner = outer + 1;
  return inner != stage.getParallelCount() && stage.getIndices()[outer].use_empty() &&
         stage.getIndices()[inner].use_empty() && llvm::all_of(stage.getViews(), [&](Value value) {
           View view = View::of(value);
           if (isZeroInteger(view.strides[inner]))
             return isZeroInteger(view.strides[outer]);
           return areEqualProducts(view.strides[outer], {view.strides[inner], view.sizes[inner]});
         });
}

static void merge(StageOp stage, unsigned outer) {
  OpBuilder builder(stage->getParentOp());
  Indices sizes = stage.getLoopSizes();
  OpFoldResult size = host::multiply(builder, stage.getLoc(), sizes[outer], sizes[outer + 1]);
  if (outer >= stage.getParallelCount())
    stage.setReductions(stage.getReductions() - 1);
  stage.getBody()->eraseArgument(outer);
  changeViews(stage, [&](View &view) {
    view.sizes.erase(view.sizes.begin() + outer);
    view.strides.erase(view.strides.begin() + outer);
    view.sizes[outer] = size;
  });
}

void coalesceLoops(KernelOp kernel) {
  auto stages = llvm::to_vector(kernel.getOps<StageOp>());
  auto rows = static_cast<int>(kernel.getRows());
  for (StageOp stage : stages)
    for (int outer = static_cast<int>(stage.getLoopCount()) - 2; outer >= rows; --outer)
      if (canMerge(stage, outer))
        merge(stage, outer);
  for (int outer = rows - 2; outer >= 0; --outer) {
    if (!llvm::all_of(stages, [&](StageOp stage) { return canMerge(stage, outer); }))
      continue;
    for (StageOp stage : stages)
      merge(stage, outer);
    kernel.setRows(kernel.getRows() - 1);
  }
}

void restrictLoop(KernelOp kernel, unsigned loop, OpFoldResult begin, OpFoldResult size) {
  OpBuilder builder(kernel);
  Location location = kernel.getLoc();
  // Views that started at one place must still be seen to, so each offset is built once.
  SmallVector<std::pair<Indices, OpFoldResult>> offsets;
  for (StageOp stage : kernel.getOps<StageOp>()) {
    changeViews(stage, [&](View &view) {
      Indices key = {view.offset, view.strides[loop]};
      auto *known = llvm::find_if(offsets, [&](auto &each) { return areEqual(each.first, key); });
      if (known == offsets.end()) {
        OpFoldResult skipped = host::multiply(builder, location, begin, view.strides[loop]);
        known = &offsets.emplace_back(key, host::add(builder, location, view.offset, skipped));
      }
      view.offset = known->second;
      view.sizes[loop] = size;
    });
    Value index = stage.getIndices()[loop];
    if (index.use_empty())
      continue;
    Value start = host::toValue(builder, location, begin);
    auto shifted =
        OpBuilder::atBlockBegin(stage.getBody()).create<arith::AddIOp>(location, index, start);
    index.replaceAllUsesExcept(shifted, shifted);
  }
}

} // namespace mlir::strew
