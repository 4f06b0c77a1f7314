#include "layout/Regroup.h"

#include "layout/Mesh.h"
#include "layout/Ownership.h"
#include "layout/Sharding.h"
#include "test/layout/Model.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <vector>

namespace strew::test {
namespace {

std::vector<Mesh> meshes() {
  return {meshOf({2}), meshOf({3}), meshOf({4}), meshOf({6}), meshOf({2, 2}), meshOf({2, 3})};
}

std::vector<Shape> shapes() {
  return {{2, 6}, {6, 2}, {4, 4},    {5, 4},    {3, 8},    {1, 7},   {7, 1},
          {8, 3}, {6, 6}, {2, 3, 4}, {3, 2, 2}, {2, 1, 6}, {1, 5, 2}};
}

Shape flattened(const Shape &shape) {
  return {std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies{})};
}

std::vector<Indices> buffers(const Mesh &mesh, const Sharding &sharding, ShapeRef shape) {
  std::vector<Indices> all(mesh.rankCount());
  for (int64_t rank = 0; rank < mesh.rankCount(); ++rank)
    all[rank] = heldElements(sharding, shape, rank);
  return all;
}

/// Whatever cuts come out give each rank the same buffer.
void checkReshape(bool flattens) {
  int kept = 0;
  for (const Mesh &mesh : meshes()) {
    for (const Shape &shape : shapes()) {
      Shape from = flattens ? shape : flattened(shape);
      Shape to = flattens ? flattened(shape) : shape;
      for (const Sharding &sharding : canonicalShardings(mesh, from)) {
        std::optional<Cuts> cuts = flattens ? flattenCuts(sharding.placements, shape)
                                            : unflattenCuts(sharding.placements, shape);
        if (!cuts)
          continue;
        ++kept;
        ASSERT_FALSE(whyInvalid({*cuts}, to)) << describe(sharding, mesh, from);
        ASSERT_EQ(buffers(mesh, {*cuts}, to), buffers(mesh, sharding, from))
            << describe(sharding, mesh, from) << " to " << describe({*cuts}, mesh, to);
      }
    }
  }
  EXPECT_GT(kept, 400);
}

TEST(Regroup, FlatteningKeepsBuffers) { checkReshape(/*flattens=*/true); }

TEST(Regroup, UnflatteningKeepsBuffers) { checkReshape(/*flattens=*/false); }

TEST(Regroup, UnflatteningUndoesFlattening) {
  for (const Mesh &mesh : meshes()) {
    for (const Shape &shape : shapes()) {
      for (const Sharding &sharding : canonicalShardings(mesh, shape)) {
        std::optional<Cuts> flat = flattenCuts(sharding.placements, shape);
        if (!flat)
          continue;
        Sharding canonical = canonicalize({*flat}, flattened(shape));
        ASSERT_TRUE(unflattenCuts(canonical.placements, shape))
            << describe(sharding, mesh, shape) << " to "
            << describe(canonical, mesh, flattened(shape));
      }
    }
  }
}

/// What `rank` holds of `part`, counted from its start.
Indices within(const Sharding &sharding, int64_t size, Range part, int64_t rank) {
  Indices held;
  for (int64_t index : heldIndices(sharding, 0, size, rank))
    if (index >= part.start && index < part.end())
      held.push_back(index - part.start);
  return held;
}

TEST(Regroup, RestrictingKeepsWhatLiesInThePart) {
  constexpr int64_t kSize = 24;
  int kept = 0;
  for (const Mesh &mesh : meshes()) {
    for (const Sharding &sharding : canonicalShardings(mesh, Shape{kSize})) {
      for (Range part; part.start < kSize; ++part.start) {
        for (part.size = 0; part.end() <= kSize; ++part.size) {
          std::optional<Cuts> cuts = restrictCuts(sharding.placements, kSize, part);
          if (!cuts || cuts->empty())
            continue;
          ++kept;
          ASSERT_FALSE(whyInvalid({*cuts}, Shape{part.size}));
          for (int64_t rank = 0; rank < mesh.rankCount(); ++rank)
            ASSERT_EQ(heldIndices({*cuts}, 0, part.size, rank), within(sharding, kSize, part, rank))
                << describe(sharding, mesh, Shape{kSize}) << " at " << part.start;
        }
      }
    }
  }
  EXPECT_GT(kept, 200);
}

TEST(Regroup, RepeatingCutsEachPartAlike) {
  int kept = 0;
  for (const Mesh &mesh : meshes()) {
    for (const Shape &parts : {Shape{12, 12}, {24, 12, 12}, {12, 8}, {12, 0, 36}, {6, 5}}) {
      int64_t size = std::reduce(parts.begin(), parts.end());
      for (const Sharding &sharding : canonicalShardings(mesh, Shape{parts[0]})) {
        std::optional<Cuts> cuts = repeatCuts(sharding.placements, parts);
        if (!cuts)
          continue;
        ++kept;
        ASSERT_FALSE(whyInvalid({*cuts}, Shape{size}));
        Range part;
        for (int64_t next : parts) {
          part = {part.end(), next};
          for (int64_t rank = 0; rank < mesh.rankCount(); ++rank)
            ASSERT_EQ(within({*cuts}, size, part, rank), heldIndices(sharding, 0, next, rank))
                << describe({*cuts}, mesh, Shape{size});
        }
      }
    }
  }
  EXPECT_GT(kept, 100);
}

} // namespace
} // namespace strew::test
