#include "tools/run/Check.h"

#include "runtime/Errors.h"
#include "runtime/collectives/BlockWalk.h"
#include "tools/run/Comparison.h"
#include "tools/run/Results.h"

#include <algorithm>
#include <functional>
#include <string_view>
#include <utility>
#include <vector>

namespace strew::run {
namespace {

/// Enough that an element's largest move among them is rarely far below its usual one, and that a
/// near tie falls both ways.
constexpr int32_t kMostSamples = 48;

absl::StatusOr<WholeResult> collect(const Instance &instance, const Tensor &result) {
  STREW_ASSIGN_OR_RETURN(const Piece piece, instance.piece(result, 0));
  const abi::ElementType type = result.type;
  WholeResult whole{piece.globalShape};
  whole.elements.resize(runtime::elementCount(whole.shape) * type.bytes());
  auto keep = [&](const Piece &, int64_t first, int64_t step, runtime::Row row, int64_t count) {
    runtime::convertRow(result.localType, row, type,
                        {whole.elements.data() + first * type.bytes(), step}, count);
    return absl::OkStatus();
  };
  STREW_RETURN_IF_ERROR(visitResult(instance, result, Gathering::OnceInPlace, keep));
  return whole;
}

bool haveSameTypes(const std::vector<Tensor> &a, const std::vector<Tensor> &b) {
  return std::ranges::equal(a, b, [](const Tensor &x, const Tensor &y) {
    return x.type == y.type && x.shape == y.shape && x.isSize == y.isSize;
  });
}

/// All but `check` runs in the process of rank 0 alone.
class Checker {
public:
  Checker(const Instance &sharded, Arguments &arguments, const Options &options)
      : sharded(sharded), function(sharded.function()), arguments(arguments), options(options) {}

  absl::StatusOr<std::string> check(const strew_program *unsharded,
                                    const PerturbedProgram &perturbed) {
    STREW_RETURN_IF_ERROR(onFirstRank("the unsharded program", [&] { return expect(unsharded); }));
    STREW_RETURN_IF_ERROR(visitSharded(&Comparison::measure));
    STREW_RETURN_IF_ERROR(onFirstRank("the perturbed program", [&] { return sample(perturbed); }));
    STREW_RETURN_IF_ERROR(visitSharded(&Comparison::judge));
    std::string report;
    std::vector<std::string> failures;
    for (const Comparison &comparison : comparisons) {
      if (comparison.holds())
        absl::StrAppend(&report, comparison.verdict(), "\n");
      else
        failures.push_back(comparison.verdict());
    }
    STREW_RETURN_IF_ERROR(sharded.agree(
        failures.empty() ? absl::OkStatus() : runtime::invalid(absl::StrJoin(failures, "\n"))));
    return report;
  }

private:
  absl::Status onFirstRank(std::string_view place, absl::FunctionRef<absl::Status()> step) const {
    return sharded.agree(sharded.isLocal(0) ? runtime::at(place, runtime::guarded(step))
                                            : absl::OkStatus());
  }

  template <typename Method>
  absl::Status visitSharded(Method method) {
    for (const Tensor &result : function.results)
      STREW_RETURN_IF_ERROR(
          visitResult(sharded, result, Gathering::AllAtFirstRank, [&](const auto &...row) {
            return std::invoke(method, comparisons[result.index], row...);
          }));
    return absl::OkStatus();
  }

  absl::StatusOr<Instance> start(const strew_program *program) const {
    STREW_ASSIGN_OR_RETURN(const Function twin, Function::find(program, function.name));
    if (!haveSameTypes(function.arguments, twin.arguments) ||
        !std::ranges::equal(function.results, twin.results, {}, &Tensor::type, &Tensor::type))
      return runtime::invalid("it is not the same function");
    STREW_ASSIGN_OR_RETURN(Instance instance, Instance::start(twin, STREW_THREADS, options));
    STREW_RETURN_IF_ERROR(instance.prepare(arguments));
    return instance;
  }

  absl::Status expect(const strew_program *unsharded) {
    STREW_ASSIGN_OR_RETURN(Instance instance, start(unsharded));
    STREW_RETURN_IF_ERROR(instance.run().status());
    for (const Tensor &result : function.results) {
      STREW_ASSIGN_OR_RETURN(WholeResult whole,
                             collect(instance, instance.function().results[result.index]));
      comparisons.emplace_back(result, std::move(whole));
    }
    return absl::OkStatus();
  }

  /// A sample only widens what is allowed, so stopping early changes no verdict.
  absl::Status sample(const PerturbedProgram &perturbed) {
    auto isSettled = [&] { return std::ranges::all_of(comparisons, &Comparison::isExplained); };
    if (!perturbed || isSettled())
      return absl::OkStatus();
    const strew_program *program = perturbed(&seed);
    if (!program)
      return runtime::invalid("it does not compile, so the results' differences cannot be judged");
    STREW_ASSIGN_OR_RETURN(Instance instance, start(program));
    for (seed = 1; seed <= kMostSamples && !isSettled(); ++seed) {
      STREW_RETURN_IF_ERROR(instance.restore(arguments));
      // Noise may push a computed index out of range, or trip an assertion.
      if (!instance.run().ok())
        continue;
      for (const Tensor &result : instance.function().results) {
        if (comparisons[result.index].isExplained())
          continue;
        STREW_ASSIGN_OR_RETURN(WholeResult whole, collect(instance, result));
        comparisons[result.index].allowFor(whole);
      }
    }
    return absl::OkStatus();
  }

  const Instance &sharded;
  const Function &function;
  Arguments &arguments;
  const Options &options;
  std::vector<Comparison> comparisons;
  int32_t seed = 0;
};

} // namespace

absl::StatusOr<std::string> checkResults(const Instance &sharded, const strew_program *unsharded,
                                         const PerturbedProgram &perturbed, Arguments &arguments,
                                         const Options &options) {
  return Checker(sharded, arguments, options).check(unsharded, perturbed);
}

} // namespace strew::run
