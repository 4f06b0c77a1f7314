// A mixture of experts moves rows to where data decides. An op *routes* rows if one axis cuts both
// a factor and a dimension that does not follow it, but has it as its `spare`:
//
//   Routing   op                  factor        dimension       what travels
//   Runs      grouped product     the rows      the groups      each run, to its matrix and back
//   Lookups   y[i] = x[id[i]]     i             the rows of x   each row, to the ranks that ask
//   Updates   x[id[p]] += u[p]    x's rows      p               each update, to its row
//
// Between ops, tensors stay evenly cut whatever the load. Rows that are sorted by expert then lie
// with their experts already, except for what the load is uneven by.

#ifndef STREW_DIALECT_RULES_ROUTES_H
#define STREW_DIALECT_RULES_ROUTES_H

#include "dialect/rules/Rule.h"
#include "dialect/rules/Strategy.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::strew {

/// Lets `op` route rows, if it is a lookup or a scatter of the form above.
void addRouting(Operation *op, Rule &rule);
void removeRouting(Rule &rule);

inline bool routesRows(const Rule &rule, const Strategy &strategy) {
  return rule.routing != Routing::None && !strategy.shifted.empty();
}

/// The shardings of `tensor` that are worth trying with `recut`, to make `strategy` route rows.
SmallVector<Sharding, 0> getRoutedShardings(const Rule &rule, const Strategy &strategy, int tensor);

/// Of a strategy that routes rows.
struct RowRoute {
  RowRoute(const Rule &rule, const Strategy &strategy);

  int factor;
  /// The axes among whose ranks the rows travel.
  Axes group;
  /// Whether an even load leaves every row where it is.
  bool stays = false;
};

/// How the body of a linalg op computes a row's number from one loop.
struct RowNumber {
  static std::optional<RowNumber> find(linalg::GenericOp op, Value number);

  Value number;
  unsigned loop = 0;
  /// In the body's order.
  SmallVector<Operation *> steps;
  /// Vectors along the loop.
  SmallVector<OpOperand *> inputs;
};

} // namespace mlir::strew

#endif // STREW_DIALECT_RULES_ROUTES_H
