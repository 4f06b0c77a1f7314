// strew.attention and its gradient. AttentionOp.td has examples.

#ifndef STREW_DIALECT_ATTENTIONOP_H
#define STREW_DIALECT_ATTENTIONOP_H

#include "dialect/Dialect.h"

#include "llvm/ADT/DenseSet.h"

#define GET_OP_CLASSES
#include "dialect/AttentionOp.h.inc"

namespace mlir::strew {

/// Either of the two ops, for `isa`, `dyn_cast` and `walk`. Its methods mean what theirs do.
class AnyAttentionOp : public Op<AnyAttentionOp> {
public:
  using Op::Op;
  static bool classof(Operation *op) { return isa<AttentionOp, AttentionGradOp>(op); }

  bool isGradient() { return isa<AttentionGradOp>(getOperation()); }
  TypedValue<RankedTensorType> getQuery() { return getTensor(0); }
  TypedValue<RankedTensorType> getKey() { return getTensor(1); }
  TypedValue<RankedTensorType> getValue() { return getTensor(2); }
  OperandRange getInputs() { return getInputsMutable(); }
  MutableOperandRange getInputsMutable();
  SmallVector<AffineMap> getInputMaps();
  void setInputMaps(ArrayRef<AffineMap> maps);
  /// How many of the first inputs get a gradient.
  unsigned getInputGradCount() { return isGradient() ? getOperation()->getNumResults() - 3 : 0; }
  double getScale();
  Block *getBody() { return &getOperation()->getRegion(0).front(); }
  /// The region's arguments for the score and for the inputs that get a gradient.
  ValueRange getDifferentiated() {
    return getBody()->getArguments().take_front(1 + getInputGradCount());
  }

  unsigned getBatchRank() { return getKey().getType().getRank() - 2; }
  unsigned getLoopCount() { return getQuery().getType().getRank(); }
  unsigned getQueryLoop() { return getLoopCount() - 2; }
  unsigned getKeyLoop() { return getLoopCount() - 1; }
  FloatType getScoreType();
  SmallVector<AffineMap> getIndexingMaps();
  SmallVector<OpFoldResult> createLoopSizes(OpBuilder &builder);

private:
  TypedValue<RankedTensorType> getTensor(unsigned number) {
    return cast<TypedValue<RankedTensorType>>(getOperation()->getOperand(number));
  }
};

/// Some arguments of a region of scalars, and all that it computes from them.
DenseSet<Value> findDependents(ValueRange arguments);

/// The first op that computes a float from those arguments, and that cannot be differentiated.
Operation *findStepWithoutSlope(ValueRange arguments);

void registerAttentionOps(Dialect &dialect);

} // namespace mlir::strew

#endif // STREW_DIALECT_ATTENTIONOP_H
