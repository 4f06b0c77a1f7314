#include "dialect/analysis/Structure.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::strew {

using linalg::LinalgOp;

/// Whether `map` picks distinct loops, and otherwise 0 from dimensions of size 1, and so reaches
/// every element of `tensor`.
static bool coversOnce(AffineMap map, Value tensor) {
  llvm::SmallBitVector seen(map.getNumDims());
  for (auto [expr, size] :
       llvm::zip_equal(map.getResults(), cast<ShapedType>(tensor.getType()).getShape())) {
    auto dim = dyn_cast<AffineDimExpr>(expr);
    if (dim ? seen[dim.getPosition()] : !(expr == 0 && size == 1))
      return false;
    if (dim)
      seen.set(dim.getPosition());
  }
  return true;
}

static bool isUnit(int64_t size) { return size == 1; }

MutableArrayRef<OpOperand> outputsOf(LinalgOp op) {
  return op->getOpOperands().take_back(op.getBlock()->getTerminator()->getNumOperands());
}

bool isOutput(LinalgOp op, OpOperand &use) {
  return use.getOperandNumber() + outputsOf(op).size() >= op->getNumOperands();
}

llvm::SmallBitVector loopsIndexing(AffineMap map) {
  llvm::SmallBitVector loops(map.getNumDims());
  for (AffineExpr expr : map.getResults())
    if (auto dim = dyn_cast<AffineDimExpr>(expr))
      loops.set(dim.getPosition());
  return loops;
}

llvm::SmallBitVector unitLoops(LinalgOp op) {
  const SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  llvm::SmallBitVector seen(maps.front().getNumDims()), units = seen;
  for (auto [operand, map] : llvm::zip_equal(op->getOperandTypes(), maps))
    for (auto [position, expr] : llvm::enumerate(map.getResults()))
      if (auto dim = dyn_cast<AffineDimExpr>(expr); dim && !seen[dim.getPosition()]) {
        seen.set(dim.getPosition());
        units[dim.getPosition()] = isUnit(cast<ShapedType>(operand).getDimSize(position));
      }
  return units;
}

llvm::SmallBitVector parallelLoops(LinalgOp op) {
  std::optional<llvm::SmallBitVector> parallel;
  for (OpOperand &init : outputsOf(op)) {
    const llvm::SmallBitVector own = loopsIndexing(op.getMatchingIndexingMap(&init));
    parallel = parallel ? *parallel & own : own;
  }
  if (!parallel)
    return llvm::SmallBitVector(op.getNumLoops(), true);
  return parallel->all() ? *parallel : *parallel | unitLoops(op);
}

static bool scatters(LinalgOp op, const llvm::SmallBitVector &parallel) {
  return llvm::any_of(outputsOf(op), [&](OpOperand &init) {
    AffineMap map = op.getMatchingIndexingMap(&init);
    auto movesSerially = [&](size_t loop) { return !parallel[loop] && map.isFunctionOfDim(loop); };
    return !coversOnce(map, init.get()) || llvm::any_of(llvm::seq(parallel.size()), movesSerially);
  });
}

bool scatters(LinalgOp op) { return scatters(op, parallelLoops(op)); }

bool isPointwise(LinalgOp op) {
  // These build their maps anew whenever they are asked.
  if (isa<linalg::TransposeOp, linalg::BroadcastOp, linalg::FillOp>(op))
    return true;
  const llvm::SmallBitVector parallel = parallelLoops(op);
  return parallel.all() && !scatters(op, parallel);
}

static bool isProjection(LinalgOp op, OpOperand *operand) {
  return isa<RankedTensorType>(operand->get().getType()) &&
         coversOnce(op.getMatchingIndexingMap(operand), operand->get());
}

OpOperand *viewedOperand(LinalgOp op) {
  if (isa<linalg::TransposeOp, linalg::BroadcastOp>(op) && op->getNumResults() == 1)
    return &op->getOpOperand(0);
  if (op->getNumResults() != 1 || !op.getBlock()->without_terminator().empty())
    return nullptr;
  auto yielded = dyn_cast<BlockArgument>(op.getBlock()->getTerminator()->getOperand(0));
  if (!yielded || yielded.getOwner() != op.getBlock())
    return nullptr;
  OpOperand *operand = op.getMatchingOpOperand(yielded);
  return isProjection(op, operand) && isPointwise(op) ? operand : nullptr;
}

/// `acc + a * b`, where the factors may be widened first.
static bool isMultiplyAdd(Block &body) {
  Operation *sum = body.getTerminator()->getOperand(0).getDefiningOp();
  Value accumulator = body.getArgument(2);
  if (!isa_and_nonnull<arith::AddFOp, arith::AddIOp, complex::AddOp>(sum) ||
      !llvm::is_contained(sum->getOperands(), accumulator))
    return false;
  Operation *product = sum->getOperand(sum->getOperand(0) == accumulator).getDefiningOp();
  if (!isa_and_nonnull<arith::MulFOp, arith::MulIOp, complex::MulOp>(product))
    return false;
  auto narrow = [](Value factor) {
    Operation *cast = factor.getDefiningOp();
    return isa_and_nonnull<arith::ExtFOp, arith::ExtSIOp>(cast) ? cast->getOperand(0) : factor;
  };
  Value a = narrow(product->getOperand(0)), b = narrow(product->getOperand(1));
  if (a == body.getArgument(1))
    std::swap(a, b);
  return a == body.getArgument(0) && b == body.getArgument(1) &&
         llvm::all_of(body.without_terminator(), [](Operation &op) { return isPure(&op); });
}

static bool isBlasType(Type operands, Type result, const HostOptions &options) {
  if (operands.isFloat(16))
    return result == operands || result.isF32();
  auto complex = dyn_cast<ComplexType>(operands);
  Type real = complex && options.multipliesComplex ? complex.getElementType() : operands;
  return result == operands && isa<Float32Type, Float64Type>(real);
}

bool isBlasProduct(LinalgOp op, const HostOptions &options) {
  if (op->getNumOperands() != 3 || outputsOf(op).size() != 1 || !isMultiplyAdd(*op.getBlock()))
    return false;
  auto elementOf = [&](unsigned operand) { return getElementTypeOrSelf(op->getOperand(operand)); };
  if (elementOf(0) != elementOf(1) || !isBlasType(elementOf(0), elementOf(2), options) ||
      !isProjection(op, &op->getOpOperand(0)) || !isProjection(op, &op->getOpOperand(1)) ||
      scatters(op))
    return false;

  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  bool contracts = false, reuses = false;
  for (const llvm::SmallBitVector longer = ~unitLoops(op); unsigned loop : longer.set_bits()) {
    auto uses = llvm::count_if(maps, [&](AffineMap map) { return map.isFunctionOfDim(loop); });
    if (uses < 2)
      return false;
    if (uses == 2)
      (maps[2].isFunctionOfDim(loop) ? reuses : contracts) = true;
  }
  return contracts && reuses;
}

bool readsElements(OpOperand &use) {
  auto structured = dyn_cast<LinalgOp>(use.getOwner());
  if (!structured)
    return !isa<tensor::DimOp>(use.getOwner());
  return structured.payloadUsesValueFromOperand(&use) ||
         (isOutput(structured, use) && !isPointwise(structured));
}

AffineMap splittingMap(ShapedType source, ShapedType result) {
  MLIRContext *context = source.getContext();
  SmallVector<AffineExpr> indices(source.getRank(), getAffineConstantExpr(0, context));
  int64_t part = result.getRank() - 1;
  for (int64_t dim = source.getRank() - 1; dim >= 0; --dim) {
    int64_t size = source.getDimSize(dim), covered = 1;
    for (; covered != size && part >= 0; --part) {
      indices[dim] = indices[dim] + getAffineDimExpr(part, context) * covered;
      if (result.isDynamicDim(part))
        covered = covered == 1 ? ShapedType::kDynamic : 0;
      else
        covered *= result.getDimSize(part);
      if (covered == 0 || (ShapedType::isDynamic(covered) && covered != size))
        return {};
    }
    if (covered != size)
      return {};
  }
  // Two dynamic sizes could trade factors.
  if (source.getNumDynamicDims() > 1 ||
      !llvm::all_of(result.getShape().take_front(part + 1), isUnit))
    return {};
  return AffineMap::get(result.getRank(), 0, indices, context);
}

} // namespace mlir::strew
