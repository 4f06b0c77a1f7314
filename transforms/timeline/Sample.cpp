#include "transforms/timeline/Sample.h"

#include "dialect/Dialect.h"
#include "transforms/timeline/Work.h"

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

Sampler::Sampler(func::FuncOp local) : local(local) {
  constexpr size_t kShortestLayer = 4;
  DenseMap<Operation *, llvm::hash_code> kinds;
  std::vector<size_t> wired;
  for (Operation &op : local.front()) {
    llvm::hash_code hash = kinds[&op] = hashKind(&op);
    for (Value operand : op.getOperands())
      hash = llvm::hash_combine(hash, operand.getType(), kinds.lookup(operand.getDefiningOp()));
    ops.push_back(&op);
    wired.push_back(hash);
  }
  runs = ::strew::findRepeats(wired, kShortestLayer);
}

/// Lets what stands for `kept` and for the ops of its loops and branches stand for `cut`'s too.
static void shareStandIns(Operation *cut, Operation *kept, IRMapping &standIns) {
  standIns.map(cut, standIns.lookup(kept));
  if (isControlFlow(cut))
    for (auto [own, other] : llvm::zip_equal(cut->getRegions(), kept->getRegions()))
      for (auto [inner, twin] : llvm::zip_equal(own.getOps(), other.getOps()))
        shareStandIns(&inner, &twin, standIns);
}

std::optional<Sample> Sampler::take(size_t layers) const {
  constexpr size_t kLeastSaving = 3;
  size_t length = ops.size();
  for (const ::strew::Repeat &run : runs)
    length -= run.period * (run.count - std::min(run.count, layers));
  if (length * kLeastSaving > ops.size())
    return std::nullopt;

  Sample sample;
  IRMapping &standIns = sample.standIns;
  func::FuncOp original = local;
  sample.function = OpBuilder(original).cloneWithoutRegions(original);
  auto builder = OpBuilder::atBlockEnd(sample.function->addEntryBlock());
  standIns.map(original.getArguments(), sample.function->getArguments());
  size_t next = 0;
  auto keepUntil = [&](size_t end) {
    for (; next < end; ++next)
      builder.clone(*ops[next], standIns);
  };
  for (const auto &[start, period, count] : runs) {
    if (count <= layers)
      continue;
    keepUntil(start + period * (layers - 1));
    const size_t begin = next, gap = period * (count - layers);
    for (; next < begin + gap; ++next) {
      const size_t justBefore = begin - period + (next - begin) % period;
      shareStandIns(ops[next], ops[justBefore], standIns);
      Operation *source = ops[next >= start + gap ? next - gap : justBefore];
      standIns.map(ops[next]->getResults(), standIns.lookup(source)->getResults());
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
