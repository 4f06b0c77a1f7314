// MPI can start only once in a process, so this is the runtime's only global state.

#include "runtime/mpi/Startup.h"

#include "runtime/backend/Waiting.h"

#include "absl/strings/str_cat.h"

#include <mpi.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <future>
#include <thread>
#include <utility>

namespace strew::runtime::mpi {

static std::atomic<bool> isProcessLost = false;

/// A forked process shares its parent's connections, and must leave them alone.
static bool isForked() {
  static const pid_t first = getpid();
  return getpid() != first;
}

namespace {

/// MPI must end on the thread that began it, which waits for the process to exit.
struct MainThread {
  void run() {
    int provided = 0;
    started.set_value(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided));
    exiting.get_future().wait();
    MPI_Finalize();
    finalized.set_value();
  }

  static MainThread &get() {
    static auto *thread = new MainThread;
    return *thread;
  }

  std::promise<int> started;
  std::promise<void> exiting;
  std::promise<void> finalized;
};

} // namespace

static void finalize() {
  int isFinalized = 0;
  MPI_Finalized(&isFinalized);
  if (isFinalized || isProcessLost || isForked())
    return;
  MainThread::get().exiting.set_value();
  MainThread::get().finalized.get_future().wait();
}

static absl::Status start(std::chrono::duration<double> timeout) {
  int isStarted = 0;
  MPI_Initialized(&isStarted);
  if (isStarted)
    return absl::OkStatus();

  // MPI_Init waits without limit for a process that never comes, so it gets a thread to leave
  // behind.
  std::future<int> outcome = MainThread::get().started.get_future();
  std::thread([] { MainThread::get().run(); }).detach();
  if (outcome.wait_until(deadlineAfter(timeout)) == std::future_status::timeout)
    return absl::DeadlineExceededError(
        absl::StrCat("not every rank started within ", timeout.count(), " s"));
  if (outcome.get() != MPI_SUCCESS)
    return absl::UnavailableError("MPI_Init_thread failed");
  std::atexit(finalize);
  return absl::OkStatus();
}

absl::Status ensureStarted(std::chrono::duration<double> timeout) {
  if (isForked())
    return absl::UnavailableError("a forked process cannot use its parent's MPI");
  static const absl::Status started = start(timeout);
  int isFinalized = 0;
  MPI_Finalized(&isFinalized);
  return isFinalized ? absl::UnavailableError("MPI has been finalised") : started;
}

void skipFinalizing() { isProcessLost = true; }

} // namespace strew::runtime::mpi
