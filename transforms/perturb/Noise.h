// Builds the scalar arithmetic of random rounding errors. A number is a float or a complex number,
// and a hash is an i32.

#ifndef STREW_TRANSFORMS_PERTURB_NOISE_H
#define STREW_TRANSFORMS_PERTURB_NOISE_H

#include "mlir/IR/ImplicitLocOpBuilder.h"

#include <cstdint>

namespace mlir::strew {

/// The type of a number's parts. Null for any other type, and for floats of under 16 bits.
FloatType partTypeOf(Type type);

/// The distance from 1 to the next float.
double epsilonOf(FloatType type);

/// Whether it is a function of numbers, such as `exp`, that each target approximates in its own
/// way.
bool isApproximated(Operation *op);

/// The scalar ops under `root` that may round otherwise in another plan or on another target.
SmallVector<Operation *> findRoundings(Operation *root);

/// Gives the present users of `value` what `make` builds from it.
void replaceUses(Value value, function_ref<Value()> make);

class NoiseBuilder : public ImplicitLocOpBuilder {
public:
  /// A seed of 0 turns the noise off.
  NoiseBuilder(Location loc, const OpBuilder &builder, Value seed)
      : ImplicitLocOpBuilder(loc, builder), seed(seed) {}

  Value word(uint32_t value);
  /// A constant of the type in which the magnitudes of `type` are computed: f64, or else f32.
  Value real(Type type, double value);
  /// Of the seed and of these words, indices and numbers.
  Value hash(ValueRange values);

  /// That of the larger part.
  Value magnitude(Value number);
  /// Whether a float is a whole number that is not negative.
  Value isCount(Value real);
  /// Whether counts up to this float's magnitude are exact in a type of that precision.
  Value isBelowRounding(Value number, double epsilon);

  Value withRandomSign(Value number, Value bits);
  /// Moves each part by up to `reach`, unless `isExact` holds or the part would not be finite.
  Value shake(Value number, Value reach, Value bits, Value isExact);

private:
  SmallVector<Value, 2> partsOf(Value number);
  Value widened(Value part);
  Value mix(Value bits, Value next);

  Value seed;
};

NoiseBuilder builderAfter(Operation *op, Value seed);

/// An elementwise op on tensors of one shape and type. `body` gets the elements and their indices.
Value mapElements(NoiseBuilder &builder, ValueRange tensors,
                  function_ref<Value(ValueRange, ValueRange)> body);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_PERTURB_NOISE_H
