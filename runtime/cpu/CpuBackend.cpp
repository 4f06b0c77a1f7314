// Ranks that are threads of this process or one for each process.

#include "runtime/Errors.h"
#include "runtime/backend/Backend.h"
#include "runtime/backend/RankThreads.h"
#include "runtime/cpu/Collectives.h"
#include "runtime/cpu/Convolution.h"
#include "runtime/cpu/Multiplier.h"
#include "runtime/cpu/Team.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace strew::runtime::cpu {
namespace {

constexpr size_t kHugePage = size_t{1} << 21;

class CpuRank final : public RankCall {
public:
  CpuRank(Backend &backend, Collectives &collectives, const Binding &binding)
      : RankCall(backend, binding), collectives(collectives),
        multiplier(binding.workerCount, packable) {}

  PackableBuffers packable;

private:
  absl::Status collective(Plan &plan, const abi::Buffer *sources, const abi::Buffer &target,
                          int64_t) override {
    return collectives.perform(rank(), plan, sources, target);
  }

  bool readsAbridgedPlans() const override { return collectives.readsAbridgedPlans(); }

  absl::Status product(int64_t index, const abi::Buffer *buffers, int64_t worker,
                       int64_t) override {
    return multiplier.multiply(descriptor().products[index], buffers, worker);
  }

  PlannedRoutine planRoutine(const RoutineCall &call) override { return planConvolution(call); }

  absl::Status parallelFor(int64_t count, abi::Task task, void *closure) override {
    return splitAmongTeam(count, [&](int64_t worker, int64_t begin, int64_t end) {
      return runTask(worker, task, closure, begin, end);
    });
  }

  Collectives &collectives;
  Multiplier multiplier;
};

class CpuModule final : public Module {
public:
  CpuModule(Backend &backend, Collectives &collectives)
      : backend(backend), collectives(collectives) {}

  absl::StatusOr<std::unique_ptr<RankCall>> prepare(const Binding &binding) override {
    return std::make_unique<CpuRank>(backend, collectives, binding);
  }

private:
  Backend &backend;
  Collectives &collectives;
};

class CpuBackend final : public Backend {
public:
  using Backend::Backend;

  absl::Status start() {
    // mpirun may have bound this process to cores of its own already.
    const int64_t share =
        settings.processes
            ? std::min(allowedCores(), machineCores() / settings.processes->countOnHost())
            : allowedCores() / settings.rankCount;
    workers = settings.threadsPerRank > 0 ? settings.threadsPerRank : std::max<int64_t>(share, 1);
    spin = workers <= share;
    STREW_ASSIGN_OR_RETURN(collectives, settings.processes
                                            ? makeMessageCollectives(*this)
                                            : makeSharedMemoryCollectives(*this, spin));
    return startThreads();
  }

  int64_t workerCount() const override { return workers; }

  absl::StatusOr<void *> allocate(int64_t, size_t bytes) override {
    const bool isHuge = bytes >= kHugePage;
    void *memory = nullptr;
    if (posix_memalign(&memory, isHuge ? kHugePage : abi::kAlignment, bytes) != 0)
      return absl::ResourceExhaustedError(absl::StrCat("out of memory for ", bytes, " bytes"));
    // Products stride through their operands, which costs a TLB entry a row on small pages.
    if (isHuge)
      madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
    return memory;
  }

  void free(int64_t, void *memory) override {
    sealed.forget(memory);
    std::free(memory);
  }

  absl::Status write(int64_t, void *memory, const void *host, size_t bytes) override {
    if (const std::shared_ptr<SealedBuffer> buffer = sealed.find(memory))
      buffer->unpack();
    std::memcpy(memory, host, bytes);
    return absl::OkStatus();
  }

  absl::Status read(int64_t, const void *memory, void *host, size_t bytes) override {
    if (const std::shared_ptr<SealedBuffer> buffer = sealed.find(memory))
      buffer->read(static_cast<const std::byte *>(memory), {static_cast<std::byte *>(host), bytes});
    else
      std::memcpy(host, memory, bytes);
    return absl::OkStatus();
  }

  void seal(int64_t rank, void *memory, size_t bytes) override {
    sealed.seal(rank, {static_cast<std::byte *>(memory), bytes});
  }

  void unseal(void *memory) override {
    if (const std::shared_ptr<SealedBuffer> buffer = sealed.forget(memory))
      buffer->release();
  }

  absl::StatusOr<std::unique_ptr<Module>> load(const Program &) override {
    return std::make_unique<CpuModule>(*this, *collectives);
  }

  absl::Status launch(RankCalls ranks) override {
    if (threads->isInherited())
      STREW_RETURN_IF_ERROR(startThreads());
    collectives->reset();
    for (const std::unique_ptr<RankCall> &rank : ranks)
      static_cast<CpuRank &>(*rank).packable.update(sealed, rank->bound());
    threads->run([&](int64_t index) {
      const TeamSize team(ranks[index]->bound().workerCount);
      ranks[index]->run().IgnoreError();
    });
    for (const std::unique_ptr<RankCall> &rank : ranks)
      STREW_RETURN_IF_ERROR(rank->freeLeftovers());
    return settings.processes ? settings.processes->agree(failure()) : failure();
  }

private:
  absl::Status startThreads() {
    STREW_ASSIGN_OR_RETURN(threads, RankThreads::create(settings.localRankCount, spin,
                                                        workers == 1 || canCallerLeadTeam()));
    return absl::OkStatus();
  }

  bool survivesFork() const override { return !settings.processes; }
  void wake() override { collectives->interrupt(); }

  int64_t workers = 1;
  bool spin = false;
  std::unique_ptr<Collectives> collectives;
  std::unique_ptr<RankThreads> threads;
  SealedMemory sealed;
};

} // namespace
} // namespace strew::runtime::cpu

void strewMakeCpuBackend(const strew::runtime::BackendOptions &options,
                         absl::StatusOr<std::unique_ptr<strew::runtime::Backend>> &backend) {
  auto made = std::make_unique<strew::runtime::cpu::CpuBackend>(options);
  if (absl::Status status = made->start(); !status.ok())
    backend = std::move(status);
  else
    backend = std::move(made);
}
