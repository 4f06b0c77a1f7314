// The mesh, and the ops that place or rearrange whole tensors.

#include "dialect/Dialect.h"
#include "dialect/Late.h"
#include "dialect/Limits.h"
#include "dialect/Verifiers.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringSet.h"

#include <cstdint>
#include <string>

using namespace mlir;
using namespace mlir::strew;

ParseResult mlir::strew::parseMeshAxes(OpAsmParser &parser, ArrayAttr &names,
                                       DenseI64ArrayAttr &sizes) {
  SmallVector<Attribute> parsedNames;
  SmallVector<int64_t> parsedSizes;
  auto parseAxis = [&]() -> ParseResult {
    std::string name;
    if (parser.parseKeywordOrString(&name) || parser.parseEqual() ||
        parser.parseInteger(parsedSizes.emplace_back()))
      return failure();
    parsedNames.push_back(parser.getBuilder().getStringAttr(name));
    return success();
  };
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, parseAxis))
    return failure();
  names = parser.getBuilder().getArrayAttr(parsedNames);
  sizes = parser.getBuilder().getDenseI64ArrayAttr(parsedSizes);
  return success();
}

void mlir::strew::printMeshAxes(OpAsmPrinter &printer, Operation *, ArrayAttr names,
                                DenseI64ArrayAttr sizes) {
  printer << "[";
  llvm::interleaveComma(llvm::seq(names.size()), printer, [&](size_t axis) {
    printer.printKeywordOrString(cast<StringAttr>(names[axis]));
    printer << " = " << sizes[axis];
  });
  printer << "]";
}

void MeshOp::build(OpBuilder &builder, OperationState &state, StringRef name, const Mesh &mesh) {
  SmallVector<StringRef> names(mesh.names.begin(), mesh.names.end());
  build(builder, state, name, builder.getStrArrayAttr(names), mesh.sizes);
}

Mesh MeshOp::getMesh() {
  Mesh mesh;
  for (StringRef name : getAxisNames().getAsValueRange<StringAttr>())
    mesh.names.push_back(name.str());
  mesh.sizes = getAxisSizes().vec();
  return mesh;
}

LogicalResult MeshOp::verify() {
  if (getAxisNames().size() != getAxisSizes().size())
    return emitOpError("needs one size for each axis");
  if (getAxisSizes().size() > kMaxMeshAxes)
    return emitOpError() << "has more than " << kMaxMeshAxes << " axes";
  llvm::StringSet<> seen;
  int64_t ranks = 1;
  for (auto [name, size] :
       llvm::zip(getAxisNames().getAsValueRange<StringAttr>(), getAxisSizes())) {
    if (name.empty() || name.contains(':'))
      return emitOpError() << "axis name '" << name << "' must not be empty or hold a colon";
    if (!seen.insert(name).second)
      return emitOpError() << "has two axes named '" << name << "'";
    if (size < 1)
      return emitOpError() << "axis '" << name << "' must have a size of at least 1";
    if (size > kMaxMeshRanks / ranks)
      return emitOpError() << "has more than " << kMaxMeshRanks << " ranks";
    ranks *= size;
  }
  return success();
}

OpFoldResult RedistributeOp::fold(FoldAdaptor) {
  auto earlier = getInput().getDefiningOp<RedistributeOp>();
  auto isOpen = [](PlacementAttr p) { return p.getKind() == PlacementKind::Open; };
  // The second of two with open placements may choose otherwise than the first.
  if (earlier && earlier.getSharding() == getSharding() &&
      llvm::none_of(getSharding().getPlacements(), [&](PlacementAttr p) {
        return isOpen(p) || llvm::any_of(p.getParts(), isOpen);
      }))
    return getInput();
  return {};
}

LogicalResult StrideOrderOp::verify() {
  return verifyStrideOrder(getOrder(), getType().getRank(), [&] { return emitOpError(); });
}

OpFoldResult StrideOrderOp::fold(FoldAdaptor) {
  auto earlier = getInput().getDefiningOp<StrideOrderOp>();
  if (earlier && earlier.getOrder() == getOrder())
    return getInput();
  return {};
}

LogicalResult BarrierOp::verify() {
  if (getInputs().empty())
    return emitOpError("needs at least one operand");
  if (!getPause())
    return success();
  auto function = dyn_cast<func::FuncOp>((*this)->getParentOp());
  auto isPassed = [](OpOperand *early, Value own) {
    return early->get() == own && own.hasOneUse();
  };
  if (!function || !function->hasAttr(kPartitionedAttr) || !function.front().mightHaveTerminator())
    return emitOpError("can pause only in the body of a local program");
  SmallVector<OpOperand *> early = getEarlyResults(function);
  if (!std::ranges::equal(early, llvm::to_vector_of<Value>(getResults()), isPassed))
    return emitOpError("pauses, so it must give just the function's results that are not late");
  return success();
}

static SmallVector<int64_t> staticSizes(RankedTensorType type) {
  return llvm::filter_to_vector(type.getShape(), ShapedType::isStatic);
}

LogicalResult ViewOp::verify() {
  if (failed(verifyTensorLimits(*this)))
    return failure();
  RankedTensorType from = getInput().getType();
  RankedTensorType to = getType();
  int64_t before = ShapedType::getNumElements(staticSizes(from));
  int64_t after = ShapedType::getNumElements(staticSizes(to));
  size_t dynamic = to.getNumDynamicDims();
  bool keepsSizes = getSizes().empty() && dynamic > 1;
  if (!getSizes().empty() && getSizes().size() != dynamic)
    return emitOpError() << "needs one size for each of the result's " << dynamic
                         << " dynamic dimensions";
  if (keepsSizes && from.getNumDynamicDims() != dynamic)
    return emitOpError("needs 'sizes', since the result has several dynamic dimensions that are "
                       "not the input's");
  if (getSizes().empty() && dynamic == 1 && after == 0)
    return emitOpError("needs 'sizes', since an empty result's dynamic size cannot be inferred");

  auto divides = [](int64_t a, int64_t b) { return a == 0 ? b == 0 : b % a == 0; };
  bool fits = true;
  if (keepsSizes || (from.hasStaticShape() && to.hasStaticShape()))
    fits = before == after;
  else if (from.hasStaticShape())
    fits = divides(after, before);
  else if (to.hasStaticShape())
    fits = divides(before, after);
  if (!fits)
    return emitOpError() << "cannot view " << from << " as " << to
                         << ": the numbers of elements differ";
  return success();
}

OpFoldResult ViewOp::fold(FoldAdaptor adaptor) {
  bool typeSaysAll = getType().getNumDynamicDims() <= 1;
  if (getInput().getType() == getType() &&
      (getSizes().empty() || (typeSaysAll && !llvm::is_contained(getType().getShape(), 0))))
    return getInput();
  if (auto constant = dyn_cast_if_present<SplatElementsAttr>(adaptor.getInput()))
    if (getType().hasStaticShape())
      return constant.resizeSplat(getType());
  auto earlier = getInput().getDefiningOp<ViewOp>();
  if (!earlier || !(typeSaysAll || !getSizes().empty()))
    return {};
  if (typeSaysAll && earlier.getInput().getType() == getType() && getSizes().empty())
    return earlier.getInput();
  getInputMutable().assign(earlier.getInput());
  return getResult();
}

LogicalResult RepeatOp::verify() {
  RankedTensorType from = getInput().getType();
  int64_t added = getType().getRank() - from.getRank();
  if (from.getElementType() != getType().getElementType())
    return emitOpError("must keep the element type");
  if (added < 0)
    return emitOpError("cannot drop dimensions");
  for (auto [dim, size] : llvm::enumerate(getType().getShape())) {
    int64_t index = static_cast<int64_t>(dim) - added;
    int64_t given = index < 0 ? 1 : from.getDimSize(index);
    if (ShapedType::isDynamic(given) != ShapedType::isDynamic(size))
      return emitOpError() << "dimension " << dim
                           << " must be dynamic in both the input and the result, or in neither";
    if (given != size && (given == 0 || size % given != 0))
      return emitOpError() << "size " << size << " of dimension " << dim
                           << " is not a multiple of the input's " << given;
  }
  return success();
}

OpFoldResult RepeatOp::fold(FoldAdaptor adaptor) {
  if (getInput().getType() == getType())
    return getInput();
  if (auto constant = dyn_cast_if_present<SplatElementsAttr>(adaptor.getInput()))
    return constant.resizeSplat(getType());
  return {};
}

static LogicalResult verifyComplexView(Operation *op, RankedTensorType complex,
                                       RankedTensorType real) {
  auto element = dyn_cast<ComplexType>(complex.getElementType());
  if (!element)
    return op->emitOpError() << "needs complex elements in " << complex;
  SmallVector<int64_t> shape(complex.getShape());
  shape.push_back(2);
  auto expected = RankedTensorType::get(shape, element.getElementType());
  if (real != expected)
    return op->emitOpError() << "the parts of " << complex << " are a " << expected << ", not a "
                             << real;
  return success();
}

LogicalResult ViewAsRealOp::verify() {
  return verifyComplexView(*this, getInput().getType(), getType());
}

LogicalResult ViewAsComplexOp::verify() {
  return verifyComplexView(*this, getType(), getInput().getType());
}

OpFoldResult ViewAsRealOp::fold(FoldAdaptor) {
  auto inverse = getInput().getDefiningOp<ViewAsComplexOp>();
  return inverse ? OpFoldResult(inverse.getInput()) : nullptr;
}

OpFoldResult ViewAsComplexOp::fold(FoldAdaptor) {
  auto inverse = getInput().getDefiningOp<ViewAsRealOp>();
  return inverse ? OpFoldResult(inverse.getInput()) : nullptr;
}

static bool isSkippedByCat(Value input) {
  return cast<RankedTensorType>(input.getType()).getShape() == ArrayRef<int64_t>{0};
}

SmallVector<Value> CatOp::getJoinedInputs() {
  SmallVector<Value> inputs = getInputs();
  llvm::erase_if(inputs, isSkippedByCat);
  return inputs;
}

LogicalResult CatOp::verify() {
  if (failed(verifyTensorLimits(*this)))
    return failure();
  RankedTensorType result = getType();
  if (getInputs().empty())
    return emitOpError("needs at least one operand");
  if (getJoinedInputs().empty())
    return isSkippedByCat(getResult())
               ? success()
               : emitOpError("of skipped operands alone must give a tensor of rank 1 and size 0");
  int64_t joined = getJoinedDim();
  if (joined < 0 || joined >= result.getRank())
    return emitOpError() << "dim " << getDim() << " is out of range for a tensor of rank "
                         << result.getRank();
  int64_t total = 0;
  SmallVector<int64_t> common(result.getShape());
  for (auto [index, input] : llvm::enumerate(getInputs())) {
    if (isSkippedByCat(input))
      continue;
    auto type = cast<RankedTensorType>(input.getType());
    if (type.getRank() != result.getRank() || type.getElementType() != result.getElementType())
      return emitOpError() << "operand " << index << " must have the result's rank and elements";
    for (int64_t dim : llvm::seq(result.getRank())) {
      if (dim == joined || type.isDynamicDim(dim))
        continue;
      if (ShapedType::isStatic(common[dim]) && common[dim] != type.getDimSize(dim))
        return emitOpError() << "operand " << index << " has size " << type.getDimSize(dim)
                             << " in dimension " << dim << ", not " << common[dim];
      common[dim] = type.getDimSize(dim);
    }
    bool known = ShapedType::isStatic(total) && !type.isDynamicDim(joined);
    total = known ? total + type.getDimSize(joined) : ShapedType::kDynamic;
  }
  if (failed(verifyCompatibleDims({total, result.getDimSize(joined)})))
    return emitOpError() << "the operands add up to " << total << " in dimension " << joined
                         << ", not to " << result.getDimSize(joined);
  return success();
}

OpFoldResult CatOp::fold(FoldAdaptor) {
  SmallVector<Value> inputs = getJoinedInputs();
  llvm::erase_if(inputs, [&](Value input) {
    return cast<RankedTensorType>(input.getType()).getDimSize(getJoinedDim()) == 0;
  });
  if (inputs.size() == 1 && inputs.front().getType() == getType())
    return inputs.front();
  return {};
}
