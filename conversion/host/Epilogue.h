#ifndef STREW_CONVERSION_HOST_EPILOGUE_H
#define STREW_CONVERSION_HOST_EPILOGUE_H

#include "conversion/ir/Ops.h"

#include <optional>

namespace mlir::strew {

/// What a pointwise stage computes, if the target's library can: the activation of the sum of its
/// inputs, of which one may instead be a factor of the result.
struct Epilogue {
  static std::optional<Epilogue> of(host::StageOp stage, bool isCpu);

  /// As `strew_host.fused_product` names it, or empty.
  StringRef activation;
  std::optional<size_t> factor;
};

} // namespace mlir::strew

#endif // STREW_CONVERSION_HOST_EPILOGUE_H
