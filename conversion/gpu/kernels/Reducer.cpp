#include "conversion/gpu/kernels/Reducer.h"

#include "conversion/ir/Accumulators.h"
#include "dialect/Elements.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Complex/IR/Complex.h"

namespace mlir::strew::cuda {
namespace {

enum class Identity : uint8_t { Zero, One, Least, Greatest, AllOnes, NaN };

template <typename... Ops>
bool isOneOf(OperationName name) {
  return ((name.getTypeID() == TypeID::get<Ops>()) || ...);
}

std::optional<Identity> identityOf(OperationName name) {
  using namespace arith;
  if (isOneOf<AddFOp, AddIOp, complex::AddOp, OrIOp, XOrIOp, MaxUIOp>(name))
    return Identity::Zero;
  if (isOneOf<MulFOp, MulIOp, complex::MulOp>(name))
    return Identity::One;
  if (isOneOf<MaximumFOp, MaxSIOp>(name))
    return Identity::Least;
  if (isOneOf<MinimumFOp, MinSIOp>(name))
    return Identity::Greatest;
  if (isOneOf<AndIOp, MinUIOp>(name))
    return Identity::AllOnes;
  if (isOneOf<MaxNumFOp, MinNumFOp>(name))
    return Identity::NaN;
  return std::nullopt;
}

} // namespace

std::optional<std::vector<Reducer>> Reducer::allOf(host::StageOp stage) {
  if (stage.getReductions() == 0 || stage.scatters())
    return std::nullopt;
  std::vector<Reducer> reducers;
  for (BlockArgument accumulator : stage.getAccumulators()) {
    // With single uses, no term can depend on an accumulator.
    Operation *op = combiningOp(stage, accumulator);
    if (!op || !identityOf(op->getName()))
      return std::nullopt;
    reducers.push_back({op, op->getOperand(op->getOperand(0) == accumulator ? 1 : 0)});
  }
  return reducers;
}

Value Reducer::identity(ImplicitLocOpBuilder &builder) const {
  using ::strew::Combiner;
  auto of = [&](Combiner combiner) {
    return createIdentity(builder, builder.getLoc(), type(), combiner);
  };
  switch (*identityOf(name)) {
  case Identity::Zero:
    return of(Combiner::Sum);
  case Identity::One:
    return of(Combiner::Prod);
  case Identity::Least:
    return of(Combiner::Max);
  case Identity::Greatest:
    return of(Combiner::Min);
  case Identity::AllOnes:
    return builder.create<arith::ConstantOp>(builder.getIntegerAttr(
        type(), APInt::getAllOnes(type().isIndex() ? 64 : type().getIntOrFloatBitWidth())));
  case Identity::NaN:
    return builder.create<arith::ConstantOp>(
        builder.getFloatAttr(type(), APFloat::getNaN(cast<FloatType>(type()).getFloatSemantics())));
  }
  llvm_unreachable("all identities are handled");
}

// Without the op's flags: that sums in order do not overflow says nothing of those in another.
Value Reducer::combine(ImplicitLocOpBuilder &builder, Value a, Value b) const {
  OperationState state(builder.getLoc(), name, {a, b}, type());
  return static_cast<OpBuilder &>(builder).create(state)->getResult(0);
}

} // namespace mlir::strew::cuda
