// Plants one fault at a time, beside the correct program where that is not obvious.

#include "test/gpu/simulator/Simulator.h"

#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <nccl.h>

#include <cmath>
#include <numeric>

namespace strew::sim {
namespace {

using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::IsNan;
using Floats = std::vector<float>;

/// `sum` adds 64 numbers by shuffles and shared memory, and syncs if its last argument says so.
constexpr char kKernels[] = R"(
@partial = internal addrspace(3) global [2 x float] undef

define ptx_kernel void @sum(ptr %in, ptr %out, i32 %syncs) "nvvm.maxntid"="64" {
entry:
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %at = getelementptr float, ptr %in, i32 %t
  %x = load float, ptr %at
  br label %loop
loop:
  %step = phi i32 [16, %entry], [%half, %loop]
  %own = phi float [%x, %entry], [%both, %loop]
  %other = call float @llvm.nvvm.shfl.sync.bfly.f32(i32 -1, float %own, i32 %step, i32 31)
  %both = fadd float %own, %other
  %half = lshr i32 %step, 1
  %more = icmp ne i32 %half, 0
  br i1 %more, label %loop, label %share
share:
  %warp = lshr i32 %t, 5
  %slot = getelementptr float, ptr addrspace(3) @partial, i32 %warp
  store float %both, ptr addrspace(3) %slot
  %waits = icmp ult i32 %t, %syncs
  br i1 %waits, label %sync, label %add
sync:
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)
  br label %add
add:
  %a = load float, ptr addrspace(3) @partial
  %b = load float, ptr addrspace(3) getelementptr (float, ptr addrspace(3) @partial, i32 1)
  %total = fadd float %a, %b
  %to = getelementptr float, ptr %out, i32 %t
  store float %total, ptr %to
  ret void
}

define ptx_kernel void @race(ptr %in, ptr %out) {
  %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %number = sitofp i32 %thread to float
  store float %number, ptr %out
  ret void
}

define ptx_kernel void @wide(ptr %in, ptr %out, i32 %unused) {
  %x = load <4 x float>, ptr %in, align 16
  store <4 x float> %x, ptr %out, align 16
  ret void
}
)";

class SimulatorTest : public testing::Test {
protected:
  void SetUp() override {
    for (int device : {1, 0}) {
      cudaSetDevice(device);
      cudaStreamCreateWithPriority(&streams[device], cudaStreamNonBlocking, 0);
    }
    stream = streams[0];
    cudaStreamCreateWithPriority(&side, cudaStreamNonBlocking, 0);
    cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  }

  void TearDown() override {
    EXPECT_THAT(takeFaults(), IsEmpty());
    for (auto [device, memory] : allocations) {
      cudaSetDevice(device);
      cudaFree(memory);
    }
    cudaEventDestroy(event);
    for (cudaStream_t each : {streams[0], streams[1], side})
      cudaStreamDestroy(each);
  }

  static void expectFault(const char *text) {
    EXPECT_THAT(takeFaults(), Contains(HasSubstr(text)));
  }

  float *allocate(size_t count, int device = 0) {
    void *memory = nullptr;
    cudaSetDevice(device);
    cudaMalloc(&memory, count * sizeof(float));
    cudaSetDevice(0);
    allocations.emplace_back(device, memory);
    return static_cast<float *>(memory);
  }

  float *upload(const Floats &values, int device = 0) {
    float *memory = allocate(values.size(), device);
    cudaSetDevice(device);
    cudaMemcpyAsync(memory, values.data(), values.size() * sizeof(float), cudaMemcpyHostToDevice,
                    streams[device]);
    cudaStreamSynchronize(streams[device]);
    cudaSetDevice(0);
    return memory;
  }

  Floats download(const float *memory, size_t count, int device = 0) {
    Floats values(count);
    cudaSetDevice(device);
    cudaMemcpyAsync(values.data(), memory, count * sizeof(float), cudaMemcpyDeviceToHost,
                    streams[device]);
    cudaSetDevice(0);
    return values;
  }

  static cudaError_t copy(float *to, const float *from, cudaStream_t on) {
    return cudaMemcpyAsync(to, from, sizeof(float), cudaMemcpyDeviceToDevice, on);
  }

  void order(cudaStream_t earlier, cudaStream_t later) {
    cudaEventRecord(event, earlier);
    cudaStreamWaitEvent(later, event, 0);
  }

  cudaStream_t streams[2] = {};
  cudaStream_t stream = nullptr;
  cudaStream_t side = nullptr;
  cudaEvent_t event = nullptr;
  std::vector<std::pair<int, void *>> allocations;
};

TEST_F(SimulatorTest, TheHostCannotTouchDeviceMemory) {
  volatile float *memory = upload({1});
  EXPECT_DEATH(*memory = 2, "");
}

TEST_F(SimulatorTest, RejectsAnotherDevicesPointer) {
  copy(allocate(1), upload({1}, 1), stream);
  EXPECT_NE(cudaStreamSynchronize(stream), cudaSuccess);
  expectFault("another device's pointer");
}

TEST_F(SimulatorTest, RejectsAnotherDevicesStream) {
  EXPECT_NE(copy(allocate(1), upload({1}), streams[1]), cudaSuccess);
  expectFault("the stream belongs to another device");
}

TEST_F(SimulatorTest, RejectsACopyInTheWrongDirection) {
  float host = 0;
  EXPECT_NE(copy(&host, upload({1}), stream), cudaSuccess);
  expectFault("do not match the direction");
}

TEST_F(SimulatorTest, AMissingEventGivesAWrongAnswer) {
  for (bool hasEvent : {true, false}) {
    float *a = upload({7}), *b = allocate(1), *c = allocate(1);
    copy(b, a, side);
    if (hasEvent)
      order(side, stream);
    copy(c, b, stream);
    if (hasEvent)
      EXPECT_THAT(download(c, 1), ElementsAre(7));
    else
      EXPECT_THAT(download(c, 1), ElementsAre(IsNan()));
    cudaStreamSynchronize(side);
  }
  expectFault("a race between");
}

TEST_F(SimulatorTest, OverwritingWhatAnotherStreamReadsGivesAWrongAnswer) {
  float *a = upload({7}), *b = upload({8}), *c = allocate(1);
  copy(c, a, side);
  copy(a, b, stream);
  order(side, stream);
  EXPECT_THAT(download(c, 1), ElementsAre(8));
  expectFault("a race between");
}

TEST_F(SimulatorTest, AGraphRunsAtEachLaunchAndNotBefore) {
  float *a = upload({1}), *b = allocate(1), *c = allocate(1);
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  order(stream, side);
  copy(b, a, side);
  order(side, stream);
  copy(c, b, stream);
  ASSERT_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
  cudaGraphInstantiate(&executable, graph, 0);
  EXPECT_THAT(download(c, 1), ElementsAre(IsNan()));
  for (float value : {2.F, 3.F}) {
    copy(a, upload({value}), stream);
    cudaGraphLaunch(executable, stream);
    EXPECT_THAT(download(c, 1), ElementsAre(value));
  }
  cudaGraphExecDestroy(executable);
  cudaGraphDestroy(graph);
}

TEST_F(SimulatorTest, ACaptureForbidsWaitsAllocationsAndLooseEnds) {
  void *memory = nullptr;
  cudaGraph_t graph = nullptr;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  EXPECT_NE(cudaStreamSynchronize(stream), cudaSuccess);
  expectFault("cudaStreamSynchronize: not allowed");
  EXPECT_NE(cudaMalloc(&memory, 4), cudaSuccess);
  expectFault("cudaMalloc: not allowed");
  order(stream, side);
  EXPECT_NE(cudaStreamEndCapture(stream, &graph), cudaSuccess);
  expectFault("did not rejoin");
}

class KernelTest : public SimulatorTest {
protected:
  void SetUp() override {
    SimulatorTest::SetUp();
    ASSERT_EQ(load(twinImage(kKernels)), cudaSuccess);
    Floats values(64);
    std::iota(values.begin(), values.end(), 1);
    in = upload(values);
    out = allocate(64);
  }

  void TearDown() override {
    SimulatorTest::TearDown();
    cudaLibraryUnload(library);
  }

  cudaError_t load(const std::string &image) {
    return cudaLibraryLoadData(&library, image.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0);
  }

  cudaError_t run(const char *name, dim3 grid, dim3 block, int syncs = 64) {
    cudaKernel_t kernel = nullptr;
    cudaFuncAttributes attributes;
    cudaLibraryGetKernel(&kernel, library, name);
    cudaFuncGetAttributes(&attributes, kernel);
    void *parameters[] = {&in, &out, &syncs};
    cudaError_t error = cudaLaunchKernel(kernel, grid, block, parameters, 0, stream);
    return error == cudaSuccess ? cudaStreamSynchronize(stream) : error;
  }

  cudaLibrary_t library = nullptr;
  float *in = nullptr;
  float *out = nullptr;
};

TEST_F(KernelTest, RunsShufflesAndBarriers) {
  ASSERT_EQ(run("sum", 1, 64), cudaSuccess);
  EXPECT_THAT(download(out, 64), Each(64 * 65 / 2));
}

TEST_F(KernelTest, AMissingBarrierGivesAWrongAnswer) {
  ASSERT_EQ(run("sum", 1, 64, 0), cudaSuccess);
  EXPECT_THAT(download(out, 64), Contains(IsNan()));
}

TEST_F(KernelTest, ThreadsRunInVaryingOrders) {
  std::set<int> warps, lanes;
  for (int launch = 0; launch < 16; ++launch) {
    ASSERT_EQ(run("race", 1, 64), cudaSuccess);
    const auto winner = static_cast<int>(download(out, 1).front());
    warps.insert(winner / 32);
    lanes.insert(winner % 32);
  }
  EXPECT_EQ(warps.size(), 2);
  EXPECT_GT(lanes.size(), 2);
}

TEST_F(KernelTest, RejectsDivergence) {
  EXPECT_NE(run("sum", 1, 64, 40), cudaSuccess);
  expectFault("only some threads of a block reach a barrier");
  EXPECT_NE(run("sum", 1, 48), cudaSuccess);
  expectFault("only some threads of a warp reach a shuffle");
}

TEST_F(KernelTest, RejectsGridsAndBlocksPastTheLimits) {
  EXPECT_NE(run("sum", 0, 64), cudaSuccess);
  expectFault("an empty grid");
  EXPECT_NE(run("sum", {1, 65536}, 64), cudaSuccess);
  expectFault("too large a grid");
  EXPECT_NE(run("sum", 1, 128), cudaSuccess);
  expectFault("too large a block");
}

TEST_F(KernelTest, RejectsBadAccesses) {
  EXPECT_EQ(run("wide", 1, 1), cudaSuccess);
  ++in;
  EXPECT_NE(run("wide", 1, 1), cudaSuccess);
  expectFault("a misaligned access");
  in = upload({1, 2, 3});
  EXPECT_NE(run("wide", 1, 1), cudaSuccess);
  expectFault("past the end");
  alignas(16) float host[4] = {};
  in = host;
  EXPECT_NE(run("wide", 1, 1), cudaSuccess);
  expectFault("outside device memory");
}

TEST_F(KernelTest, RejectsAnImageWithoutATwin) {
  EXPECT_NE(load("\177ELF"), cudaSuccess);
  expectFault("has no twin");
}

class GemmTest : public SimulatorTest {
protected:
  void SetUp() override {
    SimulatorTest::SetUp();
    cublasCreate(&handle);
    cublasSetStream(handle, stream);
    a = upload({1, 2, 3, 4, 5, 6});
    b = upload({1, 0, 0, 1, 1, 1});
    c = allocate(8);
  }

  void TearDown() override {
    cublasDestroy(handle);
    SimulatorTest::TearDown();
  }

  /// A 2x3 matrix times a 3x2 one.
  cublasStatus_t multiply(cublasOperation_t opA, int64_t lda, cudaDataType typeA = CUDA_R_32F,
                          int64_t batches = 1, int64_t strideC = 0) {
    float one = 1, zero = 0;
    return cublasGemmStridedBatchedEx_64(handle, opA, CUBLAS_OP_N, 2, 2, 3, &one, a, typeA, lda, 0,
                                         b, CUDA_R_32F, 3, 0, &zero, c, CUDA_R_32F, 2, strideC,
                                         batches, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  }

  cublasHandle_t handle = nullptr;
  float *a = nullptr;
  float *b = nullptr;
  float *c = nullptr;
};

TEST_F(GemmTest, IsColumnMajor) {
  ASSERT_EQ(multiply(CUBLAS_OP_N, 2), CUBLAS_STATUS_SUCCESS);
  EXPECT_THAT(download(c, 4), ElementsAre(1, 2, 9, 12));
  ASSERT_EQ(multiply(CUBLAS_OP_T, 3, CUDA_R_32F, 2, 4), CUBLAS_STATUS_SUCCESS);
  EXPECT_THAT(download(c, 8), ElementsAre(1, 4, 6, 15, 1, 4, 6, 15));
}

TEST_F(GemmTest, RejectsWhatTheManualForbids) {
  EXPECT_EQ(multiply(CUBLAS_OP_T, 2), CUBLAS_STATUS_INVALID_VALUE);
  expectFault("a leading dimension");
  EXPECT_EQ(multiply(CUBLAS_OP_N, 2, CUDA_R_16F), CUBLAS_STATUS_NOT_SUPPORTED);
  expectFault("combination of types");
  EXPECT_EQ(multiply(CUBLAS_OP_N, 2, CUDA_R_32F, 2, 3), CUBLAS_STATUS_INVALID_VALUE);
  expectFault("the batches of C overlap");
  EXPECT_EQ(multiply(CUBLAS_OP_N, 2, CUDA_R_32F, 0), CUBLAS_STATUS_INVALID_VALUE);
  expectFault("or zero");
  cudaSetDevice(1);
  EXPECT_EQ(multiply(CUBLAS_OP_N, 2), CUBLAS_STATUS_INVALID_VALUE);
  expectFault("the handle belongs to another device");
  cudaSetDevice(0);
}

class NcclTest : public SimulatorTest {
protected:
  void SetUp() override {
    SimulatorTest::SetUp();
    connect(comms, {0, 1});
    for (int rank : {0, 1})
      data[rank] = upload({rank ? NAN : 1, 2.F + static_cast<float>(rank), 0, 0}, rank);
  }

  void TearDown() override {
    for (int rank : {0, 1}) {
      ncclCommAbort(comms[rank]);
      cudaSetDevice(rank);
      cudaStreamSynchronize(streams[rank]);
    }
    SimulatorTest::TearDown();
  }

  static ncclResult_t settle(ncclComm_t comm) {
    ncclResult_t state = ncclSuccess;
    ncclCommGetAsyncError(comm, &state);
    return state;
  }

  static ncclResult_t connect(ncclComm_t *made, std::array<int, 2> devices) {
    ncclUniqueId id;
    ncclGetUniqueId(&id);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    for (int rank : {1, 0}) {
      cudaSetDevice(devices[rank]);
      ncclCommInitRankConfig(&made[rank], 2, id, rank, &config);
    }
    settle(made[1]);
    return settle(made[0]);
  }

  void allReduce(int rank, size_t count, ncclRedOp_t op, cudaStream_t on = nullptr) {
    ncclAllReduce(data[rank], data[rank], count, ncclFloat, op, comms[rank],
                  on ? on : streams[rank]);
    settle(comms[rank]);
  }

  ncclComm_t comms[2] = {};
  float *data[2] = {};
};

TEST_F(NcclTest, MaxLosesNaNAsTheRealOneDoes) {
  allReduce(0, 2, ncclMax);
  allReduce(1, 2, ncclMax);
  EXPECT_THAT(download(data[1], 2, 1), ElementsAre(1, 3));
}

TEST_F(NcclTest, ACollectiveWaitsForAllRanks) {
  allReduce(0, 2, ncclSum);
  EXPECT_EQ(cudaStreamQuery(stream), cudaErrorNotReady);
}

TEST_F(NcclTest, RejectsRanksThatDisagree) {
  allReduce(0, 2, ncclSum);
  allReduce(1, 1, ncclSum);
  EXPECT_NE(cudaStreamSynchronize(stream), cudaSuccess);
  expectFault("the ranks disagree on a collective");

  ncclSend(data[0], 2, ncclFloat, 1, comms[0], streams[0]);
  ncclRecv(data[1], 2, ncclInt32, 0, comms[1], streams[1]);
  for (ncclComm_t comm : comms)
    settle(comm);
  EXPECT_NE(cudaStreamSynchronize(stream), cudaSuccess);
  expectFault("the ranks disagree on a message");
}

TEST_F(NcclTest, SendsOutsideAGroupDeadlock) {
  for (int rank : {0, 1}) {
    ncclSend(data[rank], 1, ncclFloat, 1 - rank, comms[rank], streams[rank]);
    settle(comms[rank]);
    ncclRecv(data[rank] + 1, 1, ncclFloat, 1 - rank, comms[rank], streams[rank]);
    settle(comms[rank]);
  }
  EXPECT_EQ(cudaStreamQuery(stream), cudaErrorNotReady);
}

TEST_F(NcclTest, RejectsAGatherThatIsAlmostInPlace) {
  EXPECT_EQ(ncclAllGather(data[1], data[1], 2, ncclFloat, comms[1], streams[1]),
            ncclInvalidArgument);
  expectFault("not as in place");
}

TEST_F(NcclTest, RejectsACallWhileAnotherIsInProgress) {
  EXPECT_EQ(ncclAllReduce(data[0], data[0], 1, ncclFloat, ncclSum, comms[0], stream),
            ncclInProgress);
  EXPECT_EQ(ncclAllReduce(data[0], data[0], 1, ncclFloat, ncclSum, comms[0], stream),
            ncclInvalidUsage);
  expectFault("still in progress");
}

TEST_F(NcclTest, RejectsUnorderedCallsOnOneDevice) {
  allReduce(0, 1, ncclSum);
  allReduce(0, 1, ncclSum, side);
  order(side, stream);
  expectFault("two calls on one device");
}

TEST_F(NcclTest, RejectsAnAbortThatWouldWaitForAnotherCommunicator) {
  ncclComm_t others[2] = {};
  connect(others, {0, 1});
  allReduce(0, 1, ncclSum);
  for (ncclComm_t comm : others)
    ncclCommAbort(comm);
  expectFault("abort both in a group");
}

TEST_F(NcclTest, RejectsTwoRanksOnOneDevice) {
  ncclComm_t crowded[2] = {};
  EXPECT_EQ(connect(crowded, {0, 0}), ncclInvalidUsage);
  expectFault("two ranks on one device");
  for (ncclComm_t comm : crowded)
    ncclCommAbort(comm);
}

} // namespace
} // namespace strew::sim
