#include "transforms/partition/Tidy.h"

#include "dialect/Dialect.h"
#include "support/DeadOps.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SetVector.h"

#include <cstddef>
#include <utility>

namespace mlir::strew {

/// Lets a loop merely pass on the values on which neither a used result nor an effect depends.
static void stopUpdatingUnused(scf::ForOp loop) {
  llvm::SetVector<Value> needed;
  auto needOperands = [&](Operation *root) {
    root->walk([&](Operation *op) { needed.insert(op->operand_begin(), op->operand_end()); });
  };
  for (auto [result, argument] : llvm::zip(loop.getResults(), loop.getRegionIterArgs()))
    if (!result.use_empty())
      needed.insert(argument);
  for (Operation &op : loop.getBody()->without_terminator())
    if (!wouldOpBeTriviallyDead(&op))
      needOperands(&op);
  for (size_t next = 0; next < needed.size(); ++next) {
    Value value = needed[next];
    if (value.getParentBlock() != loop.getBody())
      continue;
    if (Operation *op = value.getDefiningOp())
      needOperands(op);
    else if (OpOperand *yielded = loop.getTiedLoopYieldedValue(cast<BlockArgument>(value)))
      needed.insert(yielded->get());
  }
  for (BlockArgument argument : loop.getRegionIterArgs())
    if (!needed.contains(argument))
      loop.getTiedLoopYieldedValue(argument)->set(argument);
}

/// Drops the values that loops only pass on, and loops of no or one iteration. Tells if it did.
static bool simplifyLoops(func::FuncOp function) {
  SmallVector<Operation *> loops;
  function.walk([&](scf::ForOp loop) {
    stopUpdatingUnused(loop);
    loops.push_back(loop);
  });
  if (loops.empty())
    return false;
  RewritePatternSet patterns(function.getContext());
  scf::ForOp::getCanonicalizationPatterns(patterns, function.getContext());
  GreedyRewriteConfig config;
  config.setStrictness(GreedyRewriteStrictness::ExistingAndNewOps)
      .enableFolding(false)
      .enableConstantCSE(false);
  bool changed = false;
  (void)applyOpPatternsGreedily(loops, std::move(patterns), config, &changed);
  return changed;
}

void tidy(func::FuncOp function) {
  do
    removeDeadOps(function);
  while (simplifyLoops(function));
  // Each op works out the ranks' offsets and sizes afresh.
  if (!function.walk([](AxisIndexOp) { return WalkResult::interrupt(); }).wasInterrupted())
    return;
  IRRewriter rewriter(function.getContext());
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, function);
}

} // namespace mlir::strew
