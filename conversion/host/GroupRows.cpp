#include "conversion/fuse/Scatter.h"
#include "conversion/host/JoinStages.h"
#include "conversion/host/Passes.h"
#include "conversion/ir/Strides.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/SetVector.h"

namespace mlir::strew {

using host::KernelOp;
using host::StageOp;
using host::View;

namespace {

constexpr size_t kMostStages = 12;

/// Whether, within a row, `access` touches only what `write` writes in that row.
bool staysInRow(const View &write, const View &access, size_t rows) {
  auto leading = llvm::to_vector(llvm::seq<unsigned>(rows));
  if (!isSamePlace(selectDimensions(write, leading), selectDimensions(access, leading)))
    return false;
  auto matches = llvm::to_vector(llvm::seq(rows, write.sizes.size()));
  for (size_t loop = rows; loop < access.sizes.size(); ++loop) {
    if (isZeroInteger(access.strides[loop]))
      continue;
    size_t *match = llvm::find_if(matches, [&](size_t own) {
      return areEqual({access.sizes[loop], access.strides[loop]},
                      {write.sizes[own], write.strides[own]});
    });
    if (match == matches.end())
      return false;
    matches.erase(match);
  }
  return true;
}

bool writesStayInRows(StageOp writer, StageOp other, size_t rows) {
  return llvm::all_of(writer.getOutputs(), [&](Value output) {
    auto overlaps = [&](Value view) { return host::rootOf(view) == host::rootOf(output); };
    return !host::loadsFrom(other, output) && llvm::all_of(other.getViews(), [&](Value view) {
      return !overlaps(view) || staysInRow(View::of(output), View::of(view), rows);
    });
  });
}

/// A reduction down columns is faster with its parallel loop innermost, and so alone.
bool reducesAlongRows(StageOp stage) {
  size_t rows = stage.getParallelCount();
  return rows > 0 && !stage.scatters() && llvm::all_of(stage.getInputs(), [&](Value input) {
           View view = View::of(input);
           double inner = estimate(view.strides.back()), row = estimate(view.strides[rows - 1]);
           return row == 0 || inner <= row;
         });
}

/// The rows that the kernel would have with `next` as its last stage, or 0 if it cannot.
size_t rowsWith(KernelOp kernel, StageOp next) {
  auto stages = llvm::to_vector(kernel.getOps<StageOp>());
  size_t rows = kernel.getRows();
  if (rows == 0)
    rows = (stages.front().getReductions() ? stages.front() : next).getParallelCount();
  if (stages.size() >= kMostStages ||
      (kernel.getRows() == 0 && !stages.front().getReductions() && !next.getReductions()))
    return 0;

  auto fits = [&](StageOp stage) {
    if (stage.getReductions())
      return stage.getParallelCount() == rows && reducesAlongRows(stage);
    return stage.getLoopCount() >= rows;
  };
  if (!fits(next) || !fits(stages.front()) ||
      !areEqual(ArrayRef<OpFoldResult>(next.getLoopSizes()).take_front(rows),
                ArrayRef<OpFoldResult>(stages.front().getLoopSizes()).take_front(rows)))
    return 0;

  bool sharesBuffer = false;
  for (StageOp stage : stages) {
    if (!writesStayInRows(stage, next, rows) || !writesStayInRows(next, stage, rows))
      return 0;
    for (Value view : stage.getViews())
      sharesBuffer |= llvm::any_of(
          next.getInputs(), [&](Value input) { return host::rootOf(input) == host::rootOf(view); });
  }
  return sharesBuffer ? rows : 0;
}

bool holdsOneElementPerRow(host::AllocOp alloc, KernelOp kernel) {
  return llvm::all_of(alloc->getUsers(), [&](Operation *user) {
    auto view = dyn_cast<host::ViewOp>(user);
    return view &&
           llvm::all_of(view->getUsers(),
                        [&](Operation *stage) { return stage->getParentOp() == kernel; }) &&
           llvm::all_of(view.getStaticStrides().drop_front(kernel.getRows()),
                        [](int64_t stride) { return stride == 0; });
  });
}

void makeLocals(KernelOp kernel) {
  llvm::SetVector<Value> written;
  for (StageOp stage : kernel.getOps<StageOp>())
    for (Value output : stage.getOutputs())
      written.insert(host::rootOf(output));
  OpBuilder builder = OpBuilder::atBlockBegin(kernel.getBody());
  for (Value buffer : written) {
    auto alloc = buffer.getDefiningOp<host::AllocOp>();
    // One from outside a loop may carry a value to the next iteration.
    if (!alloc || alloc->getBlock() != kernel->getBlock() || !holdsOneElementPerRow(alloc, kernel))
      continue;
    Value local;
    for (Operation *user : llvm::make_early_inc_range(alloc->getUsers())) {
      View view = View::of(user->getResult(0));
      if (!local)
        local = builder.create<host::LocalOp>(alloc.getLoc(), view.element);
      view.base = local;
      view.offset = builder.getIndexAttr(0);
      llvm::fill(view.strides, view.offset);
      user->getResult(0).replaceAllUsesWith(view.create(builder, user->getLoc()));
      user->erase();
    }
    alloc.erase();
  }
}

void groupIn(Block &block) {
  KernelOp previous;
  for (Operation &op : block) {
    auto kernel = dyn_cast<KernelOp>(op);
    if (!kernel) {
      if (previous && !canMovePast(previous, &op))
        previous = {};
      continue;
    }
    auto stage = dyn_cast<StageOp>(kernel.getBody()->front());
    if (!stage || kernel.getRows() > 0 || isMarkedScatter(stage)) {
      previous = {};
      continue;
    }
    if (size_t rows = previous ? rowsWith(previous, stage) : 0) {
      kernel.getBody()->getOperations().splice(kernel.getBody()->begin(),
                                               previous.getBody()->getOperations());
      kernel.setRows(rows);
      previous.erase();
    }
    previous = kernel;
  }
}

} // namespace

void groupRows(ModuleOp module) {
  module.walk([](Block *block) {
    groupIn(*block);
    joinPointwiseStages(*block);
  });
  SmallVector<KernelOp> groups;
  module.walk([&](KernelOp kernel) {
    if (kernel.getRows() > 0)
      groups.push_back(kernel);
  });
  llvm::for_each(groups, makeLocals);
}

} // namespace mlir::strew
