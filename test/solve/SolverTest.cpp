#include "transforms/plan/Solver.h"
#include "support/Repeats.h"
#include "transforms/solve/Exact.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>
#include <limits>
#include <memory>
#include <random>
#include <vector>

namespace strew {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int kSteps = 6;

class RandomProblems {
public:
  explicit RandomProblems(unsigned seed) : random(seed) {}

  /// Each variable joins up to `mostLinks` of the `window` before it.
  ChoiceProblem make(int variables, int mostLinks, int window) {
    ChoiceProblem problem;
    for (int variable = 0; variable < variables; ++variable) {
      problem.costs.push_back(matrix(between(1, 4), 1)->values);
      size_t choices = problem.costs.back().size();
      problem.loads.push_back({{variable, variable, matrix(choices, 1)}, spans()});
      for (int link = between(0, mostLinks); link > 0; --link) {
        int other = between(std::max(variable - window, 0), variable);
        size_t theirs = problem.costs[other].size();
        problem.edges.push_back(
            between(0, 1) ? ChoiceProblem::Edge{variable, other, matrix(choices, theirs)}
                          : ChoiceProblem::Edge{other, variable, matrix(theirs, choices)});
        if (between(0, 1))
          problem.loads.push_back({{other, variable, matrix(theirs, choices)}, spans()});
      }
    }
    return problem;
  }

  int between(int low, int high) { return std::uniform_int_distribution(low, high)(random); }

private:
  std::shared_ptr<CostMatrix> matrix(size_t rows, size_t columns) {
    auto made = std::make_shared<CostMatrix>(rows, columns);
    for (double &value : made->values)
      value = between(0, 30);
    return made;
  }

  std::vector<ChoiceProblem::Span> spans() {
    std::vector<ChoiceProblem::Span> made(between(1, 2));
    for (auto &[first, last] : made) {
      first = between(0, kSteps - 1);
      last = between(first, kSteps - 1);
    }
    return made;
  }

  std::mt19937 random;
};

struct Point {
  double cost = 0;
  double peak = 0;
};

/// Apart from the solver's own evaluation.
Point evaluate(const ChoiceProblem &problem, const std::vector<int> &choices) {
  auto entry = [&](const ChoiceProblem::Edge &edge) {
    size_t columns = edge.costs->columns;
    return edge.costs->values[choices[edge.first] * columns + choices[edge.second] % columns];
  };
  Point point;
  for (size_t variable = 0; variable < choices.size(); ++variable)
    point.cost += problem.costs[variable][choices[variable]];
  for (const ChoiceProblem::Edge &edge : problem.edges)
    point.cost += entry(edge);
  for (int step = 0; step < kSteps; ++step) {
    double live = 0;
    for (const ChoiceProblem::Load &load : problem.loads)
      for (auto [first, last] : load.spans)
        live += first <= step && step <= last ? entry(load.bytes) : 0;
    point.peak = std::max(point.peak, live);
  }
  return point;
}

std::vector<Point> evaluateAll(const ChoiceProblem &problem) {
  std::vector<Point> points;
  std::vector<int> choices(problem.costs.size());
  for (size_t carry = 0; carry < choices.size();) {
    points.push_back(evaluate(problem, choices));
    for (carry = 0; carry < choices.size() &&
                    ++choices[carry] == static_cast<int>(problem.costs[carry].size());
         ++carry)
      choices[carry] = 0;
  }
  return points;
}

double cheapestWithin(const std::vector<Point> &points, double limit) {
  double least = kInfinity;
  for (Point point : points)
    least = point.peak <= limit ? std::min(least, point.cost) : least;
  return least;
}

TEST(Solver, IsExactWhereEliminationSuffices) {
  RandomProblems problems(1);
  for (int round = 0; round < 200; ++round) {
    ChoiceProblem problem = problems.make(8, 3, /*window=*/2);
    std::vector<int> choices = solve(problem, std::vector<int>(8));
    EXPECT_EQ(evaluate(problem, choices).cost, cheapestWithin(evaluateAll(problem), kInfinity))
        << round;
  }
}

TEST(Solver, KeepsAnOptimalStartOnDenseGraphs) {
  RandomProblems problems(2);
  for (int round = 0; round < 100; ++round) {
    ChoiceProblem problem = problems.make(8, 8, /*window=*/8);
    std::vector<int> optimal = solveExactly(problem, std::vector<int>(8), {}).choices;
    EXPECT_EQ(evaluate(problem, optimal).cost, cheapestWithin(evaluateAll(problem), kInfinity))
        << round;
    EXPECT_EQ(evaluate(problem, solve(problem, optimal)).cost, evaluate(problem, optimal).cost)
        << round;
  }
}

TEST(Exact, EqualsBruteForceUnderALimit) {
  RandomProblems problems(3);
  int bound = 0;
  for (int round = 0; round < 150; ++round) {
    ChoiceProblem problem = problems.make(7, 3, /*window=*/7);
    std::vector<Point> points = evaluateAll(problem);
    double limit = std::ranges::min(points, {}, &Point::peak).peak + problems.between(-3, 40);
    double wanted = cheapestWithin(points, limit);
    bound += wanted > cheapestWithin(points, kInfinity) ? 1 : 0;

    ExactAnswer answer = solveExactly(problem, std::vector<int>(7), {.limit = limit});
    ASSERT_EQ(answer.fits, wanted < kInfinity) << round;
    if (!answer.fits)
      continue;
    Point found = evaluate(problem, answer.choices);
    EXPECT_EQ(found.cost, wanted) << round;
    EXPECT_LE(found.peak, limit) << round;
    EXPECT_NEAR(answer.bound, wanted, 1e-3) << round;
  }
  EXPECT_GT(bound, 50) << "the limits must matter";
}

TEST(Exact, FindsTheLeastPeak) {
  RandomProblems problems(4);
  for (int round = 0; round < 50; ++round) {
    ChoiceProblem problem = problems.make(7, 3, /*window=*/7);
    ExactAnswer answer = solveExactly(problem, std::vector<int>(7), {.minimisesPeak = true});
    EXPECT_EQ(evaluate(problem, answer.choices).peak,
              std::ranges::min(evaluateAll(problem), {}, &Point::peak).peak)
        << round;
  }
}

TEST(Exact, GivesTheStartAndATrueBoundWhenOutOfWork) {
  // Each variable neighbours all others, so that none can be eliminated.
  ChoiceProblem problem{std::vector(5, std::vector{2.0, 1.0})};
  auto prefersToDiffer = std::make_shared<CostMatrix>(2, 2);
  prefersToDiffer->values = {3, 0, 0, 3};
  for (int second = 1; second < 5; ++second)
    for (int first = 0; first < second; ++first)
      problem.edges.push_back({first, second, prefersToDiffer});
  std::vector<int> start(5);
  ExactAnswer answer = solveExactly(problem, start, {.effort = {.mostColumns = 1}});
  EXPECT_EQ(answer.choices, start);
  EXPECT_GT(answer.bound, 0);
  EXPECT_LT(answer.bound, cheapestWithin(evaluateAll(problem), kInfinity));
}

TEST(Exact, KeepsToItsEffortWhereBranchingNeverEnds) {
  // The relaxation takes half of each choice, which says nothing about the optimum.
  ChoiceProblem problem{std::vector(24, std::vector{1.0, 1.0})};
  auto prefersToDiffer = std::make_shared<CostMatrix>(2, 2);
  prefersToDiffer->values = {3, 0, 0, 3};
  for (int second = 1; second < 24; ++second)
    for (int first = 0; first < second; ++first)
      problem.edges.push_back({first, second, prefersToDiffer});
  const std::vector<int> start(24);
  const ExactAnswer answer = solveExactly(problem, start, {});
  EXPECT_LE(answer.columns, Effort().mostColumns);
  EXPECT_LT(problem.costOf(answer.choices), problem.costOf(start));
  EXPECT_LT(answer.bound, problem.costOf(answer.choices));
}

TEST(Repeats, FindsForwardAndBackwardLayers) {
  std::vector<size_t> items{90, 91};
  auto append = [&](const std::vector<size_t> &layer, int count) {
    for (; count > 0; --count)
      items.insert(items.end(), layer.begin(), layer.end());
  };
  append({1, 2, 1, 2, 3}, 6);
  items.push_back(92);
  append({4, 1, 5, 6, 2, 7, 8}, 6);
  EXPECT_THAT(findRepeats(items, 2), testing::ElementsAre(Repeat{2, 5, 6}, Repeat{33, 7, 6}));
  EXPECT_THAT(findRepeats(std::vector<size_t>{1, 2, 3, 4, 5, 6}, 2), testing::IsEmpty());
}

} // namespace
} // namespace strew
