// The passes of Passes.td, from which Backend.cpp makes the pipelines.

#ifndef STREW_CONVERSION_PASSES_H
#define STREW_CONVERSION_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::strew {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "conversion/Passes.h.inc"

} // namespace mlir::strew

#endif // STREW_CONVERSION_PASSES_H
