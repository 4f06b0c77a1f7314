// Gives a program random errors where rounding could give it real ones, so that `strew-run --check`
// can see how far each element of a result may move. This is known as Monte Carlo arithmetic.
//
//   y = exp(x)        becomes   y + noise * |y|
//   y = sum(terms)    becomes   y + noise * max(|y|, |sum(terms with random signs)|)
//
// The second sum is as large as the pieces that ranks add up, even where those cancel. Results that
// are exact in any order get no noise, such as a count or a mask of 0 and 1.

#ifndef STREW_TRANSFORMS_PERTURB_PERTURB_H
#define STREW_TRANSFORMS_PERTURB_PERTURB_H

#include "mlir/IR/BuiltinOps.h"

namespace mlir::strew {

/// The external kernel that the perturbed program calls for its seed, a `tensor<i32>` other than 0.
inline constexpr StringLiteral kSeedKernel = "strew_perturbation_seed";

/// `module` is normalized. With `allowsTf32`, products of f32 are only as precise as TF32.
void perturb(ModuleOp module, bool allowsTf32);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_PERTURB_PERTURB_H
