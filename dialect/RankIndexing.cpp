#include "dialect/RankIndexing.h"

#include "dialect/Dialect.h"
#include "layout/Cut.h"
#include "layout/Ownership.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/STLExtras.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

namespace mlir::strew {

IndexValue::IndexValue(OpBuilder &builder, Location loc, OpFoldResult index)
    : builder(&builder), loc(loc) {
  if (std::optional<int64_t> number = getConstantIntValue(index))
    constant = *number;
  else
    value = cast<Value>(index);
}

OpFoldResult IndexValue::get(Builder &builder) const {
  return value ? OpFoldResult(value) : builder.getIndexAttr(constant);
}

Value IndexValue::materialize() const {
  return value ? value : builder->create<arith::ConstantIndexOp>(Location(loc), constant);
}

IndexValue IndexValue::sitedLike(const IndexValue &other) const {
  IndexValue sited = *this;
  if (!builder) {
    sited.builder = other.builder;
    sited.loc = other.loc;
  }
  return sited;
}

template <typename Op, typename Fold>
IndexValue IndexValue::apply(IndexValue a, IndexValue b, Fold fold) {
  IndexValue result = a.sitedLike(b);
  if (!a.value && !b.value) {
    result.constant = fold(a.constant, b.constant);
    return result;
  }
  Value lhs = result.materialize();
  result.value = result.builder->create<Op>(result.loc, lhs, b.sitedLike(a).materialize());
  return result;
}

IndexValue operator+(IndexValue a, IndexValue b) {
  if (a.is(0) || b.is(0))
    return a.is(0) ? b.sitedLike(a) : a.sitedLike(b);
  return IndexValue::apply<arith::AddIOp>(a, b, std::plus{});
}

IndexValue operator-(IndexValue a, IndexValue b) {
  return b.is(0) ? a.sitedLike(b) : IndexValue::apply<arith::SubIOp>(a, b, std::minus{});
}

IndexValue operator*(IndexValue a, IndexValue b) {
  if (a.is(1) || b.is(0))
    return b.sitedLike(a);
  if (b.is(1) || a.is(0))
    return a.sitedLike(b);
  return IndexValue::apply<arith::MulIOp>(a, b, std::multiplies{});
}

IndexValue operator/(IndexValue a, IndexValue b) {
  if (b.is(1) || a.is(0))
    return a.sitedLike(b);
  return IndexValue::apply<arith::DivSIOp>(a, b, std::divides{});
}

IndexValue operator%(IndexValue a, IndexValue b) {
  return IndexValue::apply<arith::RemSIOp>(a, b, std::modulus{});
}

IndexValue minOf(IndexValue a, IndexValue b) {
  return IndexValue::apply<arith::MinSIOp>(a, b, ::strew::minOf);
}

IndexValue maxOf(IndexValue a, IndexValue b) {
  return IndexValue::apply<arith::MaxSIOp>(a, b, ::strew::maxOf);
}

IndexValue ifWithin(IndexValue value, IndexValue bound, IndexValue inside, IndexValue outside) {
  IndexValue site = value.sitedLike(bound).sitedLike(inside).sitedLike(outside);
  if (!value.value && !bound.value)
    return (value.constant >= 0 && value.constant < bound.constant ? inside : outside)
        .sitedLike(site);
  // Compared as unsigned, a negative value is beyond any bound.
  Value index = site.materialize();
  Value within = site.builder->create<arith::CmpIOp>(site.loc, arith::CmpIPredicate::ult, index,
                                                     bound.sitedLike(site).materialize());
  Value whenInside = inside.sitedLike(site).materialize();
  site.value = site.builder->create<arith::SelectOp>(site.loc, within, whenInside,
                                                     outside.sitedLike(site).materialize());
  return site;
}

IndexValue RankIndexing::coordinate(const SubAxis &axis) const {
  if (other)
    return *other / IndexValue(axis.stride) % IndexValue(axis.size);
  SubAxis whole = mesh.axis(axis.axis);
  Value index = builder.create<AxisIndexOp>(loc, builder.getIndexType(), meshName,
                                            builder.getStringAttr(mesh.names[axis.axis]));
  IndexValue digits = at(index) / IndexValue(axis.stride / whole.stride);
  return axis.span() == whole.span() ? digits : digits % IndexValue(axis.size);
}

RankIndexing RankIndexing::ofMember(Axes axes, IndexValue member) const {
  IndexValue rank = at(builder.getIndexAttr(0));
  for (int axis : llvm::seq(mesh.axisCount()))
    rank = rank + coordinate(mesh.axis(axis)) * IndexValue(mesh.axis(axis).stride);
  llvm::sort(axes, [](const SubAxis &a, const SubAxis &b) { return a.stride < b.stride; });
  for (const SubAxis &axis : axes) {
    rank = rank + (member % IndexValue(axis.size) - coordinate(axis)) * IndexValue(axis.stride);
    member = member / IndexValue(axis.size);
  }
  RankIndexing indexing = *this;
  indexing.other = rank;
  return indexing;
}

Value RankIndexing::isFirst(const Axes &axes) const {
  IndexValue zero = at(builder.getIndexAttr(0));
  IndexValue sum = zero;
  for (const SubAxis &axis : axes)
    sum = sum + coordinate(axis);
  Value total = sum.materialize();
  return builder.create<arith::CmpIOp>(loc, arith::CmpIPredicate::eq, total, zero.materialize());
}

namespace {

/// The cuts of one dimension, each with the piece that it meets.
struct Chain {
  std::vector<::strew::Cut<IndexValue>> cuts;
  IndexValue size;
};

} // namespace

static Chain chainOf(const RankIndexing &indexing, const Sharding &sharding, int dim,
                     OpFoldResult size) {
  Chain chain{{}, indexing.at(size)};
  std::optional<int64_t> known = getConstantIntValue(size);
  ::strew::Shape pieces;
  if (known)
    pieces.push_back(*known);
  for (const Placement &placement : sharding.placements) {
    if (!placement.cuts(dim))
      continue;
    chain.cuts.push_back({placement, chain.size, indexing.coordinate(placement.axis)});
    pieces = pieceSizesAfter(placement, pieces);
    chain.size = pieces.size() == 1 ? IndexValue(pieces.front()) : chain.cuts.back().size();
  }
  return chain;
}

OpFoldResult RankIndexing::localSize(const Sharding &sharding, int dim, OpFoldResult size) const {
  if (!sharding.cuts(dim))
    return size;
  if (auto known = dyn_cast<Attribute>(size)) {
    ::strew::Shape pieces = pieceSizesBefore(sharding, sharding.placements.size(), dim,
                                             cast<IntegerAttr>(known).getInt());
    if (pieces.size() == 1)
      return builder.getIndexAttr(pieces.front());
  }
  // A value even if it folds, since the local type has a dynamic size here.
  return at(chainOf(*this, sharding, dim, size).size.get(builder)).materialize();
}

SmallVector<OpFoldResult> RankIndexing::localShape(const Sharding &sharding,
                                                   ArrayRef<OpFoldResult> shape) const {
  return llvm::map_to_vector(llvm::seq(static_cast<int>(shape.size())),
                             [&](int dim) { return localSize(sharding, dim, shape[dim]); });
}

OpFoldResult RankIndexing::toGlobal(const Sharding &sharding, int dim, OpFoldResult size,
                                    OpFoldResult local) const {
  IndexValue index = at(local);
  Chain chain = chainOf(*this, sharding, dim, size);
  for (const auto &cut : llvm::reverse(chain.cuts))
    index = cut.toParent(index);
  return index.get(builder);
}

OpFoldResult RankIndexing::toLocal(const Sharding &sharding, int dim, OpFoldResult size,
                                   OpFoldResult global) const {
  IndexValue index = at(global);
  Chain chain = chainOf(*this, sharding, dim, size);
  for (const auto &cut : chain.cuts)
    index = cut.fromParent(index);
  return index.get(builder);
}

} // namespace mlir::strew
