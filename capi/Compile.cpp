#include "capi/Constants.h"
#include "capi/strew_compiler.h"
#include "dialect/Dialect.h"
#include "driver/Driver.h"
#include "support/LargeStack.h"

#include "mlir/IR/OperationSupport.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <string>
#include <utility>
#include <vector>

struct strew_compilation { // NOLINT(readability-identifier-naming): the C API's name.
  std::array<std::string, STREW_REPORT_TRACE + 1> products;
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

static std::string describeSignature(func::FuncOp entry) {
  llvm::json::Array names;
  for (BlockArgument argument : entry.getArguments()) {
    auto named = dyn_cast<NameLoc>(argument.getLoc());
    names.push_back(named ? llvm::json::fixUTF8(named.getName())
                          : "arg" + std::to_string(argument.getArgNumber()));
  }
  llvm::json::Array axes;
  if (auto meshes = entry->getBlock()->getOps<MeshOp>(); !meshes.empty())
    for (const std::string &name : (*meshes.begin()).getMesh().names)
      axes.push_back(llvm::json::fixUTF8(name));
  return llvm::formatv("{0}", llvm::json::Value(llvm::json::Object{
                                  {"version", 1},
                                  {"axes", std::move(axes)},
                                  {"arguments", std::move(names)},
                              }));
}

static std::string printWithNames(Operation *module) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  module->print(stream, OpPrintingFlags().assumeVerified().enableDebugInfo());
  return text;
}

static LogicalResult compile(StringRef source, const strew_compile_options &options,
                             strew_compilation &result) {
  llvm::raw_string_ostream diagnostics(result.products[STREW_DIAGNOSTICS]);
  Driver driver(
      {.target = textOr(options.target, "cpu"),
       .allowsTf32 = options.allow_tf32 != 0,
       .annotations = {toVector(options.entries), textOr(options.mesh), toVector(options.arguments),
                       toVector(options.results)},
       .argumentNames = toVector(options.argument_names),
       .spmd = {.hardware = textOr(options.hardware),
                .widenReductions = options.widen_reductions != 0,
                .solves = options.auto_shard != 0,
                .memoryLimit = textOr(options.memory_limit),
                .reportedSizes = ArrayRef(
                    options.reported_sizes,
                    options.reported_sizes ? std::max<int64_t>(options.reported_size_count, 0) : 0),
                .schedules = options.no_schedule == 0,
                .recompute = textOr(options.recompute, "auto"),
                .countsBackEnd = options.no_back_end == 0,
                .pipeline = textOr(options.pipeline, ""),
                .microbatches = options.microbatches,
                .order = textOr(options.order, "1f1b"),
                .interleave = options.interleave == 0 ? 1 : options.interleave},
       .reports = true},
      diagnostics);
  if (failed(driver.load(
          llvm::MemoryBuffer::getMemBufferCopy(source, textOr(options.source_name, "<source>")))))
    return failure();
  int64_t constantCount = options.constants ? std::max<int64_t>(options.constant_count, 0) : 0;
  if (failed(fixArguments(driver.firstEntry(), ArrayRef(options.constants, constantCount))))
    return failure();
  std::string &output = result.products[STREW_OUTPUT];
  if (options.emit == STREW_EMIT_SIGNATURE) {
    output = describeSignature(driver.firstEntry());
    return success();
  }
  if (options.emit == STREW_EMIT_IMPORTED) {
    output = printWithNames(driver.firstEntry()->getParentOp());
    return success();
  }
  if (failed(driver.shard()))
    return failure();
  if (const Report *report = driver.report()) {
    result.products[STREW_REPORT_JSON] = toJson(*report);
    result.products[STREW_REPORT_TABLE] = toTable(*report);
    result.products[STREW_REPORT_HTML] = toHtml(*report);
    result.products[STREW_REPORT_TRACE] = toTrace(*report);
  }
  if (options.emit == STREW_EMIT_SPMD || options.emit == STREW_EMIT_LIBRARY) {
    auto artifact =
        options.emit == STREW_EMIT_SPMD ? std::nullopt : std::optional(Artifact::Library);
    output = driver.emit(artifact).value_or("");
    return success(!output.empty());
  }
  if (options.emit != STREW_EMIT_CODE)
    return driver.error() << "`emit` is not a strew_emit";
  LoadedLibrary loaded = driver.emitToMemory().value_or(LoadedLibrary{});
  result.code = {loaded.library, loaded.release, loaded.owner};
  return success(loaded.library != nullptr);
}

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
  strew_code code = STREW_INVALID_ARGUMENT;
  auto compile = [&] {
    if (mlir::succeeded(mlir::strew::compile({source, size}, known, **compilation)))
      code = STREW_OK;
  };
  if (strew::runOnLargeStack(compile))
    return code;
  (*compilation)->products[STREW_DIAGNOSTICS] = "error: there is no room for a stack\n";
  return STREW_OUT_OF_MEMORY;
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
