// Builds calls of routines, and brings their operands into shape.

#ifndef STREW_CONVERSION_ROUTINES_CALLS_H
#define STREW_CONVERSION_ROUTINES_CALLS_H

#include "conversion/ir/Strides.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::strew {

/// For each dimension of a routine's operand, the dimensions of a tensor that it merges. With none
/// it has size 1. Those that are left out must have size 1 too.
using DimGroups = SmallVector<SmallVector<int64_t, 2>>;

Value mergeDims(ImplicitLocOpBuilder &b, Value tensor, const DimGroups &groups);

/// The way back, to a tensor of these sizes.
Value unmergeDims(ImplicitLocOpBuilder &b, Value merged, const DimGroups &groups,
                  ArrayRef<OpFoldResult> sizes);

class RoutineBuilder {
public:
  RoutineBuilder(ImplicitLocOpBuilder &b, StringRef name, int64_t alignment)
      : b(b), name(name), alignment(alignment) {}

  /// `order` is as for `strew_host.tensor_routine`.
  void addSource(StringRef role, Value tensor, ArrayRef<int64_t> order = {});
  /// They follow all sources.
  void addTarget(StringRef role, ArrayRef<OpFoldResult> sizes, Type element,
                 ArrayRef<int64_t> order = {});
  SmallVector<Value> call();

  NamedAttrList options;

private:
  ImplicitLocOpBuilder &b;
  StringRef name;
  int64_t alignment;
  SmallVector<Value> sources, shapes;
  SmallVector<StringRef> roles;
  SmallVector<Attribute> orders;
};

/// Values that a branch replaces. Each is stored as the row-major tensor of its merged dimensions,
/// so that the routine can write it there.
struct OfferedResult {
  Value original;
  DimGroups groups;
  Indices sizes;
};

/// Moves `ops`, of which the last says where, to the second branch of an offer. Any of the others
/// that is used elsewhere is copied. `call` builds the first branch, and gives the merged results.
/// `condition` may be null.
void offerInPlaceOf(ArrayRef<Operation *> ops, ArrayRef<OfferedResult> results, Value condition,
                    function_ref<SmallVector<Value>(ImplicitLocOpBuilder &)> call);

/// `init + sum`, in the type of `init`.
Value addSumToInit(ImplicitLocOpBuilder &b, Value sum, Value init);

} // namespace mlir::strew

#endif // STREW_CONVERSION_ROUTINES_CALLS_H
