// The rule of an op: plain data from which all of its strategies follow.

#ifndef STREW_DIALECT_RULES_RULE_H
#define STREW_DIALECT_RULES_RULE_H

#include "dialect/AxisSet.h"
#include "dialect/Dialect.h"
#include "layout/Sharding.h"
#include "layout/Transfer.h"

#include "mlir/IR/OpDefinition.h"

#include <cstdint>
#include <optional>
#include <vector>

namespace mlir::strew {

/// One loop of an op, which mesh axes may divide.
struct Factor {
  enum class Kind : uint8_t {
    Parallel,
    /// Dividing it makes the results and the accumulators partial.
    Reduced,
    /// It cannot be divided.
    Whole,
  };

  int64_t size = 1;
  Kind kind = Kind::Parallel;
  /// Each rank must hold one range of it.
  bool contiguous = false;
  /// The sizes of the consecutive stretches into which `Part` dimensions divide it.
  ::strew::Shape parts;

  bool operator==(const Factor &) const = default;
};

/// How a dimension of an operand or result follows a factor.
struct DimRule {
  enum class Kind : uint8_t {
    Direct,
    /// With its neighbours of the same factor, it makes up the factor in row-major order.
    Digit,
    /// It is the stretch of the factor that starts at `offset`.
    Part,
    /// Index i of the factor reads the window that starts at `offset + i * window.stride`.
    Window,
  };

  static constexpr int kNone = -1;

  /// With none, the op needs the dimension whole.
  int factor = kNone;
  Kind kind = Kind::Direct;
  /// Dynamic if it is known only at run time.
  int64_t offset = 0;
  ::strew::Window window;
  /// A second way for an operand: divided on this factor's axes, as a `Window` on it.
  int spare = kNone;

  bool operator==(const DimRule &) const = default;
};

struct TensorRule {
  RankedTensorType type;
  std::vector<DimRule> dims;
  /// For a result or an accumulator, how its pieces combine when a reduced factor is divided.
  std::optional<Combiner> combiner;
  /// The share of it that the op reads or writes in memory.
  double traffic = 1;
  /// At the edge of a `strew.local`, how it lies on the manual axes. The factors run over its
  /// piece.
  Sharding declared;

  bool operator==(const TensorRule &) const = default;
};

/// If exactly these operands are partial with `in`, the results are partial with `out`.
struct Linearity {
  Combiner in = Combiner::Sum;
  Combiner out = Combiner::Sum;
  std::vector<int> operands;

  bool operator==(const Linearity &) const = default;
};

struct Rule {
  std::vector<Factor> factors;
  /// One for each of `getTensorUses(op)`, and then one for each ranked tensor result.
  std::vector<TensorRule> tensors;
  int operandCount = 0;
  std::vector<Linearity> linearities;
  /// For a contraction or convolution, the number of leading factors that are its loops.
  int productLoops = 0;
  /// The one result consists of the operands' elements, as for a slice, a concatenation or a pad.
  bool movesData = false;
  /// Within a `strew.local`, the axes that can take no role.
  AxisSet manualAxes;
  /// For argmax and its like, the factor that it searches. Ranks that divide it gather the (value,
  /// position) pairs that they find, as two `pairWord`s each.
  int searchedFactor = DimRule::kNone;
  Type pairWord;

  int tensorCount() const { return static_cast<int>(tensors.size()); }
  bool isResult(int tensor) const { return tensor >= operandCount; }

  int addFactor(int64_t size, Factor::Kind kind = Factor::Kind::Parallel);
  /// Gives `dim` of all tensors a new factor in common.
  int tie(int64_t dim, Factor::Kind kind = Factor::Kind::Parallel);
  /// Lets all operands be partial together, with any combiner, as for an op that only moves
  /// elements.
  void passPartials();

  bool operator==(const Rule &) const = default;
};

llvm::hash_code hashRule(const Rule &rule);

/// The uses of tensors whose elements `op` may read: its operands, then what its regions capture.
SmallVector<OpOperand *> getTensorUses(Operation *op);

/// Whether the exchange of the op at `use` can read straight from the operands of the slice, pad or
/// concatenation that defines it, in place of an exchange for each.
bool mayFetchThrough(OpOperand &use);

/// The rule under which `op` runs replicated; the start for writing a better one.
Rule getWholeRule(Operation *op);

/// The rule of an op that gives its one operand back.
Rule getIdentityRule(RankedTensorType type);

/// The rule from `ShardingRuleOpInterface`, or the built-in one for a normalised op.
std::optional<Rule> getRule(Operation *op);

} // namespace mlir::strew

#include "dialect/rules/RuleInterface.h.inc"

#endif // STREW_DIALECT_RULES_RULE_H
