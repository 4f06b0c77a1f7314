// The kernels that are needed beside NCCL and cuBLAS. The compiler puts them in each program that
// does, and the runtime finds them by name. Every parameter is a pointer or an int64_t, and a
// thread takes every so many elements, so any grid gives the same result.

#ifndef STREW_RUNTIME_CUDA_HELPERKERNELS_H
#define STREW_RUNTIME_CUDA_HELPERKERNELS_H

#include "runtime/descriptor/Descriptor.h"

#include <array>
#include <cstdint>
#include <string>

namespace strew::cuda {

inline constexpr int64_t kHelperBlockSize = 256;

/// A copy kernel moves words of one of these sizes.
inline constexpr std::array<int64_t, 5> kWordSizes = {16, 8, 4, 2, 1};
inline constexpr int kCopyRank = 5;

/// Copies the words [first, first + count) of a box, counted with dimension 0 innermost, for each y
/// of the grid. Sizes and strides are in words.
struct CopyParameters {
  struct Dimension {
    int64_t size = 1;
    int64_t fromStride = 0;
    int64_t toStride = 0;

    bool operator==(const Dimension &) const = default;
  };

  const void *from;
  void *to;
  int64_t first;
  int64_t count;
  int64_t fromBatchStride;
  int64_t toBatchStride;
  std::array<Dimension, kCopyRank> dimensions;
};

/// Element i of `to` combines, in order, element i of each of the pieces, which are `stride`
/// elements apart.
struct CombineParameters {
  const void *from;
  void *to;
  int64_t count;
  int64_t pieces;
  int64_t stride;
};

/// Ends a product for which cuBLASLt has no algorithm: adds the row `from` to each row of `to`, if
/// the product has both a bias and an addend, and applies its activation.
struct EpilogueParameters {
  const void *from;
  void *to;
  int64_t count;
  int64_t rowSize;
  int64_t rowStride;
};

inline bool needsEpilogueKernel(const abi::Product &product) {
  return product.activation != abi::Activation::None || (product.hasBias && product.hasAddend);
}

inline std::string epilogueKernelName(const abi::Product &product) {
  return "strew_epilogue_" + std::to_string(static_cast<int>(product.activation)) +
         (product.hasBias && product.hasAddend ? "_bias_" : "_") +
         std::to_string(static_cast<int>(product.result.kind)) + "_" +
         std::to_string(product.result.bits);
}

inline std::string copyKernelName(int64_t wordSize) {
  return "strew_copy_" + std::to_string(wordSize);
}

inline Combiner combinerOf(const abi::Collective &collective) {
  return collective.transfer.from.combiner().value_or(Combiner::Sum);
}

inline std::string combineKernelName(const abi::Collective &collective) {
  return "strew_" + std::string(toString(combinerOf(collective))) + "_" +
         std::to_string(static_cast<int>(collective.type.kind)) + "_" +
         std::to_string(collective.type.bits);
}

inline bool needsCopyKernels(const abi::Collective &collective) {
  return collective.transfer.kind != CollectiveKind::AllReduce;
}

/// NCCL lacks most widths of integer and the product of complex numbers, has 8-bit floats only on
/// some chips, and its max and min lose NaN.
inline bool needsCombineKernel(const abi::Collective &collective) {
  if (!collective.transfer.reduces())
    return false;
  abi::ElementType type = collective.type;
  Combiner combiner = combinerOf(collective);
  if (type.isInteger())
    return type.bits != 8 && type.bits != 32 && type.bits != 64;
  if (type.isFloat8())
    return true;
  return combiner != Combiner::Sum && (combiner != Combiner::Prod || type.isComplex());
}

} // namespace strew::cuda

#endif // STREW_RUNTIME_CUDA_HELPERKERNELS_H
