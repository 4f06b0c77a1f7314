#include "test/gpu/kit/Collectives.h"

#include "runtime/Abi.h"
#include "runtime/api/Context.h"
#include "runtime/cuda/Status.h"
#include "runtime/descriptor/Descriptor.h"
#include "test/gpu/kit/WholeCall.h"

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

namespace strew::kit {
namespace {

constexpr int64_t kCount = 1024;
constexpr int64_t kCollectives = 3;

/// Each collective takes the last one's result.
abi::Status runStep(abi::Host *host, const int64_t *, const abi::Buffer *arguments,
                    const abi::Buffer *results, void *) {
  const abi::Services &services = *host->services;
  abi::Status status = services.recordEvent(host, 0, 0) || services.waitEvent(host, 0, 1);
  for (int64_t i = 0; i < kCollectives && status == 0; ++i)
    status = services.collective(host, i, nullptr, i ? &results[i - 1] : arguments, &results[i], 1);
  return status || services.recordEvent(host, 0, 1) || services.waitEvent(host, 0, 0);
}

abi::Status needNoWorkspace(abi::Host *, const int64_t *, int64_t *bytes) {
  *bytes = 0;
  return 0;
}

std::string describeStep(int64_t ranks) {
  using enum CollectiveKind;
  const Mesh mesh{{"x"}, {ranks}};
  const Shape shape{kCount};
  const Sharding partial{{Placement::partial(mesh.axis(0), Combiner::Sum)}};
  const Sharding shard{{Placement::shard(mesh.axis(0), 0)}};
  const abi::Tensor tensor{.type = abi::kF32, .localType = abi::kF32, .shape = shape};
  abi::Tensor piece = tensor;
  piece.sharding = shard;
  auto collective = [&](CollectiveKind kind, const Sharding &from, const Sharding &to) {
    return abi::Collective{Transfer::of(kind, {mesh.axis(0)}, from, to, shape), abi::kF32};
  };
  return abi::encode(
      {.target = abi::Target::Cuda,
       .mesh = mesh,
       .entries = {{"main", {tensor}, {tensor, piece, tensor}}},
       .collectives = {collective(AllReduce, partial, {}),
                       collective(ReduceScatter, partial, shard), collective(AllGather, shard, {})},
       .streamCount = 2,
       .eventCount = 1});
}

std::string multiplesOf(int64_t step) {
  std::array<float, kCount> numbers;
  for (int64_t i = 0; i < kCount; ++i)
    numbers[i] = static_cast<float>(i * step);
  return {reinterpret_cast<const char *>(numbers.data()), sizeof numbers};
}

absl::Status checkCollectives(const strew_context_options &options) {
  const int64_t ranks = options.rank_count;
  const std::string descriptor = describeStep(ranks), input = multiplesOf(1);
  const abi::EntryCode code{runStep, nullptr, needNoWorkspace};
  const abi::Library library{
      abi::kMagic, abi::kVersion, {descriptor.data(), std::ssize(descriptor)}, &code};
  strew_program *adopted = nullptr;
  STREW_RETURN_IF_ERROR(runtime::fromC(strew_program_adopt(&library, nullptr, nullptr, &adopted)));
  const std::unique_ptr<strew_program, void (*)(strew_program *)> program(adopted,
                                                                          strew_program_destroy);
  WholeCall call;
  if (absl::Status status = call.prepare(options, adopted, {&input, 1}); !status.ok())
    return ranks > 1 ? absl::OutOfRangeError(status.message()) : status;
  for (bool isCaptured : {false, true}) {
    if (isCaptured)
      STREW_RETURN_IF_ERROR(call.capture());
    STREW_RETURN_IF_ERROR(call.run().status());
    STREW_ASSIGN_OR_RETURN(const std::vector<std::string> results, call.readResults());
    if (results.back() != multiplesOf(ranks * ranks))
      return absl::InternalError(isCaptured ? "the graph's result is wrong"
                                            : "the result is wrong");
  }
  return absl::OkStatus();
}

/// Rank 0 sends NCCL's id through the pipe.
absl::Status joinOnFirstCard(int64_t rank, const std::array<int, 2> &pipeEnds) {
  setenv("NCCL_HOSTID", absl::StrCat("strew-kit-", rank).c_str(), 1);
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  setenv("NCCL_IB_DISABLE", "1", 1);
  ncclUniqueId id{};
  absl::Status status = rank == 0 ? STREW_CALL(ncclGetUniqueId, &id) : absl::OkStatus();
  if ((rank == 0 ? write(pipeEnds[1], &id, sizeof id) : read(pipeEnds[0], &id, sizeof id)) !=
      sizeof id)
    status.Update(absl::InternalError("NCCL's id did not pass between the processes"));
  STREW_RETURN_IF_ERROR(status);
  const int32_t firstCard = 0;
  strew_context_options options{.struct_size = sizeof options,
                                .target = STREW_CUDA,
                                .launch = STREW_NCCL_ID,
                                .rank_count = 2,
                                .timeout_seconds = 30};
  options.rank = rank;
  options.communicator = &id;
  options.devices = &firstCard;
  return checkCollectives(options);
}

} // namespace

absl::Status checkOneRankCommunicator() {
  return checkCollectives({.struct_size = sizeof(strew_context_options),
                           .target = STREW_CUDA,
                           .rank_count = 1,
                           .timeout_seconds = 60});
}

absl::Status checkTwoRanksOnOneCard() {
  std::array<int, 2> pipeEnds{};
  const pid_t other = pipe(pipeEnds.data()) == 0 ? fork() : -1;
  if (other < 0)
    return absl::InternalError("a second process could not start");
  absl::Status status = joinOnFirstCard(other == 0 ? 1 : 0, pipeEnds);
  if (other == 0)
    _exit(status.ok() ? EXIT_SUCCESS : EXIT_FAILURE);
  if (int ending = 0; waitpid(other, &ending, 0) < 0 || ending != 0)
    status.Update(absl::InternalError("rank 1 failed"));
  return status;
}

} // namespace strew::kit
