#include "transforms/report/Report.h"

#include "dialect/AttentionOp.h"
#include "dialect/Elements.h"
#include "dialect/IndexedOps.h"
#include "dialect/Likely.h"
#include "dialect/Limits.h"
#include "dialect/LocalProgram.h"
#include "dialect/Wording.h"
#include "dialect/analysis/Products.h"
#include "transforms/plan/CostModel.h"
#include "transforms/plan/FirstRank.h"
#include "transforms/report/PeakMemory.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <numeric>
#include <optional>
#include <string>

namespace mlir::strew {

/// Counts are kept in a type that is exact within 64 bits and does not overflow beyond.
using Count = long double;

static int64_t saturate(Count count) {
  return static_cast<int64_t>(std::min<Count>(count, std::numeric_limits<int64_t>::max()));
}

static Count countFlops(Operation *op, const FirstRank &rank) {
  if (auto attention = dyn_cast<AnyAttentionOp>(op)) {
    ::strew::Shape query = rank.shapeOf(attention.getQuery());
    ::strew::Shape value = rank.shapeOf(attention.getValue());
    // The gradient has five products: the scores again, and one for each operand of the two.
    query.back() =
        attention.isGradient() ? 3 * query.back() + 2 * value.back() : query.back() + value.back();
    return std::accumulate(query.begin(), query.end(), Count{2} * value[attention.getBatchRank()],
                           std::multiplies<Count>());
  }
  // All rows may fall to one rank's groups.
  if (isa<GroupedMatmulOp, GroupedMatmulGradOp>(op))
    return Count{2} * ShapedType::getNumElements(rank.shapeOf(op->getOperand(0))) *
           rank.shapeOf(op->getOperand(1)).back();
  auto einsum = dyn_cast<EinsumOp>(op);
  SmallVector<AffineMap> maps =
      einsum ? einsum.getIndexingMaps() : cast<linalg::LinalgOp>(op).getIndexingMapsArray();
  SmallVector<int64_t> loops(maps.front().getNumDims());
  for (auto [operand, map] : llvm::zip(op->getOperands(), maps))
    if (map.getNumResults() > 0)
      for (auto [expr, size] : llvm::zip(map.getResults(), rank.shapeOf(operand)))
        if (auto loop = dyn_cast<AffineDimExpr>(expr))
          loops[loop.getPosition()] = size;
  return std::accumulate(loops.begin(), loops.end(), Count{2}, std::multiplies<Count>());
}

namespace {

class Reporter {
public:
  Reporter(func::FuncOp local, const Hardware &hardware, const Causes *causes)
      : local(local), rank(local), model{getMesh(local), hardware}, causes(causes) {}

  Report run() {
    report.entry = local.getName();
    report.mesh = model.mesh;
    for (BlockArgument argument : local.getArguments()) {
      auto named = dyn_cast<NameLoc>(argument.getLoc());
      addTensor(report.arguments, argument, local.getArgAttrDict(argument.getArgNumber()),
                named ? named.getName().str() : "arg" + std::to_string(argument.getArgNumber()));
    }
    for (auto [index, result] : llvm::enumerate(local.front().getTerminator()->getOperands()))
      addTensor(report.results, result, local.getResultAttrDict(index),
                "result" + std::to_string(index));
    Work work = scan(local.getBody(), 1);
    report.matmulFlops = saturate(work.flops);
    report.matmulSeconds = work.seconds;
    report.peakShares = getPeakShares(local, rank);
    for (const Report::Share &share : report.peakShares)
      report.peakBytes = saturate(Count{1} * report.peakBytes + share.bytes);
    local.walk([&](Operation *op) {
      if (auto name = op->getAttrOfType<StringAttr>(kFrameworkOpAttr))
        report.frameworkOps.push_back(
            {name.str(), describePlace(op->getLoc()), getSourceWords(op->getLoc()).module});
    });
    report.assumesSizes = rank.assumesSizes();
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
      entry.placements = sharding.resolveLiterally(model.mesh, tensor.getRank());
    entry.sharding = toString(entry.placements, model.mesh);
  }

  void addCollective(CollectiveOpInterface op, std::optional<int64_t> count) {
    Transfer transfer = rank.transferOf(op);
    Type element = getElementTypeOrSelf(op->getResult(0));
    Report::Collective &entry = report.collectives.emplace_back(transfer.kind);
    for (const SubAxis &axis : transfer.axes)
      entry.axes.push_back(model.mesh.name(axis));
    entry.ranks = groupSize(transfer.axes);
    entry.bytes = rank.countedElementsOf(op) * getElementBytes(element);
    entry.element = llvm::formatv("{0}", element);
    entry.count = count;
    entry.from = toString(transfer.from, model.mesh);
    entry.to = toString(transfer.to, model.mesh);
    // A framework's results have no place, so the op that made the tensor stands in.
    Location loc = op.getLoc();
    if (!getSourceWords(loc).place && op->getOperand(0).getDefiningOp())
      loc = op->getOperand(0).getLoc();
    entry.location = describePlace(loc);
    entry.module = getSourceWords(loc).module;
    entry.cause = causes ? causes->lookup(op).text : "";
    entry.seconds =
        model.wireSeconds(transfer.kind, transfer.axes, static_cast<double>(entry.bytes));
  }

  struct Work {
    Count flops = 0;
    double seconds = 0;

    void add(const Work &more, int64_t times = 1) {
      flops += more.flops * times;
      seconds += more.seconds * static_cast<double>(times);
    }
  };

  /// Lists the collectives of a region that runs `count` times, and gives the products of one run.
  /// A loop of unknown length counts once, and of two branches the costlier.
  Work scan(Region &region, std::optional<int64_t> count) {
    Work work;
    for (Operation &op : region.getOps()) {
      if (auto collective = dyn_cast<CollectiveOpInterface>(op)) {
        if (!collective.getAxes().empty())
          addCollective(collective, count);
      } else if (isProduct(&op) || isa<AnyAttentionOp, GroupedMatmulOp, GroupedMatmulGradOp>(op)) {
        Count flops = countFlops(&op, rank);
        work.add({flops, static_cast<double>(flops) /
                             model.hardware.flopsFor(getElementTypeOrSelf(op.getOperand(0)))});
      } else if (!isa<linalg::LinalgOp>(op)) {
        std::optional<int64_t> trips = rank.tripsOf(&op);
        Work once;
        for (Region &inner :
             op.getRegions().drop_back(op.hasAttr(kLikelyAttr) && isa<scf::IfOp>(op) ? 1 : 0)) {
          Work own =
              scan(inner, count && trips ? std::optional(saturate(Count{1} * *count * *trips))
                                         : std::nullopt);
          if (!isa<scf::IfOp>(op))
            once.add(own);
          else if (own.flops > once.flops)
            once = own;
        }
        work.add(once, trips.value_or(1));
      }
    }
    return work;
  }

  func::FuncOp local;
  FirstRank rank;
  CostModel model;
  const Causes *causes;
  Report report;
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

double Report::wireSeconds() const {
  double total = 0;
  for (const Collective &collective : collectives)
    total += collective.seconds * static_cast<double>(collective.count.value_or(1));
  return total;
}

} // namespace mlir::strew
