// The local form of a view that is likely to keep the sizes of the dynamic dimensions that it
// regroups. Where it does, each rank keeps its piece. Otherwise those dimensions are gathered.

#include "dialect/Elements.h"
#include "dialect/Likely.h"
#include "dialect/rules/ViewGroups.h"
#include "transforms/partition/LocalOp.h"
#include "transforms/partition/Redistributor.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/STLExtras.h"

#include <array>
#include <vector>

namespace mlir::strew {

Value localizeLikelyView(LocalBuilder &builder, const LocalOp &local) {
  Location loc = builder.loc;
  Value input = local.op->getOperand(0);
  ArrayRef<TensorRule> tensors = local.rule.tensors;
  ArrayRef<Sharding> held = local.strategy.shardings;
  RankedTensorType pieceType = builder.localType(tensors[1].type, held[1]);
  auto view = [&](Value piece, RankedTensorType type, const Sharding &sharding,
                  const Sizes &sizes) -> Value {
    auto [shape, dynamic] = decomposeMixedValues(builder.indexing().localShape(sharding, sizes));
    return castTensor(builder, loc, builder.create<ViewOp>(loc, type.clone(shape), piece, dynamic),
                      type);
  };

  auto dims = getPossiblyKeptDims(cast<ViewOp>(local.original));
  std::array gathered{held[0], held[1]};
  Value isKept = builder.create<arith::ConstantIntOp>(loc, builder.getI1Type(), 1);
  for (auto [from, to] : dims) {
    std::erase_if(gathered[0].placements, [&](const Placement &p) { return p.cuts(from); });
    std::erase_if(gathered[1].placements, [&](const Placement &p) { return p.cuts(to); });
    Value before = builder.at(local.sizes[0][from]).materialize();
    Value agree = builder.create<arith::CmpIOp>(loc, arith::CmpIPredicate::eq, before,
                                                builder.at(local.sizes[1][to]).materialize());
    isKept = builder.createOrFold<arith::AndIOp>(loc, agree, isKept);
  }
  if (gathered[0] == held[0])
    return view(input, pieceType, held[1], local.sizes[1]);

  auto branch = builder.create<scf::IfOp>(loc, pieceType, isKept,
                                          /*addThenBlock=*/true, /*addElseBlock=*/true);
  branch->setDiscardableAttr(kLikelyAttr, builder.getUnitAttr());
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToEnd(branch.thenBlock());
  builder.create<scf::YieldOp>(loc, view(input, pieceType, held[1], local.sizes[1]));
  builder.setInsertionPointToEnd(branch.elseBlock());
  Redistributor pieces(builder);
  Value whole = pieces.convert(input, tensors[0].type, held[0], gathered[0], local.sizes[0]);
  whole = view(whole, builder.localType(tensors[1].type, gathered[1]), gathered[1], local.sizes[1]);
  builder.create<scf::YieldOp>(
      loc, pieces.convert(whole, tensors[1].type, gathered[1], held[1], local.sizes[1]));
  return branch.getResult(0);
}

} // namespace mlir::strew
