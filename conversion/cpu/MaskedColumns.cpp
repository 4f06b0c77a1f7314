#include "conversion/cpu/MaskedColumns.h"

#include "conversion/cpu/Masks.h"
#include "conversion/ir/Strides.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/SetVector.h"

#include <algorithm>
#include <optional>

namespace mlir::strew {

using host::StageOp;
using host::View;

/// Whether `condition` equals `truth` from the mask's turning point on.
static bool isSettledPast(Mask mask, Value condition, bool truth) {
  constexpr size_t kMostTerms = 32;
  // One false term settles a conjunction, and one true term a disjunction.
  SmallVector<Value> terms{condition};
  for (size_t next = 0; next < std::min(terms.size(), kMostTerms); ++next)
    if (Operation *op = terms[next].getDefiningOp();
        truth ? isa_and_present<arith::OrIOp>(op) : isa_and_present<arith::AndIOp>(op))
      llvm::append_range(terms, op->getOperands());
  return truth != mask.holdsFirst() && llvm::is_contained(terms, mask.comparison.getResult());
}

/// Whether nothing depends on `element` from the mask's turning point on.
static bool isDiscardedPast(Mask mask, Value element) {
  llvm::SmallSetVector<Value, 8> dependent;
  dependent.insert(element);
  for (size_t next = 0; next < dependent.size(); ++next) {
    for (OpOperand &use : dependent[next].getUses()) {
      Operation *user = use.getOwner();
      if (isa<arith::SelectOp>(user) && use.getOperandNumber() > 0 &&
          isSettledPast(mask, user->getOperand(0), use.getOperandNumber() == 2))
        continue;
      if (!isPure(user) || user->getNumResults() != 1 || user->getNumRegions() > 0 ||
          user->getBlock() != element.getParentBlock())
        return false;
      dependent.insert(user->getResult(0));
    }
  }
  return true;
}

/// Whether the view's last two loops are the matrix's rows and columns, and it has no others.
static bool isWhole(const View &view, const View &matrix) {
  size_t rank = view.sizes.size();
  if (rank < 2 || !llvm::all_of(ArrayRef(view.sizes).drop_back(2), isOneInteger))
    return false;
  View last = selectDimensions(view, {unsigned(rank - 2), unsigned(rank - 1)});
  return areEqual(last.sizes, matrix.sizes) && isSamePlace(last, matrix);
}

/// The masks of the stages that read the matrix, if it is overwritten before any other use.
static std::optional<SmallVector<Mask>> findMasks(host::KernelOp kernel, const View &matrix) {
  auto overlaps = [&](Value view) { return host::rootOf(view) == host::rootOf(matrix.base); };
  if (host::loadsFrom(kernel, matrix.base))
    return std::nullopt;
  SmallVector<Mask> masks;
  for (StageOp stage : kernel.getOps<StageOp>()) {
    std::optional<Mask> mask = findMask(stage);
    for (auto [input, element] : llvm::zip_equal(stage.getInputs(), stage.getElements())) {
      if (!overlaps(input))
        continue;
      if (!mask || !isWhole(View::of(input), matrix) || !isDiscardedPast(*mask, element))
        return std::nullopt;
      masks.push_back(*mask);
    }
    for (Value output : stage.getOutputs())
      if (overlaps(output))
        return stage.getReductions() == 0 && isWhole(View::of(output), matrix)
                   ? std::optional(masks)
                   : std::nullopt;
  }
  return std::nullopt;
}

void skipMaskedColumns(host::ProductOp product, host::KernelOp kernel) {
  // BLAS is fastest on whole cache lines.
  constexpr int64_t kUnit = 16;
  View target = View::of(product.getTarget()), rhs = View::of(product.getRhs());
  std::optional<SmallVector<Mask>> masks = findMasks(kernel, target);
  if (!masks || masks->empty())
    return;

  ImplicitLocOpBuilder builder(product.getLoc(), kernel);
  auto constant = [&](int64_t number) -> Value {
    return builder.create<arith::ConstantIndexOp>(number);
  };
  Value zero = constant(0), one = constant(1);
  Value rows = host::toValue(builder, product.getLoc(), target.sizes[0]);
  Value columns = host::toValue(builder, product.getLoc(), target.sizes[1]);
  auto widest = builder.create<scf::ForOp>(zero, rows, one, one);
  builder.setInsertionPointToStart(widest.getBody());
  Value width = widest.getRegionIterArg(0);
  for (const Mask &mask : *masks) {
    SmallVector<Value> indices(cast<StageOp>(mask.comparison->getParentOp()).getLoopCount(), zero);
    indices.end()[-2] = widest.getInductionVar();
    width = builder.create<arith::MaxSIOp>(width, mask.turningPoint(builder, indices, columns));
  }
  builder.create<scf::YieldOp>(width);

  builder.setInsertionPoint(kernel);
  width = builder.create<arith::AddIOp>(widest.getResult(0), constant(kUnit - 1));
  width = builder.create<arith::AndIOp>(width, constant(-kUnit));
  target.sizes[1] = rhs.sizes[1] = builder.createOrFold<arith::MinSIOp>(width, columns);
  product.getRhsMutable().assign(rhs.create(builder, product.getLoc()));
  product.getTargetMutable().assign(target.create(builder, product.getLoc()));
  product->moveBefore(kernel);
}

} // namespace mlir::strew
