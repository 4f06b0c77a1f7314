#include "layout/Ownership.h"

#include "layout/Cut.h"
#include "layout/Runs.h"
#include "layout/Sharding.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace strew {

Ranges ownedRanges(const Sharding &sharding, int dim, int64_t size, int64_t rank, size_t most) {
  const HeldIndices held(sharding, dim, size, rank);
  Ranges owned;
  for (Range range = held.rangeFrom(0); range.size > 0 && owned.size() < most;
       range = held.rangeFrom(range.end()))
    owned.push_back(range);
  return owned;
}

int64_t localSize(const Sharding &sharding, int dim, int64_t size, int64_t rank) {
  if (size == kDynamic)
    return size;
  for (const Placement &placement : sharding.placements)
    if (placement.cuts(dim))
      size = Cut<int64_t>{placement, size, placement.axis.coordinate(rank)}.size();
  return size;
}

Shape localShape(const Sharding &sharding, ShapeRef shape, int64_t rank) {
  Shape local(shape.size());
  for (size_t dim = 0; dim < shape.size(); ++dim)
    local[dim] = localSize(sharding, static_cast<int>(dim), shape[dim], rank);
  return local;
}

Shape pieceSizesAfter(const Placement &cut, ShapeRef pieces) {
  Shape after;
  for (int64_t piece : pieces) {
    int64_t chunk = Cut<int64_t>{cut, piece, 0}.chunk();
    int64_t last = cut.axis.size - 1;
    int64_t firstShort = chunk == 0 ? 0 : std::min(piece / chunk, last);
    for (int64_t coordinate : {std::max<int64_t>(cut.owner, 0), firstShort, last, int64_t{0}}) {
      int64_t size = Cut<int64_t>{cut, piece, coordinate}.size();
      if (std::ranges::find(after, size) == after.end())
        after.push_back(size);
    }
  }
  return after;
}

Shape pieceSizesBefore(const Sharding &sharding, size_t position, int dim, int64_t size) {
  Shape pieces{size};
  for (size_t i = 0; i < position; ++i)
    if (sharding.placements[i].cuts(dim))
      pieces = pieceSizesAfter(sharding.placements[i], pieces);
  return pieces;
}

bool haveSameChunks(const Placement &a, const Placement &b, ShapeRef pieces) {
  if (a.axis != b.axis || a.owner != b.owner || a.groups != b.groups ||
      a.groupSizes != b.groupSizes)
    return false;
  return a.unit == b.unit || std::ranges::all_of(pieces, [&](int64_t piece) {
           return piece != kDynamic &&
                  Cut<int64_t>{a, piece, 0}.size() == Cut<int64_t>{b, piece, 0}.size();
         });
}

Shape commonLocalShape(const Sharding &sharding, ShapeRef shape) {
  Shape local(shape.begin(), shape.end());
  for (int dim = 0; dim < static_cast<int>(shape.size()); ++dim) {
    if (shape[dim] == kDynamic || !sharding.cuts(dim))
      continue;
    Shape pieces = pieceSizesBefore(sharding, sharding.placements.size(), dim, shape[dim]);
    local[dim] = pieces.size() == 1 ? pieces.front() : kDynamic;
  }
  return local;
}

static std::optional<std::string> whyGroupsMisfit(const Placement &cut, int64_t piece) {
  using std::to_string;
  int64_t ranks = cut.axis.size;
  if (cut.groupSizes.empty()) {
    if (piece % cut.groups == 0 && piece / cut.groups % ranks == 0)
      return std::nullopt;
    return "cannot divide size " + to_string(piece) + " into " + to_string(cut.groups) +
           " groups of " + to_string(ranks) + " equal chunks";
  }
  int64_t total = 0;
  for (int64_t group : cut.groupSizes) {
    if (group % ranks != 0)
      return "cannot divide the group of " + to_string(group) + " into " + to_string(ranks) +
             " equal chunks";
    total += group;
  }
  if (total != piece)
    return "has groups that add up to " + to_string(total) + ", not to size " + to_string(piece);
  return std::nullopt;
}

std::optional<std::string> whyInvalid(const Sharding &sharding, ShapeRef shape) {
  std::optional<Combiner> combiner = sharding.combiner();
  for (size_t i = 0; i < sharding.placements.size(); ++i) {
    const Placement &placement = sharding.placements[i];
    if (placement.isPartial() && placement.combiner != combiner)
      return "one sharding has one combiner, but " + toString(placement) + " is a second";
    if (!placement.isShard())
      continue;
    if (placement.dim < 0 || std::cmp_greater_equal(placement.dim, shape.size()))
      return toString(placement) + " is out of range for a tensor of rank " +
             std::to_string(shape.size());
    if (placement.owner >= placement.axis.size)
      return toString(placement) + " is out of range for an axis of size " +
             std::to_string(placement.axis.size);
    if (!placement.isGrouped())
      continue;
    if (placement.unit != 1)
      return toString(placement) + " has both groups and a unit";
    if (shape[placement.dim] == kDynamic)
      return toString(placement) + " has groups, which need a static size";
    for (int64_t piece : pieceSizesBefore(sharding, i, placement.dim, shape[placement.dim]))
      if (std::optional<std::string> why = whyGroupsMisfit(placement, piece))
        return toString(placement) + " " + *why;
  }
  return std::nullopt;
}

static void simplifyGroups(Placement &cut) {
  std::erase(cut.groupSizes, 0);
  if (cut.groupSizes.empty() ||
      std::ranges::adjacent_find(cut.groupSizes, std::not_equal_to{}) != cut.groupSizes.end())
    return;
  cut.groups = static_cast<int64_t>(cut.groupSizes.size());
  cut.groupSizes.clear();
}

/// Whether placement `i` and the next, on neighbouring digits of an axis, act as one on both.
static bool actAsOne(const Sharding &sharding, size_t i, ShapeRef shape) {
  const Placement &major = sharding.placements[i];
  const Placement &minor = sharding.placements[i + 1];
  if (major.axis.axis != minor.axis.axis || major.axis.stride != minor.axis.span() ||
      major.kind != minor.kind)
    return false;
  if (!major.isShard())
    return true;
  if (major.dim != minor.dim || major.groups != minor.groups || major.unit != 1 ||
      minor.unit != 1 || shape[major.dim] == kDynamic ||
      !std::ranges::equal(major.groupSizes, minor.groupSizes,
                          [&](int64_t a, int64_t b) { return a == b * major.axis.size; }))
    return false;
  return std::ranges::all_of(
      pieceSizesBefore(sharding, i, major.dim, shape[major.dim]),
      [&](int64_t piece) { return piece % (major.axis.size * minor.axis.size) == 0; });
}

Sharding canonicalize(Sharding sharding, ShapeRef shape) {
  std::vector<Placement> &placements = sharding.placements;
  std::erase_if(placements, [](const Placement &p) { return p.axis.size == 1; });
  for (size_t i = 0; i < placements.size(); ++i) {
    Placement &cut = placements[i];
    if (!cut.isShard())
      continue;
    simplifyGroups(cut);
    if (cut.unit != 1 && shape[cut.dim] != kDynamic &&
        haveSameChunks(cut, Placement::shard(cut.axis, cut.dim),
                       pieceSizesBefore(sharding, i, cut.dim, shape[cut.dim])))
      cut.unit = 1;
  }
  for (size_t i = 0; i + 1 < placements.size();) {
    if (!actAsOne(sharding, i, shape)) {
      ++i;
      continue;
    }
    placements[i].axis.size *= placements[i + 1].axis.size;
    placements[i].axis.stride = placements[i + 1].axis.stride;
    placements.erase(placements.begin() + static_cast<ptrdiff_t>(i) + 1);
  }
  return sharding;
}

} // namespace strew
