// The local form of a call to a function without a body.

#include "dialect/Elements.h"
#include "dialect/ExtensionOps.h"
#include "transforms/partition/LocalOp.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/STLExtras.h"

namespace mlir::strew {

SmallVector<Value> localizeCall(LocalBuilder &builder, const LocalOp &local) {
  auto call = cast<func::CallOp>(local.op);
  // The kernel's interface has only tensors, whose sizes are known before it runs. Another call
  // has no rule or sizes to divide by, and stays for a back end that can make it.
  if (local.rule.tensors.size() != call.getNumOperands() + call.getNumResults() ||
      llvm::any_of(local.sizes,
                   [](const Sizes &sizes) { return llvm::is_contained(sizes, OpFoldResult()); }))
    return call.getResults();
  SmallVector<Type> wholes;
  SmallVector<Type> pieces;
  SmallVector<Attribute> shardings;
  SmallVector<Value> dynamicSizes;
  for (auto [tensor, sharding, sizes] :
       llvm::zip(local.rule.tensors, local.strategy.shardings, local.sizes)) {
    wholes.push_back(tensor.type);
    pieces.push_back(builder.localType(tensor.type, sharding));
    shardings.push_back(builder.toAttr(sharding));
    for (auto [declared, size] : llvm::zip(tensor.type.getShape(), sizes))
      if (ShapedType::isDynamic(declared))
        dynamicSizes.push_back(builder.at(size).materialize());
  }
  auto external =
      builder.create<ExternalOp>(builder.loc, ArrayRef(pieces).drop_front(local.rule.operandCount),
                                 call.getCalleeAttr().getAttr(), call.getOperands(), dynamicSizes,
                                 builder.getTypeArrayAttr(wholes), builder.getArrayAttr(shardings));
  inheritAttributes(call, external);
  call.erase();
  return external.getResults();
}

} // namespace mlir::strew
