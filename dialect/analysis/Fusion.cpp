// Walks each block backwards, so that an op knows the kernels in which its users are computed. It
// joins them unless that repeats too much work or holds more memory than storing its result would.

#include "dialect/analysis/Fusion.h"

#include "dialect/Dialect.h"
#include "dialect/Elements.h"
#include "dialect/analysis/AssumedSizes.h"
#include "dialect/analysis/Constants.h"
#include "dialect/analysis/Structure.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::strew {

using linalg::LinalgOp;

namespace {

constexpr size_t kMostEvaluations = 4;
constexpr int64_t kMostOpsInKernel = 96;

/// One place at which a kernel computes a value.
struct Evaluation {
  /// The op that is stored.
  Operation *root;
  /// Identifies the slices and reshapes on the way, which maps do not describe.
  llvm::hash_code path;
  /// From the root's loops, or the last slice's or reshape's indices, to the value's.
  AffineMap map;

  bool operator==(const Evaluation &) const = default;
};

struct Demand {
  SmallVector<Evaluation, 2> evaluations;
  /// Some kernel needs an element in many iterations.
  bool isBroadcast = false;
  /// What the fused users already compute more than once.
  int64_t repeatedCost = 0;
};

struct Root {
  /// How many allocations and barriers there are from here to the block's end.
  int64_t allocations = 0;
  int64_t barriers = 0;
  int64_t fusedOps = 0;
};

int64_t costOf(Operation *op) {
  if (op->hasTrait<OpTrait::ConstantLike>() || op->hasTrait<OpTrait::IsTerminator>() ||
      isa<linalg::IndexOp>(op))
    return 0;
  if (isa<arith::DivFOp, math::SqrtOp, math::RsqrtOp, tensor::ExtractOp>(op))
    return 4;
  if (isa<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp, arith::RemFOp>(op))
    return 16;
  return isa<arith::ArithDialect>(op->getDialect()) || isa<math::AbsFOp, math::FmaOp>(op) ? 1 : 16;
}

double estimateBytes(Value tensor) {
  auto type = cast<ShapedType>(tensor.getType());
  double bytes = getElementBytes(type.getElementType());
  for (int64_t size : type.getShape())
    bytes *= ShapedType::isDynamic(size) ? kAssumedSize : size;
  return bytes;
}

/// The memory that an input needs.
Value storedSource(Value tensor) {
  constexpr int kMostSteps = 8;
  for (int step = 0; step < kMostSteps; ++step) {
    auto generic = tensor.getDefiningOp<LinalgOp>();
    OpOperand *viewed = generic ? viewedOperand(generic) : nullptr;
    if (!viewed)
      break;
    tensor = viewed->get();
  }
  return tensor;
}

bool isReindexing(Operation *op) {
  if (auto view = dyn_cast<strew::ViewOp>(op))
    return bool(splittingMap(cast<ShapedType>(view->getOperand(0).getType()), view.getType()));
  return isa<tensor::ExtractSliceOp, tensor::CastOp>(op) ||
         (isa<LocalSliceOp>(op) && !getShardedConstant(op));
}

class Chooser {
public:
  explicit Chooser(const HostOptions &options) : options(options) {}

  void visit(Block &block) {
    here = {};
    for (Operation &op : llvm::reverse(block)) {
      if (std::optional<Demand> demand = tryFusing(&op)) {
        for (const Evaluation &evaluation : demand->evaluations)
          ++roots[evaluation.root].fusedOps;
        fused[&op] = std::move(*demand);
        continue;
      }
      here.allocations += allocates(&op);
      here.barriers += isa<strew::BarrierOp>(op);
      roots[&op] = here;
    }
  }

  DenseSet<Operation *> fusedOps() const { return {llvm::from_range, fused.keys()}; }

private:
  static bool allocates(Operation *op) {
    if (auto generic = dyn_cast<LinalgOp>(op))
      return !viewedOperand(generic) && !isUniform(generic);
    return !isa<tensor::EmptyOp, arith::ConstantOp, strew::ViewOp>(op) && !isReindexing(op) &&
           llvm::any_of(op->getResultTypes(), llvm::IsaPred<TensorType>);
  }

  static bool isUniform(LinalgOp op) {
    return op.getBlock()->without_terminator().empty() &&
           llvm::none_of(op->getOpOperands(), [](OpOperand &use) {
             return isa<TensorType>(use.get().getType()) && readsElements(use);
           });
  }

  std::optional<Demand> tryFusing(Operation *op) {
    auto generic = dyn_cast<LinalgOp>(op);
    if (generic ? op->getNumResults() != 1 || !isPointwise(generic) || !isMemoryEffectFree(op)
                : !isReindexing(op))
      return std::nullopt;
    Demand demand;
    for (OpOperand &use : op->getUses())
      if (readsElements(use) && (use.getOwner()->getBlock() != op->getBlock() || !add(use, demand)))
        return std::nullopt;
    for (const Evaluation &evaluation : demand.evaluations) {
      const Root &root = roots[evaluation.root];
      if (root.barriers != here.barriers || root.fusedOps >= kMostOpsInKernel)
        return std::nullopt;
    }
    if (generic && !viewedOperand(generic) && !isWorthFusing(generic, demand))
      return std::nullopt;
    return demand;
  }

  bool isWorthFusing(LinalgOp op, Demand &demand) {
    double resultBytes = estimateBytes(op->getResult(0)), readBytes = 0, heldBytes = 0;
    llvm::SmallDenseSet<Value> sources;
    for (OpOperand &use : op->getOpOperands()) {
      if (!isa<TensorType>(use.get().getType()) || !readsElements(use))
        continue;
      Value source = storedSource(use.get());
      auto producer = source.getDefiningOp<LinalgOp>();
      if (!sources.insert(source).second || (producer && isUniform(producer)))
        continue;
      readBytes += estimateBytes(source);
      if (isa<OpResult>(source) && !source.getDefiningOp<arith::ConstantOp>())
        heldBytes += estimateBytes(source);
    }

    int64_t cost = bodyCost(*op.getBlock());
    auto repeats = std::max<int64_t>(std::ssize(demand.evaluations) - 1, 0);
    if (demand.isBroadcast && (readBytes > 0 || cost > 4))
      return false;
    // Room for a row's statistics or a bias beside one full input.
    double allowance = 1.75 * resultBytes;
    demand.repeatedCost += repeats * cost;
    if (repeats > 0 && (demand.repeatedCost > options.recomputeBudget || readBytes > allowance))
      return false;
    return heldBytes <= allowance ||
           llvm::all_of(demand.evaluations, [&](const Evaluation &evaluation) {
             return roots[evaluation.root].allocations == here.allocations;
           });
  }

  /// Whether the user can compute the operand's elements as it needs them.
  bool add(OpOperand &use, Demand &demand) {
    Operation *user = use.getOwner();
    auto identity = [&] {
      return AffineMap::getMultiDimIdentityMap(cast<ShapedType>(use.get().getType()).getRank(),
                                               user->getContext());
    };
    auto found = fused.find(user);
    SmallVector<Evaluation, 2> evaluations;
    if (found != fused.end()) {
      evaluations = found->second.evaluations;
      demand.isBroadcast |= found->second.isBroadcast;
      demand.repeatedCost = std::max(demand.repeatedCost, found->second.repeatedCost);
    }

    if (auto generic = dyn_cast<LinalgOp>(user)) {
      AffineMap map = generic.getMatchingIndexingMap(&use);
      demand.isBroadcast |= revisits(generic, map);
      if (found == fused.end()) {
        if (viewedOperand(generic) || isBlasProduct(generic, options) ||
            (isOutput(generic, use) && !isPointwise(generic)))
          return false;
        evaluations.push_back({user, 0, map});
      } else {
        AffineMap written = generic.getMatchingIndexingMap(&outputsOf(generic).back());
        for (Evaluation &evaluation : evaluations)
          evaluation.map = compose(map, written, evaluation.map);
      }
    } else if (found != fused.end()) {
      for (Evaluation &evaluation : evaluations) {
        evaluation.path = llvm::hash_combine(evaluation.path, user, evaluation.map);
        evaluation.map = identity();
      }
    } else if (isa<tensor::ConcatOp>(user) ||
               (isa<tensor::InsertSliceOp, tensor::PadOp>(user) && use.getOperandNumber() == 0)) {
      evaluations.push_back({user, 0, identity()});
    } else {
      return false;
    }

    for (const Evaluation &evaluation : evaluations)
      if (!llvm::is_contained(demand.evaluations, evaluation))
        demand.evaluations.push_back(evaluation);
    return demand.evaluations.size() <= kMostEvaluations;
  }

  /// Layers repeat, and composing is slow.
  AffineMap compose(AffineMap read, AffineMap written, AffineMap toResult) {
    AffineMap &known = compositions[{read, written, toResult}];
    if (!known)
      known = read.compose(inverseAndBroadcastProjectedPermutation(written)).compose(toResult);
    return known;
  }

  static bool revisits(LinalgOp op, AffineMap map) {
    const llvm::SmallBitVector indexing = loopsIndexing(map);
    return !indexing.all() && !(indexing | unitLoops(op)).all();
  }

  const HostOptions &options;
  Root here;
  DenseMap<Operation *, Demand> fused;
  DenseMap<Operation *, Root> roots;
  DenseMap<std::tuple<AffineMap, AffineMap, AffineMap>, AffineMap> compositions;
};

} // namespace

int64_t bodyCost(Block &body) {
  int64_t cost = 0;
  body.walk([&](Operation *inner) { cost += costOf(inner); });
  return cost;
}

DenseSet<Operation *> chooseFusedOps(Operation *function, const HostOptions &options) {
  Chooser chooser(options);
  function->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (isa<LinalgOp>(op))
      return WalkResult::skip();
    for (Region &region : op->getRegions())
      for (Block &block : region)
        chooser.visit(block);
    return WalkResult::advance();
  });
  return chooser.fusedOps();
}

} // namespace mlir::strew
