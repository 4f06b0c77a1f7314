// A kernel makes wide accesses only if it knows that its strides are multiples of their width. So
// one with a dynamic last loop comes in two versions, and the host picks one:
//
//   if (n & 7) == 0 { kernel on n & ~7 } else { kernel on n }

#include "conversion/gpu/Passes.h"
#include "conversion/gpu/kernels/Divisibility.h"
#include "conversion/ir/Loops.h"
#include "conversion/ir/Strides.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"

#include <algorithm>

namespace mlir::strew::cuda {

using host::StageOp;
using host::View;

/// The numbers of a view that must divide.
static SmallVector<OpFoldResult *> getDeciding(View &view) {
  SmallVector<OpFoldResult *> numbers{&view.offset, &view.sizes.back()};
  for (OpFoldResult &stride : llvm::drop_end(view.strides))
    numbers.push_back(&stride);
  return numbers;
}

static bool runsAlongLastLoop(const View &view) {
  return !view.sizes.empty() && isOneInteger(view.strides.back());
}

static void version(host::KernelOp kernel) {
  llvm::SetVector<Value> deciding;
  int64_t width = 1;
  for (StageOp stage : kernel.getOps<StageOp>()) {
    const Indices sizes = stage.getLoopSizes();
    // A flat map takes its tail apart.
    if (sizes.empty() || getConstantIntValue(sizes.back()) ||
        (sizes.size() == 1 && stage.getReductions() == 0))
      continue;
    for (Value operand : stage.getViews()) {
      View view = View::of(operand);
      if (!runsAlongLastLoop(view))
        continue;
      width = std::max(width, kWidestAccess / host::byteSize(view.element));
      for (OpFoldResult *number : getDeciding(view))
        if (!getConstantIntValue(*number))
          deciding.insert(cast<Value>(*number));
    }
  }
  // Its numbers may come from the device.
  auto isPrologue = [](Operation &op) { return !isa<StageOp, host::LocalOp, host::ViewOp>(op); };
  if (width == 1 || llvm::any_of(*kernel.getBody(), isPrologue))
    return;
  ImplicitLocOpBuilder b(kernel.getLoc(), kernel);
  Value bits = b.create<arith::ConstantIndexOp>(0), mask = b.create<arith::ConstantIndexOp>(-width);
  DenseMap<Value, Value> rounded;
  for (Value number : deciding) {
    bits = b.createOrFold<arith::OrIOp>(number, bits);
    rounded[number] = b.create<arith::AndIOp>(number, mask);
  }
  Value divides =
      b.create<arith::CmpIOp>(arith::CmpIPredicate::eq, bits, b.create<arith::AndIOp>(bits, mask));
  auto branch = b.create<scf::IfOp>(divides, /*withElseRegion=*/true);
  kernel->moveBefore(branch.elseYield());
  auto wide = cast<host::KernelOp>(branch.getThenBodyBuilder().clone(*kernel));
  for (StageOp stage : wide.getOps<StageOp>())
    changeViews(stage, [&](View &view) {
      for (OpFoldResult &number :
           llvm::concat<OpFoldResult>(view.sizes, view.strides, MutableArrayRef(view.offset)))
        if (Value known = rounded.lookup(dyn_cast<Value>(number)))
          number = known;
    });
}

void versionKernels(ModuleOp module) {
  module.walk([](host::CopyOp copy) { expandCopy(copy); });
  SmallVector<host::KernelOp> kernels;
  module.walk([&](host::KernelOp kernel) { kernels.push_back(kernel); });
  for (host::KernelOp kernel : kernels) {
    coalesceLoops(kernel);
    version(kernel);
  }
}

} // namespace mlir::strew::cuda
