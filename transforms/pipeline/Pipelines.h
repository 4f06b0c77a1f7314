// A pipeline is made in two steps, with the planning of the other axes between them:
//
//   makeMicrobatch   BatchCuts.h follows the batch, and the partitioner cuts it
//   cutIntoStages    Stages.h gives each op a pass, Orders.h orders the passes, and Branches.h
//                    writes each rank's code

#ifndef STREW_TRANSFORMS_PIPELINE_PIPELINES_H
#define STREW_TRANSFORMS_PIPELINE_PIPELINES_H

#include "dialect/Pipeline.h"
#include "transforms/cost/Hardware.h"

namespace mlir::strew {

/// Replaces `function`. `pipeline` has the fields that a user gives.
LogicalResult makeMicrobatch(func::FuncOp function, Pipeline pipeline);

LogicalResult cutIntoStages(func::FuncOp local, const Hardware &hardware);

/// The limit for the function of one microbatch, which has the tensors of all stages.
std::optional<int64_t> limitOfAllStages(func::FuncOp function, std::optional<int64_t> limit);

/// Reports a placement `on`, which the planner does not know.
LogicalResult refuseOwners(func::FuncOp function);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_PIPELINE_PIPELINES_H
