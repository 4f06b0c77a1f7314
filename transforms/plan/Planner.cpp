// A route slices first, since that shrinks all that follows; then reduces, scattering where the
// target wants shards; then moves what is left in one collective; and last makes new partials.

#include "transforms/plan/Planner.h"

#include "dialect/Elements.h"
#include "layout/Ownership.h"
#include "layout/Refine.h"

#include "llvm/ADT/STLExtras.h"

#include <limits>
#include <optional>
#include <utility>

namespace mlir::strew {
namespace {

class RouteSearch {
public:
  RouteSearch(const CostModel &model, RankedTensorType type)
      : model(model), shape(type.getShape()), element(type.getElementType()) {
    best.seconds = std::numeric_limits<double>::infinity();
  }

  Route run(Sharding from, Sharding to) {
    splitLike(from, shape, to);
    splitLike(to, shape, from);
    Axes created;
    for (const Placement &placement : to.placements)
      if (placement.isPartial() && !llvm::is_contained(from.placements, placement))
        created.push_back(placement.axis);
    for (const Placement &placement : from.placements)
      if (placement.isPartial() && !llvm::is_contained(to.placements, placement))
        reduced.push_back(placement.axis);

    Sharding target = without(to, created);
    tryTarget(from, target);
    // Shards need not be gathered on an axis that becomes partial.
    Axes embedded = from.shardAxes();
    llvm::erase_if(embedded,
                   [&](const SubAxis &axis) { return !llvm::is_contained(created, axis); });
    if (!embedded.empty())
      if (std::optional<Sharding> finer = refineTowards(target, from, embedded, shape))
        tryTarget(from, *finer);
    if (!created.empty()) {
      best.endsByMasking = true;
      const Sharding &last = best.transfers.empty() ? from : best.transfers.back().to;
      best.replicatedAxes = created;
      llvm::erase_if(best.replicatedAxes, [&](const SubAxis &axis) { return last.uses(axis); });
      best.seconds += 2 * kStepSeconds;
      if (!embedded.empty())
        best.seconds += model.copySeconds(localElements(to, shape) *
                                          static_cast<double>(getElementBytes(element)));
    }
    return std::move(best);
  }

private:
  static Sharding without(Sharding sharding, const Axes &axes) {
    llvm::erase_if(sharding.placements, [&](const Placement &placement) {
      return placement.isPartial() && llvm::is_contained(axes, placement.axis);
    });
    return sharding;
  }

  /// Cuts `base` on the axes that it leaves unused and `target` shards.
  std::optional<Sharding> sliced(const Sharding &base, const Sharding &target) const {
    Axes fresh = target.shardAxes();
    llvm::erase_if(fresh, [&](const SubAxis &axis) { return base.uses(axis); });
    return fresh.empty() ? std::nullopt : refineTowards(base, target, fresh, shape);
  }

  void tryTarget(const Sharding &from, const Sharding &target) {
    if (std::optional<Sharding> smaller = sliced(from, target))
      tryReductions({from, *smaller}, target);
    tryReductions({from}, target);
  }

  void tryReductions(const SmallVector<Sharding, 6> &start, const Sharding &target) {
    auto finish = [&](ArrayRef<Sharding> more) {
      SmallVector<Sharding, 6> stops = start;
      llvm::append_range(stops, more);
      if (!more.empty())
        if (std::optional<Sharding> smaller = sliced(more.back(), target)) {
          stops.push_back(*smaller);
          consider(stops, target);
          stops.pop_back();
        }
      consider(stops, target);
    };
    if (reduced.empty())
      return finish({});
    Axes scattered = target.shardAxes();
    llvm::erase_if(scattered,
                   [&](const SubAxis &axis) { return !llvm::is_contained(reduced, axis); });
    if (!scattered.empty())
      if (std::optional<Sharding> cut =
              refineTowards(without(start.back(), scattered), target, scattered, shape))
        finish({*cut, without(*cut, reduced)});
    finish({without(start.back(), reduced)});
  }

  void consider(ArrayRef<Sharding> stops, const Sharding &target) {
    Route route;
    Sharding at = canonicalize(stops.front(), shape);
    for (const Sharding &stop :
         llvm::concat<const Sharding>(stops.drop_front(), ArrayRef(target))) {
      Sharding next = canonicalize(stop, shape);
      if (next == at)
        continue;
      std::optional<Transfer> transfer = directTransfer(at, next, shape);
      if (!transfer)
        return;
      route.seconds += model.transferSeconds(*transfer, element);
      if (route.seconds >= best.seconds)
        return;
      route.transfers.push_back(std::move(*transfer));
      at = std::move(next);
    }
    if (route.seconds < best.seconds)
      best = std::move(route);
  }

  const CostModel &model;
  ArrayRef<int64_t> shape;
  Type element;
  /// The partial axes that the target lacks.
  Axes reduced;
  Route best;
};

} // namespace

Route planRoute(const CostModel &model, RankedTensorType type, const Sharding &from,
                const Sharding &to) {
  if (from == to || llvm::is_contained(type.getShape(), 0))
    return {};
  return RouteSearch(model, type).run(from, to);
}

} // namespace mlir::strew
