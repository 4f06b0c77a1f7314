#include "dialect/ExtensionOps.h"

#include "dialect/LocalProgram.h"
#include "layout/Ownership.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Builders.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <cstdint>

#define GET_OP_CLASSES
#include "dialect/ExtensionOps.cpp.inc"

namespace mlir::strew {

void registerExtensionOps(Dialect &dialect) {
  RegisteredOperationName::insert<ExternalOp>(dialect);
  RegisteredOperationName::insert<PerRankOp>(dialect);
  RegisteredOperationName::insert<PerRankYieldOp>(dialect);
}

/// Checks that each of `pieces` is what its sharding leaves of its tensor in `wholes`.
static LogicalResult verifyPieces(Operation *op, StringRef what, TypeRange wholes,
                                  ArrayAttr shardings, TypeRange pieces) {
  if (shardings.size() != wholes.size() || pieces.size() != wholes.size())
    return op->emitOpError() << "needs a sharding and a piece for each of its " << wholes.size()
                             << " " << what << "s";
  for (auto [index, type, sharding, piece] :
       llvm::enumerate(wholes, shardings.getAsRange<ShardingAttr>(), pieces)) {
    auto error = [&] { return op->emitOpError() << what << " " << index << ": "; };
    auto whole = dyn_cast<RankedTensorType>(type);
    if (!whole)
      return error() << "expected a ranked tensor, not " << type;
    if (failed(verifySharding(sharding, op, whole.getShape(), error)))
      return failure();
    Mesh mesh = getMesh(op, sharding.getMesh());
    if (sharding.resolveLiterally(mesh, whole.getRank()).isOpen())
      return error() << "a placement cannot be open here";
    Sharding resolved = sharding.resolve(mesh, whole.getShape());
    if (resolved.combiner() == Combiner::Sum && whole.getElementType().isFloat(16))
      return error() << "a partial sum must be of floats wider than 16 bits here";
    if (Type expected = whole.clone(commonLocalShape(resolved, whole.getShape()));
        piece != expected)
      return error() << "a rank's piece is a " << expected << ", not a " << piece;
  }
  return success();
}

LogicalResult PerRankOp::verifySymbolUses(SymbolTableCollection &) {
  auto yield = getBody()->empty() ? nullptr : dyn_cast<PerRankYieldOp>(getBody()->back());
  if (!yield)
    return emitOpError("must end in strew.yield");
  WalkResult nested = getBodyRegion().walk([](Operation *inner) -> WalkResult {
    if (isa<PerRankOp, RedistributeOp>(inner) || inner->hasAttr(kShardingAttr))
      return inner->emitOpError("speaks of whole tensors, but strew.local has only pieces");
    return WalkResult::advance();
  });
  return success(
      !nested.wasInterrupted() &&
      succeeded(verifyPieces(*this, "operand", getOperandTypes(), getFrom(),
                             getBody()->getArgumentTypes())) &&
      succeeded(verifyPieces(*this, "result", getResultTypes(), getTo(), yield.getOperandTypes())));
}

LogicalResult ExternalOp::verifySymbolUses(SymbolTableCollection &) {
  auto wholes = llvm::to_vector(getGlobalTypes().getAsValueRange<TypeAttr>());
  SmallVector<Type> pieces(getInputs().getTypes());
  llvm::append_range(pieces, getResultTypes());
  if (failed(verifyPieces(*this, "tensor", wholes, getShardings(), pieces)))
    return failure();
  size_t dynamic = 0;
  for (Type whole : wholes)
    dynamic += cast<RankedTensorType>(whole).getNumDynamicDims();
  if (getSizes().size() != dynamic)
    return emitOpError() << "needs " << dynamic << " dynamic sizes";
  return success();
}

static SmallVector<StringRef> splitTerms(StringRef side) {
  return llvm::map_to_vector(llvm::split(side, ','), [](StringRef term) { return term.trim(); });
}

SmallVector<StringRef> getRuleTerms(StringRef equation) {
  auto [arguments, results] = equation.split("->");
  SmallVector<StringRef> terms = splitTerms(arguments);
  terms.append(splitTerms(results));
  return terms;
}

LogicalResult verifyRuleAttribute(Operation *op, Attribute value) {
  auto error = [&] { return op->emitOpError() << "'" << kRuleAttr << "' "; };
  auto call = dyn_cast<func::CallOp>(op);
  auto kernel = dyn_cast<func::FuncOp>(op);
  if (call)
    kernel = SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(
        op, call->getAttrOfType<FlatSymbolRefAttr>("callee"));
  if (!kernel || !kernel.isExternal())
    return error() << "belongs on a function without a body, or on a call to one";
  FunctionType type = call ? call.getCalleeType() : kernel.getFunctionType();
  auto equation = dyn_cast<StringAttr>(value);
  SmallVector<StringRef> terms = getRuleTerms(equation ? equation.getValue() : "");
  if (!equation || !equation.getValue().contains("->") ||
      splitTerms(equation.getValue().split("->").first).size() != type.getNumInputs() ||
      terms.size() != type.getNumInputs() + type.getNumResults())
    return error() << "must be a string such as \"bK,Kn->bn\", with terms for "
                   << type.getNumInputs() << " arguments and " << type.getNumResults()
                   << " results";
  llvm::SmallDenseMap<char, int64_t> sizes;
  for (auto [term, described] :
       llvm::zip(terms, llvm::concat<const Type>(type.getInputs(), type.getResults()))) {
    auto tensor = dyn_cast<RankedTensorType>(described);
    if (!tensor || std::ssize(term) != tensor.getRank() || !llvm::all_of(term, llvm::isAlpha))
      return error() << "needs a letter for each dimension of " << described << ", not '" << term
                     << "'";
    for (auto [letter, size] : llvm::zip(term, tensor.getShape()))
      if (sizes.try_emplace(letter, size).first->second != size)
        return error() << "gives the letter '" << letter << "' two sizes";
  }
  return success();
}

} // namespace mlir::strew
