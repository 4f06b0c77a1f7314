#include "dialect/Elements.h"

#include "dialect/Dialect.h"
#include "dialect/Wording.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"

#include <cstdint>

namespace mlir::strew {

int64_t getElementBytes(Type element) {
  if (auto complex = dyn_cast<ComplexType>(element))
    return 2 * getElementBytes(complex.getElementType());
  if (!element.isIntOrFloat())
    return sizeof(int64_t);
  return static_cast<int64_t>(llvm::PowerOf2Ceil((element.getIntOrFloatBitWidth() + 7) / 8));
}

static Value createComplex(OpBuilder &builder, Location loc, ComplexType type, double real,
                           double imaginary) {
  Type part = type.getElementType();
  return builder.create<complex::ConstantOp>(
      loc, type,
      builder.getArrayAttr(
          {builder.getFloatAttr(part, real), builder.getFloatAttr(part, imaginary)}));
}

Value createZero(OpBuilder &builder, Location loc, Type element) {
  if (auto complex = dyn_cast<ComplexType>(element))
    return createComplex(builder, loc, complex, 0, 0);
  return builder.create<arith::ConstantOp>(loc, builder.getZeroAttr(element));
}

Value createIdentity(OpBuilder &builder, Location loc, Type element, Combiner combiner) {
  bool isProd = combiner == Combiner::Prod;
  if (auto complex = dyn_cast<ComplexType>(element))
    return createComplex(builder, loc, complex, isProd ? 1 : -0.0, isProd ? 0 : -0.0);
  bool isOrdered = combiner == Combiner::Max || combiner == Combiner::Min;
  if (auto type = dyn_cast<FloatType>(element)) {
    const llvm::fltSemantics &semantics = type.getFloatSemantics();
    APFloat value = isProd ? APFloat::getOne(semantics) : APFloat::getZero(semantics, true);
    if (isOrdered)
      value = APFloat::semanticsHasInf(semantics)
                  ? APFloat::getInf(semantics, combiner == Combiner::Max)
                  : APFloat::getLargest(semantics, combiner == Combiner::Max);
    return builder.create<arith::ConstantOp>(loc, builder.getFloatAttr(type, value));
  }
  unsigned width = element.isIndex() ? 64 : element.getIntOrFloatBitWidth();
  APInt value(width, isProd ? 1 : 0);
  if (isOrdered)
    value = combiner == Combiner::Max ? APInt::getSignedMinValue(width)
                                      : APInt::getSignedMaxValue(width);
  return builder.create<arith::ConstantOp>(loc, builder.getIntegerAttr(element, value));
}

template <typename FloatOp, typename IntegerOp, typename ComplexOp = FloatOp>
static Value createByType(OpBuilder &builder, Location loc, Value a, Value b) {
  if (isa<ComplexType>(a.getType()))
    return builder.create<ComplexOp>(loc, a, b);
  if (isa<FloatType>(a.getType()))
    return builder.create<FloatOp>(loc, a, b);
  return builder.create<IntegerOp>(loc, a, b);
}

Value combine(OpBuilder &builder, Location loc, Combiner combiner, Value a, Value b) {
  switch (combiner) {
  case Combiner::Sum:
    return createByType<arith::AddFOp, arith::AddIOp, complex::AddOp>(builder, loc, a, b);
  case Combiner::Prod:
    return createByType<arith::MulFOp, arith::MulIOp, complex::MulOp>(builder, loc, a, b);
  case Combiner::Max:
    return createByType<arith::MaximumFOp, arith::MaxSIOp>(builder, loc, a, b);
  case Combiner::Min:
    return createByType<arith::MinimumFOp, arith::MinSIOp>(builder, loc, a, b);
  }
  llvm_unreachable("unknown combiner");
}

Value widen(OpBuilder &builder, Location loc, Value scalar, Type element) {
  if (scalar.getType() == element)
    return scalar;
  if (auto complex = dyn_cast<ComplexType>(element)) {
    Type part = complex.getElementType();
    Value real = widen(builder, loc, builder.create<complex::ReOp>(loc, scalar), part);
    Value imaginary = widen(builder, loc, builder.create<complex::ImOp>(loc, scalar), part);
    return builder.create<complex::CreateOp>(loc, complex, real, imaginary);
  }
  if (isa<FloatType>(element))
    return builder.create<arith::ExtFOp>(loc, element, scalar);
  if (scalar.getType().isInteger(1))
    return builder.create<arith::ExtUIOp>(loc, element, scalar);
  return builder.create<arith::ExtSIOp>(loc, element, scalar);
}

Value castTensor(OpBuilder &builder, Location loc, Value tensor, Type type) {
  return tensor.getType() == type ? tensor : builder.create<tensor::CastOp>(loc, type, tensor);
}

Value generate(OpBuilder &builder, Location loc, ArrayRef<OpFoldResult> sizes, Type element,
               ValueRange inputs, function_ref<Value(ValueRange, ValueRange)> body) {
  Value empty = builder.create<tensor::EmptyOp>(loc, sizes, element);
  SmallVector<AffineMap> maps(inputs.size() + 1, builder.getMultiDimIdentityMap(sizes.size()));
  SmallVector<utils::IteratorType> iterators(sizes.size(), utils::IteratorType::parallel);
  auto generic = builder.create<linalg::GenericOp>(
      loc, empty.getType(), inputs, empty, maps, iterators,
      [&](OpBuilder &, Location, ValueRange arguments) {
        auto indices = llvm::map_to_vector(llvm::seq(sizes.size()), [&](size_t dim) -> Value {
          return builder.create<linalg::IndexOp>(loc, dim);
        });
        builder.create<linalg::YieldOp>(loc, body(arguments.drop_back(), indices));
        for (Value index : indices)
          if (index.use_empty())
            index.getDefiningOp()->erase();
      });
  return generic.getResult(0);
}

Value convertFloats(OpBuilder &builder, Location loc, Value tensor, Type element) {
  Type given = getElementTypeOrSelf(tensor);
  if (given == element)
    return tensor;
  return generate(builder, loc, tensor::getMixedSizes(builder, loc, tensor), element, tensor,
                  [&](ValueRange elements, ValueRange) -> Value {
                    if (element.getIntOrFloatBitWidth() > given.getIntOrFloatBitWidth())
                      return builder.create<arith::ExtFOp>(loc, element, elements.front());
                    return builder.create<arith::TruncFOp>(loc, element, elements.front());
                  });
}

void inheritAttributes(Operation *from, Operation *to) {
  for (NamedAttribute attribute : from->getDiscardableAttrs()) {
    StringRef name = attribute.getName();
    if (name == kFrameworkOpAttr || (!name.starts_with("strew.") && !name.starts_with("linalg.")))
      to->setDiscardableAttr(attribute.getName(), attribute.getValue());
  }
}

} // namespace mlir::strew
