#include "transforms/solve/Exact.h"

#include "transforms/plan/Solver.h"

#include "Highs.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <map>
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
    columns += model.col_cost_.size();
    Highs highs;
    highs.setOptionValue("output_flag", false);
    highs.setOptionValue("threads", 1);
    highs.setOptionValue("mip_max_nodes", query.effort.mostBranches);
    highs.setOptionValue("mip_rel_gap", 1e-7);
    highs.setOptionValue("mip_feasibility_tolerance", 1e-8);
    // These programs are nearly integral as they are, and restarts and sub-programs only add time.
    for (const char *name : {"mip_allow_restart", "mip_detect_symmetry", "mip_heuristic_run_rins",
                             "mip_heuristic_run_rens", "mip_heuristic_run_root_reduced_cost",
                             "mip_heuristic_run_feasibility_jump"})
      highs.setOptionValue(name, false);
    highs.passModel(model);
    if (std::isfinite(ceiling)) {
      HighsSolution start;
      start.col_value = startValues;
      highs.setSolution(start);
    }
    highs.run();
    const HighsInfo &info = highs.getInfo();
    if (info.primal_solution_status != kSolutionStatusFeasible)
      return std::nullopt;
    const std::vector<double> &values = highs.getSolution().col_value;
    for (auto [column, choice] : choiceOfColumn)
      if (values[column] > 0.5)
        choices[choice.first] = choice.second;
    return std::max(info.objective_function_value - info.mip_dual_bound, 0.0) / costScale;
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

  void addColumn(double cost, double upper, HighsVarType type, const Entries &entries,
                 double start) {
    for (auto [row, value] : entries) {
      model.a_matrix_.index_.push_back(row);
      model.a_matrix_.value_.push_back(value);
    }
    model.a_matrix_.start_.push_back(static_cast<HighsInt>(model.a_matrix_.index_.size()));
    model.col_cost_.push_back(cost);
    model.col_lower_.push_back(0);
    model.col_upper_.push_back(upper);
    model.integrality_.push_back(type);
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
    auto addChoice = [&](const Terms &terms, HighsVarType type, Entries entries, bool isStart) {
      for (size_t row = 1; row < width; ++row)
        if (terms[row] != 0)
          entries.emplace_back(row - 1, terms[row] * byteScale);
      addColumn(terms.front() * costScale, 1, type, entries, isStart ? 1 : 0);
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
          addChoice(both.terms[index], HighsVarType::kContinuous,
                    {{ties[first].back() + i, 1}, {ties[second].back() + j, 1}},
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
        addChoice(singles[variable][i], HighsVarType::kInteger, entries, choices[variable] == i);
      }
    }
    if (query.minimisesPeak)
      addColumn(1, kHighsInf, HighsVarType::kContinuous, peak, 0);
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
