// Counts and offsets above 2^31, on sparse files and memory. The suite SixRanks also runs under
// mpirun.

#include "runtime/collectives/BlockWalk.h"
#include "support/OutputFile.h"
#include "test/runtime/Harness.h"
#include "tools/formats/Npy.h"
#include "tools/run/InputFile.h"

#include <sys/mman.h>

#include <array>
#include <cstdio>
#include <optional>
#include <string>
#include <vector>

namespace strew::test {
namespace {

using testing::ElementsAre;

constexpr int64_t kFar = (int64_t{1} << 32) + 7;

TEST(LargeCounts, AFileIsWrittenAndReadPastFourGiB) {
  const std::string path = testing::TempDir() + "sparse.npy";
  const std::string header = run::npyHeader(abi::kI8, Shape{kFar + 3});
  OutputFile file;
  ASSERT_EQ(file.open(path), std::nullopt);
  ASSERT_EQ(file.write(0, header), std::nullopt);
  ASSERT_EQ(file.write(std::ssize(header) + kFar, "\1\2\3"), std::nullopt);
  ASSERT_EQ(OutputFile::commit(std::array{&file}), std::nullopt);

  const absl::StatusOr<run::StoredArray> array = run::readNpyHeader(path);
  ASSERT_EQ(array.status(), absl::OkStatus());
  EXPECT_THAT(array->shape, ElementsAre(kFar + 3));
  std::array<int32_t, 4> values{};
  EXPECT_EQ(run::inputFromFile(path, *array)
                ->read(kFar - 1, 4, abi::kI32, reinterpret_cast<std::byte *>(values.data())),
            absl::OkStatus());
  EXPECT_THAT(values, ElementsAre(0, 1, 2, 3));
  std::remove(path.c_str());
}

TEST(LargeCounts, APacketFarIntoABlockSpansTwoRows) {
  using enum runtime::BlockWalk::Operand::Side;
  runtime::BlockWalk walk(Block{{{{0, 0, 3}}, {{5, 0, kFar}}}});
  EXPECT_EQ(walk.size(), 3 * kFar);
  const Shape strides{2 * kFar, 1};
  const std::array<runtime::BlockWalk::Operand, 2> operands{{{From, strides.data()}, {Packed}}};
  std::vector<Shape> rows;
  walk.visit(operands, 2 * kFar - 4, 2 * kFar + 6,
             [&](const int64_t *at, const int64_t *, int64_t count) {
               rows.push_back({at[0], at[1], count});
             });
  EXPECT_THAT(rows, ElementsAre(Shape{3 * kFar + 1, 0, 4}, Shape{4 * kFar + 5, 4, 6}));
}

/// Ranks touch only a page or two of their pieces.
TEST(SixRanks, AnExchangeReachesTheEndsOfHugePieces) {
  FakeLibrary library({{"x"}, {6}});
  const SubAxis axis = library.descriptor.mesh.axis(0);
  const Sharding spread{{Placement::shard(axis, 0)}};
  Transfer transfer =
      Transfer::of(CollectiveKind::Exchange, {axis}, spread, spread, Shape{6 * kFar});
  // The source lies so far to the left that only the last element of its last piece shows.
  transfer.sources[0].origin = {1 - 6 * kFar};
  library.descriptor.collectives = {{transfer, abi::kI8}};
  library.run = [&](const Frame &frame) {
    auto *memory = static_cast<char *>(mmap(nullptr, 2 * kFar, PROT_READ | PROT_WRITE,
                                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    if (memory == MAP_FAILED)
      return frame->fail(frame.host, "no address space");
    memory[kFar - 1] = static_cast<char>(10 + frame.host->rank);
    const int64_t stride = 1;
    const abi::Buffer source{memory, &kFar, &stride};
    const abi::Buffer target{memory + kFar, &kFar, &stride};
    const abi::Status status = frame->collective(frame.host, 0, nullptr, &source, &target, 0);
    EXPECT_EQ(memory[kFar], frame.host->rank == 0 ? 15 : 0);
    munmap(memory, 2 * kFar);
    return status;
  };
  ASSERT_SUCCEEDS(strew_call_launch(makeCall(makeContext(6).get(), library).get()));
}

} // namespace
} // namespace strew::test
