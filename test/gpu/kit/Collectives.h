// NCCL's collectives on one GPU, directly and then from a CUDA graph. The compiler drops
// collectives among one rank, so the program is written against the ABI.

#ifndef STREW_TEST_GPU_KIT_COLLECTIVES_H
#define STREW_TEST_GPU_KIT_COLLECTIVES_H

#include "absl/status/status.h"

namespace strew::kit {

absl::Status checkOneRankCommunicator();

/// Forks, so CUDA must not have been used. NCCL refuses two ranks on a GPU of one host, so each
/// process claims a host of its own. OutOfRange means that NCCL would not connect them.
absl::Status checkTwoRanksOnOneCard();

} // namespace strew::kit

#endif // STREW_TEST_GPU_KIT_COLLECTIVES_H
