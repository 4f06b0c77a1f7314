#ifndef STREW_DIALECT_LIKELY_H
#define STREW_DIALECT_LIKELY_H

#include "llvm/ADT/StringRef.h"

namespace mlir::strew {

/// On a view that regroups dynamic dimensions: it is likely to leave their sizes as they are.
/// On the `scf.if` that such a view becomes: reports leave the other branch out.
inline constexpr llvm::StringLiteral kLikelyAttr = "strew.likely";

} // namespace mlir::strew

#endif // STREW_DIALECT_LIKELY_H
