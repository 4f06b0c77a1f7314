// Matrix products and convolutions.

#include "dialect/Dialect.h"
#include "dialect/Elements.h"
#include "dialect/IndexedOps.h"
#include "transforms/import/aten/Node.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/STLExtras.h"

#include <cstdint>

namespace mlir::strew::aten {

static Values lowerMatmul(Node &node) {
  return {node.create<MatmulOp>(node.type(), node[0].value, node[1].value)};
}

template <typename Grouped>
static Values lowerGrouped(Node &node) {
  return {node.create<Grouped>(node.type(), node[0].value, node[1].value, node[2].value, Value())};
}

/// Adds `bias` along dimension `dim` of `sums`, and rounds to the result's type.
static Value addBias(Node &node, Value sums, Type wide, const Argument &bias, int64_t dim) {
  if (bias.isNone())
    return node.convert(sums, wide, node.dtype());
  Indices at = node.loops(node.rank());
  Read reads[] = {{sums, at},
                  node.broadcast(bias.value, ArrayRef(node.sizes()).take_front(dim + 1),
                                 ArrayRef(at).take_front(dim + 1))};
  return node.map(node.sizes(), node.element(), reads, [&](ValueRange elements) {
    Number sum = Number(node, elements[0], wide) + Number(node, elements[1], bias.dtype).to(wide);
    return sum.to(node.dtype()).value;
  });
}

static Values lowerLinear(Node &node) {
  if (node[1].rank() != 2 || node.rank() == 0)
    return {};
  Sizes sizes = node.sizesOf(node[1].value);
  Indices at = node.loops(2);
  Value weight = node.copy({sizes[1], sizes[0]}, {node[1].value, {at[1], at[0]}});
  Value sums = node.create<MatmulOp>(node.type(), node[0].value, weight);
  return {addBias(node, sums, node.dtype(), node[2], node.rank() - 1)};
}

/// The sizes, with the channels in `dim` as [groups, channels of a group].
static Sizes groupChannels(Node &node, Sizes sizes, int64_t dim, int64_t groups) {
  sizes[dim] = getAsOpFoldResult(node.createOrFold<arith::DivUIOp>(
      node.index(sizes[dim]).value, node.index(node.getIndexAttr(groups)).value));
  sizes.insert(sizes.begin() + dim, node.getIndexAttr(groups));
  return sizes;
}

/// Its loops are the batch, the group if there are several, the filter, the positions, and then
/// the channel and the taps.
static Values lowerConvolution(Node &node) {
  const int64_t rank = node.rank(), spatial = rank - 2, groups = node[8].integer();
  auto isOption = [&](size_t position, int64_t least) {
    ArrayRef<Argument> list = node[position].list();
    return (list.size() == 1 || std::ssize(list) == spatial) &&
           llvm::all_of(list, [&](const Argument &each) { return each.integer() >= least; });
  };
  if (spatial < 1 || node[0].rank() != rank || node[1].rank() != rank || groups < 1 ||
      !isOption(3, 1) || !isOption(4, 0) || !isOption(5, 1) || node[6].integer())
    return {};
  auto option = [&](size_t position, int64_t dim) {
    return node[position].list()[dim % node[position].list().size()].integer();
  };

  Value input = node[0].value, weight = node[1].value;
  Sizes sizes = node.sizes();
  if (groups > 1) {
    input = node.view(input, groupChannels(node, node.sizesOf(input), 1, groups));
    weight = node.view(weight, groupChannels(node, node.sizesOf(weight), 0, groups));
    sizes = groupChannels(node, sizes, 1, groups);
  }
  const int64_t outer = std::ssize(sizes), leading = outer - spatial;
  Indices loops = node.loops(outer + 1 + spatial);
  Indices inputAt(loops.begin(), loops.begin() + leading - 1);
  Indices weightAt(loops.begin() + 1, loops.begin() + leading);
  inputAt.push_back(loops[outer]);
  llvm::append_range(weightAt, ArrayRef(loops).drop_front(outer));
  Sizes amounts(leading, node.getIndexAttr(0));
  for (int64_t dim : llvm::seq(spatial)) {
    inputAt.push_back(loops[leading + dim] * option(3, dim) +
                      loops[outer + 1 + dim] * option(5, dim));
    amounts.push_back(node.getIndexAttr(option(4, dim)));
  }
  input =
      node.pad(input, amounts, amounts, createZero(node, node.getLoc(), toStorage(node[0].dtype)));

  Type wide = toOpMath(node.dtype());
  Value zeros = node.fill(sizes, createZero(node, node.getLoc(), toStorage(wide)));
  auto body = [&](ValueRange elements, ValueRange running) -> Values {
    Number x = Number(node, elements[0], node[0].dtype).to(wide);
    Number w = Number(node, elements[1], node[1].dtype).to(wide);
    return {(x.with(running[0]) + x * w).value};
  };
  Value sums = node.reduce(std::ssize(loops), {{input, inputAt}, {weight, weightAt}}, zeros,
                           node.loops(outer), body)[0];
  return {addBias(node, groups > 1 ? node.view(sums, node.sizes()) : sums, wide, node[2], 1)};
}

void addProducts(Lowerings &table) {
  for (StringRef name : {"matmul", "mm", "bmm", "mv", "dot", "_int_mm"})
    table[name] = {"tt", lowerMatmul};
  table["grouped_matmul"] = {"ttt", lowerGrouped<GroupedMatmulOp>};
  table["grouped_matmul_grad"] = {"ttt", lowerGrouped<GroupedMatmulGradOp>};
  table["linear"] = {"ttt?", lowerLinear};
  table["convolution"] = {"ttt?IIIi_i", lowerConvolution};
}

} // namespace mlir::strew::aten
