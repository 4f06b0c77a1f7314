#include "conversion/ir/Accesses.h"

#include "conversion/ir/Ops.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"

namespace mlir::strew {

/// A pointer that control flow chose may be any.
static bool isChosen(Value root) {
  return isa<BlockArgument>(root) || root.getDefiningOp()->getNumRegions() > 0;
}

static bool overlap(ArrayRef<Value> some, ArrayRef<Value> others) {
  return llvm::any_of(some, [&](Value a) {
    return llvm::any_of(others, [&](Value b) { return a == b || isChosen(a) || isChosen(b); });
  });
}

Accesses::Accesses(Operation *op) {
  op->walk([&](Operation *inner) {
    if (inner->hasTrait<OpTrait::HasRecursiveMemoryEffects>() ||
        isa<host::CheckOp, host::CountFlopsOp, host::InFlightOp, host::OfferOp,
            host::ScalarResultOp>(inner) ||
        (isa<cf::AssertOp>(inner) && inner->getParentOfType<host::StageOp>()))
      return;
    auto interface = dyn_cast<MemoryEffectOpInterface>(inner);
    SmallVector<MemoryEffects::EffectInstance> effects;
    if (interface)
      interface.getEffects(effects);
    isOpaque |= !interface;
    for (const MemoryEffects::EffectInstance &effect : effects) {
      if (!effect.getValue())
        isOpaque = true;
      else if (!isa<MemoryEffects::Allocate>(effect.getEffect()))
        (isa<MemoryEffects::Read>(effect.getEffect()) ? reads : writes)
            .push_back(host::rootOf(effect.getValue()));
    }
  });
}

bool Accesses::conflictsWith(const Accesses &other) const {
  return isOpaque || other.isOpaque || overlap(writes, other.writes) ||
         overlap(writes, other.reads) || overlap(reads, other.writes);
}

void Accesses::ignore(Value buffer) {
  llvm::erase(reads, buffer);
  llvm::erase(writes, buffer);
}

} // namespace mlir::strew
