// How the NCCL ranks of different processes reach each other: by files in the folder that
// STREW_SIMULATED_MAILBOX names. Each process still has a machine of its own.

#ifndef STREW_TEST_GPU_SIMULATOR_MAILBOX_H
#define STREW_TEST_GPU_SIMULATOR_MAILBOX_H

#include <optional>
#include <string>

namespace strew::sim {

bool hasMailbox();

/// Does nothing if a letter of that name has been posted.
void postLetter(const std::string &name, const std::string &bytes);

std::optional<std::string> findLetter(const std::string &name);

} // namespace strew::sim

#endif // STREW_TEST_GPU_SIMULATOR_MAILBOX_H
