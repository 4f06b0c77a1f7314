#ifndef STREW_CONVERSION_BUFFERIZE_DESTINATIONS_H
#define STREW_CONVERSION_BUFFERIZE_DESTINATIONS_H

#include "conversion/bufferize/Memory.h"

namespace mlir::strew {

/// Looks ahead from a tensor that is about to be written, for a place that saves a copy later.
class Destinations {
public:
  explicit Destinations(Memory &memory) : memory(memory) {}

  /// A buffer into which a terminator's operand must go.
  struct Slot {
    Value base;
    /// Null sizes mean that the buffer is dense in `order` for whatever sizes the tensor has.
    std::optional<host::View> view;
    SmallVector<int64_t> order;
  };

  void assign(OpOperand &operand, Slot slot) { slots[&operand] = std::move(slot); }

  /// Gives `inner` the slot of `outer`, which then needs no filling.
  void passOn(OpOperand &outer, OpOperand &inner) {
    slots[&inner] = slots.lookup(&outer);
    filled.insert(&outer);
  }
  bool isFilled(OpOperand &operand) const { return filled.contains(&operand); }
  /// The slot of a terminator's operand of these sizes. If they might not fit, that is asserted.
  host::View slotOf(OpOperand &operand, ArrayRef<OpFoldResult> sizes);

  /// The place may still be in use.
  std::optional<host::View> find(Value tensor, ArrayRef<OpFoldResult> sizes) {
    return search(tensor, sizes, /*isPermuted=*/false, /*depth=*/0);
  }

  /// That place if it is free, or else `Memory::allocateLike`. It is reserved.
  host::View place(Value tensor, ArrayRef<OpFoldResult> sizes, ArrayRef<host::View> sources = {});

private:
  std::optional<host::View> search(Value tensor, ArrayRef<OpFoldResult> sizes, bool isPermuted,
                                   int depth);
  std::optional<host::View> through(OpOperand &use, ArrayRef<OpFoldResult> sizes, bool isPermuted,
                                    int depth);
  std::optional<host::View> throughReshape(Operation *op, ArrayRef<OpFoldResult> sizes,
                                           bool isPermuted, int depth);

  Memory &memory;
  DenseMap<OpOperand *, Slot> slots;
  DenseSet<OpOperand *> filled;
};

/// The sizes of a `strew.view`'s result. There are none if an operand is yet to be computed.
std::optional<Indices> reshapedSizes(Memory &memory, Operation *op, ArrayRef<OpFoldResult> source);

} // namespace mlir::strew

#endif // STREW_CONVERSION_BUFFERIZE_DESTINATIONS_H
