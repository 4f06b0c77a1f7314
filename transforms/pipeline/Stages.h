// Gives each op of a microbatch's local program to a pass of a stage.
//
// The backward pass begins with the product after the last one that is the first to use some
// argument. The ops before it are the *forward* ones, and their order gives each a *position*. A
// later op has the least position of its inputs, where a forward tensor counts as that of its last
// forward user. So a gradient is made where the tensors that it needs are, and cutting the
// positions into runs cuts both passes.

#ifndef STREW_TRANSFORMS_PIPELINE_STAGES_H
#define STREW_TRANSFORMS_PIPELINE_STAGES_H

#include "dialect/Pipeline.h"
#include "transforms/timeline/Work.h"

#include <map>

namespace mlir::strew {

/// The values that `op` and the ops within it read from outside.
SmallVector<Value> getInputsOf(Operation *op);

struct Stages {
  struct Place {
    int64_t stage = 0;
    Pipeline::Kind kind = Pipeline::Forward;
    auto operator<=>(const Place &) const = default;
  };

  static FailureOr<Stages> cut(const Work &work, const Pipeline &pipeline);

  /// Ops that are not here are *shared*: each rank that needs one runs it. They are those that
  /// precede all products, or are the same for all microbatches.
  DenseMap<Operation *, Place> places;
  /// What depends on the microbatch's number, and is not yet combined.
  DenseSet<Value> varying;
  /// Of each pass over one microbatch, in order. Final ones have no stage here: see Branches.cpp.
  std::map<Place, SmallVector<Operation *>> ops;
  std::map<Place, double> seconds;
  DenseMap<Operation *, double> secondsOf;
};

/// A barrier that combines or joins over all microbatches.
bool isOverMicrobatches(Operation *op);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_PIPELINE_STAGES_H
