#include "tools/run/Instance.h"

#include "runtime/Errors.h"
#include "runtime/api/Context.h"
#include "runtime/collectives/BlockWalk.h"
#include "runtime/collectives/Elements.h"

#include <sys/sysinfo.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <new>
#include <utility>

namespace strew::run {
namespace {

using runtime::at;
using runtime::fromC;

constexpr std::align_val_t kHostAlignment{STREW_WORKSPACE_ALIGNMENT};

/// Linux grants more memory than it has, and kills the process that then uses it.
int64_t hostMemory() {
  struct sysinfo machine{};
  sysinfo(&machine);
  const auto total =
      static_cast<int64_t>((machine.totalram + machine.totalswap) * machine.mem_unit);
  int64_t limit = 0;
  std::ifstream("/sys/fs/cgroup/memory.max") >> limit;
  return limit > 0 ? std::min(limit, total) : total;
}

/// Reads a rank's part of an argument into its buffer.
absl::Status readPiece(const Tensor &argument, const Piece &piece, Input &input,
                       std::byte *buffer) {
  const int64_t localBytes = argument.localType.bytes();
  if (piece.partialIndex != 0) {
    runtime::fillWithIdentity(argument.localType, *argument.combiner, {buffer},
                              piece.bytes / localBytes);
    return absl::OkStatus();
  }

  using enum runtime::BlockWalk::Operand::Side;
  const std::array<runtime::BlockWalk::Operand, 2> operands{
      {{From, input.strides.data()}, {To, piece.strides.data()}}};
  runtime::BlockWalk walk(runtime::blockOfPiece(piece.ranges));
  std::vector<std::byte> chunk(std::min(kChunkElements, walk.size()) * argument.type.bytes());
  absl::Status status;
  walk.visit(operands, 0, walk.size(), [&](const int64_t *at, const int64_t *step, int64_t count) {
    const int64_t most = step[0] == 1 ? kChunkElements : 1;
    for (int64_t done = 0; done < count && status.ok(); done += most) {
      const int64_t size = std::min(most, count - done);
      status = input.read(at[0] + done * step[0], size, argument.type, chunk.data());
      runtime::convertRow(argument.type, {chunk.data()}, argument.localType,
                          {buffer + (at[1] + done * step[1]) * localBytes, step[1]}, size);
    }
  });
  return status;
}

} // namespace

absl::StatusOr<Instance> Instance::start(Function function, strew_launch launch,
                                         const Options &options) {
  const strew_context_options settings{.struct_size = sizeof settings,
                                       .target = function.target,
                                       .launch = launch,
                                       .rank_count = function.mesh.rankCount(),
                                       .threads_per_rank = options.threads,
                                       .timeout_seconds = options.timeout};
  strew_context *made = nullptr;
  STREW_RETURN_IF_ERROR(fromC(strew_context_create(&settings, &made)));
  Instance instance;
  instance.signature = std::move(function);
  instance.context.reset(made);
  instance.listsCollectives = !options.statistics.empty();
  strew_context_info info{sizeof info};
  STREW_RETURN_IF_ERROR(fromC(strew_context_describe(made, &info)));
  for (int64_t local = 0; local < info.local_rank_count; ++local)
    instance.localRanks.push_back(info.first_local_rank + local);
  return instance;
}

bool Instance::isLocal(int64_t rank) const {
  return localRanks.front() <= rank && rank <= localRanks.back();
}

runtime::Processes *Instance::processes() const {
  return context->context.backend().options().processes.get();
}

absl::Status Instance::agree(const absl::Status &outcome) const {
  return runtime::agree(context->context.backend(), outcome);
}

absl::StatusOr<Piece> Instance::piece(const Tensor &tensor, int64_t rank) const {
  return Piece::of(call.get(), tensor, rank);
}

absl::StatusOr<Instance::Buffer> Instance::allocate(int64_t rank, int64_t bytes, bool onHost) {
  if (onHost && signature.target != STREW_CPU)
    return Buffer{{operator new(bytes, kHostAlignment),
                   [](void *memory) { operator delete(memory, kHostAlignment); }},
                  bytes};
  void *memory = nullptr;
  STREW_RETURN_IF_ERROR(fromC(strew_memory_allocate(context.get(), rank, bytes, &memory)));
  hostBytes += signature.target == STREW_CPU ? bytes : 0;
  return Buffer{
      {memory, [owner = context.get(), rank](void *old) { strew_memory_free(owner, rank, old); }},
      bytes};
}

absl::Status Instance::allocateFor(int64_t rank) {
  for (const auto *tensors : {&signature.arguments, &signature.results}) {
    for (const Tensor &tensor : *tensors) {
      if (tensor.alias >= 0)
        continue;
      STREW_ASSIGN_OR_RETURN(const Piece part, piece(tensor, rank));
      Buffer &buffer = buffers[{rank, tensor.role, tensor.index}];
      STREW_ASSIGN_OR_RETURN(buffer, allocate(rank, part.bytes, tensor.onHost));
      STREW_RETURN_IF_ERROR(fromC(
          strew_call_set_buffer(call.get(), rank, tensor.role, tensor.index, buffer.memory.get())));
    }
  }
  size_t bytes = 0;
  STREW_RETURN_IF_ERROR(fromC(strew_call_workspace_size(call.get(), rank, &bytes)));
  STREW_ASSIGN_OR_RETURN(workspaces.emplace_back(),
                         allocate(rank, static_cast<int64_t>(bytes), /*onHost=*/false));
  if (const int64_t limit = hostMemory(); hostBytes > limit)
    return absl::ResourceExhaustedError(
        absl::StrCat("rank ", rank, ": out of memory: with its buffers this process needs ",
                     hostBytes, " bytes, and the machine has ", limit));
  return fromC(strew_call_set_workspace(call.get(), rank, workspaces.back().memory.get(), bytes));
}

const Instance::Buffer &Instance::bufferOf(const Tensor &tensor, int64_t rank) const {
  return tensor.alias >= 0 ? buffers.at({rank, STREW_ARGUMENT, tensor.alias})
                           : buffers.at({rank, tensor.role, tensor.index});
}

bool Instance::isAliased(const Tensor &argument) const {
  return std::ranges::count(signature.results, argument.index, &Tensor::alias) > 0;
}

absl::Status Instance::fill(const Tensor &argument, Input &input) {
  std::vector<std::byte> staged;
  for (int64_t rank : localRanks) {
    STREW_ASSIGN_OR_RETURN(const Piece part, piece(argument, rank));
    void *memory = bufferOf(argument, rank).memory.get();
    staged.resize(argument.onHost ? 0 : part.bytes);
    STREW_RETURN_IF_ERROR(readPiece(
        argument, part, input, argument.onHost ? static_cast<std::byte *>(memory) : staged.data()));
    STREW_RETURN_IF_ERROR(
        fromC(strew_memory_write(context.get(), rank, memory, staged.data(), staged.size())));
    if (signature.target == STREW_CPU && !isAliased(argument))
      STREW_RETURN_IF_ERROR(fromC(strew_memory_seal(context.get(), rank, memory, part.bytes)));
  }
  input.release();
  return absl::OkStatus();
}

absl::Status Instance::fillAll(Arguments &arguments, bool onlyAliased) {
  for (const Tensor &argument : signature.arguments) {
    Input &input = *arguments.inputs[argument.index];
    if (!onlyAliased || isAliased(argument))
      STREW_RETURN_IF_ERROR(at(placeOf(input, argument), fill(argument, input)));
  }
  return absl::OkStatus();
}

absl::Status Instance::prepare(Arguments &arguments) {
  strew_call *made = nullptr;
  STREW_RETURN_IF_ERROR(
      fromC(strew_call_create(context.get(), signature.program, signature.entry,
                              arguments.sizes.data(), std::ssize(arguments.sizes), &made)));
  call.reset(made);
  if (!listsCollectives)
    STREW_RETURN_IF_ERROR(fromC(strew_call_tally_collectives(made)));
  return agree(runtime::guarded([&] {
    for (int64_t rank : localRanks)
      STREW_RETURN_IF_ERROR(allocateFor(rank));
    return fillAll(arguments, /*onlyAliased=*/false);
  }));
}

absl::Status Instance::restore(Arguments &arguments) {
  return agree(fillAll(arguments, /*onlyAliased=*/true));
}

absl::StatusOr<strew_statistics> Instance::run() {
  strew_statistics statistics{sizeof statistics};
  STREW_RETURN_IF_ERROR(fromC(strew_call_launch(call.get())));
  STREW_RETURN_IF_ERROR(fromC(strew_call_statistics(call.get(), &statistics)));
  return statistics;
}

absl::StatusOr<std::span<std::byte>> Instance::view(const Tensor &tensor, int64_t rank,
                                                    std::vector<std::byte> &room) const {
  const auto &[memory, bytes] = bufferOf(tensor, rank);
  if (tensor.onHost)
    return std::span(static_cast<std::byte *>(memory.get()), bytes);
  room.resize(bytes);
  STREW_RETURN_IF_ERROR(
      fromC(strew_memory_read(context.get(), rank, memory.get(), room.data(), bytes)));
  return std::span(room);
}

} // namespace strew::run
