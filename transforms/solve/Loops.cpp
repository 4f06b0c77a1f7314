#include "transforms/solve/Loops.h"

#include "transforms/plan/Catalog.h"
#include "transforms/plan/Graph.h"
#include "transforms/solve/AutoShard.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/SetVector.h"

#include <cstdint>

namespace mlir::strew {

/// Solves a copy, since solving leaves a plan on record.
static bool fitsAsItIs(func::FuncOp function, const CostModel &model, int64_t memoryLimit) {
  ScopedDiagnosticHandler quiet(function.getContext(), [](Diagnostic &) {});
  OwningOpRef<Operation *> copy = OpBuilder(function).clone(*function);
  FailureOr<Graph> built = Graph::build(cast<func::FuncOp>(*copy));
  if (failed(built))
    return true;
  Catalog catalog(built.value(), model);
  return succeeded(autoShard(built.value(), catalog, model, memoryLimit));
}

bool unhoistIfNeeded(const Graph &graph, const CostModel &model, int64_t memoryLimit) {
  SmallVector<Region *> bodies;
  graph.function->walk([&](Operation *op) {
    if (isa<scf::ForOp, scf::WhileOp>(op) && !op->getParentOfType<linalg::LinalgOp>() &&
        !op->hasAttr(kResultShardingsAttr))
      for (Region &region : op->getRegions())
        bodies.push_back(&region);
  });
  if (bodies.empty() || fitsAsItIs(graph.function, model, memoryLimit))
    return false;
  for (Region *body : bodies) {
    llvm::SetVector<Value> captured;
    getUsedValuesDefinedAbove(*body, captured);
    auto builder = OpBuilder::atBlockBegin(&body->front());
    for (Value value : captured) {
      if (!graph.netOf.contains(value))
        continue;
      auto barrier = builder.create<BarrierOp>(body->getLoc(), TypeRange(value.getType()), value);
      value.replaceUsesWithIf(barrier.getResult(0), [&](OpOperand &use) {
        return use.getOwner() != barrier && body->isAncestor(use.getOwner()->getParentRegion());
      });
    }
  }
  return true;
}

} // namespace mlir::strew
