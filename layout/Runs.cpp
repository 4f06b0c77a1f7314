#include "layout/Runs.h"

#include "layout/Cut.h"
#include "layout/Ownership.h"
#include "layout/Sharding.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <ranges>
#include <utility>
#include <vector>

namespace strew {

/// Folds each repeat that starts where the one inside it ends into that one.
static void simplifyRepeats(Run &run) {
  std::vector<Run::Repeat> simpler;
  for (const Run::Repeat &repeat : run.repeats) {
    const Run::Repeat inner = simpler.empty() ? Run::Repeat{run.size, 1, 1} : simpler.back();
    if (repeat.fromStep == inner.count * inner.fromStep &&
        repeat.toStep == inner.count * inner.toStep)
      (simpler.empty() ? run.size : simpler.back().count) *= repeat.count;
    else
      simpler.push_back(repeat);
  }
  run.repeats = std::move(simpler);
}

static bool absorb(Run &last, const Run &run) {
  if (!run.repeats.empty() || last.repeats.size() > 1)
    return false;
  const int64_t from = run.from - last.from;
  const int64_t to = run.to - last.to;
  if (last.repeats.empty() && from == last.size && to == last.size) {
    last.size += run.size;
    return true;
  }
  if (run.size != last.size || from <= 0 || to <= 0)
    return false;
  if (last.repeats.empty())
    last.repeats.push_back({1, from, to});
  Run::Repeat &repeat = last.repeats.front();
  if (from != repeat.count * repeat.fromStep || to != repeat.count * repeat.toStep)
    return false;
  ++repeat.count;
  return true;
}

void appendRun(std::vector<Run> &runs, Run run) {
  simplifyRepeats(run);
  if (runs.empty() || !absorb(runs.back(), run))
    runs.push_back(std::move(run));
}

int64_t indexCount(const std::vector<Run> &runs) {
  int64_t total = 0;
  for (const Run &run : runs) {
    int64_t count = run.size;
    for (const Run::Repeat &repeat : run.repeats)
      count *= repeat.count;
    total += count;
  }
  return total;
}

HeldIndices::HeldIndices(const Sharding &sharding, int dim, int64_t size, int64_t rank,
                         int64_t origin)
    : hull{origin, size}, count(size) {
  for (const Placement &placement : sharding.placements) {
    if (!placement.cuts(dim) || placement.axis.size == 1 || count == 0)
      continue;
    const Cut<int64_t> cut{placement, count, placement.axis.coordinate(rank)};
    const Range kept{cut.toParent(0), cut.size()};
    count = kept.size;
    if (levels.empty() && !placement.isGrouped()) {
      hull = {hull.start + kept.start, kept.size};
      continue;
    }
    Level level{cut.piece, placement.axis.size, cut.coordinate, kept};
    if (!placement.groupSizes.empty()) {
      level.starts.push_back(0);
      for (int64_t group : placement.groupSizes)
        level.starts.push_back(level.starts.back() + group);
    } else if (placement.isGrouped()) {
      level.group = cut.piece / placement.groups;
    }
    levels.push_back(std::move(level));
  }
}

HeldIndices::Chunk HeldIndices::Level::chunkAt(int64_t index) const {
  Range whole;
  if (group != 0) {
    whole = {index / group * group, group};
  } else if (!starts.empty()) {
    const auto next = std::ranges::upper_bound(starts, index);
    whole = {next[-1], *next - next[-1]};
  } else {
    return {kept, 0};
  }
  const int64_t share = whole.size / ranks;
  return {{whole.start + coordinate * share, share}, whole.start / ranks};
}

int64_t HeldIndices::Level::countBefore(int64_t index) const {
  if (index >= piece)
    return kept.size;
  const auto [range, local] = chunkAt(index);
  return local + std::clamp<int64_t>(index - range.start, 0, range.size);
}

Range HeldIndices::Level::toParent(Range local) const {
  const Chunk chunk = chunkAt(local.start * ranks);
  const int64_t skipped = local.start - chunk.local;
  return {chunk.range.start + skipped, std::min(local.size, chunk.range.size - skipped)};
}

int64_t HeldIndices::countBefore(int64_t index) const {
  index = std::clamp<int64_t>(index - hull.start, 0, hull.size);
  for (const Level &level : levels)
    index = level.countBefore(index);
  return index;
}

Range HeldIndices::rangeFrom(int64_t index) const {
  const int64_t before = countBefore(index);
  if (before == count)
    return {hull.end(), 0};
  Range range{before, count - before};
  for (const Level &level : std::views::reverse(levels))
    range = level.toParent(range);
  return {hull.start + range.start, range.size};
}

/// The least common multiple of `a` and `b` if it fits twice into `room`, and else 0.
static int64_t commonPeriod(int64_t a, int64_t b, int64_t room) {
  const int64_t times = a / std::gcd(a, b);
  return times <= room / 2 / b ? times * b : 0;
}

std::vector<HeldIndices::Period> HeldIndices::periodsAt(int64_t index, size_t depth) const {
  if (depth == levels.size())
    return {{1, count - index}};
  const Level &level = levels[depth];
  const int64_t local = level.countBefore(index);
  if (local == level.kept.size)
    return {{1, level.piece - index}};
  const Range next = level.toParent({local, level.kept.size - local});
  std::vector<Period> periods;
  if (next.start > index)
    periods.push_back({1, next.start - index});
  // A period of the kept indices holds within this chunk, and in a multiple across equal groups.
  for (const Period &inner : periodsAt(local, depth + 1)) {
    if (next.start == index)
      periods.push_back({inner.length, std::min(inner.reach, next.size)});
    const int64_t share = level.group / level.ranks;
    if (const int64_t length = share == 0 ? 0 : commonPeriod(inner.length, share, inner.reach))
      periods.push_back(
          {length * level.ranks, std::min(inner.reach / share * level.group, level.piece - index)});
  }
  return periods;
}

/// The period of both sets that covers the most from `index` on, in whole lengths before `end`.
static HeldIndices::Period longestPeriod(const HeldIndices &a, const HeldIndices &b, int64_t index,
                                         int64_t end) {
  HeldIndices::Period longest;
  const std::vector<HeldIndices::Period> periodsOfB = b.periodsAt(index);
  for (const HeldIndices::Period &ofA : a.periodsAt(index)) {
    for (const HeldIndices::Period &ofB : periodsOfB) {
      const int64_t room = std::min({ofA.reach, ofB.reach, end - index});
      const int64_t length = commonPeriod(ofA.length, ofB.length, room);
      if (length != 0 && room / length * length > longest.reach)
        longest = {length, room / length * length};
    }
  }
  return longest;
}

static std::vector<Run> commonRuns(const HeldIndices &held, const HeldIndices &wanted,
                                   int64_t index, int64_t end) {
  auto isCommon = [&](int64_t at) {
    return held.rangeFrom(at).start == at && wanted.rangeFrom(at).start == at;
  };
  std::vector<Run> runs;
  while (index < end) {
    const Range a = held.rangeFrom(index);
    const Range b = wanted.rangeFrom(index);
    const int64_t start = std::max(a.start, b.start);
    const int64_t stop = std::min({a.end(), b.end(), end});
    const int64_t next = std::max(start, stop);
    const auto [length, reach] =
        next < end ? longestPeriod(held, wanted, index, end) : HeldIndices::Period{};
    // A period that began inside a run would split that run in each of its repeats.
    if (index + reach <= next || (start == index && isCommon(index + length - 1))) {
      if (start < stop)
        appendRun(runs, {held.countBefore(start), wanted.countBefore(start), stop - start});
      index = next;
      continue;
    }
    for (Run &run : commonRuns(held, wanted, index, index + length)) {
      run.repeats.push_back({reach / length,
                             held.countBefore(index + length) - held.countBefore(index),
                             wanted.countBefore(index + length) - wanted.countBefore(index)});
      appendRun(runs, std::move(run));
    }
    index += reach;
  }
  return runs;
}

std::vector<Run> commonRuns(const HeldIndices &held, const HeldIndices &wanted) {
  return commonRuns(held, wanted, std::max(held.bounds().start, wanted.bounds().start),
                    std::min(held.bounds().end(), wanted.bounds().end()));
}

} // namespace strew
