#include "layout/Runs.h"
#include "layout/Mesh.h"
#include "layout/Ownership.h"
#include "layout/Sharding.h"
#include "layout/Transfer.h"
#include "test/layout/Model.h"
#include "test/layout/Simulation.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <random>
#include <vector>

namespace strew::test {
namespace {

/// Cuts dimension 0 on the mesh's first axes, into these numbers of groups.
Sharding grouped(const Mesh &mesh, const Shape &groups) {
  Sharding sharding;
  for (int axis = 0; axis < std::ssize(groups); ++axis) {
    sharding.add(Placement::shard(mesh.axis(axis), 0));
    sharding.placements.back().groups = groups[axis];
  }
  return sharding;
}

Sharding randomSharding(const Mesh &mesh, int64_t size, std::mt19937 &random) {
  const Shape counts{1, 1, 2, 3, 5, 7, 10, 21, 35, 70, 105};
  for (;;) {
    Shape groups(random() % 4);
    for (int64_t &count : groups)
      count = counts[random() % counts.size()];
    Sharding sharding = grouped(mesh, groups);
    if (!groups.empty() && random() % 4 == 0) {
      sharding.placements[0].groups = 1;
      sharding.placements[0].groupSizes = {24, 0, 24, 24, size / 2, size / 2 - 72};
    }
    if (!whyInvalid(sharding, Shape{size}))
      return sharding;
  }
}

TEST(Runs, PairEachCommonIndexOnce) {
  constexpr int64_t kSize = 5040;
  const Mesh mesh = meshOf({2, 3, 2});
  std::mt19937 random(1);
  for (int trial = 0; trial < 3000; ++trial) {
    const Sharding from = randomSharding(mesh, kSize, random);
    const Sharding to = randomSharding(mesh, kSize, random);
    const auto sender = static_cast<int64_t>(random() % 12);
    const auto receiver = static_cast<int64_t>(random() % 12);
    const int64_t origin = trial % 2 == 0 ? 0 : static_cast<int64_t>(random() % 2000) - 1000;
    Indices held = heldIndices(from, 0, kSize, sender);
    for (int64_t &index : held)
      index += origin;
    const Indices wanted = heldIndices(to, 0, kSize, receiver);
    Indices common;
    std::ranges::set_intersection(held, wanted, std::back_inserter(common));

    const auto runs = commonRuns({from, 0, kSize, sender, origin}, {to, 0, kSize, receiver});
    Indices sent = offsetsIn(runs, &strew::Run::from);
    const Indices received = offsetsIn(runs, &strew::Run::to);
    for (size_t i = 0; i < sent.size(); ++i) {
      sent[i] = held.at(sent[i]);
      ASSERT_EQ(sent[i], wanted.at(received[i])) << trial;
    }
    std::ranges::sort(sent);
    ASSERT_EQ(sent, common) << trial;
    ASSERT_EQ(indexCount(runs), std::ssize(common));
  }
}

TEST(Runs, AreThoseOfTheHeadersExample) {
  const Mesh mesh = meshOf({3});
  EXPECT_EQ(commonRuns({grouped(mesh, {1000}), 0, 12000, 1}, {grouped(mesh, {1}), 0, 12000, 2}),
            (std::vector<strew::Run>{{2668, 8, 4, {{333, 4, 12}}}}));
}

TEST(Runs, AreFewHoweverManyGroupsThereAre) {
  constexpr int64_t kRows = 10'000'019;
  constexpr int64_t kSize = kRows * 1009 * 72;
  const Mesh mesh = meshOf({2, 3});
  const std::vector<Shape> all{{},
                               {1, 1},
                               {kRows},
                               {kRows * 1009},
                               {1, kRows},
                               {kRows, 1},
                               {3, kRows},
                               {kRows, 2},
                               {kRows, kRows},
                               {kRows, kRows * 1009},
                               {kRows * 1009, kRows}};
  for (const Shape &from : all) {
    for (const Shape &to : all) {
      const Sharding a = grouped(mesh, from);
      const Sharding b = grouped(mesh, to);
      int64_t total = 0;
      for (int64_t sender = 0; sender < 6; ++sender) {
        const auto runs = commonRuns({a, 0, kSize, sender}, {b, 0, kSize, 4});
        EXPECT_LE(runs.size(), 32);
        total += indexCount(runs);
      }
      EXPECT_EQ(total, localSize(b, 0, kSize, 4) * 6 / groupSize(a.shardAxes()));
    }
  }
}

} // namespace
} // namespace strew::test
