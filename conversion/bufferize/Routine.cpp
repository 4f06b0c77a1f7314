// Calls to a library's routines, whose operands must lie as the library wants them.

#include "conversion/bufferize/Converter.h"
#include "runtime/descriptor/Routines.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

#include <cstdint>
#include <numeric>
#include <optional>

namespace mlir::strew {
namespace {

/// The largest divisor of `limit`, a power of two, that is known to divide `number`.
int64_t knownDivisor(OpFoldResult number, int64_t limit, int depth = 0) {
  constexpr int kDeepest = 8;
  if (std::optional<int64_t> known = getConstantIntValue(number))
    return std::gcd(*known, limit);
  Operation *op = cast<Value>(number).getDefiningOp();
  if (!isa_and_nonnull<arith::MulIOp, arith::AddIOp>(op) || depth > kDeepest)
    return 1;
  int64_t lhs = knownDivisor(op->getOperand(0), limit, depth + 1);
  int64_t rhs = knownDivisor(op->getOperand(1), limit, depth + 1);
  return std::min(limit, isa<arith::MulIOp>(op) ? lhs * rhs : std::min(lhs, rhs));
}

/// How one operand must lie: dense in `order`, or with no order as `TensorRoutineOp` says.
struct RoutineLayout {
  ArrayRef<int64_t> order;
  int64_t alignment;

  bool takesAny() const { return order == ArrayRef(host::kAnyOrder); }
  ArrayRef<int64_t> orderOfCopy() const { return takesAny() ? ArrayRef<int64_t>() : order; }

  bool suits(const host::View &view) const {
    if (takesAny())
      return isDense(view, orderOfStrides(view));
    auto isAligned = [&](OpFoldResult elements) {
      return knownDivisor(elements, alignment) * host::byteSize(view.element) >= alignment;
    };
    if (alignment > 1 &&
        !isa_and_nonnull<host::AllocOp, host::ArgumentOp, host::ResultOp, host::ConstantOp>(
            view.base.getDefiningOp()))
      return false;
    if (!isAligned(view.offset))
      return false;
    // What lies at an offset that the device computes is copied later, and may then not be aligned.
    if (!order.empty() || view.sizes.empty())
      return isDense(view, order) && (alignment == 1 || getConstantIntValue(view.offset));
    for (auto [size, stride] : llvm::zip(ArrayRef(view.sizes).drop_back(), view.strides))
      if (!isOneInteger(size) && (isZeroInteger(stride) || !isAligned(stride)))
        return false;
    return isOneInteger(view.strides.back());
  }

  /// The planner aligns a buffer to what it sees to divide its size.
  void alignBuffer(const host::View &view) const {
    auto alloc = view.base.getDefiningOp<host::AllocOp>();
    if (!alloc || knownDivisor(alloc.getBytes(), alignment) == alignment)
      return;
    ImplicitLocOpBuilder builder(alloc.getLoc(), alloc);
    Value unit = builder.create<arith::ConstantIndexOp>(alignment);
    Value units = builder.createOrFold<arith::CeilDivSIOp>(alloc.getBytes(), unit);
    alloc.getBytesMutable().assign(builder.createOrFold<arith::MulIOp>(units, unit));
  }
};

} // namespace

void Converter::convertRoutine(host::TensorRoutineOp op) {
  SmallVector<Value> views;
  auto layoutOfNext = [&] {
    return RoutineLayout{cast<DenseI64ArrayAttr>(op.getOrders()[views.size()]).asArrayRef(),
                         static_cast<int64_t>(op.getAlignment())};
  };
  auto add = [&](const host::View &view) {
    layoutOfNext().alignBuffer(view);
    memory.reserve(view.base);
    views.push_back(view.create(builder, op.getLoc()));
  };
  for (Value source : op.getSources()) {
    const Tensor &tensor = memory[source];
    if (tensor.isStored() && layoutOfNext().suits(tensor.view)) {
      add(tensor.view);
      continue;
    }
    host::View copy =
        memory.allocate(getElementTypeOrSelf(source), tensor.sizes, layoutOfNext().orderOfCopy());
    emitStore(memory, source, copy);
    add(copy);
  }
  for (auto [shape, result] : llvm::zip_equal(op.getShapes(), op.getResults())) {
    const Indices &sizes = memory[shape].sizes;
    std::optional<host::View> target = destinations.find(result, sizes);
    if (!target || !memory.isFree(*target) || !layoutOfNext().suits(*target))
      target = memory.allocate(getElementTypeOrSelf(result), sizes, layoutOfNext().orderOfCopy());
    add(*target);
    define(result, *target);
    if (op.getRoutine().starts_with(::strew::abi::routines::kConvolution) &&
        op.getRoutine() != ::strew::abi::routines::kConvolutionFilterGradient)
      memory.markAsModel(target->base);
  }
  size_t count = op.getSources().size();
  builder.create<host::RoutineOp>(op.getRoutineAttr(), ArrayRef(views).take_front(count),
                                  ArrayRef(views).drop_front(count), op.getRoles(),
                                  op.getOptions());
}

void Converter::convertPeek(host::PeekOp op) {
  Value flag = storedView(memory, op.getFlag()).create(builder, op.getLoc());
  memory.scalars.map(op.getResult(), builder.create<host::PeekOp>(flag));
}

} // namespace mlir::strew
