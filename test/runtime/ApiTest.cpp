// The C API, on threads.

#include "test/runtime/Harness.h"

#include <array>
#include <cstddef>
#include <cstdio>
#include <fstream>

namespace strew::test {
namespace {

using testing::ElementsAre;

const Mesh kMesh{{"x", "y"}, {2, 2}};
const Mesh kPair{{"x"}, {2}};

Sharding rowsOn(const Mesh &mesh) { return {{Placement::shard(mesh.axis(0), 0)}}; }

Shape listOf(const int64_t *values, int64_t count) { return {values, values + count}; }

strew_error *adopt(const abi::Library &library) {
  strew_program *program = nullptr;
  strew_error *error = strew_program_adopt(&library, nullptr, nullptr, &program);
  strew_program_destroy(program);
  return error;
}

strew_error *tryCall(strew_context *context, FakeLibrary &library, const Shape &sizes = {}) {
  strew_call *call = nullptr;
  strew_error *error =
      strew_call_create(context, library.program(), 0, sizes.data(), std::ssize(sizes), &call);
  strew_call_destroy(call);
  return error;
}

TEST(Descriptor, SurvivesEncodingAndRefusesEveryPrefix) {
  abi::Tensor tensor = tensorOf(abi::kF16, {kDynamic, 1LL << 40}, rowsOn(kMesh));
  tensor.sharding.placements[0].groupSizes = {4, 2};
  tensor.name = "caf\xc3\xa9";
  const abi::Descriptor descriptor{
      .target = abi::Target::Cuda,
      .mesh = kMesh,
      .entries = {{"main", {tensor}, {tensor}}},
      .collectives = {{Transfer::of(CollectiveKind::AllGather, {kMesh.axis(0)}, tensor.sharding, {},
                                    tensor.shape),
                       abi::kBF16}},
      .products = {{.accumulates = true}},
      .assertions = {"bad id"},
      .memoryLimits = {1 << 20},
      .routines = {{"convolution", {{"x", abi::kF32, 4}}, {{"padding", {1, -1}}}}}};
  const std::string bytes = encode(descriptor);
  EXPECT_EQ(abi::decode(bytes, abi::kVersion), descriptor);
  EXPECT_FALSE(abi::decode(bytes + "x", abi::kVersion));
  for (size_t size = 0; size < bytes.size(); ++size)
    EXPECT_FALSE(abi::decode(bytes.substr(0, size), abi::kVersion)) << size;
}

TEST(Loading, ChecksTheLibrary) {
  FakeLibrary library(kMesh);
  abi::Library changed = library.symbol();
  changed.version = 99;
  EXPECT_TRUE(fails(adopt(changed), STREW_INVALID_ARGUMENT, "format version 99"));
  changed = library.symbol();
  --changed.descriptor.size;
  EXPECT_TRUE(fails(adopt(changed), STREW_INVALID_ARGUMENT, "damaged"));
  library.entry().arguments = {tensorOf({abi::ElementType::Kind::Float, 8}, {})};
  EXPECT_TRUE(fails(adopt(library.symbol()), STREW_INVALID_ARGUMENT, "f8 is not supported"));
}

TEST(Loading, NamesAFileThatIsNoLibrary) {
  const std::string path = testing::TempDir() + "model.so";
  std::remove(path.c_str());
  strew_program *program = nullptr;
  EXPECT_TRUE(fails(strew_program_load(path.c_str(), &program), STREW_NOT_FOUND, path));
  std::ofstream(path) << "func.func";
  EXPECT_TRUE(fails(strew_program_load(path.c_str(), &program), STREW_INVALID_ARGUMENT,
                    path + ": not a shared library"));
  std::string start(4096, '\0');
  std::ifstream("/proc/self/exe").read(start.data(), std::ssize(start));
  std::ofstream(path) << start;
  EXPECT_TRUE(
      fails(strew_program_load(path.c_str(), &program), STREW_INVALID_ARGUMENT, "truncated"));
}

TEST(Loading, ReleasesCodeWhenTheLastUserEnds) {
  FakeLibrary library(kPair);
  int releases = 0;
  strew_program *program = nullptr;
  ASSERT_SUCCEEDS(strew_program_adopt(
      &library.symbol(), [](void *count) { ++*static_cast<int *>(count); }, &releases, &program));
  strew_call *call = nullptr;
  ASSERT_SUCCEEDS(strew_call_create(makeContext(2).get(), program, 0, nullptr, 0, &call));
  strew_program_destroy(program);
  ASSERT_SUCCEEDS(strew_call_launch(call));
  EXPECT_EQ(releases, 0);
  strew_call_destroy(call);
  EXPECT_EQ(releases, 1);
}

TEST(Structs, MayBeOfAnotherVersion) {
  FakeLibrary library(kMesh);
  strew_program_info older{.struct_size = offsetof(strew_program_info, axis_count),
                           .axis_count = -7};
  ASSERT_SUCCEEDS(strew_program_describe(library.program(), &older));
  EXPECT_EQ(older.rank_count, 4);
  EXPECT_EQ(older.axis_count, -7);

  struct {
    strew_context_options options{.struct_size = sizeof options + sizeof(int64_t), .rank_count = 1};
    int64_t unknown = 1;
  } newer;
  strew_context *context = nullptr;
  EXPECT_TRUE(fails(strew_context_create(&newer.options, &context), STREW_INVALID_ARGUMENT,
                    "fields that this version of the runtime lacks"));
  newer.unknown = 0;
  ASSERT_SUCCEEDS(strew_context_create(&newer.options, &context));
  strew_context_destroy(context);
}

TEST(Contexts, RefuseWhatTheyCannotRun) {
  const strew_context_options options{.struct_size = sizeof options, .rank_count = 1'000'000};
  strew_context *context = nullptr;
  EXPECT_TRUE(fails(strew_context_create(&options, &context), STREW_INVALID_ARGUMENT, "4096"));
  EXPECT_TRUE(fails(strew_context_create(nullptr, &context), STREW_INVALID_ARGUMENT, "null"));
  FakeLibrary library(kMesh);
  EXPECT_TRUE(fails(tryCall(makeContext(2).get(), library), STREW_INVALID_ARGUMENT,
                    "needs 4 ranks, but there are 2"));
  int64_t entry = 0;
  EXPECT_TRUE(fails(strew_program_find_entry(library.program(), "decode", &entry), STREW_NOT_FOUND,
                    "no entry 'decode'; it has: main"));
}

TEST(Contexts, ServeSeveralPrograms) {
  FakeLibrary prefill(kMesh);
  FakeLibrary decode({{"z"}, {4}});
  prefill.run = [](const Frame &frame) { return frame->countFlops(frame.host, 100); };
  decode.run = [](const Frame &frame) { return frame->countFlops(frame.host, frame.host->rank); };
  const ContextHandle context = makeContext(4);
  const CallHandle first = makeCall(context.get(), prefill);
  const CallHandle second = makeCall(context.get(), decode);
  ASSERT_SUCCEEDS(strew_call_launch(first.get()));
  ASSERT_SUCCEEDS(strew_call_launch(second.get()));
  for (const auto &[call, flops] : {std::pair(first.get(), 100), std::pair(second.get(), 3)}) {
    strew_statistics statistics{sizeof statistics};
    ASSERT_SUCCEEDS(strew_call_statistics(call, &statistics));
    EXPECT_EQ(statistics.matmul_flops, flops);
  }
}

TEST(Calls, DescribePiecesAtTheirSizes) {
  FakeLibrary library(kMesh);
  abi::Tensor tensor = tensorOf(abi::kF16, {8, kDynamic}, rowsOn(kMesh));
  tensor.localType = abi::kF32;
  tensor.strideOrder = {0, 1};
  tensor.sharding.placements[0].groups = 2;
  tensor.sharding.add(Placement::partial(kMesh.axis(1), Combiner::Sum));
  library.entry() = {"main", {tensor}, {tensorOf(abi::kI64, {kDynamic}, rowsOn(kMesh))}};
  library.resultSizes = [](abi::Host *host, const int64_t *sizes, int64_t *answer) {
    *answer = *sizes * 3;
    return *sizes > 100 ? host->services->fail(host, "too long") : 0;
  };
  const ContextHandle context = makeContext(4);
  const CallHandle call = makeCall(context.get(), library, {3});

  strew_piece_info piece{sizeof piece};
  ASSERT_SUCCEEDS(strew_call_describe_piece(call.get(), 3, STREW_ARGUMENT, 0, &piece));
  EXPECT_THAT(listOf(piece.shape, 2), ElementsAre(4, 3));
  EXPECT_THAT(listOf(piece.strides, 2), ElementsAre(1, 4));
  EXPECT_THAT(listOf(piece.range_counts, 2), ElementsAre(2, 1));
  EXPECT_EQ(piece.ranges[0][0].start, 2);
  EXPECT_EQ(piece.ranges[0][1].start, 6);
  EXPECT_EQ(piece.bytes, 48U);
  EXPECT_EQ(piece.partial_index, 1);
  EXPECT_EQ(piece.replica_index, 0);
  ASSERT_SUCCEEDS(strew_call_describe_piece(call.get(), 3, STREW_RESULT, 0, &piece));
  EXPECT_EQ(*piece.global_shape, 9);
  EXPECT_EQ(*piece.shape, 4);
  EXPECT_EQ(piece.replica_index, 1);

  for (const auto &[sizes, message] :
       std::vector<std::pair<Shape, std::string>>{{{}, "takes 1 dynamic sizes, not 0"},
                                                  {{-1}, "argument 0: the size -1 is negative"},
                                                  {{1LL << 60}, "too large"},
                                                  {{200}, "too long"}})
    EXPECT_TRUE(fails(tryCall(context.get(), library, sizes), STREW_INVALID_ARGUMENT, message));
}

TEST(Calls, CheckTheirBuffersAndCountThem) {
  FakeLibrary library({});
  const abi::Tensor vector = tensorOf(abi::kF32, {4});
  library.entry() = {"main", {vector, vector, tensorOf(abi::kF32, {0})}, {vector, vector}};
  library.entry().results[1].alias = 1;
  library.workspaceBytesPerWorker = 256;
  alignas(STREW_WORKSPACE_ALIGNMENT) std::array<float, 128> memory{};
  library.run = [&](const Frame &frame) {
    EXPECT_EQ(frame.results[1].data, &memory[68]);
    void *extra = nullptr;
    return frame->allocate(frame.host, 1000, &extra) | frame->free(frame.host, extra) |
           frame->allocate(frame.host, 10, &extra) | frame->countFlops(frame.host, 21);
  };
  const CallHandle handle = makeCall(makeContext(1).get(), library);
  strew_call *call = handle.get();
  auto refuses = [](strew_error *error, const std::string &message) {
    return fails(error, STREW_INVALID_ARGUMENT, message);
  };

  EXPECT_TRUE(refuses(strew_call_launch(call), "argument 0 of rank 0 has no buffer"));
  EXPECT_TRUE(refuses(strew_call_set_buffer(call, 1, STREW_ARGUMENT, 0, &memory), "rank 1 is not"));
  EXPECT_TRUE(refuses(strew_call_set_buffer(call, 0, STREW_RESULT, 2, &memory), "no result 2"));
  EXPECT_TRUE(refuses(strew_call_set_buffer(call, 0, STREW_RESULT, 1, &memory), "of argument 1"));
  EXPECT_TRUE(refuses(
      strew_call_set_buffer(call, 0, STREW_ARGUMENT, 0, reinterpret_cast<char *>(&memory) + 1),
      "aligned to 4"));
  EXPECT_TRUE(refuses(strew_call_set_workspace(call, 0, &memory, 255), "needs 256 bytes"));
  ASSERT_SUCCEEDS(strew_call_set_workspace(call, 0, &memory, 256));
  ASSERT_SUCCEEDS(strew_call_set_buffer(call, 0, STREW_ARGUMENT, 0, &memory[64]));
  ASSERT_SUCCEEDS(strew_call_set_buffer(call, 0, STREW_ARGUMENT, 1, &memory[67]));
  ASSERT_SUCCEEDS(strew_call_set_buffer(call, 0, STREW_RESULT, 0, &memory[72]));
  EXPECT_TRUE(refuses(strew_call_launch(call), "argument 0 of rank 0 overlaps argument 1"));
  ASSERT_SUCCEEDS(strew_call_set_buffer(call, 0, STREW_ARGUMENT, 1, &memory[68]));

  strew_statistics statistics{sizeof statistics};
  EXPECT_TRUE(refuses(strew_call_statistics(call, &statistics), "not been launched"));
  ASSERT_SUCCEEDS(strew_call_launch(call));
  ASSERT_SUCCEEDS(strew_call_launch(call));
  ASSERT_SUCCEEDS(strew_call_statistics(call, &statistics));
  EXPECT_EQ(statistics.matmul_flops, 21);
  EXPECT_EQ(statistics.allocated_bytes, 3 * 16 + 256 + 1000);
}

TEST(Calls, KeepTheMemoryLimitAtTheirSizes) {
  FakeLibrary library(kPair);
  library.entry().arguments = {tensorOf(abi::kI8, {kDynamic}, rowsOn(kPair))};
  library.workspaceBytesPerWorker = 256;
  library.descriptor.memoryLimits = {1000};
  const ContextHandle context = makeContext(2, /*threads=*/3);
  for (const auto &[size, threads] : {std::pair(464, 3U), {465, 2}, {1488, 1}}) {
    size_t bytes = 0;
    ASSERT_SUCCEEDS(
        strew_call_workspace_size(makeCall(context.get(), library, {size}).get(), 0, &bytes));
    EXPECT_EQ(bytes, 256 * threads);
  }
  EXPECT_TRUE(fails(tryCall(context.get(), library, {1489}), STREW_OUT_OF_MEMORY,
                    "rank 0: at the sizes [1489], the call needs 1001 bytes, more than the memory "
                    "limit of 1000: 745 for arguments"));
}

TEST(Calls, CountWhatTheyAllocateTowardsTheLimit) {
  FakeLibrary library({});
  library.descriptor.memoryLimits = {1000};
  int64_t last = 400;
  library.run = [&](const Frame &frame) {
    void *memory = nullptr;
    EXPECT_EQ(frame->allocate(frame.host, 1000, &memory), 0);
    EXPECT_EQ(frame->free(frame.host, memory), 0);
    EXPECT_EQ(frame->allocate(frame.host, 600, &memory), 0);
    return frame->allocate(frame.host, last, &memory);
  };
  const CallHandle call = makeCall(makeContext(1).get(), library);
  ASSERT_SUCCEEDS(strew_call_launch(call.get()));
  for (const int64_t tooMuch : {int64_t{401}, INT64_MAX}) {
    last = tooMuch;
    EXPECT_TRUE(fails(strew_call_launch(call.get()), STREW_OUT_OF_MEMORY, "memory limit of 1000"));
  }
}

TEST(Calls, PlanACollectiveForEachSize) {
  FakeLibrary library(kPair);
  library.descriptor.collectives = {
      {Transfer::of(CollectiveKind::AllGather, {kPair.axis(0)}, rowsOn(kPair), {}, Shape{kDynamic}),
       abi::kI8}};
  library.run = [](const Frame &frame) {
    for (int64_t size = 0; size < 100; ++size) {
      const int64_t first = frame.host->rank * ((size + 1) / 2);
      Array own(abi::kI8, {(size + 1 - frame.host->rank) / 2});
      Array all(abi::kI8, {size});
      forEachIndex(own.shape, [&](const Shape &at) { own.set(at, first + at[0]); });
      const std::array buffers{own.buffer(), all.buffer()};
      EXPECT_EQ(frame->collective(frame.host, 0, &size, &buffers[0], &buffers[1], 0), 0);
      forEachIndex(all.shape, [&](const Shape &at) { EXPECT_EQ(all.get(at).real(), at[0]); });
    }
    const int64_t size = 4;
    const abi::Buffer tooLong{nullptr, &size, &size};
    return frame->collective(frame.host, 0, &size, &tooLong, &tooLong, 0);
  };
  EXPECT_TRUE(fails(strew_call_launch(makeCall(makeContext(2).get(), library).get()),
                    STREW_INVALID_ARGUMENT, "shape [4] where its sizes imply [2]"));
}

TEST(Calls, GiveEachRankItsPartOfAConstant) {
  FakeLibrary library(kPair);
  alignas(64) const std::array<int32_t, 6> whole{0, 1, 2, 3, 4, 5};
  library.blobs = {{whole.data(), sizeof whole}};
  library.descriptor.constants = {
      {tensorOf(abi::kI32, {2, 3}, {{Placement::shard(kPair.axis(0), 1)}})},
      {tensorOf(abi::kI32, {2, 3})}};
  library.run = [&](const Frame &frame) {
    const void *data = nullptr;
    frame->constant(frame.host, 0, &data);
    const std::vector<int32_t> wanted =
        frame.host->rank == 0 ? std::vector{0, 1, 3, 4} : std::vector{2, 5};
    EXPECT_TRUE(std::equal(wanted.begin(), wanted.end(), static_cast<const int32_t *>(data)));
    frame->constant(frame.host, 1, &data);
    EXPECT_EQ(data, whole.data());
    return 0;
  };
  ASSERT_SUCCEEDS(strew_call_launch(makeCall(makeContext(2).get(), library).get()));
}

TEST(Calls, ReachExternalKernels) {
  FakeLibrary library(kPair);
  library.descriptor.externals = {{"rope", {}, {tensorOf(abi::kF32, {kDynamic}, rowsOn(kPair))}}};
  library.run = [](const Frame &frame) {
    const int64_t size = 5;
    Array own(abi::kF32, {3 - frame.host->rank});
    const abi::Buffer buffer = own.buffer();
    return frame->external(frame.host, 0, &size, &buffer, 0);
  };
  const ContextHandle context = makeContext(2);
  EXPECT_TRUE(fails(tryCall(context.get(), library), STREW_NOT_FOUND, "'rope' is not bound"));
  int32_t statusOfRankOne = 0;
  const strew_kernel rope = [](const strew_kernel_call *call) {
    EXPECT_EQ(*call->results[0]->global_shape, 5);
    EXPECT_EQ(*call->results[0]->offsets, 3 * call->rank);
    return call->rank == 1 ? *static_cast<int32_t *>(call->user_data) : 0;
  };
  EXPECT_TRUE(fails(strew_program_bind_kernel(library.program(), "norm", rope, nullptr),
                    STREW_NOT_FOUND, "'norm'"));
  ASSERT_SUCCEEDS(strew_program_bind_kernel(library.program(), "rope", rope, &statusOfRankOne));
  const CallHandle call = makeCall(context.get(), library);
  ASSERT_SUCCEEDS(strew_call_launch(call.get()));
  statusOfRankOne = 7;
  EXPECT_TRUE(fails(strew_call_launch(call.get()), STREW_PROGRAM_FAILED,
                    "rank 1: the external kernel 'rope' returned 7"));
}

TEST(Calls, SplitParallelLoops) {
  FakeLibrary library(kPair);
  int64_t count = 0;
  library.run = [&](const Frame &frame) {
    std::vector<int> visits(count);
    const abi::Task task = [](abi::Host *host, void *closure, int64_t begin, int64_t end) {
      EXPECT_LT(host->worker, 3);
      for (int64_t index = begin; index < end; ++index)
        ++static_cast<int *>(closure)[index];
      return end == 50 && host->rank == 1 ? host->services->fail(host, "too many") : 0;
    };
    const abi::Status status = frame->parallelFor(frame.host, count, task, visits.data());
    if (status == 0) {
      EXPECT_THAT(visits, testing::Each(1));
    }
    return status;
  };
  const CallHandle call = makeCall(makeContext(2, 3).get(), library);
  for (count = 0; count < 8; ++count)
    ASSERT_SUCCEEDS(strew_call_launch(call.get()));
  count = 50;
  EXPECT_TRUE(fails(strew_call_launch(call.get()), STREW_PROGRAM_FAILED, "rank 1: too many"));
}

} // namespace
} // namespace strew::test
