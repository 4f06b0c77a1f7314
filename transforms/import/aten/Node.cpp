#include "transforms/import/aten/Node.h"

#include "dialect/Dialect.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <algorithm>
#include <cstdint>
#include <utility>

namespace mlir::strew::aten {

int64_t Argument::integer(int64_t ifNone) const {
  auto number = dyn_cast_if_present<IntegerAttr>(constant);
  if (!number)
    return ifNone;
  return isa<BoolAttr>(number) ? cast<BoolAttr>(number).getValue() : number.getInt();
}

ArrayRef<Argument> Argument::list() const {
  return isList() || isNone() ? ArrayRef(items) : ArrayRef(*this);
}

static bool isDtype(Type type) {
  if (auto complex = dyn_cast<ComplexType>(type))
    return isa<FloatType>(complex.getElementType());
  if (auto integer = dyn_cast<IntegerType>(type))
    return !integer.isSigned() && llvm::is_contained({1U, 8U, 16U, 32U, 64U}, integer.getWidth());
  return isa<FloatType>(type) && type.getIntOrFloatBitWidth() <= 64;
}

static bool isOfGraph(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor ? isDtype(tensor.getElementType())
                : type.isIndex() || type.isF64() || type.isSignlessInteger(1);
}

FailureOr<Argument> Node::readArgument(Attribute given, ValueRange &operands) {
  if (isa<UnitAttr>(given))
    return Argument();
  if (given == getStringAttr("%")) {
    if (operands.empty())
      return failure();
    Value value = operands.front();
    operands = operands.drop_front();
    Type dtype = getElementTypeOrSelf(value);
    if (dtype.isUnsignedInteger())
      value = create<tensor::BitcastOp>(typeOf(value).clone(toStorage(dtype)), value);
    // An earlier lowering cast its result the other way.
    if (auto cast = value.getDefiningOp<tensor::BitcastOp>(); cast && dtype.isUnsignedInteger()) {
      auto earlier = cast.getSource().getDefiningOp<tensor::BitcastOp>();
      if (earlier && earlier.getSource().getType() == value.getType()) {
        value = earlier.getSource();
        cast.erase();
      }
    }
    return Argument{value, dtype};
  }
  Argument argument{.constant = given};
  if (auto list = dyn_cast<ArrayAttr>(given))
    for (Attribute each : list) {
      FailureOr<Argument> item = readArgument(each, operands);
      if (failed(item))
        return failure();
      argument.items.push_back(std::move(*item));
    }
  return argument;
}

int64_t Node::firstRank() const {
  int64_t most = 1;
  for (const Argument &each : (*this)[0].list())
    most = std::max(most, each.isTensor() ? each.rank() : 0);
  return most;
}

bool Node::fits(const Argument &given, char kind) const {
  auto integer = dyn_cast_if_present<IntegerAttr>(given.constant);
  bool isConstant = integer && (isa<BoolAttr>(integer) || integer.getType().isSignlessInteger(64));
  auto real = dyn_cast_if_present<FloatAttr>(given.constant);
  auto pair = dyn_cast_if_present<complex::NumberAttr>(given.constant);
  bool isScalar =
      given.value
          ? !given.isTensor()
          : isConstant || (real && real.getType().isF64()) ||
                (pair && pair.getType() == ComplexType::get(Float64Type::get(getContext())));
  switch (kind) {
  case 't':
    return given.isTensor();
  case 'x':
    return given.isTensor() || isScalar;
  case 's':
    return isScalar;
  case 'w':
    return isa_and_present<StringAttr>(given.constant);
  case 'i':
    return isConstant;
  case 'n':
    return isConstant || (given.value && given.value.getType().isIndex());
  case 'd':
    return isConstant && given.integer() >= -firstRank() && given.integer() < firstRank();
  default:
    return true;
  }
}

LogicalResult Node::readArguments(StringRef signature) {
  auto list = op->getAttrOfType<ArrayAttr>("args");
  auto common = op->getAttrOfType<TypeAttr>("dtype");
  if (!list || op->getNumRegions() > 0 || (common && !isDtype(common.getValue())) ||
      !llvm::all_of(op->getOperandTypes(), isOfGraph) ||
      !llvm::all_of(op->getResultTypes(), isOfGraph))
    return failure();
  ValueRange operands = op->getOperands();
  FailureOr<Argument> all = readArgument(list, operands);
  if (failed(all))
    return failure();
  arguments = std::move(all->items);

  for (size_t position = 0; !signature.empty(); ++position) {
    const char kind = signature.front();
    signature = signature.drop_front();
    const bool allowsNone = signature.consume_front("?");
    auto isRight = [&](const Argument &each) {
      return each.isNone() ? allowsNone || kind == '_' : fits(each, llvm::toLower(kind));
    };
    const Argument &given = (*this)[position];
    if (llvm::isUpper(kind) && given.isList() ? !llvm::all_of(given.items, isRight)
                                              : !isRight(given))
      return failure();
  }

  auto first =
      op->getNumResults() > 0 ? dyn_cast<RankedTensorType>(op->getResult(0).getType()) : nullptr;
  if (operands.size() != (first ? first.getNumDynamicDims() : 0) ||
      !llvm::all_of(operands.getTypes(), llvm::IsaPred<IndexType>))
    return failure();
  if (first)
    resultSizes = getMixedValues(first.getShape(), operands, *this);
  return success();
}

const Argument &Node::operator[](size_t position) const {
  static const Argument none;
  return position < arguments.size() ? arguments[position] : none;
}

int64_t Node::dim(const Argument &given) const {
  return given.integer() < 0 ? given.integer() + firstRank() : given.integer();
}

Type Node::dtype() const { return getElementTypeOrSelf(op->getResult(0)); }

RankedTensorType Node::type() const { return typeOf(op->getResult(0)).clone(element()); }

Sizes Node::sizesOf(Value tensor) { return tensor::getMixedSizes(*this, getLoc(), tensor); }

Number Node::index(OpFoldResult number) {
  return {*this, getValueOrCreateConstantIndexOp(*this, getLoc(), number), getIndexType()};
}

OpFoldResult Node::toSize(const Argument &given) {
  return given.value ? OpFoldResult(given.value) : getIndexAttr(given.integer());
}

Number Node::scalar(const Argument &given, Type dtype) {
  return given.value ? Number(*this, given.value, given.dtype).to(dtype)
                     : Number::constant(*this, given.constant, dtype);
}

Indices Node::loops(int64_t count) {
  return llvm::to_vector(getMultiDimIdentityMap(count).getResults());
}

Read Node::broadcast(Value tensor, ArrayRef<OpFoldResult> sizes, ArrayRef<AffineExpr> at) {
  ArrayRef<int64_t> shape = typeOf(tensor).getShape();
  Read read{tensor, Indices(shape.size(), getAffineConstantExpr(0))};
  for (size_t back : llvm::seq<size_t>(1, shape.size() + 1)) {
    const int64_t own = shape[shape.size() - back];
    const bool isMet = back <= sizes.size();
    const int64_t due =
        isMet ? getConstantIntValue(sizes[sizes.size() - back]).value_or(ShapedType::kDynamic) : 1;
    if (isMet && (own != 1 || due == 1))
      read.at[shape.size() - back] = at[at.size() - back];
    isMalformed |= own != 1 && failed(verifyCompatibleDims({own, due}));
  }
  return read;
}

Value Node::fill(ArrayRef<OpFoldResult> sizes, Value scalar) {
  Value empty = create<tensor::EmptyOp>(sizes, scalar.getType());
  return create<linalg::FillOp>(scalar, empty).getResult(0);
}

Values Node::reduce(int64_t count, ArrayRef<Read> reads, ValueRange starts, ArrayRef<AffineExpr> at,
                    function_ref<Values(ValueRange, ValueRange)> body) {
  Values inputs;
  SmallVector<AffineMap> maps;
  for (const Read &read : reads) {
    inputs.push_back(read.tensor);
    maps.push_back(AffineMap::get(count, 0, read.at, getContext()));
  }
  maps.append(starts.size(), AffineMap::get(count, 0, at, getContext()));
  auto iterators = llvm::map_to_vector(llvm::seq(count), [&](int64_t loop) {
    return maps.back().isFunctionOfDim(loop) ? utils::IteratorType::parallel
                                             : utils::IteratorType::reduction;
  });
  auto generic =
      create<linalg::GenericOp>(starts.getTypes(), inputs, starts, maps, iterators,
                                [&](OpBuilder &, Location, ValueRange elements) {
                                  create<linalg::YieldOp>(body(elements.take_front(reads.size()),
                                                               elements.drop_front(reads.size())));
                                });
  for (Operation &step : llvm::make_early_inc_range(llvm::reverse(*generic.getBody())))
    if (isOpTriviallyDead(&step))
      step.erase();
  return generic.getResults();
}

Value Node::map(ArrayRef<OpFoldResult> sizes, Type element, ArrayRef<Read> reads,
                function_ref<Value(ValueRange)> body) {
  Value empty = create<tensor::EmptyOp>(sizes, element);
  auto once = [&](ValueRange elements, ValueRange) -> Values { return {body(elements)}; };
  return reduce(std::ssize(sizes), reads, empty, loops(std::ssize(sizes)), once).front();
}

Value Node::copy(ArrayRef<OpFoldResult> sizes, const Read &read) {
  return map(sizes, getElementTypeOrSelf(read.tensor), read,
             [](ValueRange elements) { return elements.front(); });
}

Value Node::convert(Value tensor, Type from, Type to) {
  if (toStorage(from) == toStorage(to))
    return tensor;
  return map(sizesOf(tensor), toStorage(to), Read{tensor, loops(typeOf(tensor).getRank())},
             [&](ValueRange elements) { return Number(*this, elements[0], from).to(to).value; });
}

Value Node::view(Value tensor, ArrayRef<OpFoldResult> sizes) {
  auto [shape, dynamic] = decomposeMixedValues(sizes);
  if (dynamic.empty() && typeOf(tensor).getShape() == ArrayRef(shape))
    return tensor;
  return create<ViewOp>(typeOf(tensor).clone(shape), tensor, dynamic);
}

Value Node::atLeast1d(Value tensor) {
  return typeOf(tensor).getRank() == 0 ? view(tensor, {getIndexAttr(1)}) : tensor;
}

Value Node::crop(Value tensor, ArrayRef<OpFoldResult> sizes) {
  auto [shape, dynamic] = decomposeMixedValues(sizes);
  if (dynamic.empty() && typeOf(tensor).getShape() == ArrayRef(shape))
    return tensor;
  return create<tensor::ExtractSliceOp>(tensor, Sizes(sizes.size(), getIndexAttr(0)), sizes,
                                        Sizes(sizes.size(), getIndexAttr(1)));
}

Value Node::pad(Value tensor, ArrayRef<OpFoldResult> low, ArrayRef<OpFoldResult> high,
                Value padding) {
  if (llvm::all_of(llvm::concat<const OpFoldResult>(low, high), isZeroInteger))
    return tensor;
  return create<tensor::PadOp>(Type(), tensor, low, high, padding);
}

} // namespace mlir::strew::aten
