#include "transforms/pipeline/LocalSizes.h"

#include "dialect/Dialect.h"
#include "dialect/LocalProgram.h"
#include "dialect/RankIndexing.h"
#include "dialect/rules/Rule.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"

namespace mlir::strew {

static OpFoldResult sizeOfPiece(OpBuilder &b, func::FuncOp function, const Sharding &sharding,
                                int dim, OpFoldResult whole) {
  const Mesh mesh = getMesh(function);
  return RankIndexing(b, function.getLoc(),
                      function->getAttrOfType<FlatSymbolRefAttr>(kPartitionedAttr), mesh)
      .localSize(sharding, dim, whole);
}

static OpFoldResult sizeOfArgument(BlockArgument argument, int dim) {
  auto function = cast<func::FuncOp>(argument.getOwner()->getParentOp());
  auto b = OpBuilder::atBlockBegin(argument.getOwner());
  const unsigned number = argument.getArgNumber();
  ArrayRef<int64_t> shape =
      cast<RankedTensorType>(
          function.getArgAttrOfType<TypeAttr>(number, kGlobalTypeAttr).getValue())
          .getShape();
  OpFoldResult whole = b.getIndexAttr(shape[dim]);
  for (BlockArgument size : function.getArguments())
    if (function.getArgAttr(size.getArgNumber(), kSizeOfAttr) ==
        b.getDenseI64ArrayAttr({number, dim}))
      whole = size;
  return sizeOfPiece(b, function,
                     function.getArgAttrOfType<ShardingAttr>(number, kShardingAttr)
                         .resolve(getMesh(function), shape),
                     dim, whole);
}

/// An operand's dimension that has the size of this one of a result.
static std::optional<std::pair<Value, int>> findEqualDim(OpResult result, int dim) {
  Operation *op = result.getOwner();
  if (isa<BarrierOp, tensor::CastOp, StrideOrderOp, tensor::ConcatOp>(op))
    return std::pair(op->getOperand(result.getResultNumber()), dim);
  if (auto styled = dyn_cast<DestinationStyleOpInterface>(op))
    return std::pair(styled.getTiedOpOperand(result)->get(), dim);
  const std::optional<Rule> rule = getRule(op);
  if (!rule)
    return std::nullopt;
  const DimRule &own = rule->tensors[rule->operandCount + result.getResultNumber()].dims[dim];
  for (auto [use, tensor] : llvm::zip(getTensorUses(op), rule->tensors))
    for (auto [other, follows] : llvm::enumerate(tensor.dims))
      if (own.factor != DimRule::kNone && own.kind == DimRule::Kind::Direct && follows == own)
        return std::pair(use->get(), static_cast<int>(other));
  return std::nullopt;
}

static OpFoldResult findSize(Value tensor, int dim) {
  while (true) {
    OpBuilder b(tensor.getContext());
    auto type = cast<RankedTensorType>(tensor.getType());
    if (!type.isDynamicDim(dim))
      return b.getIndexAttr(type.getDimSize(dim));
    Operation *op = tensor.getDefiningOp();
    if (!op)
      return sizeOfArgument(cast<BlockArgument>(tensor), dim);
    if (isa<tensor::EmptyOp, ViewOp>(op))
      return op->getOperands().take_back(type.getNumDynamicDims())[type.getDynamicDimIndex(dim)];
    if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op))
      return slice.getSizes()[type.getDynamicDimIndex(dim)];
    b.setInsertionPoint(op);
    if (auto joined = dyn_cast<tensor::ConcatOp>(op);
        joined && std::cmp_equal(joined.getDim(), dim)) {
      IndexValue sum(0);
      for (Value part : joined.getInputs()) {
        const OpFoldResult size = findSize(part, dim);
        if (!size)
          return nullptr;
        sum = sum + IndexValue(b, op->getLoc(), size);
      }
      return sum.get(b);
    }
    if (auto ragged = dyn_cast<RaggedAllToAllOp>(op))
      return dim == 0 ? ragged.getRows() : findSize(ragged.getInput(), dim);
    if (auto collective = dyn_cast<CollectiveOpInterface>(op)) {
      const Transfer transfer = getTransfer(collective);
      if (!transfer.windows.empty())
        return nullptr;
      const size_t dynamic = llvm::count(transfer.shape, ShapedType::kDynamic);
      return sizeOfPiece(
          b, op->getParentOfType<func::FuncOp>(), transfer.to, dim,
          getMixedValues(transfer.shape, collective.getSizes().take_front(dynamic), b)[dim]);
    }
    const std::optional<std::pair<Value, int>> equal = findEqualDim(cast<OpResult>(tensor), dim);
    if (!equal)
      return nullptr;
    std::tie(tensor, dim) = *equal;
  }
}

std::optional<SmallVector<OpFoldResult>> findLocalSizes(Value tensor) {
  auto type = dyn_cast<RankedTensorType>(tensor.getType());
  if (!type)
    return std::nullopt;
  SmallVector<OpFoldResult> sizes;
  for (int dim : llvm::seq<int>(type.getRank()))
    if (!sizes.emplace_back(findSize(tensor, dim)))
      return std::nullopt;
  return sizes;
}

} // namespace mlir::strew
