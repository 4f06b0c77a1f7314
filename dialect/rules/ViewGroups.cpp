#include "dialect/rules/ViewGroups.h"

#include "dialect/Likely.h"
#include "dialect/rules/Sizes.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"

#include <cstdint>
#include <optional>
#include <utility>

namespace mlir::strew {

using ::strew::Range;

/// How many dimensions of each side make up the first group of what is left, from the front or
/// back.
static std::optional<std::pair<int64_t, int64_t>> matchEnd(ViewOp op, const ViewGroup &rest,
                                                           bool fromBack) {
  auto dimAt = [&](Range dims, int64_t i) {
    return fromBack ? dims.end() - 1 - i : dims.start + i;
  };
  auto sizeAt = [&](RankedTensorType type, Range dims, int64_t i) {
    return i < dims.size ? type.getDimSize(dimAt(dims, i)) : ShapedType::kDynamic;
  };
  int64_t a = sizeAt(op.getInput().getType(), rest.input, 0);
  int64_t b = sizeAt(op.getType(), rest.result, 0);
  bool mayBothBeOne = op->hasAttr(kLikelyAttr) && rest.input.size == rest.result.size &&
                      ShapedType::isDynamicShape({a, b});
  if ((a == 1) != (b == 1) && !mayBothBeOne)
    return a == 1 ? std::pair(1, 0) : std::pair(0, 1);
  if (rest.input.size == 0 || rest.result.size == 0)
    return std::nullopt;
  if (ShapedType::isDynamic(a) && ShapedType::isDynamic(b) &&
      haveSameSize(op.getInput(), dimAt(rest.input, 0), op.getResult(), dimAt(rest.result, 0)))
    return std::pair(1, 1);
  std::pair<int64_t, int64_t> counts(1, 1);
  while (a > 0 && b > 0 && a != b) {
    int64_t next = a < b ? sizeAt(op.getInput().getType(), rest.input, counts.first++)
                         : sizeAt(op.getType(), rest.result, counts.second++);
    if (next <= 0)
      return std::nullopt;
    (a < b ? a : b) *= next;
  }
  return a > 0 && a == b ? std::optional(counts) : std::nullopt;
}

SmallVector<ViewGroup> getViewGroups(ViewOp op) {
  ViewGroup rest{{0, op.getInput().getType().getRank()}, {0, op.getType().getRank()}};
  SmallVector<ViewGroup> groups;
  while (auto counts = matchEnd(op, rest, /*fromBack=*/false)) {
    auto [inputs, results] = *counts;
    groups.push_back({{rest.input.start, inputs}, {rest.result.start, results}});
    rest = {{rest.input.start + inputs, rest.input.size - inputs},
            {rest.result.start + results, rest.result.size - results}};
  }
  SmallVector<ViewGroup> last;
  while (auto counts = matchEnd(op, rest, /*fromBack=*/true)) {
    auto [inputs, results] = *counts;
    rest.input.size -= inputs;
    rest.result.size -= results;
    last.push_back({{rest.input.end(), inputs}, {rest.result.end(), results}});
  }
  if (rest.input.size > 0 || rest.result.size > 0)
    groups.push_back(rest);
  llvm::append_range(groups, llvm::reverse(last));
  return groups;
}

SmallVector<std::pair<int, int>> getPossiblyKeptDims(ViewOp op) {
  SmallVector<std::pair<int, int>> dims;
  for (const auto &[input, result] : getViewGroups(op)) {
    ArrayRef<int64_t> shape = op.getType().getShape().slice(result.start, result.size);
    if (shape.size() > 1 &&
        succeeded(verifyCompatibleShape(
            shape, op.getInput().getType().getShape().slice(input.start, input.size))))
      for (int64_t step : llvm::seq(input.size))
        dims.emplace_back(input.start + step, result.start + step);
  }
  return dims;
}

} // namespace mlir::strew
