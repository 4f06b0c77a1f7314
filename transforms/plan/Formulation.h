// Turns a graph and its candidate strategies into a problem of numbers alone (Solver.h).
//
// Each node becomes a *variable*, whose choices are its candidates. Each use of a tensor becomes an
// *edge*: a table of what it costs to redistribute the tensor, for each pair of choices. For
// h = x @ w and y = tanh(h), with made-up times:
//
//   the product gives h as   its own time     edge: tanh takes h as   shard(0)   replicate
//   shard(0)                 10                                       0          4 (gather)
//   partial(sum)             10                                       4          8 (all-reduce)
//   replicate                40                                       0          0
//
// If h had two users that both took it replicated, it would be gathered once, but two edges would
// pay twice. So a tensor with several uses gets one more variable, its *hub*: the sharding to which
// it goes first. One edge leads from the source to the hub, and one from the hub to each use. We
// call each of these edges a *leg*.
//
// A use should be free to take the tensor straight from the source, too, but an edge sees only two
// variables. So the hub has each of its choices twice. The first copy is allowed only if the source
// keeps the sharding that it has in the present plan, and then a use takes the nearer of the two.
//
// Under a memory limit, each buffer also becomes a *load*: a table like an edge's, but of bytes,
// with the steps of the program during which the buffer is live.

#ifndef STREW_TRANSFORMS_PLAN_FORMULATION_H
#define STREW_TRANSFORMS_PLAN_FORMULATION_H

#include "transforms/plan/Candidates.h"
#include "transforms/plan/Catalog.h"
#include "transforms/plan/Graph.h"
#include "transforms/plan/Solver.h"

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <tuple>
#include <vector>

namespace mlir::strew {

using Spans = std::vector<::strew::ChoiceProblem::Span>;

/// The steps during which the buffers of a net are live. A step is the number of a node.
struct Lifetime {
  /// The source's piece, whatever becomes of it.
  Spans source;
  /// For a net with one use: the wait for it, in the copy if that is smaller and else in the
  /// source.
  Spans wait;
  /// For a net that is only returned: the caller's buffer, and the source's piece if that is
  /// another.
  Spans result;
  Spans beforeResult;
  /// The copy that uses share.
  Spans shared;
  /// Each use's own copy.
  std::vector<Spans> uses;
};

struct Formulation {
  ::strew::ChoiceProblem problem;
  /// The choices under which each node keeps its first candidate.
  std::vector<int> start;
};

class Formulator {
public:
  /// With a lifetime for each net, problems have loads.
  Formulator(const Graph &graph, Catalog &catalog, const CostModel &model,
             ArrayRef<Lifetime> lifetimes = {})
      : graph(graph), catalog(catalog), model(model), lifetimes(lifetimes) {}

  Formulation formulate(const Candidates &candidates);

private:
  using List = const std::vector<ShardingId> *;
  using Matrix = std::shared_ptr<const ::strew::CostMatrix>;

  enum class Measure : uint8_t {
    Seconds,
    PenalizedSeconds,
    SourceBytes,
    TargetBytes,
    CopyBytes,
    CopiedBytes,
    WaitBytes
  };

  /// Between the states of two variables. A hub's are its list twice, unless the source is fixed:
  /// first the states that stipulate the source's `present` sharding, then the others.
  struct Leg {
    List from;
    List to;
    bool fromHub = false;
    bool toHub = false;
    ShardingId present = 0;
    bool sourceIsFixed = false;

    auto operator<=>(const Leg &) const = default;
  };

  List intern(std::vector<ShardingId> shardings);
  List shardingsAt(Port port, const Candidates &candidates);
  double measure(Measure what, RankedTensorType type, ShardingId from, ShardingId to);
  Matrix tabulate(Measure what, const Net &net, const Leg &leg);
  void addLoad(Measure what, const Net &net, int first, int second, const Leg &leg,
               const Spans &spans);
  void addNet(const Net &net, const Lifetime &life, const Candidates &candidates);
  void addFetch(const Net &net, const Candidates &candidates);
  void addHub(const Net &net, const Lifetime &life, List source, ArrayRef<List> needs);

  const Graph &graph;
  Catalog &catalog;
  const CostModel &model;
  ArrayRef<Lifetime> lifetimes;
  Formulation made;
  std::set<std::vector<ShardingId>> lists;
  std::map<std::tuple<Measure, const void *, double, Leg>, Matrix> matrices;
  /// By the options of a net's source and of its user, the user's tensor, and the net's weight.
  std::map<std::tuple<std::vector<OptionId>, std::vector<OptionId>, int, double>, Matrix> fetches;
};

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_PLAN_FORMULATION_H
