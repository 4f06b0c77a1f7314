#include "dialect/OrderedOps.h"

#include "dialect/Elements.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"

#include <cstdint>
#include <utility>

#include "dialect/OrderedEnums.cpp.inc"

#define GET_OP_CLASSES
#include "dialect/OrderedOps.cpp.inc"

namespace mlir::strew {

void registerOrderedOps(Dialect &dialect) {
  RegisteredOperationName::insert<PrecedesOp>(dialect);
  RegisteredOperationName::insert<ScanOp>(dialect);
  RegisteredOperationName::insert<SortOp>(dialect);
  RegisteredOperationName::insert<TopKOp>(dialect);
}

IntegerType getSortKeyType(Type element) {
  return IntegerType::get(element.getContext(), getElementBytes(element) > 4 ? 64 : 32);
}

/// A float's bits are a sign and a magnitude, so those of negative numbers count backwards.
static Value createFloatKey(ImplicitLocOpBuilder &b, Value element, bool isTotal) {
  IntegerType type = getSortKeyType(element.getType());
  unsigned width = element.getType().getIntOrFloatBitWidth();
  Value bits = b.create<arith::BitcastOp>(b.getIntegerType(width), element);
  if (width < type.getWidth())
    bits = b.create<arith::ExtSIOp>(type, bits);
  Value zero = b.create<arith::ConstantIntOp>(type, 0);
  Value mask = b.create<arith::ConstantIntOp>(type, llvm::maxIntN(width));
  Value magnitude = b.create<arith::AndIOp>(bits, mask);
  Value negated =
      b.create<arith::SubIOp>(isTotal ? b.create<arith::ConstantIntOp>(type, -1) : zero, magnitude);
  Value isNegative = b.create<arith::CmpIOp>(arith::CmpIPredicate::slt, bits, zero);
  Value key = b.create<arith::SelectOp>(isNegative, negated, magnitude);
  if (isTotal)
    return key;
  Value isNan = b.create<arith::CmpFOp>(arith::CmpFPredicate::UNO, element, element);
  return b.create<arith::SelectOp>(isNan, mask, key);
}

Value createSortKey(OpBuilder &builder, Location loc, Value element, ElementOrder order) {
  ImplicitLocOpBuilder b(loc, builder);
  Type given = element.getType();
  IntegerType type = getSortKeyType(given);
  Value key = given.isIndex() ? b.create<arith::IndexCastOp>(type, element) : element;
  if (isa<FloatType>(given))
    key = createFloatKey(b, element, order.isTotal);
  else if (!order.isUnsigned)
    key = widen(b, loc, key, type);
  else if (key.getType() != type)
    key = b.create<arith::ExtUIOp>(type, key);
  else
    key = b.create<arith::XOrIOp>(key, createIdentity(b, loc, type, Combiner::Max));
  if (order.descending)
    key = b.create<arith::XOrIOp>(key, b.create<arith::ConstantIntOp>(type, -1));
  return key;
}

Value createPositions(OpBuilder &builder, Location loc, Value like, int64_t dim, Type position) {
  return generate(builder, loc, tensor::getMixedSizes(builder, loc, like), position, {},
                  [&](ValueRange, ValueRange indices) -> Value {
                    return builder.create<arith::IndexCastOp>(loc, position, indices[dim]);
                  });
}

static LogicalResult verifyOrderedDim(Operation *op, uint64_t dim) {
  auto type = cast<RankedTensorType>(op->getOperand(0).getType());
  if (std::cmp_greater_equal(dim, type.getRank()))
    return op->emitOpError() << "has no dimension " << static_cast<int64_t>(dim) << " in " << type;
  return success();
}

static LogicalResult verifyComparable(Operation *op, ElementOrder order) {
  Type element = getElementTypeOrSelf(op->getOperand(0));
  if (!element.isSignlessIntOrIndexOrFloat() || getElementBytes(element) > 8)
    return op->emitOpError() << "cannot compare elements of " << element;
  if (order.isUnsigned && isa<FloatType>(element))
    return op->emitOpError() << "can take only integers as unsigned, not " << element;
  if (order.isTotal && !isa<FloatType>(element))
    return op->emitOpError() << "has a total order only for floats, not " << element;
  return success();
}

void ScanOp::build(OpBuilder &builder, OperationState &state, ScanKind kind, Value input,
                   int64_t dim, bool reverse, bool isUnsigned, Type position) {
  auto type = cast<RankedTensorType>(input.getType());
  build(builder, state, type, position ? type.clone(position) : Type(), kind, input, dim, reverse,
        isUnsigned);
}

static bool findsExtrema(ScanKind kind) { return kind == ScanKind::Max || kind == ScanKind::Min; }

LogicalResult ScanOp::verify() {
  RankedTensorType type = getInput().getType();
  if (failed(verifyOrderedDim(*this, getDim())))
    return failure();
  if (findsExtrema(getKind())) {
    if (getPositions() && getPositions().getType().getShape() != type.getShape())
      return emitOpError() << "needs positions of the shape of " << type;
    return verifyComparable(*this, {.isUnsigned = getIsUnsigned()});
  }
  if (getPositions() || getIsUnsigned())
    return emitOpError() << "can give positions, or be unsigned, only for max and min";
  Type element = type.getElementType();
  auto complex = dyn_cast<ComplexType>(element);
  Type part = complex ? complex.getElementType() : element;
  bool isNumber = complex ? isa<FloatType>(part) : part.isSignlessIntOrIndexOrFloat();
  if (!isNumber || getElementBytes(part) > 8 ||
      (getKind() == ScanKind::LogSumExp && !isa<FloatType>(element)))
    return emitOpError() << "has no " << stringifyScanKind(getKind()) << " of " << element;
  return success();
}

Type ScanOp::getCarryType() {
  Type element = getInput().getType().getElementType();
  auto complex = dyn_cast<ComplexType>(element);
  Type part = complex ? complex.getElementType() : element;
  if (!isa<FloatType>(part))
    return element;
  // The product of one rank's elements may overflow where no running product does.
  part = getKind() == ScanKind::Prod || part.isF64() ? Type(Float64Type::get(getContext()))
                                                     : Float32Type::get(getContext());
  return complex ? ComplexType::get(part) : part;
}

static Combiner combinerOfScan(ScanKind kind) {
  switch (kind) {
  case ScanKind::Sum:
    return Combiner::Sum;
  case ScanKind::Prod:
    return Combiner::Prod;
  case ScanKind::Min:
    return Combiner::Min;
  default:
    return Combiner::Max;
  }
}

static bool scansUnsigned(ScanOp op) {
  return findsExtrema(op.getKind()) &&
         (op.getIsUnsigned() || op.getInput().getType().getElementType().isInteger(1));
}

SmallVector<Value> ScanOp::createStart(OpBuilder &builder, Type element) {
  ImplicitLocOpBuilder b(getLoc(), builder);
  SmallVector<Value> state;
  if (!scansUnsigned(*this)) {
    state.push_back(createIdentity(b, getLoc(), element, combinerOfScan(getKind())));
  } else {
    unsigned width = element.isIndex() ? 64 : element.getIntOrFloatBitWidth();
    APInt value = getKind() == ScanKind::Max ? APInt::getZero(width) : APInt::getAllOnes(width);
    state.push_back(b.create<arith::ConstantOp>(b.getIntegerAttr(element, value)));
  }
  if (getPositions())
    state.push_back(b.create<arith::ConstantIntOp>(getElementTypeOrSelf(getPositions()), -1));
  return state;
}

static Value createLogAddExp(ImplicitLocOpBuilder &b, Value x, Value y) {
  Value high = b.create<arith::MaximumFOp>(x, y);
  Value low = b.create<arith::MinimumFOp>(x, y);
  // Two equal infinities have no difference.
  Value areEqual = b.create<arith::CmpFOp>(arith::CmpFPredicate::OEQ, x, y);
  Value zero = createZero(b, b.getLoc(), x.getType());
  Value gap = b.create<arith::SelectOp>(areEqual, zero, b.create<arith::SubFOp>(low, high));
  return b.create<arith::AddFOp>(high, b.create<math::Log1pOp>(b.create<math::ExpOp>(gap)));
}

/// Whether `later` is at least as far as `earlier` in the direction of the scan's extremum.
static Value createDisplaces(ImplicitLocOpBuilder &b, ScanOp op, Value earlier, Value later) {
  auto [high, low] =
      op.getKind() == ScanKind::Max ? std::pair(later, earlier) : std::pair(earlier, later);
  if (!isa<FloatType>(later.getType()))
    return b.create<arith::CmpIOp>(
        scansUnsigned(op) ? arith::CmpIPredicate::uge : arith::CmpIPredicate::sge, high, low);
  Value isNan = b.create<arith::CmpFOp>(arith::CmpFPredicate::UNO, later, later);
  return b.create<arith::OrIOp>(isNan,
                                b.create<arith::CmpFOp>(arith::CmpFPredicate::OGE, high, low));
}

SmallVector<Value> ScanOp::createJoin(OpBuilder &builder, ValueRange earlier, ValueRange later) {
  ImplicitLocOpBuilder b(getLoc(), builder);
  if (getKind() == ScanKind::LogSumExp)
    return {createLogAddExp(b, earlier[0], later[0])};
  if (!getPositions() && !scansUnsigned(*this))
    return {combine(b, getLoc(), combinerOfScan(getKind()), earlier[0], later[0])};
  Value displaces = createDisplaces(b, *this, earlier[0], later[0]);
  if (getPositions()) {
    // A stretch with no elements may tie, but has no position to give.
    Value zero = createZero(b, getLoc(), later[1].getType());
    displaces = b.create<arith::AndIOp>(
        displaces, b.create<arith::CmpIOp>(arith::CmpIPredicate::sge, later[1], zero));
  }
  SmallVector<Value> state;
  for (auto [kept, next] : llvm::zip_equal(earlier, later))
    state.push_back(b.create<arith::SelectOp>(displaces, next, kept));
  return state;
}

void SortOp::build(OpBuilder &builder, OperationState &state, ValueRange inputs, int64_t dim,
                   ElementOrder order) {
  build(builder, state, inputs.getTypes(), inputs, dim, order.descending, order.isUnsigned,
        order.isTotal);
}

void SortOp::build(OpBuilder &builder, OperationState &state, ValueRange inputs, int64_t dim,
                   function_ref<Value(ValueRange, ValueRange)> precedes) {
  build(builder, state, inputs, dim, ElementOrder());
  OpBuilder::InsertionGuard guard(builder);
  Block *block = builder.createBlock(state.regions.front().get());
  SmallVector<Value> first;
  SmallVector<Value> second;
  for (Value input : inputs) {
    first.push_back(block->addArgument(getElementTypeOrSelf(input), state.location));
    second.push_back(block->addArgument(getElementTypeOrSelf(input), state.location));
  }
  builder.create<PrecedesOp>(state.location, precedes(first, second));
}

LogicalResult SortOp::verify() {
  if (getInputs().empty())
    return emitOpError() << "needs an operand";
  if (failed(verifyOrderedDim(*this, getDim())))
    return failure();
  auto first = cast<RankedTensorType>(getOperand(0).getType());
  SmallVector<Type> arguments;
  for (Type type : getOperandTypes()) {
    if (cast<RankedTensorType>(type).getShape() != first.getShape())
      return emitOpError() << "needs operands of one shape, not " << first << " and " << type;
    arguments.append(2, getElementTypeOrSelf(type));
  }
  if (getComparator().empty())
    return verifyComparable(*this, getOrder());
  if (getDescending() || getIsUnsigned() || getTotal())
    return emitOpError() << "has a region, which alone decides the order";
  Block &block = getComparator().front();
  if (!llvm::equal(block.getArgumentTypes(), arguments) || block.empty() ||
      !isa<PrecedesOp>(block.back()))
    return emitOpError() << "needs a region that takes two elements of each operand, and ends "
                            "with 'strew.precedes'";
  WalkResult walk = block.walk([](Operation *step) {
    return llvm::any_of(step->getResultTypes(), llvm::IsaPred<ShapedType>) ? WalkResult::interrupt()
                                                                           : WalkResult::advance();
  });
  if (walk.wasInterrupted())
    return emitOpError() << "needs a region that computes only scalars";
  return success();
}

void TopKOp::build(OpBuilder &builder, OperationState &state, Value input, int64_t dim, int64_t k,
                   ElementOrder order, Type position) {
  auto type = cast<RankedTensorType>(input.getType());
  SmallVector<int64_t> shape(type.getShape());
  shape[dim] = k;
  build(builder, state, type.clone(shape), type.clone(shape, position), input, dim,
        !order.descending, order.isUnsigned, order.isTotal);
}

LogicalResult TopKOp::verify() {
  if (failed(verifyOrderedDim(*this, getDim())) || failed(verifyComparable(*this, getOrder())))
    return failure();
  RankedTensorType input = getInput().getType();
  RankedTensorType values = getValues().getType();
  SmallVector<int64_t> shape(input.getShape());
  int64_t size = shape[getDim()];
  if (values.getRank() == input.getRank())
    shape[getDim()] = getK();
  if (values != input.clone(shape) || getPositions().getType().getShape() != values.getShape() ||
      ShapedType::isDynamic(getK()))
    return emitOpError() << "needs results that are as " << input
                         << ", but for a static size k in dimension " << getDim();
  if (ShapedType::isStatic(size) && size < getK())
    return emitOpError() << "cannot take " << getK() << " of " << size << " elements";
  return success();
}

} // namespace mlir::strew
