// Blocks of a transfer as strided copies. Everything is in bytes.

#ifndef STREW_RUNTIME_CUDA_COPY_H
#define STREW_RUNTIME_CUDA_COPY_H

#include "layout/Transfer.h"
#include "runtime/cuda/HelperKernels.h"

#include <cstdint>
#include <vector>

namespace strew::cuda {

/// A place in one of a collective's buffers.
struct Address {
  static constexpr int kTarget = -1;
  static constexpr int kStaging = -2;

  /// The number of a source, or one of the above.
  int buffer = 0;
  int64_t offset = 0;

  Address operator+(int64_t bytes) const { return {buffer, offset + bytes}; }
};

/// Copies the bytes [first, first + count) of a box, `batch.size` times.
struct Copy {
  using Dimension = CopyParameters::Dimension;

  Address from;
  Address to;
  /// Innermost first, and at most `kCopyRank`. The first has strides of 1.
  std::vector<Dimension> dimensions;
  int64_t first = 0;
  int64_t count = 0;
  Dimension batch;

  static Copy contiguous(Address from, Address to, int64_t bytes);
  bool isContiguous() const { return dimensions.size() == 1 && batch.size == 1; }
};

/// A dense, row-major buffer.
struct DenseBuffer {
  int buffer = 0;
  Shape shape;
};

std::vector<Copy> copiesOf(const Block &block, int64_t elementBytes, const DenseBuffer &from,
                           const DenseBuffer &to);

/// One end of a message: a block of a buffer, whose elements travel in row-major order.
class Packet {
public:
  enum class End : uint8_t { Sender, Receiver };

  /// Has no bytes.
  Packet() = default;
  Packet(Block block, int64_t elementBytes, const DenseBuffer &buffer, End end);

  int64_t bytes() const { return size; }
  /// Whether it lies in its buffer as it travels, from `start()` on.
  bool isContiguous() const { return copies.size() == 1 && copies[0].isContiguous(); }
  Address start() const { return end == End::Sender ? copies[0].from : copies[0].to; }

  /// Packs what it has of the bytes [begin, begin + count) into `slot`, or unpacks them from there.
  void stage(int64_t begin, int64_t count, Address slot, std::vector<Copy> &into) const;

private:
  End end = End::Sender;
  int64_t size = 0;
  std::vector<Copy> copies;
};

/// Joins neighbours that differ only in evenly spaced addresses, so that they take one launch.
std::vector<Copy> batched(const std::vector<Copy> &copies);

} // namespace strew::cuda

#endif // STREW_RUNTIME_CUDA_COPY_H
