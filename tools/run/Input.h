#ifndef STREW_TOOLS_RUN_INPUT_H
#define STREW_TOOLS_RUN_INPUT_H

#include "layout/Sharding.h"
#include "runtime/descriptor/ElementType.h"

#include "absl/status/status.h"

#include <cstddef>
#include <cstdint>
#include <string>

namespace strew::run {

/// The values of a whole argument. Ranks ask only for the parts that they hold.
class Input {
public:
  virtual ~Input() = default;

  /// Gives `count` consecutive elements, from number `first` in the order of `strides`.
  virtual absl::Status read(int64_t first, int64_t count, abi::ElementType type,
                            std::byte *elements) = 0;
  /// Ends a series of reads. There can be more arguments than a process may have open files.
  virtual void release() {}

  /// For messages: the file, if there is one.
  std::string origin;
  Shape shape;
  Shape strides;
};

} // namespace strew::run

#endif // STREW_TOOLS_RUN_INPUT_H
