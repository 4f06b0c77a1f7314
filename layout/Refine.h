// How two shardings of one tensor relate: which cuts they share, and what takes one to the other.
//
// On the mesh [dp = 2, tp = 4], going from [shard(0), shard(1)] to [shard(0), shard(0)] keeps dp's
// cut, loses tp's cut of the columns and gains one of the rows. So `unsharedCuts` gives tp's cut,
// and `directTransfer` gives an all-to-all over tp. With nothing gained it would be an all-gather,
// and with nothing lost each rank would already hold what it needs.

#ifndef STREW_LAYOUT_REFINE_H
#define STREW_LAYOUT_REFINE_H

#include "layout/Mesh.h"
#include "layout/Sharding.h"
#include "layout/Transfer.h"

#include <cstdint>
#include <optional>
#include <vector>

namespace strew {

/// An even cut as a digit of the global index i: its holder's coordinate is i / stride % axis.size.
struct Digit {
  SubAxis axis;
  int64_t stride = 1;

  int64_t span() const { return stride * axis.size; }
  bool operator==(const Digit &) const = default;
};

/// One digit for each of `cuts`, if they are all even and nest.
std::optional<std::vector<Digit>> digitsOf(const Cuts &cuts, int64_t size);

/// Splits placements of `sharding` where those of `other` begin or end within them, as far as that
/// leaves the ownership as it is.
void splitLike(Sharding &sharding, ShapeRef shape, const Sharding &other);

/// The cuts of `a` that `b` does not make too. With none, every rank's piece under `b` lies within
/// its piece under `a`. Both should have been split like each other.
Cuts unsharedCuts(const Sharding &a, const Sharding &b, ShapeRef shape);

/// Cuts the pieces of `base` further along `axes`, which it does not use, on the dimensions that
/// `goal` gives them, and exactly as `goal` does where that refines `base`.
std::optional<Sharding> refineTowards(const Sharding &base, const Sharding &goal, const Axes &axes,
                                      ShapeRef shape);

/// The one collective that takes `from` to `to`, if there is one: an exchange only if no other kind
/// fits, and over no axes if ranks already hold what they need.
std::optional<Transfer> directTransfer(const Sharding &from, const Sharding &to, ShapeRef shape);

/// The most that the first, middle or last rank of a group receives from others: a quick lower
/// bound on `countedElements` of an exchange, and as a rule that very number for a shift or a halo.
int64_t sampleReceivedElements(const Transfer &transfer);

/// The axes over which a transfer with the given sources, windows and shardings has to trade.
Axes exchangeAxes(const Transfer &transfer);

} // namespace strew

#endif // STREW_LAYOUT_REFINE_H
