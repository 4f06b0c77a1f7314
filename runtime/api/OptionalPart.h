// The parts of the runtime that are loaded on first use, since they need others' libraries.

#ifndef STREW_RUNTIME_API_OPTIONALPART_H
#define STREW_RUNTIME_API_OPTIONALPART_H

#include "absl/status/statusor.h"

#include <cstdint>

namespace strew::runtime {

enum class OptionalPart : uint8_t { Cuda, Mpi };

/// The address of the function that makes the part. Its libraries stay loaded.
absl::StatusOr<void *> loadMaker(OptionalPart part);

} // namespace strew::runtime

#endif // STREW_RUNTIME_API_OPTIONALPART_H
