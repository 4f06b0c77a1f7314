#include "dialect/analysis/Products.h"

#include "dialect/Dialect.h"
#include "dialect/analysis/Structure.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "llvm/ADT/StringExtras.h"

namespace mlir::strew {

static Value withoutCasts(Value value) {
  while (isa_and_present<CastOpInterface>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

bool isProduct(Operation *op) {
  if (auto einsum = dyn_cast<EinsumOp>(op)) {
    const auto [inputs, output] = einsum.getEquation().split("->");
    return einsum.getInputs().size() == 2 && llvm::any_of(inputs, [&](char letter) {
             return llvm::isAlpha(letter) && !output.contains(letter);
           });
  }
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  if (!structured || op->getNumOperands() != 3 || outputsOf(structured).size() != 1 ||
      structured.getBlock()->getNumArguments() != 3)
    return false;
  Block *body = structured.getBlock();
  Operation *add = body->getTerminator()->getOperand(0).getDefiningOp();
  if (!isa_and_present<arith::AddFOp, arith::AddIOp, complex::AddOp>(add))
    return false;
  unsigned accumulator = add->getOperand(0) == body->getArgument(2) ? 0 : 1;
  Operation *multiply = withoutCasts(add->getOperand(1 - accumulator)).getDefiningOp();
  if (add->getOperand(accumulator) != body->getArgument(2) ||
      !isa_and_present<arith::MulFOp, arith::MulIOp, complex::MulOp>(multiply))
    return false;
  Value a = withoutCasts(multiply->getOperand(0));
  Value b = withoutCasts(multiply->getOperand(1));
  return ((a == body->getArgument(0) && b == body->getArgument(1)) ||
          (a == body->getArgument(1) && b == body->getArgument(0))) &&
         structured.getNumReductionLoops() > 0;
}

} // namespace mlir::strew
