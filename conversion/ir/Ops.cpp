#include "conversion/ir/Ops.h"

#include "dialect/Elements.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Interfaces/ViewLikeInterface.h"
#include "llvm/ADT/TypeSwitch.h"

#include "conversion/ir/Dialect.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "conversion/ir/Types.cpp.inc"

#define GET_OP_CLASSES
#include "conversion/ir/Ops.cpp.inc"

namespace mlir::strew::host {

using Effects = SmallVectorImpl<MemoryEffects::EffectInstance>;

void HostDialect::initialize() {
  addTypes<ViewType>();
  addOperations<
#define GET_OP_LIST
#include "conversion/ir/Ops.cpp.inc"
      >();
}

Type pointerType(MLIRContext *context) { return LLVM::LLVMPointerType::get(context); }

bool isPointer(Type type) { return isa<LLVM::LLVMPointerType>(type); }

int64_t byteSize(Type element) { return getElementBytes(element); }

static SmallVector<OpFoldResult> mixed(ArrayRef<int64_t> numbers, ValueRange values,
                                       MLIRContext *context) {
  SmallVector<OpFoldResult> list;
  auto next = values.begin();
  for (int64_t number : numbers)
    list.push_back(ShapedType::isDynamic(number) ? getAsOpFoldResult(*next++)
                                                 : getAsIndexOpFoldResult(context, number));
  return list;
}

View View::of(Value view) {
  auto op = view.getDefiningOp<ViewOp>();
  MLIRContext *context = op.getContext();
  return {op.getBase(), op.getType().getElementType(),
          mixed(op.getStaticOffset(), op.getDynamicOffset(), context).front(),
          mixed(op.getStaticSizes(), op.getDynamicSizes(), context),
          mixed(op.getStaticStrides(), op.getDynamicStrides(), context)};
}

Value View::create(OpBuilder &builder, Location location) const {
  auto [staticOffset, dynamicOffset] = decomposeMixedValues({offset});
  auto [staticSizes, dynamicSizes] = decomposeMixedValues(sizes);
  auto [staticStrides, dynamicStrides] = decomposeMixedValues(strides);
  return builder.create<ViewOp>(location, builder.getType<ViewType>(element), base, dynamicOffset,
                                dynamicSizes, dynamicStrides, staticOffset, staticSizes,
                                staticStrides);
}

Value rootOf(Value viewOrPointer) {
  while (isa_and_nonnull<ViewOp, AdvanceOp>(viewOrPointer.getDefiningOp()))
    viewOrPointer = viewOrPointer.getDefiningOp()->getOperand(0);
  return viewOrPointer;
}

bool loadsFrom(Operation *root, Value viewOrPointer) {
  auto find = [buffer = rootOf(viewOrPointer)](LoadOp load) {
    return rootOf(load.getView()) == buffer ? WalkResult::interrupt() : WalkResult::advance();
  };
  return root->walk(find).wasInterrupted();
}

LogicalResult ViewOp::verify() {
  if (getStaticOffset().size() != 1 || getStaticSizes().size() != getStaticStrides().size())
    return emitOpError("needs one offset, and a stride for each size");
  return success();
}

static Type elementOf(Value view) { return cast<ViewType>(view.getType()).getElementType(); }

static SmallVector<Type> bodyArgumentTypes(StageOp stage) {
  SmallVector<Type> types(stage.getLoopCount(), IndexType::get(stage.getContext()));
  llvm::append_range(types, llvm::map_range(stage.getInputs(), elementOf));
  if (stage.getReductions())
    llvm::append_range(types, llvm::map_range(stage.getOutputs(), elementOf));
  return types;
}

StageOp createKernel(OpBuilder &builder, Location location, ValueRange inputs, ValueRange outputs,
                     ValueRange inits, int64_t reductions) {
  auto kernel = builder.create<KernelOp>(location, 0);
  OpBuilder inside = OpBuilder::atBlockEnd(&kernel.getBodyRegion().emplaceBlock());
  auto stage = inside.create<StageOp>(location, inputs, outputs, inits, reductions);
  Block &body = stage.getBodyRegion().emplaceBlock();
  for (Type type : bodyArgumentTypes(stage))
    body.addArgument(type, location);
  return stage;
}

SmallVector<OpFoldResult> StageOp::getLoopSizes() { return View::of(getOutputs().front()).sizes; }

bool StageOp::scatters() {
  return llvm::any_of(getOutputs(), [&](Value output) {
    View view = View::of(output);
    return !llvm::all_of(ArrayRef(view.strides).take_back(getReductions()), isZeroInteger);
  });
}

static bool isWiderFloat(Type wide, Type narrow) {
  return (isa<FloatType>(wide) ? isa<FloatType>(narrow)
                               : isa<ComplexType>(wide) && isa<ComplexType>(narrow)) &&
         byteSize(wide) > byteSize(narrow);
}

LogicalResult StageOp::verify() {
  auto isView = [](Value value) { return value.getDefiningOp<ViewOp>(); };
  if (getOutputs().empty() || !llvm::all_of(getInputs(), isView) ||
      !llvm::all_of(getOutputs(), isView))
    return emitOpError("needs an output, and a strew_host.view for each input and output");
  if (getReductions() > getLoopCount())
    return emitOpError("has more reductions than loops");
  SmallVector<Type> wanted = bodyArgumentTypes(*this);
  auto fits = [&](BlockArgument argument, Type type) {
    return argument.getType() == type || (llvm::is_contained(getAccumulators(), argument) &&
                                          !scatters() && isWiderFloat(argument.getType(), type));
  };
  if (getBody()->getNumArguments() != wanted.size() ||
      !llvm::equal(getBody()->getArguments(), wanted, fits))
    return emitOpError("needs body arguments for its loops, inputs and accumulators");
  auto yield = getBody()->empty() ? YieldOp() : dyn_cast<YieldOp>(getBody()->back());
  if (!yield ||
      (getReductions()
           ? !llvm::equal(yield->getOperandTypes(), ValueRange(getAccumulators()).getTypes())
           : !llvm::equal(yield->getOperandTypes(), llvm::map_range(getOutputs(), elementOf))))
    return emitOpError("must yield an element of each output");
  return success();
}

void StageOp::getEffects(Effects &effects) {
  for (OpOperand &input : getInputsMutable())
    effects.emplace_back(MemoryEffects::Read::get(), &input);
  for (OpOperand &output : getOutputsMutable()) {
    if (getReductions() && getInits().empty())
      effects.emplace_back(MemoryEffects::Read::get(), &output);
    effects.emplace_back(MemoryEffects::Write::get(), &output);
  }
  getBody()->walk([&](LoadOp load) {
    effects.emplace_back(MemoryEffects::Read::get(), &load.getViewMutable());
  });
}

void ProductOp::getEffects(Effects &effects) {
  effects.emplace_back(MemoryEffects::Read::get(), &getLhsMutable());
  effects.emplace_back(MemoryEffects::Read::get(), &getRhsMutable());
  if (getAccumulates())
    effects.emplace_back(MemoryEffects::Read::get(), &getTargetMutable());
  effects.emplace_back(MemoryEffects::Write::get(), &getTargetMutable());
}

LogicalResult OfferOp::verify() {
  if (!llvm::all_of((*this)->getUsers(), llvm::IsaPred<scf::IfOp>))
    return emitOpError("can only be the condition of an scf.if");
  return success();
}

Value allocate(OpBuilder &builder, Location location, Type element, ArrayRef<OpFoldResult> sizes) {
  OpFoldResult bytes = multiply(builder, location, productOf(builder, location, sizes),
                                builder.getIndexAttr(byteSize(element)));
  return builder.create<AllocOp>(location, toValue(builder, location, bytes));
}

Value toValue(OpBuilder &builder, Location location, OpFoldResult index) {
  return getValueOrCreateConstantIndexOp(builder, location, index);
}

OpFoldResult add(OpBuilder &builder, Location location, OpFoldResult a, OpFoldResult b) {
  std::optional<int64_t> left = getConstantIntValue(a), right = getConstantIntValue(b);
  if (left && right)
    return builder.getIndexAttr(*left + *right);
  if (left == 0 || right == 0)
    return left == 0 ? b : a;
  Value x = toValue(builder, location, a), y = toValue(builder, location, b);
  return builder.create<arith::AddIOp>(location, x, y).getResult();
}

OpFoldResult multiply(OpBuilder &builder, Location location, OpFoldResult a, OpFoldResult b) {
  std::optional<int64_t> left = getConstantIntValue(a), right = getConstantIntValue(b);
  if (left && right)
    return builder.getIndexAttr(*left * *right);
  if (left == 0 || right == 0)
    return builder.getIndexAttr(0);
  if (left == 1 || right == 1)
    return left == 1 ? b : a;
  Value x = toValue(builder, location, a), y = toValue(builder, location, b);
  return builder.create<arith::MulIOp>(location, x, y).getResult();
}

OpFoldResult productOf(OpBuilder &builder, Location location, ArrayRef<OpFoldResult> factors) {
  OpFoldResult product = builder.getIndexAttr(1);
  for (OpFoldResult factor : factors)
    product = multiply(builder, location, product, factor);
  return product;
}

} // namespace mlir::strew::host
