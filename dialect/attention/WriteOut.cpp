#include "dialect/attention/WriteOut.h"

#include "dialect/Elements.h"
#include "dialect/attention/Scores.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "llvm/ADT/STLExtras.h"

namespace mlir::strew {
namespace {

/// Builds einsums and linalg ops on the loops of an attention.
class ScoreLoops {
public:
  using Body = function_ref<Value(ValueRange)>;

  ScoreLoops(OpBuilder &builder, AnyAttentionOp op)
      : sizes(op.createLoopSizes(builder)), all(builder.getMultiDimIdentityMap(sizes.size())),
        rows(all.dropResult(op.getKeyLoop())), maps(op.getIndexingMaps()),
        ofScores(AffineMap::get(sizes.size() + 2, 0, all.getResults(), op.getContext())), op(op),
        b(builder), loc(op.getLoc()), element(op.getScoreType()) {}

  /// A tensor with an element for each score.
  Value create(ValueRange inputs, ArrayRef<AffineMap> inputMaps, Body body) {
    return createGeneric(inputs, inputMaps, b.create<tensor::EmptyOp>(loc, sizes, element), all,
                         body);
  }

  /// The same, for a `body` that gets the elements of `inputs` and then those of the op's inputs.
  Value createWithInputs(SmallVector<Value> inputs, SmallVector<AffineMap> inputMaps, Body body) {
    llvm::append_range(inputs, op.getInputs());
    llvm::append_range(inputMaps, op.getInputMaps());
    Value made = create(inputs, inputMaps, body);
    // Most bodies need only some of the region.
    auto generic = made.getDefiningOp<linalg::GenericOp>();
    for (Operation &step : llvm::make_early_inc_range(llvm::reverse(*generic.getBody())))
      if (isOpTriviallyDead(&step))
        step.erase();
    return made;
  }

  /// Combines the elements of `scores` along the loops that `map` lacks.
  template <typename Combine>
  Value reduce(Value scores, const APFloat &start, AffineMap map) {
    auto kept = llvm::map_to_vector(map.getResults(), [&](AffineExpr expr) {
      auto loop = dyn_cast<AffineDimExpr>(expr);
      return loop ? sizes[loop.getPosition()] : OpFoldResult(b.getIndexAttr(1));
    });
    return createGeneric(scores, all, fill(kept, start), map, [&](ValueRange elements) {
      return b.create<Combine>(loc, elements[1], elements[0]);
    });
  }

  Value sum(Value scores, AffineMap map) {
    return reduce<arith::AddFOp>(scores, APFloat::getZero(element.getFloatSemantics()), map);
  }

  /// For each row, the dot product of two tensors that are shaped like the result.
  Value dotRows(Value left, Value right) {
    Value zeros = fill(ArrayRef(sizes).drop_back(), APFloat::getZero(element.getFloatSemantics()));
    return createGeneric({left, right}, {all, all}, zeros, rows, [&](ValueRange elements) {
      ArithBuilder math(b, loc);
      return math.add(elements[2], math.mul(widen(b, loc, elements[0], element),
                                            widen(b, loc, elements[1], element)));
    });
  }

  /// The dot product of each row of `ofRows` with each of `ofKeys`.
  Value multiplyPairs(Value ofRows, AffineMap rowMap, Value ofKeys, AffineMap keyMap) {
    return b.create<EinsumOp>(
        loc, RankedTensorType::get(decomposeMixedValues(sizes).first, element),
        ValueRange{ofRows, ofKeys}, ArrayRef<AffineMap>{rowMap, keyMap, ofScores});
  }

  /// Sums the rows of `vectors`, weighted by `weights`, into a tensor shaped like `result`.
  Value weigh(Value weights, Value vectors, AffineMap map, Value result, AffineMap resultMap) {
    return b.create<EinsumOp>(loc, cast<RankedTensorType>(result.getType()).clone(element),
                              ValueRange{weights, vectors},
                              ArrayRef<AffineMap>{ofScores, map, resultMap});
  }

  /// `weights` times the region's factors, rounded to the type of the values.
  Value applyFactors(Value weights) {
    if (hasFactor(*op.getBody()))
      weights = createWithInputs({weights}, {all}, [&](ValueRange elements) {
        return b.create<arith::MulFOp>(loc, elements[0],
                                       run(elements[0], elements.drop_front()).factor());
      });
    return convertFloats(b, loc, weights, op.getValue().getType().getElementType());
  }

  ScoreCode run(Value product, ValueRange elements) {
    return {b, *op.getBody(), op.getScale(), product, elements};
  }

  SmallVector<OpFoldResult> sizes;
  AffineMap all;
  AffineMap rows;
  /// The op's indexing maps.
  SmallVector<AffineMap> maps;

private:
  Value fill(ArrayRef<OpFoldResult> shape, const APFloat &start) {
    Value first = b.create<arith::ConstantOp>(loc, b.getFloatAttr(element, start));
    Value empty = b.create<tensor::EmptyOp>(loc, shape, element);
    return b.create<linalg::FillOp>(loc, first, empty).getResult(0);
  }

  Value createGeneric(ValueRange inputs, ArrayRef<AffineMap> inputMaps, Value init, AffineMap map,
                      Body body) {
    auto iterators = llvm::map_to_vector(llvm::seq<unsigned>(sizes.size()), [&](unsigned loop) {
      return map.isFunctionOfDim(loop) ? utils::IteratorType::parallel
                                       : utils::IteratorType::reduction;
    });
    SmallVector<AffineMap> allMaps(inputMaps);
    allMaps.push_back(map);
    auto yield = [&](OpBuilder &, Location, ValueRange elements) {
      b.create<linalg::YieldOp>(loc, body(elements));
    };
    return b.create<linalg::GenericOp>(loc, init.getType(), inputs, init, allMaps, iterators, yield)
        .getResult(0);
  }

  AffineMap ofScores;
  AnyAttentionOp op;
  OpBuilder &b;
  Location loc;
  FloatType element;
};

} // namespace

/// Divides each row of `terms` by its sum, and gives 0 where that is 0.
static Value divideRows(OpBuilder &b, Location loc, Value terms, Value sums, Type element) {
  SmallVector<OpFoldResult> sizes = tensor::getMixedSizes(b, loc, terms);
  Value empty = b.create<tensor::EmptyOp>(loc, sizes, element);
  AffineMap all = b.getMultiDimIdentityMap(sizes.size());
  SmallVector<AffineMap> maps{all, all.getMajorSubMap(sizes.size() - 1), all};
  SmallVector<utils::IteratorType> iterators(sizes.size(), utils::IteratorType::parallel);
  auto divide = [&](OpBuilder &, Location, ValueRange elements) {
    Value zero = createZero(b, loc, elements[1].getType());
    Value isEmpty = b.create<arith::CmpFOp>(loc, arith::CmpFPredicate::OEQ, elements[1], zero);
    Value mean = b.create<arith::SelectOp>(loc, isEmpty, zero,
                                           b.create<arith::DivFOp>(loc, elements[0], elements[1]));
    if (mean.getType() != element)
      mean = b.create<arith::TruncFOp>(loc, element, mean);
    b.create<linalg::YieldOp>(loc, mean);
  };
  return b
      .create<linalg::GenericOp>(loc, empty.getType(), ValueRange{terms, sums}, empty, maps,
                                 iterators, divide)
      .getResult(0);
}

static SmallVector<Value> writeOutForward(OpBuilder &b, AttentionOp op) {
  Location loc = op.getLoc();
  FloatType wide = op.getScoreType();
  ScoreLoops loops(b, AnyAttentionOp(op.getOperation()));
  ArrayRef<AffineMap> maps = loops.maps;
  Value products = loops.multiplyPairs(op.getQuery(), maps[0], op.getKey(), maps[1]);
  Value scores = loops.createWithInputs({products}, {loops.all}, [&](ValueRange elements) {
    return loops.run(elements[0], elements.drop_front()).score();
  });

  // A finite start keeps a row of -infinity from giving NaN. A score of NaN reaches the sum.
  Value largest = loops.reduce<arith::MaxNumFOp>(
      scores, APFloat::getLargest(wide.getFloatSemantics(), true), loops.rows);
  Value weights =
      loops.create({scores, largest}, {loops.all, loops.rows}, [&](ValueRange elements) {
        return b.create<math::ExpOp>(loc, b.create<arith::SubFOp>(loc, elements[0], elements[1]));
      });
  Value sums = loops.sum(weights, loops.rows);
  Value terms = loops.weigh(loops.applyFactors(weights), op.getValue(), maps[2], op.getResult(),
                            maps.end()[-2]);

  Value result = divideRows(b, loc, terms, sums, op.getQuery().getType().getElementType());
  Value logSumExp =
      generate(b, loc, ArrayRef(loops.sizes).drop_back(), wide, {largest, sums},
               [&](ValueRange row, ValueRange) {
                 return b.create<arith::AddFOp>(loc, row[0], b.create<math::LogOp>(loc, row[1]));
               });
  return {result, logSumExp};
}

static SmallVector<Value> writeOutGradient(OpBuilder &b, AttentionGradOp op) {
  Location loc = op.getLoc();
  ScoreLoops loops(b, AnyAttentionOp(op.getOperation()));
  ArrayRef<AffineMap> maps = loops.maps;
  AffineMap all = loops.all, rows = loops.rows, ofOutput = maps[3];
  Value products = loops.multiplyPairs(op.getQuery(), maps[0], op.getKey(), maps[1]);
  Value weights =
      loops.createWithInputs({products, op.getLogSumExp()}, {all, rows}, [&](ValueRange elements) {
        return loops.run(elements[0], elements.drop_front(2)).weight(elements[1]);
      });
  if (addsBias(*op.getBody()))
    weights = divideRows(b, loc, weights, loops.sum(weights, rows), op.getScoreType());
  Value valueGrad = loops.weigh(loops.applyFactors(weights), op.getOutputGrad(), ofOutput,
                                op.getValueGrad(), maps[2]);

  Value weightGrads = loops.multiplyPairs(op.getOutputGrad(), ofOutput, op.getValue(), maps[2]);
  Value means = loops.dotRows(op.getOutput(), op.getOutputGrad());
  auto gradientOf = [&](unsigned argument) {
    return loops.createWithInputs({products, weights, weightGrads, means}, {all, all, all, rows},
                                  [&](ValueRange elements) {
                                    return loops.run(elements[0], elements.drop_front(4))
                                        .gradient(argument, elements[1], elements[2], elements[3]);
                                  });
  };
  Value productGrads = convertFloats(b, loc, gradientOf(0), getElementTypeOrSelf(op.getQuery()));
  SmallVector<Value> grads{
      loops.weigh(productGrads, op.getKey(), maps[1], op.getQueryGrad(), maps[0]),
      loops.weigh(productGrads, op.getQuery(), maps[0], op.getKeyGrad(), maps[1]), valueGrad};
  for (unsigned input : llvm::seq<unsigned>(op.getInputGrads().size()))
    grads.push_back(
        loops.sum(gradientOf(1 + input), cast<AffineMapAttr>(op.getInputMaps()[input]).getValue()));
  return grads;
}

void writeOutAttention(RewriterBase &rewriter, Operation *op) {
  OpBuilder::InsertionGuard guard(rewriter);
  rewriter.setInsertionPoint(op);
  SmallVector<Value> results = isa<AttentionOp>(op)
                                   ? writeOutForward(rewriter, cast<AttentionOp>(op))
                                   : writeOutGradient(rewriter, cast<AttentionGradOp>(op));
  for (auto [result, type] : llvm::zip_equal(results, op->getResultTypes())) {
    result = convertFloats(rewriter, op->getLoc(), result, getElementTypeOrSelf(type));
    result = castTensor(rewriter, op->getLoc(), result, type);
  }
  rewriter.replaceOp(op, results);
}

} // namespace mlir::strew
