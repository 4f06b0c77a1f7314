#include "conversion/Backend.h"
#include "driver/Tools.h"
#include "transforms/Passes.h"

#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/CommandLine.h"

namespace mlir::strew {

int optMain(int argc, char **argv) {
  DialectRegistry registry;
  registerAllDialects(registry);
  registerAllExtensions(registry);
  registerSourceDialects(registry);
  registerConversionDialects(registry);
  registerAllPasses();
  registerTransformPasses();
  registerConversionPasses();
  llvm::cl::SetVersionPrinter(printVersion);
  return asMainReturnCode(MlirOptMain(
      argc, argv,
      "mlir-opt with the strew dialect, and its passes: those that start with --strew-.\n\n"
      "  strew-opt model.mlir --strew-propagate\n"
      "  strew-opt model.mlir --strew-spmd='mesh=tp=4 arg={1=shard(0)}'\n",
      registry));
}

} // namespace mlir::strew
