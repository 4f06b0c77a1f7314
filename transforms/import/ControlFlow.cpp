#include "transforms/import/Foreign.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/STLExtras.h"

#include <cstdint>
#include <optional>

namespace mlir::strew {
namespace {

/// A carried value that goes from `first` up to `limit` in steps of one.
struct Counter {
  unsigned position;
  int64_t first;
  int64_t limit;
};

/// The one op of a `linalg.map`, with the tensors or captured scalars that it reads.
template <typename Op>
struct Step {
  Op op;
  Value lhs;
  Value rhs;
};

} // namespace

template <typename Op>
static Step<Op> matchStep(Value tensor) {
  auto map = tensor.getDefiningOp<linalg::MapOp>();
  if (!map)
    return {};
  Block &body = map.getMapper().front();
  auto op = body.back().getOperand(0).getDefiningOp<Op>();
  if (!op)
    return {};
  auto source = [&](Value scalar) {
    auto argument = dyn_cast<BlockArgument>(scalar);
    return argument && argument.getOwner() == &body ? map.getInputs()[argument.getArgNumber()]
                                                    : scalar;
  };
  return {op, source(op.getLhs()), source(op.getRhs())};
}

static std::optional<int64_t> getConstant(Value value) {
  APInt number;
  return matchPattern(value, m_ConstantInt(&number)) ? number.trySExtValue() : std::nullopt;
}

static std::optional<Counter> findCounter(Operation *loop) {
  Block &condition = loop->getRegion(0).front();
  Block &body = loop->getRegion(1).front();
  auto test = matchStep<arith::CmpIOp>(condition.back().getOperand(0));
  if (!test.op || test.op.getPredicate() != arith::CmpIPredicate::slt ||
      !llvm::all_of(condition.without_terminator(),
                    [](Operation &op) { return isMemoryEffectFree(&op); }))
    return std::nullopt;
  auto tested = dyn_cast<BlockArgument>(test.lhs);
  if (!tested || tested.getOwner() != &condition)
    return std::nullopt;
  unsigned position = tested.getArgNumber();
  auto next = matchStep<arith::AddIOp>(body.back().getOperand(position));
  std::optional<int64_t> first = getConstant(loop->getOperand(position));
  std::optional<int64_t> limit = getConstant(test.rhs);
  if (!first || !limit || !next.op || next.lhs != body.getArgument(position) ||
      getConstant(next.rhs) != 1)
    return std::nullopt;
  return Counter{position, *first, *limit};
}

/// Moves the ops of `region` to the insertion point, and gives what they return.
static SmallVector<Value> moveBody(RewriterBase &rewriter, Region &region, ValueRange arguments) {
  Operation *last = &region.front().back();
  rewriter.inlineBlockBefore(&region.front(), rewriter.getInsertionBlock(),
                             rewriter.getInsertionPoint(), arguments);
  SmallVector<Value> results = last->getOperands();
  rewriter.eraseOp(last);
  return results;
}

namespace {

/// JAX carries everything that a body reads. Only what changes stays carried, so that a weight is
/// redistributed once, outside the loop.
class LoopImporter {
public:
  LoopImporter(RewriterBase &rewriter, Operation *op)
      : rewriter(rewriter), op(op), loc(op->getLoc()), changes(op->getNumOperands()) {
    Block &body = op->getRegion(1).front();
    for (BlockArgument argument : body.getArguments()) {
      unsigned position = argument.getArgNumber();
      Value next = body.back().getOperand(position);
      changes[position] = next != argument && next != op->getOperand(position);
      if (changes[position])
        continue;
      for (Region &region : op->getRegions())
        region.getArgument(position).replaceAllUsesWith(op->getOperand(position));
    }
  }

  /// With a trip count, plans weigh the body rightly and reports can count its collectives.
  void buildFor(const Counter &counter) {
    changes.reset(counter.position);
    auto constant = [&](int64_t number) -> Value {
      return rewriter.create<arith::ConstantIndexOp>(loc, number);
    };
    auto setCounter = [&](SmallVector<Value> values, Value index) {
      Type element = cast<ShapedType>(values[counter.position].getType()).getElementType();
      Value scalar = rewriter.createOrFold<arith::IndexCastOp>(loc, element, index);
      Value empty = rewriter.create<tensor::EmptyOp>(loc, ArrayRef<int64_t>(), element);
      values[counter.position] = rewriter.create<linalg::FillOp>(loc, scalar, empty).getResult(0);
      return values;
    };
    Value first = constant(counter.first);
    Value last = constant(std::max(counter.first, counter.limit));
    auto loop =
        rewriter.create<scf::ForOp>(loc, first, last, constant(1), carried(op->getOperands()),
                                    [](OpBuilder &, Location, Value, ValueRange) {});
    rewriter.setInsertionPointToEnd(loop.getBody());
    SmallVector<Value> next =
        moveBody(rewriter, op->getRegion(1),
                 setCounter(all(loop.getRegionIterArgs()), loop.getInductionVar()));
    rewriter.create<scf::YieldOp>(loc, carried(next));
    rewriter.setInsertionPoint(op);
    rewriter.replaceOp(op, setCounter(all(loop.getResults()), last));
  }

  void buildWhile() {
    SmallVector<Value> inits = carried(op->getOperands());
    auto noBody = [](OpBuilder &, Location, ValueRange) {};
    auto loop =
        rewriter.create<scf::WhileOp>(loc, ValueRange(inits).getTypes(), inits, noBody, noBody);
    rewriter.setInsertionPointToEnd(loop.getBeforeBody());
    Value holds = moveBody(rewriter, op->getRegion(0), all(loop.getBeforeArguments())).front();
    rewriter.create<scf::ConditionOp>(loc,
                                      rewriter.create<tensor::ExtractOp>(loc, holds, ValueRange()),
                                      loop.getBeforeArguments());
    rewriter.setInsertionPointToEnd(loop.getAfterBody());
    SmallVector<Value> next = moveBody(rewriter, op->getRegion(1), all(loop.getAfterArguments()));
    rewriter.create<scf::YieldOp>(loc, carried(next));
    rewriter.replaceOp(op, all(loop.getResults()));
  }

private:
  SmallVector<Value> carried(ValueRange values) const {
    return llvm::map_to_vector(changes.set_bits(), [&](unsigned index) { return values[index]; });
  }

  SmallVector<Value> all(ValueRange carriedValues) const {
    SmallVector<Value> values = op->getOperands();
    for (auto [position, value] : llvm::zip(changes.set_bits(), carriedValues))
      values[position] = value;
    return values;
  }

  RewriterBase &rewriter;
  Operation *op;
  Location loc;
  llvm::BitVector changes;
};

} // namespace

LogicalResult importWhile(RewriterBase &rewriter, Operation *op) {
  TypeRange types = op->getResultTypes();
  Type flag = RankedTensorType::get({}, rewriter.getI1Type());
  if (op->getNumRegions() != 2 || !llvm::equal(op->getOperandTypes(), types) ||
      !hasSignature(op->getRegion(0), types, flag) || !hasSignature(op->getRegion(1), types, types))
    return reportMalformed(op);
  LoopImporter importer(rewriter, op);
  if (std::optional<Counter> counter = findCounter(op))
    importer.buildFor(*counter);
  else
    importer.buildWhile();
  return success();
}

/// The last branch of a `case` takes every index that no other does. An `if` takes its first on 1.
LogicalResult importCase(RewriterBase &rewriter, Operation *op) {
  auto type =
      op->getNumOperands() == 1 ? dyn_cast<RankedTensorType>(op->getOperand(0).getType()) : nullptr;
  if (!type || type.getRank() != 0 || !type.getElementType().isSignlessInteger() ||
      op->getNumRegions() == 0 || !llvm::all_of(op->getRegions(), [&](Region &region) {
        return hasSignature(region, {}, op->getResultTypes());
      }))
    return reportMalformed(op);
  Location loc = op->getLoc();
  Value index = rewriter.create<tensor::ExtractOp>(loc, op->getOperand(0), ValueRange());
  // Each branch lies in the else block of the one before it.
  SmallVector<Value> results;
  auto give = [&](ValueRange values) {
    if (rewriter.getInsertionBlock() == op->getBlock())
      results = values;
    else
      rewriter.create<scf::YieldOp>(loc, values);
  };
  for (Region &region : op->getRegions().drop_back()) {
    Value matches = index;
    if (!index.getType().isInteger(1))
      matches = rewriter.create<arith::CmpIOp>(
          loc, arith::CmpIPredicate::eq, index,
          rewriter.create<arith::ConstantIntOp>(loc, index.getType(), region.getRegionNumber()));
    auto branch = rewriter.create<scf::IfOp>(loc, op->getResultTypes(), matches,
                                             /*addThenBlock=*/true, /*addElseBlock=*/true);
    give(branch.getResults());
    rewriter.setInsertionPointToEnd(branch.thenBlock());
    give(moveBody(rewriter, region, {}));
    rewriter.setInsertionPointToEnd(branch.elseBlock());
  }
  give(moveBody(rewriter, op->getRegions().back(), {}));
  rewriter.replaceOp(op, results);
  return success();
}

} // namespace mlir::strew
