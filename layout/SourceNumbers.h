// The sizes and origins of an exchange's sources that are known only at run time.
//
// Take `tensor.extract_slice %x[%at] [4] [1]` of a sharded `%x: tensor<?xf32>`. It becomes an
// exchange whose target is the slice and whose one source is %x:
//
//   target   shape = [4]
//   source   shape = [kDynamic], origin = [kDynamic]
//
// The call must fill in those two "source numbers". If %x has 100 elements and %at is 30, it passes
// 100 and -30, since element 0 of %x lies 30 places before element 0 of the slice.
//
// A dynamic size is a source number only where the origin is dynamic too. Elsewhere the source has
// the target's size, which the call passes first.

#ifndef STREW_LAYOUT_SOURCENUMBERS_H
#define STREW_LAYOUT_SOURCENUMBERS_H

#include "layout/Sharding.h"
#include "layout/Transfer.h"

#include <cstddef>

namespace strew {

/// A size or an origin of one source.
struct SourceNumber {
  size_t source = 0;
  size_t dim = 0;
  bool isOrigin = false;

  auto &in(auto &transfer) const {
    return (isOrigin ? transfer.sources[source].origin : transfer.sources[source].shape)[dim];
  }
};

/// Visits those that a call gives, in its order: by source, by dimension, a size before an origin.
void forEachSourceNumber(const Transfer &transfer, auto visit) {
  for (size_t source = 0; source < transfer.sources.size(); ++source) {
    for (size_t dim = 0; dim < transfer.shape.size(); ++dim) {
      if (transfer.sources[source].origin[dim] != kDynamic)
        continue;
      if (transfer.sources[source].shape[dim] == kDynamic)
        visit(SourceNumber{source, dim, false});
      visit(SourceNumber{source, dim, true});
    }
  }
}

inline size_t countSourceNumbers(const Transfer &transfer) {
  size_t count = 0;
  forEachSourceNumber(transfer, [&](SourceNumber) { ++count; });
  return count;
}

/// `numbers` are the target's dynamic sizes, and then those of the sources.
inline Transfer withNumbers(const Transfer &transfer, ShapeRef numbers) {
  Transfer sized = transfer.withSizes(numbers);
  size_t next = numbers.size() - countSourceNumbers(transfer);
  forEachSourceNumber(transfer, [&](SourceNumber number) { number.in(sized) = numbers[next++]; });
  return sized;
}

} // namespace strew

#endif // STREW_LAYOUT_SOURCENUMBERS_H
