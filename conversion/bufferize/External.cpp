// Calls to the kernels that the caller binds.

#include "conversion/bufferize/Converter.h"
#include "dialect/LocalProgram.h"
#include "dialect/RankIndexing.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

namespace mlir::strew {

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

} // namespace mlir::strew
