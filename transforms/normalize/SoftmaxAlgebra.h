// Follows a product's result through a softmax and its gradient, however they are written. Each
// tensor on the way gets a polynomial in these unknowns, where a sum or a maximum is over a row's
// keys:
//
//   S   the product            X   what the softmax takes, a function of S     M   max X
//   E   exp(X - M)             L   sum E
//   G   the weights' gradient  A   sum E G
//
// Then the weights are E / L, and the gradient of S is (E G / L - E A / L^2) dX/dS.

#ifndef STREW_TRANSFORMS_NORMALIZE_SOFTMAXALGEBRA_H
#define STREW_TRANSFORMS_NORMALIZE_SOFTMAXALGEBRA_H

#include "support/Polynomial.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

#include <map>
#include <optional>
#include <tuple>
#include <vector>

namespace mlir::strew {

/// A tensor, and for each of its dimensions a *label*: the dimension of the scores that it follows,
/// or one of these.
struct Labelled {
  static constexpr int kUnit = -1;
  static constexpr int kKeyFeatures = -2;
  static constexpr int kValueFeatures = -3;

  /// The same elements, before the transposes and the views of unit dimensions that made it.
  Labelled source() const;
  bool has(int label) const { return llvm::is_contained(labels, label); }
  bool operator==(const Labelled &) const = default;

  Value tensor;
  SmallVector<int> labels;
};

/// The labels of all tensors of an op, in the order of its maps, from those of one. Other loops get
/// `rest`, of which there must be one at most.
std::optional<SmallVector<Labelled>> labelTensors(Operation *op, ArrayRef<Labelled> known,
                                                  std::optional<int> rest = std::nullopt);

/// A product of two tensors that adds to nothing.
bool isPlainProduct(Operation *op);

/// The float that every element of the tensor is, if that is known.
std::optional<double> getSplatNumber(Value tensor);

class SoftmaxAlgebra {
public:
  explicit SoftmaxAlgebra(const Labelled &scores);

  /// Of a tensor that has a polynomial. Otherwise null.
  const Labelled *find(Value tensor) const;

  /// Gives a polynomial to the result of an op that uses such a tensor, if it can.
  bool follow(Operation *op);

  bool areWeights(Value tensor) const;
  bool areScoreGradients(Value tensor) const;

  /// X, and the label of the keys. They are set by the maximum.
  Value logits;
  int keyLabel = Labelled::kUnit;
  /// G, where it is made.
  Labelled weightGradients;

private:
  enum Unknown : int { kS, kM, kE, kL, kG, kA, kNamed };
  struct Tracked {
    Labelled labelled;
    Polynomial value;
  };

  Polynomial read(const Labelled &operand);
  std::optional<Polynomial> evaluate(Operation &step, ArrayRef<Polynomial> operands);
  std::optional<Polynomial> reduce(Operation &step, const Labelled &input, Value init, int label);
  /// The same unknown for the same description.
  Polynomial name(const void *what, std::vector<int> labels, std::vector<Polynomial> operands = {});
  /// Nothing if it depends on S in a way that is not followed.
  std::optional<Polynomial> slopeOf(const Polynomial &value) const;

  DenseMap<Value, Tracked> tracked;
  std::map<std::tuple<const void *, std::vector<int>, std::vector<Polynomial>>, int> names;
  /// Of the unknowns that depend on S.
  std::map<int, std::optional<Polynomial>> slopes;
};

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_NORMALIZE_SOFTMAXALGEBRA_H
