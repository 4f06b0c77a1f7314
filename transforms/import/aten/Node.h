// What a lowering sees of one ATen op, and the ops that all lowerings build. This is `expand`,
// which takes one tensor, and whose sizes are those of its result:
//
//   table["expand"] = {"t", [](Node &node) -> Values {
//     Read read = node.broadcast(node[0].value, node.sizes(), node.loops(node.rank()));
//     return {node.copy(node.sizes(), read)};
//   }};

#ifndef STREW_TRANSFORMS_IMPORT_ATEN_NODE_H
#define STREW_TRANSFORMS_IMPORT_ATEN_NODE_H

#include "dialect/rules/Tensors.h"
#include "transforms/import/aten/Number.h"

#include "mlir/IR/Builders.h"
#include "llvm/ADT/StringMap.h"

#include <cstdint>
#include <functional>
#include <vector>

namespace mlir::strew::aten {

using Values = SmallVector<Value>;
using Sizes = SmallVector<OpFoldResult>;
using Indices = SmallVector<AffineExpr>;

/// A tensor, a scalar that is known at run time, a constant, a list, or None.
struct Argument {
  /// Signless.
  Value value;
  /// PyTorch's type of `value` or its elements, which may be unsigned.
  Type dtype;
  /// For a list, an ArrayAttr.
  Attribute constant;
  std::vector<Argument> items;

  bool isNone() const { return !value && !constant; }
  bool isList() const { return isa_and_present<ArrayAttr>(constant); }
  bool isTensor() const { return value && strew::isTensor(value); }
  int64_t rank() const { return typeOf(value).getRank(); }
  int64_t integer(int64_t ifNone = 0) const;
  /// The items, or the argument itself as the only one, or nothing for None.
  ArrayRef<Argument> list() const;
};

/// A tensor, and the element of it that each iteration of a loop nest takes.
struct Read {
  Value tensor;
  Indices at;
};

/// Builds before the op, at its location.
class Node : public ImplicitLocOpBuilder {
public:
  explicit Node(Operation *op) : ImplicitLocOpBuilder(op->getLoc(), op), op(op) {}

  /// Fails unless the arguments fit `signature`, which Lowering describes.
  LogicalResult readArguments(StringRef signature);

  /// None past the last.
  const Argument &operator[](size_t position) const;
  /// A dimension of the first argument, or of the first tensor in that list, counted from the
  /// front.
  int64_t dim(const Argument &given) const;
  int64_t dim(size_t position) const { return dim((*this)[position]); }

  /// These describe the first result, which is a tensor.
  const Sizes &sizes() const { return resultSizes; }
  int64_t rank() const { return std::ssize(resultSizes); }
  Type dtype() const;
  Type element() const { return toStorage(dtype()); }
  RankedTensorType type() const;

  Sizes sizesOf(Value tensor);
  Number index(OpFoldResult number);
  /// An integer argument, as a size or an offset.
  OpFoldResult toSize(const Argument &given);
  Number scalar(const Argument &given, Type dtype);
  /// The first `count` loops.
  Indices loops(int64_t count);
  /// Reads `tensor` as if it had been broadcast to `sizes`, and then read `at`. If it cannot be
  /// broadcast, the op is malformed.
  Read broadcast(Value tensor, ArrayRef<OpFoldResult> sizes, ArrayRef<AffineExpr> at);

  Value fill(ArrayRef<OpFoldResult> sizes, Value scalar);
  /// A tensor whose elements `body` computes from those that are read.
  Value map(ArrayRef<OpFoldResult> sizes, Type element, ArrayRef<Read> reads,
            function_ref<Value(ValueRange)> body);
  Value copy(ArrayRef<OpFoldResult> sizes, const Read &read);
  /// Runs `count` loops, in which `body` turns what is read and the elements of `starts` that lie
  /// `at` into their next values.
  Values reduce(int64_t count, ArrayRef<Read> reads, ValueRange starts, ArrayRef<AffineExpr> at,
                function_ref<Values(ValueRange, ValueRange)> body);
  Value convert(Value tensor, Type from, Type to);
  Value convert(const Argument &given, Type to) { return convert(given.value, given.dtype, to); }
  Value view(Value tensor, ArrayRef<OpFoldResult> sizes);
  /// PyTorch lets a 0-d tensor have a dimension 0. This gives it one, which `fit` takes away again.
  Value atLeast1d(Value tensor);
  Value fit(Value tensor) { return rank() == 0 ? view(tensor, {}) : tensor; }
  /// The corner of `tensor` that has these sizes.
  Value crop(Value tensor, ArrayRef<OpFoldResult> sizes);
  Value pad(Value tensor, ArrayRef<OpFoldResult> low, ArrayRef<OpFoldResult> high, Value padding);

  Operation *op;
  bool isMalformed = false;

private:
  FailureOr<Argument> readArgument(Attribute given, ValueRange &operands);
  bool fits(const Argument &given, char kind) const;
  int64_t firstRank() const;

  std::vector<Argument> arguments;
  Sizes resultSizes;
};

struct Lowering {
  /// A letter for each argument that is read:
  ///
  ///   t  a tensor            x  a tensor or a scalar   s  a scalar      w  a string
  ///   i  a constant integer  n  an integer             d  a dimension   _  anything
  ///
  /// A capital is a list of these, or one alone. `?` after a letter allows None.
  StringRef signature;
  /// Gives the results as signless tensors, or none if the op is malformed.
  std::function<Values(Node &)> lower;
};

/// By the op's name, which all of its overloads share.
using Lowerings = llvm::StringMap<Lowering>;

// Each is in the file of its name.
void addAttention(Lowerings &table);
void addElementwise(Lowerings &table);
void addFactories(Lowerings &table);
void addIndexing(Lowerings &table);
void addMovement(Lowerings &table);
void addProducts(Lowerings &table);
void addReductions(Lowerings &table);

} // namespace mlir::strew::aten

#endif // STREW_TRANSFORMS_IMPORT_ATEN_NODE_H
