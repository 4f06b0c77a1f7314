#include "transforms/import/Scalars.h"

#include "dialect/Dialect.h"
#include "transforms/import/Foreign.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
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

LogicalResult replaceIfTypesFit(RewriterBase &rewriter, Operation *op, ValueRange signless) {
  if (signless.empty())
    return failure();
  if (!llvm::equal(signless.getTypes(), llvm::map_range(op->getResultTypes(), toSignless)))
    return reportMalformed(op);
  replaceCastingSigns(rewriter, op, signless);
  return success();
}

static bool changesSignOnly(Operation &op) {
  return isa<tensor::BitcastOp>(op) &&
         toSignless(op.getOperand(0).getType()) == toSignless(op.getResult(0).getType());
}

Attribute getConstantScalar(Value tensor) {
  auto copies = [](Operation *op) {
    auto loops = dyn_cast<linalg::LinalgOp>(op);
    return loops && loops.getNumLoops() == 0 && loops.getNumDpsInputs() == 1 &&
           op->getNumResults() == 1 &&
           loops.getBlock()->back().getOperand(0) == loops.getBlock()->getArgument(0);
  };
  for (Operation *op = tensor.getDefiningOp(); op && (changesSignOnly(*op) || copies(op));
       op = tensor.getDefiningOp())
    tensor = op->getOperand(0);
  Attribute constant;
  if (!matchPattern(tensor, m_Constant(&constant)))
    return nullptr;
  if (auto splat = dyn_cast<SplatElementsAttr>(constant))
    return splat.getSplatValue<Attribute>();
  return isa<ShapedType>(tensor.getType()) ? nullptr : constant;
}

Value readScalar(OpBuilder &builder, Location loc, Value tensor) {
  if (auto constant = dyn_cast_if_present<TypedAttr>(getConstantScalar(tensor));
      constant && constant.getType().isSignlessIntOrFloat())
    return builder.create<arith::ConstantOp>(loc, constant);
  return builder.create<tensor::ExtractOp>(loc, castToSignless(builder, loc, tensor).front(),
                                           ValueRange());
}

/// The body of the function that `op` calls, unless that is too deep to copy.
static Block *findScalarCallee(Operation &op, int depth) {
  constexpr int kMostDepth = 8;
  auto call = dyn_cast<func::CallOp>(op);
  auto callee = call && depth < kMostDepth
                    ? SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(call, call.getCalleeAttr())
                    : nullptr;
  return callee && callee.getBody().hasOneBlock() ? &callee.front() : nullptr;
}

static LogicalResult copyAsScalars(OpBuilder &builder, Block &block, IRMapping &scalars,
                                   int depth) {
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
      if (failed(copyAsScalars(builder, body, scalars, depth)))
        return failure();
      for (auto [result, yielded] : llvm::zip(op.getResults(), body.back().getOperands()))
        scalars.map(result, scalarOf(yielded));
    } else if (Block *callee = findScalarCallee(op, depth)) {
      IRMapping inner;
      inner.map(callee->getArguments(), llvm::map_to_vector(op.getOperands(), scalarOf));
      if (failed(copyAsScalars(builder, *callee, inner, depth + 1)))
        return failure();
      for (auto [result, returned] : llvm::zip(op.getResults(), callee->back().getOperands()))
        scalars.map(result, inner.lookup(returned));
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

LogicalResult scalarize(OpBuilder &builder, Block &block, IRMapping &scalars) {
  return copyAsScalars(builder, block, scalars, 0);
}

SmallVector<Value> applyRegion(OpBuilder &builder, Region &region, ValueRange arguments) {
  IRMapping scalars;
  scalars.map(region.getArguments(), arguments);
  if (failed(scalarize(builder, region.front(), scalars)))
    return {};
  return llvm::map_to_vector(region.front().back().getOperands(),
                             [&](Value result) { return scalars.lookup(result); });
}

Operation *traceResult(Region &region, Block &scalars) {
  for (BlockArgument argument : region.getArguments())
    scalars.addArgument(toSignless(getElementTypeOrSelf(argument)), argument.getLoc());
  OpBuilder builder(region.getContext());
  builder.setInsertionPointToEnd(&scalars);
  SmallVector<Value> results = applyRegion(builder, region, scalars.getArguments());
  return results.empty() ? nullptr : results.front().getDefiningOp();
}

} // namespace mlir::strew
