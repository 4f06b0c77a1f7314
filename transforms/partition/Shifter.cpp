#include "transforms/partition/Shifter.h"

#include "dialect/Elements.h"
#include "dialect/rules/Tensors.h"
#include "layout/Ownership.h"
#include "layout/Refine.h"
#include "layout/SourceNumbers.h"
#include "transforms/partition/LocalOp.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/STLExtras.h"

#include <cstddef>
#include <cstdint>
#include <utility>

namespace mlir::strew {

using ::strew::Shape;

static Shape shapeOf(const Sizes &sizes) {
  SmallVector<int64_t> shape = decomposeMixedValues(sizes).first;
  return {shape.begin(), shape.end()};
}

Value Shifter::emit(const LocalOp &local, int tensor, const Transfer &transfer, ValueRange pieces,
                    Origins origins, Value padding) {
  const Rule &rule = local.rule;
  int firstOperand = rule.movesData ? 0 : tensor;
  size_t rank = transfer.shape.size();
  Shift shift{
      {}, transfer.to, local.sizes[tensor], transfer.windows, llvm::SmallBitVector(rank), padding};
  for (Value piece : pieces)
    shift.sources.push_back({piece, transfer.from, shift.sizes, Sizes(rank, b.getIndexAttr(0))});
  for (auto [index, given] : llvm::enumerate(rule.tensors[tensor].dims)) {
    DimRule dim = local.strategy.resolve(given);
    if (!local.strategy.shifts(dim))
      continue;
    shift.moved.set(index);
    if (!rule.movesData)
      shift.sizes[index] = local.sizeOf(dim.factor);
    int operand = firstOperand;
    for (Source &source : shift.sources) {
      ArrayRef<DimRule> dims = rule.tensors[operand].dims;
      auto follows = [&](const DimRule &d) {
        return local.strategy.resolve(d).factor == dim.factor;
      };
      auto read = static_cast<int>(llvm::find_if(dims, follows) - dims.begin());
      source.sizes[index] = local.sizes[operand][read];
      source.origin[index] = origins(operand++, read).get(b);
    }
  }
  fetchThrough(shift, local, firstOperand);
  Value fetched = exchange(shift);
  if (shift.padding)
    fetched = pad(shift, fetched);
  if (rule.movesData)
    made[local.original->getResult(0)] = {std::move(shift), local.resultSharding()};
  return fetched;
}

/// Replaces the sources that exchanges made with the sources of those, which are then left unused.
void Shifter::fetchThrough(Shift &shift, const LocalOp &local, int firstOperand) {
  SmallVector<OpOperand *> uses = getTensorUses(local.original);
  Shift direct = shift;
  direct.sources.clear();
  for (auto [index, source] : llvm::enumerate(shift.sources)) {
    OpOperand &use = *uses[firstOperand + index];
    auto found = made.find(use.get());
    if (found == made.end() || !mayFetchThrough(use) ||
        found->second.second != local.strategy.shardings[firstOperand + index]) {
      direct.sources.push_back(source);
      continue;
    }
    const Shift &earlier = found->second.first;
    direct.moved |= earlier.moved;
    direct.padding = earlier.padding;
    for (const Source &inner : earlier.sources)
      for (auto [start, outer] :
           llvm::zip(direct.sources.emplace_back(inner).origin, source.origin))
        start = (b.at(start) + b.at(outer)).get(b);
  }
  for (Source &source : direct.sources)
    for (auto [dim, size] : llvm::enumerate(source.sizes))
      if (!direct.moved[dim])
        size = direct.sizes[dim];

  // An exchange has one sharding for all its sources.
  for (const Source &candidate : direct.sources) {
    Sharding common = candidate.sharding;
    if (llvm::all_of(direct.sources, [&](const Source &source) {
          Shape shape = shapeOf(source.sizes);
          return !whyInvalid(common, shape) &&
                 canonicalize(common, shape) == canonicalize(source.sharding, shape);
        })) {
      shift = direct;
      for (Source &source : shift.sources)
        source.sharding = common;
      return;
    }
  }
}

Value Shifter::exchange(const Shift &shift) {
  Shape shape = shapeOf(shift.sizes);
  Transfer transfer{CollectiveKind::Exchange,
                    {},
                    shift.sources.front().sharding,
                    canonicalize(shift.to, shape),
                    shape,
                    {},
                    shift.windows};
  SmallVector<Value> pieces;
  for (const Source &source : shift.sources) {
    ::strew::Source &placed =
        transfer.sources.emplace_back(shapeOf(source.sizes), shapeOf(source.origin));
    for (unsigned dim : shift.moved.set_bits())
      if (ShapedType::isDynamic(shape[dim]) || ShapedType::isDynamic(placed.shape[dim]))
        placed.origin[dim] = ShapedType::kDynamic;
    Type type = typeOf(source.piece).clone(commonLocalShape(transfer.from, placed.shape));
    pieces.push_back(castTensor(b, b.loc, source.piece, type));
  }
  transfer.axes = exchangeAxes(transfer);
  Sizes numbers = shift.sizes;
  forEachSourceNumber(transfer, [&](::strew::SourceNumber number) {
    const Source &source = shift.sources[number.source];
    OpFoldResult given = (number.isOrigin ? source.origin : source.sizes)[number.dim];
    numbers.push_back(isa<Value>(given) ? given : b.at(given).materialize());
  });
  return b.createTransfer(transfer, pieces, numbers);
}

Value Shifter::pad(const Shift &shift, Value fetched) {
  const Source &source = shift.sources.front();
  RankIndexing ranks = b.indexing();
  return b.generateElements(
      tensor::getMixedSizes(b, b.loc, fetched), shift.padding.getType(), fetched,
      [&](ValueRange elements, ValueRange indices) {
        Value element = elements[0];
        for (unsigned dim : shift.moved.set_bits()) {
          auto toGlobal = [&](OpFoldResult index) {
            return b.at(ranks.toGlobal(shift.to, static_cast<int>(dim), shift.sizes[dim], index));
          };
          IndexValue index =
              shift.windows.empty() || shift.windows[dim] == ::strew::Window{}
                  ? toGlobal(indices[dim])
                  : toGlobal(b.getIndexAttr(0)) * IndexValue(shift.windows[dim].stride) +
                        b.at(indices[dim]);
          Value within = (index - b.at(source.origin[dim])).materialize();
          Value size = b.at(source.sizes[dim]).materialize();
          Value isInside = b.create<arith::CmpIOp>(b.loc, arith::CmpIPredicate::ult, within, size);
          element = b.create<arith::SelectOp>(b.loc, isInside, element, shift.padding);
        }
        return element;
      });
}

} // namespace mlir::strew
