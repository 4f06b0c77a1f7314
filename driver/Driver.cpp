#include "driver/Driver.h"

#include "dialect/Dialect.h"
#include "dialect/Limits.h"
#include "dialect/Wording.h"
#include "support/Text.h"
#include "transforms/import/Import.h"

#include "mlir/Transforms/Passes.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/LineIterator.h"
#include "llvm/Support/WithColor.h"

#include <cstddef>
#include <optional>
#include <string>
#include <utility>

namespace mlir::strew {

void registerDialects(DialectRegistry &registry) {
  registerSourceDialects(registry);
  registerConversionDialects(registry);
  registerImportDialects(registry);
}

static std::string conversionAdvice(StringRef name, StringRef what) {
  // A source that is no file has a name such as <stdin>.
  return (name + " is " + what + "; convert it first: python -m strew.convert " +
          (name.starts_with("<") ? "FILE" : name) + " -o model.mlir")
      .str();
}

/// Whether an op is in StableHLO's or Shardy's own syntax. strew reads only their generic form.
static bool hasForeignSyntax(StringRef text) {
  for (StringRef mark : {"= stablehlo.", "= chlo.", "= sdy.", " sdy.mesh @"})
    for (size_t at = text.find(mark); at != StringRef::npos; at = text.find(mark, at + 1)) {
      // On the first line, npos + 1 is 0.
      StringRef before = text.slice(text.rfind('\n', at) + 1, at);
      if (!before.contains("//") && before.count('"') % 2 == 0)
        return true;
    }
  return false;
}

std::optional<std::string> adviseConversion(llvm::MemoryBufferRef file) {
  StringRef bytes = file.getBuffer();
  StringRef name = file.getBufferIdentifier();
  if (bytes.starts_with("PK\3\4")) {
    if (!bytes.contains("archive_format") && !bytes.contains("serialized_exported_program"))
      return std::nullopt;
    return conversionAdvice(name, "a program that PyTorch saved");
  }
  // Bytecode names its producer after the magic number. jax.export puts a header before both.
  size_t magic = bytes.find("ML\xEFR");
  if (magic == StringRef::npos ? hasForeignSyntax(bytes)
                               : bytes.substr(magic, 16).contains("StableHLO"))
    return conversionAdvice(name, "StableHLO");
  return std::nullopt;
}

/// The text of a diagnostic, after the option that it is about, or the framework's name for its op.
static std::string reword(const Diagnostic &diagnostic) {
  std::string text = diagnostic.str();
  if (auto option = dyn_cast<NameLoc>(diagnostic.getLocation());
      option && option.getName().getValue().starts_with("--"))
    return option.getName().str() + ": " + text;
  std::string name = nameOp(diagnostic.getLocation());
  if (StringRef(text).contains(name))
    return text;
  // As in "'linalg.generic' op cannot be compiled".
  if (auto [op, rest] = StringRef(text).split("' op ");
      op.starts_with("'") && !op.contains(' ') && rest.starts_with("can"))
    return name + " " + rest.str();
  return name + ": " + text;
}

/// Nothing, if the file is gone.
static std::string readSourceLine(FileLineColLoc place) {
  if (!place || !llvm::sys::fs::is_regular_file(place.getFilename().getValue()))
    return "";
  auto file = llvm::MemoryBuffer::getFile(place.getFilename().getValue());
  if (!file)
    return "";
  for (llvm::line_iterator line(**file, /*SkipBlanks=*/false); !line.is_at_end(); ++line)
    if (line.line_number() == place.getLine())
      return "    " + line->trim().str() + "\n";
  return "";
}

static void printInSourceWords(const Diagnostic &diagnostic, raw_ostream &stream) {
  const std::string place = describePlace(diagnostic.getLocation());
  switch (diagnostic.getSeverity()) {
  case DiagnosticSeverity::Error:
    llvm::WithColor::error(stream, place);
    break;
  case DiagnosticSeverity::Warning:
    llvm::WithColor::warning(stream, place);
    break;
  case DiagnosticSeverity::Remark:
    llvm::WithColor::remark(stream, place);
    break;
  case DiagnosticSeverity::Note:
    llvm::WithColor::note(stream, place);
    break;
  }
  stream << reword(diagnostic) << "\n";
  if (diagnostic.getSeverity() != DiagnosticSeverity::Note)
    stream << readSourceLine(getSourceWords(diagnostic.getLocation()).place);
  for (const Diagnostic &note : diagnostic.getNotes())
    printInSourceWords(note, stream);
}

Driver::Driver(DriverOptions given, raw_ostream &diagnostics)
    : options(std::move(given)), sourceHandler(sources, &context, diagnostics) {
  context.getDiagEngine().registerHandler([this, &diagnostics](Diagnostic &diagnostic) {
    // MLIR's own handler takes the places in the program's text.
    FileLineColLoc place = getSourceWords(diagnostic.getLocation()).place;
    if (place && sources.getNumBuffers() > 0 &&
        place.getFilename() ==
            sources.getMemoryBuffer(sources.getMainFileID())->getBufferIdentifier())
      return failure();
    printInSourceWords(diagnostic, diagnostics);
    return success();
  });
  DialectRegistry registry;
  registerDialects(registry);
  context.appendDialectRegistry(registry);
  context.printOpOnDiagnostic(false);
}

static StringRef profileOf(StringRef chip) {
  if (chip.starts_with("sm_8"))
    return "a100";
  return chip.starts_with("sm_10") ? "b200" : "h100";
}

LogicalResult Driver::readTarget() {
  std::string lower = StringRef(options.target).trim().lower();
  auto [device, chip] = StringRef(lower).split(':');
  if (device == "cuda")
    backend = {Target::Cuda, chip.str(), options.allowsTf32, options.keepsTemporariesApart};
  else if (lower != "cpu")
    return error() << "--target=" << options.target << ": expected cpu, cuda or cuda:CHIP";
  if (options.spmd.hardware.empty())
    options.spmd.hardware = device == "cpu" ? "cpu" : profileOf(chip);
  return success();
}

LogicalResult Driver::run(PassManager &manager, ModuleOp program) const {
  options.instrument(manager);
  return manager.run(program);
}

LogicalResult Driver::load(std::unique_ptr<llvm::MemoryBuffer> file) {
  if (file->getBuffer().starts_with("\177ELF"))
    return error() << file->getBufferIdentifier()
                   << " is compiled already; this needs the program's MLIR";
  if (std::optional<std::string> advice = adviseConversion(*file))
    return error() << *advice;
  std::string name = file->getBufferIdentifier().str();
  ::strew::TextOrError text = ::strew::decodeText(std::move(file));
  if (!text)
    return error() << "cannot read " << name << ": " << toString(text.takeError());
  sources.AddNewSourceBuffer(std::move(*text), SMLoc());
  if (failed(readTarget()) || failed(verifyNesting(sources, context)))
    return failure();
  module = parseProgram(sources, context);
  importing.addPass(createImportPass());
  // Both passes verify what they make.
  importing.enableVerifier(false);
  if (!module || failed(run(importing, *module))) {
    // The generic form and plain bytecode are told from what jaxlib has lowered only by failing.
    // A front end, which names the arguments, has converted its program already.
    if (options.argumentNames.empty() && source().contains("stablehlo") &&
        !source().contains("linalg"))
      error() << conversionAdvice(name, "StableHLO");
    return failure();
  }
  if (failed(nameArguments()))
    return failure();
  auto list = [](ArrayRef<std::string> all) { return SmallVector<std::string>(all); };
  const auto &[entries, mesh, arguments, results] = options.annotations;
  annotating.addPass(createAnnotatePass({list(entries), mesh, list(arguments), list(results)}));
  annotating.enableVerifier(false);
  return run(annotating, *module);
}

LogicalResult Driver::nameArguments() {
  ArrayRef<std::string> names = options.argumentNames;
  if (names.empty())
    return success();
  if (failed(annotate(*module, {options.annotations.entries})))
    return failure();
  func::FuncOp entry = firstEntry();
  if (names.size() != entry.getNumArguments())
    return error() << "there are " << names.size() << " names for the " << entry.getNumArguments()
                   << " arguments of @" << entry.getName();
  for (auto [name, argument] : llvm::zip(names, entry.getArguments()))
    argument.setLoc(NameLoc::get(StringAttr::get(&context, name), argument.getLoc()));
  return success();
}

func::FuncOp Driver::firstEntry() {
  ArrayRef<std::string> entries = options.annotations.entries;
  return *llvm::find_if(module->getOps<func::FuncOp>(), [&](func::FuncOp function) {
    return entries.empty() ? function.isPublic() && !function.isExternal()
                           : function.getName() == StringRef(entries[0]).trim().ltrim('@');
  });
}

LogicalResult Driver::shard() {
  StringRef entry = firstEntry().getName();
  std::vector<Report> reports;
  PassManager normalizing(&context), sharding(&context);
  addNormalizingPasses(normalizing, options.spmd);
  // Verifying takes longer than most passes do. The back end does it, or whoever reads the text.
  normalizing.enableVerifier(false);
  sharding.enableVerifier(false);
  addShardingPasses(sharding, options.spmd, backend.target, options.reports ? &reports : nullptr);
  if (failed(run(normalizing, *module)) || failed(run(sharding, *module)))
    return failure();
  for (Report &made : reports)
    if (made.entry == entry)
      firstReport = std::move(made);
  return success();
}

FailureOr<std::string> Driver::emit(std::optional<Artifact> artifact) {
  if (artifact)
    return compileToArtifact(*module, backend, *artifact);
  std::string text;
  llvm::raw_string_ostream stream(text);
  // A saved plan keeps a framework's names, for the messages of later compilations.
  auto findNamed = [](Operation *op) {
    return WalkResult(success(isa<MeshOp>(op) || nameOp(op->getLoc()).empty()));
  };
  bool keepsLocations = !options.spmd.partitions && module->walk(findNamed).wasInterrupted();
  OpPrintingFlags flags;
  if (keepsLocations)
    flags.enableDebugInfo();
  module->print(stream, flags.assumeVerified());
  return text + (StringRef(text).ends_with("\n") ? "" : "\n");
}

LogicalResult Driver::keepUnsharded() {
  if (func::FuncOp entry = firstEntry(); entry->hasAttr(kPartitionedAttr))
    return entry.emitError("--check needs the program on whole tensors, not the local one");
  unsharded = module->clone();
  eraseShardings(*unsharded);
  return success();
}

FailureOr<LoadedLibrary> Driver::compileUnsharded(bool isPerturbed) {
  OwningOpRef<ModuleOp> whole = unsharded->clone();
  // Its warnings would repeat the sharded program's.
  ScopedDiagnosticHandler quiet(&context, [](Diagnostic &diagnostic) {
    return success(diagnostic.getSeverity() != DiagnosticSeverity::Error);
  });
  PassManager manager(&context);
  if (isPerturbed) {
    manager.addPass(createNormalizePass());
    manager.addPass(createCSEPass());
    manager.addPass(createPerturbPass({backend.allowsTf32}));
  }
  buildSpmdPipeline(manager, {.replicates = true});
  if (failed(manager.run(*whole)))
    return failure();
  return compileToMemory(*whole, {});
}

} // namespace mlir::strew
