#include "support/Polynomial.h"

#include <algorithm>
#include <cmath>

namespace mlir::strew {

template <typename Map>
static void addDroppingZero(Map &map, const typename Map::key_type &key,
                            typename Map::mapped_type amount) {
  if ((map[key] += amount) == 0)
    map.erase(key);
}

Polynomial Polynomial::constant(double number) {
  Polynomial made;
  addDroppingZero(made.terms, {}, number);
  return made;
}

Polynomial Polynomial::unknown(int number, int power) {
  Polynomial made;
  made.terms[{{number, power}}] = 1;
  return made;
}

Polynomial Polynomial::operator+(const Polynomial &other) const {
  Polynomial sum = *this;
  for (const auto &[monomial, coefficient] : other.terms)
    addDroppingZero(sum.terms, monomial, coefficient);
  return sum;
}

Polynomial Polynomial::operator-(const Polynomial &other) const {
  return *this + other * constant(-1);
}

Polynomial Polynomial::operator*(const Polynomial &other) const {
  Polynomial product;
  for (const auto &[left, leftCoefficient] : terms) {
    for (const auto &[right, rightCoefficient] : other.terms) {
      Monomial both = left;
      for (auto [number, power] : right)
        addDroppingZero(both, number, power);
      addDroppingZero(product.terms, both, leftCoefficient * rightCoefficient);
    }
  }
  return product;
}

std::optional<Polynomial> Polynomial::reciprocal() const {
  if (terms.size() != 1)
    return std::nullopt;
  Polynomial made = constant(1 / terms.begin()->second);
  for (auto [number, power] : terms.begin()->first)
    made = made * unknown(number, -power);
  return made;
}

Polynomial Polynomial::derivative(int by) const {
  Polynomial scaled;
  for (const auto &[monomial, coefficient] : terms)
    if (monomial.contains(by))
      scaled.terms[monomial] = coefficient * monomial.at(by);
  return scaled * unknown(by, -1);
}

bool Polynomial::isCloseTo(const Polynomial &other, double slack) const {
  return std::ranges::equal(terms, other.terms, [&](const auto &a, const auto &b) {
    return a.first == b.first && std::abs(a.second - b.second) <= slack * std::abs(a.second);
  });
}

} // namespace mlir::strew
