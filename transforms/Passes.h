#ifndef STREW_TRANSFORMS_PASSES_H
#define STREW_TRANSFORMS_PASSES_H

#include "mlir/IR/DialectRegistry.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassManager.h"

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace mlir::strew {

#define GEN_PASS_DECL
#include "transforms/Passes.h.inc"

struct Report;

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
  /// Chooses nothing: all that is left open replicates.
  bool replicates = false;
  /// Gives each op's strategy, and the prices of the next best, as a remark.
  bool explainsChoices = false;
  /// If given, reports are at these sizes, and not at those for which the plan was made: in order,
  /// the numbers of each argument's `strew.typical`.
  std::vector<int64_t> reportedSizes;
  bool schedules = true;
  /// `auto`, `none`, `selective` or `full`.
  std::string recompute = "auto";
  /// Whether a peak includes what the back end adds to the timeline's.
  bool countsBackEnd = true;
  /// The mesh axis that holds a pipeline's stages, if there is one. The next three are for that.
  std::string pipeline;
  /// 0 means one for each stage.
  int64_t microbatches = 0;
  std::string order = "1f1b";
  int64_t interleave = 1;
};

/// `--strew-spmd`: from an annotated program on whole tensors to the local program.
void buildSpmdPipeline(OpPassManager &manager, const SpmdOptions &options);

// The three parts of that pipeline. `reserve` is the option of `--strew-auto-shard`.
void addNormalizingPasses(OpPassManager &manager, const SpmdOptions &options);
void addPlanningPass(OpPassManager &manager, const SpmdOptions &options,
                     ArrayRef<int64_t> reserve = {});
void addLocalPasses(OpPassManager &manager, const SpmdOptions &options);

/// `--strew-report`, which adds to `reports` and prints nothing.
std::unique_ptr<Pass> createReportPass(std::string hardware, std::vector<Report> &reports);

/// Reads `1000000`, `1e9`, `40GiB` or `1.5 GB`. An empty text means no limit.
LogicalResult parseMemoryLimit(StringRef text, MLIRContext &context, std::optional<int64_t> &limit);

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
  Option<bool> explainsChoices{*this, "explain-choices",
                               llvm::cl::desc("As for --strew-propagate")};
  Option<bool> noSchedule{*this, "no-schedule", llvm::cl::desc("Leave out --strew-schedule")};
  Option<std::string> recompute{*this, "recompute", llvm::cl::init("auto"),
                                llvm::cl::desc("As for --strew-schedule")};
  Option<std::string> pipeline{*this, "pipeline", llvm::cl::desc("The axis of --strew-microbatch")};
  Option<int64_t> microbatches{*this, "microbatches", llvm::cl::desc("As for --strew-microbatch")};
  Option<std::string> order{*this, "order", llvm::cl::init("1f1b"),
                            llvm::cl::desc("As for --strew-microbatch")};
  Option<int64_t> interleave{*this, "interleave", llvm::cl::init(1),
                             llvm::cl::desc("As for --strew-microbatch")};

  /// Adds `--strew-annotate` if an option asks for it, and gives the other options.
  SpmdOptions start(OpPassManager &manager) const;
};

/// The strew dialect and the upstream ones that a source or local program may use.
void registerSourceDialects(DialectRegistry &registry);

/// The passes above and `--strew-spmd`.
void registerTransformPasses();

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_PASSES_H
