#include "transforms/schedule/Chunks.h"

#include "dialect/Elements.h"
#include "dialect/Limits.h"
#include "dialect/RankIndexing.h"
#include "dialect/analysis/Products.h"
#include "dialect/analysis/Structure.h"
#include "dialect/rules/Tensors.h"
#include "support/DeadOps.h"
#include "transforms/schedule/Pieces.h"
#include "transforms/schedule/Rows.h"
#include "transforms/schedule/Stretches.h"
#include "transforms/timeline/Work.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"

#include <utility>
#include <vector>

namespace mlir::strew {

/// A feed-forward layer is up to this many times as wide as its input.
constexpr int64_t kNarrowRatio = 4;
/// Up to twice as many, if that divides the rows evenly.
constexpr int64_t kFewestChunks = 8;

static void sortInBlock(MutableArrayRef<Operation *> ops) {
  llvm::sort(ops, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
}

namespace {

/// The work of one loop.
struct ChunkedPart {
  /// In order. Those of the part's own stretch come last; the others are made again.
  SmallVector<Operation *> ops;
  DenseSet<Operation *> own;
  /// The ops among them that need a result of the loop, and so move behind it.
  SmallVector<Operation *> followers;
};

/// A wide product, and all ops that use or make wide tensors with it.
class WideChain {
public:
  WideChain(EinsumOp seed, const FirstRank &rank)
      : seed(seed), rank(rank), width(rank.shapeOf(seed).back()) {}

  bool match() {
    rowDims[seed] = seed.getType().getRank() - 1;
    return join(seed, seed) && growOverWideTensors() &&
           llvm::any_of(members,
                        [&](Operation *op) {
                          auto structured = dyn_cast<linalg::LinalgOp>(op);
                          return structured && !isProduct(op) &&
                                 structured.getNumReductionLoops() > 0 &&
                                 rowDims.lookup(op->getResult(0)) > 0;
                        }) &&
           divideIntoParts();
  }

  EinsumOp seed;
  RowDims rowDims;
  llvm::SetVector<Operation *> members;
  std::vector<ChunkedPart> parts;
  /// The wide tensors that members make.
  DenseSet<Value> wide;

  bool isMadeAgain(Operation *op) const {
    return llvm::any_of(parts, [&](const ChunkedPart &part) {
      return !part.own.contains(op) && llvm::is_contained(part.ops, op);
    });
  }

private:
  bool isWide(Value tensor) const {
    unsigned count = rowDims.lookup(tensor);
    return count > 0 &&
           ShapedType::getNumElements(ArrayRef(rank.shapeOf(tensor)).drop_front(count)) >= width;
  }

  static bool readsNothing(Operation *op) { return isa<tensor::EmptyOp, linalg::FillOp>(op); }

  /// Notes the rows of the op's tensors, from those of `known`.
  bool follow(Operation *op, Value known) {
    std::optional<RowDims> found = followRows(op, known, rowDims.lookup(known));
    if (!found)
      return false;
    for (auto [tensor, count] : *found)
      if (rowDims.try_emplace(tensor, count).first->second != count)
        return false;
    return true;
  }

  bool join(Operation *op, Value known) { return !members.insert(op) || follow(op, known); }

  bool growOverWideTensors() {
    for (size_t next = 0; next < rowDims.size(); ++next) {
      Value tensor = rowDims.begin()[next].first;
      Operation *maker = tensor.getDefiningOp();
      if (!isWide(tensor) || !maker || maker->getBlock() != seed->getBlock() ||
          !followRows(maker, tensor, rowDims.lookup(tensor)))
        continue;
      if (!join(maker, tensor))
        return false;
      wide.insert(tensor);
      for (Operation *user : tensor.getUsers())
        if (!readsNothing(maker) && !isa<tensor::DimOp>(user) &&
            !join(seed->getBlock()->findAncestorOpInBlock(*user), tensor))
          return false;
    }
    return true;
  }

  bool makesNarrow(Operation *op) const {
    return llvm::any_of(op->getResults(), [&](Value result) { return !isWide(result); });
  }

  /// `ops` are those of a stretch.
  bool addPart(ArrayRef<Operation *> ops) {
    DenseSet<Operation *> dependent;
    auto getReadMakers = [](Operation *op) {
      return isa<tensor::DimOp>(op) ? SmallVector<Operation *>() : getMakers(op);
    };
    for (Operation *op : ops)
      if ((members.contains(op) && makesNarrow(op)) ||
          llvm::any_of(getReadMakers(op), [&](Operation *x) { return dependent.contains(x); }))
        dependent.insert(op);
    llvm::SetVector<Operation *> needed;
    for (Operation *op : ops)
      if (members.contains(op) && (makesNarrow(op) || !isMemoryEffectFree(op)))
        needed.insert(op);
    if (needed.empty())
      return true;
    for (size_t next = 0; next < needed.size(); ++next) {
      for (Operation *maker : getMakers(needed[next])) {
        bool makesWide = members.contains(maker) && !makesNarrow(maker);
        if (!makesWide && !dependent.contains(maker))
          continue;
        // No chunk can wait for a sum over all of them.
        const auto results = maker->getResults();
        auto used = llvm::find_if(results, [&](Value each) { return rowDims.lookup(each) > 0; });
        if (used == results.end() || !follow(maker, *used) ||
            llvm::any_of(results, [&](Value each) { return rowDims.lookup(each) == 0; }))
          return false;
        needed.insert(maker);
      }
      // A wide result of an op that another loop has run is gone.
      for (Value tensor : getReadTensors(needed[next]))
        if (wide.contains(tensor) && !needed.contains(tensor.getDefiningOp()))
          return false;
    }
    ChunkedPart &part = parts.emplace_back(needed.takeVector());
    sortInBlock(part.ops);
    for (Operation *op : ops) {
      if (llvm::is_contained(part.ops, op))
        part.own.insert(op);
      else if (dependent.contains(op) && !members.contains(op) &&
               op->isBeforeInBlock(part.ops.back()))
        part.followers.push_back(op);
    }
    return true;
  }

  bool divideIntoParts() {
    SmallVector<Operation *> ops;
    for (Operation &op : *seed->getBlock()) {
      if (!endsStretch(&op))
        ops.push_back(&op);
      else if (!addPart(std::exchange(ops, {})))
        return false;
    }
    return llvm::any_of(parts,
                        [&](const ChunkedPart &x) { return llvm::is_contained(x.ops, seed); });
  }

  const FirstRank &rank;
  int64_t width;
};

/// Replaces one part with a loop.
class ChunkLoop {
public:
  ChunkLoop(WideChain &chain, const ChunkedPart &part)
      : chain(chain), part(part), b(chain.seed.getLoc(), part.ops.back()), outside(b) {}

  void build() {
    IndexValue rows(1);
    for (unsigned dim : llvm::seq(rowDimsOf(chain.seed)))
      rows = rows * IndexValue(b, b.getLoc(), findSizeBefore(b, chain.seed, dim));
    rowCount = rows.get(b);
    int64_t count = kFewestChunks;
    std::optional<int64_t> known = getConstantIntValue(rowCount);
    while (known && *known % count != 0 && count < 2 * kFewestChunks)
      ++count;
    IndexValue height = (rows + IndexValue(count - 1)) / IndexValue(count);

    SmallVector<Value> outputs = findOutputs();
    auto inits = llvm::map_to_vector(outputs, [&](Value output) { return createInit(output); });
    auto constant = [&](int64_t number) { return b.create<arith::ConstantIndexOp>(number); };
    Value zero = constant(0), end = constant(count), one = constant(1);
    auto loop = b.create<scf::ForOp>(zero, end, one, inits,
                                     [](OpBuilder &, Location, Value, ValueRange) {});
    outside.setInsertionPoint(loop);
    b.setInsertionPointToStart(loop.getBody());
    IndexValue start = IndexValue(b, b.getLoc(), loop.getInductionVar()) * height;
    if (!known || *known % count != 0) {
      start = minOf(start, rows);
      height = minOf(height, rows - start);
    }
    span = {start.get(b), height.get(b)};
    carried.map(outputs, loop.getRegionIterArgs());
    for (Operation *op : part.ops)
      runOnChunk(op);
    b.create<scf::YieldOp>(llvm::map_to_vector(outputs, [&](Value output) {
      Value chunk = chunks.lookup(output);
      return rowDimsOf(output) == 0
                 ? chunk
                 : insertSpan(b, reshapeTo(b, chunk, flatSizes(output, span.size)),
                              carried.lookup(output), 0, span);
    }));

    b.setInsertionPointAfter(loop);
    for (auto [output, whole] : llvm::zip_equal(outputs, loop.getResults())) {
      Value restored = rowDimsOf(output) == 0
                           ? convertFloats(b, b.getLoc(), whole, getElementTypeOrSelf(output))
                           : reshapeTo(b, whole, sizesOf(output));
      restored = castTensor(b, b.getLoc(), restored, output.getType());
      output.replaceAllUsesWith(restored);
      chain.rowDims.insert({restored, rowDimsOf(output)});
    }
    for (Operation *follower : part.followers)
      follower->moveBefore(part.ops.back());
  }

private:
  unsigned rowDimsOf(Value tensor) const { return chain.rowDims.lookup(tensor); }

  /// What the loop must leave behind: all but the wide tensors, if another op reads it.
  SmallVector<Value> findOutputs() const {
    SmallVector<Value> outputs;
    for (Operation *op : part.ops)
      for (Value result : op->getResults())
        if (part.own.contains(op) && !chain.wide.contains(result) &&
            (rowDimsOf(result) == 0 || llvm::any_of(result.getUsers(), [&](Operation *user) {
               user = op->getBlock()->findAncestorOpInBlock(*user);
               return !part.own.contains(user) || chain.isMadeAgain(user);
             })))
          outputs.push_back(result);
    return outputs;
  }

  SmallVector<OpFoldResult> sizesOf(Value tensor) {
    return llvm::map_to_vector(llvm::seq<unsigned>(typeOf(tensor).getRank()),
                               [&](unsigned dim) { return findSizeBefore(outside, tensor, dim); });
  }

  /// With its rows as one dimension of this size.
  SmallVector<OpFoldResult> flatSizes(Value tensor, OpFoldResult rows) {
    SmallVector<OpFoldResult> sizes = sizesOf(tensor);
    sizes.erase(sizes.begin(), sizes.begin() + rowDimsOf(tensor) - 1);
    sizes.front() = rows;
    return sizes;
  }

  /// A chunk keeps its tensor's rank, so that ops keep their maps.
  SmallVector<OpFoldResult> chunkSizes(Value tensor) {
    SmallVector<OpFoldResult> sizes = flatSizes(tensor, span.size);
    sizes.insert(sizes.begin(), rowDimsOf(tensor) - 1, b.getIndexAttr(1));
    return sizes;
  }

  Value createInit(Value output) {
    Type element = getElementTypeOrSelf(output);
    if (rowDimsOf(output) > 0)
      return b.create<tensor::EmptyOp>(flatSizes(output, rowCount), element);
    if (auto structured = output.getDefiningOp<linalg::LinalgOp>())
      return convertFloats(b, b.getLoc(),
                           structured.getTiedOpOperand(cast<OpResult>(output))->get(),
                           sumTypeOf(element));
    return createZeros(b, sizesOf(output), sumTypeOf(element));
  }

  Value chunkOf(Value tensor) {
    if (rowDimsOf(tensor) > 0 && !chunks.contains(tensor)) {
      Value flat = reshapeTo(outside, tensor, flatSizes(tensor, rowCount));
      chunks.map(tensor, reshapeTo(b, extractSpan(b, flat, 0, span), chunkSizes(tensor)));
    }
    return chunks.lookupOrDefault(tensor);
  }

  void runOnChunk(Operation *op) {
    b.setLoc(op->getLoc());
    op->walk([&](Operation *user) {
      for (Value operand : user->getOperands())
        chunkOf(operand);
    });
    Operation *before = b.getInsertionBlock()->empty() ? nullptr : &b.getInsertionBlock()->back();
    chunks.map(op->getResults(), createCopy(op));
    if (!part.own.contains(op) && &b.getInsertionBlock()->back() != before)
      b.getInsertionBlock()->back().setAttr(kRecomputedAttr, b.getUnitAttr());
  }

  SmallVector<Value> createCopy(Operation *op) {
    Value result = op->getResult(0);
    if (isa<tensor::EmptyOp>(op))
      return {b.create<tensor::EmptyOp>(chunkSizes(result), getElementTypeOrSelf(result))};
    Value input = chunkOf(op->getOperand(0));
    if (isa<ViewOp, tensor::CastOp>(op))
      return {reshapeTo(b, input, chunkSizes(result))};
    if (auto reduction = dyn_cast<AllReduceOp>(op))
      return {
          createCollectiveLike(b, reduction, input, tensor::getMixedSizes(b, b.getLoc(), input))};
    if (auto product = dyn_cast<EinsumOp>(op); product && rowDimsOf(result) == 0)
      return {addProduct(
          b, product, llvm::map_to_vector(op->getOperands(), [&](Value x) { return chunkOf(x); }),
          carried.lookup(result))};
    IRMapping mapping = chunks;
    Operation *copy = b.clone(*op, mapping);
    if (auto structured = dyn_cast<linalg::LinalgOp>(copy))
      adoptDestinations(structured, op->getResults());
    else
      copy->getResult(0).setType(
          typeOf(result).clone(decomposeMixedValues(chunkSizes(result)).first));
    return copy->getResults();
  }

  /// A sum over the rows goes on from the last chunk's.
  void adoptDestinations(linalg::LinalgOp copy, ValueRange originals) {
    for (auto [original, init, result] :
         llvm::zip_equal(originals, copy.getDpsInitsMutable(), copy->getResults())) {
      if (rowDimsOf(original) == 0)
        init.set(carried.lookup(original));
      result.setType(init.get().getType());
      Type element = getElementTypeOrSelf(result);
      if (element == getElementTypeOrSelf(original))
        continue;
      OpBuilder before(copy);
      copy->setOperand(0, convertFloats(before, copy.getLoc(), copy->getOperand(0), element));
      for (Value scalar : copy.getBlock()->getArguments())
        scalar.setType(element);
      copy.getBlock()->front().getResult(0).setType(element);
    }
  }

  WideChain &chain;
  const ChunkedPart &part;
  ImplicitLocOpBuilder b;
  /// Builds before the loop.
  ImplicitLocOpBuilder outside;
  OpFoldResult rowCount;
  Span span;
  IRMapping chunks;
  /// For each output, what the earlier chunks have made of it.
  IRMapping carried;
};

} // namespace

static bool isWideProduct(EinsumOp op, const FirstRank &rank) {
  if (!isProduct(op) || op.getType().getRank() < 2)
    return false;
  const ::strew::Shape shape = rank.shapeOf(op);
  const int64_t rows = ShapedType::getNumElements(ArrayRef(shape).drop_back());
  return rows >= 2 * kFewestChunks && llvm::any_of(op.getInputs(), [&](Value input) {
           const ::strew::Shape own = rank.shapeOf(input);
           return ArrayRef(own).drop_back() == ArrayRef(shape).drop_back() &&
                  shape.back() > kNarrowRatio * own.back();
         });
}

static void replaceWithLoops(WideChain &chain) {
  llvm::SetVector<Operation *> gone = chain.members;
  for (const ChunkedPart &part : chain.parts)
    gone.insert_range(part.ops);
  for (Operation *op : gone)
    for (Operation *user : llvm::to_vector(op->getUsers()))
      if (auto dim = dyn_cast<tensor::DimOp>(user); dim && dim.getConstantIndex()) {
        OpBuilder builder(dim);
        OpFoldResult size = findSizeBefore(builder, dim.getSource(), *dim.getConstantIndex());
        dim.replaceAllUsesWith(getValueOrCreateConstantIndexOp(builder, dim.getLoc(), size));
        dim.erase();
      }
  for (const ChunkedPart &part : chain.parts)
    ChunkLoop(chain, part).build();
  SmallVector<Operation *> ordered = gone.takeVector();
  sortInBlock(ordered);
  for (Operation *op : llvm::reverse(ordered))
    if (op->use_empty())
      op->erase();
}

static bool chunkFirstLoss(func::FuncOp local) {
  const FirstRank rank(local);
  for (EinsumOp product : local.getOps<EinsumOp>()) {
    if (!isWideProduct(product, rank))
      continue;
    if (WideChain chain(product, rank); chain.match()) {
      replaceWithLoops(chain);
      removeDeadOps(local);
      return true;
    }
  }
  return false;
}

bool computeLossInChunks(func::FuncOp local) {
  raiseProducts(local);
  const bool hasLoss = chunkFirstLoss(local);
  for (bool hasMore = hasLoss; hasMore;)
    hasMore = chunkFirstLoss(local);
  return hasLoss;
}

} // namespace mlir::strew
