#include "dialect/reference/GroupedProduct.h"

#include "dialect/Elements.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::strew {

using Mixed = SmallVector<OpFoldResult>;

Value createRunStarts(OpBuilder &builder, Operation *op) {
  ImplicitLocOpBuilder b(op->getLoc(), builder);
  Value ends = op->getOperand(2);
  Type number = getElementTypeOrSelf(ends);
  Value rows = b.createOrFold<tensor::DimOp>(op->getOperand(0), 0);
  auto start = [&](ValueRange end, ValueRange group) -> Value {
    Value one = b.create<arith::ConstantIndexOp>(1);
    Value before = b.create<arith::SubIOp>(b.create<arith::MaxUIOp>(group[0], one), one);
    Value isFirst = b.create<arith::CmpIOp>(arith::CmpIPredicate::ult, group[0], one);
    Value own = b.create<arith::SelectOp>(isFirst, createZero(b, b.getLoc(), number),
                                          b.create<tensor::ExtractOp>(ends, before));
    Value last = b.create<arith::IndexCastOp>(b.getIndexType(), end[0]);
    b.create<cf::AssertOp>(
        b.create<arith::AndIOp>(b.create<arith::CmpIOp>(arith::CmpIPredicate::sle, own, end[0]),
                                b.create<arith::CmpIOp>(arith::CmpIPredicate::ule, last, rows)),
        "the ends of a grouped product must not fall, nor lie past the last row");
    return own;
  };
  return generate(b, b.getLoc(), tensor::getMixedSizes(b, b.getLoc(), ends), number, ends, start);
}

/// The box of `tensor` at `offsets`, as a matrix.
static Value matrixAt(ImplicitLocOpBuilder &b, Value tensor, const Mixed &offsets,
                      const Mixed &sizes) {
  auto type = RankedTensorType::get(decomposeMixedValues(Mixed(sizes.end() - 2, sizes.end())).first,
                                    getElementTypeOrSelf(tensor));
  return b.create<tensor::ExtractSliceOp>(type, tensor, offsets, sizes,
                                          Mixed(sizes.size(), b.getIndexAttr(1)));
}

Value writeOutGroupedProduct(OpBuilder &builder, Operation *op) {
  ImplicitLocOpBuilder b(op->getLoc(), builder);
  const Location loc = op->getLoc();
  const bool isGradient = isa<GroupedMatmulGradOp>(op);
  Value lhs = op->getOperand(0), rhs = op->getOperand(1);
  const OpFoldResult rows = tensor::getMixedSize(b, loc, lhs, 0);
  const OpFoldResult inner = tensor::getMixedSize(b, loc, lhs, 1);
  const OpFoldResult columns = tensor::getMixedSize(b, loc, rhs, isGradient ? 1 : 2);
  const OpFoldResult groups = tensor::getMixedSize(b, loc, op->getOperand(2), 0);
  auto type = cast<RankedTensorType>(op->getResult(0).getType());
  Value empty = b.create<tensor::EmptyOp>(
      isGradient ? Mixed{groups, inner, columns} : Mixed{rows, columns}, type.getElementType());
  Value zeros =
      b.create<linalg::FillOp>(createZero(b, loc, type.getElementType()), empty).getResult(0);
  if (llvm::any_of(Mixed{rows, inner, columns, groups}, isZeroInteger))
    return castTensor(b, loc, zeros, type);

  Value zero = b.create<arith::ConstantIndexOp>(0), one = b.create<arith::ConstantIndexOp>(1);
  Value rowCount = getValueOrCreateConstantIndexOp(b, loc, rows);
  auto loop = b.create<scf::ForOp>(zero, getValueOrCreateConstantIndexOp(b, loc, groups), one,
                                   isGradient ? empty : zeros,
                                   [](OpBuilder &, Location, Value, ValueRange) {});
  b.setInsertionPointToStart(loop.getBody());
  Value group = loop.getInductionVar();
  auto clip = [&](Value number) -> Value {
    return b.create<arith::MinSIOp>(b.create<arith::MaxSIOp>(number, zero), rowCount);
  };
  auto bound = [&](unsigned operand) {
    return clip(b.createOrFold<arith::IndexCastOp>(
        b.getIndexType(), b.create<tensor::ExtractOp>(op->getOperand(operand), group)));
  };
  Value start = bound(3);
  Value length = clip(b.create<arith::SubIOp>(bound(2), start));
  const OpFoldResult none = b.getIndexAttr(0), single = b.getIndexAttr(1);
  const Mixed runAt{start, none}, runSizes{length, columns};
  const Mixed groupAt{group, none, none}, groupSizes{single, inner, columns};
  Value factors[] = {matrixAt(b, lhs, runAt, {length, inner}),
                     isGradient ? matrixAt(b, rhs, runAt, runSizes)
                                : matrixAt(b, rhs, groupAt, groupSizes)};
  const Mixed &at = isGradient ? groupAt : runAt, &sizes = isGradient ? groupSizes : runSizes;
  Value product = b.create<EinsumOp>(
      type.clone(decomposeMixedValues(Mixed(sizes.end() - 2, sizes.end())).first),
      isGradient ? "rk,rn->kn" : "rk,kn->rn", factors);
  b.create<scf::YieldOp>(Value(b.create<tensor::InsertSliceOp>(
      product, loop.getRegionIterArg(0), at, sizes, Mixed(sizes.size(), single))));
  b.setInsertionPointAfter(loop);
  return castTensor(b, loc, loop.getResult(0), type);
}

} // namespace mlir::strew
