#include "tools/formats/StoredArray.h"

#include "runtime/Errors.h"
#include "runtime/collectives/BlockWalk.h"

#include <algorithm>

namespace strew::run {

absl::StatusOr<int64_t> byteCount(const StoredArray &array) {
  constexpr int64_t kMostBytes = int64_t{1} << 60;
  int64_t bound = array.type.bytes();
  for (int64_t size : array.shape)
    if (__builtin_mul_overflow(bound, std::max<int64_t>(size, 1), &bound) || bound > kMostBytes)
      return runtime::invalid("the shape ", runtime::shapeText(array.shape), " is too large");
  return runtime::elementCount(array.shape) * array.type.bytes();
}

} // namespace strew::run
