// The rule of a call to an external kernel, from its `strew.rule`.

#include "dialect/Elements.h"
#include "dialect/ExtensionOps.h"
#include "dialect/rules/Models.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <optional>

namespace mlir::strew {

static Factor::Kind getKind(char letter, ArrayRef<StringRef> terms, const Rule &rule) {
  ArrayRef<StringRef> results = terms.drop_front(rule.operandCount);
  auto has = [&](StringRef term) { return term.contains(letter); };
  if (llvm::isUpper(letter) ||
      llvm::any_of(terms, [&](StringRef term) { return term.count(letter) > 1; }))
    return Factor::Kind::Whole;
  if (llvm::all_of(results, has))
    return Factor::Kind::Parallel;
  // A partial sum of narrow floats may be kept in a wider type, which the kernel does not expect.
  bool isNarrow =
      llvm::any_of(llvm::drop_begin(rule.tensors, rule.operandCount), [](const TensorRule &t) {
        return t.type.getElementType().isFloat(16) || isFloat8(t.type.getElementType());
      });
  return isNarrow || llvm::any_of(results, has) ? Factor::Kind::Whole : Factor::Kind::Reduced;
}

std::optional<Rule> getCallRule(func::CallOp call) {
  auto equation = call->getAttrOfType<StringAttr>(kRuleAttr);
  if (!equation)
    equation = SymbolTable::lookupNearestSymbolFrom(call, call.getCalleeAttr())
                   ->getAttrOfType<StringAttr>(kRuleAttr);
  if (!equation)
    return std::nullopt;
  Rule rule = getWholeRule(call);
  SmallVector<StringRef> terms = getRuleTerms(equation);
  llvm::SmallDenseMap<char, int> factors;
  for (auto [term, tensor] : llvm::zip(terms, rule.tensors)) {
    for (auto [letter, dim, size] : llvm::zip(term, tensor.dims, tensor.type.getShape())) {
      if (!factors.contains(letter)) {
        factors[letter] = rule.addFactor(size, getKind(letter, terms, rule));
        // A kernel is told one offset for each dimension.
        rule.factors.back().contiguous = true;
      }
      dim.factor = factors[letter];
    }
  }
  for (TensorRule &result : llvm::drop_begin(rule.tensors, rule.operandCount))
    result.combiner = Combiner::Sum;
  return rule;
}

} // namespace mlir::strew
