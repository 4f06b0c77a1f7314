// JAX's spellings of `strew.scan` and `strew.top_k`.

#include "dialect/OrderedOps.h"
#include "transforms/import/Foreign.h"
#include "transforms/import/Nests.h"
#include "transforms/import/Scalars.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"

#include <cstdint>
#include <optional>

namespace mlir::strew {

/// As JAX writes log(exp(x) + exp(y)).
static bool isLogAddExp(Operation *op, Value x, Value y) {
  auto first = matchers::m_Val(x);
  auto second = matchers::m_Val(y);
  auto gap = m_Op<arith::SubFOp>(first, second);
  auto rest = m_Op<math::Log1pOp>(m_Op<math::ExpOp>(m_Op<arith::NegFOp>(m_Op<math::AbsFOp>(gap))));
  auto usual = m_Op<arith::AddFOp>(m_Op<arith::MaximumFOp>(first, second), rest);
  return matchPattern(op, m_Op<arith::SelectOp>(m_Op<arith::CmpFOp>(gap, gap),
                                                m_Op<arith::AddFOp>(first, second), usual)) &&
         op->getOperand(0).getDefiningOp<arith::CmpFOp>().getPredicate() ==
             arith::CmpFPredicate::UNE;
}

static std::optional<ScanKind> getScanKindOf(Operation *step, ValueRange terms) {
  if (isLogAddExp(step, terms[0], terms[1]))
    return ScanKind::LogSumExp;
  if (step->getNumOperands() != 2 || !llvm::all_of(terms, [&](Value term) {
        return llvm::is_contained(step->getOperands(), term);
      }))
    return std::nullopt;
  if (terms[0].getType().isInteger(1)) {
    if (isa<arith::OrIOp, arith::MaxUIOp>(step))
      return ScanKind::Max;
    return isa<arith::AndIOp, arith::MinUIOp>(step) ? std::optional(ScanKind::Min) : std::nullopt;
  }
  if (isa<arith::AddFOp, arith::AddIOp, complex::AddOp>(step))
    return ScanKind::Sum;
  if (isa<arith::MulFOp, arith::MulIOp, complex::MulOp>(step))
    return ScanKind::Prod;
  if (isa<arith::MaximumFOp, arith::MaxSIOp, arith::MaxUIOp>(step))
    return ScanKind::Max;
  if (isa<arith::MinimumFOp, arith::MinSIOp, arith::MinUIOp>(step))
    return ScanKind::Min;
  return std::nullopt;
}

static bool isNeutralStart(Attribute start, ScanKind kind, bool isUnsigned) {
  if (auto parts = dyn_cast_if_present<ArrayAttr>(start))
    return isNeutralStart(parts[0], kind, false) && isNeutralStart(parts[1], ScanKind::Sum, false);
  const bool isExtremum = kind != ScanKind::Sum && kind != ScanKind::Prod;
  const int number = kind == ScanKind::Prod ? 1 : 0;
  if (auto real = dyn_cast_if_present<FloatAttr>(start)) {
    if (!isExtremum)
      return real.getValue().isExactlyValue(number) || (number == 0 && real.getValue().isZero());
    return real.getValue().isInfinity() && real.getValue().isNegative() != (kind == ScanKind::Min);
  }
  auto integer = dyn_cast_if_present<IntegerAttr>(start);
  if (!integer)
    return false;
  const APInt bits = integer.getValue();
  if (!isExtremum)
    return bits == number;
  if (isUnsigned || bits.getBitWidth() == 1)
    return kind == ScanKind::Max ? bits.isMinValue() : bits.isMaxValue();
  return kind == ScanKind::Max ? bits.isMinSignedValue() : bits.isMaxSignedValue();
}

Value createScanOfWindows(OpBuilder &builder, Operation *op, int64_t dim, bool reverse) {
  Block scalars;
  Operation *step = traceResult(op->getRegion(0), scalars);
  std::optional<ScanKind> kind = step ? getScanKindOf(step, scalars.getArguments()) : std::nullopt;
  const bool isUnsigned = isa_and_present<arith::MaxUIOp, arith::MinUIOp>(step);
  if (!kind || !isNeutralStart(getConstantScalar(op->getOperand(1)), *kind, isUnsigned))
    return nullptr;
  Value input = castToSignless(builder, op->getLoc(), op->getOperand(0)).front();
  return builder.create<ScanOp>(op->getLoc(), *kind, input, dim, reverse, isUnsigned).getValues();
}

/// The results' size in `dim` is k.
static LogicalResult replaceWithTopK(RewriterBase &rewriter, Operation *op, int64_t dim,
                                     ElementOrder order) {
  ArrayRef<int64_t> sizes = getTensorShape(op->getOperand(0));
  ArrayRef<int64_t> shape = getTensorShape(op->getResult(0));
  if (!areDistinctDims(dim, sizes.size()) || shape.size() != sizes.size())
    return reportMalformed(op);
  order.isUnsigned = getElementTypeOrSelf(op->getOperand(0)).isUnsignedInteger();
  Value input = castToSignless(rewriter, op->getLoc(), op->getOperand(0)).front();
  Type position = toSignless(getElementTypeOrSelf(op->getResult(1)));
  auto best = rewriter.create<TopKOp>(op->getLoc(), input, dim, shape[dim], order, position);
  return replaceIfTypesFit(rewriter, op, best->getResults());
}

LogicalResult importTopK(RewriterBase &rewriter, Operation *op) {
  if (failed(verifyArity(op, 1, 2)))
    return failure();
  const SmallVector<int64_t> largest = getField(getForeignAttr(op, "mhlo.attributes"), "largest");
  return replaceWithTopK(rewriter, op, std::ssize(getTensorShape(op->getOperand(0))) - 1,
                         {.descending = !llvm::is_contained(largest, 0),
                          .isTotal = isa<FloatType>(getElementTypeOrSelf(op->getOperand(0)))});
}

static bool countsAlong(Value tensor, int64_t dim) {
  auto iota = tensor.getDefiningOp<linalg::LinalgOp>();
  if (!iota || iota->getNumResults() != 1 || !iota.getIndexingMapsArray().back().isIdentity())
    return false;
  Operation *step = iota.getBlock()->back().getOperand(0).getDefiningOp();
  while (isa_and_present<arith::IndexCastOp, arith::TruncIOp>(step))
    step = step->getOperand(0).getDefiningOp();
  auto index = dyn_cast_if_present<linalg::IndexOp>(step);
  return index && static_cast<int64_t>(index.getDim()) == dim;
}

/// The exact answer is as good as any. The operands are the values, their positions and two starts.
LogicalResult importApproximateTopK(RewriterBase &rewriter, Operation *op) {
  if (failed(verifyArity(op, 4, 2)))
    return failure();
  auto called = dyn_cast_if_present<ArrayAttr>(getForeignAttr(op, "called_computations"));
  auto name = called && called.size() == 1 ? dyn_cast<SymbolRefAttr>(called[0]) : nullptr;
  auto comparator = name ? SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(op, name) : nullptr;
  const SmallVector<int64_t> dim = getField(getCallOptions(op), "reduction_dim");
  if (!comparator || !comparator.getBody().hasOneBlock() || comparator.getNumArguments() != 4 ||
      dim.size() != 1)
    return reportMalformed(op);
  Block scalars;
  auto test = dyn_cast_if_present<arith::CmpFOp>(traceResult(comparator.getBody(), scalars));
  using Predicate = arith::CmpFPredicate;
  if (!test || !llvm::is_contained({Predicate::OGT, Predicate::OLT}, test.getPredicate()) ||
      !llvm::equal(test->getOperands(), scalars.getArguments().take_front(2)) ||
      !countsAlong(op->getOperand(1), dim[0]))
    return emitError(op->getLoc(), "ApproxTopK can be imported only as approx_max_k and "
                                   "approx_min_k write it");
  return replaceWithTopK(rewriter, op, dim[0],
                         {.descending = test.getPredicate() == Predicate::OGT});
}

} // namespace mlir::strew
