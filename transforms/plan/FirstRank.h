#ifndef STREW_TRANSFORMS_PLAN_FIRSTRANK_H
#define STREW_TRANSFORMS_PLAN_FIRSTRANK_H

#include "dialect/Dialect.h"
#include "dialect/analysis/AssumedSizes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <cstdint>
#include <optional>

namespace mlir::strew {

/// The shapes in a local program on rank 0, which has the largest piece of every tensor. In a
/// program on whole tensors they are the whole shapes.
class FirstRank {
public:
  /// How many rows a `strew.ragged_all_to_all` brings.
  enum class Load : uint8_t { Even, Worst };

  explicit FirstRank(func::FuncOp local, Load load = Load::Even);
  FirstRank(const FirstRank &) = delete;

  ::strew::Shape shapeOf(Value tensor) const;
  int64_t bytesOf(Value tensor) const;

  /// With its dynamic sizes filled in.
  Transfer transferOf(CollectiveOpInterface op) const;
  /// An estimate for an exchange whose origins depend on data.
  int64_t countedElementsOf(CollectiveOpInterface op) const;

  /// How often one run of `op` runs its regions, if that is known.
  std::optional<int64_t> tripsOf(Operation *op) const;

  /// Whether a size is only typical, or was taken as `kAssumedSize`.
  bool assumesSizes() const { return assumes; }
  bool assumesLoad() const { return isRagged; }

private:
  void evaluate(Block &block);
  std::optional<int64_t> assume(Value scalar) const;
  ::strew::Shape sliceShape(tensor::ExtractSliceOp slice) const;
  ::strew::Shape inferShape(OpResult result);
  /// Its value, or else a bound that a minimum sets.
  std::optional<int64_t> mostOf(OpFoldResult index) const;
  int64_t sizeOf(OpFoldResult index) const;
  ::strew::Shape sizesOf(ArrayRef<int64_t> shape, ValueRange dynamic) const;

  func::FuncOp local;
  Mesh mesh;
  Load load;
  bool isRagged = false;
  mutable SizeEvaluator scalars;
  /// Only for tensors with dynamic sizes.
  DenseMap<Value, ::strew::Shape> shapes;
  mutable bool assumes = false;
};

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_PLAN_FIRSTRANK_H
