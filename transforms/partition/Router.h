// Builds the `strew.ragged_all_to_all`s that take a rank's rows to others, and rows back.

#ifndef STREW_TRANSFORMS_PARTITION_ROUTER_H
#define STREW_TRANSFORMS_PARTITION_ROUTER_H

#include "transforms/partition/LocalBuilder.h"

namespace mlir::strew {

class Router {
public:
  /// The rows [first, first + count) of a tensor.
  struct Rows {
    IndexValue first;
    IndexValue count;
  };
  /// Says something of a rank of the group.
  using RowsOf = function_ref<Rows(const RankIndexing &)>;

  Router(LocalBuilder &builder, Axes group, OpFoldResult given)
      : b(builder), group(std::move(group)), ranks(groupSize(this->group)), given(given) {}

  /// For one tensor of which each rank holds the rows `held` and needs the rows `wanted`, at most
  /// `most`.
  void planByRanges(RowsOf held, RowsOf wanted, IndexValue most, bool staysIfEven);

  /// For rows of which each goes to the rank that holds its element of `numbers`, under the cuts
  /// of `dim` in `owners`. `most` is the most rows that any rank gives.
  void planByOwners(Value numbers, const Sharding &owners, int dim, OpFoldResult size,
                    IndexValue most);

  /// Gives the rows that the rank receives, in the order of their senders.
  Value send(Value rows);
  /// Takes a row for each that was received.
  Value sendBack(Value rows);
  /// Where in the result of `sendBack` the answer to a row lies.
  Value placeOf(Value row);

  /// A tensor with rows like those of `table`, of which row i is the one that `choose` makes of
  /// `numbers[i]`.
  Value lookUp(Value table, Value numbers, function_ref<Value(Value)> choose);

private:
  IndexValue read(Value tensor, ArrayRef<IndexValue> indices);
  Value generateNumbers(ArrayRef<OpFoldResult> sizes, ValueRange inputs,
                        function_ref<IndexValue(ValueRange, ValueRange)> body);
  Value findOwners(Value numbers, const Sharding &owners, int dim, OpFoldResult size);
  void setRuns(function_ref<std::pair<Rows, Rows>(IndexValue member)> sentAndReceived);
  Transfer nominalTransfer() const;
  Value trade(Value rows, Value table, OpFoldResult count);

  LocalBuilder &b;
  Axes group;
  int64_t ranks;
  /// The rank's rows before and after.
  OpFoldResult given;
  OpFoldResult received;
  bool stays = false;
  Value runs;
  /// If rows are sent in another order than they lie in: the row at each place, and the reverse.
  Value order;
  Value places;
};

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_PARTITION_ROUTER_H
