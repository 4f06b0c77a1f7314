#include "transforms/partition/GlobalSizes.h"

#include "dialect/Likely.h"
#include "dialect/Wording.h"
#include "dialect/rules/Tensors.h"
#include "dialect/rules/ViewGroups.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"
#include "llvm/ADT/STLExtras.h"

#include <cstdint>
#include <optional>

namespace mlir::strew {

Sizes GlobalSizes::of(Value tensor) const {
  if (auto found = known.find(tensor); found != known.end())
    return found->second;
  return llvm::map_to_vector<4>(typeOf(tensor).getShape(), [&](int64_t size) {
    return ShapedType::isDynamic(size) ? OpFoldResult() : b.getIndexAttr(size);
  });
}

void GlobalSizes::set(Value tensor, ValueRange dynamicSizes) {
  if (!dynamicSizes.empty())
    known[tensor] = getMixedValues(typeOf(tensor).getShape(), dynamicSizes, b);
}

SmallVector<Value> GlobalSizes::dynamicOf(Value tensor) const {
  return decomposeMixedValues(known.lookup(tensor)).second;
}

OpFoldResult GlobalSizes::local(OpFoldResult index) const {
  auto value = dyn_cast<Value>(index);
  return value ? scalars.lookup(value) : index;
}

/// For ops that say their result's size themselves.
OpFoldResult GlobalSizes::inferDim(OpResult result, int64_t dim) {
  Operation *op = result.getOwner();
  unsigned dynamicIndex = typeOf(result).getDynamicDimIndex(dim);
  if (isa<tensor::EmptyOp>(op))
    return local(op->getOperand(dynamicIndex));
  if (auto view = dyn_cast<ViewOp>(op); view && !view.getSizes().empty())
    return local(view.getSizes()[dynamicIndex]);
  if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op))
    return local(slice.getSizes()[dynamicIndex]);
  if (auto destinationStyle = dyn_cast<DestinationStyleOpInterface>(op))
    return of(destinationStyle.getTiedOpOperand(result)->get())[dim];
  return sumOfParts(op, dim);
}

/// Null unless `op` is a pad, or a concatenation along `dim`.
OpFoldResult GlobalSizes::sumOfParts(Operation *op, int64_t dim) {
  if (auto pad = dyn_cast<tensor::PadOp>(op))
    return (b.at(of(pad.getSource())[dim]) + b.at(local(pad.getMixedLowPad()[dim])) +
            b.at(local(pad.getMixedHighPad()[dim])))
        .get(b);
  auto concat = dyn_cast<tensor::ConcatOp>(op);
  if (!concat || static_cast<int64_t>(concat.getDim()) != dim)
    return nullptr;
  IndexValue total(0);
  for (Value input : concat.getInputs())
    total = total + b.at(of(input)[dim]);
  return total.get(b);
}

void GlobalSizes::assertEqual(OpFoldResult first, OpFoldResult second, const Twine &what) {
  if (isEqualConstantIntOrValue(first, second) ||
      !asserted.insert({b.getInsertionBlock(), first.getOpaqueValue(), second.getOpaqueValue()})
           .second)
    return;
  Value expected = b.at(first).materialize();
  Value agree = b.create<arith::CmpIOp>(b.loc, arith::CmpIPredicate::eq, expected,
                                        b.at(second).materialize());
  b.create<cf::AssertOp>(b.loc, agree, what.str());
}

void GlobalSizes::checkView(ViewOp op) {
  auto product = [&](Value tensor, ::strew::Range dims) {
    IndexValue count(1);
    for (OpFoldResult size : ArrayRef(of(tensor)).slice(dims.start, dims.size).vec())
      count = count * b.at(size);
    return count.get(b);
  };
  for (const ViewGroup &group : getViewGroups(op)) {
    OpFoldResult before = product(op.getInput(), group.input);
    assertEqual(before, product(op.getResult(), group.result),
                "a view must keep the number of elements");
  }
}

void GlobalSizes::checkParts(Operation *op) {
  for (auto [dim, size] : llvm::enumerate(typeOf(op->getResult(0)).getShape()))
    if (!ShapedType::isDynamic(size))
      if (OpFoldResult sum = sumOfParts(op, static_cast<int64_t>(dim)))
        assertEqual(b.getIndexAttr(size), sum,
                    "the parts of " + nameOp(op) + " must add up to its result");
}

void GlobalSizes::infer(Operation *op, const Rule &rule, ArrayRef<OpOperand *> uses) {
  if (isa<tensor::PadOp, tensor::ConcatOp>(op))
    checkParts(op);
  if (llvm::all_of(rule.tensors, [](const TensorRule &t) { return t.type.hasStaticShape(); }))
    return;
  Sizes factorSizes(rule.factors.size());
  auto meet = [&](const DimRule &dim, OpFoldResult size) {
    if (dim.factor == DimRule::kNone || dim.kind != DimRule::Kind::Direct ||
        op->hasAttr(kLikelyAttr))
      return size;
    OpFoldResult &common = factorSizes[dim.factor];
    if (common && size)
      assertEqual(common, size,
                  "the dynamic sizes of the operands of " + nameOp(op) + " must agree");
    return common = common ? common : size;
  };
  for (auto [use, tensor] : llvm::zip(uses, rule.tensors))
    for (auto [dim, size] : llvm::zip(tensor.dims, of(use->get())))
      meet(dim, size);

  int tensor = rule.operandCount;
  for (OpResult result : op->getResults()) {
    if (!isa<RankedTensorType>(result.getType()))
      continue;
    Sizes sizes = of(result);
    for (auto [index, dim, size] : llvm::enumerate(rule.tensors[tensor++].dims, sizes)) {
      bool isDynamic = !size;
      OpFoldResult common =
          meet(dim, isDynamic ? inferDim(result, static_cast<int64_t>(index)) : size);
      if (isDynamic && common)
        size = isa<Value>(common) ? common : b.at(common).materialize();
    }
    if (!typeOf(result).hasStaticShape())
      known[result] = std::move(sizes);
  }
  if (auto view = dyn_cast<ViewOp>(op); view && !llvm::is_contained(of(view), OpFoldResult()))
    checkView(view);
}

void GlobalSizes::complete(Value tensor, Value local) {
  if (auto found = known.find(tensor); found != known.end())
    for (auto [dim, size] : llvm::enumerate(found->second))
      if (!size)
        size = b.create<tensor::DimOp>(b.loc, local, static_cast<int64_t>(dim)).getResult();
}

Value GlobalSizes::sizeAt(Value tensor, Value index) {
  Sizes sizes = of(tensor);
  std::optional<int64_t> dim = getConstantIntValue(index);
  if (dim && *dim >= 0 && *dim < static_cast<int64_t>(sizes.size()))
    return isa<Value>(sizes[*dim]) ? cast<Value>(sizes[*dim]) : b.at(sizes[*dim]).materialize();
  IndexValue chosen = b.at(b.getIndexAttr(0));
  for (auto [position, size] : llvm::enumerate(sizes))
    chosen = ifWithin(b.at(index) - IndexValue(static_cast<int64_t>(position)), IndexValue(1),
                      b.at(size), chosen);
  return chosen.materialize();
}

} // namespace mlir::strew
