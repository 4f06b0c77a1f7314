#include "test/runtime/RandomCollectives.h"

#include "layout/Ownership.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>

namespace strew::test {
namespace {

using Value = Array::Value;
using enum CollectiveKind;

constexpr std::array kTypes{abi::kF16,
                            abi::kBF16,
                            abi::kF32,
                            abi::kF64,
                            abi::kI1,
                            abi::ElementType{abi::ElementType::Kind::Integer, 4},
                            abi::kI8,
                            abi::kI16,
                            abi::ElementType{abi::ElementType::Kind::Integer, 24},
                            abi::kI32,
                            abi::kI64,
                            abi::kIndex,
                            abi::ElementType{abi::ElementType::Kind::Complex, 32},
                            abi::kComplex64,
                            abi::kComplex128};

Shape indicesHeld(const Sharding &sharding, int dim, int64_t size, int64_t rank) {
  Shape held(size);
  std::iota(held.begin(), held.end(), 0);
  for (const Placement &cut : sharding.cutsOf(dim)) {
    Shape kept;
    auto next = held.begin();
    for (int64_t group : cut.groupSizes.empty() ? Shape(cut.groups, std::ssize(held) / cut.groups)
                                                : cut.groupSizes) {
      const int64_t round = cut.unit * cut.axis.size;
      const int64_t chunk = (group + round - 1) / round * cut.unit;
      for (int64_t place = 0; place < group; ++place, ++next)
        if (place / chunk == rank / cut.axis.stride % cut.axis.size)
          kept.push_back(*next);
    }
    held = kept;
  }
  return held;
}

/// The global indices of a rank's piece, for each dimension.
struct Holding {
  Holding(const Sharding &sharding, const Shape &whole, int64_t rank,
          const std::vector<Window> &windows = {}) {
    for (int dim = 0; dim < std::ssize(whole); ++dim) {
      Shape &held = indices.emplace_back(indicesHeld(sharding, dim, whole[dim], rank));
      if (!windows.empty() && windows[dim] != Window{} && !held.empty()) {
        const auto [stride, extent] = windows[dim];
        const int64_t first = held.front() * stride;
        held.resize(held.back() * stride + extent - first);
        std::iota(held.begin(), held.end(), first);
      }
      shape.push_back(std::ssize(held));
    }
  }

  Shape global(Shape index) const {
    for (size_t dim = 0; dim < index.size(); ++dim)
      index[dim] = indices[dim][index[dim]];
    return index;
  }

  std::vector<Shape> indices;
  Shape shape;
};

int64_t termOf(const Sharding &sharding, int64_t rank) {
  int64_t term = 0;
  for (const SubAxis &axis : sharding.partialAxes())
    term = term * axis.size + axis.coordinate(rank);
  return term;
}

/// Small whole numbers, so that every order of combining is exact in f32, and a few NaNs.
Value elementOf(const abi::Collective &collective, size_t source, const Shape &index,
                int64_t term) {
  uint64_t hash = source * 31 + term + 1;
  for (int64_t coordinate : index)
    hash = (hash ^ hash >> 29) * 0x9e3779b97f4a7c15 + coordinate;
  hash = (hash ^ hash >> 29) * 0x9e3779b97f4a7c15 >> 20;
  if (collective.type.isReal() && hash % 97 == 0)
    return std::numeric_limits<double>::quiet_NaN();
  const int64_t most = collective.transfer.from.combiner() == Combiner::Prod ? 2 : 120;
  auto number = [&](uint64_t bits) { return static_cast<double>(bits % (2 * most + 1)) - most; };
  return roundedTo(collective.type, {number(hash), number(hash >> 20)});
}

Value combined(Combiner combiner, Value a, Value b) {
  if (std::isnan(a.real()) || std::isnan(b.real()))
    return a.real() + b.real();
  if (combiner == Combiner::Sum || combiner == Combiner::Prod)
    return combiner == Combiner::Sum ? a + b : a * b;
  return (a.real() < b.real()) == (combiner == Combiner::Max) ? b : a;
}

std::optional<Value> expectedAt(const abi::Collective &collective, const Shape &index,
                                int64_t rank) {
  const Transfer &transfer = collective.transfer;
  for (size_t source = 0; source < transfer.sources.size(); ++source) {
    Shape within = index;
    bool isCovered = true;
    for (size_t dim = 0; dim < index.size(); ++dim) {
      within[dim] -= transfer.sources[source].origin[dim];
      isCovered &= within[dim] >= 0 && within[dim] < transfer.sources[source].shape[dim];
    }
    if (!isCovered)
      continue;
    std::optional<Value> total;
    for (int64_t peer : transfer.reduces() ? groupOf(transfer.axes, rank) : Shape{rank}) {
      const Value term = elementOf(collective, source, within, termOf(transfer.from, peer));
      total = total ? combined(*transfer.from.combiner(), *total, term) : term;
    }
    return roundedTo(collective.type, *total);
  }
  return std::nullopt;
}

class Generator {
public:
  Generator(const Mesh &mesh, uint64_t seed) : mesh(mesh), random(seed) {}

  abi::Collective next() {
    for (;;) {
      abi::Collective collective = attempt();
      const Transfer &transfer = collective.transfer;
      auto isValid = [&](const Source &source) { return !whyInvalid(transfer.from, source.shape); };
      if (!whyInvalid(transfer.to, transfer.shape) &&
          std::ranges::all_of(transfer.sources, isValid) &&
          (!transfer.reduces() || !transfer.axes.empty()))
        return collective;
    }
  }

private:
  bool oneIn(int64_t count) { return draw(random, 1, count) == 1; }

  Axes digits() {
    Axes axes;
    for (int index = 0; index < mesh.axisCount(); ++index) {
      const SubAxis axis = mesh.axis(index);
      if (axis.size > 2 && axis.size % 2 == 0 && oneIn(2))
        axes.insert(axes.end(), {{index, axis.span() / 2, 2}, {index, axis.stride, axis.size / 2}});
      else
        axes.push_back(axis);
    }
    return axes;
  }

  void addCut(Sharding &sharding, const SubAxis &axis, const Shape &shape, bool isPlain) {
    if (shape.empty())
      return;
    Placement cut =
        Placement::shard(axis, static_cast<int>(draw(random, 0, std::ssize(shape) - 1)));
    const int64_t style = isPlain ? 0 : draw(random, 0, 5);
    cut.groups = style == 1 ? draw(random, 2, 3) : 1;
    cut.unit = style == 2 ? draw(random, 2, 3) : 1;
    if (style == 3 && shape[cut.dim] > 2 * axis.size)
      cut.groupSizes = {shape[cut.dim] - axis.size, axis.size};
    sharding.add(cut);
  }

  /// Each partial digit stays, or is reduced to replicas or to shards of a dimension not yet cut.
  Transfer reduction(const Shape &shape, Combiner combiner) {
    Transfer transfer = Transfer::of(oneIn(2) ? AllReduce : ReduceScatter, {}, {}, {}, shape);
    for (const SubAxis &axis : digits()) {
      if (oneIn(3)) {
        addCut(transfer.from, axis, shape, /*isPlain=*/false);
        continue;
      }
      transfer.from.add(Placement::partial(axis, combiner));
      if (!oneIn(4))
        transfer.axes.push_back(axis);
    }
    for (const Placement &placement : transfer.from.placements)
      if (std::ranges::count(transfer.axes, placement.axis) == 0)
        transfer.to.add(placement);
    for (const SubAxis &axis : transfer.kind == ReduceScatter ? transfer.axes : Axes{}) {
      Sharding scattered = transfer.to;
      addCut(scattered, axis, shape, /*isPlain=*/false);
      const auto cut = std::ranges::find(scattered.placements, axis, &Placement::axis);
      if (cut != scattered.placements.end() && !transfer.from.cuts(cut->dim))
        transfer.to = scattered;
    }
    return transfer;
  }

  Transfer movement(const Shape &shape) {
    Transfer transfer = Transfer::of(Exchange, {}, {}, {}, shape);
    const bool hasHalo = !shape.empty() && oneIn(5);
    for (const SubAxis &axis : digits())
      if (!oneIn(4))
        addCut(transfer.from, axis, shape, /*isPlain=*/false);
    transfer.axes = spanningAxes(transfer.from.shardAxes());
    for (const SubAxis &axis : digits())
      if (!oneIn(3))
        addCut(transfer.to, axis, shape, hasHalo);

    if (hasHalo) {
      transfer.windows.resize(shape.size());
      transfer.windows[0] = {draw(random, 1, 2), draw(random, 2, 3)};
      transfer.sources[0].shape[0] = shape[0] * transfer.windows[0].stride;
      transfer.sources[0].origin[0] = draw(random, -1, 1);
    } else if (!shape.empty() && oneIn(3)) {
      const int64_t seam = draw(random, 0, shape.back());
      transfer.sources.push_back(transfer.sources[0]);
      transfer.sources[0].shape.back() = transfer.sources[1].origin.back() = seam;
      transfer.sources[1].shape.back() -= seam;
    } else if (transfer.to.isReplicated()) {
      transfer.kind = AllGather;
    }
    return transfer;
  }

  abi::Collective attempt() {
    constexpr std::array kSizes{0, 1, 2, 3, 5, 6, 7, 8, 12, 12, 13, 18, 24};
    Shape shape(draw(random, 0, 3));
    for (int64_t &size : shape)
      size = kSizes[draw(random, 0, kSizes.size() - 1)];
    const abi::ElementType type = kTypes[draw(random, 0, kTypes.size() - 1)];
    auto combiner = static_cast<Combiner>(draw(random, 0, 3));
    // A product of many terms would not be exact.
    if (combiner == Combiner::Prod ? mesh.rankCount() > 8 : type.isComplex())
      combiner = Combiner::Sum;
    return {oneIn(2) ? reduction(shape, combiner) : movement(shape), type};
  }

  const Mesh &mesh;
  Random random;
};

} // namespace

std::vector<abi::Collective> randomCollectives(const Mesh &mesh, int count) {
  Generator generator(mesh, mesh.rankCount() * 10 + mesh.axisCount());
  std::vector<abi::Collective> collectives(count);
  std::ranges::generate(collectives, [&] { return generator.next(); });
  return collectives;
}

Trial::Trial(const abi::Collective &collective, int64_t rank, uint64_t seed)
    : collective(collective), rank(rank), separateTarget(collective.type, {}) {
  const Transfer &transfer = collective.transfer;
  Random random(seed * 1000 + rank);
  for (size_t source = 0; source < transfer.sources.size(); ++source) {
    const Holding held(transfer.from, transfer.sources[source].shape, rank);
    Array &array = sources.emplace_back(collective.type, held.shape, &random);
    forEachIndex(held.shape, [&](const Shape &local) {
      array.set(local,
                elementOf(collective, source, held.global(local), termOf(transfer.from, rank)));
    });
  }
  const Holding wanted(transfer.to, transfer.shape, rank, transfer.windows);
  separateTarget = Array(collective.type, wanted.shape, &random);
  isInPlace = transfer.kind == AllReduce && draw(random, 0, 1) == 1;
}

int64_t Trial::wrongElements() {
  const Transfer &transfer = collective.transfer;
  const Holding wanted(transfer.to, transfer.shape, rank, transfer.windows);
  int64_t wrong = target().gapsAreIntact() ? 0 : 1;
  forEachIndex(wanted.shape, [&](const Shape &local) {
    const std::optional<Value> expected = expectedAt(collective, wanted.global(local), rank);
    const Value got = target().get(local);
    if (expected && got != *expected && !(std::isnan(got.real()) && std::isnan(expected->real())))
      ++wrong;
  });
  return wrong;
}

} // namespace strew::test
