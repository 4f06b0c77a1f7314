#include "runtime/cuda/CudaCall.h"

#include "runtime/cuda/Gemm.h"
#include "runtime/cuda/Status.h"

#include <algorithm>
#include <atomic>
#include <utility>

namespace strew::cuda {

/// Enough work to keep a device busy, and well below the 1,024 launches that its queue holds.
constexpr int64_t kEnqueuedPerMilestone = 128;

CudaCall::~CudaCall() {
  // Freeing memory waits for the device, and so for ever if a collective is stuck.
  device.cleanUp([&] {
    absl::Status status = device.awaitLastLaunch();
    if (!status.ok())
      device.communicators.abortGroups();
    // An earlier failure, which ends the wait too, has been reported.
    return device.waiter.hasFailed() ? absl::OkStatus() : status;
  });
}

absl::Status CudaCall::prepare() {
  events.resize(descriptor().eventCount);
  for (Event &event : events)
    STREW_CHECK_CALL(cudaEventCreateWithFlags, event.madeOn(device), cudaEventDisableTiming);
  STREW_CHECK_CALL(cudaEventCreateWithFlags, rejoin.madeOn(device), cudaEventDisableTiming);
  STREW_CHECK_CALL(cudaEventCreateWithFlags, milestone.madeOn(device), cudaEventDisableTiming);
  STREW_CHECK_CALL(cudaEventCreateWithFlags, start.madeOn(device), cudaEventDefault);
  STREW_CHECK_CALL(cudaEventCreateWithFlags, end.madeOn(device), cudaEventDefault);
  // Kernels write this through the same address, so the host can look without waiting for them.
  STREW_CHECK_CALL(cudaHostAlloc, flag.madeOn(device), sizeof(int32_t), cudaHostAllocMapped);
  **failureFlag() = 0;
  return prepareRoutines();
}

cudaStream_t CudaCall::streamOf(int64_t stream) const {
  if (stream != 0)
    return device.collectiveStream;
  return binding.stream ? static_cast<cudaStream_t>(*binding.stream) : device.defaultStream;
}

// A kernel that touches the wrong memory ruins the whole process's CUDA context.
absl::Status CudaCall::checkBuffers() {
  const abi::Entry &entry = descriptor().entries[binding.entry];
  checkedBuffers.resize(entry.arguments.size() + entry.results.size() + 1);
  auto checked = checkedBuffers.begin();
  auto checkOne = [&](const void *data, const char *role, size_t index) -> absl::Status {
    const void *&known = *checked++;
    if (!data || data == known)
      return absl::OkStatus();
    cudaPointerAttributes attributes;
    STREW_CHECK_CALL(cudaPointerGetAttributes, &attributes, data);
    if (attributes.type == cudaMemoryTypeUnregistered ||
        (attributes.type == cudaMemoryTypeDevice && attributes.device != device.ordinal))
      return absl::InvalidArgumentError(
          absl::StrCat(role, " ", index, " is not in the memory of GPU ", device.ordinal));
    known = data;
    return absl::OkStatus();
  };
  auto isOnGpu = [](const abi::Tensor &tensor, const abi::Buffer &buffer) {
    return !tensor.onHost && std::count(buffer.sizes, buffer.sizes + tensor.shape.size(), 0) == 0;
  };
  for (size_t i = 0; i < entry.arguments.size(); ++i)
    if (isOnGpu(entry.arguments[i], binding.arguments[i]))
      STREW_RETURN_IF_ERROR(checkOne(binding.arguments[i].data, "argument", i));
  for (size_t i = 0; i < entry.results.size(); ++i)
    if (isOnGpu(entry.results[i], binding.results[i]))
      STREW_RETURN_IF_ERROR(checkOne(binding.results[i].data, "result", i));
  return checkOne(binding.workspace, "the workspace of rank", rank());
}

absl::Status CudaCall::begin() {
  waitingSince.reset();
  hasForked = isTimed = hasMilestone = false;
  enqueuedSinceMilestone = 0;
  generation = device.communicators.generation();
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  STREW_CHECK_CALL(cudaStreamIsCapturing, streamOf(0), &capture);
  isCaptured = capture != cudaStreamCaptureStatusNone;
  STREW_RETURN_IF_ERROR(checkBuffers());
  if (isCaptured)
    return absl::OkStatus();
  STREW_RETURN_IF_ERROR(device.followLastLaunch(streamOf(0)));
  return STREW_CALL(cudaEventRecord, start, streamOf(0));
}

absl::Status CudaCall::join() {
  if (!hasForked)
    return absl::OkStatus();
  STREW_CHECK_CALL(cudaEventRecord, rejoin, streamOf(1));
  return STREW_CALL(cudaStreamWaitEvent, streamOf(0), rejoin, 0);
}

absl::Status CudaCall::finish() {
  // Compiled code does this too, unless it failed midway.
  STREW_RETURN_IF_ERROR(join());
  STREW_RETURN_IF_ERROR(freeLeftovers());
  if (isCaptured)
    return absl::OkStatus();
  STREW_CHECK_CALL(cudaEventRecord, end, streamOf(0));
  isTimed = true;
  return device.noteLaunch(streamOf(0));
}

absl::Status CudaCall::enqueue() {
  STREW_RETURN_IF_ERROR(begin());
  absl::Status status = run();
  status.Update(finish());
  isWarm |= status.ok() && binding.part != runtime::Part::Early;
  return status;
}

absl::StatusOr<bool> CudaCall::hasEnded() {
  // A graph is launched without strew, so all that can be known is whether its stream is idle.
  absl::StatusOr<bool> ended = true;
  if (isCaptured)
    ended = device.hasEnded(cudaStreamQuery(streamOf(0)), "cudaStreamQuery");
  else if (isTimed)
    ended = device.hasEnded(cudaEventQuery(end), "cudaEventQuery");
  if (!ended.ok() || *ended) {
    waitingSince.reset();
    return ended;
  }
  if (!waitingSince)
    waitingSince = Waiter::Clock::now();
  if (program.communicates())
    STREW_RETURN_IF_ERROR(device.waiter.mayGoOn("a collective", *waitingSince));
  return false;
}

absl::Status CudaCall::outcome() {
  // Aborted collectives end as if they had worked.
  if (program.communicates() && generation && generation != device.communicators.generation())
    return absl::CancelledError("the launch's collectives were aborted after a failure");
  if (!isCaptured)
    generation.reset();
  return takeFailedAssertion();
}

absl::Status CudaCall::takeFailedAssertion() {
  int32_t number = std::atomic_ref(**failureFlag()).exchange(0);
  return number == 0 ? absl::OkStatus()
                     : absl::AbortedError(descriptor().assertions.at(number - 1));
}

absl::StatusOr<double> CudaCall::seconds() const {
  float milliseconds = 0;
  if (isTimed)
    STREW_CHECK_CALL(cudaEventElapsedTime, &milliseconds, start, end);
  return milliseconds / 1e3;
}

absl::Status CudaCall::settleAfterAbort() {
  waitingSince.reset();
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  STREW_CHECK_CALL(cudaStreamIsCapturing, streamOf(0), &capture);
  if (capture != cudaStreamCaptureStatusNone)
    return absl::OkStatus();
  absl::Status status = STREW_CALL(cudaStreamSynchronize, streamOf(0));
  // The launch has already failed, and that first error is the one to report.
  takeFailedAssertion().IgnoreError();
  return status;
}

absl::Status CudaCall::collective(runtime::Plan &plan, const abi::Buffer *sources,
                                  const abi::Buffer &target, int64_t stream) {
  ++enqueuedSinceMilestone;
  auto meet = [&] {
    return isWarm || !device.meetings ? absl::OkStatus()
                                      : device.meetings->meet(plan.group, device.waiter);
  };
  STREW_RETURN_IF_ERROR(meet());
  STREW_RETURN_IF_ERROR(program.enqueueCollective(plan, sources, target, streamOf(stream)));
  return meet();
}

absl::Status CudaCall::product(int64_t index, const abi::Buffer *buffers, int64_t worker,
                               int64_t stream) {
  ++enqueuedSinceMilestone;
  STREW_ASSIGN_OR_RETURN(const BlasQueue queue, device.blasOn(streamOf(stream)));
  const abi::Product &product = descriptor().products[index];
  return enqueueProduct(queue, product, buffers, [&](const EpilogueParameters &parameters) {
    return program.launchHelper(epilogueKernelName(product), parameters, 1, queue.stream);
  });
}

absl::Status CudaCall::routine(runtime::RoutinePlan &plan, const abi::Buffer *buffers,
                               int64_t stream) {
  ++enqueuedSinceMilestone;
  return plan.run(buffers, streamOf(stream));
}

absl::Status CudaCall::launch(int64_t index, const int64_t *dimensions, int64_t sharedBytes,
                              void **parameters, int64_t stream) {
  if (std::count(dimensions, dimensions + 3, 0) > 0)
    return absl::OkStatus();
  ++enqueuedSinceMilestone;
  dim3 grid(dimensions[0], dimensions[1], dimensions[2]);
  dim3 block(dimensions[3], dimensions[4], dimensions[5]);
  return STREW_CALL(cudaLaunchKernel, program.kernel(index), grid, block, parameters, sharedBytes,
                    streamOf(stream));
}

absl::Status CudaCall::copy(void *to, const void *from, int64_t bytes, abi::Direction direction,
                            int64_t stream) {
  ++enqueuedSinceMilestone;
  if (direction == abi::Direction::OnDevice)
    return STREW_CALL(cudaMemcpyAsync, to, from, bytes, cudaMemcpyDeviceToDevice, streamOf(stream));
  if (isCaptured && direction == abi::Direction::Peek) {
    std::fill_n(static_cast<char *>(to), bytes, 0);
    return absl::OkStatus();
  }
  if (isCaptured)
    return absl::InvalidArgumentError("this program cannot be captured in a graph, since the host "
                                      "needs a value that the device computes");
  if (direction == abi::Direction::ToDevice)
    return STREW_CALL(cudaMemcpyAsync, to, from, bytes, cudaMemcpyHostToDevice, streamOf(stream));
  // The copy itself would block with no deadline.
  STREW_RETURN_IF_ERROR(device.drain(streamOf(stream)));
  STREW_RETURN_IF_ERROR(takeFailedAssertion());
  STREW_CHECK_CALL(cudaMemcpyAsync, to, from, bytes, cudaMemcpyDeviceToHost, streamOf(stream));
  return STREW_CALL(cudaStreamSynchronize, streamOf(stream));
}

absl::Status CudaCall::recordEvent(int64_t event, int64_t stream) {
  return STREW_CALL(cudaEventRecord, events[event], streamOf(stream));
}

absl::Status CudaCall::waitEvent(int64_t event, int64_t stream) {
  hasForked |= stream != 0;
  return STREW_CALL(cudaStreamWaitEvent, streamOf(stream), events[event], 0);
}

// A loop must not run far ahead of the device. What it enqueued would hold memory and outlast a
// cancellation, and CUDA blocks on a full queue with no deadline.
absl::Status CudaCall::beginIteration() {
  if (isCaptured || enqueuedSinceMilestone < kEnqueuedPerMilestone)
    return absl::OkStatus();
  enqueuedSinceMilestone = 0;
  if (std::exchange(hasMilestone, true))
    STREW_RETURN_IF_ERROR(device.await(milestone, "an earlier step of the loop"));
  if (std::atomic_ref(**failureFlag()).load() != 0) {
    // The flag keeps the kernels in flight from using bad offsets, so it stays until they end.
    STREW_RETURN_IF_ERROR(join());
    STREW_RETURN_IF_ERROR(device.drain(streamOf(0)));
    return takeFailedAssertion();
  }
  return STREW_CALL(cudaEventRecord, milestone, streamOf(0));
}

// cudaMalloc and cudaFree would wait for the device with no deadline, and cannot be captured.
absl::StatusOr<void *> CudaCall::allocate(int64_t bytes) {
  void *memory = nullptr;
  STREW_CHECK_CALL(cudaMallocAsync, &memory, bytes, streamOf(0));
  return memory;
}

absl::Status CudaCall::free(void *memory) {
  STREW_RETURN_IF_ERROR(join());
  return STREW_CALL(cudaFreeAsync, memory, streamOf(0));
}

absl::StatusOr<int32_t *> CudaCall::failureFlag() {
  return static_cast<int32_t *>(static_cast<void *>(flag));
}

} // namespace strew::cuda
