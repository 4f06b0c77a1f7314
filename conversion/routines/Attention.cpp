// cuDNN takes a mask in one of three ways:
//
//   as options            if it is causal, perhaps with a window, and nothing else
//   as a bias             if there are so few queries that this is small, as in decoding
//   as lengths            otherwise, if the device finds that those and the options say all

#include "conversion/routines/Calls.h"
#include "conversion/routines/MaskTensors.h"
#include "conversion/routines/Routines.h"
#include "dialect/Elements.h"
#include "dialect/attention/Scores.h"
#include "dialect/rules/Tensors.h"
#include "runtime/descriptor/Routines.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

namespace mlir::strew {

namespace routines = ::strew::abi::routines;

constexpr int64_t kMostDecodedQueries = 16;

static int64_t staticQueries(AnyAttentionOp op) {
  return op.getQuery().getType().getDimSize(op.getQueryLoop());
}

static int64_t staticKeys(AnyAttentionOp op) {
  return op.getKey().getType().getDimSize(op.getBatchRank());
}

static bool decodes(AnyAttentionOp op) {
  return ShapedType::isStatic(staticQueries(op)) && staticQueries(op) <= kMostDecodedQueries;
}

static bool suitsLibrary(AnyAttentionOp op) {
  constexpr int64_t kFeatureStep = 8, kMostFeatures = 256;
  for (RankedTensorType type :
       {op.getKey().getType(), op.getValue().getType(), op.getQuery().getType()})
    if (int64_t features = type.getShape().back();
        !type.getElementType().isFloat(16) || llvm::is_contained(type.getShape(), 0) ||
        features < 0 || features % kFeatureStep != 0 || features > kMostFeatures)
      return false;
  for (AffineMap map : op.getInputMaps())
    for (unsigned head : llvm::seq(countLeadingDims(op), op.getQueryLoop()))
      if (map.isFunctionOfDim(head))
        return false;
  // cuDNN compiles a kernel for each length, which would be each token of a growing cache.
  return op.getInputGradCount() == 0 && !op->use_empty() &&
         !(decodes(op) && ShapedType::isDynamic(staticKeys(op)));
}

/// Each attention has iotas of its own.
static bool areSameTensors(Value first, Value second) {
  Operation *a = first.getDefiningOp(), *b = second.getDefiningOp();
  if (first == second || !isa_and_present<linalg::GenericOp, tensor::EmptyOp, ViewOp>(a) || !b)
    return first == second;
  return a->getNumResults() == 1 && a->getNumOperands() <= 1 && a->getName() == b->getName() &&
         first.getType() == second.getType() && a->getAttrDictionary() == b->getAttrDictionary() &&
         llvm::equal(a->getOperands(), b->getOperands(), areSameTensors) &&
         (a->getNumRegions() == 0 ||
          OperationEquivalence::isRegionEquivalentTo(&a->getRegion(0), &b->getRegion(0),
                                                     OperationEquivalence::IgnoreLocations));
}

namespace {

/// The mask of some attentions, for which `first` stands.
struct SharedMask {
  AnyAttentionOp first;
  MaskTensors tensors;

  bool serves(AnyAttentionOp op, bool asBias) {
    auto hasSizeFromInputs = [&](unsigned loop) {
      return llvm::any_of(op.getInputMaps(), [&](AffineMap x) { return x.isFunctionOfDim(loop); });
    };
    auto loopSizes = llvm::to_vector(op.getQuery().getType().getShape());
    loopSizes.back() = staticKeys(op);
    for (auto [loop, size] : llvm::enumerate(loopSizes))
      if (ShapedType::isDynamic(size) && !hasSizeFromInputs(loop))
        return false;
    return asBias == (tensors.bias != nullptr) && first->getBlock() == op->getBlock() &&
           first.getQuery().getType() == op.getQuery().getType() &&
           first.getKey().getType() == op.getKey().getType() &&
           first.getInputMaps() == op.getInputMaps() &&
           llvm::equal(first.getInputs(), op.getInputs(), areSameTensors) &&
           OperationEquivalence::isRegionEquivalentTo(&first->getRegion(0), &op->getRegion(0),
                                                      OperationEquivalence::IgnoreLocations);
  }
};

struct AttentionOffer {
  AnyAttentionOp op;
  MaskForm form;
  bool isFromEnd = false;
  MaskTensors mask;
};

class AttentionCall {
public:
  explicit AttentionCall(const AttentionOffer &offer)
      : op(offer.op), form(offer.form), isFromEnd(offer.isFromEnd), mask(offer.mask),
        leading(countLeadingDims(op)), element(getElementTypeOrSelf(op.getQuery())) {}

  void offer() {
    ImplicitLocOpBuilder b(op.getLoc(), op);
    Indices ofQuery = sizesOf(b, op.getQuery()), ofOutput = ofQuery;
    ofOutput.back() = sizesOf(b, op.getValue()).back();
    SmallVector<OfferedResult> results;
    auto add = [&](unsigned number, const Indices &sizes) {
      results.push_back({op->getResult(number), swapHeads(groupsOf(sizes.size())), sizes});
    };
    add(0, op.isGradient() ? ofQuery : ofOutput);
    if (op.isGradient()) {
      add(1, sizesOf(b, op.getKey()));
      add(2, sizesOf(b, op.getValue()));
    } else if (!op->getResult(1).use_empty()) {
      results.push_back({op->getResult(1), rowGroups(), Indices(ArrayRef(ofQuery).drop_back())});
    }
    offerInPlaceOf(op.getOperation(), results, mask.isAsGuessed, [&](ImplicitLocOpBuilder &inside) {
      return op.isGradient() ? callGradient(inside) : callForward(inside, results.size() > 1);
    });
  }

private:
  static Indices sizesOf(ImplicitLocOpBuilder &b, Value tensor) {
    return tensor::getMixedSizes(b, b.getLoc(), tensor);
  }

  /// Sequences, heads, positions and features.
  DimGroups groupsOf(size_t rank) const {
    const auto positions = static_cast<int64_t>(rank) - 2;
    return {llvm::to_vector<2>(llvm::seq<int64_t>(leading)),
            llvm::to_vector<2>(llvm::seq<int64_t>(leading, positions)),
            {positions},
            {positions + 1}};
  }

  DimGroups rowGroups() {
    DimGroups groups = groupsOf(op.getLoopCount());
    groups.back().clear();
    return groups;
  }

  /// Results are stored with a position's heads side by side, as the next product reads them.
  static DimGroups swapHeads(DimGroups groups) {
    std::swap(groups[1], groups[2]);
    return groups;
  }
  static Value swapHeads(ImplicitLocOpBuilder &b, Value tensor) {
    return mergeDims(b, tensor, {{0}, {2}, {1}, {3}});
  }

  Value merged(ImplicitLocOpBuilder &b, Value tensor) const {
    return mergeDims(b, tensor, groupsOf(typeOf(tensor).getRank()));
  }

  /// A tensor of the mask, with a dimension of size 1 for the heads and for what else it lacks.
  Value mergedMask(ImplicitLocOpBuilder &b, Value tensor) const {
    DimGroups groups = groupsOf(leading + 2);
    for (size_t own : {2, 3})
      if (groups[own].front() >= typeOf(tensor).getRank())
        groups[own].clear();
    return mergeDims(b, tensor, groups);
  }

  /// Changes a merged tensor's elements, given one of a tensor of the mask, and their position.
  Value adjust(ImplicitLocOpBuilder &b, Value tensor, Value ofMask,
               function_ref<Value(Value, Value, Value)> change) const {
    constexpr unsigned kRank = 4, kPositions = 2;
    AffineExpr zero = b.getAffineConstantExpr(0);
    AffineMap all = b.getMultiDimIdentityMap(kRank);
    const bool hasRows = typeOf(ofMask).getRank() > leading;
    auto picked = AffineMap::get(
        kRank, 0, {all.getResult(0), zero, hasRows ? all.getResult(kPositions) : zero, zero},
        b.getContext());
    Value empty = b.create<tensor::EmptyOp>(sizesOf(b, tensor), getElementTypeOrSelf(tensor));
    auto body = [&](OpBuilder &, Location, ValueRange scalars) {
      b.create<linalg::YieldOp>(
          change(scalars[0], scalars[1], b.create<linalg::IndexOp>(kPositions)));
    };
    return b
        .create<linalg::GenericOp>(empty.getType(), ValueRange{tensor, mergedMask(b, ofMask)},
                                   empty, ArrayRef({all, picked, all}),
                                   SmallVector(kRank, utils::IteratorType::parallel), body)
        .getResult(0);
  }

  Value clearRowsUpTo(ImplicitLocOpBuilder &b, Value tensor, double shift) const {
    return adjust(b, tensor, mask.shifts, [&](Value own, Value added, Value) {
      Value bound = b.create<arith::ConstantOp>(b.getFloatAttr(added.getType(), shift));
      Value isLow = b.create<arith::CmpFOp>(arith::CmpFPredicate::OLE, added, bound);
      return b.create<arith::SelectOp>(isLow, createZero(b, b.getLoc(), element), own);
    });
  }

  RoutineBuilder begin(ImplicitLocOpBuilder &b, StringRef name) {
    RoutineBuilder routine(b, name, routines::kOperandAlignment);
    query = merged(b, op.getQuery());
    // A finite hiding constant swallows the scores, so a row of those is a plain mean.
    if (mask.bias && !form.hidesOnlyByInfinity)
      query = clearRowsUpTo(b, query, kHidingScore);
    routine.addSource("q", query);
    routine.addSource("k", key = merged(b, op.getKey()));
    routine.addSource("v", value = merged(b, op.getValue()));
    routine.options.set("scale", b.getF64FloatAttr(op.getScale()));
    if (mask.keyLengths) {
      Value lengths = mergedMask(b, mask.keyLengths);
      Value queries = b.createOrFold<arith::IndexCastOp>(
          b.getI32Type(), host::toValue(b, b.getLoc(), sizesOf(b, query)[2]));
      Value empty = b.create<tensor::EmptyOp>(sizesOf(b, lengths), b.getI32Type());
      routine.addSource("query_lengths", b.create<linalg::FillOp>(queries, empty).getResult(0),
                        kDense);
      routine.addSource("key_lengths", lengths, kDense);
    }
    if (mask.bias) {
      routine.addSource("bias", mergedMask(b, mask.bias), kDense);
    } else if (form.isCausal) {
      routine.options.set("causal", b.getUnitAttr());
      if (isFromEnd)
        routine.options.set("from_end", b.getUnitAttr());
      if (form.window)
        routine.options.set("window", b.getI64IntegerAttr(*form.window));
    }
    return routine;
  }

  SmallVector<Value> callForward(ImplicitLocOpBuilder &b, bool givesLogSumExp) {
    RoutineBuilder routine = begin(b, routines::kAttention);
    Indices sizes = sizesOf(b, query);
    sizes.back() = sizesOf(b, value).back();
    routine.addTarget("o", sizes, element, kHeadsSideBySide);
    sizes.back() = b.getIndexAttr(1);
    if (givesLogSumExp)
      routine.addTarget("log_sum_exp", sizes, op.getScoreType(), kDense);
    SmallVector<Value> results = routine.call();
    if (mask.bias) {
      results[0] = clearRowsUpTo(b, results[0], -std::numeric_limits<double>::infinity());
      if (givesLogSumExp)
        results[1] = adjust(b, results[1], mask.shifts, [&](Value own, Value shift, Value) {
          return b.create<arith::AddFOp>(own, shift);
        });
    }
    results[0] = swapHeads(b, results[0]);
    return results;
  }

  /// cuDNN keeps each head's three gradients, and some sums for each row, in f32.
  OpFoldResult countScratchBytes(ImplicitLocOpBuilder &b) {
    constexpr int64_t kPadding = 128, kSpare = 1 << 16;
    const Indices ofQuery = sizesOf(b, query), ofValue = sizesOf(b, value);
    auto plus = [&](OpFoldResult size, int64_t more) {
      return host::add(b, b.getLoc(), size, b.getIndexAttr(more));
    };
    const int64_t features =
        std::max(typeOf(query).getShape().back(), typeOf(value).getShape().back());
    OpFoldResult rows = host::add(b, b.getLoc(), plus(ofQuery[2], 3 * kPadding),
                                  host::multiply(b, b.getLoc(), ofValue[2], b.getIndexAttr(2)));
    OpFoldResult ofRow = b.getIndexAttr(4 * (llvm::alignTo(features, 64) + 4));
    return plus(host::productOf(b, b.getLoc(), {ofQuery[0], ofQuery[1], rows, ofRow}), kSpare);
  }

  SmallVector<Value> callGradient(ImplicitLocOpBuilder &b) {
    auto gradient = cast<AttentionGradOp>(op.getOperation());
    RoutineBuilder routine = begin(b, routines::kAttentionGradient);
    routine.addSource("o", merged(b, gradient.getOutput()));
    routine.addSource("log_sum_exp", mergeDims(b, gradient.getLogSumExp(), rowGroups()), kDense);
    routine.addSource("do", merged(b, gradient.getOutputGrad()));
    for (auto [role, tensor] : {std::pair("dq", query), {"dk", key}, {"dv", value}})
      routine.addTarget(role, sizesOf(b, tensor), element, kHeadsSideBySide);
    routine.addTarget("scratch", countScratchBytes(b), b.getI8Type(), 0);
    SmallVector<Value> results = routine.call();
    results.pop_back();
    // cuDNN does not write the gradients of keys past their length.
    for (Value &ofKeys : llvm::drop_begin(results, mask.keyLengths ? 1 : results.size()))
      ofKeys = adjust(b, ofKeys, mask.keyLengths, [&](Value own, Value length, Value position) {
        Value end = b.create<arith::IndexCastOp>(b.getIndexType(), length);
        return b.create<arith::SelectOp>(
            b.create<arith::CmpIOp>(arith::CmpIPredicate::slt, position, end), own,
            createZero(b, b.getLoc(), element));
      });
    return llvm::map_to_vector(results, [&](Value each) { return swapHeads(b, each); });
  }

  static constexpr int64_t kDense[] = {3, 2, 1, 0};
  static constexpr int64_t kHeadsSideBySide[] = {3, 1, 2, 0};

  AnyAttentionOp op;
  const MaskForm &form;
  bool isFromEnd;
  const MaskTensors &mask;
  int64_t leading;
  Type element;
  /// Merged.
  Value query, key, value;
};

} // namespace

void offerAttentions(ArrayRef<AnyAttentionOp> ops) {
  std::vector<SharedMask> masks;
  std::vector<AttentionOffer> offers;
  for (AnyAttentionOp op : ops) {
    std::optional<MaskForm> form = suitsLibrary(op) ? MaskForm::of(op) : std::nullopt;
    if (!form)
      continue;
    const bool isStatic = !ShapedType::isDynamicShape({staticQueries(op), staticKeys(op)});
    const int64_t surplus = isStatic ? staticKeys(op) - staticQueries(op) : -1;
    AttentionOffer offer{op, *form, form->diagonal != 0 && surplus != 0};
    const bool needsOnlyOptions = form->isExact && (!form->diagonal || form->diagonal == 0 ||
                                                    (surplus > 0 && form->diagonal == surplus));
    if (!needsOnlyOptions) {
      const bool asBias = decodes(op) && form->isPure && !op.isGradient();
      auto shared = llvm::find_if(masks, [&](SharedMask &each) { return each.serves(op, asBias); });
      if (shared == masks.end())
        shared = masks.insert(
            shared, {op, asBias ? tabulateMask(op) : checkMask(op, *form, offer.isFromEnd)});
      offer.mask = shared->tensors;
    }
    offers.push_back(offer);
  }
  for (const AttentionOffer &offer : offers)
    AttentionCall(offer).offer();
}

} // namespace mlir::strew
