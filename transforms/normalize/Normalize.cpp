#include "transforms/normalize/Normalize.h"

#include "dialect/Elements.h"
#include "dialect/LocalProgram.h"
#include "dialect/rules/Body.h"
#include "transforms/normalize/Rewriting.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cstdint>
#include <deque>
#include <numeric>
#include <utility>

namespace mlir::strew {

static bool isTensor(Type type) { return isa<RankedTensorType>(type); }

static RankedTensorType typeOf(Value value) { return cast<RankedTensorType>(value.getType()); }

/// The sizes of `type`, with `dynamicSize(dim)` for the dynamic ones.
static SmallVector<OpFoldResult> sizesOf(Builder &builder, RankedTensorType type,
                                         function_ref<Value(int64_t)> dynamicSize) {
  return llvm::map_to_vector(llvm::seq(type.getRank()), [&](int64_t dim) -> OpFoldResult {
    if (type.isDynamicDim(dim))
      return dynamicSize(dim);
    return builder.getIndexAttr(type.getDimSize(dim));
  });
}

namespace {

/// Rewrites each op, and then each op that a rewrite made, until none changes.
class Normalizer : RewriterBase::Listener {
public:
  explicit Normalizer(MLIRContext *context) : rewriter(context, this) {}

  void run(func::FuncOp function) {
    function.walk([&](Operation *op) {
      if (op != function)
        enqueue(op);
    });
    for (; !queue.empty(); queue.pop_front())
      if (waiting.erase(queue.front()))
        rewrite(queue.front());
    // Last, since reshapes read their sizes from constants.
    function.walk([&](arith::ConstantOp op) { rewriteConstant(op); });
    eraseDeadOps(function);
  }

private:
  void enqueue(Operation *op) {
    auto isOfInterest = [](Operation *op) {
      return llvm::any_of(op->getResultTypes(), isTensor) ||
             isa<tensor::ExtractOp, tensor::RankOp>(op);
    };
    if (isOfInterest(op) && waiting.insert(op).second)
      queue.push_back(op);
  }

  void notifyOperationInserted(Operation *op, OpBuilder::InsertPoint) override { enqueue(op); }
  void notifyOperationErased(Operation *op) override { waiting.erase(op); }

  void rewrite(Operation *op) {
    if (op->hasAttr(kResultShardingsAttr) ||
        llvm::any_of(op->getOperandTypes(), llvm::IsaPred<UnrankedTensorType>))
      return;
    rewriter.setInsertionPoint(op);
    if (auto sharding = op->getAttrOfType<ShardingAttr>(kShardingAttr))
      detachSharding(op, sharding);
    if (op->hasTrait<OpTrait::Elementwise>() && op->getNumRegions() == 0)
      return rewriteElementwise(op);
    TypeSwitch<Operation *>(op)
        .Case([&](MatmulOp matmul) { decomposeMatmul(rewriter, matmul); })
        .Case<EinsumOp, CatOp, RepeatOp, ViewOp, tensor::ConcatOp, tensor::ReshapeOp,
              tensor::CollapseShapeOp, tensor::ExpandShapeOp, tensor::SplatOp, tensor::GenerateOp,
              tensor::ExtractOp, tensor::InsertOp, tensor::RankOp, linalg::MapOp, linalg::SoftmaxOp,
              linalg::PackOp, linalg::UnPackOp, linalg::LinalgOp>(
            [&](auto typed) { rewriteOp(typed); });
  }

  void detachSharding(Operation *op, ShardingAttr sharding) {
    OpBuilder::InsertionGuard guard(rewriter);
    rewriter.setInsertionPointAfter(op);
    op->removeAttr(kShardingAttr);
    auto placed = RedistributeOp::create(rewriter, op->getLoc(), op->getResult(0), sharding);
    rewriter.replaceAllUsesExcept(op->getResult(0), placed, placed);
  }

  void rewriteElementwise(Operation *op) {
    Location loc = op->getLoc();
    SmallVector<Value> tensors = op->getOperands();
    llvm::erase_if(tensors, [](Value operand) { return !isTensor(operand.getType()); });
    if (tensors.empty())
      return;
    SmallVector<Value> results;
    for (OpResult result : op->getResults()) {
      auto sizes = sizesOf(rewriter, typeOf(result), [&](int64_t dim) {
        return rewriter.createOrFold<tensor::DimOp>(loc, tensors.front(), dim);
      });
      results.push_back(generate(rewriter, loc, sizes, getElementTypeOrSelf(result), tensors,
                                 [&](ValueRange elements, ValueRange) -> Value {
                                   IRMapping mapping;
                                   mapping.map(tensors, elements);
                                   Operation *scalar = op->clone(mapping);
                                   for (Value value : scalar->getResults())
                                     value.setType(getElementTypeOrSelf(value));
                                   return rewriter.insert(scalar)->getResult(
                                       result.getResultNumber());
                                 }));
      inheritAttributes(op, results.back().getDefiningOp());
    }
    rewriter.replaceOp(op, results);
  }

  void rewriteOp(EinsumOp op) {
    if (op.getInputs().size() != 2)
      lowerEinsum(rewriter, op);
  }

  void rewriteOp(CatOp op) {
    SmallVector<Value> inputs = op.getJoinedInputs();
    if (inputs.empty())
      return rewriter.replaceOp(op, op.getInputs().front());
    replaceKeepingAttributes(
        rewriter, op, tensor::ConcatOp::create(rewriter, op.getLoc(), op.getJoinedDim(), inputs));
  }

  /// Drops empty operands, and takes in concatenations that only it uses.
  void rewriteOp(tensor::ConcatOp op) {
    SmallVector<Value> inputs;
    for (Value input : op.getInputs()) {
      auto inner = input.getDefiningOp<tensor::ConcatOp>();
      if (inner && inner.getDim() == op.getDim() && input.hasOneUse() &&
          !inner->hasAttr(kResultShardingsAttr))
        llvm::append_range(inputs, inner.getInputs());
      else if (typeOf(input).getDimSize(op.getDim()) != 0)
        inputs.push_back(input);
    }
    if (inputs.size() > 1)
      op.getInputsMutable().assign(inputs);
    else
      replaceKeepingAttributes(rewriter, op,
                               inputs.empty() ? op.getInputs().front() : inputs.front());
  }

  /// A broadcast into [count, size] for each dimension that repeats, flattened.
  void rewriteOp(RepeatOp op) {
    Location loc = op.getLoc();
    SmallVector<OpFoldResult> given = tensor::getMixedSizes(rewriter, loc, op.getInput());
    int64_t added = op.getType().getRank() - static_cast<int64_t>(given.size());
    SmallVector<OpFoldResult> kept;
    SmallVector<OpFoldResult> wide;
    SmallVector<OpFoldResult> flat;
    SmallVector<int64_t> repeated;
    for (auto [dim, size] : llvm::enumerate(op.getType().getShape())) {
      int64_t from = static_cast<int64_t>(dim) - added;
      int64_t base = from < 0 ? 1 : op.getInput().getType().getDimSize(from);
      bool repeats = from < 0 || base != size;
      if (repeats) {
        repeated.push_back(static_cast<int64_t>(wide.size()));
        wide.push_back(rewriter.getIndexAttr(size / base));
      }
      if (!repeats || base != 1)
        wide.push_back(kept.emplace_back(given[from]));
      flat.push_back(repeats ? rewriter.getIndexAttr(size) : given[from]);
    }
    Value input = createView(rewriter, loc, op.getInput(), kept);
    if (!repeated.empty()) {
      Value empty = tensor::EmptyOp::create(rewriter, loc, wide, op.getType().getElementType());
      input = linalg::BroadcastOp::create(rewriter, loc, input, empty, repeated)->getResult(0);
    }
    replaceKeepingAttributes(rewriter, op, createView(rewriter, loc, input, flat));
  }

  void replaceWithView(Operation *op, function_ref<Value(int64_t)> dynamicSize) {
    auto sizes = sizesOf(rewriter, typeOf(op->getResult(0)), dynamicSize);
    replaceKeepingAttributes(rewriter, op,
                             createView(rewriter, op->getLoc(), op->getOperand(0), sizes));
  }

  Value productOfSizes(Location loc, Value tensor, ArrayRef<int64_t> dims) {
    Value product;
    for (int64_t dim : dims) {
      Value size = rewriter.createOrFold<tensor::DimOp>(loc, tensor, dim);
      product = product ? rewriter.createOrFold<arith::MulIOp>(loc, product, size) : size;
    }
    return product ? product : rewriter.create<arith::ConstantIndexOp>(loc, 1);
  }

  /// Makes dynamic sizes explicit, and merges the view with one before it.
  void rewriteOp(ViewOp op) {
    Location loc = op.getLoc();
    RankedTensorType from = op.getInput().getType();
    RankedTensorType to = op.getType();
    auto earlier = op.getInput().getDefiningOp<ViewOp>();
    bool isExplicit = op.getSizes().size() == to.getNumDynamicDims();
    if (isExplicit && (!earlier || earlier->hasAttr(kResultShardingsAttr)) &&
        (from != to || !to.hasStaticShape()))
      return;
    SmallVector<int64_t> dynamicDims;
    for (int64_t dim : llvm::seq(from.getRank()))
      if (from.isDynamicDim(dim))
        dynamicDims.push_back(dim);
    auto staticCount = [](RankedTensorType type) {
      return ShapedType::getNumElements(
          llvm::filter_to_vector(type.getShape(), ShapedType::isStatic));
    };
    replaceWithView(op, [&](int64_t dim) -> Value {
      if (isExplicit)
        return op.getSizes()[to.getDynamicDimIndex(dim)];
      if (to.getNumDynamicDims() > 1)
        return productOfSizes(loc, op.getInput(), dynamicDims[to.getDynamicDimIndex(dim)]);
      int64_t common = std::gcd(staticCount(from), staticCount(to));
      auto constant = [&](int64_t count) {
        return rewriter.create<arith::ConstantIndexOp>(loc, count / common);
      };
      Value dynamicCount = productOfSizes(loc, op.getInput(), dynamicDims);
      Value count =
          rewriter.createOrFold<arith::MulIOp>(loc, dynamicCount, constant(staticCount(from)));
      return rewriter.createOrFold<arith::DivSIOp>(loc, count, constant(staticCount(to)));
    });
  }

  void rewriteOp(tensor::ReshapeOp op) {
    Location loc = op.getLoc();
    replaceWithView(op, [&](int64_t dim) -> Value {
      Value index = rewriter.create<arith::ConstantIndexOp>(loc, dim);
      Value size = rewriter.createOrFold<tensor::ExtractOp>(loc, op.getShape(), index);
      if (size.getType().isIndex())
        return size;
      if (auto cast = size.getDefiningOp<arith::IndexCastOp>();
          cast && cast.getIn().getType().isIndex())
        return cast.getIn();
      return rewriter.createOrFold<arith::IndexCastOp>(loc, rewriter.getIndexType(), size);
    });
  }

  void rewriteOp(tensor::CollapseShapeOp op) {
    replaceWithView(op, [&](int64_t dim) {
      return productOfSizes(op.getLoc(), op.getSrc(), op.getReassociationIndices()[dim]);
    });
  }

  void rewriteOp(tensor::ExpandShapeOp op) {
    SmallVector<OpFoldResult> sizes = op.getMixedOutputShape();
    replaceWithView(op, [&](int64_t dim) -> Value {
      // A dimension that is not split keeps its size, whatever value names it.
      for (auto [source, group] : llvm::enumerate(op.getReassociationIndices()))
        if (ArrayRef(group) == ArrayRef(dim))
          return productOfSizes(op.getLoc(), op.getSrc(), static_cast<int64_t>(source));
      return getValueOrCreateConstantIndexOp(rewriter, op.getLoc(), sizes[dim]);
    });
  }

  void replaceWithFill(Operation *op, Value scalar, ValueRange dynamicSizes) {
    Value empty =
        tensor::EmptyOp::create(rewriter, op->getLoc(), op->getResult(0).getType(), dynamicSizes);
    replaceKeepingAttributes(
        rewriter, op, linalg::FillOp::create(rewriter, op->getLoc(), scalar, empty).getResult(0));
  }

  void rewriteOp(tensor::SplatOp op) { replaceWithFill(op, op.getInput(), op.getDynamicSizes()); }

  void rewriteConstant(arith::ConstantOp op) {
    auto splat = dyn_cast<SplatElementsAttr>(op.getValue());
    if (!splat || !isTensor(op.getType()) || op->use_empty() ||
        op->getParentOfType<linalg::LinalgOp>())
      return;
    rewriter.setInsertionPoint(op);
    auto value = splat.getSplatValue<Attribute>();
    Value scalar;
    if (auto parts = dyn_cast<ArrayAttr>(value))
      scalar = complex::ConstantOp::create(rewriter, op.getLoc(), splat.getElementType(), parts);
    else
      scalar = arith::ConstantOp::create(rewriter, op.getLoc(), cast<TypedAttr>(value));
    replaceWithFill(op, scalar, {});
  }

  /// Copies the body of `op` with `arguments` for its block's, and gives what it yields.
  Value inlineBody(Operation *op, ValueRange arguments) {
    Block &body = op->getRegion(0).front();
    IRMapping mapping;
    mapping.map(body.getArguments(), arguments);
    for (Operation &step : body.without_terminator())
      rewriter.clone(step, mapping);
    return mapping.lookupOrDefault(body.getTerminator()->getOperand(0));
  }

  void rewriteOp(tensor::GenerateOp op) {
    RankedTensorType type = op.getType();
    auto sizes = getMixedValues(type.getShape(), op.getDynamicExtents(), rewriter);
    replaceKeepingAttributes(
        rewriter, op,
        generate(rewriter, op.getLoc(), sizes, type.getElementType(), {},
                 [&](ValueRange, ValueRange indices) { return inlineBody(op, indices); }));
  }

  void rewriteOp(linalg::MapOp op) {
    auto sizes = tensor::getMixedSizes(rewriter, op.getLoc(), op.getInit());
    replaceKeepingAttributes(
        rewriter, op,
        generate(rewriter, op.getLoc(), sizes, getElementTypeOrSelf(op.getInit()), op.getInputs(),
                 [&](ValueRange elements, ValueRange) { return inlineBody(op, elements); }));
  }

  /// One element of a large tensor is a slice, whose rule spares gathering the tensor.
  void rewriteOp(tensor::ExtractOp op) {
    constexpr int64_t kMostToGather = 64;
    RankedTensorType type = op.getTensor().getType();
    if ((type.hasStaticShape() && type.getNumElements() <= kMostToGather) ||
        !isa<func::FuncOp, scf::ForOp, scf::WhileOp, scf::IfOp>(op->getParentOp()) ||
        op->getParentOfType<linalg::LinalgOp>() || op->getParentOfType<tensor::GenerateOp>())
      return;
    SmallVector<OpFoldResult> ones(type.getRank(), rewriter.getIndexAttr(1));
    Value element = tensor::ExtractSliceOp::create(rewriter, op.getLoc(),
                                                   type.clone(ArrayRef<int64_t>()), op.getTensor(),
                                                   getAsOpFoldResult(op.getIndices()), ones, ones);
    op->setOperands(element);
  }

  void rewriteOp(tensor::InsertOp op) {
    SmallVector<OpFoldResult> ones(op.getIndices().size(), rewriter.getIndexAttr(1));
    Value empty = tensor::EmptyOp::create(rewriter, op.getLoc(), ArrayRef<int64_t>(),
                                          op.getScalar().getType());
    Value element =
        linalg::FillOp::create(rewriter, op.getLoc(), op.getScalar(), empty).getResult(0);
    replaceKeepingAttributes(
        rewriter, op,
        tensor::InsertSliceOp::create(rewriter, op.getLoc(), element, op.getDest(),
                                      getAsOpFoldResult(op.getIndices()), ones, ones));
  }

  void rewriteOp(tensor::RankOp op) {
    rewriter.replaceOpWithNewOp<arith::ConstantIndexOp>(op, typeOf(op.getTensor()).getRank());
  }

  void rewriteOp(linalg::SoftmaxOp op) {
    FailureOr<SmallVector<Value>> results = op.decomposeOperation(rewriter);
    if (succeeded(results))
      replaceKeepingAttributes(rewriter, op, results.value().front());
  }

  // Where these fail, the op stays and gets the warning of an op without a rule.
  void rewriteOp(linalg::PackOp op) { (void)linalg::lowerPack(rewriter, op); }
  void rewriteOp(linalg::UnPackOp op) { (void)linalg::lowerUnPack(rewriter, op); }

  void rewriteOp(linalg::LinalgOp op) {
    if (!op.hasPureTensorSemantics())
      return;
    if (op->getNumResults() > 1 && isa<linalg::GenericOp>(op) &&
        llvm::any_of(op->getResults(), [](Value result) { return result.use_empty(); }) &&
        pruned.insert(op).second)
      return eraseDeadResults(op);
    if (op.getNumReductionLoops() > 0)
      return decomposeArgReduction(rewriter, op);
    // Front ends reuse one destination for many ops, which must not tie their shardings together.
    for (OpOperand &init : op.getDpsInitsMutable())
      if (!init.get().getDefiningOp<tensor::EmptyOp>() && !op.payloadUsesValueFromOperand(&init) &&
          overwritesInit(op, init))
        init.set(tensor::EmptyOp::create(rewriter, op.getLoc(),
                                         tensor::getMixedSizes(rewriter, op.getLoc(), init.get()),
                                         getElementTypeOrSelf(init.get())));
  }

  void eraseDeadResults(Operation *op) {
    RewritePatternSet patterns(op->getContext());
    linalg::populateEraseUnusedOperandsAndResultsPatterns(patterns);
    enqueue(op);
    GreedyRewriteConfig config;
    config.setListener(this)
        .setStrictness(GreedyRewriteStrictness::ExistingAndNewOps)
        .enableFolding(false);
    (void)applyOpPatternsGreedily(op, std::move(patterns), config);
  }

  IRRewriter rewriter;
  std::deque<Operation *> queue;
  DenseSet<Operation *> waiting;
  DenseSet<Operation *> pruned;
};

} // namespace

LogicalResult normalize(ModuleOp module) {
  if (failed(inlineCalls(module)))
    return failure();
  for (func::FuncOp function : module.getOps<func::FuncOp>())
    if (!function->hasAttr(kPartitionedAttr))
      Normalizer(module.getContext()).run(function);
  return success();
}

} // namespace mlir::strew
