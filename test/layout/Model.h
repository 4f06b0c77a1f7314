// Small shardings in all their kinds, and what they mean, worked out element by element.

#ifndef STREW_TEST_LAYOUT_MODEL_H
#define STREW_TEST_LAYOUT_MODEL_H

#include "layout/Mesh.h"
#include "layout/Sharding.h"

#include <cstdint>
#include <string>
#include <vector>

namespace strew::test {

using Indices = std::vector<int64_t>;

Mesh meshOf(const Shape &sizes);

/// Every valid way for `axis` to cut what `before` leaves: plainly, in groups, listed groups and
/// units, and in two sub-axes; or to replicate, or be partial with one of `combiners`.
std::vector<Sharding> extensionsOf(const Sharding &before, const SubAxis &axis, ShapeRef shape,
                                   const std::vector<Combiner> &combiners);

/// Those of all axes together.
std::vector<Sharding> allShardings(const Mesh &mesh, ShapeRef shape,
                                   const std::vector<Combiner> &combiners = {});

/// The same in canonical form, each once.
std::vector<Sharding> canonicalShardings(const Mesh &mesh, ShapeRef shape,
                                         const std::vector<Combiner> &combiners = {});

/// The indices along `dim` that `rank` holds, by the definition of each placement.
Indices heldIndices(const Sharding &sharding, int dim, int64_t size, int64_t rank);

/// The row-major positions in the whole tensor of the elements of a rank's buffer, in its order.
Indices heldElements(const Sharding &sharding, ShapeRef shape, int64_t rank);

/// The row-major positions within `shape` of all combinations of the indices of each dimension.
Indices positionsOf(const std::vector<Indices> &indices, ShapeRef shape);

std::string describe(const Sharding &sharding, const Mesh &mesh, ShapeRef shape);

} // namespace strew::test

#endif // STREW_TEST_LAYOUT_MODEL_H
