#include "dialect/LocalProgram.h"

#include "dialect/Dialect.h"
#include "dialect/Elements.h"
#include "dialect/RankIndexing.h"
#include "layout/Ownership.h"
#include "layout/Refine.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/STLExtras.h"

#include <cstdint>
#include <optional>

namespace mlir::strew {

Mesh getMesh(Operation *user, FlatSymbolRefAttr name) {
  return SymbolTable::lookupNearestSymbolFrom<MeshOp>(user, name).getMesh();
}

Mesh getMesh(func::FuncOp function) {
  return getMesh(function, function->getAttrOfType<FlatSymbolRefAttr>(kPartitionedAttr));
}

SubAxis getAxis(AxisIndexOp op) {
  Mesh mesh = getMesh(op, op.getMeshAttr());
  return mesh.axis(static_cast<int>(llvm::find(mesh.names, op.getAxis()) - mesh.names.begin()));
}

ArrayAttr getAxisNames(MLIRContext *context, const Mesh &mesh, const Axes &axes) {
  return ArrayAttr::get(context, llvm::map_to_vector(axes, [&](const SubAxis &axis) -> Attribute {
                          return StringAttr::get(context, mesh.name(axis));
                        }));
}

static void readSourcesAndWindows(ExchangeOp op, Transfer &transfer) {
  size_t rank = transfer.shape.size();
  if (op.getSourceShapesAttr()) {
    transfer.sources.clear();
    for (size_t source : llvm::seq(op.getInputs().size()))
      transfer.sources.push_back(
          {op.getSourceShapesAttr().asArrayRef().slice(source * rank, rank).vec(),
           op.getSourceOriginsAttr().asArrayRef().slice(source * rank, rank).vec()});
  }
  if (op.getWindowStridesAttr())
    for (auto [stride, extent] :
         llvm::zip(op.getWindowStridesAttr().asArrayRef(), op.getWindowExtentsAttr().asArrayRef()))
      transfer.windows.push_back({stride, extent});
}

Transfer getTransfer(CollectiveOpInterface op) {
  Mesh mesh = getMesh(op, op.getFrom().getMesh());
  Transfer transfer =
      Transfer::of(op.getKind(), {}, {}, op.getTo().resolve(mesh, op.getShape()), op.getShape());
  if (auto exchange = dyn_cast<ExchangeOp>(*op))
    readSourcesAndWindows(exchange, transfer);
  // What is the simplest spelling for one source's shape may not hold for another's.
  transfer.from = op.getFrom().resolveLiterally(mesh, static_cast<int64_t>(op.getShape().size()));
  transfer.axes = exchangeAxes(transfer);
  return transfer;
}

::strew::Shape commonTargetShape(const Transfer &transfer) {
  ::strew::Shape shape = commonLocalShape(transfer.to, transfer.shape);
  for (auto [size, window] : llvm::zip(shape, transfer.windows))
    if (size > 0)
      size = (size - 1) * window.stride + window.extent;
  return shape;
}

void expandLocalSlice(RewriterBase &rewriter, LocalSliceOp op) {
  OpBuilder::InsertionGuard guard(rewriter);
  rewriter.setInsertionPoint(op);
  Location loc = op.getLoc();
  Mesh mesh = getMesh(op, op.getFrom().getMesh());
  RankIndexing indexing(rewriter, loc, op.getFrom().getMesh(), mesh);
  Sharding from = op.getFrom().resolve(mesh, op.getShape());
  Sharding to = op.getTo().resolve(mesh, op.getShape());
  splitLike(from, op.getShape(), to);
  splitLike(to, op.getShape(), from);
  SmallVector<OpFoldResult> global = getMixedValues(op.getShape(), op.getSizes(), rewriter);
  SmallVector<OpFoldResult> sizes = indexing.localShape(to, global);

  // Where a result index lies in the input.
  auto locate = [&](int dim, OpFoldResult index) -> OpFoldResult {
    if (from.cutsOf(dim) == to.cutsOf(dim))
      return index;
    return indexing.toLocal(from, dim, global[dim], indexing.toGlobal(to, dim, global[dim], index));
  };
  int rank = static_cast<int>(global.size());
  bool isBox = llvm::all_of(llvm::seq(rank), [&](int dim) {
    Cuts held = from.cutsOf(dim);
    Cuts kept = to.cutsOf(dim);
    return held == kept || llvm::none_of(kept, [](const Placement &p) { return p.isGrouped(); });
  });
  Value result;
  if (isBox) {
    // An empty part has no first element to locate.
    auto offsets = llvm::map_to_vector(llvm::seq(rank), [&](int dim) {
      return maxOf(indexing.at(locate(dim, rewriter.getIndexAttr(0))), IndexValue(0)).get(rewriter);
    });
    SmallVector<OpFoldResult> strides(rank, rewriter.getIndexAttr(1));
    result = rewriter.create<tensor::ExtractSliceOp>(loc, op.getInput(), offsets, sizes, strides);
  } else {
    result = generate(rewriter, loc, sizes, op.getType().getElementType(), {},
                      [&](ValueRange, ValueRange indices) -> Value {
                        auto located = llvm::map_to_vector(llvm::seq(rank), [&](int dim) {
                          return indexing.at(locate(dim, indices[dim])).materialize();
                        });
                        return rewriter.create<tensor::ExtractOp>(loc, op.getInput(), located);
                      });
  }
  rewriter.replaceOp(op, castTensor(rewriter, loc, result, op.getType()));
}

SmallVector<OpFoldResult> getEinsumSizes(OpBuilder &builder, EinsumOp op) {
  SmallVector<OpFoldResult> sizes =
      getAsIndexOpFoldResult(op.getContext(), op.getType().getShape());
  for (auto [input, map] : llvm::zip(op.getInputs(), op.getIndexingMaps())) {
    for (unsigned dim : llvm::seq(map.getNumResults())) {
      unsigned loop = map.getDimPosition(dim);
      if (loop < sizes.size() && op.getType().isDynamicDim(loop) && isa<Attribute>(sizes[loop]))
        sizes[loop] = builder.createOrFold<tensor::DimOp>(op.getLoc(), input, dim);
    }
  }
  return sizes;
}

linalg::GenericOp lowerEinsum(RewriterBase &rewriter, EinsumOp op) {
  OpBuilder::InsertionGuard guard(rewriter);
  rewriter.setInsertionPoint(op);
  Location loc = op.getLoc();
  RankedTensorType type = op.getType();
  Type element = type.getElementType();
  SmallVector<AffineMap> maps = op.getIndexingMaps();

  Value empty = rewriter.create<tensor::EmptyOp>(loc, getEinsumSizes(rewriter, op), element);
  Value zeros =
      rewriter.create<linalg::FillOp>(loc, createZero(rewriter, loc, element), empty).getResult(0);
  SmallVector<utils::IteratorType> iterators(type.getRank(), utils::IteratorType::parallel);
  iterators.resize(maps.front().getNumDims(), utils::IteratorType::reduction);
  auto generic = rewriter.create<linalg::GenericOp>(
      loc, type, op.getInputs(), zeros, maps, iterators,
      [&](OpBuilder &builder, Location, ValueRange arguments) {
        Value product = widen(builder, loc, arguments.front(), element);
        for (Value factor : arguments.drop_front().drop_back())
          product =
              combine(builder, loc, Combiner::Prod, product, widen(builder, loc, factor, element));
        builder.create<linalg::YieldOp>(
            loc, combine(builder, loc, Combiner::Sum, arguments.back(), product));
      });
  inheritAttributes(op, generic);
  rewriter.replaceOp(op, generic);
  return generic;
}

WaitOp startTogether(OpBuilder &builder, ArrayRef<CollectiveOpInterface> collectives) {
  auto values = llvm::map_to_vector(
      collectives, [](CollectiveOpInterface each) -> Value { return each->getResult(0); });
  Location location = collectives.front()->getLoc();
  auto start = builder.create<StartOp>(location, ValueRange(values).getTypes());
  auto wait = builder.create<WaitOp>(location, start.getResultTypes(), start.getPending());
  Block &body = start.getBodyRegion().emplaceBlock();
  for (auto [value, arrived] : llvm::zip_equal(values, wait.getValues())) {
    value.replaceAllUsesWith(arrived);
    value.getDefiningOp()->moveBefore(&body, body.end());
  }
  OpBuilder::atBlockEnd(&body).create<StartedOp>(location, values);
  return wait;
}

void inlineStart(WaitOp wait) {
  StartOp start = wait.getStart();
  Operation *end = start.getBody()->getTerminator();
  wait->replaceAllUsesWith(end->getOperands());
  wait.erase();
  end->erase();
  start->getBlock()->getOperations().splice(start->getIterator(), start.getBody()->getOperations());
  start.erase();
}

} // namespace mlir::strew
