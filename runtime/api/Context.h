#ifndef STREW_RUNTIME_API_CONTEXT_H
#define STREW_RUNTIME_API_CONTEXT_H

#include "runtime/backend/Backend.h"
#include "runtime/backend/Program.h"
#include "runtime/strew.h"

#include "absl/status/statusor.h"

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

namespace strew::runtime {

/// A program on a context's ranks.
struct Resident {
  using Memory = std::unique_ptr<void, std::function<void(void *)>>;

  struct Constants {
    std::vector<const void *> pieces;
    std::vector<Memory> copies;
    int64_t bytes = 0;
  };

  std::shared_ptr<Backend> backend;
  std::shared_ptr<const Program> program;
  /// For each local rank.
  std::vector<Constants> constants;
  std::unique_ptr<Module> module;
};

class Context {
public:
  static absl::StatusOr<Context> create(const strew_context_options &options);

  /// Loads `program` on the ranks the first time. It stays until `wanted` expires.
  absl::StatusOr<std::shared_ptr<Resident>> admit(std::shared_ptr<const Program> program,
                                                  std::weak_ptr<void> wanted);

  strew_target target() const { return kind; }
  Backend &backend() const { return *ranks; }

private:
  struct Tenant {
    std::shared_ptr<Resident> resident;
    std::weak_ptr<void> wanted;
  };

  Context() = default;
  absl::Status checkSameEverywhere(const Program &program);
  absl::Status placeConstants(Resident &resident);

  strew_target kind = STREW_CPU;
  std::shared_ptr<Backend> ranks;
  std::vector<Tenant> tenants;
};

/// Whether this process has the rank and, if it is a fork, may use it.
absl::Status checkLocal(const Backend &backend, int64_t rank);

/// What every process of the back end makes of `outcome`: one error if any of them has one.
absl::Status agree(const Backend &backend, const absl::Status &outcome);

/// Destroys `error`.
absl::Status fromC(strew_error *error);

} // namespace strew::runtime

struct strew_context {
  strew::runtime::Context context;
};

#endif // STREW_RUNTIME_API_CONTEXT_H
