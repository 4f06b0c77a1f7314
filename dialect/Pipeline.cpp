#include "dialect/Pipeline.h"

#include "mlir/IR/Builders.h"

namespace mlir::strew {

constexpr size_t kNumbersOfPass = 5;

static std::optional<Pipeline> readPipeline(Attribute value) {
  auto fields = dyn_cast_if_present<DictionaryAttr>(value);
  if (!fields)
    return std::nullopt;
  auto axis = fields.getAs<StringAttr>("axis"), order = fields.getAs<StringAttr>("order");
  auto counts = fields.getAs<DenseI64ArrayAttr>("counts"),
       arguments = fields.getAs<DenseI64ArrayAttr>("arguments"),
       results = fields.getAs<DenseI64ArrayAttr>("results");
  auto table = fields.getAs<DenseF64ArrayAttr>("table");
  if (!axis || !order || !counts || !arguments || !results || !table || counts.size() != 3 ||
      *llvm::min_element(counts.asArrayRef()) < 1 || table.size() % kNumbersOfPass != 0)
    return std::nullopt;
  Pipeline pipeline{axis.str(),
                    counts[0],
                    order.str(),
                    counts[1],
                    counts[2],
                    arguments.asArrayRef().vec(),
                    results.asArrayRef().vec()};
  for (int64_t owner : llvm::concat<int64_t>(pipeline.argumentOwners, pipeline.resultOwners))
    if (owner < Pipeline::kEverywhere || owner >= pipeline.ranks)
      return std::nullopt;
  for (ArrayRef<double> row = table; !row.empty(); row = row.drop_front(kNumbersOfPass)) {
    if (!(row[0] >= 0 && row[2] >= 0 && row[2] <= static_cast<double>(Pipeline::Final)))
      return std::nullopt;
    pipeline.table.push_back({static_cast<int64_t>(row[0]), static_cast<int64_t>(row[1]),
                              static_cast<Pipeline::Kind>(row[2]), row[3], row[4]});
  }
  return pipeline;
}

std::optional<Pipeline> Pipeline::of(func::FuncOp function) {
  return readPipeline(function->getAttr(kPipelineAttr));
}

void Pipeline::recordOn(func::FuncOp function) const {
  Builder b(function);
  SmallVector<double> rows;
  for (const Pass &pass : table)
    rows.append({static_cast<double>(pass.stage), static_cast<double>(pass.microbatch),
                 static_cast<double>(pass.kind), pass.start, pass.seconds});
  function->setAttr(
      kPipelineAttr,
      b.getDictionaryAttr({{"axis", b.getStringAttr(axis)},
                           {"order", b.getStringAttr(order)},
                           {"counts", b.getDenseI64ArrayAttr({microbatches, interleave, ranks})},
                           {"arguments", b.getDenseI64ArrayAttr(argumentOwners)},
                           {"results", b.getDenseI64ArrayAttr(resultOwners)},
                           {"table", b.getDenseF64ArrayAttr(rows)}}));
}

StringRef Pipeline::nameOf(Kind kind) {
  constexpr StringLiteral kNames[] = {"forward", "backward", "weights", "final"};
  return kNames[kind];
}

LogicalResult verifyPipelineAttribute(Operation *op, Attribute value) {
  auto function = dyn_cast<func::FuncOp>(op);
  const std::optional<Pipeline> pipeline = readPipeline(value);
  if (!function || !pipeline || pipeline->resultOwners.size() > function.getNumResults() ||
      pipeline->argumentOwners.size() + (pipeline->isCut() ? 0 : 1) > function.getNumArguments())
    return op->emitOpError() << "'" << kPipelineAttr << "' is not as --strew-microbatch leaves it";
  return success();
}

} // namespace mlir::strew
