// strew.matmul and strew.einsum.

#include "dialect/Dialect.h"
#include "dialect/Limits.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <algorithm>
#include <cstdint>
#include <string>

using namespace mlir;
using namespace mlir::strew;

static bool isSameOrWider(Type result, Type operand) {
  auto complexResult = dyn_cast<ComplexType>(result);
  auto complexOperand = dyn_cast<ComplexType>(operand);
  if (complexResult && complexOperand)
    return isSameOrWider(complexResult.getElementType(), complexOperand.getElementType());
  if (result == operand)
    return result.isSignlessIntOrIndexOrFloat();
  return ((isa<FloatType>(result) && isa<FloatType>(operand)) ||
          (result.isSignlessInteger() && operand.isSignlessInteger())) &&
         result.getIntOrFloatBitWidth() > operand.getIntOrFloatBitWidth();
}

static LogicalResult verifyElements(Operation *op) {
  Type operand = getElementTypeOrSelf(op->getOperand(0));
  Type result = getElementTypeOrSelf(op->getResult(0));
  for (Value other : op->getOperands())
    if (getElementTypeOrSelf(other) != operand)
      return op->emitOpError("needs operands of one element type");
  if (!isSameOrWider(result, operand))
    return op->emitOpError() << "cannot give " << result << " from " << operand
                             << ": the result's elements must be the same numbers or wider ones";
  return success();
}

LogicalResult MatmulOp::verify() {
  if (failed(verifyTensorLimits(*this)))
    return failure();
  ArrayRef<int64_t> lhs = getLhs().getType().getShape();
  ArrayRef<int64_t> rhs = getRhs().getType().getShape();
  if (lhs.empty() || rhs.empty())
    return emitOpError("needs operands of rank 1 or more");
  int64_t rhsRows = rhs[rhs.size() > 1 ? rhs.size() - 2 : 0];
  if (failed(verifyCompatibleDims({lhs.back(), rhsRows})))
    return emitOpError() << "contracts size " << lhs.back() << " with size " << rhsRows;

  ArrayRef<int64_t> lhsBatch = lhs.drop_back(std::min<size_t>(lhs.size(), 2));
  ArrayRef<int64_t> rhsBatch = rhs.drop_back(std::min<size_t>(rhs.size(), 2));
  SmallVector<int64_t> expected;
  for (size_t back = std::max(lhsBatch.size(), rhsBatch.size()); back > 0; --back) {
    int64_t a = back <= lhsBatch.size() ? lhsBatch[lhsBatch.size() - back] : 1;
    int64_t b = back <= rhsBatch.size() ? rhsBatch[rhsBatch.size() - back] : 1;
    if (a != 1 && b != 1 && failed(verifyCompatibleDims({a, b})))
      return emitOpError() << "cannot broadcast batch sizes " << a << " and " << b;
    expected.push_back(a == 1 || (b != 1 && ShapedType::isDynamic(a)) ? b : a);
  }
  if (lhs.size() > 1)
    expected.push_back(lhs[lhs.size() - 2]);
  if (rhs.size() > 1)
    expected.push_back(rhs.back());
  if (failed(verifyCompatibleShape(expected, getType().getShape())))
    return emitOpError() << "gives " << getType().clone(expected) << ", not " << getType();
  return verifyElements(*this);
}

constexpr StringLiteral kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

/// The letters of each operand and then of the result.
static SmallVector<std::string> termsOf(StringRef equation) {
  auto [inputs, output] = equation.split("->");
  SmallVector<StringRef> pieces;
  inputs.split(pieces, ',');
  pieces.push_back(output);
  SmallVector<std::string> terms;
  for (StringRef piece : pieces)
    llvm::erase(terms.emplace_back(piece), ' ');
  return terms;
}

void EinsumOp::build(OpBuilder &builder, OperationState &state, Type type, ValueRange inputs,
                     ArrayRef<AffineMap> indexingMaps) {
  std::string equation;
  for (auto [index, map] : llvm::enumerate(indexingMaps)) {
    if (index > 0)
      equation += index == inputs.size() ? "->" : ",";
    for (unsigned dim : llvm::seq(map.getNumResults()))
      equation += kLetters[map.getDimPosition(dim)];
  }
  build(builder, state, type, StringRef(equation), inputs);
}

SmallVector<AffineMap> EinsumOp::getIndexingMaps() {
  SmallVector<std::string> terms = termsOf(getEquation());
  std::string loops = terms.back();
  for (const std::string &term : terms)
    for (char letter : term)
      if (!llvm::is_contained(loops, letter))
        loops += letter;
  return llvm::map_to_vector(terms, [&](const std::string &term) {
    auto positions = llvm::map_to_vector(
        term, [&](char letter) { return static_cast<unsigned>(loops.find(letter)); });
    return AffineMap::getMultiDimMapWithTargets(loops.size(), positions, getContext());
  });
}

LogicalResult EinsumOp::verify() {
  if (!getEquation().contains("->"))
    return emitOpError("needs an explicit output, after '->'");
  SmallVector<std::string> terms = termsOf(getEquation());
  if (terms.size() != getInputs().size() + 1)
    return emitOpError() << "has " << getInputs().size() << " operands, but its equation has "
                         << terms.size() - 1;
  SmallVector<Type> types(getOperandTypes());
  types.push_back(getType());
  llvm::SmallDenseMap<char, int64_t> sizes;
  for (auto [index, term, type] : llvm::enumerate(terms, types)) {
    const auto *stray = llvm::find_if_not(StringRef(term), llvm::isAlpha);
    if (stray != StringRef(term).end())
      return emitOpError() << "names dimensions by letters alone, not by '" << *stray << "'";
    ArrayRef<int64_t> shape = cast<RankedTensorType>(type).getShape();
    if (term.size() != shape.size())
      return emitOpError() << "'" << term << "' does not have the rank of " << type;
    bool isOutput = index == getInputs().size();
    for (auto [letter, size] : llvm::zip(term, shape)) {
      if (isOutput && (!sizes.contains(letter) || llvm::count(term, letter) > 1))
        return emitOpError() << "output letter '" << letter
                             << "' must occur in an operand, and once in the output";
      int64_t &known = sizes.try_emplace(letter, size).first->second;
      if (failed(verifyCompatibleDims({known, size})))
        return emitOpError() << "letter '" << letter << "' has sizes " << known << " and " << size;
      known = std::max(known, size);
    }
  }
  return verifyElements(*this);
}
