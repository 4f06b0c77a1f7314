#ifndef STREW_DIALECT_OPS_TD
#define STREW_DIALECT_OPS_TD

include "dialect/tablegen/LocalOps.td"
include "dialect/tablegen/TensorOps.td"

#endif // STREW_DIALECT_OPS_TD
