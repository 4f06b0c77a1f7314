// What follows an entry's pause becomes a function of its own. Of the values that it takes from
// before, it computes those again that cost nothing, such as sizes and addresses. The others, such
// as a scalar that was loaded, pass through memory that the runtime keeps.

#include "conversion/library/Library.h"
#include "runtime/Abi.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

#include <cstddef>

namespace mlir::strew {

void moveAfterPause(AbiBuilder &builder, host::PauseOp pause, func::FuncOp resumption) {
  Block *early = pause->getBlock(), &late = resumption.front();
  late.getOperations().splice(late.begin(), early->getOperations(), std::next(pause->getIterator()),
                              early->back().getIterator());
  // The constant that the early function returns has gone along.
  builder.setInsertionPoint(pause);
  early->back().setOperand(0, builder.create<arith::ConstantIntOp>(0, 32));

  DenseSet<Value> needed;
  resumption.walk([&](Operation *op) { needed.insert_range(op->getOperands()); });
  SmallVector<Operation *> repeated;
  SmallVector<Value> kept;
  for (Operation &op : llvm::reverse(*early)) {
    auto wanted = llvm::filter_to_vector(op.getResults(),
                                         [&](Value result) { return needed.contains(result); });
    if (wanted.empty())
      continue;
    if (op.getNumRegions() == 0 && isMemoryEffectFree(&op)) {
      repeated.push_back(&op);
      needed.insert_range(op.getOperands());
    } else {
      llvm::append_range(kept, wanted);
    }
  }

  IRMapping mapping;
  SmallVector<int64_t> offsets = AbiBuilder::wordOffsets(ValueRange(kept).getTypes());
  auto forEachKept = [&](function_ref<void(Value, Value)> visit) {
    if (kept.empty())
      return;
    Value answer = builder.scratch(sizeof(void *));
    builder.callService(offsetof(::strew::abi::Services, keep),
                        {builder.word(offsets.back()), answer});
    Value memory = builder.loadField(answer, 0, host::pointerType(builder.getContext()));
    for (auto [value, offset] : llvm::zip(kept, offsets))
      visit(value, builder.field(memory, offset));
  };
  forEachKept([&](Value value, Value address) { storeElement(builder, value, address); });
  builder.setInsertionPoint(&late.front());
  forEachKept([&](Value value, Value address) {
    mapping.map(value, builder.loadField(address, 0, value.getType()));
  });
  for (Operation *op : llvm::reverse(repeated))
    builder.clone(*op, mapping);
  resumption.walk([&](Operation *op) {
    for (OpOperand &operand : op->getOpOperands())
      operand.set(mapping.lookupOrDefault(operand.get()));
  });
  pause.erase();
}

} // namespace mlir::strew
