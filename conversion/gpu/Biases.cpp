// A kernel that does more than an epilogue can stays whole, since it adds the bias at no cost.

#include "conversion/gpu/Epilogue.h"
#include "conversion/gpu/Ops.h"
#include "conversion/gpu/Passes.h"
#include "conversion/host/Passes.h"
#include "conversion/ir/Loops.h"
#include "conversion/ir/Strides.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

#include <optional>

namespace mlir::strew::cuda {
namespace {

using host::ProductOp;
using host::StageOp;
using host::View;

/// The one pointwise stage of the next op, in either direction, that does any work.
StageOp neighbourOf(ProductOp product, bool isBefore) {
  Operation *op = product;
  do
    op = isBefore ? op->getPrevNode() : op->getNextNode();
  while (op &&
         (isMemoryEffectFree(op) || isa<host::AllocOp, host::CountFlopsOp, host::InFlightOp>(op)));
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
          const std::optional<View> &addend = {}, StringRef activation = {}) {
  Operation *kernel = stage->getParentOp();
  for (Value input :
       {Value(product.getLhs()), Value(product.getRhs()), bias ? bias->base : nullptr})
    if (input && host::rootOf(input) == host::rootOf(target.base))
      return;
  OpBuilder builder(kernel->isBeforeInBlock(product) ? product.getOperation() : kernel);
  auto create = [&](const std::optional<View> &view) {
    return view ? view->create(builder, product.getLoc()) : nullptr;
  };
  SmallVector<Value> views{create(target), create(bias), create(addend)};
  builder.create<host::FusedProductOp>(
      product.getLoc(), product.getLhs(), product.getRhs(), views[0], views[1], views[2],
      activation.empty() ? nullptr : builder.getStringAttr(activation));
  kernel->erase();
  product.erase();
}

void fuseStart(ProductOp product, const View &target) {
  StageOp stage = neighbourOf(product, /*isBefore=*/true);
  if (!stage || stage.getInputs().size() != 1 || !stage.getBody()->without_terminator().empty() ||
      stage.getBody()->back().getOperand(0) != stage.getElements().front())
    return;
  std::optional<View> bias = asMatrix(stage.getInputs().front(), target);
  if (bias && repeatsOneRow(bias) && isAt(asMatrix(stage.getOutputs().front(), target), target))
    fuse(product, stage, target, bias);
}

void fuseEpilogue(ProductOp product, const View &target) {
  StageOp stage = neighbourOf(product, /*isBefore=*/false);
  std::optional<View> output = stage ? asMatrix(stage.getOutputs().front(), target) : std::nullopt;
  if (!output)
    return;
  std::optional<View> own, bias, addend;
  for (Value input : stage.getInputs()) {
    std::optional<View> term = asMatrix(input, target);
    std::optional<View> &role =
        isAt(term, target) ? own : (repeatsOneRow(term) && !bias ? bias : addend);
    if (!term || role || (&role != &own && term->base == target.base))
      return;
    role = term;
  }
  // The runtime gives the addend the output's layout.
  if (addend && !isOneInteger(target.sizes.front()) && !areEqual(addend->strides, output->strides))
    return;
  std::optional<Epilogue> epilogue = own ? Epilogue::of(stage) : std::nullopt;
  if (!epilogue || (!bias && !addend && epilogue->activation.empty()) ||
      !(isAt(output, target) ||
        (target.base.getDefiningOp<host::AllocOp>() && isUsedOnlyBy(target.base, product, stage))))
    return;
  fuse(product, stage, *output, bias, addend, epilogue->activation);
}

} // namespace

void fuseBiases(ModuleOp module) {
  SmallVector<ProductOp> products;
  module.walk([&](ProductOp product) { products.push_back(product); });
  for (ProductOp product : products) {
    View target = View::of(product.getTarget());
    if (target.sizes.size() == 2 && isa<FloatType>(target.element) &&
        isOneInteger(target.strides.back()) && !mayBeDeep(product))
      product.getAccumulates() ? fuseStart(product, target) : fuseEpilogue(product, target);
  }
}

} // namespace mlir::strew::cuda
