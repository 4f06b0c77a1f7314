#include "tools/mains/Flags.h"

#include "dialect/Limits.h"
#include "driver/Target.h"
#include "tools/mains/Tools.h"
#include "transforms/Annotate.h"
#include "transforms/Passes.h"
#include "transforms/import/Import.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/AsmState.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/WithColor.h"

#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace mlir::strew {

constexpr StringLiteral kByteOrderMark = "\xEF\xBB\xBF";

void printVersion(llvm::raw_ostream &stream) {
  stream << "strew 0.1.0, on LLVM " << LLVM_VERSION_STRING << "\n";
}

/// Without the line end that a CRLF script leaves, or a byte-order mark and spaces around a value.
static std::string tidied(StringRef word) {
  word = word.rtrim("\r\n");
  auto [name, value] = word.split('=');
  if (!word.starts_with("--") || value.empty())
    return word.str();
  value.consume_front(kByteOrderMark);
  return (name + "=" + value.trim()).str();
}

void ProgramFlags::parse(int argc, char **argv, const llvm::cl::OptionCategory &own,
                         StringRef overview) {
  registerAsmPrinterCLOptions();
  registerPassManagerCLOptions();
  registerDefaultTimingManagerCLOptions();
  llvm::cl::HideUnrelatedOptions({&category, &own});
  llvm::cl::SetVersionPrinter(printVersion);
  std::vector<std::string> words;
  for (const char *word : ArrayRef(argv, argc))
    words.push_back(tidied(word));
  auto pointers = llvm::map_to_vector(words, [](const std::string &word) { return word.c_str(); });
  llvm::cl::ParseCommandLineOptions(argc, pointers.data(), overview);
}

std::unique_ptr<llvm::MemoryBuffer> withoutByteOrderMark(std::unique_ptr<llvm::MemoryBuffer> file) {
  if (StringRef text = file->getBuffer(); text.consume_front(kByteOrderMark))
    return llvm::MemoryBuffer::getMemBufferCopy(text, file->getBufferIdentifier());
  return file;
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
  registerImportDialects(registry);
  context.appendDialectRegistry(registry);
  context.printOpOnDiagnostic(false);
}

LogicalResult Frontend::readTarget() {
  std::optional<BackendOptions> parsed = parseTarget(flags.target, flags.tf32);
  if (!parsed)
    return error() << "--target=" << flags.target.getValue() << ": expected cpu, cuda or cuda:CHIP";
  backendOptions = *parsed;
  hardwareName = flags.hardware.empty() ? defaultHardware(*parsed) : flags.hardware.getValue();
  return success();
}

OwningOpRef<ModuleOp> Frontend::load() {
  if (failed(readTarget()))
    return nullptr;
  auto file = llvm::MemoryBuffer::getFileOrSTDIN(flags.file);
  if (!file) {
    error() << "cannot read " << flags.file.getValue() << ": " << file.getError().message();
    return nullptr;
  }
  if ((*file)->getBuffer().starts_with("\177ELF")) {
    error() << flags.file.getValue() << " is compiled already; this needs the program's MLIR";
    return nullptr;
  }
  sources.AddNewSourceBuffer(withoutByteOrderMark(std::move(*file)), SMLoc());
  if (failed(verifyNesting(sources, context)))
    return nullptr;
  OwningOpRef<ModuleOp> module = readProgram(sources, context);
  if (!module)
    return nullptr;
  auto all = [](const ProgramFlags::List &list) { return std::vector(list.begin(), list.end()); };
  if (failed(annotate(*module,
                      {all(flags.entries), flags.mesh, all(flags.arguments), all(flags.results)})))
    return nullptr;
  return module;
}

SpmdOptions Frontend::spmd() const {
  return {.hardware = hardwareName,
          .widenReductions = flags.widenReductions,
          .foldViewMatmul = !flags.noFoldViewMatmul,
          .solves = flags.solves,
          .memoryLimit = flags.memoryLimit,
          .noImplicitCollectives = flags.noImplicitCollectives,
          .heldBytes = heldBytesOn(backendOptions.target)};
}

LogicalResult Frontend::shard(ModuleOp module, const SpmdOptions &options) {
  PassManager manager(&context);
  if (failed(applyPassManagerCLOptions(manager)))
    return failure();
  applyDefaultTimingPassManagerCLOptions(manager);
  buildSpmdPipeline(manager, options);
  return manager.run(module);
}

} // namespace mlir::strew
