#include "conversion/routines/Calls.h"

#include "dialect/Dialect.h"
#include "dialect/Elements.h"
#include "dialect/analysis/Structure.h"
#include "dialect/rules/KnownFloats.h"
#include "dialect/rules/Tensors.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::strew {

static Value viewAs(ImplicitLocOpBuilder &b, Value tensor, ArrayRef<OpFoldResult> sizes) {
  auto [shape, dynamic] = decomposeMixedValues(sizes);
  return b.createOrFold<ViewOp>(typeOf(tensor).clone(shape), tensor, dynamic);
}

static Value transposeTo(ImplicitLocOpBuilder &b, Value tensor, ArrayRef<int64_t> order) {
  if (isIdentityPermutation(order))
    return tensor;
  Indices sizes = applyPermutation(tensor::getMixedSizes(b, b.getLoc(), tensor), order);
  Value empty = b.create<tensor::EmptyOp>(sizes, getElementTypeOrSelf(tensor));
  return b.create<linalg::TransposeOp>(tensor, empty, order)->getResult(0);
}

static SmallVector<int64_t> orderOf(const DimGroups &groups, int64_t rank) {
  llvm::SmallSetVector<int64_t, 8> order;
  for (ArrayRef<int64_t> group : groups)
    order.insert_range(group);
  order.insert_range(llvm::seq(rank));
  return llvm::to_vector(order);
}

Value mergeDims(ImplicitLocOpBuilder &b, Value tensor, const DimGroups &groups) {
  const Indices sizes = tensor::getMixedSizes(b, b.getLoc(), tensor);
  Indices merged = llvm::map_to_vector(groups, [&](ArrayRef<int64_t> group) {
    return host::productOf(b, b.getLoc(),
                           llvm::map_to_vector(group, [&](int64_t dim) { return sizes[dim]; }));
  });
  return viewAs(b, transposeTo(b, tensor, orderOf(groups, std::ssize(sizes))), merged);
}

Value unmergeDims(ImplicitLocOpBuilder &b, Value merged, const DimGroups &groups,
                  ArrayRef<OpFoldResult> sizes) {
  SmallVector<int64_t> order = orderOf(groups, std::ssize(sizes));
  return transposeTo(b, viewAs(b, merged, applyPermutation(sizes, order)),
                     invertPermutationVector(order));
}

void RoutineBuilder::addSource(StringRef role, Value tensor, ArrayRef<int64_t> order) {
  sources.push_back(tensor);
  roles.push_back(role);
  orders.push_back(b.getDenseI64ArrayAttr(order));
}

void RoutineBuilder::addTarget(StringRef role, ArrayRef<OpFoldResult> sizes, Type element,
                               ArrayRef<int64_t> order) {
  shapes.push_back(b.create<tensor::EmptyOp>(sizes, element));
  roles.push_back(role);
  orders.push_back(b.getDenseI64ArrayAttr(order));
}

SmallVector<Value> RoutineBuilder::call() {
  return b
      .create<host::TensorRoutineOp>(
          ValueRange(shapes).getTypes(), name, sources, shapes, b.getStrArrayAttr(roles),
          options.getDictionary(b.getContext()), b.getArrayAttr(orders), alignment)
      .getResults();
}

void offerInPlaceOf(ArrayRef<Operation *> ops, ArrayRef<OfferedResult> results, Value condition,
                    function_ref<SmallVector<Value>(ImplicitLocOpBuilder &)> call) {
  ImplicitLocOpBuilder b(ops.back()->getLoc(), ops.back());
  auto types = llvm::map_to_vector(results, [](const OfferedResult &result) -> Type {
    auto shape = llvm::map_to_vector(result.groups, [&](ArrayRef<int64_t> group) {
      auto known = getConstantIntValues(
          llvm::map_to_vector(group, [&](int64_t dim) { return result.sizes[dim]; }));
      return known ? ShapedType::getNumElements(*known) : ShapedType::kDynamic;
    });
    return typeOf(result.original).clone(shape);
  });
  Value offer = b.create<host::OfferOp>(b.getI1Type(), condition);
  auto branch = b.create<scf::IfOp>(types, offer, /*addThenBlock=*/true, /*addElseBlock=*/true);
  auto yield = [&](SmallVector<Value> values) {
    for (auto [value, type] : llvm::zip_equal(values, types))
      value = castTensor(b, b.getLoc(), value, type);
    b.create<scf::YieldOp>(values);
  };
  b.setInsertionPointToEnd(branch.thenBlock());
  yield(call(b));

  b.setInsertionPointToEnd(branch.elseBlock());
  IRMapping copies;
  for (Operation *op : ops) {
    // Positions that only these ops read need no launch if the library takes the work.
    for (Value operand : op->getOperands())
      if (auto maker = operand.getDefiningOp<linalg::GenericOp>();
          maker && maker.getInputs().empty() && isPure(maker) && !copies.contains(operand) &&
          maker.getBody()->getOps<tensor::ExtractOp>().empty())
        b.clone(*maker, copies);
    b.clone(*op, copies);
  }
  yield(llvm::map_to_vector(results, [&](const OfferedResult &result) {
    return mergeDims(b, copies.lookup(result.original), result.groups);
  }));

  b.setInsertionPointAfter(branch);
  for (auto [result, merged] : llvm::zip_equal(results, branch.getResults())) {
    Value restored = unmergeDims(b, merged, result.groups, result.sizes);
    Value(result.original)
        .replaceAllUsesWith(castTensor(b, b.getLoc(), restored, result.original.getType()));
  }
  for (Operation *op : llvm::reverse(ops))
    if (op->use_empty())
      op->erase();
}

Value addSumToInit(ImplicitLocOpBuilder &b, Value sum, Value init) {
  Type element = getElementTypeOrSelf(init);
  sum = castTensor(b, b.getLoc(), convertFloats(b, b.getLoc(), sum, element), init.getType());
  if (std::optional<APFloat> start = getUniformFloat(init); start && start->isZero())
    return sum;
  return generate(
      b, b.getLoc(), tensor::getMixedSizes(b, b.getLoc(), init), element, {init, sum},
      [&](ValueRange terms, ValueRange) { return b.create<arith::AddFOp>(terms[0], terms[1]); });
}

} // namespace mlir::strew
