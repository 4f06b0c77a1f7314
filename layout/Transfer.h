// What a collective moves between which ranks. The compiler prices this and the runtimes perform
// it.
//
// Take an all-to-all of a 4 x 6 tensor on two ranks, from shard(0) to shard(1). Rank 0 holds the
// rows 0 and 1, and rank 1 wants the columns 3 to 5. The block between them has one run for each
// dimension, in offsets of their own buffers:
//
//   dimension   from   to   size
//           0      0    0      2
//           1      3    0      3

#ifndef STREW_LAYOUT_TRANSFER_H
#define STREW_LAYOUT_TRANSFER_H

#include "layout/Mesh.h"
#include "layout/Ownership.h"
#include "layout/Runs.h"
#include "layout/Sharding.h"

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace strew {

enum class CollectiveKind : uint8_t { AllReduce, AllGather, ReduceScatter, AllToAll, Exchange };

/// The op's name, such as `all_reduce`.
std::string_view toString(CollectiveKind kind);

/// Widens a rank's range [a, b) of a target dimension to [a * stride, (b - 1) * stride + extent).
struct Window {
  int64_t stride = 1;
  int64_t extent = 1;

  bool operator==(const Window &) const = default;
};

/// A tensor whose element i is element `origin + i` of the target, where the target has one.
struct Source {
  Shape shape;
  Shape origin;

  bool operator==(const Source &) const = default;
};

/// Each rank gets its elements of the target under `to` from the ranks of its group that hold them
/// under `from`, and combines them if the collective reduces. Target elements that no source covers
/// are left unspecified. Only an exchange has several sources, origins or windows.
struct Transfer {
  CollectiveKind kind = CollectiveKind::Exchange;
  /// A group is the ranks that differ only on these. With none, the transfer is a local copy.
  Axes axes;
  Sharding from;
  Sharding to;
  Shape shape;
  std::vector<Source> sources;
  /// One for each dimension, or none.
  std::vector<Window> windows;

  /// A change of one tensor's sharding.
  static Transfer of(CollectiveKind kind, Axes axes, Sharding from, Sharding to, ShapeRef shape);

  bool reduces() const {
    return kind == CollectiveKind::AllReduce || kind == CollectiveKind::ReduceScatter;
  }
  /// Whether only the sharding changes: there are no other sources, origins or windows.
  bool isRedistribution() const;
  /// The same with `sizes` in place of the target's dynamic sizes, which the sources share.
  Transfer withSizes(ShapeRef sizes) const;
  bool operator==(const Transfer &) const = default;
};

// Everything below needs static shapes.

/// The indices along `dim` that `rank` holds afterwards, windows applied.
HeldIndices targetIndices(const Transfer &transfer, int dim, int64_t rank);
Shape targetShape(const Transfer &transfer, int64_t rank);

/// The ranks with which `rank` may trade, itself included, in increasing order. They are its group,
/// which never holds two replicas of a source element. A *hand-over*, from one `on` of an axis to
/// another, involves only those two, and the rest of the group need not perform it.
std::vector<int64_t> peersOf(const Transfer &transfer, int64_t rank);

/// Those of `peers`, in order, between which and `rank` there may be a block. Where a dimension is
/// divided plainly on the group's one axis, as in a shift, they are found without asking each.
std::vector<int64_t> partnersOf(const Transfer &transfer, int64_t rank,
                                const std::vector<int64_t> &peers);

/// The Cartesian product of one list of runs for each dimension.
struct Block {
  std::vector<std::vector<Run>> runs;

  int64_t elementCount() const;
};

/// What `receiver` takes from source number `source` of `sender`, one of its peers, if anything.
std::optional<Block> blockBetween(const Transfer &transfer, int source, int64_t sender,
                                  int64_t receiver);

/// The elements that reports and statistics count: the largest local input or output, or for an
/// exchange the most that any rank sends to others or receives from them.
int64_t countedElements(const Transfer &transfer);

} // namespace strew

#endif // STREW_LAYOUT_TRANSFER_H
