// The threads of one rank. They are OpenMP's, because oneDNN uses those and two pools would
// compete.

#ifndef STREW_RUNTIME_CPU_TEAM_H
#define STREW_RUNTIME_CPU_TEAM_H

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

#include <cstdint>

namespace strew::runtime::cpu {

/// The cores that this process may use, and those that it shares with the rest of its container.
int64_t allowedCores();
int64_t machineCores();

/// False in a forked process. There, GCC's OpenMP would wait for ever for the team that the forking
/// thread had in the parent, so only new threads may start one.
bool canCallerLeadTeam();

/// While it lives, this thread's teams have `size` threads, itself included.
class TeamSize {
public:
  explicit TeamSize(int64_t size);
  TeamSize(const TeamSize &) = delete;
  TeamSize &operator=(const TeamSize &) = delete;
  ~TeamSize();

private:
  int previous;
};

/// How many threads a team started here would have. Within a team, that is 1.
int64_t teamSize();

/// Splits [0, count) evenly among a team, and calls `work(member, begin, end)` on each member.
absl::Status splitAmongTeam(int64_t count,
                            absl::FunctionRef<absl::Status(int64_t, int64_t, int64_t)> work);

} // namespace strew::runtime::cpu

#endif // STREW_RUNTIME_CPU_TEAM_H
