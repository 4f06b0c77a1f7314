// What the device works out about a mask before a library can take it. These tensors have the
// attention's *leading* dimensions, which are those of its batch but the last, and perhaps one for
// queries and one for keys. The mask must be the same for all heads.

#ifndef STREW_CONVERSION_ROUTINES_MASKTENSORS_H
#define STREW_CONVERSION_ROUTINES_MASKTENSORS_H

#include "conversion/routines/MaskForm.h"

namespace mlir::strew {

struct MaskTensors {
  /// For each sequence, the keys up to the last that matters, as i32.
  Value keyLengths;

  /// From `checkMask`: an i1 that says whether the lengths and the form are all that the mask does.
  Value isAsGuessed;

  /// From `tabulateMask`: 0 or -infinity for each query and key, with a 0 in every row.
  Value bias;
  /// The largest that the mask adds in each row.
  Value shifts;
};

unsigned countLeadingDims(AnyAttentionOp op);

/// Compares the mask, for every query and key, with the one that a library makes of lengths and
/// `form`. That stores nothing. With `isFromEnd`, the last query sees up to the last key.
MaskTensors checkMask(AnyAttentionOp op, const MaskForm &form, bool isFromEnd);

/// For a pure mask and few queries.
MaskTensors tabulateMask(AnyAttentionOp op);

} // namespace mlir::strew

#endif // STREW_CONVERSION_ROUTINES_MASKTENSORS_H
