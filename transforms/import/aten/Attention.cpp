// scaled_dot_product_attention, and the form of it that has a gradient. Normalising later folds
// masks and repeated heads into the op.

#include "dialect/AttentionOp.h"
#include "dialect/Elements.h"
#include "transforms/import/aten/Node.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/STLExtras.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>

namespace mlir::strew::aten {

/// Repeats each head of keys or values in a row, until there are as many as the result has.
static Value repeatHeads(Node &node, Value tensor) {
  const int64_t rank = typeOf(tensor).getRank(), dim = rank - 3;
  const int64_t own = typeOf(tensor).getDimSize(dim), due = node.type().getShape().end()[-3];
  if (own == 1 || (own == due && ShapedType::isStatic(own)))
    return tensor;
  node.isMalformed |= ShapedType::isStaticShape({own, due}) && (own == 0 || due % own != 0);
  Sizes sizes = node.sizesOf(tensor), wide = sizes;
  sizes[dim] = node.sizes().end()[-3];
  wide.insert(wide.begin() + dim + 1,
              getAsOpFoldResult(node.createOrFold<arith::DivUIOp>(node.index(sizes[dim]).value,
                                                                  node.index(wide[dim]).value)));
  Indices at = node.loops(rank + 1);
  at.erase(at.begin() + dim + 1);
  return node.view(node.copy(wide, {tensor, at}), sizes);
}

/// Gives a stack of matrices the leading dimensions of the result.
static Value broadcastBatch(Node &node, Value tensor) {
  Sizes sizes = node.sizes();
  llvm::copy(ArrayRef<OpFoldResult>(node.sizesOf(tensor)).take_back(2), sizes.end() - 2);
  Indices all = node.loops(node.rank());
  Read read = node.broadcast(tensor, sizes, all);
  return read.at == all ? tensor : node.copy(sizes, read);
}

/// Attention of the node's scale and causality. Operands have their batch dimensions in full. Each
/// weight is multiplied by its element of `factors`, unless that is null.
static AttentionOp createAttention(Node &node, Value query, Value key, Value value, Value factors) {
  const Argument &mask = node[3], &scale = node[6];
  Sizes scores = node.sizes();
  scores.back() = node.sizesOf(node[1].value).end()[-2];
  Indices loops = node.loops(node.rank());
  SmallVector<Read> reads;
  if (!mask.isNone())
    reads.push_back(node.broadcast(mask.value, scores, loops));
  if (node[5].integer()) {
    Value sees = node.map(ArrayRef(scores).take_back(2), node.getI1Type(), {}, [&](ValueRange) {
      Number row = node.index(node.create<linalg::IndexOp>(0).getResult());
      return (node.index(node.create<linalg::IndexOp>(1).getResult()) <= row).value;
    });
    reads.push_back({sees, {loops.end() - 2, loops.end()}});
  }
  const size_t maskCount = reads.size();
  if (factors)
    reads.push_back(node.broadcast(factors, scores, loops));
  auto inputs = llvm::map_to_vector(reads, [](const Read &read) { return read.tensor; });
  auto maps = llvm::map_to_vector(reads, [&](const Read &read) {
    return AffineMap::get(node.rank(), 0, read.at, node.getContext());
  });

  // A scale that is known only at run time is applied in the region.
  Type wide = toOpMath(node.dtype());
  double knownScale = 1;
  std::optional<Number> lateScale;
  OpFoldResult features = node.sizesOf(node[0].value).back();
  if (scale.value)
    lateScale = node.scalar(scale, wide);
  else if (auto real = dyn_cast_if_present<FloatAttr>(scale.constant))
    knownScale = real.getValueAsDouble();
  else if (!scale.isNone())
    knownScale = static_cast<double>(scale.integer());
  else if (std::optional<int64_t> count = getConstantIntValue(features))
    knownScale = 1 / std::sqrt(std::max<int64_t>(*count, 1));
  else
    lateScale = 1 / apply<math::SqrtOp>(maximum(node.index(features), 1).to(wide));

  auto changeScore = [&](Value given, ValueRange elements) {
    Number score(node, given, wide);
    if (lateScale)
      score = score * *lateScale;
    for (Value element : elements.take_front(maskCount)) {
      Number entry(node, element, element.getType());
      score = entry.isBool()
                  ? where(entry, score,
                          score.with(createIdentity(node, node.getLoc(), wide, Combiner::Max)))
                  : score + entry.to(wide);
    }
    return score.value;
  };
  node.isMalformed |= factors && typeOf(factors).getElementType() != wide;
  if (node.isMalformed)
    return {};
  auto attention =
      node.create<AttentionOp>(query, key, value, knownScale, inputs, maps, changeScore);
  if (factors)
    cast<ScoreOp>(attention.getBody()->back())
        .getFactorMutable()
        .assign(attention.getBody()->getArguments().back());
  return attention;
}

static bool hasOperandsOfRank(Node &node, int64_t least) {
  return isa<Float16Type, BFloat16Type, Float32Type, Float64Type>(node.dtype()) &&
         llvm::all_of(llvm::seq(3), [&](size_t position) {
           return node[position].rank() >= least && node[position].rank() <= node.rank() &&
                  node[position].dtype == node.dtype();
         });
}

static Values lowerAttention(Node &node) {
  const bool sharesHeads = node[7].integer();
  auto dropout = dyn_cast_if_present<FloatAttr>(node[4].constant);
  if (!hasOperandsOfRank(node, sharesHeads ? 3 : 2) || node[4].value ||
      (dropout ? !dropout.getValue().isZero() : node[4].integer() != 0))
    return {};
  auto forEachHead = [&](Value tensor) {
    return broadcastBatch(node, sharesHeads ? repeatHeads(node, tensor) : tensor);
  };
  Value query = broadcastBatch(node, node[0].value);
  Value key = forEachHead(node[1].value), value = forEachHead(node[2].value);
  AttentionOp attention = createAttention(node, query, key, value, nullptr);
  return attention ? Values{attention.getResult()} : Values();
}

/// `attend(query, key, value, mask, factors, is_causal, scale)`, with the operands and results of
/// `strew.attention`.
static AttentionOp createPlainAttention(Node &node) {
  if (!hasOperandsOfRank(node, 2) || node[0].rank() != node.rank())
    return {};
  return createAttention(node, node[0].value, node[1].value, node[2].value, node[4].value);
}

static Values lowerAttend(Node &node) {
  AttentionOp attention = createPlainAttention(node);
  return attention ? Values(attention->getResults()) : Values();
}

/// It also takes the two results and the first one's gradient. A fourth result is for the mask.
static Values lowerAttendBackward(Node &node) {
  const size_t maskGradients = node.op->getNumResults() == 4 ? 1 : 0;
  AttentionOp forward = createPlainAttention(node);
  if (!forward || (maskGradients > 0 && node[3].isNone()))
    return {};
  auto like = [&](size_t position, Value result) {
    return castTensor(node, node.getLoc(), node[position].value, result.getType());
  };
  Values gradients(node.create<AttentionGradOp>(forward, like(7, forward.getResult()),
                                                like(8, forward.getLogSumExp()),
                                                like(9, forward.getResult()), maskGradients)
                       ->getResults());
  forward.erase();
  return gradients;
}

void addAttention(Lowerings &table) {
  table["scaled_dot_product_attention"] = {"tttt?s?i?s?i?", lowerAttention};
  table["attend"] = {"tttt?t?is?", lowerAttend};
  table["attend_backward"] = {"tttt?t?is?ttt", lowerAttendBackward};
}

} // namespace mlir::strew::aten
