#include "layout/Transfer.h"

#include "layout/Mesh.h"
#include "layout/Ownership.h"
#include "layout/Runs.h"
#include "layout/Sharding.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

namespace strew {

std::string_view toString(CollectiveKind kind) {
  switch (kind) {
  case CollectiveKind::AllReduce:
    return "all_reduce";
  case CollectiveKind::AllGather:
    return "all_gather";
  case CollectiveKind::ReduceScatter:
    return "reduce_scatter";
  case CollectiveKind::AllToAll:
    return "all_to_all";
  case CollectiveKind::Exchange:
    return "exchange";
  }
  return {};
}

Transfer Transfer::of(CollectiveKind kind, Axes axes, Sharding from, Sharding to, ShapeRef shape) {
  Shape sizes(shape.begin(), shape.end());
  Source source{sizes, Shape(shape.size(), 0)};
  return {kind, std::move(axes), std::move(from), std::move(to), sizes, {source}, {}};
}

bool Transfer::isRedistribution() const {
  return sources.size() == 1 && sources[0].shape == shape &&
         std::ranges::all_of(sources[0].origin, [](int64_t start) { return start == 0; }) &&
         std::ranges::all_of(windows, [](const Window &window) { return window == Window{}; });
}

Transfer Transfer::withSizes(ShapeRef sizes) const {
  Transfer sized = *this;
  size_t next = 0;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] != kDynamic)
      continue;
    sized.shape[dim] = sizes[next++];
    for (Source &source : sized.sources)
      if (source.shape[dim] == kDynamic)
        source.shape[dim] = sized.shape[dim];
  }
  return sized;
}

static int rankOf(const Transfer &transfer) { return static_cast<int>(transfer.shape.size()); }

static bool hasWindow(const Transfer &transfer, int dim) {
  return !transfer.windows.empty() && transfer.windows[dim] != Window{};
}

HeldIndices targetIndices(const Transfer &transfer, int dim, int64_t rank) {
  HeldIndices indices(transfer.to, dim, transfer.shape[dim], rank);
  const Range range = indices.bounds();
  if (!hasWindow(transfer, dim) || range.size == 0)
    return indices;
  const auto [stride, extent] = transfer.windows[dim];
  return HeldIndices({range.start * stride, (range.size - 1) * stride + extent});
}

Shape targetShape(const Transfer &transfer, int64_t rank) {
  Shape shape = localShape(transfer.to, transfer.shape, rank);
  for (int dim = 0; dim < rankOf(transfer); ++dim)
    if (hasWindow(transfer, dim) && shape[dim] > 0)
      shape[dim] = (shape[dim] - 1) * transfer.windows[dim].stride + transfer.windows[dim].extent;
  return shape;
}

static const Placement *findOwned(const Sharding &sharding) {
  auto found = std::ranges::find_if(sharding.placements, &Placement::hasOwner);
  return found == sharding.placements.end() ? nullptr : &*found;
}

std::vector<int64_t> peersOf(const Transfer &transfer, int64_t rank) {
  std::vector<int64_t> group = groupOf(transfer.axes, rank);
  const Placement *from = findOwned(transfer.from), *to = findOwned(transfer.to);
  if (from && to && transfer.axes == Axes{from->axis} && from->axis == to->axis)
    std::erase_if(group, [&](int64_t peer) {
      const int64_t coordinate = from->axis.coordinate(peer);
      return peer != rank && coordinate != from->owner && coordinate != to->owner;
    });
  return group;
}

/// What `rank` holds of a source along `dim`, in the target's indices.
static HeldIndices sourceIndices(const Transfer &transfer, const Source &source, int dim,
                                 int64_t rank) {
  return {transfer.from, dim, source.shape[dim], rank, source.origin[dim]};
}

/// Whether along `dim` a group's members hold ranges in their own order, with any empty ones last.
static bool isInOrder(const Transfer &transfer, const Sharding &sharding, int dim) {
  const Cuts cuts = sharding.cutsOf(dim);
  auto isPlain = [&](const Placement &cut) { return cut == Placement::shard(cut.axis, dim); };
  return transfer.axes.size() == 1 && std::ranges::all_of(cuts, isPlain) &&
         std::ranges::count(cuts, transfer.axes.front(), &Placement::axis) == 1;
}

std::vector<int64_t> partnersOf(const Transfer &transfer, int64_t rank,
                                const std::vector<int64_t> &peers) {
  int dim = 0;
  while (dim < rankOf(transfer) &&
         !(isInOrder(transfer, transfer.from, dim) && isInOrder(transfer, transfer.to, dim)))
    ++dim;
  if (dim == rankOf(transfer))
    return peers;
  std::set<int64_t> partners;
  auto addOverlapping = [&](Range own, auto rangeOf) {
    auto peer = std::ranges::partition_point(peers, [&](int64_t each) {
      return rangeOf(each).size > 0 && rangeOf(each).end() <= own.start;
    });
    for (; peer != peers.end() && rangeOf(*peer).size > 0 && rangeOf(*peer).start < own.end();
         ++peer)
      partners.insert(*peer);
  };
  auto wanted = [&](int64_t peer) { return targetIndices(transfer, dim, peer).bounds(); };
  for (const Source &source : transfer.sources) {
    auto held = [&](int64_t peer) { return sourceIndices(transfer, source, dim, peer).bounds(); };
    addOverlapping(wanted(rank), held);
    addOverlapping(held(rank), wanted);
  }
  return {partners.begin(), partners.end()};
}

int64_t Block::elementCount() const {
  int64_t count = 1;
  for (const std::vector<Run> &dim : runs)
    count *= indexCount(dim);
  return count;
}

std::optional<Block> blockBetween(const Transfer &transfer, int source, int64_t sender,
                                  int64_t receiver) {
  Block block;
  for (int dim = 0; dim < rankOf(transfer); ++dim) {
    block.runs.push_back(commonRuns(sourceIndices(transfer, transfer.sources[source], dim, sender),
                                    targetIndices(transfer, dim, receiver)));
    if (block.runs.back().empty())
      return std::nullopt;
  }
  return block;
}

namespace {

/// Counts an exchange dimension by dimension, so that the work does not grow with pairs of ranks.
class ExchangeCounter {
public:
  explicit ExchangeCounter(const Transfer &transfer)
      : transfer(transfer), varying(rankOf(transfer)), copies(groupSize(transfer.axes)) {
    for (const Placement &cut : transfer.to.placements) {
      if (!cut.isShard())
        continue;
      for (const SubAxis &axis : transfer.axes) {
        if (!axis.overlaps(cut.axis)) {
          separable &= !Sharding{{cut}}.uses(axis);
          continue;
        }
        auto [minStride, stride] = std::minmax(axis.stride, cut.axis.stride);
        int64_t span = std::min(axis.span(), cut.axis.span());
        separable &= stride % minStride == 0 && span % stride == 0 &&
                     std::max(axis.span(), cut.axis.span()) % span == 0;
        varying[cut.dim].push_back({axis.axis, stride, span / stride});
        copies /= span / stride;
      }
    }
  }

  int64_t busiest(int64_t rank) {
    int64_t sent = 0;
    int64_t received = 0;
    for (int index = 0; index < static_cast<int>(transfer.sources.size()); ++index) {
      const Source &source = transfer.sources[index];
      int64_t wanted = 1;
      for (int dim = 0; dim < rankOf(transfer); ++dim)
        wanted *=
            targetIndices(transfer, dim, rank).countIn({source.origin[dim], source.shape[dim]});
      int64_t kept = between(index, rank, rank);
      received += wanted - kept;
      sent += given(index, rank) - kept;
    }
    return std::max(sent, received);
  }

private:
  int64_t between(int source, int64_t sender, int64_t receiver) const {
    std::optional<Block> block = blockBetween(transfer, source, sender, receiver);
    return block ? block->elementCount() : 0;
  }

  /// The elements of `rank`'s source that its group takes, once for each taker.
  int64_t given(int source, int64_t rank) {
    int64_t count = separable ? copies : 0;
    if (separable)
      for (int dim = 0; dim < rankOf(transfer); ++dim)
        count *= givenAlong(source, dim, rank);
    else
      for (int64_t peer : peersOf(transfer, rank))
        count += between(source, rank, peer);
    return count;
  }

  int64_t givenAlong(int source, int dim, int64_t rank) {
    const HeldIndices held = sourceIndices(transfer, transfer.sources[source], dim, rank);
    int64_t takers = 1;
    std::vector<int64_t> coordinates;
    for (const Sharding *sharding : {&transfer.from, &transfer.to}) {
      for (const Placement &cut : sharding->cutsOf(dim)) {
        coordinates.push_back(cut.axis.coordinate(rank));
        takers *= sharding == &transfer.to ? cut.axis.size : 1;
      }
    }
    if (!hasWindow(transfer, dim) && takers == groupSize(varying[dim]))
      return held.countIn({0, transfer.shape[dim]});
    auto [entry, isNew] = known.try_emplace({source, dim, coordinates}, 0);
    if (isNew)
      for (int64_t peer : groupOf(varying[dim], rank))
        entry->second += indexCount(commonRuns(held, targetIndices(transfer, dim, peer)));
    return entry->second;
  }

  const Transfer &transfer;
  /// For each dimension, the digits of the group on which the target's ranges depend.
  std::vector<Axes> varying;
  /// How many ranks of a group want the same elements.
  int64_t copies;
  /// False if the two shardings split an axis in ways that have no common digits.
  bool separable = true;
  std::map<std::tuple<int, int, std::vector<int64_t>>, int64_t> known;
};

} // namespace

static int64_t product(ShapeRef shape) {
  int64_t count = 1;
  for (int64_t size : shape)
    count *= size;
  return count;
}

int64_t countedElements(const Transfer &transfer) {
  if (transfer.kind != CollectiveKind::Exchange)
    return std::max(product(localShape(transfer.from, transfer.shape, 0)),
                    product(localShape(transfer.to, transfer.shape, 0)));
  // Along a dimension that stays as it is, coordinate 0 is the busiest, so only the others vary.
  Axes involved;
  for (int dim = 0; dim < rankOf(transfer); ++dim) {
    if (haveSameCuts(transfer.from, transfer.to, dim) && !hasWindow(transfer, dim) &&
        std::ranges::all_of(transfer.sources, [&](const Source &source) {
          return source.origin[dim] == 0 && source.shape[dim] == transfer.shape[dim];
        }))
      continue;
    for (const Sharding *sharding : {&transfer.from, &transfer.to})
      for (const Placement &cut : sharding->cutsOf(dim))
        involved.push_back(cut.axis);
  }
  ExchangeCounter counter(transfer);
  int64_t most = 0;
  for (int64_t rank : groupOf(spanningAxes(involved), 0))
    most = std::max(most, counter.busiest(rank));
  return most;
}

} // namespace strew
