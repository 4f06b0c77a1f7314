#ifndef STREW_RUNTIME_DESCRIPTOR_ELEMENTCOUNT_H
#define STREW_RUNTIME_DESCRIPTOR_ELEMENTCOUNT_H

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>
#include <span>

namespace strew::runtime {

inline int64_t elementCount(std::span<const int64_t> shape) {
  if (std::ranges::count(shape, 0) > 0)
    return 0;
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

} // namespace strew::runtime

#endif // STREW_RUNTIME_DESCRIPTOR_ELEMENTCOUNT_H
