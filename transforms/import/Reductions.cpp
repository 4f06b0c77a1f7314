// Reductions over dimensions and over windows, and the gradient of a pooling.

#include "dialect/Elements.h"
#include "transforms/import/Foreign.h"
#include "transforms/import/Nests.h"
#include "transforms/import/Scalars.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <algorithm>
#include <cstdint>
#include <optional>

namespace mlir::strew {

/// The operands are tensors of one shape, and then the scalars from which each starts.
static LogicalResult verifyReduction(Operation *op) {
  const unsigned count = op->getNumResults();
  if (failed(verifyArity(op, 2 * count, std::max(count, 1U), /*regions=*/1)))
    return failure();
  SmallVector<Type> scalars = llvm::map_to_vector(op->getResultTypes(), [](Type type) -> Type {
    return RankedTensorType::get({}, getElementTypeOrSelf(type));
  });
  SmallVector<Type> pairs = scalars;
  pairs.append(scalars);
  for (auto [index, scalar] : llvm::enumerate(scalars))
    if (op->getOperand(count + index).getType() != scalar ||
        op->getOperand(index).getType() !=
            cast<ShapedType>(scalar).clone(getTensorShape(op->getOperand(0))))
      return reportMalformed(op);
  return hasSignature(op->getRegion(0), pairs, scalars) ? success() : reportMalformed(op);
}

/// Folds what `nest` reads with the region of `op`.
static LogicalResult replaceWithFold(RewriterBase &b, Operation *op, Nest &nest, ValueRange starts,
                                     ArrayRef<int64_t> shape, ArrayRef<AffineExpr> at) {
  Values inits = llvm::map_to_vector(
      starts, [&](Value start) { return createFilled(b, op->getLoc(), shape, start); });
  auto step = [&](ValueRange read, ValueRange running) {
    Values arguments = running;
    llvm::append_range(arguments, read);
    return applyRegion(b, op->getRegion(0), arguments);
  };
  return replaceIfTypesFit(b, op, nest.build(inits, at, step));
}

static Values readStarts(OpBuilder &b, Operation *op) {
  return llvm::map_to_vector(op->getOperands().take_back(op->getNumResults()),
                             [&](Value start) { return readScalar(b, op->getLoc(), start); });
}

LogicalResult importReduce(RewriterBase &rewriter, Operation *op) {
  if (failed(verifyReduction(op)))
    return failure();
  const SmallVector<int64_t> dims = toNumbers(getForeignAttr(op, "dimensions"));
  ArrayRef<int64_t> sizes = getTensorShape(op->getOperand(0));
  if (!areDistinctDims(dims, sizes.size()))
    return reportMalformed(op);
  Nest nest(rewriter, op->getLoc());
  Subscripts from;
  Subscripts to;
  SmallVector<int64_t> shape;
  for (int64_t dim : llvm::seq(std::ssize(sizes))) {
    if (llvm::is_contained(dims, dim)) {
      from.push_back(nest.addReduction());
    } else {
      from.push_back(to.emplace_back(nest.addLoop()));
      shape.push_back(sizes[dim]);
    }
  }
  ValueRange inputs = op->getOperands().take_front(op->getNumResults());
  for (Value input : castToSignless(rewriter, op->getLoc(), inputs))
    nest.read(input, from);
  return replaceWithFold(rewriter, op, nest, readStarts(rewriter, op), shape, to);
}

/// Nothing unless the windows over the first operand of `op` make up `pooled`.
static std::optional<SmallVector<Slide>> readPooling(Operation *op, Value pooled) {
  ArrayRef<int64_t> sizes = getTensorShape(op->getOperand(0));
  Attribute window = getForeignAttr(op, "window_dimensions");
  std::optional<SmallVector<Slide>> slides =
      readSlides(op, window ? toNumbers(window) : SmallVector<int64_t>(sizes.size(), 1), sizes);
  if (!slides || getTensorShape(pooled).size() != sizes.size())
    return std::nullopt;
  for (auto [slide, size, count] : llvm::zip(*slides, sizes, getTensorShape(pooled)))
    if (slide.size == 0 || slide.windowCount(size) != count)
      return std::nullopt;
  return slides;
}

/// JAX writes a scan as windows of a dimension's whole length, which start or end at each element.
static Value findScan(OpBuilder &b, Operation *op, ArrayRef<Slide> slides) {
  auto moves = [](const Slide &slide) { return slide != Slide(); };
  if (op->getNumResults() != 1 || llvm::count_if(slides, moves) != 1)
    return nullptr;
  const int64_t dim = llvm::find_if(slides, moves) - slides.begin();
  const int64_t size = getTensorShape(op->getOperand(0))[dim];
  const bool reverse = slides[dim] == Slide{.size = size, .high = size - 1};
  if (!reverse && slides[dim] != Slide{.size = size, .low = size - 1})
    return nullptr;
  return createScanOfWindows(b, op, dim, reverse);
}

LogicalResult importReduceWindow(RewriterBase &rewriter, Operation *op) {
  if (failed(verifyReduction(op)))
    return failure();
  std::optional<SmallVector<Slide>> slides = readPooling(op, op->getResult(0));
  if (!slides)
    return reportMalformed(op);
  if (Value scan = findScan(rewriter, op, *slides))
    return replaceIfTypesFit(rewriter, op, scan);
  Location loc = op->getLoc();
  ArrayRef<int64_t> shape = getTensorShape(op->getResult(0));
  Values starts = readStarts(rewriter, op);
  if (llvm::is_contained(shape, 0))
    return replaceIfTypesFit(rewriter, op, llvm::map_to_vector(starts, [&](Value start) {
                               return createFilled(rewriter, loc, shape, start);
                             }));
  Nest nest(rewriter, loc);
  const Subscripts to = nest.addLoops(std::ssize(shape));
  Subscripts from;
  for (auto [loop, slide] : llvm::zip(to, *slides))
    from.push_back(loop * slide.stride + nest.addTaps(slide.size) * slide.dilation);
  Values inputs = castToSignless(rewriter, loc, op->getOperands().take_front(starts.size()));
  for (auto [input, start] : llvm::zip(inputs, starts))
    nest.read(createPadded(rewriter, loc, input, start, *slides), from);
  return replaceWithFold(rewriter, op, nest, starts, shape, to);
}

namespace {

/// A pooling's gradient is two poolings, so that nothing is scattered and ranks trade only halos.
/// The first notes which tap each window chooses. In the second, each element collects from the
/// windows that chose it.
///
/// With a stride of 2 and a window of 3, element 2 * q + r is tap r of window q, and tap r + 2 of
/// window q - 1. So q and r are loops, and at most 2 windows *overlap* in an element.
class PoolGradientImporter {
public:
  PoolGradientImporter(RewriterBase &rewriter, Operation *op, ArrayRef<Slide> slides)
      : b(rewriter), op(op), loc(op->getLoc()), slides(slides),
        operands(castToSignless(b, loc, op->getOperands())), shape(getTensorShape(operands[0])),
        pooled(getTensorShape(operands[1])), start(readScalar(b, loc, op->getOperand(2))) {}

  LogicalResult run() {
    if (llvm::is_contained(shape, 0) || llvm::is_contained(pooled, 0))
      return replaceIfTypesFit(b, op, createFilled(b, loc, shape, start));
    int64_t taps = 1;
    for (const Slide &slide : slides)
      if (taps *= overlapOf(slide) * slide.stride; !llvm::isInt<32>(taps))
        return op->emitOpError("has a window of more than 2^31 elements");
    Values chosen = choose();
    return replaceIfTypesFit(b, op, chosen.empty() ? chosen : collect(chosen.back()));
  }

private:
  static int64_t overlapOf(const Slide &slide) {
    return llvm::divideCeilSigned(slide.size, slide.stride);
  }

  Value noTap() { return b.create<arith::ConstantIntOp>(loc, b.getI32Type(), -1); }

  /// Taps beyond the window have numbers too, which no window chooses.
  Value numberOf(Nest &nest, ArrayRef<AffineExpr> tap) {
    AffineExpr number = b.getAffineConstantExpr(0);
    for (auto [slide, digit] : llvm::zip(slides, tap))
      number = number * (overlapOf(slide) * slide.stride) + digit;
    return b.create<arith::IndexCastOp>(loc, b.getI32Type(), nest.evaluate(number));
  }

  /// Each window's chosen element, and the number of its tap.
  Values choose() {
    Nest nest(b, loc);
    const Subscripts to = nest.addLoops(std::ssize(shape));
    Subscripts tap;
    Subscripts from;
    for (auto [loop, slide] : llvm::zip(to, slides))
      from.push_back(loop * slide.stride + tap.emplace_back(nest.addTaps(slide.size)));
    Value zero = createZero(b, loc, getElementTypeOrSelf(operands[0]));
    nest.read(createPadded(b, loc, operands[0], zero, slides), from);
    auto step = [&](ValueRange read, ValueRange running) -> Values {
      Values stays = applyRegion(b, op->getRegion(0), {running[0], read[0]});
      if (stays.empty())
        return {};
      Value hasOne = b.create<arith::CmpIOp>(loc, arith::CmpIPredicate::ne, running[1], noTap());
      Value keeps = b.create<arith::AndIOp>(loc, hasOne, stays[0]);
      for (auto [slide, index, size] : llvm::zip(slides, from, shape)) {
        if (slide.low <= 0 && slide.high <= 0)
          continue;
        Value unpadded = nest.evaluate(index - slide.low);
        Value isPadding = b.create<arith::CmpIOp>(loc, arith::CmpIPredicate::uge, unpadded,
                                                  b.create<arith::ConstantIndexOp>(loc, size));
        keeps = b.create<arith::OrIOp>(loc, keeps, isPadding);
      }
      return {b.create<arith::SelectOp>(loc, keeps, running[0], read[0]),
              b.create<arith::SelectOp>(loc, keeps, running[1], numberOf(nest, tap))};
    };
    return nest.build({createFilled(b, loc, pooled, zero), createFilled(b, loc, pooled, noTap())},
                      to, step);
  }

  Values collect(Value chosen) {
    Nest nest(b, loc);
    Subscripts to, from, tap;
    SmallVector<int64_t> split, merged;
    SmallVector<Slide> pads, crops;
    for (auto [slide, size, count] : llvm::zip(slides, shape, pooled)) {
      const int64_t steps =
          std::max<int64_t>(llvm::divideCeilSigned(slide.low + size, slide.stride), 1);
      from.push_back(to.emplace_back(nest.addLoop()));
      split.push_back(steps);
      tap.push_back(slide.stride > 1 ? to.emplace_back(nest.addLoop())
                                     : b.getAffineConstantExpr(0));
      if (slide.stride > 1)
        split.push_back(slide.stride);
      merged.push_back(steps * slide.stride);
      pads.push_back({.low = overlapOf(slide) - 1, .high = steps - count});
      crops.push_back({.low = -slide.low, .high = slide.low + size - merged.back()});
    }
    for (auto [slide, window, digit] : llvm::zip(slides, from, tap)) {
      AffineExpr later = nest.addTaps(overlapOf(slide));
      window = window + later;
      digit = digit + (overlapOf(slide) - 1 - later) * slide.stride;
    }
    nest.read(createPadded(b, loc, chosen, noTap(), pads), from);
    nest.read(createPadded(b, loc, operands[1], start, pads), from);
    auto step = [&](ValueRange read, ValueRange running) -> Values {
      Values next = applyRegion(b, op->getRegion(1), {running[0], read[1]});
      if (next.empty())
        return {};
      Value isChosen =
          b.create<arith::CmpIOp>(loc, arith::CmpIPredicate::eq, read[0], numberOf(nest, tap));
      return {b.create<arith::SelectOp>(loc, isChosen, next[0], running[0])};
    };
    Values results = nest.build(createFilled(b, loc, split, start), to, step);
    for (Value &result : results)
      result = createPadded(b, loc, createReshaped(b, loc, result, merged), start, crops);
    return results;
  }

  RewriterBase &b;
  Operation *op;
  Location loc;
  ArrayRef<Slide> slides;
  Values operands;
  ArrayRef<int64_t> shape;
  ArrayRef<int64_t> pooled;
  Value start;
};

} // namespace

LogicalResult importSelectAndScatter(RewriterBase &rewriter, Operation *op) {
  if (failed(verifyArity(op, 3, 1, /*regions=*/2)))
    return failure();
  Type scalar = RankedTensorType::get({}, getElementTypeOrSelf(op->getOperand(0)));
  Type flag = RankedTensorType::get({}, rewriter.getI1Type());
  std::optional<SmallVector<Slide>> slides = readPooling(op, op->getOperand(1));
  auto isDilated = [](const Slide &slide) { return slide.dilation > 1 || slide.spacing > 1; };
  if (!slides || llvm::any_of(*slides, isDilated) || op->getOperand(2).getType() != scalar ||
      getElementTypeOrSelf(op->getOperand(1)) != getElementTypeOrSelf(scalar) ||
      !hasSignature(op->getRegion(0), {scalar, scalar}, flag) ||
      !hasSignature(op->getRegion(1), {scalar, scalar}, scalar))
    return reportMalformed(op);
  return PoolGradientImporter(rewriter, op, *slides).run();
}

} // namespace mlir::strew
