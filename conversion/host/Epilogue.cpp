#include "conversion/host/Epilogue.h"

#include "support/Polynomial.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

#include <cmath>
#include <numbers>
#include <utility>

namespace mlir::strew {

namespace {

/// Reads a body as a polynomial in its inputs, and in one tanh, exponential or maximum of such a
/// polynomial.
class EpilogueReader {
public:
  explicit EpilogueReader(host::StageOp stage) : stage(stage) {}

  std::optional<Polynomial> read(Value value) {
    if (FloatAttr number; matchPattern(value, m_Constant(&number)))
      return readConstant(number.getValueAsDouble());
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
    if (isa<arith::AddFOp, arith::SubFOp>(step))
      return addApart(operands[0],
                      isa<arith::AddFOp>(step) ? operands[1] : Polynomial() - operands[1]);
    if (isa<arith::MulFOp>(step) && !llvm::is_contained(operands, Polynomial()))
      return operands[0] * operands[1];
    if (isa<arith::NegFOp>(step))
      return Polynomial() - operands[0];
    if (isa<arith::DivFOp>(step) &&
        operands[1] == Polynomial::constant(1) + Polynomial::unknown(kFunction))
      return operands[0] * Polynomial::unknown(kReciprocal);
    // A library's ReLU need not keep a NaN, so it is not `arith.maximumf`.
    const bool clamps = isa<arith::MaxNumFOp>(step) && operands[1] == Polynomial();
    if ((!clamps && !isa<math::TanhOp, math::ExpOp>(step)) || (function && function != step))
      return std::nullopt;
    function = step;
    argument = operands[0];
    return Polynomial::unknown(kFunction);
  }

  static constexpr int kFunction = -1;
  /// Of one more than the function.
  static constexpr int kReciprocal = -2;
  Operation *function = nullptr;
  Polynomial argument;

private:
  /// A large one may be there to round or to overflow, which a polynomial does not show.
  static std::optional<Polynomial> readConstant(double number) {
    constexpr double kLargest = 256;
    if (number == 0 || (std::abs(number) <= kLargest && std::abs(number) >= 1 / kLargest))
      return Polynomial::constant(number);
    return std::nullopt;
  }

  /// Nor does it show what is lost where terms cancel.
  static std::optional<Polynomial> addApart(const Polynomial &a, const Polynomial &b) {
    Polynomial sum = a + b;
    if (sum.terms.size() == a.terms.size() + b.terms.size())
      return sum;
    return std::nullopt;
  }

  host::StageOp stage;
  int steps = 0;
};

/// The activation that applies the reader's function to `x`: its name and its value.
std::optional<std::pair<StringRef, Polynomial>>
findActivation(const EpilogueReader &reader, const Polynomial &x, Type element, bool isCpu) {
  const Polynomial function = Polynomial::unknown(EpilogueReader::kFunction);
  if (!reader.function)
    return {{"", x}};
  if (isa<arith::MaxNumFOp>(reader.function) && reader.argument == x)
    return {{"relu", function}};
  if (isa<math::ExpOp>(reader.function) && isCpu && reader.argument == Polynomial() - x)
    return {{"silu", x * Polynomial::unknown(EpilogueReader::kReciprocal)}};
  // cuBLASLt's tanh is approximate, and a 16-bit program's constants are too.
  constexpr double kCubicShare = 0.044715, kSlack = 1.0 / 128;
  const Polynomial inner = Polynomial::constant(std::sqrt(2 / std::numbers::pi)) *
                           (x + Polynomial::constant(kCubicShare) * x * x * x);
  if (isa<math::TanhOp>(reader.function) &&
      (element.isFloat(16) ? reader.argument.isCloseTo(inner, kSlack)
                           : isCpu && reader.argument.isCloseTo(inner)))
    return {{"gelu", Polynomial::constant(0.5) * x * (Polynomial::constant(1) + function)}};
  return std::nullopt;
}

} // namespace

std::optional<Epilogue> Epilogue::of(host::StageOp stage, bool isCpu) {
  EpilogueReader reader(stage);
  const std::optional<Polynomial> result = reader.read(stage.getBody()->back().getOperand(0));
  if (!result || !llvm::all_of(*stage.getBody(), [](Operation &step) { return isPure(&step); }))
    return std::nullopt;
  const auto count = static_cast<int>(stage.getElements().size());
  for (int factor = -1; factor < (isCpu ? count : 0); ++factor) {
    Polynomial x;
    for (int input : llvm::seq(count))
      x = input == factor ? x : x + Polynomial::unknown(input);
    const auto activation = findActivation(reader, x, stage.getElements().front().getType(), isCpu);
    if (activation && factor < 0 && *result == activation->second)
      return Epilogue{activation->first};
    if (activation && factor >= 0 && *result == activation->second * Polynomial::unknown(factor))
      return Epilogue{activation->first, factor};
  }
  return std::nullopt;
}

} // namespace mlir::strew
