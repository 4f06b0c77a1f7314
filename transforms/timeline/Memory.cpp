#include "transforms/timeline/Memory.h"

#include "dialect/Elements.h"
#include "dialect/Wording.h"
#include "dialect/analysis/Constants.h"
#include "dialect/analysis/Structure.h"
#include "dialect/rules/Tensors.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

namespace mlir::strew {

namespace {

/// A few of the largest tensors are more than 64 bits can count.
void addBytes(int64_t &sum, int64_t bytes) { sum += std::min(bytes, INT64_MAX - sum); }

Value destinationOf(OpResult result) {
  if (auto generic = dyn_cast<linalg::LinalgOp>(result.getOwner()))
    return outputsOf(generic)[result.getResultNumber()].get();
  auto op = dyn_cast<DestinationStyleOpInterface>(result.getOwner());
  return op ? op.getTiedOpOperand(result)->get() : nullptr;
}

class Liveness {
public:
  explicit Liveness(const Work &work)
      : work(work),
        rank(work.rank.assumesLoad() ? worst.emplace(work.function, FirstRank::Load::Worst)
                                     : work.rank) {}

  Memory run() {
    func::FuncOp local = work.function;
    int64_t copiedResults = 0;
    for (BlockArgument argument : local.getArguments()) {
      if (isTensor(argument))
        buffers[add(argument)].lasts = true;
      else if (!local.getArgAttr(argument.getArgNumber(), kSizeOfAttr))
        scalarArguments += getElementBytes(argument.getType());
    }
    Memory memory;
    for (const Buffer &argument : buffers)
      addBytes(memory.argumentBytes, argument.bytes);
    scan(local.front());
    for (auto [index, result] : llvm::enumerate(local.front().getTerminator()->getOperands())) {
      if (!isTensor(result)) {
        if (!local.getResultAttr(index, kSizeOfAttr))
          copiedResults += getElementBytes(result.getType());
        continue;
      }
      // Such as a broadcast of what a kernel would have computed.
      if (!bufferOf.contains(result)) {
        addBytes(copiedResults, rank.bytesOf(result));
        continue;
      }
      Buffer &buffer = buffers[earliest(bufferOf.at(result))];
      if (auto alias = local.getResultAttrOfType<IntegerAttr>(index, kAliasAttr)) {
        // An update that was made in the argument's buffer needs no other.
        Value argument = local.getArgument(alias.getValue().getZExtValue());
        if (!buffer.lasts && !excerpts.contains(result) && canOverwrite(argument, buffer))
          buffer.bytes = 0;
      } else if (buffer.lasts || excerpts.contains(result)) {
        addBytes(copiedResults, rank.bytesOf(result));
      } else {
        buffer.lasts = true;
      }
    }

    std::vector<__int128> changes(now + 2);
    for (auto [index, buffer] : llvm::enumerate(buffers))
      buffers[earliest(index)].last = std::max(buffers[earliest(index)].last, buffer.last);
    for (auto [index, buffer] : llvm::enumerate(buffers)) {
      if (earliest(index) != index)
        continue;
      changes[buffer.lasts ? 0 : buffer.first] += buffer.bytes;
      changes[buffer.lasts ? now + 1 : buffer.last + 1] -= buffer.bytes;
    }
    std::partial_sum(changes.begin(), changes.end(), changes.begin());

    size_t first = 1, fullest = 1;
    for (auto [op, last] : llvm::zip_equal(local.front(), lastSteps)) {
      auto *most = std::max_element(&changes[first], &changes[last + 1]);
      auto bytes = static_cast<int64_t>(
          std::min<__int128>(*most + copiedResults + scalarArguments, INT64_MAX));
      memory.bytesDuring[&op] = bytes;
      if (!memory.fullest || bytes > memory.peakBytes) {
        memory.fullest = &op;
        memory.peakBytes = bytes;
        fullest = most - changes.data();
      }
      first = last + 1;
    }
    memory.peakShares = describeStep(fullest, copiedResults);
    return memory;
  }

private:
  std::vector<Memory::Share> describeStep(size_t step, int64_t copiedResults) {
    constexpr size_t kMostListed = 4;
    std::vector<Memory::Share> shares{{"arguments", scalarArguments},
                                      {"results", copiedResults},
                                      {"constants"},
                                      {"other tensors"}};
    std::vector<const Buffer *> live;
    for (auto [index, buffer] : llvm::enumerate(buffers)) {
      if (earliest(index) != index)
        continue;
      if (isa<BlockArgument>(buffer.value))
        addBytes(shares[0].bytes, buffer.bytes);
      else if (buffer.lasts)
        addBytes(shares[buffer.value.getDefiningOp<arith::ConstantOp>() ? 2 : 1].bytes,
                 buffer.bytes);
      else if (buffer.first <= step && step <= buffer.last)
        live.push_back(&buffer);
    }
    llvm::stable_sort(live, [](const Buffer *a, const Buffer *b) { return a->bytes > b->bytes; });
    for (auto [index, buffer] : llvm::enumerate(live)) {
      if (index >= kMostListed) {
        addBytes(shares[3].bytes, buffer->bytes);
        continue;
      }
      Operation *maker = buffer->value.getDefiningOp();
      if (auto start = dyn_cast<StartOp>(maker))
        maker =
            &*std::next(start.getBody()->begin(), cast<OpResult>(buffer->value).getResultNumber());
      // A collective has the location of the op that it serves.
      auto collective = dyn_cast<CollectiveOpInterface>(maker);
      std::string serving =
          collective && !nameOp(maker->getLoc()).empty()
              ? llvm::formatv("the {0} for ", toString(collective.getKind())).str()
              : "";
      shares.push_back(
          {llvm::formatv("{0} from {1}{2}", buffer->value.getType(), serving, describeOp(maker)),
           buffer->bytes});
    }
    llvm::erase_if(shares, [](const Memory::Share &share) { return share.bytes == 0; });
    llvm::stable_sort(shares, [](const auto &a, const auto &b) { return a.bytes > b.bytes; });
    return shares;
  }

  struct Buffer {
    Value value;
    int64_t bytes = 0;
    size_t first = 0;
    size_t last = 0;
    bool lasts = false;
    /// The buffer of the `outs` that its op was given.
    std::optional<size_t> destination;
    /// Those of the inputs that a pointwise op could write over.
    SmallVector<size_t, 2> inputs = {};
    /// Whether a later buffer has taken its place.
    bool isReused = false;
  };

  /// Whether nothing needs an element of the argument once `buffer` has its own.
  bool canOverwrite(Value argument, const Buffer &buffer) const {
    size_t own = bufferOf.at(argument);
    if (buffers[own].last != buffer.first)
      return buffers[own].last < buffer.first;
    auto result = cast<OpResult>(buffer.value);
    auto op = dyn_cast<linalg::LinalgOp>(result.getOwner());
    if (!op)
      return buffer.destination == own ||
             isa<AllReduceOp, scf::ForOp, scf::WhileOp, scf::IfOp>(result.getOwner());
    return llvm::all_of(op.getDpsInputOperands(), [&](OpOperand *input) {
      auto found = bufferOf.find(input->get());
      return found == bufferOf.end() || found->second != own ||
             (input->get() == argument && op.getNumReductionLoops() == 0 &&
              op.getMatchingIndexingMap(input) == op.getIndexingMapMatchingResult(result));
    });
  }

  size_t add(Value value) {
    bool isFree = value.getDefiningOp<tensor::EmptyOp>() != nullptr;
    buffers.push_back({value, isFree ? 0 : rank.bytesOf(value), now, now});
    return bufferOf[value] = buffers.size() - 1;
  }

  /// The first of a chain of buffers, each of which an op wrote into the one before as that died.
  size_t earliest(size_t index) {
    const Buffer &buffer = buffers[index];
    if (auto known = chainStarts.find(index); known != chainStarts.end())
      return known->second;
    SmallVector<size_t, 2> candidates = buffer.inputs;
    if (buffer.destination)
      candidates.insert(candidates.begin(), *buffer.destination);
    for (size_t candidate : candidates) {
      Buffer &before = buffers[candidate];
      if (before.last != buffer.first || before.bytes != buffer.bytes || before.lasts ||
          std::exchange(before.isReused, true))
        continue;
      size_t start = earliest(candidate);
      return chainStarts[index] = start;
    }
    return chainStarts[index] = index;
  }

  /// A tensor from outside a loop lives until the loop ends.
  void use(Value value, Operation *user) {
    auto found = bufferOf.find(value);
    if (found == bufferOf.end())
      return;
    if (buffers[found->second].value.getParentBlock() == user->getBlock())
      buffers[found->second].last = now;
    else
      outerUses.push_back(found->second);
  }

  void scan(Block &block) {
    for (Operation &op : block) {
      ++now;
      if (isControlFlow(&op))
        scanControlFlow(&op);
      else
        scanOp(&op);
      if (block.getParentOp() == work.function)
        lastSteps.push_back(now);
    }
  }

  void scanOp(Operation *op) {
    if (work.isFused(op))
      return;
    const llvm::SetVector<Value> inputs = work.storedInputs(op);
    for (Value input : inputs)
      use(input, op);
    // What is being sent stays until it has arrived.
    if (auto wait = dyn_cast<WaitOp>(op))
      for (Value input : work.storedInputs(wait.getStart()))
        use(input, op);
    for (OpResult result : op->getResults())
      if (isTensor(result))
        define(result, inputs.getArrayRef());
  }

  void scanControlFlow(Operation *op) {
    size_t earlier = outerUses.size();
    for (Value operand : op->getOperands())
      use(operand, op);
    for (Value result : op->getResults())
      if (isTensor(result))
        add(result);
    for (Region &region : op->getRegions())
      for (Block &block : region)
        scan(block);
    for (Value result : op->getResults())
      use(result, op);
    for (size_t index : llvm::drop_begin(outerUses, earlier))
      buffers[index].last = now;
  }

  /// Then it is written where the loop keeps that.
  static bool updatesCarriedTensor(OpResult result) {
    Operation *op = result.getOwner();
    Value init = isa<scf::ForOp>(op->getParentOp()) ? destinationOf(result) : nullptr;
    return isa_and_present<BlockArgument>(init) && init.getParentBlock() == op->getBlock() &&
           llvm::hasSingleElement(llvm::make_filter_range(init.getUses(), readsElements));
  }

  void define(OpResult result, ArrayRef<Value> inputs) {
    Operation *op = result.getOwner();
    if (arith::ConstantOp constant = getShardedConstant(op))
      buffers[bufferOf.at(constant)].bytes = rank.bytesOf(result);
    if (Value input = Work::viewedBy(result)) {
      bool isWhole = isa<ViewOp, BarrierOp, WaitOp, tensor::CastOp>(op) ||
                     (isa<linalg::LinalgOp>(op) && rank.bytesOf(input) == rank.bytesOf(result));
      if (!isWhole || excerpts.contains(input))
        excerpts.insert(result);
      if (auto source = bufferOf.find(input); source != bufferOf.end()) {
        size_t shared = source->second;
        bufferOf[result] = shared;
      }
      return;
    }
    if (updatesCarriedTensor(result))
      return;
    Buffer &buffer = buffers[add(result)];
    buffer.lasts = isa<arith::ConstantOp>(op);
    if (auto found = bufferOf.find(destinationOf(result)); found != bufferOf.end())
      buffer.destination = found->second;
    if (auto generic = dyn_cast<linalg::LinalgOp>(op); generic && isPointwise(generic))
      for (Value input : inputs)
        if (auto found = bufferOf.find(input);
            found != bufferOf.end() && input.getType() == result.getType())
          buffer.inputs.push_back(found->second);
  }

  const Work &work;
  std::optional<FirstRank> worst;
  const FirstRank &rank;
  size_t now = 0;
  int64_t scalarArguments = 0;
  std::vector<Buffer> buffers;
  /// What a loop carries has no entry: it lies in the buffers of the loop's results.
  DenseMap<Value, size_t> bufferOf;
  /// Views through which a producer cannot write a result's buffer, so returning one copies it.
  DenseSet<Value> excerpts;
  DenseMap<size_t, size_t> chainStarts;
  std::vector<size_t> outerUses;
  /// For each op of the function's own block.
  std::vector<size_t> lastSteps;
};

} // namespace

Memory getMemory(const Work &work) { return Liveness(work).run(); }

} // namespace mlir::strew
