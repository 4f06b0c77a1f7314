#ifndef STREW_CONVERSION_HOST_SIZES_H
#define STREW_CONVERSION_HOST_SIZES_H

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"

namespace mlir::strew {

/// The operands that a loop or branch passes on as `value`, a loop's first value first. Empty for
/// any other value.
SmallVector<OpOperand *, 2> sourcesOf(Value value);

/// The results of a loop or branch, and the arguments of its regions.
SmallVector<Value> passedBy(Operation *op);

/// Clones the ops that lead to `value`, back to values that are mapped or not `isCloned`.
Value cloneTowards(Value value, OpBuilder &builder, IRMapping &mapping,
                   function_ref<bool(Value)> isCloned);

/// Computes, at a builder's insertion point, what can be known of an entry's scalars before it
/// runs, from the rank and the global sizes.
class SizeHoister {
public:
  /// The sizes of results have no fallback. They may also depend on integer arguments, and a loop
  /// is taken not to change one, which the entry then asserts.
  SizeHoister(ImplicitLocOpBuilder &builder, bool isForResults)
      : builder(builder), isForResults(isForResults) {}

  /// Null if it depends on data or on an iteration.
  Value exact(Value scalar);

  /// Repeats the block's assertions that need no argument but those that sizes have needed so far.
  void repeatAssertions(Block &block);

  /// Null if there is none.
  Value upperBound(Value index) { return bounds(index).most; }

private:
  /// Either end may be null.
  struct Bounds {
    Value least, most;
  };

  Value computeExact(Value scalar);
  Bounds bounds(Value index);
  Bounds computeBounds(Value index);
  Bounds hullOfSources(Value index);
  Bounds multiply(Bounds a, Bounds b);
  template <typename Op>
  Value both(Value a, Value b);
  template <typename Op>
  Value any(Value a, Value b);

  ImplicitLocOpBuilder &builder;
  bool isForResults;
  DenseMap<Value, Value> exacts;
  DenseMap<Value, Bounds> known;
};

} // namespace mlir::strew

#endif // STREW_CONVERSION_HOST_SIZES_H
