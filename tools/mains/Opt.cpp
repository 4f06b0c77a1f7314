#include "dialect/Limits.h"
#include "driver/Driver.h"
#include "support/OutputPaths.h"
#include "support/Text.h"
#include "tools/mains/Tools.h"
#include "transforms/import/Import.h"

#include "mlir/IR/Diagnostics.h"
#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/WithColor.h"

#include <array>
#include <csignal>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace mlir::strew {

static LogicalResult checkNesting(const llvm::MemoryBuffer &input) {
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBuffer(input.getMemBufferRef()), SMLoc());
  MLIRContext context(MLIRContext::Threading::DISABLED);
  SourceMgrDiagnosticHandler handler(sources, &context);
  return verifyNesting(sources, context);
}

static int fail(const Twine &message) {
  llvm::WithColor::error() << message << "\n";
  return 1;
}

/// The hardware profiles that the passes' options name.
static std::vector<std::string> findProfiles(ArrayRef<char *> words) {
  std::vector<std::string> paths;
  for (StringRef word : words)
    while (!(word = word.split("hardware=").second).empty())
      paths.push_back(word.ltrim("{'\"")
                          .take_until([](char c) { return StringRef(" }'\"").contains(c); })
                          .str());
  return paths;
}

int optMain(int argc, char **argv) {
  DialectRegistry registry;
  registerAllDialects(registry);
  registerAllExtensions(registry);
  registerDialects(registry);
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
  // MLIR's threads would have small stacks.
  llvm::cl::getRegisteredOptions()["mlir-disable-threading"]->addOccurrence(0, "", "true");
  MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();
  if (config.shouldShowDialects() || config.shouldListPasses())
    return asMainReturnCode(MlirOptMain(argc, argv, inputPath, outputPath, registry));

  llvm::InitLLVM init(argc, argv);
  std::signal(SIGXFSZ, SIG_IGN);
  std::vector<std::string> inputs = findProfiles({argv, argv + argc});
  inputs.push_back(inputPath);
  for (const ::strew::FileError &error :
       {::strew::verifyDistinct(inputs, std::array{outputPath}),
        config.shouldEmitBytecode()
            ? ::strew::verifyFormat(outputPath, "MLIR bytecode", {".mlirbc", ".bc"})
            : ::strew::verifyFormat(outputPath, "MLIR text, without --emit-bytecode,",
                                    {".mlir", ".txt"})})
    if (error)
      return fail(*error);
  auto bytes = llvm::MemoryBuffer::getFileOrSTDIN(inputPath);
  if (std::optional<std::string> advice = bytes ? adviseConversion(**bytes) : std::nullopt)
    return fail(*advice);
  ::strew::TextOrError decoded =
      bytes ? ::strew::decodeText(std::move(*bytes)) : llvm::errorCodeToError(bytes.getError());
  if (!decoded)
    return fail("cannot read " + inputPath + ": " + toString(decoded.takeError()));
  std::unique_ptr<llvm::MemoryBuffer> input = std::move(*decoded);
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
  return problem ? fail(*problem) : 0;
}

} // namespace mlir::strew
