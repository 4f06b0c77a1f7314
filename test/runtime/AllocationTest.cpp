// A step that has run before allocates nothing.

#include "test/runtime/RandomCollectives.h"

#include <atomic>
#include <cstdlib>
#include <deque>
#include <new>

static std::atomic<int64_t> allocations = 0;

void *operator new(size_t bytes) {
  ++allocations;
  if (void *memory = std::malloc(bytes))
    return memory;
  throw std::bad_alloc();
}

void operator delete(void *memory) noexcept { std::free(memory); }
void operator delete(void *memory, size_t) noexcept { std::free(memory); }

namespace strew::test {
namespace {

TEST(Allocation, NoneInRepeatedCollectives) {
  struct Step {
    Trial trial;
    std::vector<abi::Buffer> sources;
  };

  const Mesh mesh{{"x", "y"}, {2, 2}};
  FakeLibrary library(mesh);
  library.descriptor.collectives = randomCollectives(mesh, 50);
  std::vector<std::deque<Step>> steps(mesh.rankCount());
  for (int64_t rank = 0; rank < mesh.rankCount(); ++rank) {
    for (const abi::Collective &collective : library.descriptor.collectives) {
      Step &step = steps[rank].emplace_back(Trial(collective, rank, 0));
      for (Array &source : step.trial.sources)
        step.sources.push_back(source.buffer());
    }
  }
  library.run = [&](const Frame &frame) {
    abi::Status status = 0;
    int64_t index = 0;
    for (auto &[trial, sources] : steps[frame.host->rank]) {
      const abi::Buffer target = trial.target().buffer();
      status |= frame->collective(frame.host, index++, nullptr, sources.data(), &target, 0);
    }
    return status;
  };

  const CallHandle call = makeCall(makeContext(mesh.rankCount()).get(), library);
  const int64_t atFirst = allocations;
  ASSERT_SUCCEEDS(strew_call_launch(call.get()));
  const int64_t afterOneStep = allocations;
  ASSERT_GT(afterOneStep, atFirst);
  strew_error *error = strew_call_launch(call.get());
  EXPECT_EQ(allocations, afterOneStep);
  ASSERT_SUCCEEDS(error);
}

} // namespace
} // namespace strew::test
