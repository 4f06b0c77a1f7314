// A sharding says how a tensor lies on a mesh: it gives a placement to some of the sub-axes.
//
// On the mesh [dp = 2, tp = 4], a tensor of 8 x 16 may have these:
//
//   as written                   placements   each rank has
//   [replicate, replicate]       0            the whole tensor
//   [shard(0), shard(1)]         2            a piece of 4 x 4
//   [replicate, partial(sum)]    1            8 x 16 terms; the tensor is their sum over tp
//
// A shard placement is also called a cut. Cut.h says which indices it keeps.

#ifndef STREW_LAYOUT_SHARDING_H
#define STREW_LAYOUT_SHARDING_H

#include "layout/Mesh.h"

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace strew {

using Shape = std::vector<int64_t>;
using ShapeRef = std::span<const int64_t>;

/// A size known only at run time. Equal to MLIR's `ShapedType::kDynamic`.
inline constexpr int64_t kDynamic = std::numeric_limits<int64_t>::min();

/// Max and min are signed on integers, i1 included, and propagate NaN on floats.
enum class Combiner : uint8_t { Sum, Max, Min, Prod };

/// What one sub-axis does with the piece that the sub-axes before it left.
struct Placement {
  enum class Kind : uint8_t { Shard, Partial, Open };

  SubAxis axis;
  Kind kind = Kind::Shard;
  Combiner combiner = Combiner::Sum;
  int dim = 0;
  /// The number of equal groups. It is 1 where `groupSizes` is given.
  int64_t groups = 1;
  std::vector<int64_t> groupSizes;
  int64_t unit = 1;
  /// If it is not negative, the rank at this coordinate keeps all, and the others nothing.
  int64_t owner = -1;

  static Placement shard(SubAxis axis, int dim);
  static Placement on(SubAxis axis, int64_t owner);
  static Placement partial(SubAxis axis, Combiner combiner);

  bool isShard() const { return kind == Kind::Shard; }
  bool isPartial() const { return kind == Kind::Partial; }
  bool isOpen() const { return kind == Kind::Open; }
  bool cuts(int dimension) const { return isShard() && dim == dimension; }
  bool hasOwner() const { return owner >= 0; }
  bool isGrouped() const { return groups != 1 || !groupSizes.empty(); }
  bool operator==(const Placement &) const = default;
};

/// The shard placements of one dimension, in the order in which they apply.
using Cuts = std::vector<Placement>;

/// How a tensor lies on a mesh. Sub-axes that are not listed replicate.
struct Sharding {
  /// On disjoint sub-axes, in mesh order.
  std::vector<Placement> placements;

  /// Inserts at its place in mesh order.
  void add(Placement placement);
  bool uses(const SubAxis &axis) const;
  bool cuts(int dim) const;
  Cuts cutsOf(int dim) const;
  Axes shardAxes() const;
  Axes partialAxes() const;
  /// Set if and only if the sharding is partial.
  std::optional<Combiner> combiner() const;
  Sharding withoutPartials() const;
  bool isReplicated() const { return placements.empty(); }
  bool isOpen() const;
  bool operator==(const Sharding &) const = default;
};

/// Compares their `cutsOf(dim)` without making them.
bool haveSameCuts(const Sharding &a, const Sharding &b, int dim);

struct ShardingHash {
  size_t operator()(const Sharding &sharding) const;
};

/// A digit of a mesh axis and its placement, which is null if it replicates.
struct AxisPart {
  int64_t size;
  const Placement *placement;
};

/// The digits into which `sharding` divides a whole mesh axis, major first.
std::vector<AxisPart> partsOf(const Sharding &sharding, const SubAxis &axis);

std::string_view toString(Combiner combiner);
std::string toString(const Placement &placement);

/// As in the IR, without the brackets: `shard(0), replicate`.
std::string toString(const Sharding &sharding, const Mesh &mesh);

} // namespace strew

#endif // STREW_LAYOUT_SHARDING_H
