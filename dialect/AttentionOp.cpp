#include "dialect/AttentionOp.h"

#include "dialect/Limits.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"

#include <algorithm>
#include <cstdint>

#define GET_OP_CLASSES
#include "dialect/AttentionOp.cpp.inc"

namespace mlir::strew {

void registerAttentionOps(Dialect &dialect) {
  RegisteredOperationName::insert<AttentionOp>(dialect);
  RegisteredOperationName::insert<AttentionGradOp>(dialect);
  RegisteredOperationName::insert<ScoreOp>(dialect);
}

ParseResult ScoreOp::parse(OpAsmParser &parser, OperationState &result) {
  SmallVector<OpAsmParser::UnresolvedOperand> operands(1);
  Type type;
  return failure(parser.parseOperand(operands.front()) ||
                 (succeeded(parser.parseOptionalKeyword("times")) &&
                  parser.parseOperand(operands.emplace_back())) ||
                 parser.parseOptionalAttrDict(result.attributes) || parser.parseColonType(type) ||
                 parser.resolveOperands(operands, type, result.operands));
}

void ScoreOp::print(OpAsmPrinter &printer) {
  printer << ' ' << getScore();
  if (getFactor())
    printer << " times " << getFactor();
  printer.printOptionalAttrDict((*this)->getAttrs());
  printer << " : " << getScore().getType();
}

static Type scoreTypeFor(Type element) {
  return element.isF64() ? element : Float32Type::get(element.getContext());
}

void AttentionOp::build(OpBuilder &builder, OperationState &state, Value query, Value key,
                        Value value, double scale, ValueRange inputs, ArrayRef<AffineMap> inputMaps,
                        function_ref<Value(Value, ValueRange)> changeScore) {
  auto type = cast<RankedTensorType>(query.getType());
  Type score = scoreTypeFor(type.getElementType());
  SmallVector<int64_t> shape(type.getShape());
  shape.back() = cast<RankedTensorType>(value.getType()).getShape().back();
  build(builder, state, type.clone(shape), type.clone(type.getShape().drop_back(), score), query,
        key, value, inputs, builder.getF64FloatAttr(scale),
        builder.getAffineMapArrayAttr(inputMaps));
  OpBuilder::InsertionGuard guard(builder);
  Block *body = builder.createBlock(state.regions.front().get(), {}, score, state.location);
  for (Value input : inputs)
    body->addArgument(getElementTypeOrSelf(input), state.location);
  Value given = body->getArgument(0);
  builder.create<ScoreOp>(
      state.location, changeScore ? changeScore(given, body->getArguments().drop_front()) : given);
}

void AttentionGradOp::build(OpBuilder &builder, OperationState &state, AttentionOp forward,
                            Value output, Value logSumExp, Value outputGrad,
                            size_t inputGradCount) {
  build(builder, state, forward.getQuery().getType(), forward.getKey().getType(),
        forward.getValue().getType(), forward.getInputs().take_front(inputGradCount).getTypes(),
        forward.getQuery(), forward.getKey(), forward.getValue(), output, logSumExp, outputGrad,
        forward.getInputs(), forward.getScaleAttr(), forward.getInputMaps());
  IRMapping mapping;
  forward.getScoreRegion().cloneInto(state.regions.front().get(), mapping);
}

MutableOperandRange AnyAttentionOp::getInputsMutable() {
  return isGradient() ? cast<AttentionGradOp>(getOperation()).getInputsMutable()
                      : cast<AttentionOp>(getOperation()).getInputsMutable();
}

SmallVector<AffineMap> AnyAttentionOp::getInputMaps() {
  ArrayAttr maps = isGradient() ? cast<AttentionGradOp>(getOperation()).getInputMaps()
                                : cast<AttentionOp>(getOperation()).getInputMaps();
  return llvm::to_vector(maps.getAsValueRange<AffineMapAttr>());
}

void AnyAttentionOp::setInputMaps(ArrayRef<AffineMap> maps) {
  (*this)->setAttr("input_maps", Builder(getContext()).getAffineMapArrayAttr(maps));
}

double AnyAttentionOp::getScale() {
  return (*this)->getAttrOfType<FloatAttr>("scale").getValueAsDouble();
}

FloatType AnyAttentionOp::getScoreType() {
  return cast<FloatType>(scoreTypeFor(getQuery().getType().getElementType()));
}

SmallVector<AffineMap> AnyAttentionOp::getIndexingMaps() {
  unsigned loops = getLoopCount(), features = loops, valueFeatures = loops + 1;
  auto map = [&](unsigned leading, ArrayRef<unsigned> others) {
    auto dims = llvm::to_vector(llvm::seq(leading));
    llvm::append_range(dims, others);
    return AffineMap::getMultiDimMapWithTargets(loops + 2, dims, getContext());
  };
  SmallVector<AffineMap> operands{map(getKeyLoop(), features),
                                  map(getBatchRank(), {getKeyLoop(), features}),
                                  map(getBatchRank(), {getKeyLoop(), valueFeatures})};
  for (AffineMap input : getInputMaps())
    operands.push_back(AffineMap::get(loops + 2, 0, input.getResults(), getContext()));
  AffineMap output = map(getKeyLoop(), valueFeatures), rows = map(getKeyLoop(), {});
  SmallVector<AffineMap> maps = operands;
  if (isGradient()) {
    maps.insert(maps.begin() + 3, {output, rows, output});
    llvm::append_range(maps, ArrayRef(operands).take_front((*this)->getNumResults()));
  } else {
    maps.append({output, rows});
  }
  return maps;
}

SmallVector<OpFoldResult> AnyAttentionOp::createLoopSizes(OpBuilder &builder) {
  auto sizes = llvm::map_to_vector(llvm::seq(getKeyLoop()), [&](unsigned loop) {
    return tensor::getMixedSize(builder, getLoc(), getQuery(), loop);
  });
  sizes.push_back(tensor::getMixedSize(builder, getLoc(), getKey(), getBatchRank()));
  return sizes;
}

SmallVector<AffineMap> AttentionOp::getIndexingMaps() {
  return AnyAttentionOp(getOperation()).getIndexingMaps();
}

SmallVector<AffineMap> AttentionGradOp::getIndexingMaps() {
  return AnyAttentionOp(getOperation()).getIndexingMaps();
}

SmallVector<OpFoldResult> AttentionOp::createLoopSizes(OpBuilder &builder) {
  return AnyAttentionOp(getOperation()).createLoopSizes(builder);
}

SmallVector<OpFoldResult> AttentionGradOp::createLoopSizes(OpBuilder &builder) {
  return AnyAttentionOp(getOperation()).createLoopSizes(builder);
}

DenseSet<Value> findDependents(ValueRange arguments) {
  DenseSet<Value> dependents(arguments.begin(), arguments.end());
  for (Operation &step : *arguments.front().getParentBlock())
    step.walk([&](Operation *inner) {
      if (llvm::any_of(inner->getOperands(), [&](Value each) { return dependents.contains(each); }))
        dependents.insert_range(step.getResults());
    });
  return dependents;
}

Operation *findStepWithoutSlope(ValueRange arguments) {
  DenseSet<Value> dependents = findDependents(arguments);
  for (Operation &step : *arguments.front().getParentBlock())
    if (llvm::any_of(step.getResults(),
                     [&](Value each) {
                       return isa<FloatType>(each.getType()) && dependents.contains(each);
                     }) &&
        !isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::DivFOp, arith::NegFOp,
             arith::SelectOp, arith::ExtFOp, arith::TruncFOp, math::TanhOp, math::ExpOp,
             math::LogOp>(step))
      return &step;
  return nullptr;
}

static LogicalResult verifyAttentionShapes(AnyAttentionOp op) {
  int64_t keyRank = op.getKey().getType().getRank();
  if (keyRank < 2 || op.getQuery().getType().getRank() < keyRank)
    return op.emitOpError("needs keys of rank 2 or more, and queries of no lower rank");
  if (op.getInputMaps().size() != op.getInputs().size())
    return op.emitOpError() << "needs a map for each of its " << op.getInputs().size() << " inputs";
  for (AffineMap map : op.getInputMaps())
    if (map.getNumDims() != op.getLoopCount() || map.getNumSymbols() > 0 ||
        !map.isProjectedPermutation(/*allowZeroInResults=*/true))
      return op.emitOpError() << "needs maps from its " << op.getLoopCount()
                              << " loops to distinct ones of them or to 0, not "
                              << AffineMapAttr::get(map);

  SmallVector<Type> types(op->getOperandTypes());
  llvm::append_range(types, op->getResultTypes());
  SmallVector<int64_t> sizes(op.getLoopCount() + 2, ShapedType::kDynamic);
  for (auto [type, map] : llvm::zip_equal(types, op.getIndexingMaps())) {
    ArrayRef<int64_t> shape = cast<RankedTensorType>(type).getShape();
    if (shape.size() != map.getNumResults())
      return op.emitOpError() << "needs a tensor of rank " << map.getNumResults() << ", not "
                              << type;
    for (auto [dim, size, expr] : llvm::enumerate(shape, map.getResults())) {
      auto loop = dyn_cast<AffineDimExpr>(expr);
      int64_t due = loop ? sizes[loop.getPosition()] : 1;
      if (loop ? failed(verifyCompatibleDims({due, size})) : size != due)
        return op.emitOpError() << "needs size " << due << " for dimension " << dim << " of "
                                << type;
      if (loop)
        sizes[loop.getPosition()] = std::max(due, size);
    }
  }
  return success();
}

static LogicalResult verifyAttention(AnyAttentionOp op, Type ofLogSumExp) {
  if (failed(verifyTensorLimits(op)) || failed(verifyAttentionShapes(op)))
    return failure();
  Type score = op.getScoreType();
  if (ofLogSumExp != score)
    return op.emitOpError() << "has log-sum-exps of " << score << ", not " << ofLogSumExp;
  SmallVector<Type> arguments{score};
  for (Value input : op.getInputs())
    arguments.push_back(getElementTypeOrSelf(input));
  if (!llvm::equal(op.getBody()->getArgumentTypes(), arguments))
    return op.emitOpError() << "needs a region with the arguments (" << arguments << ")";
  auto last = dyn_cast<ScoreOp>(op.getBody()->back());
  if (!last || last.getScore().getType() != score)
    return op.emitOpError() << "needs a region that ends in a strew.score of " << score;
  if (last.getFactor() && findDependents(op.getDifferentiated()).contains(last.getFactor()))
    return last.emitOpError(
        "has a factor that depends on the score, or on an input with a gradient");
  WalkResult scalars = op.getBody()->walk([](Operation *step) {
    if (isMemoryEffectFree(step) &&
        llvm::none_of(step->getOperandTypes(), llvm::IsaPred<ShapedType>) &&
        llvm::none_of(step->getResultTypes(), llvm::IsaPred<ShapedType>))
      return WalkResult::advance();
    return WalkResult(
        step->emitOpError("cannot be in a strew.attention, whose region only computes on scalars"));
  });
  return failure(scalars.wasInterrupted());
}

LogicalResult AttentionOp::verifyRegions() {
  return verifyAttention(AnyAttentionOp(getOperation()), getScoreType());
}

LogicalResult AttentionGradOp::verifyRegions() {
  if (getInputGrads().size() > getInputs().size())
    return emitOpError("gives more gradients than it has inputs");
  for (auto [input, grad] : llvm::zip(getInputs(), getInputGrads()))
    if (getElementTypeOrSelf(input) != getElementTypeOrSelf(grad))
      return emitOpError() << "cannot give " << grad.getType() << " as the gradient of "
                           << input.getType();
  AnyAttentionOp op(getOperation());
  if (failed(verifyAttention(op, getScoreType())))
    return failure();
  Operation *step = findStepWithoutSlope(op.getDifferentiated());
  return step ? step->emitOpError("cannot be differentiated by a strew.attention_grad") : success();
}

} // namespace mlir::strew
