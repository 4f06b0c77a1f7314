#ifndef STREW_CONVERSION_GPU_KERNELS_KERNELBUILDER_H
#define STREW_CONVERSION_GPU_KERNELS_KERNELBUILDER_H

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"

#include <cstdint>

namespace mlir::strew::cuda {

inline constexpr int64_t kWarpSize = 32;
inline constexpr int64_t kBlockSize = 256;
/// A few for each multiprocessor.
inline constexpr int64_t kBlocksThatFillTheGpu = 512;

using Values = SmallVector<Value>;

/// An element's place in memory, and the alignment known of it, in bytes.
struct Place {
  Value base;
  Type element;
  /// In elements.
  Value offset;
  int64_t alignment = 1;
};

/// Appends a kernel that does nothing yet.
gpu::GPUFuncOp createKernel(gpu::GPUModuleOp kernels, Location location, StringRef name,
                            TypeRange arguments);

/// Builds the body of a kernel whose grid and blocks have one dimension. Indices are not negative.
class KernelBuilder : public ImplicitLocOpBuilder {
public:
  /// Starts before the function's terminator.
  explicit KernelBuilder(gpu::GPUFuncOp function);

  gpu::GPUFuncOp getFunction() const { return function; }

  Value zero(Type element);
  Value index(OpFoldResult number);
  Value index(int64_t number);
  Value add(Value a, Value b);
  Value multiply(Value a, Value b);
  Value divide(Value a, Value b);
  Value remainder(Value a, Value b);
  Value divideUp(Value a, int64_t b);
  Value productOf(ValueRange factors);
  Value less(Value a, Value b);
  Value equal(Value a, Value b);
  /// Here and in `when`, a null condition is true.
  Value both(Value a, Value b);
  /// The test that `number`, which is below `count` rounded up to `step`, is below `count`.
  Value within(Value number, Value count, int64_t step);
  /// The row-major coordinates of a number below the product of `sizes`.
  Values coordinates(Value number, ValueRange sizes);

  Values when(Value condition, function_ref<Values()> body, function_ref<Values()> otherwise);
  void when(Value condition, function_ref<void()> body);
  Values loop(Value begin, Value end, Value step, ValueRange inits,
              function_ref<Values(Value, ValueRange)> body);

  Value thread();
  /// Runs `body` for each of `count` blocks of `size` threads, and gives the grid's size.
  Value forEachBlock(Value count, int64_t size, function_ref<void(Value)> body);
  /// Whether a block may run `forEachBlock`'s body more than once.
  bool repeatsBlocks() const { return blocksRepeat; }
  void barrier();
  /// The value of the thread whose number differs in the bit `distance`. The whole warp takes part.
  Value shuffle(Value value, int64_t distance);
  /// New shared memory.
  Value sharedArray(Type element, int64_t count);

  /// Consecutive elements, in one access where their alignment allows.
  Values load(const Place &place, int64_t count = 1);
  void store(const Place &place, ValueRange elements);

private:
  Values toParts(Value element);
  Value fromParts(Type element, ValueRange parts);
  Value addressOf(const Place &place);

  gpu::GPUFuncOp function;
  int64_t sharedArrays = 0;
  bool blocksRepeat = false;
};

} // namespace mlir::strew::cuda

#endif // STREW_CONVERSION_GPU_KERNELS_KERNELBUILDER_H
