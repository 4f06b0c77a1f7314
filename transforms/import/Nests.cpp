#include "transforms/import/Nests.h"

#include "dialect/Dialect.h"
#include "dialect/Elements.h"
#include "transforms/import/Foreign.h"

#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <algorithm>
#include <cstdint>
#include <optional>

namespace mlir::strew {

AffineExpr Nest::addLoop() {
  iterators.push_back(utils::IteratorType::parallel);
  return builder.getAffineDimExpr(iterators.size() - 1);
}

Subscripts Nest::addLoops(int64_t count) {
  return llvm::map_to_vector(llvm::seq(count), [&](int64_t) { return addLoop(); });
}

AffineExpr Nest::addReduction() {
  iterators.push_back(utils::IteratorType::reduction);
  return builder.getAffineDimExpr(iterators.size() - 1);
}

AffineExpr Nest::addTaps(int64_t size) {
  if (size == 1)
    return builder.getAffineConstantExpr(0);
  tapCounts.push_back(size);
  return taps.emplace_back(addReduction());
}

void Nest::read(Value tensor, ArrayRef<AffineExpr> at) {
  inputs.push_back(tensor);
  subscripts.emplace_back(at);
}

AffineMap Nest::toMap(ArrayRef<AffineExpr> at) const {
  return AffineMap::get(iterators.size(), 0, at, builder.getContext());
}

Values Nest::build(ValueRange inits, ArrayRef<AffineExpr> at,
                   function_ref<Values(ValueRange, ValueRange)> body) {
  const size_t count = inputs.size();
  // As in linalg's poolings, a tensor that nothing reads gives the window its shape.
  if (!taps.empty())
    read(builder.create<tensor::EmptyOp>(loc, tapCounts, getElementTypeOrSelf(inits[0])), taps);
  auto maps = llvm::map_to_vector(subscripts, [&](const Subscripts &each) { return toMap(each); });
  maps.append(inits.size(), toMap(at));
  Values yielded;
  auto buildBody = [&](OpBuilder &, Location, ValueRange elements) {
    for (size_t loop : llvm::seq(iterators.size()))
      counters.push_back(builder.create<linalg::IndexOp>(loc, loop));
    yielded = body(elements.take_front(count), elements.take_back(inits.size()));
    builder.create<linalg::YieldOp>(loc, yielded);
    for (Value counter : counters)
      if (counter.use_empty())
        counter.getDefiningOp()->erase();
  };
  auto generic = builder.create<linalg::GenericOp>(loc, inits.getTypes(), inputs, inits, maps,
                                                   iterators, buildBody);
  return yielded.empty() ? Values() : Values(generic.getResults());
}

Value Nest::copy(ArrayRef<int64_t> shape, ArrayRef<AffineExpr> at) {
  Value empty = builder.create<tensor::EmptyOp>(loc, shape, getElementTypeOrSelf(inputs[0]));
  return build(empty, at, [](ValueRange elements, ValueRange) { return Values(elements); }).front();
}

Value Nest::evaluate(AffineExpr expr) {
  return affine::expandAffineExpr(builder, loc, expr, counters, {});
}

int64_t Slide::paddedSize(int64_t elements) const {
  return (elements == 0 ? 0 : (elements - 1) * spacing + 1) + low + high;
}

int64_t Slide::windowCount(int64_t elements) const {
  const int64_t room = paddedSize(elements) - (size == 0 ? 0 : (size - 1) * dilation + 1);
  return room < 0 || paddedSize(elements) == 0 ? 0 : room / stride + 1;
}

std::optional<SmallVector<Slide>> readSlides(Operation *op, ArrayRef<int64_t> sizes,
                                             ArrayRef<int64_t> elements) {
  // Numbers of 32 bits cannot overflow in a slide's arithmetic.
  bool isValid = sizes.size() == elements.size();
  auto read = [&](StringRef name, size_t count, int64_t fallback, int64_t least) {
    Attribute given = getForeignAttr(op, name);
    SmallVector<int64_t> numbers = given ? toNumbers(given) : SmallVector<int64_t>(count, fallback);
    isValid &= numbers.size() == count && llvm::all_of(numbers, [&](int64_t number) {
                 return number >= least && llvm::isInt<32>(number);
               });
    return numbers;
  };
  const bool convolves = op->getName().stripDialect() == "convolution";
  const size_t count = sizes.size();
  auto strides = read("window_strides", count, 1, 1);
  auto dilations = read(convolves ? "rhs_dilation" : "window_dilations", count, 1, 1);
  auto spacings = read(convolves ? "lhs_dilation" : "base_dilations", count, 1, 1);
  auto padding = read("padding", 2 * count, 0, INT32_MIN);
  SmallVector<Slide> slides;
  for (size_t dim = 0; isValid && dim < count; ++dim) {
    slides.push_back({sizes[dim], strides[dim], dilations[dim], spacings[dim], padding[2 * dim],
                      padding[2 * dim + 1]});
    isValid =
        llvm::isUInt<31>(sizes[dim]) && (spacings[dim] == 1 || llvm::isInt<32>(elements[dim]));
  }
  return isValid ? std::optional(slides) : std::nullopt;
}

Value createPadded(OpBuilder &builder, Location loc, Value tensor, Value padding,
                   ArrayRef<Slide> slides) {
  // It grows first, and is then cropped.
  SmallVector<int64_t> lows, highs, spacings, grown, starts, cropped;
  for (auto [slide, size] : llvm::zip(slides, getTensorShape(tensor))) {
    lows.push_back(std::max<int64_t>(slide.low, 0));
    highs.push_back(std::max<int64_t>(slide.high, 0));
    spacings.push_back(size > 1 ? slide.spacing : 1);
    grown.push_back(
        Slide{.spacing = slide.spacing, .low = lows.back(), .high = highs.back()}.paddedSize(size));
    starts.push_back(lows.back() - slide.low);
    cropped.push_back(std::max<int64_t>(slide.paddedSize(size), 0));
  }
  if (llvm::is_contained(getTensorShape(tensor), 0) || llvm::is_contained(cropped, 0))
    return createFilled(builder, loc, cropped, padding);
  auto mixed = [&](ArrayRef<int64_t> numbers) {
    return getAsIndexOpFoldResult(builder.getContext(), numbers);
  };
  const SmallVector<int64_t> ones(slides.size(), 1);
  if (spacings != ones)
    tensor = builder.create<tensor::InsertSliceOp>(
        loc, tensor, createFilled(builder, loc, grown, padding), mixed(lows),
        mixed(getTensorShape(tensor)), mixed(spacings));
  else if (getTensorShape(tensor) != ArrayRef(grown))
    tensor = builder.create<tensor::PadOp>(loc, Type(), tensor, mixed(lows), mixed(highs), padding);
  if (cropped == grown)
    return tensor;
  return builder.create<tensor::ExtractSliceOp>(loc, tensor, mixed(starts), mixed(cropped),
                                                mixed(ones));
}

Value createFilled(OpBuilder &builder, Location loc, ArrayRef<int64_t> shape, Value scalar) {
  Value empty = builder.create<tensor::EmptyOp>(loc, shape, scalar.getType());
  return builder.create<linalg::FillOp>(loc, scalar, empty).getResult(0);
}

Value createReshaped(OpBuilder &builder, Location loc, Value tensor, ArrayRef<int64_t> shape) {
  if (getTensorShape(tensor) == shape)
    return tensor;
  return builder.create<ViewOp>(loc, RankedTensorType::get(shape, getElementTypeOrSelf(tensor)),
                                tensor);
}

Value tabulate(OpBuilder &builder, Location loc, ArrayRef<int64_t> shape, Type element,
               ValueRange inputs, function_ref<Value(ValueRange, ValueRange)> body) {
  return generate(builder, loc, getAsIndexOpFoldResult(builder.getContext(), shape), element,
                  inputs, body);
}

ArrayRef<int64_t> getTensorShape(Value tensor) {
  return cast<RankedTensorType>(tensor.getType()).getShape();
}

} // namespace mlir::strew
