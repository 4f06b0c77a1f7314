#include "transforms/import/Tilings.h"

#include "transforms/import/Devices.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <cstdint>
#include <optional>
#include <vector>

namespace mlir::strew {

/// Takes numbers with commas between them off `text`, and the brackets around them.
static std::optional<SmallVector<int64_t>> takeNumberList(StringRef &text, StringRef open,
                                                          StringRef close) {
  if (!text.consume_front(open))
    return std::nullopt;
  SmallVector<int64_t> numbers;
  do {
    if (text.consumeInteger(10, numbers.emplace_back()))
      return std::nullopt;
  } while (text.consume_front(","));
  return text.consume_front(close) ? std::optional(numbers) : std::nullopt;
}

/// 0 if there are none, or too many.
static int64_t countDevices(ArrayRef<int64_t> sizes) {
  constexpr int64_t kMostDevices = 1 << 20;
  int64_t count = 1;
  for (int64_t size : sizes) {
    if (size < 1 || size > kMostDevices / count)
      return 0;
    count *= size;
  }
  return count;
}

/// A list, or `<=[2,4]T(1,0)`: the numbers from 0 in that shape, transposed.
static std::optional<SmallVector<int64_t>> takeDeviceOrder(StringRef &text) {
  if (!text.starts_with("<="))
    return takeNumberList(text, "", "");
  std::optional<SmallVector<int64_t>> shape = takeNumberList(text, "<=[", "]");
  if (!shape || countDevices(*shape) == 0)
    return std::nullopt;
  SmallVector<int64_t> strides = computeSuffixProduct(*shape);
  if (text.starts_with("T")) {
    std::optional<SmallVector<int64_t>> order = takeNumberList(text, "T(", ")");
    if (!order || order->size() != shape->size() ||
        !llvm::all_of(llvm::seq(std::ssize(*shape)),
                      [&](int64_t dim) { return llvm::is_contained(*order, dim); }))
      return std::nullopt;
    applyPermutationToVector(*shape, *order);
    applyPermutationToVector(strides, *order);
  }
  const SmallVector<int64_t> places = computeSuffixProduct(*shape);
  return llvm::map_to_vector(llvm::seq(countDevices(*shape)), [&](int64_t tile) {
    return linearize(delinearize(tile, places), strides);
  });
}

/// The digits that take the devices through `count` tiles, which are `step` apart in the list.
static std::optional<Axes> findTileDigits(ArrayRef<int64_t> devices, int64_t count, int64_t step) {
  Axes digits;
  while (count > 1) {
    SubAxis digit{0, devices[step], 2};
    if (digit.stride < 1 || digit.stride >= std::ssize(devices))
      return std::nullopt;
    while (digit.size < count && devices[digit.size * step] == digit.span())
      ++digit.size;
    if (count % digit.size != 0 || std::ssize(devices) % digit.span() != 0)
      return std::nullopt;
    count /= digit.size;
    step *= digit.size;
    digits.insert(digits.begin(), digit);
  }
  return digits;
}

static std::optional<Tiling> parseTiling(StringRef text) {
  if (text.starts_with("replicated"))
    return Tiling{Tiling::Kind::Replicated};
  if (text.starts_with("manual"))
    return Tiling{Tiling::Kind::Manual};
  if (text.starts_with("unknown") || text.starts_with("maximal"))
    return Tiling{};
  std::optional<SmallVector<int64_t>> tiles = takeNumberList(text, "devices=[", "]");
  std::optional<SmallVector<int64_t>> devices = tiles ? takeDeviceOrder(text) : std::nullopt;
  if (!tiles || !devices || countDevices(*tiles) != std::ssize(*devices))
    return std::nullopt;
  // The last tiles may be of no dimension.
  SmallVector<StringRef> extras;
  text = text.ltrim();
  if (text.starts_with("last_tile_dim_replicate"))
    extras.push_back("replicated");
  else if (text.consume_front("last_tile_dims={"))
    text.split('}').first.split(extras, ", ");
  if (extras.size() > tiles->size() || !llvm::all_of(extras, [](StringRef extra) {
        return extra == "replicated" || extra == "manual";
      }))
    return std::nullopt;

  Tiling tiling{Tiling::Kind::Tiled, std::ssize(*devices)};
  Axes all;
  for (auto [count, step] : llvm::zip(*tiles, computeSuffixProduct(*tiles))) {
    std::optional<Axes> digits = findTileDigits(*devices, count, step);
    if (!digits)
      return Tiling{Tiling::Kind::Irregular, tiling.deviceCount};
    llvm::append_range(all, tiling.dims.emplace_back(*digits));
  }
  for (auto [tile, device] : llvm::enumerate(*devices))
    if (positionOf(device, all) != static_cast<int64_t>(tile))
      return Tiling{Tiling::Kind::Irregular, tiling.deviceCount};
  for (StringRef extra : llvm::reverse(extras)) {
    if (extra == "manual")
      tiling.manual = tiling.dims.back();
    tiling.dims.pop_back();
  }
  return tiling;
}

std::optional<std::vector<Tiling>> parseTilings(StringRef text) {
  if (text.empty())
    return std::vector<Tiling>(1);
  // Each sharding starts at a brace, which is the second one deep in a tuple.
  const int level = text.starts_with("{{") ? 2 : 1;
  std::vector<Tiling> tilings;
  int depth = 0;
  for (auto [index, letter] : llvm::enumerate(text)) {
    depth -= letter == '}' ? 1 : 0;
    if (letter != '{' || ++depth != level)
      continue;
    std::optional<Tiling> tiling = parseTiling(text.drop_front(index + 1));
    if (!tiling)
      return std::nullopt;
    tilings.push_back(*tiling);
  }
  return depth == 0 && !tilings.empty() ? std::optional(tilings) : std::nullopt;
}

} // namespace mlir::strew
