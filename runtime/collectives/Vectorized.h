#ifndef STREW_RUNTIME_COLLECTIVES_VECTORIZED_H
#define STREW_RUNTIME_COLLECTIVES_VECTORIZED_H

namespace strew::runtime {

template <typename Function>
[[gnu::target("avx2,fma,f16c"), gnu::flatten]] void runWithAvx2(const Function &function) {
  function();
}

/// Calls `function`, compiled for newer instructions than the build assumes if the processor has
/// them. What it calls in turn is so compiled only if it is inlined.
template <typename Function>
void vectorized(const Function &function) {
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return runWithAvx2(function);
  function();
}

} // namespace strew::runtime

#endif // STREW_RUNTIME_COLLECTIVES_VECTORIZED_H
