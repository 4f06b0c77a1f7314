#ifndef STREW_RUNTIME_COLLECTIVES_BLOCKWALK_H
#define STREW_RUNTIME_COLLECTIVES_BLOCKWALK_H

#include "layout/Ownership.h"
#include "layout/Transfer.h"
#include "runtime/descriptor/ElementCount.h"

#include "absl/functional/function_ref.h"

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace strew::runtime {

/// Of a dense buffer. `order` is as in `abi::Tensor::strideOrder`.
Shape denseStrides(ShapeRef shape, ShapeRef order = {});

/// From a whole tensor to the piece that holds these ranges of each dimension.
Block blockOfPiece(std::span<const Ranges> ranges);

/// Visits a block in several strided buffers at once, in rows as long as their strides allow.
class BlockWalk {
public:
  struct Operand {
    /// Which of a run's offsets apply. A packed operand has only the visited elements, in an order
    /// that depends on nothing but the block.
    enum class Side : uint8_t { From, To, Packed };

    Side side = Side::Packed;
    const int64_t *strides = nullptr;
  };

  /// Gets, for each operand, the offset of a row and its stride, in elements.
  using Visitor = absl::FunctionRef<void(const int64_t *offsets, const int64_t *strides, int64_t)>;

  explicit BlockWalk(const Block &block);

  int64_t size() const { return total; }

  /// Visits the elements [begin, end), in the memory order of the first operand unless one is
  /// packed. It allocates only for more operands than before.
  void visit(std::span<const Operand> operands, int64_t begin, int64_t end, Visitor visitor);

  /// Copies the elements [begin, end), with the target as the first operand.
  void copy(int64_t elementBytes, const void *from, Operand fromOperand, void *to,
            Operand toOperand, int64_t begin, int64_t end);

private:
  /// Evenly spaced indices along one dimension, with the steps on the two sides.
  struct Loop {
    int dim = 0;
    int64_t count = 1;
    int64_t fromStep = 1;
    int64_t toStep = 1;
    int64_t packedStride = 1;
  };

  /// A part of the block that plain nested loops cover.
  struct Box {
    Shape fromOrigin;
    Shape toOrigin;
    std::vector<Loop> loops;
    int64_t size = 1;
  };

  static std::vector<Box> extend(const std::vector<Box> &boxes, const std::vector<Run> &runs);
  static int64_t strideOf(const Loop &loop, const Operand &operand);
  void nest(Box &box, std::span<const Operand> operands);
  void visitNest(int64_t begin, int64_t end, Visitor visitor);

  std::vector<Box> boxes;
  int64_t total = 0;

  // The loops of the box being visited, innermost first. `strides` has a row for each.
  Shape counts;
  Shape indices;
  Shape strides;
  Shape offsets;
};

} // namespace strew::runtime

#endif // STREW_RUNTIME_COLLECTIVES_BLOCKWALK_H
