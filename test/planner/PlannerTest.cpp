// Follows the route between every pair of shardings. STREW_LONG_TESTS=1 adds larger meshes.

#include "transforms/plan/Planner.h"

#include "layout/Ownership.h"
#include "test/layout/Model.h"
#include "test/layout/Simulation.h"
#include "transforms/plan/CostModel.h"

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/MLIRContext.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <ostream>
#include <random>
#include <vector>

namespace mlir::strew {
namespace {

using ::strew::Shape;
using namespace ::strew::test;

struct Case {
  Shape mesh;
  Shape shape;
};

std::ostream &operator<<(std::ostream &stream, const Case &tested) {
  return stream << describe({}, meshOf(tested.mesh), tested.shape);
}

/// A tensor under one sharding.
struct Spread {
  Sharding sharding;
  /// For each rank, the positions of its elements in the whole tensor.
  std::vector<Indices> positions;
};

class Planner : public testing::TestWithParam<Case> {
protected:
  Spread spreadOf(const Sharding &sharding) const {
    Spread spread{sharding};
    for (int64_t rank = 0; rank < mesh.rankCount(); ++rank)
      spread.positions.push_back(heldElements(sharding, shape, rank));
    return spread;
  }

  /// Every piece of a partial tensor has elements of its own.
  static Buffers draw(const Spread &spread) {
    Buffers buffers = spread.positions;
    for (auto [rank, buffer] : llvm::enumerate(buffers)) {
      int64_t piece = 0;
      for (const SubAxis &axis : spread.sharding.partialAxes())
        piece = piece * axis.size + axis.coordinate(static_cast<int64_t>(rank));
      for (int64_t &element : buffer)
        element = static_cast<int64_t>(std::mt19937_64(element * 64 + piece)() >> 16);
    }
    return buffers;
  }

  /// Combines the pieces of a partial tensor, on all ranks.
  static Buffers combined(const Sharding &sharding, const Buffers &buffers) {
    Buffers whole = buffers;
    for (auto [rank, buffer] : llvm::enumerate(whole))
      for (int64_t peer : groupOf(sharding.partialAxes(), static_cast<int64_t>(rank)))
        if (static_cast<size_t>(peer) != rank)
          for (auto [element, term] : llvm::zip(buffer, buffers[peer]))
            element = combine(sharding.combiner().value_or(Combiner::Sum), element, term);
    return whole;
  }

  /// The step that `Route::endsByMasking` describes. Zero is the identity of both combiners here.
  static Buffers mask(const Route &route, const Spread &from, const Spread &to,
                      const Buffers &buffers) {
    Buffers masked = to.positions;
    for (auto [rank, buffer, held] : llvm::enumerate(masked, from.positions)) {
      bool keeps = true;
      for (const SubAxis &axis : route.replicatedAxes)
        keeps &= axis.coordinate(static_cast<int64_t>(rank)) == 0;
      for (int64_t &element : buffer) {
        auto found = std::ranges::lower_bound(held, element);
        element = keeps && found != held.end() && *found == element
                      ? buffers[rank][found - held.begin()]
                      : 0;
      }
    }
    return masked;
  }

  Buffers follow(const Spread &from, const Spread &to, Buffers buffers) const {
    Route route = planRoute(model, type, from.sharding, to.sharding);
    EXPECT_TRUE(std::isfinite(route.seconds));
    double most = std::max(localElements(from.sharding, shape), localElements(to.sharding, shape));
    Sharding at = from.sharding;
    for (const Transfer &transfer : route.transfers) {
      EXPECT_EQ(transfer.from, at);
      at = transfer.to;
      EXPECT_LE(localElements(at, shape), most);
      Outcome outcome = simulate(transfer, {std::move(buffers)});
      buffers = std::move(outcome.buffers);
      if (transfer.kind == CollectiveKind::Exchange) {
        EXPECT_EQ(countedElements(transfer), outcome.busiest);
        EXPECT_GE(model.transferSeconds(transfer, type.getElementType()), outcome.busiest);
      }
    }
    return route.endsByMasking ? mask(route, spreadOf(at), to, buffers) : buffers;
  }

  Mesh mesh = meshOf(GetParam().mesh);
  Shape shape = GetParam().shape;
  MLIRContext context{MLIRContext::Threading::DISABLED};
  RankedTensorType type = RankedTensorType::get(shape, IntegerType::get(&context, 8));
  /// An element takes a second on the wire, and nothing else takes time.
  CostModel model{mesh, {1e30, 1e30, {1, 0}}};
};

TEST_P(Planner, MovesExactlyTheRightElements) {
  auto spreads =
      llvm::map_to_vector(canonicalShardings(mesh, shape, {Combiner::Sum, Combiner::Max}),
                          [&](const Sharding &sharding) { return spreadOf(sharding); });
  for (const Spread &from : spreads) {
    Buffers given = draw(from);
    Indices whole(type.getNumElements());
    for (auto [positions, buffer] : llvm::zip(from.positions, combined(from.sharding, given)))
      for (auto [position, element] : llvm::zip(positions, buffer))
        whole[position] = element;
    for (const Spread &to : spreads) {
      Buffers expected = to.positions;
      for (Indices &buffer : expected)
        for (int64_t &element : buffer)
          element = whole[element];
      EXPECT_TRUE(combined(to.sharding, follow(from, to, given)) == expected);
      ASSERT_FALSE(HasFailure()) << describe(from.sharding, mesh, shape) << " to ["
                                 << toString(to.sharding, mesh) << "]";
    }
  }
}

std::vector<Case> cases() {
  std::vector<Case> all{{{5}, {3, 10}},    {{4}, {8, 5}},     {{6}, {36}},
                        {{6}, {6, 7}},     {{8}, {16}},       {{2, 2}, {}},
                        {{2, 2}, {8, 3}},  {{2, 2}, {1, 12}}, {{3, 2}, {12, 5}},
                        {{2, 2, 2}, {24}}, {{2, 4}, {5}},     {{2, 1}, {2, 3, 4}}};
  if (std::getenv("STREW_LONG_TESTS"))
    all.insert(all.end(), {{{12}, {24, 2}},
                           {{6}, {12, 12}},
                           {{4, 4}, {32}},
                           {{2, 4}, {8, 6}},
                           {{6, 2}, {24}},
                           {{2, 2, 2}, {8, 5}}});
  return all;
}

INSTANTIATE_TEST_SUITE_P(Small, Planner, testing::ValuesIn(cases()));

} // namespace
} // namespace mlir::strew
