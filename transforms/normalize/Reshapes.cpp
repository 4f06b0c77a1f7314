// Every reshape becomes a strew.view with its sizes, and every concatenation a tensor.concat.

#include "transforms/normalize/Rewrites.h"

#include "dialect/analysis/Walk.h"
#include "dialect/rules/Tensors.h"
#include "dialect/rules/ViewGroups.h"
#include "transforms/normalize/Rewriting.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "llvm/ADT/STLExtras.h"

#include <cstdint>
#include <numeric>
#include <tuple>
#include <utility>

namespace mlir::strew {

static LogicalResult expandCat(CatOp op, PatternRewriter &rewriter) {
  SmallVector<Value> inputs = op.getJoinedInputs();
  if (inputs.empty())
    return replaceKeepingAttributes(rewriter, op, op.getInputs().front());
  return replaceKeepingAttributes(
      rewriter, op, rewriter.create<tensor::ConcatOp>(op.getLoc(), op.getJoinedDim(), inputs));
}

/// Drops empty operands, and takes in concatenations that only it uses.
static LogicalResult mergeConcats(tensor::ConcatOp op, PatternRewriter &rewriter) {
  SmallVector<Value> inputs;
  for (Value input : op.getInputs()) {
    auto inner = input.getDefiningOp<tensor::ConcatOp>();
    if (inner && inner.getDim() == op.getDim() && input.hasOneUse() &&
        !inner->hasAttr(kResultShardingsAttr))
      llvm::append_range(inputs, inner.getInputs());
    else if (typeOf(input).getDimSize(op.getDim()) != 0)
      inputs.push_back(input);
  }
  if (inputs.size() < 2)
    return replaceKeepingAttributes(rewriter, op,
                                    inputs.empty() ? op.getInputs().front() : inputs.front());
  if (llvm::equal(inputs, op.getInputs()))
    return failure();
  rewriter.modifyOpInPlace(op, [&] { op.getInputsMutable().assign(inputs); });
  return success();
}

/// A broadcast into [count, size] for each dimension that repeats, flattened.
static LogicalResult expandRepeat(RepeatOp op, PatternRewriter &rewriter) {
  Location loc = op.getLoc();
  SmallVector<OpFoldResult> given = tensor::getMixedSizes(rewriter, loc, op.getInput());
  int64_t added = op.getType().getRank() - static_cast<int64_t>(given.size());
  SmallVector<OpFoldResult> kept;
  SmallVector<OpFoldResult> wide;
  SmallVector<OpFoldResult> flat;
  SmallVector<int64_t> repeated;
  for (auto [dim, size] : llvm::enumerate(op.getType().getShape())) {
    int64_t from = static_cast<int64_t>(dim) - added;
    int64_t base = from < 0 ? 1 : op.getInput().getType().getDimSize(from);
    bool repeats = from < 0 || base != size;
    if (repeats) {
      repeated.push_back(static_cast<int64_t>(wide.size()));
      wide.push_back(rewriter.getIndexAttr(size / base));
    }
    if (!repeats || base != 1)
      wide.push_back(kept.emplace_back(given[from]));
    flat.push_back(repeats ? rewriter.getIndexAttr(size) : given[from]);
  }
  Value input = createView(rewriter, loc, op.getInput(), kept);
  if (!repeated.empty()) {
    Value empty = rewriter.create<tensor::EmptyOp>(loc, wide, op.getType().getElementType());
    input = rewriter.create<linalg::BroadcastOp>(loc, input, empty, repeated)->getResult(0);
  }
  return replaceKeepingAttributes(rewriter, op, createView(rewriter, loc, input, flat));
}

static LogicalResult replaceWithView(RewriterBase &rewriter, Operation *op,
                                     function_ref<Value(int64_t)> dynamicSize) {
  auto sizes = sizesOf(rewriter, typeOf(op->getResult(0)), dynamicSize);
  return replaceKeepingAttributes(rewriter, op,
                                  createView(rewriter, op->getLoc(), op->getOperand(0), sizes));
}

static Value productOfSizes(RewriterBase &rewriter, Location loc, Value tensor,
                            ArrayRef<int64_t> dims) {
  Value product;
  for (int64_t dim : dims) {
    Value size = rewriter.createOrFold<tensor::DimOp>(loc, tensor, dim);
    product = product ? rewriter.createOrFold<arith::MulIOp>(loc, product, size) : size;
  }
  return product ? product : rewriter.create<arith::ConstantIndexOp>(loc, 1);
}

/// Makes dynamic sizes explicit, and merges the view with one before it.
static LogicalResult mergeViews(ViewOp op, PatternRewriter &rewriter) {
  Location loc = op.getLoc();
  RankedTensorType from = op.getInput().getType();
  RankedTensorType to = op.getType();
  auto earlier = op.getInput().getDefiningOp<ViewOp>();
  bool isExplicit = op.getSizes().size() == to.getNumDynamicDims();
  if (isExplicit && (!earlier || earlier->hasAttr(kResultShardingsAttr)) &&
      (from != to || !to.hasStaticShape()))
    return failure();
  SmallVector<int64_t> dynamicDims;
  for (int64_t dim : llvm::seq(from.getRank()))
    if (from.isDynamicDim(dim))
      dynamicDims.push_back(dim);
  auto staticCount = [](RankedTensorType type) {
    return ShapedType::getNumElements(
        llvm::filter_to_vector(type.getShape(), ShapedType::isStatic));
  };
  return replaceWithView(rewriter, op, [&](int64_t dim) -> Value {
    if (isExplicit)
      return op.getSizes()[to.getDynamicDimIndex(dim)];
    if (to.getNumDynamicDims() > 1)
      return productOfSizes(rewriter, loc, op.getInput(), dynamicDims[to.getDynamicDimIndex(dim)]);
    int64_t common = std::gcd(staticCount(from), staticCount(to));
    auto constant = [&](int64_t count) {
      return rewriter.create<arith::ConstantIndexOp>(loc, count / common);
    };
    Value dynamicCount = productOfSizes(rewriter, loc, op.getInput(), dynamicDims);
    Value count =
        rewriter.createOrFold<arith::MulIOp>(loc, dynamicCount, constant(staticCount(from)));
    return rewriter.createOrFold<arith::DivSIOp>(loc, count, constant(staticCount(to)));
  });
}

static LogicalResult viewReshape(tensor::ReshapeOp op, PatternRewriter &rewriter) {
  Location loc = op.getLoc();
  return replaceWithView(rewriter, op, [&](int64_t dim) -> Value {
    Value index = rewriter.create<arith::ConstantIndexOp>(loc, dim);
    Value size = rewriter.createOrFold<tensor::ExtractOp>(loc, op.getShape(), index);
    if (size.getType().isIndex())
      return size;
    if (auto cast = size.getDefiningOp<arith::IndexCastOp>();
        cast && cast.getIn().getType().isIndex())
      return cast.getIn();
    return rewriter.createOrFold<arith::IndexCastOp>(loc, rewriter.getIndexType(), size);
  });
}

static LogicalResult viewCollapse(tensor::CollapseShapeOp op, PatternRewriter &rewriter) {
  return replaceWithView(rewriter, op, [&](int64_t dim) {
    return productOfSizes(rewriter, op.getLoc(), op.getSrc(), op.getReassociationIndices()[dim]);
  });
}

static LogicalResult viewExpand(tensor::ExpandShapeOp op, PatternRewriter &rewriter) {
  SmallVector<OpFoldResult> sizes = op.getMixedOutputShape();
  return replaceWithView(rewriter, op, [&](int64_t dim) -> Value {
    // A dimension that is not split keeps its size, whatever value names it.
    for (auto [source, group] : llvm::enumerate(op.getReassociationIndices()))
      if (ArrayRef(group) == ArrayRef(dim))
        return productOfSizes(rewriter, op.getLoc(), op.getSrc(), static_cast<int64_t>(source));
    return getValueOrCreateConstantIndexOp(rewriter, op.getLoc(), sizes[dim]);
  });
}

void populateReshapePatterns(RewritePatternSet &patterns) {
  patterns.add(expandCat).add(mergeConcats).add(expandRepeat);
  patterns.add(mergeViews).add(viewReshape).add(viewCollapse).add(viewExpand);
}

/// The sizes of the input of `op`, with each group flattened that it both merges and divides.
static SmallVector<OpFoldResult> getHalfwaySizes(RewriterBase &rewriter, ViewOp op) {
  SmallVector<OpFoldResult> sizes;
  RankedTensorType type = op.getInput().getType();
  for (const ViewGroup &group : getViewGroups(op)) {
    ArrayRef<int64_t> from = type.getShape().slice(group.input.start, group.input.size);
    ArrayRef<int64_t> to = op.getType().getShape().slice(group.result.start, group.result.size);
    if (from.size() > 1 && to.size() > 1 && ShapedType::isStaticShape(from) &&
        ShapedType::isStaticShape(to))
      sizes.push_back(rewriter.getIndexAttr(ShapedType::getNumElements(from)));
    else
      for (int64_t dim : llvm::seq(group.input.start, group.input.end()))
        sizes.push_back(tensor::getMixedSize(rewriter, op.getLoc(), op.getInput(), dim));
  }
  return sizes;
}

void splitViews(func::FuncOp function) {
  IRRewriter rewriter(function.getContext());
  DenseMap<std::tuple<Block *, Value, Type>, Value> halves;
  // An earlier view of the same input, in this block or one around it, or else a place for one.
  auto earlierView = [&](ViewOp op, Type type) -> Value & {
    for (Operation *inner = op; inner != function; inner = inner->getParentOp())
      if (auto found = halves.find({inner->getBlock(), op.getInput(), type}); found != halves.end())
        return found->second;
    return halves[{op->getBlock(), op.getInput(), type}];
  };
  walkOutsideBodies(function, [&](ViewOp op) {
    if (op->hasAttr(kResultShardingsAttr))
      return;
    rewriter.setInsertionPoint(op);
    auto [shape, sizes] = decomposeMixedValues(getHalfwaySizes(rewriter, op));
    if (std::cmp_equal(shape.size(), op.getInput().getType().getRank())) {
      // The program may have the halfway view itself, and twins would be planned apart.
      if (op.getType().hasStaticShape() && op->getAttrs().empty()) {
        Value &twin = earlierView(op, op.getType());
        if (twin)
          rewriter.replaceOp(op, twin);
        else
          twin = op;
      }
      return;
    }
    Type type = op.getType().clone(shape);
    Value &half = earlierView(op, type);
    if (!half)
      half = rewriter.create<ViewOp>(op.getLoc(), type, op.getInput(), sizes);
    op.getInputMutable().assign(half);
  });
}

} // namespace mlir::strew
