// The suite SixRanks also runs under mpirun.

#include "test/runtime/RandomCollectives.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>

namespace strew::test {
namespace {

using Value = Array::Value;
using enum CollectiveKind;

/// Performs collective `index` on one rank.
int64_t wrongElements(const Frame &frame, int64_t index, const abi::Collective &collective) {
  Trial trial(collective, frame.host->rank, index);
  std::vector<abi::Buffer> sources;
  for (Array &source : trial.sources)
    sources.push_back(source.buffer());
  const abi::Buffer target = trial.target().buffer();
  EXPECT_EQ(frame->collective(frame.host, index, nullptr, sources.data(), &target, 0), 0);
  return trial.wrongElements();
}

/// Checks the values, and that the statistics are what the compiler's report would say.
void checkCollectives(const Mesh &mesh, const std::vector<abi::Collective> &collectives) {
  FakeLibrary library(mesh);
  library.descriptor.collectives = collectives;
  library.run = [&](const Frame &frame) {
    for (int64_t index = 0; index < std::ssize(collectives); ++index) {
      const Transfer &transfer = collectives[index].transfer;
      EXPECT_EQ(wrongElements(frame, index, collectives[index]), 0)
          << "rank " << frame.host->rank << ", " << toString(transfer.kind) << " " << index
          << " of " << testing::PrintToString(transfer.shape) << toString(collectives[index].type)
          << " from " << toString(transfer.from, mesh) << " to " << toString(transfer.to, mesh);
    }
    return 0;
  };
  const ContextHandle context = makeContext(mesh.rankCount());
  const CallHandle call = makeCall(context.get(), library);
  ASSERT_SUCCEEDS(strew_call_launch(call.get()));

  strew_statistics statistics{sizeof statistics};
  ASSERT_SUCCEEDS(strew_call_statistics(call.get(), &statistics));
  int64_t listed = 0;
  for (const abi::Collective &collective : collectives) {
    const Transfer &transfer = collective.transfer;
    if (transfer.axes.empty())
      continue;
    ASSERT_LT(listed, statistics.collective_count);
    const strew_collective_info &counted = *statistics.collectives[listed++];
    EXPECT_EQ(counted.kind, toString(transfer.kind));
    EXPECT_EQ(counted.ranks, groupSize(transfer.axes));
    EXPECT_EQ(counted.bytes, countedElements(transfer) * collective.type.bytes())
        << toString(transfer.from, mesh) << " to " << toString(transfer.to, mesh);
  }
  EXPECT_EQ(statistics.collective_count, listed);
}

void checkRandomCollectives(const Mesh &mesh, int count) {
  checkCollectives(mesh, randomCollectives(mesh, count));
}

const Mesh kSix{{"x"}, {6}};

Transfer allReduceOf(Combiner combiner, const Shape &shape) {
  return Transfer::of(AllReduce, {kSix.axis(0)}, {{Placement::partial(kSix.axis(0), combiner)}}, {},
                      shape);
}

/// What an all-reduce of scalars gives. It fails the test if ranks get different bits.
Value allReduced(abi::ElementType type, Combiner combiner, const std::array<double, 6> &terms) {
  FakeLibrary library(kSix);
  const Sharding spread{{Placement::shard(kSix.axis(0), 0)}};
  library.descriptor.collectives = {
      {allReduceOf(combiner, {1}), type},
      {Transfer::of(AllGather, {kSix.axis(0)}, spread, {}, Shape{6}), type}};
  std::atomic<double> result = 0;
  library.run = [&](const Frame &frame) {
    Array own(type, {1});
    Array all(type, {6});
    own.set({0}, terms[frame.host->rank]);
    const std::array buffers{own.buffer(), all.buffer()};
    EXPECT_EQ(frame->collective(frame.host, 0, nullptr, &buffers[0], &buffers[0], 0), 0);
    EXPECT_EQ(frame->collective(frame.host, 1, nullptr, &buffers[0], &buffers[1], 0), 0);
    EXPECT_TRUE(std::equal(all.bytes.begin() + type.bytes(), all.bytes.end(), all.bytes.begin()));
    result = own.get({0}).real();
    return 0;
  };
  EXPECT_EQ(fromC(strew_call_launch(makeCall(makeContext(6).get(), library).get())),
            absl::OkStatus());
  return result.load();
}

TEST(SixRanks, RandomCollectivesOnOneAxis) { checkRandomCollectives(kSix, 300); }

TEST(SixRanks, RandomCollectivesOnTwoAxes) { checkRandomCollectives({{"x", "y"}, {2, 3}}, 600); }

TEST(SixRanks, TensorsLargerThanAPacket) {
  const Shape shape{301, 251};
  const Axes axes{kSix.axis(0)};
  const Sharding partial{{Placement::partial(axes[0], Combiner::Sum)}};
  const Sharding rows{{Placement::shard(axes[0], 0)}};
  const Sharding columns{{Placement::shard(axes[0], 1)}};
  checkCollectives(kSix,
                   {{allReduceOf(Combiner::Sum, shape), abi::kComplex128},
                    {Transfer::of(ReduceScatter, axes, partial, columns, shape), abi::kComplex128},
                    {Transfer::of(AllGather, axes, columns, {}, shape), abi::kComplex128},
                    {Transfer::of(AllToAll, axes, rows, columns, shape), abi::kF32}});
}

TEST(SixRanks, SixteenBitFloatsAreSummedInF32) {
  EXPECT_EQ(allReduced(abi::kF16, Combiner::Sum, {60000, 60000, -60000, -60000, 1, 0}), 1.0);
  EXPECT_EQ(allReduced(abi::kBF16, Combiner::Sum, {256, 1, 1, 1, 1, 0}), 260.0);
}

TEST(SixRanks, TermsAreCombinedInRankOrder) {
  EXPECT_EQ(allReduced(abi::kF32, Combiner::Sum, {1e8, 1, -1e8, 1, 1e-3, 0}), double{1.0F + 1e-3F});
}

TEST(SixRanks, ZerosAreOrderedBySign) {
  const std::array zeros{-0.0, 0.0, -0.0, -0.0, 0.0, -0.0};
  EXPECT_FALSE(std::signbit(allReduced(abi::kF32, Combiner::Max, zeros).real()));
  EXPECT_TRUE(std::signbit(allReduced(abi::kF32, Combiner::Min, zeros).real()));
}

TEST(SixRanks, TrueIsMinusOne) {
  const std::array<double, 6> twoAreTrue{1, 0, 0, 1, 0, 0};
  EXPECT_EQ(allReduced(abi::kI1, Combiner::Max, twoAreTrue), 0.0);
  EXPECT_EQ(allReduced(abi::kI1, Combiner::Min, twoAreTrue), -1.0);
  EXPECT_EQ(allReduced(abi::kI1, Combiner::Sum, twoAreTrue), 0.0);
}

TEST(Threads, RandomCollectivesOnThreeAxes) {
  checkRandomCollectives({{"x", "y", "z"}, {2, 2, 2}}, 400);
}

TEST(Threads, RandomCollectivesOnRanksThatSpin) { checkRandomCollectives({{"x"}, {2}}, 300); }

TEST(Threads, RandomCollectivesOnGroupsWithAbridgedPlans) {
  checkRandomCollectives({{"x"}, {12}}, 150);
  checkRandomCollectives({{"x", "y"}, {2, 9}}, 150);
}

TEST(Threads, AllToAllsOfEqualBlocks) {
  const Mesh mesh{{"x", "y", "z"}, {2, 3, 3}};
  auto sharding = [&](int x, int y, int z) {
    return Sharding{{Placement::shard(mesh.axis(0), x), Placement::shard(mesh.axis(1), y),
                     Placement::shard(mesh.axis(2), z)}};
  };
  const Axes axes{mesh.axis(1), mesh.axis(2)};
  std::vector<abi::Collective> collectives;
  for (const Shape &shape : {Shape{18, 36, 18}, Shape{18, 20, 18}})
    for (const Sharding &from : {sharding(0, 0, 0), sharding(2, 0, 0), sharding(2, 0, 2)})
      collectives.push_back(
          {Transfer::of(AllToAll, axes, from, sharding(from.placements[0].dim, 1, 1), shape),
           abi::kF32});
  checkCollectives(mesh, collectives);
}

TEST(Threads, RandomCollectivesOnMoreRanksThanCores) {
  checkRandomCollectives({{"x", "y"}, {8, 8}}, 25);
}

} // namespace
} // namespace strew::test
