#include "layout/Ownership.h"

#include "layout/Cut.h"
#include "layout/Mesh.h"
#include "layout/Refine.h"
#include "layout/Sharding.h"
#include "test/layout/Model.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <iterator>
#include <set>

namespace strew::test {
namespace {

void forEachVector(const std::function<void(const Mesh &, const Sharding &, int64_t)> &check) {
  for (const Shape &sizes : {Shape{1, 2}, {5}, {6}, {8}, {2, 3}, {4, 2}, {3, 4}, {2, 2, 2}}) {
    Mesh mesh = meshOf(sizes);
    for (int64_t size : {0, 1, 2, 3, 5, 7, 8, 9, 12, 16, 18, 24, 25, 36, 48}) {
      for (const Sharding &sharding : allShardings(mesh, Shape{size}, {Combiner::Sum})) {
        check(mesh, sharding, size);
        ASSERT_FALSE(testing::Test::HasFailure()) << describe(sharding, mesh, Shape{size});
      }
    }
  }
}

TEST(Ownership, ModelGivesTheKnownAnswers) {
  Mesh mesh = meshOf({2, 2});
  Sharding twice{{Placement::shard(mesh.axis(0), 0), Placement::shard(mesh.axis(1), 0)}};
  EXPECT_EQ(heldIndices(twice, 0, 5, 0), (Indices{0, 1}));
  EXPECT_EQ(heldIndices(twice, 0, 5, 1), Indices{2});
  EXPECT_EQ(heldIndices(twice, 0, 5, 3), Indices{4});

  Sharding once{{Placement::shard(mesh.axis(1), 0)}};
  once.placements[0].unit = 2;
  EXPECT_EQ(heldIndices(once, 0, 6, 1), (Indices{4, 5}));
  once.placements[0].unit = 1;
  once.placements[0].groupSizes = {4, 2};
  EXPECT_EQ(heldIndices(once, 0, 6, 1), (Indices{2, 3, 5}));
}

TEST(Ownership, RangesAndSizesFollowTheModel) {
  forEachVector([](const Mesh &mesh, const Sharding &sharding, int64_t size) {
    std::set<int64_t> sizes;
    for (int64_t rank = 0; rank < mesh.rankCount(); ++rank) {
      Indices owned;
      for (Range range : ownedRanges(sharding, 0, size, rank))
        for (int64_t index = range.start; index < range.end(); ++index)
          owned.push_back(index);
      ASSERT_EQ(owned, heldIndices(sharding, 0, size, rank));
      ASSERT_EQ(localSize(sharding, 0, size, rank), std::ssize(owned));
      sizes.insert(std::ssize(owned));
    }
    EXPECT_EQ(localSize(sharding, 0, size, 0), *sizes.rbegin());
    EXPECT_EQ(commonLocalShape(sharding, Shape{size})[0],
              sizes.size() == 1 ? *sizes.begin() : kDynamic);
  });
}

TEST(Ownership, CutsLocateEveryIndex) {
  forEachVector([](const Mesh &mesh, const Sharding &sharding, int64_t size) {
    for (int64_t rank = 0; rank < mesh.rankCount(); ++rank) {
      Indices held = heldIndices(sharding, 0, size, rank);
      for (int64_t index = -1; index <= size && sharding.cuts(0); ++index) {
        int64_t local = index;
        int64_t piece = size;
        for (const Placement &placement : sharding.cutsOf(0)) {
          Cut<int64_t> cut{placement, piece, placement.axis.coordinate(rank)};
          local = cut.fromParent(local);
          piece = cut.size();
        }
        auto found = std::ranges::find(held, index);
        ASSERT_EQ(local, found == held.end() ? -1 : found - held.begin()) << index;
      }
    }
  });
}

TEST(Ownership, OtherSpellingsKeepIt) {
  forEachVector([](const Mesh &mesh, const Sharding &sharding, int64_t size) {
    Shape shape{size};
    Sharding canonical = canonicalize(sharding, shape);
    EXPECT_EQ(canonicalize(canonical, shape), canonical);
    Sharding split = canonical;
    splitLike(split, shape, sharding);
    EXPECT_EQ(canonicalize(split, shape), canonical);
    for (const Sharding &other : {canonical, split}) {
      ASSERT_FALSE(whyInvalid(other, shape));
      EXPECT_EQ(spanningAxes(other.partialAxes()), spanningAxes(sharding.partialAxes()));
      for (int64_t rank = 0; rank < mesh.rankCount(); ++rank)
        ASSERT_EQ(heldIndices(other, 0, size, rank), heldIndices(sharding, 0, size, rank));
    }
  });
}

} // namespace
} // namespace strew::test
