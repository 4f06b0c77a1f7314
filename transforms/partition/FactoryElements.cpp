#include "transforms/partition/FactoryElements.h"

#include "dialect/Elements.h"
#include "dialect/rules/Tensors.h"
#include "dialect/rules/ViewGroups.h"

#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cstddef>
#include <cstdint>
#include <vector>

namespace mlir::strew {

/// How many ops back an element is followed. This bounds the time, the stack and the code, which
/// could otherwise double with each concatenation.
constexpr size_t kMostSteps = 256;

/// Whether each element is one run of a body that is on scalars alone.
static bool isPointwise(Operation *op) {
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  return structured && structured.getIndexingMapMatchingResult(op->getResult(0)).isPermutation() &&
         !structured.getBlock()
              ->walk([](Operation *step) {
                return isa<tensor::DimOp, tensor::RankOp>(step) ||
                               llvm::any_of(step->getResults(), isTensor)
                           ? WalkResult::interrupt()
                           : WalkResult::advance();
              })
              .wasInterrupted();
}

bool isComputedByElement(Value factory) {
  Operation *op = factory.getDefiningOp();
  for (size_t step = 0; step < kMostSteps; ++step)
    if (isa<ViewOp, tensor::ExtractSliceOp, tensor::CastOp, StrideOrderOp>(op))
      op = op->getOperand(0).getDefiningOp();
  return isa<tensor::ConcatOp, tensor::PadOp>(op) || isPointwise(op);
}

namespace {

using Position = SmallVector<Value, 4>;

class ElementBuilder {
public:
  ElementBuilder(LocalBuilder &builder, const GlobalSizes &sizes, const IRMapping &scalars,
                 function_ref<Value(Value)> makeWhole)
      : b(builder), loc(builder.loc), sizes(sizes), scalars(scalars), makeWhole(makeWhole),
        outside(builder.saveInsertionPoint()) {}

  Value elementOf(Value tensor, const Position &at) {
    for (const Known &each : known)
      if (each.tensor == tensor && each.at == at)
        return each.element;
    Value element;
    if (++steps <= kMostSteps)
      element = TypeSwitch<Operation *, Value>(tensor.getDefiningOp())
                    .Case<tensor::EmptyOp, ViewOp, tensor::ExtractSliceOp, tensor::ConcatOp,
                          tensor::PadOp, linalg::LinalgOp>([&](auto op) { return compute(op, at); })
                    .Case<tensor::CastOp, StrideOrderOp>(
                        [&](Operation *op) { return elementOf(op->getOperand(0), at); })
                    .Default([](Operation *) { return nullptr; });
    if (!element)
      element = b.create<tensor::ExtractOp>(loc, whole(tensor), at);
    known.push_back({tensor, at, element});
    return element;
  }

private:
  struct Known {
    Value tensor;
    Position at;
    Value element;
  };

  Value whole(Value tensor) {
    OpBuilder::InsertionGuard guard(b);
    b.restoreInsertionPoint(outside);
    return makeWhole(tensor);
  }

  IndexValue local(OpFoldResult index) { return b.at(sizes.local(index)); }

  Value compute(tensor::EmptyOp op, const Position &) {
    return createZero(b, loc, op.getType().getElementType());
  }

  Value compute(ViewOp op, const Position &at) {
    Sizes from = sizes.of(op.getInput());
    Sizes to = sizes.of(op.getResult());
    Position read(from.size(), b.at(b.getIndexAttr(0)).materialize());
    for (const ViewGroup &group : getViewGroups(op)) {
      IndexValue flat = b.at(b.getIndexAttr(0));
      for (int64_t dim : llvm::seq(group.result.start, group.result.end()))
        flat = flat * b.at(to[dim]) + b.at(at[dim]);
      for (int64_t dim = group.input.end() - 1; dim > group.input.start; --dim) {
        IndexValue size = maxOf(b.at(from[dim]), IndexValue(1));
        read[dim] = (flat % size).materialize();
        flat = flat / size;
      }
      if (group.input.size > 0)
        read[group.input.start] = flat.materialize();
    }
    return elementOf(op.getInput(), read);
  }

  Value compute(tensor::ExtractSliceOp op, const Position &at) {
    llvm::SmallBitVector dropped = op.getDroppedDims();
    Position read;
    const Value *next = at.begin();
    for (auto [dim, offset, stride] : llvm::enumerate(op.getMixedOffsets(), op.getMixedStrides()))
      read.push_back((dropped[dim] ? local(offset) : local(offset) + b.at(*next++) * local(stride))
                         .materialize());
    return elementOf(op.getSource(), read);
  }

  /// The element of `part` at `at` if that lies within it in `dims`, and else the `other`.
  Value choose(Value part, const Position &at, const llvm::SmallBitVector &dims,
               function_ref<Value()> other) {
    if (llvm::is_contained(typeOf(part).getShape(), 0))
      return other();
    Value isInside = b.create<arith::ConstantIntOp>(loc, 1, 1);
    for (unsigned dim : dims.set_bits()) {
      Value size = b.at(sizes.of(part)[dim]).materialize();
      Value isWithin = b.create<arith::CmpIOp>(loc, arith::CmpIPredicate::ult, at[dim], size);
      isInside = b.createOrFold<arith::AndIOp>(loc, isWithin, isInside);
    }
    auto yield = [&](function_ref<Value()> element) {
      size_t visible = known.size();
      b.create<scf::YieldOp>(loc, element());
      known.resize(visible);
    };
    return b
        .create<scf::IfOp>(
            loc, isInside,
            [&](OpBuilder &, Location) { yield([&] { return elementOf(part, at); }); },
            [&](OpBuilder &, Location) { yield(other); })
        .getResult(0);
  }

  Value join(ValueRange parts, unsigned dim, Position at) {
    if (parts.size() == 1)
      return elementOf(parts.front(), at);
    llvm::SmallBitVector dims(at.size());
    return choose(parts.front(), at, dims.set(dim), [&] {
      at[dim] = (b.at(at[dim]) - b.at(sizes.of(parts.front())[dim])).materialize();
      return join(parts.drop_front(), dim, at);
    });
  }

  Value compute(tensor::ConcatOp op, const Position &at) {
    if (steps + op.getInputs().size() > kMostSteps)
      return nullptr;
    return join(op.getInputs(), static_cast<unsigned>(op.getDim()), at);
  }

  Value compute(tensor::PadOp op, const Position &at) {
    Position read;
    for (auto [index, low] : llvm::zip(at, op.getMixedLowPad()))
      read.push_back((b.at(index) - local(low)).materialize());
    return choose(op.getSource(), read, op.getPaddedDims(), [&]() -> Value {
      Value padding = op.getConstantPaddingValue();
      return op->isAncestor(padding.getParentRegion()->getParentOp())
                 ? b.clone(*padding.getDefiningOp())->getResult(0)
                 : scalars.lookup(padding);
    });
  }

  Value compute(linalg::LinalgOp op, const Position &at) {
    if (!isPointwise(op))
      return nullptr;
    Position loops(at.size());
    for (auto [dim, index] : llvm::enumerate(at))
      loops[op.getIndexingMapMatchingResult(op->getResult(0)).getDimPosition(dim)] = index;
    IRMapping mapping;
    for (OpOperand *operand : op.getOpOperandsMatchingBBargs()) {
      BlockArgument argument = op.getMatchingBlockArgument(operand);
      if (argument.use_empty())
        continue;
      Position read;
      for (AffineExpr index : op.getMatchingIndexingMap(operand).getResults())
        read.push_back(affine::expandAffineExpr(b, loc, index, loops, {}));
      mapping.map(argument, isTensor(operand->get()) ? elementOf(operand->get(), read)
                                                     : scalars.lookup(operand->get()));
    }
    visitUsedValuesDefinedAbove(op->getRegions(), [&](OpOperand *use) {
      mapping.map(use->get(),
                  isTensor(use->get()) ? whole(use->get()) : scalars.lookup(use->get()));
    });
    for (Operation &step : op.getBlock()->without_terminator()) {
      if (auto index = dyn_cast<linalg::IndexOp>(step)) {
        mapping.map(index.getResult(), loops[index.getDim()]);
        continue;
      }
      b.clone(step, mapping)->walk([&](linalg::IndexOp nested) {
        nested.replaceAllUsesWith(loops[nested.getDim()]);
        nested.erase();
      });
    }
    return mapping.lookup(op.getBlock()->getTerminator()->getOperand(0));
  }

  LocalBuilder &b;
  Location loc;
  const GlobalSizes &sizes;
  const IRMapping &scalars;
  function_ref<Value(Value)> makeWhole;
  OpBuilder::InsertPoint outside;
  /// The elements so far that dominate the insertion point.
  std::vector<Known> known;
  size_t steps = 0;
};

} // namespace

Value computeByElement(LocalBuilder &builder, const GlobalSizes &sizes, const IRMapping &scalars,
                       Value factory, const Sharding &sharding,
                       function_ref<Value(Value)> makeWhole) {
  ElementBuilder elements(builder, sizes, scalars, makeWhole);
  RankIndexing ranks = builder.indexing();
  Sizes shape = sizes.of(factory);
  return builder.generateElements(
      ranks.localShape(sharding, shape), getElementTypeOrSelf(factory), {},
      [&](ValueRange, ValueRange indices) {
        Position at;
        for (auto [dim, index] : llvm::enumerate(indices))
          at.push_back(
              builder.at(ranks.toGlobal(sharding, static_cast<int>(dim), shape[dim], index))
                  .materialize());
        return elements.elementOf(factory, at);
      });
}

} // namespace mlir::strew
