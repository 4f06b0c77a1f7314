// Judges one result of the sharded program against the unsharded program's, element by element.
//
// Say the unsharded program gives [2, -1e9], and a rank has [2.001, -1e9]. If runs with
// rounding-sized noise moved the first element by at most 1e-6, rounding cannot explain 0.001,
// however far they moved the second.

#ifndef STREW_TOOLS_RUN_COMPARISON_H
#define STREW_TOOLS_RUN_COMPARISON_H

#include "runtime/collectives/Elements.h"
#include "tools/run/Tensor.h"

#include "absl/status/status.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace strew::run {

/// Row-major.
struct WholeResult {
  Shape shape;
  std::vector<std::byte> elements;
};

class Comparison {
public:
  Comparison(const Tensor &result, WholeResult expected);

  /// Gets every row of the sharded result, as a `RowVisitor` does.
  absl::Status measure(const Piece &piece, int64_t first, int64_t step, runtime::Row row,
                       int64_t count);
  /// Whether all that was measured is allowed so far.
  bool isExplained() const;
  /// Allows each element to differ by a few times what it does in a run with noise.
  void allowFor(WholeResult &sample);

  /// Gets the rows again, for the verdict.
  absl::Status judge(const Piece &piece, int64_t first, int64_t step, runtime::Row row,
                     int64_t count);
  bool holds() const { return wrongCount == 0; }
  std::string verdict() const;

private:
  /// Calls `visit(element, got, wanted)` for a row of elements of type `given`.
  template <typename Visitor>
  void compare(abi::ElementType given, int64_t first, int64_t step, runtime::Row row, int64_t count,
               Visitor visit);
  bool isAllowed(int64_t element, double difference) const;

  const Tensor &result;
  WholeResult expected;
  // For each element:
  /// The largest among the replicas.
  std::vector<double> differences;
  std::vector<double> allowed;
  /// Whether noise changed it to or from NaN or infinity.
  std::vector<bool> isAtEdge;

  int64_t nonFiniteCount = 0;
  int64_t comparedCount = 0;
  int64_t wrongCount = 0;
  double worstWrong = 0;
  std::string worstCase;
};

} // namespace strew::run

#endif // STREW_TOOLS_RUN_COMPARISON_H
