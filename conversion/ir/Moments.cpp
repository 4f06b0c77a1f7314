#include "conversion/ir/Moments.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::strew {

Moments::Moments(Operation *function) {
  for (Operation &op : function->getRegion(0).getOps())
    number(&op);
}

void Moments::number(Operation *op) {
  int64_t first = ++now;
  if (isa_and_nonnull<scf::SCFDialect>(op->getDialect()) && op->getNumRegions() > 0) {
    for (Region *region : orderedRegions(op))
      for (Operation &inner : region->getOps())
        number(&inner);
    ++now;
  }
  spans[op] = {first, now};
}

Operation *Moments::userWithin(Operation *op, Block *scope) const {
  while (!spans.contains(op))
    op = op->getParentOp();
  Operation *user = op;
  while (op->getBlock() != scope) {
    op = op->getParentOp();
    if (isa<LoopLikeOpInterface>(op))
      user = op;
  }
  return user;
}

SmallVector<Region *> Moments::orderedRegions(Operation *op) {
  auto regions = llvm::to_vector(llvm::make_pointer_range(op->getRegions()));
  auto length = [](Region *region) { return llvm::range_size(region->getOps()); };
  if (isa<scf::IfOp>(op) && length(regions[1]) < length(regions[0]))
    std::swap(regions[0], regions[1]);
  return regions;
}

} // namespace mlir::strew
