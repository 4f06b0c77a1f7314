// The indices that two ranks have in common along one dimension, in a form whose size does not
// depend on the number of groups.
//
// Take a dimension of 12,000 indices. Under `shard(0, groups = 1000)` on three ranks, rank 1 holds
// 4 to 7, 16 to 19, 28 to 31 and so on. Under `shard(0)`, rank 2 wants 8,000 to 11,999. What rank 1
// sends to rank 2 is one run, which starts with the index 8,008:
//
//   from   to   size   repeats
//   2668    8      4   333 times, in steps of 4 at the sender and 12 at the receiver

#ifndef STREW_LAYOUT_RUNS_H
#define STREW_LAYOUT_RUNS_H

#include "layout/Ownership.h"
#include "layout/Sharding.h"

#include <cstddef>
#include <cstdint>
#include <vector>

namespace strew {

/// Consecutive indices along one dimension, as offsets in the sender's and the receiver's buffers.
struct Run {
  struct Repeat {
    int64_t count = 1;
    int64_t fromStep = 0;
    int64_t toStep = 0;

    bool operator==(const Repeat &) const = default;
  };

  int64_t from = 0;
  int64_t to = 0;
  int64_t size = 0;
  /// Loops around the run, innermost first.
  std::vector<Repeat> repeats;

  bool operator==(const Run &) const = default;
};

/// Adds `run` to the list, as a part of the last one if it follows on or repeats it.
void appendRun(std::vector<Run> &runs, Run run);

/// How many indices the runs have, repeats included.
int64_t indexCount(const std::vector<Run> &runs);

/// The indices that a rank holds along one dimension. Its buffer has them in increasing order.
class HeldIndices {
public:
  /// The set repeats every `length` indices, for the next `reach` indices.
  struct Period {
    int64_t length = 1;
    int64_t reach = 0;
  };

  explicit HeldIndices(Range range) : hull(range), count(range.size) {}
  /// Those of `rank` along `dim`, of static `size`, each plus `origin`.
  HeldIndices(const Sharding &sharding, int dim, int64_t size, int64_t rank, int64_t origin = 0);

  /// A range that contains them all.
  Range bounds() const { return hull; }
  /// How many are less than `index`.
  int64_t countBefore(int64_t index) const;
  int64_t countIn(Range range) const { return countBefore(range.end()) - countBefore(range.start); }
  /// The first consecutive ones from `index` on, or an empty range at the end of the bounds.
  Range rangeFrom(int64_t index) const;
  /// `index` must lie within the bounds.
  std::vector<Period> periodsAt(int64_t index) const { return periodsAt(index - hull.start, 0); }

private:
  /// Consecutive indices that a cut keeps, and where they start among all that it keeps.
  struct Chunk {
    Range range;
    int64_t local = 0;
  };

  /// One cut, of a piece whose indices count from 0.
  struct Level {
    int64_t piece = 0;
    int64_t ranks = 1;
    int64_t coordinate = 0;
    /// The start matters only without groups.
    Range kept;
    /// The size of each group if all are equal, and else 0.
    int64_t group = 0;
    /// Where listed groups start, and the last one ends.
    Shape starts;

    /// What is kept of the group that has `index`.
    Chunk chunkAt(int64_t index) const;
    int64_t countBefore(int64_t index) const;
    /// From a range of kept indices to as much of its start as is consecutive in the piece.
    Range toParent(Range local) const;
  };

  std::vector<Period> periodsAt(int64_t index, size_t depth) const;

  Range hull;
  int64_t count = 0;
  /// The cuts of the hull, from the first that has groups.
  std::vector<Level> levels;
};

/// The indices that are both held and wanted. The runs depend on nothing but the two sets.
std::vector<Run> commonRuns(const HeldIndices &held, const HeldIndices &wanted);

} // namespace strew

#endif // STREW_LAYOUT_RUNS_H
