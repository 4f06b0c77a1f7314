#include "test/layout/Model.h"

#include "layout/Mesh.h"
#include "layout/Ownership.h"
#include "layout/Sharding.h"

#include <cstddef>
#include <cstdint>
#include <numeric>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

namespace strew::test {

Mesh meshOf(const Shape &sizes) {
  Mesh mesh{{}, sizes};
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    mesh.names.emplace_back(1, static_cast<char>('a' + axis));
  return mesh;
}

static std::vector<Sharding> wholeExtensionsOf(const Sharding &before, const SubAxis &axis,
                                               ShapeRef shape,
                                               const std::vector<Combiner> &combiners) {
  Cuts options;
  for (Combiner combiner : combiners)
    options.push_back(Placement::partial(axis, combiner));
  for (int dim = 0; std::cmp_less(dim, shape.size()); ++dim) {
    auto add = [&]() -> Placement & { return options.emplace_back(Placement::shard(axis, dim)); };
    add();
    add().unit = 2;
    add().groups = 2;
    add().groups = 3;
    if (int64_t piece = localSize(before, dim, shape[dim], 0); piece > 2 * axis.size)
      add().groupSizes = {axis.size, piece - axis.size};
  }
  std::vector<Sharding> all{before};
  for (const Placement &option : options) {
    all.emplace_back(before).add(option);
    if (whyInvalid(all.back(), shape))
      all.pop_back();
  }
  return all;
}

std::vector<Sharding> extensionsOf(const Sharding &before, const SubAxis &axis, ShapeRef shape,
                                   const std::vector<Combiner> &combiners) {
  std::vector<Sharding> all = wholeExtensionsOf(before, axis, shape, combiners);
  for (int64_t minor = 2; minor < axis.size; ++minor) {
    if (axis.size % minor != 0)
      continue;
    SubAxis major{axis.axis, axis.stride * minor, axis.size / minor};
    for (const Sharding &first : wholeExtensionsOf(before, major, shape, combiners))
      for (Sharding &both :
           wholeExtensionsOf(first, {axis.axis, axis.stride, minor}, shape, combiners))
        all.push_back(std::move(both));
  }
  return all;
}

std::vector<Sharding> allShardings(const Mesh &mesh, ShapeRef shape,
                                   const std::vector<Combiner> &combiners) {
  std::vector<Sharding> all(1);
  for (int axis = 0; axis < mesh.axisCount(); ++axis)
    for (const Sharding &before : std::exchange(all, {}))
      for (Sharding &longer : extensionsOf(before, mesh.axis(axis), shape, combiners))
        all.push_back(std::move(longer));
  return all;
}

std::vector<Sharding> canonicalShardings(const Mesh &mesh, ShapeRef shape,
                                         const std::vector<Combiner> &combiners) {
  std::vector<Sharding> distinct;
  std::unordered_set<Sharding, ShardingHash> seen;
  for (const Sharding &sharding : allShardings(mesh, shape, combiners))
    if (auto [canonical, isNew] = seen.insert(canonicalize(sharding, shape)); isNew)
      distinct.push_back(*canonical);
  return distinct;
}

Indices heldIndices(const Sharding &sharding, int dim, int64_t size, int64_t rank) {
  Indices held(size);
  std::iota(held.begin(), held.end(), 0);
  for (const Placement &cut : sharding.cutsOf(dim)) {
    Shape groups = cut.groupSizes;
    if (groups.empty())
      groups.assign(cut.groups, std::ssize(held) / cut.groups);
    Indices kept;
    auto next = held.begin();
    for (int64_t group : groups) {
      int64_t chunk = cut.unit;
      while (chunk * cut.axis.size < group)
        chunk += cut.unit;
      for (int64_t offset = 0; offset < group; ++offset, ++next)
        if (offset / chunk == rank / cut.axis.stride % cut.axis.size)
          kept.push_back(*next);
    }
    held = std::move(kept);
  }
  return held;
}

Indices positionsOf(const std::vector<Indices> &indices, ShapeRef shape) {
  Indices positions{0};
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    Indices longer;
    longer.reserve(positions.size() * indices[dim].size());
    for (int64_t outer : positions)
      for (int64_t index : indices[dim])
        longer.push_back(outer * shape[dim] + index);
    positions = std::move(longer);
  }
  return positions;
}

Indices heldElements(const Sharding &sharding, ShapeRef shape, int64_t rank) {
  std::vector<Indices> indices;
  for (int dim = 0; std::cmp_less(dim, shape.size()); ++dim)
    indices.push_back(heldIndices(sharding, dim, shape[dim], rank));
  return positionsOf(indices, shape);
}

std::string describe(const Sharding &sharding, const Mesh &mesh, ShapeRef shape) {
  auto spell = [](ShapeRef sizes) {
    std::string text;
    for (int64_t size : sizes)
      text += (text.empty() ? "" : "x") + std::to_string(size);
    return text;
  };
  return spell(shape) + " as [" + toString(sharding, mesh) + "] on " + spell(mesh.sizes);
}

} // namespace strew::test
