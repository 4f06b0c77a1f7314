#include "conversion/gpu/kernels/Divisibility.h"

#include "conversion/host/Sizes.h"
#include "conversion/ir/Ops.h"
#include "runtime/Abi.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::strew::cuda {

constexpr int64_t kLargest = ::strew::abi::kAlignment;

static int64_t divisorOf(int64_t number) { return llvm::MinAlign(number, kLargest); }

// Values start at the best and only get worse, so that loops settle.
Divisibility::Divisibility(ModuleOp module) {
  SymbolTable symbols(module);
  do {
    changed = false;
    // After its regions too, or each round would get past only one loop or branch.
    module.walk([&](Operation *op, const WalkStage &stage) {
      if (stage.isBeforeAllRegions() || stage.isAfterAllRegions())
        visit(op, symbols);
      return isa<host::KernelOp>(op) ? WalkResult::skip() : WalkResult::advance();
    });
  } while (changed);
}

int64_t Divisibility::of(OpFoldResult indexOrPointer) const {
  if (std::optional<int64_t> number = getConstantIntValue(indexOrPointer))
    return divisorOf(*number);
  return divisors.lookup_or(cast<Value>(indexOrPointer), 1);
}

int64_t Divisibility::assumed(Value value) const { return divisors.lookup_or(value, kLargest); }

void Divisibility::limit(Value value, int64_t divisor) {
  int64_t &known = divisors.try_emplace(value, kLargest).first->second;
  changed |= divisor < known;
  known = std::min(known, divisor);
}

int64_t Divisibility::ofResult(Operation *op) const {
  auto last = [&](int fromEnd) { return assumed(op->getOperand(op->getNumOperands() - fromEnd)); };
  return TypeSwitch<Operation *, int64_t>(op)
      .Case([](arith::ConstantOp constant) {
        return divisorOf(getConstantIntValue(constant.getValue()).value_or(1));
      })
      .Case<arith::AddIOp, arith::SubIOp, arith::MinSIOp, arith::MinUIOp, arith::MaxSIOp,
            arith::MaxUIOp, arith::SelectOp, host::AdvanceOp>(
          [&](auto) { return std::min(last(1), last(2)); })
      .Case([&](arith::MulIOp) { return std::min(last(1) * last(2), kLargest); })
      .Case([&](arith::AndIOp) { return std::max(last(1), last(2)); })
      .Case<host::ArgumentOp, host::ResultOp>([](auto) { return kWidestAccess; })
      .Case<host::WorkspaceOp, host::AllocOp, host::ConstantOp>([](auto) { return kLargest; })
      .Default([](Operation *) { return 1; });
}

void Divisibility::visit(Operation *op, SymbolTable &symbols) {
  if (auto launch = dyn_cast<host::LaunchOp>(op)) {
    auto kernel = symbols.lookup<func::FuncOp>(launch.getCalleeAttr().getAttr());
    for (auto [parameter, argument] : llvm::zip_equal(kernel.getArguments(), launch.getArguments()))
      limit(parameter, assumed(argument));
  } else if (isa<scf::ForOp, scf::WhileOp, scf::IfOp>(op)) {
    if (auto loop = dyn_cast<scf::ForOp>(op))
      limit(loop.getInductionVar(),
            std::min(assumed(loop.getLowerBound()), assumed(loop.getStep())));
    for (Value value : passedBy(op))
      for (OpOperand *source : sourcesOf(value))
        limit(value, assumed(source->get()));
  } else if (!isa<func::FuncOp>(op)) {
    for (Value result : op->getResults())
      limit(result, ofResult(op));
    for (Region &region : op->getRegions())
      for (Block &block : region)
        for (Value argument : block.getArguments())
          limit(argument, 1);
  }
}

} // namespace mlir::strew::cuda
