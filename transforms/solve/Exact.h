// Solves a choice problem, loads included, with HiGHS. It sees only numbers.
//
//   minimise    sum cost[v][i] x[v][i] + sum cost[u,v][i][j] y[u,v][i][j]
//   subject to  sum_i x[v][i] = 1, with x binary
//               sum_j y[u,v][i][j] = x[u][i],  sum_i y[u,v][i][j] = x[v][j]
//               the bytes that x and y hold at a step <= limit
//
// A step gets its row only once a solution exceeds the limit there. Variables that no row mentions
// are eliminated first where that is exact, and HiGHS gets the remainder with the best choices so
// far.

#ifndef STREW_TRANSFORMS_SOLVE_EXACT_H
#define STREW_TRANSFORMS_SOLVE_EXACT_H

#include "transforms/plan/Solver.h"

#include <cstddef>
#include <limits>
#include <span>
#include <vector>

namespace strew {

/// Limits on work rather than on time, so that one problem always gives one answer.
struct Effort {
  /// Of all the linear programs of one query together. One that is solved again counts in part.
  size_t mostColumns = 40'000;
  int mostPrograms = 8;
};

struct ExactQuery {
  double limit = std::numeric_limits<double>::infinity();
  /// Asks for the least peak instead, whatever it costs.
  bool minimisesPeak = false;
  /// Steps at which the limit is likely to bind.
  std::vector<int> steps;
  Effort effort;
};

struct ExactAnswer {
  /// The best that were found; `start` if none were better.
  std::vector<int> choices;
  bool fits = false;
  /// No choices that fit cost less.
  double bound = 0;
  /// The steps that got a row.
  std::vector<int> steps;
  /// How much of `Effort::mostColumns` it used.
  size_t columns = 0;
};

ExactAnswer solveExactly(const ChoiceProblem &problem, std::span<const int> start,
                         const ExactQuery &query);

} // namespace strew

#endif // STREW_TRANSFORMS_SOLVE_EXACT_H
