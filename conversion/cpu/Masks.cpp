#include "conversion/cpu/Masks.h"

#include "conversion/host/Sizes.h"
#include "conversion/ir/Strides.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::strew {

using host::StageOp;
using enum arith::CmpIPredicate;

static bool dependsOn(Value value, Value index, StageOp stage, int depth = 0) {
  constexpr int kDeepest = 6;
  if (value.getParentBlock() != stage.getBody())
    return false;
  if (auto argument = dyn_cast<BlockArgument>(value))
    return value == index || argument.getArgNumber() >= stage.getLoopCount();
  Operation *op = value.getDefiningOp();
  // Anything but a short chain of arithmetic counts as changing.
  if (depth > kDeepest ||
      !isa<arith::ConstantOp, arith::AddIOp, arith::MulIOp, arith::IndexCastOp, arith::TruncIOp>(
          op))
    return true;
  return llvm::any_of(op->getOperands(),
                      [&](Value operand) { return dependsOn(operand, index, stage, depth + 1); });
}

std::optional<Mask> findMask(StageOp stage) {
  constexpr int64_t kShortest = 64;
  if (stage.getLoopCount() == 0 || estimate(stage.getLoopSizes().back()) < kShortest)
    return std::nullopt;
  Value index = stage.getIndices().back();
  int64_t size = getConstantIntValue(stage.getLoopSizes().back()).value_or(INT64_MAX);
  auto isIndex = [&](Value value) {
    while (isa_and_nonnull<arith::IndexCastOp, arith::TruncIOp>(value.getDefiningOp())) {
      if (!value.getType().isIndex() &&
          !llvm::isIntN(value.getType().getIntOrFloatBitWidth(), size))
        return false;
      value = value.getDefiningOp()->getOperand(0);
    }
    return value == index;
  };
  for (arith::CmpIOp comparison : stage.getOps<arith::CmpIOp>()) {
    static const llvm::SmallDenseMap<arith::CmpIPredicate, arith::CmpIPredicate> kMirrored = {
        {slt, sgt}, {sgt, slt}, {sle, sge}, {sge, sle},
        {ult, ugt}, {ugt, ult}, {ule, uge}, {uge, ule}};
    auto mirrored = kMirrored.find(comparison.getPredicate());
    Type type = comparison.getLhs().getType();
    if (mirrored == kMirrored.end() || (!type.isIndex() && type.getIntOrFloatBitWidth() > 64))
      continue;
    if (isIndex(comparison.getLhs()) && !dependsOn(comparison.getRhs(), index, stage))
      return Mask{comparison, mirrored->first, comparison.getRhs()};
    if (isIndex(comparison.getRhs()) && !dependsOn(comparison.getLhs(), index, stage))
      return Mask{comparison, mirrored->second, comparison.getLhs()};
  }
  return std::nullopt;
}

bool Mask::holdsFirst() const { return llvm::is_contained({slt, sle, ult, ule}, predicate); }

Value Mask::turningPoint(ImplicitLocOpBuilder &builder, ValueRange indices, Value end) const {
  auto stage = cast<StageOp>(comparison->getParentOp());
  IRMapping mapping;
  mapping.map(stage.getIndices(), indices);
  auto isInBody = [&](Value value) { return value.getParentBlock() == stage.getBody(); };
  Value point = cloneTowards(bound, builder, mapping, isInBody);
  bool isSigned = llvm::is_contained({slt, sle, sgt, sge}, predicate);
  if (!point.getType().isIndex())
    point = isSigned ? Value(builder.create<arith::IndexCastOp>(end.getType(), point))
                     : builder.create<arith::IndexCastUIOp>(end.getType(), point);
  point = isSigned ? Value(builder.create<arith::MinSIOp>(point, end))
                   : builder.create<arith::MinUIOp>(point, end);
  if (llvm::is_contained({sle, sgt, ule, ugt}, predicate)) {
    Value next = builder.create<arith::AddIOp>(point, builder.create<arith::ConstantIndexOp>(1));
    point = builder.create<arith::MinSIOp>(next, end);
  }
  return builder.create<arith::MaxSIOp>(point, builder.create<arith::ConstantIndexOp>(0));
}

} // namespace mlir::strew
