#ifndef STREW_CONVERSION_IR_MOMENTS_H
#define STREW_CONVERSION_IR_MOMENTS_H

#include "mlir/IR/Operation.h"
#include "llvm/ADT/DenseMap.h"

namespace mlir::strew {

/// Numbers a function's ops in the order in which they run. An `scf` op starts before its regions
/// and ends after them; any other op, with all that it holds, takes one moment.
class Moments {
public:
  explicit Moments(Operation *function);

  int64_t start(Operation *op) const { return spans.at(op).first; }
  int64_t end(Operation *op) const { return spans.at(op).second; }

  /// The op that stands for `op` when it uses something that is defined in `scope`.
  /// A use in a loop that `scope` is outside of recurs, and so is the whole loop's.
  Operation *userWithin(Operation *op, Block *scope) const;

  /// An op's regions as they are numbered. Of two branches the shorter is first, so that the longer
  /// may overwrite what the shorter only passes on.
  static SmallVector<Region *> orderedRegions(Operation *op);

private:
  void number(Operation *op);

  DenseMap<Operation *, std::pair<int64_t, int64_t>> spans;
  int64_t now = 0;
};

} // namespace mlir::strew

#endif // STREW_CONVERSION_IR_MOMENTS_H
