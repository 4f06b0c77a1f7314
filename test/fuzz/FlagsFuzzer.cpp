// An input is flags, separated by `;`. A letter before each says which it is, and `h` stands for
// the contents of a hardware profile.

#include "dialect/Dialect.h"
#include "test/fuzz/Compiler.h"
#include "transforms/Annotate.h"

#include "llvm/ADT/StringExtras.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <string>

using namespace mlir;
using namespace mlir::strew;

constexpr StringLiteral kProgram = R"(
    strew.mesh @mesh [dp = 2, tp = 2]
    func.func @main(%x: tensor<8x12xf32> loc("x"), %w: tensor<12x6xf32> loc("w"), %n: index)
        -> tensor<8x6xf32> {
      %y = strew.matmul %x, %w : (tensor<8x12xf32>, tensor<12x6xf32>) -> tensor<8x6xf32>
      return %y : tensor<8x6xf32>
    }
    func.func @other() { return })";

static std::string pathOfFileWith(StringRef contents) {
  static const int file = memfd_create("profile", MFD_CLOEXEC);
  fuzz::require(ftruncate(file, 0) == 0 &&
                    pwrite(file, contents.data(), contents.size(), 0) == std::ssize(contents),
                "the profile is written");
  return "/proc/self/fd/" + std::to_string(file);
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  Annotations annotations;
  SpmdOptions options;
  for (StringRef flag : llvm::split(StringRef(data, size), ';')) {
    if (flag.consume_front("a"))
      annotations.arguments.push_back(flag.str());
    else if (flag.consume_front("r"))
      annotations.results.push_back(flag.str());
    else if (flag.consume_front("e"))
      annotations.entries.push_back(flag.str());
    else if (flag.consume_front("m"))
      annotations.mesh = flag;
    else if (flag.consume_front("l"))
      options.memoryLimit = flag;
    else if (flag.consume_front("h"))
      options.hardware = pathOfFileWith(flag);
  }

  fuzz::Trial trial;
  OwningOpRef<ModuleOp> module = trial.parse(kProgram);
  if (!trial.accepts(succeeded(annotate(*module, annotations))))
    return 0;
  // Larger meshes only take longer to plan.
  constexpr int64_t kMostRanks = 64;
  Mesh mesh = (*module->getOps<MeshOp>().begin()).getMesh();
  if (mesh.rankCount() <= kMostRanks && mesh.axisCount() <= 3)
    trial.shard(*module, options);
  return 0;
}
