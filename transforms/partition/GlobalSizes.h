#ifndef STREW_TRANSFORMS_PARTITION_GLOBALSIZES_H
#define STREW_TRANSFORMS_PARTITION_GLOBALSIZES_H

#include "dialect/rules/Rule.h"
#include "transforms/partition/LocalBuilder.h"

#include "mlir/IR/IRMapping.h"

#include <tuple>

namespace mlir::strew {

/// The global shape of each tensor of the source program, as values of the local program. A rank's
/// own tensors cannot tell it.
class GlobalSizes {
public:
  /// `scalars` maps the source program's scalars to the local program's.
  GlobalSizes(LocalBuilder &builder, const IRMapping &scalars) : b(builder), scalars(scalars) {}

  /// A size is null if only running its op tells it.
  Sizes of(Value tensor) const;
  void set(Value tensor, ValueRange dynamicSizes);
  SmallVector<Value> dynamicOf(Value tensor) const;

  /// Works out the sizes of the results of `op`, and asserts that those of its operands agree.
  void infer(Operation *op, const Rule &rule, ArrayRef<OpOperand *> uses);

  /// Takes the sizes that are still missing from the local tensor, which is whole in them.
  void complete(Value tensor, Value local);

  /// The value of a `tensor.dim`, at `index` in the local program.
  Value sizeAt(Value tensor, Value index);

  void assertEqual(OpFoldResult first, OpFoldResult second, const Twine &what);

  /// An index of the source program, in the local program.
  OpFoldResult local(OpFoldResult index) const;

private:
  OpFoldResult inferDim(OpResult result, int64_t dim);
  OpFoldResult sumOfParts(Operation *op, int64_t dim);
  void checkParts(Operation *op);
  void checkView(ViewOp op);

  LocalBuilder &b;
  const IRMapping &scalars;
  /// Only for tensors with dynamic sizes.
  DenseMap<Value, Sizes> known;
  DenseSet<std::tuple<Block *, void *, void *>> asserted;
};

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_PARTITION_GLOBALSIZES_H
