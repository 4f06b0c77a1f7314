#ifndef STREW_TRANSFORMS_SCHEDULE_DRAFT_H
#define STREW_TRANSFORMS_SCHEDULE_DRAFT_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::strew {

/// A copy of a function beside it, on which a change is tried.
class Draft {
public:
  explicit Draft(func::FuncOp original)
      : original(original), copy(cast<func::FuncOp>(OpBuilder(original).clone(*original, own))) {}

  func::FuncOp operator*() const { return *copy; }

  /// Gives the original the copy's ops.
  void adopt() { original.getBody().takeBody(copy->getBody()); }

  /// From the original's ops and values to the copy's.
  IRMapping own;

private:
  func::FuncOp original;
  OwningOpRef<func::FuncOp> copy;
};

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_SCHEDULE_DRAFT_H
