// Contractions and convolutions. Each is one nest that converts two elements to the result's type,
// by their own signs, and adds their product.

#include "dialect/Elements.h"
#include "transforms/import/Foreign.h"
#include "transforms/import/Nests.h"
#include "transforms/import/Scalars.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

namespace mlir::strew {

/// `nest` reads the two operands of `op`.
static Value sumProducts(OpBuilder &b, Operation *op, Nest &nest, ArrayRef<int64_t> shape,
                         ArrayRef<AffineExpr> at) {
  Location loc = op->getLoc();
  Type element = getElementTypeOrSelf(op->getResult(0));
  Value zeros = createFilled(b, loc, shape, createZero(b, loc, toSignless(element)));
  auto step = [&](ValueRange read, ValueRange running) -> Values {
    Value x = convertElement(b, loc, read[0], getElementTypeOrSelf(op->getOperand(0)), element);
    Value y = convertElement(b, loc, read[1], getElementTypeOrSelf(op->getOperand(1)), element);
    Value product = combine(b, loc, Combiner::Prod, x, y);
    if (element.isInteger(1))
      return {b.create<arith::OrIOp>(loc, running[0], product)};
    return {combine(b, loc, Combiner::Sum, running[0], product)};
  };
  return nest.build(zeros, at, step).front();
}

LogicalResult importDot(RewriterBase &rewriter, Operation *op) {
  if (failed(verifyArity(op, 2, 1)))
    return failure();
  Attribute numbers = getForeignAttr(op, "dot_dimension_numbers");
  const std::array batches{getField(numbers, "lhs_batching_dimensions"),
                           getField(numbers, "rhs_batching_dimensions")};
  const std::array sums{getField(numbers, "lhs_contracting_dimensions"),
                        getField(numbers, "rhs_contracting_dimensions")};
  if (!isa_and_present<DictionaryAttr>(numbers) || batches[0].size() != batches[1].size() ||
      sums[0].size() != sums[1].size())
    return reportMalformed(op);
  Values operands = castToSignless(rewriter, op->getLoc(), op->getOperands());
  Nest nest(rewriter, op->getLoc());
  Subscripts result = nest.addLoops(std::ssize(batches[0]));
  std::array<Subscripts, 2> at;
  for (auto [own, operand, batch, summed] : llvm::zip(at, operands, batches, sums)) {
    own.resize(getTensorShape(operand).size());
    if (!areDistinctDims(llvm::to_vector(llvm::concat<const int64_t>(batch, summed)), own.size()))
      return reportMalformed(op);
    for (auto [dim, loop] : llvm::zip(batch, result))
      own[dim] = loop;
    for (auto [dim, loop] : llvm::enumerate(own))
      if (!loop && !llvm::is_contained(summed, static_cast<int64_t>(dim)))
        loop = result.emplace_back(nest.addLoop());
  }
  for (auto [left, right] : llvm::zip(sums[0], sums[1]))
    at[0][left] = at[1][right] = nest.addReduction();
  nest.read(operands[0], at[0]);
  nest.read(operands[1], at[1]);
  return replaceIfTypesFit(
      rewriter, op, sumProducts(rewriter, op, nest, getTensorShape(op->getResult(0)), result));
}

namespace {

/// A convolution's tensor, with the dimensions that have each part.
struct ConvolvedTensor {
  /// The batch, or a kernel's input features.
  int64_t first = -1;
  /// The features, or a kernel's output features.
  int64_t second = -1;
  SmallVector<int64_t> spatial;
  SmallVector<int64_t> shape;

  /// Takes a list such as `[b, 0, 1, f]` off `text`. `letters` name the first and the second.
  bool parse(StringRef &text, StringRef letters, Value tensor) {
    shape.assign(getTensorShape(tensor).begin(), getTensorShape(tensor).end());
    auto [list, rest] = text.split('[').second.split(']');
    text = rest;
    if (shape.size() < 2 || list.count(',') + 1 != shape.size())
      return false;
    spatial.assign(shape.size() - 2, -1);
    for (auto [dim, word] : llvm::enumerate(llvm::to_vector(llvm::split(list, ',')))) {
      size_t number = 0;
      if (word.trim() == letters.take_front())
        first = static_cast<int64_t>(dim);
      else if (word.trim() == letters.take_back())
        second = static_cast<int64_t>(dim);
      else if (!word.trim().getAsInteger(10, number) && number < spatial.size())
        spatial[number] = static_cast<int64_t>(dim);
    }
    return first >= 0 && second >= 0 && !llvm::is_contained(spatial, -1);
  }

  SmallVector<int64_t> spatialSizes() const {
    return llvm::map_to_vector(spatial, [&](int64_t dim) { return shape[dim]; });
  }

  /// The shape in which `dim` is two: one of `groups`, and one within a group.
  SmallVector<int64_t> groupedShape(int64_t dim, int64_t groups) const {
    SmallVector<int64_t> grouped = shape;
    grouped[dim] /= groups;
    if (groups > 1)
      grouped.insert(grouped.begin() + dim, groups);
    return grouped;
  }
};

/// Groups of features, or of the batch, are one more loop, which all three tensors have.
class ConvolutionImporter {
public:
  ConvolutionImporter(RewriterBase &rewriter, Operation *op)
      : b(rewriter), op(op), loc(op->getLoc()) {}

  LogicalResult run() {
    if (!readLayouts() || !readGroups() || !readWindows())
      return reportMalformed(op);
    auto isEmpty = [](const ConvolvedTensor &each) { return llvm::is_contained(each.shape, 0); };
    if (!isEmpty(image) && !isEmpty(kernel) && !isEmpty(result))
      return replaceIfTypesFit(b, op, createReshaped(b, loc, convolve(), result.shape));
    Value zero = createZero(b, loc, toSignless(getElementTypeOrSelf(op->getResult(0))));
    return replaceIfTypesFit(b, op, createFilled(b, loc, result.shape, zero));
  }

private:
  bool readLayouts() {
    auto numbers = dyn_cast_if_present<OpaqueAttr>(getForeignAttr(op, "dimension_numbers"));
    StringRef text = numbers ? numbers.getAttrData() : "";
    return image.parse(text, "bf", op->getOperand(0)) &&
           kernel.parse(text, "io", op->getOperand(1)) &&
           result.parse(text, "bf", op->getResult(0)) && result.shape.size() == image.shape.size();
  }

  bool readGroups() {
    const int64_t ofFeatures = getForeignNumber(op, "feature_group_count").value_or(1);
    const int64_t ofBatch = getForeignNumber(op, "batch_group_count").value_or(1);
    if (std::min(ofFeatures, ofBatch) != 1)
      return false;
    groups = ofFeatures * ofBatch;
    groupedDim = ofBatch > 1 ? image.first : image.second;
    return image.shape[groupedDim] % groups == 0 && kernel.shape[kernel.second] % groups == 0 &&
           image.shape[image.first] / ofBatch == result.shape[result.first] &&
           image.shape[image.second] / ofFeatures == kernel.shape[kernel.first] &&
           kernel.shape[kernel.second] == result.shape[result.second];
  }

  bool readWindows() {
    std::optional<SmallVector<Slide>> given =
        readSlides(op, kernel.spatialSizes(), image.spatialSizes());
    if (!given)
      return false;
    slides = *given;
    reversed = toNumbers(getForeignAttr(op, "window_reversal"));
    reversed.resize(slides.size());
    return llvm::all_of(llvm::seq(slides.size()), [&](size_t n) {
      return slides[n].windowCount(image.shape[image.spatial[n]]) ==
             result.shape[result.spatial[n]];
    });
  }

  Value convolve() {
    Nest nest(b, loc);
    const size_t rank = image.shape.size();
    AffineExpr group = groups > 1 ? nest.addLoop() : nullptr;
    Subscripts atResult = nest.addLoops(std::ssize(result.shape));
    Subscripts atImage(rank);
    Subscripts atKernel(rank);
    SmallVector<Slide> pads(rank);
    for (auto [n, slide] : llvm::enumerate(slides)) {
      AffineExpr tap = nest.addReduction();
      atImage[image.spatial[n]] = atResult[result.spatial[n]] * slide.stride + tap * slide.dilation;
      atKernel[kernel.spatial[n]] = tap;
      pads[image.spatial[n]] = slide;
    }
    atImage[image.first] = atResult[result.first];
    atImage[image.second] = atKernel[kernel.first] = nest.addReduction();
    atKernel[kernel.second] = atResult[result.second];
    if (group) {
      pads.insert(pads.begin() + groupedDim, Slide());
      atImage.insert(atImage.begin() + groupedDim, group);
      atKernel.insert(atKernel.begin() + kernel.second, group);
      atResult.insert(atResult.begin() + result.second, group);
    }
    Values operands = castToSignless(b, loc, op->getOperands());
    Value pixels = createReshaped(b, loc, operands[0], image.groupedShape(groupedDim, groups));
    Value zero = createZero(b, loc, getElementTypeOrSelf(pixels));
    nest.read(createPadded(b, loc, pixels, zero, pads), atImage);
    nest.read(createReshaped(b, loc, reverseTaps(operands[1]),
                             kernel.groupedShape(kernel.second, groups)),
              atKernel);
    return sumProducts(b, op, nest, result.groupedShape(result.second, groups), atResult);
  }

  Value reverseTaps(Value weights) {
    if (!llvm::is_contained(reversed, 1))
      return weights;
    Nest nest(b, loc);
    const Subscripts to = nest.addLoops(std::ssize(kernel.shape));
    Subscripts from = to;
    for (auto [dim, isReversed] : llvm::zip(kernel.spatial, reversed))
      if (isReversed)
        from[dim] = kernel.shape[dim] - 1 - to[dim];
    nest.read(weights, from);
    return nest.copy(kernel.shape, to);
  }

  RewriterBase &b;
  Operation *op;
  Location loc;
  ConvolvedTensor image;
  ConvolvedTensor kernel;
  ConvolvedTensor result;
  int64_t groups = 1;
  /// The image's dimension that the groups divide.
  int64_t groupedDim = 0;
  SmallVector<Slide> slides;
  SmallVector<int64_t> reversed;
};

} // namespace

LogicalResult importConvolution(RewriterBase &rewriter, Operation *op) {
  return failed(verifyArity(op, 2, 1)) ? failure() : ConvolutionImporter(rewriter, op).run();
}

} // namespace mlir::strew
