// Conversions between the C API's types and the runtime's own.

#ifndef STREW_RUNTIME_BACKEND_CTYPES_H
#define STREW_RUNTIME_BACKEND_CTYPES_H

#include "layout/Sharding.h"
#include "runtime/descriptor/ElementType.h"
#include "runtime/strew.h"

#include <optional>

namespace strew::runtime {

static_assert(STREW_DYNAMIC == kDynamic);
static_assert(STREW_FLOAT8_E5M2 == static_cast<int>(abi::ElementType::Kind::Float8E5M2));
static_assert(STREW_PROD - STREW_SUM == static_cast<int>(Combiner::Prod));

inline strew_type toC(abi::ElementType type) {
  return {static_cast<strew_type_kind>(type.kind), type.bits};
}

inline abi::ElementType fromC(strew_type type) {
  return {static_cast<abi::ElementType::Kind>(type.kind), type.bits};
}

inline strew_combiner toC(std::optional<Combiner> combiner) {
  return combiner ? static_cast<strew_combiner>(STREW_SUM + static_cast<int>(*combiner))
                  : STREW_NOT_PARTIAL;
}

inline std::optional<Combiner> fromC(strew_combiner combiner) {
  if (combiner == STREW_NOT_PARTIAL)
    return std::nullopt;
  return static_cast<Combiner>(combiner - STREW_SUM);
}

} // namespace strew::runtime

#endif // STREW_RUNTIME_BACKEND_CTYPES_H
