#include "conversion/gpu/Epilogue.h"

#include "support/Polynomial.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

#include <cmath>
#include <numbers>

namespace mlir::strew::cuda {

namespace {

/// Reads a body as a polynomial in its inputs, and in one tanh or maximum of such a polynomial.
class EpilogueReader {
public:
  explicit EpilogueReader(host::StageOp stage) : stage(stage) {}

  std::optional<Polynomial> read(Value value) {
    if (FloatAttr number; matchPattern(value, m_Constant(&number)))
      return Polynomial::constant(number.getValueAsDouble());
    const auto *input = llvm::find(stage.getElements(), value);
    if (input != stage.getElements().end())
      return Polynomial::unknown(static_cast<int>(input - stage.getElements().begin()));
    Operation *step = value.getDefiningOp();
    constexpr int kMostSteps = 256;
    if (!step || step->getBlock() != stage.getBody() || ++steps > kMostSteps)
      return std::nullopt;
    SmallVector<Polynomial> operands;
    for (Value operand : step->getOperands())
      if (std::optional<Polynomial> own = read(operand))
        operands.push_back(*own);
    if (operands.size() != step->getNumOperands())
      return std::nullopt;
    // A conversion to a narrower type than the product's loses more than its rounding.
    if (isa<arith::ExtFOp>(step) ||
        (isa<arith::TruncFOp>(step) && value.getType() == stage.getElements().front().getType()))
      return operands[0];
    if (isa<arith::AddFOp, arith::MulFOp>(step))
      return isa<arith::AddFOp>(step) ? operands[0] + operands[1] : operands[0] * operands[1];
    // cuBLASLt's ReLU need not keep a NaN, so it is not `arith.maximumf`.
    const bool clamps = isa<arith::MaxNumFOp>(step) && operands[1] == Polynomial();
    if ((!clamps && !isa<math::TanhOp>(step)) || (function && function != step))
      return std::nullopt;
    function = step;
    argument = operands[0];
    return Polynomial::unknown(kFunction);
  }

  static constexpr int kFunction = -1;
  Operation *function = nullptr;
  Polynomial argument;

private:
  host::StageOp stage;
  int steps = 0;
};

} // namespace

std::optional<Epilogue> Epilogue::of(host::StageOp stage) {
  EpilogueReader reader(stage);
  std::optional<Polynomial> result = reader.read(stage.getBody()->back().getOperand(0));
  if (!result || !llvm::all_of(*stage.getBody(), [](Operation &step) { return isPure(&step); }))
    return std::nullopt;
  Polynomial x;
  for (int input : llvm::seq(static_cast<int>(stage.getElements().size())))
    x = x + Polynomial::unknown(input);
  const Polynomial function = Polynomial::unknown(EpilogueReader::kFunction);
  if (!reader.function)
    return *result == x ? std::optional(Epilogue{}) : std::nullopt;
  if (isa<arith::MaxNumFOp>(reader.function))
    return *result == function && reader.argument == x ? std::optional(Epilogue{"relu"})
                                                       : std::nullopt;
  // cuBLASLt's tanh is approximate, and a 16-bit program's constants are too.
  constexpr double kCubicShare = 0.044715, kSlack = 1.0 / 128;
  const Polynomial inner = Polynomial::constant(std::sqrt(2 / std::numbers::pi)) *
                           (x + Polynomial::constant(kCubicShare) * x * x * x);
  const bool isGelu =
      stage.getElements().front().getType().isFloat(16) &&
      reader.argument.isCloseTo(inner, kSlack) &&
      *result == Polynomial::constant(0.5) * x * (Polynomial::constant(1) + function);
  return isGelu ? std::optional(Epilogue{"gelu"}) : std::nullopt;
}

} // namespace mlir::strew::cuda
