#include "capi/Constants.h"

#include "dialect/Dialect.h"
#include "dialect/Late.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Verifier.h"
#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVectorExtras.h"

#include <cstddef>
#include <cstdint>
#include <utility>

namespace mlir::strew {

/// Null if the bytes are not those of such a tensor.
static DenseElementsAttr readElements(RankedTensorType type, ArrayRef<char> bytes) {
  if (!type.hasStaticShape() || !isa<IntegerType, FloatType, ComplexType>(type.getElementType()))
    return nullptr;
  // MLIR packs these into bits.
  if (type.getElementType().isInteger(1))
    return std::cmp_equal(bytes.size(), type.getNumElements())
               ? DenseElementsAttr::get(
                     type, llvm::map_to_vector(bytes, [](char byte) { return byte != 0; }))
               : nullptr;
  bool isSplat = false;
  if (!DenseElementsAttr::isValidRawBuffer(type, bytes, isSplat) ||
      (isSplat && type.getNumElements() != 1))
    return nullptr;
  return DenseElementsAttr::getFromRawBuffer(type, bytes);
}

static LogicalResult replaceByConstant(BlockArgument argument, ArrayRef<char> bytes) {
  auto builder = OpBuilder::atBlockBegin(argument.getOwner());
  Location loc = argument.getLoc();
  auto type = dyn_cast<RankedTensorType>(argument.getType());
  // arith has no integers with a sign.
  if (type && isa<IntegerType>(type.getElementType()))
    type = type.clone(builder.getIntegerType(type.getElementTypeBitWidth()));
  DenseElementsAttr elements = type ? readElements(type, bytes) : nullptr;
  if (!elements)
    return emitError(loc) << "a constant of " << bytes.size() << " bytes cannot be a "
                          << argument.getType();
  Value value = builder.create<arith::ConstantOp>(loc, elements);
  if (type != argument.getType())
    value = builder.create<tensor::BitcastOp>(loc, argument.getType(), value);
  argument.replaceAllUsesWith(value);
  return success();
}

LogicalResult fixArguments(func::FuncOp entry, ArrayRef<strew_constant> constants) {
  if (constants.empty())
    return success();
  if (entry->hasAttr(kPartitionedAttr))
    return emitError(entry.getLoc(), "the arguments of a local program cannot become constants");
  llvm::BitVector fixed(entry.getNumArguments());
  for (const auto &[index, data, size] : constants) {
    if (index < 0 || index >= entry.getNumArguments() || fixed.test(index) || (size && !data))
      return emitError(entry.getLoc()) << "argument " << index << " cannot take this constant";
    if (failed(
            replaceByConstant(entry.getArgument(index), {static_cast<const char *>(data), size})))
      return failure();
    fixed.set(index);
  }
  for (unsigned result : llvm::seq(entry.getNumResults())) {
    for (StringRef name : {kAliasAttr, kGradientOfAttr}) {
      auto twin = entry.getResultAttrOfType<IntegerAttr>(result, name);
      if (!twin)
        continue;
      int64_t old = twin.getInt();
      if (fixed.test(old))
        return emitError(entry.getArgument(old).getLoc())
               << "a result is " << (name == kAliasAttr ? "written over" : "the gradient of")
               << " this constant";
      auto before = llvm::count_if(fixed.set_bits(), [&](unsigned index) { return index < old; });
      entry.setResultAttr(result, name, IntegerAttr::get(twin.getType(), old - before));
    }
  }
  return success(succeeded(entry.eraseArguments(fixed)) && succeeded(verify(entry->getParentOp())));
}

} // namespace mlir::strew
