#include "conversion/host/JoinStages.h"

#include "conversion/ir/Strides.h"

#include "mlir/IR/IRMapping.h"

namespace mlir::strew {

using host::KernelOp;
using host::StageOp;
using host::View;

/// With more, a loop runs out of registers.
constexpr size_t kMostViews = 12;

bool canMovePast(KernelOp kernel, Operation *op) {
  auto load = dyn_cast<host::LoadOp>(op);
  if (!load)
    return isMemoryEffectFree(op) || isa<host::AllocOp, host::CountFlopsOp, host::InFlightOp>(op);
  return llvm::all_of(kernel.getOps<StageOp>(), [&](StageOp stage) {
    return !llvm::is_contained(llvm::map_range(stage.getOutputs(), host::rootOf),
                               host::rootOf(load.getView()));
  });
}

static bool isSameView(Value a, Value b) {
  const View first = View::of(a), second = View::of(b);
  return first.element == second.element && isSamePlace(first, second);
}

static bool writesOnlyInStep(StageOp writer, StageOp other) {
  return llvm::all_of(writer.getOutputs(), [&](Value output) {
    return !host::loadsFrom(other, output) && llvm::all_of(other.getViews(), [&](Value view) {
      return host::rootOf(view) != host::rootOf(output) || isSameView(view, output);
    });
  });
}

static bool canJoin(StageOp first, StageOp next) {
  // A broadcast is cheap to read twice.
  auto isShared = [&](Value input) {
    return !isBroadcast(View::of(input)) &&
           llvm::any_of(first.getViews(), [&](Value view) { return isSameView(view, input); });
  };
  return first.getViews().size() + next.getViews().size() <= kMostViews &&
         areEqual(first.getLoopSizes(), next.getLoopSizes()) &&
         llvm::any_of(next.getInputs(), isShared) && writesOnlyInStep(first, next) &&
         writesOnlyInStep(next, first);
}

static StageOp join(StageOp first, StageOp next) {
  auto placeAmong = [](ArrayRef<Value> views, Value wanted) -> size_t {
    return llvm::find_if(views, [&](Value view) { return isSameView(view, wanted); }) -
           views.begin();
  };
  SmallVector<Value> inputs(first.getInputs()), outputs(first.getOutputs());
  for (Value input : next.getInputs())
    if (placeAmong(outputs, input) == outputs.size() && placeAmong(inputs, input) == inputs.size())
      inputs.push_back(input);
  for (Value output : next.getOutputs())
    if (placeAmong(outputs, output) == outputs.size())
      outputs.push_back(output);

  OpBuilder builder(next->getParentOp());
  StageOp joined = host::createKernel(builder, next.getLoc(), inputs, outputs, {}, 0);
  builder.setInsertionPointToEnd(joined.getBody());
  SmallVector<Value> written(outputs.size());
  for (StageOp stage : {first, next}) {
    IRMapping mapping;
    mapping.map(stage.getIndices(), joined.getIndices());
    for (auto [input, element] : llvm::zip_equal(stage.getInputs(), stage.getElements())) {
      const size_t place = placeAmong(outputs, input);
      mapping.map(element, place < written.size() && written[place]
                               ? written[place]
                               : joined.getElements()[placeAmong(inputs, input)]);
    }
    for (Operation &op : stage.getBody()->without_terminator())
      builder.clone(op, mapping);
    for (auto [output, value] :
         llvm::zip(stage.getOutputs(), stage.getBody()->back().getOperands()))
      written[placeAmong(outputs, output)] = mapping.lookupOrDefault(value);
    stage->getParentOp()->erase();
  }
  builder.create<host::YieldOp>(joined.getLoc(), written);
  return joined;
}

void joinPointwiseStages(Block &block) {
  StageOp previous;
  for (Operation &op : llvm::make_early_inc_range(block)) {
    auto kernel = dyn_cast<KernelOp>(op);
    if (!kernel) {
      // A new temporary would live together with those that the first kernel frees.
      if (previous &&
          (isa<host::AllocOp>(op) || !canMovePast(cast<KernelOp>(previous->getParentOp()), &op)))
        previous = {};
      continue;
    }
    StageOp stage = kernel.getRows() == 0 ? dyn_cast<StageOp>(kernel.getBody()->front()) : nullptr;
    if (stage && stage.getReductions() > 0)
      stage = {};
    previous = stage && previous && canJoin(previous, stage) ? join(previous, stage) : stage;
  }
}

} // namespace mlir::strew
