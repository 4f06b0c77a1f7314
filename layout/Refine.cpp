#include "layout/Refine.h"

#include "layout/Mesh.h"
#include "layout/Ownership.h"
#include "layout/Sharding.h"
#include "layout/SourceNumbers.h"
#include "layout/Transfer.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

namespace strew {

std::optional<std::vector<Digit>> digitsOf(const Cuts &cuts, int64_t size) {
  if (size == kDynamic || size == 0)
    return std::nullopt;
  // The digits of the index that are still local, major first.
  std::vector<Range> local{{1, size}};
  std::vector<Digit> digits;
  for (const Placement &cut : cuts) {
    if (!cut.groupSizes.empty() || cut.unit != 1)
      return std::nullopt;
    int64_t groups = cut.groups;
    auto host = local.begin();
    for (; host != local.end() && groups % host->size == 0; ++host)
      groups /= host->size;
    if (host == local.end() || host->size % (groups * cut.axis.size) != 0)
      return std::nullopt;
    int64_t minor = host->size / (groups * cut.axis.size);
    Digit digit{cut.axis, host->start * minor};
    host->size = minor;
    local.insert(host, {digit.span(), groups});
    digits.push_back(digit);
  }
  return digits;
}

/// The inverse of `digitsOf`, for digits that nest, in any order.
static Cuts cutsOf(std::vector<Digit> digits, int dim, int64_t size) {
  std::ranges::sort(digits,
                    [](const Digit &a, const Digit &b) { return a.axis.stride > b.axis.stride; });
  Cuts cuts;
  for (size_t i = 0; i < digits.size(); ++i) {
    Placement cut = Placement::shard(digits[i].axis, dim);
    cut.groups = size / digits[i].span();
    for (size_t earlier = 0; earlier < i; ++earlier)
      if (digits[earlier].stride > digits[i].stride)
        cut.groups /= digits[earlier].axis.size;
    cuts.push_back(cut);
  }
  return cuts;
}

static bool isEven(const Sharding &sharding, size_t position, ShapeRef shape) {
  const Placement &cut = sharding.placements[position];
  return cut.unit == 1 && shape[cut.dim] != kDynamic &&
         std::ranges::all_of(pieceSizesBefore(sharding, position, cut.dim, shape[cut.dim]),
                             [&](int64_t piece) { return piece % cut.axis.size == 0; });
}

static void splitAt(Sharding &sharding, ShapeRef shape, int64_t stride) {
  for (size_t i = 0; i < sharding.placements.size(); ++i) {
    Placement &major = sharding.placements[i];
    if (stride <= major.axis.stride || stride >= major.axis.span())
      continue;
    if (stride % major.axis.stride != 0 || major.axis.span() % stride != 0 ||
        (major.isShard() && !isEven(sharding, i, shape)))
      return;
    Placement minor = major;
    minor.axis.size = stride / minor.axis.stride;
    major.axis.size /= minor.axis.size;
    major.axis.stride = stride;
    for (int64_t &group : minor.groupSizes)
      group /= major.axis.size;
    sharding.add(std::move(minor));
    return;
  }
}

void splitLike(Sharding &sharding, ShapeRef shape, const Sharding &other) {
  for (const Placement &placement : other.placements) {
    splitAt(sharding, shape, placement.axis.stride);
    splitAt(sharding, shape, placement.axis.span());
  }
}

static Cuts unsharedCuts(const Cuts &a, const Cuts &b, int64_t size) {
  size_t prefix = 0;
  Shape pieces{size};
  for (; prefix < std::min(a.size(), b.size()) && haveSameChunks(a[prefix], b[prefix], pieces);
       ++prefix)
    if (size != kDynamic)
      pieces = pieceSizesAfter(a[prefix], pieces);
  std::optional<std::vector<Digit>> ours;
  std::optional<std::vector<Digit>> theirs;
  if (prefix < std::min(a.size(), b.size())) {
    ours = digitsOf(a, size);
    theirs = digitsOf(b, size);
  }
  Cuts unshared;
  for (size_t i = prefix; i < a.size(); ++i)
    if (!ours || !theirs || std::ranges::find(*theirs, (*ours)[i]) == theirs->end())
      unshared.push_back(a[i]);
  return unshared;
}

Cuts unsharedCuts(const Sharding &a, const Sharding &b, ShapeRef shape) {
  Cuts unshared;
  for (int dim = 0; dim < static_cast<int>(shape.size()); ++dim)
    if (a.cuts(dim) && !haveSameCuts(a, b, dim))
      for (Placement &cut : unsharedCuts(a.cutsOf(dim), b.cutsOf(dim), shape[dim]))
        unshared.push_back(std::move(cut));
  return unshared;
}

static bool contains(const Axes &axes, const SubAxis &axis) {
  return std::ranges::find(axes, axis) != axes.end();
}

static bool nests(const Digit &digit, const std::vector<Digit> &others) {
  return std::ranges::all_of(others, [&](const Digit &other) {
    return digit.stride % other.span() == 0 || other.stride % digit.span() == 0;
  });
}

/// Adds each digit where the goal has it, or else as far up as there is room.
static std::optional<Cuts> refineEvenly(const Cuts &base, const Cuts &goal, const Axes &axes,
                                        int dim, int64_t size) {
  std::optional<std::vector<Digit>> digits = digitsOf(base, size);
  std::optional<std::vector<Digit>> wanted = digitsOf(goal, size);
  if (!digits || !wanted)
    return std::nullopt;
  Axes misfits;
  for (const Digit &digit : *wanted) {
    if (!contains(axes, digit.axis))
      continue;
    if (nests(digit, *digits))
      digits->push_back(digit);
    else
      misfits.push_back(digit.axis);
  }
  for (const SubAxis &axis : misfits) {
    int64_t best = 0;
    auto consider = [&](int64_t span) {
      if (span % axis.size == 0 && nests({axis, span / axis.size}, *digits))
        best = std::max(best, span / axis.size);
    };
    consider(size);
    for (const Digit &digit : *digits)
      consider(digit.stride);
    if (best == 0)
      return std::nullopt;
    digits->push_back({axis, best});
  }
  return cutsOf(*digits, dim, size);
}

/// Applies the goal's cuts after the base's, which mesh order must allow.
static std::optional<Cuts> refineLast(Cuts cuts, const Cuts &goal, const Axes &axes) {
  for (const Placement &cut : goal) {
    if (!contains(axes, cut.axis))
      continue;
    if (!cuts.empty() && cuts.back().axis.stride < cut.axis.stride)
      return std::nullopt;
    cuts.push_back(cut);
  }
  return cuts;
}

std::optional<Sharding> refineTowards(const Sharding &base, const Sharding &goal, const Axes &axes,
                                      ShapeRef shape) {
  Sharding refined = base;
  for (int dim = 0; dim < static_cast<int>(shape.size()); ++dim) {
    auto isAdded = [&](const Placement &p) { return p.cuts(dim) && contains(axes, p.axis); };
    if (std::ranges::none_of(goal.placements, isAdded))
      continue;
    Cuts wanted = goal.cutsOf(dim);
    Cuts held = base.cutsOf(dim);
    std::optional<Cuts> cuts = refineEvenly(held, wanted, axes, dim, shape[dim]);
    if (!cuts)
      cuts = refineLast(held, wanted, axes);
    if (!cuts)
      return std::nullopt;
    std::erase_if(refined.placements, [&](const Placement &p) { return p.cuts(dim); });
    for (Placement &cut : *cuts)
      refined.add(std::move(cut));
  }
  if (whyInvalid(refined, shape))
    return std::nullopt;
  return refined;
}

static Axes axesOf(const Cuts &cuts) {
  Axes axes;
  for (const Placement &cut : cuts)
    axes.push_back(cut.axis);
  return spanningAxes(std::move(axes));
}

std::optional<Transfer> directTransfer(const Sharding &from, const Sharding &to, ShapeRef shape) {
  Sharding a = from;
  Sharding b = to;
  splitLike(a, shape, b);
  splitLike(b, shape, a);
  Cuts reduced = a.placements;
  std::erase_if(reduced, [](const Placement &p) { return !p.isPartial(); });
  for (const Placement &placement : b.placements)
    if (placement.isPartial() && std::erase(reduced, placement) == 0)
      return std::nullopt;

  Cuts lost = unsharedCuts(a, b, shape);
  Cuts gained = unsharedCuts(b, a, shape);
  auto transfer = [&](CollectiveKind kind, const Cuts &over) {
    return Transfer::of(kind, axesOf(over), from, to, shape);
  };
  if (!reduced.empty()) {
    if (lost.empty() && gained.empty())
      return transfer(CollectiveKind::AllReduce, reduced);
    if (lost.empty() && axesOf(gained) == axesOf(reduced))
      return transfer(CollectiveKind::ReduceScatter, reduced);
    return std::nullopt;
  }
  if (lost.empty())
    return transfer(CollectiveKind::Exchange, lost);
  if (gained.empty())
    return transfer(CollectiveKind::AllGather, lost);
  bool changesDims = std::ranges::none_of(lost, [&](const Placement &cut) {
    return std::ranges::any_of(gained, [&](const Placement &p) { return p.dim == cut.dim; });
  });
  return transfer(changesDims && axesOf(lost) == axesOf(gained) ? CollectiveKind::AllToAll
                                                                : CollectiveKind::Exchange,
                  lost);
}

static int64_t receivedElements(const Transfer &transfer, int64_t rank) {
  int64_t received = 0;
  for (int index = 0; index < static_cast<int>(transfer.sources.size()); ++index) {
    const Source &source = transfer.sources[index];
    int64_t wanted = 1;
    for (int dim = 0; dim < static_cast<int>(transfer.shape.size()); ++dim)
      wanted *= targetIndices(transfer, dim, rank).countIn({source.origin[dim], source.shape[dim]});
    std::optional<Block> kept = blockBetween(transfer, index, rank, rank);
    received += wanted - (kept ? kept->elementCount() : 0);
  }
  return received;
}

int64_t sampleReceivedElements(const Transfer &transfer) {
  int64_t middle = 0;
  int64_t last = 0;
  for (const SubAxis &axis : transfer.axes) {
    middle += axis.size / 2 * axis.stride;
    last += (axis.size - 1) * axis.stride;
  }
  return std::max({receivedElements(transfer, 0), receivedElements(transfer, middle),
                   receivedElements(transfer, last)});
}

Axes exchangeAxes(const Transfer &transfer) {
  if (const auto &all = transfer.from.placements; all.size() == 1 && all.front().hasOwner())
    return {all.front().axis};
  if (transfer.isRedistribution()) {
    std::optional<Transfer> direct =
        directTransfer(canonicalize(transfer.from, transfer.shape), transfer.to, transfer.shape);
    return direct ? direct->axes : Axes();
  }
  Cuts lost;
  bool onlyShifts = true;
  for (int dim = 0; dim < static_cast<int>(transfer.shape.size()); ++dim) {
    bool inPlace = (transfer.windows.empty() || transfer.windows[dim] == Window{}) &&
                   std::ranges::all_of(transfer.sources, [&](const Source &source) {
                     return source.origin[dim] == 0 && source.shape[dim] == transfer.shape[dim];
                   });
    Cuts cuts = transfer.from.cutsOf(dim);
    if (inPlace) {
      cuts = unsharedCuts(cuts, transfer.to.cutsOf(dim), transfer.shape[dim]);
      onlyShifts &= cuts.empty();
    }
    lost.insert(lost.end(), cuts.begin(), cuts.end());
  }
  if (countSourceNumbers(transfer) > 0)
    return axesOf(lost);
  // Shifted dimensions are static, so whether anything crosses ranks does not depend on the others.
  Transfer trial = transfer.withSizes(Shape(transfer.shape.size(), 1));
  trial.axes = axesOf(lost);
  return onlyShifts && sampleReceivedElements(trial) == 0 && countedElements(trial) == 0
             ? Axes()
             : trial.axes;
}

} // namespace strew
