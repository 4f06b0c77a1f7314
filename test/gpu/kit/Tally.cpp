#include "test/gpu/kit/Tally.h"

#include "absl/strings/str_cat.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <iostream>

namespace strew::kit {
namespace {

constexpr unsigned kSecondsForEach = 90;

struct Tally {
  size_t done() const { return passed + failed + skipped; }

  void add(const std::string &name, const absl::Status &outcome) {
    const bool isSkipped = absl::IsOutOfRange(outcome);
    ++(outcome.ok() ? passed : (isSkipped ? skipped : failed));
    std::cerr << (outcome.ok() ? "ok    " : (isSkipped ? "skip  " : "FAIL  ")) << name
              << (outcome.ok() ? "" : ": ") << outcome.message() << '\n';
  }

  size_t passed;
  size_t failed;
  size_t skipped;
};

} // namespace

int checkApart(std::span<const std::string> names,
               absl::FunctionRef<absl::Status(const std::string &)> check) {
  void *shared =
      mmap(nullptr, sizeof(Tally), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED)
    return EXIT_FAILURE;
  Tally &tally = *static_cast<Tally *>(shared);
  while (tally.done() < names.size()) {
    const pid_t child = fork();
    if (child == 0) {
      for (const size_t failed = tally.failed;
           tally.done() < names.size() && tally.failed == failed;) {
        alarm(kSecondsForEach);
        const std::string &name = names[tally.done()];
        tally.add(name, check(name));
      }
      _exit(EXIT_SUCCESS);
    }
    int status = 0;
    if (child < 0 || waitpid(child, &status, 0) < 0)
      return EXIT_FAILURE;
    if (status != 0 && tally.done() < names.size())
      tally.add(names[tally.done()],
                absl::InternalError(
                    absl::StrCat("its process ended: ",
                                 WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "an exit")));
  }
  std::cerr << tally.passed << " passed, " << tally.failed << " failed, " << tally.skipped
            << " skipped\n";
  return tally.failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

} // namespace strew::kit
