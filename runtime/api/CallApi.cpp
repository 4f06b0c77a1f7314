// The C API's calls and statistics.

#include "runtime/api/Call.h"
#include "runtime/api/Handles.h"

#include <tuple>
#include <utility>

using namespace strew;
using namespace strew::runtime;

namespace {

/// What a `strew_piece_info` points to.
struct DescribedPiece {
  DescribedPiece(const abi::Tensor &tensor, ShapeRef shape, int64_t rank)
      : piece(tensor, shape, rank) {
    for (const Ranges &dim : piece.ranges) {
      std::vector<strew_range> &converted = ranges.emplace_back();
      for (const Range &range : dim)
        converted.push_back({range.start, range.size});
      counts.push_back(std::ssize(converted));
      starts.push_back(converted.data());
    }
  }

  Piece piece;
  std::vector<std::vector<strew_range>> ranges;
  std::vector<int64_t> counts;
  std::vector<const strew_range *> starts;
};

/// The text that a `strew_collective_info` points to.
struct DescribedCollective {
  DescribedCollective(const Transfer &transfer, const Mesh &mesh) : kind(toString(transfer.kind)) {
    for (const SubAxis &axis : transfer.axes)
      axes.push_back(mesh.name(axis));
    for (const std::string &axis : axes)
      axisNames.push_back(axis.c_str());
  }

  std::string kind;
  std::vector<std::string> axes;
  std::vector<const char *> axisNames;
};

} // namespace

struct strew_call {
  std::unique_ptr<Call> call;
  std::map<std::tuple<int64_t, strew_role, int64_t>, DescribedPiece> pieces;
  std::map<int64_t, DescribedCollective> descriptions;
  /// Equal collectives share their info.
  std::map<Statistics::Collective, strew_collective_info> collectives;
  std::vector<const strew_collective_info *> collectivePointers;
};

strew_error *strew_call_create(strew_context *context, const strew_program *program, int64_t entry,
                               const int64_t *sizes, int64_t count, strew_call **call) {
  return serve(__func__, {context, program, call}, [&]() -> absl::Status {
    STREW_RETURN_IF_ERROR(entryOf(*program, entry).status());
    if (count < 0 || (count > 0 && !sizes))
      return invalid("strew_call_create: the sizes are missing");
    std::unique_lock lock(program->mutex);
    const std::vector<BoundKernel> externals = program->externals;
    lock.unlock();
    STREW_ASSIGN_OR_RETURN(auto resident,
                           context->context.admit(program->program, program->wanted));
    STREW_ASSIGN_OR_RETURN(
        auto made, Call::create(std::move(resident), entry, ShapeRef(sizes, count), externals));
    *call = new strew_call{std::move(made)};
    return absl::OkStatus();
  });
}

void strew_call_destroy(strew_call *call) {
  if (call && call->call->backend().checkProcess().ok())
    delete call;
}

strew_error *strew_call_describe_piece(strew_call *call, int64_t rank, strew_role role,
                                       int64_t index, strew_piece_info *info) {
  return serve(__func__, {call, info}, [&]() -> absl::Status {
    STREW_ASSIGN_OR_RETURN(const abi::Tensor *tensor,
                           tensorOf(call->call->signature(), role, index));
    if (rank < 0 || rank >= call->call->descriptor().mesh.rankCount())
      return invalid("there is no rank ", rank);
    const Shape &shape = call->call->globalShape(role, index);
    const auto &[piece, ranges, counts, starts] =
        call->pieces.try_emplace({rank, role, index}, *tensor, shape, rank).first->second;
    return give({.global_shape = shape.data(),
                 .shape = piece.shape.data(),
                 .strides = piece.strides.data(),
                 .bytes = static_cast<size_t>(piece.bytes),
                 .range_counts = counts.data(),
                 .ranges = starts.data(),
                 .partial_index = piece.partialIndex,
                 .replica_index = piece.replicaIndex},
                info);
  });
}

strew_error *strew_call_set_buffer(strew_call *call, int64_t rank, strew_role role, int64_t index,
                                   void *data) {
  return serve(__func__, {call}, [&] { return call->call->setBuffer(rank, role, index, data); });
}

strew_error *strew_call_set_buffers(strew_call *call, int64_t rank, strew_role role,
                                    void *const *data) {
  return serve(__func__, {call, data}, [&]() -> absl::Status {
    const abi::Entry &entry = call->call->signature();
    const int64_t count = std::ssize(role == STREW_RESULT ? entry.results : entry.arguments);
    for (int64_t index = 0; index < count; ++index)
      STREW_RETURN_IF_ERROR(call->call->setBuffer(rank, role, index, data[index]));
    return absl::OkStatus();
  });
}

strew_error *strew_call_workspace_size(const strew_call *call, int64_t rank, size_t *bytes) {
  return serve(__func__, {call, bytes}, [&]() -> absl::Status {
    STREW_ASSIGN_OR_RETURN(*bytes, call->call->workspaceSize(rank));
    return absl::OkStatus();
  });
}

strew_error *strew_call_set_workspace(strew_call *call, int64_t rank, void *data, size_t bytes) {
  return serve(__func__, {call}, [&] { return call->call->setWorkspace(rank, data, bytes); });
}

strew_error *strew_call_set_stream(strew_call *call, int64_t rank, void *stream) {
  return serve(__func__, {call}, [&] { return call->call->setStream(rank, stream); });
}

strew_error *strew_call_launch(strew_call *call) {
  return serve(__func__, {call}, [&] { return call->call->launch(Part::Whole); });
}

strew_error *strew_call_launch_to_pause(strew_call *call) {
  return serve(__func__, {call}, [&] { return call->call->launch(Part::Early); });
}

strew_error *strew_call_resume(strew_call *call) {
  return serve(__func__, {call}, [&] { return call->call->launch(Part::Late); });
}

strew_error *strew_call_poll(strew_call *call, int32_t *done) {
  return serve(__func__, {call, done}, [&] {
    const absl::StatusOr<bool> hasEnded = call->call->poll();
    *done = hasEnded.value_or(true);
    return hasEnded.status();
  });
}

strew_error *strew_call_wait(strew_call *call) {
  return serve(__func__, {call}, [&] { return call->call->wait(); });
}

void strew_call_cancel(strew_call *call) {
  strew_error_destroy(serve(__func__, {call}, [&] {
    STREW_RETURN_IF_ERROR(call->call->backend().checkProcess());
    call->call->cancel();
    return absl::OkStatus();
  }));
}

strew_error *strew_call_tally_collectives(strew_call *call) {
  return serve(__func__, {call}, [&] {
    call->call->onlyTally();
    return absl::OkStatus();
  });
}

strew_error *strew_call_statistics(strew_call *call, strew_statistics *statistics) {
  return serve(__func__, {call, statistics}, [&]() -> absl::Status {
    STREW_ASSIGN_OR_RETURN(const Statistics counted, call->call->statistics());
    const abi::Descriptor &descriptor = call->call->descriptor();
    call->collectives.clear();
    call->collectivePointers.clear();
    call->collectivePointers.reserve(counted.collectives.size());
    for (const Statistics::Collective &each : counted.collectives) {
      const auto &[transfer, type, overtakenBy] = descriptor.collectives[each.index];
      const DescribedCollective &text =
          call->descriptions.try_emplace(each.index, transfer, descriptor.mesh).first->second;
      call->collectivePointers.push_back(&(call->collectives[each] = {
                                               .struct_size = sizeof(strew_collective_info),
                                               .kind = text.kind.c_str(),
                                               .ranks = groupSize(transfer.axes),
                                               .bytes = each.bytes,
                                               .type = toC(type),
                                               .axis_count = std::ssize(text.axisNames),
                                               .axis_names = text.axisNames.data(),
                                               .count = each.count,
                                           }));
    }
    return give({.collective_count = std::ssize(call->collectivePointers),
                 .collectives = call->collectivePointers.data(),
                 .matmul_flops = counted.flops,
                 .allocated_bytes = counted.allocatedBytes,
                 .seconds = counted.seconds},
                statistics);
  });
}
