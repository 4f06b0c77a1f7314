// The local form of a linalg op: the same op on pieces, with a body that still sees global indices,
// counts whole terms once, and looks up only the rows that the rank holds.

#include "transforms/partition/LocalOp.h"

#include "dialect/Elements.h"
#include "dialect/analysis/Scatters.h"
#include "dialect/rules/Body.h"
#include "dialect/rules/PartialFlow.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"

#include <cstdint>
#include <optional>

namespace mlir::strew {
namespace {

class LinalgLocalizer {
public:
  LinalgLocalizer(LocalBuilder &builder, const LocalOp &local)
      : b(builder), loc(builder.loc), local(local), rule(local.rule), roles(local.strategy.roles),
        op(cast<linalg::LinalgOp>(local.op)), body(*op.getBlock()),
        loops(static_cast<int>(op.getNumLoops())) {}

  SmallVector<Value> run() {
    bool multiplies = rule.productLoops > 0;
    fetchWindows();
    matchResults();
    dropPromises();
    countWholeTermsOnce();
    makeIndicesGlobal();
    maskLookups();
    if (needsWidening())
      widenBody(multiplies);
    if (!bodyChanged)
      return op->getResults();
    hoistInvariantIndices(op);
    if (isa<linalg::GenericOp>(op))
      return op->getResults();
    // A named op prints no body, so only a generic one can have another than its own.
    IRRewriter rewriter(op.getContext());
    rewriter.setInsertionPoint(op);
    linalg::GenericOp generic = linalg::generalizeNamedOp(rewriter, op).value();
    inheritAttributes(local.original, generic);
    return generic.getResults();
  }

private:
  void fetchWindows() {
    if (local.strategy.shifted.empty())
      return;
    for (int tensor : llvm::seq(rule.operandCount))
      if (std::optional<Transfer> halo = getShift(rule, local.strategy, tensor))
        local.uses[tensor]->set(local.shifter.emit(local, tensor, *halo, local.uses[tensor]->get(),
                                                   [](int, int) { return IndexValue(0); }));
  }

  void matchResults() {
    for (auto [index, init, result] : llvm::enumerate(op.getDpsInitsMutable(), op->getResults())) {
      int tensor = rule.operandCount + static_cast<int>(index);
      const Sharding &sharding = local.strategy.shardings[tensor];
      RankedTensorType type = b.localType(rule.tensors[tensor].type, sharding);
      if (init.get().getType() != type)
        init.set(init.get().getDefiningOp<tensor::EmptyOp>()
                     ? b.createEmpty(rule.tensors[tensor].type, sharding, local.sizes[tensor])
                     : convertFloats(b, loc, init.get(), type.getElementType()));
      result.setType(type);
    }
  }

  /// A piece may overflow or be infinite, whatever the program promises of the whole value.
  void dropPromises() {
    if (!local.resultSharding().combiner())
      return;
    using arith::FastMathFlags;
    for (Operation &step : body) {
      if (auto integer = dyn_cast<arith::ArithIntegerOverflowFlagsInterface>(step))
        step.setAttr(integer.getIntegerOverflowAttrName(),
                     b.getAttr<arith::IntegerOverflowFlagsAttr>(arith::IntegerOverflowFlags::none));
      if (auto real = dyn_cast<arith::ArithFastMathInterface>(step);
          real && real.getFastMathFlagsAttr())
        step.setAttr(real.getFastMathAttrName(),
                     b.getAttr<arith::FastMathFlagsAttr>(arith::bitEnumClear(
                         real.getFastMathFlagsAttr().getValue(), FastMathFlags::ninf)));
    }
  }

  void countWholeTermsOnce() {
    SmallVector<std::pair<SubAxis, PartialFlow>, 1> flows;
    for (const Placement &role : roles.placements) {
      if (!role.isPartial())
        continue;
      auto sources = llvm::map_to_vector(rule.linearities[role.dim].operands, [&](int tensor) {
        return getScalarRead(op, *local.uses[tensor]);
      });
      if (std::optional<PartialFlow> flow = tracePartials(body, sources, role.combiner))
        flows.emplace_back(role.axis, std::move(*flow));
    }
    for (auto &[axis, flow] : flows) {
      for (auto [use, combiner, isSubtracted] : flow.wholeTerms) {
        b.setInsertionPoint(use->getOwner());
        // Adding -0 changes nothing, and neither does subtracting +0.
        Value neutral = isSubtracted ? createZero(b, loc, use->get().getType())
                                     : createIdentity(b, loc, use->get().getType(), combiner);
        use->set(b.create<arith::SelectOp>(loc, b.indexing().isFirst({axis}), use->get(), neutral));
        bodyChanged = true;
      }
    }
  }

  /// Whether `use` indexes a dimension of a table that is divided along with that very loop.
  bool staysLocal(OpOperand &use, int loop) const {
    for (auto [tensor, table] : llvm::enumerate(local.uses))
      if (table->getOwner() == use.getOwner() && isa<tensor::ExtractOp>(use.getOwner()))
        return rule.tensors[tensor].dims[use.getOperandNumber() - 1].factor == loop;
    return false;
  }

  /// A scatter compares local indices, so that it stays one. Gives the loops that it addresses.
  SmallVector<uint64_t> makePositionsLocal() {
    auto generic = dyn_cast<linalg::GenericOp>(*op);
    SmallVector<uint64_t> addressed;
    for (auto [loop, position] :
         generic ? getAddressedLoops(generic) : SmallVector<AddressedLoop>()) {
      auto factor = static_cast<int>(loop);
      if (!roles.cuts(factor))
        continue;
      b.setInsertionPoint(position->getOwner());
      OpFoldResult size = local.sizeOf(factor);
      IndexValue held = b.at(b.indexing().toLocal(roles, factor, size, position->get()));
      position->set(
          ifWithin(b.at(position->get()), b.at(size), held, IndexValue(-1)).materialize());
      addressed.push_back(loop);
      bodyChanged = true;
    }
    return addressed;
  }

  void makeIndicesGlobal() {
    SmallVector<uint64_t> addressed = makePositionsLocal();
    SmallVector<linalg::IndexOp> indices;
    body.walk([&](linalg::IndexOp index) {
      if (index->getParentOfType<linalg::LinalgOp>() == op &&
          roles.cuts(static_cast<int>(index.getDim())) &&
          !llvm::is_contained(addressed, index.getDim()))
        indices.push_back(index);
    });
    for (linalg::IndexOp index : indices) {
      auto loop = static_cast<int>(index.getDim());
      SmallVector<OpOperand *> uses;
      for (OpOperand &use : index->getUses())
        if (!staysLocal(use, loop))
          uses.push_back(&use);
      if (uses.empty())
        continue;
      b.setInsertionPointAfter(index);
      Value global = b.at(b.indexing().toGlobal(roles, loop, local.sizeOf(loop), index.getResult()))
                         .materialize();
      for (OpOperand *use : uses)
        use->set(global);
      bodyChanged = true;
    }
  }

  /// The rank that holds a looked-up `element` computes the results just as an unsharded program
  /// does. The others add nothing to them.
  void yieldOnlyIfHeld(Value element, ValueRange indices) {
    b.setInsertionPoint(body.getTerminator());
    for (OpOperand &init : op.getDpsInitsMutable()) {
      OpOperand *yielded = op.getMatchingYieldValue(&init);
      if (yielded->get() == element)
        continue;
      bool accumulates =
          rule.tensors[llvm::find(local.uses, &init) - local.uses.begin()].combiner.has_value();
      Value nothing = accumulates ? op.getMatchingBlockArgument(&init)
                                  : createIdentity(b, loc, yielded->get().getType(), Combiner::Sum);
      yielded->set(b.create<arith::SelectOp>(loc, b.areHeld(indices), yielded->get(), nothing));
    }
  }

  void maskLookups() {
    for (auto [tensor, use] : llvm::enumerate(local.uses)) {
      auto extract = dyn_cast<tensor::ExtractOp>(use->getOwner());
      if (!extract)
        continue;
      b.setInsertionPoint(extract);
      const Sharding &held = local.strategy.shardings[tensor];
      SmallVector<Value> indices = extract.getIndices();
      SmallVector<Value> mayMiss;
      for (int dim : llvm::seq(static_cast<int>(indices.size()))) {
        if (!held.cuts(dim) || rule.tensors[tensor].dims[dim].factor < loops)
          continue;
        indices[dim] = b.at(b.indexing().toLocal(held, dim, local.sizes[tensor][dim], indices[dim]))
                           .materialize();
        mayMiss.push_back(indices[dim]);
      }
      if (mayMiss.empty() && getElementTypeOrSelf(use->get()) == extract.getType())
        continue;
      Value element = b.extractOrIdentity(use->get(), indices, mayMiss, Combiner::Sum);
      if (element.getType() != extract.getType())
        widened.insert(element);
      extract.replaceAllUsesWith(element);
      extract.erase();
      if (!mayMiss.empty())
        yieldOnlyIfHeld(element, mayMiss);
      bodyChanged = true;
    }
  }

  bool needsWidening() {
    bool hasWideOperand = false;
    for (auto [use, sharding] : llvm::zip(local.uses, local.strategy.shardings)) {
      if (use->getOwner() != op || use->getOperandNumber() >= body.getNumArguments())
        continue;
      BlockArgument argument = op.getMatchingBlockArgument(use);
      Type declared = argument.getType();
      if (declared == getElementTypeOrSelf(use->get()))
        continue;
      hasWideOperand = true;
      argument.setType(getElementTypeOrSelf(use->get()));
      if (sharding.combiner()) {
        widened.insert(argument);
      } else if (!argument.use_empty()) {
        // A whole init is wide only because its result is.
        b.setInsertionPointToStart(&body);
        auto narrowed = b.create<arith::TruncFOp>(loc, declared, argument);
        argument.replaceAllUsesExcept(narrowed, narrowed);
      }
    }
    return hasWideOperand || !widened.empty();
  }

  /// Carries on in f32 wherever a partial sum of narrow floats goes.
  void widenBody(bool multiplies) {
    Type wide = b.getF32Type();
    auto isNarrow = [](Value value) {
      return value.getType().isFloat(16) || isFloat8(value.getType());
    };
    for (Operation &step : llvm::make_early_inc_range(body.without_terminator())) {
      bool isReached =
          llvm::any_of(step.getOperands(), [&](Value v) { return widened.contains(v); });
      if (!isReached && !(multiplies && isa<arith::MulFOp>(step) && isNarrow(step.getResult(0))))
        continue;
      b.setInsertionPoint(&step);
      if (isa<arith::ExtFOp>(step) && step.getResult(0).getType() == wide) {
        step.getResult(0).replaceAllUsesWith(step.getOperand(0));
        step.erase();
        continue;
      }
      for (OpOperand &use : step.getOpOperands())
        if (isNarrow(use.get()))
          use.set(widen(b, loc, use.get(), wide));
      for (Value result : step.getResults()) {
        if (isNarrow(result)) {
          result.setType(wide);
          widened.insert(result);
        }
      }
    }
    b.setInsertionPoint(body.getTerminator());
    for (auto [use, result] : llvm::zip(body.getTerminator()->getOpOperands(), op->getResults()))
      use.set(widen(b, loc, use.get(), getElementTypeOrSelf(result)));
    bodyChanged = true;
  }

  LocalBuilder &b;
  Location loc;
  const LocalOp &local;
  const Rule &rule;
  const Roles &roles;
  linalg::LinalgOp op;
  Block &body;
  int loops;
  bool bodyChanged = false;
  DenseSet<Value> widened;
};

} // namespace

SmallVector<Value> localizeLinalg(LocalBuilder &builder, const LocalOp &local) {
  return LinalgLocalizer(builder, local).run();
}

} // namespace mlir::strew
