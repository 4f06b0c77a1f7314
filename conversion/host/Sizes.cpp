#include "conversion/host/Sizes.h"

#include "conversion/ir/Ops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::strew {

SmallVector<OpOperand *, 2> sourcesOf(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  Operation *op = argument ? argument.getOwner()->getParentOp() : value.getDefiningOp();
  unsigned number = argument ? argument.getArgNumber() : cast<OpResult>(value).getResultNumber();
  if (auto branch = dyn_cast<scf::IfOp>(op))
    return {&branch.thenYield()->getOpOperand(number), &branch.elseYield()->getOpOperand(number)};
  if (auto loop = dyn_cast<scf::ForOp>(op); loop && value != loop.getInductionVar()) {
    number -= bool(argument);
    return {&loop.getInitArgsMutable()[number], &loop.getBody()->back().getOpOperand(number)};
  }
  auto loop = dyn_cast<scf::WhileOp>(op);
  if (!loop)
    return {};
  if (argument && argument.getOwner() == loop.getBeforeBody())
    return {&loop->getOpOperand(number), &loop.getYieldOp()->getOpOperand(number)};
  return {&loop.getConditionOp().getArgsMutable()[number]};
}

SmallVector<Value> passedBy(Operation *op) {
  SmallVector<Value> passed = op->getResults();
  for (Region &region : op->getRegions())
    llvm::append_range(passed, region.getArguments());
  return passed;
}

Value cloneTowards(Value value, OpBuilder &builder, IRMapping &mapping,
                   function_ref<bool(Value)> isCloned) {
  if (isCloned(value) && !mapping.contains(value)) {
    for (Value operand : value.getDefiningOp()->getOperands())
      cloneTowards(operand, builder, mapping, isCloned);
    builder.clone(*value.getDefiningOp(), mapping);
  }
  return mapping.lookupOrDefault(value);
}

/// The values of which `value` is one, if it only passes them on.
static SmallVector<Value, 2> choicesOf(Value value) {
  if (auto select = value.getDefiningOp<arith::SelectOp>())
    return {select.getTrueValue(), select.getFalseValue()};
  return llvm::map_to_vector<2>(sourcesOf(value), [](OpOperand *use) { return use->get(); });
}

static void assertUnchanged(Value carried, Value first) {
  ImplicitLocOpBuilder builder(carried.getLoc(), carried.getContext());
  builder.setInsertionPointAfterValue(carried);
  builder.create<cf::AssertOp>(
      builder.create<arith::CmpIOp>(arith::CmpIPredicate::eq, carried, first),
      "a loop changed the size of a result, which is fixed before the call");
}

Value SizeHoister::exact(Value scalar) {
  if (auto found = exacts.find(scalar); found != exacts.end())
    return found->second;
  Value value = computeExact(scalar);
  return exacts[scalar] = value;
}

Value SizeHoister::computeExact(Value scalar) {
  SmallVector<Value, 2> sources = choicesOf(scalar);
  if (sources.size() == 1)
    return exact(sources.front());
  auto result = dyn_cast<OpResult>(scalar);
  if (!result || isa<scf::ForOp>(result.getOwner())) {
    if (!isForResults || sources.empty() || !scalar.getType().isIndex())
      return {};
    assertUnchanged(scalar, sources.front());
    return exact(sources.front());
  }
  Operation *op = result.getOwner();
  if (auto branch = dyn_cast<scf::IfOp>(op)) {
    Value condition = exact(branch.getCondition());
    Value yes = exact(sources[0]), no = exact(sources[1]);
    if (yes == no || !yes || !no || !condition)
      return yes == no ? yes : Value();
    return builder.create<arith::SelectOp>(condition, yes, no);
  }
  bool isRefused =
      isa<host::ScalarArgumentOp>(op) && !(isForResults && scalar.getType().isIntOrIndex());
  if (isRefused || op->getNumRegions() > 0 || !isMemoryEffectFree(op))
    return {};
  // Division is total in generated code, so anything may be computed early.
  IRMapping mapping;
  for (Value operand : op->getOperands()) {
    Value hoisted = exact(operand);
    if (!hoisted)
      return {};
    mapping.map(operand, hoisted);
  }
  return builder.clone(*op, mapping)->getResult(result.getResultNumber());
}

void SizeHoister::repeatAssertions(Block &block) {
  isForResults = false;
  for (cf::AssertOp op : block.getOps<cf::AssertOp>())
    if (Value holds = exact(op.getArg()))
      builder.create<cf::AssertOp>(op.getLoc(), holds, op.getMsg());
}

template <typename Op>
Value SizeHoister::both(Value a, Value b) {
  return a && b ? builder.createOrFold<Op>(a, b) : Value();
}

template <typename Op>
Value SizeHoister::any(Value a, Value b) {
  return a && b ? both<Op>(a, b) : a ? a : b;
}

SizeHoister::Bounds SizeHoister::bounds(Value index) {
  if (Value value = exact(index))
    return {value, value};
  if (auto found = known.find(index); found != known.end())
    return found->second;
  // What a loop computes from its own earlier value has no bound.
  known[index] = {};
  Bounds result = computeBounds(index);
  return known[index] = result;
}

SizeHoister::Bounds SizeHoister::hullOfSources(Value index) {
  llvm::SetVector<Value> values;
  values.insert(index);
  std::optional<Bounds> hull;
  for (size_t next = 0; next < values.size(); ++next) {
    SmallVector<Value, 2> sources = choicesOf(values[next]);
    values.insert_range(sources);
    if (!sources.empty())
      continue;
    Bounds own = bounds(values[next]);
    hull = hull ? Bounds{both<arith::MinSIOp>(hull->least, own.least),
                         both<arith::MaxSIOp>(hull->most, own.most)}
                : own;
  }
  return *hull;
}

SizeHoister::Bounds SizeHoister::multiply(Bounds a, Bounds b) {
  if (!a.least || !a.most || !b.least || !b.most)
    return {};
  Bounds result;
  for (Value x : {a.least, a.most}) {
    for (Value y : {b.least, b.most}) {
      Value corner = both<arith::MulIOp>(x, y);
      result = {any<arith::MinSIOp>(result.least, corner),
                any<arith::MaxSIOp>(result.most, corner)};
    }
  }
  return result;
}

SizeHoister::Bounds SizeHoister::computeBounds(Value index) {
  // Upstream gives the loop for what it carries, too.
  if (scf::ForOp loop = scf::getForInductionVarOwner(index);
      loop && index == loop.getInductionVar()) {
    Value one = builder.create<arith::ConstantIndexOp>(1);
    return {bounds(loop.getLowerBound()).least,
            both<arith::SubIOp>(bounds(loop.getUpperBound()).most, one)};
  }
  if (!choicesOf(index).empty())
    return hullOfSources(index);
  Operation *op = index.getDefiningOp();
  if (!isa_and_nonnull<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::MinSIOp, arith::MaxSIOp,
                       arith::DivSIOp>(op))
    return {};
  Bounds a = bounds(op->getOperand(0)), b = bounds(op->getOperand(1));
  return TypeSwitch<Operation *, Bounds>(op)
      .Case([&](arith::AddIOp) -> Bounds {
        return {both<arith::AddIOp>(a.least, b.least), both<arith::AddIOp>(a.most, b.most)};
      })
      .Case([&](arith::SubIOp) -> Bounds {
        return {both<arith::SubIOp>(a.least, b.most), both<arith::SubIOp>(a.most, b.least)};
      })
      .Case([&](arith::MulIOp) { return multiply(a, b); })
      .Case([&](arith::MinSIOp) -> Bounds {
        return {both<arith::MinSIOp>(a.least, b.least), any<arith::MinSIOp>(a.most, b.most)};
      })
      .Case([&](arith::MaxSIOp) -> Bounds {
        return {any<arith::MaxSIOp>(a.least, b.least), both<arith::MaxSIOp>(a.most, b.most)};
      })
      .Case([&](arith::DivSIOp quotient) -> Bounds {
        if (getConstantIntValue(quotient.getRhs()).value_or(0) <= 0)
          return {};
        return {both<arith::DivSIOp>(a.least, b.least), both<arith::DivSIOp>(a.most, b.most)};
      });
}

} // namespace mlir::strew
