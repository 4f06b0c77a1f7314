#include "dialect/Limits.h"
#include "driver/Driver.h"
#include "support/OutputFile.h"
#include "tools/mains/Tools.h"
#include "transforms/import/Import.h"

#include "mlir/IR/Diagnostics.h"
#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/WithColor.h"

#include <array>
#include <csignal>
#include <memory>
#include <string>
#include <utility>

namespace mlir::strew {

static LogicalResult checkNesting(const llvm::MemoryBuffer &input) {
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBuffer(input.getMemBufferRef()), SMLoc());
  MLIRContext context(MLIRContext::Threading::DISABLED);
  SourceMgrDiagnosticHandler handler(sources, &context);
  return verifyNesting(sources, context);
}

int optMain(int argc, char **argv) {
  DialectRegistry registry;
  registerAllDialects(registry);
  registerAllExtensions(registry);
  registerDialects(registry);
  registerAllPasses();
  registerPass(createImportPass);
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
  std::signal(SIGXFSZ, SIG_IGN);
  std::string error;
  std::unique_ptr<llvm::MemoryBuffer> input = openInputFile(inputPath, &error);
  if (!input) {
    llvm::errs() << error << "\n";
    return 1;
  }
  input = withoutByteOrderMark(std::move(input));
  if (failed(checkNesting(*input)))
    return 1;
  importFirst(config, input->getBuffer());
  if (outputPath == "-")
    return asMainReturnCode(MlirOptMain(llvm::outs(), std::move(input), registry, config));

  ::strew::OutputFile file;
  std::string text;
  llvm::raw_string_ostream stream(text);
  ::strew::FileError problem = file.open(outputPath);
  if (!problem && failed(MlirOptMain(stream, std::move(input), registry, config)))
    return 1;
  if (!problem)
    problem = file.write(0, text);
  if (!problem)
    problem = ::strew::OutputFile::commit(std::array{&file});
  if (problem)
    llvm::WithColor::error() << *problem << "\n";
  return problem ? 1 : 0;
}

} // namespace mlir::strew
