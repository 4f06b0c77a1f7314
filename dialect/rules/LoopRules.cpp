// The rules of ops that are loop nests: strew.einsum, and every linalg op from its maps and body.

#include "dialect/Elements.h"
#include "dialect/analysis/Products.h"
#include "dialect/rules/Body.h"
#include "dialect/rules/Models.h"
#include "dialect/rules/PartialFlow.h"
#include "dialect/rules/Rule.h"
#include "dialect/rules/Sizes.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallBitVector.h"

#include <cstdint>
#include <optional>
#include <vector>

namespace mlir::strew {

using Kind = Factor::Kind;

/// Adds `scale` times a sum of loops with constant coefficients to `terms`, whose last entry is the
/// constant. Fails on anything else, and on negative terms.
static bool addTerms(AffineExpr expr, int64_t scale, MutableArrayRef<int64_t> terms) {
  if (auto loop = dyn_cast<AffineDimExpr>(expr)) {
    terms[loop.getPosition()] += scale;
    return scale >= 0;
  }
  if (auto constant = dyn_cast<AffineConstantExpr>(expr)) {
    terms.back() += scale * constant.getValue();
    return scale * constant.getValue() >= 0;
  }
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (expr.getKind() == AffineExprKind::Add)
    return addTerms(binary.getLHS(), scale, terms) && addTerms(binary.getRHS(), scale, terms);
  if (expr.getKind() == AffineExprKind::Mul)
    if (auto constant = dyn_cast<AffineConstantExpr>(binary.getRHS()))
      return addTerms(binary.getLHS(), scale * constant.getValue(), terms);
  return false;
}

/// The loop with which a window slides: the parallel one of the longest stride. In the gradient of
/// a convolution's weights that is a short loop over taps, so a much longer reduction comes first.
static int findSlidingLoop(ArrayRef<int64_t> terms, const Rule &rule) {
  auto sizeOf = [&](int loop) {
    return ShapedType::isDynamic(rule.factors[loop].size) ? INT64_MAX : rule.factors[loop].size;
  };
  int parallel = DimRule::kNone;
  int reduced = DimRule::kNone;
  for (int loop : llvm::seq(static_cast<int>(terms.size()))) {
    if (terms[loop] == 0)
      continue;
    if (sizeOf(loop) == 0)
      return DimRule::kNone;
    const Kind kind = rule.factors[loop].kind;
    if (kind == Kind::Parallel && (parallel == DimRule::kNone || terms[loop] > terms[parallel]))
      parallel = loop;
    if (kind == Kind::Reduced && (reduced == DimRule::kNone || sizeOf(loop) > sizeOf(reduced)))
      reduced = loop;
  }
  const bool isReductionLong = parallel != DimRule::kNone && reduced != DimRule::kNone &&
                               sizeOf(reduced) / 2 >= sizeOf(parallel);
  return isReductionLong ? reduced : parallel;
}

/// Reads an input's index such as `2 * row + tap` as a window that slides with one of the loops.
static DimRule getWindow(AffineExpr expr, unsigned loops, const Rule &rule) {
  SmallVector<int64_t> terms(loops + 1);
  if (!addTerms(expr, 1, terms))
    return {};
  DimRule dim{findSlidingLoop(ArrayRef(terms).drop_back(), rule), DimRule::Kind::Window};
  if (dim.factor == DimRule::kNone)
    return {};
  dim.window = {terms[dim.factor], terms.back() + 1};
  for (int loop : llvm::seq(static_cast<int>(loops))) {
    if (loop == dim.factor || terms[loop] == 0)
      continue;
    if (ShapedType::isDynamic(rule.factors[loop].size))
      return {};
    dim.window.extent += terms[loop] * (rule.factors[loop].size - 1);
  }
  return dim;
}

/// Ties the dimensions of `tensor` to the loops that `map` indexes them with.
static void followMap(Rule &rule, int tensor, AffineMap map, bool isOutput) {
  TensorRule &described = rule.tensors[tensor];
  llvm::SmallBitVector seen(map.getNumDims());
  for (auto [index, expr] : llvm::enumerate(map.getResults())) {
    DimRule &dim = described.dims[index];
    if (auto loop = dyn_cast<AffineDimExpr>(expr))
      dim.factor = static_cast<int>(loop.getPosition());
    else if (!isOutput && !isa<AffineConstantExpr>(expr) && described.type.getDimSize(index) != 0)
      dim = getWindow(expr, map.getNumDims(), rule);
    if (dim.kind == DimRule::Kind::Window)
      rule.factors[dim.factor].contiguous = true;
    expr.walk([&](AffineExpr term) {
      auto loop = dyn_cast<AffineDimExpr>(term);
      if (!loop)
        return;
      unsigned position = loop.getPosition();
      if (static_cast<int>(position) != dim.factor || seen[position])
        rule.factors[position].kind = Kind::Whole;
      seen.set(position);
    });
  }
  if (!isOutput)
    return;
  for (unsigned loop : llvm::seq(map.getNumDims()))
    if (seen[loop] == (rule.factors[loop].kind == Kind::Reduced))
      rule.factors[loop].kind = Kind::Whole;
}

/// Gives each loop the size of the dimensions that it indexes, and dynamic if one of them is.
static void addLoops(Rule &rule, unsigned loops, ArrayRef<AffineMap> maps, TypeRange types) {
  rule.factors.resize(loops, {0});
  for (auto [map, type] : llvm::zip(maps, types))
    for (auto [index, expr] : llvm::enumerate(map.getResults()))
      if (auto loop = dyn_cast<AffineDimExpr>(expr))
        if (int64_t &size = rule.factors[loop.getPosition()].size; ShapedType::isStatic(size))
          size = cast<ShapedType>(type).getDimSize(index);
}

Rule getEinsumRule(EinsumOp op) {
  Rule rule = getWholeRule(op);
  SmallVector<AffineMap> maps = op.getIndexingMaps();
  SmallVector<Type> types(op.getOperandTypes());
  types.push_back(op.getType());
  addLoops(rule, maps.front().getNumDims(), maps, types);
  for (Factor &factor : llvm::drop_begin(rule.factors, op.getType().getRank()))
    factor.kind = Kind::Reduced;
  for (int tensor : llvm::seq(rule.tensorCount()))
    followMap(rule, tensor, maps[tensor], rule.isResult(tensor));
  rule.tensors.back().combiner = Combiner::Sum;
  // Integer pieces wrap, so they no longer add up once they are widened. Those of 8-bit floats
  // would skip a coarse rounding.
  Type element = rule.tensors.front().type.getElementType();
  bool isSafe = element.isIntOrIndex() || rule.operandCount == 1 || allowsReassociation(op);
  if (!isFloat8(element) && (!element.isInteger() || element == op.getType().getElementType()))
    for (int operand : llvm::seq(rule.operandCount))
      (isSafe ? rule.linearities : rule.unsafeLinearities)
          .push_back({Combiner::Sum, Combiner::Sum, {operand}});
  rule.productLoops = isProduct(op) ? static_cast<int>(rule.factors.size()) : 0;
  return rule;
}

namespace {

class LinalgRuleBuilder {
public:
  explicit LinalgRuleBuilder(linalg::LinalgOp op)
      : op(op), uses(getTensorUses(op)), rule(getWholeRule(op)) {}

  Rule build() {
    SmallVector<AffineMap> maps = op.getIndexingMapsArray();
    addLoops(rule, op.getNumLoops(), maps, op->getOperandTypes());
    for (auto [factor, iterator] : llvm::zip(rule.factors, op.getIteratorTypesArray()))
      if (iterator == utils::IteratorType::reduction)
        factor.kind = Kind::Reduced;
    rule.productLoops = isProduct(op) ? static_cast<int>(op.getNumLoops()) : 0;
    findAccumulators();
    for (int tensor : llvm::seq(rule.operandCount)) {
      OpOperand *use = uses[tensor];
      if (use->getOwner() != op)
        continue;
      followMap(rule, tensor, maps[use->getOperandNumber()], op.isDpsInit(use));
      if (op.isDpsInit(use)) {
        resultOf(*use).dims = rule.tensors[tensor].dims;
        rule.tensors[tensor].traffic = 0;
      }
    }
    for (int tensor : llvm::seq(rule.operandCount))
      if (uses[tensor]->getOwner() != op)
        addTable(tensor);
    if (mayBePartial)
      addLinearities();
    estimateTraffic();
    return std::move(rule);
  }

private:
  TensorRule &resultOf(OpOperand &init) {
    return rule.tensors[rule.operandCount + op.getTiedOpResult(&init).getResultNumber()];
  }

  void findAccumulators() {
    for (int tensor : llvm::seq(rule.operandCount)) {
      OpOperand *use = uses[tensor];
      if (use->getOwner() != op || !op.isDpsInit(use))
        continue;
      resultOf(*use).combiner = Combiner::Sum;
      // Where the body does not run once for each output element, what the init held stays or
      // counts.
      if (overwritesInit(op, *use))
        continue;
      std::optional<Combiner> combiner = getAccumulation(op, *use);
      mayBePartial &= combiner.has_value();
      rule.tensors[tensor].combiner = resultOf(*use).combiner = combiner;
      accumulators.push_back(tensor);
    }
    if (!mayBePartial)
      for (Factor &factor : rule.factors)
        if (factor.kind == Kind::Reduced)
          factor.kind = Kind::Whole;
  }

  /// Traces the given tensors, and with them the accumulators, as partial with `in`.
  std::optional<PartialFlow> trace(ArrayRef<int> tensors, Combiner in) {
    SmallVector<Value> sources;
    for (int tensor : llvm::concat<const int>(tensors, accumulators)) {
      if (rule.tensors[tensor].combiner.value_or(in) != in)
        return std::nullopt;
      sources.push_back(getScalarRead(op, *uses[tensor]));
    }
    std::optional<PartialFlow> flow = tracePartials(*op.getBlock(), sources, in);
    return flow && (accumulators.empty() || flow->out == in) ? flow : std::nullopt;
  }

  /// Whether `loop` is known to have the size of dimension `dim` of `table`.
  bool runsThrough(int loop, Value table, size_t dim) {
    const int64_t size = cast<ShapedType>(table.getType()).getDimSize(dim);
    if (rule.factors[loop].size != size)
      return false;
    Value operand;
    unsigned position = 0;
    return ShapedType::isStatic(size) ||
           (succeeded(op.mapIterationSpaceDimToOperandDim(loop, operand, position)) &&
            haveSameSize(operand, position, table, static_cast<int64_t>(dim)));
  }

  /// A table's dimension follows the loop that indexes it. Under any other index, the rank that
  /// holds the row gives the result and the others zero. Those still run the body, on a zero, which
  /// is harmless if the results are linear in what is read.
  void addTable(int tensor) {
    auto extract = dyn_cast<tensor::ExtractOp>(uses[tensor]->getOwner());
    TensorRule &table = rule.tensors[tensor];
    table.traffic = 0;
    if (!extract)
      return;
    bool masks = mayBePartial && getScalarRead(op, *uses[tensor]) && trace({tensor}, Combiner::Sum);
    for (auto [position, dim, index, size] :
         llvm::enumerate(table.dims, extract.getIndices(), table.type.getShape())) {
      auto loopIndex = index.getDefiningOp<linalg::IndexOp>();
      int loop = loopIndex && loopIndex->getParentOp() == op ? static_cast<int>(loopIndex.getDim())
                                                             : DimRule::kNone;
      if (loop != DimRule::kNone && runsThrough(loop, extract.getTensor(), position) &&
          llvm::none_of(table.dims, [&](const DimRule &other) { return other.factor == loop; }))
        dim.factor = loop;
      else if (masks)
        dim.factor = rule.addFactor(size, Kind::Reduced);
    }
  }

  void addLinearity(const std::vector<int> &tensors) {
    for (Combiner in : {Combiner::Sum, Combiner::Max, Combiner::Min, Combiner::Prod}) {
      if (std::optional<PartialFlow> flow = trace(tensors, in)) {
        Linearity &linearity = (flow->isSafe ? rule.linearities : rule.unsafeLinearities)
                                   .emplace_back(in, flow->out, tensors);
        llvm::append_range(linearity.operands, accumulators);
        llvm::sort(linearity.operands);
      }
    }
  }

  void addLinearities() {
    constexpr size_t kMostForAllSubsets = 4;
    std::vector<int> read;
    for (int tensor : llvm::seq(rule.operandCount)) {
      Value scalar = getScalarRead(op, *uses[tensor]);
      if (scalar && !scalar.use_empty() && !llvm::is_contained(accumulators, tensor))
        read.push_back(tensor);
    }
    if (read.size() > kMostForAllSubsets) {
      for (int tensor : read)
        addLinearity({tensor});
      addLinearity(read);
      return;
    }
    for (unsigned subset = 1; subset < 1U << read.size(); ++subset) {
      std::vector<int> tensors;
      for (auto [bit, tensor] : llvm::enumerate(read))
        if (subset >> bit & 1)
          tensors.push_back(tensor);
      addLinearity(tensors);
    }
  }

  /// Back ends fold copies into strides and fuse pointwise ops, so few of their tensors reach
  /// memory.
  void estimateTraffic() {
    constexpr double kFusedShare = 0.25;
    if (rule.productLoops > 0)
      return;
    bool onlyCopies = llvm::hasSingleElement(*op.getBlock());
    for (TensorRule &tensor : rule.tensors)
      tensor.traffic *= onlyCopies ? kFusedShare * kFusedShare : kFusedShare;
  }

  linalg::LinalgOp op;
  SmallVector<OpOperand *> uses;
  Rule rule;
  bool mayBePartial = true;
  std::vector<int> accumulators;
};

} // namespace

std::optional<Rule> getLinalgRule(linalg::LinalgOp op) {
  if (!op.hasPureTensorSemantics())
    return std::nullopt;
  return LinalgRuleBuilder(op).build();
}

} // namespace mlir::strew
