// Picks one choice for each variable so that the sum of the choices' own costs and of the costs of
// pairs of choices is least. It sees only numbers. Formulation.h has an example.
//
// Variables with at most two neighbours are eliminated exactly, which solves series-parallel
// graphs, and so most forward passes, in linear time. What remains is labelled by sequential
// tree-reweighted message passing, then improved one variable at a time.

#ifndef STREW_TRANSFORMS_PLAN_SOLVER_H
#define STREW_TRANSFORMS_PLAN_SOLVER_H

#include <cstddef>
#include <functional>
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

    double at(std::span<const int> choices) const {
      return costs->row(choices[first])[costs->columns == 1 ? 0 : choices[second]];
    }
  };

  /// The steps [first, last] of a program.
  struct Span {
    int first;
    int last;
  };

  /// Bytes that depend on the choices of two variables, or with one column on the first's alone.
  /// They are held during each span, and several times over where spans overlap.
  struct Load {
    Edge bytes;
    std::vector<Span> spans;

    double timesAt(int step) const;
  };

  struct Peak {
    double bytes = 0;
    int step = 0;
  };

  /// For each variable, the cost of each of its choices. All costs are finite.
  std::vector<std::vector<double>> costs;
  std::vector<Edge> edges;

  std::vector<Load> loads;

  double costOf(std::span<const int> choices) const;
  Peak peakOf(std::span<const int> choices) const;
};

/// Stands for a pair of choices that cannot be.
inline constexpr double kForbidden = 1e30;

/// Improves the choices of the variables in the given list, which remain with the given problem.
using Labeller =
    std::function<void(const ChoiceProblem &, std::span<const int>, std::vector<int> &)>;

/// Ignores loads. The result is never worse than `start`, which has a choice for each variable.
/// It eliminates what it can of the variables that are not `kept`, and has `label`, if given,
/// choose for the rest. Variables keep their numbers in the problem that remains.
std::vector<int> solve(const ChoiceProblem &problem, std::span<const int> start,
                       const std::vector<bool> &kept = {}, const Labeller &label = nullptr);

} // namespace strew

#endif // STREW_TRANSFORMS_PLAN_SOLVER_H
