#include "conversion/ir/Strides.h"

#include "dialect/analysis/AssumedSizes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

#include <cmath>

namespace mlir::strew {

using host::View;

namespace {

struct Monomial {
  int64_t coefficient = 1;
  SmallVector<const void *> unknowns;

  explicit Monomial(ArrayRef<OpFoldResult> factors) {
    // Repeated squaring would make a full expansion exponential.
    constexpr size_t kMostUnknowns = 64;
    Indices pending(factors);
    while (!pending.empty()) {
      OpFoldResult factor = pending.pop_back_val();
      if (std::optional<int64_t> number = getConstantIntValue(factor)) {
        coefficient *= *number;
        continue;
      }
      auto product = cast<Value>(factor).getDefiningOp<arith::MulIOp>();
      if (product && unknowns.size() + pending.size() < kMostUnknowns)
        pending.append({product.getLhs(), product.getRhs()});
      else
        unknowns.push_back(cast<Value>(factor).getAsOpaquePointer());
    }
    llvm::sort(unknowns);
  }

  bool operator==(const Monomial &) const = default;
};

} // namespace

bool areEqualProducts(ArrayRef<OpFoldResult> a, ArrayRef<OpFoldResult> b) {
  return Monomial(a) == Monomial(b);
}

bool areEqual(ArrayRef<OpFoldResult> a, ArrayRef<OpFoldResult> b) {
  return std::ranges::equal(
      a, b, [](OpFoldResult x, OpFoldResult y) { return x == y || areEqualProducts(x, y); });
}

double estimate(ArrayRef<OpFoldResult> factors) {
  Monomial product(factors);
  return std::abs(product.coefficient) * std::pow(kAssumedSize, product.unknowns.size());
}

static bool isEmpty(ArrayRef<OpFoldResult> sizes) { return llvm::any_of(sizes, isZeroInteger); }

static SmallVector<size_t> innermostFirst(size_t rank, ArrayRef<int64_t> order) {
  SmallVector<size_t> dimensions(rank);
  for (size_t dim = 0; dim < rank; ++dim)
    dimensions[order.empty() ? rank - 1 - dim : order[dim]] = dim;
  return dimensions;
}

Indices denseStrides(ImplicitLocOpBuilder &builder, ArrayRef<OpFoldResult> sizes,
                     ArrayRef<int64_t> order) {
  Indices strides(sizes.size()), inner;
  for (size_t dim : innermostFirst(sizes.size(), order)) {
    strides[dim] = host::productOf(builder, builder.getLoc(), inner);
    inner = {strides[dim], sizes[dim]};
  }
  return strides;
}

bool isDense(const View &view, ArrayRef<int64_t> order) {
  if (isEmpty(view.sizes))
    return true;
  Indices inner;
  for (size_t dim : innermostFirst(view.sizes.size(), order)) {
    if (!isOneInteger(view.sizes[dim]) && !areEqualProducts(view.strides[dim], inner))
      return false;
    inner.push_back(view.sizes[dim]);
  }
  return true;
}

bool isSamePlace(const View &a, const View &b) {
  if (a.base != b.base || a.element != b.element || !areEqual(a.offset, b.offset))
    return false;
  return llvm::all_of(llvm::seq(a.sizes.size()), [&](size_t dim) {
    return isOneInteger(a.sizes[dim]) || isOneInteger(b.sizes[dim]) ||
           areEqual(a.strides[dim], b.strides[dim]);
  });
}

bool isBroadcast(const View &view) {
  return !isEmpty(view.sizes) && llvm::any_of(llvm::seq(view.sizes.size()), [&](size_t dim) {
    return !isOneInteger(view.sizes[dim]) && isZeroInteger(view.strides[dim]);
  });
}

namespace {

/// Neighbouring dimensions that one stride steps through.
struct Run {
  Indices sizes;
  OpFoldResult stride;
};

} // namespace

/// Innermost first.
static SmallVector<Run> runsOf(const View &view) {
  SmallVector<Run> runs;
  for (size_t dim : innermostFirst(view.sizes.size(), {})) {
    if (isOneInteger(view.sizes[dim]))
      continue;
    if (!runs.empty()) {
      Indices span = runs.back().sizes;
      span.push_back(runs.back().stride);
      bool bothBroadcast = isZeroInteger(view.strides[dim]) && isZeroInteger(runs.back().stride);
      if (bothBroadcast || areEqualProducts(span, view.strides[dim])) {
        runs.back().sizes.push_back(view.sizes[dim]);
        continue;
      }
    }
    runs.push_back({{view.sizes[dim]}, view.strides[dim]});
  }
  return runs;
}

std::optional<View> reshape(ImplicitLocOpBuilder &builder, const View &view,
                            ArrayRef<OpFoldResult> sizes) {
  View result{view.base, view.element, view.offset, Indices(sizes), denseStrides(builder, sizes)};
  SmallVector<Run> runs = runsOf(view);
  if (runs.empty() || isEmpty(view.sizes))
    return result;

  // The outermost run takes whatever is left, since the element counts are equal.
  const Run *run = runs.begin();
  Indices taken;
  for (size_t dim : innermostFirst(sizes.size(), {})) {
    result.strides[dim] = host::multiply(builder, builder.getLoc(), run->stride,
                                         host::productOf(builder, builder.getLoc(), taken));
    taken.push_back(sizes[dim]);
    if (run != &runs.back() && areEqualProducts(taken, run->sizes)) {
      ++run;
      taken.clear();
    }
  }
  return run == &runs.back() ? std::optional(result) : std::nullopt;
}

LinearIndex LinearIndex::constant(OpFoldResult offset, size_t loopCount, Builder &builder) {
  return {offset, Indices(loopCount, builder.getIndexAttr(0))};
}

void LinearIndex::addScaled(ImplicitLocOpBuilder &builder, const LinearIndex &other,
                            OpFoldResult factor) {
  Location location = builder.getLoc();
  auto update = [&](OpFoldResult &sum, OpFoldResult term) {
    sum = host::add(builder, location, sum, host::multiply(builder, location, term, factor));
  };
  update(offset, other.offset);
  for (auto [step, term] : llvm::zip_equal(steps, other.steps))
    update(step, term);
}

Point loopPoint(Builder &builder, ArrayRef<OpFoldResult> loopSizes) {
  size_t count = loopSizes.size();
  Point point(count, LinearIndex::constant(builder.getIndexAttr(0), count, builder));
  for (size_t loop = 0; loop < count; ++loop)
    point[loop].steps[loop] = builder.getIndexAttr(!isOneInteger(loopSizes[loop]));
  return point;
}

/// Calls `term(factor, dimension)` for each summand; a constant has no dimension.
static bool forEachTerm(AffineExpr expr, int64_t factor,
                        function_ref<void(int64_t, std::optional<unsigned>)> term) {
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return term(factor, dim.getPosition()), true;
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return term(factor * constant.getValue(), std::nullopt), true;
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (expr.getKind() == AffineExprKind::Add)
    return forEachTerm(binary.getLHS(), factor, term) && forEachTerm(binary.getRHS(), factor, term);
  if (expr.getKind() != AffineExprKind::Mul)
    return false;
  auto scale = dyn_cast<AffineConstantExpr>(binary.getRHS());
  return scale && forEachTerm(binary.getLHS(), factor * scale.getValue(), term);
}

bool isLinear(AffineMap map) {
  return llvm::all_of(map.getResults(), [](AffineExpr expr) {
    return forEachTerm(expr, 1, [](int64_t, std::optional<unsigned>) {});
  });
}

Point applyMap(ImplicitLocOpBuilder &builder, AffineMap linear, const Point &point,
               size_t loopCount) {
  LinearIndex one = LinearIndex::constant(builder.getIndexAttr(1), loopCount, builder);
  Point result;
  for (AffineExpr expr : linear.getResults()) {
    LinearIndex sum = LinearIndex::constant(builder.getIndexAttr(0), loopCount, builder);
    forEachTerm(expr, 1, [&](int64_t factor, std::optional<unsigned> dim) {
      sum.addScaled(builder, dim ? point[*dim] : one, builder.getIndexAttr(factor));
    });
    result.push_back(std::move(sum));
  }
  return result;
}

View viewAt(ImplicitLocOpBuilder &builder, const View &view, const Point &point,
            ArrayRef<OpFoldResult> loopSizes) {
  LinearIndex address = LinearIndex::constant(view.offset, loopSizes.size(), builder);
  for (auto [index, stride] : llvm::zip_equal(point, view.strides))
    address.addScaled(builder, index, stride);
  return {view.base, view.element, address.offset, Indices(loopSizes), std::move(address.steps)};
}

View selectDimensions(const View &view, ArrayRef<unsigned> dimensions) {
  View result{view.base, view.element, view.offset, {}, {}};
  for (unsigned dim : dimensions) {
    result.sizes.push_back(view.sizes[dim]);
    result.strides.push_back(view.strides[dim]);
  }
  return result;
}

} // namespace mlir::strew
