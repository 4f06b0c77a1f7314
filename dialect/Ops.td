#ifndef STREW_DIALECT_OPS_TD
#define STREW_DIALECT_OPS_TD

include "dialect/LocalOps.td"
include "dialect/TensorOps.td"

#endif // STREW_DIALECT_OPS_TD
