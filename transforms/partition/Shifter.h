// Builds the exchanges of ops that join, shift or widen tensors along a divided dimension.
//
// If two ranks concatenate the sharded vectors abcd and efgh, they hold ab ef and cd gh, and need
// abcd and efgh. One exchange does that. Its *sources* are the two vectors, and their *origins*, 0
// and 4, say where each starts in the *target*, which is the result.

#ifndef STREW_TRANSFORMS_PARTITION_SHIFTER_H
#define STREW_TRANSFORMS_PARTITION_SHIFTER_H

#include "transforms/partition/LocalBuilder.h"

#include "llvm/ADT/SmallBitVector.h"

#include <utility>
#include <vector>

namespace mlir::strew {

struct LocalOp;

class Shifter {
public:
  explicit Shifter(LocalBuilder &builder) : b(builder) {}

  /// Where index 0 of a dimension of an operand lies in the exchange's target.
  using Origins = function_ref<IndexValue(int operand, int dim)>;

  /// The exchange that `getShift` gave for `tensor`, of `pieces`. Elements that no source covers
  /// get `padding`, if there is one.
  Value emit(const LocalOp &local, int tensor, const Transfer &transfer, ValueRange pieces,
             Origins origins, Value padding = nullptr);

private:
  struct Source {
    Value piece;
    Sharding sharding;
    Sizes sizes;
    Sizes origin;
  };

  /// A transfer whose numbers may be values of the local program.
  struct Shift {
    SmallVector<Source, 1> sources;
    Sharding to;
    Sizes sizes;
    std::vector<::strew::Window> windows;
    /// In the other dimensions, the sources have the target's size.
    llvm::SmallBitVector moved;
    Value padding;
  };

  void fetchThrough(Shift &shift, const LocalOp &local, int firstOperand);
  Value exchange(const Shift &shift);
  Value pad(const Shift &shift, Value fetched);

  LocalBuilder &b;
  /// What made each tensor of the source program, and the sharding that it gave it.
  DenseMap<Value, std::pair<Shift, Sharding>> made;
};

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_PARTITION_SHIFTER_H
