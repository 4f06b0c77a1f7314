// Lookups and scatters. Both pair each point of a set, such as the elements of a lookup's result,
// with an element of a table. A dimension of the table that only follows one of the points' stays a
// plain loop, so ranks can divide it and never meet. That holds for the dimensions that an op
// leaves alone, and for an index that only counts, as in `x[torch.arange(len(x)), columns]`.

#include "dialect/Dialect.h"
#include "dialect/rules/Sizes.h"
#include "dialect/rules/ViewGroups.h"
#include "transforms/import/aten/Node.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/FormatVariadic.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

namespace mlir::strew::aten {

/// The loop that `read` gives the number of, if it reads an `arange` from 0.
static AffineExpr findCounter(const Read &read) {
  if (auto view = read.tensor.getDefiningOp<ViewOp>()) {
    Indices at(view.getInput().getType().getRank(), getAffineConstantExpr(0, view.getContext()));
    for (auto [input, result] : getViewGroups(view)) {
      if (input.size > 1 || result.size > 1)
        return nullptr;
      if (input.size == 1 && result.size == 1)
        at[input.start] = read.at[result.start];
    }
    return findCounter({view.getInput(), at});
  }
  auto generic = read.tensor.getDefiningOp<linalg::GenericOp>();
  if (!generic || generic.getNumResults() != 1 ||
      !generic.getIndexingMapsArray().back().isIdentity())
    return nullptr;
  Value element = generic.getBody()->back().getOperand(0);
  if (generic.getNumDpsInputs() == 1 && element == generic.getBody()->getArgument(0) &&
      isTensor(generic->getOperand(0))) {
    AffineMap map = generic.getIndexingMapsArray().front();
    auto compose = [&](AffineExpr each) { return each.replaceDims(read.at); };
    return findCounter({generic->getOperand(0), llvm::map_to_vector(map.getResults(), compose)});
  }
  auto cast = element.getDefiningOp<arith::IndexCastOp>();
  auto loop = cast && element.getType().isInteger(64)
                  ? cast.getIn().getDefiningOp<linalg::IndexOp>()
                  : nullptr;
  return loop && isa<AffineDimExpr>(read.at[loop.getDim()]) ? read.at[loop.getDim()] : nullptr;
}

namespace {

/// Where a point lies along one dimension of the table: at one of its own coordinates, or else at
/// the element of `index`.
struct Position {
  Position(AffineExpr loop) : loop(loop) {}
  Position(const Read &index) : loop(findCounter(index)), index(index) {}

  AffineExpr loop;
  Read index;
};

struct Pairing {
  Value table;
  /// The shape of the set of points. Indices are in terms of its dimensions.
  Sizes points;
  SmallVector<Position> positions;
  /// Whether a negative index counts from the end.
  bool wraps = false;

  /// The dimension of the points that runs through all of dimension `dim` of the table.
  std::optional<unsigned> findTwin(int64_t dim) const {
    auto loop = dyn_cast_if_present<AffineDimExpr>(positions[dim].loop);
    if (loop && isSizeOf(points[loop.getPosition()], table, dim))
      return loop.getPosition();
    return std::nullopt;
  }

  SmallVector<Read> getIndexReads() const {
    SmallVector<Read> reads;
    for (const Position &position : positions)
      if (!position.loop)
        reads.push_back(position.index);
    return reads;
  }

  Value toIndex(Node &node, Value element, OpFoldResult size) const {
    Number index = Number(node, element, element.getType()).to(node.getIndexType());
    return (wraps ? where(index < 0, index + node.index(size), index) : index).value;
  }
};

} // namespace

static Value getLoopIndex(Node &node, AffineExpr loop) {
  return node.create<linalg::IndexOp>(cast<AffineDimExpr>(loop).getPosition());
}

/// `--strew-check-bounds` checks these indices.
static Value lookUp(Node &node, const Pairing &pairing) {
  Indices twins;
  for (int64_t dim : llvm::seq(std::ssize(pairing.positions)))
    if (pairing.findTwin(dim))
      twins.push_back(pairing.positions[dim].loop);
  if (twins.size() == pairing.positions.size())
    return node.copy(pairing.points, {pairing.table, twins});
  Sizes sizes = node.sizesOf(pairing.table);
  return node.map(pairing.points, node.element(), pairing.getIndexReads(), [&](ValueRange indices) {
    Values at;
    auto next = indices.begin();
    for (auto [position, size] : llvm::zip(pairing.positions, sizes))
      at.push_back(position.loop ? getLoopIndex(node, position.loop)
                                 : pairing.toIndex(node, *next++, size));
    return node.create<tensor::ExtractOp>(pairing.table, at);
  });
}

using Update = Number (*)(Number old, Number given);

/// Builds the form of dialect/analysis/Scatters.h. Its loops are the table's dimensions, and then
/// those of the points that have no twin among them.
static Value scatter(Node &node, const Pairing &pairing, const Argument &updates, Update update) {
  const int64_t rank = std::ssize(pairing.positions);
  Indices loops(pairing.points.size());
  SmallVector<bool> isAddressed(rank, true);
  for (int64_t dim : llvm::seq(rank)) {
    if (std::optional<unsigned> twin = pairing.findTwin(dim); twin && !loops[*twin]) {
      loops[*twin] = node.getAffineDimExpr(dim);
      isAddressed[dim] = false;
    }
  }
  int64_t count = rank;
  for (AffineExpr &loop : loops)
    loop = loop ? loop : node.getAffineDimExpr(count++);

  SmallVector<Read> reads;
  for (auto [position, isOwn] : llvm::zip(pairing.positions, isAddressed)) {
    if (!isOwn || !position.index.tensor)
      continue;
    reads.push_back(position.index);
    for (AffineExpr &each : reads.back().at)
      each = each.replaceDims(loops);
  }
  if (updates.isTensor())
    reads.push_back(node.broadcast(updates.value, pairing.points, loops));

  Sizes sizes = node.sizesOf(pairing.table);
  auto body = [&](ValueRange elements, ValueRange olds) -> Values {
    std::optional<Number> hit;
    auto next = elements.begin();
    for (auto [dim, position] : llvm::enumerate(pairing.positions)) {
      if (!isAddressed[dim])
        continue;
      Value index = position.index.tensor ? pairing.toIndex(node, *next++, sizes[dim])
                                          : getLoopIndex(node, position.loop.replaceDims(loops));
      if (position.index.tensor)
        index = node.create<CheckedIndexOp>(
            index, node.index(sizes[dim]).value,
            llvm::formatv("an index of a scatter is out of range for dimension {0} of {1}", dim,
                          pairing.table.getType())
                .str());
      Number isHere =
          node.index(index) == node.index(getLoopIndex(node, node.getAffineDimExpr(dim)));
      hit = hit ? *hit & isHere : isHere;
    }
    Number old(node, olds[0], node.dtype());
    Number changed =
        update(old, updates.isTensor() ? Number(node, *next, updates.dtype).to(node.dtype())
                                       : node.scalar(updates, node.dtype()));
    return {(hit ? where(*hit, changed, old) : changed).value};
  };
  return node.reduce(count, reads, pairing.table, node.loops(rank), body).front();
}

static bool isIndexTensor(const Argument &given) {
  return given.dtype.isSignlessInteger(32) || given.dtype.isSignlessInteger(64);
}

/// As `gather` and `scatter` pair them: the index has a point's position along one dimension.
static std::optional<Pairing> pairAlong(Node &node) {
  Value table = node.atLeast1d(node[0].value), index = node.atLeast1d(node[2].value);
  const int64_t rank = typeOf(table).getRank();
  if (typeOf(index).getRank() != rank || !isIndexTensor(node[2]))
    return std::nullopt;
  Pairing pairing{table, node.sizesOf(index), llvm::to_vector_of<Position>(node.loops(rank))};
  pairing.positions[node.dim(1)] = Read{index, node.loops(rank)};
  return pairing;
}

/// As `table[indices]` pairs them. The indices broadcast together, and their dimensions take the
/// place of the indexed ones if those are adjacent, and otherwise come first.
static std::optional<Pairing> pairAsNumpy(Node &node, Value table, ArrayRef<Argument> indices) {
  Sizes common;
  SmallVector<size_t> indexed;
  for (auto [dim, index] : llvm::enumerate(indices)) {
    if (index.isNone())
      continue;
    if (!isIndexTensor(index))
      return std::nullopt;
    indexed.push_back(dim);
    Sizes own = node.sizesOf(index.value);
    if (own.size() > common.size())
      std::swap(own, common);
    for (auto [size, other] : llvm::zip(llvm::reverse(common), llvm::reverse(own)))
      size = isOneInteger(size) ? other : size;
  }
  Sizes sizes = node.sizesOf(table);
  if (indexed.empty() || indices.size() > sizes.size())
    return std::nullopt;
  const bool areAdjacent = indexed.back() - indexed.front() + 1 == indexed.size();
  const size_t first = areAdjacent ? indexed.front() : 0;
  Indices loops = node.loops(std::ssize(sizes) - std::ssize(indexed) + std::ssize(common));
  ArrayRef<AffineExpr> commonAt = ArrayRef(loops).slice(first, common.size());

  Pairing pairing{table};
  for (auto [dim, size] : llvm::enumerate(sizes)) {
    if (dim == first)
      llvm::append_range(pairing.points, common);
    if (llvm::is_contained(indexed, dim)) {
      pairing.positions.push_back(node.broadcast(indices[dim].value, common, commonAt));
    } else {
      pairing.positions.push_back(loops[pairing.points.size()]);
      pairing.points.push_back(size);
    }
  }
  return pairing;
}

static Values lookUpRows(Node &node, Value table, ArrayRef<Argument> indices, bool wraps) {
  std::optional<Pairing> pairing = pairAsNumpy(node, table, indices);
  if (!pairing)
    return {};
  pairing->wraps = wraps;
  return {node.fit(lookUp(node, *pairing))};
}

static Values lowerIndex(Node &node) {
  return lookUpRows(node, node[0].value, node[1].list(), /*wraps=*/true);
}

static Values lowerEmbedding(Node &node) {
  return lookUpRows(node, node[0].value, node[1], /*wraps=*/false);
}

static Values lowerIndexSelect(Node &node) {
  SmallVector<Argument> indices(node.dim(1));
  indices.push_back({node.atLeast1d(node[2].value), node[2].dtype});
  return lookUpRows(node, node.atLeast1d(node[0].value), indices, /*wraps=*/false);
}

static Values lowerGather(Node &node) {
  std::optional<Pairing> pairing = pairAlong(node);
  return pairing ? Values{node.fit(lookUp(node, *pairing))} : Values();
}

static Update findUpdate(StringRef name) {
  return StringSwitch<Update>(name)
      .Case("set", [](Number, Number given) { return given; })
      .Cases("sum", "add", [](Number old, Number given) { return old + given; })
      .Cases("prod", "multiply", [](Number old, Number given) { return old * given; })
      .Case("amax", maximum)
      .Case("amin", minimum)
      .Default(nullptr);
}

static bool hasNoPoints(const Pairing &pairing) {
  return llvm::any_of(pairing.points, isZeroInteger);
}

static Values lowerIndexPut(Node &node) {
  std::optional<Pairing> pairing = pairAsNumpy(node, node[0].value, node[1].list());
  if (!pairing)
    return {};
  if (hasNoPoints(*pairing))
    return {node[0].value};
  pairing->wraps = true;
  return {scatter(node, *pairing, node[2], findUpdate(node[3].integer() ? "add" : "set"))};
}

/// `scatter_reduce` counts what the table held: its `include_self` must be true.
static Values scatterAlong(Node &node, StringRef how) {
  if (llvm::is_contained(typeOf(node[2].value).getShape(), 0))
    return {node[0].value};
  if (auto named = dyn_cast_if_present<StringAttr>(node[4].constant))
    how = named;
  std::optional<Pairing> pairing = pairAlong(node);
  Argument updates = node[3];
  if (!pairing || !findUpdate(how) || !node[5].integer(1) ||
      (updates.isTensor() && std::max<size_t>(updates.rank(), 1) != pairing->points.size()))
    return {};
  if (updates.isTensor())
    updates.value = node.crop(node.atLeast1d(updates.value), pairing->points);
  return {node.fit(scatter(node, *pairing, updates, findUpdate(how)))};
}

void addIndexing(Lowerings &table) {
  table["index"] = {"tT?", lowerIndex};
  table["embedding"] = {"tt", lowerEmbedding};
  table["index_select"] = {"tdt", lowerIndexSelect};
  table["gather"] = {"tdt", lowerGather};
  table["index_put"] = {"tT?ti?", lowerIndexPut};
  table["scatter"] = {"tdtxw?", [](Node &node) { return scatterAlong(node, "set"); }};
  table["scatter_add"] = {"tdtt", [](Node &node) { return scatterAlong(node, "add"); }};
  table["scatter_reduce"] = {"tdttwi?", [](Node &node) { return scatterAlong(node, ""); }};
}

} // namespace mlir::strew::aten
