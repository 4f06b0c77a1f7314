#include "conversion/gpu/kernels/KernelBuilder.h"

#include "conversion/gpu/kernels/Divisibility.h"
#include "conversion/ir/Ops.h"
#include "dialect/Elements.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

namespace mlir::strew::cuda {
namespace {

constexpr int64_t kLargestGrid = INT32_MAX;
constexpr unsigned kSharedSpace = 3;

/// An element lies in memory as one or two of these.
Type partTypeOf(Type element) {
  if (auto complex = dyn_cast<ComplexType>(element))
    return complex.getElementType();
  if (isa<FloatType>(element) && !isFloat8(element))
    return element;
  return IntegerType::get(element.getContext(), 8 * host::byteSize(element));
}

int64_t partCountOf(Type element) { return isa<ComplexType>(element) ? 2 : 1; }

int64_t alignmentOf(const Place &place) {
  return std::max(place.alignment, host::byteSize(partTypeOf(place.element)));
}

} // namespace

gpu::GPUFuncOp createKernel(gpu::GPUModuleOp kernels, Location location, StringRef name,
                            TypeRange arguments) {
  auto builder = ImplicitLocOpBuilder::atBlockEnd(location, kernels.getBody());
  auto function = builder.create<gpu::GPUFuncOp>(name, builder.getFunctionType(arguments, {}));
  function->setAttr(gpu::GPUDialect::getKernelFuncAttrName(), builder.getUnitAttr());
  builder.setInsertionPointToEnd(&function.front());
  builder.create<gpu::ReturnOp>();
  return function;
}

KernelBuilder::KernelBuilder(gpu::GPUFuncOp function)
    : ImplicitLocOpBuilder(function.getLoc(), function.getBody().front().getTerminator()),
      function(function) {}

Value KernelBuilder::zero(Type element) {
  Value part = create<arith::ConstantOp>(getZeroAttr(partTypeOf(element)));
  return fromParts(element, {part, part});
}

Value KernelBuilder::index(OpFoldResult number) { return host::toValue(*this, getLoc(), number); }

Value KernelBuilder::index(int64_t number) { return create<arith::ConstantIndexOp>(number); }

Value KernelBuilder::add(Value a, Value b) { return createOrFold<arith::AddIOp>(a, b); }

Value KernelBuilder::multiply(Value a, Value b) { return createOrFold<arith::MulIOp>(a, b); }

Value KernelBuilder::divide(Value a, Value b) { return createOrFold<arith::DivUIOp>(a, b); }

Value KernelBuilder::remainder(Value a, Value b) { return createOrFold<arith::RemUIOp>(a, b); }

Value KernelBuilder::divideUp(Value a, int64_t b) { return divide(add(a, index(b - 1)), index(b)); }

Value KernelBuilder::productOf(ValueRange factors) {
  Value product = index(1);
  for (Value factor : factors)
    product = multiply(product, factor);
  return product;
}

Value KernelBuilder::less(Value a, Value b) {
  return createOrFold<arith::CmpIOp>(arith::CmpIPredicate::ult, a, b);
}

Value KernelBuilder::equal(Value a, Value b) {
  return createOrFold<arith::CmpIOp>(arith::CmpIPredicate::eq, a, b);
}

Value KernelBuilder::both(Value a, Value b) {
  return a && b ? createOrFold<arith::AndIOp>(a, b) : a ? a : b;
}

Value KernelBuilder::within(Value number, Value count, int64_t step) {
  std::optional<int64_t> known = getConstantIntValue(count);
  return step == 1 || (known && *known % step == 0) ? Value() : less(number, count);
}

Values KernelBuilder::coordinates(Value number, ValueRange sizes) {
  Values point(sizes.size());
  for (size_t dim = sizes.size(); dim-- > 0;) {
    // With a size of 0 there is no such number, and this code does not run.
    if (dim == 0 || isZeroInteger(sizes[dim])) {
      point[dim] = number;
      continue;
    }
    point[dim] = remainder(number, sizes[dim]);
    number = divide(number, sizes[dim]);
  }
  return point;
}

Values KernelBuilder::when(Value condition, function_ref<Values()> body,
                           function_ref<Values()> otherwise) {
  if (!condition)
    return body();
  InsertionGuard guard(*this);
  auto branch = [this](function_ref<Values()> code) {
    // MLIR passes this very builder, placed within the new block.
    return [this, code](OpBuilder &, Location) { create<scf::YieldOp>(code()); };
  };
  return create<scf::IfOp>(condition, branch(body), branch(otherwise)).getResults();
}

void KernelBuilder::when(Value condition, function_ref<void()> body) {
  if (!condition)
    return body();
  auto branch = create<scf::IfOp>(condition, /*withElseRegion=*/false);
  InsertionGuard guard(*this);
  setInsertionPointToStart(branch.thenBlock());
  body();
}

Values KernelBuilder::loop(Value begin, Value end, Value step, ValueRange inits,
                           function_ref<Values(Value, ValueRange)> body) {
  auto inside = [&](OpBuilder &, Location, Value i, ValueRange carried) {
    create<scf::YieldOp>(body(i, carried));
  };
  return create<scf::ForOp>(begin, end, step, inits, inside).getResults();
}

Value KernelBuilder::thread() { return create<gpu::ThreadIdOp>(gpu::Dimension::x); }

Value KernelBuilder::forEachBlock(Value count, int64_t size, function_ref<void(Value)> body) {
  function.setKnownBlockSizeAttr(getDenseI32ArrayAttr({static_cast<int32_t>(size), 1, 1}));
  Value block = create<gpu::BlockIdOp>(gpu::Dimension::x);
  if (std::optional<int64_t> known = getConstantIntValue(count); known && *known <= kLargestGrid) {
    if (*known > 0) {
      function.setKnownGridSizeAttr(getDenseI32ArrayAttr({static_cast<int32_t>(*known), 1, 1}));
      body(block);
    }
    return count;
  }
  blocksRepeat = true;
  Value grid = createOrFold<arith::MinUIOp>(count, index(kLargestGrid));
  loop(block, count, create<gpu::GridDimOp>(gpu::Dimension::x), {}, [&](Value each, ValueRange) {
    body(each);
    return Values();
  });
  return grid;
}

void KernelBuilder::barrier() { create<gpu::BarrierOp>(); }

Values KernelBuilder::toParts(Value element) {
  Type type = element.getType(), part = partTypeOf(type);
  if (isa<ComplexType>(type))
    return {create<complex::ReOp>(element), create<complex::ImOp>(element)};
  if (type.isIndex())
    return {create<arith::IndexCastOp>(part, element)};
  if (type == part)
    return {element};
  if (isFloat8(type))
    return {create<arith::BitcastOp>(part, element)};
  if (!type.isSignlessInteger()) {
    Type signless = getIntegerType(type.getIntOrFloatBitWidth());
    return toParts(create<UnrealizedConversionCastOp>(signless, element).getResult(0));
  }
  return {create<arith::ExtUIOp>(part, element)};
}

Value KernelBuilder::fromParts(Type element, ValueRange parts) {
  if (isa<ComplexType>(element))
    return create<complex::CreateOp>(element, parts[0], parts[1]);
  if (element.isIndex())
    return create<arith::IndexCastOp>(element, parts[0]);
  if (element == parts[0].getType())
    return parts[0];
  if (isFloat8(element))
    return create<arith::BitcastOp>(element, parts[0]);
  if (!element.isSignlessInteger()) {
    Value signless = fromParts(getIntegerType(element.getIntOrFloatBitWidth()), parts);
    return create<UnrealizedConversionCastOp>(element, signless).getResult(0);
  }
  return create<arith::TruncIOp>(element, parts[0]);
}

Value KernelBuilder::shuffle(Value value, int64_t distance) {
  auto shuffleWord = [&](Value word) {
    return create<gpu::ShuffleOp>(word, distance, kWarpSize, gpu::ShuffleMode::XOR).getResult(0);
  };
  Values parts = toParts(value);
  for (Value &part : parts) {
    Type type = part.getType();
    unsigned bits = type.getIntOrFloatBitWidth();
    Value raw = createOrFold<arith::BitcastOp>(getIntegerType(bits), part);
    if (bits < 32) {
      raw = create<arith::TruncIOp>(raw.getType(),
                                    shuffleWord(create<arith::ExtUIOp>(getI32Type(), raw)));
    } else if (bits == 32) {
      raw = shuffleWord(raw);
    } else {
      Value shift = create<arith::ConstantOp>(getI64IntegerAttr(32));
      auto half = [&](Value low) -> Value {
        return create<arith::ExtUIOp>(getI64Type(),
                                      shuffleWord(create<arith::TruncIOp>(getI32Type(), low)));
      };
      Value low = half(raw), high = half(create<arith::ShRUIOp>(raw, shift));
      raw = create<arith::OrIOp>(low, create<arith::ShLIOp>(high, shift));
    }
    part = createOrFold<arith::BitcastOp>(type, raw);
  }
  return fromParts(value.getType(), parts);
}

Value KernelBuilder::sharedArray(Type element, int64_t count) {
  std::string name = (function.getName() + "_shared_" + Twine(sharedArrays++)).str();
  auto type = LLVM::LLVMArrayType::get(partTypeOf(element), count * partCountOf(element));
  auto global = OpBuilder(function).create<LLVM::GlobalOp>(
      getLoc(), type, /*isConstant=*/false, LLVM::Linkage::Internal, name, Attribute(),
      /*alignment=*/16, kSharedSpace);
  return create<LLVM::AddressOfOp>(global);
}

Value KernelBuilder::addressOf(const Place &place) {
  // With this, LLVM joins the lookups of neighbouring elements into one load.
  if (auto argument = dyn_cast<BlockArgument>(place.base);
      argument && argument.getOwner()->getParentOp() == function &&
      place.alignment == kWidestAccess)
    function.setArgAttr(argument.getArgNumber(), LLVM::LLVMDialect::getAlignAttrName(),
                        getI64IntegerAttr(kWidestAccess));
  Value parts = multiply(place.offset, index(partCountOf(place.element)));
  return create<LLVM::GEPOp>(place.base.getType(), partTypeOf(place.element), place.base,
                             ValueRange(create<arith::IndexCastOp>(getI64Type(), parts)));
}

Values KernelBuilder::load(const Place &place, int64_t count) {
  int64_t perElement = partCountOf(place.element), total = count * perElement;
  Type type = partTypeOf(place.element);
  auto loaded = create<LLVM::LoadOp>(total > 1 ? VectorType::get(total, type) : type,
                                     addressOf(place), alignmentOf(place));

  Values parts, elements;
  for (int64_t i = 0; i < total; ++i)
    parts.push_back(total == 1 ? Value(loaded)
                               : create<LLVM::ExtractElementOp>(
                                     loaded, create<arith::ConstantOp>(getI32IntegerAttr(i))));
  for (int64_t i = 0; i < total; i += perElement)
    elements.push_back(fromParts(place.element, ArrayRef(parts).slice(i, perElement)));
  return elements;
}

void KernelBuilder::store(const Place &place, ValueRange elements) {
  Values parts;
  for (Value element : elements)
    parts.append(toParts(element));
  Value stored = parts.front();
  if (parts.size() > 1) {
    stored = create<LLVM::PoisonOp>(VectorType::get(parts.size(), stored.getType()));
    for (auto [i, part] : llvm::enumerate(parts))
      stored = create<LLVM::InsertElementOp>(stored, part,
                                             create<arith::ConstantOp>(getI32IntegerAttr(i)));
  }
  create<LLVM::StoreOp>(stored, addressOf(place), alignmentOf(place));
}

} // namespace mlir::strew::cuda
