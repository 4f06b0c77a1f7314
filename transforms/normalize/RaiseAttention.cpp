// Makes a `strew.attention` of two products with a softmax between them, and a
// `strew.attention_grad` of the four products of their gradient. All or nothing is raised: if any
// other op needs the scores or the weights, they must be stored anyway.

#include "dialect/AttentionOp.h"
#include "dialect/Elements.h"
#include "dialect/analysis/Structure.h"
#include "dialect/rules/Tensors.h"
#include "transforms/normalize/Rewrites.h"
#include "transforms/normalize/Rewriting.h"
#include "transforms/normalize/SoftmaxAlgebra.h"

#include "dialect/analysis/Walk.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"
#include "mlir/IR/TypeUtilities.h"

#include <array>
#include <set>
#include <utility>

namespace mlir::strew {

namespace {

struct EarlierInBlock {
  bool operator()(Operation *a, Operation *b) const { return a->isBeforeInBlock(b); }
};

/// The tensors of one attention that is written out.
struct WrittenAttention {
  explicit WrittenAttention(const Labelled &scores) : scores(scores), algebra(scores) {}

  bool match() {
    auto factors = labelTensors(scores.tensor.getDefiningOp(), scores, Labelled::kKeyFeatures);
    if (!factors || !followUsers() || !algebra.logits)
      return false;
    const bool isKeyFirst = factors->front().has(algebra.keyLabel);
    query = (*factors)[isKeyFirst ? 1 : 0].source();
    key = (*factors)[isKeyFirst ? 0 : 1].source();
    for (int label : scores.labels)
      if (label != Labelled::kUnit && label != algebra.keyLabel)
        (key.has(label) ? batch : rows).push_back(label);
    // The longest is taken for that of the queries.
    llvm::stable_sort(rows, [&](int a, int b) {
      auto size = [&](int dim) {
        return static_cast<uint64_t>(typeOf(scores.tensor).getDimSize(dim));
      };
      return size(a) < size(b);
    });
    return !rows.empty() && isOf(query, ofQueries(Labelled::kKeyFeatures)) &&
           isOf(key, ofKeys(Labelled::kKeyFeatures)) && !products.empty() &&
           llvm::all_of(products, [&](Operation *op) { return sortProduct(op); }) &&
           matchWeightGradients() && agreesInTypes();
  }

  SmallVector<int> ofQueries(int last) const {
    SmallVector<int> labels = batch;
    labels.append(rows);
    labels.push_back(last);
    return labels;
  }

  SmallVector<int> ofKeys(int last) const {
    SmallVector<int> labels = batch;
    labels.append({algebra.keyLabel, last});
    return labels;
  }

  Labelled scores;
  SoftmaxAlgebra algebra;
  SmallVector<int> batch, rows;
  Labelled query, key, value, outputGrad;
  /// The output, and the gradients of the query, the key and the value. Any may be missing.
  std::array<Labelled, 4> results;
  /// In order: the ops up to the logits, the products that end the attention, and the users of
  /// sizes.
  SmallVector<Operation *> changes, products;
  SmallVector<tensor::DimOp> sizes;

private:
  static bool isOf(const Labelled &tensor, ArrayRef<int> labels) {
    return llvm::all_of(labels, [&](int label) { return tensor.has(label); }) &&
           tensor.labels.size() == labels.size() + llvm::count(tensor.labels, Labelled::kUnit);
  }

  bool followUsers() {
    Block *block = scores.tensor.getParentBlock();
    std::set<Operation *, EarlierInBlock> waiting;
    auto addUsers = [&](Value tensor) {
      return llvm::all_of(tensor.getUsers(), [&](Operation *user) {
        return user->getBlock() == block && (waiting.insert(user), true);
      });
    };
    for (bool goesOn = addUsers(scores.tensor); goesOn;) {
      if (waiting.empty())
        return true;
      Operation *op = waiting.extract(waiting.begin()).value();
      if (auto size = dyn_cast<tensor::DimOp>(op); size && size.getConstantIndex())
        sizes.push_back(size);
      else if (isPlainProduct(op))
        products.push_back(op);
      else if ((goesOn = algebra.follow(op) && addUsers(op->getResult(0))) && !algebra.logits)
        changes.push_back(op);
    }
    return false;
  }

  /// Two products that need one tensor must get the same.
  static bool agree(Labelled &known, const Labelled &found) {
    if (!known.tensor)
      known = found.source();
    return known == found.source() || known == beforeWidening(found.source()).source();
  }

  /// JAX widens q and k for their gradients if the scores are wider.
  static Labelled beforeWidening(Labelled given) {
    auto op = given.tensor.getDefiningOp<linalg::GenericOp>();
    if (op && op->getNumOperands() == 2 && op.getBody()->getOperations().size() == 2 &&
        isa_and_present<arith::ExtFOp>(op.getBody()->back().getOperand(0).getDefiningOp()) &&
        op.getBody()->front().getOperand(0) == op.getBody()->getArgument(0) &&
        llvm::all_of(op.getIndexingMapsArray(), [](AffineMap map) { return map.isIdentity(); }))
      given.tensor = op->getOperand(0);
    return given;
  }

  bool sortProduct(Operation *op) {
    const bool isFirst = algebra.find(op->getOperand(0)) != nullptr;
    Value own = op->getOperand(isFirst ? 0 : 1);
    const bool weighs = algebra.areWeights(own);
    const int features = weighs ? Labelled::kValueFeatures : Labelled::kKeyFeatures;
    auto all = labelTensors(op, *algebra.find(own), features);
    if (!all || algebra.find(op->getOperand(isFirst ? 1 : 0)) ||
        !(weighs || algebra.areScoreGradients(own)))
      return false;
    const Labelled &other = (*all)[isFirst ? 1 : 0];
    const bool sumsKeys = other.has(algebra.keyLabel);
    Labelled &result = results[weighs ? (sumsKeys ? 0 : 3) : (sumsKeys ? 1 : 2)];
    Labelled &given = weighs ? (sumsKeys ? value : outputGrad) : (sumsKeys ? key : query);
    return !std::exchange(result, all->back()).tensor && agree(given, other) &&
           isOf(other, sumsKeys ? ofKeys(features) : ofQueries(features)) &&
           isOf(result, sumsKeys ? ofQueries(features) : ofKeys(features));
  }

  bool matchWeightGradients() {
    const Labelled &made = algebra.weightGradients;
    if (!results[1].tensor && !results[2].tensor)
      return value.tensor != nullptr;
    auto all = labelTensors(made.tensor.getDefiningOp(), made, Labelled::kValueFeatures);
    const bool isValueFirst = all && all->front().has(algebra.keyLabel);
    return all && agree(value, (*all)[isValueFirst ? 0 : 1]) &&
           agree(outputGrad, (*all)[isValueFirst ? 1 : 0]) &&
           isOf(value, ofKeys(Labelled::kValueFeatures)) &&
           isOf(outputGrad, ofQueries(Labelled::kValueFeatures));
  }

  bool agreesInTypes() const {
    Type element = getElementTypeOrSelf(query.tensor);
    auto isReadyBefore = [](Value tensor, Operation *op) {
      Operation *maker = tensor.getDefiningOp();
      return !maker || maker->getBlock() != op->getBlock() || maker->isBeforeInBlock(op);
    };
    return isa<Float16Type, BFloat16Type, Float32Type, Float64Type>(element) &&
           isReadyBefore(value.tensor, products.front()) &&
           llvm::all_of(std::array{key, value, outputGrad, results[0]}, [&](const Labelled &each) {
             return !each.tensor || getElementTypeOrSelf(each.tensor) == element;
           });
  }
};

class AttentionRaiser {
public:
  explicit AttentionRaiser(WrittenAttention &written)
      : written(written), b(written.scores.tensor.getLoc(), written.products.front()),
        loops(written.ofQueries(written.algebra.keyLabel)) {}

  void run() {
    for (tensor::DimOp size : written.sizes) {
      OpBuilder::InsertionGuard guard(b);
      b.setInsertionPoint(size);
      int label = written.algebra.find(size.getSource())->labels[*size.getConstantIndex()];
      size.replaceAllUsesWith(getValueOrCreateConstantIndexOp(b, b.getLoc(), sizeOf(label)));
    }
    Value query = arrange(written.query, written.ofQueries(Labelled::kKeyFeatures));
    Value key = arrange(written.key, written.ofKeys(Labelled::kKeyFeatures));
    Value value = arrange(written.value, written.ofKeys(Labelled::kValueFeatures));
    attention =
        b.create<AttentionOp>(query, key, value, 1.0, ValueRange(), ArrayRef<AffineMap>(), nullptr);
    buildRegion();
    Value output = inputMaps.empty() ? attention.getResult() : markEmptyRows();
    replace(0, {output, written.ofQueries(Labelled::kValueFeatures)});

    auto *first = llvm::find_if(written.products, [&](Operation *op) {
      return op->getResult(0) != written.results[0].tensor;
    });
    if (first == written.products.end())
      return;
    b.setInsertionPoint(*first);
    b.setLoc((*first)->getLoc());
    Value outputGrad = arrange(written.outputGrad, written.ofQueries(Labelled::kValueFeatures));
    auto grads = b.create<AttentionGradOp>(attention, output, attention.getLogSumExp(), outputGrad);
    replace(1, {grads.getQueryGrad(), written.ofQueries(Labelled::kKeyFeatures)});
    replace(2, {grads.getKeyGrad(), written.ofKeys(Labelled::kKeyFeatures)});
    replace(3, {grads.getValueGrad(), written.ofKeys(Labelled::kValueFeatures)});
  }

private:
  OpFoldResult sizeOf(const Labelled &in, int label) {
    return label == Labelled::kUnit
               ? b.getIndexAttr(1)
               : tensor::getMixedSize(b, b.getLoc(), in.tensor,
                                      llvm::find(in.labels, label) - in.labels.begin());
  }
  OpFoldResult sizeOf(int label) {
    return sizeOf(written.key.has(label) ? written.key : written.query, label);
  }

  /// The tensor with its dimensions in this order.
  Value arrange(const Labelled &given, ArrayRef<int> wanted) {
    auto sizesFor = [&](ArrayRef<int> labels) {
      return llvm::map_to_vector(labels, [&](int label) { return sizeOf(given, label); });
    };
    auto moves = [](int label) { return label != Labelled::kUnit; };
    auto from = llvm::filter_to_vector(given.labels, moves);
    auto to = llvm::filter_to_vector(wanted, moves);
    Value tensor = createView(b, b.getLoc(), given.tensor, sizesFor(from));
    if (from != to) {
      auto order = llvm::map_to_vector(
          to, [&](int label) -> int64_t { return llvm::find(from, label) - from.begin(); });
      Value empty = b.create<tensor::EmptyOp>(sizesFor(to), getElementTypeOrSelf(tensor));
      tensor = b.create<linalg::TransposeOp>(tensor, empty, order)->getResult(0);
    }
    return createView(b, b.getLoc(), tensor, sizesFor(wanted));
  }

  void replace(size_t number, const Labelled &made) {
    Labelled &old = written.results[number];
    if (!old.tensor)
      return;
    Value tensor =
        convertFloats(b, b.getLoc(), arrange(made, old.labels), getElementTypeOrSelf(old.tensor));
    old.tensor.replaceAllUsesWith(castTensor(b, b.getLoc(), tensor, old.tensor.getType()));
  }

  Value addInput(const Labelled &input) {
    auto exprs = llvm::map_to_vector(input.labels, [&](int label) {
      return label == Labelled::kUnit
                 ? b.getAffineConstantExpr(0)
                 : b.getAffineDimExpr(llvm::find(loops, label) - loops.begin());
    });
    inputMaps.push_back(AffineMap::get(loops.size(), 0, exprs, b.getContext()));
    attention.getInputsMutable().append(input.tensor);
    return attention.getBody()->addArgument(getElementTypeOrSelf(input.tensor), b.getLoc());
  }

  Value addPositions(int label) {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(attention);
    return addInput({generate(b, b.getLoc(), sizeOf(label), b.getIndexType(), {},
                              [](ValueRange, ValueRange indices) { return indices[0]; }),
                     {label}});
  }

  /// What depends on the score is computed in the score's type, and is never rounded.
  Value copyStep(ImplicitLocOpBuilder &inside, Operation &step, IRMapping &scalars) {
    auto operands = llvm::map_to_vector(step.getOperands(),
                                        [&](Value each) { return scalars.lookupOrDefault(each); });
    if (llvm::none_of(operands, [&](Value each) { return ofScore.contains(each); }))
      return inside.clone(step, scalars)->getResult(0);
    if (isa<arith::ExtFOp, arith::TruncFOp>(step))
      return operands[0];
    FloatType wide = attention.getScoreType();
    for (Value &operand : operands) {
      if (std::optional<double> number = getSplatNumber(operand))
        operand = inside.create<arith::ConstantOp>(b.getFloatAttr(wide, *number));
      else if (isa<FloatType>(operand.getType()))
        operand = convertScalarToDtype(inside, b.getLoc(), operand, wide, false);
    }
    Value score = attention.getBody()->getArgument(0);
    std::optional<double> factor = getSplatNumber(operands.back());
    if (isa<arith::MulFOp, arith::DivFOp>(step) && operands[0] == score && factor &&
        score.hasOneUse() && step.getOperand(0).hasOneUse()) {
      double scale = attention.getScale().convertToDouble();
      attention.setScale(APFloat(isa<arith::MulFOp>(step) ? scale * *factor : scale / *factor));
      return score;
    }
    Operation *copy = inside.clone(step);
    copy->setOperands(operands);
    copy->getResult(0).setType(wide);
    ofScore.insert(copy->getResult(0));
    return copy->getResult(0);
  }

  void buildRegion() {
    Operation *end = attention.getBody()->getTerminator();
    ImplicitLocOpBuilder inside(b.getLoc(), end);
    IRMapping scalars;
    scalars.map(written.scores.tensor, attention.getBody()->getArgument(0));
    ofScore.insert(attention.getBody()->getArgument(0));
    for (Operation *op : written.changes) {
      auto structured = dyn_cast<linalg::LinalgOp>(op);
      if (!structured) {
        scalars.map(op->getResult(0), scalars.lookup(op->getOperand(0)));
        continue;
      }
      const Labelled &result = *written.algebra.find(op->getResult(0));
      Block &body = *structured.getBlock();
      SmallVector<Labelled> all = labelTensors(op, result).value_or(SmallVector<Labelled>());
      for (auto [argument, operand] : llvm::zip(body.getArguments(), llvm::drop_end(all))) {
        if (std::optional<double> number = getSplatNumber(operand.tensor))
          scalars.map(argument, inside.create<arith::ConstantOp>(
                                    b.getFloatAttr(argument.getType(), *number)));
        else if (scalars.contains(operand.tensor) || !isTensor(operand.tensor))
          scalars.map(argument, scalars.lookupOrDefault(operand.tensor));
        else
          scalars.map(argument, addInput(operand));
      }
      AffineMap ofResult = structured.getIndexingMapsArray().back();
      for (Operation &step : body.without_terminator()) {
        auto index = dyn_cast<linalg::IndexOp>(step);
        auto dim =
            index ? ofResult.getResultPosition(b.getAffineDimExpr(index.getDim())) : std::nullopt;
        if (dim && result.labels[*dim] != Labelled::kUnit)
          scalars.map(step.getResult(0), addPositions(result.labels[*dim]));
        else
          scalars.map(step.getResult(0), index ? inside.create<arith::ConstantIndexOp>(0)
                                               : copyStep(inside, step, scalars));
      }
      scalars.map(result.tensor, scalars.lookupOrDefault(body.back().getOperand(0)));
    }
    end->setOperand(0,
                    convertScalarToDtype(inside, b.getLoc(), scalars.lookup(written.algebra.logits),
                                         attention.getScoreType(), false));
    attention.setInputMapsAttr(b.getAffineMapArrayAttr(inputMaps));
  }

  /// A softmax gives NaN for a row of -infinity, where the op gives 0.
  Value markEmptyRows() {
    Value output = attention.getResult();
    auto element = cast<FloatType>(getElementTypeOrSelf(output));
    AffineMap all = b.getMultiDimIdentityMap(loops.size());
    SmallVector<utils::IteratorType> iterators(loops.size(), utils::IteratorType::parallel);
    Value empty = b.create<tensor::EmptyOp>(tensor::getMixedSizes(b, b.getLoc(), output), element);
    auto mark = [&](OpBuilder &, Location, ValueRange elements) {
      Value lowest = createIdentity(b, b.getLoc(), attention.getScoreType(), Combiner::Max);
      Value isEmpty = b.create<arith::CmpFOp>(arith::CmpFPredicate::OEQ, elements[1], lowest);
      Value nan = b.create<arith::ConstantOp>(
          b.getFloatAttr(element, APFloat::getQNaN(element.getFloatSemantics())));
      b.create<linalg::YieldOp>(b.create<arith::SelectOp>(isEmpty, nan, elements[0]).getResult());
    };
    return b
        .create<linalg::GenericOp>(empty.getType(), ValueRange{output, attention.getLogSumExp()},
                                   empty, ArrayRef({all, all.dropResult(loops.size() - 1), all}),
                                   iterators, mark)
        .getResult(0);
  }

  WrittenAttention &written;
  ImplicitLocOpBuilder b;
  /// The label of each loop of the op.
  SmallVector<int> loops;
  AttentionOp attention;
  SmallVector<AffineMap> inputMaps;
  DenseSet<Value> ofScore;
};

} // namespace

/// The products from which a few pointwise ops lead to `tensor`.
static void findProductsBefore(Value tensor, int depth, llvm::SetVector<Operation *> &products) {
  constexpr int kDeepest = 12;
  Operation *op = tensor.getDefiningOp();
  if (!op || depth > kDeepest || !isTensor(tensor) || typeOf(tensor).getRank() < 2)
    return;
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  if (isPlainProduct(op))
    products.insert(op);
  else if (isa<ViewOp>(op) || (structured && structured.getNumReductionLoops() == 0))
    for (Value operand :
         op->getOperands().take_front(structured ? structured.getNumDpsInputs() : 1))
      findProductsBefore(operand, depth + 1, products);
}

void raiseAttention(func::FuncOp function) {
  llvm::SetVector<Operation *> products;
  walkOutsideBodies(function, [&](linalg::LinalgOp op) {
    if (isa<arith::MaximumFOp, arith::MaxNumFOp>(op.getBlock()->front()) &&
        op.getNumReductionLoops() == 1)
      findProductsBefore(op->getOperand(0), 0, products);
  });
  for (Operation *product : products) {
    Labelled scores{product->getResult(0)};
    for (auto [dim, size] : llvm::enumerate(typeOf(scores.tensor).getShape()))
      scores.labels.push_back(size == 1 ? Labelled::kUnit : static_cast<int>(dim));
    if (WrittenAttention written(scores); !product->use_empty() && written.match())
      AttentionRaiser(written).run();
  }
}

} // namespace mlir::strew
