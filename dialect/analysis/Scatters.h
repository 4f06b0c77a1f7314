// A scatter is a `linalg.generic` that offers every update to every element of a table:
//
//   %hit = arith.cmpi eq, %position, %row     // %row = linalg.index 0, which has no other use
//   %new = arith.select %hit, %combined, %old
//
// So it shards like any reduction, and only a back end needs to know that one element is hit.

#ifndef STREW_DIALECT_ANALYSIS_SCATTERS_H
#define STREW_DIALECT_ANALYSIS_SCATTERS_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::strew {

/// A loop of which one iteration at most changes the outputs.
struct AddressedLoop {
  unsigned loop;
  /// That iteration, as an operand of its comparison. It may lie outside the loop's range.
  OpOperand *position;
};

/// Empty unless `op` is a scatter. Positions depend on no output and on no addressed loop.
SmallVector<AddressedLoop> getAddressedLoops(linalg::GenericOp op);

} // namespace mlir::strew

#endif // STREW_DIALECT_ANALYSIS_SCATTERS_H
