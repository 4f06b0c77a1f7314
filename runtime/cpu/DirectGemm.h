#ifndef STREW_RUNTIME_CPU_DIRECTGEMM_H
#define STREW_RUNTIME_CPU_DIRECTGEMM_H

#include "runtime/cpu/Gemm.h"

#include <memory>

namespace strew::runtime::cpu {

/// Products that oneDNN does. It keeps their primitives, for one thread.
class DirectGemm {
public:
  DirectGemm();
  ~DirectGemm();

  /// Does nothing and gives false if oneDNN has no fast way on this processor.
  bool tryToRun(const Gemm &gemm, bool isPacked = false);
  /// Whether it has a fast way if the rhs is packed.
  bool takesPacked(const Gemm &gemm);

private:
  struct State;
  State &ready();

  std::unique_ptr<State> state;
};

} // namespace strew::runtime::cpu

#endif // STREW_RUNTIME_CPU_DIRECTGEMM_H
