#include "tools/run/Check.h"

#include "runtime/Errors.h"
#include "runtime/collectives/BlockWalk.h"
#include "tools/run/Results.h"

#include "absl/strings/str_format.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <complex>
#include <vector>

namespace strew::run {
namespace {

using Number = std::complex<double>;
using runtime::shapeText;

/// A whole result of the unsharded program, row-major.
struct Expected {
  Shape shape;
  std::vector<std::byte> elements;
  /// Of its finite values.
  double largest = 0;
  int64_t nonFiniteCount = 0;
};

bool isFinite(Number number) {
  return std::isfinite(number.real()) && std::isfinite(number.imag());
}

double magnitude(Number number) {
  return std::max(std::abs(number.real()), std::abs(number.imag()));
}

/// Infinite where only one is NaN or infinite.
double distance(double a, double b) {
  if (a == b || (std::isnan(a) && std::isnan(b)))
    return 0;
  return std::isfinite(a - b) ? std::abs(a - b) : HUGE_VAL;
}

/// What another order of summation may change, as a share of the largest value.
double toleranceOf(abi::ElementType type) {
  if (type.isInteger())
    return 0;
  if (type == abi::kBF16)
    return 4e-2;
  const int bits = type.isComplex() ? type.bits / 2 : type.bits;
  return bits == 16 ? 5e-3 : bits == 32 ? 1e-4 : 1e-10;
}

absl::StatusOr<Expected> collect(const Instance &reference, const Tensor &result) {
  STREW_ASSIGN_OR_RETURN(const Piece whole, reference.piece(result, 0));
  const abi::ElementType type = result.type;
  Expected expected{whole.globalShape};
  expected.elements.resize(runtime::elementCount(expected.shape) * type.bytes());
  std::vector<Number> numbers;
  auto keep = [&](const Piece &, int64_t first, int64_t step, runtime::Row row, int64_t count) {
    const runtime::Row kept{expected.elements.data() + first * type.bytes(), step};
    runtime::convertRow(result.localType, row, type, kept, count);
    numbers.resize(type.isInteger() ? 0 : count);
    runtime::loadRow(type, kept, std::ssize(numbers), numbers.data());
    for (Number number : numbers) {
      expected.largest = std::max(expected.largest, isFinite(number) ? magnitude(number) : 0);
      expected.nonFiniteCount += isFinite(number) ? 0 : 1;
    }
    return absl::OkStatus();
  };
  STREW_RETURN_IF_ERROR(visitResult(reference, result, Gathering::OnceInPlace, keep));
  return expected;
}

absl::Status runUnsharded(const Function &function, Arguments &arguments, const Options &options,
                          std::vector<Expected> &results) {
  STREW_ASSIGN_OR_RETURN(Instance reference, Instance::start(function, STREW_THREADS, options));
  STREW_RETURN_IF_ERROR(reference.prepare(arguments));
  STREW_RETURN_IF_ERROR(reference.run().status());
  for (const Tensor &result : function.results) {
    STREW_ASSIGN_OR_RETURN(results[result.index], collect(reference, result));
  }
  return absl::OkStatus();
}

bool haveSameTypes(const std::vector<Tensor> &a, const std::vector<Tensor> &b) {
  return std::ranges::equal(a, b, [](const Tensor &x, const Tensor &y) {
    return x.type == y.type && x.shape == y.shape && x.isSize == y.isSize;
  });
}

/// Compares one result, row by row.
class Comparison {
public:
  Comparison(const Tensor &result, Expected &expected, double allowed)
      : result(result), expected(expected), allowed(allowed) {}

  absl::Status add(const Piece &piece, int64_t first, int64_t step, runtime::Row row,
                   int64_t count) {
    if (piece.globalShape != expected.shape)
      return runtime::invalid(result.label(), " has the shape ", shapeText(piece.globalShape),
                              ", but the unsharded program gives ", shapeText(expected.shape));
    const abi::ElementType type = result.type;
    std::vector<std::byte> rounded(count * type.bytes());
    runtime::convertRow(result.localType, row, type, {rounded.data()}, count);
    auto compareAs = [&]<typename Value>(Value) {
      std::vector<Value> got(count);
      std::vector<Value> wanted(count);
      runtime::loadRow(type, {rounded.data()}, count, got.data());
      runtime::loadRow(type, {expected.elements.data() + first * type.bytes(), step}, count,
                       wanted.data());
      for (int64_t index = 0; index < count; ++index)
        compare(got[index], wanted[index], first + index * step, piece.rank);
    };
    type.isInteger() ? compareAs(int64_t{}) : compareAs(Number{});
    return absl::OkStatus();
  }

  bool holds() const { return wrongCount == 0; }

  std::string verdict() const {
    const std::string limit = absl::StrFormat("%.2g is allowed", allowed);
    if (!holds())
      return absl::StrCat(result.label(), " differs from the unsharded program in ", wrongCount,
                          " of ", comparedCount, " values; ", worstCase,
                          result.type.isInteger() ? "" : ", where a difference of " + limit);
    return absl::StrCat(
        result.label(), " matches the unsharded program",
        worst == 0 ? " exactly"
                   : absl::StrFormat(": it differs by at most %.2g, and %s", worst, limit),
        expected.nonFiniteCount == 0
            ? ""
            : absl::StrCat("; ", expected.nonFiniteCount, " values are NaN or infinite in both"));
  }

private:
  static double differenceOf(int64_t a, int64_t b) { return a == b ? 0 : 1; }
  static double differenceOf(Number a, Number b) {
    return std::max(distance(a.real(), b.real()), distance(a.imag(), b.imag()));
  }

  std::string text(int64_t value) const {
    return result.type.bits == 1 ? (value ? "true" : "false") : absl::StrCat(value);
  }
  std::string text(Number value) const {
    return result.type.isReal() ? absl::StrFormat("%.9g", value.real())
                                : absl::StrFormat("%.9g%+.9gi", value.real(), value.imag());
  }

  template <typename Value>
  void compare(Value got, Value wanted, int64_t element, int64_t rank) {
    const double difference = differenceOf(got, wanted);
    ++comparedCount;
    wrongCount += difference > allowed ? 1 : 0;
    if (difference > allowed && difference > worst) {
      Shape index = expected.shape;
      for (size_t dim = index.size(); dim-- > 0; element /= expected.shape[dim])
        index[dim] = element % expected.shape[dim];
      worstCase = absl::StrCat("at ", shapeText(index), " rank ", rank, " has ", text(got),
                               " instead of ", text(wanted));
    }
    worst = std::max(worst, difference);
  }

  const Tensor &result;
  Expected &expected;
  const double allowed;
  int64_t comparedCount = 0;
  int64_t wrongCount = 0;
  double worst = 0;
  std::string worstCase;
};

/// A result is no more precise than the arguments from which it was computed.
double allowedDifference(const Function &function, const Tensor &result,
                         const std::vector<Expected> &expected) {
  if (result.type.isInteger())
    return 0;
  double tolerance = toleranceOf(result.type);
  for (const Tensor &argument : function.arguments)
    tolerance = std::max(tolerance, toleranceOf(argument.type));
  // A result that should be zero, as the gradient of attention's key bias, is all rounding error.
  const double noise = std::min<double>(FLT_EPSILON, tolerance / 1000) *
                       std::ranges::max_element(expected, {}, &Expected::largest)->largest;
  return std::max(tolerance * expected[result.index].largest, noise);
}

} // namespace

absl::StatusOr<std::string> checkResults(const Instance &sharded, const Function &unsharded,
                                         Arguments &arguments, const Options &options) {
  const Function &function = sharded.function();
  if (!haveSameTypes(function.arguments, unsharded.arguments) ||
      !std::ranges::equal(function.results, unsharded.results, {}, &Tensor::type, &Tensor::type))
    return runtime::invalid("the program to check against is not the same function");

  std::vector<Expected> expected(function.results.size());
  STREW_RETURN_IF_ERROR(sharded.agree(runtime::at("the unsharded program", runtime::guarded([&] {
                                                    return sharded.isLocal(0)
                                                               ? runUnsharded(unsharded, arguments,
                                                                              options, expected)
                                                               : absl::OkStatus();
                                                  }))));

  std::string report;
  std::vector<std::string> failures;
  for (const Tensor &result : function.results) {
    Comparison comparison(result, expected[result.index],
                          allowedDifference(function, result, expected));
    STREW_RETURN_IF_ERROR(visitResult(sharded, result, Gathering::AllAtFirstRank,
                                      [&](const auto &...row) { return comparison.add(row...); }));
    if (comparison.holds())
      absl::StrAppend(&report, comparison.verdict(), "\n");
    else
      failures.push_back(comparison.verdict());
  }
  STREW_RETURN_IF_ERROR(sharded.agree(
      failures.empty() ? absl::OkStatus() : runtime::invalid(absl::StrJoin(failures, "\n"))));
  return report;
}

} // namespace strew::run
