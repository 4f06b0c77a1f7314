// Calls to the kernels that the caller binds.

#include "conversion/common/Converter.h"
#include "conversion/common/Library.h"
#include "dialect/LocalProgram.h"
#include "dialect/RankIndexing.h"
#include "runtime/Abi.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

namespace mlir::strew {

namespace abi = ::strew::abi;

void Converter::convertExternal(strew::ExternalOp op) {
  SmallVector<Value> sources;
  for (Value input : op.getInputs()) {
    host::View source = densified(input, {});
    memory.reserve(source.base);
    sources.push_back(source.create(builder, op.getLoc()));
  }
  SmallVector<Value> sizes =
      llvm::map_to_vector(op.getSizes(), [&](Value size) { return memory.scalars.lookup(size); });
  ValueRange sizesLeft = sizes;
  SmallVector<Value> targets;
  for (auto [number, type, sharding] :
       llvm::enumerate(op.getGlobalTypes().getAsValueRange<TypeAttr>(),
                       op.getShardings().getAsRange<ShardingAttr>())) {
    auto whole = cast<ShapedType>(type);
    Indices shape = getMixedValues(whole.getShape(), sizesLeft, builder);
    sizesLeft = sizesLeft.drop_front(whole.getNumDynamicDims());
    if (number < sources.size())
      continue;
    Mesh mesh = getMesh(op, sharding.getMesh());
    RankIndexing indexing(builder, op.getLoc(), sharding.getMesh(), mesh);
    host::View target =
        memory.allocate(whole.getElementType(),
                        indexing.localShape(sharding.resolve(mesh, whole.getShape()), shape));
    targets.push_back(target.create(builder, op.getLoc()));
    define(op.getResult(number - sources.size()), target);
  }
  builder.create<host::ExternalOp>(op.getKernelAttr(), sources, targets, sizes, op.getGlobalTypes(),
                                   op.getShardings());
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
  int64_t index = llvm::find(descriptor.externals, signature) - descriptor.externals.begin();
  if (index == std::ssize(descriptor.externals))
    descriptor.externals.push_back(std::move(signature));
  Value sizes = op.getSizes().empty() ? null() : indexArray(getAsOpFoldResult(op.getSizes()));
  callService(offsetof(abi::Services, external),
              {word(index), sizes, buffers(op->getOperands().drop_back(op.getSizes().size())),
               word(int64_t{0})});
}

} // namespace mlir::strew
