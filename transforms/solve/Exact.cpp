#include "transforms/solve/Exact.h"

#include "transforms/plan/Solver.h"

#include "Highs.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <map>
#include <numeric>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace strew {
namespace {

/// A cost, and then the bytes at each step that has a row.
using Terms = std::vector<double>;

/// The terms of each pair of choices of two variables, row by row.
struct Pairs {
  size_t columns = 0;
  std::vector<Terms> terms;
};

/// Branch and bound, depth first, on HiGHS's linear programs. Its own search for integer solutions
/// spends seconds on cuts once there are rows for memory, and has no limit on that work.
class Brancher {
public:
  Brancher(const HighsLp &model, std::span<const int> binaries, const Effort &effort)
      : model(model), binaries(binaries),
        // A quarter of the effort, since more programs may follow.
        mostSolves(effort.mostColumns / 4 * kWarmSolves / (model.col_cost_.size() + 1)) {
    highs.setOptionValue("output_flag", false);
    highs.setOptionValue("threads", 1);
    highs.passModel(model);
  }

  void startFrom(const std::vector<double> &values) {
    best = values;
    bestCost = std::inner_product(values.begin(), values.end(), model.col_cost_.begin(), 0.0);
  }

  /// The first dive always goes on to its end, so that there is an answer.
  void search(bool isFirstDive = true) {
    ++solves;
    highs.run();
    const double cost = highs.getObjectiveValue();
    if (highs.getModelStatus() != HighsModelStatus::kOptimal || cost >= bestCost * (1 - 1e-7))
      return;
    const std::optional<int> column = largestFraction();
    if (!column) {
      best = highs.getSolution().col_value;
      bestCost = cost;
      return;
    }
    for (bool isChosen : {true, false}) {
      if (solves >= mostSolves && !(isFirstDive && isChosen)) {
        leastSkipped = std::min(leastSkipped, cost);
        break;
      }
      highs.changeColBounds(*column, isChosen, isChosen);
      search(isFirstDive && isChosen);
    }
    highs.changeColBounds(*column, 0, 1);
  }

  size_t columnsSolved() const { return model.col_cost_.size() * (1 + solves / kWarmSolves); }

  /// Empty if no solution is known.
  std::vector<double> best;
  double bestCost = kHighsInf;
  /// No solution in the branches that were left out costs less.
  double leastSkipped = kHighsInf;

private:
  /// So many solves from the last basis take as long as the first one.
  static constexpr size_t kWarmSolves = 6;

  std::optional<int> largestFraction() const {
    constexpr double kTolerance = 1e-6;
    const std::vector<double> &values = highs.getSolution().col_value;
    std::optional<int> largest;
    for (int column : binaries)
      if (values[column] > (largest ? values[*largest] : kTolerance) &&
          values[column] < 1 - kTolerance)
        largest = column;
    return largest;
  }

  const HighsLp &model;
  std::span<const int> binaries;
  const size_t mostSolves;
  size_t solves = 0;
  Highs highs;
};

/// One mixed-integer program over the variables that remain after elimination.
class Program {
public:
  Program(const ChoiceProblem &rest, std::span<const int> variables, const ChoiceProblem &whole,
          const ExactQuery &query, double ceiling)
      : rest(rest), variables(variables), query(query), ceiling(ceiling),
        width(query.steps.size() + 1) {
    for (int variable : variables)
      for (double cost : rest.costs[variable])
        singles[variable].emplace_back(width).front() = cost;
    for (const ChoiceProblem::Edge &edge : rest.edges)
      add(edge, 0, 1);
    for (size_t row = 0; row < query.steps.size(); ++row)
      for (const ChoiceProblem::Load &load : whole.loads)
        if (double times = load.timesAt(query.steps[row]); times > 0)
          add(load.bytes, row + 1, times);
  }

  /// Improves `choices`, and gives how much less than them the optimum may cost; nothing if it
  /// found no choices that satisfy the rows.
  std::optional<double> solve(std::vector<int> &choices, double costScale, double byteScale,
                              size_t &columns) {
    build(choices, costScale, byteScale);
    if (columns + model.col_cost_.size() > query.effort.mostColumns)
      return std::nullopt;
    Brancher brancher(model, binaries, query.effort);
    if (std::isfinite(ceiling))
      brancher.startFrom(startValues);
    brancher.search();
    columns += brancher.columnsSolved();
    if (brancher.best.empty())
      return std::nullopt;
    for (auto [column, choice] : choiceOfColumn)
      if (brancher.best[column] > 0.5)
        choices[choice.first] = choice.second;
    return std::max(brancher.bestCost - brancher.leastSkipped, 0.0) / costScale;
  }

private:
  void add(const ChoiceProblem::Edge &edge, size_t term, double times) {
    const CostMatrix &matrix = *edge.costs;
    bool isSingle = edge.first == edge.second || matrix.columns == 1 || matrix.rows == 1;
    bool isFlipped = edge.first > edge.second;
    Pairs *both = isSingle ? nullptr : &pairs[std::minmax(edge.first, edge.second)];
    if (both && both->terms.empty())
      *both = {isFlipped ? matrix.rows : matrix.columns,
               std::vector(matrix.values.size(), Terms(width))};
    for (size_t i = 0; i < matrix.rows; ++i) {
      for (size_t j = 0; j < matrix.columns; ++j) {
        double amount = times * matrix.row(i)[j];
        if (both)
          both->terms[isFlipped ? j * both->columns + i : i * both->columns + j][term] += amount;
        else if (matrix.columns == 1 || (edge.first == edge.second && i == j))
          singles[edge.first][i][term] += amount;
        else if (edge.first != edge.second)
          singles[edge.second][j][term] += amount;
      }
    }
  }

  int addRow(double lower, double upper) {
    model.row_lower_.push_back(lower);
    model.row_upper_.push_back(upper);
    return model.num_row_++;
  }

  using Entries = std::vector<std::pair<int, double>>;

  void addColumn(double cost, double upper, const Entries &entries, double start) {
    for (auto [row, value] : entries) {
      model.a_matrix_.index_.push_back(row);
      model.a_matrix_.value_.push_back(value);
    }
    model.a_matrix_.start_.push_back(static_cast<HighsInt>(model.a_matrix_.index_.size()));
    model.col_cost_.push_back(cost);
    model.col_lower_.push_back(0);
    model.col_upper_.push_back(upper);
    startValues.push_back(start);
    ++model.num_col_;
  }

  /// Costs and bytes are not negative, so one choice that exceeds a whole solution's is of no use.
  bool isUseful(const Terms &terms) const {
    return terms.front() < kForbidden && terms.front() <= ceiling * (1 + 1e-9) &&
           std::all_of(
               terms.begin() + 1, terms.end(), [&](double bytes) { return bytes <= query.limit; });
  }

  void build(const std::vector<int> &choices, double costScale, double byteScale) {
    Entries peak;
    for (size_t row = 0; row < query.steps.size(); ++row)
      peak.emplace_back(addRow(-kHighsInf, query.minimisesPeak ? 0 : query.limit * byteScale), -1);
    auto addChoice = [&](const Terms &terms, Entries entries, bool isStart) {
      for (size_t row = 1; row < width; ++row)
        if (terms[row] != 0)
          entries.emplace_back(row - 1, terms[row] * byteScale);
      addColumn(terms.front() * costScale, 1, entries, isStart ? 1 : 0);
    };
    // For each variable, the first of the rows that tie each of its pairs to its choices.
    std::map<int, std::vector<int>> ties;
    for (const auto &[ends, both] : pairs) {
      auto [first, second] = ends;
      for (int variable : {first, second}) {
        ties[variable].push_back(model.num_row_);
        for (size_t count = rest.costs[variable].size(); count > 0; --count)
          addRow(0, 0);
      }
      for (size_t index = 0; index < both.terms.size(); ++index) {
        auto i = static_cast<int>(index / both.columns);
        auto j = static_cast<int>(index % both.columns);
        if (isUseful(both.terms[index]))
          addChoice(both.terms[index], {{ties[first].back() + i, 1}, {ties[second].back() + j, 1}},
                    choices[first] == i && choices[second] == j);
      }
    }
    for (int variable : variables) {
      int one = addRow(1, 1);
      for (int i = 0; i < static_cast<int>(singles[variable].size()); ++i) {
        if (!isUseful(singles[variable][i]))
          continue;
        Entries entries{{one, 1}};
        for (int row : ties[variable])
          entries.emplace_back(row + i, -1);
        choiceOfColumn[model.num_col_] = {variable, i};
        binaries.push_back(model.num_col_);
        addChoice(singles[variable][i], entries, choices[variable] == i);
      }
    }
    if (query.minimisesPeak)
      addColumn(1, kHighsInf, peak, 0);
  }

  const ChoiceProblem &rest;
  std::span<const int> variables;
  const ExactQuery &query;
  /// The cost of choices that fit, if some are known.
  double ceiling;
  size_t width;
  std::map<int, std::vector<Terms>> singles;
  std::map<std::pair<int, int>, Pairs> pairs;
  HighsLp model;
  std::vector<double> startValues;
  std::vector<int> binaries;
  std::map<int, std::pair<int, int>> choiceOfColumn;
};

} // namespace

static std::vector<bool> getLoadedVariables(const ChoiceProblem &problem,
                                            std::span<const int> steps) {
  std::vector<bool> loaded(problem.costs.size());
  for (const ChoiceProblem::Load &load : problem.loads)
    if (std::ranges::any_of(steps, [&](int step) { return load.timesAt(step) > 0; }))
      loaded[load.bytes.first] = loaded[load.bytes.second] = true;
  return loaded;
}

/// The sum of the least cost of each variable and edge.
static double getPlainBound(const ChoiceProblem &problem) {
  double bound = 0;
  for (const std::vector<double> &costs : problem.costs)
    bound += std::ranges::min(costs);
  for (const ChoiceProblem::Edge &edge : problem.edges)
    bound += std::ranges::min(edge.costs->values);
  return bound;
}

ExactAnswer solveExactly(const ChoiceProblem &problem, std::span<const int> start,
                         const ExactQuery &query) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  // HiGHS's tolerances are absolute, so the start is scaled to these.
  constexpr double kScaledCost = 1e4;
  constexpr double kScaledPeak = 1e3;
  ExactQuery rows = query;
  ExactAnswer best{{start.begin(), start.end()},
                   problem.peakOf(start).bytes <= query.limit,
                   getPlainBound(problem)};
  double costScale =
      (query.minimisesPeak ? 1e-4 : kScaledCost) / std::max(problem.costOf(start), 1e-12);
  double byteScale = kScaledPeak / std::max(problem.peakOf(start).bytes, 1.0);
  auto merit = [&](std::span<const int> choices) {
    return query.minimisesPeak ? problem.peakOf(choices).bytes : problem.costOf(choices);
  };

  for (int round = 0; round < query.effort.mostPrograms; ++round) {
    double ceiling = best.fits && !query.minimisesPeak ? problem.costOf(best.choices) : kInfinity;
    std::optional<double> slack = 0.0;
    std::vector<int> choices = solve(
        problem, best.choices, getLoadedVariables(problem, rows.steps),
        [&](const ChoiceProblem &rest, std::span<const int> variables, std::vector<int> &labels) {
          slack = Program(rest, variables, problem, rows, ceiling)
                      .solve(labels, costScale, byteScale, best.columns);
        });
    if (!slack)
      break;
    // Fewer rows only allow more, so each program bounds the whole problem.
    if (!query.minimisesPeak)
      best.bound = std::max(best.bound, problem.costOf(choices) - *slack);
    ChoiceProblem::Peak peak = problem.peakOf(choices);
    bool fits = peak.bytes <= query.limit;
    if (fits && (!best.fits || merit(choices) < merit(best.choices))) {
      best.choices = std::move(choices);
      best.fits = true;
    }
    if ((fits && !query.minimisesPeak) || std::ranges::count(rows.steps, peak.step) > 0)
      break;
    rows.steps.push_back(peak.step);
  }
  best.steps = std::move(rows.steps);
  return best;
}

} // namespace strew
