#ifndef STREW_RUNTIME_API_CALL_H
#define STREW_RUNTIME_API_CALL_H

#include "runtime/api/Context.h"
#include "runtime/api/Statistics.h"
#include "runtime/backend/Piece.h"

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

namespace strew::runtime {

/// Checks `role` and `index`.
absl::StatusOr<const abi::Tensor *> tensorOf(const abi::Entry &entry, strew_role role,
                                             int64_t index);

/// An entry at fixed sizes on a context's ranks.
class Call {
public:
  static absl::StatusOr<std::unique_ptr<Call>> create(std::shared_ptr<Resident> resident,
                                                      int64_t entry, ShapeRef sizes,
                                                      const std::vector<BoundKernel> &externals);

  Backend &backend() const { return *resident->backend; }
  const abi::Descriptor &descriptor() const { return resident->program->descriptor(); }
  const abi::Entry &signature() const { return descriptor().entries[entry]; }
  const Shape &globalShape(strew_role role, int64_t index) const { return shapes[role][index]; }

  absl::Status setBuffer(int64_t rank, strew_role role, int64_t index, void *data);
  absl::StatusOr<int64_t> workspaceSize(int64_t rank) const;
  absl::Status setWorkspace(int64_t rank, void *data, size_t bytes);
  absl::Status setStream(int64_t rank, void *stream);
  /// From the next launch on.
  void onlyTally() { onlyTallies = true; }

  absl::Status launch(Part part);
  absl::StatusOr<bool> poll();
  absl::Status wait();
  /// Any thread may call this.
  void cancel();
  absl::StatusOr<Statistics> statistics();

private:
  struct Rank {
    Binding binding;
    /// By role.
    std::array<std::vector<Piece>, 2> pieces;
    int64_t workspaceBytes = 0;
  };

  Call(std::shared_ptr<Resident> resident, int64_t entry)
      : resident(std::move(resident)), entry(entry) {}

  absl::StatusOr<size_t> localIndex(int64_t rank) const;
  absl::Status checkSameEverywhere(ShapeRef sizes);
  absl::Status findShapes(ShapeRef sizes);
  absl::Status prepareRanks(ShapeRef sizes, const std::vector<BoundKernel> &externals);
  absl::Status prepareRank(size_t local);
  int64_t bytesOf(const Rank &rank, strew_role role) const;
  absl::Status checkBuffers(Part part) const;
  absl::Status checkLaunch(Part part);
  /// Runs a step that waits for the ranks, during which `cancel` stops them.
  absl::Status cancellably(absl::FunctionRef<absl::Status()> step);

  std::shared_ptr<Resident> resident;
  int64_t entry;
  /// By role.
  std::array<std::vector<Shape>, 2> shapes;
  /// By argument: the result that aliases it, or -1.
  std::vector<int64_t> aliases;
  std::vector<Rank> ranks;
  std::vector<std::unique_ptr<RankCall>> rankCalls;
  /// For which launch the buffers have been checked, if they have.
  std::optional<Part> checkedFor;
  bool skipsAgreement = false;
  bool isPaused = false;
  bool hasLaunched = false;
  bool onlyTallies = false;

  std::mutex cancelling;
  bool isCancelled = false;
  bool isWaiting = false;
};

} // namespace strew::runtime

#endif // STREW_RUNTIME_API_CALL_H
