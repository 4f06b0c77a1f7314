#include "dialect/Dialect.h"

#include "layout/Ownership.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/TypeSwitch.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

using namespace mlir;
using namespace mlir::strew;

#define GET_ATTRDEF_CLASSES
#include "dialect/Attributes.cpp.inc"

void StrewDialect::registerAttributes() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "dialect/Attributes.cpp.inc"
      >();
}

/// Keeps sums and products of group counts, units and rank counts within 64 bits.
constexpr int64_t kMaxCount = int64_t{1} << 40;
constexpr size_t kMaxParts = 64;

namespace {

/// The parameters of a placement attribute, with their defaults.
struct PlacementFields {
  PlacementKind kind = PlacementKind::Replicate;
  int64_t dim = 0;
  int64_t groups = 1;
  SmallVector<int64_t> sizes;
  int64_t unit = 1;
  Combiner combiner = Combiner::Sum;
  SmallVector<PlacementAttr> parts;

  PlacementAttr get(MLIRContext *context) const {
    return PlacementAttr::get(context, kind, dim, groups, sizes, unit, combiner, parts);
  }
};

} // namespace

LogicalResult PlacementAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                    PlacementKind kind, int64_t dim, int64_t groups,
                                    ArrayRef<int64_t> sizes, int64_t unit, Combiner,
                                    ArrayRef<PlacementAttr> parts) {
  auto isCount = [](int64_t count) { return count >= 1 && count <= kMaxCount; };
  if (!llvm::isInt<16>(dim))
    return emitError() << "dimension " << dim << " is out of range";
  if (!isCount(groups) || !isCount(unit) || !llvm::all_of(sizes, isCount))
    return emitError() << "groups, units and the sizes of a split must be between 1 and 2^40";
  if (unit != 1 && (groups != 1 || !sizes.empty()))
    return emitError() << "a placement has groups or a unit, not both";
  if (kind == PlacementKind::Split && (parts.empty() || parts.size() != sizes.size()))
    return emitError() << "a split needs one size for each of its parts";
  if (parts.size() > kMaxParts)
    return emitError() << "a split has more than " << kMaxParts << " parts";
  return success();
}

static ParseResult parseShardOptions(AsmParser &parser, PlacementFields &fields) {
  if (parser.parseInteger(fields.dim))
    return failure();
  bool hasGroups = false;
  bool hasUnit = false;
  while (succeeded(parser.parseOptionalComma())) {
    if (!hasUnit && succeeded(parser.parseOptionalKeyword("unit"))) {
      hasUnit = true;
      if (parser.parseEqual() || parser.parseInteger(fields.unit))
        return failure();
      continue;
    }
    if (hasGroups || failed(parser.parseOptionalKeyword("groups")))
      return parser.emitError(parser.getCurrentLocation(),
                              "expected 'groups' or 'unit', once each");
    hasGroups = true;
    if (parser.parseEqual())
      return failure();
    if (failed(parser.parseOptionalLSquare())) {
      if (parser.parseInteger(fields.groups))
        return failure();
    } else if (parser.parseCommaSeparatedList(
                   [&] { return parser.parseInteger(fields.sizes.emplace_back()); }) ||
               parser.parseRSquare()) {
      return failure();
    }
  }
  return success();
}

static ParseResult parseCombiner(AsmParser &parser, Combiner &result) {
  for (Combiner combiner : {Combiner::Sum, Combiner::Max, Combiner::Min, Combiner::Prod}) {
    if (succeeded(parser.parseOptionalKeyword(toString(combiner)))) {
      result = combiner;
      return success();
    }
  }
  return parser.emitError(parser.getCurrentLocation(),
                          "expected a combiner: sum, max, min or prod");
}

static ParseResult parsePlacement(AsmParser &parser, PlacementAttr &result, bool inSplit = false) {
  SMLoc loc = parser.getCurrentLocation();
  PlacementFields fields;
  auto parsePart = [&]() -> ParseResult {
    return failure(parser.parseInteger(fields.sizes.emplace_back()) || parser.parseColon() ||
                   parsePlacement(parser, fields.parts.emplace_back(), /*inSplit=*/true));
  };
  if (succeeded(parser.parseOptionalQuestion())) {
    fields.kind = PlacementKind::Open;
  } else if (succeeded(parser.parseOptionalKeyword("shard"))) {
    fields.kind = PlacementKind::Shard;
    if (parser.parseLParen() || parseShardOptions(parser, fields) || parser.parseRParen())
      return failure();
  } else if (!inSplit && succeeded(parser.parseOptionalKeyword("on"))) {
    fields.kind = PlacementKind::On;
    if (parser.parseLParen() || parser.parseInteger(fields.dim) || parser.parseRParen())
      return failure();
    if (fields.dim < 0)
      return parser.emitError(loc, "a coordinate cannot be negative");
  } else if (succeeded(parser.parseOptionalKeyword("partial"))) {
    fields.kind = PlacementKind::Partial;
    if (parser.parseLParen() || parseCombiner(parser, fields.combiner) || parser.parseRParen())
      return failure();
  } else if (succeeded(parser.parseOptionalKeyword("split"))) {
    fields.kind = PlacementKind::Split;
    if (inSplit)
      return parser.emitError(loc, "a split cannot hold a split: list all of its parts in one");
    if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Paren, parsePart))
      return failure();
  } else if (failed(parser.parseOptionalKeyword("replicate"))) {
    return parser.emitError(loc, "expected a placement: replicate, shard, partial, split or ?");
  }
  if (failed(PlacementAttr::verify([&] { return parser.emitError(loc); }, fields.kind, fields.dim,
                                   fields.groups, fields.sizes, fields.unit, fields.combiner,
                                   fields.parts)))
    return failure();
  result = fields.get(parser.getContext());
  return success();
}

/// For all but replicate and split.
static Placement toPlacement(PlacementAttr attr, SubAxis axis) {
  Placement placement = Placement::shard(axis, static_cast<int>(attr.getDim()));
  if (attr.getKind() == PlacementKind::On)
    return Placement::on(axis, attr.getDim());
  if (attr.getKind() == PlacementKind::Partial)
    return Placement::partial(axis, attr.getCombiner());
  if (attr.getKind() == PlacementKind::Open)
    placement.kind = Placement::Kind::Open;
  placement.groups = attr.getGroups();
  placement.groupSizes = attr.getSizes().vec();
  placement.unit = attr.getUnit();
  return placement;
}

static void printPlacement(AsmPrinter &printer, PlacementAttr attr) {
  if (attr.getKind() == PlacementKind::Replicate) {
    printer << "replicate";
  } else if (attr.getKind() == PlacementKind::Split) {
    printer << "split(";
    llvm::interleaveComma(llvm::zip(attr.getSizes(), attr.getParts()), printer, [&](auto part) {
      printer << std::get<0>(part) << ": ";
      printPlacement(printer, std::get<1>(part));
    });
    printer << ")";
  } else {
    printer << toString(toPlacement(attr, {}));
  }
}

Attribute PlacementAttr::parse(AsmParser &parser, Type) {
  PlacementAttr attr;
  if (parser.parseLess() || parsePlacement(parser, attr) || parser.parseGreater())
    return {};
  return attr;
}

void PlacementAttr::print(AsmPrinter &printer) const {
  printer << "<";
  printPlacement(printer, *this);
  printer << ">";
}

Attribute ShardingAttr::parse(AsmParser &parser, Type) {
  StringAttr mesh;
  SmallVector<PlacementAttr> placements;
  if (parser.parseLess() || parser.parseSymbolName(mesh) || parser.parseComma() ||
      parser.parseCommaSeparatedList(
          AsmParser::Delimiter::Square,
          [&] { return parsePlacement(parser, placements.emplace_back()); }) ||
      parser.parseGreater())
    return {};
  return get(parser.getContext(), FlatSymbolRefAttr::get(mesh), placements);
}

void ShardingAttr::print(AsmPrinter &printer) const {
  printer << "<" << getMesh() << ", [";
  llvm::interleaveComma(getPlacements(), printer,
                        [&](PlacementAttr attr) { printPlacement(printer, attr); });
  printer << "]>";
}

static PlacementAttr toAttr(MLIRContext *context, const Placement *placement) {
  PlacementFields fields;
  if (!placement)
    return fields.get(context);
  if (placement->hasOwner()) {
    fields.kind = PlacementKind::On;
    fields.dim = placement->owner;
  } else if (placement->isShard()) {
    fields.kind = PlacementKind::Shard;
    fields.dim = placement->dim;
    fields.groups = placement->groups;
    fields.sizes.assign(placement->groupSizes.begin(), placement->groupSizes.end());
    fields.unit = placement->unit;
  } else {
    fields.kind = placement->isPartial() ? PlacementKind::Partial : PlacementKind::Open;
    fields.combiner = placement->combiner;
  }
  return fields.get(context);
}

ShardingAttr ShardingAttr::from(FlatSymbolRefAttr name, const Mesh &mesh,
                                const Sharding &sharding) {
  MLIRContext *context = name.getContext();
  SmallVector<PlacementAttr> placements;
  for (int axis = 0; axis < mesh.axisCount(); ++axis) {
    PlacementFields split;
    split.kind = PlacementKind::Split;
    for (auto [size, placement] : partsOf(sharding, mesh.axis(axis))) {
      split.sizes.push_back(size);
      split.parts.push_back(toAttr(context, placement));
    }
    placements.push_back(split.parts.size() == 1 ? split.parts.front() : split.get(context));
  }
  return get(context, name, placements);
}

Sharding ShardingAttr::resolveLiterally(const Mesh &mesh, int64_t rank) const {
  Sharding sharding;
  auto add = [&](PlacementAttr part, SubAxis axis) {
    if (part.getKind() == PlacementKind::Replicate)
      return;
    Placement &placement = sharding.placements.emplace_back(toPlacement(part, axis));
    if (placement.dim < 0 && placement.dim >= -rank)
      placement.dim += static_cast<int>(rank);
  };
  for (auto [index, placement] : llvm::enumerate(getPlacements())) {
    SubAxis axis = mesh.axis(static_cast<int>(index));
    if (placement.getKind() != PlacementKind::Split) {
      add(placement, axis);
      continue;
    }
    int64_t stride = axis.span();
    for (auto [size, part] : llvm::zip(placement.getSizes(), placement.getParts())) {
      stride /= size;
      add(part, {axis.axis, stride, size});
    }
  }
  return sharding;
}

LogicalResult ShardingAttr::verifyFits(const Mesh &mesh, ArrayRef<int64_t> shape,
                                       function_ref<InFlightDiagnostic()> emitError) const {
  if (getPlacements().size() != mesh.sizes.size())
    return emitError() << "the sharding needs one placement for each axis of mesh " << getMesh()
                       << ", which has " << mesh.sizes.size() << ", but gives "
                       << getPlacements().size();
  for (auto [placement, name, size] : llvm::zip(getPlacements(), mesh.names, mesh.sizes)) {
    if (placement.getKind() != PlacementKind::Split)
      continue;
    int64_t product = 1;
    for (int64_t part : placement.getSizes())
      product = std::min(product * part, kMaxMeshRanks + 1);
    if (product != size)
      return emitError() << "the sizes of a split must multiply to " << size
                         << ", the size of axis '" << name << "'";
  }
  if (std::optional<std::string> why =
          whyInvalid(resolveLiterally(mesh, static_cast<int64_t>(shape.size())), shape))
    return emitError() << *why;
  return success();
}

Sharding ShardingAttr::resolve(const Mesh &mesh, ArrayRef<int64_t> shape) const {
  return canonicalize(resolveLiterally(mesh, static_cast<int64_t>(shape.size())), shape);
}
