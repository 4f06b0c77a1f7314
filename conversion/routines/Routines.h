// Gives ops to the libraries' routines, which runtime/descriptor/Routines.h defines. A GPU's
// library may decline one when a call is created, so there the op stays, in the other branch of an
// offer:
//
//   %y = strew.attention ...     ->     %y = scf.if strew_host.offer {
//                                         strew_host.tensor_routine "attention" ...
//                                       } else {
//                                         strew.attention ...
//                                       }
//
// Each function does nothing to an op that its routine cannot express.

#ifndef STREW_CONVERSION_ROUTINES_ROUTINES_H
#define STREW_CONVERSION_ROUTINES_ROUTINES_H

#include "dialect/AttentionOp.h"
#include "dialect/IndexedOps.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::strew {

/// All at once, since the attentions of a model share the work on their mask.
void offerAttentions(ArrayRef<AnyAttentionOp> ops);

/// The op must have its `starts`.
void offerGroupedProduct(GroupedMatmulOp op);

/// A product of 8-bit floats.
void offerScaledProduct(linalg::LinalgOp op);

/// A product that is a convolution or one of its gradients. Without `mayBeDeclined` the op is
/// erased.
LogicalResult callConvolution(linalg::LinalgOp op, bool mayBeDeclined);

} // namespace mlir::strew

#endif // STREW_CONVERSION_ROUTINES_ROUTINES_H
