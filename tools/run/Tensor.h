// The C API's descriptions of tensors, in C++ types.

#ifndef STREW_TOOLS_RUN_TENSOR_H
#define STREW_TOOLS_RUN_TENSOR_H

#include "layout/Ownership.h"
#include "runtime/descriptor/ElementType.h"
#include "runtime/strew.h"

#include "absl/status/statusor.h"

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace strew::run {

/// The most elements that are converted at a time.
inline constexpr int64_t kChunkElements = 1 << 16;

struct Tensor {
  strew_role role = STREW_ARGUMENT;
  int64_t index = 0;
  std::string name;
  abi::ElementType type;
  abi::ElementType localType;
  Shape shape;
  std::string sharding;
  std::optional<Combiner> combiner;
  int64_t alias = -1;
  bool onHost = false;
  bool isSize = false;

  /// For messages: `argument 2 (weight)`.
  std::string label() const;
};

/// An entry of a program.
struct Function {
  static absl::StatusOr<Function> find(const strew_program *program, const std::string &name);

  const strew_program *program = nullptr;
  int64_t entry = 0;
  std::string name;
  strew_target target = STREW_CPU;
  Mesh mesh;
  std::vector<Tensor> arguments;
  std::vector<Tensor> results;
};

/// A rank's part of a tensor.
struct Piece {
  static absl::StatusOr<Piece> of(strew_call *call, const Tensor &tensor, int64_t rank);

  int64_t rank = 0;
  Shape globalShape;
  std::vector<Ranges> ranges;
  Shape strides;
  int64_t bytes = 0;
  int64_t partialIndex = 0;
  int64_t replicaIndex = 0;
};

} // namespace strew::run

#endif // STREW_TOOLS_RUN_TENSOR_H
