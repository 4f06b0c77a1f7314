#ifndef STREW_TEST_LAYOUT_SIMULATION_H
#define STREW_TEST_LAYOUT_SIMULATION_H

#include "layout/Transfer.h"
#include "test/layout/Model.h"

#include <cstdint>
#include <vector>

namespace strew::test {

/// The elements of each rank, in the order of its buffer.
using Buffers = std::vector<std::vector<int64_t>>;

/// In a buffer, an element that no source gave, or that two gave without being combined.
inline constexpr int64_t kUnwritten = -1;
inline constexpr int64_t kOverwritten = -2;

int64_t combine(Combiner combiner, int64_t a, int64_t b);

struct Outcome {
  Buffers buffers;
  /// The most that any rank sent to others or received from them.
  int64_t busiest = 0;
};

/// Moves the blocks between each pair of peers, as a runtime does. Elements are not negative, and
/// are combined by sum or max.
Outcome simulate(const Transfer &transfer, const std::vector<Buffers> &sources);

/// Lists the offsets that the runs have on one side.
Indices offsetsIn(const std::vector<Run> &runs, int64_t Run::*side);

} // namespace strew::test

#endif // STREW_TEST_LAYOUT_SIMULATION_H
