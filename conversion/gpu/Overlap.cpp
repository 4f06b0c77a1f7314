#include "conversion/gpu/Overlap.h"

#include "conversion/common/Library.h"
#include "conversion/gpu/Accesses.h"
#include "conversion/gpu/Ops.h"
#include "conversion/host/Ops.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

namespace mlir::strew::cuda {
namespace {

/// Each product that a collective passes keeps its target alive that much longer, so one is all: a
/// gather of weights then runs beside the product before the one that needs it.
constexpr int kProductsToOverlap = 1;
/// Bounds the time to compile, and the life of a target where there are no products.
constexpr int kLaunchesToPass = 16;

bool isControlFlow(Operation *op) {
  return op->getNumRegions() > 0 && !isa<host::KernelOp, NcclOp>(op);
}

void hoist(NcclOp call, host::CollectiveOp collective) {
  Accesses accesses(collective);
  Value target = host::rootOf(collective.getTarget());
  bool takesMemory = target.getDefiningOp<host::AllocOp>() &&
                     host::rootOf(collective.getSources().front()) != target;

  // What moves, last first: the collective and the ops that make its operands.
  SmallVector<Operation *> moving = {call};
  DenseSet<Operation *> needed;
  auto need = [&](Operation *user) {
    for (Value operand : user->getOperands())
      needed.insert(operand.getDefiningOp());
  };
  need(collective);

  Operation *destination = nullptr;
  size_t movedCount = 0;
  SmallVector<Operation *> passed, overtaken;
  int products = 0, launches = 0;
  for (Operation *op = call->getPrevNode(); op && !isControlFlow(op); op = op->getPrevNode()) {
    if (needed.contains(op)) {
      if (!isMemoryEffectFree(op) && !isa<host::AllocOp>(op))
        break;
      moving.push_back(op);
      need(op);
      continue;
    }
    if (accesses.conflictsWith(Accesses(op)))
      break;
    if (isa<NcclOp>(op))
      passed.push_back(op);
    if (!isa<host::ProductOp, host::KernelOp, host::CopyOp>(op))
      continue;
    // Collectives are passed only on the way to work that can overlap.
    destination = op;
    movedCount = moving.size();
    overtaken = passed;
    products += isa<host::ProductOp>(op);
    if (++launches == kLaunchesToPass || (takesMemory && products == kProductsToOverlap))
      break;
  }

  for (Operation *op : llvm::reverse(ArrayRef(moving).take_front(movedCount)))
    op->moveBefore(destination);
  for (Operation *op : overtaken) {
    Operation &other = op->getRegion(0).front().front();
    auto count = other.getAttrOfType<IntegerAttr>(kOvertakenAttr);
    other.setAttr(kOvertakenAttr, Builder(op).getI64IntegerAttr(count ? count.getInt() + 1 : 1));
  }
}

void insertAwaits(Block &block) {
  struct InFlight {
    NcclOp call;
    Accesses accesses;
  };
  SmallVector<InFlight> inFlight;
  for (Operation &op : block) {
    // Collectives share a stream, and so need not wait for each other.
    if (auto call = dyn_cast<NcclOp>(op)) {
      inFlight.push_back({call, Accesses(call)});
      continue;
    }
    if (inFlight.empty())
      continue;
    Accesses accesses(&op);
    bool endsAll = isControlFlow(&op) || op.hasTrait<OpTrait::IsTerminator>();
    auto last = llvm::find_if(llvm::reverse(inFlight), [&](const InFlight &each) {
      return endsAll || each.accesses.conflictsWith(accesses);
    });
    // Those before it have ended too, and can let go of their buffers.
    for (InFlight &each : llvm::make_range(inFlight.begin(), last.base())) {
      auto collective = cast<host::CollectiveOp>(each.call.getBody()->front());
      SmallVector<Value> buffers = collective.getSources();
      buffers.push_back(collective.getTarget());
      OpBuilder(&op).create<AwaitOp>(collective.getLoc(), each.call, buffers);
    }
    inFlight.erase(inFlight.begin(), last.base());
  }
}

/// Collects the scalar ops that lead from `op` to stages, and those stages. Fails if anything else
/// uses them.
bool traceToStages(Operation *op, SetVector<Operation *> &scalars, SetVector<Operation *> &stages) {
  if (!scalars.insert(op))
    return true;
  return llvm::all_of(op->getUsers(), [&](Operation *user) {
    if (auto stage = user->getParentOfType<host::StageOp>()) {
      stages.insert(stage);
      return true;
    }
    return user->getBlock() == op->getBlock() && user->getNumRegions() == 0 &&
           isMemoryEffectFree(user) && !user->hasTrait<OpTrait::IsTerminator>() &&
           !isa<host::HostDialect>(user->getDialect()) && traceToStages(user, scalars, stages);
  });
}

void sinkIntoStages(host::LoadOp load) {
  SetVector<Operation *> scalars, stages;
  if (!traceToStages(load, scalars, stages))
    return;
  Operation *lastUser = load;
  for (Operation *stage : stages)
    if (Operation *user = load->getBlock()->findAncestorOpInBlock(*stage);
        lastUser->isBeforeInBlock(user))
      lastUser = user;
  Accesses accesses(load);
  for (Operation *op = load; op != lastUser; op = op->getNextNode())
    if (accesses.conflictsWith(Accesses(op->getNextNode())))
      return;

  SmallVector<Operation *> inOrder = scalars.takeVector();
  llvm::sort(inOrder, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  for (Operation *stage : stages) {
    auto builder = OpBuilder::atBlockBegin(&stage->getRegion(0).front());
    IRMapping mapping;
    for (Operation *op : inOrder)
      op->replaceUsesWithIf(builder.clone(*op, mapping), [&](OpOperand &use) {
        return stage->isProperAncestor(use.getOwner());
      });
  }
  for (Operation *op : llvm::reverse(inOrder))
    op->erase();
}

} // namespace

void keepScalarsOnDevice(ModuleOp module) {
  SmallVector<host::LoadOp> loads;
  module.walk([&](host::LoadOp load) {
    if (!load->getParentOfType<host::StageOp>())
      loads.push_back(load);
  });
  // Last first, since one may give another's index.
  llvm::for_each(llvm::reverse(loads), sinkIntoStages);
}

void overlapCollectives(ModuleOp module) {
  SmallVector<host::CollectiveOp> collectives;
  module.walk([&](host::CollectiveOp op) {
    // Over no axes it is a local copy, and stays with the kernels.
    if (!getTransfer(op).axes.empty())
      collectives.push_back(op);
  });
  SetVector<Block *> blocks;
  for (host::CollectiveOp collective : collectives) {
    blocks.insert(collective->getBlock());
    hoist(wrapIn<NcclOp>(collective), collective);
  }
  for (Block *block : blocks)
    insertAwaits(*block);
}

} // namespace mlir::strew::cuda
