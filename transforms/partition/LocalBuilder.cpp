#include "transforms/partition/LocalBuilder.h"

#include "dialect/Elements.h"
#include "dialect/LocalProgram.h"
#include "layout/Ownership.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"

#include <cstddef>
#include <cstdint>

namespace mlir::strew {

ShardingAttr LocalBuilder::toAttr(const Sharding &sharding) const {
  return ShardingAttr::from(meshName, model.mesh, sharding);
}

RankedTensorType LocalBuilder::localType(RankedTensorType global, const Sharding &sharding) const {
  if (sharding.isReplicated())
    return global;
  return RankedTensorType::get(commonLocalShape(sharding, global.getShape()),
                               model.localElement(global.getElementType(), sharding));
}

Value LocalBuilder::createEmpty(RankedTensorType global, const Sharding &sharding,
                                const Sizes &sizes) {
  return create<tensor::EmptyOp>(loc, indexing().localShape(sharding, sizes),
                                 model.localElement(global.getElementType(), sharding));
}

static void describeShift(ExchangeOp op, const Transfer &transfer) {
  SmallVector<int64_t> shapes;
  SmallVector<int64_t> origins;
  for (const ::strew::Source &source : transfer.sources) {
    llvm::append_range(shapes, source.shape);
    llvm::append_range(origins, source.origin);
  }
  op.setSourceShapes(shapes);
  op.setSourceOrigins(origins);
  if (transfer.windows.empty())
    return;
  op.setWindowStrides(llvm::map_to_vector(transfer.windows, [](auto w) { return w.stride; }));
  op.setWindowExtents(llvm::map_to_vector(transfer.windows, [](auto w) { return w.extent; }));
}

/// Whether the first source starts with the target and has all that its windows read.
static bool coversTarget(const Transfer &transfer) {
  const ::strew::Source &source = transfer.sources.front();
  return llvm::all_of(llvm::seq(transfer.shape.size()), [&](size_t dim) {
    auto [stride, extent] = transfer.windows.empty() ? ::strew::Window() : transfer.windows[dim];
    return source.origin[dim] == 0 &&
           source.shape[dim] >= (transfer.shape[dim] - 1) * stride + extent;
  });
}

Value LocalBuilder::createTransfer(const Transfer &transfer, ValueRange inputs,
                                   const Sizes &sizes) {
  auto type = RankedTensorType::get(commonTargetShape(transfer), getElementTypeOrSelf(inputs[0]));
  SmallVector<Value> dynamic = decomposeMixedValues(sizes).second;
  ShardingAttr from = toAttr(transfer.from);
  ShardingAttr to = toAttr(transfer.to);
  DenseI64ArrayAttr shape = getDenseI64ArrayAttr(transfer.shape);
  if (transfer.axes.empty()) {
    if (transfer.isRedistribution())
      return create<LocalSliceOp>(loc, type, inputs[0], dynamic, from, to, shape);
    // Windows that tile the pieces exactly, as those of a pooling often do.
    if (inputs.size() == 1 && inputs[0].getType() == type && type.hasStaticShape() &&
        coversTarget(transfer))
      return inputs[0];
  }
  ArrayAttr axes = getAxisNames(context, model.mesh, transfer.axes);
  switch (transfer.kind) {
  case CollectiveKind::AllReduce:
    return create<AllReduceOp>(loc, type, inputs[0], dynamic, axes, from, to, shape);
  case CollectiveKind::AllGather:
    return create<AllGatherOp>(loc, type, inputs[0], dynamic, axes, from, to, shape);
  case CollectiveKind::ReduceScatter:
    return create<ReduceScatterOp>(loc, type, inputs[0], dynamic, axes, from, to, shape);
  case CollectiveKind::AllToAll:
    return create<AllToAllOp>(loc, type, inputs[0], dynamic, axes, from, to, shape);
  case CollectiveKind::Exchange:
    break;
  }
  auto exchange = create<ExchangeOp>(loc, type, inputs, dynamic, axes, from, to, shape, nullptr,
                                     nullptr, nullptr, nullptr);
  if (!transfer.isRedistribution())
    describeShift(exchange, transfer);
  return exchange;
}

Value LocalBuilder::keepOnFirst(Value scalar, const Axes &axes, Combiner combiner) {
  if (axes.empty() || combiner == Combiner::Max || combiner == Combiner::Min)
    return scalar;
  Value isFirst = indexing().isFirst(axes);
  return create<arith::SelectOp>(loc, isFirst, scalar,
                                 createIdentity(*this, loc, scalar.getType(), combiner));
}

Value LocalBuilder::areHeld(ValueRange indices) {
  IndexValue least = at(indices.front());
  for (Value index : indices.drop_front())
    least = minOf(least, at(index));
  Value zero = create<arith::ConstantIndexOp>(loc, 0);
  return create<arith::CmpIOp>(loc, arith::CmpIPredicate::sge, least.materialize(), zero);
}

Value LocalBuilder::extractOrIdentity(Value tensor, ValueRange indices, ValueRange mayMiss,
                                      Combiner combiner) {
  if (mayMiss.empty())
    return create<tensor::ExtractOp>(loc, tensor, indices);
  Value isHeld = areHeld(mayMiss);
  Value identity = createIdentity(*this, loc, getElementTypeOrSelf(tensor), combiner);
  auto choice = create<scf::IfOp>(
      loc, isHeld,
      [&](OpBuilder &held, Location) {
        Value element = held.create<tensor::ExtractOp>(loc, tensor, indices);
        held.create<scf::YieldOp>(loc, element);
      },
      [&](OpBuilder &missed, Location) { missed.create<scf::YieldOp>(loc, identity); });
  return choice.getResult(0);
}

void hoistInvariantIndices(Operation *op) {
  Block &body = op->getRegion(0).front();
  for (Operation &step : llvm::make_early_inc_range(body.without_terminator()))
    if (step.getNumResults() == 1 && step.getNumRegions() == 0 && !isa<linalg::IndexOp>(step) &&
        (step.getResult(0).getType().isIndex() || isa<arith::CmpIOp>(step)) &&
        !isa<tensor::ExtractOp>(step) && isPure(&step) &&
        llvm::none_of(step.getOperands(), [&](Value v) { return v.getParentBlock() == &body; }))
      step.moveBefore(op);
}

Value LocalBuilder::generateElements(ArrayRef<OpFoldResult> sizes, Type element, ValueRange inputs,
                                     function_ref<Value(ValueRange, ValueRange)> body) {
  Value result = generate(*this, loc, sizes, element, inputs, body);
  hoistInvariantIndices(result.getDefiningOp());
  return result;
}

Value LocalBuilder::createMask(Value input, RankedTensorType global, const Sharding &from,
                               const Sharding &to, const Axes &replicatedAxes, const Sizes &sizes) {
  Combiner combiner = to.combiner().value_or(Combiner::Sum);
  Type element = model.localElement(global.getElementType(), to);
  RankIndexing ranks = indexing();
  auto dims = llvm::seq(static_cast<int>(sizes.size()));
  auto isKept = [&](int dim) { return from.cutsOf(dim) == to.cutsOf(dim); };
  bool keepsShape = llvm::all_of(dims, isKept);
  if (keepsShape && (combiner == Combiner::Max || combiner == Combiner::Min))
    return input;
  return generateElements(
      ranks.localShape(to, sizes), element, keepsShape ? ValueRange(input) : ValueRange(),
      [&](ValueRange elements, ValueRange indices) {
        SmallVector<Value> located = indices;
        SmallVector<Value> mayMiss;
        for (int dim : dims) {
          if (isKept(dim))
            continue;
          OpFoldResult index = ranks.toGlobal(to, dim, sizes[dim], indices[dim]);
          located[dim] = at(ranks.toLocal(from, dim, sizes[dim], index)).materialize();
          mayMiss.push_back(located[dim]);
        }
        Value held =
            keepsShape ? elements[0] : extractOrIdentity(input, located, mayMiss, combiner);
        return keepOnFirst(widen(*this, loc, held, element), replicatedAxes, combiner);
      });
}

} // namespace mlir::strew
