#include "conversion/fuse/RareOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/PatternMatch.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cstdint>

namespace mlir::strew {
namespace {

using Mixed = SmallVector<OpFoldResult>;

/// The last dimension of `indices` holds one coordinate for each of `dims`.
struct Coordinates {
  TypedValue<RankedTensorType> indices;
  ArrayRef<int64_t> dims;

  int64_t batchRank() const { return indices.getType().getRank() - 1; }

  /// Null for a dimension that is taken whole.
  Value read(OpBuilder &builder, Location loc, ValueRange batch, int64_t dim) const {
    const auto *found = llvm::find(dims, dim);
    if (found == dims.end())
      return nullptr;
    SmallVector<Value> at(batch);
    at.push_back(builder.create<arith::ConstantIndexOp>(loc, found - dims.begin()));
    return getValueOrCreateCastToIndexLike(builder, loc, builder.getIndexType(),
                                           builder.create<tensor::ExtractOp>(loc, indices, at));
  }
};

void expand(RewriterBase &rewriter, tensor::GatherOp op) {
  Coordinates coordinates{op.getIndices(), op.getGatherDims()};
  RankedTensorType type = op.getType();
  int64_t sourceRank = op.getSourceType().getRank();
  bool keepsUnits = type.getRank() == coordinates.batchRank() + sourceRank;
  Mixed sizes = tensor::getMixedSizes(rewriter, op.getLoc(), op.getIndices());
  sizes.pop_back();
  for (int64_t dim : llvm::seq(sourceRank)) {
    if (!llvm::is_contained(coordinates.dims, dim))
      sizes.push_back(tensor::getMixedSize(rewriter, op.getLoc(), op.getSource(), dim));
    else if (keepsUnits)
      sizes.push_back(rewriter.getIndexAttr(1));
  }
  auto body = [&](OpBuilder &builder, Location loc, ValueRange) {
    SmallVector<Value> loops;
    for (int64_t loop : llvm::seq(type.getRank()))
      loops.push_back(builder.create<linalg::IndexOp>(loc, loop));
    int64_t next = coordinates.batchRank();
    ValueRange batch = ValueRange(loops).take_front(next);
    SmallVector<Value> at;
    for (int64_t dim : llvm::seq(sourceRank)) {
      Value given = coordinates.read(builder, loc, batch, dim);
      at.push_back(given ? given : loops[next]);
      next += !given || keepsUnits ? 1 : 0;
    }
    Value element = builder.create<tensor::ExtractOp>(loc, op.getSource(), at);
    builder.create<linalg::YieldOp>(loc, element);
  };
  Value empty = rewriter.create<tensor::EmptyOp>(op.getLoc(), sizes, type.getElementType());
  rewriter.replaceOpWithNewOp<linalg::GenericOp>(
      op, TypeRange(type), ValueRange(), ValueRange(empty),
      ArrayRef(rewriter.getMultiDimIdentityMap(type.getRank())),
      SmallVector<utils::IteratorType>(type.getRank(), utils::IteratorType::parallel), body);
}

void expand(RewriterBase &rewriter, tensor::ScatterOp op) {
  Coordinates coordinates{op.getIndices(), op.getScatterDims()};
  OpFoldResult zero = rewriter.getIndexAttr(0);
  OpFoldResult one = rewriter.getIndexAttr(1);
  auto insertOne = [&](OpBuilder &builder, Location loc, ValueRange batch,
                       ValueRange dest) -> scf::ValueVector {
    Mixed from = getAsOpFoldResult(batch);
    from.resize(op.getSourceType().getRank(), zero);
    Mixed taken = tensor::getMixedSizes(builder, loc, op.getSource());
    llvm::fill(MutableArrayRef(taken).take_front(batch.size()), one);
    Value tile = builder.create<tensor::ExtractSliceOp>(
        loc, op.getSourceType().clone(op.getSourceType().getShape().drop_front(batch.size())),
        op.getSource(), from, taken, Mixed(from.size(), one));
    Mixed to;
    Mixed sizes = tensor::getMixedSizes(builder, loc, op.getDest());
    for (int64_t dim : llvm::seq(op.getDestType().getRank())) {
      Value given = coordinates.read(builder, loc, batch, dim);
      to.push_back(given ? OpFoldResult(given) : zero);
      sizes[dim] = given ? one : sizes[dim];
    }
    return {builder.create<tensor::InsertSliceOp>(loc, tile, dest[0], to, sizes,
                                                  Mixed(to.size(), one))};
  };
  auto values = [&](ArrayRef<OpFoldResult> mixed) {
    return getValueOrCreateConstantIndexOp(rewriter, op.getLoc(), mixed);
  };
  Mixed counts = tensor::getMixedSizes(rewriter, op.getLoc(), op.getIndices());
  counts.pop_back();
  rewriter.replaceOp(op,
                     scf::buildLoopNest(rewriter, op.getLoc(), values(Mixed(counts.size(), zero)),
                                        values(counts), values(Mixed(counts.size(), one)),
                                        op.getDest(), insertOne)
                         .results);
}

void replaceWithBlock(RewriterBase &rewriter, Operation *op, Block &block) {
  Operation *yield = block.getTerminator();
  rewriter.inlineBlockBefore(&block, op);
  rewriter.replaceOp(op, yield->getOperands());
  rewriter.eraseOp(yield);
}

void expand(RewriterBase &rewriter, scf::ExecuteRegionOp op) {
  if (op.getRegion().hasOneBlock())
    replaceWithBlock(rewriter, op, op.getRegion().front());
}

void expand(RewriterBase &rewriter, scf::IndexSwitchOp op) {
  // The default takes in one case after another, as a chain of branches.
  Region &otherwise = op.getDefaultRegion();
  Location loc = op.getLoc();
  for (auto [number, region] : llvm::zip(op.getCases(), op.getCaseRegions())) {
    Region rest;
    rest.takeBody(otherwise);
    rewriter.createBlock(&otherwise);
    Value isCase =
        rewriter.create<arith::CmpIOp>(loc, arith::CmpIPredicate::eq, op.getArg(),
                                       rewriter.create<arith::ConstantIndexOp>(loc, number));
    auto branch = rewriter.create<scf::IfOp>(loc, op.getResultTypes(), isCase,
                                             /*addThenBlock=*/false, /*addElseBlock=*/false);
    branch.getThenRegion().takeBody(region);
    branch.getElseRegion().takeBody(rest);
    rewriter.create<scf::YieldOp>(loc, branch.getResults());
  }
  replaceWithBlock(rewriter, op, otherwise.front());
}

void expand(RewriterBase &rewriter, scf::ForallOp op) {
  auto iterate = [&](OpBuilder &builder, Location loc, ValueRange indices,
                     ValueRange outputs) -> scf::ValueVector {
    IRMapping mapping;
    mapping.map(op.getInductionVars(), indices);
    mapping.map(op.getRegionIterArgs(), outputs);
    for (Operation &inner : op.getBody()->without_terminator())
      builder.clone(inner, mapping);
    for (Operation &yielding : op.getTerminator().getYieldingOps()) {
      auto insert = cast<tensor::ParallelInsertSliceOp>(builder.clone(yielding, mapping));
      mapping.map(cast<tensor::ParallelInsertSliceOp>(yielding).getDest(),
                  builder.create<tensor::InsertSliceOp>(
                      loc, insert.getSource(), insert.getDest(), insert.getMixedOffsets(),
                      insert.getMixedSizes(), insert.getMixedStrides()));
      insert.erase();
    }
    scf::ValueVector results;
    for (Value output : op.getRegionIterArgs())
      results.push_back(mapping.lookup(output));
    return results;
  };
  rewriter.replaceOp(op, scf::buildLoopNest(rewriter, op.getLoc(), op.getLowerBound(rewriter),
                                            op.getUpperBound(rewriter), op.getStep(rewriter),
                                            op.getOutputs(), iterate)
                             .results);
}

} // namespace

void expandRareOps(func::FuncOp function) {
  IRRewriter rewriter(function.getContext());
  function.walk([&](Operation *op) {
    TypeSwitch<Operation *>(op)
        .Case<tensor::GatherOp, tensor::ScatterOp, scf::ExecuteRegionOp, scf::IndexSwitchOp,
              scf::ForallOp>([&](auto rare) {
          rewriter.setInsertionPoint(rare);
          expand(rewriter, rare);
        });
  });
}

} // namespace mlir::strew
