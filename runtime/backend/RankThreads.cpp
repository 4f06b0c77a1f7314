#include "runtime/backend/RankThreads.h"

#include "absl/debugging/leak_check.h"
#include "absl/strings/str_cat.h"

#include <system_error>
#include <utility>

namespace strew::runtime {

constexpr uint32_t kAllBits = ~uint32_t{0};

absl::StatusOr<std::unique_ptr<RankThreads>> RankThreads::create(int64_t count, bool spin,
                                                                 bool borrows) {
  std::unique_ptr<RankThreads> pool(new RankThreads(spin, borrows));
  for (int64_t index = borrows ? 1 : 0; index < count; ++index) {
    try {
      pool->threads.emplace_back(&RankThreads::serve, pool.get(), index);
    } catch (const std::system_error &error) {
      return absl::ResourceExhaustedError(
          absl::StrCat("rank ", index, ": cannot start a thread: ", error.what()));
    }
  }
  return pool;
}

RankThreads::~RankThreads() {
  if (isInherited()) {
    // A thread that does not exist can be neither joined nor detached.
    absl::IgnoreLeak(new std::vector(std::move(threads)));
    return;
  }
  job = nullptr;
  ++started.value;
  started.wakeAll();
  for (std::thread &thread : threads)
    thread.join();
}

void RankThreads::run(absl::FunctionRef<void(int64_t)> work) {
  if (threads.empty())
    return work(0);
  job = &work;
  running = std::ssize(threads);
  const uint32_t earlierJobs = started.value++;
  started.wakeAll();
  if (borrows)
    work(0);
  finished.await(earlierJobs, kAllBits, spin && borrows);
}

void RankThreads::serve(int64_t index) {
  for (uint32_t jobs = 0;; ++jobs) {
    started.await(jobs, kAllBits, spin);
    if (!job)
      return;
    (*job)(index);
    if (--running == 0) {
      ++finished.value;
      finished.wakeAll();
    }
  }
}

} // namespace strew::runtime
