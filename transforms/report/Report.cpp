#include "transforms/report/Report.h"

#include "dialect/Elements.h"
#include "dialect/Likely.h"
#include "dialect/Limits.h"
#include "dialect/LocalProgram.h"
#include "dialect/Wording.h"
#include "dialect/analysis/Structure.h"
#include "dialect/analysis/Walk.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>

namespace mlir::strew {

/// Counts are kept in a type that is exact within 64 bits and does not overflow beyond.
using Count = long double;

static int64_t saturate(Count count) {
  return static_cast<int64_t>(std::min<Count>(count, std::numeric_limits<int64_t>::max()));
}

namespace {

class Reporter {
public:
  Reporter(func::FuncOp local, const Hardware &hardware, const Causes *causes)
      : local(local), work(local, hardware), rank(work.rank), causes(causes) {}

  Report run() {
    report.entry = local.getName();
    report.mesh = getMesh(local);
    report.hardware = work.hardware;
    for (BlockArgument argument : local.getArguments()) {
      auto named = dyn_cast<NameLoc>(argument.getLoc());
      addTensor(report.arguments, argument, local.getArgAttrDict(argument.getArgNumber()),
                named ? named.getName().str() : "arg" + std::to_string(argument.getArgNumber()));
    }
    for (auto [index, result] : llvm::enumerate(local.front().getTerminator()->getOperands()))
      addTensor(report.results, result, local.getResultAttrDict(index),
                "result" + std::to_string(index));
    report.matmulFlops = saturate(scan(local.getBody(), 1));
    Memory memory = getMemory(work);
    report.timeline = getTimeline(work, memory);
    report.peakBytes = memory.peakBytes;
    if (auto limit = local->getAttrOfType<IntegerAttr>(kMemoryLimitAttr))
      report.memoryLimit = limit.getInt();
    report.peakShares = std::move(memory.peakShares);
    if (std::optional<Pipeline> pipeline = Pipeline::of(local); pipeline && pipeline->isCut())
      addPipeline(*pipeline);
    walkOutsideBodies(local, [&](Operation *op) {
      if (auto name = op->getAttrOfType<StringAttr>(kFrameworkOpAttr))
        report.frameworkOps.push_back(
            {name.str(), describePlace(op->getLoc()), getSourceWords(op->getLoc()).module});
    });
    report.assumesSizes = rank.assumesSizes();
    report.assumesLoad = rank.assumesLoad();
    report.hasTypicalSizes = llvm::any_of(llvm::seq(local.getNumArguments()), [&](unsigned number) {
      return local.getArgAttr(number, kTypicalAttr);
    });
    return std::move(report);
  }

private:
  void addTensor(std::vector<Report::Tensor> &list, Value value, DictionaryAttr attributes,
                 std::string name) {
    if (attributes && attributes.contains(kSizeOfAttr))
      return;
    auto global = attributes ? attributes.getAs<TypeAttr>(kGlobalTypeAttr) : nullptr;
    auto sharding = attributes ? attributes.getAs<ShardingAttr>(kShardingAttr) : nullptr;
    Type type = global ? global.getValue() : value.getType();
    Report::Tensor &entry = list.emplace_back(std::move(name), llvm::formatv("{0}", type));
    auto tensor = dyn_cast<RankedTensorType>(type);
    entry.bytes = tensor ? rank.bytesOf(value) : getElementBytes(type);
    if (tensor)
      entry.shape = tensor.getShape().vec();
    if (auto typical = attributes ? attributes.getAs<DenseI64ArrayAttr>(kTypicalAttr) : nullptr)
      entry.typical = typical.asArrayRef().vec();
    if (sharding)
      entry.placements = sharding.resolveLiterally(report.mesh, tensor.getRank());
    entry.sharding = toString(entry.placements, report.mesh);
    for (const Placement &placement : entry.placements.placements) {
      const ::strew::Shape &shape = entry.typical.empty() ? entry.shape : entry.typical;
      if (!placement.hasOwner() || ShapedType::isDynamicShape(shape))
        continue;
      entry.bytes = getElementBytes(tensor.getElementType()) *
                    ShapedType::getNumElements(localShape(entry.placements, shape,
                                                          placement.owner * placement.axis.stride));
      ownedBytes[placement.owner] += attributes.contains(kAliasAttr) ? 0 : entry.bytes;
    }
  }

  void addCollective(CollectiveOpInterface op, std::optional<int64_t> count) {
    Transfer transfer = rank.transferOf(op);
    Type element = getElementTypeOrSelf(op->getResult(0));
    Report::Collective &entry = report.collectives.emplace_back(transfer.kind);
    for (const SubAxis &axis : transfer.axes)
      entry.axes.push_back(report.mesh.name(axis));
    entry.ranks = groupSize(transfer.axes);
    entry.bytes = work.countedBytesOf(op);
    entry.element = llvm::formatv("{0}", element);
    entry.count = count;
    entry.from = toString(transfer.from, report.mesh);
    entry.to = toString(transfer.to, report.mesh);
    // A framework's results have no place, so the op that made the tensor stands in.
    Location loc = op.getLoc();
    if (!getSourceWords(loc).place && op->getOperand(0).getDefiningOp())
      loc = op->getOperand(0).getLoc();
    entry.location = describePlace(loc);
    entry.module = getSourceWords(loc).module;
    entry.cause = causes ? causes->lookup(op).text : "";
    entry.seconds = work.secondsOf(op);
    entry.results = findResultsMadeOf(op->getResult(0));
  }

  /// None if anything is done with the tensor but to move and convert it on its way to results.
  static std::vector<int64_t> findResultsMadeOf(Value tensor) {
    std::vector<int64_t> numbers;
    for (SmallVector<Value> left{tensor}; !left.empty();) {
      for (OpOperand &use : left.pop_back_val().getUses()) {
        Operation *user = use.getOwner();
        if (isa<func::ReturnOp>(user))
          numbers.push_back(use.getOperandNumber());
        else if (isa<StartedOp>(user))
          left.push_back(user->getParentOp()->getResult(use.getOperandNumber()));
        else if (!readsElements(use))
          continue;
        else if (user->getNumResults() == 1 && !multiplies(user) &&
                 (isa<tensor::ConcatOp>(user) || getReadTensors(user).size() == 1))
          left.push_back(user->getResult(0));
        else
          return {};
      }
    }
    llvm::sort(numbers);
    numbers.erase(llvm::unique(numbers), numbers.end());
    return numbers;
  }

  void addPipeline(const Pipeline &pipeline) {
    report.pipeline = pipeline;
    SmallVector<double> busy(pipeline.ranks);
    report.timeline = Timeline();
    for (const Pipeline::Pass &pass : pipeline.table) {
      busy[pass.stage % pipeline.ranks] += pass.seconds;
      report.timeline.seconds = std::max(report.timeline.seconds, pass.start + pass.seconds);
    }
    report.timeline.exposedSeconds = report.timeline.seconds - *llvm::max_element(busy);
    // The figures so far are with the first stage's arguments and results.
    int64_t more = 0;
    for (auto [owner, bytes] : ownedBytes)
      more = std::max(more, bytes - ownedBytes.lookup(0));
    if (more > 0) {
      report.peakShares.push_back({"what a later stage owns beyond the first", more});
      report.peakBytes += more;
    }
  }

  /// Lists the collectives of a region that runs `count` times, and gives the flops of one run. A
  /// loop of unknown length counts once, and of two branches the costlier.
  Count scan(Region &region, std::optional<int64_t> count) {
    Count flops = 0;
    for (Operation &op : region.getOps()) {
      if (auto collective = dyn_cast<CollectiveOpInterface>(op)) {
        if (communicates(collective))
          addCollective(collective, count);
      } else if (multiplies(&op)) {
        flops += work.flopsOf(&op);
      } else if (!isa<linalg::LinalgOp>(op)) {
        std::optional<int64_t> trips = isa<StartOp>(op) ? 1 : rank.tripsOf(&op);
        Count once = 0;
        for (Region &inner :
             op.getRegions().drop_back(op.hasAttr(kLikelyAttr) && isa<scf::IfOp>(op) ? 1 : 0)) {
          Count own =
              scan(inner, count && trips ? std::optional(saturate(Count{1} * *count * *trips))
                                         : std::nullopt);
          once = isa<scf::IfOp>(op) ? std::max(once, own) : once + own;
        }
        flops += once * trips.value_or(1);
      }
    }
    return flops;
  }

  func::FuncOp local;
  Work work;
  const FirstRank &rank;
  const Causes *causes;
  Report report;
  /// Of the arguments and results, by their rank in a pipeline.
  DenseMap<int64_t, int64_t> ownedBytes;
};

} // namespace

Report makeReport(func::FuncOp local, const Hardware &hardware, const Causes *causes) {
  return Reporter(local, hardware, causes).run();
}

LogicalResult verifyFits(const Report &report, int64_t limit, Location loc) {
  if (report.peakBytes <= limit)
    return success();
  if (!report.gap)
    return emitError(loc) << "this local program needs " << report.peakBytes
                          << " bytes a rank, more than the limit of " << limit;
  InFlightDiagnostic error = emitError(loc);
  error << "no plan fits in " << limit
        << " bytes a rank, the memory limit; the least that one needs is " << report.peakBytes
        << " bytes (" << formatBytes(report.peakBytes) << "):";
  for (const Report::Share &share : report.peakShares)
    error << "\n  " << formatBytes(share.bytes) << "  " << share.what;
  return error;
}

} // namespace mlir::strew
