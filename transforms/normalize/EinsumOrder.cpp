// Contracts a product of three or more tensors in pairs. As one loop nest, "bk,kh,hn->bn" takes
// b * k * h * n steps. As "bk,kh->bh" and then "bh,hn->bn" it takes b * k * h + b * h * n, and each
// step is a matrix product.

#include "transforms/normalize/Rewrites.h"

#include "dialect/Elements.h"
#include "dialect/rules/Tensors.h"
#include "transforms/normalize/Assertions.h"
#include "transforms/normalize/Rewriting.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/bit.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <tuple>
#include <utility>
#include <vector>

namespace mlir::strew {
namespace {

/// A bit for each loop.
using Loops = uint64_t;

/// Multiplies two terms, numbered with the operands first and then the steps' results, and sums
/// over all loops but those that are `kept`. With `lhs == rhs` it only sums.
struct Step {
  size_t lhs = 0;
  size_t rhs = 0;
  Loops kept = 0;
};

Loops loopsOf(AffineMap map) {
  Loops loops = 0;
  for (unsigned dim : llvm::seq(map.getNumResults()))
    loops |= Loops{1} << map.getDimPosition(dim);
  return loops;
}

/// Finds the cheapest order for one guess of the dynamic sizes, or for a blend of two.
class OrderSearch {
public:
  /// The weights of the iterations that the steps take if dynamic sizes are small, and if large.
  struct Weights {
    double small = 0;
    double large = 0;
  };

  OrderSearch(ArrayRef<AffineMap> maps, ArrayRef<int64_t> sizes, Weights weights)
      : sizes(sizes), weights(weights), output(loopsOf(maps.back())) {
    for (AffineMap map : maps.drop_back()) {
      open.push_back(terms.size());
      terms.push_back(loopsOf(map));
    }
    // What only one operand has is summed first.
    const Loops shared = sharedLoops().first;
    for (size_t &term : open)
      if (const Loops kept = terms[term] & shared; price(kept) < price(terms[term]))
        term = addStep(term, term, kept);
    while (open.size() > kMostToSearch)
      joinGreedily();
    joinExactly();
  }

  double price(Loops loops) const {
    constexpr double kSmall = 2;
    constexpr double kLarge = 4096;
    double small = weights.small;
    double large = weights.large;
    for (; loops != 0; loops &= loops - 1) {
      const int64_t size = sizes[llvm::countr_zero(loops)];
      small *= ShapedType::isDynamic(size) ? kSmall : static_cast<double>(size);
      large *= ShapedType::isDynamic(size) ? kLarge : static_cast<double>(size);
    }
    return small + large;
  }

  std::vector<Step> steps;
  double cost = 0;

private:
  static constexpr size_t kMostToSearch = 9;

  size_t addStep(size_t lhs, size_t rhs, Loops kept) {
    cost += price(terms[lhs] | terms[rhs]);
    steps.push_back({lhs, rhs, kept});
    terms.push_back(kept);
    return terms.size() - 1;
  }

  /// The loops that outlast one of the terms that have them, and those that outlast two.
  std::pair<Loops, Loops> sharedLoops() const {
    Loops once = 0;
    Loops twice = output;
    Loops thrice = output;
    for (size_t term : open) {
      thrice |= twice & terms[term];
      twice |= once & terms[term];
      once |= terms[term];
    }
    return {twice, thrice};
  }

  /// Joins the pair that frees the most memory, of those that have a loop in common if any do.
  void joinGreedily() {
    const auto [twice, thrice] = sharedLoops();
    std::tuple<bool, double, double, size_t, size_t, Loops> best{
        true, std::numeric_limits<double>::infinity(), 0, 0, 1, 0};
    for (size_t second : llvm::seq(open.size())) {
      for (size_t first : llvm::seq(second)) {
        const Loops a = terms[open[first]];
        const Loops b = terms[open[second]];
        const Loops kept = ((a ^ b) & twice) | (a & b & thrice);
        const decltype(best) pair{
            (a & b) == 0, price(kept) - price(a) - price(b), price(a | b), first, second, kept};
        best = second == 1 ? pair : std::min(best, pair);
      }
    }
    const auto [isOuter, growth, work, first, second, kept] = best;
    open[first] = addStep(open[first], open[second], kept);
    open.erase(open.begin() + static_cast<ptrdiff_t>(second));
  }

  /// Finds the best split of each subset of the open terms. A tie goes from left to right.
  void joinExactly() {
    const size_t all = (size_t{1} << open.size()) - 1;
    std::vector<Loops> loops(all + 1);
    for (size_t set = 1; set <= all; ++set)
      loops[set] = loops[set & (set - 1)] | terms[open[llvm::countr_zero(set)]];
    auto kept = [&](size_t set) { return loops[set] & (output | loops[all ^ set]); };
    std::vector<double> costs(all + 1);
    std::vector<size_t> lefts(all + 1);
    for (size_t set = 1; set <= all; ++set) {
      for (size_t left = (set - 1) & set; left != 0; left = (left - 1) & set) {
        const size_t right = set ^ left;
        const double total = costs[left] + costs[right] + price(kept(left) | kept(right));
        if (left < right && (lefts[set] == 0 || total < costs[set] * (1 - 1e-9))) {
          costs[set] = total;
          lefts[set] = left;
        }
      }
    }
    auto join = [&](auto &self, size_t set) -> size_t {
      if (lefts[set] == 0)
        return open[llvm::countr_zero(set)];
      const size_t lhs = self(self, lefts[set]);
      return addStep(lhs, self(self, set ^ lefts[set]), kept(set));
    };
    join(join, all);
  }

  ArrayRef<int64_t> sizes;
  Weights weights;
  Loops output;
  std::vector<Loops> terms;
  /// The terms that no step has used yet.
  std::vector<size_t> open;
};

} // namespace

/// Empty if one loop nest is about as cheap, since that needs no temporaries.
static std::vector<Step> chooseSteps(ArrayRef<AffineMap> maps, ArrayRef<int64_t> sizes) {
  constexpr double kWorthwhile = 0.75;
  if (llvm::is_contained(sizes, 0))
    return {};
  OrderSearch::Weights weights{0, 1};
  // The order should be near the best one whether dynamic sizes turn out small or large.
  if (ShapedType::isDynamicShape(sizes))
    weights = {1 / OrderSearch(maps, sizes, {1, 0}).cost,
               1 / OrderSearch(maps, sizes, {0, 1}).cost};
  OrderSearch search(maps, sizes, weights);
  const double asOne =
      search.price((Loops{1} << sizes.size()) - 1) * static_cast<double>(maps.size() - 2);
  return search.cost < kWorthwhile * asOne ? std::move(search.steps) : std::vector<Step>();
}

/// Null if one loop nest is better. The last of `maps` is the result's.
static Value createInPairs(RewriterBase &rewriter, Operation *op, ValueRange inputs,
                           ArrayRef<AffineMap> maps) {
  Location loc = op->getLoc();
  RankedTensorType type = typeOf(op->getResult(0));
  SmallVector<int64_t> sizes(maps.back().getNumDims(), ShapedType::kDynamic);
  for (auto [index, map] : llvm::enumerate(maps))
    for (auto [dim, size] :
         llvm::enumerate((index < inputs.size() ? typeOf(inputs[index]) : type).getShape()))
      sizes[map.getDimPosition(dim)] = std::max(sizes[map.getDimPosition(dim)], size);
  const std::vector<Step> steps = chooseSteps(maps, sizes);
  if (steps.empty())
    return nullptr;

  // One loop nest would keep its sums of narrow floats in f32, so the pairs do too.
  Type wide = type.getElementType();
  if (isa<FloatType>(wide) && wide.getIntOrFloatBitWidth() < 32)
    wide = rewriter.getF32Type();
  auto widened = [&](Value term) {
    if (getElementTypeOrSelf(term) == wide)
      return term;
    return generate(rewriter, loc, tensor::getMixedSizes(rewriter, loc, term), wide, term,
                    [&](ValueRange one, ValueRange) { return widen(rewriter, loc, one[0], wide); });
  };
  SmallVector<Value> terms = inputs;
  SmallVector<AffineMap> termMaps(maps.drop_back());
  for (const Step &step : steps) {
    SmallVector<Value> operands{terms[step.lhs], terms[step.rhs]};
    SmallVector<AffineMap> stepMaps{termMaps[step.lhs], termMaps[step.rhs]};
    if (getElementTypeOrSelf(operands[0]) != getElementTypeOrSelf(operands[1]))
      operands = llvm::map_to_vector(operands, widened);
    // Batches first, and then rows and columns, as a matrix product gives them.
    llvm::SmallSetVector<unsigned, 8> order;
    const Loops batches = step.kept & loopsOf(stepMaps[0]) & loopsOf(stepMaps[1]);
    for (Loops wanted : {batches, step.kept})
      for (AffineMap map : stepMaps)
        for (unsigned dim : llvm::seq(map.getNumResults()))
          if (wanted >> map.getDimPosition(dim) & 1)
            order.insert(map.getDimPosition(dim));
    if (step.lhs == step.rhs) {
      operands.pop_back();
      stepMaps.pop_back();
    }
    const bool isLast = &step == &steps.back();
    AffineMap result = isLast ? maps.back()
                              : AffineMap::getMultiDimMapWithTargets(
                                    sizes.size(), order.getArrayRef(), op->getContext());
    stepMaps.push_back(result);
    termMaps.push_back(result);
    Type stepType = isLast
                        ? type.clone(wide)
                        : RankedTensorType::get(applyPermutationMap<int64_t>(result, sizes), wide);
    terms.push_back(rewriter.create<EinsumOp>(loc, stepType, operands, stepMaps));
  }
  inheritAttributes(op, terms.back().getDefiningOp());
  return terms.back();
}

static LogicalResult orderEinsum(EinsumOp op, PatternRewriter &rewriter) {
  Value product = op.getInputs().size() > 2
                      ? createInPairs(rewriter, op, op.getInputs(), op.getIndexingMaps())
                      : nullptr;
  if (!product)
    return failure();
  return replaceKeepingAttributes(
      rewriter, op, convertFloats(rewriter, op.getLoc(), product, op.getType().getElementType()));
}

/// The inputs whose elements the body multiplies and adds to its output, if it does nothing else.
static SmallVector<OpOperand *> findMultiplied(linalg::GenericOp op) {
  Block *body = op.getBody();
  Operation *add = body->back().getOperand(0).getDefiningOp();
  Value sum = body->getArguments().back();
  if (!isa_and_present<arith::AddFOp, arith::AddIOp, complex::AddOp>(add) ||
      !llvm::is_contained(add->getOperands(), sum) || !isMemoryEffectFree(op))
    return {};
  SmallVector<OpOperand *> inputs;
  SmallVector<Value> pending{add->getOperand(add->getOperand(0) == sum ? 1 : 0)};
  while (!pending.empty()) {
    Value factor = pending.pop_back_val();
    Operation *step = factor.getDefiningOp();
    if (factor.getParentBlock() != body || factor == sum || inputs.size() > kMostLoops)
      return {};
    if (isa_and_present<arith::MulFOp, arith::MulIOp, complex::MulOp>(step)) {
      pending.append({step->getOperand(1), step->getOperand(0)});
      continue;
    }
    if (isa_and_present<arith::ExtFOp, arith::ExtSIOp>(step) &&
        !step->getOperand(0).getType().isInteger(1))
      factor = step->getOperand(0);
    auto element = dyn_cast<BlockArgument>(factor);
    if (!element || element.getOwner() != body)
      return {};
    inputs.push_back(op.getMatchingOpOperand(element));
  }
  return inputs;
}

static LogicalResult orderGeneric(linalg::GenericOp op, PatternRewriter &rewriter) {
  if (op.getNumResults() != 1 || op.getNumReductionLoops() == 0 || op.getNumLoops() > kMostLoops)
    return failure();
  SmallVector<Value> inputs;
  SmallVector<AffineMap> maps;
  for (OpOperand *input : findMultiplied(op)) {
    inputs.push_back(input->get());
    maps.push_back(op.getMatchingIndexingMap(input));
  }
  if (inputs.size() < 3 || !llvm::all_of(inputs, isTensor) || getUnusedDimsBitVector(maps).any())
    return failure();
  maps.push_back(op.getIndexingMapsArray().back());
  if (!maps.back().isProjectedPermutation() || !llvm::all_of(maps, [](AffineMap map) {
        return llvm::all_of(map.getResults(), llvm::IsaPred<AffineDimExpr>);
      }))
    return failure();
  Value product = createInPairs(rewriter, op, inputs, maps);
  if (!product)
    return failure();
  // The sizes of the output, and of any input that is not read, must still agree.
  assertSizesAgree(op);
  Value init = op.getOutputs().front();
  rewriter.replaceOp(
      op, addToInit(rewriter, op.getLoc(), init,
                    convertFloats(rewriter, op.getLoc(), product, getElementTypeOrSelf(init))));
  return success();
}

void populateEinsumOrderPatterns(RewritePatternSet &patterns) {
  patterns.add(orderEinsum, /*benefit=*/2).add(orderGeneric);
}

} // namespace mlir::strew
