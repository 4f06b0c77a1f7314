// Every kernel computes again the scalars that it needs, from the elements that they come from. So
// it gets a prologue: before its stages, it holds the loads, arithmetic and views that lead there,
// and a `strew_host.check` for each reason not to run.
// Only a scalar whose element does not last, or that control flow passes on, is stored in a slot.

#include "conversion/gpu/Ops.h"
#include "conversion/gpu/Passes.h"
#include "conversion/gpu/Residence.h"
#include "conversion/host/Sizes.h"
#include "conversion/ir/Accesses.h"
#include "conversion/ir/Loops.h"
#include "conversion/ir/Strides.h"
#include "dialect/Elements.h"
#include "support/DeadOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"

namespace mlir::strew::cuda {
namespace {

using host::View;

/// A larger temporary is not kept alive for the sake of one element.
constexpr int64_t kLargestKeptBytes = 256;

bool holdsKernelThatAsserts(Operation *root) {
  WalkResult result = root->walk([](cf::AssertOp op) {
    return op->getParentOfType<host::KernelOp>() ? WalkResult::interrupt() : WalkResult::advance();
  });
  return result.wasInterrupted();
}

Value scalarView(ImplicitLocOpBuilder &builder, Value pointer, Type type) {
  return View{pointer, type, builder.getIndexAttr(0), {}, {}}.create(builder, builder.getLoc());
}

Value createSlot(ImplicitLocOpBuilder &builder, Type type) {
  return scalarView(builder, host::allocate(builder, builder.getLoc(), type, {}), type);
}

/// A kernel of one thread. Gives the end of its body.
host::YieldOp store(ImplicitLocOpBuilder &builder, ValueRange values, ValueRange slots) {
  host::StageOp stage = host::createKernel(builder, builder.getLoc(), {}, slots);
  return OpBuilder::atBlockEnd(stage.getBody()).create<host::YieldOp>(builder.getLoc(), values);
}

class Rewriter {
public:
  Rewriter(host::EntryOp entry, DenseSet<Value> onDevice)
      : entry(entry), onDevice(std::move(onDevice)) {}

  void run() {
    forEachStep(entry, [&](Operation *op) {
      if (host::isLibraryCall(op) || isa<host::CollectiveOp, host::ExternalOp>(op))
        copyOperands(op);
      else if (auto assertion = dyn_cast<cf::AssertOp>(op))
        assertOnDevice(assertion);
      else if (isa<scf::ForOp, scf::WhileOp, scf::IfOp>(op) && !onlyComputes(op))
        passThroughSlots(op);
    });
    entry.walk([&](host::CopyOp copy) {
      if (usesDevice(copy) || isSkippable(copy))
        expandCopy(copy);
    });
    // This makes sizes beside the kernel, which only the host could.
    entry.walk([&](host::KernelOp kernel) { coalesceLoops(kernel); });

    SmallVector<Operation *> sources, branches;
    forEachStep(entry, [&](Operation *op) {
      if (!onlyComputes(op)) {
        if (decidesOnDevice(op))
          branches.push_back(op);
        return;
      }
      if (usesDevice(op))
        onDevice.insert_range(op->getResults());
      if ((isa<host::LoadOp>(op) || op->getNumRegions() > 0) && op->getNumResults() > 0 &&
          onDevice.contains(op->getResult(0)))
        sources.push_back(op);
    });
    // Last first, since one may give another's index.
    for (Operation *op : llvm::reverse(sources))
      if (!canBeRepeated(op))
        computeOnce(op);
    for (Operation *branch : llvm::reverse(branches))
      flatten(cast<scf::IfOp>(branch));
    entry.walk([&](host::KernelOp kernel) { addPrologue(kernel); });
    stopAfterFailures(*entry.getBody(), /*mayHaveFailed=*/false);
    removeDeadOps(entry);
  }

private:
  bool usesDevice(Operation *op) const {
    return llvm::any_of(usedBy(op), [&](Value value) { return onDevice.contains(value); });
  }

  bool decidesOnDevice(Operation *op) const {
    auto branch = dyn_cast<scf::IfOp>(op);
    return branch && onDevice.contains(branch.getCondition());
  }

  bool isSkippable(Operation *op) const {
    while ((op = op->getParentOp()) != entry)
      if (decidesOnDevice(op))
        return true;
    return false;
  }

  Value load(ImplicitLocOpBuilder &builder, Value view) {
    Value value = builder.create<host::LoadOp>(View::of(view).element, view, ValueRange());
    onDevice.insert(value);
    return value;
  }

  /// A library takes addresses from the host, so it works on a copy, which keeps a stride of 0
  /// or 1.
  void copyOperands(Operation *op) {
    SmallVector<MemoryEffects::EffectInstance> effects;
    cast<MemoryEffectOpInterface>(op).getEffects(effects);
    for (OpOperand &operand : op->getOpOperands()) {
      if (!onDevice.contains(operand.get()))
        continue;
      ImplicitLocOpBuilder builder(op->getLoc(), op);
      View original = View::of(operand.get()), copy = original;
      SmallVector<unsigned> order;
      for (bool isUnit : {false, true})
        for (auto [dim, stride] : llvm::enumerate(original.strides))
          if (!isZeroInteger(stride) && isOneInteger(stride) == isUnit)
            order.push_back(dim);
      Indices sizes = selectDimensions(original, order).sizes;
      copy.base = host::allocate(builder, op->getLoc(), copy.element, sizes);
      copy.offset = builder.getIndexAttr(0);
      for (auto [dim, stride] : llvm::zip_equal(order, denseStrides(builder, sizes)))
        copy.strides[dim] = stride;

      Value outside = selectDimensions(original, order).create(builder, op->getLoc());
      Value inside = selectDimensions(copy, order).create(builder, op->getLoc());
      onDevice.insert(outside);
      operand.set(copy.create(builder, op->getLoc()));
      for (const MemoryEffects::EffectInstance &effect : effects) {
        if (effect.getEffectValue<OpOperand *>() != &operand)
          continue;
        bool writes = isa<MemoryEffects::Write>(effect.getEffect());
        builder.setInsertionPoint(writes ? op->getNextNode() : op);
        builder.create<host::CopyOp>(writes ? inside : outside, writes ? outside : inside);
      }
    }
  }

  void assertOnDevice(cf::AssertOp op) {
    if (!usesDevice(op) && !isSkippable(op))
      return;
    ImplicitLocOpBuilder builder(op.getLoc(), op);
    op->moveBefore(store(builder, op.getArg(), createSlot(builder, builder.getI1Type())));
  }

  /// The op goes on passing zeros, which nothing uses.
  void passThroughSlots(Operation *op) {
    ImplicitLocOpBuilder builder(op->getLoc(), op);
    llvm::MapVector<OpOperand *, Value> slots;
    for (Value value : passedBy(op)) {
      if (!onDevice.erase(value))
        continue;
      SmallVector<OpOperand *, 2> sources = sourcesOf(value);
      builder.setInsertionPoint(op);
      Value slot = slots.contains(sources.front()) ? slots[sources.front()]
                                                   : createSlot(builder, value.getType());
      for (OpOperand *source : sources)
        slots[source] = slot;
      builder.setInsertionPointAfterValue(value);
      value.replaceAllUsesWith(load(builder, slot));
    }
    for (auto [source, slot] : slots) {
      builder.setInsertionPoint(source->getOwner());
      store(builder, source->get(), slot);
      source->set(createZero(builder, op->getLoc(), source->get().getType()));
    }
  }

  /// The last op of its block that needs the results of `op`, or what is computed from them.
  static Operation *lastUserOf(Operation *op) {
    Operation *last = op;
    SetVector<Operation *> users(llvm::from_range, op->getUsers());
    for (size_t next = 0; next < users.size(); ++next) {
      Operation *user = users[next];
      if (Operation *step = op->getBlock()->findAncestorOpInBlock(*user);
          last->isBeforeInBlock(step))
        last = step;
      // Control flow that only computes has been computed once by now.
      if (onlyComputes(user))
        users.insert_range(user->getUsers());
    }
    return last;
  }

  /// Whether each kernel that needs the op's result can run it again.
  static bool canBeRepeated(Operation *op) {
    auto load = dyn_cast<host::LoadOp>(op);
    if (!load)
      return false;
    auto temporary = host::rootOf(load.getView()).getDefiningOp<host::AllocOp>();
    if (temporary &&
        getConstantIntValue(temporary.getBytes()).value_or(INT64_MAX) > kLargestKeptBytes)
      return false;
    Accesses accesses(load);
    for (Operation *last = lastUserOf(op); op != last;)
      if (op = op->getNextNode(); accesses.conflictsWith(Accesses(op)))
        return false;
    return true;
  }

  /// Moves `op` into a kernel of its own, and gives what stands for its results.
  SmallVector<Value> computeOnce(Operation *op) {
    ImplicitLocOpBuilder builder(op->getLoc(), op);
    SmallVector<Value> slots, loaded;
    for (Value result : op->getResults())
      slots.push_back(createSlot(builder, result.getType()));
    host::YieldOp end = store(builder, op->getResults(), slots);
    for (auto [result, slot] : llvm::zip_equal(op->getResults(), slots)) {
      onDevice.erase(result);
      result.replaceAllUsesExcept(loaded.emplace_back(load(builder, slot)), end);
    }
    op->moveBefore(end);
    return loaded;
  }

  /// Enqueues both branches. The kernels of the one that is not taken end at once.
  static void flatten(scf::IfOp branch) {
    for (Region &region : branch->getRegions()) {
      if (region.empty())
        continue;
      bool isElse = &region == &branch.getElseRegion();
      region.walk([&](host::KernelOp kernel) {
        auto builder = ImplicitLocOpBuilder::atBlockBegin(branch.getLoc(), kernel.getBody());
        Value ifTrue = builder.create<arith::ConstantIntOp>(isElse, 32);
        Value ifFalse = builder.create<arith::ConstantIntOp>(!isElse, 32);
        builder.create<host::CheckOp>(
            builder.create<arith::SelectOp>(branch.getCondition(), ifTrue, ifFalse));
      });
      region.front().getTerminator()->erase();
      branch->getBlock()->getOperations().splice(branch->getIterator(),
                                                 region.front().getOperations());
    }
    branch.erase();
  }

  /// Each value is computed as late as may be, and so after the checks that make it safe.
  void addPrologue(host::KernelOp kernel) const {
    auto isOnDevice = [&](Value value) { return onDevice.contains(value); };
    IRMapping mapping;
    Operation *firstStage = *kernel.getOps<host::StageOp>().begin();
    for (Operation &op : *kernel.getBody()) {
      OpBuilder builder(op.isBeforeInBlock(firstStage) ? &op : firstStage);
      op.walk([&](Operation *user) {
        for (OpOperand &operand : user->getOpOperands())
          operand.set(cloneTowards(operand.get(), builder, mapping, isOnDevice));
      });
    }
  }

  /// Whether the device says where the kernel reads or writes, or may say whether or how long it
  /// runs.
  static bool isSteered(host::KernelOp kernel) {
    return host::contains<scf::ForOp, scf::WhileOp, host::CheckOp>(kernel) ||
           llvm::any_of(kernel.getOps<host::ViewOp>(), [](host::ViewOp view) {
             return !view.getBase().getDefiningOp<host::LocalOp>();
           });
  }

  /// The host does not learn in time that an assertion has failed, and an offset that it was to
  /// reject must not be used. The flag lies in the host's memory, so only one thread reads it.
  void stopAfterFailures(Block &block, bool mayHaveFailed) {
    Value status;
    for (Operation &op : block) {
      bool asserts = holdsKernelThatAsserts(&op);
      if (auto kernel = dyn_cast<host::KernelOp>(op); !kernel) {
        for (Region &region : op.getRegions())
          for (Block &inner : region)
            stopAfterFailures(inner, mayHaveFailed || asserts);
      } else if (mayHaveFailed && isSteered(kernel)) {
        ImplicitLocOpBuilder builder(op.getLoc(), &op);
        if (!status) {
          Value flag = builder.create<FailureFlagOp>(host::pointerType(op.getContext()));
          Value current = load(builder, scalarView(builder, flag, builder.getI32Type()));
          status = computeOnce(current.getDefiningOp()).front();
        }
        builder.setInsertionPointToStart(kernel.getBody());
        builder.create<host::CheckOp>(status);
        addPrologue(kernel);
      }
      if (asserts) {
        mayHaveFailed = true;
        status = nullptr;
      }
    }
  }

  host::EntryOp entry;
  DenseSet<Value> onDevice;
};

} // namespace

void keepScalarsOnDevice(ModuleOp module) {
  for (host::EntryOp entry : module.getOps<host::EntryOp>())
    if (DenseSet<Value> onDevice = findDeviceValues(entry); !onDevice.empty())
      Rewriter(entry, std::move(onDevice)).run();
}

} // namespace mlir::strew::cuda
