// An input is the placements of a sharding, on a mesh of 4 x 6.

#include "dialect/Dialect.h"
#include "layout/Ownership.h"
#include "test/fuzz/Compiler.h"

#include "mlir/AsmParser/AsmParser.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

using namespace mlir;
using namespace mlir::strew;
using fuzz::require;

/// Every index has an owner, and the canonical spelling has the same owners.
static void checkOwners(ShardingAttr attr, const Mesh &mesh, ArrayRef<int64_t> shape) {
  Sharding literal = attr.resolveLiterally(mesh, std::ssize(shape));
  Sharding canonical = attr.resolve(mesh, shape);
  for (int dim = 0; dim < std::ssize(shape); ++dim) {
    if (ShapedType::isDynamic(shape[dim]))
      continue;
    std::vector<bool> isOwned(shape[dim]);
    for (int64_t rank = 0; rank < mesh.rankCount(); ++rank) {
      ::strew::Ranges ranges = ownedRanges(literal, dim, shape[dim], rank);
      require(ranges == ownedRanges(canonical, dim, shape[dim], rank), "spellings agree");
      for (::strew::Range range : ranges)
        for (int64_t index = range.start; index < range.end(); ++index)
          isOwned.at(index) = true;
    }
    require(!llvm::is_contained(isOwned, false), "every index has an owner");
  }
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  fuzz::Trial trial;
  auto parse = [&](const std::string &text) {
    return dyn_cast_if_present<ShardingAttr>(parseAttribute(text, trial.context()));
  };
  ShardingAttr attr = parse("#strew.sharding<@mesh, [" + std::string(data, size) + "]>");
  if (!trial.accepts(static_cast<bool>(attr)))
    return 0;
  std::string printed;
  llvm::raw_string_ostream(printed) << attr;
  ShardingAttr again = parse(printed);
  require(again == attr, "a sharding reads back as it was");

  const Mesh mesh{{"x", "y"}, {4, 6}};
  const std::vector<int64_t> shape{48, 7, 0, ShapedType::kDynamic};
  auto error = [&] { return emitError(UnknownLoc::get(trial.context())); };
  if (!trial.accepts(succeeded(attr.verifyFits(mesh, shape, error))))
    return 0;
  checkOwners(attr, mesh, shape);
  OwningOpRef<ModuleOp> module = trial.parse(R"(
      !t = tensor<48x7x0x?xf32>
      strew.mesh @mesh [x = 4, y = 6]
      func.func @main(%a: !t {strew.sharding = )" +
                                             printed + R"(})
          -> (!t {strew.sharding = #strew.sharding<@mesh, [shard(1), shard(0)]>}) {
        return %a : !t
      })");
  require(module && trial.shard(*module), "a sharding that fits can be redistributed");
  return 0;
}
