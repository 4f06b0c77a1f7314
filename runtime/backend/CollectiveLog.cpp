#include "runtime/backend/CollectiveLog.h"

#include <bit>

namespace strew::runtime {

/// Folding sooner would stop at each short inner loop, and never see the outer loop repeat.
constexpr size_t kLeastFolded = 1024;

void CollectiveLog::add(Entry entry) {
  ++total;
  const size_t first = repeats.empty() ? 0 : repeats.back().end;
  if (!repeats.empty() && first == entries.size() &&
      entry == repeated(repeats.back(), repeats.back().count)) {
    ++repeats.back().count;
    return;
  }
  entries.push_back(entry);
  // Looking only at each doubling costs a constant for each entry, and finds any period in time.
  if (const size_t fresh = entries.size() - first;
      fresh >= kLeastFolded && std::has_single_bit(fresh))
    foldFrom(first);
}

void CollectiveLog::clear() {
  entries.clear();
  repeats.clear();
  total = 0;
}

void CollectiveLog::forEach(absl::FunctionRef<void(Entry)> visit) const {
  auto repeat = repeats.begin();
  for (size_t next = 0; next < entries.size();) {
    visit(entries[next++]);
    if (repeat == repeats.end() || repeat->end != next)
      continue;
    for (size_t step = 0; step < repeat->count; ++step)
      visit(repeated(*repeat, step));
    ++repeat;
  }
}

/// By the prefix function of Knuth, Morris and Pratt.
size_t CollectiveLog::shortestPeriodFrom(size_t start) {
  borders.assign(entries.size() - start, 0);
  for (size_t next = 1, border = 0; next < borders.size(); ++next) {
    while (border > 0 && entries[start + next] != entries[start + border])
      border = borders[border - 1];
    if (entries[start + next] == entries[start + border])
      ++border;
    borders[next] = border;
  }
  return borders.size() - borders.back();
}

void CollectiveLog::foldFrom(size_t first) {
  // The earlier half may hold what came before the loop.
  size_t start = (first + entries.size()) / 2;
  const size_t period = shortestPeriodFrom(start);
  if (2 * period > entries.size() - start)
    return;
  while (start > first && entries[start - 1] == entries[start - 1 + period])
    --start;
  repeats.push_back({start + period, period, entries.size() - start - period});
  entries.resize(start + period);
}

} // namespace strew::runtime
