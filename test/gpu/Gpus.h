// The C API on the simulated device.

#ifndef STREW_TEST_GPU_GPUS_H
#define STREW_TEST_GPU_GPUS_H

#include "test/gpu/simulator/Simulator.h"
#include "test/runtime/Harness.h"

namespace strew::test {

/// Fails a test that leaves a fault which it has not taken.
class GpuTest : public testing::Test {
protected:
  void SetUp() override { sim::setDeviceCount(16); }
  void TearDown() override { EXPECT_THAT(sim::takeFaults(), testing::IsEmpty()); }

  static strew_context_options optionsFor(int64_t ranks, double timeout = 60) {
    return {.struct_size = sizeof(strew_context_options),
            .target = STREW_CUDA,
            .rank_count = ranks,
            .timeout_seconds = timeout};
  }

  static ContextHandle open(const strew_context_options &options) {
    strew_context *context = nullptr;
    EXPECT_EQ(fromC(strew_context_create(&options, &context)), absl::OkStatus());
    return {context, strew_context_destroy};
  }
};

} // namespace strew::test

#endif // STREW_TEST_GPU_GPUS_H
