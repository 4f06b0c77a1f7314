#include "support/OutputPaths.h"
#include "tools/mains/Flags.h"
#include "tools/mains/Tools.h"

#include "llvm/Support/BuryPointer.h"
#include "llvm/Support/InitLLVM.h"

#include <csignal>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <system_error>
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

enum class Emit : uint8_t { Library, Plan, Spmd, Gpu, Llvm, Ptx };

struct CompileFlags : ProgramFlags {
  cl::OptionCategory outputs{"Output options"};
  Flag<std::string> output{"o", Named("file"),
                           Help("Where to write; text goes to standard output by default"),
                           cl::cat(outputs)};
  Flag<Emit> emit{
      "emit", Help("What to write"), cl::init(Emit::Library), cl::cat(outputs),
      cl::values(
          clEnumValN(Emit::Library, "lib", "A shared library that needs no LLVM (the default)"),
          clEnumValN(Emit::Plan, "plan",
                     "The program on whole tensors, with every choice recorded"),
          clEnumValN(Emit::Spmd, "spmd", "The local program, with its collectives"),
          clEnumValN(Emit::Gpu, "gpu", "The GPU dialect, for --target=cuda"),
          clEnumValN(Emit::Llvm, "llvm", "LLVM IR"),
          clEnumValN(Emit::Ptx, "ptx", "The kernels' PTX, for --target=cuda"))};
  List reports{"report", Named("file"),
               Help("Writes the plan to a .json, .html or .trace.json file; - prints a table"),
               cl::cat(outputs)};
};

/// A path, or `-`, and its contents.
using Outputs = std::vector<std::pair<std::string, std::string>>;

} // namespace

static bool isPage(StringRef path) { return path.ends_with_insensitive(".html"); }

static std::string formatFor(StringRef path, const Report &report) {
  if (path == "-")
    return toTable(report);
  if (path.ends_with_insensitive(".trace.json"))
    return toTrace(report);
  return isPage(path) ? toHtml(report) : toJson(report);
}

static ::strew::FileError verifyName(const std::string &path, Emit kind) {
  switch (kind) {
  case Emit::Library:
    return ::strew::verifyFormat(path, "a library, which --emit gives by default,",
                                 {".so", ".bin"});
  case Emit::Llvm:
    return ::strew::verifyFormat(path, "LLVM IR", {".ll", ".txt"});
  case Emit::Ptx:
    return ::strew::verifyFormat(path, "PTX", {".ptx", ".txt"});
  default:
    return ::strew::verifyFormat(path, "MLIR text", {".mlir", ".txt"});
  }
}

static LogicalResult verifyFlags(const CompileFlags &flags, Driver &driver) {
  std::vector<std::string> written{flags.output};
  llvm::append_range(written, flags.reports);
  for (const ::strew::FileError &error :
       {::strew::verifyDistinct(flags.sources(), written), verifyName(flags.output, flags.emit)})
    if (error)
      return driver.error() << *error;
  for (StringRef report : flags.reports)
    if (report != "-" && !report.ends_with_insensitive(".json") && !isPage(report))
      return driver.error() << "--report=" << report
                            << ": expected a .json or .html file, or - for a table";
  if (flags.output.empty() && flags.emit == Emit::Library && flags.reports.empty())
    return driver.error()
           << "a library needs a file: give -o, or ask for --emit=spmd or --report=-";
  return success();
}

static std::optional<Artifact> artifactFor(Emit kind) {
  switch (kind) {
  case Emit::Library:
    return Artifact::Library;
  case Emit::Gpu:
    return Artifact::GpuDialect;
  case Emit::Llvm:
    return Artifact::Llvm;
  case Emit::Ptx:
    return Artifact::Ptx;
  default:
    return std::nullopt;
  }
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
  llvm::outs().flush();
  std::error_code error = llvm::outs().error();
  llvm::outs().clear_error();
  return error ? ::strew::FileError("cannot write to standard output: " + error.message())
               : std::nullopt;
}

static LogicalResult compile(CompileFlags &flags) {
  DriverOptions options = flags.driverOptions();
  options.spmd.partitions = flags.emit != Emit::Plan;
  options.reports = !flags.reports.empty();
  // Freeing a large program op by op is slow, and the process is about to end.
  Driver &driver = *new Driver(options, llvm::errs());
  llvm::BuryPointer(&driver);
  if (failed(verifyFlags(flags, driver)) || failed(flags.load(driver)) || failed(driver.shard()))
    return failure();
  Outputs outputs;
  for (const std::string &path : flags.reports)
    outputs.emplace_back(path, formatFor(path, *driver.report()));
  if (!flags.output.empty() || flags.emit != Emit::Library) {
    FailureOr<std::string> contents = driver.emit(artifactFor(flags.emit));
    if (failed(contents))
      return failure();
    outputs.emplace(outputs.begin(), flags.output.empty() ? "-" : flags.output.getValue(),
                    std::move(contents).value());
  }
  if (::strew::FileError error = writeAll(outputs))
    return driver.error() << *error;
  return success();
}

int compileMain(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  std::signal(SIGXFSZ, SIG_IGN);
  CompileFlags flags;
  flags.parse(argc, argv, flags.outputs, kOverview);
  return succeeded(compile(flags)) ? 0 : 1;
}

} // namespace mlir::strew
