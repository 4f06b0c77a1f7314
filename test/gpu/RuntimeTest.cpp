// Streams, graphs, communicators and failures, with the compiled step.mlir and steered_step.mlir.

#include "conversion/Backend.h"
#include "runtime/Errors.h"
#include "test/gpu/Gpus.h"

#include "mlir/Parser/Parser.h"

#include <cuda_runtime_api.h>
#include <nccl.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <latch>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

namespace strew::test {
namespace {

using testing::AnyOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Key;
using testing::Not;
using Result = std::array<float, 4>;

/// The tables sum to rows (3, 6), (9, 12) and (15, 18), and the weights are (1, 2) and (0, 1).
constexpr Result kForTokens0And2 = {3, 12, 15, 48};
constexpr Result kForTokens1And1 = {9, 30, 9, 30};

strew_program *compile(const char *path) {
  mlir::DialectRegistry registry;
  mlir::strew::registerConversionDialects(registry);
  mlir::MLIRContext context(registry, mlir::MLIRContext::Threading::DISABLED);
  auto module = mlir::parseSourceFile<mlir::ModuleOp>(path, &context);
  auto [library, release, owner] =
      mlir::strew::compileToMemory(*module, {mlir::strew::Target::Cuda}).value();
  strew_program *adopted = nullptr;
  EXPECT_EQ(strew_program_adopt(library, release, owner, &adopted), nullptr);
  return adopted;
}

const strew_program *step() {
  static const strew_program *program = compile("test/gpu/step.mlir");
  return program;
}

/// Swaps two floats. The simulated device refuses a stream that is not the current device's.
int32_t swapOnStream(const strew_kernel_call *call) {
  const auto *from = static_cast<const float *>(call->arguments[0]->data);
  auto *to = static_cast<float *>(call->results[0]->data);
  for (int i : {0, 1})
    if (cudaError_t error =
            cudaMemcpyAsync(to + i, from + 1 - i, sizeof(float), cudaMemcpyDeviceToDevice,
                            static_cast<cudaStream_t>(call->stream)))
      return error;
  return 0;
}

const strew_program *steeredStep(strew_kernel swap = swapOnStream) {
  static strew_program *program = compile("test/gpu/steered_step.mlir");
  EXPECT_EQ(strew_program_bind_kernel(program, "swap", swap, nullptr), nullptr);
  return program;
}

/// A call of the step, with buffers on the context's local ranks.
class Step {
public:
  explicit Step(strew_context *context, const strew_program *program = step()) : context(context) {
    prepare(program);
  }
  Step(const Step &) = delete;
  ~Step() {
    strew_call_destroy(call);
    for (const auto &[rank, memory] : buffers)
      for (void *each : memory)
        strew_memory_free(context, rank, each);
  }

  void setTokens(std::array<int32_t, 2> ids) {
    for (const auto &[rank, memory] : buffers)
      ASSERT_SUCCEEDS(strew_memory_write(context, rank, memory[0], ids.data(), sizeof ids));
  }

  void expectResult(const Result &expected) {
    ASSERT_SUCCEEDS(strew_call_wait(call));
    for (const auto &[rank, memory] : buffers) {
      Result result{};
      ASSERT_SUCCEEDS(strew_memory_read(context, rank, memory[3], result.data(), sizeof result));
      EXPECT_EQ(result, expected) << "rank " << rank;
    }
  }

  void expectToRun() {
    setTokens({0, 2});
    ASSERT_SUCCEEDS(strew_call_launch(call));
    expectResult(kForTokens0And2);
  }

  strew_context *context;
  strew_call *call = nullptr;
  /// For each rank: the three arguments, the result and the workspace.
  std::map<int64_t, std::array<void *, 5>> buffers;

private:
  void prepare(const strew_program *program) {
    constexpr size_t kBytes = 1024;
    ASSERT_SUCCEEDS(strew_call_create(context, program, 0, nullptr, 0, &call));
    strew_context_info info{sizeof info};
    ASSERT_SUCCEEDS(strew_context_describe(context, &info));
    for (int64_t rank = info.first_local_rank; std::ssize(buffers) < info.local_rank_count;
         ++rank) {
      auto &memory = buffers[rank];
      for (void *&each : memory)
        ASSERT_SUCCEEDS(strew_memory_allocate(context, rank, kBytes, &each));
      const auto scale = static_cast<float>(rank + 1);
      const float table[] = {scale, 2 * scale, 3 * scale, 4 * scale, 5 * scale, 6 * scale};
      const float weights[2][2] = {{1, 2}, {0, 1}};
      ASSERT_SUCCEEDS(strew_memory_write(context, rank, memory[1], table, sizeof table));
      ASSERT_SUCCEEDS(strew_memory_write(context, rank, memory[2], weights[rank], sizeof *weights));
      for (int index = 0; index < 3; ++index)
        ASSERT_SUCCEEDS(strew_call_set_buffer(call, rank, STREW_ARGUMENT, index, memory[index]));
      ASSERT_SUCCEEDS(strew_call_set_buffer(call, rank, STREW_RESULT, 0, memory[3]));
      ASSERT_SUCCEEDS(strew_call_set_workspace(call, rank, memory[4], kBytes));
    }
  }
};

void onBothRanks(const std::function<void(int)> &work) {
  const std::jthread other(work, 1);
  work(0);
}

/// A step, captured on a stream of the test's own for each rank.
class Graphs {
public:
  explicit Graphs(Step &step) : step(step) { capture(); }
  Graphs(const Graphs &) = delete;
  ~Graphs() {
    onEach([&](int rank) { cudaGraphExecDestroy(graphs[rank]); });
  }

  void replay(std::array<int32_t, 2> ids) {
    step.setTokens(ids);
    onEach([&](int rank) { cudaGraphLaunch(graphs[rank], streams[rank]); });
  }

private:
  static void onEach(const std::function<void(int)> &work) {
    for (int rank : {1, 0}) {
      cudaSetDevice(rank);
      work(rank);
    }
  }

  void capture() {
    onEach([&](int rank) {
      cudaStreamCreateWithPriority(&streams[rank], cudaStreamNonBlocking, 0);
      ASSERT_SUCCEEDS(strew_call_set_stream(step.call, rank, streams[rank]));
      cudaStreamBeginCapture(streams[rank], cudaStreamCaptureModeGlobal);
    });
    EXPECT_EQ(fromC(strew_call_launch(step.call)), absl::OkStatus());
    onEach([&](int rank) {
      cudaGraph_t graph = nullptr;
      ASSERT_EQ(cudaStreamEndCapture(streams[rank], &graph), cudaSuccess);
      cudaGraphInstantiate(&graphs[rank], graph, 0);
      cudaGraphDestroy(graph);
    });
  }

  Step &step;
  std::array<cudaStream_t, 2> streams{};
  std::array<cudaGraphExec_t, 2> graphs{};
};

/// A context's whole life, as far as it gets.
absl::Status runOnce(const strew_context_options &options) {
  strew_context *made = nullptr;
  STREW_RETURN_IF_ERROR(fromC(strew_context_create(&options, &made)));
  const ContextHandle context(made, strew_context_destroy);
  std::vector<std::shared_ptr<void>> buffers;
  strew_call *call = nullptr;
  STREW_RETURN_IF_ERROR(fromC(strew_call_create(made, step(), 0, nullptr, 0, &call)));
  const CallHandle owner(call, strew_call_destroy);
  std::array<std::byte, 1024> zeros{};
  for (int rank : {0, 1}) {
    for (int index = 0; index < 5; ++index) {
      void *memory = nullptr;
      STREW_RETURN_IF_ERROR(fromC(strew_memory_allocate(made, rank, zeros.size(), &memory)));
      buffers.emplace_back(memory, [=](void *data) { strew_memory_free(made, rank, data); });
      STREW_RETURN_IF_ERROR(
          fromC(strew_memory_write(made, rank, memory, zeros.data(), zeros.size())));
      STREW_RETURN_IF_ERROR(fromC(
          index == 4 ? strew_call_set_workspace(call, rank, memory, zeros.size())
                     : strew_call_set_buffer(call, rank, index < 3 ? STREW_ARGUMENT : STREW_RESULT,
                                             index % 3, memory)));
    }
  }
  STREW_RETURN_IF_ERROR(fromC(strew_call_launch(call)));
  strew_statistics statistics{sizeof statistics};
  return fromC(strew_call_statistics(call, &statistics));
}

/// Its one collective sums a float over two ranks.
struct SummingLibrary : FakeLibrary {
  SummingLibrary() : FakeLibrary({{"x"}, {2}}) {
    const SubAxis axis = descriptor.mesh.axis(0);
    descriptor.target = abi::Target::Cuda;
    descriptor.collectives = {
        {Transfer::of(CollectiveKind::AllReduce, {axis},
                      {{Placement::partial(axis, Combiner::Sum)}}, {}, Shape{1}),
         abi::kF32}};
  }
};

using RuntimeTest = GpuTest;

TEST_F(RuntimeTest, SaysWhatTheMachineLacks) {
  strew_context *context = nullptr;
  strew_context_options options = optionsFor(4);
  sim::setDeviceCount(-1);
  EXPECT_TRUE(
      fails(strew_context_create(&options, &context), STREW_UNAVAILABLE, "no NVIDIA driver"));
  sim::setDeviceCount(2);
  EXPECT_TRUE(fails(strew_context_create(&options, &context), STREW_UNAVAILABLE,
                    "a GPU for each of 4 rank(s), and this machine has 2"));
  const int32_t devices[] = {1, 1, 2};
  options = optionsFor(2);
  options.devices = devices;
  EXPECT_TRUE(
      fails(strew_context_create(&options, &context), STREW_INVALID_ARGUMENT, "share a GPU"));
  options.devices = devices + 1;
  EXPECT_TRUE(fails(strew_context_create(&options, &context), STREW_UNAVAILABLE, "no GPU 2"));
}

TEST_F(RuntimeTest, AFailedCallIsNamed) {
  const ContextHandle context = open(optionsFor(2));
  void *memory = nullptr;
  EXPECT_TRUE(fails(strew_memory_allocate(context.get(), 1, size_t{1} << 40, &memory),
                    STREW_OUT_OF_MEMORY, "rank 1: cudaMalloc failed: out of memory"));
  EXPECT_THAT(sim::takeFaults(), ElementsAre(HasSubstr("out of memory")));
}

TEST_F(RuntimeTest, EveryCallThatFailsIsReported) {
  constexpr int64_t kTriesForEach = 12;
  // It keeps the kernels compiled.
  const ContextHandle bystander = open(optionsFor(2));
  const Step loaded(bystander.get());
  const int32_t devices[] = {8, 9};
  strew_context_options options = optionsFor(2);
  options.devices = devices;
  sim::takeCallCounts();
  ASSERT_EQ(runOnce(options), absl::OkStatus());
  const std::map<std::string, int64_t> counts = sim::takeCallCounts();
  EXPECT_THAT(counts, testing::IsSupersetOf({Key("cudaFree"), Key("ncclCommAbort")}));
  for (const auto &[name, count] : counts) {
    for (int64_t after = count - 1; after >= 0; after -= count / kTriesForEach + 1) {
      sim::plantFailure(name, after);
      testing::internal::CaptureStderr();
      std::string told(runOnce(options).message());
      told += testing::internal::GetCapturedStderr();
      // A poll may be needed less often this time.
      if (!sim::takePlantedFailure())
        continue;
      std::string rank = name == "cudaGetDeviceCount" ? "" : "rank [01]: ";
      EXPECT_THAT(told,
                  testing::ContainsRegex(rank + name.substr(0, name.find("_v2")) + "(_v2)? failed"))
          << "after " << after << " calls";
      EXPECT_THAT(told, Not(HasSubstr("simulated device:"))) << name << " after " << after;
      // This thread was the first rank's.
      if (name == "ncclGroupEnd")
        ncclGroupEnd();
      sim::takeFaults();
      cudaSetDevice(0);
    }
  }
}

TEST_F(RuntimeTest, UsesTheChosenDevicesAndRestoresTheCallers) {
  const int32_t devices[] = {5, 3};
  strew_context_options options = optionsFor(2);
  options.devices = devices;
  cudaSetDevice(7);
  Step(open(options).get()).expectToRun();
  int current = 0;
  cudaGetDevice(&current);
  EXPECT_EQ(current, 7);
  cudaSetDevice(0);
}

TEST_F(RuntimeTest, AStepOnlyEnqueues) {
  const ContextHandle context = open(optionsFor(2));
  Step first(context.get());
  sim::takeCallCounts();
  Step second(context.get());
  EXPECT_THAT(sim::takeCallCounts(), Not(Contains(Key("ncclCommSplit"))));
  second.setTokens({1, 1});
  sim::takeCallCounts();
  ASSERT_SUCCEEDS(strew_call_launch(second.call));
  EXPECT_THAT(
      sim::takeCallCounts(),
      Not(Contains(Key(AnyOf(HasSubstr("alloc"), HasSubstr("Alloc"), HasSubstr("Create"),
                             HasSubstr("Synchronize"), HasSubstr("Query"), HasSubstr("Memcpy"),
                             HasSubstr("Split"), HasSubstr("thread"))))));
  second.expectResult(kForTokens1And1);
}

TEST_F(RuntimeTest, StatisticsKeepTheProgramsOrder) {
  const ContextHandle context = open(optionsFor(2));
  Step step(context.get());
  step.expectToRun();
  strew_statistics statistics{sizeof statistics};
  ASSERT_SUCCEEDS(strew_call_statistics(step.call, &statistics));
  ASSERT_EQ(statistics.collective_count, 2);
  EXPECT_STREQ(statistics.collectives[0]->kind, "all_reduce");
  EXPECT_STREQ(statistics.collectives[1]->kind, "all_gather");
}

TEST_F(RuntimeTest, CallsOnDifferentStreamsDoNotRace) {
  const ContextHandle context = open(optionsFor(2));
  Step first(context.get()), second(context.get());
  std::array<cudaStream_t, 2> streams{};
  for (int rank : {1, 0}) {
    cudaSetDevice(rank);
    cudaStreamCreateWithPriority(&streams[rank], cudaStreamNonBlocking, 0);
    ASSERT_SUCCEEDS(strew_call_set_stream(second.call, rank, streams[rank]));
  }
  first.setTokens({0, 2});
  second.setTokens({1, 1});
  ASSERT_SUCCEEDS(strew_call_launch(first.call));
  ASSERT_SUCCEEDS(strew_call_launch(second.call));
  second.expectResult(kForTokens1And1);
  first.expectResult(kForTokens0And2);
}

TEST_F(RuntimeTest, AStepCanBeCapturedAndReplayed) {
  const ContextHandle context = open(optionsFor(2));
  Step step(context.get());
  Graphs graphs(step);
  graphs.replay({0, 2});
  step.expectResult(kForTokens0And2);
  graphs.replay({0, 3});
  EXPECT_TRUE(fails(strew_call_wait(step.call), STREW_PROGRAM_FAILED, "no such token"));
  graphs.replay({1, 1});
  step.expectResult(kForTokens1And1);
}

TEST_F(RuntimeTest, AFailedLaunchReturnsWhileAGraphExists) {
  const ContextHandle context = open(optionsFor(2));
  Step step(context.get()), failing(context.get());
  const Graphs graphs(step);
  ASSERT_SUCCEEDS(strew_call_set_buffer(failing.call, 1, STREW_ARGUMENT, 2, failing.buffers[0][2]));
  EXPECT_TRUE(fails(strew_call_launch(failing.call), STREW_INVALID_ARGUMENT, "argument 2"));
  step.expectToRun();
}

TEST_F(RuntimeTest, ASplitThatFailsLaterIsReportedAtOnce) {
  const ContextHandle context = open(optionsFor(2));
  sim::plantFailure("the work of ncclCommSplit", 0);
  strew_call *call = nullptr;
  EXPECT_TRUE(fails(strew_call_create(context.get(), step(), 0, nullptr, 0, &call), STREW_INTERNAL,
                    "ncclCommSplit failed"));
  sim::takePlantedFailure();
  EXPECT_THAT(sim::takeFaults(), Contains(HasSubstr("a planted failure")));
}

/// Rank 1 is late for a collective, after which rank 0 has its first product.
TEST_F(RuntimeTest, NoKernelIsLoadedWhileACollectiveLacksARank) {
  SummingLibrary library;
  library.descriptor.products = {{abi::kF32, abi::kF32, abi::kF32}};
  const ContextHandle context = open(optionsFor(2));
  const CallHandle call = makeCall(context.get(), library);
  library.run = [&](const Frame &frame) {
    const int64_t ones[] = {1, 1};
    std::array<abi::Buffer, 3> buffers{};
    for (abi::Buffer &buffer : buffers) {
      buffer = {nullptr, ones, ones};
      EXPECT_EQ(frame->allocate(frame.host, sizeof(float), &buffer.data), 0);
    }
    for (int64_t round = 0; round < 2; ++round) {
      std::this_thread::sleep_for(std::chrono::milliseconds(50 * frame.host->rank));
      EXPECT_EQ(frame->collective(frame.host, 0, nullptr, buffers.data(), buffers.data(), 0), 0);
    }
    return frame->product(frame.host, 0, buffers.data(), 0);
  };
  sim::setSharedDriverLock(true);
  EXPECT_EQ(strew_call_launch(call.get()), nullptr);
  sim::setSharedDriverLock(false);
  ASSERT_SUCCEEDS(strew_call_wait(call.get()));
}

TEST_F(RuntimeTest, MemoryWithinAStepDoesNotWaitForTheDevice) {
  SummingLibrary library;
  const ContextHandle context = open(optionsFor(2));
  const CallHandle call = makeCall(context.get(), library);
  library.run = [&](const Frame &frame) {
    void *freed = nullptr, *left = nullptr;
    EXPECT_EQ(frame->allocate(frame.host, 64, &freed), 0);
    EXPECT_EQ(frame->allocate(frame.host, 64, &left), 0);
    return frame->free(frame.host, freed);
  };
  sim::takeCallCounts();
  ASSERT_SUCCEEDS(strew_call_launch(call.get()));
  std::map<std::string, int64_t> counts = sim::takeCallCounts();
  EXPECT_THAT(counts, Not(Contains(Key(AnyOf("cudaMalloc", "cudaFree", HasSubstr("Query"))))));
  EXPECT_EQ(counts["cudaFreeAsync"], 4);
  ASSERT_SUCCEEDS(strew_call_wait(call.get()));
}

TEST_F(RuntimeTest, AGraphFollowsOffsetsThatTensorsHoldAndUsesNoneThatIsRefused) {
  const ContextHandle context = open(optionsFor(2));
  Step step(context.get(), steeredStep());
  Graphs graphs(step);
  graphs.replay({2, 1});
  step.expectResult({0, 0, 18, 15});
  graphs.replay({1 << 30, -7});
  EXPECT_TRUE(fails(strew_call_wait(step.call), STREW_PROGRAM_FAILED, "no such row"));
  graphs.replay({1, 1 << 30});
  EXPECT_TRUE(fails(strew_call_wait(step.call), STREW_PROGRAM_FAILED, "no such slot"));
  graphs.replay({0, 0});
  step.expectResult({6, 3, 0, 0});
}

TEST_F(RuntimeTest, AnExternalKernelIsOrderedByItsStreamAndMayFail) {
  const ContextHandle context = open(optionsFor(2));
  Step failing(context.get(), steeredStep([](const strew_kernel_call *call) {
                 return call->rank == 1 ? 7 : swapOnStream(call);
               }));
  Step step(context.get(), steeredStep());
  failing.setTokens({1, 0});
  step.setTokens({1, 0});
  EXPECT_TRUE(fails(strew_call_launch(failing.call), STREW_PROGRAM_FAILED,
                    "rank 1: the external kernel 'swap' returned 7"));
  ASSERT_SUCCEEDS(strew_call_launch(step.call));
  step.expectResult({12, 9, 0, 0});
}

TEST_F(RuntimeTest, AFailedAssertionTouchesNoMemoryAndTheCallRunsAgain) {
  const ContextHandle context = open(optionsFor(2));
  Step step(context.get());
  step.setTokens({1, 1 << 30});
  ASSERT_SUCCEEDS(strew_call_launch(step.call));
  EXPECT_TRUE(fails(strew_call_wait(step.call), STREW_PROGRAM_FAILED,
                    "rank 0: test/gpu/step.mlir:22:5: no such token"));
  step.expectToRun();
}

TEST_F(RuntimeTest, RefusesBuffersOutsideTheRanksGpu) {
  const ContextHandle context = open(optionsFor(2));
  Step step(context.get());
  alignas(16) float host[2] = {};
  for (void *wrong : {static_cast<void *>(host), step.buffers[0][2]}) {
    ASSERT_SUCCEEDS(strew_call_set_buffer(step.call, 1, STREW_ARGUMENT, 2, wrong));
    EXPECT_TRUE(fails(strew_call_launch(step.call), STREW_INVALID_ARGUMENT,
                      "rank 1: argument 2 is not in the memory of GPU 1"));
  }
  ASSERT_SUCCEEDS(strew_call_set_buffer(step.call, 1, STREW_ARGUMENT, 2, step.buffers[1][2]));
  step.expectToRun();
}

TEST_F(RuntimeTest, ALaunchThatAnotherCallsFailureAbortedFailsToo) {
  const ContextHandle context = open(optionsFor(2));
  Step first(context.get()), second(context.get());
  first.setTokens({0, 2});
  ASSERT_SUCCEEDS(strew_call_launch(first.call));
  ASSERT_SUCCEEDS(strew_call_set_buffer(second.call, 1, STREW_ARGUMENT, 2, second.buffers[0][2]));
  EXPECT_TRUE(fails(strew_call_launch(second.call), STREW_INVALID_ARGUMENT, "argument 2"));
  EXPECT_TRUE(fails(strew_call_wait(first.call), STREW_CANCELLED, "were aborted"));
  first.expectToRun();
}

TEST_F(RuntimeTest, ALoopStaysNearTheDeviceAndCanBeCancelled) {
  SummingLibrary library;
  const ContextHandle context = open(optionsFor(2));
  const CallHandle call = makeCall(context.get(), library);
  std::array<void *, 2> memory{};
  for (int rank : {0, 1})
    ASSERT_SUCCEEDS(strew_memory_allocate(context.get(), rank, sizeof(float), &memory[rank]));
  // Rank 1 stops early, and leaves rank 0 waiting behind a collective that can never end.
  std::atomic<int64_t> stepsOfRankZero = 0;
  library.run = [&](const Frame &frame) {
    const int64_t rank = frame.host->rank, one = 1;
    const abi::Buffer buffer{memory[rank], &one, &one};
    for (int64_t step = 0;; ++step) {
      if (rank == 0) {
        stepsOfRankZero = step;
      } else if (step == 300) {
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
        strew_call_cancel(call.get());
      }
      if (const abi::Status status = frame->beginIteration(frame.host))
        return status;
      if (const abi::Status status = frame->collective(frame.host, 0, nullptr, &buffer, &buffer, 0))
        return status;
    }
  };
  EXPECT_TRUE(fails(strew_call_launch(call.get()), STREW_CANCELLED, "cancelled"));
  EXPECT_LT(stepsOfRankZero, 300 + 512);
  for (int rank : {0, 1})
    strew_memory_free(context.get(), rank, memory[rank]);
  Step(context.get()).expectToRun();
}

TEST_F(RuntimeTest, AForkCannotUseItsParentsGpus) {
  ContextHandle context = open(optionsFor(2));
  auto step = std::make_unique<Step>(context.get());
  auto launchAndCleanUp = [&] {
    std::fputs(strew_error_message(strew_call_launch(step->call)), stderr);
    step.reset();
    context.reset();
    std::_Exit(0);
  };
  EXPECT_EXIT(launchAndCleanUp(), testing::ExitedWithCode(0), "a forked process cannot use");
  step->expectToRun();
}

class ProcessesTest : public GpuTest {
protected:
  void SetUp() override {
    GpuTest::SetUp();
    step();
    ncclGetUniqueId(&id);
  }

  /// Each thread stands for a process.
  ContextHandle join(int rank, double timeout) const {
    strew_context_options options = optionsFor(2, timeout);
    options.launch = STREW_NCCL_ID;
    options.rank = rank;
    options.communicator = &id;
    return open(options);
  }

  ncclUniqueId id{};
};

TEST_F(ProcessesTest, JoinByAnId) {
  onBothRanks([&](int rank) { Step(join(rank, 60).get()).expectToRun(); });
  EXPECT_THAT(sim::takeCallCounts(), Contains(Key("ncclCommDestroy")));
}

TEST_F(ProcessesTest, LendTheirCommunicatorAndKeepIt) {
  onBothRanks([&](int rank) {
    ncclComm_t communicator = nullptr;
    cudaSetDevice(rank + 2);
    ncclConfig_t sharing = NCCL_CONFIG_INITIALIZER;
    sharing.splitShare = 1;
    ASSERT_EQ(ncclCommInitRankConfig(&communicator, 2, id, rank, &sharing), ncclSuccess);
    cudaSetDevice(0);
    strew_context_options options = optionsFor(2);
    options.launch = STREW_NCCL_COMMUNICATOR;
    options.communicator = &communicator;
    for (int round = 0; round < 2; ++round)
      Step(open(options).get()).expectToRun();
    EXPECT_EQ(ncclCommDestroy(communicator), ncclSuccess);
  });
}

TEST_F(ProcessesTest, OneThatNeverArrivesEndsAtTheDeadline) {
  strew_call *call = nullptr;
  EXPECT_TRUE(fails(strew_call_create(join(0, 0.05).get(), step(), 0, nullptr, 0, &call),
                    STREW_DEADLINE_EXCEEDED, "rank 0: ncclCommInitRankConfig did not end within"));
}

TEST_F(ProcessesTest, AFirstCollectiveThatCannotConnectEndsAtTheDeadline) {
  std::latch ended(2);
  onBothRanks([&](int rank) {
    const ContextHandle context = join(rank, 2);
    Step step(context.get());
    step.setTokens({0, 2});
    if (rank == 1)
      EXPECT_TRUE(fails(strew_call_launch(step.call), STREW_DEADLINE_EXCEEDED,
                        "rank 1: a collective did not end within 2 s"));
    ended.arrive_and_wait();
  });
}

TEST_F(ProcessesTest, AStuckCollectiveEndsAtTheDeadline) {
  std::latch ended(2);
  onBothRanks([&](int rank) {
    const ContextHandle context = join(rank, 2);
    Step step(context.get());
    step.expectToRun();
    if (rank == 1) {
      EXPECT_EQ(strew_call_launch(step.call), nullptr);
      int32_t done = 1;
      EXPECT_EQ(strew_call_poll(step.call, &done), nullptr);
      EXPECT_FALSE(done);
      EXPECT_TRUE(fails(strew_call_wait(step.call), STREW_DEADLINE_EXCEEDED,
                        "rank 1: a collective did not end within 2 s"));
    }
    ended.arrive_and_wait();
  });
}

} // namespace
} // namespace strew::test
