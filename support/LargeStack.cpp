#include "support/LargeStack.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstddef>

namespace strew {

constexpr size_t kLeastStackBytes = size_t{8} << 20;

static bool runOnStackOf(size_t bytes, const std::function<void()> &work) {
  // As a stack that grows down, it does not count against the limit on a process's data, and the
  // kernel leaves a gap below it.
  void *stack =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK | MAP_GROWSDOWN, -1, 0);
  if (stack == MAP_FAILED)
    return false;
  // A thread would do too, but malloc is slower in a process that has several.
  static thread_local const std::function<void()> *next = nullptr;
  next = &work;
  ucontext_t caller{}, callee{};
  getcontext(&callee);
  callee.uc_stack = {.ss_sp = stack, .ss_size = bytes};
  callee.uc_link = &caller;
  makecontext(&callee, [] { (*next)(); }, 0);
  swapcontext(&caller, &callee);
  munmap(stack, bytes);
  return true;
}

bool runOnLargeStack(const std::function<void()> &work) {
  // Under `ulimit -v`, most addresses must be left to the heap.
  rlimit addresses{};
  getrlimit(RLIMIT_AS, &addresses);
  const size_t memory = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  // A system that does not overcommit grants only what is free.
  for (size_t bytes = std::bit_floor(std::min<size_t>(memory, addresses.rlim_cur / 8));
       bytes >= kLeastStackBytes; bytes /= 16)
    if (runOnStackOf(bytes, work))
      return true;
  return false;
}

} // namespace strew
