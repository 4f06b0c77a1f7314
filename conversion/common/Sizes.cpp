#include "conversion/common/Sizes.h"

#include "conversion/host/Ops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::strew {

Value SizeHoister::exact(Value scalar) {
  if (auto found = exacts.find(scalar); found != exacts.end())
    return found->second;
  Value value = computeExact(scalar);
  return exacts[scalar] = value;
}

Value SizeHoister::computeExact(Value scalar) {
  auto result = dyn_cast<OpResult>(scalar);
  if (!result)
    return {};
  Operation *op = result.getOwner();
  if (auto branch = dyn_cast<scf::IfOp>(op)) {
    Value condition = exact(branch.getCondition());
    Value yes = exact(branch.thenYield().getOperand(result.getResultNumber()));
    Value no = exact(branch.elseYield().getOperand(result.getResultNumber()));
    if (yes == no || !yes || !no || !condition)
      return yes == no ? yes : Value();
    return builder.create<arith::SelectOp>(condition, yes, no);
  }
  bool isRefused =
      isa<host::ScalarArgumentOp>(op) && !(usesArguments && scalar.getType().isIntOrIndex());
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
  Bounds result = computeBounds(index);
  return known[index] = result;
}

SizeHoister::Bounds SizeHoister::either(Value a, Value b) {
  Bounds x = bounds(a), y = bounds(b);
  return {both<arith::MinSIOp>(x.least, y.least), both<arith::MaxSIOp>(x.most, y.most)};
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
  if (scf::ForOp loop = scf::getForInductionVarOwner(index)) {
    Value one = builder.create<arith::ConstantIndexOp>(1);
    return {bounds(loop.getLowerBound()).least,
            both<arith::SubIOp>(bounds(loop.getUpperBound()).most, one)};
  }
  Operation *op = index.getDefiningOp();
  if (auto select = dyn_cast_or_null<arith::SelectOp>(op))
    return either(select.getTrueValue(), select.getFalseValue());
  if (auto branch = dyn_cast_or_null<scf::IfOp>(op)) {
    unsigned number = cast<OpResult>(index).getResultNumber();
    return either(branch.thenYield().getOperand(number), branch.elseYield().getOperand(number));
  }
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
