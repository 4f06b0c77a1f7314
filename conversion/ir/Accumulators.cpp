#include "conversion/ir/Accumulators.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <algorithm>

namespace mlir::strew {
namespace {

/// Of a real float, or of either part of a complex one. Zero for any other type.
unsigned floatBits(Type type) {
  if (auto complex = dyn_cast<ComplexType>(type))
    type = complex.getElementType();
  return isa<FloatType>(type) ? type.getIntOrFloatBitWidth() : 0;
}

/// f32 for the narrow floats, and f64 for f32.
Type nextWider(Type type) {
  Builder builder(type.getContext());
  Type part = floatBits(type) < 32 ? builder.getF32Type() : builder.getF64Type();
  return isa<ComplexType>(type) ? ComplexType::get(part) : part;
}

bool usesAny(Operation *op, const DenseSet<Value> &values) {
  auto find = [&](Operation *inner) {
    return WalkResult(failure(
        llvm::any_of(inner->getOperands(), [&](Value value) { return values.contains(value); })));
  };
  return op->walk(find).wasInterrupted();
}

/// What happens to an accumulator in one iteration, from the least to the most that it can lose.
enum class Step : uint8_t { Choice, Extremum, Rounding, Sum };

Step stepOf(Operation *op) {
  if (isa<arith::AddFOp, arith::SubFOp, math::FmaOp, complex::AddOp, complex::SubOp>(op))
    return Step::Sum;
  if (isa<arith::MaximumFOp, arith::MinimumFOp, arith::MaxNumFOp, arith::MinNumFOp>(op))
    return Step::Extremum;
  bool chooses = isa<arith::SelectOp>(op) || op->getNumRegions() > 0;
  return chooses || llvm::none_of(op->getResultTypes(), floatBits) ? Step::Choice : Step::Rounding;
}

/// Looks at the ops on the way from an accumulator to its next value.
Step stepOf(BlockArgument accumulator, Value next) {
  Block &body = *accumulator.getOwner();
  DenseSet<Value> running = {accumulator}, needed = {next};
  for (Operation &op : body)
    if (llvm::any_of(op.getResultTypes(), floatBits) && usesAny(&op, running))
      running.insert_range(op.getResults());
  Step step = Step::Choice;
  for (Operation &op : llvm::reverse(body)) {
    if (llvm::none_of(op.getResults(), [&](Value value) {
          return running.contains(value) && needed.contains(value);
        }))
      continue;
    op.walk([&](Operation *inner) {
      needed.insert_range(inner->getOperands());
      step = std::max(step, stepOf(inner));
    });
  }
  return step;
}

/// Widens accumulators of `bits`, and all such floats that follow from them.
class Widener {
public:
  Widener(Block &body, unsigned bits) : body(body), bits(bits) {}

  bool run(Step least) {
    Operation *yield = &body.back();
    auto accumulators = body.getArguments().take_back(yield->getNumOperands());
    SmallVector<Value> chosen;
    for (auto [accumulator, next] : llvm::zip_equal(accumulators, yield->getOperands()))
      if (isNarrow(accumulator) && stepOf(accumulator, next) >= least)
        chosen.push_back(accumulator);
    if (chosen.empty())
      return false;

    SmallVector<std::pair<OpOperand *, Type>> fixed;
    body.walk([&](Operation *op) {
      if (readsBits(op))
        fixed.emplace_back(&op->getOpOperand(0), op->getOperand(0).getType());
    });
    retype(chosen);
    for (auto [next, accumulator] : llvm::zip_equal(yield->getOpOperands(), accumulators))
      fixed.emplace_back(&next, accumulator.getType());
    body.walk<WalkOrder::PreOrder>([&](Operation *op) {
      return op == yield || readsBits(op) ? WalkResult::skip() : visit(op);
    });
    for (auto [use, type] : fixed) {
      OpBuilder builder(use->getOwner());
      use->set(convertFloat(builder, use->getOwner()->getLoc(), use->get(), type));
    }
    return true;
  }

private:
  static bool readsBits(Operation *op) { return isa<arith::BitcastOp, complex::BitcastOp>(op); }
  bool isNarrow(Value value) const { return floatBits(value.getType()) == bits; }

  void retype(ValueRange values) {
    for (Value value : values) {
      if (isNarrow(value))
        value.setType(nextWider(value.getType()));
      if (floatBits(value.getType()))
        running.insert(value);
    }
  }

  /// A product of narrow floats that may be contracted with its sum is not rounded first.
  Value extend(OpBuilder &builder, Value value) const {
    auto wide = [&](Value narrow) {
      return convertFloat(builder, value.getLoc(), narrow, nextWider(value.getType()));
    };
    auto product = value.getDefiningOp<arith::MulFOp>();
    if (bits == 32 || !product ||
        !bitEnumContainsAll(product.getFastmath(), arith::FastMathFlags::contract))
      return wide(value);
    Value lhs = wide(product.getLhs());
    return builder.create<arith::MulFOp>(value.getLoc(), lhs, wide(product.getRhs()));
  }

  /// A terminator is reached only in control flow whose results are widened.
  WalkResult visit(Operation *op) {
    if (!op->hasTrait<OpTrait::IsTerminator>() && !usesAny(op, running))
      return WalkResult::skip();
    OpBuilder builder(op);
    retype(op->getResults());
    if (isa<arith::ExtFOp, arith::TruncFOp>(op)) {
      Value result = op->getResult(0);
      Value converted = convertFloat(builder, op->getLoc(), op->getOperand(0), result.getType());
      running.erase(result);
      running.insert(converted);
      result.replaceAllUsesWith(converted);
      op->erase();
      return WalkResult::skip();
    }
    for (OpOperand &use : op->getOpOperands())
      if (isNarrow(use.get()))
        use.set(extend(builder, use.get()));
    for (Region &region : op->getRegions())
      retype(region.getArguments());
    return WalkResult::advance();
  }

  Block &body;
  const unsigned bits;
  /// The floats that depend on a widened accumulator.
  DenseSet<Value> running;
};

} // namespace

bool widenAccumulators(Block &body, Widening widening) {
  bool wasNarrow = false;
  for (unsigned bits : {8, 16})
    wasNarrow |=
        Widener(body, bits).run(widening.includesExtrema ? Step::Extremum : Step::Rounding);
  return (widening.isLong && Widener(body, 32).run(Step::Sum)) || wasNarrow;
}

Value convertFloat(OpBuilder &builder, Location location, Value value, Type type) {
  if (value.getType() == type)
    return value;
  if (auto complex = dyn_cast<ComplexType>(type)) {
    auto convert = [&](Value part) {
      return convertFloat(builder, location, part, complex.getElementType());
    };
    Value real = convert(builder.create<complex::ReOp>(location, value));
    Value imaginary = convert(builder.create<complex::ImOp>(location, value));
    return builder.create<complex::CreateOp>(location, type, real, imaginary);
  }
  // Processors convert only to and from f32.
  if (!value.getType().isF32() && !type.isF32())
    value = convertFloat(builder, location, value, builder.getF32Type());
  if (floatBits(type) > floatBits(value.getType()))
    return builder.create<arith::ExtFOp>(location, type, value);
  return builder.create<arith::TruncFOp>(location, type, value);
}

Operation *combiningOp(host::StageOp stage, BlockArgument accumulator) {
  unsigned index = accumulator.getArgNumber() - stage.getAccumulators().front().getArgNumber();
  Value yielded = stage.getBody()->back().getOperand(index);
  Operation *combiner = yielded.getDefiningOp();
  bool isAlone =
      accumulator.hasOneUse() && yielded.hasOneUse() && *accumulator.user_begin() == combiner;
  return isAlone ? combiner : nullptr;
}

} // namespace mlir::strew
