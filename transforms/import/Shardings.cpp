// Shardy lists the axes of each dimension, major first. strew gives each axis a placement, in mesh
// order, so an axis that overtakes an earlier one of the mesh makes groups for it.

#include "dialect/Dialect.h"
#include "dialect/ExtensionOps.h"
#include "layout/Ownership.h"
#include "transforms/import/Devices.h"
#include "transforms/import/Foreign.h"
#include "transforms/import/Scalars.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/STLExtras.h"

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

namespace mlir::strew {

void cutInOrder(Sharding &sharding, int dim, const Axes &axes) {
  for (auto [position, axis] : llvm::enumerate(axes)) {
    Placement cut = Placement::shard(axis, dim);
    for (const SubAxis &major : ArrayRef(axes).take_front(position))
      cut.groups *= major.stride < axis.stride ? major.size : 1;
    sharding.add(cut);
  }
}

ShardingAttr fitSharding(MeshOp mesh, Sharding sharding, RankedTensorType tensor, Location loc) {
  if (whyInvalid(sharding, tensor.getShape())) {
    emitWarning(loc, "these axes do not divide the dimension, so they cut it in mesh order");
    for (Placement &placement : sharding.placements)
      placement.groups = 1;
  }
  return ShardingAttr::from(FlatSymbolRefAttr::get(mesh.getSymNameAttr()), mesh.getMesh(),
                            sharding);
}

namespace {

constexpr StringLiteral kSdyAttr = "sdy.sharding";

class ShardingImporter {
public:
  explicit ShardingImporter(ModuleOp module) : module(module), rewriter(module.getContext()) {}

  LogicalResult run() {
    for (Operation &op : llvm::make_early_inc_range(module)) {
      if (op.getName().getStringRef() != "sdy.mesh")
        continue;
      auto name = dyn_cast_if_present<StringAttr>(getForeignAttr(&op, "sym_name"));
      Attribute axes = getForeignAttr(&op, "mesh");
      if (!name || !axes || op.getNumResults() > 0)
        return reportMalformed(&op);
      Location loc = op.getLoc();
      op.erase();
      if (failed(addMesh(name, axes, name, loc)))
        return failure();
    }
    module.walk([&](Operation *op) { importOp(op); });
    if (succeeded(status) && !devices.empty())
      assignDevices(module, regions);
    return status;
  }

private:
  /// Meshes with equal axes become one, whatever their devices, and one without axes becomes none.
  LogicalResult addMesh(Attribute key, Attribute axes, StringRef name, Location loc) {
    auto fields = dyn_cast<DictionaryAttr>(axes);
    auto names = fields ? fields.getAs<ArrayAttr>("names") : nullptr;
    auto sizes = fields ? fields.getAs<DenseI64ArrayAttr>("sizes") : nullptr;
    if (!names || !sizes)
      return emitError(loc, "expected a #sdy.mesh");
    if (auto order = fields.getAs<DenseI64ArrayAttr>("device_ids"); order && !names.empty()) {
      auto sorted = llvm::to_vector(order.asArrayRef());
      llvm::sort(sorted);
      double ranks = 1;
      for (int64_t size : sizes.asArrayRef())
        ranks *= static_cast<double>(size);
      if (static_cast<double>(order.size()) != ranks ||
          !llvm::equal(sorted, llvm::seq(order.size())))
        return emitError(loc, "device_ids must list each device of the mesh once, counting from 0");
      devices[key] = order;
    }
    MeshOp &mesh = meshes[key];
    for (MeshOp known : module.getOps<MeshOp>())
      if (known.getAxisNames() == names && known.getAxisSizesAttr() == sizes)
        mesh = known;
    if (mesh || names.empty())
      return success();
    OpBuilder builder(module.getContext());
    mesh = builder.create<MeshOp>(loc, builder.getStringAttr(name), names, sizes);
    SymbolTable(module).insert(mesh, module.getBody()->begin());
    return mesh.verifyInvariants();
  }

  static std::optional<SubAxis> findAxis(const Mesh &mesh, Attribute reference) {
    auto pair = dyn_cast<ArrayAttr>(reference);
    if (pair && pair.size() != 2)
      return std::nullopt;
    auto name = dyn_cast<StringAttr>(pair ? pair[0] : reference);
    auto found = name ? llvm::find(mesh.names, name.getValue()) : mesh.names.end();
    if (found == mesh.names.end())
      return std::nullopt;
    SubAxis axis = mesh.axis(static_cast<int>(found - mesh.names.begin()));
    if (!pair)
      return axis;
    auto part = dyn_cast<DenseI64ArrayAttr>(pair[1]);
    if (!part || part.size() != 2 || part[0] < 1 || part[1] < 1 || axis.size % part[0] != 0 ||
        axis.size / part[0] % part[1] != 0)
      return std::nullopt;
    return SubAxis{axis.axis, axis.span() / part[0] / part[1], part[1]};
  }

  /// Adds to `used`. Fails unless all axes are digits of the mesh that nothing else uses.
  static FailureOr<Axes> takeAxes(const Mesh &mesh, Attribute list, Axes &used) {
    Axes axes;
    if (list && !isa<ArrayAttr>(list))
      return failure();
    for (Attribute reference : list ? cast<ArrayAttr>(list).getValue() : ArrayRef<Attribute>()) {
      if (isa<UnitAttr>(reference))
        continue;
      std::optional<SubAxis> axis = findAxis(mesh, reference);
      if (!axis || llvm::any_of(used, [&](const SubAxis &other) {
            return other.axis == axis->axis && other.stride % axis->span() != 0 &&
                   axis->stride % other.span() != 0;
          }))
        return failure();
      used.push_back(*axis);
      if (axis->size > 1)
        axes.push_back(*axis);
    }
    return axes;
  }

  static FailureOr<Sharding> toSharding(const Mesh &mesh, DictionaryAttr fields, ArrayAttr dims) {
    Sharding sharding;
    Axes used;
    bool isOpen = false;
    for (auto [dim, list] : llvm::enumerate(dims)) {
      FailureOr<Axes> axes = takeAxes(mesh, list, used);
      if (failed(axes))
        return failure();
      isOpen |= llvm::any_of(cast<ArrayAttr>(list), llvm::IsaPred<UnitAttr>);
      cutInOrder(sharding, static_cast<int>(dim), axes.value());
    }
    FailureOr<Axes> unreduced = takeAxes(mesh, fields.get("unreduced"), used);
    if (failed(unreduced) || failed(takeAxes(mesh, fields.get("replicated"), used)))
      return failure();
    for (const SubAxis &axis : unreduced.value())
      sharding.add(Placement::partial(axis, Combiner::Sum));
    for (int index : llvm::seq(isOpen ? mesh.axisCount() : 0))
      if (llvm::none_of(used, [&](const SubAxis &axis) { return axis.axis == index; }))
        sharding.add({mesh.axis(index), Placement::Kind::Open});
    return sharding;
  }

  /// Null on an error, and for a sharding on a mesh without axes, which asks for nothing.
  ShardingAttr convert(Attribute given, Type type, Location loc) {
    auto fail = [&](const Twine &why) {
      status = emitError(loc, why);
      return nullptr;
    };
    auto fields = dyn_cast_if_present<DictionaryAttr>(given);
    auto dims = fields ? fields.getAs<ArrayAttr>("dims") : nullptr;
    Attribute key = fields ? fields.get("mesh") : nullptr;
    if (!dims || !key)
      return fail("expected a #sdy.sharding");
    if (!meshes.contains(key) && isa<StringAttr>(key))
      return fail("@" + cast<StringAttr>(key).getValue() + " does not name a sdy.mesh");
    if (!meshes.contains(key) && failed(addMesh(key, key, "mesh", loc)))
      return fail("the sharding's mesh is not valid");
    MeshOp mesh = meshes[key];
    if (!mesh)
      return nullptr;
    auto tensor = dyn_cast<RankedTensorType>(type);
    if (!tensor || tensor.getRank() != static_cast<int64_t>(dims.size()))
      return fail("a #sdy.sharding needs a tensor with " + Twine(dims.size()) + " dimensions");
    FailureOr<Sharding> converted = toSharding(mesh.getMesh(), fields, dims);
    if (failed(converted))
      return fail("a #sdy.sharding must name axes of its mesh, or their parts, once each");
    return fitSharding(mesh, converted.value(), tensor, loc);
  }

  Value place(Value value, Attribute given, Location loc) {
    ShardingAttr sharding = convert(given, value.getType(), loc);
    return sharding ? rewriter.create<RedistributeOp>(loc, value, sharding) : value;
  }

  void importSignature(func::FuncOp function) {
    StringAttr name = rewriter.getStringAttr(kSdyAttr);
    for (auto [index, type] : llvm::enumerate(function.getArgumentTypes()))
      if (Attribute given = function.removeArgAttr(index, name))
        if (ShardingAttr sharding = convert(given, type, function.getLoc()))
          function.setArgAttr(index, kShardingAttr, sharding);
    for (auto [index, type] : llvm::enumerate(function.getResultTypes()))
      if (Attribute given = function.removeResultAttr(index, name))
        if (ShardingAttr sharding = convert(given, type, function.getLoc()))
          function.setResultAttr(index, kShardingAttr, sharding);
  }

  void importResults(Operation *op, Attribute given) {
    auto list = dyn_cast<ArrayAttr>(given);
    if (!list || list.size() != op->getNumResults()) {
      status = op->emitOpError("needs a #sdy.sharding_per_value with a sharding for each result");
      return;
    }
    for (auto [result, sharding] : llvm::zip(op->getResults(), list))
      if (Value placed = place(result, sharding, op->getLoc()); placed != result)
        result.replaceAllUsesExcept(placed, placed.getDefiningOp());
  }

  /// Keeps what `sharding` says of the `manual` axes, which Shardy puts first, and opens the rest.
  ShardingAttr toEdge(ShardingAttr sharding, Type type, ArrayAttr manual) {
    Mesh mesh = module.lookupSymbol<MeshOp>(sharding.getMesh()).getMesh();
    auto isManual = [&](int axis) {
      return llvm::is_contained(manual, rewriter.getStringAttr(mesh.names[axis]));
    };
    Sharding edge = sharding.resolveLiterally(mesh, cast<RankedTensorType>(type).getRank());
    std::erase_if(edge.placements,
                  [&](const Placement &p) { return p.isOpen() || !isManual(p.axis.axis); });
    for (int axis : llvm::seq(mesh.axisCount()))
      if (!isManual(axis))
        edge.add({mesh.axis(axis), Placement::Kind::Open});
    return ShardingAttr::from(sharding.getMesh(), mesh, edge);
  }

  void importManualComputation(Operation *op) {
    auto list = [&](StringRef name) {
      return dyn_cast_if_present<ArrayAttr>(getForeignAttr(op, name));
    };
    ArrayAttr manual = list("manual_axes");
    ArrayAttr ins = list("in_shardings");
    ArrayAttr outs = list("out_shardings");
    Block *body = op->getNumRegions() == 1 && op->getRegion(0).hasOneBlock()
                      ? &op->getRegion(0).front()
                      : nullptr;
    if (!manual || !ins || !outs || !body || body->empty() || ins.size() != op->getNumOperands() ||
        body->getNumArguments() != ins.size() || outs.size() != op->getNumResults() ||
        body->back().getNumOperands() != outs.size() ||
        !hasSignature(op->getRegion(0), body->getArgumentTypes(), body->back().getOperandTypes())) {
      status = reportMalformed(op);
      return;
    }
    auto convertAll = [&](ArrayAttr given, TypeRange types) {
      SmallVector<Attribute> edges;
      for (auto [sharding, type] : llvm::zip(given, types))
        if (ShardingAttr converted = convert(sharding, type, op->getLoc()))
          edges.push_back(toEdge(converted, type, manual));
      return rewriter.getArrayAttr(edges);
    };
    ArrayAttr from = convertAll(ins, op->getOperandTypes());
    ArrayAttr to = convertAll(outs, op->getResultTypes());
    if (failed(status))
      return;
    Operation *last = &body->back();
    rewriter.setInsertionPoint(last);
    rewriter.replaceOpWithNewOp<PerRankYieldOp>(last, last->getOperands());
    rewriter.setInsertionPoint(op);
    auto region =
        rewriter.create<PerRankOp>(op->getLoc(), op->getResultTypes(), op->getOperands(), from, to);
    region.getBodyRegion().takeBody(op->getRegion(0));
    rewriter.replaceOp(op, region);
    DenseI64ArrayAttr order = rewriter.getDenseI64ArrayAttr({});
    if (ArrayAttr edges = ins.empty() ? outs : ins; !edges.empty())
      order = devices.lookup_or(cast<DictionaryAttr>(edges[0]).get("mesh"), order);
    regions.emplace_back(region, order);
  }

  /// `values` with the shardings that `op` lists under `name`, if it does.
  SmallVector<Value> placeEach(ValueRange values, Operation *op, StringRef name) {
    SmallVector<Value> placed = values;
    if (auto list = dyn_cast_if_present<ArrayAttr>(getForeignAttr(op, name)))
      for (auto [value, sharding] : llvm::zip(placed, list))
        value = place(value, sharding, op->getLoc());
    return placed;
  }

  void importNamedComputation(Operation *op) {
    if (op->getNumRegions() != 1 ||
        !hasSignature(op->getRegion(0), op->getOperandTypes(), op->getResultTypes())) {
      status = reportMalformed(op);
      return;
    }
    Block &body = op->getRegion(0).front();
    Operation *last = &body.back();
    rewriter.inlineBlockBefore(&body, op, placeEach(op->getOperands(), op, "in_shardings"));
    rewriter.replaceOp(op, placeEach(last->getOperands(), op, "out_shardings"));
    rewriter.eraseOp(last);
  }

  void importConstant(Operation *op) {
    auto value = dyn_cast_if_present<ElementsAttr>(getForeignAttr(op, "value"));
    if (!value || op->getNumOperands() > 0 || op->getNumResults() != 1) {
      status = reportMalformed(op);
      return;
    }
    if (auto integers = dyn_cast<DenseIntElementsAttr>(value))
      value = integers.bitcast(toSignless(integers.getElementType()));
    Value constant = rewriter.create<arith::ConstantOp>(op->getLoc(), value);
    if (failed(replaceIfTypesFit(rewriter, op, constant)))
      status = failure();
  }

  void importOp(Operation *op) {
    if (auto function = dyn_cast<func::FuncOp>(op))
      return importSignature(function);
    if (op == module)
      return;
    rewriter.setInsertionPointAfter(op);
    if (Attribute given = op->removeDiscardableAttr(kSdyAttr); given && op->getNumResults() > 0)
      importResults(op, given);
    if (op->getName().getDialectNamespace() != "sdy")
      return;
    rewriter.setInsertionPoint(op);
    StringRef name = op->getName().stripDialect();
    if (name == "manual_computation")
      return importManualComputation(op);
    if (name == "named_computation")
      return importNamedComputation(op);
    if (name == "constant")
      return importConstant(op);
    // Shardy's collectives are on whole tensors, so each only says how its result lies.
    Attribute sharding = getForeignAttr(op, "out_sharding");
    if (!sharding)
      sharding = getForeignAttr(op, "sharding");
    const bool places = sharding || name == "sharding_constraint" || name == "reshard";
    // These only steer Shardy's own propagation.
    if (!places && !llvm::is_contained({"data_flow_edge", "func_data_flow_edge",
                                        "propagation_barrier", "sharding_group"},
                                       name))
      return;
    if (op->getNumResults() == 0)
      return rewriter.eraseOp(op);
    if (op->getNumResults() != 1 || !llvm::equal(op->getOperandTypes(), op->getResultTypes())) {
      status = reportMalformed(op);
      return;
    }
    Value input = op->getOperand(0);
    rewriter.replaceOp(op, places ? place(input, sharding, op->getLoc()) : input);
  }

  ModuleOp module;
  IRRewriter rewriter;
  /// By name, or by their axes where a sharding spells them out.
  DenseMap<Attribute, MeshOp> meshes;
  /// For those that list their devices.
  DenseMap<Attribute, DenseI64ArrayAttr> devices;
  SmallVector<std::pair<Operation *, DenseI64ArrayAttr>> regions;
  LogicalResult status = success();
};

} // namespace

LogicalResult importShardings(ModuleOp module) { return ShardingImporter(module).run(); }

} // namespace mlir::strew
