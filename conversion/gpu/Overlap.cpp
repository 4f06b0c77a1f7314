#include "conversion/gpu/Ops.h"
#include "conversion/gpu/Passes.h"
#include "conversion/gpu/Staging.h"
#include "conversion/host/Footprint.h"
#include "conversion/host/Passes.h"
#include "conversion/ir/Accesses.h"
#include "conversion/ir/Signature.h"
#include "conversion/ir/Strides.h"
#include "conversion/library/Library.h"
#include "runtime/Abi.h"

#include "llvm/ADT/SetVector.h"

#include <limits>

namespace mlir::strew::cuda {
namespace {

/// Each product that a collective passes keeps its target alive that much longer, so one is all: a
/// gather of weights then runs beside the product before the one that needs it.
constexpr int kProductsToOverlap = 1;
/// Likewise for a source that is dead but for the collective: a weight's gradient is sent beside
/// the two products of the layer before.
constexpr int kProductsToOutlast = 2;
/// Bounds the time to compile, and the life of a buffer where there are no products.
constexpr int kLaunchesToPass = 16;
/// Bounds that time where thousands of collectives follow one another.
constexpr size_t kMostInFlight = 128;

bool isControlFlow(Operation *op) {
  return isa<host::PauseOp>(op) || (op->getNumRegions() > 0 && !isa<host::KernelOp, NcclOp>(op));
}

bool isWork(Operation *op) {
  return host::isLibraryCall(op) || isa<host::KernelOp, host::CopyOp, host::ExternalOp>(op);
}

/// Zero unless the view is of a temporary.
double temporaryBytes(Value view) {
  auto alloc = host::rootOf(view).getDefiningOp<host::AllocOp>();
  return alloc ? estimate(getAsOpFoldResult(alloc.getBytes())) : 0;
}

/// Whether the buffer is needed after `op` anyway.
bool outlives(Value pointer, Operation *op) {
  return llvm::any_of(pointer.getUsers(), [&](Operation *user) {
    if (isa<host::ViewOp>(user))
      return outlives(user->getResult(0), op);
    Operation *step = op->getBlock()->findAncestorOpInBlock(*user);
    return step && op->isBeforeInBlock(step);
  });
}

class Overlapper {
public:
  explicit Overlapper(double allowance) : allowance(allowance) {}

  void hoist(NcclOp call, host::CollectiveOp collective) {
    bool isInPlace =
        host::rootOf(collective.getSources().front()) == host::rootOf(collective.getTarget());
    double bytes = isInPlace ? 0 : temporaryBytes(collective.getTarget());
    if (bytes > allowance)
      return;

    // What moves, last first: the collective and the ops that make its operands.
    SmallVector<Operation *> moving = {call};
    DenseSet<Operation *> needed;
    auto need = [&](Operation *user) {
      for (Value operand : user->getOperands())
        needed.insert(operand.getDefiningOp());
    };
    need(collective);

    Accesses accesses(collective);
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
      if (passed.size() == kMostInFlight || accesses.conflictsWith(Accesses(op)))
        break;
      if (isa<NcclOp>(op))
        passed.push_back(op);
      if (!isWork(op))
        continue;
      // Collectives are passed only on the way to work that can overlap.
      destination = op;
      movedCount = moving.size();
      overtaken = passed;
      largest = std::max(largest, bytes);
      products += host::isLibraryCall(op);
      if (++launches == kLaunchesToPass || (bytes > 0 && products == kProductsToOverlap))
        break;
    }

    for (Operation *op : llvm::reverse(ArrayRef(moving).take_front(movedCount)))
      op->moveBefore(destination);
    llvm::for_each(overtaken, countOvertaking);
  }

  void insertAwaits(Block &block) {
    SmallVector<InFlight> inFlight;
    for (Operation &op : block) {
      auto call = dyn_cast<NcclOp>(op);
      if (!inFlight.empty()) {
        Accesses accesses(&op);
        // Collectives share a stream, and so need not wait for each other.
        auto last = llvm::find_if(llvm::reverse(inFlight), [&](const InFlight &each) {
          return call ? each.heldBytes > allowance : mustEndBefore(each, &op, accesses);
        });
        InFlight *end = std::max(last.base(), inFlight.begin() + (inFlight.size() > kMostInFlight));
        // Those before it have ended too, and can let go of their buffers.
        for (InFlight &each : llvm::make_range(inFlight.begin(), end))
          await(each.call, &op);
        inFlight.erase(inFlight.begin(), end);
      }
      if (call || isWork(&op)) {
        for (InFlight &each : inFlight) {
          each.products += host::isLibraryCall(&op);
          ++each.launches;
          largest = std::max(largest, each.heldBytes);
        }
      }
      if (call)
        inFlight.push_back({call, Accesses(call), bytesHeldOnlyBy(call)});
    }
  }

  double largest = 0;

private:
  struct InFlight {
    NcclOp call;
    Accesses accesses;
    double heldBytes;
    /// Enqueued since.
    int products = 0;
    int launches = 0;
  };

  static host::CollectiveOp collectiveOf(NcclOp call) {
    return cast<host::CollectiveOp>(call.getBody()->front());
  }

  static void countOvertaking(Operation *call) {
    Operation *op = collectiveOf(cast<NcclOp>(call));
    auto count = op->getAttrOfType<IntegerAttr>(kOvertakenAttr);
    op->setAttr(kOvertakenAttr, Builder(op).getI64IntegerAttr(count ? count.getInt() + 1 : 1));
  }

  static double bytesHeldOnlyBy(NcclOp call) {
    double bytes = 0;
    for (Value source : collectiveOf(call).getSources())
      if (double own = temporaryBytes(source); own > 0 && !outlives(host::rootOf(source), call))
        bytes += own;
    return bytes;
  }

  bool mustEndBefore(const InFlight &each, Operation *op, const Accesses &accesses) const {
    if (isControlFlow(op) || op->hasTrait<OpTrait::IsTerminator>() ||
        each.accesses.conflictsWith(accesses))
      return true;
    return isWork(op) && each.heldBytes > 0 &&
           (each.heldBytes > allowance || each.products >= kProductsToOutlast ||
            each.launches >= kLaunchesToPass);
  }

  static void await(NcclOp call, Operation *before) {
    host::CollectiveOp collective = collectiveOf(call);
    SmallVector<Value> buffers = collective.getSources();
    buffers.push_back(collective.getTarget());
    OpBuilder(before).create<AwaitOp>(collective.getLoc(), call, buffers);
  }

  const double allowance;
};

/// No temporary of more than `allowance` bytes lives longer for it. Returns the largest that does.
double overlap(host::EntryOp entry, double allowance) {
  SmallVector<host::CollectiveOp> collectives;
  entry.walk([&](host::CollectiveOp op) {
    // Over no axes it is a local copy, and stays with the kernels.
    if (!getTransfer(op).axes.empty())
      collectives.push_back(op);
  });
  Overlapper overlapper(allowance);
  SetVector<Block *> blocks;
  for (host::CollectiveOp collective : collectives) {
    blocks.insert(collective->getBlock());
    overlapper.hoist(wrapIn<NcclOp>(collective), collective);
  }
  for (Block *block : blocks)
    overlapper.insertAwaits(*block);
  return overlapper.largest;
}

/// The largest buffer that overlapping may keep for longer, if the entry is to keep its limit.
double allowanceOf(host::EntryOp entry) {
  auto limit = entry->getAttrOfType<IntegerAttr>(kEntryMemoryLimitAttr);
  double allowance = std::numeric_limits<double>::infinity();
  while (limit) {
    TrialModule trial(entry);
    double largest = overlap(trial.entry(), allowance);
    splitProducts(trial.module());
    planMemory(trial.module(), ::strew::abi::kAlignment);
    if (largest == 0 || footprintWithStaging(trial.entry()) <= limit.getInt())
      break;
    allowance = largest / 2;
  }
  return allowance;
}

} // namespace

void overlapCollectives(ModuleOp module) {
  for (host::EntryOp entry : module.getOps<host::EntryOp>())
    overlap(entry, allowanceOf(entry));
}

} // namespace mlir::strew::cuda
