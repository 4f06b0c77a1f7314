#ifndef STREW_RUNTIME_BACKEND_COLLECTIVELOG_H
#define STREW_RUNTIME_BACKEND_COLLECTIVELOG_H

#include "absl/functional/function_ref.h"

#include <cstddef>
#include <cstdint>
#include <vector>

namespace strew::runtime {

/// The collectives that a rank has made, in order. A stretch that repeats is kept once, so a loop
/// at fixed sizes takes no more memory the longer it runs: A B C B C B C B D is kept as A B C D,
/// with the note that the two entries before D go on repeating for five more.
class CollectiveLog {
public:
  struct Entry {
    /// In the descriptor's table of collectives.
    int64_t index = 0;
    int64_t bytes = 0;

    bool operator==(const Entry &) const = default;
  };

  void add(Entry entry);
  /// Keeps the memory, so that the next launch allocates none.
  void clear();

  int64_t size() const { return total; }
  void forEach(absl::FunctionRef<void(Entry)> visit) const;

private:
  /// The `period` entries before `end` come round again, for `count` entries in all.
  struct Repeat {
    size_t end = 0;
    size_t period = 0;
    size_t count = 0;
  };

  Entry repeated(const Repeat &repeat, size_t step) const {
    return entries[repeat.end - repeat.period + step % repeat.period];
  }
  size_t shortestPeriodFrom(size_t start);
  void foldFrom(size_t first);

  std::vector<Entry> entries;
  std::vector<Repeat> repeats;
  int64_t total = 0;
  /// Scratch for `shortestPeriodFrom`.
  std::vector<size_t> borders;
};

} // namespace strew::runtime

#endif // STREW_RUNTIME_BACKEND_COLLECTIVELOG_H
