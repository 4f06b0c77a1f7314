// Calls that loop: what they remember, how they are cancelled, and what a fork does to them. The
// suite SixRanks also runs under mpirun.

#include "runtime/backend/CollectiveLog.h"
#include "test/runtime/Harness.h"

#include <malloc.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <span>
#include <thread>

namespace strew::test {
namespace {

using runtime::CollectiveLog;

int64_t heapBytes() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
}

TEST(CollectiveLog, GivesBackNestedLoopsAndNoise) {
  Random random(1);
  CollectiveLog log;
  for (int round = 0; round < 40; ++round) {
    std::vector<CollectiveLog::Entry> made, body, got;
    while (made.size() < 20'000) {
      if (draw(random, 0, 3) == 0 || body.size() > 3000)
        body.clear();
      for (int64_t more = draw(random, 1, 5); more > 0; --more)
        body.push_back({draw(random, 0, 1), draw(random, 0, 1)});
      const size_t start = made.size();
      for (int64_t step = 0, steps = draw(random, 0, 3000); step < steps; ++step)
        made.push_back(body[step % body.size()]);
      if (draw(random, 0, 1) == 0)
        body.assign(made.begin() + static_cast<int64_t>(start), made.end());
    }
    log.clear();
    for (const CollectiveLog::Entry entry : made)
      log.add(entry);
    log.forEach([&](CollectiveLog::Entry entry) { got.push_back(entry); });
    EXPECT_EQ(log.size(), std::ssize(made));
    EXPECT_TRUE(got == made) << round;
  }
}

TEST(CollectiveLog, KeepsALoopOnce) {
  for (const int64_t inner : {1, 2, 7, 600, 5000}) {
    const int64_t before = heapBytes();
    CollectiveLog log;
    for (int64_t step = 0; step < 1'000'000; ++step)
      log.add({step % (inner + 1) == inner ? 1 : 0, step < 100 ? step : 64});
    EXPECT_LT(heapBytes() - before, 1 << 18) << inner;
  }
}

/// A loop that all-reduces `sizeAt(step)` ones in each step.
class SixRanks : public testing::Test {
protected:
  SixRanks() {
    const SubAxis axis = library.descriptor.mesh.axis(0);
    library.descriptor.collectives = {
        {Transfer::of(CollectiveKind::AllReduce, {axis},
                      {{Placement::partial(axis, Combiner::Sum)}}, {}, Shape{kDynamic}),
         abi::kI32}};
    library.run = [this](const Frame &frame) {
      for (int64_t step = 0; step < steps; ++step) {
        beforeStep(frame, step);
        if (const abi::Status status = frame->beginIteration(frame.host))
          return status;
        const int64_t size = sizeAt(step), stride = 1;
        std::vector<int32_t> values(size, 1);
        const abi::Buffer buffer{values.data(), &size, &stride};
        if (const auto status =
                meets ? frame->collective(frame.host, 0, &size, &buffer, &buffer, 0) : 0)
          return status;
      }
      return 0;
    };
    call = makeCall(context.get(), library);
  }

  static int64_t sizeAt(int64_t step) { return 1 + step % 3; }

  std::span<const strew_collective_info *const> collectivesOfALaunch() {
    strew_statistics statistics{sizeof statistics};
    EXPECT_EQ(fromC(strew_call_launch(call.get())), absl::OkStatus());
    EXPECT_EQ(fromC(strew_call_statistics(call.get(), &statistics)), absl::OkStatus());
    return {statistics.collectives, static_cast<size_t>(statistics.collective_count)};
  }

  int64_t steps = 5;
  bool meets = true;
  std::function<void(const Frame &, int64_t)> beforeStep = [](const Frame &, int64_t) {};
  FakeLibrary library{{{"x"}, {6}}};
  ContextHandle context = makeContext(6);
  CallHandle call{nullptr, nullptr};
};

TEST_F(SixRanks, StatisticsListEveryStepUnlessTheyTally) {
  steps = 1100;
  const auto listed = collectivesOfALaunch();
  ASSERT_EQ(std::ssize(listed), steps);
  for (int64_t step = 0; step < steps; ++step)
    ASSERT_EQ(std::pair(listed[step]->bytes, listed[step]->count), std::pair(4 * sizeAt(step), 1L));

  steps = 5;
  ASSERT_SUCCEEDS(strew_call_tally_collectives(call.get()));
  const auto tallied = collectivesOfALaunch();
  ASSERT_EQ(tallied.size(), 1U);
  EXPECT_EQ(tallied[0]->count, 5);
  EXPECT_EQ(tallied[0]->bytes, 12);
}

TEST_F(SixRanks, ACancelledCallEndsAndOthersStillRun) {
  for (const bool doesMeet : {true, false}) {
    meets = doesMeet;
    steps = INT64_MAX;
    // Processes that never meet hear nothing of each other, so each must cancel for itself.
    beforeStep = [&](const Frame &frame, int64_t step) {
      if (step == 3 && (frame.host->rank == 2 || (isUnderMpi() && !meets)))
        std::thread(strew_call_cancel, call.get()).join();
    };
    EXPECT_TRUE(fails(strew_call_launch(call.get()), STREW_CANCELLED, "cancelled"));
    const CallHandle cancelled = std::exchange(call, makeCall(context.get(), library));
    steps = 5;
    beforeStep = [&](const Frame &, int64_t) { strew_call_cancel(cancelled.get()); };
    ASSERT_SUCCEEDS(strew_call_launch(call.get()));
  }
}

TEST_F(SixRanks, CancellingBeforeTheLaunchIsNotLost) {
  steps = INT64_MAX;
  strew_call_cancel(call.get());
  EXPECT_TRUE(fails(strew_call_launch(call.get()), STREW_CANCELLED, "cancelled"));
}

// The sanitizers support no new threads in a fork of a process that has threads.
#if !__has_feature(thread_sanitizer) && !__has_feature(address_sanitizer)

/// Whether `check` holds in a forked process, which then exits as a program does.
bool holdsInFork(const std::function<bool()> &check) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    std::exit(check() ? 0 : 1);
  }
  int status = 0;
  return waitpid(child, &status, 0) == child && status == 0;
}

TEST_F(SixRanks, AForkRunsThreadsAgainButLeavesMpiAlone) {
  ASSERT_SUCCEEDS(strew_call_launch(call.get()));
  EXPECT_TRUE(holdsInFork([&] {
    strew_error *error = strew_call_launch(call.get());
    call.reset();
    context.reset();
    return isUnderMpi() ? bool(fails(error, STREW_UNAVAILABLE, "forked")) : !error;
  }));
  ASSERT_SUCCEEDS(strew_call_launch(call.get()));
}

TEST(Fork, GetsNewTeams) {
  FakeLibrary library({});
  std::atomic<int64_t> visits = 0;
  library.run = [&](const Frame &frame) {
    const abi::Task task = [](abi::Host *, void *closure, int64_t begin, int64_t end) {
      *static_cast<std::atomic<int64_t> *>(closure) += end - begin;
      return 0;
    };
    return frame->parallelFor(frame.host, 9, task, &visits);
  };
  CallHandle call = makeCall(makeContext(1, 3).get(), library);
  auto runs = [&] {
    visits = 0;
    return !strew_call_launch(call.get()) && visits == 9;
  };
  ASSERT_TRUE(runs());
  EXPECT_TRUE(holdsInFork([&] { return runs() && holdsInFork(runs) && runs(); }));
  EXPECT_TRUE(holdsInFork([&] {
    call = makeCall(makeContext(1, 3).get(), library);
    return runs();
  }));
}

using ForkDuringACall = SixRanks;

TEST_F(ForkDuringACall, GetsAnError) {
  beforeStep = [&](const Frame &frame, int64_t step) {
    if (frame.host->rank == 1 && step == 2) {
      EXPECT_TRUE(holdsInFork([&] {
        return bool(fails(strew_call_launch(call.get()), STREW_UNAVAILABLE, "was forked while"));
      }));
    }
  };
  ASSERT_SUCCEEDS(strew_call_launch(call.get()));
}

#endif

} // namespace
} // namespace strew::test
