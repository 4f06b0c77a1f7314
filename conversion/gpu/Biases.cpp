// A kernel that does more than add the row stays, since it adds the row at no cost.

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
  if (view.sizes.size() == 1 && isOneInteger(target.sizes.front())) {
    view.sizes.insert(view.sizes.begin(), target.sizes.front());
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
void fuse(ProductOp product, StageOp stage, const View &bias, const View &target) {
  Operation *kernel = stage->getParentOp();
  for (Value input : {Value(product.getLhs()), Value(product.getRhs()), bias.base})
    if (host::rootOf(input) == host::rootOf(target.base))
      return;
  OpBuilder builder(kernel->isBeforeInBlock(product) ? product.getOperation() : kernel);
  Location location = product.getLoc();
  Value targetView = target.create(builder, location);
  builder.create<host::FusedProductOp>(location, product.getLhs(), product.getRhs(), targetView,
                                       bias.create(builder, location), Value(), StringAttr());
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
    fuse(product, stage, *bias, target);
}

void fuseSum(ProductOp product, const View &target) {
  StageOp stage = neighbourOf(product, /*isBefore=*/false);
  if (!stage || stage.getInputs().size() != 2 ||
      !llvm::hasSingleElement(stage.getBody()->without_terminator()))
    return;
  auto sum = stage.getBody()->back().getOperand(0).getDefiningOp<arith::AddFOp>();
  if (!sum || !llvm::all_of(stage.getElements(), [&](Value element) {
        return llvm::is_contained(sum->getOperands(), element);
      }))
    return;
  std::optional<View> term = asMatrix(stage.getInputs()[0], target);
  std::optional<View> bias = asMatrix(stage.getInputs()[1], target);
  std::optional<View> output = asMatrix(stage.getOutputs().front(), target);
  if (isAt(bias, target))
    std::swap(term, bias);
  if (!bias || !output || !isAt(term, target) || !repeatsOneRow(bias) || bias->base == target.base)
    return;
  if (isAt(output, target) ||
      (target.base.getDefiningOp<host::AllocOp>() && isUsedOnlyBy(target.base, product, stage)))
    fuse(product, stage, *bias, *output);
}

} // namespace

void fuseBiases(ModuleOp module) {
  SmallVector<ProductOp> products;
  module.walk([&](ProductOp product) { products.push_back(product); });
  for (ProductOp product : products) {
    View target = View::of(product.getTarget());
    if (target.sizes.size() == 2 && isa<FloatType>(target.element) &&
        isOneInteger(target.strides.back()) && !mayBeDeep(product))
      product.getAccumulates() ? fuseStart(product, target) : fuseSum(product, target);
  }
}

} // namespace mlir::strew::cuda
