#include "layout/Regroup.h"

#include "layout/Cut.h"
#include "layout/Mesh.h"
#include "layout/Ownership.h"
#include "layout/Sharding.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <utility>
#include <vector>

namespace strew {

/// Bounds the lists of group sizes that the compiler makes up.
constexpr int64_t kMaxListedGroups = 256;

namespace {

/// The sizes that each dimension has, over all ranks, after the cuts so far.
class Pieces {
public:
  explicit Pieces(ShapeRef shape) {
    for (int64_t size : shape)
      sizes.push_back({size});
  }

  int rank() const { return static_cast<int>(sizes.size()); }
  const Shape &of(int dim) const { return sizes[dim]; }

  /// The product over dimensions [begin, end), if it is static and the same on all ranks.
  std::optional<int64_t> common(int begin, int end) const {
    int64_t product = 1;
    for (int dim = begin; dim < end; ++dim) {
      if (sizes[dim].size() != 1 || sizes[dim][0] == kDynamic)
        return std::nullopt;
      product *= sizes[dim][0];
    }
    return product;
  }

  bool divides(int dim, int64_t divisor) const {
    return std::ranges::all_of(
        sizes[dim], [&](int64_t size) { return size != kDynamic && size % divisor == 0; });
  }

  void apply(const Placement &cut) {
    if (sizes[cut.dim][0] != kDynamic)
      sizes[cut.dim] = pieceSizesAfter(cut, sizes[cut.dim]);
  }

private:
  std::vector<Shape> sizes;
};

} // namespace

static std::optional<Placement> flatten(const Placement &cut, const Pieces &pieces) {
  std::optional<int64_t> outer = pieces.common(0, cut.dim);
  std::optional<int64_t> inner = pieces.common(cut.dim + 1, pieces.rank());
  Placement flat = Placement::shard(cut.axis, 0);
  // Equal chunks of the outermost dimension are equal chunks whatever lies within.
  if (outer == 1 && !cut.isGrouped() && pieces.divides(cut.dim, cut.axis.size * cut.unit))
    return flat;
  if (!outer || !inner)
    return std::nullopt;
  if (!cut.groupSizes.empty()) {
    if (*outer > 1 && *outer * static_cast<int64_t>(cut.groupSizes.size()) > kMaxListedGroups)
      return std::nullopt;
    for (int64_t row = 0; row < *outer; ++row)
      for (int64_t group : cut.groupSizes)
        flat.groupSizes.push_back(group * *inner);
    return flat;
  }
  flat.groups = *outer * cut.groups;
  if (pieces.divides(cut.dim, cut.axis.size * cut.unit))
    return flat;
  if (flat.groups != 1)
    return std::nullopt;
  flat.unit = cut.unit * *inner;
  return flat;
}

static bool isEmpty(ShapeRef shape) { return std::ranges::find(shape, 0) != shape.end(); }

std::optional<Cuts> flattenCuts(const Cuts &cuts, ShapeRef shape) {
  if (!cuts.empty() && isEmpty(shape))
    return std::nullopt;
  Pieces pieces(shape);
  Cuts flat;
  for (const Placement &cut : cuts) {
    std::optional<Placement> next = flatten(cut, pieces);
    if (!next)
      return std::nullopt;
    flat.push_back(*next);
    pieces.apply(cut);
  }
  return flat;
}

/// A cut of `dim`, before which ranks have one index left, that is the flat cut `flat`.
static std::optional<Placement> unflattenWithin(const Placement &flat, int dim,
                                                const Pieces &pieces) {
  std::optional<int64_t> inner = pieces.common(dim + 1, pieces.rank());
  Placement cut = flat;
  cut.dim = dim;
  if (flat.groupSizes.empty() && flat.unit == 1 &&
      pieces.divides(dim, flat.groups * flat.axis.size))
    return cut;
  if (!inner || flat.groups != 1)
    return std::nullopt;
  if (!flat.groupSizes.empty()) {
    for (int64_t &group : cut.groupSizes) {
      if (group % (*inner * flat.axis.size) != 0)
        return std::nullopt;
      group /= *inner;
    }
    return cut;
  }
  if (flat.unit % *inner == 0) {
    cut.unit = flat.unit / *inner;
    return cut;
  }
  int64_t largest = std::ranges::max(pieces.of(dim));
  if (pieces.of(dim)[0] == kDynamic)
    return std::nullopt;
  cut.unit = std::max<int64_t>(Cut<int64_t>{flat, largest * *inner, 0}.size() / *inner, 1);
  for (int64_t unit : {int64_t{1}, cut.unit}) {
    cut.unit = unit;
    if (std::ranges::all_of(pieces.of(dim), [&](int64_t piece) {
          return Cut<int64_t>{flat, piece * *inner, 0}.size() ==
                 Cut<int64_t>{cut, piece, 0}.size() * *inner;
        }))
      return cut;
  }
  return std::nullopt;
}

/// Makes `flat` the cut of one of `rows` equal rows, if it cuts them all alike.
static bool keepOneRow(Placement &flat, int64_t rows) {
  Shape &sizes = flat.groupSizes;
  if (sizes.empty()) {
    if (flat.groups % rows != 0)
      return false;
    flat.groups /= rows;
    return true;
  }
  int64_t count = std::ssize(sizes) / rows;
  if (count * rows != std::ssize(sizes) ||
      !std::equal(sizes.begin() + count, sizes.end(), sizes.begin()))
    return false;
  sizes.resize(count);
  return true;
}

/// Appends the cuts that make up `flat`.
static bool unflatten(Placement flat, Pieces &pieces, Cuts &cuts) {
  auto keep = [&](const Placement &cut) {
    cuts.push_back(cut);
    pieces.apply(cut);
  };
  for (int dim = 0; dim < pieces.rank(); ++dim) {
    std::optional<int64_t> size = pieces.common(dim, dim + 1);
    if (size && *size > 0 && dim + 1 < pieces.rank() && keepOneRow(flat, *size))
      continue;
    if (std::optional<Placement> cut = unflattenWithin(flat, dim, pieces)) {
      keep(*cut);
      return true;
    }
    if (!size || !flat.groupSizes.empty() || flat.unit != 1 || *size % flat.groups != 0 ||
        !pieces.common(dim, pieces.rank()))
      return false;
    Placement cut = flat;
    cut.dim = dim;
    int64_t room = *size / flat.groups;
    // The axis is larger than the dimension: its major digit goes here, and the rest further in.
    if (flat.axis.size % room != 0 ||
        *pieces.common(dim, pieces.rank()) % (flat.groups * flat.axis.size) != 0)
      return false;
    flat.axis.size /= room;
    flat.groups = 1;
    cut.axis = {flat.axis.axis, flat.axis.span(), room};
    keep(cut);
  }
  return false;
}

std::optional<Cuts> unflattenCuts(const Cuts &cuts, ShapeRef shape) {
  if (!cuts.empty() && isEmpty(shape))
    return std::nullopt;
  Pieces pieces(shape);
  Cuts result;
  for (const Placement &flat : cuts)
    if (!unflatten(flat, pieces, result))
      return std::nullopt;
  return result;
}

/// Keeps the groups of `cut`, on a piece of `size`, that make up `part`.
static bool keepGroups(Placement &cut, int64_t size, Range part) {
  if (cut.groupSizes.empty()) {
    int64_t group = size / cut.groups;
    if (cut.groups == 1 || part.start % group != 0 || part.size % group != 0)
      return false;
    cut.groups = part.size / group;
    return true;
  }
  Shape kept;
  int64_t start = 0;
  int64_t total = 0;
  for (int64_t group : cut.groupSizes) {
    if (start >= part.start && start + group <= part.end()) {
      kept.push_back(group);
      total += group;
    }
    start += group;
  }
  cut.groupSizes = std::move(kept);
  return total == part.size;
}

std::optional<Cuts> restrictCuts(const Cuts &cuts, int64_t size, Range part) {
  if (cuts.empty() || part == Range{0, size})
    return cuts;
  if (part.size == 0)
    return std::nullopt;
  Cuts restricted = cuts;
  for (Placement &cut : restricted) {
    if (!keepGroups(cut, size, part))
      return std::nullopt;
    size /= cut.axis.size;
    part = {part.start / cut.axis.size, part.size / cut.axis.size};
  }
  return restricted;
}

std::optional<Cuts> repeatCuts(const Cuts &cuts, ShapeRef parts) {
  Cuts whole;
  int64_t ranks = 1;
  for (const Placement &cut : cuts) {
    if (!cut.groupSizes.empty() || cut.unit != 1 ||
        cut.groups * static_cast<int64_t>(parts.size()) > kMaxListedGroups)
      return std::nullopt;
    Placement &repeated = whole.emplace_back(Placement::shard(cut.axis, cut.dim));
    for (int64_t part : parts) {
      if (part % (ranks * cut.groups * cut.axis.size) != 0)
        return std::nullopt;
      repeated.groupSizes.insert(repeated.groupSizes.end(), static_cast<size_t>(cut.groups),
                                 part / ranks / cut.groups);
    }
    ranks *= cut.axis.size;
  }
  return whole;
}

} // namespace strew
