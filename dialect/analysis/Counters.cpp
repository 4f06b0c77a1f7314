#include "dialect/analysis/Counters.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

namespace mlir::strew {

void widenCounter(scf::ForOp loop) {
  OpBuilder builder(loop);
  Value counter = loop.getInductionVar();
  auto narrow = dyn_cast<IntegerType>(counter.getType());
  IntegerType wide = builder.getI64Type();
  if (!narrow || narrow.getWidth() >= wide.getWidth())
    return;
  for (OpOperand &bound : loop->getOpOperands().take_front(loop.getNumControlOperands()))
    bound.set(builder.createOrFold<arith::ExtSIOp>(loop.getLoc(), wide, bound.get()));
  counter.setType(wide);
  builder.setInsertionPointToStart(loop.getBody());
  auto truncated = builder.create<arith::TruncIOp>(loop.getLoc(), narrow, counter);
  counter.replaceAllUsesExcept(truncated, truncated);
}

} // namespace mlir::strew
