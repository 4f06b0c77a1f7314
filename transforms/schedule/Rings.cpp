#include "transforms/schedule/Rings.h"

#include "dialect/AttentionOp.h"
#include "dialect/Elements.h"
#include "dialect/RankIndexing.h"
#include "dialect/analysis/Products.h"
#include "dialect/attention/Scores.h"
#include "dialect/rules/Tensors.h"
#include "support/DeadOps.h"
#include "transforms/cost/Times.h"
#include "transforms/schedule/Pieces.h"
#include "transforms/schedule/Stretches.h"
#include "transforms/timeline/Work.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

#include <algorithm>

namespace mlir::strew {

/// A ring is written out, block by block.
constexpr int64_t kMostRanksInRing = 32;

static SmallVector<AffineMap> getRingMaps(Operation *op) {
  auto einsum = dyn_cast<EinsumOp>(op);
  return einsum ? einsum.getIndexingMaps() : cast<AnyAttentionOp>(op).getIndexingMaps();
}

static bool canRunInBlocks(Operation *op) {
  auto isStatic = [](Value tensor) {
    return typeOf(tensor).hasStaticShape() && typeOf(tensor).getNumElements() > 0;
  };
  auto attention = dyn_cast<AnyAttentionOp>(op);
  return (attention ? !addsBias(*attention.getBody()) : isa<EinsumOp>(op) && isProduct(op)) &&
         llvm::all_of(op->getOperands(), isStatic) && llvm::all_of(op->getResults(), isStatic) &&
         llvm::all_of(getRingMaps(op),
                      [](AffineMap map) { return map.isProjectedPermutation(true); });
}

namespace {

/// An op, one of whose loops is divided into the blocks of some collectives.
struct Ring {
  Operation *op = nullptr;
  unsigned loop = 0;
  EvenCut cut;
  /// The gathers of its operands, or the reduce-scatter of its result.
  SmallVector<CollectiveOpInterface, 2> collectives;

  bool reduces() const { return isa<ReduceScatterOp>(*collectives.front()); }
};

class RingBuilder {
public:
  explicit RingBuilder(const Ring &ring)
      : ring(ring), op(ring.op), maps(getRingMaps(op)), b(op->getLoc(), op) {
    CollectiveOpInterface model = ring.collectives.front();
    FlatSymbolRefAttr name = model.getFrom().getMesh();
    const Mesh mesh = getMesh(model, name);
    const RankIndexing indexing(b, b.getLoc(), name, mesh);
    for (const SubAxis &axis : getTransfer(model).axes)
      place = place * IndexValue(axis.size) + indexing.coordinate(axis);
  }

  void gather() {
    SmallVector<Value> blocks, wholes, results(op->getNumResults());
    for (CollectiveOpInterface each : ring.collectives) {
      blocks.push_back(each->getOperand(0));
      wholes.push_back(createEmptyLike(each->getResult(0)));
    }
    for (int64_t step : llvm::seq(ring.cut.ranks)) {
      IRMapping arrived;
      const Span span = spanAt(step);
      for (auto [each, block, whole] : llvm::zip_equal(ring.collectives, blocks, wholes)) {
        Value own = block;
        if (step + 1 < ring.cut.ranks)
          block = createRingShift(b, each, own);
        arrived.map(each->getResult(0), own);
        // It is dead unless a later op needs it.
        whole = insertSpan(b, own, whole, ring.cut.dim, span);
      }
      addBlock(operandsAt(span, arrived), span, results);
    }
    for (auto [result, sum] : llvm::zip_equal(op->getResults(), results))
      result.replaceAllUsesWith(convertFloats(b, b.getLoc(), sum, getElementTypeOrSelf(result)));
    op->erase();
    for (auto [each, whole] : llvm::zip_equal(ring.collectives, wholes))
      each->getResult(0).replaceAllUsesWith(whole);
  }

  /// The sum of each block starts at the rank before its owner, and goes down the ranks to that.
  void reduce() {
    CollectiveOpInterface scatter = ring.collectives.front();
    Value sum;
    for (int64_t step : llvm::seq(ring.cut.ranks)) {
      Value received = sum ? createRingShift(b, scatter, sum) : nullptr;
      sum = runOn(operandsAt(spanAt(step + 1), {}))->getResult(0);
      if (received)
        sum = add(received, sum);
    }
    scatter->getResult(0).replaceAllUsesWith(sum);
  }

private:
  /// The block of the rank that is this many places on.
  Span spanAt(int64_t step) {
    IndexValue owner = (place + IndexValue(step)) % IndexValue(ring.cut.ranks);
    return {(owner * IndexValue(ring.cut.blockSize)).get(b), b.getIndexAttr(ring.cut.blockSize)};
  }

  std::optional<unsigned> dimOfOperand(size_t number) {
    return maps[number].getResultPosition(b.getAffineDimExpr(ring.loop));
  }
  std::optional<unsigned> dimOfResult(size_t number) {
    return dimOfOperand(op->getNumOperands() + number);
  }

  SmallVector<OpFoldResult> sizesOf(Value tensor) {
    return tensor::getMixedSizes(b, b.getLoc(), tensor);
  }
  Value createEmptyLike(Value tensor) {
    return b.create<tensor::EmptyOp>(sizesOf(tensor), getElementTypeOrSelf(tensor));
  }

  SmallVector<Value> operandsAt(Span span, const IRMapping &arrived) {
    SmallVector<Value> operands = op->getOperands();
    for (auto [number, operand] : llvm::enumerate(operands))
      if (std::optional<unsigned> dim = dimOfOperand(number))
        operand = arrived.contains(operand) && *dim == ring.cut.dim
                      ? arrived.lookup(operand)
                      : extractSpan(b, operand, *dim, span);
    return operands;
  }

  Operation *runOn(ValueRange operands) {
    Operation *copy = b.clone(*op);
    copy->setOperands(operands);
    for (OpResult result : copy->getResults()) {
      SmallVector<int64_t> shape(typeOf(result).getShape());
      if (std::optional<unsigned> dim = dimOfResult(result.getResultNumber()))
        shape[*dim] = ring.cut.blockSize;
      result.setType(typeOf(result).clone(shape));
    }
    return copy;
  }

  Value add(Value sum, Value term) {
    Type element = getElementTypeOrSelf(sum);
    return generate(b, b.getLoc(), sizesOf(sum), element, {sum, term},
                    [&](ValueRange terms, ValueRange) {
                      return combine(b, b.getLoc(), Combiner::Sum, terms[0],
                                     widen(b, b.getLoc(), terms[1], element));
                    });
  }

  Value widened(Value tensor) {
    return convertFloats(b, b.getLoc(), tensor, sumTypeOf(getElementTypeOrSelf(tensor)));
  }

  void addBlock(ValueRange operands, Span span, MutableArrayRef<Value> results) {
    if (auto product = dyn_cast<EinsumOp>(op); product && !dimOfResult(0)) {
      if (!results[0])
        results[0] =
            createZeros(b, sizesOf(product), sumTypeOf(getElementTypeOrSelf(product.getType())));
      results[0] = addProduct(b, product, operands, results[0]);
      return;
    }
    Operation *block = runOn(operands);
    if (auto attention = dyn_cast<AttentionOp>(block); attention && results[0])
      return mergeAttention(attention, results[0], results[1]);
    for (auto [number, term, result] : llvm::enumerate(block->getResults(), results)) {
      if (std::optional<unsigned> dim = dimOfResult(number))
        result = insertSpan(b, term, result ? result : createEmptyLike(op->getResult(number)), *dim,
                            span);
      else
        result = result ? add(result, term) : widened(term);
    }
  }

  /// Weighs both by their shares of the row's softmax.
  void mergeAttention(AttentionOp block, Value &result, Value &logSumExp) {
    Location loc = b.getLoc();
    FloatType wide = block.getScoreType();
    ArithBuilder math(b, loc);
    // A finite base keeps two rows that see nothing from giving NaN.
    auto finite = [&](Value number) -> Value {
      auto lowest = b.getFloatAttr(wide, APFloat::getLargest(wide.getFloatSemantics(), true));
      return b.create<arith::MaximumFOp>(number, b.create<arith::ConstantOp>(lowest));
    };
    auto share = [&](Value own, Value base) { return b.create<math::ExpOp>(math.sub(own, base)); };
    auto forRows = [&](ValueRange inputs, function_ref<Value(Value, Value)> body) {
      return generate(b, loc, sizesOf(logSumExp), wide, inputs,
                      [&](ValueRange row, ValueRange) { return body(row[0], row[1]); });
    };
    Value total = forRows({logSumExp, block.getLogSumExp()}, [&](Value first, Value second) {
      Value base = finite(b.create<arith::MaximumFOp>(first, second));
      Value sum = math.add(share(first, base), share(second, base));
      return math.add(base, b.create<math::LogOp>(sum));
    });
    SmallVector<Value> inputs{result, block.getResult()};
    for (Value own : {logSumExp, Value(block.getLogSumExp())})
      inputs.push_back(
          forRows({own, total}, [&](Value part, Value all) { return share(part, finite(all)); }));
    AffineMap all = b.getMultiDimIdentityMap(block.getLoopCount());
    AffineMap rows = all.dropResult(block.getKeyLoop());
    SmallVector<utils::IteratorType> iterators(all.getNumDims(), utils::IteratorType::parallel);
    auto mix = [&](OpBuilder &, Location, ValueRange terms) {
      Value earlier = math.mul(terms[0], terms[2]);
      b.create<linalg::YieldOp>(
          math.add(earlier, math.mul(widen(b, loc, terms[1], wide), terms[3])));
    };
    Value empty = createEmptyLike(result);
    result = b.create<linalg::GenericOp>(result.getType(), inputs, empty,
                                         ArrayRef({all, all, rows, rows, all}), iterators, mix)
                 .getResult(0);
    logSumExp = total;
  }

  const Ring &ring;
  Operation *op;
  SmallVector<AffineMap> maps;
  ImplicitLocOpBuilder b;
  /// The rank's number in its group.
  IndexValue place{0};
};

} // namespace

/// The gather that makes an operand, if no earlier op needs it.
static AllGatherOp findGatherFor(Operation *op, unsigned number,
                                 const DenseSet<Operation *> &near) {
  auto gather = op->getOperand(number).getDefiningOp<AllGatherOp>();
  if (!gather || !near.contains(gather) || llvm::count(op->getOperands(), gather.getResult()) > 1)
    return nullptr;
  for (Operation *user : gather->getUsers())
    if (op->getBlock()->findAncestorOpInBlock(*user)->isBeforeInBlock(op))
      return nullptr;
  return gather;
}

static SmallVector<Ring> findPossibleRings(Operation *op, const DenseSet<Operation *> &near) {
  SmallVector<AffineMap> maps = getRingMaps(op);
  SmallVector<Ring> rings;
  auto add = [&](CollectiveOpInterface collective, AffineMap map) {
    if (std::optional<EvenCut> cut = collective ? matchEvenCut(collective) : std::nullopt)
      rings.push_back({op, map.getDimPosition(cut->dim), *cut, {collective}});
  };
  auto attention = dyn_cast<AnyAttentionOp>(op);
  for (unsigned number : {attention ? 1 : 0, attention ? 2 : 1})
    if (AllGatherOp gather = findGatherFor(op, number, near))
      add(gather, maps[number]);
  if (attention) {
    auto isOfKeys = [&](const Ring &ring) { return ring.loop == attention.getKeyLoop(); };
    if (llvm::count_if(rings, isOfKeys) < 2 ||
        rings[0].collectives[0].getAxes() != rings[1].collectives[0].getAxes())
      return {};
    rings[0].collectives.push_back(rings.pop_back_val().collectives[0]);
  } else if (op->hasOneUse()) {
    auto scatter = dyn_cast<ReduceScatterOp>(*op->user_begin());
    if (scatter && near.contains(scatter) && getTransfer(scatter).from.combiner() == Combiner::Sum)
      add(scatter, maps.back());
  }
  return rings;
}

/// An estimate, by which each block takes its share of the op's time.
static double secondsSavedBy(const Ring &ring, const Work &work,
                             function_ref<double(Operation *)> exposed) {
  const Hardware &hardware = work.hardware;
  const auto ranks = static_cast<double>(ring.cut.ranks);
  const Mesh mesh = getMesh(work.function);
  double before = work.secondsOf(ring.op), shift = 0;
  double block = before / ranks + hardware.launchLatency;
  for (CollectiveOpInterface each : ring.collectives) {
    before += exposed(each);
    shift += collectiveSeconds(hardware, CollectiveKind::Exchange,
                               static_cast<double>(work.countedBytesOf(each)) / ranks,
                               Group::of(hardware, mesh, getTransfer(each).axes));
  }
  double written = static_cast<double>(work.rank.bytesOf(ring.op->getResult(0))) / ranks;
  double joining = kernelSeconds(hardware, (ring.reduces() ? 3 : 2) * written);
  return before - (ranks - 1) * std::max(block, shift) - block - ranks * joining;
}

bool formRings(func::FuncOp local, const Hardware &hardware,
               function_ref<double(Operation *)> exposed) {
  raiseProducts(local);
  SmallVector<Ring> chosen;
  const Work work(local, hardware);
  for (const Stretch &stretch : findStretches(local)) {
    const DenseSet<Operation *> near(stretch.ops.begin(), stretch.ops.end());
    for (Operation *op : llvm::make_filter_range(stretch.ops, multiplies)) {
      if (!canRunInBlocks(op))
        continue;
      SmallVector<Ring> rings = findPossibleRings(op, near);
      auto saving = [&](const Ring &ring) {
        return ring.cut.ranks > kMostRanksInRing ? 0 : secondsSavedBy(ring, work, exposed);
      };
      const Ring *best =
          llvm::max_element(rings, [&](auto &a, auto &b) { return saving(a) < saving(b); });
      if (best != rings.end() && saving(*best) > 0)
        chosen.push_back(*best);
    }
  }
  for (const Ring &ring : chosen) {
    if (ring.reduces())
      RingBuilder(ring).reduce();
    else
      RingBuilder(ring).gather();
  }
  if (!chosen.empty())
    removeDeadOps(local);
  return !chosen.empty();
}

} // namespace mlir::strew
