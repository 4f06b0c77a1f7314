// The ops that combine or order the elements along some dimensions.

#include "dialect/Elements.h"
#include "dialect/OrderedOps.h"
#include "transforms/import/aten/Node.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/STLExtras.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

namespace mlir::strew::aten {

namespace {

/// The loops of a reduction are the dimensions of its input.
struct Reduction {
  /// Without `dims`, all are reduced. The result keeps them if it has the input's rank.
  Reduction(Node &node, Value input, ArrayRef<Argument> dims)
      : read{input, node.loops(typeOf(input).getRank())} {
    for (auto [dim, loop] : llvm::enumerate(read.at)) {
      auto isThis = [&](const Argument &each) { return std::cmp_equal(node.dim(each), dim); };
      if (!dims.empty() && llvm::none_of(dims, isThis)) {
        at.push_back(loop);
        continue;
      }
      reduced.push_back(static_cast<int64_t>(dim));
      if (node.rank() == std::ssize(read.at))
        at.push_back(node.getAffineConstantExpr(0));
    }
  }

  Values run(Node &node, ValueRange firsts,
             function_ref<Values(ValueRange, ValueRange)> body) const {
    auto starts =
        llvm::map_to_vector(firsts, [&](Value first) { return node.fill(node.sizes(), first); });
    return node.reduce(std::ssize(read.at), read, starts, at, body);
  }

  OpFoldResult countTerms(Node &node) const {
    Sizes sizes = node.sizesOf(read.tensor);
    Value count = node.index(node.getIndexAttr(1)).value;
    for (int64_t dim : reduced)
      count = node.createOrFold<arith::MulIOp>(count, node.index(sizes[dim]).value);
    return getAsOpFoldResult(count);
  }

  Read read;
  Indices at;
  SmallVector<int64_t> reduced;
};

} // namespace

/// As `createIdentity`, in PyTorch's types. A sum of nothing is +0.
static Value getStart(Node &node, Combiner combiner, Type dtype) {
  const bool isUnsigned = dtype.isUnsignedInteger() || dtype.isInteger(1);
  if (combiner == Combiner::Sum || (isUnsigned && combiner == Combiner::Max))
    return createZero(node, node.getLoc(), toStorage(dtype));
  if (isUnsigned && combiner == Combiner::Min)
    return Number::constant(node, node.getI64IntegerAttr(-1), dtype).value;
  return createIdentity(node, node.getLoc(), toStorage(dtype), combiner);
}

/// The elements become `dtype`, and are combined in `wide`.
static Value combineAll(Node &node, const Reduction &reduction, Combiner combiner, Type dtype,
                        Type wide) {
  auto body = [&](ValueRange elements, ValueRange running) -> Values {
    Number x = Number(node, elements[0], node[0].dtype).to(dtype).to(wide);
    Number soFar = x.with(running[0]);
    if (combiner == Combiner::Sum || combiner == Combiner::Prod)
      return {(combiner == Combiner::Sum ? soFar + x : soFar * x).value};
    return {(combiner == Combiner::Max ? maximum(soFar, x) : minimum(soFar, x)).value};
  };
  return reduction.run(node, getStart(node, combiner, wide), body).front();
}

template <Combiner kCombiner>
static Values lowerReduction(Node &node) {
  const bool rounds = kCombiner == Combiner::Sum || kCombiner == Combiner::Prod;
  Type wide = rounds ? toOpMath(node.dtype()) : node.dtype();
  Value total =
      combineAll(node, {node, node[0].value, node[1].list()}, kCombiner, node.dtype(), wide);
  return {node.convert(total, wide, node.dtype())};
}

/// Unlike the others, `any` and `all` reduce nothing for an empty list of dimensions.
template <Combiner kCombiner>
static Values lowerTruth(Node &node) {
  Type truth = node.getI1Type();
  Value answer =
      node[1].isList() && node[1].items.empty()
          ? node.convert(node[0], truth)
          : combineAll(node, {node, node[0].value, node[1].list()}, kCombiner, truth, truth);
  return {node.convert(answer, truth, node.dtype())};
}

static Values lowerMean(Node &node) {
  Reduction reduction(node, node[0].value, node[1].list());
  Type wide = toOpMath(node.dtype());
  Value total = combineAll(node, reduction, Combiner::Sum, wide, wide);
  OpFoldResult count = reduction.countTerms(node);
  std::optional<int64_t> known = getConstantIntValue(count);
  Number divisor = known ? Number::constant(node, node.getI64IntegerAttr(*known), wide)
                         : node.index(count).to(wide);
  return {node.map(
      node.sizes(), node.element(), Read{total, node.loops(node.rank())},
      [&](ValueRange sum) { return (divisor.with(sum[0]) / divisor).to(node.dtype()).value; })};
}

/// The extremum and its position. Of equal elements the first wins, and so does the first NaN.
static Values search(Node &node, Combiner direction) {
  Value input = node.atLeast1d(node[0].value);
  if (node[1].isNone()) {
    Sizes flat(std::max<int64_t>(node.rank(), 1), node.getIndexAttr(1));
    flat.back() = Reduction(node, input, {}).countTerms(node);
    input = node.view(input, flat);
  }
  Reduction reduction(node, input, node[1].list());
  Type word = node.getI64Type();
  auto body = [&](ValueRange elements, ValueRange running) -> Values {
    Number x(node, elements[0], node[0].dtype), best = x.with(running[0]);
    Number wins = direction == Combiner::Max ? x > best : x < best;
    if (x.isFloat())
      wins = (wins | (x != x)) & (best == best);
    Value loop = node.create<linalg::IndexOp>(reduction.reduced.back());
    Number position = node.index(loop).to(word);
    return {where(wins, x, best).value, where(wins, position, position.with(running[1])).value};
  };
  Value firsts[] = {getStart(node, direction, node[0].dtype),
                    createZero(node, node.getLoc(), word)};
  return reduction.run(node, firsts, body);
}

template <Combiner kDirection>
static Values lowerExtremum(Node &node) {
  return node.op->getNumResults() == 1 ? lowerReduction<kDirection>(node)
                                       : search(node, kDirection);
}

static Values fitAll(Node &node, ValueRange results) {
  return llvm::map_to_vector(results, [&](Value result) { return node.fit(result); });
}

template <ScanKind kKind>
static Values lowerScan(Node &node) {
  const bool isTruth = kKind == ScanKind::Sum && node.dtype().isInteger(1);
  const bool picks = kKind == ScanKind::Max || kKind == ScanKind::Min;
  Value input = node.atLeast1d(node.convert(node[0], node.dtype()));
  auto scan = node.create<ScanOp>(isTruth ? ScanKind::Max : kKind, input, node.dim(1),
                                  /*reverse=*/false, picks && node.dtype().isUnsignedInteger(),
                                  picks ? node.getI64Type() : Type());
  return fitAll(node, scan->getResults());
}

static Values lowerSort(Node &node) {
  Value input = node.atLeast1d(node[0].value);
  Value positions = createPositions(node, node.getLoc(), input, node.dim(1), node.getI64Type());
  ElementOrder order{node[2].integer() != 0, node[0].dtype.isUnsignedInteger()};
  return fitAll(node,
                node.create<SortOp>(ValueRange{input, positions}, node.dim(1), order).getResults());
}

static Values lowerTopK(Node &node) {
  if (node[1].integer() < 0)
    return {};
  ElementOrder order{node[3].integer(1) != 0, node[0].dtype.isUnsignedInteger()};
  const int64_t count = node[0].rank() == 0 ? 1 : node[1].integer();
  auto best = node.create<TopKOp>(node.atLeast1d(node[0].value), node.dim(2), count, order,
                                  node.getI64Type());
  return fitAll(node, best->getResults());
}

void addReductions(Lowerings &table) {
  table["sum"] = {"tD?", lowerReduction<Combiner::Sum>};
  table["prod"] = {"tD?", lowerReduction<Combiner::Prod>};
  table["amax"] = {"tD?", lowerReduction<Combiner::Max>};
  table["amin"] = {"tD?", lowerReduction<Combiner::Min>};
  table["any"] = {"tD?", lowerTruth<Combiner::Sum>};
  table["all"] = {"tD?", lowerTruth<Combiner::Prod>};
  table["mean"] = {"tD?", lowerMean};
  table["max"] = {"td?", lowerExtremum<Combiner::Max>};
  table["min"] = {"td?", lowerExtremum<Combiner::Min>};
  table["argmax"] = {"td?", [](Node &node) -> Values { return {search(node, Combiner::Max)[1]}; }};
  table["argmin"] = {"td?", [](Node &node) -> Values { return {search(node, Combiner::Min)[1]}; }};
  table["cumsum"] = {"td", lowerScan<ScanKind::Sum>};
  table["cumprod"] = {"td", lowerScan<ScanKind::Prod>};
  table["cummax"] = {"td", lowerScan<ScanKind::Max>};
  table["cummin"] = {"td", lowerScan<ScanKind::Min>};
  table["logcumsumexp"] = {"td", lowerScan<ScanKind::LogSumExp>};
  table["sort"] = {"tdi?", lowerSort};
  table["topk"] = {"tidi?", lowerTopK};
}

} // namespace mlir::strew::aten
