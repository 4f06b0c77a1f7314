// A team of threads takes each row through all stages. Every member ends a reduction with its
// result, so values private to a row stay in registers, as do short rows themselves.

#include "conversion/gpu/kernels/Kernels.h"
#include "conversion/gpu/kernels/Reducer.h"
#include "conversion/ir/Accumulators.h"
#include "dialect/analysis/AssumedSizes.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

namespace mlir::strew::cuda {
namespace {

using host::StageOp;
using host::View;

/// So many loads in flight for each thread hide their latency, and still fit its registers.
constexpr int64_t kRunsPerThread = 4;
constexpr int64_t kMostUnrolledRounds = 8;
/// At four registers each, these take a quarter of what a thread can have.
constexpr size_t kMostKeptRuns = 16;

int64_t estimateOf(ArrayRef<OpFoldResult> sizes) {
  int64_t count = 1;
  for (OpFoldResult size : sizes)
    count = llvm::SaturatingMultiply<uint32_t>(
        count, std::min<int64_t>(getConstantIntValue(size).value_or(kAssumedSize), UINT32_MAX));
  return count;
}

int64_t powerOfTwoWithin(int64_t wanted, int64_t most) {
  return std::clamp<int64_t>(llvm::PowerOf2Ceil(wanted), 1, most);
}

bool accumulatesInF64(const StageCode &code) {
  StageOp stage = code.stage;
  return llvm::any_of(stage.getAccumulators(), [](Value sum) { return sum.getType().isF64(); });
}

class RowKernel {
public:
  RowKernel(KernelState &state, host::KernelOp kernel) : state(state), builder(state.builder) {
    for (auto stage : kernel.getOps<StageOp>())
      stages.emplace_back(state, stage);
    rows = stages.size() == 1 ? stages.front().stage.getParallelCount() : kernel.getRows();
    chooseTeams();
    // Left to itself, ptxas would spill a wide sum to fit more blocks on a multiprocessor.
    if (llvm::any_of(stages, accumulatesInF64))
      builder.getFunction()->setAttr("nvvm.minctasm", builder.getI32IntegerAttr(1));
  }

  Value build() {
    Values sizes = stages.front().sizesFrom(0);
    sizes.truncate(rows);
    Value count = builder.productOf(sizes);
    return builder.forEachBlock(builder.divideUp(count, teams), teams * teamSize, [&](Value block) {
      Value divisor = builder.index(interleaves ? teams : teamSize);
      Value major = builder.divide(builder.thread(), divisor);
      Value minor = builder.remainder(builder.thread(), divisor);
      member = interleaves ? major : minor;
      Value number =
          builder.add(builder.multiply(block, builder.index(teams)), interleaves ? minor : major);
      // Teams past the last row still reach every shuffle and barrier.
      hasRow = builder.within(number, count, teams);
      row = builder.coordinates(number, sizes);
      for (const StageCode &code : stages)
        buildStage(code);
    });
  }

private:
  int64_t runWidthOf(const StageCode &code) const {
    return interleaves || code.outputs.front().sizes.size() == rows ? 1 : code.widestRun();
  }

  void chooseTeams() {
    auto innerOf = [&](const StageCode &code) {
      return estimateOf(ArrayRef(code.outputs.front().sizes).drop_front(rows));
    };
    const StageCode &largest = *llvm::max_element(
        stages, [&](const auto &a, const auto &b) { return innerOf(a) < innerOf(b); });
    int64_t rowCount = estimateOf(ArrayRef(largest.outputs.front().sizes).take_front(rows));
    interleaves = movesAcrossRows(largest.stage, rows);

    int64_t runs = 1;
    for (StageCode &code : stages)
      if (!code.stage.getReductions() || Reducer::allOf(code.stage))
        runs = std::max(runs, innerOf(code) / runWidthOf(code));
    if (interleaves) {
      int64_t sideBySide = powerOfTwoWithin(rowCount, kWarpSize);
      teamSize = powerOfTwoWithin(runs / (4 * kRunsPerThread), kBlockSize / sideBySide);
    } else {
      teamSize = std::max(powerOfTwoWithin(runs, kWarpSize),
                          powerOfTwoWithin(runs / kRunsPerThread, kBlockSize));
    }
    teams = std::max(powerOfTwoWithin(rowCount, kBlockSize / teamSize), kWarpSize / teamSize);
  }

  Values pointAt(ValueRange inner) const {
    Values point = row;
    llvm::append_range(point, inner);
    return point;
  }

  /// A run of an input, which later stages then have in registers.
  Values readAndKeep(const StageCode &code, const View &input, int64_t round, int64_t width,
                     ValueRange point, Value isInside) {
    if (isLocal(input))
      return code.read(input, point, width);
    for (const KeptRun &run : kept)
      if (run.view == input && run.round == round && std::ssize(run.elements) == width)
        return run.elements;
    Values elements = builder.when(
        isInside, [&] { return code.read(input, point, width); },
        [&] { return Values(width, builder.zero(input.element)); });
    if (kept.size() < kMostKeptRuns)
      kept.push_back({input, round, elements});
    return elements;
  }

  /// Gives each member of a team every so many runs of a stage's own loops.
  Values shareOut(const StageCode &code, int64_t width, Values carried,
                  function_ref<Values(ValueRange point, const Runs &inputs, ValueRange)> body) {
    Values sizes = code.sizesFrom(rows, width);
    Value runs = builder.productOf(sizes), rounds = builder.divideUp(runs, teamSize);
    auto buildRound = [&](Value round, ValueRange before) {
      Value run = builder.add(builder.multiply(round, builder.index(teamSize)), member);
      Value isInside = builder.both(hasRow, builder.within(run, runs, teamSize));
      Values point = pointAt(builder.coordinates(run, sizes));
      point.back() = builder.multiply(point.back(), builder.index(width));
      Runs inputs;
      if (std::optional<int64_t> number = getConstantIntValue(round))
        for (const View &input : code.inputs)
          inputs.push_back(readAndKeep(code, input, *number, width, point, isInside));
      return builder.when(
          isInside,
          [&] {
            return body(point, inputs.empty() ? code.readInputs(point, width) : inputs, before);
          },
          [&] { return Values(before); });
    };
    std::optional<int64_t> count = getConstantIntValue(rounds);
    if (!count || *count > kMostUnrolledRounds)
      return builder.loop(builder.index(0), rounds, builder.index(1), carried, buildRound);
    for (int64_t round = 0; round < *count; ++round)
      carried = buildRound(builder.index(round), carried);
    return carried;
  }

  /// Leaves the same bits in all members, since each pair combines the same two values.
  Value reduceAcrossTeam(const Reducer &reducer, Value partial) {
    int64_t distance = interleaves ? teams : 1, span = distance * teamSize;
    for (; distance < std::min(span, kWarpSize); distance *= 2)
      partial = reducer.combine(builder, partial, builder.shuffle(partial, distance));
    if (distance == span)
      return partial;

    Value shared = builder.sharedArray(reducer.type(), teams * teamSize);
    Value thread = builder.thread();
    builder.store({shared, reducer.type(), thread}, partial);
    builder.barrier();
    Value group =
        builder.multiply(builder.divide(thread, builder.index(span)), builder.index(span));
    Value first = builder.add(group, builder.remainder(thread, builder.index(distance)));
    for (int64_t step = 0; step < span; step += distance) {
      Value piece =
          builder.load({shared, reducer.type(), builder.add(first, builder.index(step))}).front();
      partial = step == 0 ? piece : reducer.combine(builder, partial, piece);
    }
    if (builder.repeatsBlocks())
      builder.barrier();
    return partial;
  }

  /// What all members compute alike. Without a row they get zeros.
  Values forRow(const StageCode &code, function_ref<Values()> compute) {
    return builder.when(hasRow, compute, [&] {
      return llvm::map_to_vector(code.outputs,
                                 [&](const View &output) { return builder.zero(output.element); });
    });
  }

  /// Of the accumulators' types.
  Values initsOf(const StageCode &code) {
    StageOp stage = code.stage;
    Values inits = stage.getInits();
    if (inits.empty())
      inits = forRow(code, [&] { return code.readAll(code.outputs, row); });
    for (auto [init, accumulator] : llvm::zip_equal(inits, stage.getAccumulators()))
      init = convertFloat(builder, builder.getLoc(), init, accumulator.getType());
    return inits;
  }

  Values toOutputTypes(const StageCode &code, Values results) {
    for (auto [result, output] : llvm::zip_equal(results, code.outputs))
      result = convertFloat(builder, builder.getLoc(), result, output.element);
    return results;
  }

  Values reduceTogether(const StageCode &code, ArrayRef<Reducer> reducers) {
    int64_t width = runWidthOf(code);
    Values terms, identities;
    for (const Reducer &reducer : reducers) {
      terms.push_back(reducer.term());
      identities.push_back(reducer.identity(builder));
    }
    Values totals = shareOut(
        code, width, identities, [&](ValueRange point, const Runs &inputs, ValueRange carried) {
          Values partials = carried;
          code.forRun(point, width, inputs, [&](ValueRange at, ValueRange elements) {
            for (auto [reducer, partial, term] :
                 llvm::zip_equal(reducers, partials, code.computeTerms(at, elements, terms)))
              partial = reducer.combine(builder, partial, term);
          });
          return partials;
        });
    for (auto [reducer, total, init] : llvm::zip_equal(reducers, totals, initsOf(code)))
      total = reducer.combine(builder, init, reduceAcrossTeam(reducer, total));
    return toOutputTypes(code, totals);
  }

  /// Visits all of a stage's own points in order, in one thread.
  Values inOrder(const StageCode &code, ValueRange inits,
                 function_ref<Values(ValueRange point, ValueRange elements, ValueRange)> body,
                 const Values &outer = {}) {
    Values sizes = code.sizesFrom(rows + outer.size());
    if (sizes.empty()) {
      Values results;
      code.forRun(
          pointAt(outer), 1, code.readInputs(pointAt(outer), 1),
          [&](ValueRange point, ValueRange elements) { results = body(point, elements, inits); });
      return results;
    }
    return builder.loop(builder.index(0), sizes.front(), builder.index(1), inits,
                        [&](Value i, ValueRange carried) {
                          Values inner = outer;
                          inner.push_back(i);
                          return inOrder(code, carried, body, inner);
                        });
  }

  Value isLeader() {
    return builder.both(hasRow, teamSize > 1 ? builder.less(member, builder.index(1)) : Value());
  }

  void scatter(const StageCode &code) {
    builder.when(isLeader(), [&] {
      inOrder(code, {}, [&](ValueRange point, ValueRange, ValueRange) {
        code.updateInPlace(point);
        return Values();
      });
    });
  }

  /// A stage with one result for each row and output.
  void buildRowValues(const StageCode &code) {
    StageOp stage = code.stage;
    Values results;
    if (std::optional<std::vector<Reducer>> reducers = Reducer::allOf(stage)) {
      results = reduceTogether(code, *reducers);
    } else {
      Values inits = stage.getReductions() ? initsOf(code) : Values();
      results = forRow(code, [&] {
        return toOutputTypes(
            code,
            inOrder(code, inits, [&](ValueRange point, ValueRange elements, ValueRange carried) {
              return code.compute(point, elements, carried);
            }));
      });
    }
    // The leader must not overwrite what another member has yet to read.
    if (llvm::any_of(code.outputs, [&](const View &view) { return read.contains(view.base); }))
      synchronize();
    for (auto [output, result] : llvm::zip_equal(code.outputs, results)) {
      if (isLocal(output))
        state.locals[output.base] = result;
      else
        builder.when(isLeader(), [&] { code.write(output, row, result); });
    }
  }

  void synchronize() {
    if (teamSize > 1)
      builder.barrier();
    read.clear();
    written.clear();
  }

  void buildStage(const StageCode &code) {
    StageOp stage = code.stage;
    SmallVector<MemoryEffects::EffectInstance> effects;
    stage.getEffects(effects);
    Values reads, writes;
    for (const MemoryEffects::EffectInstance &effect : effects)
      if (View view = View::of(effect.getValue()); !isLocal(view))
        (isa<MemoryEffects::Write>(effect.getEffect()) ? writes : reads).push_back(view.base);
    if (llvm::any_of(reads, [&](Value base) { return written.contains(base); }) ||
        llvm::any_of(writes,
                     [&](Value base) { return written.contains(base) || read.contains(base); }))
      synchronize();
    read.insert_range(reads);

    if (stage.scatters()) {
      scatter(code);
    } else if (stage.getReductions() || stage.getLoopCount() == rows) {
      buildRowValues(code);
    } else {
      int64_t width = runWidthOf(code);
      shareOut(code, width, {}, [&](ValueRange point, const Runs &inputs, ValueRange) {
        code.mapRun(point, width, inputs);
        return Values();
      });
    }
    written.insert_range(writes);
    llvm::erase_if(kept,
                   [&](const KeptRun &run) { return llvm::is_contained(writes, run.view.base); });
  }

  struct KeptRun {
    View view;
    int64_t round;
    Values elements;
  };

  KernelState &state;
  KernelBuilder &builder;
  SmallVector<StageCode, 4> stages;
  size_t rows = 0;
  int64_t teamSize = 1;
  /// In a block.
  int64_t teams = 1;
  /// Whether neighbouring threads are in neighbouring teams, rather than in one.
  bool interleaves = false;

  Values row;
  Value hasRow;
  Value member;
  std::vector<KeptRun> kept;
  /// The pointers used since the last barrier.
  DenseSet<Value> read;
  DenseSet<Value> written;
};

} // namespace

bool movesAcrossRows(StageOp stage, size_t rows) {
  int64_t votes = 0;
  for (Value operand : stage.getViews()) {
    View view = View::of(operand);
    ArrayRef<OpFoldResult> own = ArrayRef(view.strides).drop_front(rows);
    if (rows == 0 || llvm::all_of(own, isZeroInteger))
      continue;
    if (isOneInteger(view.strides[rows - 1]))
      ++votes;
    else if (!isZeroInteger(view.strides[rows - 1]) && llvm::any_of(own, isOneInteger))
      --votes;
  }
  return votes > 0;
}

Value buildRowKernel(KernelState &state, host::KernelOp kernel) {
  return RowKernel(state, kernel).build();
}

} // namespace mlir::strew::cuda
