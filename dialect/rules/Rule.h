// The rule of an op says in which ways ranks can share its work. It is plain data, from which all
// of the op's strategies (Strategy.h) follow.
//
// Think of the op as a nest of loops. Each loop is a *factor*, and each dimension of an operand or
// result *follows* the factor that indexes it. For y[i, j] += a[i, k] * b[k, j]:
//
//   %y = strew.einsum "ik,kj->ij" %a, %b : (tensor<8x128xf32>, tensor<128x64xf32>) -> ...
//
//   factor   size   kind       tensor 0 (%a)   tensor 1 (%b)   tensor 2 (%y)
//   i        8      Parallel   dimension 0     -               dimension 0
//   j        64     Parallel   -               dimension 1     dimension 1
//   k        128    Reduced    dimension 1     dimension 0     -
//
// A mesh axis may *divide* a factor, so that each rank runs only some of its steps. That shards all
// dimensions in the factor's row. Dividing i shards the rows of %a and %y, and leaves %b
// replicated. Dividing k leaves each rank with some of the terms of every element of %y. Such a
// tensor is *partial*, and its *combiner*, here the sum, says how the ranks' pieces make up its
// value.
//
// Some ops can work on the pieces of a partial operand as they are. The sum of two partial sums is
// again a partial sum, so the rule of an addition has the *linearity* {Sum, Sum, {0, 1}}.
//
// In ops that move data, a dimension may follow a factor in three more ways:
//
//   op                          factor            dimensions
//   view of 24 as 3x8           24 elements       3 and 8 are its *digits*
//   concatenation of 4 and 6    10 elements       4 and 6 are its *parts*, at offsets 0 and 4
//   y[i] += x[2 * i + t]        i                 step i reads a *window* of x, with stride 2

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
    /// Dividing it makes partial the results and the accumulators that do not follow it.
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
  /// Another factor on which an operand's dimension may be a `Window`, in place of following
  /// `factor`. For x[n : n + 8] with a run-time n, ranks may divide the 8 elements and fetch those.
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

/// What ranks tell each other if they divide a factor whose steps depend on one another: for an
/// argmax the best (value, position) pair of each piece, for a top-k the best k, for a scan the
/// piece's total, and for attention each row's log-sum-exp. One gather takes them to all those
/// ranks (`getSummaryGather` in Strategy.h).
struct Summary {
  int factor = 0;
  /// Each travels as `words` elements of this type.
  Type word;
  int64_t words = 2;

  bool operator==(const Summary &) const = default;
};

/// Which rows travel if a dimension is cut along with its `spare` factor (Routes.h).
enum class Routing : uint8_t { None, Runs, Lookups, Updates };

struct Rule {
  std::vector<Factor> factors;
  /// One for each of `getTensorUses(op)`, and then one for each ranked tensor result.
  std::vector<TensorRule> tensors;
  int operandCount = 0;
  /// Only those that change the result by no more than the rounding of a reordered sum.
  std::vector<Linearity> linearities;
  /// Those that hold only in exact arithmetic (PartialFlow.h). No strategy uses one, but a plan may
  /// ask for one, and then gets the operands reduced first.
  std::vector<Linearity> unsafeLinearities;
  /// For a contraction or convolution, the number of leading factors that are its loops.
  int productLoops = 0;
  /// The loops are those of `GroupedLoop`, and each row meets only one group.
  bool isGrouped = false;
  Routing routing = Routing::None;
  /// The one result consists of the operands' elements, as for a slice, a concatenation or a pad.
  bool movesData = false;
  /// Within a `strew.local`, the axes that can take no role.
  AxisSet manualAxes;
  std::optional<Summary> summary;

  int tensorCount() const { return static_cast<int>(tensors.size()); }
  bool isResult(int tensor) const { return tensor >= operandCount; }

  int addFactor(int64_t size, Factor::Kind kind = Factor::Kind::Parallel);
  /// Gives `dim` of all tensors a new factor in common, and returns its number.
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

/// The rule from `ShardingRuleOpInterface`, or the built-in one (Models.h) for a normalised op.
std::optional<Rule> getRule(Operation *op);

} // namespace mlir::strew

#include "dialect/rules/RuleInterface.h.inc"

#endif // STREW_DIALECT_RULES_RULE_H
