#include "runtime/api/Call.h"

#include "runtime/Errors.h"

#include <algorithm>
#include <string>
#include <utility>

namespace strew::runtime {
namespace {

constexpr std::array kRoles{STREW_ARGUMENT, STREW_RESULT};

const std::vector<abi::Tensor> &tensorsOf(const abi::Entry &entry, strew_role role) {
  return role == STREW_ARGUMENT ? entry.arguments : entry.results;
}

std::vector<abi::Buffer> &buffersOf(Binding &binding, strew_role role) {
  return role == STREW_ARGUMENT ? binding.arguments : binding.results;
}

std::string nameOf(strew_role role, int64_t index) {
  return absl::StrCat(role == STREW_ARGUMENT ? "argument " : "result ", index);
}

/// The memory of one buffer.
struct Extent {
  uintptr_t start = 0;
  int64_t bytes = 0;
  bool isWritten = false;
  int64_t rank = 0;
  /// A negative index is the workspace.
  strew_role role = STREW_ARGUMENT;
  int64_t index = -1;

  std::string name() const {
    return absl::StrCat(index < 0 ? "the workspace" : nameOf(role, index), " of rank ", rank);
  }
  uintptr_t end() const { return start + bytes; }
};

absl::Status checkExtents(std::vector<Extent> extents) {
  std::erase_if(extents, [](const Extent &extent) { return extent.bytes == 0; });
  std::ranges::stable_sort(extents, {}, &Extent::start);
  const Extent *furthest = nullptr;
  for (const Extent &extent : extents) {
    if (extent.start == 0)
      return invalid(extent.name(), " has no buffer");
    if (furthest && extent.start < furthest->end() && (extent.isWritten || furthest->isWritten))
      return invalid(furthest->name(), " overlaps ", extent.name());
    if (!furthest || extent.end() > furthest->end())
      furthest = &extent;
  }
  return absl::OkStatus();
}

absl::Status checkAlignment(const void *data, int64_t alignment,
                            absl::FunctionRef<std::string()> name) {
  if (reinterpret_cast<uintptr_t>(data) % alignment != 0)
    return invalid(name(), " must be aligned to ", alignment, " bytes");
  return absl::OkStatus();
}

} // namespace

absl::StatusOr<const abi::Tensor *> tensorOf(const abi::Entry &entry, strew_role role,
                                             int64_t index) {
  if (role != STREW_ARGUMENT && role != STREW_RESULT)
    return invalid("unknown role ", role);
  if (index < 0 || index >= std::ssize(tensorsOf(entry, role)))
    return invalid("'", entry.name, "' has no ", nameOf(role, index));
  return &tensorsOf(entry, role)[index];
}

absl::StatusOr<std::unique_ptr<Call>> Call::create(std::shared_ptr<Resident> resident,
                                                   int64_t entry, ShapeRef sizes,
                                                   const std::vector<BoundKernel> &externals) {
  std::unique_ptr<Call> call(new Call(std::move(resident), entry));
  STREW_RETURN_IF_ERROR(call->checkSameEverywhere(sizes));
  STREW_RETURN_IF_ERROR(call->findShapes(sizes));
  STREW_RETURN_IF_ERROR(
      agree(call->backend(), guarded([&] { return call->prepareRanks(sizes, externals); })));
  return call;
}

absl::Status Call::checkSameEverywhere(ShapeRef sizes) {
  auto digest = static_cast<uint64_t>(resident->program->fingerprint()) ^ entry;
  for (int64_t size : sizes)
    digest = digest * 0x9e3779b97f4a7c15 + size;
  STREW_ASSIGN_OR_RETURN(const std::vector<int64_t> digests,
                         backend().allGather(std::array{static_cast<int64_t>(digest)}));
  for (size_t rank = 1; rank < digests.size(); ++rank)
    if (digests[rank] != digests.front())
      return invalid("ranks 0 and ", rank, " call different entries, or with different sizes");
  return absl::OkStatus();
}

absl::Status Call::findShapes(ShapeRef sizes) {
  const int64_t expected = sizeCount(signature().arguments);
  if (std::ssize(sizes) != expected)
    return invalid("'", signature().name, "' takes ", expected, " dynamic sizes, not ",
                   sizes.size());
  auto takeShapes = [&](strew_role role, ShapeRef left) -> absl::Status {
    for (const abi::Tensor &tensor : tensorsOf(signature(), role)) {
      absl::StatusOr<Shape> shape = takeShape(tensor, left);
      STREW_RETURN_IF_ERROR(at(nameOf(role, shapes[role].size()), shape.status()));
      shapes[role].push_back(*std::move(shape));
    }
    return absl::OkStatus();
  };
  STREW_RETURN_IF_ERROR(takeShapes(STREW_ARGUMENT, sizes));
  Shape resultSizes(sizeCount(signature().results), kDynamic);
  if (auto *query = resident->program->code(entry).resultSizes)
    STREW_RETURN_IF_ERROR(querySizes(query, 0, backend().workerCount(), sizes, resultSizes.data()));
  STREW_RETURN_IF_ERROR(takeShapes(STREW_RESULT, resultSizes));

  aliases.assign(signature().arguments.size(), -1);
  for (size_t index = 0; index < signature().results.size(); ++index) {
    const int64_t alias = signature().results[index].alias;
    if (alias >= 0)
      aliases[alias] = static_cast<int64_t>(index);
    if (alias >= 0 && shapes[STREW_RESULT][index] != shapes[STREW_ARGUMENT][alias])
      return invalid("result ", index, " has the shape ", shapeText(shapes[STREW_RESULT][index]),
                     ", so it does not fit the buffer of argument ", alias);
  }
  return absl::OkStatus();
}

absl::Status Call::prepareRanks(ShapeRef sizes, const std::vector<BoundKernel> &externals) {
  for (size_t index = 0; index < externals.size(); ++index)
    if (!externals[index].function)
      return absl::NotFoundError(absl::StrCat(
          "the external kernel '", descriptor().externals[index].name, "' is not bound"));

  ranks.resize(backend().options().localRankCount);
  for (size_t local = 0; local < ranks.size(); ++local) {
    Rank &rank = ranks[local];
    Binding &binding = rank.binding;
    binding = {.program = resident->program.get(),
               .entry = entry,
               .rank = backend().options().firstRank + static_cast<int64_t>(local),
               .sizes = Shape(sizes.begin(), sizes.end()),
               .constants = resident->constants[local].pieces,
               .externals = externals};
    for (strew_role role : kRoles) {
      for (size_t index = 0; index < shapes[role].size(); ++index)
        rank.pieces[role].emplace_back(tensorsOf(signature(), role)[index], shapes[role][index],
                                       binding.rank);
      for (const Piece &piece : rank.pieces[role])
        buffersOf(binding, role).push_back({nullptr, piece.shape.data(), piece.strides.data()});
    }
    STREW_RETURN_IF_ERROR(prepareRank(local));
  }
  return absl::OkStatus();
}

int64_t Call::bytesOf(const Rank &rank, strew_role role) const {
  int64_t bytes = 0;
  for (size_t index = 0; index < rank.pieces[role].size(); ++index)
    if (tensorsOf(signature(), role)[index].alias < 0)
      bytes += rank.pieces[role][index].bytes;
  return bytes;
}

absl::Status Call::prepareRank(size_t local) {
  auto &[binding, pieces, workspace] = ranks[local];
  const int64_t limit = resident->program->memoryLimit(entry);
  const int64_t arguments = bytesOf(ranks[local], STREW_ARGUMENT);
  const int64_t results = bytesOf(ranks[local], STREW_RESULT);
  const int64_t constants = resident->constants[local].bytes;
  // Each thread may need workspace of its own, so fewer threads may fit where more do not.
  for (binding.workerCount = backend().workerCount();; --binding.workerCount) {
    STREW_RETURN_IF_ERROR(querySizes(resident->program->code(entry).workspaceSize, binding.rank,
                                     binding.workerCount, binding.sizes, &workspace));
    if (workspace < 0 ||
        __builtin_add_overflow(arguments + results + constants, workspace, &binding.heldBytes))
      return invalid("the sizes ", shapeText(binding.sizes),
                     " need more memory than can be addressed");
    if (binding.heldBytes <= limit || binding.workerCount == 1)
      break;
  }
  STREW_ASSIGN_OR_RETURN(rankCalls.emplace_back(), resident->module->prepare(binding));
  const int64_t scratch = rankCalls.back()->scratchBytes();
  binding.heldBytes += scratch;
  if (binding.heldBytes <= limit)
    return absl::OkStatus();
  return onRank(
      binding.rank,
      overLimit(binding, binding.heldBytes,
                absl::StrCat(arguments, " for arguments, ", results, " for results, ", constants,
                             " for constants and ", workspace + scratch, " for the workspace")));
}

absl::StatusOr<size_t> Call::localIndex(int64_t rank) const {
  STREW_RETURN_IF_ERROR(checkLocal(backend(), rank));
  return rank - backend().options().firstRank;
}

absl::Status Call::setBuffer(int64_t rank, strew_role role, int64_t index, void *data) {
  STREW_ASSIGN_OR_RETURN(const size_t local, localIndex(rank));
  STREW_ASSIGN_OR_RETURN(const abi::Tensor *tensor, tensorOf(signature(), role, index));
  Binding &binding = ranks[local].binding;
  if (role == STREW_RESULT && tensor->alias >= 0) {
    if (data && data != binding.arguments[tensor->alias].data)
      return invalid("result ", index, " lies in the buffer of argument ", tensor->alias);
    return absl::OkStatus();
  }
  STREW_RETURN_IF_ERROR(
      checkAlignment(data, tensor->alignment, [&] { return nameOf(role, index); }));
  if (std::exchange(buffersOf(binding, role)[index].data, data) != data)
    checkedFor.reset();
  if (role == STREW_ARGUMENT && aliases[index] >= 0)
    binding.results[aliases[index]].data = data;
  return absl::OkStatus();
}

absl::StatusOr<int64_t> Call::workspaceSize(int64_t rank) const {
  STREW_ASSIGN_OR_RETURN(const size_t local, localIndex(rank));
  return ranks[local].workspaceBytes;
}

absl::Status Call::setWorkspace(int64_t rank, void *data, size_t bytes) {
  STREW_ASSIGN_OR_RETURN(const size_t local, localIndex(rank));
  if (std::cmp_less(bytes, ranks[local].workspaceBytes))
    return invalid("the workspace of rank ", rank, " needs ", ranks[local].workspaceBytes,
                   " bytes, not ", bytes);
  STREW_RETURN_IF_ERROR(checkAlignment(data, abi::kAlignment, [] { return "the workspace"; }));
  ranks[local].binding.workspace = data;
  checkedFor.reset();
  return absl::OkStatus();
}

absl::Status Call::setStream(int64_t rank, void *stream) {
  STREW_ASSIGN_OR_RETURN(const size_t local, localIndex(rank));
  if (descriptor().target == abi::Target::Cpu)
    return invalid("the CPU target has no streams");
  ranks[local].binding.stream = stream;
  return absl::OkStatus();
}

absl::Status Call::checkBuffers(Part part) const {
  std::vector<Extent> extents;
  for (const Rank &rank : ranks) {
    const Binding &binding = rank.binding;
    for (strew_role role : kRoles) {
      const bool isResult = role == STREW_RESULT;
      for (int64_t index = 0; index < std::ssize(rank.pieces[role]); ++index) {
        const abi::Tensor &tensor = tensorsOf(signature(), role)[index];
        if (tensor.alias >= 0 ||
            (tensor.isLate ? part == Part::Early : isResult && part == Part::Late))
          continue;
        const void *data = (isResult ? binding.results : binding.arguments)[index].data;
        extents.push_back({reinterpret_cast<uintptr_t>(data), rank.pieces[role][index].bytes,
                           isResult || aliases[index] >= 0, binding.rank, role, index});
      }
    }
    extents.push_back(
        {reinterpret_cast<uintptr_t>(binding.workspace), rank.workspaceBytes, true, binding.rank});
  }
  return checkExtents(std::move(extents));
}

absl::Status Call::checkLaunch(Part part) {
  if (part != Part::Whole && !resident->program->resumption(entry))
    return invalid("'", signature().name, "' has no late tensors, and so no pause");
  if (part == Part::Late && !isPaused)
    return invalid("the call is not at its pause");
  if (checkedFor != part)
    STREW_RETURN_IF_ERROR(checkBuffers(part));
  checkedFor = part;
  return absl::OkStatus();
}

absl::Status Call::cancellably(absl::FunctionRef<absl::Status()> step) {
  auto setWaiting = [&](bool waits) {
    const std::scoped_lock lock(cancelling);
    isWaiting = waits;
    return isCancelled;
  };
  if (setWaiting(true))
    cancel();
  absl::Status outcome = guarded(step);
  setWaiting(false);
  return outcome;
}

void Call::cancel() {
  const std::scoped_lock lock(cancelling);
  isCancelled = true;
  // At other times, the ranks may be running another call.
  if (isWaiting)
    backend().fail(absl::CancelledError("the call was cancelled"));
}

absl::Status Call::launch(Part part) {
  hasLaunched = false;
  STREW_RETURN_IF_ERROR(backend().checkProcess());
  // Among processes this also starts CPU ranks together, so that their times compare. A GPU's host
  // must stay ahead of its device, so it waits for the others only the first time.
  const absl::Status checked = checkLaunch(part);
  STREW_RETURN_IF_ERROR(skipsAgreement ? checked : agree(backend(), checked));
  skipsAgreement = resident->program->descriptor().target == abi::Target::Cuda;
  for (Rank &rank : ranks) {
    rank.binding.onlyTallies = onlyTallies;
    rank.binding.part = part;
  }
  backend().beginLaunch();
  backend().clearFailure();
  absl::Status outcome = cancellably([&] { return backend().launch(rankCalls); });
  backend().endLaunch();
  hasLaunched = outcome.ok();
  isPaused = hasLaunched && part == Part::Early;
  return outcome;
}

absl::StatusOr<bool> Call::poll() {
  STREW_RETURN_IF_ERROR(backend().checkProcess());
  bool hasEnded = true;
  if (hasLaunched)
    STREW_RETURN_IF_ERROR(cancellably([&]() -> absl::Status {
      STREW_ASSIGN_OR_RETURN(hasEnded, backend().poll(rankCalls));
      return absl::OkStatus();
    }));
  return hasEnded;
}

absl::Status Call::wait() {
  STREW_RETURN_IF_ERROR(backend().checkProcess());
  return hasLaunched ? cancellably([&] { return backend().wait(rankCalls); }) : absl::OkStatus();
}

absl::StatusOr<Statistics> Call::statistics() {
  STREW_RETURN_IF_ERROR(backend().checkProcess());
  if (!hasLaunched)
    return invalid("the call has not been launched successfully");
  STREW_RETURN_IF_ERROR(agree(backend(), wait()));
  return gatherStatistics(backend(), rankCalls);
}

} // namespace strew::runtime
