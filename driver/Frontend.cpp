#include "driver/Frontend.h"

#include "driver/Tools.h"
#include "transforms/Annotate.h"
#include "transforms/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/AsmState.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/WithColor.h"

#include <string>
#include <utility>
#include <vector>

namespace mlir::strew {

void printVersion(llvm::raw_ostream &stream) {
  stream << "strew 0.1.0, on LLVM " << LLVM_VERSION_STRING << "\n";
}

void ProgramFlags::parse(int argc, char **argv, const llvm::cl::OptionCategory &own,
                         StringRef overview) {
  registerAsmPrinterCLOptions();
  registerPassManagerCLOptions();
  registerDefaultTimingManagerCLOptions();
  llvm::cl::HideUnrelatedOptions({&category, &own});
  llvm::cl::SetVersionPrinter(printVersion);
  llvm::cl::ParseCommandLineOptions(argc, argv, overview);
}

/// Takes the diagnostics that have no place in a file.
static LogicalResult printUnplaced(Diagnostic &diagnostic) {
  Location loc = diagnostic.getLocation();
  if (loc->findInstanceOf<FileLineColLoc>() ||
      diagnostic.getSeverity() != DiagnosticSeverity::Error)
    return failure();
  llvm::raw_ostream &stream = llvm::WithColor::error();
  if (auto flag = loc->findInstanceOf<NameLoc>())
    stream << flag.getName().getValue() << ": ";
  stream << diagnostic << "\n";
  return success();
}

Frontend::Frontend(const ProgramFlags &flags) : flags(flags), flagHandler(&context, printUnplaced) {
  DialectRegistry registry;
  registerSourceDialects(registry);
  registerConversionDialects(registry);
  context.appendDialectRegistry(registry);
  context.printOpOnDiagnostic(false);
}

LogicalResult Frontend::readTarget() {
  std::string lower = StringRef(flags.target).trim().lower();
  auto [device, chip] = StringRef(lower).split(':');
  if (device == "cuda")
    backendOptions = {Target::Cuda, chip.str(), flags.tf32};
  else if (lower != "cpu")
    return error() << "--target=" << flags.target.getValue() << ": expected cpu, cuda or cuda:CHIP";
  hardwareName = flags.hardware;
  if (hardwareName.empty())
    hardwareName = device == "cpu" ? "cpu" : (chip.starts_with("sm_8") ? "a100" : "h100");
  return success();
}

/// Keeps the names that arguments have in the text, for flags, reports and weight files.
static void nameArguments(ModuleOp module, llvm::SourceMgr &sources) {
  StringRef file = sources.getMemoryBuffer(sources.getMainFileID())->getBufferIdentifier();
  for (func::FuncOp function : module.getOps<func::FuncOp>()) {
    for (BlockArgument argument : function.getArguments()) {
      auto place = dyn_cast<FileLineColLoc>(argument.getLoc());
      if (!place || place.getFilename() != file)
        continue;
      const char *start =
          sources
              .FindLocForLineAndColumn(sources.getMainFileID(), place.getLine(), place.getColumn())
              .getPointer();
      if (!start || *start != '%')
        continue;
      const char *end = ++start;
      while (llvm::isAlnum(*end) || StringRef("_$.-").contains(*end))
        ++end;
      argument.setLoc(
          NameLoc::get(StringAttr::get(module.getContext(), StringRef(start, end - start)), place));
    }
  }
}

OwningOpRef<ModuleOp> Frontend::load() {
  if (failed(readTarget()))
    return nullptr;
  auto file = llvm::MemoryBuffer::getFileOrSTDIN(flags.file);
  if (!file) {
    error() << "cannot read " << flags.file.getValue() << ": " << file.getError().message();
    return nullptr;
  }
  if (StringRef text = (*file)->getBuffer(); text.consume_front("\xEF\xBB\xBF"))
    *file = llvm::MemoryBuffer::getMemBufferCopy(text, (*file)->getBufferIdentifier());
  sources.AddNewSourceBuffer(std::move(*file), SMLoc());
  OwningOpRef<ModuleOp> module = parseSourceFile<ModuleOp>(sources, &context);
  if (!module)
    return nullptr;
  nameArguments(*module, sources);
  auto all = [](const ProgramFlags::List &list) { return std::vector(list.begin(), list.end()); };
  if (failed(annotate(*module,
                      {all(flags.entries), flags.mesh, all(flags.arguments), all(flags.results)})))
    return nullptr;
  return module;
}

LogicalResult Frontend::partition(ModuleOp module) {
  PassManager manager(&context);
  if (failed(applyPassManagerCLOptions(manager)))
    return failure();
  applyDefaultTimingPassManagerCLOptions(manager);
  buildSpmdPipeline(manager, {hardwareName, flags.widenReductions, !flags.noFoldViewMatmul});
  return manager.run(module);
}

} // namespace mlir::strew
