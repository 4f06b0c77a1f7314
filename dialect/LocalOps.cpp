// The ops of the local program.

#include "dialect/Dialect.h"
#include "dialect/LocalProgram.h"
#include "dialect/Verifiers.h"
#include "layout/Ownership.h"
#include "layout/Refine.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"

#include <cstdint>
#include <optional>
#include <string>

using namespace mlir;
using namespace mlir::strew;

ParseResult mlir::strew::parseSources(OpAsmParser &parser, DenseI64ArrayAttr,
                                      DenseI64ArrayAttr &shapes, DenseI64ArrayAttr &origins) {
  if (failed(parser.parseOptionalKeyword("sources")))
    return success();
  SmallVector<int64_t> allShapes;
  SmallVector<int64_t> allOrigins;
  auto parseSource = [&]() -> ParseResult {
    SmallVector<int64_t> shape;
    if (parser.parseDimensionList(shape, /*allowDynamic=*/true, /*withTrailingX=*/false))
      return failure();
    llvm::append_range(allShapes, shape);
    return failure(parser.parseKeyword("at") ||
                   parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
                     int64_t &origin = allOrigins.emplace_back(ShapedType::kDynamic);
                     return succeeded(parser.parseOptionalQuestion()) ? ParseResult(success())
                                                                      : parser.parseInteger(origin);
                   }));
  };
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Paren, parseSource))
    return failure();
  shapes = parser.getBuilder().getDenseI64ArrayAttr(allShapes);
  origins = parser.getBuilder().getDenseI64ArrayAttr(allOrigins);
  return success();
}

void mlir::strew::printSources(OpAsmPrinter &printer, Operation *, DenseI64ArrayAttr shape,
                               DenseI64ArrayAttr shapes, DenseI64ArrayAttr origins) {
  if (!shapes)
    return;
  int64_t rank = shape.size();
  printer << " sources(";
  llvm::interleaveComma(llvm::seq(shapes.size() / rank), printer, [&](int64_t source) {
    printer.printDimensionList(shapes.asArrayRef().slice(source * rank, rank));
    printer << " at [";
    llvm::interleaveComma(origins.asArrayRef().slice(source * rank, rank), printer,
                          [&](int64_t origin) {
                            if (ShapedType::isDynamic(origin))
                              printer << "?";
                            else
                              printer << origin;
                          });
    printer << "]";
  });
  printer << ")";
}

LogicalResult ExchangeOp::verify() {
  size_t rank = getShape().size();
  ArrayRef<int64_t> shapes = getSourceShapes().value_or(getShape());
  ArrayRef<int64_t> origins = getSourceOrigins().value_or(ArrayRef<int64_t>());
  if (getSourceShapes() || getSourceOrigins()
          ? origins.empty() || origins.size() != getInputs().size() * rank || !getSourceShapes() ||
                shapes.size() != origins.size()
          : getInputs().size() != 1)
    return emitOpError("needs one source, of the result's rank, for each input");
  ArrayRef<int64_t> strides = getWindowStrides().value_or(ArrayRef<int64_t>());
  ArrayRef<int64_t> extents = getWindowExtents().value_or(ArrayRef<int64_t>());
  auto isPositive = [](int64_t number) { return number > 0; };
  if (strides.size() != extents.size() || (!strides.empty() && strides.size() != rank) ||
      !llvm::all_of(strides, isPositive) || !llvm::all_of(extents, isPositive))
    return emitOpError("needs a positive window stride and extent for each dimension, or none");
  for (auto [index, size] : llvm::enumerate(shapes)) {
    if (!origins.empty() && ShapedType::isDynamic(origins[index]))
      continue;
    bool isDynamic = ShapedType::isDynamic(getShape()[index % rank]);
    bool moves = (!origins.empty() && origins[index] != 0) ||
                 (!strides.empty() && (strides[index % rank] != 1 || extents[index % rank] != 1));
    if (isDynamic != ShapedType::isDynamic(size) || (isDynamic && moves))
      return emitOpError("cannot shift, join or widen a dynamic dimension from a static origin");
  }
  for (Value input : getInputs())
    if (getElementTypeOrSelf(input) != getType().getElementType())
      return emitOpError("must keep the element type");
  return success();
}

static LogicalResult verifyLocalShape(Operation *op, Value value, ArrayRef<int64_t> expected) {
  auto type = cast<RankedTensorType>(value.getType());
  for (auto [size, wanted] : llvm::zip(type.getShape(), expected))
    if (size != wanted && ShapedType::isStatic(size))
      return op->emitOpError() << "a rank's piece is a " << type.clone(expected) << ", not a "
                               << type;
  if (type.getShape().size() != expected.size())
    return op->emitOpError() << type << " does not have the global shape's rank";
  return success();
}

/// Checks the attributes that collectives and local slices share.
template <typename Op>
static LogicalResult verifyShardings(Op op, ArrayRef<int64_t> sourceShapes,
                                     ArrayRef<int64_t> sourceOrigins = {}) {
  ArrayRef<int64_t> shape = op.getShape();
  auto error = [&] { return op->emitOpError(); };
  for (int64_t size : llvm::concat<const int64_t>(shape, sourceShapes))
    if (size < 0 && ShapedType::isStatic(size))
      return error() << "has a negative size";
  size_t placed = 0;
  for (auto [size, origin] : llvm::zip(sourceShapes, sourceOrigins))
    if (ShapedType::isDynamic(origin))
      placed += ShapedType::isDynamic(size) ? 2 : 1;
  if (op.getSizes().size() != placed + llvm::count_if(shape, ShapedType::isDynamic))
    return error() << "needs one size for each dynamic dimension of the global shape"
                   << (placed > 0 ? ", and then " + std::to_string(placed) + " for its sources"
                                  : "");
  if (op.getFrom().getMesh() != op.getTo().getMesh())
    return error() << "must stay on one mesh";
  do {
    if (failed(verifySharding(op.getFrom(), op, sourceShapes.take_front(shape.size()), error)))
      return failure();
    sourceShapes = sourceShapes.drop_front(shape.size());
  } while (!sourceShapes.empty());
  return verifySharding(op.getTo(), op, shape, error);
}

static LogicalResult verifyTransferred(Operation *op, ValueRange inputs, const Transfer &transfer) {
  if (transfer.from.isOpen() || transfer.to.isOpen())
    return op->emitOpError("cannot have open placements");
  for (auto [input, source] : llvm::zip(inputs, transfer.sources))
    if (failed(verifyLocalShape(op, input, commonLocalShape(transfer.from, source.shape))))
      return failure();
  return verifyLocalShape(op, op->getResult(0), commonTargetShape(transfer));
}

static LogicalResult verifyGroup(CollectiveOpInterface op, const Transfer &transfer) {
  if (transfer.kind != CollectiveKind::Exchange) {
    std::optional<Transfer> direct =
        directTransfer(canonicalize(transfer.from, transfer.shape), transfer.to, transfer.shape);
    if (!direct || direct->kind != transfer.kind)
      return op.emitOpError("does not take its first sharding to its second");
  }
  ArrayAttr axes =
      getAxisNames(op.getContext(), getMesh(op, op.getFrom().getMesh()), transfer.axes);
  if (axes != op.getAxes())
    return op.emitOpError() << "must be over " << axes;
  return success();
}

LogicalResult RaggedAllToAllOp::verifySymbolUses(SymbolTableCollection &) {
  if (failed(verifyShardings(*this, getShape())))
    return failure();
  const Transfer transfer = getTransfer(*this);
  if (transfer.from.isOpen() || transfer.to.isOpen())
    return emitOpError("cannot have open placements");
  const int64_t ranks = groupSize(transfer.axes);
  if (getShape() != ArrayRef{ranks, ranks} ||
      getRuns().getType().getShape() != ArrayRef<int64_t>{ranks, 4})
    return emitOpError() << "on " << ranks << " ranks needs the shape " << ranks << "x" << ranks
                         << ", and " << ranks << "x4 numbers for its runs";
  if (getInput().getType().getShape().drop_front() != getType().getShape().drop_front())
    return emitOpError("must keep the shape of a row");
  return verifyGroup(*this, transfer);
}

LogicalResult mlir::strew::verifyCollective(CollectiveOpInterface op, SymbolTableCollection &) {
  auto exchange = dyn_cast<ExchangeOp>(*op);
  if (failed(exchange && exchange.getSourceShapesAttr()
                 ? verifyShardings(op, exchange.getSourceShapesAttr().asArrayRef(),
                                   exchange.getSourceOriginsAttr().asArrayRef())
                 : verifyShardings(op, op.getShape())))
    return failure();
  Transfer transfer = getTransfer(op);
  if (failed(verifyTransferred(op, op.getInputs(), transfer)))
    return failure();
  if (exchange) {
    if (spanningAxes(transfer.from.partialAxes()) != spanningAxes(transfer.to.partialAxes()) ||
        transfer.from.combiner() != transfer.to.combiner())
      return op.emitOpError("must keep partial placements as they are");
    for (auto [dim, window] : llvm::enumerate(transfer.windows))
      if (window != ::strew::Window{} &&
          llvm::any_of(transfer.to.cutsOf(static_cast<int>(dim)),
                       [](const Placement &cut) { return cut.isGrouped(); }))
        return op.emitOpError("cannot widen a dimension that has groups");
  }
  return verifyGroup(op, transfer);
}

LogicalResult ExchangeOp::verifySymbolUses(SymbolTableCollection &symbolTable) {
  return verifyCollective(*this, symbolTable);
}

LogicalResult StartOp::verifyRegions() {
  SmallVector<Value> made;
  if (getBody()->empty())
    return emitOpError("needs a collective");
  auto first = dyn_cast<CollectiveOpInterface>(getBody()->front());
  for (Operation &op : getBody()->without_terminator()) {
    auto collective = dyn_cast<CollectiveOpInterface>(op);
    if (!collective || collective.getKind() != first.getKind() ||
        collective.getAxes() != first.getAxes())
      return emitOpError("must hold only collectives, of one kind and group");
    if (!op.getResult(0).hasOneUse())
      return emitOpError("cannot hold a collective that needs another's result");
    made.push_back(op.getResult(0));
  }
  Operation &end = getBody()->back();
  if (made.empty() || !isa<StartedOp>(end) || !llvm::equal(end.getOperands(), made) ||
      !llvm::equal(end.getOperandTypes(), getResultTypes()))
    return emitOpError("must give the result of each of its collectives, in order");
  if (llvm::any_of(getPending(), [](Value pending) {
        return !pending.hasOneUse() || !isa<WaitOp>(*pending.user_begin());
      }))
    return emitOpError("needs one strew.wait, and its results can have no other use");
  return success();
}

StartOp WaitOp::getStart() { return getPending().front().getDefiningOp<StartOp>(); }

LogicalResult WaitOp::verify() {
  StartOp start = getPending().empty() ? nullptr : getStart();
  if (!start || start->getBlock() != (*this)->getBlock() ||
      !llvm::equal(getPending(), start.getPending()))
    return emitOpError("must take all results of one strew.start in its block, in order");
  return success();
}

LogicalResult LocalSliceOp::verifySymbolUses(SymbolTableCollection &) {
  if (failed(verifyShardings(*this, getShape())))
    return failure();
  Mesh mesh = getMesh(*this, getFrom().getMesh());
  std::optional<Transfer> direct = directTransfer(getFrom().resolve(mesh, getShape()),
                                                  getTo().resolve(mesh, getShape()), getShape());
  if (!direct || !direct->axes.empty())
    return emitOpError("needs elements that the rank does not hold");
  return verifyTransferred(*this, getInput(), *direct);
}

OpFoldResult LocalSliceOp::fold(FoldAdaptor) {
  if (getFrom() == getTo() && getInput().getType() == getType())
    return getInput();
  return {};
}

LogicalResult AxisIndexOp::verifySymbolUses(SymbolTableCollection &symbolTable) {
  auto mesh = symbolTable.lookupNearestSymbolFrom<MeshOp>(*this, getMeshAttr());
  if (!mesh)
    return emitOpError() << getMeshAttr() << " does not name a strew.mesh";
  if (!llvm::is_contained(mesh.getAxisNames(), getAxisAttr()))
    return emitOpError() << "mesh " << getMeshAttr() << " has no axis " << getAxisAttr();
  return success();
}
