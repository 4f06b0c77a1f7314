// A kernel that does more than an epilogue can stays whole, since it adds the bias at no cost.

#include "conversion/host/Epilogue.h"
#include "conversion/host/Passes.h"
#include "conversion/ir/Loops.h"
#include "conversion/ir/Strides.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

#include <optional>

namespace mlir::strew {
namespace {

using host::ProductOp;
using host::StageOp;
using host::View;

/// The next op, in either direction, that does any work.
Operation *neighbourOf(Operation *op, bool isBefore) {
  do
    op = isBefore ? op->getPrevNode() : op->getNextNode();
  while (op && (isMemoryEffectFree(op) ||
                isa<host::AllocOp, host::CountFlopsOp, host::InFlightOp, cf::AssertOp>(op)));
  return op;
}

bool touches(Operation *product, Value view) {
  return llvm::any_of(product->getOperands(), [&](Value operand) {
    return host::rootOf(View::of(operand).base) == host::rootOf(View::of(view).base);
  });
}

StageOp asPointwiseStage(Operation *op) {
  if (auto copy = dyn_cast_if_present<host::CopyOp>(op))
    op = expandCopy(copy);
  auto kernel = dyn_cast_if_present<host::KernelOp>(op);
  if (!kernel || !llvm::hasSingleElement(*kernel.getBody()))
    return {};
  coalesceLoops(kernel);
  auto stage = cast<StageOp>(kernel.getBody()->front());
  return stage.getReductions() == 0 && stage.getOutputs().size() == 1 ? stage : StageOp();
}

/// A stage's operand, if it is a matrix of the sizes of `target` whose rows are contiguous.
std::optional<View> asMatrix(Value operand, const View &target) {
  View view = View::of(operand);
  // Loops over dense matrices have been merged.
  if (view.sizes.size() == 1 && isOneInteger(view.strides.front()) &&
      areEqualProducts(view.sizes, target.sizes)) {
    view.sizes = target.sizes;
    view.strides.insert(view.strides.begin(), view.sizes.back());
  }
  if (view.sizes.size() != 2 || view.element != target.element ||
      !areEqual(view.sizes, target.sizes) || !isOneInteger(view.strides.back()))
    return std::nullopt;
  return view;
}

bool repeatsOneRow(const std::optional<View> &view) {
  return view && (isZeroInteger(view->strides.front()) || isOneInteger(view->sizes.front()));
}

bool isAt(const std::optional<View> &view, const View &target) {
  return view && isSamePlace(*view, target);
}

bool isUsedOnlyBy(Value pointer, ProductOp product, StageOp stage) {
  return llvm::all_of(pointer.getUsers(), [&](Operation *user) {
    return isa<host::ViewOp>(user) ? isUsedOnlyBy(user->getResult(0), product, stage)
                                   : user == product || user == stage;
  });
}

/// Replaces both, at the later one.
void fuse(ProductOp product, StageOp stage, const View &target, const std::optional<View> &bias,
          const std::optional<View> &addend = {}, StringRef activation = {},
          const std::optional<View> &factor = {}) {
  Operation *kernel = stage->getParentOp();
  for (Value input : {Value(product.getLhs()), Value(product.getRhs()), bias ? bias->base : nullptr,
                      factor ? factor->base : nullptr})
    if (input && host::rootOf(input) == host::rootOf(target.base))
      return;
  OpBuilder builder(kernel->isBeforeInBlock(product) ? product.getOperation() : kernel);
  auto create = [&](const std::optional<View> &view) {
    return view ? view->create(builder, product.getLoc()) : nullptr;
  };
  SmallVector<Value> views{create(target), create(bias), create(addend), create(factor)};
  builder.create<host::FusedProductOp>(
      product.getLoc(), product.getLhs(), product.getRhs(), views[0], views[1], views[2], views[3],
      activation.empty() ? nullptr : builder.getStringAttr(activation));
  kernel->erase();
  product.erase();
}

void fuseStart(ProductOp product, const View &target) {
  StageOp stage = asPointwiseStage(neighbourOf(product, /*isBefore=*/true));
  if (!stage || stage.getInputs().size() != 1 || !stage.getBody()->without_terminator().empty() ||
      stage.getBody()->back().getOperand(0) != stage.getElements().front())
    return;
  std::optional<View> bias = asMatrix(stage.getInputs().front(), target);
  if (bias && repeatsOneRow(bias) && isAt(asMatrix(stage.getOutputs().front(), target), target))
    fuse(product, stage, target, bias);
}

void fuseEpilogue(ProductOp product, const View &target, bool isCpu) {
  Operation *next = neighbourOf(product, /*isBefore=*/false);
  // A gate's product may come before that of its factor.
  if (auto other = dyn_cast_if_present<ProductOp>(next); isCpu && other &&
                                                         !touches(other, product.getTarget()) &&
                                                         !touches(product, other.getTarget()))
    next = neighbourOf(other, /*isBefore=*/false);
  StageOp stage = asPointwiseStage(next);
  std::optional<View> output = stage ? asMatrix(stage.getOutputs().front(), target) : std::nullopt;
  const std::optional<Epilogue> epilogue =
      output && !stage.getInputs().empty() ? Epilogue::of(stage, isCpu) : std::nullopt;
  if (!epilogue)
    return;
  std::optional<View> own, bias, addend, factor;
  for (auto [index, input] : llvm::enumerate(stage.getInputs())) {
    std::optional<View> term = asMatrix(input, target);
    std::optional<View> &summand =
        isAt(term, target) ? own : (repeatsOneRow(term) && !bias ? bias : addend);
    std::optional<View> &role = index == epilogue->factor ? factor : summand;
    if (!term || role || (&role != &own && term->base == target.base))
      return;
    role = term;
  }
  // The runtime gives these the output's layout.
  for (const std::optional<View> &whole : {addend, factor})
    if (whole && !isOneInteger(target.sizes.front()) && !areEqual(whole->strides, output->strides))
      return;
  if (!own || (!bias && !addend && !factor && epilogue->activation.empty()) ||
      !(isAt(output, target) ||
        (target.base.getDefiningOp<host::AllocOp>() && isUsedOnlyBy(target.base, product, stage))))
    return;
  fuse(product, stage, *output, bias, addend, epilogue->activation, factor);
}

/// With few rows strew's own kernels multiply, and the runtime then makes a pass for the epilogue.
/// A compiled kernel does that as fast.
bool suitsOneDnn(ProductOp product) {
  static constexpr int64_t kLeastSize = 17;
  return !product->getParentOfType<host::ParallelOp>() &&
         llvm::all_of(product->getOperands(), [](Value operand) {
           const View view = View::of(operand);
           return !view.element.isF64() && llvm::all_of(view.sizes, [](OpFoldResult size) {
             return getConstantIntValue(size).value_or(kLeastSize) >= kLeastSize;
           });
         });
}

} // namespace

void fuseBiases(ModuleOp module, bool isCpu) {
  SmallVector<ProductOp> products;
  module.walk([&](ProductOp product) { products.push_back(product); });
  for (ProductOp product : products) {
    View target = View::of(product.getTarget());
    if (target.sizes.size() == 2 && isa<FloatType>(target.element) &&
        isOneInteger(target.strides.back()) && !mayBeDeep(product) &&
        (!isCpu || suitsOneDnn(product)))
      product.getAccumulates() ? fuseStart(product, target) : fuseEpilogue(product, target, isCpu);
  }
}

} // namespace mlir::strew
