// Random collectives, and an oracle for them that deals out lists of indices.

#ifndef STREW_TEST_RUNTIME_RANDOMCOLLECTIVES_H
#define STREW_TEST_RUNTIME_RANDOMCOLLECTIVES_H

#include "test/runtime/Harness.h"

#include <cstdint>
#include <vector>

namespace strew::test {

/// Of any element type and combiner, between shardings with groups, units, sub-axes and empty
/// pieces.
std::vector<abi::Collective> randomCollectives(const Mesh &mesh, int count);

/// One rank's buffers for a collective, with random strides and the sources filled in.
class Trial {
public:
  Trial(const abi::Collective &collective, int64_t rank, uint64_t seed);

  /// For half of all-reduces, this is the source.
  Array &target() { return isInPlace ? sources.front() : separateTarget; }
  /// After the collective.
  int64_t wrongElements();

  std::vector<Array> sources;

private:
  const abi::Collective &collective;
  int64_t rank;
  Array separateTarget;
  bool isInPlace = false;
};

} // namespace strew::test

#endif // STREW_TEST_RUNTIME_RANDOMCOLLECTIVES_H
