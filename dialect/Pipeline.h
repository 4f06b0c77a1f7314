// What the IR says of a pipeline. docs/pipelines.md defines the terms.

#ifndef STREW_DIALECT_PIPELINE_H
#define STREW_DIALECT_PIPELINE_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <optional>
#include <string>
#include <vector>

namespace mlir::strew {

/// On a function.
inline constexpr StringLiteral kPipelineAttr = "strew.pipeline";
/// On an argument: its first dimension is the batch.
inline constexpr StringLiteral kBatchAttr = "strew.batch";

// These are on barriers, which keep them through partitioning since they are not strew's.
/// It was a `strew.stage`.
inline constexpr StringLiteral kEndsStageAttr = "pipeline.ends_stage";
/// Its result combines its input over all microbatches, by the `Combiner` of this number.
inline constexpr StringLiteral kCombinesAttr = "pipeline.combines";
/// Its second result joins its first input of all microbatches along this dimension. Its second
/// input has that shape.
inline constexpr StringLiteral kJoinsAttr = "pipeline.joins";

struct Pipeline {
  /// `Weights` is the part of a backward pass that no other stage waits for. `Final` is what
  /// follows the last microbatch, such as an optimizer's update.
  enum Kind : uint8_t { Forward, Backward, Weights, Final };

  struct Pass {
    int64_t stage = 0;
    int64_t microbatch = 0;
    Kind kind = Forward;
    /// Both are modelled.
    double start = 0;
    double seconds = 0;
  };

  /// In place of the rank that owns an argument or a result.
  static constexpr int64_t kAnywhere = -1, kEverywhere = -2;

  static std::optional<Pipeline> of(func::FuncOp function);
  void recordOn(func::FuncOp function) const;
  static StringRef nameOf(Kind kind);

  int64_t stageCount() const { return ranks * interleave; }
  /// If not, the function is that of one microbatch.
  bool isCut() const { return !table.empty(); }

  std::string axis;
  int64_t microbatches = 0;
  std::string order;
  int64_t interleave = 1;
  /// The axis's size. Stage s is on rank s mod this.
  int64_t ranks = 0;
  std::vector<int64_t> argumentOwners;
  std::vector<int64_t> resultOwners;
  std::vector<Pass> table;
};

LogicalResult verifyPipelineAttribute(Operation *op, Attribute value);

} // namespace mlir::strew

#endif // STREW_DIALECT_PIPELINE_H
