// strew-run --check, with programs whose faults are planted.

#include "test/runtime/Harness.h"
#include "tools/run/Run.h"

#include <cmath>
#include <filesystem>

namespace strew::test {
namespace {

using testing::HasSubstr;

class Check : public testing::Test {
protected:
  /// Checks a program on two ranks that both give `common`, but with `last` on rank 1.
  int check(abi::ElementType type, double common, double last, double unshardedLast) {
    FakeLibrary sharded({{"x"}, {2}});
    FakeLibrary unsharded({});
    for (FakeLibrary *library : {&sharded, &unsharded}) {
      library->entry().results = {tensorOf(type, {2, 3})};
      library->run = [=](const Frame &frame) {
        Array array(type, {2, 3});
        forEachIndex(array.shape, [&](const Shape &index) { array.set(index, common); });
        array.set({1, 2}, frame.host->rank == 1 ? last : unshardedLast);
        std::ranges::copy(array.bytes, static_cast<std::byte *>(frame.results[0].data));
        return 0;
      };
    }
    std::filesystem::remove(output);
    testing::internal::CaptureStderr();
    const int status = run::run({.outputs = {output}}, sharded.program(), unsharded.program());
    errors = testing::internal::GetCapturedStderr();
    EXPECT_EQ(std::filesystem::exists(output), status == 0);
    return status;
  }

  const std::string output = testing::TempDir() + "result.npy";
  std::string errors;
};

TEST_F(Check, FindsOneWrongValueInOneReplica) {
  EXPECT_EQ(check(abi::kF32, 1, 2.5, 2), 1);
  EXPECT_THAT(errors, HasSubstr("in 1 of 12 values; at [1, 2] rank 1 has 2.5 instead of 2"));
}

TEST_F(Check, TheLastPlaceMayDiffer) {
  EXPECT_EQ(check(abi::kF64, 1, 1 + 1e-7, 1), 1);
  EXPECT_EQ(check(abi::kF32, 1, 1 + 1e-7, 1), 0);
  EXPECT_EQ(check(abi::kF32, 1e9, 1.00001, 1), 1);
  EXPECT_EQ(check(abi::kBF16, 1, 1.01, 1), 0);
  EXPECT_EQ(check(abi::kI64, 1, 1e15 + 1, 1e15), 1);
}

TEST_F(Check, NanAndInfinityMustMatch) {
  EXPECT_EQ(check(abi::kF32, 1, NAN, NAN), 0);
  EXPECT_EQ(check(abi::kF32, 1, NAN, 1), 1);
  EXPECT_EQ(check(abi::kF32, 1, 1, NAN), 1);
  EXPECT_EQ(check(abi::kF32, 1, -HUGE_VAL, HUGE_VAL), 1);
  EXPECT_EQ(check(abi::kF32, HUGE_VAL, 2, 1), 1);
}

} // namespace
} // namespace strew::test
