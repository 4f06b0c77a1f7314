// Loads and launches kernels.

#include "test/gpu/simulator/Machine.h"
#include "test/gpu/simulator/Memory.h"
#include "test/gpu/simulator/Simulator.h"
#include "test/gpu/simulator/Twin.h"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <coroutine>
#include <cstring>
#include <numeric>
#include <optional>
#include <random>

using namespace strew::sim;

// NOLINTBEGIN(readability-identifier-naming): CUDA's names.

struct CUkern_st {
  std::string name;
  std::shared_ptr<const Twin> twin;
  /// The devices that have its code.
  std::set<int> loadedOn;
  std::map<int, uint32_t> launchesOn;
};

struct CUlib_st {
  std::map<std::string, CUkern_st> kernels;
};

namespace {

constexpr size_t kWarpSize = 32;
constexpr uint32_t kWholeWarp = 0xffffffff;

/// Runs a grid block by block. Within one, each warp runs alone as far as the next barrier, so a
/// missing barrier gives a wrong answer. The order of blocks, warps and lanes is drawn from `seed`.
class Launch {
public:
  Launch(const Work &work, const Twin &twin, const TwinKernel &kernel, uint32_t seed)
      : work(work), twin(twin), kernel(kernel), spans(kernel.sites.size()), random(seed) {}

  void run(dim3 grid, dim3 block, void **parameters) {
    Thread prototype{.blockSize = {block.x, block.y, block.z},
                     .gridSize = {grid.x, grid.y, grid.z},
                     .access = access,
                     .launch = this};
    threads.assign(size_t{block.x} * block.y * block.z, prototype);
    for (uint64_t index : inAnyOrder(uint64_t{grid.x} * grid.y * grid.z)) {
      for (std::span<char> shared : twin.sharedMemory)
        std::ranges::fill(shared, '\xff');
      coroutines.clear();
      for (size_t i = 0; i < threads.size(); ++i) {
        threads[i].thread = coordinates(i, block);
        threads[i].block = coordinates(index, grid);
        threads[i].state = Thread::Running;
        coroutines.push_back(
            std::coroutine_handle<>::from_address(kernel.start(parameters, &threads[i])));
      }
      try {
        runBlock();
      } catch (const Rejection &rejection) {
        fault = fault.value_or(rejection);
      }
      for (std::coroutine_handle<> coroutine : coroutines)
        coroutine.destroy();
      if (fault)
        throw *fault;
    }
    for (size_t site = 0; site < spans.size(); ++site)
      noteSpan(site);
  }

private:
  /// What a site has touched of one allocation.
  struct Span {
    Allocation *allocation = nullptr;
    const char *begin = nullptr;
    const char *end = nullptr;
  };

  static std::array<uint32_t, 3> coordinates(uint64_t index, dim3 size) {
    return {static_cast<uint32_t>(index % size.x), static_cast<uint32_t>(index / size.x % size.y),
            static_cast<uint32_t>(index / size.x / size.y)};
  }

  static size_t countIn(std::span<const Thread> some, Thread::State state) {
    return std::ranges::count(some, state, &Thread::state);
  }

  std::vector<size_t> inAnyOrder(size_t count) {
    std::vector<size_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random);
    return order;
  }

  void runBlock() {
    while (countIn(threads, Thread::Exited) < threads.size()) {
      for (size_t warp : inAnyOrder((threads.size() + kWarpSize - 1) / kWarpSize))
        runWarp(warp * kWarpSize);
      require(countIn(threads, Thread::AtBarrier) % threads.size() == 0, cudaErrorLaunchFailure,
              "only some threads of a block reach a barrier");
    }
  }

  void runWarp(size_t first) {
    auto warp = std::span(threads).subspan(first, std::min(kWarpSize, threads.size() - first));
    const std::vector<size_t> lanes = inAnyOrder(warp.size());
    while (true) {
      for (size_t lane : lanes) {
        coroutines[first + lane].resume();
        if (fault)
          throw *fault;
        if (coroutines[first + lane].done())
          warp[lane].state = Thread::Exited;
      }
      require(countIn(warp, Thread::Trapped) == 0, cudaErrorLaunchFailure, "a trap");
      if (countIn(warp, Thread::Exited) + countIn(warp, Thread::AtBarrier) == warp.size())
        return;
      shuffle(warp);
    }
  }

  static void shuffle(std::span<Thread> warp) {
    require(countIn(warp, warp[0].state) == kWarpSize, cudaErrorLaunchFailure,
            "only some threads of a warp reach a shuffle");
    std::array<uint32_t, kWarpSize> values{};
    std::ranges::transform(warp, values.begin(), &Thread::value);
    for (uint32_t lane = 0; lane < kWarpSize; ++lane) {
      Thread &thread = warp[lane];
      require(thread.mask == kWholeWarp && thread.clamp == kWarpSize - 1, cudaErrorLaunchFailure,
              "only shuffles of whole warps are simulated");
      uint32_t source = thread.state == Thread::AtShuffleXor ? lane ^ thread.lane : thread.lane;
      thread.value = values[source % kWarpSize];
    }
  }

  void noteSpan(size_t site) {
    if (const Span &span = spans[site]; span.allocation)
      span.allocation->noteUse(work, span.begin, span.end,
                               kernel.sites[site].writes ? Access::Write : Access::Read);
  }

  void *resolve(uint32_t index, char *address) {
    const Site &site = kernel.sites[index];
    require(reinterpret_cast<uintptr_t>(address) % site.alignment == 0, cudaErrorMisalignedAddress,
            "a misaligned access");
    Span &span = spans[index];
    const Allocation *known = span.allocation;
    if (!known || address < known->start || address >= known->start + known->size) {
      for (std::span<char> shared : twin.sharedMemory)
        if (address >= shared.data() && address + site.bytes <= shared.data() + shared.size())
          return address;
      noteSpan(index);
      span = {&Allocation::reachedBy(work, address), address, address};
    }
    span.begin = std::min<const char *>(span.begin, address);
    span.end = std::max<const char *>(span.end, address + site.bytes);
    return span.allocation->bytes(address, site.bytes);
  }

  /// An exception cannot cross the twin's frames, so a bad access goes to a dummy.
  static void *access(Thread *thread, uint32_t site, void *address) {
    auto &launch = *static_cast<Launch *>(thread->launch);
    try {
      return launch.resolve(site, static_cast<char *>(address));
    } catch (const Rejection &rejection) {
      launch.fault = launch.fault.value_or(rejection);
      return launch.dummy.data();
    }
  }

  const Work &work;
  const Twin &twin;
  const TwinKernel &kernel;
  std::vector<Span> spans;
  std::mt19937 random;
  std::vector<Thread> threads;
  std::vector<std::coroutine_handle<>> coroutines;
  std::optional<Rejection> fault;
  alignas(256) std::array<char, 256> dummy{};
};

void checkDimensions(dim3 grid, dim3 block, uint64_t maxThreads) {
  constexpr int kInvalid = cudaErrorInvalidConfiguration;
  require(grid.x && grid.y && grid.z && block.x && block.y && block.z, kInvalid,
          "an empty grid or block");
  require(grid.x <= INT32_MAX && grid.y <= 65535 && grid.z <= 65535, kInvalid, "too large a grid");
  require(block.z <= 64 &&
              uint64_t{block.x} * block.y * block.z <= std::min<uint64_t>(maxThreads, 1024),
          kInvalid, "too large a block");
}

CUkern_st &kernelOf(const void *func) {
  require(func, cudaErrorInvalidDeviceFunction, "a null kernel");
  return *static_cast<CUkern_st *>(const_cast<void *>(func));
}

} // namespace

extern "C" {

cudaError_t cudaLibraryLoadData(cudaLibrary_t *library, const void *code, cudaJitOption *, void **,
                                unsigned, cudaLibraryOption *, void **, unsigned) {
  return enter<cudaError_t>(__func__, [&](Machine &) {
    const auto *image = static_cast<const char *>(code);
    require(std::strncmp(image, kTwinTag.data(), kTwinTag.size()) == 0,
            cudaErrorNoKernelImageForDevice,
            "the image has no twin: use the test build of the tools");
    uint64_t size = 0;
    std::memcpy(&size, image + kTwinTag.size(), sizeof size);
    std::string llvmIr(image + kTwinTag.size() + sizeof size, size);

    // Every rank loads the same image.
    static auto *compiled = new std::map<std::string, std::weak_ptr<const Twin>>;
    std::shared_ptr<const Twin> twin = (*compiled)[llvmIr].lock();
    if (!twin)
      (*compiled)[llvmIr] = twin = std::make_shared<Twin>(compileTwin(llvmIr));
    *library = new CUlib_st;
    for (const auto &[name, kernel] : twin->kernels)
      (*library)->kernels[name] = {name, twin};
  });
}

cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
  return enter<cudaError_t>(__func__, [&](Machine &) { delete library; });
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t *pKernel, cudaLibrary_t library, const char *name) {
  return enter<cudaError_t>(__func__, [&](Machine &) {
    require(library->kernels.contains(name), cudaErrorSymbolNotFound, "no such kernel");
    *pKernel = &library->kernels[name];
  });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attr, const void *func) {
  return enter<cudaError_t>(__func__, [&](Machine &) {
    CUkern_st &kernel = kernelOf(func);
    kernel.loadedOn.insert(currentDevice());
    *attr = {};
    attr->maxThreadsPerBlock = static_cast<int>(kernel.twin->kernels.at(kernel.name).maxThreads);
  });
}

cudaError_t cudaLaunchKernel(const void *func, dim3 gridDim, dim3 blockDim, void **args,
                             size_t sharedMem, cudaStream_t stream) {
  return enter<cudaError_t>(__func__, [&](Machine &machine) {
    machine.streamOf(stream);
    CUkern_st &handle = kernelOf(func);
    const TwinKernel &kernel = handle.twin->kernels.at(handle.name);
    require(handle.loadedOn.contains(currentDevice()), cudaErrorInvalidDeviceFunction,
            "the kernel would be loaded lazily, which can deadlock beside a collective");
    checkDimensions(gridDim, blockDim, kernel.maxThreads);
    require(sharedMem == 0, cudaErrorInvalidValue, "dynamic shared memory is not simulated");

    std::vector<std::string> values;
    for (size_t size : kernel.parameterSizes)
      values.emplace_back(static_cast<const char *>(args[values.size()]), size);
    const uint32_t seed = 1000 * currentDevice() + handle.launchesOn[currentDevice()]++;
    auto run = [=, twin = handle.twin, &kernel](Work &work) mutable {
      std::vector<void *> parameters;
      for (std::string &value : values)
        parameters.push_back(value.data());
      Launch(work, *twin, kernel, seed).run(gridDim, blockDim, parameters.data());
      return true;
    };
    machine.enqueue(stream, {.name = "the kernel " + handle.name, .run = run});
  });
}

} // extern "C"

// NOLINTEND(readability-identifier-naming)
