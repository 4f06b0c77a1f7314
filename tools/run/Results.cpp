#include "tools/run/Results.h"

#include "runtime/Errors.h"
#include "runtime/collectives/BlockWalk.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>
#include <vector>

namespace strew::run {
namespace {

/// The pieces whose combination is one replica of a part of the result, in rank order.
using Terms = std::vector<Piece>;

absl::StatusOr<std::map<Shape, Terms>> termsOf(const Instance &instance, const Tensor &result) {
  std::map<Shape, Terms> terms;
  for (int64_t rank = 0; rank < instance.function().mesh.rankCount(); ++rank) {
    STREW_ASSIGN_OR_RETURN(Piece piece, instance.piece(result, rank));
    if (piece.bytes == 0)
      continue;
    Shape key{piece.replicaIndex};
    for (const Ranges &ranges : piece.ranges)
      key.push_back(ranges.front().start);
    terms[key].push_back(std::move(piece));
  }
  return terms;
}

/// A piece's buffer, in the process of rank `collector`. In all others it is empty.
absl::StatusOr<std::span<std::byte>> fetch(const Instance &instance, const Tensor &result,
                                           const Piece &piece, int64_t collector,
                                           std::vector<std::byte> &room) {
  std::span<std::byte> bytes;
  if (instance.isLocal(piece.rank)) {
    STREW_ASSIGN_OR_RETURN(bytes, instance.view(result, piece.rank, room));
  }
  if (instance.isLocal(piece.rank) == instance.isLocal(collector))
    return bytes;

  using Packet = runtime::Processes::Packet;
  auto never = [] { return absl::OkStatus(); };
  if (instance.isLocal(piece.rank)) {
    STREW_RETURN_IF_ERROR(
        instance.processes()->exchange(std::array{Packet{collector, bytes}}, {}, never));
    return std::span<std::byte>();
  }
  room.resize(piece.bytes);
  STREW_RETURN_IF_ERROR(
      instance.processes()->exchange({}, std::array{Packet{piece.rank, room}}, never));
  return std::span(room);
}

absl::Status visitPiece(const Tensor &result, const Piece &piece, std::byte *data,
                        RowVisitor visitor) {
  using enum runtime::BlockWalk::Operand::Side;
  const Shape wholeStrides = runtime::denseStrides(piece.globalShape);
  const std::array<runtime::BlockWalk::Operand, 2> operands{
      {{From, wholeStrides.data()}, {To, piece.strides.data()}}};
  runtime::BlockWalk walk(runtime::blockOfPiece(piece.ranges));
  absl::Status status;
  walk.visit(operands, 0, walk.size(), [&](const int64_t *at, const int64_t *step, int64_t count) {
    for (int64_t done = 0; done < count && status.ok(); done += kChunkElements)
      status = visitor(piece, at[0] + done * step[0], step[0],
                       {data + (at[1] + done * step[1]) * result.localType.bytes(), step[1]},
                       std::min(kChunkElements, count - done));
  });
  return status;
}

/// Memory that messages use, which must outlive the processes' agreement on a failure.
struct Rooms {
  std::vector<std::byte> term;
  std::vector<std::byte> total;
};

absl::Status visitTerms(const Instance &instance, const Tensor &result, const Terms &terms,
                        int64_t collector, Rooms &rooms, RowVisitor visitor) {
  // Terms of narrow floats are combined in f32, as a collective's are.
  const abi::ElementType type = result.localType;
  const abi::ElementType wide = type.isReal() && type.bits <= 16 ? abi::kF32 : type;
  const int64_t count = terms.front().bytes / type.bytes();
  std::vector<std::byte> converted;
  for (const Piece &piece : terms) {
    STREW_ASSIGN_OR_RETURN(const std::span<std::byte> bytes,
                           fetch(instance, result, piece, collector, rooms.term));
    if (!instance.isLocal(collector))
      continue;
    if (terms.size() == 1)
      return visitPiece(result, piece, bytes.data(), visitor);
    converted.resize(count * wide.bytes());
    runtime::convertRow(type, {bytes.data()}, wide, {converted.data()}, count);
    const std::array<runtime::Row, 2> rows{{{rooms.total.data()}, {converted.data()}}};
    if (&piece == &terms.front())
      rooms.total = converted;
    else
      runtime::combineRows(wide, *result.combiner, rows, std::span(rows).first(1), count);
  }
  if (!instance.isLocal(collector))
    return absl::OkStatus();
  runtime::convertRow(wide, {rooms.total.data()}, type, {converted.data()}, count);
  return visitPiece(result, terms.front(), converted.data(), visitor);
}

} // namespace

absl::Status visitResult(const Instance &instance, const Tensor &result, Gathering gathering,
                         RowVisitor visitor) {
  Rooms rooms;
  return instance.agree(runtime::guarded([&]() -> absl::Status {
    STREW_ASSIGN_OR_RETURN(const auto parts, termsOf(instance, result));
    for (const auto &[key, terms] : parts) {
      if (gathering == Gathering::AllAtFirstRank)
        STREW_RETURN_IF_ERROR(visitTerms(instance, result, terms, 0, rooms, visitor));
      else if (terms.front().replicaIndex == 0)
        STREW_RETURN_IF_ERROR(
            visitTerms(instance, result, terms, terms.front().rank, rooms, visitor));
    }
    return absl::OkStatus();
  }));
}

} // namespace strew::run
