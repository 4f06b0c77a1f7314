#ifndef STREW_CONVERSION_IR_ACCESSES_H
#define STREW_CONVERSION_IR_ACCESSES_H

#include "mlir/IR/Operation.h"

namespace mlir::strew {

/// The buffers that an op of a host program, with all that it holds, reads and writes.
class Accesses {
public:
  explicit Accesses(Operation *op);

  /// Whether the two must keep their order.
  bool conflictsWith(const Accesses &other) const;
  void ignore(Value buffer);

private:
  SmallVector<Value> reads;
  SmallVector<Value> writes;
  /// It has effects of another kind, as a barrier does.
  bool isOpaque = false;
};

} // namespace mlir::strew

#endif // STREW_CONVERSION_IR_ACCESSES_H
