// Products of a few rows with a packed weight, as in decoding a batch. Their time goes to reading
// the weight, and unlike oneDNN's kernel this one fetches ahead while it multiplies.

#ifndef STREW_RUNTIME_CPU_PANELGEMM_H
#define STREW_RUNTIME_CPU_PANELGEMM_H

#include "runtime/cpu/Gemm.h"

#include "absl/status/status.h"

namespace strew::runtime::cpu {

inline constexpr int64_t kMostPanelRows = 16;

bool isFasterByPanels(const Gemm &gemm);

/// Uses the whole team.
absl::Status multiplyByPanels(const Gemm &gemm);

} // namespace strew::runtime::cpu

#endif // STREW_RUNTIME_CPU_PANELGEMM_H
