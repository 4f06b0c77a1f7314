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
  /// The type of partial results: 16-bit floats are combined in f32.
  Type type() const;
  Value identity(ImplicitLocOpBuilder &builder) const;
  Value widen(ImplicitLocOpBuilder &builder, Value element) const;
  Value narrow(ImplicitLocOpBuilder &builder, Value partial) const;
  Value combine(ImplicitLocOpBuilder &builder, Value a, Value b) const;

private:
  Reducer(Operation *op, Value term)
      : name(op->getName()), element(op->getResult(0).getType()), termValue(term) {}

  OperationName name;
  Type element;
  Value termValue;
};

} // namespace mlir::strew::cuda

#endif // STREW_CONVERSION_GPU_KERNELS_REDUCER_H
