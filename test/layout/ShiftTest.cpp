// Exchanges that join, shift or widen. The planner's tests cover those that only redistribute.

#include "layout/Mesh.h"
#include "layout/Ownership.h"
#include "layout/Refine.h"
#include "layout/Sharding.h"
#include "layout/Transfer.h"
#include "test/layout/Model.h"
#include "test/layout/Simulation.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <vector>

namespace strew::test {
namespace {

constexpr int64_t kColumns = 3;

/// Each element's value is its position in the target, from a row far enough above it.
int64_t valueAt(int64_t row, int64_t column) { return (row + 100) * kColumns + column; }

Buffers sourceBuffers(const Mesh &mesh, const Sharding &from, const Source &source) {
  Buffers buffers;
  for (int64_t rank = 0; rank < mesh.rankCount(); ++rank)
    for (int64_t &element : buffers.emplace_back(heldElements(from, source.shape, rank)))
      element = valueAt(source.origin[0] + element / kColumns, element % kColumns);
  return buffers;
}

Indices expectedBuffer(const Transfer &transfer, int64_t rank) {
  Indices rows = heldIndices(transfer.to, 0, transfer.shape[0], rank);
  if (!transfer.windows.empty() && !rows.empty()) {
    auto [stride, extent] = transfer.windows[0];
    int64_t end = rows.back() * stride + extent;
    for (rows = {rows.front() * stride}; rows.back() + 1 < end;)
      rows.push_back(rows.back() + 1);
  }
  Indices buffer;
  for (int64_t row : rows) {
    bool isGiven = std::ranges::any_of(transfer.sources, [&](const Source &source) {
      return row >= source.origin[0] && row < source.origin[0] + source.shape[0];
    });
    for (int64_t column : heldIndices(transfer.to, 1, kColumns, rank))
      buffer.push_back(isGiven ? valueAt(row, column) : kUnwritten);
  }
  return buffer;
}

void checkBetweenAllShardings(int64_t rows, const std::vector<Source> &sources,
                              const std::vector<Window> &windows = {}) {
  Shape shape{rows, kColumns};
  for (const Mesh &mesh : {meshOf({3}), meshOf({4}), meshOf({2, 3})}) {
    for (const Sharding &from : canonicalShardings(mesh, sources[0].shape)) {
      if (std::ranges::any_of(sources, [&](const Source &source) {
            return whyInvalid(from, source.shape).has_value();
          }))
        continue;
      std::vector<Buffers> given;
      given.reserve(sources.size());
      for (const Source &source : sources)
        given.push_back(sourceBuffers(mesh, from, source));
      for (const Sharding &to : canonicalShardings(mesh, shape)) {
        if (!windows.empty() && std::ranges::any_of(to.placements, &Placement::isGrouped))
          continue;
        Transfer transfer{CollectiveKind::Exchange, {}, from, to, shape, sources, windows};
        transfer.axes = exchangeAxes(transfer);
        Outcome outcome = simulate(transfer, given);
        for (int64_t rank = 0; rank < mesh.rankCount(); ++rank)
          EXPECT_EQ(outcome.buffers[rank], expectedBuffer(transfer, rank));
        EXPECT_EQ(countedElements(transfer), outcome.busiest);
        ASSERT_FALSE(testing::Test::HasFailure())
            << describe(from, mesh, sources[0].shape) << " to " << describe(to, mesh, shape);
      }
    }
  }
}

TEST(Shift, Joins) {
  checkBetweenAllShardings(12, {{{5, kColumns}, {0, 0}}, {{7, kColumns}, {5, 0}}});
}

TEST(Shift, Slices) { checkBetweenAllShardings(5, {{{12, kColumns}, {-4, 0}}}); }

TEST(Shift, Pads) { checkBetweenAllShardings(12, {{{8, kColumns}, {1, 0}}}); }

TEST(Shift, FetchesHalos) {
  checkBetweenAllShardings(10, {{{12, kColumns}, {0, 0}}}, {{1, 3}, {}});
  checkBetweenAllShardings(4, {{{12, kColumns}, {-1, 0}}}, {{3, 2}, {}});
}

TEST(Shift, FindsItsPartnersAmongThousands) {
  const SubAxis axis{0, 1, 4096};
  const Sharding rows{{Placement::shard(axis, 0)}};
  Transfer transfer = Transfer::of(CollectiveKind::Exchange, {axis}, rows, rows, Shape{8192});
  transfer.sources.front().origin = {3};
  EXPECT_EQ(partnersOf(transfer, 100, peersOf(transfer, 100)),
            (std::vector<int64_t>{98, 99, 101, 102}));
}

} // namespace
} // namespace strew::test
