#include "conversion/routines/Calls.h"
#include "conversion/routines/Routines.h"
#include "dialect/Elements.h"
#include "dialect/analysis/Structure.h"
#include "dialect/rules/KnownFloats.h"
#include "dialect/rules/Tensors.h"
#include "runtime/descriptor/Routines.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

#include <algorithm>
#include <array>
#include <functional>

namespace mlir::strew {

namespace routines = ::strew::abi::routines;

/// Whether rows of this many elements start at multiples of the alignment.
static bool keepsRowsAligned(int64_t size, Type element) {
  return size > 0 && size * getElementBytes(element) % routines::kOperandAlignment == 0;
}

void offerGroupedProduct(GroupedMatmulOp op) {
  RankedTensorType weights = op.getRhs().getType();
  Type element = weights.getElementType();
  if (!element.isBF16() || op.getType().getElementType() != element || !weights.hasStaticShape() ||
      weights.getNumElements() == 0 || op.getType().getDimSize(0) == 0 ||
      !keepsRowsAligned(weights.getDimSize(1), element) ||
      !keepsRowsAligned(weights.getDimSize(2), element))
    return;
  ImplicitLocOpBuilder outside(op.getLoc(), op);
  const Location loc = op.getLoc();
  const Indices sizes{tensor::getMixedSize(outside, loc, op.getLhs(), 0),
                      outside.getIndexAttr(weights.getDimSize(2))};
  auto call = [&](ImplicitLocOpBuilder &b) -> SmallVector<Value> {
    auto index = [&](int64_t number) -> Value { return b.create<arith::ConstantIndexOp>(number); };
    auto toIndex = [&](Value number) {
      return b.create<arith::IndexCastOp>(b.getIndexType(), number);
    };
    auto isLess = [&](Value first, Value second) {
      return b.create<arith::CmpIOp>(arith::CmpIPredicate::slt, first, second);
    };
    // The first and the last group also take the rows that are in no run.
    Value starts = generate(
        b, loc, OpFoldResult(b.getIndexAttr(weights.getDimSize(0))), b.getI32Type(), op.getStarts(),
        [&](ValueRange start, ValueRange group) {
          Value most = b.create<arith::SelectOp>(isLess(index(0), group[0]),
                                                 host::toValue(b, loc, sizes[0]), index(0));
          Value own = b.create<arith::MaxSIOp>(toIndex(start[0]), index(0));
          return b.create<arith::IndexCastOp>(b.getI32Type(), b.create<arith::MinSIOp>(own, most));
        });
    RoutineBuilder routine(b, routines::kGroupedProduct, routines::kOperandAlignment);
    routine.addSource("lhs", op.getLhs(), {1, 0});
    routine.addSource("rhs", mergeDims(b, op.getRhs(), {{0}, {2}, {1}}), {2, 1, 0});
    routine.addSource("starts", starts, 0);
    routine.addTarget("y", sizes, element, {1, 0});
    b.create<host::CountFlopsOp>(host::toValue(
        b, loc,
        host::productOf(b, loc, {sizes[0], sizes[1], b.getIndexAttr(2 * weights.getDimSize(1))})));
    return {
        generate(b, loc, sizes, element, routine.call(), [&](ValueRange product, ValueRange at) {
          Value first = toIndex(b.create<tensor::ExtractOp>(op.getStarts(), index(0)));
          Value end =
              toIndex(b.create<tensor::ExtractOp>(op.getEnds(), index(weights.getDimSize(0) - 1)));
          Value zero = createZero(b, loc, element);
          return b.create<arith::SelectOp>(
              isLess(at[0], first), zero,
              b.create<arith::SelectOp>(isLess(at[0], end), product[0], zero));
        })};
  };
  offerInPlaceOf(op.getOperation(), OfferedResult{op, {{0}, {1}}, sizes}, nullptr, call);
}

/// The op that multiplies every element of `product` by one number, which is its other input.
static linalg::GenericOp findScaling(Value product) {
  auto op = product.hasOneUse() ? dyn_cast<linalg::GenericOp>(*product.user_begin()) : nullptr;
  if (!op || op->getBlock() != product.getParentBlock() || op->getNumOperands() != 3 ||
      op->getOperand(0) != product || !getElementTypeOrSelf(product).isF32() ||
      op->getOperand(1).getType() != RankedTensorType::get({}, getElementTypeOrSelf(product)) ||
      op.getBody()->getOperations().size() != 2)
    return nullptr;
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  auto step = dyn_cast<arith::MulFOp>(op.getBody()->front());
  return maps[0].isIdentity() && maps[2].isIdentity() && step &&
                 op.getBody()->back().getOperand(0) == step &&
                 llvm::all_of(
                     op.getRegionInputArgs(),
                     [&](Value each) { return llvm::is_contained(step->getOperands(), each); })
             ? op
             : nullptr;
}

void offerScaledProduct(linalg::LinalgOp op) {
  enum Tensor : uint8_t { Lhs, Rhs, Result };
  auto elementOf = [&](Tensor which) { return getElementTypeOrSelf(op->getOperand(which)); };
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  std::optional<APFloat> start = getUniformFloat(op->getOperand(Result));
  if (!isFloat8(elementOf(Lhs)) || !isFloat8(elementOf(Rhs)) || !start || !start->isZero() ||
      (isa<Float8E5M2Type>(elementOf(Lhs)) && isa<Float8E5M2Type>(elementOf(Rhs))) ||
      !(elementOf(Result).isF32() || elementOf(Result).isFloat(16)) ||
      !llvm::all_of(maps, [](AffineMap map) { return map.isProjectedPermutation(); }))
    return;
  // The sizes m, n and k, which Rhs, Lhs and Result lack.
  std::array<DimGroups, 3> groups{DimGroups(2), DimGroups(2), DimGroups(2)};
  std::array<int64_t, 3> lacked{1, 1, 1};
  for (auto [loop, size] : llvm::enumerate(op.getStaticLoopRanges())) {
    auto dimIn = [&](Tensor which) {
      return maps[which].getResultPosition(getAffineDimExpr(loop, op.getContext()));
    };
    auto lacking = llvm::filter_to_vector(std::array{Lhs, Rhs, Result}, std::not_fn(dimIn));
    if (size == 1)
      continue;
    if (lacking.size() != 1)
      return;
    lacked[lacking[0]] *= std::max<int64_t>(size, 0);
    for (Tensor which : {Lhs, Rhs, Result})
      if (std::optional<unsigned> dim = dimIn(which))
        groups[which][lacking[0] == (which == Result ? Lhs : Result) ? 1 : 0].push_back(*dim);
  }
  if (!keepsRowsAligned(lacked[Result], elementOf(Lhs)) ||
      !keepsRowsAligned(lacked[Lhs], elementOf(Lhs)))
    return;
  SmallVector<Operation *> ops{op};
  linalg::GenericOp scaling = findScaling(op->getResult(0));
  if (scaling)
    ops.push_back(scaling);
  OpBuilder outside(op);
  const OfferedResult result{ops.back()->getResult(0), groups[Result],
                             tensor::getMixedSizes(outside, op.getLoc(), op->getOperand(Result))};
  offerInPlaceOf(ops, result, nullptr, [&](ImplicitLocOpBuilder &b) {
    RoutineBuilder routine(b, routines::kScaledProduct, routines::kOperandAlignment);
    Value lhs = mergeDims(b, op->getOperand(Lhs), groups[Lhs]);
    routine.addSource("lhs", lhs);
    routine.addSource("rhs", mergeDims(b, op->getOperand(Rhs), groups[Rhs]));
    if (scaling)
      routine.addSource("scale", scaling->getOperand(1));
    routine.addTarget("y",
                      {tensor::getMixedSize(b, b.getLoc(), lhs, 0), b.getIndexAttr(lacked[Lhs])},
                      elementOf(Result));
    return routine.call();
  });
}

} // namespace mlir::strew
