#include "conversion/ir/Signature.h"

#include "dialect/Elements.h"
#include "dialect/Late.h"
#include "dialect/LocalProgram.h"

#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::strew {

namespace abi = ::strew::abi;

abi::ElementType toElementType(Type type) {
  using Kind = abi::ElementType::Kind;
  if (auto complex = dyn_cast<ComplexType>(type))
    return {Kind::Complex, 2 * toElementType(complex.getElementType()).bits};
  if (type.isIndex())
    return abi::kIndex;
  if (isFloat8(type))
    return isa<Float8E5M2Type>(type) ? abi::kF8E5M2 : abi::kF8E4M3FN;
  auto bits = static_cast<int>(type.getIntOrFloatBitWidth());
  if (isa<IntegerType>(type))
    return {type.isUnsignedInteger() ? Kind::Unsigned : Kind::Integer, bits};
  return {type.isBF16() ? Kind::BFloat : Kind::Float, bits};
}

static FailureOr<abi::Tensor> describe(Type local, DictionaryAttr attributes, const Mesh &mesh,
                                       abi::Target target) {
  abi::Tensor tensor;
  if (auto name = attributes.getAs<StringAttr>(host::kNameAttr))
    tensor.name = name.str();
  Type element = getElementTypeOrSelf(local);
  tensor.type = tensor.localType = toElementType(element);
  auto complex = dyn_cast<ComplexType>(element);
  tensor.alignment = host::byteSize(complex ? complex.getElementType() : element);
  if (!isa<TensorType>(local)) {
    tensor.onHost = target == abi::Target::Cuda;
    return tensor;
  }
  // Kernels access 16 bytes at a time.
  if (target == abi::Target::Cuda)
    tensor.alignment = 16;
  auto globalType = attributes.getAs<TypeAttr>(kGlobalTypeAttr);
  auto sharding = attributes.getAs<ShardingAttr>(kShardingAttr);
  if (!globalType || !sharding)
    return failure();
  auto global = cast<ShapedType>(globalType.getValue());
  tensor.type = toElementType(global.getElementType());
  tensor.shape = global.getShape();
  tensor.sharding = sharding.resolve(mesh, global.getShape());
  if (auto order = attributes.getAs<DenseI64ArrayAttr>(kStrideOrderAttr))
    tensor.strideOrder = order.asArrayRef();
  if (auto alias = attributes.getAs<IntegerAttr>(kAliasAttr))
    tensor.alias = alias.getInt();
  tensor.isLate = attributes.contains(kLateAttr);
  return tensor;
}

static bool isOnlyMultiplied(Value memory) {
  return llvm::all_of(memory.getUses(), [](OpOperand &use) {
    Operation *user = use.getOwner();
    if (isa<host::ViewOp>(user))
      return isOnlyMultiplied(user->getResult(0));
    return isa<host::ProductOp, host::FusedProductOp>(user) && use.getOperandNumber() < 2 &&
           !user->getParentOfType<host::ParallelOp>();
  });
}

FailureOr<abi::Entry> describeEntry(host::EntryOp entry, abi::Target target) {
  Mesh mesh = getMesh(entry, entry.getMeshAttr());
  abi::Entry described{entry.getSymName().str(), {}, {}};
  auto describeAll = [&](TypeRange types, ArrayAttr attributes, std::vector<abi::Tensor> &tensors) {
    for (auto [type, dictionary] :
         llvm::zip_equal(types, attributes.getAsRange<DictionaryAttr>())) {
      if (dictionary.contains(kSizeOfAttr))
        continue;
      FailureOr<abi::Tensor> tensor = describe(type, dictionary, mesh, target);
      if (failed(tensor))
        return false;
      tensors.push_back(std::move(*tensor));
    }
    return true;
  };
  FunctionType type = entry.getSignature();
  if (!describeAll(type.getInputs(), entry.getArgumentAttrs(), described.arguments) ||
      !describeAll(type.getResults(), entry.getResultAttrs(), described.results))
    return emitError(entry.getLoc()) << "each tensor in the signature of a local program needs "
                                     << kGlobalTypeAttr << " and " << kShardingAttr;
  DenseMap<int64_t, bool> factors;
  entry.walk([&](host::ArgumentOp op) {
    factors.try_emplace(op.getNumber(), true).first->second &= isOnlyMultiplied(op);
  });
  for (auto [number, argument] : llvm::enumerate(described.arguments))
    argument.isOnlyMultiplied = factors.lookup(number);
  for (abi::Tensor &result : described.results)
    if (result.alias >= 0)
      result.strideOrder = described.arguments[result.alias].strideOrder;
  return described;
}

FailureOr<StringRef> constantBytes(host::ConstantOp op, std::string &storage) {
  ElementsAttr value = op.getValue();
  int64_t width = host::byteSize(value.getElementType());
  size_t size = width * value.getNumElements();
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(value)) {
    AsmResourceBlob *blob = resource.getRawHandle().getBlob();
    if (!blob || blob->getData().size() != size)
      return emitError(op.getLoc())
             << "the resource '" << resource.getRawHandle().getKey() << "' should hold " << size
             << " bytes, but holds " << (blob ? blob->getData().size() : 0);
    return StringRef(blob->getData().data(), size);
  }
  auto dense = cast<DenseElementsAttr>(value);
  if (!isa<IntegerType>(dense.getElementType()) ||
      (!dense.isSplat() && dense.getElementType().isInteger(8 * width)))
    return StringRef(dense.getRawData().data(), size);
  for (const APInt &element : dense.getValues<APInt>()) {
    uint64_t bits = element.getZExtValue();
    storage.append(reinterpret_cast<const char *>(&bits), width);
  }
  return StringRef(storage);
}

} // namespace mlir::strew
