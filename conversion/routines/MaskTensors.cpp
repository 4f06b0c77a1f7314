#include "conversion/routines/MaskTensors.h"

#include "conversion/ir/Strides.h"
#include "dialect/Elements.h"
#include "dialect/attention/Scores.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

#include <algorithm>

namespace mlir::strew {

using Predicate = arith::CmpIPredicate;

unsigned countLeadingDims(AnyAttentionOp op) { return std::max(op.getBatchRank(), 1U) - 1; }

namespace {

/// Builds linalg ops with the loops (leading..., query, key).
class MaskLoops {
public:
  explicit MaskLoops(AnyAttentionOp op)
      : b(op.getLoc(), op), leading(countLeadingDims(op)), op(op) {
    const Indices all = op.createLoopSizes(b);
    sizes.assign(all.begin(), all.begin() + leading);
    sizes.append(all.end() - 2, all.end());
  }

  struct Point {
    /// What the region makes of a score of 0.
    Value added;
    Value query, key;
    ValueRange elements;
  };

  /// A tensor that has the first `rank` loops, and is reduced over the others by `combiner`. Each
  /// of `given` has the first loops too.
  Value create(unsigned rank, Type element, Combiner combiner, ValueRange given,
               function_ref<Value(const Point &)> term) {
    const auto count = static_cast<unsigned>(sizes.size());
    AffineMap all = b.getMultiDimIdentityMap(count);
    auto firstLoops = [&](size_t kept) { return all.getSliceMap(0, kept); };
    SmallVector<AffineExpr> loops(op.getLoopCount(), b.getAffineConstantExpr(0));
    llvm::copy(all.getResults().take_front(leading), loops.begin());
    llvm::copy(all.getResults().take_back(2), loops.end() - 2);
    SmallVector<Value> inputs = op.getInputs();
    auto maps = llvm::map_to_vector(op.getInputMaps(), [&](AffineMap map) {
      return map.replaceDimsAndSymbols(loops, {}, count, 0);
    });
    for (Value each : given) {
      inputs.push_back(each);
      maps.push_back(firstLoops(cast<ShapedType>(each.getType()).getRank()));
    }
    // It is not read, and gives the loops their sizes.
    inputs.push_back(b.create<tensor::EmptyOp>(sizes, element));
    maps.append({all, firstLoops(rank)});
    Value init = b.create<tensor::EmptyOp>(ArrayRef(sizes).take_front(rank), element);
    if (rank < count)
      init = b.create<linalg::FillOp>(createIdentity(b, b.getLoc(), element, combiner), init)
                 .getResult(0);
    SmallVector<utils::IteratorType> iterators(rank, utils::IteratorType::parallel);
    iterators.resize(count, utils::IteratorType::reduction);
    auto body = [&](OpBuilder &, Location, ValueRange scalars) {
      Value zero = createZero(b, b.getLoc(), op.getScoreType());
      Value made = term({ScoreCode(b, *op.getBody(), 1, zero, scalars).score(),
                         b.create<linalg::IndexOp>(leading), b.create<linalg::IndexOp>(leading + 1),
                         scalars.drop_front(op.getInputs().size())});
      b.create<linalg::YieldOp>(
          rank < count ? combine(b, b.getLoc(), combiner, scalars.back(), made) : made);
    };
    return b.create<linalg::GenericOp>(init.getType(), inputs, init, maps, iterators, body)
        .getResult(0);
  }

  Value real(double number, Type type) {
    return b.create<arith::ConstantOp>(b.getFloatAttr(type, number));
  }
  Value index(int64_t number) { return b.create<arith::ConstantIndexOp>(number); }
  Value isHidden(Value added) {
    return b.create<arith::CmpFOp>(arith::CmpFPredicate::OLE, added,
                                   real(kHidingScore, added.getType()));
  }
  Value areEqual(Value first, Value second) {
    return b.create<arith::CmpFOp>(arith::CmpFPredicate::OEQ, first, second);
  }

  /// The keys up to the last for which `matters`.
  Value createLengths(ValueRange given, function_ref<Value(const Point &)> matters) {
    return create(leading, b.getI32Type(), Combiner::Max, given, [&](const Point &at) -> Value {
      Value count = b.create<arith::SelectOp>(matters(at),
                                              b.create<arith::AddIOp>(at.key, index(1)), index(0));
      return b.create<arith::IndexCastOp>(b.getI32Type(), count);
    });
  }

  ImplicitLocOpBuilder b;
  const unsigned leading;
  Indices sizes;

private:
  AnyAttentionOp op;
};

} // namespace

MaskTensors checkMask(AnyAttentionOp op, const MaskForm &form, bool isFromEnd) {
  MaskLoops loops(op);
  ImplicitLocOpBuilder &b = loops.b;
  ArithBuilder math(b, b.getLoc());
  auto isSeen = [&](const MaskLoops::Point &at) {
    return loops.areEqual(at.added, loops.real(0, op.getScoreType()));
  };
  Value lengths = loops.createLengths({}, isSeen);
  Value queries = host::toValue(b, b.getLoc(), loops.sizes[loops.leading]);
  Value faults =
      loops.create(0, b.getI32Type(), Combiner::Max, lengths, [&](const auto &at) -> Value {
        // The query must see the keys [first, end), and that must not be empty.
        Value first = loops.index(0);
        Value end = b.create<arith::IndexCastOp>(b.getIndexType(), at.elements[0]);
        if (form.isCausal) {
          Value own = math.add(at.query, loops.index(1));
          if (isFromEnd)
            own = math.add(own, math.sub(end, queries));
          if (form.window)
            first = b.create<arith::MaxSIOp>(first, math.sub(own, loops.index(*form.window)));
          end = b.create<arith::MinSIOp>(end, own);
        }
        Value isWithin = math._and(b.create<arith::CmpIOp>(Predicate::sge, at.key, first),
                                   math.slt(at.key, end));
        Value holds = math._and(math.slt(first, end),
                                math.select(isWithin, isSeen(at), loops.isHidden(at.added)));
        return math.select(holds, b.create<arith::ConstantIntOp>(0, 32),
                           b.create<arith::ConstantIntOp>(1, 32));
      });
  Value flag = generate(b, b.getLoc(), {}, b.getI1Type(), faults, [&](ValueRange most, ValueRange) {
    return math.slt(most[0], b.create<arith::ConstantIntOp>(1, 32));
  });
  return {.keyLengths = lengths, .isAsGuessed = b.create<host::PeekOp>(b.getI1Type(), flag)};
}

MaskTensors tabulateMask(AnyAttentionOp op) {
  MaskLoops loops(op);
  ImplicitLocOpBuilder &b = loops.b;
  Value shifts = loops.create(loops.leading + 1, op.getScoreType(), Combiner::Max, {},
                              [](const MaskLoops::Point &at) { return at.added; });
  auto isLargest = [&](const MaskLoops::Point &at) {
    return loops.areEqual(at.added, at.elements[0]);
  };
  Type element = getElementTypeOrSelf(op.getQuery());
  Value bias = loops.create(loops.leading + 2, element, Combiner::Max, shifts, [&](const auto &at) {
    return b.create<arith::SelectOp>(isLargest(at), loops.real(0, element),
                                     createIdentity(b, b.getLoc(), element, Combiner::Max));
  });
  return {.keyLengths = loops.createLengths(shifts, isLargest), .bias = bias, .shifts = shifts};
}

} // namespace mlir::strew
