#include "support/Repeats.h"

#include <algorithm>
#include <cstddef>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

namespace strew {

static size_t saved(const Repeat &repeat) { return repeat.period * (repeat.count - 1); }

/// The repeat within [begin, end) that covers most, of those through a few of its positions.
static Repeat findLongest(std::span<const size_t> items, std::span<const size_t> next, size_t begin,
                          size_t end, size_t shortestPeriod) {
  constexpr size_t kProbes = 16;
  constexpr size_t kMostPeriods = 64;
  Repeat best{begin, 0, 1};
  for (size_t probe = 0; probe < kProbes; ++probe) {
    size_t at = begin + (end - begin) * probe / kProbes;
    size_t again = next[at];
    for (size_t tries = 0; again < end && tries < kMostPeriods; again = next[again], ++tries) {
      size_t period = again - at;
      if (period < shortestPeriod)
        continue;
      size_t first = at;
      size_t last = at;
      while (first > begin && items[first - 1] == items[first - 1 + period])
        --first;
      while (last + period < end && items[last] == items[last + period])
        ++last;
      if (Repeat found{first, period, (last - first) / period + 1}; saved(found) > saved(best))
        best = found;
    }
  }
  return best;
}

std::vector<Repeat> findRepeats(std::span<const size_t> items, size_t shortestPeriod) {
  std::vector<size_t> next(items.size(), items.size());
  std::unordered_map<size_t, size_t> seen;
  for (size_t index = 0; index < items.size(); ++index) {
    auto [entry, isNew] = seen.try_emplace(items[index], index);
    if (!isNew)
      next[std::exchange(entry->second, index)] = index;
  }
  std::vector<Repeat> repeats;
  std::vector<std::pair<size_t, size_t>> stretches{{0, items.size()}};
  while (!stretches.empty()) {
    auto [begin, end] = stretches.back();
    stretches.pop_back();
    if (end - begin < 2 * shortestPeriod)
      continue;
    Repeat repeat = findLongest(items, next, begin, end, shortestPeriod);
    if (repeat.count == 1)
      continue;
    repeats.push_back(repeat);
    stretches.emplace_back(begin, repeat.start);
    stretches.emplace_back(repeat.start + repeat.period * repeat.count, end);
  }
  std::ranges::sort(repeats, {}, &Repeat::start);
  return repeats;
}

} // namespace strew
