#include "transforms/import/Scalars.h"

#include "dialect/Dialect.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"

namespace mlir::strew {

static bool isScalarTensor(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && tensor.getRank() == 0;
}

Type toSignless(Type type) {
  auto integer = dyn_cast<IntegerType>(getElementTypeOrSelf(type));
  if (!integer)
    return type;
  Type signless = IntegerType::get(type.getContext(), integer.getWidth());
  return isa<ShapedType>(type) ? cast<ShapedType>(type).clone(signless) : signless;
}

static Value castSign(OpBuilder &builder, Location loc, Value tensor, Type type) {
  return tensor.getType() == type ? tensor : builder.create<tensor::BitcastOp>(loc, type, tensor);
}

SmallVector<Value> castToSignless(OpBuilder &builder, Location loc, ValueRange tensors) {
  return llvm::map_to_vector(tensors, [&](Value tensor) {
    return castSign(builder, loc, tensor, toSignless(tensor.getType()));
  });
}

void replaceCastingSigns(RewriterBase &rewriter, Operation *op, ValueRange signless) {
  SmallVector<Value> results;
  for (auto [value, type] : llvm::zip(signless, op->getResultTypes()))
    results.push_back(castSign(rewriter, op->getLoc(), value, type));
  rewriter.replaceOp(op, results);
}

static bool changesSignOnly(Operation &op) {
  return isa<tensor::BitcastOp>(op) &&
         toSignless(op.getOperand(0).getType()) == toSignless(op.getResult(0).getType());
}

LogicalResult scalarize(OpBuilder &builder, Block &block, IRMapping &scalars) {
  auto scalarOf = [&](Value value) -> Value {
    if (scalars.contains(value) || !isScalarTensor(value.getType()))
      return scalars.lookupOrDefault(value);
    return builder.create<tensor::ExtractOp>(value.getLoc(), value, ValueRange());
  };
  for (Operation &op : block.without_terminator()) {
    auto structured = dyn_cast<linalg::LinalgOp>(op);
    auto constant = dyn_cast<arith::ConstantOp>(op);
    auto elements = constant ? dyn_cast<DenseElementsAttr>(constant.getValue()) : nullptr;
    if (structured && structured.getNumLoops() == 0 && structured.hasPureTensorSemantics()) {
      Block &body = *structured.getBlock();
      for (auto [argument, operand] : llvm::zip(body.getArguments(), op.getOperands()))
        if (!argument.use_empty())
          scalars.map(argument, scalarOf(operand));
      if (failed(scalarize(builder, body, scalars)))
        return failure();
      for (auto [result, yielded] : llvm::zip(op.getResults(), body.back().getOperands()))
        scalars.map(result, scalarOf(yielded));
    } else if (isa<tensor::ExtractOp>(op) && op.getNumOperands() == 1) {
      scalars.map(op.getResult(0), scalarOf(op.getOperand(0)));
    } else if ((isa<tensor::FromElementsOp, RedistributeOp>(op) || changesSignOnly(op)) &&
               isScalarTensor(op.getResult(0).getType())) {
      scalars.map(op.getResult(0), scalarOf(op.getOperand(0)));
    } else if (elements && isScalarTensor(elements.getType()) &&
               elements.getElementType().isSignlessIntOrFloat()) {
      scalars.map(constant.getResult(),
                  builder.create<arith::ConstantOp>(
                      op.getLoc(), cast<TypedAttr>(elements.getSplatValue<Attribute>())));
    } else if (isa<tensor::EmptyOp>(op)) {
      builder.clone(op, scalars);
      if (isScalarTensor(op.getResult(0).getType()))
        scalars.map(op.getResult(0),
                    builder.create<tensor::ExtractOp>(op.getLoc(), scalars.lookup(op.getResult(0)),
                                                      ValueRange()));
    } else if (llvm::none_of(op.getOperandTypes(), llvm::IsaPred<ShapedType>) &&
               llvm::none_of(op.getResultTypes(), llvm::IsaPred<ShapedType>)) {
      builder.clone(op, scalars);
    } else {
      return op.emitOpError("cannot be imported within a region that is on single elements");
    }
  }
  for (Value result : block.back().getOperands())
    scalars.map(result, scalarOf(result));
  return success();
}

} // namespace mlir::strew
