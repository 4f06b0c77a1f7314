// Makes each access that may be out of range an error of the call. It works on whole tensors, where
// the sizes are still the global ones, and adds nothing that the planner sees: scalar assertions
// before an op, and `strew.checked_index` for an index that differs from element to element.

#include "transforms/normalize/Normalize.h"

#include "dialect/Elements.h"
#include "dialect/ExtensionOps.h"
#include "dialect/OrderedOps.h"
#include "dialect/Wording.h"
#include "dialect/rules/Sizes.h"
#include "dialect/rules/Tensors.h"
#include "support/DeadOps.h"
#include "transforms/normalize/Assertions.h"
#include "transforms/normalize/IntegerRanges.h"
#include "transforms/normalize/LoopIndices.h"
#include "transforms/normalize/Rewriting.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/CSE.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

namespace mlir::strew {

using Predicate = Asserter::Predicate;

/// Such as `dimension 0 of tensor<16x8xf32>`.
static std::string describe(Value tensor, int64_t dim) {
  return llvm::formatv("dimension {0} of {1}", dim, tensor.getType());
}

static bool hasOneUser(Value value) {
  return !value.use_empty() && llvm::all_equal(value.getUsers());
}

/// The ops that alone use the element in turn, up to the last select that may discard it.
static SmallVector<OpOperand *> findDiscardingUses(tensor::ExtractOp op) {
  constexpr size_t kLongest = 8;
  SmallVector<OpOperand *> uses;
  size_t count = 0;
  for (Value value = op; hasOneUser(value) && uses.size() < kLongest;) {
    OpOperand &use = *value.use_begin();
    Operation *user = use.getOwner();
    if (user->getBlock() != op->getBlock() || user->getNumResults() != 1 ||
        user->getNumRegions() > 0 || isTensor(user->getResult(0)) || !isMemoryEffectFree(user))
      break;
    if (isa<arith::SelectOp>(user) && !value.hasOneUse())
      break;
    uses.push_back(&use);
    if (isa<arith::SelectOp>(user) && use.getOperandNumber() > 0)
      count = uses.size();
    value = user->getResult(0);
  }
  uses.truncate(count);
  return uses;
}

/// Gives 0 for an index whose element a select discards, as front ends do for an ignored label.
static Value zeroIfDiscarded(tensor::ExtractOp op, Value index, ArrayRef<OpOperand *> uses) {
  if (uses.empty())
    return index;
  // The selects' conditions may come after the element.
  op->moveBefore(uses.back()->getOwner());
  SmallVector<std::pair<arith::SelectOp, bool>> selects;
  for (OpOperand *use : uses) {
    if (use != uses.back())
      use->getOwner()->moveBefore(uses.back()->getOwner());
    if (auto select = dyn_cast<arith::SelectOp>(use->getOwner());
        select && use->getOperandNumber() > 0)
      selects.emplace_back(select, use->getOperandNumber() == 1);
  }
  Asserter b(op);
  Value zero = b.index(0);
  for (auto [select, isKeptIfTrue] : selects)
    index = b.create<arith::SelectOp>(select.getCondition(), isKeptIfTrue ? index : zero,
                                      isKeptIfTrue ? zero : index);
  return index;
}

/// Whether `count` indices from `offset` on, `stride` apart, lie below `size`. It cannot overflow.
static Value fitsInto(Asserter &b, Value size, Value offset, Value count, Value stride) {
  if (std::optional<SmallVector<int64_t>> known = getConstantIntValues({size, count, stride})) {
    const int64_t slack = (*known)[0] - (*known)[1];
    if ((*known)[1] > 0 && slack >= 0 && (*known)[2] == 1)
      return b.compare(Predicate::ule, offset, b.index(slack));
  }
  Value zero = b.index(0);
  Value one = b.index(1);
  Value room = b.createOrFold<arith::SubIOp>(b.createOrFold<arith::SubIOp>(size, one), offset);
  room = b.createOrFold<arith::SelectOp>(b.compare(Predicate::slt, stride, zero), offset, room);
  Value distance =
      b.createOrFold<arith::MaxSIOp>(stride, b.createOrFold<arith::SubIOp>(zero, stride));
  Value steps = b.createOrFold<arith::DivUIOp>(room, b.createOrFold<arith::MaxUIOp>(distance, one));
  Value mostSteps = b.createOrFold<arith::SelectOp>(b.compare(Predicate::eq, stride, zero),
                                                    b.index(kMostElements), steps);
  Value startFits = b.compare(Predicate::ult, offset, size);
  Value endFits = b.compare(Predicate::ule, b.createOrFold<arith::SubIOp>(count, one), mostSteps);
  Value fits = b.both(startFits, endFits);
  return b.either(fits, b.compare(Predicate::eq, count, zero));
}

namespace {

class BoundsChecker {
public:
  void visit(Operation *op) {
    if (llvm::any_of(op->getOperandTypes(), llvm::IsaPred<UnrankedTensorType>))
      return;
    TypeSwitch<Operation *>(op)
        .Case<tensor::ExtractSliceOp, tensor::InsertSliceOp, tensor::ParallelInsertSliceOp,
              tensor::ExtractOp, tensor::GatherOp, tensor::ScatterOp, tensor::EmptyOp, ViewOp,
              tensor::PadOp, tensor::DimOp, scf::ForOp, TopKOp>([&](auto typed) { check(typed); })
        .Case([](linalg::LinalgOp structured) { assertMapsInRange(structured); });
    if (!isSeenByPartitioning(op))
      assertSizesAgree(op);
  }

private:
  static bool isSeenByPartitioning(Operation *op) {
    do
      op = op->getParentOp();
    while (isa<scf::ForOp, scf::WhileOp, scf::IfOp, PerRankOp>(op));
    return isa<func::FuncOp>(op);
  }

  bool isKnownToFit(OffsetSizeAndStrideOpInterface op, Value whole, unsigned dim) {
    const IntegerRanges::Bounds offset = ranges.at(op.getMixedOffsets()[dim], op);
    const IntegerRanges::Bounds count = ranges.at(op.getMixedSizes()[dim], op);
    const int64_t stride = op.getStaticStrides()[dim];
    const int64_t size = typeOf(whole).getDimSize(dim);
    if (stride > 0 && offset.least >= 0 && count.least >= 0 && offset.most < size &&
        count.most - 1 <= (size - 1 - offset.most) / stride)
      return true;
    return stride == 1 && offset.least == 0 && offset.most == 0 &&
           isSizeOf(op.getMixedSizes()[dim], whole, dim);
  }

  void checkSlice(Asserter &b, OffsetSizeAndStrideOpInterface op, Value whole) {
    for (unsigned dim : llvm::seq<unsigned>(typeOf(whole).getRank())) {
      if (isKnownToFit(op, whole, dim))
        continue;
      Value size = b.sizeOf(whole, dim);
      Value offset = b.index(op.getMixedOffsets()[dim]);
      Value count = b.index(op.getMixedSizes()[dim]);
      const std::string message = llvm::formatv("the slice of {0} is out of range for {1}",
                                                nameOp(op), describe(whole, dim));
      // If a result has this size, the caller learns of this before it allocates that result.
      if (isa<tensor::ExtractSliceOp>(*op) && op.isDynamicSize(dim)) {
        const bool moves = !op.isDynamicStride(dim) && op.getStaticStride(dim) != 0;
        b.require(b.compare(Predicate::ule, count, moves ? size : b.index(kMostElements)), message);
      }
      b.require(fitsInto(b, size, offset, count, b.index(op.getMixedStrides()[dim])), message);
    }
  }

  void check(tensor::ExtractSliceOp op) {
    Asserter b(op);
    checkSlice(b, op, op.getSource());
  }

  template <typename Insert>
  void checkUpdate(Asserter b, Insert op) {
    checkSlice(b, op, op.getDest());
    // Only static sizes of 1 are dropped, so the dynamic ones pair up in order.
    RankedTensorType type = op.getSourceType();
    for (int64_t dim : llvm::seq(type.getRank())) {
      if (!type.isDynamicDim(dim))
        continue;
      Value size = op.getSizes()[type.getDynamicDimIndex(dim)];
      if (!isSizeOf(size, op.getSource(), dim))
        b.require(b.compare(Predicate::eq, size, b.sizeOf(op.getSource(), dim)),
                  "the sizes of the update and of the slice of " + nameOp(op) + " must agree");
    }
  }

  void check(tensor::InsertSliceOp op) { checkUpdate(Asserter(op), op); }

  void check(tensor::ParallelInsertSliceOp op) {
    Asserter b(op);
    b.setInsertionPoint(op->getParentOp());
    checkUpdate(b, op);
  }

  void check(tensor::ExtractOp op) {
    Value table = op.getTensor();
    for (auto [position, use] : llvm::enumerate(op.getIndicesMutable())) {
      const auto dim = static_cast<int64_t>(position);
      const IntegerRanges::Bounds index = ranges.at(use.get(), op);
      auto checked = use.get().getDefiningOp<CheckedIndexOp>();
      if ((index.least >= 0 && index.most < typeOf(table).getDimSize(dim)) ||
          (checked && isSizeOf(checked.getSize(), table, dim)))
        continue;
      const std::string message =
          "an index of " + nameOp(op) + " is out of range for " + describe(table, dim);
      const SmallVector<OpOperand *> discarding = findDiscardingUses(op);
      if (discarding.empty() && assertEndsInRange(op, dim, message))
        continue;
      Value needed = zeroIfDiscarded(op, use.get(), discarding);
      Asserter b(op);
      use.set(b.create<CheckedIndexOp>(needed, b.sizeOf(table, dim), message));
    }
  }

  /// Passes the indices of a gather or scatter through an op that checks them. The last dimension
  /// of those has a coordinate for each of `dims`.
  static void checkCoordinates(OpOperand &indices, Value table, ArrayRef<int64_t> dims) {
    // A saved plan has the check already, perhaps under another name for the op.
    const std::string fault = llvm::formatv(" is out of range for {0}", table.getType());
    if (auto earlier = indices.get().getDefiningOp<linalg::GenericOp>();
        earlier && earlier->hasOneUse() && !earlier.getOps<CheckedIndexOp>().empty() &&
        llvm::all_of(earlier.getOps<CheckedIndexOp>(),
                     [&](CheckedIndexOp checked) { return checked.getMessage().ends_with(fault); }))
      return;
    Asserter b(indices.getOwner());
    Location loc = b.getLoc();
    Type element = getElementTypeOrSelf(indices.get());
    auto sizes = llvm::map_to_vector(dims, [&](int64_t dim) { return b.sizeOf(table, dim); });
    auto body = [&](ValueRange elements, ValueRange at) {
      Value size = sizes.front();
      for (int64_t next : llvm::seq<int64_t>(1, std::ssize(sizes)))
        size = b.create<arith::SelectOp>(b.compare(Predicate::eq, at.back(), b.index(next)),
                                         sizes[next], size);
      Value checked = b.create<CheckedIndexOp>(
          getValueOrCreateCastToIndexLike(b, loc, b.getIndexType(), elements[0]), size,
          "an index of " + nameOp(indices.getOwner()) + fault);
      return getValueOrCreateCastToIndexLike(b, loc, element, checked);
    };
    indices.set(generate(b, loc, tensor::getMixedSizes(b, loc, indices.get()), element,
                         indices.get(), body));
  }

  static void check(tensor::GatherOp op) {
    checkCoordinates(op.getIndicesMutable(), op.getSource(), op.getGatherDims());
  }

  static void check(tensor::ScatterOp op) {
    checkCoordinates(op.getIndicesMutable(), op.getDest(), op.getScatterDims());
    Asserter b(op);
    const int64_t batches = op.getIndicesType().getRank() - 1;
    const bool keepsUnits = op.getSourceType().getRank() == batches + op.getDestType().getRank();
    int64_t next = 0;
    auto agree = [&](Value size) {
      b.require(b.compare(Predicate::eq, size, b.sizeOf(op.getSource(), next++)),
                "the dynamic sizes of the operands of " + nameOp(op) + " must agree");
    };
    for (int64_t dim : llvm::seq(batches))
      agree(b.sizeOf(op.getIndices(), dim));
    for (int64_t dim : llvm::seq(op.getDestType().getRank())) {
      if (!llvm::is_contained(op.getScatterDims(), dim))
        agree(b.sizeOf(op.getDest(), dim));
      else if (keepsUnits)
        ++next;
    }
  }

  /// The dynamic sizes of a new tensor must not be negative, nor their product overflow.
  void checkSizes(Operation *op, ValueRange sizes) {
    auto isOfTensor = [](Value size) {
      while (Value uncast = getUncastIndex(size))
        size = uncast;
      return size.getDefiningOp<tensor::DimOp>() != nullptr;
    };
    if (llvm::all_of(sizes, isOfTensor))
      return;
    int64_t room = kMostElements;
    for (int64_t size : typeOf(op->getResult(0)).getShape())
      room /= std::max<int64_t>(size, 1);
    int64_t rest = room;
    if (llvm::all_of(sizes, [&](Value size) {
          const IntegerRanges::Bounds bounds = ranges.at(size, op);
          rest /= std::max<int64_t>(bounds.most, 1);
          return bounds.least >= 0 && rest > 0;
        }))
      return;
    Asserter b(op);
    Value left = b.index(room);
    Value fits = b.create<arith::ConstantIntOp>(b.getI1Type(), 1);
    for (Value size : sizes) {
      fits = b.both(fits, b.compare(Predicate::ule, size, left));
      left = b.createOrFold<arith::DivUIOp>(left, b.createOrFold<arith::MaxUIOp>(size, b.index(1)));
    }
    b.require(fits, llvm::formatv("a size of {0} is out of range: it is negative or too large",
                                  op->getResult(0).getType()));
  }

  void check(tensor::EmptyOp op) { checkSizes(op, op.getDynamicSizes()); }
  void check(ViewOp op) { checkSizes(op, op.getSizes()); }

  void check(tensor::PadOp op) {
    SmallVector<OpFoldResult> amounts = op.getMixedLowPad();
    amounts.append(op.getMixedHighPad());
    for (OpFoldResult amount : amounts) {
      if (auto [least, most] = ranges.at(amount, op); least >= 0 && most < kMostElements)
        continue;
      Asserter b(op);
      Value given = b.index(amount);
      b.require(b.compare(Predicate::ult, given, b.index(kMostElements)),
                "the amounts of tensor.pad must not be negative or too large");
    }
  }

  void check(tensor::DimOp op) {
    const int64_t rank = typeOf(op.getSource()).getRank();
    if (auto [least, most] = ranges.at(op.getIndex(), op);
        (least >= 0 && most < rank) || op.getIndex().getDefiningOp<CheckedIndexOp>())
      return;
    Asserter b(op);
    op.getIndexMutable().assign(b.create<CheckedIndexOp>(
        op.getIndex(), b.index(rank),
        llvm::formatv("the dimension of tensor.dim is out of range for {0}",
                      op.getSource().getType())
            .str()));
  }

  static void check(TopKOp op) {
    const auto dim = static_cast<int64_t>(op.getDim());
    Asserter b(op);
    Value size = b.sizeOf(op.getInput(), dim);
    b.require(b.compare(Predicate::sge, size, b.index(op.getK())),
              llvm::formatv("strew.top_k takes {0} elements, which is more than there are in {1}",
                            op.getK(), describe(op.getInput(), dim)));
  }

  /// A loop that counts down would take its body past the range that proofs rely on.
  void check(scf::ForOp op) {
    if (ranges.at(op.getStep(), op).least > 0 || op->getParentOfType<linalg::LinalgOp>())
      return;
    Asserter b(op);
    Value advances =
        b.compare(Predicate::sgt, op.getStep(), createZero(b, b.getLoc(), op.getStep().getType()));
    b.require(b.either(advances, b.compare(Predicate::sge, op.getLowerBound(), op.getUpperBound())),
              "the step of scf.for must be positive");
  }

  IntegerRanges ranges;
};

} // namespace

/// Layers that slice at one position check it once, and a saved plan keeps the checks that it has.
static void mergeAssertions(func::FuncOp function) {
  IRRewriter rewriter(function.getContext());
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, function);
  DenseMap<Value, Operation *> latest;
  function.walk([&](cf::AssertOp op) {
    Operation *&earlier = latest[op.getArg()];
    if (earlier && dominance.properlyDominates(earlier, op))
      op.erase();
    else
      earlier = op;
  });
}

void checkBounds(func::FuncOp function) {
  SmallVector<Operation *> ops;
  function.getBody().walk([&](Operation *op) { ops.push_back(op); });
  int64_t added = -llvm::count_if(ops, llvm::IsaPred<cf::AssertOp>);
  BoundsChecker checker;
  for (Operation *op : ops)
    checker.visit(op);
  removeDeadOps(function);
  function.walk([&](cf::AssertOp) { ++added; });
  if (added > 0)
    mergeAssertions(function);
}

} // namespace mlir::strew
