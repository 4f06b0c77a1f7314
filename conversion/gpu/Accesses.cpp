#include "conversion/gpu/Accesses.h"

#include "conversion/gpu/Ops.h"
#include "conversion/ir/Ops.h"
#include "dialect/LocalProgram.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"

#include <optional>

namespace mlir::strew::cuda {
namespace {

/// The caller's buffers are numbered, results after arguments.
std::optional<uint64_t> numberOf(Operation *root) {
  if (auto argument = dyn_cast<host::ArgumentOp>(root))
    return argument.getNumber();
  auto result = dyn_cast<host::ResultOp>(root);
  if (!result)
    return std::nullopt;
  auto entry = root->getParentOfType<host::EntryOp>();
  auto attributes = cast<DictionaryAttr>(entry.getResultAttrs()[result.getNumber()]);
  auto alias = attributes.getAs<IntegerAttr>(kAliasAttr);
  return alias ? alias.getInt() : entry.getArgumentAttrs().size() + result.getNumber();
}

bool mayAlias(Value a, Value b) {
  // A pointer that control flow chose may be any.
  for (Value root : {a, b})
    if (!isa_and_nonnull<host::ArgumentOp, host::ResultOp, host::AllocOp, host::ConstantOp,
                         host::LocalOp, FailureFlagOp>(root.getDefiningOp()))
      return true;
  std::optional<uint64_t> number = numberOf(a.getDefiningOp());
  return a == b || (number && number == numberOf(b.getDefiningOp()));
}

bool overlap(ArrayRef<Value> some, ArrayRef<Value> others) {
  return llvm::any_of(
      some, [&](Value a) { return llvm::any_of(others, [&](Value b) { return mayAlias(a, b); }); });
}

} // namespace

Accesses::Accesses(Operation *op) {
  op->walk([&](Operation *inner) {
    if (inner->hasTrait<OpTrait::HasRecursiveMemoryEffects>() ||
        isa<NcclOp, AwaitOp, host::CheckOp, host::CountFlopsOp, host::ScalarResultOp>(inner) ||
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

} // namespace mlir::strew::cuda
