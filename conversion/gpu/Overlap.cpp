#include "conversion/gpu/Ops.h"
#include "conversion/gpu/Passes.h"
#include "conversion/ir/Accesses.h"

#include "conversion/library/Library.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

#include "llvm/ADT/SetVector.h"

#include <algorithm>
#include <deque>
#include <utility>

namespace mlir::strew::cuda {

/// A library's routine and its fallback count as one op.
static bool isControlFlow(Operation *op) {
  auto branch = dyn_cast<scf::IfOp>(op);
  if (branch && branch.getCondition().getDefiningOp<host::OfferOp>())
    return false;
  return isa<host::PauseOp>(op) || op->hasTrait<OpTrait::IsTerminator>() ||
         (op->getNumRegions() > 0 && !isa<host::KernelOp, NcclOp>(op));
}

static void await(NcclOp call, Operation *before) {
  auto collective = cast<host::CollectiveOp>(call.getBody()->front());
  SmallVector<Value> buffers = collective.getSources();
  buffers.push_back(collective.getTarget());
  OpBuilder(before).create<AwaitOp>(collective.getLoc(), call, buffers);
}

static void insertAwaits(Block &block) {
  // They share a stream, so they end in this order, and need not wait for each other.
  std::deque<std::pair<NcclOp, Accesses>> running;
  size_t allowed = 0;
  for (Operation &op : llvm::make_early_inc_range(block)) {
    auto call = dyn_cast<NcclOp>(op);
    auto mark = dyn_cast<host::InFlightOp>(op);
    size_t staying =
        std::min(running.size(), mark ? std::min<size_t>(allowed, mark.getCount()) : allowed);
    if (staying > 0 && !call) {
      Accesses accesses(&op);
      auto last = llvm::find_if(llvm::reverse(running), [&](const auto &each) {
        return isControlFlow(&op) || each.second.conflictsWith(accesses);
      });
      staying = std::min<size_t>(staying, last - running.rbegin());
    }
    for (; running.size() > staying; running.pop_front())
      await(running.front().first, &op);
    if (call)
      running.emplace_back(call, Accesses(call));
    if (mark) {
      allowed = mark.getCount();
      mark.erase();
    }
  }
}

void overlapCollectives(ModuleOp module) {
  llvm::SetVector<Block *> blocks;
  SmallVector<host::CollectiveOp> collectives;
  module.walk([&](Operation *op) {
    if (isa<host::CollectiveOp, host::InFlightOp>(op))
      blocks.insert(op->getBlock());
    // Over no axes it is a local copy, and stays with the kernels.
    if (auto collective = dyn_cast<host::CollectiveOp>(op);
        collective && !getTransfer(collective).axes.empty())
      collectives.push_back(collective);
  });
  for (host::CollectiveOp collective : collectives)
    wrapIn<NcclOp>(collective);
  for (Block *block : blocks)
    insertAwaits(*block);
}

} // namespace mlir::strew::cuda
