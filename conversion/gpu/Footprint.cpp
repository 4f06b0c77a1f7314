// The first rank has the largest piece of every tensor, but not always the most to stage.

#include "conversion/gpu/Footprint.h"

#include "conversion/common/Library.h"
#include "conversion/common/Signature.h"
#include "dialect/LocalProgram.h"
#include "layout/Ownership.h"
#include "runtime/cuda/Schedule.h"
#include "transforms/plan/CostModel.h"

#include "mlir/IR/OwningOpRef.h"
#include "llvm/ADT/DenseMap.h"

#include <algorithm>

namespace mlir::strew::cuda {
namespace {

namespace abi = ::strew::abi;

/// Scheduling a collective for more ranks than this takes too long, and a bound serves.
constexpr int64_t kMostScheduledRanks = 256;

class FirstRankSizes {
public:
  int64_t operator()(Value size) { return cast<IntegerAttr>(evaluate(size)).getInt(); }

private:
  Attribute evaluate(Value value) {
    if (Attribute number = known.lookup(value))
      return number;
    Attribute number = fold(value);
    if (!number && value.getType().isIndex())
      number = IntegerAttr::get(value.getType(), kNominalSize);
    return known[value] = number;
  }

  Attribute fold(Value value) {
    Operation *op = value.getDefiningOp();
    if (!op || op->getNumResults() != 1 || op->getNumRegions() > 0)
      return {};
    if (isa<host::RankOp>(op))
      return IntegerAttr::get(value.getType(), 0);
    auto operands =
        llvm::map_to_vector(op->getOperands(), [&](Value operand) { return evaluate(operand); });
    // Folding may change the op that it is given.
    OwningOpRef<Operation *> copy = op->clone();
    SmallVector<OpFoldResult> folded;
    if (failed(copy.get()->fold(operands, folded)) || folded.empty())
      return {};
    auto same = dyn_cast<Value>(folded.front());
    return dyn_cast_if_present<IntegerAttr>(same ? evaluate(same)
                                                 : cast<Attribute>(folded.front()));
  }

  DenseMap<Value, Attribute> known;
};

int64_t stagingOf(const abi::Collective &collective) {
  using namespace ::strew::cuda;
  const Transfer &transfer = collective.transfer;
  if (groupSize(transfer.axes) > kMostScheduledRanks)
    return stagingBound(collective, kDefaultStagingLimit);
  int64_t most = 0;
  for (int64_t rank : groupOf(transfer.axes, 0))
    most = std::max(most, stagingBytes(collective, rank, kDefaultStagingLimit));
  return most;
}

int64_t signatureBytes(host::EntryOp entry, FirstRankSizes &sizes) {
  FailureOr<abi::Entry> described = describeEntry(entry, abi::Target::Cuda);
  if (failed(described))
    return 0;
  int64_t bytes = 0;
  auto add = [&](const abi::Tensor &tensor, function_ref<int64_t()> nextSize) {
    ::strew::Shape shape = tensor.shape;
    for (int64_t &size : shape)
      if (size == ::strew::kDynamic)
        size = nextSize();
    if (tensor.alias < 0)
      bytes += ShapedType::getNumElements(localShape(tensor.sharding, shape, 0)) *
               tensor.localType.bytes();
  };
  for (const abi::Tensor &argument : described.value().arguments)
    add(argument, [] { return kNominalSize; });
  auto resultSize = entry.getBody()->getTerminator()->operand_begin();
  for (const abi::Tensor &result : described.value().results)
    add(result, [&] { return sizes(*resultSize++); });
  return bytes;
}

int64_t bytesOf(host::ConstantOp op, const Mesh &mesh) {
  ::strew::Shape shape = op.getValue().getShapedType().getShape().vec();
  if (auto sharding = dyn_cast_if_present<ShardingAttr>(op.getShardingAttr()))
    shape = localShape(sharding.resolve(mesh, shape), shape, 0);
  return ShapedType::getNumElements(shape) * host::byteSize(op.getValue().getElementType());
}

} // namespace

int64_t footprintOf(host::EntryOp entry) {
  FirstRankSizes sizes;
  Mesh mesh = getMesh(entry, entry.getMeshAttr());
  int64_t bytes = signatureBytes(entry, sizes), staging = 0;
  DenseSet<std::tuple<Attribute, Attribute, Type>> scheduled;
  entry.walk([&](Operation *op) {
    if (auto workspace = dyn_cast<host::WorkspaceOp>(op))
      bytes += sizes(workspace.getBytes());
    if (auto constant = dyn_cast<host::ConstantOp>(op))
      bytes += bytesOf(constant, mesh);
    auto collective = dyn_cast<host::CollectiveOp>(op);
    if (!collective)
      return;
    Type element = collective.getTarget().getType().getElementType();
    if (scheduled.insert({collective.getKindAttr(), collective.getTransfer(), element}).second)
      staging = std::max(staging, stagingOf({getTransfer(collective), toElementType(element)}));
  });
  return bytes + staging;
}

} // namespace mlir::strew::cuda
