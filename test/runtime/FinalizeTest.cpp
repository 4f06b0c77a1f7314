// strew starts MPI, in a process of its own, and ends it at exit.

#include "test/runtime/Harness.h"

#include <mpi.h>

#include <cstdlib>

namespace strew::test {
namespace {

/// MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF.
int exitByThread(MPI_Comm, int, void *, void *) {
  int isMain = 0;
  MPI_Is_thread_main(&isMain);
  std::_Exit(isMain ? 3 : 4);
}

void startAndExit() {
  const strew_context_options options{
      .struct_size = sizeof options, .launch = STREW_MPI_WORLD, .rank_count = 1};
  strew_context *context = nullptr;
  ASSERT_SUCCEEDS(strew_context_create(&options, &context));
  strew_context_destroy(context);
  int key = 0;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, exitByThread, &key, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr);
  std::exit(0);
}

TEST(Mpi, EndsOnTheThreadThatBeganIt) {
  EXPECT_EXIT(startAndExit(), testing::ExitedWithCode(3), "");
}

} // namespace
} // namespace strew::test
