// The first rank has the largest piece of every tensor.

#include "conversion/host/Footprint.h"

#include "conversion/ir/Signature.h"
#include "dialect/Dialect.h"
#include "dialect/LocalProgram.h"
#include "layout/Ownership.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Diagnostics.h"

namespace mlir::strew {
namespace {

namespace abi = ::strew::abi;

int64_t signatureBytes(host::EntryOp entry, abi::Target target, SizeEvaluator &sizes) {
  FailureOr<abi::Entry> described = describeEntry(entry, target);
  if (failed(described))
    return 0;
  int64_t bytes = 0;
  auto add = [&](const abi::Tensor &tensor, function_ref<int64_t(size_t)> sizeAlong) {
    ::strew::Shape shape = tensor.shape;
    for (auto [dim, size] : llvm::enumerate(shape))
      if (size == ::strew::kDynamic)
        size = sizeAlong(dim);
    if (tensor.alias < 0)
      bytes += ShapedType::getNumElements(localShape(tensor.sharding, shape, 0)) *
               tensor.localType.bytes();
  };
  for (auto [argument, attributes] : llvm::zip(
           described.value().arguments, entry.getArgumentAttrs().getAsRange<DictionaryAttr>()))
    add(argument, [&](size_t dim) { return typicalSize(attributes, dim); });
  auto resultSize = entry.getBody()->getTerminator()->operand_begin();
  for (const abi::Tensor &result : described.value().results)
    add(result, [&](size_t) { return *sizes(*resultSize++); });
  return bytes;
}

int64_t bytesOf(host::ConstantOp op, const Mesh &mesh) {
  ::strew::Shape shape = op.getValue().getShapedType().getShape().vec();
  if (auto sharding = dyn_cast_if_present<ShardingAttr>(op.getShardingAttr()))
    shape = localShape(sharding.resolve(mesh, shape), shape, 0);
  return ShapedType::getNumElements(shape) * host::byteSize(op.getValue().getElementType());
}

} // namespace

std::optional<int64_t> assumeFirstRank(Value value, SizeEvaluator &sizes) {
  if (isa_and_nonnull<host::RankOp, host::WorkerCountOp>(value.getDefiningOp()))
    return value.getDefiningOp<host::RankOp>() ? 0 : 1;
  if (!value.getType().isIndex())
    return std::nullopt;
  auto attributesOf = [&](auto op) {
    return cast<DictionaryAttr>(
        op->template getParentOfType<host::EntryOp>().getArgumentAttrs()[op.getNumber()]);
  };
  if (auto size = value.getDefiningOp<host::GlobalSizeOp>())
    return typicalSize(attributesOf(size), size.getDim());
  if (auto scalar = value.getDefiningOp<host::ScalarArgumentOp>())
    return typicalSize(attributesOf(scalar));
  auto select = value.getDefiningOp<arith::SelectOp>();
  return select ? std::max(sizes(select.getTrueValue()), sizes(select.getFalseValue()))
                : kAssumedSize;
}

int64_t footprintOf(host::EntryOp entry, abi::Target target) {
  SizeEvaluator sizes(assumeFirstRank);
  Mesh mesh = getMesh(entry, entry.getMeshAttr());
  int64_t bytes = signatureBytes(entry, target, sizes);
  entry.walk([&](Operation *op) {
    if (auto workspace = dyn_cast<host::WorkspaceOp>(op))
      bytes += *sizes(workspace.getBytes());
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
