// BLAS sums in f32, in an order of its own. A deep product becomes a batch of shallow ones, each of
// a piece of the summed dimension, and a kernel that adds their results in f64.

#include "conversion/host/Passes.h"
#include "conversion/ir/Accumulators.h"
#include "conversion/ir/Strides.h"
#include "dialect/Elements.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

#include <algorithm>

namespace mlir::strew {
namespace {

using host::ProductOp;
using host::View;

/// The pieces' results take at most a 32nd as many elements as the larger operand has.
int64_t pieceDepthOf(const View &target) {
  constexpr double kLeastDepth = 1024;
  double side = std::min(estimate(target.sizes.back()), estimate(target.sizes.end()[-2]));
  return llvm::PowerOf2Ceil(std::clamp(32 * side, kLeastDepth, 0x1p40));
}

int64_t mostUnsplitDepth(const View &target) {
  return std::max(4 * kMostShortTerms, 8 * pieceDepthOf(target));
}

void addPieces(ImplicitLocOpBuilder &builder, View pieces, View target, bool accumulates) {
  Location location = builder.getLoc();
  for (Indices *list : {&pieces.sizes, &pieces.strides})
    std::rotate(list->begin(), list->begin() + 1, list->end());
  target.sizes = pieces.sizes;
  target.strides.push_back(builder.getIndexAttr(0));
  Value input = pieces.create(builder, location), output = target.create(builder, location);
  SmallVector<Value> inits;
  if (!accumulates)
    inits.push_back(createZero(builder, location, target.element));
  host::StageOp stage = host::createKernel(builder, location, input, output, inits, 1);

  Type wide = builder.getF64Type();
  if (isa<ComplexType>(target.element))
    wide = ComplexType::get(wide);
  Value total = stage.getAccumulators().front();
  total.setType(wide);
  OpBuilder inside = OpBuilder::atBlockEnd(stage.getBody());
  Value term = convertFloat(inside, location, stage.getElements().front(), wide);
  inside.create<host::YieldOp>(location, combine(inside, location, Combiner::Sum, total, term));
}

void emitInPieces(ImplicitLocOpBuilder &builder, ProductOp product) {
  Location location = product.getLoc();
  View lhs = View::of(product.getLhs()), rhs = View::of(product.getRhs());
  View target = View::of(product.getTarget());
  auto value = [&](OpFoldResult index) { return host::toValue(builder, location, index); };
  OpFoldResult zero = builder.getIndexAttr(0), length = builder.getIndexAttr(pieceDepthOf(target));
  Value depth = value(lhs.sizes.back()), divisor = value(length);
  OpFoldResult count = getAsOpFoldResult(builder.createOrFold<arith::DivUIOp>(depth, divisor));
  OpFoldResult rest = getAsOpFoldResult(builder.createOrFold<arith::RemUIOp>(depth, divisor));

  Indices sizes = target.sizes;
  sizes.insert(sizes.begin(), count);
  Type element = target.element.isFloat(16) ? builder.getF32Type() : target.element;
  View pieces{host::allocate(builder, location, element, sizes), element, zero, sizes,
              denseStrides(builder, sizes)};

  // `fromEnd` says where the operand has the summed dimension.
  auto cut = [&](View view, size_t fromEnd, bool isRest) {
    size_t dim = view.sizes.size() - fromEnd;
    OpFoldResult step = host::multiply(builder, location, view.strides[dim], length);
    view.sizes[dim] = isRest ? rest : length;
    if (isRest)
      view.offset =
          host::add(builder, location, view.offset, host::multiply(builder, location, count, step));
    view.sizes.insert(view.sizes.begin(), isRest ? builder.getIndexAttr(1) : count);
    view.strides.insert(view.strides.begin(), step);
    return view.create(builder, location);
  };
  // What fills no piece is added to the first.
  for (bool isRest : {false, true}) {
    if (isRest && isZeroInteger(rest))
      break;
    View results = pieces;
    results.sizes.front() = isRest ? builder.getIndexAttr(1) : count;
    Value left = cut(lhs, 1, isRest), right = cut(rhs, 2, isRest);
    builder.create<ProductOp>(left, right, results.create(builder, location), isRest);
  }
  addPieces(builder, pieces, target, product.getAccumulates());
}

void split(ProductOp product) {
  ImplicitLocOpBuilder builder(product.getLoc(), product);
  auto depth = dyn_cast<Value>(View::of(product.getLhs()).sizes.back());
  if (!depth) {
    emitInPieces(builder, product);
    return product.erase();
  }
  Value most =
      builder.create<arith::ConstantIndexOp>(mostUnsplitDepth(View::of(product.getTarget())));
  auto branch = builder.create<scf::IfOp>(
      builder.create<arith::CmpIOp>(arith::CmpIPredicate::sgt, depth, most),
      /*withElseRegion=*/true);
  builder.setInsertionPointToStart(branch.thenBlock());
  emitInPieces(builder, product);
  product->moveBefore(branch.elseYield());
}

} // namespace

bool mayBeDeep(Operation *product) {
  View target = View::of(cast<ProductOp>(product).getTarget());
  Indices sizes = View::of(cast<ProductOp>(product).getLhs()).sizes;
  auto complex = dyn_cast<ComplexType>(target.element);
  return !(complex ? complex.getElementType() : target.element).isF64() &&
         getConstantIntValue(sizes.back()).value_or(INT64_MAX) > mostUnsplitDepth(target);
}

void splitProducts(ModuleOp module) {
  module.walk([](ProductOp product) {
    // Threads that take tiles would share the pieces' memory.
    if (mayBeDeep(product) && !product->getParentOfType<host::ParallelOp>())
      split(product);
  });
}

} // namespace mlir::strew
