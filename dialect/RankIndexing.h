// Emits the ownership formulas of layout/Cut.h as IR, for the rank that runs it.

#ifndef STREW_DIALECT_RANKINDEXING_H
#define STREW_DIALECT_RANKINDEXING_H

#include "dialect/Dialect.h"

#include "mlir/IR/Builders.h"

#include <cstdint>
#include <optional>

namespace mlir::strew {

/// An index with operators, which fold constants and otherwise build `arith` ops.
class IndexValue {
public:
  explicit IndexValue(int64_t constant) : constant(constant) {}
  IndexValue(OpBuilder &builder, Location loc, OpFoldResult index);

  OpFoldResult get(Builder &builder) const;
  /// Needs that this or an index it was computed from came with a builder.
  Value materialize() const;

  friend IndexValue operator+(IndexValue a, IndexValue b);
  friend IndexValue operator-(IndexValue a, IndexValue b);
  friend IndexValue operator*(IndexValue a, IndexValue b);
  friend IndexValue operator/(IndexValue a, IndexValue b);
  friend IndexValue operator%(IndexValue a, IndexValue b);
  friend IndexValue minOf(IndexValue a, IndexValue b);
  friend IndexValue maxOf(IndexValue a, IndexValue b);
  friend IndexValue ifWithin(IndexValue value, IndexValue bound, IndexValue inside,
                             IndexValue outside);

private:
  template <typename Op, typename Fold>
  static IndexValue apply(IndexValue a, IndexValue b, Fold fold);
  IndexValue sitedLike(const IndexValue &other) const;
  bool is(int64_t number) const { return !value && constant == number; }

  OpBuilder *builder = nullptr;
  LocationAttr loc;
  /// Null for a constant.
  Value value;
  int64_t constant = 0;
};

/// Builds at the builder's insertion point of the moment. `size` is always a dimension's global
/// size.
class RankIndexing {
public:
  RankIndexing(OpBuilder &builder, Location loc, FlatSymbolRefAttr meshName, const Mesh &mesh)
      : builder(builder), loc(loc), meshName(meshName), mesh(mesh) {}

  IndexValue at(OpFoldResult index) const { return {builder, loc, index}; }
  IndexValue coordinate(const SubAxis &axis) const;

  /// The same for another rank: number `member` of this one's group over `axes`.
  RankIndexing ofMember(Axes axes, IndexValue member) const;

  /// Whether the rank is the first of its group over `axes`, as an i1.
  Value isFirst(const Axes &axes) const;

  /// A constant where all ranks agree.
  OpFoldResult localSize(const Sharding &sharding, int dim, OpFoldResult size) const;
  SmallVector<OpFoldResult> localShape(const Sharding &sharding,
                                       ArrayRef<OpFoldResult> shape) const;

  OpFoldResult toGlobal(const Sharding &sharding, int dim, OpFoldResult size,
                        OpFoldResult local) const;
  /// Negative where the rank does not hold the index, if the dimension is cut at all.
  OpFoldResult toLocal(const Sharding &sharding, int dim, OpFoldResult size,
                       OpFoldResult global) const;

private:
  OpBuilder &builder;
  Location loc;
  FlatSymbolRefAttr meshName;
  const Mesh &mesh;
  /// If it is not the rank that runs.
  std::optional<IndexValue> other;
};

} // namespace mlir::strew

#endif // STREW_DIALECT_RANKINDEXING_H
