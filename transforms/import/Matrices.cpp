// Cholesky's and LU factorisation and triangular solves of real matrices, from StableHLO's ops or
// from the calls to LAPACK that JAX makes for a CPU. Each is a loop that eliminates one column at a
// time. Ranks can divide a batch of matrices.

#include "dialect/Elements.h"
#include "transforms/import/Foreign.h"
#include "transforms/import/Nests.h"
#include "transforms/import/Scalars.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"

#include <algorithm>
#include <cstdint>
#include <utility>

namespace mlir::strew {
namespace {

/// Which system a triangular solve has.
struct TriangularSystem {
  bool isOnLeft;
  bool isLower;
  bool isTransposed;
  bool hasUnitDiagonal;
};

class Eliminator {
public:
  Eliminator(OpBuilder &builder, Operation *op)
      : b(builder), loc(op->getLoc()), matrix(op->getOperand(0)),
        element(getElementTypeOrSelf(matrix)), batch(getTensorShape(matrix).drop_back(2)),
        steps(*llvm::min_element(getTensorShape(matrix).take_back(2))) {}

  /// The other triangle stays as it is.
  Value factorCholesky(bool isLower) {
    auto step = [&](Value k, ValueRange carried) -> Values {
      Value a = carried[0];
      return {update(a, !isLower, [&](Value old, ValueRange n, Value i, Value j) {
        Value pivot = b.create<math::SqrtOp>(loc, at(a, n, k, k));
        Value left = divide(at(a, n, i, k, !isLower), pivot);
        Value right = divide(at(a, n, j, k, !isLower), pivot);
        Value inColumn = pick(isSame(i, k), pivot, left);
        Value next = pick(isSame(j, k), inColumn, subtractProduct(old, left, right));
        return pick(b.create<arith::OrIOp>(loc, isBefore(j, k), isBefore(i, j)), old, next);
      })};
    };
    return sweep(matrix, step).front();
  }

  /// X A = B is solved as its transpose.
  Value solve(Value rhs, TriangularSystem system) {
    const bool flips = system.isTransposed == system.isOnLeft;
    const bool descends = system.isLower != flips;
    auto step = [&](Value count, ValueRange carried) -> Values {
      Value x = carried[0];
      Value k = descends ? count : b.create<arith::SubIOp>(loc, index(steps - 1), count);
      return {update(x, !system.isOnLeft, [&](Value old, ValueRange n, Value i, Value j) {
        Value known = at(x, n, k, j, !system.isOnLeft);
        if (!system.hasUnitDiagonal)
          known = divide(known, at(matrix, n, k, k));
        Value rest = subtractProduct(old, at(matrix, n, i, k, flips), known);
        Value isOpen = descends ? isBefore(k, i) : isBefore(i, k);
        return pick(isSame(i, k), known, pick(isOpen, rest, old));
      })};
    };
    return sweep(rhs, step).front();
  }

  /// Both factors in one matrix, and the row, from 1, with which each step swapped its own.
  Values factorLu() {
    SmallVector<int64_t> listed(batch);
    listed.push_back(steps);
    auto step = [&](Value k, ValueRange carried) -> Values {
      Value a = carried[0];
      Value pivots = findPivots(a, k);
      Value next = update(a, false, [&](Value, ValueRange n, Value i, Value j) {
        Value p = pivotRow(pivots, n, getTensorShape(a)[batch.size()]);
        Value row = pick(isSame(i, k), p, pick(isSame(i, p), k, i));
        Value old = at(a, n, row, j);
        Value pivot = at(a, n, p, k);
        Value first = at(a, n, row, k);
        Value factor =
            pick(comparesToZero(arith::CmpFPredicate::OEQ, pivot), first, divide(first, pivot));
        Value below = pick(isSame(j, k), factor, subtractProduct(old, factor, at(a, n, p, j)));
        return pick(isBefore(k, i), pick(isBefore(j, k), old, below), old);
      });
      auto note = [&](ValueRange read, ValueRange n) {
        Value row = b.create<tensor::ExtractOp>(loc, pivots, n.drop_back());
        return pick(isSame(n.back(), k), b.create<arith::AddIOp>(loc, row, integer(1)), read[0]);
      };
      return {next, tabulate(b, loc, listed, b.getI32Type(), carried[1], note)};
    };
    return sweep({matrix, createFilled(b, loc, listed, integer(0))}, step);
  }

  /// LAPACK's `info`: the number, from 1, of the first diagonal element that so compares to 0.
  Value findFailure(Value factors, arith::CmpFPredicate fails) {
    Nest nest(b, loc);
    const Subscripts to = nest.addLoops(std::ssize(batch));
    AffineExpr k = nest.addTaps(steps);
    auto step = [&](ValueRange, ValueRange running) -> Values {
      Values n = llvm::map_to_vector(to, [&](AffineExpr loop) { return nest.evaluate(loop); });
      Value row = nest.evaluate(k);
      Value number = b.create<arith::IndexCastOp>(loc, b.getI32Type(), nest.evaluate(k + 1));
      Value found = pick(comparesToZero(fails, at(factors, n, row, row)), number, running[0]);
      return {pick(isSame(running[0], integer(0)), found, running[0])};
    };
    return nest.build(createFilled(b, loc, batch, integer(0)), to, step).front();
  }

private:
  Value index(int64_t number) { return b.create<arith::ConstantIndexOp>(loc, number); }
  Value integer(int64_t number) {
    return b.create<arith::ConstantIntOp>(loc, b.getI32Type(), number);
  }
  Value pick(Value condition, Value yes, Value no) {
    return b.create<arith::SelectOp>(loc, condition, yes, no);
  }
  Value isSame(Value i, Value j) {
    return b.create<arith::CmpIOp>(loc, arith::CmpIPredicate::eq, i, j);
  }
  Value isBefore(Value i, Value j) {
    return b.create<arith::CmpIOp>(loc, arith::CmpIPredicate::slt, i, j);
  }
  Value comparesToZero(arith::CmpFPredicate predicate, Value x) {
    return b.create<arith::CmpFOp>(loc, predicate, x, createZero(b, loc, element));
  }
  Value divide(Value x, Value y) { return b.create<arith::DivFOp>(loc, x, y); }
  Value subtractProduct(Value from, Value x, Value y) {
    return b.create<arith::SubFOp>(loc, from, b.create<arith::MulFOp>(loc, x, y));
  }

  /// Element (i, j) of matrix `n` of the batch.
  Value at(Value matrices, ValueRange n, Value i, Value j, bool isTransposed = false) {
    Values indices = n;
    indices.append({isTransposed ? j : i, isTransposed ? i : j});
    return b.create<tensor::ExtractOp>(loc, matrices, indices);
  }

  /// `body` gives each new element from the old one, its matrix, its row and its column.
  Value update(Value matrices, bool isTransposed,
               function_ref<Value(Value, ValueRange, Value, Value)> body) {
    return tabulate(b, loc, getTensorShape(matrices), element, matrices,
                    [&](ValueRange read, ValueRange indices) {
                      Value i = indices[batch.size()];
                      Value j = indices.back();
                      if (isTransposed)
                        std::swap(i, j);
                      return body(read[0], indices.drop_back(2), i, j);
                    });
  }

  Values sweep(ValueRange inits, function_ref<Values(Value, ValueRange)> step) {
    if (steps == 0)
      return inits;
    Value first = index(0);
    Value end = index(steps);
    auto body = [&](OpBuilder &, Location, Value k, ValueRange carried) {
      b.create<scf::YieldOp>(loc, step(k, carried));
    };
    return b.create<scf::ForOp>(loc, first, end, index(1), inits, body).getResults();
  }

  /// For each matrix, the first row from `k` on whose element in column `k` is largest.
  Value findPivots(Value a, Value k) {
    Nest nest(b, loc);
    const Subscripts to = nest.addLoops(std::ssize(batch));
    AffineExpr row = nest.addTaps(getTensorShape(a)[batch.size()]);
    auto step = [&](ValueRange, ValueRange running) -> Values {
      Values n = llvm::map_to_vector(to, [&](AffineExpr loop) { return nest.evaluate(loop); });
      Value i = nest.evaluate(row);
      Value size = b.create<math::AbsFOp>(loc, at(a, n, i, k));
      Value isLarger = b.create<arith::CmpFOp>(loc, arith::CmpFPredicate::OGT, size, running[0]);
      Value wins = b.create<arith::OrIOp>(loc, isSame(i, k), isLarger);
      return {pick(wins, size, running[0]),
              pick(wins, b.create<arith::IndexCastOp>(loc, b.getI32Type(), i), running[1])};
    };
    Value zeros = createFilled(b, loc, batch, createZero(b, loc, element));
    return nest.build({zeros, createFilled(b, loc, batch, integer(0))}, to, step).back();
  }

  /// The minimum changes nothing, but spares a check of the index.
  Value pivotRow(Value pivots, ValueRange n, int64_t rows) {
    Value row = b.create<arith::IndexCastUIOp>(loc, b.getIndexType(),
                                               b.create<tensor::ExtractOp>(loc, pivots, n));
    return b.create<arith::MinUIOp>(loc, row, index(rows - 1));
  }

  OpBuilder &b;
  Location loc;
  Value matrix;
  Type element;
  ArrayRef<int64_t> batch;
  int64_t steps;
};

} // namespace

static bool callsLapack(Operation *op) { return op->getName().stripDialect() == "custom_call"; }

/// Whether an option of a call to LAPACK is `letter`, or the attribute `flag` of an op is true.
static bool hasChoice(Operation *op, StringRef option, char letter, StringRef flag) {
  return callsLapack(op) ? llvm::is_contained(getField(getCallOptions(op), option), letter)
                         : getForeignNumber(op, flag) == 1;
}

static LogicalResult verifyMatrices(Operation *op, unsigned operands, unsigned results,
                                    bool isSquare) {
  if (failed(verifyArity(op, operands, results)))
    return failure();
  ArrayRef<int64_t> shape = getTensorShape(op->getOperand(0));
  Type element = getElementTypeOrSelf(op->getOperand(0));
  if (!isa<FloatType>(element))
    return op->emitOpError("can be imported only for real matrices");
  for (Value operand : op->getOperands())
    if (shape.size() < 2 || getTensorShape(operand).size() != shape.size() ||
        getTensorShape(operand).drop_back(2) != shape.drop_back(2) ||
        getElementTypeOrSelf(operand) != element)
      return reportMalformed(op);
  return !isSquare || llvm::all_equal(shape.take_back(2)) ? success() : reportMalformed(op);
}

LogicalResult importCholesky(RewriterBase &rewriter, Operation *op) {
  if (failed(verifyMatrices(op, 1, callsLapack(op) ? 2 : 1, /*isSquare=*/true)))
    return failure();
  Eliminator eliminator(rewriter, op);
  Values results{eliminator.factorCholesky(hasChoice(op, "uplo", 'L', "lower"))};
  if (callsLapack(op))
    results.push_back(eliminator.findFailure(results[0], arith::CmpFPredicate::ULE));
  return replaceIfTypesFit(rewriter, op, results);
}

LogicalResult importTriangularSolve(RewriterBase &rewriter, Operation *op) {
  if (failed(verifyMatrices(op, 2, 1, /*isSquare=*/true)))
    return failure();
  const TriangularSystem system{.isOnLeft = hasChoice(op, "side", 'L', "left_side"),
                                .isLower = hasChoice(op, "uplo", 'L', "lower"),
                                .isTransposed = callsLapack(op) ? !hasChoice(op, "trans_x", 'N', "")
                                                                : getEnumCase(op, "transpose_a") !=
                                                                      "NO_TRANSPOSE",
                                .hasUnitDiagonal = hasChoice(op, "diag", 'U', "unit_diagonal")};
  Value rhs = op->getOperand(1);
  if (getTensorShape(rhs).take_back(2)[system.isOnLeft ? 0 : 1] !=
      getTensorShape(op->getOperand(0)).back())
    return reportMalformed(op);
  return replaceIfTypesFit(rewriter, op, Eliminator(rewriter, op).solve(rhs, system));
}

LogicalResult importLu(RewriterBase &rewriter, Operation *op) {
  if (failed(verifyMatrices(op, 1, 3, /*isSquare=*/false)))
    return failure();
  Eliminator eliminator(rewriter, op);
  Values results = eliminator.factorLu();
  results.push_back(eliminator.findFailure(results[0], arith::CmpFPredicate::OEQ));
  return replaceIfTypesFit(rewriter, op, results);
}

} // namespace mlir::strew
