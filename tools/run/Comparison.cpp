#include "tools/run/Comparison.h"

#include "runtime/Errors.h"

#include "absl/strings/str_format.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <complex>
#include <utility>

namespace strew::run {
namespace {

using Number = std::complex<double>;
using runtime::shapeText;

/// How many times its largest move under noise an element may differ.
constexpr double kMargin = 3;

/// Infinite where only one is NaN or infinite.
double distance(double a, double b) {
  if (a == b || (std::isnan(a) && std::isnan(b)))
    return 0;
  return std::isfinite(a - b) ? std::abs(a - b) : HUGE_VAL;
}

double distance(Number a, Number b) {
  return std::max(distance(a.real(), b.real()), distance(a.imag(), b.imag()));
}

double distance(int64_t a, int64_t b) {
  return static_cast<double>(static_cast<uint64_t>(std::max(a, b)) -
                             static_cast<uint64_t>(std::min(a, b)));
}

/// Two units in the last place, or one of an 8-bit float. Some processors flush what is below the
/// normal range of f32.
double lastPlaces(abi::ElementType type, Number number) {
  const double size = std::max(std::abs(number.real()), std::abs(number.imag()));
  const int bits = type.isComplex() ? type.bits / 2 : type.bits;
  if (!std::isfinite(size))
    return 0;
  if (type.isFloat8())
    return type == abi::kF8E5M2 ? std::max(0x1p-2 * size, 0x1p-16)
                                : std::max(0x1p-3 * size, 0x1p-9);
  if (type == abi::kBF16)
    return std::max<double>(0x1p-6 * size, FLT_MIN);
  if (bits == 16)
    return std::max(0x1p-9 * size, 0x1p-23);
  return bits == 32 ? std::max<double>(0x1p-22 * size, FLT_MIN) : std::max(0x1p-51 * size, DBL_MIN);
}

std::string text(abi::ElementType type, int64_t value) {
  return type.bits == 1 ? (value ? "true" : "false") : absl::StrCat(value);
}

std::string text(abi::ElementType type, Number value) {
  const int digits = type == abi::kF64 || type == abi::kComplex128 ? 17 : 9;
  return type.isReal() ? absl::StrFormat("%.*g", digits, value.real())
                       : absl::StrFormat("%.*g%+.*gi", digits, value.real(), digits, value.imag());
}

Shape indexOf(int64_t element, const Shape &shape) {
  Shape index = shape;
  for (size_t dim = index.size(); dim-- > 0; element /= shape[dim])
    index[dim] = element % shape[dim];
  return index;
}

} // namespace

template <typename Visitor>
void Comparison::compare(abi::ElementType given, int64_t first, int64_t step, runtime::Row row,
                         int64_t count, Visitor visit) {
  const abi::ElementType type = result.type;
  auto compareAs = [&]<typename Value>(Value) {
    const int64_t most = std::min(count, kChunkElements);
    std::vector<std::byte> rounded(most * type.bytes());
    std::vector<Value> got(most);
    std::vector<Value> wanted(most);
    for (int64_t done = 0; done < count; done += most) {
      const int64_t size = std::min(most, count - done);
      const int64_t start = first + done * step;
      runtime::convertRow(given, {row.data + done * row.stride * given.bytes(), row.stride}, type,
                          {rounded.data()}, size);
      runtime::loadRow(type, {rounded.data()}, size, got.data());
      runtime::loadRow(type, {expected.elements.data() + start * type.bytes(), step}, size,
                       wanted.data());
      for (int64_t index = 0; index < size; ++index)
        visit(start + index * step, got[index], wanted[index]);
    }
  };
  type.isInteger() ? compareAs(int64_t{}) : compareAs(Number{});
}

Comparison::Comparison(const Tensor &result, WholeResult expected)
    : result(result), expected(std::move(expected)),
      differences(this->expected.elements.size() / result.type.bytes()),
      allowed(differences.size()), isAtEdge(differences.size()) {
  if (result.type.isInteger())
    return;
  compare(result.type, 0, 1, {this->expected.elements.data()}, std::ssize(allowed),
          [&](int64_t element, auto, auto wanted) {
            const Number number = static_cast<Number>(wanted);
            allowed[element] = lastPlaces(result.type, number);
            nonFiniteCount += std::isinf(distance(number, 0.0)) ? 1 : 0;
          });
}

absl::Status Comparison::measure(const Piece &piece, int64_t first, int64_t step, runtime::Row row,
                                 int64_t count) {
  if (piece.globalShape != expected.shape)
    return runtime::invalid(result.label(), " has the shape ", shapeText(piece.globalShape),
                            ", but the unsharded program gives ", shapeText(expected.shape));
  compare(result.localType, first, step, row, count, [&](int64_t element, auto got, auto wanted) {
    differences[element] = std::max(differences[element], distance(got, wanted));
  });
  return absl::OkStatus();
}

bool Comparison::isAllowed(int64_t element, double difference) const {
  return std::isinf(difference) ? isAtEdge[element] : difference <= allowed[element];
}

bool Comparison::isExplained() const {
  for (int64_t element = 0; element < std::ssize(differences); ++element)
    if (!isAllowed(element, differences[element]))
      return false;
  return true;
}

void Comparison::allowFor(WholeResult &sample) {
  if (sample.shape != expected.shape)
    return;
  compare(result.type, 0, 1, {sample.elements.data()}, std::ssize(allowed),
          [&](int64_t element, auto got, auto wanted) {
            if (const double move = distance(got, wanted); std::isinf(move))
              isAtEdge[element] = true;
            else
              allowed[element] = std::max(allowed[element], kMargin * move);
          });
}

absl::Status Comparison::judge(const Piece &piece, int64_t first, int64_t step, runtime::Row row,
                               int64_t count) {
  compare(result.localType, first, step, row, count, [&](int64_t element, auto got, auto wanted) {
    const double difference = distance(got, wanted);
    ++comparedCount;
    if (isAllowed(element, difference))
      return;
    ++wrongCount;
    if (difference <= worstWrong)
      return;
    worstWrong = difference;
    worstCase =
        absl::StrCat("at ", shapeText(indexOf(element, expected.shape)), " rank ", piece.rank,
                     " has ", text(result.type, got), " instead of ", text(result.type, wanted));
    if (!result.type.isInteger())
      absl::StrAppendFormat(&worstCase, ", where rounding explains a difference of %.2g",
                            allowed[element]);
  });
  return absl::OkStatus();
}

std::string Comparison::verdict() const {
  if (!holds())
    return absl::StrCat(result.label(), " differs from the unsharded program in ", wrongCount,
                        " of ", comparedCount, " values; ", worstCase);
  const double worst = differences.empty() ? 0 : std::ranges::max(differences);
  return absl::StrCat(
      result.label(), " matches the unsharded program",
      worst == 0 ? " exactly"
                 : absl::StrFormat(": it differs by at most %.2g, which rounding explains", worst),
      nonFiniteCount == 0 ? "" : absl::StrCat("; ", nonFiniteCount, " values are NaN or infinite"));
}

} // namespace strew::run
