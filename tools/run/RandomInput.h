#ifndef STREW_TOOLS_RUN_RANDOMINPUT_H
#define STREW_TOOLS_RUN_RANDOMINPUT_H

#include "tools/run/Input.h"
#include "tools/run/Tensor.h"

#include <cstdint>
#include <memory>
#include <span>

namespace strew::run {

/// A bound below which integers index any table among the arguments, given their shapes.
int64_t safeIndexBound(std::span<const Tensor> arguments, std::span<const Shape> shapes);

/// Values that depend only on the seed, the argument's number and an element's global index.
/// Matrices keep a product's magnitude, vectors and scalars are positive, and integers are below
/// `indexBound`.
std::unique_ptr<Input> randomInput(uint64_t seed, int64_t argument, const Shape &shape,
                                   int64_t indexBound);

/// An integer scalar.
std::unique_ptr<Input> constantInput(int64_t value);

} // namespace strew::run

#endif // STREW_TOOLS_RUN_RANDOMINPUT_H
