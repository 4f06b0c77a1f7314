#ifndef STREW_TRANSFORMS_PASSES_H
#define STREW_TRANSFORMS_PASSES_H

#include "mlir/IR/DialectRegistry.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassManager.h"

#include <cstdint>
#include <string>
#include <vector>

namespace mlir::strew {

#define GEN_PASS_DECL
#include "transforms/Passes.h.inc"

struct Report;

/// What a rank will really hold for a local function.
using HeldBytes = int64_t (*)(Operation *local);

struct SpmdOptions {
  std::string hardware = "cpu";
  bool widenReductions = false;
  bool foldViewMatmul = true;
  /// `--auto`, which a memory limit implies.
  bool solves = false;
  /// Such as `40GiB`. Empty means none.
  std::string memoryLimit;
  bool noImplicitCollectives = false;
  /// Gives each collective's cause as a remark.
  bool explains = false;
  /// If not, the result is the saved plan: the program on whole tensors with every choice recorded.
  bool partitions = true;
  /// If given, it gets a report on each function.
  std::vector<Report> *reports = nullptr;
  /// For a back end that can need more than the program's tensors. `peak_bytes` then covers that.
  HeldBytes heldBytes = nullptr;
  /// Chooses nothing: all that is left open replicates.
  bool replicates = false;
};

/// `--strew-spmd`: from an annotated program on whole tensors to the local program.
void buildSpmdPipeline(OpPassManager &manager, const SpmdOptions &options);

/// The options of `--strew-spmd`, for it and for pipelines that start with it.
struct SpmdPipelineOptions : PassPipelineOptions<SpmdPipelineOptions> {
  ListOption<std::string> entries{*this, "entry", llvm::cl::desc("As for --strew-annotate")};
  Option<std::string> mesh{*this, "mesh", llvm::cl::desc("As for --strew-annotate")};
  ListOption<std::string> arguments{*this, "arg", llvm::cl::desc("As for --strew-annotate")};
  ListOption<std::string> results{*this, "result", llvm::cl::desc("As for --strew-annotate")};
  Option<std::string> hardware{*this, "hardware", llvm::cl::init("cpu"),
                               llvm::cl::desc("As for --strew-propagate")};
  Option<bool> widenReductions{*this, "widen-reductions",
                               llvm::cl::desc("As for --strew-propagate")};
  Option<bool> noFoldViewMatmul{*this, "no-fold-view-matmul",
                                llvm::cl::desc("Leave out --strew-fold-view-matmul")};

  Option<bool> solves{*this, "auto", llvm::cl::desc("Choose as --strew-auto-shard does")};
  Option<std::string> memoryLimit{*this, "memory-limit",
                                  llvm::cl::desc("As for --strew-auto-shard")};
  Option<bool> noImplicitCollectives{*this, "no-implicit-collectives",
                                     llvm::cl::desc("As for --strew-propagate")};
  Option<bool> explains{*this, "explain", llvm::cl::desc("As for --strew-propagate")};

  void build(OpPassManager &manager, HeldBytes heldBytes = nullptr) const;
};

/// The strew dialect and the upstream ones that a source or local program may use.
void registerSourceDialects(DialectRegistry &registry);

/// The passes above and `--strew-spmd`.
void registerTransformPasses();

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_PASSES_H
