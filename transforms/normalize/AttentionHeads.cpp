// Front ends give each head of queries its own copy of the keys and values that it shares with
// others. For 2 heads of keys that 4 heads of queries share each:
//
//   k' = view(broadcast(k to 2x4xSxD) to 8xSxD), and likewise v'
//   attention(q, k', v')   becomes   view(attention(view(q to 2x4xSxD), k, v) to 8xSxD)

#include "dialect/AttentionOp.h"
#include "dialect/Elements.h"
#include "dialect/rules/Tensors.h"
#include "dialect/rules/ViewGroups.h"
#include "transforms/normalize/Assertions.h"
#include "transforms/normalize/Rewrites.h"
#include "transforms/normalize/Rewriting.h"

#include "mlir/Transforms/WalkPatternRewriteDriver.h"
#include "llvm/ADT/STLExtras.h"

#include <cstdint>
#include <optional>
#include <utility>

namespace mlir::strew {
namespace {

/// A tensor that has each head of the input of `broadcast` `copies` times in a row.
struct RepeatedHeads {
  linalg::LinalgOp broadcast;
  int64_t copies = 1;
};

} // namespace

/// Whether `op` repeats its input along dimension `dim` of its result, and does nothing else.
static bool repeatsOnlyAlong(linalg::LinalgOp op, int64_t dim) {
  std::optional<SmallVector<AffineMap>> maps = getSimpleMaps(op);
  if (!maps || maps->size() != 2 || op.getNumDpsInputs() != 1 || !maps->back().isPermutation() ||
      !isTensor(op->getOperand(0)) || !llvm::hasSingleElement(*op.getBlock()) ||
      op.getBlock()->front().getOperand(0) != op.getBlock()->getArgument(0))
    return false;
  auto movingLoops = [&](unsigned operand, int64_t skipped) {
    SmallVector<AffineExpr> loops;
    for (auto [index, loop, size] :
         llvm::enumerate((*maps)[operand].getResults(), typeOf(op->getOperand(operand)).getShape()))
      if (size != 1 && std::cmp_not_equal(index, skipped))
        loops.push_back(loop);
    return loops;
  };
  return movingLoops(0, -1) == movingLoops(1, dim);
}

static std::optional<RepeatedHeads> matchRepeatedHeads(Value tensor, int64_t heads) {
  int64_t dim = heads;
  if (auto view = tensor.getDefiningOp<ViewOp>()) {
    SmallVector<ViewGroup> groups = getViewGroups(view);
    const ViewGroup *group = llvm::find_if(groups, [&](const ViewGroup &each) {
      return each.result.start == heads && each.result.size == 1;
    });
    if (group == groups.end() || group->input.size == 0)
      return std::nullopt;
    tensor = view.getInput();
    dim = group->input.end() - 1;
  }
  auto broadcast = tensor.getDefiningOp<linalg::LinalgOp>();
  int64_t copies = typeOf(tensor).getDimSize(dim);
  if (!broadcast || copies < 2 || !repeatsOnlyAlong(broadcast, dim))
    return std::nullopt;
  return RepeatedHeads{broadcast, copies};
}

/// The sizes of `tensor`. Asking a view for them would keep it alive.
static SmallVector<OpFoldResult> sizesBehindView(Asserter &b, Value tensor) {
  auto view = tensor.getDefiningOp<ViewOp>();
  return sizesOf(b, typeOf(tensor), [&](int64_t dim) {
    return view && !view.getSizes().empty()
               ? view.getSizes()[view.getType().getDynamicDimIndex(dim)]
               : b.sizeOf(tensor, dim);
  });
}

static LogicalResult groupHeads(AttentionOp op, PatternRewriter &rewriter) {
  if (op->hasAttr(kResultShardingsAttr) || op.getBatchRank() == 0)
    return failure();
  unsigned heads = op.getBatchRank() - 1;
  int64_t count = op.getKey().getType().getDimSize(heads);
  std::optional<RepeatedHeads> keys = matchRepeatedHeads(op.getKey(), heads);
  std::optional<RepeatedHeads> values = matchRepeatedHeads(op.getValue(), heads);
  if (!keys || !values || keys->copies != values->copies || ShapedType::isDynamic(count))
    return failure();

  Asserter b(op);
  Location loc = op.getLoc();
  OpFoldResult groups = b.getIndexAttr(count / keys->copies);
  auto unrepeated = [&](Value tensor, linalg::LinalgOp broadcast) {
    assertSizesAgree(broadcast);
    SmallVector<OpFoldResult> sizes = sizesBehindView(b, tensor);
    sizes[heads] = groups;
    return createView(b, loc, broadcast->getOperand(0), sizes);
  };
  auto splitHeads = [&](Value tensor, unsigned dim) {
    SmallVector<OpFoldResult> sizes = sizesBehindView(b, tensor);
    sizes[dim] = b.getIndexAttr(keys->copies);
    sizes.insert(sizes.begin() + dim, groups);
    return createView(b, loc, tensor, sizes);
  };
  SmallVector<OpFoldResult> resultSizes = sizesBehindView(b, op.getQuery());
  resultSizes.back() = sizesBehindView(b, op.getValue()).back();

  // The new loop, over the heads of a group, follows that over the groups.
  SmallVector<Value> inputs;
  SmallVector<AffineMap> maps;
  for (auto [input, given] :
       llvm::zip_equal(op.getInputs(), op.getInputMaps().getAsValueRange<AffineMapAttr>())) {
    AffineMap map = given.shiftDims(1, heads + 1);
    std::optional<unsigned> dim = map.getResultPosition(b.getAffineDimExpr(heads));
    inputs.push_back(dim ? splitHeads(input, *dim) : input);
    maps.push_back(dim ? map.insertResult(b.getAffineDimExpr(heads + 1), *dim + 1) : map);
  }
  Value query = splitHeads(op.getQuery(), heads);
  Value key = unrepeated(op.getKey(), keys->broadcast);
  Value value = unrepeated(op.getValue(), values->broadcast);
  auto grouped = b.create<AttentionOp>(query, key, value, op.getScale().convertToDouble(), inputs,
                                       maps, nullptr);
  grouped.getScoreRegion().takeBody(op.getScoreRegion());
  inheritAttributes(op, grouped);
  auto mergeHeads = [&](unsigned result) {
    Value merged =
        createView(b, loc, grouped->getResult(result), ArrayRef(resultSizes).drop_back(result));
    return castTensor(b, loc, merged, op.getType(result));
  };
  rewriter.replaceOp(op, {mergeHeads(0), mergeHeads(1)});
  return success();
}

void groupAttentionHeads(func::FuncOp function) {
  RewritePatternSet patterns(function.getContext());
  walkAndApplyPatterns(function, std::move(patterns.add(groupHeads)));
}

} // namespace mlir::strew
