#include "conversion/ir/Signature.h"
#include "conversion/library/Library.h"

#include "dialect/LocalProgram.h"
#include "dialect/Wording.h"
#include "layout/SourceNumbers.h"
#include "runtime/Abi.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

namespace mlir::strew {

namespace abi = ::strew::abi;
using host::View;

constexpr int64_t kWordBytes = 8;

/// The LLVM type that a scalar has in registers.
static Type llvmTypeOf(Type type) {
  MLIRContext *context = type.getContext();
  if (auto complex = dyn_cast<ComplexType>(type))
    return LLVM::LLVMStructType::getLiteral(context,
                                            {complex.getElementType(), complex.getElementType()});
  if (type.isIntOrIndex())
    return IntegerType::get(context, type.isIndex() ? 64 : type.getIntOrFloatBitWidth());
  return type;
}

static Type memoryTypeOf(Type type) {
  return isa<IntegerType>(type) ? IntegerType::get(type.getContext(), 8 * host::byteSize(type))
                                : llvmTypeOf(type);
}

static Value castTo(ImplicitLocOpBuilder &builder, Type type, Value value) {
  if (value.getType() == type)
    return value;
  return builder.create<UnrealizedConversionCastOp>(type, value).getResult(0);
}

static Value advance(ImplicitLocOpBuilder &builder, Value pointer, Type unit, LLVM::GEPArg count) {
  return builder.create<LLVM::GEPOp>(pointer.getType(), unit, pointer, count,
                                     LLVM::GEPNoWrapFlags::nusw);
}

Value addressOf(ImplicitLocOpBuilder &builder, const View &view, ValueRange indices) {
  Location location = builder.getLoc();
  // One step for each term, which lets LLVM hoist those of outer loops.
  Value address = view.base;
  auto step = [&](OpFoldResult elements) {
    if (!isZeroInteger(elements))
      address = advance(
          builder, address, memoryTypeOf(view.element),
          castTo(builder, builder.getI64Type(), host::toValue(builder, location, elements)));
  };
  step(view.offset);
  for (auto [index, stride] : llvm::zip(indices, view.strides))
    step(host::multiply(builder, location, index, stride));
  return address;
}

Value loadElement(ImplicitLocOpBuilder &builder, Type element, Value address) {
  Value value = builder.create<LLVM::LoadOp>(memoryTypeOf(element), address);
  if (value.getType() != llvmTypeOf(element))
    value = builder.create<LLVM::TruncOp>(llvmTypeOf(element), value);
  return castTo(builder, element, value);
}

void storeElement(ImplicitLocOpBuilder &builder, Value value, Value address) {
  Type stored = memoryTypeOf(value.getType());
  value = castTo(builder, llvmTypeOf(value.getType()), value);
  if (value.getType() != stored)
    value = builder.create<LLVM::ZExtOp>(stored, value);
  builder.create<LLVM::StoreOp>(value, address);
}

AbiBuilder::AbiBuilder(ModuleOp module)
    : ImplicitLocOpBuilder(module.getLoc(), module.getContext()), module(module) {}

static func::FuncOp enclosingFunction(OpBuilder &builder) {
  Operation *parent = builder.getBlock()->getParentOp();
  return isa<func::FuncOp>(parent) ? cast<func::FuncOp>(parent)
                                   : parent->getParentOfType<func::FuncOp>();
}

Value AbiBuilder::host() { return enclosingFunction(*this).getArgument(0); }

Value AbiBuilder::null() { return create<LLVM::ZeroOp>(host::pointerType(context)); }

Value AbiBuilder::word(int64_t number) { return create<LLVM::ConstantOp>(getI64Type(), number); }

Value AbiBuilder::word(OpFoldResult index) {
  std::optional<int64_t> number = getConstantIntValue(index);
  return number ? word(*number) : castTo(*this, getI64Type(), cast<Value>(index));
}

Value AbiBuilder::field(Value pointer, size_t offset) {
  return offset == 0 ? pointer : advance(*this, pointer, getI8Type(), static_cast<int32_t>(offset));
}

Value AbiBuilder::loadField(Value pointer, size_t offset, Type type) {
  return loadElement(*this, type, field(pointer, offset));
}

Value AbiBuilder::scratch(int64_t bytes) {
  func::FuncOp function = enclosingFunction(*this);
  Value &memory = scratchOf[function];
  if (!memory) {
    InsertionGuard guard(*this);
    setInsertionPointToStart(&function.front());
    memory = create<LLVM::AllocaOp>(host::pointerType(context), getI8Type(), word(int64_t{0}),
                                    /*alignment=*/2 * kWordBytes);
  }
  Value start = field(memory, scratchUsed);
  scratchUsed += llvm::alignTo(bytes, 2 * kWordBytes);
  auto size =
      memory.getDefiningOp<LLVM::AllocaOp>().getArraySize().getDefiningOp<LLVM::ConstantOp>();
  if (cast<IntegerAttr>(size.getValue()).getInt() < scratchUsed)
    size.setValueAttr(getI64IntegerAttr(scratchUsed));
  return start;
}

SmallVector<int64_t> AbiBuilder::wordOffsets(TypeRange types) {
  SmallVector<int64_t> offsets = {0};
  for (Type type : types)
    offsets.push_back(offsets.back() + (host::isPointer(type)
                                            ? kWordBytes
                                            : llvm::alignTo(host::byteSize(type), kWordBytes)));
  return offsets;
}

Value AbiBuilder::words(ValueRange values) {
  SmallVector<int64_t> offsets = wordOffsets(values.getTypes());
  Value memory = scratch(offsets.back());
  for (auto [value, offset] : llvm::zip(values, offsets))
    storeElement(*this, value, field(memory, offset));
  return memory;
}

StringAttr AbiBuilder::global(StringRef data, int64_t alignment) {
  StringAttr value = getStringAttr(data);
  LLVM::GlobalOp &global = globals[value];
  if (!global) {
    InsertionGuard guard(*this);
    setInsertionPointToEnd(module.getBody());
    global = create<LLVM::GlobalOp>(LLVM::LLVMArrayType::get(getI8Type(), data.size()),
                                    /*isConstant=*/true, LLVM::Linkage::Private,
                                    "strew.data." + std::to_string(globals.size()), value);
  }
  global.setAlignment(std::max<uint64_t>(global.getAlignment().value_or(1), alignment));
  return global.getSymNameAttr();
}

Value AbiBuilder::bytes(StringRef data, int64_t alignment) {
  return create<LLVM::AddressOfOp>(host::pointerType(context), global(data, alignment));
}

int64_t AbiBuilder::addBlob(StringRef data) {
  blobs.emplace_back(global(data, kDataAlignment), data.size());
  return std::ssize(blobs) - 1;
}

Value AbiBuilder::indexArray(ArrayRef<OpFoldResult> indices) {
  if (std::optional<SmallVector<int64_t>> numbers = getConstantIntValues(indices))
    return bytes({reinterpret_cast<const char *>(numbers->data()), numbers->size_in_bytes()},
                 kWordBytes);
  return words(llvm::map_to_vector(indices, [&](OpFoldResult index) { return word(index); }));
}

Value AbiBuilder::buffers(ValueRange views) {
  SmallVector<Value> fields;
  for (Value value : views) {
    View view = View::of(value);
    fields.append({addressOf(*this, view), indexArray(view.sizes), indexArray(view.strides)});
  }
  return words(fields);
}

Value AbiBuilder::functionPointer(StringAttr name, FunctionType type) {
  return castTo(*this, host::pointerType(context),
                create<func::ConstantOp>(type, FlatSymbolRefAttr::get(name)));
}

void AbiBuilder::callService(size_t offset, ValueRange arguments) {
  Type pointer = host::pointerType(context);
  Value services = loadField(host(), offsetof(abi::Host, services), pointer);
  SmallVector<Value> operands = {loadField(services, offset, pointer), host()};
  llvm::append_range(operands, arguments);
  auto type = LLVM::LLVMFunctionType::get(
      getI32Type(), llvm::to_vector(ValueRange(operands).drop_front().getTypes()));
  create<host::CheckOp>(create<LLVM::CallOp>(type, operands).getResult());
  scratchUsed = 0;
}

std::string assertionText(cf::AssertOp op) {
  std::string text = op.getMsg().str();
  if (std::string name = nameOp(op.getLoc()); !StringRef(text).contains(name))
    text = name + ": " + text;
  std::string place = describePlace(op.getLoc());
  return place.empty() ? text : place + ": " + text;
}

void AbiBuilder::callAssert(cf::AssertOp op) {
  auto branch = create<scf::IfOp>(op.getArg(), /*withElseRegion=*/true);
  InsertionGuard guard(*this);
  setInsertionPointToStart(branch.elseBlock());
  callService(offsetof(abi::Services, fail), bytes(assertionText(op) + '\0', 1));
}

template <typename Entry>
static int64_t indexIn(std::vector<Entry> &table, const Entry &entry) {
  auto found = llvm::find(table, entry);
  if (found != table.end())
    return found - table.begin();
  table.push_back(entry);
  return std::ssize(table) - 1;
}

abi::Product describeProduct(Operation *op) {
  abi::Product product;
  if (auto fused = dyn_cast<host::FusedProductOp>(op)) {
    product.hasBias = bool(fused.getBias());
    product.hasAddend = bool(fused.getAddend());
    product.hasFactor = bool(fused.getFactor());
    product.activation = llvm::StringSwitch<abi::Activation>(fused.getActivation().value_or(""))
                             .Case("relu", abi::Activation::Relu)
                             .Case("gelu", abi::Activation::Gelu)
                             .Case("silu", abi::Activation::Silu)
                             .Default(abi::Activation::None);
  } else {
    product.accumulates = cast<host::ProductOp>(op).getAccumulates();
  }
  ValueRange views = op->getOperands();
  View target = View::of(views[2]);
  product.lhs = toElementType(View::of(views[0]).element);
  product.rhs = toElementType(View::of(views[1]).element);
  product.result = toElementType(target.element);
  product.batchDimensions = std::ssize(target.sizes) - 2;
  return product;
}

void AbiBuilder::callProduct(Operation *op, bool allowsTf32) {
  abi::Product product = describeProduct(op);
  product.allowsTf32 = allowsTf32;
  ValueRange views = op->getOperands();
  callService(offsetof(abi::Services, product),
              {word(indexIn(descriptor.products, product)), buffers(views), word(int64_t{0})});
}

::strew::Transfer getTransfer(host::CollectiveOp op) {
  // The op of the local program, for a moment and unverified.
  OperationState state(op.getLoc(), ("strew." + op.getKind()).str());
  state.addOperands(op.getSources());
  state.addOperands(op.getSizes());
  state.addAttributes(op.getTransfer().getValue());
  Operation *original = OpBuilder(op).create(state);
  Transfer transfer = getTransfer(cast<CollectiveOpInterface>(original));
  original->erase();
  return transfer;
}

void AbiBuilder::callCollective(host::CollectiveOp op, int64_t stream) {
  abi::Collective collective{getTransfer(op),
                             toElementType(op.getTarget().getType().getElementType())};
  if (op.getKind() == "ragged_all_to_all") {
    const auto dimensions = std::ssize(View::of(op.getTarget()).sizes);
    callService(offsetof(abi::Services, raggedAllToAll),
                {word(indexIn(descriptor.collectives, collective)), word(dimensions),
                 buffers(op.getSources()), buffers(op.getTarget()), word(stream)});
    return;
  }
  // The sources' run-time sizes and origins follow the target's shape.
  ::strew::Shape numbers = collective.transfer.shape;
  numbers.resize(numbers.size() + countSourceNumbers(collective.transfer), ShapedType::kDynamic);
  Value shape =
      op.getSizes().empty() ? null() : indexArray(getMixedValues(numbers, op.getSizes(), *this));
  callService(offsetof(abi::Services, collective),
              {word(indexIn(descriptor.collectives, collective)), shape, buffers(op.getSources()),
               buffers(op.getTarget()), word(stream)});
}

StringAttr AbiBuilder::defineStruct(StringRef name, LLVM::Linkage linkage,
                                    function_ref<SmallVector<Value>()> buildFields) {
  InsertionGuard guard(*this);
  setInsertionPointToEnd(module.getBody());
  auto global =
      create<LLVM::GlobalOp>(getI8Type(), /*isConstant=*/true, linkage, name, Attribute());
  createBlock(&global.getInitializerRegion());
  SmallVector<Value> fields = buildFields();
  auto type =
      LLVM::LLVMStructType::getLiteral(context, llvm::to_vector(ValueRange(fields).getTypes()));
  global.setGlobalType(type);
  Value whole = create<LLVM::ZeroOp>(type);
  for (auto [position, value] : llvm::enumerate(fields))
    whole = create<LLVM::InsertValueOp>(whole, value, position);
  create<LLVM::ReturnOp>(whole);
  return global.getSymNameAttr();
}

void AbiBuilder::defineLibrary(ArrayRef<EntryFunctions> entries) {
  auto address = [&](StringAttr name) -> Value {
    return create<LLVM::AddressOfOp>(host::pointerType(context), name);
  };
  using Role = func::FuncOp EntryFunctions::*;
  auto defineTable = [&](StringRef name, ArrayRef<Role> roles) {
    return defineStruct(name, LLVM::Linkage::Private, [&] {
      SmallVector<Value> fields;
      for (const EntryFunctions &entry : entries) {
        for (Role role : roles) {
          func::FuncOp function = entry.*role;
          fields.push_back(
              function ? functionPointer(function.getSymNameAttr(), function.getFunctionType())
                       : null());
        }
      }
      return fields;
    });
  };
  StringAttr code =
      defineTable("strew.entries", {&EntryFunctions::run, &EntryFunctions::resultSizes,
                                    &EntryFunctions::workspaceSize});
  StringAttr preparations = defineTable("strew.preparations", &EntryFunctions::preparation);
  StringAttr resumptions = defineTable("strew.resumptions", &EntryFunctions::resumption);
  StringAttr blobTable = defineStruct("strew.blobs", LLVM::Linkage::Private, [&] {
    SmallVector<Value> fields;
    for (auto [name, size] : blobs)
      fields.append({address(name), word(size)});
    return fields;
  });
  std::string encoded = abi::encode(descriptor);
  defineStruct(abi::kLibrarySymbol, LLVM::Linkage::External, [&]() -> SmallVector<Value> {
    return {word(abi::kMagic),         word(abi::kVersion),   bytes(encoded),
            word(std::ssize(encoded)), address(code),         address(blobTable),
            word(std::ssize(blobs)),   address(preparations), address(resumptions)};
  });
}

void AbiBuilder::callExternal(host::ExternalOp op) {
  abi::Entry signature{op.getKernel().str(), {}, {}};
  for (auto [number, type, sharding] :
       llvm::enumerate(op.getGlobalTypes().getAsValueRange<TypeAttr>(),
                       op.getShardings().getAsRange<ShardingAttr>())) {
    auto whole = cast<ShapedType>(type);
    abi::Tensor &tensor =
        (number < op.getSources().size() ? signature.arguments : signature.results).emplace_back();
    tensor.type = tensor.localType = toElementType(whole.getElementType());
    tensor.shape = whole.getShape();
    tensor.sharding = sharding.resolve(descriptor.mesh, whole.getShape());
  }
  int64_t index = indexIn(descriptor.externals, signature);
  Value sizes = op.getSizes().empty() ? null() : indexArray(getAsOpFoldResult(op.getSizes()));
  callService(offsetof(abi::Services, external),
              {word(index), sizes, buffers(op->getOperands().drop_back(op.getSizes().size())),
               word(int64_t{0})});
}

} // namespace mlir::strew
