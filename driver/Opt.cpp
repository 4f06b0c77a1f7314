#include "conversion/Backend.h"
#include "conversion/import/Import.h"
#include "driver/Tools.h"
#include "transforms/Passes.h"

#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/ToolOutputFile.h"

#include <memory>
#include <string>
#include <utility>

namespace mlir::strew {

int optMain(int argc, char **argv) {
  DialectRegistry registry;
  registerAllDialects(registry);
  registerAllExtensions(registry);
  registerSourceDialects(registry);
  registerConversionDialects(registry);
  registerImportDialects(registry);
  registerAllPasses();
  registerTransformPasses();
  registerConversionPasses();
  llvm::cl::SetVersionPrinter(printVersion);
  auto [inputPath, outputPath] = registerAndParseCLIOptions(
      argc, argv,
      "mlir-opt with the strew dialect, and its passes: those that start with --strew-.\n\n"
      "  strew-opt model.mlir --strew-propagate\n"
      "  strew-opt model.mlir --strew-spmd='mesh=tp=4 arg={1=shard(0)}'\n",
      registry);
  MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();
  if (config.shouldShowDialects() || config.shouldListPasses())
    return asMainReturnCode(MlirOptMain(argc, argv, inputPath, outputPath, registry));

  llvm::InitLLVM init(argc, argv);
  std::string error;
  std::unique_ptr<llvm::MemoryBuffer> input = openInputFile(inputPath, &error);
  std::unique_ptr<llvm::ToolOutputFile> output =
      input ? openOutputFile(outputPath, &error) : nullptr;
  if (!output) {
    llvm::errs() << error << "\n";
    return 1;
  }
  importFirst(config, input->getBuffer());
  if (failed(MlirOptMain(output->os(), std::move(input), registry, config)))
    return 1;
  output->keep();
  return 0;
}

} // namespace mlir::strew
