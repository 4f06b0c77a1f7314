#include "transforms/pipeline/Stages.h"

#include "transforms/pipeline/BatchCuts.h"

#include "mlir/Transforms/RegionUtils.h"

#include <cmath>
#include <numeric>

namespace mlir::strew {

SmallVector<Value> getInputsOf(Operation *op) {
  llvm::SetVector<Value> inputs(op->operand_begin(), op->operand_end());
  getUsedValuesDefinedAbove(op->getRegions(), inputs);
  return inputs.takeVector();
}

bool isOverMicrobatches(Operation *op) {
  return op && (op->hasAttr(kCombinesAttr) || op->hasAttr(kJoinsAttr));
}

namespace {

class StageCutter {
public:
  StageCutter(const Work &work, const Pipeline &pipeline)
      : work(work), pipeline(pipeline), body(func::FuncOp(work.function).front()) {}

  FailureOr<Stages> run() && {
    if (failed(sortOps()))
      return failure();
    findPositions();
    FailureOr<SmallVector<int64_t>> starts = findStarts();
    if (failed(starts))
      return failure();
    auto stageOf = [&](Operation *op) {
      return llvm::upper_bound(starts.value(), positions.at(op)) - starts.value().begin() - 1;
    };
    // Backwards, to see which ops another stage waits for.
    DenseSet<Operation *> awaited;
    for (Operation *op : llvm::reverse(placed)) {
      const bool isForward = !turn->isBeforeInBlock(op);
      const bool waits = pipeline.order == "zero-bubble" && !awaited.contains(op);
      stages.places[op] = {stageOf(op), isForward
                                            ? Pipeline::Forward
                                            : (waits ? Pipeline::Weights : Pipeline::Backward)};
      for (Value input : getInputsOf(op))
        if (Operation *maker = input.getDefiningOp();
            positions.contains(maker) && (!waits || stageOf(maker) != stageOf(op)))
          awaited.insert(maker);
    }
    for (Operation &op : body.without_terminator()) {
      if (auto place = stages.places.find(&op); place != stages.places.end()) {
        stages.ops[place->second].push_back(&op);
        stages.seconds[place->second] += stages.secondsOf[&op] = secondsOf(&op);
      }
    }
    return std::move(stages);
  }

private:
  double secondsOf(Operation *op) const {
    double seconds = 0;
    if (!isControlFlow(op))
      return work.secondsOf(op);
    for (Region &region : op->getRegions())
      for (Operation &step : region.getOps())
        seconds += secondsOf(&step);
    return seconds * static_cast<double>(work.rank.tripsOf(op).value_or(1));
  }

  LogicalResult sortOps() {
    stages.varying.insert(body.getArgument(pipeline.argumentOwners.size()));
    DenseSet<Operation *> heavy, last;
    for (Operation &op : body.without_terminator()) {
      bool varies = false, isLast = false, followsHeavy = isHeavy(&op);
      for (Value input : getInputsOf(&op)) {
        Operation *maker = input.getDefiningOp();
        varies |= stages.varying.contains(input);
        isLast |= isOverMicrobatches(maker) || last.contains(maker);
        followsHeavy |= heavy.contains(maker);
      }
      // BatchCuts.cpp follows only tensors.
      if (isLast && varies)
        return emitError(op.getLoc(), "this op mixes the batch's rows through a scalar, so "
                                      "microbatches would change the answer");
      if (followsHeavy)
        heavy.insert(&op);
      if (isLast) {
        last.insert(&op);
        stages.places[&op] = {0, Pipeline::Final};
      } else if (isOverMicrobatches(&op) ||
                 (followsHeavy && (varies || pipeline.microbatches == 1))) {
        placed.push_back(&op);
      }
      if (varies && !isLast && !isOverMicrobatches(&op))
        stages.varying.insert_range(op.getResults());
    }
    return success();
  }

  /// The arguments that `op` reads, perhaps through shared ops, and that are not yet `seen`.
  SmallVector<BlockArgument> findNewArguments(Operation *op, DenseSet<Value> &seen) const {
    SmallVector<BlockArgument> found;
    for (SmallVector<Value> left = getInputsOf(op); !left.empty();) {
      Value value = left.pop_back_val();
      if (!isa<RankedTensorType>(value.getType()) || isPlaced.contains(value.getDefiningOp()) ||
          (isHeavy(op) && stages.varying.contains(value)) || !seen.insert(value).second)
        continue;
      if (auto argument = dyn_cast<BlockArgument>(value))
        found.push_back(argument);
      else
        left.append(getInputsOf(value.getDefiningOp()));
    }
    return found;
  }

  /// For each rank and position, how many arguments that a user gave to another rank come before.
  std::vector<SmallVector<int64_t>> countMisplaced() const {
    std::vector counts(pipeline.ranks, SmallVector<int64_t>(count + 1));
    DenseSet<Value> seen;
    for (Operation *op : ArrayRef(placed).take_front(count))
      for (BlockArgument argument : findNewArguments(op, seen))
        for (auto [rank, own] : llvm::enumerate(counts))
          if (const int64_t owner = pipeline.argumentOwners[argument.getArgNumber()];
              owner >= 0 && std::cmp_not_equal(owner, rank))
            ++own[positions.at(op) + 1];
    for (SmallVector<int64_t> &own : counts)
      std::partial_sum(own.begin(), own.end(), own.begin());
    return counts;
  }

  void findPositions() {
    isPlaced.insert_range(placed);
    auto isMatrix = [](Value each) { return cast<RankedTensorType>(each.getType()).getRank() > 1; };
    DenseSet<Value> seen;
    turn = placed.empty() ? &body.back() : placed.front();
    for (Operation *op : placed)
      if ((isHeavy(op) && llvm::any_of(findNewArguments(op, seen), isMatrix)) ||
          op->hasAttr(kEndsStageAttr))
        turn = op;
    for (Operation *op : llvm::make_range(llvm::find(placed, turn), placed.end())) {
      if (op != turn && isHeavy(op))
        break;
      turn = op;
    }
    for (Operation *op : placed)
      if (!turn->isBeforeInBlock(op))
        positions[op] = count++;

    for (Operation &op : llvm::reverse(body.without_terminator())) {
      int64_t own = positions.lookup_or(&op, -1);
      for (Value result : isPlaced.contains(&op) ? ValueRange() : op.getResults())
        own = std::max(own, lastUses.lookup_or(result, -1));
      for (Value input : own < 0 ? SmallVector<Value>() : getInputsOf(&op))
        lastUses[input] = std::max(lastUses.lookup(input), own);
    }
    DenseMap<Value, int64_t> bounds = lastUses;
    for (Operation &op : body.without_terminator()) {
      int64_t own = count - 1;
      for (Value input : getInputsOf(&op))
        if (isa<RankedTensorType>(input.getType()))
          own = std::min(own, bounds.lookup_or(input, own));
      if (isPlaced.contains(&op))
        own = positions.try_emplace(&op, own).first->second;
      for (Value result : op.getResults())
        bounds.try_emplace(result, own);
    }
  }

  /// Each stage's first position.
  FailureOr<SmallVector<int64_t>> findStarts() const {
    const int64_t wanted = pipeline.stageCount();
    SmallVector<int64_t> marked{0};
    SmallVector<double> before(count + 1), crossing(count + 2);
    for (Operation *op : placed) {
      const int64_t position = positions.at(op);
      before[position + 1] += secondsOf(op);
      if (op->hasAttr(kEndsStageAttr))
        marked.push_back(position + 1);
      for (Value result : op->getResults()) {
        if (turn->isBeforeInBlock(op) || lastUses.lookup(result) <= position)
          continue;
        // Of a scalar, so large that no cut is made there.
        const double bytes = isa<RankedTensorType>(result.getType())
                                 ? static_cast<double>(work.rank.bytesOf(result))
                                 : 1e15;
        crossing[position + 1] += bytes;
        crossing[lastUses.at(result) + 1] -= bytes;
      }
    }
    const Location loc = work.function->getLoc();
    if (marked.size() > 1 && std::ssize(marked) != wanted)
      return emitError(loc) << wanted << " stages need " << wanted - 1
                            << " of strew.stage, but there are " << marked.size() - 1;
    if (marked.size() > 1)
      return marked;
    if (count < wanted)
      return emitError(loc) << "the program has too few ops on its batch for " << wanted
                            << " stages";
    std::partial_sum(before.begin(), before.end(), before.begin());
    std::partial_sum(crossing.begin(), crossing.end(), crossing.begin());
    return balance(before, crossing, wanted);
  }

  /// The cuts with the least slowest stage, of those where little crosses.
  SmallVector<int64_t> balance(ArrayRef<double> before, ArrayRef<double> crossing,
                               int64_t wanted) const {
    auto cuts = llvm::to_vector(llvm::seq<int64_t>(1, count));
    llvm::stable_sort(cuts, [&](int64_t a, int64_t b) { return crossing[a] < crossing[b]; });
    // The search takes the square of their number.
    constexpr int64_t kMostCuts = 1024;
    cuts.truncate(std::min(std::ssize(cuts), std::max(kMostCuts, 4 * wanted)));
    cuts.append({0, count});
    llvm::sort(cuts);
    auto secondsBetween = [&](size_t first, size_t end) {
      const double bytes = crossing[cuts[first]] + crossing[cuts[end]];
      return before[cuts[end]] - before[cuts[first]] + 2 * bytes / work.hardware.link.bandwidth;
    };
    // The cost is the sum of a high power of the stages' times. Unlike their maximum, that also
    // balances the faster ones.
    constexpr double kPower = 16;
    const double scale =
        static_cast<double>(wanted) / std::max(secondsBetween(0, cuts.size() - 1), 1e-12);
    struct Choice {
      double misplaced = HUGE_VAL;
      double cost = 0;
      size_t first = 0;
      auto operator<=>(const Choice &) const = default;
    };
    const std::vector<SmallVector<int64_t>> misplaced = countMisplaced();
    std::vector best(wanted + 1, std::vector<Choice>(cuts.size()));
    best[0][0].misplaced = 0;
    auto extend = [&](int64_t stage, size_t first, size_t end) {
      ArrayRef<int64_t> own = misplaced[stage % pipeline.ranks];
      return Choice{
          best[stage][first].misplaced + static_cast<double>(own[cuts[end]] - own[cuts[first]]),
          best[stage][first].cost + std::pow(scale * secondsBetween(first, end), kPower), first};
    };
    for (int64_t made : llvm::seq(wanted))
      for (size_t end : llvm::seq<size_t>(made + 1, cuts.size()))
        for (size_t first : llvm::seq<size_t>(made, end))
          best[made + 1][end] = std::min(best[made + 1][end], extend(made, first, end));
    SmallVector<int64_t> starts(wanted);
    for (size_t end = cuts.size() - 1; int64_t stage : llvm::reverse(llvm::seq(wanted)))
      starts[stage] = cuts[end = best[stage + 1][end].first];
    return starts;
  }

  const Work &work;
  const Pipeline &pipeline;
  Block &body;
  Stages stages;
  /// The ops that are neither shared nor final.
  SmallVector<Operation *> placed;
  DenseSet<Operation *> isPlaced;
  /// The last forward op.
  Operation *turn = nullptr;
  int64_t count = 0;
  DenseMap<Operation *, int64_t> positions;
  DenseMap<Value, int64_t> lastUses;
};

} // namespace

FailureOr<Stages> Stages::cut(const Work &work, const Pipeline &pipeline) {
  return StageCutter(work, pipeline).run();
}

} // namespace mlir::strew
