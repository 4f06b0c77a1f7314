#include "transforms/partition/Redistributor.h"

#include "dialect/Elements.h"
#include "layout/Ownership.h"

#include "llvm/ADT/STLExtras.h"

#include <cstddef>
#include <limits>
#include <utility>

namespace mlir::strew {

size_t Redistributor::KeyHash::operator()(const Key &key) const {
  ::strew::ShardingHash hash;
  return llvm::hash_combine(key.type, hash(key.from), hash(key.to));
}

const Route &Redistributor::route(RankedTensorType type, const Sharding &from, const Sharding &to) {
  auto [entry, isNew] = routes.try_emplace({type, from, to});
  if (isNew)
    entry->second = planRoute(b.model, type, from, to);
  return entry->second;
}

/// Makes each version from the nearest of those before it, and gives the total price.
double Redistributor::connect(RankedTensorType type, Versions &versions) {
  double total = 0;
  for (size_t index = 1; index < versions.size(); ++index) {
    double least = std::numeric_limits<double>::infinity();
    for (size_t parent : llvm::seq(index)) {
      double seconds = route(type, versions[parent].sharding, versions[index].sharding).seconds;
      if (seconds < least) {
        least = seconds;
        versions[index].parent = parent;
      }
    }
    total += least;
  }
  return total;
}

void Redistributor::define(Value tensor, const Sharding &sharding, Value piece,
                           ArrayRef<const Sharding *> needs) {
  auto type = cast<RankedTensorType>(tensor.getType());
  auto add = [](Versions &versions, const Sharding &wanted) {
    if (llvm::none_of(versions, [&](const Version &v) { return v.sharding == wanted; }))
      versions.push_back({wanted});
  };
  Versions &best = tensors[tensor] = {{sharding, piece}};
  for (const Sharding *need : needs)
    add(best, *need);
  if (best.size() <= 2)
    return;

  // Try as the first stop each needed sharding, the source reduced, and what all needs have in
  // common.
  SmallVector<Sharding> hubs{sharding.withoutPartials(), *needs.front()};
  llvm::erase_if(hubs.back().placements, [&](const Placement &placement) {
    return llvm::any_of(needs, [&](const Sharding *need) {
      return !llvm::is_contained(need->placements, placement);
    });
  });
  for (const Version &version : llvm::drop_begin(best))
    hubs.push_back(version.sharding);
  double least = connect(type, best);
  for (const Sharding &hub : hubs) {
    if (whyInvalid(hub, type.getShape()))
      continue;
    Versions trial{{sharding, piece}};
    add(trial, canonicalize(hub, type.getShape()));
    for (const Sharding *need : needs)
      add(trial, *need);
    if (double seconds = connect(type, trial); seconds < least) {
      least = seconds;
      best = std::move(trial);
    }
  }
}

Value Redistributor::convert(Value piece, RankedTensorType type, const Sharding &from,
                             const Sharding &to, const Sizes &sizes) {
  if (from == to)
    return piece;
  if (llvm::is_contained(type.getShape(), 0))
    return b.createEmpty(type, to, sizes);
  const Route &way = route(type, from, to);
  for (const Transfer &transfer : way.transfers)
    piece = convertFloats(b, b.loc, b.createTransfer(transfer, piece, sizes),
                          b.model.localElement(type.getElementType(), transfer.to));
  if (!way.endsByMasking)
    return piece;
  return b.createMask(piece, type, way.transfers.empty() ? from : way.transfers.back().to, to,
                      way.replicatedAxes, sizes);
}

Value Redistributor::make(Versions &versions, size_t index, RankedTensorType type,
                          const Sizes &sizes) {
  Version &version = versions[index];
  if (!version.piece)
    version.piece = convert(make(versions, version.parent, type, sizes), type,
                            versions[version.parent].sharding, version.sharding, sizes);
  return version.piece;
}

Value Redistributor::get(Value tensor, const Sharding &sharding, const Sizes &sizes) {
  Versions &versions = tensors.find(tensor)->second;
  auto version = llvm::find_if(versions, [&](const Version &v) { return v.sharding == sharding; });
  return make(versions, version - versions.begin(), cast<RankedTensorType>(tensor.getType()),
              sizes);
}

} // namespace mlir::strew
