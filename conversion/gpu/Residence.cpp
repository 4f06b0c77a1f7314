#include "conversion/gpu/Residence.h"

#include "conversion/host/Sizes.h"
#include "runtime/Abi.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::strew::cuda {
namespace {

using Edges = DenseMap<Value, SmallVector<Value, 2>>;

DenseSet<Value> reachable(SmallVector<Value> pending, const Edges &edges) {
  DenseSet<Value> reached;
  while (!pending.empty()) {
    Value value = pending.pop_back_val();
    if (auto found = edges.find(value); reached.insert(value).second && found != edges.end())
      pending.append(found->second);
  }
  return reached;
}

bool passesPointers(Operation *op) { return llvm::any_of(op->getResultTypes(), host::isPointer); }

class Analysis {
public:
  explicit Analysis(host::EntryOp entry) : entry(entry) {}

  DenseSet<Value> run() {
    forEachStep(entry, [&](Operation *op) { addEdges(op); });
    if (elements.empty())
      return {};
    boundAllocations(reachable(elements, users));
    SmallVector<Value> needed;
    forEachStep(entry, [&](Operation *op) { addHostNeeds(op, needed); });
    DenseSet<Value> onHost;
    do
      onHost = reachable(needed, inputs);
    while (addAssertions(onHost, needed));
    llvm::erase_if(elements, [&](Value value) { return onHost.contains(value); });
    return reachable(elements, users);
  }

private:
  /// The host must learn of an assertion on a number that it goes on to use. Tells if it added any.
  bool addAssertions(const DenseSet<Value> &onHost, SmallVectorImpl<Value> &needed) {
    SmallVector<Value> known(
        llvm::make_filter_range(elements, [&](Value value) { return onHost.contains(value); }));
    entry.walk([&](host::ScalarArgumentOp argument) { known.push_back(argument); });
    DenseSet<Value> dependent = reachable(std::move(known), users);
    size_t before = needed.size();
    forEachStep(entry, [&](Operation *op) {
      if (auto assertion = dyn_cast<cf::AssertOp>(op); assertion &&
                                                       dependent.contains(assertion.getArg()) &&
                                                       !onHost.contains(assertion.getArg()))
        needed.push_back(assertion.getArg());
    });
    return needed.size() > before;
  }

  void addEdge(Value input, Value value) {
    inputs[value].push_back(input);
    users[input].push_back(value);
  }

  void addEdges(Operation *op) {
    if (onlyComputes(op)) {
      // All its results are computed in one place.
      SmallVector<Value> used = usedBy(op);
      llvm::append_range(used, op->getResults());
      for (Value input : used)
        for (Value result : op->getResults())
          addEdge(input, result);
      if (host::contains<host::LoadOp>(op))
        llvm::append_range(elements, op->getResults());
      return;
    }
    if (!isa<scf::ForOp, scf::WhileOp, scf::IfOp>(op))
      return;
    for (Value value : passedBy(op)) {
      for (OpOperand *source : sourcesOf(value))
        addEdge(source->get(), value);
      if (auto branch = dyn_cast<scf::IfOp>(op))
        addEdge(branch.getCondition(), value);
    }
  }

  void boundAllocations(const DenseSet<Value> &fromElements) {
    auto builder = ImplicitLocOpBuilder::atBlockBegin(entry.getLoc(), entry.getBody());
    SizeHoister hoister(builder, /*isForResults=*/false);
    entry.walk([&](host::AllocOp op) {
      if (!fromElements.contains(op.getBytes()))
        return;
      Value bound = hoister.upperBound(op.getBytes());
      if (!bound) {
        unbounded.insert(op);
        return;
      }
      // The planner aligns a buffer to what it sees to divide its size.
      Value unit = builder.create<arith::ConstantIndexOp>(::strew::abi::kAlignment);
      Value units = builder.createOrFold<arith::CeilDivSIOp>(bound, unit);
      op.getBytesMutable().assign(builder.createOrFold<arith::MulIOp>(units, unit));
    });
  }

  /// Whether all that the branch does can be enqueued beforehand, and skipped by the device.
  bool canBeSkipped(scf::IfOp branch) const {
    WalkResult result = branch->walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (isa<host::KernelOp, host::CopyOp, cf::AssertOp>(op))
        return WalkResult::skip();
      // The host would run such a loop either way, and it may never end.
      if (onlyComputes(op))
        return host::contains<scf::ForOp, scf::WhileOp>(op) ? WalkResult::interrupt()
                                                            : WalkResult::skip();
      bool isHarmless = isa<scf::IfOp>(op) ? !passesPointers(op)
                        : isa<host::AllocOp>(op)
                            ? !unbounded.contains(op)
                            : op->getNumRegions() == 0 && isMemoryEffectFree(op);
      return isHarmless ? WalkResult::advance() : WalkResult::interrupt();
    });
    return !result.wasInterrupted();
  }

  /// A library can be given a copy of what lies at an offset that only the device knows.
  static void addLibraryNeeds(Operation *op, SmallVectorImpl<Value> &needed) {
    for (Value operand : op->getOperands()) {
      auto view = operand.getDefiningOp<host::ViewOp>();
      if (!view) {
        needed.push_back(operand);
        continue;
      }
      llvm::append_range(needed, view.getDynamicSizes());
      llvm::append_range(needed, view.getDynamicStrides());
    }
  }

  void addHostNeeds(Operation *op, SmallVectorImpl<Value> &needed) const {
    if (onlyComputes(op))
      return;
    TypeSwitch<Operation *>(op)
        .Case<host::KernelOp, host::CopyOp, cf::AssertOp, scf::WhileOp, scf::YieldOp>([](auto) {})
        .Case<host::ProductOp, host::RoutineOp, host::CollectiveOp, host::ExternalOp>(
            [&](auto) { addLibraryNeeds(op, needed); })
        .Case([&](scf::ForOp loop) {
          needed.append({loop.getLowerBound(), loop.getUpperBound(), loop.getStep()});
        })
        .Case([&](scf::ConditionOp test) { needed.push_back(test.getCondition()); })
        .Case([&](scf::IfOp branch) {
          if (!canBeSkipped(branch))
            needed.push_back(branch.getCondition());
        })
        .Default([&](Operation *) { llvm::append_range(needed, op->getOperands()); });
  }

  host::EntryOp entry;
  Edges inputs;
  Edges users;
  /// The results of the ops that read memory.
  SmallVector<Value> elements;
  DenseSet<Operation *> unbounded;
};

} // namespace

bool onlyComputes(Operation *op) {
  if (op->hasTrait<OpTrait::IsTerminator>() || passesPointers(op))
    return false;
  WalkResult result = op->walk<WalkOrder::PreOrder>([](Operation *inner) {
    bool computes = isa<host::HostDialect>(inner->getDialect())
                        ? isa<host::LoadOp, host::ViewOp>(inner)
                        : isa<scf::SCFDialect>(inner->getDialect()) || isMemoryEffectFree(inner);
    return computes ? WalkResult::advance() : WalkResult::interrupt();
  });
  return !result.wasInterrupted();
}

SmallVector<Value> usedBy(Operation *op) {
  SetVector<Value> used(llvm::from_range, op->getOperands());
  getUsedValuesDefinedAbove(op->getRegions(), used);
  return SmallVector<Value>(used.getArrayRef());
}

void forEachStep(host::EntryOp entry, function_ref<void(Operation *)> visit) {
  SmallVector<Operation *> steps;
  entry.getBody()->walk<WalkOrder::PreOrder>([&](Operation *op) {
    steps.push_back(op);
    return isa<host::KernelOp>(op) || onlyComputes(op) ? WalkResult::skip() : WalkResult::advance();
  });
  llvm::for_each(steps, visit);
}

DenseSet<Value> findDeviceValues(host::EntryOp entry) { return Analysis(entry).run(); }

} // namespace mlir::strew::cuda
