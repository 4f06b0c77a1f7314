#include "transforms/perturb/Perturb.h"

#include "dialect/AttentionOp.h"
#include "dialect/Dialect.h"
#include "dialect/ExtensionOps.h"
#include "dialect/LocalProgram.h"
#include "dialect/OrderedOps.h"
#include "dialect/attention/WriteOut.h"
#include "transforms/perturb/Noise.h"
#include "transforms/perturb/Reductions.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::strew {

using arith::CmpFPredicate;
using arith::CmpIPredicate;

/// A loop that runs until it converges might never end with noise, so the noise stops.
constexpr int kMostNoisyTrips = 256;

/// `number` with noise of a few units in the last place. Equal operands give equal noise.
static Value shakeResult(NoiseBuilder &builder, Value number, ValueRange operands) {
  FloatType type = partTypeOf(number.getType());
  Value size = builder.magnitude(number);
  Value isExact = builder.create<arith::ConstantIntOp>(0, 1);
  if (number.getType() == type) {
    // Arithmetic on small whole numbers is exact, and so is one that leaves an operand as it is.
    Value isWhole = builder.create<arith::AndIOp>(builder.isCount(size),
                                                  builder.isBelowRounding(size, epsilonOf(type)));
    for (Value operand : operands) {
      if (operand.getType() != type)
        continue;
      Value given = builder.magnitude(operand);
      isWhole = builder.create<arith::AndIOp>(isWhole, builder.isCount(given));
      isExact = builder.create<arith::OrIOp>(
          isExact, builder.create<arith::CmpFOp>(CmpFPredicate::OEQ, given, size));
    }
    isExact = builder.create<arith::OrIOp>(isExact, isWhole);
  }
  // Functions of 16-bit floats are computed in f32, and so round once.
  double units = type.getWidth() == 16 ? 1 : 4;
  Value reach = builder.create<arith::MulFOp>(size, builder.real(type, units * epsilonOf(type)));
  return builder.shake(number, reach, builder.hash(operands.empty() ? number : operands), isExact);
}

static void perturbScalar(Operation *op, Value seed) {
  NoiseBuilder builder = builderAfter(op, seed);
  replaceUses(op->getResult(0),
              [&] { return shakeResult(builder, op->getResult(0), op->getOperands()); });
}

namespace {

class Perturber {
public:
  Perturber(func::FuncOp seedKernel, bool allowsTf32)
      : seedKernel(seedKernel), allowsTf32(allowsTf32) {}

  /// For a region that can use no value from outside.
  void visitIsolated(Region &region) {
    ImplicitLocOpBuilder builder(region.getLoc(), region);
    Value seed = builder.create<func::CallOp>(seedKernel).getResult(0);
    visit(region, builder.create<tensor::ExtractOp>(seed, ValueRange()));
  }

private:
  void visit(Region &region, Value seed) {
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(region.getOps())))
      visit(op, seed);
  }

  void visit(Operation *op, Value seed) {
    IRRewriter rewriter(op);
    if (auto einsum = dyn_cast<EinsumOp>(op))
      op = lowerEinsum(rewriter, einsum);
    if (auto structured = dyn_cast<linalg::LinalgOp>(op)) {
      visitStructured(structured, seed);
    } else if (auto scan = dyn_cast<ScanOp>(op)) {
      perturbScan(scan, seed);
    } else if (isa<AnyAttentionOp>(op)) {
      visitAttention(op, seed);
    } else if (auto loop = dyn_cast<scf::WhileOp>(op)) {
      visitWhile(loop, seed);
    } else if (isa<PerRankOp>(op)) {
      visitIsolated(op->getRegion(0));
    } else if (isa_and_present<scf::SCFDialect>(op->getDialect())) {
      for (Region &region : op->getRegions())
        visit(region, seed);
    } else if (isa<AllReduceOp, ReduceScatterOp>(op)) {
      shakePiece(op->getOpOperand(0), seed);
    } else if (isApproximated(op)) {
      // Other arithmetic on scalars is the same on every rank, and sizes may depend on it.
      perturbScalar(op, seed);
    }
  }

  static void shakePiece(OpOperand &piece, Value seed) {
    NoiseBuilder builder(piece.getOwner()->getLoc(), OpBuilder(piece.getOwner()), seed);
    if (partTypeOf(getElementTypeOrSelf(piece.get())))
      piece.set(mapElements(builder, piece.get(), [&](ValueRange element, ValueRange) {
        return shakeResult(builder, element[0], {});
      }));
  }

  void visitStructured(linalg::LinalgOp op, Value seed) const {
    if (!op.hasPureTensorSemantics() || findRoundings(op).empty())
      return;
    // The body of a named op is fixed.
    IRRewriter rewriter(op);
    if (auto generic = linalg::generalizeNamedOp(rewriter, op); succeeded(generic))
      op = generic.value();
    bool reduces = op.getNumReductionLoops() > 0;
    if (reduces)
      perturbReduction(op, seed, allowsTf32);
    for (Operation *step : findRoundings(op)) {
      auto loop = step->getParentOfType<scf::WhileOp>();
      if ((!reduces || isApproximated(step)) && !(loop && op->isAncestor(loop)))
        perturbScalar(step, seed);
    }
  }

  void visitAttention(Operation *op, Value seed) {
    Block *block = op->getBlock();
    Operation *before = op->getPrevNode(), *after = op->getNextNode();
    IRRewriter rewriter(op);
    writeOutAttention(rewriter, op);
    auto steps = llvm::to_vector(llvm::make_pointer_range(llvm::make_range(
        before ? std::next(before->getIterator()) : block->begin(), after->getIterator())));
    // The products that weigh vectors are those whose lhs is computed here.
    for (Operation *step : steps)
      if (isa<EinsumOp>(step) && llvm::is_contained(steps, step->getOperand(0).getDefiningOp()))
        shakeWeights(step->getOpOperand(0), seed);
    for (Operation *step : steps)
      visit(step, seed);
  }

  /// Ranks that divide an attention's keys round their weights and their results each at a scale of
  /// their own. So even a weight of 1 is not exact.
  static void shakeWeights(OpOperand &weights, Value seed) {
    NoiseBuilder builder(weights.getOwner()->getLoc(), OpBuilder(weights.getOwner()), seed);
    FloatType type = partTypeOf(getElementTypeOrSelf(weights.get()));
    weights.set(mapElements(builder, weights.get(), [&](ValueRange weight, ValueRange indices) {
      Value reach = builder.create<arith::MulFOp>(builder.magnitude(weight[0]),
                                                  builder.real(type, epsilonOf(type)));
      return builder.shake(weight[0], reach, builder.hash(indices),
                           builder.create<arith::ConstantIntOp>(0, 1));
    }));
  }

  /// Makes the loop count its trips.
  void visitWhile(scf::WhileOp old, Value seed) {
    NoiseBuilder builder(old.getLoc(), OpBuilder(old), seed);
    SmallVector<Value> inits = old.getInits();
    SmallVector<Type> types(old.getResultTypes());
    inits.push_back(builder.word(0));
    types.push_back(builder.getI32Type());
    auto loop = builder.create<scf::WhileOp>(types, inits);
    for (auto [region, from] : llvm::zip(loop->getRegions(), old->getRegions())) {
      region.takeBody(from);
      Value trips = region.addArgument(builder.getI32Type(), old.getLoc());
      builder.setInsertionPointToStart(&region.front());
      Value isNoisy =
          builder.create<arith::CmpIOp>(CmpIPredicate::ult, trips, builder.word(kMostNoisyTrips));
      if (&region == &loop.getAfter())
        trips = builder.create<arith::AddIOp>(
            trips, builder.create<arith::ExtUIOp>(builder.getI32Type(), isNoisy));
      Operation *terminator = region.front().getTerminator();
      terminator->insertOperands(terminator->getNumOperands(), trips);
      visit(region, builder.create<arith::SelectOp>(isNoisy, seed, builder.word(0)));
    }
    old->replaceAllUsesWith(loop.getResults().drop_back());
    old.erase();
  }

  func::FuncOp seedKernel;
  bool allowsTf32;
};

} // namespace

void perturb(ModuleOp module, bool allowsTf32) {
  auto builder = ImplicitLocOpBuilder::atBlockEnd(module.getLoc(), module.getBody());
  auto seedKernel = builder.create<func::FuncOp>(
      kSeedKernel, builder.getFunctionType({}, RankedTensorType::get({}, builder.getI32Type())));
  seedKernel.setPrivate();
  for (func::FuncOp function : module.getOps<func::FuncOp>())
    if (!function.isExternal())
      Perturber(seedKernel, allowsTf32).visitIsolated(function.getBody());
}

} // namespace mlir::strew
