#include "transforms/plan/Solver.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

namespace strew {

using Costs = std::vector<double>;
using Matrix = std::shared_ptr<const CostMatrix>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

double ChoiceProblem::costOf(std::span<const int> choices) const {
  double total = 0;
  for (size_t variable = 0; variable < costs.size(); ++variable)
    total += costs[variable][choices[variable]];
  for (const Edge &edge : edges)
    total += edge.at(choices);
  return total;
}

double ChoiceProblem::Load::timesAt(int step) const {
  return static_cast<double>(std::ranges::count_if(
      spans, [&](Span span) { return span.first <= step && step <= span.last; }));
}

ChoiceProblem::Peak ChoiceProblem::peakOf(std::span<const int> choices) const {
  std::vector<double> changes;
  for (const Load &load : loads) {
    double bytes = load.bytes.at(choices);
    for (Span span : load.spans) {
      changes.resize(std::max(changes.size(), static_cast<size_t>(span.last) + 2));
      changes[span.first] += bytes;
      changes[span.last + 1] -= bytes;
    }
  }
  Peak peak;
  double live = 0;
  for (size_t step = 0; step < changes.size(); ++step)
    if (live += changes[step]; live > peak.bytes)
      peak = {live, static_cast<int>(step)};
  return peak;
}

static int cheapest(const Costs &costs) {
  return static_cast<int>(std::ranges::min_element(costs) - costs.begin());
}

/// into[j] = min(into[j], offset + row[j])
__attribute__((target_clones("avx2", "default"))) static void
relax(double *__restrict into, const double *__restrict row, double offset, size_t count) {
  for (size_t j = 0; j < count; ++j)
    into[j] = std::min(into[j], offset + row[j]);
}

namespace {

/// One end's view of an edge.
struct Arc {
  int neighbour;
  Matrix costs;
  /// Whether the rows are the neighbour's choices.
  bool flipped;

  double at(size_t own, size_t other) const {
    return flipped ? costs->row(other)[own] : costs->row(own)[other];
  }
  size_t neighbourChoices() const { return flipped ? costs->rows : costs->columns; }
};

/// For each of the neighbour's choices, the least that `own` and the edge add.
Costs project(const Arc &arc, const Costs &own) {
  Costs least(arc.neighbourChoices(), kInfinity);
  if (!arc.flipped) {
    for (size_t i = 0; i < own.size(); ++i)
      relax(least.data(), arc.costs->row(i).data(), own[i], least.size());
    return least;
  }
  for (size_t j = 0; j < least.size(); ++j)
    for (size_t i = 0; i < own.size(); ++i)
      least[j] = std::min(least[j], own[i] + arc.costs->row(j)[i]);
  return least;
}

class Solver {
public:
  Solver(const ChoiceProblem &problem, std::span<const int> start)
      : costs(problem.costs), arcs(costs.size()), gone(costs.size()),
        choices(start.begin(), start.end()) {
    for (const ChoiceProblem::Edge &edge : problem.edges)
      connect(edge.first, edge.second, edge.costs);
  }

  std::vector<int> run(const std::vector<bool> &kept, const Labeller &label) {
    eliminateAll(kept);
    for (int variable = 0; variable < static_cast<int>(costs.size()); ++variable)
      if (!gone[variable])
        rest.push_back(variable);
    if (!rest.empty() && label)
      label(remainder(), rest, choices);
    else if (!rest.empty())
      labelRest();
    for (int variable : std::views::reverse(eliminated))
      choices[variable] = cheapest(givenNeighbours(variable));
    return std::move(choices);
  }

private:
  std::vector<Arc>::iterator arcBetween(int from, int to) {
    return std::ranges::find(arcs[from], to, &Arc::neighbour);
  }

  void connect(int first, int second, Matrix matrix) {
    if (first == second || matrix->columns == 1 || matrix->rows == 1) {
      bool onFirst = first == second || matrix->columns == 1;
      Costs &own = costs[onFirst ? first : second];
      for (size_t i = 0; i < own.size(); ++i)
        own[i] += matrix->row(onFirst ? i : 0)[matrix->columns == 1 ? 0 : i];
      return;
    }
    auto existing = arcBetween(first, second);
    if (existing == arcs[first].end()) {
      arcs[first].push_back({second, matrix, false});
      arcs[second].push_back({first, std::move(matrix), true});
      return;
    }
    auto sum = std::make_shared<CostMatrix>(*matrix);
    for (size_t i = 0; i < sum->rows; ++i)
      for (size_t j = 0; j < sum->columns; ++j)
        sum->row(i)[j] += existing->at(i, j);
    *existing = {second, sum, false};
    *arcBetween(second, first) = {first, sum, true};
  }

  static Matrix withOwnRows(const Arc &arc) {
    if (!arc.flipped)
      return arc.costs;
    auto turned = std::make_shared<CostMatrix>(arc.costs->columns, arc.costs->rows);
    for (size_t i = 0; i < turned->rows; ++i)
      for (size_t j = 0; j < turned->columns; ++j)
        turned->row(i)[j] = arc.at(i, j);
    return turned;
  }

  /// The variable keeps its arcs, from which its choice follows once its neighbours have theirs.
  void eliminate(int variable) {
    gone[variable] = true;
    eliminated.push_back(variable);
    const Costs &own = costs[variable];
    std::span<const Arc> ends = arcs[variable];
    for (const Arc &arc : ends)
      arcs[arc.neighbour].erase(arcBetween(arc.neighbour, variable));
    if (ends.size() == 1) {
      Costs least = project(ends[0], own);
      for (size_t j = 0; j < least.size(); ++j)
        costs[ends[0].neighbour][j] += least[j];
    } else if (ends.size() == 2) {
      Matrix right = withOwnRows(ends[1]);
      auto through = std::make_shared<CostMatrix>(ends[0].neighbourChoices(), right->columns);
      std::ranges::fill(through->values, kInfinity);
      for (size_t left = 0; left < through->rows; ++left)
        for (size_t i = 0; i < own.size(); ++i)
          relax(through->row(left).data(), right->row(i).data(), own[i] + ends[0].at(i, left),
                right->columns);
      connect(ends[0].neighbour, ends[1].neighbour, std::move(through));
    }
  }

  ChoiceProblem remainder() const {
    ChoiceProblem problem{costs};
    for (int variable : rest)
      for (const Arc &arc : arcs[variable])
        if (!arc.flipped)
          problem.edges.push_back({variable, arc.neighbour, arc.costs});
    return problem;
  }

  void eliminateAll(const std::vector<bool> &kept) {
    // Leaves go first, since they cost a vector where a link in a chain costs a matrix.
    std::vector<int> leaves;
    std::vector<int> links;
    auto enqueue = [&](int variable) {
      if (arcs[variable].size() <= 2 && (kept.empty() || !kept[variable]))
        (arcs[variable].size() == 2 ? links : leaves).push_back(variable);
    };
    for (int variable = static_cast<int>(costs.size()) - 1; variable >= 0; --variable)
      enqueue(variable);
    while (!leaves.empty() || !links.empty()) {
      std::vector<int> &queue = leaves.empty() ? links : leaves;
      int variable = queue.back();
      queue.pop_back();
      if (gone[variable])
        continue;
      eliminate(variable);
      for (const Arc &arc : arcs[variable])
        enqueue(arc.neighbour);
    }
  }

  Costs givenNeighbours(int variable) const {
    Costs total = costs[variable];
    for (const Arc &arc : arcs[variable])
      for (size_t i = 0; i < total.size(); ++i)
        total[i] += arc.at(i, choices[arc.neighbour]);
    return total;
  }

  double costOfRest() const {
    double total = 0;
    for (int variable : rest) {
      total += costs[variable][choices[variable]];
      for (const Arc &arc : arcs[variable])
        if (!arc.flipped)
          total += arc.at(choices[variable], choices[arc.neighbour]);
    }
    return total;
  }

  void descend() {
    constexpr int kMostSweeps = 8;
    bool changed = true;
    for (int sweep = 0; changed && sweep < kMostSweeps; ++sweep) {
      changed = false;
      for (int variable : rest) {
        Costs total = givenNeighbours(variable);
        if (int better = cheapest(total); total[better] < total[choices[variable]]) {
          choices[variable] = better;
          changed = true;
        }
      }
    }
  }

  /// Sends messages from each variable to its later neighbours, or backwards to its earlier ones.
  /// Going forwards, it also labels each variable given the earlier ones.
  void passMessages(bool forwards) {
    for (size_t step = 0; step < rest.size(); ++step) {
      int variable = rest[forwards ? step : rest.size() - 1 - step];
      Costs belief = costs[variable];
      Costs labelled = belief;
      size_t later = 0;
      for (const Arc &arc : arcs[variable]) {
        const Costs &heard =
            messages.try_emplace({variable, arc.neighbour}, belief.size()).first->second;
        later += arc.neighbour > variable ? 1 : 0;
        for (size_t i = 0; i < belief.size(); ++i) {
          belief[i] += heard[i];
          labelled[i] += arc.neighbour > variable ? heard[i] : arc.at(i, choices[arc.neighbour]);
        }
      }
      if (forwards)
        choices[variable] = cheapest(labelled);
      auto chains = static_cast<double>(std::max(later, arcs[variable].size() - later));
      for (const Arc &arc : arcs[variable]) {
        if ((arc.neighbour > variable) != forwards)
          continue;
        Costs share = messages[{variable, arc.neighbour}];
        for (size_t i = 0; i < share.size(); ++i)
          share[i] = belief[i] / chains - share[i];
        Costs message = project(arc, share);
        double least = std::ranges::min(message);
        for (double &cost : message)
          cost -= least;
        messages[{arc.neighbour, variable}] = std::move(message);
      }
    }
  }

  void labelRest() {
    constexpr int kMostRounds = 64;
    constexpr int kPatience = 12;
    descend();
    std::vector<int> best = choices;
    double least = costOfRest();
    for (int round = 0, lastGain = 0; round < std::min(kMostRounds, lastGain + kPatience);
         ++round) {
      passMessages(/*forwards=*/false);
      passMessages(/*forwards=*/true);
      descend();
      if (double cost = costOfRest(); cost < least) {
        least = cost;
        best = choices;
        lastGain = round;
      }
    }
    choices = std::move(best);
  }

  std::vector<Costs> costs;
  std::vector<std::vector<Arc>> arcs;
  std::vector<bool> gone;
  std::vector<int> choices;
  std::vector<int> eliminated;
  /// The variables that could not be eliminated, in increasing order.
  std::vector<int> rest;
  /// By receiver and sender.
  std::map<std::pair<int, int>, Costs> messages;
};

} // namespace

std::vector<int> solve(const ChoiceProblem &problem, std::span<const int> start,
                       const std::vector<bool> &kept, const Labeller &label) {
  return Solver(problem, start).run(kept, label);
}

} // namespace strew
