// Sizes that are known only at run time, as prices, reports and memory plans all take them.

#ifndef STREW_DIALECT_ANALYSIS_ASSUMEDSIZES_H
#define STREW_DIALECT_ANALYSIS_ASSUMEDSIZES_H

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Value.h"
#include "llvm/ADT/DenseMap.h"

#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

namespace mlir::strew {

/// What a dynamic size counts as in prices, if no better figure is known. No result depends on it,
/// so choices that must suit any size do not use it: the order of an einsum, and the width of a
/// sum.
inline constexpr int64_t kAssumedSize = 1024;

/// What an argument with these attributes counts as: its size along `dim`, or an integer's value.
/// That is `kAssumedSize` unless it has a `strew.typical`.
int64_t typicalSize(DictionaryAttr argument, size_t dim = 0);

/// Works out a program's integers by folding the ops that make them. Told that `%rank` is 0 and
/// `%rows` is 1,024, it finds the size of the first rank's piece from the `arith` ops on those.
class SizeEvaluator {
public:
  /// Asked about each value that does not fold.
  using Assumption = std::function<std::optional<int64_t>(Value, SizeEvaluator &)>;

  explicit SizeEvaluator(Assumption assume) : assume(std::move(assume)) {}

  std::optional<int64_t> operator()(Value integer);

private:
  IntegerAttr evaluate(Value value);
  IntegerAttr fold(Operation *op);

  Assumption assume;
  DenseMap<Value, IntegerAttr> known;
};

} // namespace mlir::strew

#endif // STREW_DIALECT_ANALYSIS_ASSUMEDSIZES_H
