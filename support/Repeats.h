#ifndef STREW_SUPPORT_REPEATS_H
#define STREW_SUPPORT_REPEATS_H

#include <cstddef>
#include <span>
#include <vector>

namespace strew {

/// The `period` items from `start` on occur `count` times in a row.
struct Repeat {
  size_t start;
  size_t period;
  size_t count;

  bool operator==(const Repeat &) const = default;
};

/// Disjoint repeats with at least `shortestPeriod` items each time, in order: the layers of a
/// model.
std::vector<Repeat> findRepeats(std::span<const size_t> items, size_t shortestPeriod);

} // namespace strew

#endif // STREW_SUPPORT_REPEATS_H
