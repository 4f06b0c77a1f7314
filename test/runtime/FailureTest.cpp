// A failing rank ends the others, and the call works again afterwards. The suite SixRanks also runs
// under mpirun.

#include "test/runtime/Harness.h"

#include <thread>

namespace strew::test {
namespace {

/// All-reduces over each axis of a 2 x 3 mesh in turn, after a hook.
class SixRanks : public testing::Test {
protected:
  static constexpr int64_t kSteps = 4;
  /// Too large for MPI to send eagerly.
  static constexpr int64_t kSize = 50'000;

  SixRanks() {
    for (int index : {0, 1}) {
      const SubAxis axis = library.descriptor.mesh.axis(index);
      library.descriptor.collectives.push_back(
          {Transfer::of(CollectiveKind::AllReduce, {axis},
                        {{Placement::partial(axis, Combiner::Sum)}}, {}, Shape{kSize}),
           abi::kI32});
    }
    library.run = [this](const Frame &frame) {
      std::vector<int32_t> values(kSize, 1);
      const int64_t stride = 1;
      const abi::Buffer buffer{values.data(), &kSize, &stride};
      for (int64_t step = 0; step < kSteps; ++step) {
        if (const abi::Status status = beforeStep(frame, step))
          return status;
        if (const auto status =
                frame->collective(frame.host, step % 2, nullptr, &buffer, &buffer, 0))
          return status;
      }
      EXPECT_THAT(values, testing::Each(36));
      return beforeStep(frame, kSteps);
    };
  }

  void start(double timeout = 60) {
    context = makeContext(6, 1, timeout);
    call = makeCall(context.get(), library);
  }

  void expectToRunAgain() {
    beforeStep = [](const Frame &, int64_t) { return 0; };
    EXPECT_EQ(fromC(strew_call_launch(call.get())), absl::OkStatus());
  }

  FakeLibrary library{{{"x", "y"}, {2, 3}}};
  std::function<abi::Status(const Frame &, int64_t)> beforeStep;
  ContextHandle context{nullptr, nullptr};
  CallHandle call{nullptr, nullptr};
};

TEST_F(SixRanks, AnAssertionNamesItsRank) {
  start();
  for (int64_t culprit = 0; culprit < 6; ++culprit) {
    for (int64_t when = 0; when <= kSteps; ++when) {
      beforeStep = [&](const Frame &frame, int64_t step) {
        return frame.host->rank == culprit && step == when ? frame->fail(frame.host, "bad id") : 0;
      };
      EXPECT_TRUE(fails(strew_call_launch(call.get()), STREW_PROGRAM_FAILED,
                        "rank " + std::to_string(culprit) + ": bad id"));
      expectToRunAgain();
    }
  }
}

TEST_F(SixRanks, SeveralFailAtOnce) {
  start();
  beforeStep = [](const Frame &frame, int64_t step) {
    return frame.host->rank % 2 == 1 && step == 1 ? frame->fail(frame.host, "bad id") : 0;
  };
  EXPECT_TRUE(fails(strew_call_launch(call.get()), STREW_PROGRAM_FAILED, ": bad id"));
  expectToRunAgain();
}

TEST_F(SixRanks, RunningOutOfMemoryNamesTheRank) {
  start();
  beforeStep = [](const Frame &frame, int64_t step) {
    void *memory = nullptr;
    return frame->allocate(frame.host, frame.host->rank == 4 && step == 2 ? int64_t{1} << 60 : 64,
                           &memory);
  };
  EXPECT_TRUE(fails(strew_call_launch(call.get()), STREW_OUT_OF_MEMORY, "rank 4: out of memory"));
  expectToRunAgain();
}

TEST_F(SixRanks, CancellingEndsTheCall) {
  start();
  beforeStep = [&](const Frame &frame, int64_t step) {
    if (frame.host->rank == 2 && step == 1)
      std::thread(strew_context_cancel, context.get()).join();
    return 0;
  };
  EXPECT_TRUE(fails(strew_call_launch(call.get()), STREW_CANCELLED, "cancelled"));
  expectToRunAgain();
}

using Deadline = SixRanks;

TEST_F(Deadline, NamesTheRankThatNeverArrives) {
  start(/*timeout=*/1);
  beforeStep = [](const Frame &frame, int64_t step) {
    if (frame.host->rank == 4 && step == 1)
      std::this_thread::sleep_for(std::chrono::seconds(3));
    return 0;
  };
  EXPECT_TRUE(fails(strew_call_launch(call.get()), STREW_DEADLINE_EXCEEDED, "rank 4 did not"));
  expectToRunAgain();
}

} // namespace
} // namespace strew::test
