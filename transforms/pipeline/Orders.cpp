#include "transforms/pipeline/Orders.h"

#include <deque>
#include <set>

namespace mlir::strew {
namespace {

using Pass = Pipeline::Pass;

std::deque<Pass> listPasses(const Pipeline &pipeline, int64_t rank) {
  // A rank takes a *round* of microbatches through one of its stages before it turns to the next.
  const int64_t count = pipeline.microbatches,
                rounds = std::max<int64_t>(count / pipeline.ranks, 1);
  std::vector<Pass> forward, backward;
  for (int64_t round : llvm::seq(rounds)) {
    for (int64_t own : llvm::seq(pipeline.interleave)) {
      for (int64_t microbatch : llvm::seq(round * count / rounds, (round + 1) * count / rounds)) {
        forward.push_back({own * pipeline.ranks + rank, microbatch, Pipeline::Forward});
        backward.push_back({(pipeline.interleave - 1 - own) * pipeline.ranks + rank, microbatch,
                            Pipeline::Backward});
      }
    }
  }
  const int64_t total = std::ssize(forward), later = pipeline.ranks - 1 - rank;
  int64_t ahead = pipeline.interleave == 1 ? later
                                           : 2 * later + (pipeline.interleave - 1) *
                                                             llvm::divideCeilSigned(count, rounds);
  ahead = pipeline.order == "gpipe" ? total : std::min(ahead, total);
  std::deque<Pass> passes(forward.begin(), forward.begin() + ahead);
  // The weights' gradients lag by as many passes as there are ranks that wait for this one.
  for (int64_t next : llvm::seq(total + rank)) {
    if (next + ahead < total)
      passes.push_back(forward[next + ahead]);
    if (next < total)
      passes.push_back(backward[next]);
    if (next >= rank)
      passes.push_back(
          {backward[next - rank].stage, backward[next - rank].microbatch, Pipeline::Weights});
  }
  return passes;
}

class TablePlayer {
public:
  TablePlayer(const Pipeline &pipeline, const Stages &stages, ArrayRef<HandOver> handOvers,
              const std::multimap<Stages::Place, Stages::Place> &needs)
      : stages(stages), needs(needs), ranks(pipeline.ranks) {
    for (auto [number, rank] : llvm::enumerate(ranks)) {
      rank.left = listPasses(pipeline, static_cast<int64_t>(number));
      std::erase_if(rank.left,
                    [&](const Pass &pass) { return !stages.ops.contains(placeOf(pass)); });
    }
    for (const HandOver &each : handOvers) {
      sent[each.maker].push_back(&each);
      for (Stages::Place user : each.users)
        received[user].push_back(&each);
    }
  }

  std::optional<std::vector<PipelineStep>> run() && {
    while (llvm::any_of(ranks, [](const Rank &rank) { return !rank.left.empty(); })) {
      auto byClock = llvm::map_to_vector(ranks, [](Rank &rank) { return &rank; });
      llvm::stable_sort(byClock, [](const Rank *a, const Rank *b) { return a->clock < b->clock; });
      if (llvm::none_of(byClock, [&](Rank *rank) { return advance(*rank); }))
        return std::nullopt;
    }
    return std::move(steps);
  }

private:
  using Parcel = std::pair<const HandOver *, int64_t>;

  struct Rank {
    std::deque<Pass> left;
    double clock = 0;
    /// What it has made and not yet handed over.
    SmallVector<Parcel> outbox;
  };

  static Stages::Place placeOf(const Pass &pass) { return {pass.stage, pass.kind}; }
  Rank &rankOf(Stages::Place place) { return ranks[place.stage % ranks.size()]; }

  /// What its next pass lacks.
  SmallVector<Parcel> findLacking(const Rank &rank) {
    SmallVector<Parcel> lacking;
    if (!rank.left.empty())
      for (const HandOver *each : received[placeOf(rank.left.front())])
        if (const Parcel parcel{each, rank.left.front().microbatch}; !delivered.contains(parcel))
          lacking.push_back(parcel);
    return lacking;
  }

  void meet(Rank &a, Rank &b) {
    double clock = std::max(a.clock, b.clock);
    for (auto [from, to] : {std::pair(&a, &b), {&b, &a}}) {
      llvm::erase_if(from->outbox, [&](Parcel parcel) {
        if (&rankOf(parcel.first->users.front()) != to)
          return false;
        steps.push_back({{.microbatch = parcel.second}, parcel.first});
        clock += parcel.first->seconds;
        return delivered.insert(parcel).second;
      });
    }
    a.clock = b.clock = clock;
  }

  /// Takes one step for the rank, if it can.
  bool advance(Rank &rank) {
    const double next = rank.left.empty() ? 0 : stages.seconds.at(placeOf(rank.left.front()));
    // It serves a rank that waits for it, or soon will.
    for (Parcel parcel : rank.outbox)
      if (Rank &other = rankOf(parcel.first->users.front());
          other.clock <= rank.clock + next / 2 && llvm::is_contained(findLacking(other), parcel))
        return meet(rank, other), true;
    const SmallVector<Parcel> lacking = findLacking(rank);
    // A rank that is further on serves this one when its own turn comes.
    for (Parcel parcel : lacking)
      if (Rank &other = rankOf(parcel.first->maker);
          other.clock <= rank.clock && llvm::is_contained(other.outbox, parcel))
        return meet(rank, other), true;
    if (rank.left.empty() || !lacking.empty())
      return false;
    Pass pass = rank.left.front();
    for (auto [user, maker] : llvm::make_range(needs.equal_range(placeOf(pass))))
      if (!done.contains({maker, pass.microbatch}))
        return false;
    rank.left.pop_front();
    pass.start = rank.clock;
    rank.clock += pass.seconds = next;
    steps.push_back({pass});
    done.insert({placeOf(pass), pass.microbatch});
    for (const HandOver *each : sent[placeOf(pass)])
      rank.outbox.emplace_back(each, pass.microbatch);
    return true;
  }

  const Stages &stages;
  const std::multimap<Stages::Place, Stages::Place> &needs;
  std::vector<Rank> ranks;
  std::map<Stages::Place, SmallVector<const HandOver *>> sent, received;
  DenseSet<Parcel> delivered;
  std::set<std::pair<Stages::Place, int64_t>> done;
  std::vector<PipelineStep> steps;
};

} // namespace

std::optional<std::vector<PipelineStep>>
orderPasses(const Pipeline &pipeline, const Stages &stages, ArrayRef<HandOver> handOvers,
            const std::multimap<Stages::Place, Stages::Place> &needs) {
  return TablePlayer(pipeline, stages, handOvers, needs).run();
}

} // namespace mlir::strew
