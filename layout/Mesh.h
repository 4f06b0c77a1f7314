// A mesh arranges the ranks in a grid with named axes. In [dp = 2, tp = 6], rank 9 has the
// coordinate 1 on dp and 3 on tp, because 9 = 1 * 6 + 3.
//
// A sub-axis is a whole axis or one digit of it. If tp is split as 2 x 3, there are these:
//
//   name      stride   size   coordinate of rank 9
//   dp             6      2   1
//   tp             1      6   3
//   tp:(1)2        3      2   1
//   tp:(2)3        1      3   0

#ifndef STREW_LAYOUT_MESH_H
#define STREW_LAYOUT_MESH_H

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace strew {

/// A mesh axis or one of its mixed-radix digits. Ranks count row-major, so a larger stride means an
/// earlier axis.
struct SubAxis {
  /// The mesh axis that this is, or is a part of.
  int axis = 0;
  /// The distance in ranks between neighbours.
  int64_t stride = 1;
  int64_t size = 1;

  int64_t coordinate(int64_t rank) const { return rank / stride % size; }
  int64_t span() const { return stride * size; }
  bool overlaps(const SubAxis &other) const {
    return axis == other.axis && stride < other.span() && other.stride < span();
  }
  bool operator==(const SubAxis &) const = default;
};

using Axes = std::vector<SubAxis>;

struct Mesh {
  std::vector<std::string> names;
  std::vector<int64_t> sizes;

  int axisCount() const { return static_cast<int>(sizes.size()); }
  int64_t rankCount() const;
  SubAxis axis(int index) const;
  /// `tp` for a whole axis, and `tp:(2)4` for the digit of size 4 that follows digits of size 2.
  std::string name(const SubAxis &part) const;
  bool operator==(const Mesh &) const = default;
};

int64_t groupSize(std::span<const SubAxis> axes);

/// The ranks that differ from `rank` only on `axes`, itself included, in increasing order.
std::vector<int64_t> groupOf(std::span<const SubAxis> axes, int64_t rank);

/// The fewest disjoint sub-axes, in mesh order, that span all of `axes`.
Axes spanningAxes(Axes axes);

} // namespace strew

#endif // STREW_LAYOUT_MESH_H
