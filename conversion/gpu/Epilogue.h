#ifndef STREW_CONVERSION_GPU_EPILOGUE_H
#define STREW_CONVERSION_GPU_EPILOGUE_H

#include "conversion/ir/Ops.h"

#include <optional>

namespace mlir::strew::cuda {

/// What a pointwise stage computes, if cuBLASLt can: the activation of the sum of all its inputs.
struct Epilogue {
  static std::optional<Epilogue> of(host::StageOp stage);

  /// As `strew_host.fused_product` names it, or empty.
  StringRef activation;
};

} // namespace mlir::strew::cuda

#endif // STREW_CONVERSION_GPU_EPILOGUE_H
