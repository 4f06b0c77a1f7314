#include "transforms/partition/Pause.h"

#include "dialect/Dialect.h"
#include "dialect/Late.h"

#include "llvm/ADT/STLExtras.h"

namespace mlir::strew {

void insertPause(func::FuncOp function) {
  if (!hasLateTensors(function))
    return;
  Block &body = function.front();
  SmallVector<OpOperand *> early = getEarlyResults(function);
  auto values = llvm::map_to_vector(early, [](OpOperand *result) { return result->get(); });
  DenseSet<Operation *> needed;
  auto need = [&](Value value) { needed.insert(value.getDefiningOp()); };
  llvm::for_each(values, need);
  for (Operation &op : llvm::reverse(body))
    if (needed.contains(&op))
      op.walk([&](Operation *user) { llvm::for_each(user->getOperands(), need); });

  Operation *firstLate = body.getTerminator();
  for (BlockArgument argument : llvm::make_filter_range(body.getArguments(), isLate))
    for (Operation *user : argument.getUsers())
      if (Operation *step = body.findAncestorOpInBlock(*user); step->isBeforeInBlock(firstLate))
        firstLate = step;
  OpBuilder builder(firstLate);
  auto pause = builder.create<BarrierOp>(function.getLoc(), ValueRange(values).getTypes(), values,
                                         /*pause=*/true);
  for (Operation &op :
       llvm::make_early_inc_range(llvm::make_range(firstLate->getIterator(), body.end())))
    if (needed.contains(&op))
      op.moveBefore(pause);
  for (auto [result, passed] : llvm::zip_equal(early, pause.getResults()))
    result->set(passed);
}

} // namespace mlir::strew
