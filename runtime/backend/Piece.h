#ifndef STREW_RUNTIME_BACKEND_PIECE_H
#define STREW_RUNTIME_BACKEND_PIECE_H

#include "layout/Ownership.h"
#include "runtime/descriptor/Descriptor.h"

#include "absl/status/statusor.h"

#include <cstdint>
#include <span>
#include <vector>

namespace strew::runtime {

/// The dense buffer in which a rank holds its part of a tensor.
struct Piece {
  Piece(const abi::Tensor &tensor, ShapeRef globalShape, int64_t rank);

  std::vector<Ranges> ranges;
  Shape shape;
  Shape strides;
  int64_t bytes = 0;
  /// As in `strew_piece_info`.
  int64_t partialIndex = 0;
  int64_t replicaIndex = 0;
};

/// How many of a call's sizes belong to these tensors.
int64_t sizeCount(std::span<const abi::Tensor> tensors);

/// The tensor's global shape, checked. Its dynamic sizes are removed from the front of `sizes`.
absl::StatusOr<Shape> takeShape(const abi::Tensor &tensor, ShapeRef &sizes);

} // namespace strew::runtime

#endif // STREW_RUNTIME_BACKEND_PIECE_H
