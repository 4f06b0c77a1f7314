#include "transforms/normalize/SoftmaxAlgebra.h"

#include "dialect/Dialect.h"
#include "dialect/analysis/Products.h"
#include "dialect/analysis/Structure.h"
#include "dialect/rules/KnownFloats.h"
#include "dialect/rules/Rule.h"
#include "dialect/rules/Tensors.h"
#include "dialect/rules/ViewGroups.h"
#include "transforms/normalize/Rewriting.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>
#include <functional>
#include <utility>

namespace mlir::strew {

/// The labels of the other side of a view that only adds and drops dimensions of size 1.
static std::optional<Labelled> acrossUnitView(ViewOp view, const Labelled &side) {
  auto isUnit = [](int64_t size) { return size == 1; };
  Labelled other{side.tensor == view.getInput() ? view.getResult() : view.getInput()};
  auto moving = [&](Value tensor) {
    return llvm::filter_to_vector(typeOf(tensor).getShape(), std::not_fn(isUnit));
  };
  if (moving(side.tensor) != moving(other.tensor) ||
      (typeOf(other.tensor).getNumDynamicDims() > 1 &&
       llvm::any_of(getViewGroups(view), [&](const ViewGroup &group) {
         ArrayRef<int64_t> sizes = view.getInput().getType().getShape();
         return llvm::count_if(sizes.slice(group.input.start, group.input.size),
                               std::not_fn(isUnit)) > 1;
       })))
    return std::nullopt;
  auto labels = llvm::filter_to_vector(side.labels, [](int x) { return x != Labelled::kUnit; });
  const int *next = labels.begin();
  for (int64_t size : typeOf(other.tensor).getShape())
    other.labels.push_back(isUnit(size) ? Labelled::kUnit : *next++);
  return other;
}

std::optional<SmallVector<Labelled>> labelTensors(Operation *op, ArrayRef<Labelled> known,
                                                  std::optional<int> rest) {
  std::optional<SmallVector<AffineMap>> maps = getSimpleMaps(op);
  if (!maps || op->getNumResults() != 1 || op->hasAttr(kResultShardingsAttr))
    return std::nullopt;
  SmallVector<Value> tensors = op->getOperands().take_front(maps->size() - 1);
  tensors.push_back(op->getResult(0));
  SmallVector<int> loops(maps->front().getNumDims(), Labelled::kUnit);
  for (const Labelled &each : known)
    for (auto [tensor, map] : llvm::zip_equal(tensors, *maps))
      for (auto [expr, label] : llvm::zip(map.getResults(), each.labels))
        if (auto loop = dyn_cast<AffineDimExpr>(expr); loop && tensor == each.tensor)
          if (int before = std::exchange(loops[loop.getPosition()], label);
              before != Labelled::kUnit && before != label)
            return std::nullopt;
  SmallVector<Labelled> all;
  for (auto [tensor, map] : llvm::zip_equal(tensors, *maps)) {
    Labelled &made = all.emplace_back(tensor);
    for (auto [dim, expr] : llvm::enumerate(map.getResults())) {
      if (typeOf(tensor).getDimSize(dim) == 1) {
        made.labels.push_back(Labelled::kUnit);
        continue;
      }
      int &label = loops[cast<AffineDimExpr>(expr).getPosition()];
      if (label == Labelled::kUnit)
        label = std::exchange(rest, std::nullopt).value_or(Labelled::kUnit);
      if (label == Labelled::kUnit || made.has(label))
        return std::nullopt;
      made.labels.push_back(label);
    }
  }
  return all;
}

/// The operand of a view of unit dimensions, a transpose or a broadcast.
static std::optional<Labelled> stepBack(const Labelled &made) {
  Operation *op = made.tensor.getDefiningOp();
  if (auto view = dyn_cast_if_present<ViewOp>(op))
    return acrossUnitView(view, made);
  auto copy = dyn_cast_if_present<linalg::LinalgOp>(op);
  OpOperand *viewed = copy ? viewedOperand(copy) : nullptr;
  auto all = viewed && copy.isDpsInput(viewed) ? labelTensors(op, made) : std::nullopt;
  return all ? std::optional((*all)[viewed->getOperandNumber()]) : std::nullopt;
}

Labelled Labelled::source() const {
  std::optional<Labelled> before = stepBack(*this);
  bool keepsAll =
      before && llvm::all_of(labels, [&](int x) { return x == kUnit || before->has(x); });
  return keepsAll ? before->source() : *this;
}

std::optional<double> getSplatNumber(Value tensor) {
  std::optional<APFloat> number = getUniformFloat(tensor);
  return number ? std::optional(FloatAttr::getValueAsDouble(*number)) : std::nullopt;
}

bool isPlainProduct(Operation *op) {
  if (!op || !isProduct(op) || !llvm::all_of(op->getOperands(), isTensor))
    return false;
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  return !structured || (getSplatNumber(op->getOperands().back()) == 0.0 &&
                         llvm::all_of(structured.getBlock()->without_terminator(),
                                      llvm::IsaPred<arith::ExtFOp, arith::MulFOp, arith::AddFOp>));
}

SoftmaxAlgebra::SoftmaxAlgebra(const Labelled &scores) {
  tracked[scores.tensor] = {scores, Polynomial::unknown(kS)};
  slopes[kS] = Polynomial::constant(1);
  for (int unknown : {kM, kE, kL, kG, kA})
    slopes[unknown] = std::nullopt;
}

const Labelled *SoftmaxAlgebra::find(Value tensor) const {
  auto found = tracked.find(tensor);
  return found == tracked.end() ? nullptr : &found->second.labelled;
}

Polynomial SoftmaxAlgebra::name(const void *what, std::vector<int> labels,
                                std::vector<Polynomial> operands) {
  auto number = static_cast<int>(kNamed + names.size());
  return Polynomial::unknown(
      names.try_emplace({what, std::move(labels), std::move(operands)}, number).first->second);
}

std::optional<Polynomial> SoftmaxAlgebra::slopeOf(const Polynomial &value) const {
  Polynomial sum;
  for (const auto &[unknown, slope] : slopes) {
    Polynomial part = value.derivative(unknown);
    if (!slope && !part.terms.empty())
      return std::nullopt;
    sum = sum + part * slope.value_or(Polynomial());
  }
  return sum;
}

Polynomial SoftmaxAlgebra::read(const Labelled &operand) {
  if (tracked.contains(operand.tensor))
    return tracked.at(operand.tensor).value;
  if (std::optional<double> number = getSplatNumber(operand.tensor))
    return std::isfinite(*number)
               ? Polynomial::constant(*number)
               : name(nullptr, {std::isnan(*number) ? 0 : (*number < 0 ? -1 : 1)});
  if (std::optional<Labelled> before = stepBack(operand))
    return read(*before);
  auto generic = operand.tensor.getDefiningOp<linalg::GenericOp>();
  if (generic && logits && generic.getBody()->getOperations().size() == 2 &&
      isa<arith::ExtFOp>(generic.getBody()->front()) && generic.getNumDpsInputs() == 1)
    if (auto all = labelTensors(generic, operand))
      return read(all->front());
  if (logits && isPlainProduct(operand.tensor.getDefiningOp()) && operand.has(keyLabel) &&
      (!weightGradients.tensor || weightGradients == operand)) {
    weightGradients = operand;
    return Polynomial::unknown(kG);
  }
  return name(operand.tensor.getAsOpaquePointer(), {operand.labels.begin(), operand.labels.end()});
}

std::optional<Polynomial> SoftmaxAlgebra::evaluate(Operation &step, ArrayRef<Polynomial> operands) {
  if (isa<arith::ExtFOp, arith::TruncFOp>(step))
    return operands[0];
  if (isa<arith::AddFOp>(step))
    return operands[0] + operands[1];
  if (isa<arith::SubFOp>(step))
    return operands[0] - operands[1];
  if (isa<arith::NegFOp>(step))
    return Polynomial() - operands[0];
  if (isa<arith::MulFOp>(step))
    return operands[0] * operands[1];
  if (auto inverse = isa<arith::DivFOp>(step) ? operands[1].reciprocal() : std::nullopt)
    return operands[0] * *inverse;
  if (isa<math::ExpOp>(step) && logits &&
      operands[0] == tracked.at(logits).value - Polynomial::unknown(kM))
    return Polynomial::unknown(kE);
  if (isa<arith::MaximumFOp, arith::MaxNumFOp>(step) &&
      llvm::is_contained(operands, Polynomial::unknown(kM)) &&
      llvm::is_contained(operands, name(nullptr, {-1})))
    return Polynomial::unknown(kM);
  auto isFixed = [&](const Polynomial &each) { return slopeOf(each) == Polynomial(); };
  if (isa<arith::SelectOp>(step) && isa<FloatType>(step.getResult(0).getType()) &&
      isFixed(operands[0]))
    return operands[0] * operands[1] + (Polynomial::constant(1) - operands[0]) * operands[2];
  if (!isa<math::TanhOp>(step) && !llvm::all_of(operands, isFixed))
    return std::nullopt;
  Polynomial made = name(step.getName().getAsOpaquePointer(), {}, operands);
  made = name(step.getAttrDictionary().getAsOpaquePointer(), {}, {made});
  made = name(step.getResult(0).getType().getAsOpaquePointer(), {}, {made});
  if (isa<math::TanhOp>(step)) {
    std::optional<Polynomial> inner = slopeOf(operands[0]);
    slopes[made.terms.begin()->first.begin()->first] =
        inner ? std::optional((Polynomial::constant(1) - made * made) * *inner) : std::nullopt;
  }
  return made;
}

std::optional<Polynomial> SoftmaxAlgebra::reduce(Operation &step, const Labelled &input, Value init,
                                                 int label) {
  Polynomial value = read(input);
  std::optional<double> start = getSplatNumber(init);
  if (isa<arith::MaximumFOp, arith::MaxNumFOp>(step) && !logits && label != Labelled::kUnit &&
      start && std::isinf(*start) && *start < 0) {
    logits = input.tensor;
    keyLabel = label;
    return Polynomial::unknown(kM);
  }
  if (!isa<arith::AddFOp>(step) || start != 0.0 || (label != Labelled::kUnit && label != keyLabel))
    return std::nullopt;
  if (label == Labelled::kUnit)
    return value;
  Polynomial sum;
  for (const auto &[monomial, coefficient] : value.terms) {
    Polynomial term, summed;
    Polynomial::Monomial ofRow, ofKey;
    for (auto [unknown, power] : monomial)
      (unknown == kL || unknown == kA ? ofRow : ofKey)[unknown] = power;
    if (ofKey == Polynomial::Monomial{{kE, 1}})
      summed = Polynomial::unknown(kL);
    else if (ofKey == Polynomial::Monomial{{kE, 1}, {kG, 1}})
      summed = Polynomial::unknown(kA);
    else
      return std::nullopt;
    term.terms[ofRow] = coefficient;
    sum = sum + term * summed;
  }
  return sum;
}

bool SoftmaxAlgebra::follow(Operation *op) {
  SmallVector<Labelled> known;
  for (Value operand : op->getOperands())
    if (const Labelled *each = find(operand))
      known.push_back(*each);
  auto define = [&](const std::optional<Labelled> &result, std::optional<Polynomial> value) {
    constexpr size_t kMostTerms = 32;
    if (!result || !value || value->terms.size() > kMostTerms)
      return false;
    tracked[result->tensor] = {*result, std::move(*value)};
    return true;
  };
  if (auto view = dyn_cast<ViewOp>(op); view && !op->hasAttr(kResultShardingsAttr))
    return define(acrossUnitView(view, known.front()), read(known.front()));
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  // Only a broadcast along the keys has a loop that its operands lack.
  auto all = structured ? labelTensors(op, known, keyLabel) : std::nullopt;
  if (!all || find(op->getOperands().back()))
    return false;
  Block &body = *structured.getBlock();
  if (!isPointwise(structured) || structured.getNumReductionLoops() > 0) {
    auto summed = llvm::filter_to_vector(all->front().labels, [&](int label) {
      return label != Labelled::kUnit && !all->back().has(label);
    });
    Operation &step = body.front();
    return all->size() == 2 && summed.size() <= 1 && body.getOperations().size() == 2 &&
           step.getNumOperands() == 2 && step.getOperand(0) != step.getOperand(1) &&
           llvm::all_of(step.getOperands(), llvm::IsaPred<BlockArgument>) &&
           body.back().getOperand(0) == step.getResult(0) &&
           define(all->back(), reduce(step, all->front(), op->getOperands().back(),
                                      summed.empty() ? Labelled::kUnit : summed.front()));
  }
  if (structured.payloadUsesValueFromOperand(&op->getOpOperands().back()))
    return false;
  DenseMap<Value, Polynomial> scalars;
  for (auto [argument, operand] : llvm::zip(body.getArguments(), llvm::drop_end(*all)))
    scalars[argument] = read(operand);
  auto scalarOf = [&](Value each) {
    return scalars.contains(each) ? scalars.at(each) : read({each});
  };
  for (Operation &step : body.without_terminator()) {
    if (step.getNumResults() != 1 || step.getNumRegions() > 0 || !isPure(&step) ||
        llvm::any_of(step.getOperands(), isTensor))
      return false;
    std::optional<Polynomial> value;
    if (auto index = dyn_cast<linalg::IndexOp>(step)) {
      std::optional<unsigned> dim = structured.getIndexingMapsArray().back().getResultPosition(
          getAffineDimExpr(index.getDim(), op->getContext()));
      value = name(this, {dim ? all->back().labels[*dim] : Labelled::kUnit});
    } else {
      value = getSplatNumber(step.getResult(0))
                  ? read({step.getResult(0)})
                  : evaluate(step, llvm::map_to_vector(step.getOperands(), scalarOf));
    }
    if (!value)
      return false;
    scalars[step.getResult(0)] = std::move(*value);
  }
  return define(all->back(), scalarOf(body.back().getOperand(0)));
}

bool SoftmaxAlgebra::areWeights(Value tensor) const {
  return tracked.at(tensor).value == Polynomial::unknown(kE) * Polynomial::unknown(kL, -1);
}

bool SoftmaxAlgebra::areScoreGradients(Value tensor) const {
  std::optional<Polynomial> slope = logits ? slopeOf(tracked.at(logits).value) : std::nullopt;
  const Polynomial inverse = Polynomial::unknown(kL, -1);
  const Polynomial centred = Polynomial::unknown(kG) - Polynomial::unknown(kA) * inverse;
  return slope && !slope->terms.empty() &&
         tracked.at(tensor).value.isCloseTo(Polynomial::unknown(kE) * inverse * centred * *slope);
}

} // namespace mlir::strew
