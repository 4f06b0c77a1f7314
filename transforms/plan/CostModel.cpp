#include "transforms/plan/CostModel.h"

#include "dialect/Elements.h"
#include "dialect/IndexedOps.h"
#include "dialect/rules/Routes.h"
#include "dialect/rules/Strategy.h"
#include "layout/Ownership.h"
#include "layout/Refine.h"
#include "layout/SourceNumbers.h"
#include "transforms/cost/Times.h"

#include "llvm/ADT/STLExtras.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <vector>

namespace mlir::strew {

using ::strew::Digit;

static int64_t nominal(int64_t size) { return ShapedType::isDynamic(size) ? kAssumedSize : size; }

double localElements(const Sharding &sharding, ArrayRef<int64_t> shape) {
  double count = 1;
  for (auto [dim, size] : llvm::enumerate(shape))
    count *= static_cast<double>(localSize(sharding, static_cast<int>(dim), nominal(size), 0));
  return count;
}

/// Of the pieces that a rank holds of the sources.
static double heldElements(const Transfer &transfer, const Sharding &sharding) {
  double held = 0;
  for (const ::strew::Source &source : transfer.sources)
    held += localElements(sharding, source.shape);
  return held;
}

double shiftedElements(const Transfer &transfer) {
  auto overGroup = [&](Sharding sharding) {
    llvm::erase_if(sharding.placements, [&](const Placement &cut) {
      return llvm::any_of(transfer.axes, [&](const SubAxis &a) { return a.overlaps(cut.axis); });
    });
    return sharding;
  };
  double sent = std::min(heldElements(transfer, transfer.from),
                         localElements(overGroup(transfer.to), transfer.shape));
  double received = std::min(localElements(transfer.to, transfer.shape),
                             heldElements(transfer, overGroup(transfer.from)));
  return std::max(sent, received);
}

Split Split::of(const Sharding &sharding, int dim, int64_t size) {
  Split split{size, sharding.cutsOf(dim)};
  for (Placement &cut : split.cuts)
    cut.dim = 0;
  return split;
}

/// The mean size of the ranks' pieces over the largest.
static double balanceOf(const Split &split) {
  Sharding sharding{split.cuts};
  return static_cast<double>(nominal(split.size)) /
         static_cast<double>(groupSize(sharding.shardAxes())) / localElements(sharding, split.size);
}

void CostModel::intend(ArrayRef<Split> splits) {
  for (const Split &split : splits)
    if (nominal(split.size) >= groupSize(Sharding{split.cuts}.shardAxes()) && balanceOf(split) < 1)
      intendedSplits.push_back(split);
}

/// The elements on which a rank counts as working.
static double workElements(const CostModel &model, const Sharding &sharding,
                           ArrayRef<int64_t> shape) {
  double count = localElements(sharding, shape);
  for (const Split &split : model.intendedSplits)
    for (auto [dim, size] : llvm::enumerate(shape))
      if (size == split.size && split == Split::of(sharding, static_cast<int>(dim), size))
        count *= balanceOf(split);
  return count;
}

Type CostModel::localElement(Type element, const Sharding &sharding) const {
  bool isNarrow = isFloat8(element) || element.isF16() || (widenReductions && element.isBF16());
  return isNarrow && sharding.combiner() == Combiner::Sum ? Float32Type::get(element.getContext())
                                                          : element;
}

double CostModel::wireSeconds(CollectiveKind kind, const Axes &axes, double bytes) const {
  return collectiveSeconds(hardware, kind, bytes, Group::of(hardware, mesh, axes));
}

/// The busiest rank's traffic in closed form, where all cuts are digits that nest.
static std::optional<double> evenExchangeElements(Transfer transfer) {
  splitLike(transfer.from, transfer.shape, transfer.to);
  splitLike(transfer.to, transfer.shape, transfer.from);
  double held = localElements(transfer.from, transfer.shape);
  double kept = held;
  double sent = held * static_cast<double>(groupSize(transfer.axes));
  for (auto [dim, size] : llvm::enumerate(transfer.shape)) {
    if (haveSameCuts(transfer.from, transfer.to, static_cast<int>(dim)))
      continue;
    Cuts from = transfer.from.cutsOf(static_cast<int>(dim));
    Cuts to = transfer.to.cutsOf(static_cast<int>(dim));
    std::optional<std::vector<Digit>> before = digitsOf(from, size);
    std::optional<std::vector<Digit>> after = digitsOf(to, size);
    if (!before || !after)
      return std::nullopt;
    for (const Digit &digit : *after) {
      if (llvm::is_contained(*before, digit))
        continue;
      bool clashes = false;
      for (const Digit &other : *before) {
        for (int64_t ours : {digit.stride, digit.span()})
          for (int64_t theirs : {other.stride, other.span()})
            if (std::max(ours, theirs) % std::min(ours, theirs) != 0)
              return std::nullopt;
        clashes |= digit.stride < other.span() && other.stride < digit.span();
      }
      auto ways = static_cast<double>(digit.axis.size);
      kept = clashes ? 0 : kept / ways;
      if (!clashes || transfer.from.uses(digit.axis))
        sent /= ways;
    }
  }
  return std::max(sent, localElements(transfer.to, transfer.shape)) - kept;
}

/// Exact where that is quick, and otherwise from a few ranks or as if no rank kept anything.
static double exchangeElements(const Transfer &transfer) {
  constexpr int64_t kMostRunsToCount = 32;
  if (transfer.isRedistribution())
    if (std::optional<double> elements = evenExchangeElements(transfer))
      return *elements;
  Axes involved;
  int64_t runs = 1;
  double copies = static_cast<double>(groupSize(transfer.axes));
  for (const Placement &cut :
       llvm::concat<const Placement>(transfer.from.placements, transfer.to.placements)) {
    if (!cut.isShard() || haveSameCuts(transfer.from, transfer.to, cut.dim))
      continue;
    involved.push_back(cut.axis);
    runs = std::max({runs, cut.groups, static_cast<int64_t>(cut.groupSizes.size())});
  }
  if (groupSize(spanningAxes(involved)) * runs <= kMostRunsToCount)
    return static_cast<double>(countedElements(transfer));
  if (!transfer.isRedistribution())
    return static_cast<double>(sampleReceivedElements(transfer));
  for (const SubAxis &axis : transfer.to.shardAxes())
    if (llvm::any_of(transfer.axes, [&](const SubAxis &other) { return other.overlaps(axis); }))
      copies /= static_cast<double>(axis.size);
  return std::max(localElements(transfer.from, transfer.shape) * copies,
                  localElements(transfer.to, transfer.shape));
}

/// Whether the pieces under `fine` lie one after the other, in rank order, within those of
/// `coarse`.
static bool isContiguous(const Sharding &fine, const Sharding &coarse, ArrayRef<int64_t> shape) {
  std::optional<int> outermost;
  for (auto [dim, size] : llvm::enumerate(shape))
    if (!outermost && localSize(coarse, static_cast<int>(dim), size, 0) != 1)
      outermost = static_cast<int>(dim);
  return llvm::all_of(fine.placements, [&](const Placement &cut) {
    return !cut.isShard() || llvm::is_contained(coarse.placements, cut) ||
           (cut.dim == outermost && !cut.isGrouped());
  });
}

double CostModel::transferSeconds(const Transfer &transfer, Type element) const {
  auto size = static_cast<double>(getElementBytes(localElement(element, transfer.from)));
  double in = size * localElements(transfer.from, transfer.shape);
  double out = size * localElements(transfer.to, transfer.shape);
  if (transfer.axes.empty()) {
    bool isView = transfer.isRedistribution() &&
                  llvm::all_of(transfer.to.placements, [&](const Placement &cut) {
                    return !cut.isGrouped() || llvm::is_contained(transfer.from.placements, cut);
                  });
    return kStepSeconds + (isView ? 0 : copySeconds(out));
  }
  double bytes = std::max(in, out);
  double packed = 0;
  switch (transfer.kind) {
  case CollectiveKind::AllReduce:
    break;
  case CollectiveKind::AllGather:
    packed = isContiguous(transfer.from, transfer.to, transfer.shape) ? 0 : out;
    break;
  case CollectiveKind::ReduceScatter:
    packed = isContiguous(transfer.to, transfer.from, transfer.shape) ? 0 : in;
    break;
  case CollectiveKind::AllToAll:
    packed = out;
    break;
  case CollectiveKind::Exchange:
    bytes = size * exchangeElements(
                       transfer.withSizes(::strew::Shape(transfer.shape.size(), kAssumedSize)));
    packed = out;
    break;
  }
  // On a tie, a collective that libraries have a tuned algorithm for wins.
  double steps = transfer.kind == CollectiveKind::Exchange ? 8 : 4;
  return steps * kStepSeconds + wireSeconds(transfer.kind, transfer.axes, bytes) +
         copySeconds(packed);
}

double CostModel::shiftSeconds(const Rule &rule, const Strategy &strategy, int tensor) const {
  std::optional<Transfer> shift =
      strategy.shifted.empty() ? std::nullopt : getShift(rule, strategy, tensor);
  if (!shift)
    return 0;
  Type element = rule.tensors[tensor].type.getElementType();
  auto size = static_cast<double>(getElementBytes(localElement(element, shift->from)));
  if (shift->axes.empty())
    return kStepSeconds + copySeconds(size * shiftedElements(*shift));
  // Where the pieces lie is not known, so a rank keeps its share, as in a gather.
  double elements =
      countSourceNumbers(*shift) > 0
          ? shiftedElements(*shift) * (1 - 1 / static_cast<double>(groupSize(shift->axes)))
          : exchangeElements(shift->withSizes(::strew::Shape(shift->shape.size(), kAssumedSize)));
  // Its result is written free of charge, as a gather's is, and it wins a tie with that.
  return 2 * kStepSeconds + wireSeconds(shift->kind, shift->axes, size * elements);
}

/// Under an even load.
static double routingSeconds(const CostModel &model, const Rule &rule, const Strategy &strategy) {
  const RowRoute route(rule, strategy);
  const bool isRuns = rule.routing == Routing::Runs;
  auto send = [&](double bytes) {
    return 4 * kStepSeconds + model.copySeconds(bytes) +
           model.wireSeconds(CollectiveKind::AllToAll, route.group, route.stays ? 0 : bytes);
  };
  const Split split = Split::of(strategy.roles, route.factor, rule.factors[route.factor].size);
  const double rows = localElements(Sharding{split.cuts}, split.size);
  // The lengths and the indices go first.
  double seconds = isRuns ? 0 : 2 * send(8 * rows);
  for (auto [tensor, sharding] : llvm::zip(rule.tensors, strategy.shardings)) {
    if (tensor.dims.empty() ||
        (isRuns ? tensor.dims[0].factor : tensor.dims[0].spare) != route.factor)
      continue;
    ::strew::Shape shape = tensor.type.getShape().vec();
    double count = 1;
    if (rule.routing == Routing::Lookups)
      shape.front() = 1, count = rows;
    Type element = model.localElement(tensor.type.getElementType(), sharding);
    const double bytes =
        count * localElements(sharding, shape) * static_cast<double>(getElementBytes(element));
    seconds += send(bytes) + (isRuns ? 0 : model.copySeconds(bytes));
  }
  return seconds;
}

/// Sorts the loops of a product or an attention by the tensors that follow them.
static double multiplyingSeconds(const CostModel &model, const Rule &rule,
                                 const Strategy &strategy) {
  auto follows = [&](int tensor, int factor) {
    return llvm::is_contained(
        llvm::map_range(rule.tensors[tensor].dims, [](const DimRule &dim) { return dim.factor; }),
        factor);
  };
  // Attention has one loop that stands for the features of all its products, which none follows.
  int last = rule.productLoops - 1;
  bool isAttention = llvm::none_of(llvm::seq(rule.tensorCount()),
                                   [&](int tensor) { return follows(tensor, last); }) &&
                     rule.factors[last].kind == Factor::Kind::Whole;
  ProductSizes sizes;
  for (int factor : llvm::seq(rule.productLoops)) {
    Split split = Split::of(strategy.roles, factor, rule.factors[factor].size);
    double size = workElements(model, Sharding{split.cuts}, split.size);
    bool isLeft = follows(0, factor), isRight = follows(1, factor);
    if (rule.isGrouped && factor == GroupedLoop::kRow)
      size /= static_cast<double>(
          std::max<int64_t>(nominal(rule.factors[GroupedLoop::kGroup].size), 1));
    if (rule.isGrouped && factor == GroupedLoop::kGroup)
      sizes.batch *= size;
    else if (isAttention ? factor == last : !follows(rule.operandCount, factor))
      sizes.k *= size;
    else
      (isLeft && isRight ? sizes.batch : (isRight ? sizes.n : sizes.m)) *= size;
  }
  if (routesRows(rule, strategy)) {
    const auto ways = static_cast<double>(groupSize(strategy.partCuts.shardAxes()));
    sizes.batch = std::ceil(sizes.batch / ways);
    sizes.m *= ways;
  }
  Type element = rule.tensors.front().type.getElementType();
  if (!isAttention)
    return productSeconds(model.hardware, sizes, element);
  return attentionSeconds(model.hardware,
                          {sizes.batch, 1, sizes.m, sizes.n, sizes.k / 2, sizes.k / 2}, element);
}

double CostModel::opSeconds(const Rule &rule, const Rule &priced, const Strategy &strategy) const {
  double bytes = 0;
  double seconds = 0;
  for (auto [index, tensor, sharding] : llvm::enumerate(priced.tensors, strategy.shardings)) {
    Type element = tensor.type.getElementType();
    bytes += tensor.traffic * workElements(*this, sharding, tensor.type.getShape()) *
             static_cast<double>(getElementBytes(localElement(element, sharding)));
    seconds += shiftSeconds(rule, strategy, static_cast<int>(index));
    for (const Placement &placement : sharding.placements)
      if (!placement.isShard() || placement.isGrouped() || placement.unit != 1)
        seconds += kStepSeconds / 16;
  }
  if (std::optional<Transfer> summaries = getSummaryGather(rule, strategy))
    seconds += transferSeconds(*summaries, rule.summary->word);
  if (routesRows(rule, strategy))
    seconds += routingSeconds(*this, priced, strategy);
  double compute = rule.productLoops > 0 ? multiplyingSeconds(*this, priced, strategy) : 0;
  return seconds + std::max(compute, kernelSeconds(hardware, bytes));
}

} // namespace mlir::strew
