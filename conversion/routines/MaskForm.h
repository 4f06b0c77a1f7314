// What the region of an attention is, as far as a library can take it. For the region
//
//   j <= i + 3 && j > i - 5 && padding[j] ? score : -infinity
//
// `diagonal` is 3 and `window` 8. It is pure, but not exact, because of the padding.

#ifndef STREW_CONVERSION_ROUTINES_MASKFORM_H
#define STREW_CONVERSION_ROUTINES_MASKFORM_H

#include "dialect/AttentionOp.h"

#include <cstdint>
#include <optional>

namespace mlir::strew {

struct MaskForm {
  /// Nothing unless the region only adds to the score, or puts a hiding constant in its place.
  static std::optional<MaskForm> of(AnyAttentionOp op);

  /// Whether it never adds anything but 0 and hiding constants.
  bool isPure = true;
  /// Whether all of those are -infinity.
  bool hidesOnlyByInfinity = true;
  /// Whether `diagonal` and `window` say all that it does.
  bool isExact = true;
  /// Whether it compares the positions of a query and a key.
  bool isCausal = false;
  /// Query i sees no key after i + diagonal.
  std::optional<int64_t> diagonal;
  /// The most keys that it sees, up to that one.
  std::optional<int64_t> window;
};

} // namespace mlir::strew

#endif // STREW_CONVERSION_ROUTINES_MASKFORM_H
