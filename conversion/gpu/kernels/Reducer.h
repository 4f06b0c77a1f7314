#ifndef STREW_CONVERSION_GPU_KERNELS_REDUCER_H
#define STREW_CONVERSION_GPU_KERNELS_REDUCER_H

#include "conversion/ir/Ops.h"

#include "mlir/IR/ImplicitLocOpBuilder.h"

#include <optional>
#include <vector>

namespace mlir::strew::cuda {

/// The associative, commutative op with which a stage folds terms into one accumulator.
class Reducer {
public:
  /// One for each output, or nothing if the stage must run in order.
  static std::optional<std::vector<Reducer>> allOf(host::StageOp stage);

  /// The value that the body folds in.
  Value term() const { return termValue; }
  Type type() const { return termValue.getType(); }
  Value identity(ImplicitLocOpBuilder &builder) const;
  Value combine(ImplicitLocOpBuilder &builder, Value a, Value b) const;

private:
  Reducer(Operation *op, Value term) : name(op->getName()), termValue(term) {}

  OperationName name;
  Value termValue;
};

} // namespace mlir::strew::cuda

#endif // STREW_CONVERSION_GPU_KERNELS_REDUCER_H
