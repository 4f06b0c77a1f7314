#include "layout/Sharding.h"

#include "layout/Mesh.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace strew {

Placement Placement::shard(SubAxis axis, int dim) {
  Placement placement;
  placement.axis = axis;
  placement.dim = dim;
  return placement;
}

Placement Placement::on(SubAxis axis, int64_t owner) {
  Placement placement = shard(axis, 0);
  placement.owner = owner;
  return placement;
}

Placement Placement::partial(SubAxis axis, Combiner combiner) {
  Placement placement;
  placement.axis = axis;
  placement.kind = Kind::Partial;
  placement.combiner = combiner;
  return placement;
}

void Sharding::add(Placement placement) {
  auto later = std::ranges::find_if(
      placements, [&](const Placement &p) { return p.axis.stride < placement.axis.stride; });
  placements.insert(later, std::move(placement));
}

bool Sharding::uses(const SubAxis &axis) const {
  // Digits that do not nest, as the 2 of 2 x 3 and the 2 of 3 x 2, cannot vary independently.
  return std::ranges::any_of(placements, [&](const Placement &p) {
    return p.axis.axis == axis.axis && p.axis.stride % axis.span() != 0 &&
           axis.stride % p.axis.span() != 0;
  });
}

bool Sharding::cuts(int dim) const {
  return std::ranges::any_of(placements, [&](const Placement &p) { return p.cuts(dim); });
}

Cuts Sharding::cutsOf(int dim) const {
  Cuts cuts;
  cuts.reserve(std::ranges::count_if(placements, [&](const Placement &p) { return p.cuts(dim); }));
  for (const Placement &placement : placements)
    if (placement.cuts(dim))
      cuts.push_back(placement);
  return cuts;
}

bool haveSameCuts(const Sharding &a, const Sharding &b, int dim) {
  const auto cuts = std::views::filter([&](const Placement &p) { return p.cuts(dim); });
  return std::ranges::equal(a.placements | cuts, b.placements | cuts);
}

static Axes axesOfKind(const Sharding &sharding, Placement::Kind kind) {
  Axes axes;
  for (const Placement &placement : sharding.placements)
    if (placement.kind == kind)
      axes.push_back(placement.axis);
  return axes;
}

Axes Sharding::shardAxes() const { return axesOfKind(*this, Placement::Kind::Shard); }
Axes Sharding::partialAxes() const { return axesOfKind(*this, Placement::Kind::Partial); }

std::optional<Combiner> Sharding::combiner() const {
  for (const Placement &placement : placements)
    if (placement.isPartial())
      return placement.combiner;
  return std::nullopt;
}

Sharding Sharding::withoutPartials() const {
  Sharding whole = *this;
  std::erase_if(whole.placements, [](const Placement &p) { return p.isPartial(); });
  return whole;
}

bool Sharding::isOpen() const { return std::ranges::any_of(placements, &Placement::isOpen); }

size_t ShardingHash::operator()(const Sharding &sharding) const {
  uint64_t hash = 0;
  auto mix = [&](int64_t value) {
    hash = (hash ^ static_cast<uint64_t>(value)) * 0x9E3779B97F4A7C15ULL;
    hash ^= hash >> 32;
  };
  for (const Placement &p : sharding.placements) {
    mix(p.axis.stride << 24 ^ p.axis.size);
    mix(p.dim << 8 | static_cast<int>(p.kind) << 4 | static_cast<int>(p.combiner));
    mix(p.groups ^ p.unit << 20);
    for (int64_t size : p.groupSizes)
      mix(size);
  }
  return hash;
}

std::string_view toString(Combiner combiner) {
  switch (combiner) {
  case Combiner::Sum:
    return "sum";
  case Combiner::Max:
    return "max";
  case Combiner::Min:
    return "min";
  case Combiner::Prod:
    return "prod";
  }
  return {};
}

static std::string joined(const std::vector<std::string> &items) {
  std::string text;
  for (const std::string &item : items)
    text += (text.empty() ? "" : ", ") + item;
  return text;
}

std::string toString(const Placement &placement) {
  if (placement.isOpen())
    return "?";
  if (placement.isPartial())
    return "partial(" + std::string(toString(placement.combiner)) + ")";
  if (placement.hasOwner())
    return "on(" + std::to_string(placement.owner) + ")";
  std::string text = "shard(" + std::to_string(placement.dim);
  if (!placement.groupSizes.empty()) {
    std::vector<std::string> sizes;
    sizes.reserve(placement.groupSizes.size());
    for (int64_t size : placement.groupSizes)
      sizes.push_back(std::to_string(size));
    text += ", groups = [" + joined(sizes) + "]";
  } else if (placement.groups != 1) {
    text += ", groups = " + std::to_string(placement.groups);
  }
  if (placement.unit != 1)
    text += ", unit = " + std::to_string(placement.unit);
  return text + ")";
}

std::vector<AxisPart> partsOf(const Sharding &sharding, const SubAxis &axis) {
  std::vector<AxisPart> parts;
  int64_t rest = axis.span();
  for (const Placement &placement : sharding.placements) {
    if (placement.axis.axis != axis.axis)
      continue;
    if (rest > placement.axis.span())
      parts.push_back({rest / placement.axis.span(), nullptr});
    parts.push_back({placement.axis.size, &placement});
    rest = placement.axis.stride;
  }
  if (rest > axis.stride || parts.empty())
    parts.push_back({rest / axis.stride, nullptr});
  return parts;
}

std::string toString(const Sharding &sharding, const Mesh &mesh) {
  std::vector<std::string> axes;
  for (int index = 0; index < mesh.axisCount(); ++index) {
    std::vector<AxisPart> parts = partsOf(sharding, mesh.axis(index));
    std::vector<std::string> texts;
    texts.reserve(parts.size());
    for (auto [size, placement] : parts)
      texts.push_back((parts.size() > 1 ? std::to_string(size) + ": " : "") +
                      (placement ? toString(*placement) : "replicate"));
    axes.push_back(parts.size() > 1 ? "split(" + joined(texts) + ")" : texts.front());
  }
  return joined(axes);
}

} // namespace strew
