#include "transforms/timeline/Sample.h"

#include "dialect/Dialect.h"
#include "support/Repeats.h"
#include "transforms/timeline/Work.h"

#include <vector>

namespace mlir::strew {

/// Of what an op does, with its regions. The schedule's marks differ from layer to layer.
static llvm::hash_code hashKind(Operation *root) {
  llvm::hash_code hash = 0;
  root->walk([&](Operation *op) {
    hash = llvm::hash_combine(hash, op->getName(), op->hashProperties(), op->getNumOperands());
    for (Type type : op->getResultTypes())
      hash = llvm::hash_combine(hash, type);
  });
  return hash;
}

static std::vector<::strew::Repeat> findRuns(ArrayRef<Operation *> ops) {
  constexpr size_t kShortestLayer = 4;
  DenseMap<Operation *, llvm::hash_code> kinds;
  std::vector<size_t> wired;
  for (Operation *op : ops) {
    llvm::hash_code hash = kinds[op] = hashKind(op);
    for (Value operand : op->getOperands())
      hash = llvm::hash_combine(hash, operand.getType(), kinds.lookup(operand.getDefiningOp()));
    wired.push_back(hash);
  }
  return ::strew::findRepeats(wired, kShortestLayer);
}

/// Lets what stands for `kept` and for the ops of its loops and branches stand for `cut`'s too.
static void shareStandIns(Operation *cut, Operation *kept, IRMapping &standIns) {
  standIns.map(cut, standIns.lookup(kept));
  if (isControlFlow(cut))
    for (auto [own, other] : llvm::zip_equal(cut->getRegions(), kept->getRegions()))
      for (auto [inner, twin] : llvm::zip_equal(own.getOps(), other.getOps()))
        shareStandIns(&inner, &twin, standIns);
}

std::optional<Sample> takeSample(func::FuncOp local) {
  // A first, a middle and a last one.
  constexpr size_t kLayers = 3;
  constexpr size_t kLeastSaving = 3;
  const auto ops = llvm::to_vector(llvm::make_pointer_range(local.front()));
  const std::vector<::strew::Repeat> runs = findRuns(ops);
  size_t length = ops.size();
  for (const ::strew::Repeat &run : runs)
    length -= run.period * (run.count - std::min(run.count, kLayers));
  if (length * kLeastSaving > ops.size())
    return std::nullopt;

  Sample sample;
  IRMapping &standIns = sample.standIns;
  sample.function = OpBuilder(local).cloneWithoutRegions(local);
  auto builder = OpBuilder::atBlockEnd(sample.function->addEntryBlock());
  standIns.map(local.getArguments(), sample.function->getArguments());
  size_t next = 0;
  auto keepUntil = [&](size_t end) {
    for (; next < end; ++next)
      builder.clone(*ops[next], standIns);
  };
  for (const auto &[start, period, count] : runs) {
    if (count <= kLayers)
      continue;
    keepUntil(start + period * (kLayers - 1));
    const size_t begin = next, gap = period * (count - kLayers);
    for (; next < begin + gap; ++next) {
      const size_t justBefore = begin - period + (next - begin) % period;
      shareStandIns(ops[next], ops[justBefore], standIns);
      Operation *source = ops[next >= start + gap ? next - gap : justBefore];
      standIns.map(ops[next]->getResults(), standIns.lookup(source)->getResults());
      sample.accumulates |=
          multiplies(ops[next]) && ops[next]->getOperand(0) == ops[justBefore]->getOperand(0);
      Operation *far = ops[std::min(next + 2 * period, ops.size() - 1)];
      for (Operation *user : ops[next]->getUsers())
        sample.accumulates |= !far->getBlock()->findAncestorOpInBlock(*user)->isBeforeInBlock(far);
    }
  }
  keepUntil(ops.size());
  // The cut may have parted a collective's start from its wait.
  for (StartOp start : sample.function->getOps<StartOp>())
    if (start->use_empty() || !llvm::all_equal(start->getUsers()))
      return std::nullopt;
  return sample;
}

} // namespace mlir::strew
