// The first rank has the largest piece of every tensor.

#include "conversion/host/Footprint.h"

#include "conversion/ir/Signature.h"
#include "dialect/Dialect.h"
#include "dialect/LocalProgram.h"
#include "layout/Ownership.h"
#include "transforms/plan/CostModel.h"

#include "mlir/IR/Diagnostics.h"
#include "llvm/ADT/DenseMap.h"

namespace mlir::strew {
namespace {

namespace abi = ::strew::abi;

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
    if (isa<host::RankOp, host::WorkerCountOp>(op))
      return IntegerAttr::get(value.getType(), isa<host::RankOp>(op) ? 0 : 1);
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

int64_t signatureBytes(host::EntryOp entry, abi::Target target, FirstRankSizes &sizes) {
  FailureOr<abi::Entry> described = describeEntry(entry, target);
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

int64_t footprintOf(host::EntryOp entry, abi::Target target) {
  FirstRankSizes sizes;
  Mesh mesh = getMesh(entry, entry.getMeshAttr());
  int64_t bytes = signatureBytes(entry, target, sizes);
  entry.walk([&](Operation *op) {
    if (auto workspace = dyn_cast<host::WorkspaceOp>(op))
      bytes += sizes(workspace.getBytes());
    if (auto constant = dyn_cast<host::ConstantOp>(op))
      bytes += bytesOf(constant, mesh);
  });
  return bytes;
}

TrialModule::TrialModule(Operation *function) : copy(ModuleOp::create(function->getLoc())) {
  for (MeshOp mesh : function->getParentOfType<ModuleOp>().getOps<MeshOp>())
    copy->push_back(mesh.clone());
  copy->push_back(function->clone());
}

LogicalResult TrialModule::lower(function_ref<LogicalResult(ModuleOp)> lowering) {
  ScopedDiagnosticHandler quiet(copy->getContext(), [](Diagnostic &) { return success(); });
  return lowering(*copy);
}

} // namespace mlir::strew
