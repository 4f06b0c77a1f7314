#include "transforms/normalize/LoopIndices.h"

#include "dialect/Wording.h"
#include "dialect/rules/Sizes.h"
#include "dialect/rules/Tensors.h"
#include "transforms/normalize/Assertions.h"
#include "transforms/normalize/IntegerRanges.h"

#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallBitVector.h"
#include "llvm/Support/FormatVariadic.h"

#include <cstdint>
#include <optional>
#include <utility>

namespace mlir::strew {

using Predicate = Asserter::Predicate;

/// Whether `index` only rises or only falls along each loop.
static bool isMonotonic(AffineExpr index, unsigned loops) {
  llvm::SmallBitVector seen(loops);
  bool holds = true;
  index.walk([&](AffineExpr term) {
    holds &= term.getKind() != AffineExprKind::Mod;
    if (auto loop = dyn_cast<AffineDimExpr>(term)) {
      holds &= !seen[loop.getPosition()];
      seen.set(loop.getPosition());
    }
  });
  return holds;
}

namespace {

class LoopChecker {
public:
  explicit LoopChecker(linalg::LinalgOp op) : op(op), b(op), loops(op.getNumLoops()) {}

  /// Null if `index` is no sum of loops and of values that the loops do not change.
  AffineExpr toExpr(Value index, int steps = 8) {
    if (std::optional<int64_t> number = getConstantIntValue(index))
      return llvm::isInt<32>(*number) ? b.getAffineConstantExpr(*number) : nullptr;
    if (isOutside(index))
      return addSymbol(getValueOrCreateCastToIndexLike(b, b.getLoc(), b.getIndexType(), index));
    if (auto loop = index.getDefiningOp<linalg::IndexOp>())
      return b.getAffineDimExpr(loop.getDim());
    if (auto dim = index.getDefiningOp<tensor::DimOp>(); dim && dim.getConstantIndex())
      if (isOutside(dim.getSource()) && typeOf(dim.getSource()).getRank() > dim.getConstantIndex())
        return addSymbol(b.sizeOf(dim.getSource(), dim.getConstantIndex().value_or(0)));
    if (Value uncast = getUncastIndex(index))
      return toExpr(uncast, steps);
    Operation *step = index.getDefiningOp();
    if (steps == 0 || !isa_and_present<arith::AddIOp, arith::SubIOp, arith::MulIOp>(step))
      return nullptr;
    AffineExpr lhs = toExpr(step->getOperand(0), steps - 1);
    AffineExpr rhs = lhs ? toExpr(step->getOperand(1), steps - 1) : nullptr;
    if (!rhs)
      return nullptr;
    if (!isa<arith::MulIOp>(step))
      return isa<arith::AddIOp>(step) ? lhs + rhs : lhs - rhs;
    return isa<AffineConstantExpr>(lhs) || isa<AffineConstantExpr>(rhs) ? lhs * rhs : nullptr;
  }

  bool isOutside(Value value) { return !op->isAncestor(value.getParentRegion()->getParentOp()); }

  void check(AffineExpr index, Value tensor, int64_t dim, const Twine &message) {
    index = simplifyAffineExpr(index, loops, symbols.size());
    if (isKnownInRange(index, tensor, dim))
      return;
    SmallVector<Value> sizes;
    Value isEmpty = b.create<arith::ConstantIntOp>(b.getI1Type(), 0);
    for (unsigned loop : llvm::seq(loops)) {
      auto [operand, position] = operandAlong(loop);
      sizes.push_back(b.sizeOf(operand, position));
      isEmpty = b.either(isEmpty, b.compare(Predicate::eq, sizes.back(), b.index(0)));
    }
    Value size = b.sizeOf(tensor, dim);
    b.require(b.either(isEmpty, isMonotonic(index, loops) ? areEndsBelow(size, index, sizes)
                                                          : areAllBelow(size, index, sizes)),
              message);
  }

private:
  AffineExpr addSymbol(Value value) {
    symbols.push_back(value);
    return b.getAffineSymbolExpr(symbols.size() - 1);
  }

  std::pair<Value, unsigned> operandAlong(unsigned loop) {
    for (OpOperand &operand : op->getOpOperands())
      if (std::optional<unsigned> dim =
              op.getMatchingIndexingMap(&operand).getResultPosition(b.getAffineDimExpr(loop)))
        return {operand.get(), *dim};
    llvm_unreachable("the verifier finds an operand for each loop");
  }

  bool isKnownInRange(AffineExpr index, Value tensor, int64_t dim) {
    if (auto loop = dyn_cast<AffineDimExpr>(index)) {
      auto [operand, position] = operandAlong(loop.getPosition());
      if (haveSameSize(operand, position, tensor, dim))
        return true;
    }
    const SmallVector<std::optional<int64_t>> firsts(loops, 0);
    auto lasts = llvm::map_to_vector(op.getStaticLoopRanges(), [](int64_t size) {
      return ShapedType::isStatic(size) ? std::optional(size - 1) : std::nullopt;
    });
    auto bound = [&](bool isUpper) {
      return getBoundForAffineExpr(index, loops, 0, firsts, lasts, isUpper);
    };
    return symbols.empty() && bound(false).value_or(-1) >= 0 &&
           bound(true).value_or(INT64_MAX) < typeOf(tensor).getDimSize(dim);
  }

  Value isBelow(Value size, AffineExpr index, ValueRange point) {
    return b.compare(Predicate::ult, affine::expandAffineExpr(b, b.getLoc(), index, point, symbols),
                     size);
  }

  bool falls(AffineExpr index, unsigned loop) {
    constexpr int64_t kFar = int64_t{1} << 30;
    AffineMap map = AffineMap::get(
        loops, 0,
        index.replaceSymbols(SmallVector<AffineExpr>(symbols.size(), b.getAffineConstantExpr(0))));
    SmallVector<int64_t> point(map.getNumDims());
    const int64_t start = map.compose(point).front();
    point[loop] = kFar;
    return map.compose(point).front() < start;
  }

  Value areEndsBelow(Value size, AffineExpr index, ArrayRef<Value> sizes) {
    SmallVector<Value> least(loops, b.index(0));
    SmallVector<Value> greatest = least;
    for (unsigned loop : llvm::seq(loops))
      (falls(index, loop) ? least : greatest)[loop] =
          b.createOrFold<arith::SubIOp>(sizes[loop], b.index(1));
    Value first = isBelow(size, index, least);
    return b.both(first, isBelow(size, index, greatest));
  }

  /// Tries each value of the loops that `index` depends on.
  Value areAllBelow(Value size, AffineExpr index, ArrayRef<Value> sizes) {
    SmallVector<Value> ends(loops, b.index(1));
    for (unsigned loop : llvm::seq(loops))
      if (index.isFunctionOfDim(loop))
        ends[loop] = sizes[loop];
    const SmallVector<Value> zeros(loops, b.index(0));
    const SmallVector<Value> ones(loops, b.index(1));
    Value yes = b.create<arith::ConstantIntOp>(b.getI1Type(), 1);
    auto body = [&](OpBuilder &, Location, ValueRange point, ValueRange soFar) -> scf::ValueVector {
      return {b.both(soFar.front(), isBelow(size, index, point))};
    };
    return scf::buildLoopNest(b, b.getLoc(), zeros, ends, ones, yes, body).results.front();
  }

  linalg::LinalgOp op;
  Asserter b;
  unsigned loops;
  SmallVector<Value> symbols;
};

} // namespace

void assertMapsInRange(linalg::LinalgOp op) {
  for (auto [operand, map] : llvm::zip(op->getOpOperands(), op.getIndexingMapsArray()))
    for (auto [dim, index] : llvm::enumerate(map.getResults()))
      if (!isa<AffineDimExpr>(index) && op.hasPureTensorSemantics())
        LoopChecker(op).check(
            index, operand.get(), static_cast<int64_t>(dim),
            llvm::formatv("the sizes of the operands of {0} do not agree: an index is out of range "
                          "for dimension {1} of operand {2}",
                          nameOp(op), dim, operand.getOperandNumber()));
}

static bool assertCounterInRange(scf::ForOp loop, tensor::ExtractOp op, int64_t dim,
                                 StringRef message) {
  Value table = op.getTensor();
  if (op.getIndices()[dim] != loop.getInductionVar() || !isOneInteger(loop.getStep()) ||
      (typeOf(table).isDynamicDim(dim) && !loop.isDefinedOutsideOfLoop(table)))
    return false;
  Asserter b(loop);
  Value startFits = b.compare(Predicate::sge, loop.getLowerBound(), b.index(0));
  Value fits =
      b.both(startFits, b.compare(Predicate::sle, loop.getUpperBound(), b.sizeOf(table, dim)));
  b.require(b.either(fits, b.compare(Predicate::sge, loop.getLowerBound(), loop.getUpperBound())),
            message);
  return true;
}

bool assertEndsInRange(tensor::ExtractOp op, int64_t dim, StringRef message) {
  // A GPU goes on after a failed assertion within a linalg op.
  if (auto loop = dyn_cast<scf::ForOp>(op->getParentOp()))
    return !op->getParentOfType<linalg::LinalgOp>() && assertCounterInRange(loop, op, dim, message);
  auto parent = dyn_cast<linalg::LinalgOp>(op->getParentOp());
  if (!parent || !parent.hasPureTensorSemantics())
    return false;
  LoopChecker checker(parent);
  AffineExpr index =
      checker.isOutside(op.getTensor()) ? checker.toExpr(op.getIndices()[dim]) : nullptr;
  if (index)
    checker.check(index, op.getTensor(), dim, message);
  return static_cast<bool>(index);
}

} // namespace mlir::strew
