#include "dialect/IndexedOps.h"

#include "dialect/Elements.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "dialect/IndexedEnums.cpp.inc"

#define GET_OP_CLASSES
#include "dialect/IndexedOps.cpp.inc"

namespace mlir::strew {

void registerIndexedOps(Dialect &dialect) {
  RegisteredOperationName::insert<GroupedMatmulGradOp>(dialect);
  RegisteredOperationName::insert<GroupedMatmulOp>(dialect);
  RegisteredOperationName::insert<RandomOp>(dialect);
  RegisteredOperationName::insert<ScatterOp>(dialect);
  RegisteredOperationName::insert<UpdateOp>(dialect);
}

/// Whether each of `types` has the rank of its map, and their static sizes agree along each loop.
static LogicalResult verifyLoopSizes(Operation *op, ArrayRef<AffineMap> maps, TypeRange types) {
  SmallVector<int64_t> sizes(maps.front().getNumDims(), ShapedType::kDynamic);
  for (auto [map, given] : llvm::zip_equal(maps, types)) {
    auto type = cast<RankedTensorType>(given);
    if (type.getRank() != map.getNumResults())
      return op->emitOpError() << "needs " << map.getNumResults() << " dimensions in " << type;
    for (auto [dim, expr, size] : llvm::enumerate(map.getResults(), type.getShape())) {
      auto loop = dyn_cast<AffineDimExpr>(expr);
      int64_t due = loop ? sizes[loop.getPosition()] : 1;
      if (loop && (ShapedType::isDynamic(size) || ShapedType::isDynamic(due))) {
        sizes[loop.getPosition()] = ShapedType::isDynamic(size) ? due : size;
      } else if (size != due) {
        return op->emitOpError() << "needs the size " << due << " in dimension " << dim << " of "
                                 << type;
      }
    }
  }
  return success();
}

/// Whether `wide` is `narrow`, or a wider number of its kind.
static bool holdsElementsOf(Type wide, Type narrow) {
  bool areAlike = (isa<FloatType>(wide) && isa<FloatType>(narrow)) ||
                  (wide.isSignlessInteger() && narrow.isSignlessInteger());
  return wide == narrow || (areAlike && getElementBytes(wide) > getElementBytes(narrow));
}

static bool hasArithmetic(Type element) {
  auto complex = dyn_cast<ComplexType>(element);
  return complex ? isa<FloatType>(complex.getElementType()) : element.isSignlessIntOrIndexOrFloat();
}

/// In the order of their loops.
constexpr StringLiteral kScatterLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

ScatterKind toScatterKind(std::optional<Combiner> combiner) {
  if (!combiner)
    return ScatterKind::Set;
  if (combiner == Combiner::Sum)
    return ScatterKind::Add;
  if (combiner == Combiner::Prod)
    return ScatterKind::Multiply;
  return combiner == Combiner::Max ? ScatterKind::Max : ScatterKind::Min;
}

std::optional<Combiner> ScatterOp::getCombiner() {
  for (Combiner combiner : {Combiner::Sum, Combiner::Prod, Combiner::Max, Combiner::Min})
    if (toScatterKind(combiner) == getKind())
      return combiner;
  return std::nullopt;
}

void ScatterOp::build(OpBuilder &builder, OperationState &state, ScatterKind kind,
                      ArrayRef<AffineMap> maps, ValueRange updates, ValueRange indices,
                      ValueRange tables, bool drop) {
  std::string letters;
  size_t count = 0;
  for (unsigned loop : llvm::seq(maps.front().getNumDims())) {
    if (llvm::none_of(maps, [&](AffineMap map) { return map.isFunctionOfDim(loop); }))
      letters += '*';
    else // The verifier reports a lack of letters.
      letters += count < kScatterLetters.size() ? kScatterLetters[count++] : '?';
  }
  auto terms = llvm::map_to_vector(maps, [&](AffineMap map) {
    std::string term;
    for (AffineExpr expr : map.getResults())
      term += isa<AffineDimExpr>(expr) ? letters[cast<AffineDimExpr>(expr).getPosition()] : '0';
    return term;
  });
  letters.resize(cast<RankedTensorType>(tables.front().getType()).getRank());
  build(builder, state, tables.getTypes(), kind, llvm::join(terms, ",") + "->" + letters, updates,
        indices, tables, drop);
}

SmallVector<AffineMap> ScatterOp::getIndexingMaps() {
  auto [given, table] = getSubscripts().split("->");
  std::string loops = table.str();
  for (char letter : kScatterLetters)
    if (given.contains(letter) && !table.contains(letter))
      loops += letter;
  MLIRContext *context = getContext();
  SmallVector<StringRef> terms;
  given.split(terms, ',');
  auto maps = llvm::map_to_vector(terms, [&](StringRef term) {
    auto exprs = llvm::map_to_vector(term, [&](char letter) {
      return letter == '0' ? getAffineConstantExpr(0, context)
                           : getAffineDimExpr(loops.find(letter), context);
    });
    return AffineMap::get(loops.size(), 0, exprs, context);
  });
  AffineMap all = AffineMap::getMultiDimIdentityMap(loops.size(), context);
  maps.append(getTables().size(), all.getSliceMap(0, table.size()));
  return maps;
}

SmallVector<int64_t> ScatterOp::getAddressedDims() {
  SmallVector<int64_t> dims;
  for (auto [dim, letter] : llvm::enumerate(getSubscripts().split("->").second))
    if (letter == '*')
      dims.push_back(static_cast<int64_t>(dim));
  return dims;
}

static LogicalResult verifyScatterSubscripts(ScatterOp op) {
  auto [given, table] = op.getSubscripts().split("->");
  SmallVector<StringRef> terms;
  given.split(terms, ',');
  auto isWellFormed = [](StringRef term, char other) {
    return llvm::all_of(term, [&](char each) {
      return each == other || (llvm::isAlpha(each) && term.count(each) == 1);
    });
  };
  if (!op.getSubscripts().contains("->") || !isWellFormed(table, '*') ||
      !llvm::all_of(terms, [&](StringRef term) { return isWellFormed(term, '0'); }))
    return op.emitOpError(
        "needs subscripts such as \"pc,p->*c\", with no letter twice in one term");
  if (terms.size() + op.getTables().size() != op.getNumOperands())
    return op.emitOpError("needs a term before '->' for each tensor of updates or of indices");
  if (table.count('*') != op.getIndices().size())
    return op.emitOpError("needs a '*' after '->' for each tensor of indices");
  return success();
}

LogicalResult ScatterOp::verify() {
  if (getTables().empty() || !llvm::equal(getTables().getTypes(), getResultTypes()))
    return emitOpError("needs a table, and a result of each table's type");
  if (failed(verifyScatterSubscripts(*this)) ||
      failed(verifyLoopSizes(*this, getIndexingMaps(), getOperandTypes())))
    return failure();
  auto elementsOf = [](ValueRange values) {
    return llvm::map_to_vector(values, [](Value value) { return getElementTypeOrSelf(value); });
  };
  SmallVector<Type> given = elementsOf(getUpdates());
  const SmallVector<Type> held = elementsOf(getTables());
  if (!getFormula().empty()) {
    Block &body = getFormula().front();
    given.append(held);
    auto update = body.empty() ? UpdateOp() : dyn_cast<UpdateOp>(body.back());
    if (!update || !llvm::equal(body.getArgumentTypes(), given))
      return emitOpError("needs a region that takes an element of each tensor of updates and of "
                         "each table, and ends with strew.update");
    if (getCombiner() && llvm::any_of(body.getArguments().take_back(held.size()),
                                      [](Value old) { return !old.use_empty(); }))
      return emitOpError("can use the tables' elements in its region only for set");
    given = llvm::to_vector(update.getValues().getTypes());
  }
  if (given.size() != held.size())
    return emitOpError("needs one update for each table");
  const bool compares = getKind() == ScatterKind::Max || getKind() == ScatterKind::Min;
  for (auto [table, update] : llvm::zip_equal(held, given)) {
    if (!holdsElementsOf(table, update))
      return emitOpError() << "cannot update elements of " << table << " by " << update;
    if (getCombiner() && (!hasArithmetic(table) || (compares && isa<ComplexType>(table))))
      return emitOpError() << "has no " << stringifyScatterKind(getKind()) << " of " << table;
  }
  return success();
}

void RandomOp::build(OpBuilder &builder, OperationState &state, Value key,
                     ArrayRef<OpFoldResult> sizes, Type element) {
  auto [shape, dynamic] = decomposeMixedValues(sizes);
  build(builder, state, RankedTensorType::get(shape, element), key, dynamic);
}

LogicalResult RandomOp::verify() {
  if (getSizes().size() != getType().getNumDynamicDims())
    return emitOpError() << "needs a size for each dynamic dimension of " << getType();
  return success();
}

/// The maps of a grouped op whose second operand and result run over these loops.
static SmallVector<AffineMap> getGroupedMaps(Operation *op, ArrayRef<unsigned> rhs,
                                             ArrayRef<unsigned> result) {
  auto over = [&](ArrayRef<unsigned> loops) {
    return AffineMap::getMultiDimMapWithTargets(GroupedLoop::kCount, loops, op->getContext());
  };
  SmallVector<AffineMap> maps{over({GroupedLoop::kRow, GroupedLoop::kInner}), over(rhs)};
  maps.resize(op->getNumOperands(), over({GroupedLoop::kGroup}));
  maps.push_back(over(result));
  return maps;
}

SmallVector<AffineMap> GroupedMatmulOp::getIndexingMaps() {
  return getGroupedMaps(*this, {GroupedLoop::kGroup, GroupedLoop::kInner, GroupedLoop::kColumn},
                        {GroupedLoop::kRow, GroupedLoop::kColumn});
}

SmallVector<AffineMap> GroupedMatmulGradOp::getIndexingMaps() {
  return getGroupedMaps(*this, {GroupedLoop::kRow, GroupedLoop::kColumn},
                        {GroupedLoop::kGroup, GroupedLoop::kInner, GroupedLoop::kColumn});
}

static LogicalResult verifyGrouped(Operation *op, ArrayRef<AffineMap> maps) {
  SmallVector<Type> types(op->getOperandTypes());
  types.push_back(op->getResult(0).getType());
  if (failed(verifyLoopSizes(op, maps, types)))
    return failure();
  Type element = getElementTypeOrSelf(types[0]);
  if (element != getElementTypeOrSelf(types[1]) || !hasArithmetic(element) ||
      !holdsElementsOf(getElementTypeOrSelf(types.back()), element))
    return op->emitOpError("needs factors with one type of number, and a result of that type or a "
                           "wider one");
  return success();
}

LogicalResult GroupedMatmulOp::verify() { return verifyGrouped(*this, getIndexingMaps()); }
LogicalResult GroupedMatmulGradOp::verify() { return verifyGrouped(*this, getIndexingMaps()); }

} // namespace mlir::strew
