#include "transforms/partition/Router.h"

#include "dialect/Elements.h"
#include "dialect/IndexedOps.h"
#include "dialect/LocalProgram.h"
#include "dialect/OrderedOps.h"
#include "dialect/reference/Scatter.h"
#include "dialect/rules/Tensors.h"
#include "layout/Ownership.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::strew {

static Value toIndex(LocalBuilder &b, Value number) {
  return b.createOrFold<arith::IndexCastOp>(b.loc, b.getIndexType(), number);
}

static Value materialize(LocalBuilder &b, IndexValue index) {
  return b.at(index.get(b)).materialize();
}

IndexValue Router::read(Value tensor, ArrayRef<IndexValue> indices) {
  auto at = llvm::map_to_vector(indices, [&](IndexValue each) { return materialize(b, each); });
  return b.at(toIndex(b, b.create<tensor::ExtractOp>(b.loc, tensor, at)));
}

Value Router::generateNumbers(ArrayRef<OpFoldResult> sizes, ValueRange inputs,
                              function_ref<IndexValue(ValueRange, ValueRange)> body) {
  return b.generateElements(sizes, b.getI64Type(), inputs, [&](ValueRange given, ValueRange at) {
    return b.create<arith::IndexCastOp>(b.loc, b.getI64Type(), materialize(b, body(given, at)));
  });
}

Transfer Router::nominalTransfer() const {
  Sharding from, to;
  for (const SubAxis &axis : group) {
    from.add(Placement::shard(axis, 0));
    to.add(Placement::shard(axis, 1));
  }
  return Transfer::of(CollectiveKind::AllToAll, spanningAxes(group), from, to,
                      ::strew::Shape{ranks, ranks});
}

void Router::setRuns(function_ref<std::pair<Rows, Rows>(IndexValue)> sentAndReceived) {
  runs = generateNumbers(
      getAsIndexOpFoldResult(b.getContext(), {ranks, 4}), {}, [&](ValueRange, ValueRange at) {
        const auto [sent, taken] = sentAndReceived(b.at(at[0]));
        const IndexValue column = b.at(at[1]), one(1), two(2);
        return ifWithin(column, two, ifWithin(column, one, sent.first, sent.count),
                        ifWithin(column - two, one, taken.first, taken.count));
      });
}

/// The rows that both have, counted from the first of `own`.
static Router::Rows overlap(Router::Rows own, Router::Rows other) {
  const IndexValue first = maxOf(own.first, other.first);
  const IndexValue end = minOf(own.first + own.count, other.first + other.count);
  return {first - own.first, maxOf(end - first, IndexValue(0))};
}

void Router::planByRanges(RowsOf held, RowsOf wanted, IndexValue most, bool staysIfEven) {
  stays = staysIfEven;
  received = minOf(maxOf(wanted(b.indexing()).count, IndexValue(0)), most).get(b);
  setRuns([&](IndexValue member) {
    const RankIndexing own = b.indexing(), peer = own.ofMember(group, member);
    const Rows mine = held(own), theirs = held(peer), forMe = wanted(own), forThem = wanted(peer);
    return std::pair{overlap(mine, forThem), overlap(forMe, theirs)};
  });
}

/// Counts members from 1, so that 0 is none.
Value Router::findOwners(Value numbers, const Sharding &owners, int dim, OpFoldResult size) {
  return generateNumbers(given, numbers, [&](ValueRange number, ValueRange) {
    const IndexValue row = b.at(toIndex(b, number[0]));
    auto constant = [&](int64_t value) { return materialize(b, IndexValue(value)); };
    Value zero = constant(0), end = constant(ranks), one = constant(1);
    auto search = b.create<scf::ForOp>(
        b.loc, zero, end, one, zero, [&](OpBuilder &, Location, Value member, ValueRange found) {
          const IndexValue local = b.at(
              b.indexing().ofMember(group, b.at(member)).toLocal(owners, dim, size, row.get(b)));
          b.create<scf::YieldOp>(
              b.loc, ifWithin(local, b.at(size), b.at(member) + IndexValue(1), b.at(found[0]))
                         .materialize());
        });
    return ifWithin(row, b.at(size), b.at(search.getResult(0)), IndexValue(0));
  });
}

void Router::planByOwners(Value numbers, const Sharding &owners, int dim, OpFoldResult size,
                          IndexValue most) {
  const IndexValue zero(0), one(1), count = b.at(given);
  const OpFoldResult members = b.getIndexAttr(ranks), single = b.getIndexAttr(1);
  auto sumUp = [&](Value terms, int64_t along) {
    return b.create<ScanOp>(b.loc, ScanKind::Sum, terms, along).getValues();
  };
  // A counting sort by owner. before[m, i] is how many of the first i rows go to member m.
  Value owner = findOwners(numbers, owners, dim, size);
  Value before =
      sumUp(generateNumbers({members, (count + one).get(b)}, {},
                            [&](ValueRange, ValueRange at) {
                              Value row = (b.at(at[1]) - one).materialize();
                              Value its =
                                  toIndex(b, b.extractOrIdentity(owner, row, row, Combiner::Sum));
                              return ifWithin(b.at(its) - one - b.at(at[0]), one, one, zero);
                            }),
            1);
  Value sent = generateNumbers({single, members}, {}, [&](ValueRange, ValueRange at) {
    return read(before, {b.at(at[1]), count});
  });
  Value taken = b.createTransfer(nominalTransfer(), sent, {members, members});
  Value sentEnds = sumUp(sent, 1), takenEnds = sumUp(taken, 0);
  auto runOf = [&](Value counts, Value ends, ArrayRef<IndexValue> at) {
    const IndexValue length = read(counts, at);
    return Rows{read(ends, at) - length, length};
  };
  setRuns([&](IndexValue member) {
    return std::pair{runOf(sent, sentEnds, {zero, member}),
                     runOf(taken, takenEnds, {member, zero})};
  });
  received =
      minOf(maxOf(read(takenEnds, {IndexValue(ranks - 1), zero}), zero), most * IndexValue(ranks))
          .get(b);

  places = generateNumbers(given, owner, [&](ValueRange its, ValueRange at) {
    const IndexValue member = b.at(toIndex(b, its[0])) - one, any = maxOf(member, zero);
    const IndexValue first = runOf(sent, sentEnds, {zero, any}).first;
    return ifWithin(member, IndexValue(ranks), first + read(before, {any, b.at(at[0])}),
                    IndexValue(-1));
  });
  Value rows = generateNumbers(given, {}, [&](ValueRange, ValueRange at) { return b.at(at[0]); });
  const AffineMap alongRows = AffineMap::get(2, 0, b.getAffineDimExpr(1));
  auto inverse = b.create<ScatterOp>(b.loc, ScatterKind::Set, ArrayRef{alongRows, alongRows}, rows,
                                     places, rows, /*drop=*/true);
  order = writeOutScatter(b, inverse).front();
  inverse.erase();
}

Value Router::lookUp(Value table, Value numbers, function_ref<Value(Value)> choose) {
  SmallVector<OpFoldResult> sizes = tensor::getMixedSizes(b, b.loc, table);
  sizes.front() = tensor::getMixedSize(b, b.loc, numbers, 0);
  return b.generateElements(sizes, typeOf(table).getElementType(), {},
                            [&](ValueRange, ValueRange at) {
                              SmallVector<Value> indices = at;
                              indices[0] = choose(read(numbers, b.at(at[0])).materialize());
                              return b.create<tensor::ExtractOp>(b.loc, table, indices);
                            });
}

Value Router::trade(Value rows, Value table, OpFoldResult count) {
  const Transfer nominal = nominalTransfer();
  SmallVector<int64_t> shape(typeOf(rows).getShape());
  shape.front() = isa<Value>(count) ? ShapedType::kDynamic : *getConstantIntValue(count);
  Value length = b.at(count).materialize(), even = b.at(given).materialize();
  return b.create<RaggedAllToAllOp>(
      b.loc, typeOf(rows).clone(shape), rows, table, length, even,
      stays ? b.getUnitAttr() : nullptr, getAxisNames(b.getContext(), b.model.mesh, nominal.axes),
      b.toAttr(nominal.from), b.toAttr(nominal.to), b.getDenseI64ArrayAttr(nominal.shape));
}

Value Router::send(Value rows) {
  return trade(order ? lookUp(rows, order, [](Value row) { return row; }) : rows, runs, received);
}

Value Router::sendBack(Value rows) {
  Value swapped =
      generateNumbers(tensor::getMixedSizes(b, b.loc, runs), {}, [&](ValueRange, ValueRange at) {
        return read(runs, {b.at(at[0]), (b.at(at[1]) + IndexValue(2)) % IndexValue(4)});
      });
  return trade(rows, swapped, given);
}

Value Router::placeOf(Value row) {
  return maxOf(read(places, b.at(row)), IndexValue(0)).materialize();
}

} // namespace mlir::strew
