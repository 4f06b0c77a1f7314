#include "transforms/perturb/Reductions.h"

#include "dialect/Elements.h"
#include "dialect/analysis/Products.h"
#include "transforms/perturb/Noise.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <tuple>

namespace mlir::strew {
namespace {

using arith::CmpFPredicate;
using arith::CmpIPredicate;

constexpr double kTf32Epsilon = 0x1p-10;

class Reduction {
public:
  Reduction(linalg::LinalgOp op, Value seed) : op(op), seed(seed), builder(builderAfter(op, seed)) {
    op.getReductionDims(loops);
    isFactored = isProduct(op) && llvm::all_of(op->getOperandTypes(), [](Type type) {
                   return isa<RankedTensorType>(type) && partTypeOf(getElementTypeOrSelf(type));
                 });
  }

  void perturb(bool allowsTf32) {
    SmallVector<OpResult> rounded;
    for (OpResult result : op->getResults())
      if (partTypeOf(getElementTypeOrSelf(result)) && isRounded(op, result.getResultNumber()))
        rounded.push_back(result);
    if (rounded.empty())
      return;
    measureLoops();
    Operation *scattered = sumWithRandomSigns();
    Operation *marked = sumWithMarks();
    for (OpResult result : rounded) {
      unsigned number = result.getResultNumber();
      Type type = getElementTypeOrSelf(result);
      bool isTf32 = allowsTf32 && isFactored && partTypeOf(type).isF32();
      double epsilon = isTf32 ? kTf32Epsilon : epsilonOf(partTypeOf(type));
      Value share = errorShare(type, epsilon);
      bool mayCount = isa<FloatType>(type) && !termsOf(op, number).empty();
      auto shake = [&](ValueRange elements, ValueRange indices) {
        auto [sum, pieces, mark] = std::tuple(elements[0], elements[1], elements[2]);
        Value size =
            builder.create<arith::MaxNumFOp>(builder.magnitude(sum), builder.magnitude(pieces));
        Value isExact = mayCount
                            ? Value(builder.create<arith::AndIOp>(
                                  builder.create<arith::CmpFOp>(CmpFPredicate::ORD, mark, mark),
                                  builder.isBelowRounding(sum, epsilon)))
                            : builder.create<arith::ConstantIntOp>(0, 1);
        SmallVector<Value> key(indices);
        key.push_back(sum);
        return builder.shake(sum, builder.create<arith::MulFOp>(size, share), builder.hash(key),
                             isExact);
      };
      replaceUses(result, [&] {
        return mapElements(
            builder, {result, scattered->getResult(number), marked->getResult(number)}, shake);
      });
    }
  }

private:
  /// The scalars that depend on an accumulator.
  static DenseSet<Value> runningValues(linalg::LinalgOp op, unsigned result) {
    DenseSet<Value> running{op.getRegionOutputArgs()[result]};
    op.getBlock()->walk([&](Operation *step) {
      if (llvm::any_of(step->getOperands(), [&](Value used) { return running.contains(used); }))
        running.insert_range(step->getResults());
    });
    return running;
  }

  /// Not so for a maximum, which is one of its terms in any order.
  static bool isRounded(linalg::LinalgOp op, unsigned result) {
    DenseSet<Value> running = runningValues(op, result);
    return llvm::any_of(findRoundings(op),
                        [&](Operation *step) { return running.contains(step->getResult(0)); });
  }

  /// What the body adds to an accumulator, or subtracts from it.
  static SmallVector<OpOperand *> termsOf(linalg::LinalgOp op, unsigned result) {
    DenseSet<Value> running = runningValues(op, result);
    SmallVector<OpOperand *> terms;
    for (Operation *step : findRoundings(op))
      if (isa<arith::AddFOp, arith::SubFOp, complex::AddOp, complex::SubOp>(step))
        for (OpOperand &operand : step->getOpOperands())
          if (running.contains(step->getResult(0)) && !running.contains(operand.get()))
            terms.push_back(&operand);
    return terms;
  }

  /// Terms share a sign within blocks. By turns of the seed these are single terms, a few long runs
  /// as ranks hold them, many short runs, and every 16th term as in a vector's lane.
  void measureLoops() {
    Value turn = builder.create<arith::AndIOp>(seed, builder.word(3));
    auto onTurn = [&](int which, Value then, Value otherwise) -> Value {
      return builder.create<arith::SelectOp>(
          builder.create<arith::CmpIOp>(CmpIPredicate::eq, turn, builder.word(which)), then,
          otherwise);
    };
    Value blockBits = onTurn(1, builder.word(3), onTurn(2, builder.word(6), builder.word(32)));
    blockMask = onTurn(3, builder.word(15), builder.word(~0U));
    termCount = builder.real(builder.getF32Type(), 1);
    SmallVector<Range, 4> ranges = op.createLoopRanges(builder, op.getLoc());
    for (unsigned loop : loops) {
      Value size = builder.create<arith::IndexCastOp>(
          builder.getI32Type(),
          getValueOrCreateConstantIndexOp(builder, op.getLoc(), ranges[loop].size));
      termCount = builder.create<arith::MulFOp>(
          termCount, builder.create<arith::UIToFPOp>(builder.getF32Type(), size));
      Value sizeBits = builder.create<arith::SubIOp>(
          builder.word(32), builder.create<math::CountLeadingZerosOp>(size));
      blockShifts[loop] = builder.create<arith::MaxSIOp>(
          builder.create<arith::SubIOp>(sizeBits, blockBits), builder.word(0));
    }
  }

  /// The noise as a share of the sum's size. Each rank's piece is rounded to the result's type, and
  /// the error of adding up grows as the root of the number of terms, until sums are blocked.
  Value errorShare(Type type, double epsilon) {
    Value zero = builder.real(type, 0);
    Value growth =
        builder.create<math::SqrtOp>(widen(builder, op.getLoc(), termCount, zero.getType()));
    growth = builder.create<arith::MinNumFOp>(
        builder.create<arith::MaxNumFOp>(growth, builder.real(type, 4)), builder.real(type, 256));
    double adding = zero.getType().isF64() ? DBL_EPSILON : FLT_EPSILON;
    return builder.create<arith::MaxNumFOp>(
        builder.create<arith::MulFOp>(growth, builder.real(type, 2 * adding)),
        builder.real(type, 1.5 * epsilon));
  }

  Value blockOf(unsigned loop, Value index) {
    Value word = builder.create<arith::IndexCastOp>(builder.getI32Type(), index);
    return builder.create<arith::AndIOp>(builder.create<arith::ShRUIOp>(word, blockShifts[loop]),
                                         blockMask);
  }

  /// A copy of the op on these operands. Unless it stays a product, `change` edits each term.
  Operation *copy(ValueRange operands, function_ref<Value(Value)> change) {
    auto twin = cast<linalg::LinalgOp>(builder.clone(*op));
    twin->setOperands(operands);
    OpBuilder::InsertionGuard guard(builder);
    for (unsigned result = 0; !isFactored && result < twin->getNumResults(); ++result) {
      for (OpOperand *term : termsOf(twin, result)) {
        builder.setInsertionPoint(term->getOwner());
        term->set(change(term->get()));
      }
    }
    return twin;
  }

  Operation *sumWithRandomSigns() {
    SmallVector<Value> operands = op->getOperands();
    // The second factor is a convolution's filter, so it has every reduction loop as a dimension.
    if (isFactored)
      operands[1] = mapElements(builder, operands[1], [&](ValueRange factor, ValueRange indices) {
        SmallVector<Value> blocks;
        for (auto [expression, index] :
             llvm::zip(op.getIndexingMapsArray()[1].getResults(), indices))
          if (auto loop = dyn_cast<AffineDimExpr>(expression);
              loop && blockShifts.contains(loop.getPosition()))
            blocks.push_back(blockOf(loop.getPosition(), index));
        return builder.withRandomSign(factor[0], builder.hash(blocks));
      });
    return copy(operands, [&](Value term) {
      SmallVector<Value> blocks;
      for (unsigned loop : loops)
        blocks.push_back(blockOf(loop, builder.create<linalg::IndexOp>(loop)));
      return builder.withRandomSign(term, builder.hash(blocks));
    });
  }

  /// NaN where a term is not a count. Counts add up exactly in any order, while their sum fits.
  Operation *sumWithMarks() {
    auto mark = [&](Value number) -> Value {
      Type type = number.getType();
      if (!isa<FloatType>(type))
        return number;
      return builder.create<arith::SelectOp>(
          builder.isCount(number), createZero(builder, op.getLoc(), type),
          builder.create<arith::ConstantOp>(builder.getFloatAttr(type, NAN)));
    };
    SmallVector<Value> operands = op->getOperands();
    for (Value &operand :
         MutableArrayRef(operands).drop_front(isFactored ? 0 : op.getNumDpsInputs()))
      if (partTypeOf(getElementTypeOrSelf(operand)))
        operand = mapElements(builder, operand,
                              [&](ValueRange element, ValueRange) { return mark(element[0]); });
    return copy(operands, mark);
  }

  linalg::LinalgOp op;
  Value seed;
  NoiseBuilder builder;
  SmallVector<unsigned> loops;
  /// Its factors are changed in place of its terms, so that it still runs as a matrix product.
  bool isFactored = false;
  Value termCount;
  Value blockMask;
  DenseMap<unsigned, Value> blockShifts;
};

} // namespace

void perturbReduction(linalg::LinalgOp op, Value seed, bool allowsTf32) {
  Reduction(op, seed).perturb(allowsTf32);
}

void perturbScan(ScanOp op, Value seed) {
  Type type = getElementTypeOrSelf(op.getInput());
  ScanKind kind = op.getKind();
  if (!partTypeOf(type) || kind == ScanKind::Max || kind == ScanKind::Min)
    return;
  NoiseBuilder builder = builderAfter(op, seed);
  Location loc = op.getLoc();
  SmallVector<OpFoldResult> sizes = tensor::getMixedSizes(builder, loc, op.getInput());
  Value one = builder.real(type, 1);
  auto runningMaximum = [&](Value tensor, function_ref<Value(Value)> term) -> Value {
    Value terms = generate(builder, loc, sizes, one.getType(), tensor,
                           [&](ValueRange elements, ValueRange) { return term(elements[0]); });
    return builder.create<ScanOp>(ScanKind::Max, terms, op.getDim(), op.getReverse()).getValues();
  };
  double epsilon = epsilonOf(partTypeOf(type));
  double adding = one.getType().isF64() ? DBL_EPSILON : FLT_EPSILON;
  Value share = builder.real(type, std::max(1.5 * epsilon, 32 * adding));

  replaceUses(op.getValues(), [&] {
    // A sum keeps the errors that it made while it was larger.
    Value peaks = kind == ScanKind::Prod
                      ? Value()
                      : runningMaximum(op.getValues(), [&](Value number) -> Value {
                          Value size = builder.magnitude(number);
                          if (kind == ScanKind::Sum)
                            return size;
                          // A logarithm near 0 is no more precise, and -inf stands for no terms.
                          Value isFinite = builder.create<arith::CmpFOp>(
                              CmpFPredicate::OLT, size, builder.real(type, INFINITY));
                          return builder.create<arith::SelectOp>(
                              isFinite, builder.create<arith::MaxNumFOp>(size, one), one);
                        });
    // 1 from the first term on that is not a count. Counts add up and multiply exactly.
    Value marks = runningMaximum(op.getInput(), [&](Value term) -> Value {
      if (!isa<FloatType>(type) || kind == ScanKind::LogSumExp)
        return one;
      return builder.create<arith::SelectOp>(builder.isCount(term), builder.real(type, 0), one);
    });
    SmallVector<Value> inputs{op.getValues(), marks};
    if (peaks)
      inputs.push_back(peaks);
    return generate(builder, loc, sizes, type, inputs, [&](ValueRange given, ValueRange indices) {
      Value number = given[0];
      Value size = peaks ? given[2] : builder.magnitude(number);
      Value isExact = builder.create<arith::AndIOp>(
          builder.create<arith::CmpFOp>(CmpFPredicate::OLT, given[1], one),
          builder.isBelowRounding(number, epsilon));
      SmallVector<Value> key(indices);
      key.push_back(number);
      return builder.shake(number, builder.create<arith::MulFOp>(size, share), builder.hash(key),
                           isExact);
    });
  });
}

} // namespace mlir::strew
