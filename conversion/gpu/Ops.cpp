#include "conversion/gpu/Ops.h"

#include "conversion/gpu/Dialect.cpp.inc"

#define GET_OP_CLASSES
#include "conversion/gpu/Ops.cpp.inc"

void mlir::strew::cuda::CudaDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "conversion/gpu/Ops.cpp.inc"
      >();
}
