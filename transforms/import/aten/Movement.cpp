// The ops that reshape, slice, join, pad or reorder elements.

#include "dialect/Dialect.h"
#include "dialect/rules/Sizes.h"
#include "transforms/import/aten/Node.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"

#include <algorithm>
#include <cstdint>
#include <optional>

namespace mlir::strew::aten {

static Values lowerView(Node &node) {
  Value x = node.view(node[0].value, node.sizes());
  if (getElementTypeOrSelf(x) == node.element())
    return {x};
  return {node.map(node.sizes(), node.element(), Read{x, node.loops(node.rank())},
                   [&](ValueRange bits) {
                     return node.create<arith::BitcastOp>(node.element(), bits.front());
                   })};
}

template <typename Op>
static Values lowerComplexView(Node &node) {
  return {node.create<Op>(node.type(), node[0].value)};
}

static Values lowerExpand(Node &node) {
  if (node[0].value.getType() == node.type() && node.type().hasStaticShape())
    return {node[0].value};
  Read read = node.broadcast(node[0].value, node.sizes(), node.loops(node.rank()));
  return {node.copy(node.sizes(), read)};
}

static Values lowerPermute(Node &node) {
  auto order =
      llvm::map_to_vector(node[1].list(), [&](const Argument &each) { return node.dim(each); });
  if (std::ssize(order) != node.rank() || node[0].rank() != node.rank() ||
      !isPermutationVector(order))
    return {};
  if (isIdentityPermutation(order))
    return {node[0].value};
  Indices at = applyPermutation(node.loops(node.rank()), invertPermutationVector(order));
  return {node.copy(node.sizes(), {node[0].value, at})};
}

static Values lowerFlip(Node &node) {
  if (node.rank() == 0)
    return {node[0].value};
  return {node.map(node.sizes(), node.element(), {}, [&](ValueRange) {
    auto at = llvm::map_to_vector(llvm::seq(node.rank()), [&](int64_t dim) -> Value {
      return node.create<linalg::IndexOp>(dim);
    });
    for (const Argument &each : node[1].list())
      if (const int64_t dim = node.dim(each); dim < node.rank())
        at[dim] = (node.index(node.sizes()[dim]) - 1 - node.index(at[dim])).value;
    return node.create<tensor::ExtractOp>(node[0].value, at);
  })};
}

/// The windows of `unfold` lie along a new last dimension.
static Values lowerUnfold(Node &node) {
  if (node[0].rank() == 0)
    return {node.atLeast1d(node[0].value)};
  if (node.rank() != node[0].rank() + 1 || node[3].integer() < 1)
    return {};
  Indices at = node.loops(node.rank());
  AffineExpr within = at.pop_back_val();
  at[node.dim(1)] = at[node.dim(1)] * node[3].integer() + within;
  return {node.copy(node.sizes(), {node[0].value, at})};
}

namespace {

/// A stretch of one dimension of the first argument, and all of the others.
struct Stretch {
  Stretch(Node &node, int64_t dim, OpFoldResult start, OpFoldResult count, OpFoldResult step)
      : sizes(node.sizesOf(node.atLeast1d(node[0].value))),
        offsets(sizes.size(), node.getIndexAttr(0)), steps(sizes.size(), node.getIndexAttr(1)) {
    offsets[dim] = start;
    sizes[dim] = count;
    steps[dim] = step;
  }

  Value extract(Node &node) const {
    return node.create<tensor::ExtractSliceOp>(node[0].value, offsets, sizes, steps);
  }

  Value insert(Node &node, Value update) const {
    return node.create<tensor::InsertSliceOp>(update, node[0].value, offsets, sizes, steps);
  }

  Sizes sizes, offsets, steps;
};

} // namespace

/// A negative position counts from the end. The start of a slice stops at the front.
static OpFoldResult fromFront(Node &node, const Argument &given, int64_t dim, bool stops) {
  if (!given.value && given.integer() >= 0)
    return node.toSize(given);
  OpFoldResult size = node.sizesOf(node.atLeast1d(node[0].value))[dim];
  if (std::optional<int64_t> known = getConstantIntValue(size); known && !given.value) {
    const int64_t position = given.integer() + *known;
    return node.getIndexAttr(stops ? std::max<int64_t>(position, 0) : position);
  }
  Number position = node.index(node.toSize(given));
  Number wrapped = position + node.index(size);
  return where(position < 0, stops ? maximum(wrapped, 0) : wrapped, position).value;
}

/// Its dimension, start, end and step are the arguments from `first` on.
static Stretch sliceStretch(Node &node, size_t first, ArrayRef<OpFoldResult> sizes) {
  const int64_t dim = node.dim(first);
  const Argument &step = node[first + 3];
  return {node, dim, fromFront(node, node[first + 1], dim, /*stops=*/true), sizes[dim],
          step.isNone() || isOneInteger(sizes[dim]) ? node.getIndexAttr(1) : node.toSize(step)};
}

static Stretch selectStretch(Node &node, size_t first) {
  const int64_t dim = node.dim(first);
  return {node, dim, fromFront(node, node[first + 1], dim, /*stops=*/false), node.getIndexAttr(1),
          node.getIndexAttr(1)};
}

static Values lowerSlice(Node &node) {
  if (node.rank() == 0 || node.rank() != node[0].rank())
    return {};
  if (isSizeOf(node.sizes()[node.dim(1)], node[0].value, node.dim(1)))
    return {node[0].value};
  return {sliceStretch(node, 1, node.sizes()).extract(node)};
}

static Values lowerSelect(Node &node) {
  return {node.view(selectStretch(node, 1).extract(node), node.sizes())};
}

static Values lowerSliceScatter(Node &node) {
  if (node[0].rank() == 0 || node[0].rank() != node[1].rank())
    return {};
  if (llvm::is_contained(typeOf(node[1].value).getShape(), 0))
    return {node[0].value};
  Value update = node.convert(node[1], node.dtype());
  if (haveSameSize(update, node.dim(2), node[0].value, node.dim(2)))
    return {update};
  return {sliceStretch(node, 2, node.sizesOf(update)).insert(node, update)};
}

static Values lowerSelectScatter(Node &node) {
  Stretch row = selectStretch(node, 2);
  return {row.insert(node, node.view(node.convert(node[1], node.dtype()), row.sizes))};
}

static Values lowerDiagonal(Node &node) {
  const int64_t rows = node.dim(2), columns = node.dim(3), offset = node[1].integer();
  if (rows == columns || node.rank() + 1 != node[0].rank() || offset == INT64_MIN)
    return {};
  Stretch square(node, rows, node.getIndexAttr(std::max<int64_t>(-offset, 0)), node.sizes().back(),
                 node.getIndexAttr(1));
  square.offsets[columns] = node.getIndexAttr(std::max<int64_t>(offset, 0));
  square.sizes[columns] = node.sizes().back();
  Indices at = node.loops(node.rank());
  AffineExpr along = at.pop_back_val();
  for (int64_t dim : {std::min(rows, columns), std::max(rows, columns)})
    at.insert(at.begin() + dim, along);
  return {node.copy(node.sizes(), {square.extract(node), at})};
}

static Values lowerCat(Node &node) {
  Values parts;
  for (const Argument &each : node[0].list())
    parts.push_back(node.convert(each, node.dtype()));
  return {node.create<CatOp>(node.type(), parts, node[1].integer())};
}

/// The amounts come in pairs, from the last dimension to the first. None may be negative.
static Values lowerPad(Node &node) {
  ArrayRef<Argument> amounts = node[1].list();
  const size_t rank = node[0].rank();
  auto isNegative = [](const Argument &each) { return each.integer() < 0; };
  if (amounts.size() % 2 != 0 || amounts.size() > 2 * rank || llvm::any_of(amounts, isNegative))
    return {};
  Sizes low(rank, node.getIndexAttr(0)), high = low;
  for (auto [position, amount] : llvm::enumerate(amounts))
    (position % 2 == 0 ? low : high)[rank - 1 - position / 2] = node.toSize(amount);
  return {node.pad(node[0].value, low, high, node.scalar(node[2], node.dtype()).value)};
}

void addMovement(Lowerings &table) {
  for (StringRef name : {"alias", "clone"})
    table[name] = {"t", [](Node &node) -> Values { return {node[0].value}; }};
  for (StringRef name : {"view", "_unsafe_view", "squeeze", "unsqueeze"})
    table[name] = {"t", lowerView};
  table["view_as_real"] = {"t", lowerComplexView<ViewAsRealOp>};
  table["view_as_complex"] = {"t", lowerComplexView<ViewAsComplexOp>};
  table["expand"] = {"t", lowerExpand};
  table["permute"] = {"tD", lowerPermute};
  table["flip"] = {"tD", lowerFlip};
  table["unfold"] = {"tdni", lowerUnfold};
  table["diagonal"] = {"tidd", lowerDiagonal};
  table["slice"] = {"tdn?n?n?", lowerSlice};
  table["select"] = {"tdn", lowerSelect};
  table["slice_scatter"] = {"ttdn?n?n?", lowerSliceScatter};
  table["select_scatter"] = {"ttdn", lowerSelectScatter};
  table["cat"] = {"Ti", lowerCat};
  table["constant_pad_nd"] = {"tNs", lowerPad};
}

} // namespace mlir::strew::aten
