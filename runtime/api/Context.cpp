#include "runtime/api/Context.h"

#include "runtime/Errors.h"
#include "runtime/backend/Piece.h"
#include "runtime/collectives/BlockWalk.h"
#include "runtime/transport/TransportProcesses.h"

#include <dlfcn.h>

#include <array>
#include <cmath>
#include <utility>

#pragma weak strewMakeCpuBackend
#pragma weak strewMakeCudaBackend
#pragma weak strewMakeMpiProcesses

namespace strew::runtime {
namespace {

constexpr int64_t kMostThreadRanks = 4096;
constexpr int64_t kMostThreadsPerRank = 4096;
constexpr std::chrono::seconds kDefaultTimeout(600);

/// A part of the runtime that is loaded on first use, since it needs others' libraries.
struct OptionalPart {
  const char *library;
  const char *maker;
  const char *remedy;
};

constexpr OptionalPart kMpi{"libstrew_mpi.so", "strewMakeMpiProcesses",
                            "running as processes needs Open MPI 5: put its libraries' folder in "
                            "LD_LIBRARY_PATH"};
constexpr OptionalPart kCuda{"libstrew_cuda.so", "strewMakeCudaBackend",
                             "running on CUDA needs CUDA 13's runtime, cuBLAS and NCCL: put their "
                             "folders in LD_LIBRARY_PATH, or pip install strew's extra [cuda]"};

/// Makes a part with `linked`, or if that is null with what `loadable` brings.
template <typename Part>
absl::StatusOr<std::unique_ptr<Part>>
makePart(void (*linked)(const BackendOptions &, absl::StatusOr<std::unique_ptr<Part>> &),
         const OptionalPart *loadable, const BackendOptions &options) {
  auto *make = linked;
  if (!make) {
    if (!loadable)
      return absl::UnavailableError("this build of the runtime lacks that target");
    void *handle = dlopen(loadable->library, RTLD_NOW | RTLD_LOCAL);
    void *maker = handle ? dlsym(handle, loadable->maker) : nullptr;
    if (!maker)
      return absl::UnavailableError(absl::StrCat(loadable->remedy, " (", dlerror(), ")"));
    make = reinterpret_cast<decltype(make)>(maker);
  }
  absl::StatusOr<std::unique_ptr<Part>> part;
  make(options, part);
  return part;
}

bool namesItsRank(const strew_context_options &options) {
  return options.launch == STREW_NCCL_ID || options.launch == STREW_TRANSPORT;
}

absl::Status checkOptions(const strew_context_options &options) {
  if (options.target != STREW_CPU && options.target != STREW_CUDA)
    return invalid("unknown target ", options.target);
  if (options.launch < STREW_THREADS || options.launch > STREW_TRANSPORT)
    return invalid("unknown kind of launch ", options.launch);
  if (options.rank_count < 1)
    return invalid("a context needs at least one rank");
  if (options.launch == STREW_THREADS && options.rank_count > kMostThreadRanks)
    return invalid(options.rank_count, " ranks are more than the ", kMostThreadRanks,
                   " that one process can run");
  if ((options.launch == STREW_NCCL_ID || options.launch == STREW_NCCL_COMMUNICATOR) &&
      options.target != STREW_CUDA)
    return invalid("NCCL serves only the CUDA target");
  if (options.launch >= STREW_MPI_COMMUNICATOR && !options.communicator)
    return invalid("this kind of launch needs a communicator");
  if (namesItsRank(options) && (options.rank < 0 || options.rank >= options.rank_count))
    return invalid("there is no rank ", options.rank, " among ", options.rank_count);
  if (options.threads_per_rank < 0 || options.threads_per_rank > kMostThreadsPerRank)
    return invalid("a rank cannot have ", options.threads_per_rank, " threads");
  if (std::isnan(options.timeout_seconds) || options.timeout_seconds < 0)
    return invalid("the timeout cannot be ", options.timeout_seconds, " seconds");
  return absl::OkStatus();
}

absl::Status checkRankCount(Processes &processes, int64_t rankCount) {
  STREW_ASSIGN_OR_RETURN(const std::vector<int64_t> counts,
                         processes.allGather(std::array{rankCount}));
  for (size_t rank = 1; rank < counts.size(); ++rank)
    if (counts[rank] != counts.front())
      return invalid("ranks 0 and ", rank, " were started with different meshes, of ",
                     counts.front(), " and ", counts[rank], " ranks");
  if (rankCount != processes.count())
    return invalid("the mesh has ", rankCount, " ranks, but there are ", processes.count(),
                   " processes");
  return absl::OkStatus();
}

absl::Status placeConstant(Backend &backend, bool isHostMemory, int64_t rank,
                           const abi::Tensor &tensor, const void *whole,
                           Resident::Constants &constants) {
  const Piece piece(tensor, tensor.shape, rank);
  const Shape wholeStrides = denseStrides(tensor.shape);
  const bool isWhole = piece.shape == tensor.shape && piece.strides == wholeStrides;
  constants.bytes += piece.bytes;
  if (piece.bytes == 0 ||
      (isWhole && isHostMemory && reinterpret_cast<uintptr_t>(whole) % tensor.alignment == 0)) {
    constants.pieces.push_back(whole);
    return absl::OkStatus();
  }

  STREW_ASSIGN_OR_RETURN(void *memory, backend.allocate(rank, piece.bytes));
  constants.copies.emplace_back(memory, [&backend, rank](void *copy) { backend.free(rank, copy); });
  constants.pieces.push_back(memory);
  if (isWhole)
    return backend.write(rank, memory, whole, piece.bytes);
  using enum BlockWalk::Operand::Side;
  std::vector<std::byte> staged(piece.bytes);
  BlockWalk walk(blockOfPiece(piece.ranges));
  walk.copy(tensor.type.bytes(), whole, {From, wholeStrides.data()}, staged.data(),
            {To, piece.strides.data()}, 0, walk.size());
  return backend.write(rank, memory, staged.data(), piece.bytes);
}

} // namespace

absl::Status checkLocal(const Backend &backend, int64_t rank) {
  const BackendOptions &options = backend.options();
  if (rank < options.firstRank || rank >= options.firstRank + options.localRankCount)
    return invalid("rank ", rank, " is not in this process");
  return backend.checkProcess();
}

absl::Status agree(const Backend &backend, const absl::Status &outcome) {
  const std::shared_ptr<Processes> &processes = backend.options().processes;
  return processes ? processes->agree(outcome) : outcome;
}

absl::StatusOr<Context> Context::create(const strew_context_options &options) {
  STREW_RETURN_IF_ERROR(checkOptions(options));
  BackendOptions settings{.launch = options.launch,
                          .rankCount = options.rank_count,
                          .firstRank = namesItsRank(options) ? options.rank : 0,
                          .localRankCount =
                              options.launch == STREW_THREADS ? options.rank_count : 1,
                          .communicator = options.communicator,
                          .threadsPerRank = options.threads_per_rank,
                          .timeout = options.timeout_seconds > 0
                                         ? std::chrono::duration<double>(options.timeout_seconds)
                                         : kDefaultTimeout};
  if (options.devices)
    settings.devices.assign(options.devices, options.devices + settings.localRankCount);
  if (options.launch == STREW_MPI_WORLD || options.launch == STREW_MPI_COMMUNICATOR) {
    STREW_ASSIGN_OR_RETURN(settings.processes, makePart(strewMakeMpiProcesses, &kMpi, settings));
    STREW_RETURN_IF_ERROR(checkRankCount(*settings.processes, options.rank_count));
    settings.firstRank = settings.processes->rank();
  } else if (options.launch == STREW_TRANSPORT) {
    STREW_ASSIGN_OR_RETURN(settings.processes, transport::makeProcesses(settings));
  }

  absl::StatusOr<std::unique_ptr<Backend>> backend =
      options.target == STREW_CPU ? makePart(strewMakeCpuBackend, nullptr, settings)
                                  : makePart(strewMakeCudaBackend, &kCuda, settings);
  STREW_RETURN_IF_ERROR(settings.processes ? settings.processes->agree(backend.status())
                                           : backend.status());
  Context context;
  context.kind = options.target;
  context.ranks = *std::move(backend);
  return context;
}

absl::Status Context::checkSameEverywhere(const Program &program) {
  if (ranks->options().localRankCount == ranks->options().rankCount)
    return absl::OkStatus();
  STREW_ASSIGN_OR_RETURN(const std::vector<int64_t> fingerprints,
                         ranks->allGather(std::array{program.fullFingerprint()}));
  for (size_t rank = 1; rank < fingerprints.size(); ++rank)
    if (fingerprints[rank] != fingerprints.front())
      return invalid("ranks 0 and ", rank, " were started with different programs or meshes");
  return absl::OkStatus();
}

absl::Status Context::placeConstants(Resident &resident) {
  const Program &program = *resident.program;
  const BackendOptions &options = ranks->options();
  for (int64_t local = 0; local < options.localRankCount; ++local) {
    Resident::Constants &constants = resident.constants.emplace_back();
    const int64_t rank = options.firstRank + local;
    for (const auto &[tensor, blob] : program.descriptor().constants)
      STREW_RETURN_IF_ERROR(onRank(rank, placeConstant(*ranks, kind == STREW_CPU, rank, tensor,
                                                       program.blob(blob).data, constants)));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Resident>> Context::admit(std::shared_ptr<const Program> program,
                                                         std::weak_ptr<void> wanted) {
  STREW_RETURN_IF_ERROR(ranks->checkProcess());
  std::erase_if(tenants, [](const Tenant &tenant) { return tenant.wanted.expired(); });
  for (const Tenant &tenant : tenants)
    if (tenant.resident->program == program)
      return tenant.resident;

  STREW_RETURN_IF_ERROR(checkSameEverywhere(*program));
  const abi::Descriptor &descriptor = program->descriptor();
  if ((descriptor.target == abi::Target::Cpu) != (kind == STREW_CPU))
    return invalid("the program was compiled for another target than the context's");
  if (descriptor.mesh.rankCount() != ranks->options().rankCount)
    return invalid("the program needs ", descriptor.mesh.rankCount(), " ranks, but there are ",
                   ranks->options().rankCount);

  auto resident = std::make_shared<Resident>();
  resident->backend = ranks;
  resident->program = std::move(program);
  STREW_RETURN_IF_ERROR(agree(*ranks, guarded([&] { return placeConstants(*resident); })));
  absl::StatusOr<std::unique_ptr<Module>> module = ranks->load(*resident->program);
  STREW_RETURN_IF_ERROR(agree(*ranks, module.status()));
  resident->module = *std::move(module);
  tenants.push_back({resident, std::move(wanted)});
  return resident;
}

} // namespace strew::runtime
