// Arithmetic on rows of elements whose type is known only at run time.

#ifndef STREW_RUNTIME_COLLECTIVES_ELEMENTS_H
#define STREW_RUNTIME_COLLECTIVES_ELEMENTS_H

#include "layout/Sharding.h"
#include "runtime/descriptor/ElementType.h"

#include <complex>
#include <cstddef>
#include <cstdint>
#include <span>

namespace strew::runtime {

/// Evenly spaced elements. The stride counts elements.
struct Row {
  std::byte *data = nullptr;
  int64_t stride = 1;
};

/// Calls `function` with a zero of the type in which `type` is computed: float, double, int64_t, or
/// std::complex of the first two.
template <typename Function>
auto withNumberFor(abi::ElementType type, Function &&function) {
  if (type.isInteger())
    return function(int64_t{});
  if (type.isReal())
    return type.bits == 64 ? function(double{}) : function(float{});
  return type.bits == 128 ? function(std::complex<double>{}) : function(std::complex<float>{});
}

/// Reads elements as numbers of one of those types. Integers become any of them, and reals any but
/// int64_t. Only unsigned integers are not sign-extended, so a true i1 is -1.
template <typename Number>
void loadRow(abi::ElementType type, Row row, int64_t count, Number *numbers);

/// Writes numbers to elements of the same kind. Reals are rounded, and integers wrap.
template <typename Number>
void storeRow(abi::ElementType type, const Number *numbers, int64_t count, Row row);

void copyRow(int64_t elementBytes, Row from, Row to, int64_t count);

/// Converts between types of the same kind: integer, real or complex.
void convertRow(abi::ElementType fromType, Row from, abi::ElementType toType, Row to,
                int64_t count);

/// Combines the sources in order, and gives the result to every target. A target may be a source.
/// Complex numbers have only sums and products.
void combineRows(abi::ElementType type, Combiner combiner, std::span<const Row> sources,
                 std::span<const Row> targets, int64_t count);

/// Fills with the value that `combiner` ignores.
void fillWithIdentity(abi::ElementType type, Combiner combiner, Row row, int64_t count);

} // namespace strew::runtime

#endif // STREW_RUNTIME_COLLECTIVES_ELEMENTS_H
