#include "runtime/api/Statistics.h"

#include "runtime/Errors.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <utility>

namespace strew::runtime {
namespace {

using Collectives = std::vector<Statistics::Collective>;

/// Replaces each word by the largest that any process has in its place.
absl::Status maximizeAcrossProcesses(Backend &backend, std::vector<int64_t> &words) {
  STREW_ASSIGN_OR_RETURN(const std::vector<int64_t> all, backend.allGather(words));
  for (size_t index = 0; index < all.size(); ++index)
    words[index % words.size()] = std::max(words[index % words.size()], all[index]);
  return absl::OkStatus();
}

/// The same for one field of each collective. It goes in parts, since the list may be long.
absl::Status maximizeAcrossProcesses(Backend &backend, std::span<Statistics::Collective> list,
                                     int64_t Statistics::Collective::*field) {
  constexpr size_t kPart = 4096;
  while (!list.empty()) {
    std::vector<int64_t> words(std::min(kPart, list.size()));
    std::ranges::transform(list.first(words.size()), words.begin(), field);
    STREW_RETURN_IF_ERROR(maximizeAcrossProcesses(backend, words));
    for (size_t index = 0; index < words.size(); ++index)
      list[index].*field = words[index];
    list = list.subspan(words.size());
  }
  return absl::OkStatus();
}

absl::StatusOr<Collectives> tallied(Backend &backend, RankCalls ranks) {
  Collectives list(ranks.front()->counts().tallies.size(), {.count = 0});
  for (const std::unique_ptr<RankCall> &rank : ranks) {
    for (int64_t index = 0; index < std::ssize(list); ++index) {
      const auto [count, bytes] = rank->counts().tallies[index];
      list[index] = {index, std::max(list[index].bytes, bytes), std::max(list[index].count, count)};
    }
  }
  for (auto field : {&Statistics::Collective::bytes, &Statistics::Collective::count})
    STREW_RETURN_IF_ERROR(maximizeAcrossProcesses(backend, list, field));
  std::erase_if(list, [](const Statistics::Collective &each) { return each.count == 0; });
  return list;
}

/// Ranks may take different branches in a per-rank region. Unless they `agreeInLength`, the longest
/// log in this process stands.
absl::StatusOr<Collectives> listed(Backend &backend, RankCalls ranks, bool agreeInLength) {
  const RankCall &longest = **std::ranges::max_element(
      ranks, {}, [](const std::unique_ptr<RankCall> &rank) { return rank->counts().log.size(); });
  Collectives list;
  list.reserve(longest.counts().log.size());
  longest.counts().log.forEach(
      [&](CollectiveLog::Entry entry) { list.push_back({entry.index, entry.bytes}); });
  if (agreeInLength) {
    for (const std::unique_ptr<RankCall> &rank : ranks) {
      auto next = list.begin();
      rank->counts().log.forEach([&](CollectiveLog::Entry entry) {
        next->bytes = std::max(next->bytes, entry.bytes);
        ++next;
      });
    }
    STREW_RETURN_IF_ERROR(maximizeAcrossProcesses(backend, list, &Statistics::Collective::bytes));
  }
  // From the order of the calls back to that of the local program.
  const auto &described = longest.bound().program->descriptor().collectives;
  for (auto each = list.begin(); each != list.end(); ++each)
    std::rotate(each - std::min(described[each->index].overtakenBy, each - list.begin()), each,
                each + 1);
  return list;
}

} // namespace

absl::StatusOr<Statistics> gatherStatistics(Backend &backend, RankCalls ranks) {
  STREW_ASSIGN_OR_RETURN(const double seconds, backend.seconds(ranks));
  enum Word : uint8_t { Nanoseconds, Flops, Held, Longest, NegatedShortest, Tallies, WordCount };
  std::vector<int64_t> most(WordCount, std::numeric_limits<int64_t>::min());
  auto raise = [&](Word word, int64_t value) { most[word] = std::max(most[word], value); };
  raise(Nanoseconds, std::llround(seconds * 1e9));
  for (const std::unique_ptr<RankCall> &rank : ranks) {
    const Counts &counts = rank->counts();
    raise(Flops, counts.flops);
    raise(Held, rank->bound().heldBytes + counts.allocatedBytes);
    raise(Longest, counts.log.size());
    raise(NegatedShortest, -counts.log.size());
    raise(Tallies, rank->bound().onlyTallies ? 1 : 0);
  }
  STREW_RETURN_IF_ERROR(maximizeAcrossProcesses(backend, most));
  // All processes must take the same steps, so a process that has a log may have to tally too.
  STREW_ASSIGN_OR_RETURN(Collectives collectives,
                         most[Tallies]
                             ? tallied(backend, ranks)
                             : listed(backend, ranks, most[Longest] == -most[NegatedShortest]));
  return Statistics{std::move(collectives), most[Flops], most[Held],
                    static_cast<double>(most[Nanoseconds]) / 1e9};
}

} // namespace strew::runtime
