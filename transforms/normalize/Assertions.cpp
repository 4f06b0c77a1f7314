#include "transforms/normalize/Assertions.h"

#include "dialect/AttentionOp.h"
#include "dialect/Dialect.h"
#include "dialect/IndexedOps.h"
#include "dialect/OrderedOps.h"
#include "dialect/Wording.h"
#include "dialect/rules/Sizes.h"
#include "dialect/rules/Tensors.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cstdint>
#include <utility>

namespace mlir::strew {

Value Asserter::index(OpFoldResult given) {
  return getValueOrCreateConstantIndexOp(*this, getLoc(), given);
}

Value Asserter::sizeOf(Value tensor, int64_t dim) {
  // Asking a linalg op for its size would keep it alive.
  while (typeOf(tensor).isDynamicDim(dim)) {
    auto producer = tensor.getDefiningOp<linalg::LinalgOp>();
    Value init = producer ? producer.getTiedOpOperand(cast<OpResult>(tensor))->get() : nullptr;
    if (!init || !isa_and_present<tensor::EmptyOp, linalg::FillOp>(init.getDefiningOp()))
      break;
    tensor = init;
  }
  return index(tensor::getMixedSize(*this, getLoc(), tensor, dim));
}

Value Asserter::compare(Predicate predicate, Value lhs, Value rhs) {
  return createOrFold<arith::CmpIOp>(predicate, lhs, rhs);
}

Value Asserter::both(Value first, Value second) {
  if (matchPattern(first, m_Constant()))
    std::swap(first, second);
  return createOrFold<arith::AndIOp>(first, second);
}

Value Asserter::either(Value first, Value second) {
  if (matchPattern(first, m_Constant()))
    std::swap(first, second);
  return createOrFold<arith::OrIOp>(first, second);
}

void Asserter::require(Value holds, const Twine &message) {
  if (!matchPattern(holds, m_One()))
    create<cf::AssertOp>(holds, message.str());
}

namespace {

class SizeChecker {
public:
  explicit SizeChecker(Operation *op) : op(op), b(op) {}

  void check(linalg::LinalgOp structured) { checkLoops(structured.getIndexingMapsArray()); }
  void check(EinsumOp einsum) { checkLoops(einsum.getIndexingMaps()); }
  void check(AnyAttentionOp attention) { checkLoops(attention.getIndexingMaps()); }
  void check(GroupedMatmulOp product) { checkLoops(product.getIndexingMaps()); }
  void check(GroupedMatmulGradOp product) { checkLoops(product.getIndexingMaps()); }

  void check(SortOp sort) {
    AffineMap same = b.getMultiDimIdentityMap(typeOf(sort.getOperand(0)).getRank());
    checkLoops(SmallVector<AffineMap>(sort.getNumOperands(), same));
  }

  void check(tensor::CastOp cast) {
    if (isTensor(cast.getSource()) && isTensor(cast))
      for (int64_t dim : llvm::seq(typeOf(cast).getRank()))
        checkResult(dim, b.sizeOf(cast.getSource(), dim));
  }

  void check(ViewOp view) {
    auto multiply = [&](Value count, Value size) {
      return b.createOrFold<arith::MulIOp>(count, size);
    };
    Value before = b.index(1);
    Value after = before;
    for (int64_t dim : llvm::seq(view.getInput().getType().getRank()))
      before = multiply(before, b.sizeOf(view.getInput(), dim));
    for (OpFoldResult size : getMixedValues(view.getType().getShape(), view.getSizes(), b))
      after = multiply(after, b.index(size));
    checkEqual(before, after);
  }

  void check(tensor::ConcatOp concat) {
    for (int64_t dim : llvm::seq(concat.getRank())) {
      Value size = b.sizeOf(concat.getInputs().front(), dim);
      for (Value input : concat.getInputs().drop_front()) {
        if (std::cmp_equal(dim, concat.getDim()))
          size = b.createOrFold<arith::AddIOp>(size, b.sizeOf(input, dim));
        else
          checkEqual(size, b.sizeOf(input, dim));
      }
      checkResult(dim, size);
    }
  }

  void check(tensor::PadOp pad) {
    for (auto [dim, low, high] : llvm::enumerate(pad.getMixedLowPad(), pad.getMixedHighPad())) {
      Value size = b.sizeOf(pad.getSource(), static_cast<int64_t>(dim));
      for (OpFoldResult amount : {low, high})
        size = b.createOrFold<arith::AddIOp>(size, b.index(amount));
      checkResult(static_cast<int64_t>(dim), size);
    }
  }

private:
  void checkEqual(Value first, Value second) {
    b.require(b.compare(Asserter::Predicate::eq, first, second),
              "the dynamic sizes of the operands of " + nameOp(op) + " must agree");
  }

  void checkResult(int64_t dim, Value size) {
    if (RankedTensorType type = typeOf(op->getResult(0)); !type.isDynamicDim(dim))
      checkEqual(size, b.index(type.getDimSize(dim)));
  }

  void checkLoops(ArrayRef<AffineMap> maps) {
    SmallVector<std::pair<Value, int64_t>> firsts(maps.front().getNumDims());
    for (auto [operand, map] : llvm::zip(op->getOperands(), maps)) {
      for (int64_t dim : llvm::seq<int64_t>(isTensor(operand) ? map.getNumResults() : 0)) {
        auto loop = dyn_cast<AffineDimExpr>(map.getResult(dim));
        if (!loop)
          continue;
        auto &[first, firstDim] = firsts[loop.getPosition()];
        if (!first) {
          first = operand;
          firstDim = dim;
        } else if (!haveSameSize(first, firstDim, operand, dim)) {
          Value expected = b.sizeOf(first, firstDim);
          checkEqual(expected, b.sizeOf(operand, dim));
        }
      }
    }
    if (auto einsum = dyn_cast<EinsumOp>(op))
      for (int64_t dim : llvm::seq(einsum.getType().getRank()))
        checkResult(dim, b.sizeOf(firsts[dim].first, firsts[dim].second));
  }

  Operation *op;
  Asserter b;
};

} // namespace

void assertSizesAgree(Operation *op) {
  auto isDynamic = [](Value value) { return isTensor(value) && !typeOf(value).hasStaticShape(); };
  if (llvm::any_of(op->getOperands(), isDynamic) || llvm::any_of(op->getResults(), isDynamic) ||
      isa<tensor::PadOp>(op))
    TypeSwitch<Operation *>(op)
        .Case<linalg::LinalgOp, EinsumOp, AnyAttentionOp, GroupedMatmulOp, GroupedMatmulGradOp,
              SortOp, tensor::CastOp, ViewOp, tensor::ConcatOp, tensor::PadOp>(
            [&](auto typed) { SizeChecker(op).check(typed); });
}

} // namespace mlir::strew
