// Sums of products of numbered unknowns, whose powers may be negative. Two ways to write one
// formula give the same polynomial: (g + g t)(1 - t) and g (1 - t t) are both g - g t^2.

#ifndef STREW_SUPPORT_POLYNOMIAL_H
#define STREW_SUPPORT_POLYNOMIAL_H

#include <map>
#include <optional>

namespace mlir::strew {

struct Polynomial {
  /// For each unknown, its power.
  using Monomial = std::map<int, int>;

  static Polynomial constant(double number);
  static Polynomial unknown(int number, int power = 1);

  Polynomial operator+(const Polynomial &other) const;
  Polynomial operator-(const Polynomial &other) const;
  Polynomial operator*(const Polynomial &other) const;
  /// Nothing unless it has one term.
  std::optional<Polynomial> reciprocal() const;
  Polynomial derivative(int by) const;

  /// Coefficients may differ by this share, by default the rounding of an f32.
  bool isCloseTo(const Polynomial &other, double slack = 1e-6) const;
  auto operator<=>(const Polynomial &) const = default;

  std::map<Monomial, double> terms;
};

} // namespace mlir::strew

#endif // STREW_SUPPORT_POLYNOMIAL_H
