// Picks one choice for each variable so that the sum of the choices' own costs and of the costs of
// pairs of choices is least (PBQP). It sees only numbers.
//
// Variables with at most two neighbours are eliminated exactly, which solves series-parallel
// graphs, and so most forward passes, in linear time. What remains is labelled by sequential
// tree-reweighted message passing, then improved one variable at a time.

#ifndef STREW_TRANSFORMS_PLAN_SOLVER_H
#define STREW_TRANSFORMS_PLAN_SOLVER_H

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

namespace strew {

struct CostMatrix {
  CostMatrix(size_t rows, size_t columns) : rows(rows), columns(columns), values(rows * columns) {}

  std::span<double> row(size_t index) { return {values.data() + index * columns, columns}; }
  std::span<const double> row(size_t index) const {
    return {values.data() + index * columns, columns};
  }

  size_t rows;
  size_t columns;
  std::vector<double> values;
};

struct ChoiceProblem {
  /// Rows are the choices of `first`. The two may be one variable.
  struct Edge {
    int first;
    int second;
    std::shared_ptr<const CostMatrix> costs;
  };

  /// For each variable, the cost of each of its choices. All costs are finite.
  std::vector<std::vector<double>> costs;
  std::vector<Edge> edges;

  double costOf(std::span<const int> choices) const;
};

/// The result is never worse than `start`, which has a choice for each variable.
std::vector<int> solve(const ChoiceProblem &problem, std::span<const int> start);

} // namespace strew

#endif // STREW_TRANSFORMS_PLAN_SOLVER_H
