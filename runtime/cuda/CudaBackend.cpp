// The CUDA back end: a GPU and a thread for each local rank.

#include "runtime/backend/Backend.h"
#include "runtime/backend/RankThreads.h"
#include "runtime/cuda/CudaCall.h"
#include "runtime/cuda/Device.h"
#include "runtime/cuda/DeviceProgram.h"
#include "runtime/cuda/Schedule.h"
#include "runtime/cuda/Status.h"

#include "absl/strings/numbers.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <numeric>
#include <set>

namespace strew::cuda {
namespace {

using runtime::onRank;
using runtime::RankCalls;

constexpr char kStagingVariable[] = "STREW_CUDA_STAGING_BYTES";

CudaCall &callOf(const std::unique_ptr<runtime::RankCall> &rank) {
  return static_cast<CudaCall &>(*rank);
}

/// Runs `work` on the GPU, from the caller's thread. The error names the rank.
absl::Status runOn(const Gpu &gpu, absl::FunctionRef<absl::Status()> work) {
  return onRank(gpu.rank, gpu.run(work));
}

class CudaModule final : public runtime::Module {
public:
  explicit CudaModule(runtime::Backend &backend) : backend(backend) {}

  absl::StatusOr<std::unique_ptr<runtime::RankCall>>
  prepare(const runtime::Binding &binding) override {
    DeviceProgram &program = programs[binding.rank - backend.options().firstRank];
    auto call = std::make_unique<CudaCall>(backend, binding, program);
    STREW_RETURN_IF_ERROR(runOn(program.device, [&] { return call->prepare(); }));
    return call;
  }

  runtime::Backend &backend;
  std::deque<DeviceProgram> programs;
};

class CudaBackend final : public runtime::Backend {
public:
  using Backend::Backend;

  ~CudaBackend() override {
    if (!threads)
      return;
    cleanUpEach([&](int64_t i) {
      if (!hasFailed())
        devices[i].communicators.destroyGroups();
      devices[i].communicators.abortAll();
      return absl::OkStatus();
    });
  }

  absl::Status open() {
    if (const char *text = std::getenv(kStagingVariable))
      if (!absl::SimpleAtoi(text, &stagingLimit) || stagingLimit <= 0)
        return absl::InvalidArgumentError(absl::StrCat(
            kStagingVariable, " must be a positive number of bytes, not '", text, "'"));
    STREW_ASSIGN_OR_RETURN(int present, countDevices());
    STREW_RETURN_IF_ERROR(adoptCommunicator());
    STREW_RETURN_IF_ERROR(chooseDevices(present));
    for (int ordinal : settings.devices)
      devices.emplace_back(settings.firstRank + std::ssize(devices), ordinal, Waiter(*this),
                           settings.localRankCount > 1 ? &meetings : nullptr);
    // Or every process would make a context on device 0 as it restored that.
    if (settings.processes)
      STREW_CHECK_CALL(cudaSetDevice, devices[0].ordinal);
    if (borrowed)
      devices[0].communicators.borrowParent(borrowed);
    STREW_ASSIGN_OR_RETURN(threads,
                           runtime::RankThreads::create(settings.localRankCount, /*spin=*/false));
    return onAllDevices([&](int64_t i) { return devices[i].open(); });
  }

  absl::StatusOr<void *> allocate(int64_t rank, size_t bytes) override {
    void *memory = nullptr;
    STREW_RETURN_IF_ERROR(
        deviceOf(rank).run([&] { return STREW_CALL(cudaMalloc, &memory, bytes); }));
    return memory;
  }

  void free(int64_t rank, void *memory) override {
    deviceOf(rank).cleanUp([&] { return STREW_CALL(cudaFree, memory); });
  }

  absl::Status write(int64_t rank, void *memory, const void *host, size_t bytes) override {
    return runOn(deviceOf(rank),
                 [&] { return copy(deviceOf(rank), memory, host, bytes, cudaMemcpyHostToDevice); });
  }

  absl::Status read(int64_t rank, const void *memory, void *host, size_t bytes) override {
    return runOn(deviceOf(rank),
                 [&] { return copy(deviceOf(rank), host, memory, bytes, cudaMemcpyDeviceToHost); });
  }

  absl::StatusOr<std::unique_ptr<runtime::Module>> load(const runtime::Program &program) override {
    clearFailure();
    auto module = std::make_unique<CudaModule>(*this);
    for (Device &device : devices)
      module->programs.emplace_back(device, program, stagingLimit);
    STREW_RETURN_IF_ERROR(onAllDevices([&](int64_t i) { return module->programs[i].load(); }));
    if (module->programs[0].communicates())
      STREW_RETURN_IF_ERROR(connect([&](int64_t i) { return module->programs[i].connect(); }));
    return module;
  }

  absl::Status launch(RankCalls ranks) override {
    // Only a failure since the program was loaded leaves anything to connect.
    if (!callOf(ranks[0]).program.isConnected())
      STREW_RETURN_IF_ERROR(connect([&](int64_t i) { return callOf(ranks[i]).program.connect(); }));
    meetings.reset();
    absl::Status status = onAllDevices([&](int64_t i) { return callOf(ranks[i]).enqueue(); });
    if (!status.ok())
      abort(ranks);
    return status;
  }

  absl::StatusOr<bool> poll(RankCalls ranks) override {
    bool ended = true;
    for (const auto &rank : ranks) {
      absl::Status status = runOn(deviceOf(rank->rank()), [&]() -> absl::Status {
        STREW_ASSIGN_OR_RETURN(bool own, callOf(rank).hasEnded());
        ended &= own;
        return absl::OkStatus();
      });
      if (!status.ok()) {
        absl::Status error = hasFailed() ? failure() : status;
        abort(ranks);
        return error;
      }
    }
    // A step that has ended leaves nothing to clean up, whatever went wrong in it.
    absl::Status outcome;
    if (ended)
      for (const auto &rank : ranks)
        outcome.Update(onRank(rank->rank(), callOf(rank).outcome()));
    STREW_RETURN_IF_ERROR(outcome);
    return ended;
  }

  absl::Status wait(RankCalls ranks) override {
    for (auto start = Waiter::Clock::now();; Waiter::pause(start))
      if (absl::StatusOr<bool> ended = poll(ranks); !ended.ok() || *ended)
        return ended.status();
  }

  /// GPUs share no clock, so this is the longest that any one took.
  absl::StatusOr<double> seconds(RankCalls ranks) override {
    double longest = 0;
    for (const auto &rank : ranks) {
      STREW_RETURN_IF_ERROR(runOn(deviceOf(rank->rank()), [&]() -> absl::Status {
        STREW_ASSIGN_OR_RETURN(double own, callOf(rank).seconds());
        longest = std::max(longest, own);
        return absl::OkStatus();
      }));
    }
    return longest;
  }

  absl::StatusOr<std::vector<int64_t>> allGather(std::span<const int64_t> words) override {
    if (settings.processes || settings.localRankCount == settings.rankCount || words.empty())
      return Backend::allGather(words);
    std::vector<int64_t> all(words.size() * settings.rankCount);
    STREW_RETURN_IF_ERROR(connect([&](int64_t) { return gatherByNccl(devices[0], words, all); }));
    return all;
  }

private:
  static absl::StatusOr<int> countDevices() {
    int count = 0;
    cudaError_t error = cudaGetDeviceCount(&count);
    if (error == cudaErrorInsufficientDriver || error == cudaErrorStubLibrary)
      return absl::UnavailableError("this machine has no NVIDIA driver for CUDA 13");
    if (error == cudaErrorNoDevice)
      return 0;
    STREW_RETURN_IF_ERROR(check(error, "cudaGetDeviceCount"));
    return count;
  }

  absl::Status adoptCommunicator() {
    if (settings.launch == STREW_NCCL_ID)
      givenId = *static_cast<const ncclUniqueId *>(settings.communicator);
    if (settings.launch != STREW_NCCL_COMMUNICATOR)
      return absl::OkStatus();
    borrowed = *static_cast<const ncclComm_t *>(settings.communicator);
    int count = 0, rank = 0, ordinal = 0;
    STREW_CHECK_CALL(ncclCommCount, borrowed, &count);
    STREW_CHECK_CALL(ncclCommUserRank, borrowed, &rank);
    STREW_CHECK_CALL(ncclCommCuDevice, borrowed, &ordinal);
    if (count != settings.rankCount)
      return absl::InvalidArgumentError(absl::StrCat(
          "the NCCL communicator has ", count, " ranks, and the context ", settings.rankCount));
    settings.firstRank = rank;
    settings.devices = {ordinal};
    return absl::OkStatus();
  }

  absl::Status chooseDevices(int present) {
    std::vector<int32_t> &chosen = settings.devices;
    if (chosen.empty()) {
      const auto &processes = settings.processes;
      // Slurm shows each process only its own GPU. NCCL finds out if they are all the same one.
      int64_t needed =
          processes && present != 1 ? processes->countOnHost() : settings.localRankCount;
      if (needed > present)
        return absl::UnavailableError(absl::StrCat("the program needs a GPU for each of ", needed,
                                                   " rank(s), and this machine has ", present));
      chosen.resize(settings.localRankCount);
      int64_t first = (processes ? processes->rankOnHost() : settings.firstRank) % present;
      std::iota(chosen.begin(), chosen.end(), first);
    }
    for (int ordinal : chosen)
      if (ordinal < 0 || ordinal >= present)
        return absl::UnavailableError(
            absl::StrCat("there is no GPU ", ordinal, "; this machine has ", present));
    if (std::set(chosen.begin(), chosen.end()).size() < chosen.size())
      return absl::InvalidArgumentError("two ranks cannot share a GPU");
    return absl::OkStatus();
  }

  Device &deviceOf(int64_t rank) { return devices[rank - settings.firstRank]; }

  /// The first rank has the caller's thread. The others keep their devices, since going back to
  /// device 0 would make a context there.
  absl::Status onOwnThread(int64_t i, absl::FunctionRef<absl::Status(int64_t)> work) const {
    if (i == 0)
      return devices[i].run([&] { return work(i); });
    STREW_CHECK_CALL(cudaSetDevice, devices[i].ordinal);
    return work(i);
  }

  /// Runs `work` for each local rank at once, on its GPU. The first failure ends the waits of the
  /// others.
  absl::Status onAllDevices(absl::FunctionRef<absl::Status(int64_t)> work) {
    threads->run([&](int64_t i) {
      if (absl::Status status = onOwnThread(i, work); !status.ok())
        fail(onRank(devices[i].rank, status));
    });
    return hasFailed() ? failure() : absl::OkStatus();
  }

  /// The same where an error cannot be returned. NCCL wants even aborts done at once.
  void cleanUpEach(absl::FunctionRef<absl::Status(int64_t)> work) {
    threads->run([&](int64_t i) { devices[i].warn(onOwnThread(i, work)); });
  }

  void abort(RankCalls ranks) {
    cleanUpEach([&](int64_t i) {
      devices[i].communicators.abortGroups();
      return callOf(ranks[i]).settleAfterAbort();
    });
  }

  absl::StatusOr<ncclUniqueId> newId() {
    if (settings.launch == STREW_NCCL_ID) {
      if (!givenId)
        return absl::UnavailableError("the ranks lost their connection; make a new context");
      return *std::exchange(givenId, std::nullopt);
    }
    ncclUniqueId id{};
    if (settings.firstRank == 0)
      STREW_RETURN_IF_ERROR(onRank(0, STREW_CALL(ncclGetUniqueId, &id)));
    if (settings.processes) {
      std::array<int64_t, sizeof id / sizeof(int64_t)> words;
      std::memcpy(words.data(), &id, sizeof id);
      STREW_ASSIGN_OR_RETURN(std::vector<int64_t> all, settings.processes->allGather(words));
      std::memcpy(&id, all.data(), sizeof id);
    }
    return id;
  }

  /// Runs `work` on idle devices that have a communicator of all ranks.
  absl::Status connect(absl::FunctionRef<absl::Status(int64_t)> work) {
    absl::StatusOr<ncclUniqueId> id = ncclUniqueId{};
    if (!devices[0].communicators.hasParent())
      id = newId();
    STREW_RETURN_IF_ERROR(id.status());
    auto connectOne = [&](Device &device, int64_t i) {
      STREW_RETURN_IF_ERROR(device.awaitLastLaunch());
      if (!device.communicators.hasParent())
        STREW_RETURN_IF_ERROR(device.communicators.makeParent(*id, settings.rankCount));
      return work(i);
    };
    absl::Status status = onAllDevices([&](int64_t i) { return connectOne(devices[i], i); });
    if (!status.ok())
      cleanUpEach([&](int64_t i) {
        devices[i].communicators.abortAll();
        return absl::OkStatus();
      });
    return status;
  }

  static absl::Status copy(Device &device, void *to, const void *from, size_t bytes,
                           cudaMemcpyKind kind) {
    STREW_RETURN_IF_ERROR(device.awaitLastLaunch());
    STREW_CHECK_CALL(cudaMemcpyAsync, to, from, bytes, kind, device.defaultStream);
    return STREW_CALL(cudaStreamSynchronize, device.defaultStream);
  }

  absl::Status gatherByNccl(Device &device, std::span<const int64_t> words,
                            std::span<int64_t> all) const {
    std::vector<int64_t> everyone(settings.rankCount);
    std::iota(everyone.begin(), everyone.end(), 0);
    STREW_RETURN_IF_ERROR(device.communicators.connect(everyone, everyone));
    DeviceMemory memory;
    STREW_CHECK_CALL(cudaMalloc, memory.madeOn(device), all.size_bytes());
    int64_t *own = static_cast<int64_t *>(static_cast<void *>(memory)) + device.rank * words.size();
    STREW_RETURN_IF_ERROR(
        copy(device, own, words.data(), words.size_bytes(), cudaMemcpyHostToDevice));
    absl::Status status = device.communicators.enqueue(everyone, [&](ncclComm_t communicator) {
      return STREW_CALL(ncclAllGather, own, memory, words.size(), ncclInt64, communicator,
                        device.defaultStream);
    });
    if (status.ok())
      status = device.drain(device.defaultStream);
    if (status.ok())
      return copy(device, all.data(), memory, all.size_bytes(), cudaMemcpyDeviceToHost);
    // Or freeing the memory would wait for the gather.
    device.communicators.abortGroups();
    return status;
  }

  int64_t stagingLimit = kDefaultStagingLimit;
  ncclComm_t borrowed = nullptr;
  /// It serves only once.
  std::optional<ncclUniqueId> givenId;
  Meetings meetings;
  std::deque<Device> devices;
  std::unique_ptr<runtime::RankThreads> threads;
};

} // namespace
} // namespace strew::cuda

void strewMakeCudaBackend(const strew::runtime::BackendOptions &options,
                          absl::StatusOr<std::unique_ptr<strew::runtime::Backend>> &backend) {
  auto made = std::make_unique<strew::cuda::CudaBackend>(options);
  if (absl::Status status = made->open(); status.ok())
    backend = std::move(made);
  else
    backend = status;
}
