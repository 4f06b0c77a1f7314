#ifndef STREW_RUNTIME_COLLECTIVES_VECTORIZED_H
#define STREW_RUNTIME_COLLECTIVES_VECTORIZED_H

#include <type_traits>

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

template <typename Function>
[[gnu::target("avx512f,avx2,fma"), gnu::flatten]] void runWithAvx512(const Function &function) {
  function(std::integral_constant<int, 64>());
}

/// As `vectorized`, but also with AVX-512. `function` gets a register's bytes, as a constant.
template <typename Function>
void withWidestVectors(const Function &function) {
  if (__builtin_cpu_supports("avx512f"))
    return runWithAvx512(function);
  vectorized([&]() __attribute__((always_inline)) { function(std::integral_constant<int, 32>()); });
}

} // namespace strew::runtime

#endif // STREW_RUNTIME_COLLECTIVES_VECTORIZED_H
