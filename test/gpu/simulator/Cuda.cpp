// The CUDA runtime's devices, memory, streams, events and graphs.

#include "test/gpu/simulator/Machine.h"
#include "test/gpu/simulator/Memory.h"

#include <cuda_runtime_api.h>

#include <chrono>
#include <cstring>
#include <ranges>
#include <utility>

using namespace strew::sim;

// NOLINTBEGIN(readability-identifier-naming): CUDA's names.

struct CUevent_st {
  using Time = std::chrono::steady_clock::time_point;

  int device = 0;
  bool isTimed = false;
  WorkPtr recorded;
  std::shared_ptr<Capture> capture;
  std::shared_ptr<Time> time = std::make_shared<Time>();
};

struct CUgraph_st {
  std::vector<WorkPtr> work;
  std::set<std::shared_ptr<void>> held;
};

struct CUgraphExec_st : CUgraph_st {};

namespace {

template <typename Body>
cudaError_t call(const char *name, Body body) {
  return enter<cudaError_t>(name, [&](Machine &machine) {
    if (machine.deviceCount <= 0)
      return machine.deviceCount < 0 ? cudaErrorInsufficientDriver : cudaErrorNoDevice;
    if constexpr (std::is_void_v<decltype(body(machine))>) {
      body(machine);
      return cudaSuccess;
    } else {
      return body(machine);
    }
  });
}

void forbidInCapture(const Machine &machine) {
  require(machine.activeCaptures == 0, cudaErrorStreamCaptureUnsupported,
          "not allowed while a stream is captured");
}

cudaError_t outcome(const Machine &machine, bool done) {
  if (machine.poisoned)
    return cudaErrorLaunchFailure;
  return done ? cudaSuccess : cudaErrorNotReady;
}

bool isOnDevice(const void *address) {
  const Allocation *allocation = Allocation::find(address);
  return allocation && allocation->device != Allocation::kHost;
}

void beginCapture(CUstream_st &stream, const std::shared_ptr<Capture> &capture) {
  stream.capture = capture;
  stream.lastBeforeCapture = std::exchange(stream.last, nullptr);
  capture->streams.push_back(&stream);
}

/// Whether all the captured work leads to `last`.
bool isJoined(const Capture &capture, const WorkPtr &last) {
  std::set<Work *> reached{last.get()};
  for (const WorkPtr &work : std::views::reverse(capture.work)) {
    if (!reached.contains(work.get()))
      return false;
    for (const WorkPtr &earlier : work->after)
      reached.insert(earlier.get());
  }
  return true;
}

} // namespace

extern "C" {

const char *cudaGetErrorString(cudaError_t error) {
  switch (error) {
  case cudaErrorInsufficientDriver:
    return "CUDA driver version is insufficient for CUDA runtime version";
  case cudaErrorMemoryAllocation:
    return "out of memory";
  default:
    return "the simulated device found a fault";
  }
}

/// The last error is not simulated: every call's own status must be checked.
cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaGetDeviceCount(int *count) {
  return call(__func__, [&](Machine &machine) { *count = machine.deviceCount; });
}

cudaError_t cudaGetDevice(int *device) {
  return call(__func__, [&](Machine &) { *device = currentDevice(); });
}

cudaError_t cudaSetDevice(int device) {
  return call(__func__, [&](Machine &machine) {
    require(device >= 0 && device < machine.deviceCount, cudaErrorInvalidDevice, "no such device");
    currentDevice() = device;
  });
}

cudaError_t cudaMalloc(void **devPtr, size_t size) {
  return call(__func__, [&](Machine &machine) {
    forbidInCapture(machine);
    *devPtr = Allocation::create(size, currentDevice());
  });
}

// In a graph, the memory has one address for all launches, and is kept.
cudaError_t cudaMallocAsync(void **devPtr, size_t size, cudaStream_t hStream) {
  return call(__func__, [&](Machine &machine) {
    *devPtr = Allocation::create(size, machine.streamOf(hStream).device);
    // A write, so that a use which does not follow it is a race.
    machine.enqueue(hStream,
                    {.name = "cudaMallocAsync", .run = [memory = *devPtr, size](Work &work) {
                       Allocation::reachedBy(work, memory)
                           .noteUse(work, static_cast<char *>(memory),
                                    static_cast<char *>(memory) + size, Access::Write);
                       return true;
                     }});
  });
}

cudaError_t cudaFreeAsync(void *devPtr, cudaStream_t hStream) {
  return call(__func__, [&](Machine &machine) {
    require(isOnDevice(devPtr), cudaErrorInvalidValue, "not device memory");
    auto release = [devPtr, isKept = machine.streamOf(hStream).capture != nullptr](Work &work) {
      Allocation &own = Allocation::reachedBy(work, devPtr);
      own.noteUse(work, own.start, own.start + own.size, Access::Write);
      if (!isKept)
        Allocation::destroy(devPtr);
      return true;
    };
    machine.enqueue(hStream, {.name = "cudaFreeAsync", .run = release});
  });
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned) {
  return call(__func__, [&](Machine &machine) {
    forbidInCapture(machine);
    *pHost = Allocation::create(size, Allocation::kHost);
  });
}

cudaError_t cudaFree(void *devPtr) {
  return call(__func__, [&](Machine &machine) {
    forbidInCapture(machine);
    if (!devPtr)
      return;
    require(isOnDevice(devPtr), cudaErrorInvalidValue, "not device memory");
    machine.waitForDevice(Allocation::find(devPtr)->device);
    Allocation::destroy(devPtr);
  });
}

cudaError_t cudaFreeHost(void *ptr) {
  return call(__func__, [&](Machine &machine) {
    forbidInCapture(machine);
    require(!isOnDevice(ptr), cudaErrorInvalidValue, "not host memory");
    machine.waitForDevice(currentDevice());
    Allocation::destroy(ptr);
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *attributes, const void *ptr) {
  return call(__func__, [&](Machine &) {
    const Allocation *allocation = Allocation::find(ptr);
    *attributes = {};
    if (!allocation)
      attributes->type = cudaMemoryTypeUnregistered;
    else
      attributes->type = isOnDevice(ptr) ? cudaMemoryTypeDevice : cudaMemoryTypeHost;
    attributes->device = allocation ? allocation->device : cudaInvalidDeviceId;
  });
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return call(__func__, [&](Machine &machine) {
    machine.streamOf(stream);
    if (count == 0)
      return cudaSuccess;
    bool toDevice = kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice;
    bool fromDevice = kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice;
    require(toDevice == isOnDevice(dst) && fromDevice == isOnDevice(src),
            cudaErrorInvalidMemcpyDirection, "the pointers do not match the direction");
    const auto *from = static_cast<const char *>(src);
    auto *to = static_cast<char *>(dst);
    require(from + count <= to || to + count <= from, cudaErrorInvalidValue, "the ranges overlap");

    // Pageable memory is read before the call returns, and written by then too.
    bool readsPageable = !Allocation::find(src), writesPageable = !Allocation::find(dst);
    if (readsPageable || writesPageable)
      require(!stream->capture, cudaErrorStreamCaptureUnsupported, "a capture of pageable memory");
    std::string staged = readsPageable ? std::string(from, count) : "";
    auto copy = [=](Work &work) {
      std::memcpy(writesPageable ? to : touch(work, to, count, Access::Write),
                  readsPageable ? staged.data() : touch(work, from, count, Access::Read), count);
      return true;
    };
    WorkPtr work = machine.enqueue(stream, {.name = "cudaMemcpyAsync", .run = copy});
    if (writesPageable)
      machine.wait(work);
    return outcome(machine, true);
  });
}

cudaError_t cudaMemcpy2DAsync(void *dst, size_t dpitch, const void *src, size_t spitch,
                              size_t width, size_t height, cudaMemcpyKind kind,
                              cudaStream_t stream) {
  return call(__func__, [&](Machine &machine) {
    machine.streamOf(stream);
    require(kind == cudaMemcpyDeviceToDevice, cudaErrorInvalidValue,
            "only this direction is simulated");
    require(width <= dpitch && width <= spitch, cudaErrorInvalidPitchValue,
            "rows wider than their pitch");
    // Backwards, so that an overlap shows.
    auto copy = [=](Work &work) {
      for (size_t row = height; width > 0 && row-- > 0;)
        std::memmove(
            touch(work, static_cast<char *>(dst) + row * dpitch, width, Access::Write),
            touch(work, static_cast<const char *>(src) + row * spitch, width, Access::Read), width);
      return true;
    };
    machine.enqueue(stream, {.name = "cudaMemcpy2DAsync", .run = copy});
  });
}

cudaError_t cudaMemset2DAsync(void *devPtr, size_t pitch, int value, size_t width, size_t height,
                              cudaStream_t stream) {
  return call(__func__, [&](Machine &machine) {
    machine.streamOf(stream);
    require(width <= pitch, cudaErrorInvalidValue, "rows wider than their pitch");
    auto fill = [=](Work &work) {
      for (size_t row = 0; width > 0 && row < height; ++row)
        std::memset(touch(work, static_cast<char *>(devPtr) + row * pitch, width, Access::Write),
                    value, width);
      return true;
    };
    machine.enqueue(stream, {.name = "cudaMemset2DAsync", .run = fill});
  });
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority) {
  return call(__func__, [&](Machine &) {
    *leastPriority = 0;
    *greatestPriority = -5;
  });
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned flags, int) {
  return call(__func__, [&](Machine &machine) {
    require(flags == cudaStreamNonBlocking, cudaErrorInvalidValue,
            "only non-blocking streams are simulated");
    *pStream = new CUstream_st{.device = currentDevice(), .lane = machine.nextId()};
    machine.streams.insert(*pStream);
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return call(__func__, [&](Machine &machine) {
    require(machine.streams.erase(stream) == 1, cudaErrorInvalidResourceHandle, "not a stream");
    delete stream;
  });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return call(__func__, [&](Machine &machine) {
    forbidInCapture(machine);
    return outcome(machine, machine.poll(machine.streamOf(stream).last));
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return call(__func__, [&](Machine &machine) {
    forbidInCapture(machine);
    machine.wait(machine.streamOf(stream).last);
    return outcome(machine, true);
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
  return call(__func__, [&](Machine &) {
    *event =
        new CUevent_st{.device = currentDevice(), .isTimed = !(flags & cudaEventDisableTiming)};
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return call(__func__, [&](Machine &) { delete event; });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return call(__func__, [&](Machine &machine) {
    require(event->device == machine.streamOf(stream).device, cudaErrorInvalidResourceHandle,
            "the event belongs to another device");
    auto stamp = [time = event->time](Work &) {
      *time = std::chrono::steady_clock::now();
      return true;
    };
    event->recorded = machine.enqueue(stream, {.name = "cudaEventRecord", .run = stamp});
    event->capture = stream->capture;
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  return call(__func__, [&](Machine &machine) {
    machine.streamOf(stream);
    require(event->recorded != nullptr, cudaErrorInvalidValue, "the event was never recorded");
    if (event->capture && event->capture->origin && !stream->capture)
      beginCapture(*stream, event->capture);
    require(event->capture == stream->capture, cudaErrorStreamCaptureIsolation,
            "a wait across the edge of a capture");
    machine.enqueue(stream, {.name = "cudaStreamWaitEvent", .after = {event->recorded}});
  });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return call(__func__, [&](Machine &machine) {
    forbidInCapture(machine);
    require(!event->capture, cudaErrorCapturedEvent, "the event was recorded in a capture");
    return outcome(machine, machine.poll(event->recorded));
  });
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
  return call(__func__, [&](Machine &) {
    for (cudaEvent_t event : {start, end})
      require(event->isTimed && event->recorded && event->recorded->done &&
                  event->device == start->device,
              cudaErrorInvalidResourceHandle, "an event has no time on this device");
    *ms = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus *pCaptureStatus) {
  return call(__func__, [&](Machine &machine) {
    *pCaptureStatus = machine.streamOf(stream).capture ? cudaStreamCaptureStatusActive
                                                       : cudaStreamCaptureStatusNone;
  });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  return call(__func__, [&](Machine &machine) {
    require(!machine.streamOf(stream).capture, cudaErrorIllegalState, "already captured");
    beginCapture(*stream, std::make_shared<Capture>(Capture{.origin = stream}));
    ++machine.activeCaptures;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph) {
  return call(__func__, [&](Machine &machine) {
    std::shared_ptr<Capture> capture = machine.streamOf(stream).capture;
    require(capture && capture->origin == stream, cudaErrorStreamCaptureUnmatched,
            "the capture did not begin on this stream");
    bool joined = isJoined(*capture, stream->last);
    for (cudaStream_t member : capture->streams) {
      member->last = std::move(member->lastBeforeCapture);
      member->capture = nullptr;
    }
    capture->origin = nullptr;
    --machine.activeCaptures;
    require(joined, cudaErrorStreamCaptureUnjoined, "a stream did not rejoin the capture");
    *pGraph = new CUgraph_st{std::move(capture->work), std::exchange(capture->held, {})};
  });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *pGraphExec, cudaGraph_t graph,
                                 unsigned long long) {
  return call(__func__, [&](Machine &) { *pGraphExec = new CUgraphExec_st{*graph}; });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  return call(__func__, [&](Machine &machine) {
    require(!machine.streamOf(stream).capture, cudaErrorStreamCaptureUnsupported,
            "a launch of a graph into a capture");
    WorkPtr start = machine.enqueue(stream, {.name = "cudaGraphLaunch"});
    std::map<const Work *, WorkPtr> copies;
    std::map<int64_t, int64_t> lanes;
    Work end{.name = "cudaGraphLaunch"};
    for (const WorkPtr &original : graphExec->work) {
      auto copy = std::make_shared<Work>(*original);
      copy->lane = lanes.try_emplace(original->lane, machine.nextId()).first->second;
      for (WorkPtr &earlier : copy->after)
        earlier = copies.at(earlier.get());
      copy->after.push_back(start);
      machine.submit(copy);
      copies[original.get()] = copy;
      end.after = {copy};
    }
    machine.enqueue(stream, std::move(end));
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return call(__func__, [&](Machine &machine) {
    delete graph;
    machine.notify();
  });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
  return call(__func__, [&](Machine &machine) {
    delete graphExec;
    machine.notify();
  });
}

} // extern "C"

// NOLINTEND(readability-identifier-naming)

// For tests in Python, whose arrays stand for those of a framework on the device.
extern "C" cudaError_t strewSimAdopt(char *start, size_t size, int device) {
  return call(__func__, [&](Machine &) { Allocation::adopt(start, size, device); });
}

extern "C" cudaError_t strewSimRelease(const void *start) {
  return call(__func__, [&](Machine &) { Allocation::destroy(start); });
}
