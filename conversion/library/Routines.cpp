// Routines in the descriptor, and the calls that offer and run them.

#include "conversion/host/Sizes.h"
#include "conversion/ir/Signature.h"
#include "conversion/library/Library.h"
#include "runtime/Abi.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

#include <bit>
#include <cstddef>
#include <cstdint>

namespace mlir::strew {

static int64_t routineIndex(::strew::abi::Descriptor &descriptor, host::RoutineOp op) {
  ::strew::abi::Routine routine{op.getRoutine().str()};
  for (auto [role, operand] :
       llvm::zip_equal(op.getRoles().getAsValueRange<StringAttr>(), op->getOperands())) {
    host::View view = host::View::of(operand);
    routine.operands.push_back({role.str(), toElementType(view.element), std::ssize(view.sizes)});
  }
  for (NamedAttribute option : op.getOptions()) {
    ::strew::Shape numbers = {1};
    if (auto list = dyn_cast<DenseI64ArrayAttr>(option.getValue()))
      numbers = list.asArrayRef();
    else if (auto real = dyn_cast<FloatAttr>(option.getValue()))
      numbers = {std::bit_cast<int64_t>(real.getValueAsDouble())};
    else if (auto integer = dyn_cast<IntegerAttr>(option.getValue()))
      numbers = {integer.getValue().getSExtValue()};
    routine.options.push_back({option.getName().str(), numbers});
  }
  auto found = llvm::find(descriptor.routines, routine);
  if (found != descriptor.routines.end())
    return found - descriptor.routines.begin();
  descriptor.routines.push_back(routine);
  return std::ssize(descriptor.routines) - 1;
}

void AbiBuilder::callRoutine(host::RoutineOp op) {
  callService(offsetof(::strew::abi::Services, routine),
              {word(routineIndex(descriptor, op)), buffers(op->getOperands()), word(int64_t{0})});
}

/// Whether the library takes the routine, or null if its sizes are not known before the call.
static Value offerRoutine(AbiBuilder &builder, SizeHoister &hoister, host::RoutineOp op) {
  SmallVector<host::View> views;
  for (Value operand : op->getOperands()) {
    host::View &view = views.emplace_back(host::View::of(operand));
    for (OpFoldResult &number : llvm::concat<OpFoldResult>(view.sizes, view.strides)) {
      if (auto value = dyn_cast<Value>(number)) {
        Value hoisted = hoister.exact(value);
        if (!hoisted)
          return {};
        number = hoisted;
      }
    }
  }
  SmallVector<Value> fields;
  for (const host::View &view : views)
    fields.append(
        {builder.null(), builder.indexArray(view.sizes), builder.indexArray(view.strides)});
  Value answer = builder.scratch(sizeof(bool));
  builder.callService(
      offsetof(::strew::abi::Services, offerRoutine),
      {builder.word(routineIndex(builder.descriptor, op)), builder.words(fields), answer});
  return builder.loadField(answer, 0, builder.getI1Type());
}

Value AbiBuilder::callOffers(host::OfferOp op) {
  SizeHoister hoister(*this, /*isForResults=*/false);
  Value all = create<arith::ConstantIntOp>(1, 1);
  for (Operation *user : op->getUsers()) {
    cast<scf::IfOp>(user).getThenRegion().walk([&](host::RoutineOp routine) {
      Value accepts = offerRoutine(*this, hoister, routine);
      all = accepts ? createOrFold<arith::AndIOp>(accepts, all)
                    : create<arith::ConstantIntOp>(0, 1).getResult();
    });
  }
  return all;
}

} // namespace mlir::strew
