// Follows a flattened dimension through the loops that it meets, and gives each of them the
// dimensions that it was made of.

#include "transforms/normalize/Rewrites.h"

#include "dialect/Elements.h"
#include "dialect/LocalProgram.h"
#include "dialect/analysis/Products.h"
#include "dialect/rules/Tensors.h"
#include "dialect/rules/ViewGroups.h"
#include "transforms/normalize/Rewriting.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/IntEqClasses.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/STLExtras.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

namespace mlir::strew {

namespace {

/// The view that made a dimension, if any, and the dimensions of its input that it was made of.
struct Origin {
  ViewOp view;
  ::strew::Range parts;

  ArrayRef<int64_t> inputShape() const { return ViewOp(view).getInput().getType().getShape(); }

  /// Whether the parts may have these sizes, with the dimensions of size 1 next to them if need be.
  /// Where dynamic sizes turn out to differ, the view to the strand's sizes regroups them.
  bool mayBe(ArrayRef<int64_t> sizes) const {
    if (!view || parts.size == 0)
      return false;
    auto count = static_cast<int64_t>(sizes.size());
    auto areOnes = [](ArrayRef<int64_t> extra) {
      return llvm::count(extra, 1) == std::ssize(extra);
    };
    for (int64_t start = std::max<int64_t>(parts.end() - count, 0);
         start <= parts.start && start + count <= std::ssize(inputShape()); ++start) {
      ArrayRef<int64_t> own = inputShape().slice(start, count);
      if (areOnes(own.take_front(parts.start - start)) &&
          areOnes(own.drop_front(parts.end() - start)) &&
          succeeded(verifyCompatibleShape(own, sizes)))
        return true;
    }
    return false;
  }
};

/// What is known of a set of dimensions that loops tie together.
struct Strand {
  SmallVector<Origin> origins;
  /// The first of those with the most parts.
  Origin model;
  bool isBlocked = false;
  bool meetsProduct = false;
  Operation *firstOp = nullptr;
  bool unflattens = false;

  void add(const Origin &origin) {
    origins.push_back(origin);
    if (origin.parts.size > model.parts.size ||
        (model.view && origin.parts.size == model.parts.size &&
         origin.view->isBeforeInBlock(model.view)))
      model = origin;
  }

  void decide() {
    if (isBlocked || !meetsProduct || model.parts.size < 2)
      return;
    ArrayRef<int64_t> sizes = model.inputShape().slice(model.parts.start, model.parts.size);
    unflattens =
        llvm::all_of(origins, [&](const Origin &origin) { return origin.mayBe(sizes); }) &&
        (ShapedType::isStaticShape(model.inputShape()) || model.view->isBeforeInBlock(firstOp));
  }
};

/// Unflattens the strands of one block that come from views alone and pass through a product.
class Unflattener {
public:
  Unflattener(RewriterBase &rewriter, Block &block) : rewriter(rewriter), block(block) {}

  /// Gives the products that it rewrote.
  SmallVector<Operation *> run() {
    for (Operation &op : block)
      if (!isFactory(&op))
        if (std::optional<SmallVector<AffineMap>> maps = getSimpleMaps(&op))
          addLoops(&op, std::move(*maps));
    classes.compress();
    strands.resize(classes.getNumClasses());
    for (const Nest &nest : nests)
      describeLoops(nest);
    for (auto [value, first] : firstDims)
      describeValue(value, first);
    for (Strand &strand : strands)
      strand.decide();
    SmallVector<Operation *> products;
    for (const Nest &nest : nests)
      if (Operation *wider = unflatten(nest); wider && isProduct(wider))
        products.push_back(wider);
    return products;
  }

private:
  struct Nest {
    Operation *op;
    SmallVector<AffineMap> maps;
    unsigned firstLoop;
  };

  static bool isFactory(Operation *op) {
    return isa_and_present<tensor::EmptyOp, linalg::FillOp>(op);
  }

  unsigned grow(int64_t count) {
    classes.grow(elements + count);
    return std::exchange(elements, elements + count);
  }

  void addLoops(Operation *op, SmallVector<AffineMap> maps) {
    unsigned firstLoop = grow(maps.front().getNumDims());
    auto tie = [&](Value value, AffineMap map) {
      if (map.getNumResults() == 0 || isFactory(value.getDefiningOp()))
        return;
      auto [entry, isNew] = firstDims.try_emplace(value);
      if (isNew)
        entry->second = grow(map.getNumResults());
      for (auto [dim, expr] : llvm::enumerate(map.getResults()))
        if (auto loop = dyn_cast<AffineDimExpr>(expr))
          classes.join(entry->second + dim, firstLoop + loop.getPosition());
    };
    for (auto [operand, map] : llvm::zip(op->getOperands(), maps))
      tie(operand, map);
    for (auto [result, map] :
         llvm::zip(op->getResults(), ArrayRef(maps).take_back(op->getNumResults())))
      tie(result, map);
    nests.push_back({op, std::move(maps), firstLoop});
    nested.insert(op);
  }

  Strand &strandAt(unsigned element) { return strands[classes[element]]; }

  void describeLoops(const Nest &nest) {
    bool multiplies = isProduct(nest.op);
    for (unsigned loop : llvm::seq(nest.maps.front().getNumDims())) {
      Strand &strand = strandAt(nest.firstLoop + loop);
      strand.meetsProduct |= multiplies;
      strand.firstOp = strand.firstOp ? strand.firstOp : nest.op;
    }
    nest.op->walk([&](linalg::IndexOp index) {
      if (index->getParentOfType<linalg::LinalgOp>() == nest.op)
        strandAt(nest.firstLoop + index.getDim()).isBlocked = true;
    });
  }

  /// An annotation on the flat form may be one that the unflattened form cannot express.
  static void forEachAnnotatedDim(OpOperand &use, int64_t rank, function_ref<void(int64_t)> visit) {
    ShardingAttr sharding;
    if (auto redistribute = dyn_cast<RedistributeOp>(use.getOwner()))
      sharding = redistribute.getSharding();
    else if (auto terminator = dyn_cast<func::ReturnOp>(use.getOwner()))
      sharding = terminator.getParentOp().getResultAttrOfType<ShardingAttr>(use.getOperandNumber(),
                                                                            kShardingAttr);
    if (sharding)
      sharding.walk([&](PlacementAttr placement) {
        if (placement.getKind() == PlacementKind::Shard)
          visit((placement.getDim() + rank) % rank);
      });
  }

  void describeValue(Value value, unsigned first) {
    int64_t rank = typeOf(value).getRank();
    for (OpOperand &use : value.getUses())
      forEachAnnotatedDim(use, rank, [&](int64_t dim) { strandAt(first + dim).isBlocked = true; });
    if (nested.contains(value.getDefiningOp()))
      return;
    SmallVector<Origin> origins(rank);
    if (auto view = value.getDefiningOp<ViewOp>(); view && view->getBlock() == &block)
      for (const ViewGroup &group : getViewGroups(view))
        if (group.result.size == 1)
          origins[group.result.start] = {view, group.input};
    for (auto [dim, origin] : llvm::enumerate(origins))
      strandAt(first + dim).add(origin);
  }

  /// `value` with `sizes`. A fill or an empty tensor is made anew, so that it stays recognisable.
  Value reshape(Value value, ArrayRef<OpFoldResult> sizes, Location loc) {
    if (!isFactory(value.getDefiningOp()))
      return createLikelyView(rewriter, loc, value, sizes);
    Value empty = rewriter.create<tensor::EmptyOp>(loc, sizes, getElementTypeOrSelf(value));
    auto fill = value.getDefiningOp<linalg::FillOp>();
    return fill ? rewriter.create<linalg::FillOp>(loc, fill.value(), empty).getResult(0) : empty;
  }

  Operation *unflatten(const Nest &nest) {
    Operation *op = nest.op;
    Location loc = op->getLoc();
    // Loop i becomes loops [starts[i], starts[i + 1]).
    SmallVector<unsigned> starts{0};
    for (unsigned loop : llvm::seq(nest.maps.front().getNumDims())) {
      const Strand &strand = strandAt(nest.firstLoop + loop);
      starts.push_back(starts.back() + (strand.unflattens ? strand.model.parts.size : 1));
    }
    if (starts.back() == starts.size() - 1 || starts.back() > kMostLoops)
      return nullptr;
    rewriter.setInsertionPoint(op);
    SmallVector<AffineMap> maps;
    SmallVector<Value> operands;
    SmallVector<SmallVector<OpFoldResult>> loopSizes(starts.size() - 1);
    for (auto [index, map] : llvm::enumerate(nest.maps)) {
      SmallVector<AffineExpr> exprs;
      SmallVector<OpFoldResult> sizes;
      for (auto [dim, expr] : llvm::enumerate(map.getResults())) {
        auto loop = dyn_cast<AffineDimExpr>(expr);
        if (!loop) {
          exprs.push_back(expr);
          sizes.push_back(rewriter.getIndexAttr(1));
          continue;
        }
        unsigned position = loop.getPosition();
        for (unsigned wider : llvm::seq(starts[position], starts[position + 1]))
          exprs.push_back(rewriter.getAffineDimExpr(wider));
        Strand &strand = strandAt(nest.firstLoop + position);
        if (auto [view, parts] = strand.model; strand.unflattens)
          for (int64_t part : llvm::seq(parts.start, parts.end()))
            sizes.push_back(tensor::getMixedSize(rewriter, loc, view.getInput(), part));
        else if (index < op->getNumOperands())
          sizes.push_back(tensor::getMixedSize(rewriter, loc, op->getOperand(index), dim));
        else
          sizes.push_back(loopSizes[position].front());
        loopSizes[position].push_back(sizes.back());
      }
      maps.push_back(AffineMap::get(starts.back(), 0, exprs, op->getContext()));
      if (index == op->getNumOperands()) {
        Type type = typeOf(op->getResult(0)).clone(decomposeMixedValues(sizes).first);
        return replace(op, rewriter.create<EinsumOp>(loc, type, operands, maps));
      }
      Value operand = op->getOperand(index);
      operands.push_back(sizes.size() == map.getNumResults() ? operand
                                                             : reshape(operand, sizes, loc));
    }
    auto structured = cast<linalg::LinalgOp>(op);
    SmallVector<utils::IteratorType> iterators;
    for (auto [loop, iterator] : llvm::enumerate(structured.getIteratorTypesArray()))
      iterators.resize(starts[loop + 1], iterator);
    ValueRange inits = ValueRange(operands).take_back(op->getNumResults());
    auto generic = rewriter.create<linalg::GenericOp>(loc, inits.getTypes(),
                                                      ValueRange(operands).drop_back(inits.size()),
                                                      inits, maps, iterators);
    generic.getRegion().takeBody(op->getRegion(0));
    generic.walk([&](linalg::IndexOp index) {
      if (index->getParentOfType<linalg::LinalgOp>() == generic)
        index.setDim(starts[index.getDim()]);
    });
    return replace(op, generic);
  }

  /// Gives users the flat results again; those that are unflattened too look through these views.
  Operation *replace(Operation *op, Operation *wider) {
    inheritAttributes(op, wider);
    SmallVector<Value> flat;
    auto shapes = flatShapes(op);
    for (auto [result, sizes] : llvm::zip(wider->getResults(), shapes))
      flat.push_back(createLikelyView(rewriter, op->getLoc(), result, sizes));
    rewriter.replaceOp(op, flat);
    return wider;
  }

  /// The sizes of the results of `op`, in terms of its operands.
  SmallVector<SmallVector<OpFoldResult>> flatShapes(Operation *op) {
    auto einsum = dyn_cast<EinsumOp>(op);
    if (einsum)
      return {getEinsumSizes(rewriter, einsum)};
    return llvm::map_to_vector(op->getOperands().take_back(op->getNumResults()), [&](Value init) {
      return tensor::getMixedSizes(rewriter, op->getLoc(), init);
    });
  }

  RewriterBase &rewriter;
  Block &block;
  /// The elements are loops, and dimensions of values.
  llvm::IntEqClasses classes;
  unsigned elements = 0;
  llvm::MapVector<Value, unsigned> firstDims;
  std::vector<Nest> nests;
  DenseSet<Operation *> nested;
  std::vector<Strand> strands;
};

} // namespace

SmallVector<Operation *> unflattenProducts(RewriterBase &rewriter, Block &block) {
  return Unflattener(rewriter, block).run();
}

} // namespace mlir::strew
