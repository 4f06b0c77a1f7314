#include "conversion/fuse/Scatter.h"

#include "conversion/fuse/Passes.h"
#include "conversion/ir/Accumulators.h"
#include "dialect/Elements.h"
#include "dialect/analysis/Scatters.h"
#include "dialect/analysis/Structure.h"

#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/SmallBitVector.h"

#include <cstdint>

namespace mlir::strew {
namespace {

/// On a comparison: the number of its operand that is the position.
constexpr StringLiteral kPositionAttr = "strew_host.position";

/// As it stands the op visits each element of the table once for every update that could hit it.
bool isWorthwhile(linalg::GenericOp op, ArrayRef<AddressedLoop> addressed) {
  constexpr int64_t kFew = 16;
  int64_t targets = 1;
  int64_t offers = 1;
  AffineMap output = op.getIndexingMapsArray().back();
  for (auto [loop, size] : llvm::enumerate(op.getStaticLoopRanges())) {
    if (size == 0)
      return false;
    int64_t capped = ShapedType::isDynamic(size) ? kFew + 1 : std::min(size, kFew + 1);
    if (llvm::any_of(addressed, [&](const AddressedLoop &each) { return each.loop == loop; }))
      targets = std::min(targets * capped, kFew + 1);
    else if (!output.isFunctionOfDim(loop))
      offers = std::min(offers * capped, kFew + 1);
  }
  return targets > kFew && offers > 1;
}

Value convertTable(OpBuilder &builder, Location loc, Value table, Type element) {
  return generate(builder, loc, tensor::getMixedSizes(builder, loc, table), element, table,
                  [&](ValueRange elements, ValueRange) {
                    return convertFloat(builder, loc, elements.front(), element);
                  });
}

/// A scatter's accumulators are its tables, so it needs wider copies of those. One in f64 is made
/// only if it is not many times larger than the updates.
void widenTables(RewriterBase &rewriter, linalg::GenericOp op, ArrayRef<AddressedLoop> addressed) {
  auto sizes = llvm::map_to_vector(op.getStaticLoopRanges(), [](int64_t size) -> double {
    return ShapedType::isDynamic(size) ? 2 * kMostShortTerms : size;
  });
  constexpr double kMostRowsForEachUpdate = 4;
  double rows = 1, updates = 1;
  for (const AddressedLoop &each : addressed)
    rows *= sizes[each.loop];
  // The longest loop in each index picks the element, and all the others add to it.
  for (AffineExpr index : op.getIndexingMapsArray().back().getResults()) {
    double *longest = nullptr;
    for (auto [loop, size] : llvm::enumerate(sizes))
      if (index.isFunctionOfDim(loop) && (!longest || size > *longest))
        longest = &size;
    if (longest)
      *longest = 1;
  }
  for (double size : sizes)
    updates *= size;
  // Past this many, f32 could lose a thousandth of a sum, so the copy is made whatever it costs.
  constexpr double kMostUpdatesInF32 = 8 * kMostShortTerms;
  bool isLong = updates > kMostUpdatesInF32 ||
                (updates > kMostShortTerms && kMostRowsForEachUpdate * updates >= rows);
  if (updates <= 1 || !op.hasPureTensorSemantics() ||
      !widenAccumulators(*op.getBody(), {.isLong = isLong}))
    return;

  for (auto [init, result] : llvm::zip_equal(op.getDpsInitsMutable(), op.getResults())) {
    Type narrow = getElementTypeOrSelf(result), wide = op.getMatchingBlockArgument(&init).getType();
    if (wide == narrow)
      continue;
    auto uses = llvm::to_vector(llvm::make_pointer_range(result.getUses()));
    rewriter.setInsertionPoint(op);
    init.set(convertTable(rewriter, op.getLoc(), init.get(), wide));
    result.setType(init.get().getType());
    rewriter.setInsertionPointAfter(op);
    Value rounded = convertTable(rewriter, op.getLoc(), result, narrow);
    for (OpOperand *use : uses)
      use->set(rounded);
  }
}

/// Rewrites a scatter as a loop over its positions, which updates one slice of the table for each.
class ScatterExpander {
public:
  ScatterExpander(RewriterBase &rewriter, linalg::GenericOp op)
      : b(rewriter), op(op), loc(op.getLoc()), addressed(getAddressedLoops(op)),
        driving(op.getNumLoops()) {}

  void run() {
    if (!findDrivingLoops())
      return;
    for (const Range &range : cast<linalg::LinalgOp>(*op).createLoopRanges(b, loc))
      sizes.push_back(range.size);
    SmallVector<Value> limits;
    for (unsigned loop : driving.set_bits())
      limits.push_back(getValueOrCreateConstantIndexOp(b, loc, sizes[loop]));
    SmallVector<Value> zeros(limits.size(), constant(0));
    SmallVector<Value> ones(limits.size(), constant(1));
    scf::LoopNest nest =
        scf::buildLoopNest(b, loc, zeros, limits, ones, op.getOutputs(),
                           [&](OpBuilder &, Location, ValueRange indices, ValueRange tables) {
                             return update(indices, tables);
                           });
    b.replaceOp(op, nest.results);
  }

private:
  Value constant(int64_t number) { return b.create<arith::ConstantIndexOp>(loc, number); }

  /// Those on which positions depend. Updates keep their order only if these come first among the
  /// reductions.
  bool findDrivingLoops() {
    for (AffineMap map : op.getIndexingMapsArray())
      if (!llvm::all_of(map.getResults(), llvm::IsaPred<AffineDimExpr, AffineConstantExpr>))
        return false;
    for (const AddressedLoop &each : addressed)
      needed.insert(each.position->get());
    for (size_t next = 0; next < needed.size(); ++next) {
      Value value = needed[next];
      if (value.getParentBlock() != op.getBody())
        continue;
      if (auto argument = dyn_cast<BlockArgument>(value))
        driving |=
            getUnusedDimsBitVector(op.getIndexingMapsArray()[argument.getArgNumber()]).flip();
      else if (auto index = value.getDefiningOp<linalg::IndexOp>())
        driving.set(index.getDim());
      else
        needed.insert_range(value.getDefiningOp()->getOperands());
    }
    AffineMap output = op.getIndexingMapsArray().back();
    for (int loop = driving.find_last(); loop >= 0; --loop)
      if (!output.isFunctionOfDim(loop))
        driving.set(loop);
    return llvm::none_of(addressed, [&](const AddressedLoop &each) { return driving[each.loop]; });
  }

  /// Computes the positions outside the op, for the iteration at `starts`.
  IRMapping evaluate(ArrayRef<Value> starts) {
    IRMapping scalars;
    for (OpOperand *input : op.getDpsInputOperands()) {
      Value argument = op.getMatchingBlockArgument(input);
      if (!needed.contains(argument))
        continue;
      Value element = input->get();
      if (isa<TensorType>(element.getType()))
        element = b.create<tensor::ExtractOp>(
            loc, element,
            affine::expandAffineMap(b, loc, op.getMatchingIndexingMap(input), starts).value());
      scalars.map(argument, element);
    }
    for (Operation &step : *op.getBody()) {
      if (llvm::none_of(step.getResults(), [&](Value value) { return needed.contains(value); }))
        continue;
      if (auto index = dyn_cast<linalg::IndexOp>(step))
        scalars.map(index.getResult(), starts[index.getDim()]);
      else
        b.clone(step, scalars);
    }
    return scalars;
  }

  tensor::ExtractSliceOp slice(Value tensor, AffineMap map, ArrayRef<Value> starts,
                               ArrayRef<OpFoldResult> extents) {
    SmallVector<OpFoldResult> offsets(map.getNumResults(), b.getIndexAttr(0));
    SmallVector<OpFoldResult> shape = tensor::getMixedSizes(b, loc, tensor);
    for (auto [expr, offset, size] : llvm::zip(map.getResults(), offsets, shape)) {
      if (auto loop = dyn_cast<AffineDimExpr>(expr)) {
        offset = getAsOpFoldResult(starts[loop.getPosition()]);
        size = extents[loop.getPosition()];
      }
    }
    SmallVector<OpFoldResult> strides(map.getNumResults(), b.getIndexAttr(1));
    return b.create<tensor::ExtractSliceOp>(loc, tensor, offsets, shape, strides);
  }

  /// Runs the op on the one slice that may be hit. A position outside the table is moved into it,
  /// where the body's own comparison turns it down.
  scf::ValueVector update(ValueRange indices, ValueRange tables) {
    SmallVector<Value> starts(sizes.size(), constant(0));
    SmallVector<OpFoldResult> extents = sizes;
    for (auto [loop, index] : llvm::zip(driving.set_bits(), indices)) {
      starts[loop] = index;
      extents[loop] = b.getIndexAttr(1);
    }
    IRMapping scalars = evaluate(starts);
    for (auto [loop, position] : addressed) {
      Value size = getValueOrCreateConstantIndexOp(b, loc, sizes[loop]);
      Value extent = b.createOrFold<arith::MinSIOp>(loc, size, constant(1));
      Value last = b.createOrFold<arith::SubIOp>(loc, size, extent);
      starts[loop] = b.create<arith::MinUIOp>(loc, scalars.lookupOrDefault(position->get()), last);
      extents[loop] = getAsOpFoldResult(extent);
    }

    SmallVector<Value> operands = op.getInputs();
    llvm::append_range(operands, tables);
    for (auto [operand, map] : llvm::zip(operands, op.getIndexingMapsArray()))
      if (isa<TensorType>(operand.getType()))
        operand = slice(operand, map, starts, extents);
    auto part = cast<linalg::GenericOp>(b.clone(*op));
    part->setOperands(operands);
    for (auto index : llvm::to_vector(part.getBody()->getOps<linalg::IndexOp>())) {
      OpBuilder inner(index->getNextNode());
      auto whole = inner.create<arith::AddIOp>(loc, index, starts[index.getDim()]);
      index.getResult().replaceAllUsesExcept(whole, whole);
    }

    scf::ValueVector results;
    for (auto [result, init, table] : llvm::zip(part.getResults(), part.getOutputs(), tables)) {
      result.setType(init.getType());
      auto place = init.getDefiningOp<tensor::ExtractSliceOp>();
      results.push_back(b.create<tensor::InsertSliceOp>(loc, result, table, place.getMixedOffsets(),
                                                        place.getMixedSizes(),
                                                        place.getMixedStrides()));
    }
    return results;
  }

  RewriterBase &b;
  linalg::GenericOp op;
  Location loc;
  SmallVector<AddressedLoop> addressed;
  /// The loops that run outside the op.
  llvm::SmallBitVector driving;
  /// The scalars from which positions follow.
  llvm::SetVector<Value> needed;
  SmallVector<OpFoldResult> sizes;
};

} // namespace

void expandScatters(func::FuncOp function, const HostOptions &options) {
  IRRewriter rewriter(function.getContext());
  function.walk([&](linalg::GenericOp op) {
    SmallVector<AddressedLoop> addressed = getAddressedLoops(op);
    bool isAddressed = isWorthwhile(op, addressed);
    if (isAddressed || scatters(op))
      widenTables(rewriter, op, addressed);
    if (!isAddressed)
      return;
    rewriter.setInsertionPoint(op);
    if (!options.keepsScatters)
      return ScatterExpander(rewriter, op).run();
    for (const AddressedLoop &each : addressed)
      each.position->getOwner()->setAttr(
          kPositionAttr, rewriter.getI64IntegerAttr(each.position->getOperandNumber()));
  });
}

bool isMarkedScatter(Operation *op) {
  return llvm::any_of(op->getRegion(0).getOps<arith::CmpIOp>(),
                      [](arith::CmpIOp test) { return test->hasAttr(kPositionAttr); });
}

SmallVector<Address> getAddresses(host::StageOp stage) {
  SmallVector<Address> addresses;
  for (auto test : stage.getBody()->getOps<arith::CmpIOp>()) {
    auto side = test->getAttrOfType<IntegerAttr>(kPositionAttr);
    // A loop of one iteration has become a constant.
    if (auto index = side ? dyn_cast<BlockArgument>(test->getOperand(1 - side.getInt())) : nullptr)
      addresses.push_back({index.getArgNumber(), test->getOperand(side.getInt())});
  }
  return addresses;
}

} // namespace mlir::strew
