#include "conversion/Backend.h"
#include "driver/Frontend.h"
#include "driver/Tools.h"
#include "support/OutputFile.h"
#include "transforms/plan/Hardware.h"
#include "transforms/report/Report.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/Support/InitLLVM.h"

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace mlir::strew {

namespace cl = llvm::cl;

constexpr StringLiteral kOverview =
    "Shards a program and compiles it ahead of time.\n\n"
    "  strew-compile model.mlir -o model.so\n"
    "  strew-compile model.mlir --emit=spmd\n"
    "  strew-compile model.mlir --mesh=tp=4 --arg='1=shard(0)' --report=-\n";

namespace {

enum class Emit : uint8_t { Library, Spmd, Gpu, Llvm, Ptx };

struct CompileFlags : ProgramFlags {
  cl::OptionCategory outputs{"Output options"};
  Flag<std::string> output{"o", Named("file"),
                           Help("Where to write; text goes to standard output by default"),
                           cl::cat(outputs)};
  Flag<Emit> emit{
      "emit", Help("What to write"), cl::init(Emit::Library), cl::cat(outputs),
      cl::values(
          clEnumValN(Emit::Library, "lib", "A shared library that needs no LLVM (the default)"),
          clEnumValN(Emit::Spmd, "spmd", "The local program, with its collectives"),
          clEnumValN(Emit::Gpu, "gpu", "The GPU dialect, for --target=cuda"),
          clEnumValN(Emit::Llvm, "llvm", "LLVM IR"),
          clEnumValN(Emit::Ptx, "ptx", "The kernels' PTX, for --target=cuda"))};
  List reports{"report", Named("file"), Help("Writes the plan to a .json file; - prints a table"),
               cl::cat(outputs)};
};

/// A path, or `-`, and its contents.
using Outputs = std::vector<std::pair<std::string, std::string>>;

} // namespace

static LogicalResult verifyFlags(const CompileFlags &flags, Frontend &frontend) {
  for (StringRef report : flags.reports)
    if (report != "-" && !report.ends_with_insensitive(".json"))
      return frontend.error() << "--report=" << report
                              << ": expected a .json file, or - for a table";
  if (flags.output.empty() && flags.emit == Emit::Library && flags.reports.empty())
    return frontend.error()
           << "a library needs a file: give -o, or ask for --emit=spmd or --report=-";
  return success();
}

static LogicalResult addReports(const CompileFlags &flags, Frontend &frontend, ModuleOp module,
                                Outputs &outputs) {
  if (flags.reports.empty())
    return success();
  llvm::Expected<Hardware> hardware = Hardware::load(frontend.hardware());
  if (!hardware)
    return frontend.error() << toString(hardware.takeError());
  auto functions = module.getOps<func::FuncOp>();
  func::FuncOp entry = *llvm::find_if(functions, [&](func::FuncOp function) {
    return function.isPublic() &&
           (flags.entries.empty() ||
            function.getName() == StringRef(flags.entries.front()).trim().ltrim('@'));
  });
  Report report = makeReport(entry, *hardware);
  for (const std::string &path : flags.reports)
    outputs.emplace_back(path, path == "-" ? toTable(report) : toJson(report));
  return success();
}

static FailureOr<std::string> emit(Emit kind, const BackendOptions &backend, ModuleOp module) {
  switch (kind) {
  case Emit::Library:
    return compileToArtifact(module, backend, Artifact::Library);
  case Emit::Gpu:
    return compileToArtifact(module, backend, Artifact::GpuDialect);
  case Emit::Llvm:
    return compileToArtifact(module, backend, Artifact::Llvm);
  case Emit::Ptx:
    return compileToArtifact(module, backend, Artifact::Ptx);
  case Emit::Spmd:
    break;
  }
  std::string text;
  llvm::raw_string_ostream stream(text);
  module->print(stream, OpPrintingFlags().assumeVerified());
  return text + (StringRef(text).ends_with("\n") ? "" : "\n");
}

/// Replaces no file unless it can write all of them.
static ::strew::FileError writeAll(const Outputs &outputs) {
  std::deque<::strew::OutputFile> files;
  std::vector<::strew::OutputFile *> all;
  for (const auto &[path, contents] : outputs) {
    if (path == "-")
      continue;
    all.push_back(&files.emplace_back());
    if (::strew::FileError error = files.back().open(path))
      return error;
    if (::strew::FileError error = files.back().write(0, contents))
      return error;
  }
  if (::strew::FileError error = ::strew::OutputFile::commit(all))
    return error;
  for (const auto &[path, contents] : outputs)
    if (path == "-")
      llvm::outs() << contents;
  return std::nullopt;
}

static LogicalResult compile(const CompileFlags &flags) {
  Frontend frontend(flags);
  if (failed(verifyFlags(flags, frontend)))
    return failure();
  OwningOpRef<ModuleOp> module = frontend.load();
  Outputs outputs;
  if (!module || failed(frontend.partition(*module)) ||
      failed(addReports(flags, frontend, *module, outputs)))
    return failure();
  if (!flags.output.empty() || flags.emit != Emit::Library) {
    FailureOr<std::string> contents = emit(flags.emit, frontend.backend(), *module);
    if (failed(contents))
      return failure();
    outputs.emplace(outputs.begin(), flags.output.empty() ? "-" : flags.output.getValue(),
                    std::move(contents).value());
  }
  if (::strew::FileError error = writeAll(outputs))
    return frontend.error() << *error;
  return success();
}

int compileMain(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  CompileFlags flags;
  flags.parse(argc, argv, flags.outputs, kOverview);
  return succeeded(compile(flags)) ? 0 : 1;
}

} // namespace mlir::strew
