#include "tools/run/Tensor.h"

#include "runtime/Errors.h"
#include "runtime/api/Context.h"
#include "runtime/backend/CTypes.h"

namespace strew::run {

using runtime::fromC;

static absl::StatusOr<Tensor> describe(const Function &function, strew_role role, int64_t index) {
  strew_tensor_info info{sizeof info};
  STREW_RETURN_IF_ERROR(
      fromC(strew_tensor_describe(function.program, function.entry, role, index, &info)));
  return Tensor{.role = role,
                .index = index,
                .name = info.name,
                .type = fromC(info.type),
                .localType = fromC(info.local_type),
                .shape = Shape(info.shape, info.shape + info.dimension_count),
                .sharding = info.sharding,
                .combiner = fromC(info.combiner),
                .alias = info.alias,
                .onHost = info.on_host != 0,
                .isSize = info.is_size != 0};
}

std::string Tensor::label() const {
  return absl::StrCat(role == STREW_ARGUMENT ? "argument " : "result ", index,
                      name.empty() ? "" : " (" + name + ")");
}

absl::StatusOr<Function> Function::find(const strew_program *program, const std::string &name) {
  Function function{program};
  strew_program_info whole{sizeof whole};
  strew_entry_info entry{sizeof entry};
  STREW_RETURN_IF_ERROR(fromC(strew_program_describe(program, &whole)));
  STREW_RETURN_IF_ERROR(fromC(
      strew_program_find_entry(program, name.empty() ? nullptr : name.c_str(), &function.entry)));
  STREW_RETURN_IF_ERROR(fromC(strew_entry_describe(program, function.entry, &entry)));
  function.name = entry.name;
  function.target = whole.target;
  function.mesh.names.assign(whole.axis_names, whole.axis_names + whole.axis_count);
  function.mesh.sizes.assign(whole.axis_sizes, whole.axis_sizes + whole.axis_count);
  for (int64_t index = 0; index < entry.argument_count; ++index) {
    STREW_ASSIGN_OR_RETURN(function.arguments.emplace_back(),
                           describe(function, STREW_ARGUMENT, index));
  }
  for (int64_t index = 0; index < entry.result_count; ++index) {
    STREW_ASSIGN_OR_RETURN(function.results.emplace_back(),
                           describe(function, STREW_RESULT, index));
  }
  return function;
}

absl::StatusOr<Piece> Piece::of(strew_call *call, const Tensor &tensor, int64_t rank) {
  strew_piece_info info{sizeof info};
  STREW_RETURN_IF_ERROR(
      fromC(strew_call_describe_piece(call, rank, tensor.role, tensor.index, &info)));
  const size_t dimensions = tensor.shape.size();
  Piece piece{.rank = rank,
              .globalShape = Shape(info.global_shape, info.global_shape + dimensions),
              .ranges = std::vector<Ranges>(dimensions),
              .strides = Shape(info.strides, info.strides + dimensions),
              .bytes = static_cast<int64_t>(info.bytes),
              .partialIndex = info.partial_index,
              .replicaIndex = info.replica_index};
  for (size_t dim = 0; dim < dimensions; ++dim)
    for (const strew_range &range : std::span(info.ranges[dim], info.range_counts[dim]))
      piece.ranges[dim].push_back({range.start, range.size});
  return piece;
}

} // namespace strew::run
