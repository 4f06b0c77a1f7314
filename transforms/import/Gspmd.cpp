// Reads `mhlo.sharding`, which names no mesh. The mesh is the one with the fewest axes of which all
// the tilings' digits (Tilings.h) are made. Its axes are `axis0`, `axis1` and so on.

#include "dialect/Dialect.h"
#include "dialect/ExtensionOps.h"
#include "transforms/import/Devices.h"
#include "transforms/import/Foreign.h"
#include "transforms/import/Tilings.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/STLExtras.h"

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace mlir::strew {
namespace {

constexpr StringLiteral kHloShardingAttr = "mhlo.sharding";

class GspmdImporter {
public:
  explicit GspmdImporter(ModuleOp module) : module(module), rewriter(module.getContext()) {}

  LogicalResult run() {
    SmallVector<func::CallOp> calls;
    module.walk([&](Operation *op) {
      if (auto function = dyn_cast<func::FuncOp>(op)) {
        for (ArrayAttr list : {function.getArgAttrsAttr(), function.getResAttrsAttr()})
          for (Attribute attrs : list ? list.getValue() : ArrayRef<Attribute>())
            read(cast<DictionaryAttr>(attrs).get(kHloShardingAttr), op->getLoc());
      } else if (auto call = dyn_cast<func::CallOp>(op)) {
        calls.push_back(call);
      }
      read(op->getDiscardableAttr(kHloShardingAttr), op->getLoc());
    });
    if (tilings.empty() || failed(status))
      return status;
    if (failed(chooseMesh()))
      return failure();
    for (func::CallOp call : calls)
      importShardMap(call);
    module.walk([&](Operation *op) { importOp(op); });
    return status;
  }

private:
  void read(Attribute given, Location loc) {
    if (!given || tilings.contains(given))
      return;
    auto text = dyn_cast<StringAttr>(given);
    std::optional<std::vector<Tiling>> parsed = text ? parseTilings(text) : std::nullopt;
    if (parsed)
      tilings[given] = *parsed;
    else
      status = emitError(loc) << "cannot read the sharding " << given;
  }

  /// The distances in devices at which the digits of `tiling` start and end.
  static SmallVector<int64_t> boundsOf(const Tiling &tiling) {
    SmallVector<int64_t> bounds;
    Axes all = tiling.manual;
    for (const Axes &digits : tiling.dims)
      llvm::append_range(all, digits);
    for (const SubAxis &digit : all)
      bounds.append({digit.stride, digit.span()});
    return bounds;
  }

  /// Where two tilings need different meshes, as for 2 x 3 and 3 x 2, the first counts.
  LogicalResult chooseMesh() {
    std::vector<Tiling> all;
    for (const auto &[_, some] : tilings)
      llvm::append_range(all, some);
    int64_t devices = getForeignNumber(module, "mhlo.num_partitions").value_or(1);
    for (const Tiling &tiling : all) {
      if (tiling.deviceCount > 0 && devices != 1 && tiling.deviceCount != devices)
        return emitError(module.getLoc())
               << "a sharding is for " << tiling.deviceCount << " devices, not " << devices;
      devices = tiling.deviceCount > 0 ? tiling.deviceCount : devices;
    }
    isAlone = devices == 1;
    if (isAlone || !module.getOps<MeshOp>().empty())
      return success();
    bounds = {1, devices};
    for (const Tiling &tiling : all) {
      std::set<int64_t> more = bounds;
      for (int64_t bound : boundsOf(tiling))
        more.insert(bound);
      if (llvm::all_of(llvm::zip(more, llvm::drop_begin(more)),
                       [](auto pair) { return std::get<1>(pair) % std::get<0>(pair) == 0; }))
        bounds = more;
    }
    for (auto [stride, span] : llvm::zip(bounds, llvm::drop_begin(bounds))) {
      grid.sizes.insert(grid.sizes.begin(), span / stride);
      grid.names.push_back("axis" + std::to_string(grid.names.size()));
    }
    mesh = OpBuilder(module.getContext()).create<MeshOp>(module.getLoc(), "mesh", grid);
    SymbolTable(module).insert(mesh, module.getBody()->begin());
    return mesh.verifyInvariants();
  }

  bool fitsMesh(const Tiling &tiling) const {
    return mesh && tiling.kind != Tiling::Kind::Irregular &&
           llvm::all_of(boundsOf(tiling), [&](int64_t bound) { return bounds.contains(bound); });
  }

  Axes toAxes(const Axes &digits) const {
    Axes axes;
    for (const SubAxis &digit : digits)
      llvm::append_range(axes, axesWhere(grid, [&](const SubAxis &axis) {
                           return axis.stride >= digit.stride && axis.span() <= digit.span();
                         }));
    return axes;
  }

  /// Null if it asks for nothing, or cannot be had. The axes that cut no dimension are left open if
  /// they are among `open`.
  ShardingAttr convert(const Tiling &tiling, Type type, Location loc, const Axes &open = {}) {
    if (isAlone || tiling.kind == Tiling::Kind::Unknown || tiling.kind == Tiling::Kind::Manual)
      return nullptr;
    if (!fitsMesh(tiling)) {
      if (tiling.kind != Tiling::Kind::Replicated)
        emitWarning(loc,
                    "this mhlo.sharding fits no mesh that the others have, so it is left open");
      return nullptr;
    }
    auto tensor = dyn_cast<RankedTensorType>(type);
    if (tiling.kind == Tiling::Kind::Tiled &&
        (!tensor || tensor.getRank() != std::ssize(tiling.dims)))
      status = emitError(loc) << "an mhlo.sharding needs a tensor with " << tiling.dims.size()
                              << " dimensions";
    if (!tensor || failed(status))
      return nullptr;
    Sharding sharding;
    for (auto [dim, digits] : llvm::enumerate(tiling.dims))
      cutInOrder(sharding, static_cast<int>(dim), toAxes(digits));
    for (const SubAxis &axis : open)
      if (!sharding.uses(axis))
        sharding.add({axis, Placement::Kind::Open});
    return fitSharding(mesh, sharding, tensor, loc);
  }

  /// What the attribute of `op` says of its first result.
  Tiling tilingOf(Operation *op) const {
    const auto *found = tilings.find(op->getDiscardableAttr(kHloShardingAttr));
    return found == tilings.end() ? Tiling() : found->second.front();
  }

  static bool isStep(Operation *op, StringRef target) {
    return op && getCallTarget(op) == target && op->getNumOperands() == 1 &&
           op->getNumResults() == 1;
  }

  static Operation *findOnlyStep(Value value, StringRef target) {
    return value.hasOneUse() && isStep(*value.user_begin(), target) ? *value.user_begin() : nullptr;
  }

  /// A `shard_map` is a call between conversions to and from pieces:
  ///
  ///   Sharding, SPMDFullToShardShape, the call, Sharding, SPMDShardToFullShape
  void importShardMap(func::CallOp call) {
    SmallVector<Operation *> entries;
    SmallVector<Operation *> exits;
    for (Value operand : call.getOperands()) {
      Operation *entry = entries.emplace_back(operand.getDefiningOp());
      if (!isStep(entry, "SPMDFullToShardShape") ||
          !isStep(entry->getOperand(0).getDefiningOp(), "Sharding"))
        return;
    }
    for (Value result : call.getResults()) {
      Operation *marked = findOnlyStep(result, "Sharding");
      if (!marked ||
          !exits.emplace_back(findOnlyStep(marked->getResult(0), "SPMDShardToFullShape")))
        return;
    }
    if (exits.empty())
      return;
    const Tiling pieces = tilingOf(exits[0]->getOperand(0).getDefiningOp());
    const Axes manual = toAxes(pieces.manual);
    const Axes automatic = axesWhere(grid, [&](const SubAxis &axis) {
      return pieces.kind != Tiling::Kind::Manual && !llvm::is_contained(manual, axis);
    });
    auto edgeOf = [&](Operation *whole) -> Attribute {
      return convert(tilingOf(whole), whole->getResult(0).getType(), whole->getLoc(), automatic);
    };
    SmallVector<Value> inputs =
        llvm::map_to_vector(entries, [](Operation *entry) { return entry->getOperand(0); });
    auto from =
        llvm::map_to_vector(inputs, [&](Value input) { return edgeOf(input.getDefiningOp()); });
    auto to = llvm::map_to_vector(exits, edgeOf);
    if (fitsMesh(pieces) && !llvm::is_contained(from, nullptr) && !llvm::is_contained(to, nullptr))
      enclose(call, inputs, exits, rewriter.getArrayAttr(from), rewriter.getArrayAttr(to));
  }

  void enclose(func::CallOp call, ValueRange inputs, ArrayRef<Operation *> exits, ArrayAttr from,
               ArrayAttr to) {
    Location loc = call.getLoc();
    rewriter.setInsertionPoint(call);
    auto types =
        llvm::map_to_vector(exits, [](Operation *exit) { return exit->getResult(0).getType(); });
    auto region = rewriter.create<PerRankOp>(loc, types, inputs, from, to);
    for (auto [exit, result] : llvm::zip(exits, region->getResults())) {
      Operation *marked = exit->getOperand(0).getDefiningOp();
      rewriter.replaceOp(exit, result);
      rewriter.eraseOp(marked);
    }
    Block *body = rewriter.createBlock(&region.getBodyRegion(), {}, call.getOperandTypes(),
                                       SmallVector<Location>(inputs.size(), loc));
    call->moveBefore(body, body->end());
    for (auto [use, piece] : llvm::zip(call->getOpOperands(), body->getArguments())) {
      Operation *entry = use.get().getDefiningOp();
      use.set(piece);
      if (entry->use_empty())
        rewriter.eraseOp(entry);
    }
    rewriter.create<PerRankYieldOp>(loc, call.getResults());
  }

  DictionaryAttr importBoundary(DictionaryAttr given, Type type, Location loc) {
    NamedAttrList attrs(given);
    if (Attribute text = attrs.erase(kHloShardingAttr); text && !attrs.get(kShardingAttr))
      if (ShardingAttr sharding = convert(tilings[text].front(), type, loc))
        attrs.set(kShardingAttr, sharding);
    return attrs.getDictionary(module.getContext());
  }

  void importSignature(func::FuncOp function) {
    SmallVector<DictionaryAttr> arguments;
    SmallVector<DictionaryAttr> results;
    function.getAllArgAttrs(arguments);
    function.getAllResultAttrs(results);
    for (auto [attrs, type] : llvm::zip(arguments, function.getArgumentTypes()))
      attrs = importBoundary(attrs, type, function.getLoc());
    for (auto [attrs, type] : llvm::zip(results, function.getResultTypes()))
      attrs = importBoundary(attrs, type, function.getLoc());
    function.setAllArgAttrs(arguments);
    function.setAllResultAttrs(results);
  }

  void importOp(Operation *op) {
    if (auto function = dyn_cast<func::FuncOp>(op))
      importSignature(function);
    if (Attribute text = op->removeDiscardableAttr(kHloShardingAttr)) {
      auto options = dyn_cast_if_present<StringAttr>(getForeignAttr(op, "backend_config"));
      const bool isOpen = options && options.getValue().starts_with("unspecified_dims");
      const Axes open = axesWhere(grid, [&](const SubAxis &) { return isOpen; });
      rewriter.setInsertionPointAfter(op);
      for (auto [result, tiling] : llvm::zip(op->getResults(), tilings[text])) {
        if (ShardingAttr sharding = convert(tiling, result.getType(), op->getLoc(), open)) {
          auto placed = rewriter.create<RedistributeOp>(op->getLoc(), result, sharding);
          result.replaceAllUsesExcept(placed, placed);
        }
      }
    }
    if (isStep(op, "Sharding") && llvm::equal(op->getOperandTypes(), op->getResultTypes()))
      rewriter.replaceOp(op, op->getOperands());
  }

  ModuleOp module;
  IRRewriter rewriter;
  llvm::MapVector<Attribute, std::vector<Tiling>> tilings;
  /// On one device, no sharding asks for anything.
  bool isAlone = false;
  /// Null if the module has a mesh already.
  MeshOp mesh;
  Mesh grid;
  /// The strides of the mesh's axes, and the number of devices.
  std::set<int64_t> bounds;
  LogicalResult status = success();
};

} // namespace

LogicalResult importGspmd(ModuleOp module) {
  if (auto extras = module->getAttrOfType<DictionaryAttr>("mhlo.frontend_attributes"))
    if (extras.contains("xla.sdy.meshes"))
      emitWarning(module.getLoc(), "the shardings in mhlo.frontend_attributes are not read");
  return GspmdImporter(module).run();
}

} // namespace mlir::strew
