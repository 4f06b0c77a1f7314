// The rules of ops that make, reshape, slice, join or pad tensors.

#include "dialect/rules/Models.h"
#include "dialect/rules/Rule.h"
#include "dialect/rules/Sizes.h"
#include "dialect/rules/ViewGroups.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/LinalgInterfaces.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/TypeSwitch.h"

#include <array>
#include <cstdint>
#include <optional>
#include <set>

namespace mlir::strew {

using Kind = Factor::Kind;

/// The start for an op that back ends turn into a change of strides.
static Rule getFreeRule(Operation *op) {
  Rule rule = getWholeRule(op);
  for (TensorRule &tensor : rule.tensors)
    tensor.traffic = 0;
  rule.passPartials();
  rule.movesData = true;
  return rule;
}

/// For ops whose tensors agree in their leading dimensions.
static Rule getAlignedRule(Operation *op) {
  Rule rule = getFreeRule(op);
  int64_t rank = rule.tensors.back().type.getRank();
  for (int64_t dim : llvm::seq(std::min(rank, rule.tensors.front().type.getRank())))
    rule.tie(dim);
  // Complex numbers multiply otherwise than their parts do, and have no order.
  if (isa<ViewAsRealOp, ViewAsComplexOp>(op))
    rule.linearities.resize(1);
  // Partial sums of 16-bit floats may be kept wide, which complex numbers of them are not.
  if (isa<tensor::EmptyOp, tensor::BitcastOp>(op) ||
      (isa<ViewAsRealOp, ViewAsComplexOp>(op) &&
       llvm::any_of(rule.tensors,
                    [](const TensorRule &t) { return t.type.getElementType().isFloat(16); })))
    rule.linearities.clear();
  return rule;
}

static Rule getViewRule(ViewOp op) {
  Rule rule = getFreeRule(op);
  for (const ViewGroup &group : getViewGroups(op)) {
    if (group.input.size == 0 || group.result.size == 0)
      continue;
    int factor = rule.addFactor(1);
    bool isDynamic = false;
    std::array sides{group.input, group.result};
    for (auto [tensor, dims] : llvm::zip(rule.tensors, sides)) {
      ArrayRef<int64_t> shape = tensor.type.getShape().slice(dims.start, dims.size);
      isDynamic |= ShapedType::isDynamicShape(shape);
      rule.factors[factor].size =
          isDynamic ? ShapedType::kDynamic : ShapedType::getNumElements(shape);
      for (int64_t dim : llvm::seq(dims.start, dims.end()))
        tensor.dims[dim] = {factor, dims.size == 1 ? DimRule::Kind::Direct : DimRule::Kind::Digit};
    }
  }
  return rule;
}

static bool isStaticRun(OffsetSizeAndStrideOpInterface op, unsigned dim) {
  return !op.isDynamicOffset(dim) && !op.isDynamicSize(dim) && !op.isDynamicStride(dim);
}

static bool coversDim(OffsetSizeAndStrideOpInterface op, Value whole, unsigned dim) {
  return op.getStaticOffsets()[dim] == 0 && op.getStaticStrides()[dim] == 1 &&
         isSizeOf(op.getMixedSizes()[dim], whole, dim);
}

/// The stretches into which all slices of `source` together divide a dimension, so that one grouped
/// sharding can serve them all.
static ::strew::Shape getSlicedParts(Value source, unsigned dim, int64_t size) {
  std::set<int64_t> ends{size};
  for (Operation *user : source.getUsers()) {
    auto slice = dyn_cast<tensor::ExtractSliceOp>(user);
    if (slice && isStaticRun(slice, dim) && slice.getStaticStride(dim) == 1) {
      ends.insert(slice.getStaticOffset(dim));
      ends.insert(slice.getStaticOffset(dim) + slice.getStaticSize(dim));
    }
  }
  ::strew::Shape parts;
  int64_t start = 0;
  for (int64_t end : ends)
    if (end > start)
      parts.push_back(end - std::exchange(start, end));
  return parts;
}

static Rule getSliceRule(tensor::ExtractSliceOp op) {
  Rule rule = getFreeRule(op);
  TensorRule &source = rule.tensors.front();
  TensorRule &result = rule.tensors.back();
  result.combiner = Combiner::Sum;
  llvm::SmallBitVector dropped = op.getDroppedDims();
  unsigned next = 0;
  for (unsigned dim : llvm::seq<unsigned>(source.type.getRank())) {
    int64_t size = source.type.getDimSize(dim);
    DimRule &from = source.dims[dim];
    if (dropped[dim]) {
      from.factor = rule.addFactor(size, Kind::Reduced);
      continue;
    }
    int64_t count = result.type.getDimSize(next);
    DimRule &to = result.dims[next++];
    bool isStatic =
        ShapedType::isStatic(size) && isStaticRun(op, dim) && op.getStaticStride(dim) > 0;
    if (coversDim(op, op.getSource(), dim)) {
      from.factor = to.factor = rule.addFactor(size == count ? size : ShapedType::kDynamic);
    } else if (isStatic && op.getStaticStride(dim) == 1) {
      from.factor = rule.addFactor(size);
      rule.factors.back().parts = getSlicedParts(op.getSource(), dim, size);
      to = {from.factor, DimRule::Kind::Part, op.getStaticOffset(dim)};
    } else if (isStatic) {
      to.factor = rule.addFactor(count);
      rule.factors.back().contiguous = true;
      from = {
          to.factor, DimRule::Kind::Window, op.getStaticOffset(dim), {op.getStaticStride(dim), 1}};
    } else {
      // As for a table: ranks give the elements they hold, and zero for the others.
      from.factor = rule.addFactor(size, Kind::Reduced);
      to.factor = rule.addFactor(count);
      if (int64_t stride = op.getStaticStrides()[dim]; stride > 0) {
        from.spare = to.factor;
        from.offset = op.getStaticOffsets()[dim];
        from.window.stride = stride;
      }
    }
  }
  return rule;
}

static Rule getInsertRule(tensor::InsertSliceOp op) {
  Rule rule = getFreeRule(op);
  TensorRule &update = rule.tensors.front();
  update.traffic = 2;
  rule.movesData = false;
  llvm::SmallBitVector dropped = op.getDroppedDims();
  unsigned next = 0;
  for (unsigned dim : llvm::seq<unsigned>(op.getType().getRank())) {
    int factor = rule.addFactor(op.getType().getDimSize(dim));
    rule.tensors[1].dims[dim].factor = rule.tensors[2].dims[dim].factor = factor;
    if (!dropped[dim] && coversDim(op, op.getDest(), dim)) {
      update.dims[next].factor = factor;
      if (update.type.isDynamicDim(next))
        rule.factors[factor].size = ShapedType::kDynamic;
    } else {
      // Each rank writes what falls within its range, of the whole update or of what it fetches.
      rule.factors[factor].contiguous = true;
      int64_t offset = op.getStaticOffsets()[dim];
      int64_t stride = op.getStaticStrides()[dim];
      if (stride > 0 && !dropped[dim] && !llvm::is_contained(update.type.getShape(), 0)) {
        update.dims[next].spare = factor;
        update.dims[next].offset =
            ShapedType::isDynamic(offset) || stride > 1 ? ShapedType::kDynamic : -offset;
      }
    }
    next += dropped[dim] ? 0 : 1;
  }
  return rule;
}

static Rule getConcatRule(tensor::ConcatOp op) {
  Rule rule = getFreeRule(op);
  auto joined = static_cast<int64_t>(op.getDim());
  rule.tensors.back().traffic = 0.5;
  for (int64_t dim : llvm::seq(op.getRank()))
    if (dim != joined)
      rule.tie(dim);
  Factor &factor = rule.factors[rule.tie(joined)];
  bool isStatic = ShapedType::isStatic(factor.size);
  int64_t offset = isStatic ? 0 : ShapedType::kDynamic;
  for (TensorRule &part : llvm::drop_end(rule.tensors)) {
    part.dims[joined].kind = DimRule::Kind::Part;
    part.dims[joined].offset = offset;
    if (isStatic)
      offset += factor.parts.emplace_back(part.type.getDimSize(joined));
  }
  return rule;
}

static std::optional<Rule> getPadRule(tensor::PadOp op) {
  Value padding = op.getConstantPaddingValue();
  if (!padding || getTensorUses(op).size() != 1)
    return std::nullopt;
  Rule rule = getFreeRule(op);
  rule.tensors.back().traffic = 0.5;
  bool isZero = matchPattern(padding, m_AnyZeroFloat()) || matchPattern(padding, m_Zero());
  llvm::erase_if(rule.linearities, [&](const Linearity &linearity) {
    return linearity.in == Combiner::Prod || (linearity.in == Combiner::Sum && !isZero);
  });
  llvm::SmallBitVector padded = op.getPaddedDims();
  TensorRule &source = rule.tensors.front();
  for (int64_t dim : llvm::seq(source.type.getRank())) {
    int64_t low = op.getStaticLow()[dim];
    int64_t high = op.getStaticHigh()[dim];
    if (!padded[dim]) {
      rule.tie(dim);
    } else if (source.type.getDimSize(dim) != 0) {
      Factor &factor = rule.factors[rule.tie(dim)];
      bool isStatic = low >= 0 && high >= 0 && ShapedType::isStatic(factor.size);
      source.dims[dim].kind = DimRule::Kind::Part;
      source.dims[dim].offset = isStatic ? low : ShapedType::kDynamic;
      if (isStatic)
        factor.parts = {low, source.type.getDimSize(dim), high};
      llvm::erase(factor.parts, 0);
    }
  }
  return rule;
}

/// Whether a slice with a stride of 1 is known to end where its source does.
static bool reachesEnd(tensor::ExtractSliceOp op, unsigned dim) {
  std::array<OpFoldResult, 2> terms{op.getMixedOffsets()[dim], op.getMixedSizes()[dim]};
  if (std::optional<SmallVector<int64_t>> known = getConstantIntValues(terms))
    return known->front() + known->back() == op.getSourceType().getDimSize(dim);
  auto isRest = [&](OpFoldResult rest, OpFoldResult other) {
    auto value = dyn_cast<Value>(rest);
    auto difference = value ? value.getDefiningOp<arith::SubIOp>() : nullptr;
    return difference && isEqualConstantIntOrValue(difference.getRhs(), other) &&
           isSizeOf(difference.getLhs(), op.getSource(), dim);
  };
  return isRest(terms[0], terms[1]) || isRest(terms[1], terms[0]);
}

bool mayFetchThrough(OpOperand &use) {
  Operation *producer = use.get().getDefiningOp();
  if (!isa_and_present<tensor::ExtractSliceOp, tensor::PadOp, tensor::ConcatOp>(producer) ||
      llvm::any_of(use.get().getUses(), [&](OpOperand &other) {
        return &other != &use && !isa<tensor::DimOp>(other.getOwner());
      }))
    return false;
  auto slice = dyn_cast<tensor::ExtractSliceOp>(producer);
  if (slice && !slice.hasUnitStride())
    return false;
  auto concat = dyn_cast<tensor::ConcatOp>(use.getOwner());
  if (!concat)
    return isa<linalg::LinalgOp>(use.getOwner());
  if (!slice || slice.getSourceType().getRank() != concat.getRank())
    return false;
  // What the slice leaves out must fall outside the result.
  auto dim = static_cast<unsigned>(concat.getDim());
  return (use.getOperandNumber() == 0 || isZeroInteger(slice.getMixedOffsets()[dim])) &&
         (use.getOperandNumber() + 1 == concat.getNumOperands() || reachesEnd(slice, dim));
}

std::optional<Rule> getDataMovementRule(Operation *op) {
  if (isa<tensor::CastOp, tensor::BitcastOp>(op) &&
      !(isa<RankedTensorType>(op->getOperand(0).getType()) &&
        isa<RankedTensorType>(op->getResult(0).getType())))
    return std::nullopt;
  return TypeSwitch<Operation *, std::optional<Rule>>(op)
      .Case<StrideOrderOp, ViewAsRealOp, ViewAsComplexOp, tensor::CastOp, tensor::BitcastOp,
            tensor::EmptyOp>(getAlignedRule)
      .Case<arith::ConstantOp, tensor::FromElementsOp, tensor::ExtractOp>(getWholeRule)
      .Case<ViewOp>(getViewRule)
      .Case<tensor::ExtractSliceOp>(getSliceRule)
      .Case<tensor::InsertSliceOp>(getInsertRule)
      .Case<tensor::ConcatOp>(getConcatRule)
      .Case<tensor::PadOp>(getPadRule)
      .Default([](Operation *) { return std::nullopt; });
}

} // namespace mlir::strew
