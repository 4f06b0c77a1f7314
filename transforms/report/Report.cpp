#include "transforms/report/Report.h"

#include "dialect/Elements.h"
#include "dialect/LocalProgram.h"
#include "dialect/Products.h"
#include "transforms/plan/CostModel.h"
#include "transforms/report/FirstRank.h"
#include "transforms/report/PeakMemory.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <cstdint>
#include <optional>
#include <string>

namespace mlir::strew {

static std::string describe(Location loc) {
  if (auto place = loc->findInstanceOf<FileLineColLoc>())
    return llvm::formatv("{0}:{1}:{2}", place.getFilename().getValue(), place.getLine(),
                         place.getColumn());
  if (auto named = loc->findInstanceOf<NameLoc>())
    return named.getName().str();
  return "";
}

static int64_t countFlops(Operation *op, const FirstRank &rank) {
  auto einsum = dyn_cast<EinsumOp>(op);
  SmallVector<AffineMap> maps =
      einsum ? einsum.getIndexingMaps() : cast<linalg::LinalgOp>(op).getIndexingMapsArray();
  SmallVector<int64_t> loops(maps.front().getNumDims());
  for (auto [operand, map] : llvm::zip(op->getOperands(), maps))
    if (map.getNumResults() > 0)
      for (auto [expr, size] : llvm::zip(map.getResults(), rank.shapeOf(operand)))
        if (auto loop = dyn_cast<AffineDimExpr>(expr))
          loops[loop.getPosition()] = size;
  return 2 * ShapedType::getNumElements(loops);
}

namespace {

class Reporter {
public:
  Reporter(func::FuncOp local, const Hardware &hardware)
      : local(local), rank(local), model{getMesh(local), hardware} {}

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
    report.matmulFlops = scan(local.getBody(), 1);
    report.peakBytes = getPeakBytes(local, rank);
    report.assumesSizes = rank.assumesSizes();
    return std::move(report);
  }

private:
  void addTensor(std::vector<Report::Tensor> &list, Value value, DictionaryAttr attributes,
                 std::string name) {
    if (attributes && attributes.contains(kSizeOfAttr))
      return;
    auto global = attributes ? attributes.getAs<TypeAttr>(kGlobalTypeAttr) : nullptr;
    auto sharding = attributes ? attributes.getAs<ShardingAttr>(kShardingAttr) : nullptr;
    auto tensor = dyn_cast<RankedTensorType>(value.getType());
    list.push_back(
        {std::move(name), llvm::formatv("{0}", global ? global.getValue() : value.getType()),
         toString(sharding ? sharding.resolveLiterally(model.mesh, tensor.getRank()) : Sharding(),
                  model.mesh),
         tensor ? rank.bytesOf(value) : getElementBytes(value.getType())});
  }

  void addCollective(CollectiveOpInterface op, std::optional<int64_t> count) {
    Transfer transfer = rank.transferOf(op);
    Type element = getElementTypeOrSelf(op->getResult(0));
    Report::Collective &entry = report.collectives.emplace_back(transfer.kind);
    for (const SubAxis &axis : transfer.axes)
      entry.axes.push_back(model.mesh.name(axis));
    entry.ranks = groupSize(transfer.axes);
    entry.bytes = countedElements(transfer) * getElementBytes(element);
    entry.element = llvm::formatv("{0}", element);
    entry.count = count;
    entry.from = toString(transfer.from, model.mesh);
    entry.to = toString(transfer.to, model.mesh);
    entry.location = describe(op.getLoc());
    entry.seconds =
        model.wireSeconds(transfer.kind, transfer.axes, static_cast<double>(entry.bytes));
  }

  /// Lists the collectives of a region that runs `count` times, and gives the flops of one run. A
  /// loop of unknown length counts once, and of two branches the costlier.
  int64_t scan(Region &region, std::optional<int64_t> count) {
    int64_t flops = 0;
    for (Operation &op : region.getOps()) {
      if (auto collective = dyn_cast<CollectiveOpInterface>(op)) {
        if (!collective.getAxes().empty())
          addCollective(collective, count);
      } else if (isProduct(&op)) {
        flops += countFlops(&op, rank);
      } else if (!isa<linalg::LinalgOp>(op)) {
        std::optional<int64_t> trips = rank.tripsOf(&op);
        int64_t once = 0;
        for (Region &inner : op.getRegions()) {
          int64_t own = scan(inner, count && trips ? std::optional(*count * *trips) : std::nullopt);
          once = isa<scf::IfOp>(op) ? std::max(once, own) : once + own;
        }
        flops += once * trips.value_or(1);
      }
    }
    return flops;
  }

  func::FuncOp local;
  FirstRank rank;
  CostModel model;
  Report report;
};

} // namespace

Report makeReport(func::FuncOp local, const Hardware &hardware) {
  return Reporter(local, hardware).run();
}

} // namespace mlir::strew
