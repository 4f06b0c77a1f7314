#ifndef STREW_TRANSFORMS_PASSES_H
#define STREW_TRANSFORMS_PASSES_H

#include "mlir/IR/DialectRegistry.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassManager.h"

#include <string>

namespace mlir::strew {

#define GEN_PASS_DECL
#include "transforms/Passes.h.inc"

struct SpmdOptions {
  std::string hardware = "cpu";
  bool widenReductions = false;
  bool foldViewMatmul = true;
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

  void build(OpPassManager &manager) const;
};

/// The strew dialect and the upstream ones that a source or local program may use.
void registerSourceDialects(DialectRegistry &registry);

/// The passes above and `--strew-spmd`.
void registerTransformPasses();

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_PASSES_H
