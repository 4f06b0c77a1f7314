// A host that owns MPI lends strew its communicators. It runs under mpirun.

#include "test/runtime/Harness.h"

#include <mpi.h>

#include <array>

namespace strew::test {
namespace {

class Host : public testing::Environment {
  void SetUp() override { MPI_Init(nullptr, nullptr); }
  void TearDown() override { MPI_Finalize(); }
};

[[maybe_unused]] const auto *const kHost = testing::AddGlobalTestEnvironment(new Host);

strew_error *borrow(MPI_Comm communicator, int64_t ranks, ContextHandle &context) {
  const strew_context_options options{.struct_size = sizeof options,
                                      .launch = STREW_MPI_COMMUNICATOR,
                                      .rank_count = ranks,
                                      .communicator = static_cast<const void *>(&communicator),
                                      .timeout_seconds = 60};
  strew_context *made = nullptr;
  strew_error *error = strew_context_create(&options, &made);
  context.reset(made);
  return error;
}

/// The even and the odd processes each form a mesh, in falling order, and gather their numbers.
class SixRanks : public testing::Test {
protected:
  SixRanks() {
    MPI_Comm_rank(MPI_COMM_WORLD, &process);
    MPI_Comm_split(MPI_COMM_WORLD, process % 2, -process, &half);
    const SubAxis axis = library.descriptor.mesh.axis(0);
    library.descriptor.collectives = {{Transfer::of(CollectiveKind::AllGather, {axis},
                                                    {{Placement::shard(axis, 0)}}, {}, Shape{3}),
                                       abi::kI32}};
    library.run = [this](const Frame &frame) {
      if (process == culprit)
        return frame->fail(frame.host, "bad id");
      const int64_t one = 1, three = 3;
      const abi::Buffer source{&process, &one, &one};
      const abi::Buffer target{gathered.data(), &three, &one};
      return frame->collective(frame.host, 0, nullptr, &source, &target, 0);
    };
  }

  ~SixRanks() override {
    if (half != MPI_COMM_NULL)
      MPI_Comm_free(&half);
  }

  void expectToGather() {
    gathered = {};
    ASSERT_SUCCEEDS(strew_call_launch(makeCall(context.get(), library).get()));
    EXPECT_THAT(gathered, testing::ElementsAre(4 + process % 2, 2 + process % 2, process % 2));
  }

  int process = 0;
  int culprit = -1;
  MPI_Comm half = MPI_COMM_NULL;
  std::array<int32_t, 3> gathered{};
  FakeLibrary library{{{"x"}, {3}}};
  ContextHandle context{nullptr, strew_context_destroy};
};

TEST_F(SixRanks, RanksAreThoseOfTheCommunicatorWhichTheHostMayFree) {
  ASSERT_SUCCEEDS(borrow(half, 3, context));
  MPI_Comm_free(&half);
  strew_context_info info{sizeof info};
  ASSERT_SUCCEEDS(strew_context_describe(context.get(), &info));
  EXPECT_EQ(info.first_local_rank, 2 - process / 2);
  EXPECT_EQ(info.local_rank_count, 1);
  expectToGather();
}

TEST_F(SixRanks, AFailureLeavesTheHostsMessagesAndTheOtherMeshAlone) {
  int received = -1;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Irecv(&received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, half, &request);
  ASSERT_SUCCEEDS(borrow(half, 3, context));
  culprit = 0;
  if (process % 2 == 0)
    EXPECT_TRUE(fails(strew_call_launch(makeCall(context.get(), library).get()),
                      STREW_PROGRAM_FAILED, "rank 2: bad id"));
  culprit = -1;
  expectToGather();
  context.reset();

  MPI_Send(&process, 1, MPI_INT, 2 - process / 2, 0, half);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  EXPECT_EQ(received, process);
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  MPI_Comm_get_errhandler(half, &handler);
  EXPECT_EQ(handler, MPI_ERRORS_ARE_FATAL);
}

TEST_F(SixRanks, UnsuitableCommunicatorsAreErrors) {
  EXPECT_TRUE(fails(borrow(MPI_COMM_NULL, 3, context), STREW_INVALID_ARGUMENT, "MPI_COMM_NULL"));
  EXPECT_TRUE(fails(borrow(half, 6, context), STREW_INVALID_ARGUMENT, "there are 3 processes"));
  MPI_Comm between = MPI_COMM_NULL;
  MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 5 - process % 2, 0, &between);
  EXPECT_TRUE(fails(borrow(between, 3, context), STREW_INVALID_ARGUMENT, "intercommunicator"));
  MPI_Comm_free(&between);
}

} // namespace
} // namespace strew::test
