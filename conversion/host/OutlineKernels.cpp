#include "conversion/host/Passes.h"
#include "conversion/ir/Loops.h"
#include "conversion/ir/Strides.h"
#include "support/DeadOps.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/StringMap.h"

namespace mlir::strew {

using host::View;

namespace {

/// A copy of a kernel in a function that is in no module yet.
class Outlined {
public:
  explicit Outlined(host::KernelOp kernel)
      : location(kernel.getLoc()), outside(kernel), inside(kernel.getContext()),
        function(func::FuncOp::create(location, "kernel", inside.getFunctionType({}, {}))) {
    body = function->addEntryBlock();
    inside.setInsertionPointToEnd(body);
    llvm::SetVector<Value> captured;
    getUsedValuesDefinedAbove(kernel.getBodyRegion(), captured);
    for (Value value : captured)
      pass(value);
    inside.clone(*kernel, mapping);
    inside.create<func::ReturnOp>(location);
    function->setType(inside.getFunctionType(body->getArgumentTypes(), {}));
    function->setPrivate();
    markOverlaps(kernel);
  }

  std::string text() { return structureOf(*function); }
  func::FuncOp release() { return function.release(); }

  SmallVector<Value> arguments;

private:
  void markOverlaps(host::KernelOp kernel) {
    DenseSet<Value> written;
    for (host::StageOp stage : kernel.getOps<host::StageOp>())
      for (Value output : stage.getOutputs())
        written.insert(View::of(output).base);
    for (const auto &[view, pointer] : pointers) {
      auto sharesBase = [&](const auto &other) { return other.first.base == view.base; };
      if (written.contains(view.base) && llvm::count_if(pointers, sharesBase) > 1)
        function->setArgAttr(cast<BlockArgument>(pointer).getArgNumber(), kOverlapsAttr,
                             inside.getUnitAttr());
    }
  }

  Value addArgument(Value value) {
    arguments.push_back(value);
    return body->addArgument(value.getType(), location);
  }

  Value pass(Value value) {
    if (Value known = mapping.lookupOrNull(value))
      return known;
    Operation *op = value.getDefiningOp();
    if (op && op->hasTrait<OpTrait::ConstantLike>())
      inside.clone(*op, mapping);
    else if (isa<host::ViewType>(value.getType()))
      mapping.map(value, passView(View::of(value)));
    else
      mapping.map(value, addArgument(value));
    return mapping.lookup(value);
  }

  Value passView(View view) {
    view.base = passPointer(view);
    view.offset = inside.getIndexAttr(0);
    for (OpFoldResult &index : llvm::concat<OpFoldResult>(view.sizes, view.strides))
      if (auto value = dyn_cast<Value>(index))
        index = pass(value);
    return view.create(inside, location);
  }

  Value passPointer(const View &view) {
    for (const auto &[known, pointer] : pointers)
      if (known.base == view.base && known.element == view.element &&
          areEqual(known.offset, view.offset))
        return pointer;
    Value start = view.base;
    if (!isZeroInteger(view.offset)) {
      OpFoldResult bytes = host::multiply(outside, location, view.offset,
                                          outside.getIndexAttr(host::byteSize(view.element)));
      start =
          outside.create<host::AdvanceOp>(location, start, host::toValue(outside, location, bytes));
    }
    return pointers.emplace_back(view, addArgument(start)).second;
  }

  Location location;
  OpBuilder outside, inside;
  OwningOpRef<func::FuncOp> function;
  Block *body;
  IRMapping mapping;
  SmallVector<std::pair<View, Value>> pointers;
};

} // namespace

std::string structureOf(Operation *function) {
  std::string printed;
  llvm::raw_string_ostream stream(printed);
  function->print(stream,
                  OpPrintingFlags().useLocalScope().assumeVerified().enableDebugInfo(false));
  // Assertions name their place when they fail.
  function->walk([&](cf::AssertOp op) { stream << op.getLoc(); });
  return printed.substr(printed.find('('));
}

void outlineKernels(ModuleOp module) {
  SymbolTable symbols(module);
  llvm::StringMap<StringAttr> names;
  for (host::EntryOp entry : llvm::to_vector(module.getOps<host::EntryOp>())) {
    entry.walk([](host::CopyOp copy) { expandCopy(copy); });
    entry.walk([&](host::KernelOp kernel) {
      coalesceLoops(kernel);
      removeDeadOps(kernel);
      Outlined outlined(kernel);
      auto [name, isNew] = names.try_emplace(outlined.text());
      if (isNew) {
        func::FuncOp function = outlined.release();
        function.setName("kernel_" + std::to_string(names.size() - 1));
        name->second = symbols.insert(function);
      }
      OpBuilder(kernel).create<host::LaunchOp>(kernel.getLoc(), name->second, outlined.arguments);
      kernel.erase();
    });
    removeDeadOps(entry);
  }
}

} // namespace mlir::strew
