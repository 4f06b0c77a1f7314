#ifndef STREW_TRANSFORMS_PARTITION_REDISTRIBUTOR_H
#define STREW_TRANSFORMS_PARTITION_REDISTRIBUTOR_H

#include "transforms/partition/LocalBuilder.h"
#include "transforms/plan/Planner.h"

#include <unordered_map>
#include <utility>
#include <vector>

namespace mlir::strew {

/// Keeps a rank's pieces of each tensor under the shardings that its users need, and makes each
/// once.
class Redistributor {
public:
  explicit Redistributor(LocalBuilder &builder) : b(builder) {}

  /// Records the piece that defines `tensor`, and plans how to serve all of `needs` at least cost.
  void define(Value tensor, const Sharding &sharding, Value piece,
              ArrayRef<const Sharding *> needs);

  /// Builds at the insertion point what is still missing.
  Value get(Value tensor, const Sharding &sharding, const Sizes &sizes);

  /// Follows the planner's route from a piece that nothing else shares.
  Value convert(Value piece, RankedTensorType type, const Sharding &from, const Sharding &to,
                const Sizes &sizes);

private:
  struct Version {
    Sharding sharding;
    /// Null until a user asks for it.
    Value piece;
    /// The version that it is made from.
    size_t parent = 0;
  };
  using Versions = std::vector<Version>;

  struct Key {
    RankedTensorType type;
    Sharding from;
    Sharding to;

    bool operator==(const Key &) const = default;
  };
  struct KeyHash {
    size_t operator()(const Key &key) const;
  };

  const Route &route(RankedTensorType type, const Sharding &from, const Sharding &to);
  double connect(RankedTensorType type, Versions &versions);
  Value make(Versions &versions, size_t index, RankedTensorType type, const Sizes &sizes);

  LocalBuilder &b;
  DenseMap<Value, Versions> tensors;
  std::unordered_map<Key, Route, KeyHash> routes;
};

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_PARTITION_REDISTRIBUTOR_H
