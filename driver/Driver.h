// The way from a program's text to a library, which the tools and the C API all take:
//
//   Driver driver({.annotations = {.mesh = "tp=4"}}, llvm::errs());
//   if (succeeded(driver.load(std::move(text))) && succeeded(driver.shard()))
//     library = driver.emit(Artifact::Library);

#ifndef STREW_DRIVER_DRIVER_H
#define STREW_DRIVER_DRIVER_H

#include "conversion/Backend.h"
#include "transforms/Annotate.h"
#include "transforms/Passes.h"
#include "transforms/report/Report.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Diagnostics.h"
#include "llvm/Support/MemoryBufferRef.h"
#include "llvm/Support/SourceMgr.h"

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace mlir::strew {

struct DriverOptions {
  /// `cpu`, `cuda` or `cuda:CHIP`.
  std::string target = "cpu";
  bool allowsTf32 = false;
  bool keepsTemporariesApart = false;
  Annotations annotations;
  /// None, or a new name for each argument of the first entry.
  std::vector<std::string> argumentNames;
  /// An empty `hardware` means the target's.
  SpmdOptions spmd{.hardware = ""};
  bool reports = false;
  /// Sees each pass manager before it runs, to print the IR or time the passes.
  std::function<void(PassManager &)> instrument = [](PassManager &) {};
};

/// Every dialect that a program or a later stage may use.
void registerDialects(DialectRegistry &registry);

/// An error that names the converter, if `file` is in a form that only JAX or PyTorch can read.
std::optional<std::string> adviseConversion(llvm::MemoryBufferRef file);

/// One compilation. Errors are printed with their place in the source, or with their option.
/// Input of any depth needs the stack of `runOnLargeStack`.
class Driver {
public:
  Driver(DriverOptions given, raw_ostream &diagnostics);

  InFlightDiagnostic error() { return emitError(UnknownLoc::get(&context)); }

  /// Parses, imports and annotates MLIR text or bytecode. The functions below need it.
  LogicalResult load(std::unique_ptr<llvm::MemoryBuffer> file);
  StringRef source() const { return sources.getMemoryBuffer(sources.getMainFileID())->getBuffer(); }
  func::FuncOp firstEntry();
  /// Gives `compileUnsharded` a copy of the program, which `shard` will change.
  LogicalResult keepUnsharded();
  /// For the CPU, without shardings. transforms/perturb/Perturb.h describes the perturbed program.
  FailureOr<LoadedLibrary> compileUnsharded(bool isPerturbed);

  LogicalResult shard();
  /// On the first entry, if the options ask for reports.
  const Report *report() const { return firstReport ? &*firstReport : nullptr; }

  // One of these ends a compilation. Without an artifact, `emit` prints what `shard` made.
  FailureOr<std::string> emit(std::optional<Artifact> artifact);
  FailureOr<LoadedLibrary> emitToMemory() { return compileToMemory(*module, backend); }

private:
  LogicalResult readTarget();
  LogicalResult nameArguments();
  LogicalResult run(PassManager &manager, ModuleOp program) const;

  DriverOptions options;
  BackendOptions backend;
  llvm::SourceMgr sources;
  MLIRContext context{MLIRContext::Threading::DISABLED};
  SourceMgrDiagnosticHandler sourceHandler;
  // Kept, since timers tell passes apart by their addresses.
  PassManager importing{&context};
  PassManager annotating{&context};
  OwningOpRef<ModuleOp> module;
  OwningOpRef<ModuleOp> unsharded;
  std::optional<Report> firstReport;
};

} // namespace mlir::strew

#endif // STREW_DRIVER_DRIVER_H
