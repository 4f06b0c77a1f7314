#ifndef STREW_TEST_GPU_KIT_ONERANK_H
#define STREW_TEST_GPU_KIT_ONERANK_H

#include "absl/status/status.h"

namespace strew::kit {

/// Takes a tensor through NCCL's collectives on one GPU, directly and then from a CUDA graph. The
/// compiler drops collectives among one rank, so this program is written against the ABI.
absl::Status checkOneRankCommunicator();

} // namespace strew::kit

#endif // STREW_TEST_GPU_KIT_ONERANK_H
