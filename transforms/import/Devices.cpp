#include "transforms/import/Devices.h"

#include "transforms/import/Foreign.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/STLExtras.h"

#include <cstdint>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

namespace mlir::strew {

using ::strew::Shape;

constexpr StringLiteral kDevicesAttr = "device_ids";

void assignDevices(ModuleOp module, ArrayRef<std::pair<Operation *, DenseI64ArrayAttr>> regions) {
  SymbolTable symbols(module);
  // For each function, itself or a copy under each order that it is called with.
  DenseMap<Operation *, DenseMap<Attribute, func::FuncOp>> versions;
  for (auto pending = llvm::to_vector(regions); !pending.empty();) {
    const auto [root, devices] = pending.pop_back_val();
    root->walk([&](Operation *op) {
      if (op->getName().getDialectNamespace() == "stablehlo")
        op->setDiscardableAttr(kDevicesAttr, devices);
      auto call = dyn_cast<func::CallOp>(op);
      auto callee = call ? symbols.lookup<func::FuncOp>(call.getCallee()) : nullptr;
      if (!callee || callee.isExternal())
        return;
      func::FuncOp version = versions[callee].lookup(devices);
      if (!version) {
        version = callee;
        if (!versions[callee].empty()) {
          version = callee.clone();
          version.setPrivate();
          symbols.insert(version);
        }
        versions[callee][devices] = version;
        versions[version][devices] = version;
        pending.emplace_back(version, devices);
      }
      call.setCallee(version.getName());
    });
  }
}

ArrayRef<int64_t> getDevices(Operation *op) {
  auto devices = op->getAttrOfType<DenseI64ArrayAttr>(kDevicesAttr);
  return devices ? devices.asArrayRef() : ArrayRef<int64_t>();
}

RankTable readRanks(Operation *op, StringRef name, const Mesh &mesh) {
  auto table = dyn_cast_if_present<DenseIntElementsAttr>(getForeignAttr(op, name));
  if (!table || table.getType().getRank() != 2 || !table.getElementType().isInteger(64) ||
      table.size() > 2 * mesh.rankCount())
    return {};
  DenseMap<int64_t, int64_t> ranks;
  for (auto [rank, device] : llvm::enumerate(getDevices(op)))
    ranks[device] = static_cast<int64_t>(rank);
  RankTable rows;
  for (auto [index, device] : llvm::enumerate(table.getValues<APInt>())) {
    if (device.uge(mesh.rankCount()))
      return {};
    if (index % table.getType().getDimSize(1) == 0)
      rows.emplace_back();
    rows.back().push_back(ranks.lookup_or(device.getSExtValue(), device.getSExtValue()));
  }
  return rows;
}

int64_t positionOf(int64_t rank, const Axes &axes) {
  int64_t position = 0;
  for (const SubAxis &axis : axes)
    position = position * axis.size + axis.coordinate(rank);
  return position;
}

Axes axesWhere(const Mesh &mesh, function_ref<bool(const SubAxis &)> holds) {
  Axes axes;
  for (int index : llvm::seq(mesh.axisCount()))
    if (holds(mesh.axis(index)))
      axes.push_back(mesh.axis(index));
  return axes;
}

Axes varyingAxes(const Mesh &mesh, const RankTable &rows) {
  return axesWhere(mesh, [&](const SubAxis &axis) {
    return llvm::any_of(rows, [&](const Shape &row) {
      return llvm::any_of(
          row, [&](int64_t rank) { return axis.coordinate(rank) != axis.coordinate(row[0]); });
    });
  });
}

/// The sub-axes, major first, over which each of `groups` counts, if there are any.
static std::optional<Axes> findAxes(const Mesh &mesh, const RankTable &groups) {
  const Shape &first = groups[0];
  Axes axes;
  for (int64_t step = 1; step < std::ssize(first); step *= axes.front().size) {
    SubAxis digit{0, first[step] - first[0], 1};
    while (digit.axis + 1 < mesh.axisCount() && mesh.axis(digit.axis).stride > digit.stride)
      ++digit.axis;
    SubAxis whole = mesh.axis(digit.axis);
    while (digit.span() < whole.span() && digit.size * step < std::ssize(first) &&
           first[digit.size * step] == first[0] + digit.span())
      ++digit.size;
    if (digit.stride < 1 || digit.size == 1 || digit.stride % whole.stride != 0 ||
        whole.span() % digit.span() != 0)
      return std::nullopt;
    axes.insert(axes.begin(), digit);
  }
  for (const Shape &group : groups) {
    for (auto [position, rank] : llvm::enumerate(group)) {
      int64_t start = rank;
      for (const SubAxis &axis : axes)
        start -= axis.coordinate(rank) * axis.stride;
      if (std::cmp_not_equal(positionOf(rank, axes), position) || start != group[0])
        return std::nullopt;
    }
  }
  return axes;
}

/// The last digits of `axes` that make up groups of `size`.
static Axes lastDigits(const Axes &axes, int64_t size) {
  Axes digits;
  for (SubAxis axis : llvm::reverse(axes)) {
    axis.size = std::gcd(axis.size, size);
    size /= axis.size;
    if (axis.size > 1)
      digits.insert(digits.begin(), axis);
  }
  return digits;
}

std::optional<AlignedGroups> alignGroups(const Mesh &mesh, RankTable groups) {
  Shape members;
  for (const Shape &group : groups)
    llvm::append_range(members, group);
  llvm::sort(members);
  if (!llvm::equal(members, llvm::seq(mesh.rankCount())))
    return std::nullopt;
  if (std::optional<Axes> axes = findAxes(mesh, groups))
    return AlignedGroups{*axes, {}};

  // Each group takes the first free place among the ranks that it can trade with.
  llvm::sort(groups);
  const Axes varying = varyingAxes(mesh, groups);
  AlignedGroups aligned{lastDigits(varying, std::ssize(groups[0])), {}};
  std::vector<bool> isTaken(mesh.rankCount());
  for (const Shape &group : groups) {
    const Shape peers = groupOf(varying, group[0]);
    const int64_t first = *llvm::find_if(peers, [&](int64_t rank) { return !isTaken[rank]; });
    for (auto [rank, standIn] : llvm::zip_equal(group, groupOf(aligned.axes, first))) {
      aligned.standIns.push_back({rank, standIn});
      isTaken[standIn] = true;
    }
  }
  return aligned;
}

} // namespace mlir::strew
