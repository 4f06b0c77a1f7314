// The local form of argmax and argmin: plain max and min reductions over the rank's piece. Ranks
// that divide the search then gather a (value, position) pair each, and search the pairs.

#include "dialect/Elements.h"
#include "dialect/rules/ArgReduction.h"
#include "transforms/partition/LocalOp.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"

#include <cstdint>
#include <limits>
#include <optional>
#include <utility>

namespace mlir::strew {
namespace {

struct Candidate {
  Value element;
  Value position;
  /// Of the NaN that comes with it, or `noNan`.
  Value nanPosition;
};

/// What a search runs over. `maps` indexes the inputs and then the results.
struct Nest {
  SmallVector<Value> inputs;
  SmallVector<AffineMap> maps;
  SmallVector<utils::IteratorType> iterators;
  function_ref<Candidate(ValueRange)> read;
};

/// Tensors of the results' shape.
struct Findings {
  /// Where the NaN that decides the result lies, or `noNan`.
  Value end;
  /// Of the init and the numbers before `end`.
  Value best;
  /// Where that lies, or `absent`.
  Value found;
};

class ArgLocalizer {
public:
  ArgLocalizer(LocalBuilder &builder, const LocalOp &local, const ArgReduction &search)
      : b(builder), loc(builder.loc), local(local), op(cast<linalg::LinalgOp>(local.op)),
        search(search), policy(search.policy), word(local.rule.summary->word),
        initValue(op.getDpsInits()[search.valueResult]),
        initPosition(op.getDpsInits()[1 - search.valueResult]),
        element(getElementTypeOrSelf(initValue)),
        rowSizes(tensor::getMixedSizes(builder, loc, initValue)),
        tie(policy.lastWinsTies ? Combiner::Max : Combiner::Min),
        nanTie(policy.lastNanWins ? Combiner::Max : Combiner::Min),
        absent(createIdentity(builder, loc, word, tie)),
        noNan(createIdentity(builder, loc, word, nanTie)),
        worst(createIdentity(builder, loc, element, policy.direction)) {}

  SmallVector<Value> run() {
    initValue = reorderAll(initValue);
    Findings findings = searchPiece();
    if (std::optional<Transfer> gather = getSummaryGather(local.rule, local.strategy)) {
      Sizes sizes{b.getIndexAttr(gather->shape.front())};
      llvm::append_range(sizes, local.sizes.back());
      sizes.push_back(b.getIndexAttr(2));
      findings = searchPairs(b.createTransfer(*gather, pack(findings), sizes));
    }
    SmallVector<Value> results(2);
    results[search.valueResult] = reorderAll(valueOf(findings));
    results[1 - search.valueResult] = positionOf(findings);
    for (Value result : results)
      inheritAttributes(op, result.getDefiningOp());
    op->erase();
    return results;
  }

private:
  Value select(Value condition, Value yes, Value no) {
    return b.create<arith::SelectOp>(loc, condition, yes, no);
  }
  Value isNan(Value x) { return b.create<arith::CmpFOp>(loc, arith::CmpFPredicate::UNO, x, x); }
  Value compare(arith::CmpIPredicate predicate, Value x, Value y) {
    return b.create<arith::CmpIOp>(loc, predicate, x, y);
  }
  Value isEqual(Value x, Value y) {
    if (isa<FloatType>(x.getType()))
      return b.create<arith::CmpFOp>(loc, arith::CmpFPredicate::OEQ, x, y);
    return compare(arith::CmpIPredicate::eq, x, y);
  }
  Value constant(int64_t number) {
    return b.create<arith::ConstantOp>(loc, b.getIntegerAttr(word, number));
  }
  Value nan() {
    return b.create<arith::ConstantOp>(
        loc, b.getFloatAttr(element, std::numeric_limits<double>::quiet_NaN()));
  }
  Value complement(Value x) { return b.create<arith::XOrIOp>(loc, x, constant(-1)); }
  Value resize(Value x, Type type) {
    return isa<FloatType>(type) ? convertScalarToDtype(b, loc, x, type, /*isUnsignedCast=*/false)
                                : getValueOrCreateCastToIndexLike(b, loc, type, x);
  }
  Value bitcast(Value x, Type type) {
    return x.getType() == type ? x : b.create<arith::BitcastOp>(loc, type, x);
  }
  /// Unsigned numbers are searched as signed ones with the top bit flipped. It is its own inverse.
  Value reorder(Value x) {
    if (!policy.isUnsigned)
      return x;
    return b.create<arith::XOrIOp>(loc, x, createIdentity(b, loc, element, Combiner::Max));
  }
  Value reorderAll(Value rows) {
    if (!policy.isUnsigned)
      return rows;
    return generate(b, loc, rowSizes, element, rows,
                    [&](ValueRange row, ValueRange) { return reorder(row[0]); });
  }
  /// The type of the element's kind that is as wide as a word.
  Type wideElement() {
    if (!isa<FloatType>(element))
      return word;
    return word.isInteger(32) ? b.getF32Type() : b.getF64Type();
  }
  Value fill(Value scalar) {
    Value empty = b.create<tensor::EmptyOp>(loc, rowSizes, scalar.getType());
    return b.create<linalg::FillOp>(loc, scalar, empty).getResult(0);
  }

  /// Folds `term(candidate, the elements of rows)` into `init`.
  Value reduce(const Nest &nest, Combiner combiner, Value init, ValueRange rows,
               function_ref<Value(const Candidate &, ValueRange)> term) {
    SmallVector<Value> inputs = nest.inputs;
    llvm::append_range(inputs, rows);
    SmallVector<AffineMap> maps = nest.maps;
    maps.resize(inputs.size() + 1, nest.maps.back());
    return b
        .create<linalg::GenericOp>(
            loc, init.getType(), inputs, init, maps, nest.iterators,
            [&](OpBuilder &, Location, ValueRange arguments) {
              Value next =
                  term(nest.read(arguments), arguments.drop_front(nest.inputs.size()).drop_back());
              b.create<linalg::YieldOp>(loc, combine(b, loc, combiner, arguments.back(), next));
            })
        .getResult(0);
  }

  Findings find(const Nest &nest) {
    Value end = fill(noNan);
    if (policy.nans != NanRule::Skipped)
      end = reduce(nest, nanTie, end, {},
                   [](const Candidate &next, ValueRange) { return next.nanPosition; });
    // As unsigned numbers, both stand-ins for no NaN lie beyond every position.
    auto isBefore = [&](const Candidate &next, Value limit) {
      return compare(arith::CmpIPredicate::ult, next.position, limit);
    };
    Value best =
        reduce(nest, policy.direction, initValue, end, [&](const Candidate &next, ValueRange rows) {
          Value counted = select(isBefore(next, rows[0]), next.element, worst);
          return isa<FloatType>(element) ? select(isNan(next.element), worst, counted) : counted;
        });
    Value found =
        reduce(nest, tie, fill(absent), {end, best}, [&](const Candidate &next, ValueRange rows) {
          Value counts = isBefore(next, rows[0]);
          return select(b.create<arith::AndIOp>(loc, counts, isEqual(next.element, rows[1])),
                        next.position, absent);
        });
    return {end, best, found};
  }

  /// Positions are within the piece.
  Findings searchPiece() {
    auto read = [&](ValueRange arguments) -> Candidate {
      Value position = resize(b.create<linalg::IndexOp>(loc, search.loop), word);
      return {reorder(arguments[0]), position,
              policy.nans == NanRule::Skipped ? noNan
                                              : select(isNan(arguments[0]), position, noNan)};
    };
    SmallVector<AffineMap> maps = op.getIndexingMapsArray();
    return find({{op->getOperand(search.input)},
                 {maps[search.input], maps.back()},
                 op.getIteratorTypesArray(),
                 read});
  }

  /// The position of a pair from a rank that found nothing.
  Value nowhere() { return createIdentity(b, loc, word, Combiner::Min); }

  Value toGlobal(Value position) {
    OpFoldResult size = local.sizeOf(search.loop);
    OpFoldResult global = b.indexing().toGlobal(local.strategy.roles, search.loop, size,
                                                resize(position, b.getIndexType()));
    return resize(b.at(global).materialize(), word);
  }

  /// A pair is the rank's best element or its deciding NaN. Where both count, the position is
  /// complemented to say that a NaN follows before the next rank's range.
  std::pair<Value, Value> pairOf(Value end, Value best, Value found) {
    Value isAbsent = isEqual(found, absent);
    Value place = toGlobal(select(isAbsent, constant(0), found));
    Value position = select(isAbsent, nowhere(), place);
    if (policy.nans == NanRule::Skipped)
      return {best, position};
    Value lacksNan = isEqual(end, noNan);
    Value valueIfNan = nan();
    Value positionIfNan = toGlobal(select(lacksNan, constant(0), end));
    if (policy.nans == NanRule::Ends) {
      valueIfNan = select(isAbsent, valueIfNan, best);
      positionIfNan = select(isAbsent, positionIfNan, complement(place));
    }
    return {select(lacksNan, best, valueIfNan), select(lacksNan, position, positionIfNan)};
  }

  Value pack(const Findings &own) {
    SmallVector<OpFoldResult> sizes{b.getIndexAttr(1)};
    llvm::append_range(sizes, rowSizes);
    sizes.push_back(b.getIndexAttr(2));
    Value empty = b.create<tensor::EmptyOp>(loc, sizes, word);
    AffineMap all = b.getMultiDimIdentityMap(sizes.size());
    SmallVector<AffineMap> maps(3, all.getSliceMap(1, rowSizes.size()));
    maps.push_back(all);
    SmallVector<utils::IteratorType> iterators(sizes.size(), utils::IteratorType::parallel);
    auto generic = b.create<linalg::GenericOp>(
        loc, empty.getType(), ValueRange{own.end, own.best, own.found}, empty, maps, iterators,
        [&](OpBuilder &, Location, ValueRange row) {
          auto [value, position] = pairOf(row[0], row[1], row[2]);
          Value bits = bitcast(resize(value, wideElement()), word);
          Value half = resize(b.create<linalg::IndexOp>(loc, sizes.size() - 1), word);
          b.create<linalg::YieldOp>(loc, select(isEqual(half, constant(0)), bits, position));
        });
    hoistInvariantIndices(generic);
    return generic.getResult(0);
  }

  Candidate unpack(Value bits, Value code) {
    Value value = resize(bitcast(bits, wideElement()), element);
    Value precedesNan = compare(arith::CmpIPredicate::slt, code, constant(0));
    Value position = select(precedesNan, complement(code), code);
    Value nanPosition = noNan;
    if (policy.nans != NanRule::Skipped) {
      Value next = b.create<arith::AddIOp>(loc, position, constant(1));
      nanPosition = select(precedesNan, next, noNan);
      nanPosition = select(isNan(value), position, nanPosition);
    }
    Value isAbsent = isEqual(code, nowhere());
    return {select(isAbsent, worst, value), select(isAbsent, absent, position), nanPosition};
  }

  Findings searchPairs(Value pairs) {
    auto rank = static_cast<unsigned>(rowSizes.size());
    AffineMap rows = b.getMultiDimIdentityMap(rank + 1).dropResult(rank);
    auto half = [&](int64_t number) {
      return rows.insertResult(b.getAffineConstantExpr(number), rank)
          .insertResult(b.getAffineDimExpr(rank), 0);
    };
    SmallVector<utils::IteratorType> iterators(rank, utils::IteratorType::parallel);
    iterators.push_back(utils::IteratorType::reduction);
    auto read = [&](ValueRange arguments) { return unpack(arguments[0], arguments[1]); };
    return find({{pairs, pairs}, {half(0), half(1), rows}, iterators, read});
  }

  Value valueOf(const Findings &findings) {
    if (policy.nans == NanRule::Skipped)
      return findings.best;
    return generate(b, loc, rowSizes, element, {findings.best, findings.end},
                    [&](ValueRange row, ValueRange) {
                      Value lacksNan = isEqual(row[1], noNan);
                      return select(lacksNan, row[0], nan());
                    });
  }

  Value positionOf(const Findings &findings) {
    Type type = getElementTypeOrSelf(initPosition);
    return generate(b, loc, rowSizes, type,
                    {findings.found, findings.end, findings.best, initValue, initPosition},
                    [&](ValueRange row, ValueRange) {
                      Value keepsInit = isEqual(row[0], absent);
                      if (!policy.lastWinsTies)
                        keepsInit = b.create<arith::OrIOp>(loc, keepsInit, isEqual(row[2], row[3]));
                      Value chosen = select(keepsInit, row[4], resize(row[0], type));
                      if (policy.nans != NanRule::Wins)
                        return chosen;
                      Value lacksNan = isEqual(row[1], noNan);
                      return select(lacksNan, chosen, resize(row[1], type));
                    });
  }

  LocalBuilder &b;
  Location loc;
  const LocalOp &local;
  linalg::LinalgOp op;
  const ArgReduction &search;
  ArgReduction::Policy policy;
  Type word;
  Value initValue;
  Value initPosition;
  Type element;
  SmallVector<OpFoldResult> rowSizes;
  Combiner tie;
  Combiner nanTie;
  Value absent;
  Value noNan;
  Value worst;
};

} // namespace

SmallVector<Value> localizeArgReduction(LocalBuilder &builder, const LocalOp &local,
                                        const ArgReduction &search) {
  return ArgLocalizer(builder, local, search).run();
}

} // namespace mlir::strew
