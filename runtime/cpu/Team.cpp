#include "runtime/cpu/Team.h"

#include "runtime/Errors.h"

#include <omp.h>
#include <sanitizer/tsan_interface.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <mutex>

// What `#pragma omp parallel` calls under GCC. Clang's pragma needs another runtime than oneDNN's.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" void GOMP_parallel(void (*body)(void *), void *data, unsigned threads, unsigned flags);

namespace strew::runtime::cpu {

// These spell out the ordering that OpenMP gives, which ThreadSanitizer cannot see.
#if __has_feature(thread_sanitizer)
static void noteAcquire(void *address) { __tsan_acquire(address); }
static void noteRelease(void *address) { __tsan_release(address); }
#else
static void noteAcquire(void *) {}
static void noteRelease(void *) {}
#endif

int64_t machineCores() {
  int64_t quota = 0;
  int64_t period = 0;
  std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period;
  const int64_t cores = std::max<int64_t>(1, sysconf(_SC_NPROCESSORS_ONLN));
  return quota > 0 && period > 0 ? std::clamp<int64_t>(quota / period, 1, cores) : cores;
}

int64_t allowedCores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
    return machineCores();
  return std::min<int64_t>(CPU_COUNT(&allowed), machineCores());
}

static const pid_t kLoadingProcess = getpid();

bool canCallerLeadTeam() { return getpid() == kLoadingProcess; }

TeamSize::TeamSize(int64_t size) : previous(omp_get_max_threads()) {
  omp_set_num_threads(static_cast<int>(size));
}

TeamSize::~TeamSize() { omp_set_num_threads(previous); }

int64_t teamSize() { return omp_get_max_threads(); }

absl::Status splitAmongTeam(int64_t count,
                            absl::FunctionRef<absl::Status(int64_t, int64_t, int64_t)> work) {
  if (count <= 1 || teamSize() == 1)
    return work(0, 0, count);

  struct Job {
    int64_t count;
    decltype(work) part;
    std::mutex mutex;
    absl::Status status;
  } job{count, work};

  auto body = [](void *data) {
    noteAcquire(data);
    auto &[count, part, mutex, status] = *static_cast<Job *>(data);
    const int64_t member = omp_get_thread_num();
    const int64_t members = omp_get_num_threads();
    auto start = [&](int64_t index) {
      return count / members * index + std::min(index, count % members);
    };
    if (member < count) {
      const TeamSize alone(1);
      const absl::Status outcome =
          guarded([&] { return part(member, start(member), start(member + 1)); });
      if (!outcome.ok()) {
        const std::scoped_lock lock(mutex);
        status.Update(outcome);
      }
    }
    noteRelease(data);
  };
  noteRelease(&job);
  GOMP_parallel(body, &job, /*threads=*/0, /*flags=*/0);
  noteAcquire(&job);
  return job.status;
}

} // namespace strew::runtime::cpu
