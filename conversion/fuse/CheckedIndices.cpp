#include "conversion/fuse/CheckedIndices.h"

#include "dialect/Dialect.h"
#include "dialect/Elements.h"
#include "support/DeadOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/OwningOpRef.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallBitVector.h"

#include <cstdint>

namespace mlir::strew {

using linalg::GenericOp;

static void assertBefore(CheckedIndexOp op) {
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  builder.create<cf::AssertOp>(
      builder.create<arith::CmpIOp>(arith::CmpIPredicate::ult, op.getIndex(), op.getSize()),
      op.getMessage());
}

/// Leaves in a copy of a body only the assertion of `index`, and what leads to it.
static void keepOnlyCheck(Region &body, CheckedIndexOp index) {
  body.walk([](cf::AssertOp other) { other.erase(); });
  assertBefore(index);
  for (Operation *inner = index; inner->getParentRegion() != &body; inner = inner->getParentOp()) {
    for (Region &branch : inner->getParentOp()->getRegions()) {
      for (Block &block : branch) {
        auto builder = OpBuilder::atBlockTerminator(&block);
        for (OpOperand &yielded : block.back().getOpOperands())
          yielded.set(createZero(builder, index.getLoc(), yielded.get().getType()));
      }
    }
  }
  auto builder = OpBuilder::atBlockTerminator(&body.front());
  body.front().back().setOperands(
      Value(builder.create<arith::ConstantIntOp>(index.getLoc(), builder.getI1Type(), 1)));
  removeDeadOps(body.getParentOp());
}

/// Checks `index` in an op of its own, over only the loops of `op` that it depends on. Fails if
/// that would save nothing.
static LogicalResult checkApart(GenericOp op, CheckedIndexOp index) {
  for (Operation *outer = index->getParentOp(); outer != op; outer = outer->getParentOp())
    if (!isa<scf::IfOp>(outer))
      return failure();
  IRMapping copies;
  const OwningOpRef<Operation *> copy = op->clone(copies);
  Region &body = copy.get()->getRegion(0);
  keepOnlyCheck(body, copies.lookup(index.getResult()).getDefiningOp<CheckedIndexOp>());

  SmallVector<Value> inputs;
  SmallVector<AffineMap> maps;
  llvm::SmallBitVector unused(op.getNumLoops(), true);
  for (auto [operand, element] : llvm::zip(op->getOpOperands(), body.getArguments())) {
    if (element.use_empty())
      continue;
    if (op.isDpsInit(&operand))
      return failure();
    inputs.push_back(operand.get());
    unused &= getUnusedDimsBitVector(maps.emplace_back(op.getMatchingIndexingMap(&operand)));
  }
  body.walk([&](linalg::IndexOp loop) { unused.reset(loop.getDim()); });
  const SmallVector<int64_t> counts = op.getStaticLoopRanges();
  if (llvm::all_of(unused.set_bits(), [&](unsigned loop) { return counts[loop] == 1; }))
    return failure();
  if (llvm::is_contained(counts, 0))
    return success();

  ImplicitLocOpBuilder builder(index.getLoc(), op);
  SmallVector<OpFoldResult> sizes;
  SmallVector<uint64_t> newLoops;
  Value least;
  for (auto [loop, range] :
       llvm::enumerate(cast<linalg::LinalgOp>(*op).createLoopRanges(builder, op.getLoc()))) {
    newLoops.push_back(sizes.size());
    if (!unused[loop])
      sizes.push_back(ShapedType::isStatic(counts[loop]) ? builder.getIndexAttr(counts[loop])
                                                         : range.size);
    else if (auto size = dyn_cast<Value>(range.size))
      least = least ? builder.create<arith::MinSIOp>(least, size) : size;
  }
  // If one of the other loops is empty, the op reads nothing.
  if (least) {
    Value runs = builder.create<arith::CmpIOp>(arith::CmpIPredicate::sgt, least,
                                               builder.create<arith::ConstantIndexOp>(0));
    builder.setInsertionPointToStart(
        builder.create<scf::IfOp>(runs, /*withElseRegion=*/false).thenBlock());
  }
  for (AffineMap &map : maps)
    map = compressDims(map, unused);
  maps.push_back(builder.getMultiDimIdentityMap(sizes.size()));
  body.walk([&](linalg::IndexOp loop) { loop.setDim(newLoops[loop.getDim()]); });
  body.front().eraseArguments([](BlockArgument element) { return element.use_empty(); });
  body.addArgument(builder.getI1Type(), op.getLoc());
  // Nothing reads the result, but it gives the loops their sizes.
  Value flags = builder.create<tensor::EmptyOp>(sizes, builder.getI1Type());
  builder
      .create<GenericOp>(
          flags.getType(), inputs, flags, maps,
          SmallVector<utils::IteratorType>(sizes.size(), utils::IteratorType::parallel))
      .getRegion()
      .takeBody(body);
  return success();
}

void lowerCheckedIndices(func::FuncOp function) {
  SmallVector<CheckedIndexOp> indices;
  function.walk([&](CheckedIndexOp op) { indices.push_back(op); });
  for (CheckedIndexOp op : indices) {
    auto generic = op->getParentOfType<GenericOp>();
    if (!generic || failed(checkApart(generic, op)))
      assertBefore(op);
    // A GPU goes on after a failed assertion.
    ImplicitLocOpBuilder builder(op.getLoc(), op);
    Value last = builder.createOrFold<arith::SubIOp>(op.getSize(),
                                                     builder.create<arith::ConstantIndexOp>(1));
    op.replaceAllUsesWith(builder.createOrFold<arith::MinUIOp>(op.getIndex(), last));
    op.erase();
  }
}

} // namespace mlir::strew
