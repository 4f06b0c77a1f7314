#include "capi/strew_compiler.h"
#include "conversion/Backend.h"
#include "dialect/Dialect.h"
#include "dialect/Limits.h"
#include "driver/Target.h"
#include "transforms/Annotate.h"
#include "transforms/Passes.h"
#include "transforms/import/Import.h"
#include "transforms/report/Report.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

struct strew_compilation { // NOLINT(readability-identifier-naming): the C API's name.
  std::array<std::string, STREW_REPORT_HTML + 1> products;
  strew_loaded_code code{};
};

namespace mlir::strew {

static std::string textOr(const char *text, const char *otherwise = "") {
  return text && *text ? text : otherwise;
}

static std::vector<std::string> toVector(strew_strings strings) {
  std::vector<std::string> all;
  for (int64_t index = 0; strings.items && index < strings.count; ++index)
    all.push_back(textOr(strings.items[index]));
  return all;
}

namespace {

class Compiler {
public:
  Compiler(const strew_compile_options &options, strew_compilation &result)
      : options(options), result(result), diagnostics(result.products[STREW_DIAGNOSTICS]) {
    DialectRegistry registry;
    registerSourceDialects(registry);
    registerConversionDialects(registry);
    registerImportDialects(registry);
    context.appendDialectRegistry(registry);
    context.printOpOnDiagnostic(false);
  }

  LogicalResult run(StringRef source) {
    std::optional<BackendOptions> backend =
        parseTarget(textOr(options.target, "cpu"), options.allow_tf32 != 0);
    if (!backend)
      return error() << "the target must be cpu, cuda or cuda:CHIP";
    sources.AddNewSourceBuffer(
        llvm::MemoryBuffer::getMemBufferCopy(source, textOr(options.source_name, "<source>")),
        SMLoc());
    if (failed(verifyNesting(sources, context)))
      return failure();
    module = readProgram(sources, context);
    // Arguments are named before shardings can refer to them.
    std::vector<std::string> entries = toVector(options.entries);
    if (!module || failed(annotate(*module, {entries})) || failed(nameArguments()) ||
        failed(annotate(*module, {entries, textOr(options.mesh), toVector(options.arguments),
                                  toVector(options.results)})))
      return failure();
    if (options.emit == STREW_EMIT_SIGNATURE) {
      result.products[STREW_OUTPUT] = describeSignature();
      return success();
    }
    return success(succeeded(shard(*backend)) && succeeded(emit(*backend)));
  }

private:
  InFlightDiagnostic error() { return emitError(UnknownLoc::get(&context)); }

  func::FuncOp firstEntry() {
    std::vector<std::string> entries = toVector(options.entries);
    auto functions = module->getOps<func::FuncOp>();
    return *llvm::find_if(functions, [&](func::FuncOp function) {
      return entries.empty() ? function.isPublic()
                             : function.getName() == StringRef(entries[0]).trim().ltrim('@');
    });
  }

  LogicalResult nameArguments() {
    std::vector<std::string> names = toVector(options.argument_names);
    func::FuncOp entry = firstEntry();
    if (!names.empty() && names.size() != entry.getNumArguments())
      return error() << "there are " << names.size() << " names for the " << entry.getNumArguments()
                     << " arguments of @" << entry.getName();
    for (auto [name, argument] : llvm::zip(names, entry.getArguments()))
      argument.setLoc(NameLoc::get(StringAttr::get(&context, name), argument.getLoc()));
    return success();
  }

  std::string describeSignature() {
    llvm::json::Array names;
    for (BlockArgument argument : firstEntry().getArguments()) {
      auto named = dyn_cast<NameLoc>(argument.getLoc());
      names.push_back(named ? llvm::json::fixUTF8(named.getName())
                            : "arg" + std::to_string(argument.getArgNumber()));
    }
    llvm::json::Array axes;
    if (auto meshes = module->getOps<MeshOp>(); !meshes.empty())
      for (const std::string &name : (*meshes.begin()).getMesh().names)
        axes.push_back(llvm::json::fixUTF8(name));
    return llvm::formatv("{0}", llvm::json::Value(llvm::json::Object{
                                    {"version", 1},
                                    {"axes", std::move(axes)},
                                    {"arguments", std::move(names)},
                                }));
  }

  LogicalResult shard(const BackendOptions &backend) {
    std::string entry = firstEntry().getName().str();
    std::vector<Report> reports;
    PassManager manager(&context);
    buildSpmdPipeline(manager, {.hardware = textOr(options.hardware, defaultHardware(backend)),
                                .widenReductions = options.widen_reductions != 0,
                                .solves = options.auto_shard != 0,
                                .memoryLimit = textOr(options.memory_limit),
                                .reports = &reports,
                                .heldBytes = heldBytesOn(backend.target)});
    if (failed(manager.run(*module)))
      return failure();
    for (const Report &report : reports) {
      if (report.entry != entry)
        continue;
      result.products[STREW_REPORT_JSON] = toJson(report);
      result.products[STREW_REPORT_TABLE] = toTable(report);
      result.products[STREW_REPORT_HTML] = toHtml(report);
    }
    return success();
  }

  LogicalResult emit(const BackendOptions &backend) {
    std::string &output = result.products[STREW_OUTPUT];
    if (options.emit == STREW_EMIT_SPMD) {
      llvm::raw_string_ostream stream(output);
      module->print(stream);
      return success();
    }
    if (options.emit == STREW_EMIT_LIBRARY) {
      FailureOr<std::string> library = compileToArtifact(*module, backend, Artifact::Library);
      output = std::move(library).value_or("");
      return success(!output.empty());
    }
    if (options.emit != STREW_EMIT_CODE)
      return error() << "`emit` is not a strew_emit";
    LoadedLibrary loaded = compileToMemory(*module, backend).value_or(LoadedLibrary{});
    result.code = {loaded.library, loaded.release, loaded.owner};
    return success(loaded.library != nullptr);
  }

  const strew_compile_options &options;
  strew_compilation &result;
  llvm::raw_string_ostream diagnostics;
  llvm::SourceMgr sources;
  MLIRContext context{MLIRContext::Threading::DISABLED};
  SourceMgrDiagnosticHandler handler{sources, &context, diagnostics};
  OwningOpRef<ModuleOp> module;
};

} // namespace
} // namespace mlir::strew

strew_code strew_compile(const char *source, size_t size, const strew_compile_options *options,
                         strew_compilation **compilation) {
  if (!compilation)
    return STREW_INVALID_ARGUMENT;
  *compilation = new strew_compilation;
  if (!source || (options && options->struct_size < sizeof options->struct_size)) {
    (*compilation)->products[STREW_DIAGNOSTICS] =
        "error: strew_compile needs a source, and options with their struct_size\n";
    return STREW_INVALID_ARGUMENT;
  }
  // An older caller's struct is shorter, and the fields that it lacks stay zero.
  strew_compile_options known{};
  if (options)
    std::memcpy(&known, options, std::min(options->struct_size, sizeof known));
  return mlir::succeeded(mlir::strew::Compiler(known, **compilation).run({source, size}))
             ? STREW_OK
             : STREW_INVALID_ARGUMENT;
}

void strew_compilation_destroy(strew_compilation *compilation) {
  if (strew_loaded_code code = strew_compilation_take_code(compilation); code.release)
    code.release(code.owner);
  delete compilation;
}

const char *strew_compilation_get(const strew_compilation *compilation, strew_product product,
                                  size_t *size) {
  auto index = static_cast<size_t>(product);
  bool exists = compilation && index < compilation->products.size();
  if (size)
    *size = exists ? compilation->products[index].size() : 0;
  return exists ? compilation->products[index].c_str() : "";
}

strew_loaded_code strew_compilation_take_code(strew_compilation *compilation) {
  return compilation ? std::exchange(compilation->code, {}) : strew_loaded_code{};
}
