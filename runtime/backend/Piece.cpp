#include "runtime/backend/Piece.h"

#include "runtime/Errors.h"
#include "runtime/collectives/BlockWalk.h"

#include <algorithm>
#include <optional>
#include <string>

namespace strew::runtime {

Piece::Piece(const abi::Tensor &tensor, ShapeRef globalShape, int64_t rank)
    : shape(localShape(tensor.sharding, globalShape, rank)),
      strides(denseStrides(shape, tensor.strideOrder)),
      bytes(elementCount(shape) * tensor.localType.bytes()), replicaIndex(rank) {
  for (int dim = 0; dim < std::ssize(globalShape); ++dim)
    ranges.push_back(ownedRanges(tensor.sharding, dim, globalShape[dim], rank));
  for (const Placement &placement : tensor.sharding.placements) {
    const int64_t coordinate = placement.axis.coordinate(rank);
    replicaIndex -= coordinate * placement.axis.stride;
    if (placement.isPartial())
      partialIndex = partialIndex * placement.axis.size + coordinate;
  }
}

int64_t sizeCount(std::span<const abi::Tensor> tensors) {
  int64_t count = 0;
  for (const abi::Tensor &tensor : tensors)
    count += std::ranges::count(tensor.shape, kDynamic) + (tensor.isSize ? 1 : 0);
  return count;
}

absl::StatusOr<Shape> takeShape(const abi::Tensor &tensor, ShapeRef &sizes) {
  if (tensor.isSize)
    sizes = sizes.subspan(1);
  Shape shape = tensor.shape;
  // With room to spare, so that sums of a few sizes do not overflow either.
  int64_t scaledBytes = tensor.localType.bytes() * 256;
  bool overflows = false;
  for (int64_t &size : shape) {
    if (size == kDynamic) {
      size = sizes.front();
      sizes = sizes.subspan(1);
    }
    if (size < 0)
      return invalid("the size ", size, " is negative");
    overflows |= __builtin_mul_overflow(scaledBytes, std::max<int64_t>(size, 1), &scaledBytes);
  }
  if (overflows)
    return invalid("the shape ", shapeText(shape), " is too large");
  if (std::optional<std::string> reason = whyInvalid(tensor.sharding, shape))
    return invalid("the shape ", shapeText(shape), " does not suit its sharding: ", *reason);
  return shape;
}

} // namespace strew::runtime
