#include "transforms/timeline/Work.h"

#include "dialect/AttentionOp.h"
#include "dialect/Elements.h"
#include "dialect/IndexedOps.h"
#include "dialect/LocalProgram.h"
#include "dialect/analysis/Fusion.h"
#include "dialect/analysis/Products.h"
#include "dialect/analysis/Scatters.h"
#include "dialect/analysis/Structure.h"
#include "dialect/rules/Tensors.h"
#include "transforms/cost/Times.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/TypeUtilities.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace mlir::strew {

using linalg::LinalgOp;

bool multiplies(Operation *op) {
  return isProduct(op) || isa<AnyAttentionOp, GroupedMatmulOp, GroupedMatmulGradOp>(op);
}

bool communicates(Operation *op) {
  auto collective = dyn_cast<CollectiveOpInterface>(op);
  return collective && !collective.getAxes().empty();
}

bool isControlFlow(Operation *op) { return isa<scf::ForOp, scf::WhileOp, scf::IfOp>(op); }

SmallVector<Value> getReadTensors(Operation *op) {
  SmallVector<Value> read;
  op->walk([&](Operation *user) {
    for (OpOperand &use : user->getOpOperands())
      if (isTensor(use.get()) && readsElements(use) &&
          (user == op || !op->isAncestor(use.get().getParentBlock()->getParentOp())))
        read.push_back(use.get());
  });
  return read;
}

Work::Work(func::FuncOp local, const Hardware &hardware)
    : function(local), hardware(hardware), rank(local), mesh(getMesh(local)) {}

bool Work::isFused(Operation *op) const {
  if (!fused)
    fused = chooseFusedOps(function, hostOptions(hardware.isGpu));
  return fused->contains(op);
}

Value Work::viewedBy(OpResult result) {
  Operation *op = result.getOwner();
  if (isa<ViewOp, ViewAsRealOp, ViewAsComplexOp, LocalSliceOp, BarrierOp, WaitOp,
          tensor::ExtractSliceOp, tensor::CastOp, tensor::BitcastOp>(op))
    return op->getOperand(result.getResultNumber());
  auto generic = dyn_cast<LinalgOp>(op);
  OpOperand *viewed = generic ? viewedOperand(generic) : nullptr;
  return viewed && isTensor(viewed->get()) ? viewed->get() : nullptr;
}

bool Work::isFree(Operation *op) const {
  return isFused(op) || isa<tensor::EmptyOp>(op) ||
         (op->getNumResults() > 0 && viewedBy(op->getResult(0)));
}

/// Calls `onFused` for each fused op on the way.
static llvm::SetVector<Value> findStored(const Work &work, Operation *op,
                                         function_ref<void(Operation *)> onFused) {
  llvm::SetVector<Value> stored;
  llvm::SmallDenseSet<Value, 16> seen;
  for (SmallVector<Value> left = getReadTensors(op); !left.empty();) {
    Value tensor = left.pop_back_val();
    if (!seen.insert(tensor).second)
      continue;
    auto result = dyn_cast<OpResult>(tensor);
    if (Value viewed = result ? Work::viewedBy(result) : nullptr) {
      left.push_back(viewed);
    } else if (result && work.isFree(result.getOwner())) {
      onFused(result.getOwner());
      left.append(getReadTensors(result.getOwner()));
    } else {
      stored.insert(tensor);
    }
  }
  return stored;
}

llvm::SetVector<Value> Work::storedInputs(Operation *op) const {
  return findStored(*this, op, [](Operation *) {});
}

static SmallVector<AffineMap> getLoopMaps(Operation *op) {
  auto einsum = dyn_cast<EinsumOp>(op);
  return einsum ? einsum.getIndexingMaps() : cast<LinalgOp>(op).getIndexingMapsArray();
}

static SmallVector<int64_t> getLoopSizes(Operation *op, const FirstRank &rank) {
  SmallVector<AffineMap> maps = getLoopMaps(op);
  SmallVector<int64_t> loops(maps.front().getNumDims());
  for (auto [operand, map] : llvm::zip(op->getOperands(), maps))
    if (map.getNumResults() > 0)
      for (auto [expr, size] : llvm::zip(map.getResults(), rank.shapeOf(operand)))
        if (auto loop = dyn_cast<AffineDimExpr>(expr))
          loops[loop.getPosition()] = size;
  return loops;
}

static long double productOfAll(ArrayRef<int64_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), 1.0L, std::multiplies<long double>());
}

double Work::iterationsOf(Operation *op) const {
  if (!isa<LinalgOp, EinsumOp>(op))
    return 0;
  SmallVector<int64_t> loops = getLoopSizes(op, rank);
  // A scatter goes straight to the element that it hits.
  if (auto generic = dyn_cast<linalg::GenericOp>(op))
    for (const AddressedLoop &addressed : getAddressedLoops(generic))
      loops[addressed.loop] = 1;
  return static_cast<double>(productOfAll(loops));
}

/// A mask that orders positions is taken to be causal, with the queries last among the keys.
static AttentionSizes getAttentionSizes(AnyAttentionOp op, const FirstRank &rank) {
  ::strew::Shape query = rank.shapeOf(op.getQuery()), value = rank.shapeOf(op.getValue());
  auto size = [](ArrayRef<int64_t> sizes) { return static_cast<double>(productOfAll(sizes)); };
  unsigned batchRank = op.getBatchRank();
  AttentionSizes sizes{.batch = size(ArrayRef(query).take_front(batchRank)),
                       .group = size(ArrayRef(query).drop_front(batchRank).drop_back(2)),
                       .queries = size(query[op.getQueryLoop()]),
                       .keys = size(value[batchRank]),
                       .keyFeatures = size(query.back()),
                       .valueFeatures = size(value.back()),
                       .isGradient = op.isGradient()};
  op->walk([&](arith::CmpIOp comparison) {
    if (comparison.getPredicate() != arith::CmpIPredicate::eq &&
        comparison.getPredicate() != arith::CmpIPredicate::ne && sizes.keys > 0)
      sizes.visible = 1 - std::min(sizes.queries / sizes.keys, 1.0) / 2;
  });
  return sizes;
}

long double Work::flopsOf(Operation *op) const {
  if (auto attention = dyn_cast<AnyAttentionOp>(op))
    return getAttentionSizes(attention, rank).flops();
  // All rows may fall to one rank's groups.
  if (isa<GroupedMatmulOp, GroupedMatmulGradOp>(op))
    return 2 * productOfAll(rank.shapeOf(op->getOperand(0))) *
           static_cast<long double>(rank.shapeOf(op->getOperand(1)).back());
  return 2 * productOfAll(getLoopSizes(op, rank));
}

double Work::multiplyingSeconds(Operation *op) const {
  Type element = getElementTypeOrSelf(op->getOperand(0));
  if (auto attention = dyn_cast<AnyAttentionOp>(op))
    return attentionSeconds(hardware, getAttentionSizes(attention, rank), element);
  if (isa<GroupedMatmulOp, GroupedMatmulGradOp>(op)) {
    auto last = [&](Value tensor) { return static_cast<double>(rank.shapeOf(tensor).back()); };
    double groups = std::max(last(op->getOperand(2)), 1.0);
    double rows = static_cast<double>(rank.shapeOf(op->getOperand(0)).front()) / groups;
    return productSeconds(
        hardware, {groups, rows, last(op->getOperand(1)), last(op->getOperand(0))}, element);
  }
  SmallVector<AffineMap> maps = getLoopMaps(op);
  ProductSizes sizes;
  for (auto [loop, size] : llvm::enumerate(getLoopSizes(op, rank))) {
    bool isLeft = maps[0].isFunctionOfDim(loop), isRight = maps[1].isFunctionOfDim(loop);
    double &outer = isLeft && isRight ? sizes.batch : (isRight ? sizes.n : sizes.m);
    (maps.back().isFunctionOfDim(loop) ? outer : sizes.k) *= static_cast<double>(size);
  }
  return productSeconds(hardware, sizes, element);
}

double Work::kernelSecondsOf(Operation *op) const {
  double written = 0, operations = 0, elements = iterationsOf(op);
  auto count = [&](Operation *each) {
    double iterations = iterationsOf(each);
    auto generic = dyn_cast<LinalgOp>(each);
    operations += iterations * static_cast<double>(generic ? bodyCost(*generic.getBlock()) : 1);
  };
  count(op);
  // An update of a slice leaves the rest where it is.
  if (auto update = dyn_cast<tensor::InsertSliceOp>(op))
    return kernelSeconds(hardware, 2 * static_cast<double>(rank.bytesOf(update.getSource())));
  for (Value result : llvm::make_filter_range(op->getResults(), isTensor)) {
    written += static_cast<double>(rank.bytesOf(result));
    elements = std::max(elements, static_cast<double>(productOfAll(rank.shapeOf(result))));
  }
  double read = 0;
  // A slice or a lookup reads no more of a large tensor than it needs.
  for (Value input : findStored(*this, op, count))
    read += std::min(static_cast<double>(rank.bytesOf(input)),
                     elements * static_cast<double>(getElementBytes(getElementTypeOrSelf(input))));
  // Each part of a concatenation has a kernel of its own.
  double launches = isa<tensor::ConcatOp>(op) ? op->getNumOperands() : 1;
  return written > 0 ? launches * kernelSeconds(hardware, (read + written) / launches,
                                                operations / launches)
                     : 0;
}

Work::Traffic Work::trafficOf(CollectiveOpInterface op) const {
  auto find = [&]() -> Traffic {
    const int64_t bytes =
        rank.countedElementsOf(op) * getElementBytes(getElementTypeOrSelf(op->getResult(0)));
    return {bytes, collectiveSeconds(hardware, op.getKind(), static_cast<double>(bytes),
                                     Group::of(hardware, mesh, getTransfer(op).axes))};
  };
  if (!op.getSizes().empty() || isa<RaggedAllToAllOp>(op))
    return find();
  NamedAttrList inherent;
  op->getName().populateInherentAttrs(op, inherent);
  auto [known, isNew] = traffic.try_emplace(
      {op->getName(), inherent.getDictionary(op.getContext()), op->getResult(0).getType()});
  return isNew ? known->second = find() : known->second;
}

int64_t Work::countedBytesOf(CollectiveOpInterface op) const { return trafficOf(op).bytes; }

double Work::secondsOf(Operation *op) const {
  auto [known, isNew] = seconds.try_emplace(op);
  return isNew ? known->second = findSeconds(op) : known->second;
}

double Work::findSeconds(Operation *op) const {
  if (communicates(op))
    return trafficOf(cast<CollectiveOpInterface>(op)).seconds;
  if (multiplies(op))
    return multiplyingSeconds(op);
  if (isFree(op) || op->hasTrait<OpTrait::ConstantLike>())
    return 0;
  // A product does not read the zeros into which it adds.
  if (isa<linalg::FillOp>(op) && !op->use_empty() && llvm::all_of(op->getUsers(), isProduct))
    return 0;
  return kernelSecondsOf(op);
}

} // namespace mlir::strew
