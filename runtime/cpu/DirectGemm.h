#ifndef STREW_RUNTIME_CPU_DIRECTGEMM_H
#define STREW_RUNTIME_CPU_DIRECTGEMM_H

#include "runtime/cpu/Gemm.h"

#include <memory>

namespace strew::runtime::cpu {

/// Products that oneDNN does on the operands as they lie. It keeps their primitives, for one
/// thread.
class DirectGemm {
public:
  DirectGemm();
  ~DirectGemm();

  /// Does nothing and gives false if oneDNN has no fast way on this processor.
  bool tryToRun(const Gemm &gemm);

private:
  struct State;
  std::unique_ptr<State> state;
};

} // namespace strew::runtime::cpu

#endif // STREW_RUNTIME_CPU_DIRECTGEMM_H
