// Verifies the attributes that strew puts on other dialects' ops.

#include "dialect/Dialect.h"
#include "dialect/ExtensionOps.h"
#include "dialect/Late.h"
#include "dialect/Likely.h"
#include "dialect/Limits.h"
#include "dialect/Pipeline.h"
#include "dialect/Verifiers.h"
#include "dialect/Wording.h"

#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVectorExtras.h"

#include <cstdint>

using namespace mlir;
using namespace mlir::strew;

using ErrorEmitter = function_ref<InFlightDiagnostic()>;

LogicalResult mlir::strew::verifySharding(ShardingAttr sharding, Operation *user,
                                          ArrayRef<int64_t> shape, ErrorEmitter emitError) {
  auto mesh = SymbolTable::lookupNearestSymbolFrom<MeshOp>(user, sharding.getMesh());
  if (!mesh)
    return emitError() << sharding.getMesh() << " does not name a strew.mesh";
  // The mesh may come later in the module, and so not have been verified yet.
  if (failed(mesh.verifyInvariants()))
    return failure();
  return sharding.verifyFits(mesh.getMesh(), shape, emitError);
}

LogicalResult mlir::strew::verifyStrideOrder(ArrayRef<int64_t> order, int64_t rank,
                                             ErrorEmitter emitError) {
  SmallVector<int64_t> sorted(order);
  llvm::sort(sorted);
  if (!llvm::equal(llvm::seq(rank), sorted))
    return emitError() << "a stride order must give each of the tensor's " << rank
                       << " dimensions its own place, counting from 0";
  return success();
}

static LogicalResult verifyShardingOf(Type type, Attribute value, Operation *user,
                                      ErrorEmitter emitError) {
  auto sharding = dyn_cast<ShardingAttr>(value);
  if (!sharding)
    return emitError() << "'" << kShardingAttr << "' must be a #strew.sharding";
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor)
    return emitError() << "only a ranked tensor has a sharding, not " << type;
  auto isOrdered = [](PlacementAttr p) {
    return p.getCombiner() == Combiner::Max || p.getCombiner() == Combiner::Min;
  };
  for (PlacementAttr placement : sharding.getPlacements())
    if (isa<ComplexType>(tensor.getElementType()) &&
        (isOrdered(placement) || llvm::any_of(placement.getParts(), isOrdered)))
      return emitError() << "complex numbers have no max or min";
  return verifySharding(sharding, user, tensor.getShape(), emitError);
}

LogicalResult RedistributeOp::verifySymbolUses(SymbolTableCollection &) {
  return verifyShardingOf(getType(), getSharding(), *this, [&] { return emitOpError(); });
}

/// The whole tensor's type, also in a local program.
static Type globalType(Type type, DictionaryAttr attributes) {
  auto global = attributes ? attributes.getAs<TypeAttr>(kGlobalTypeAttr) : nullptr;
  return global ? global.getValue() : type;
}

static LogicalResult verifyBoundaryAttribute(FunctionOpInterface function, Type type,
                                             DictionaryAttr siblings, NamedAttribute attribute,
                                             ErrorEmitter emitError) {
  StringRef name = attribute.getName();
  auto tensor = dyn_cast<RankedTensorType>(type);
  auto numbers = dyn_cast<DenseI64ArrayAttr>(attribute.getValue());
  if (name == kShardingAttr)
    return verifyShardingOf(globalType(type, siblings), attribute.getValue(), function, emitError);
  if (name == kStrideOrderAttr) {
    if (!tensor || !numbers)
      return emitError() << "'" << name << "' must be an array<i64> on a ranked tensor";
    return verifyStrideOrder(numbers, tensor.getRank(), emitError);
  }
  if (name == kGlobalTypeAttr) {
    auto global = dyn_cast_if_present<RankedTensorType>(globalType({}, siblings));
    if (!tensor || !global || global.getRank() != tensor.getRank())
      return emitError() << "'" << name << "' must be a tensor type of the value's rank";
    return success();
  }
  if (name == kLateAttr || name == kPlainAttr || name == kBatchAttr) {
    if (!tensor || !isa<UnitAttr>(attribute.getValue()))
      return emitError() << "'" << name << "' takes no value, and belongs on a ranked tensor";
    return success();
  }
  if (name == kTypicalAttr) {
    auto global = dyn_cast<RankedTensorType>(globalType(type, siblings));
    if (!numbers ||
        (global ? failed(verifyCompatibleShape(global.getShape(), numbers)) ||
                      llvm::any_of(numbers.asArrayRef(), [](int64_t n) { return n < 0; })
                : !type.isIntOrIndex() || numbers.size() != 1))
      return emitError() << "'" << name << "' must be an array<i64> with a shape that the tensor "
                         << "may have, or with an integer's value";
    return success();
  }
  if (name == kSizeOfAttr) {
    if (!type.isIndex() || !numbers || numbers.size() != 2)
      return emitError() << "'" << name << "' must be an array<i64> of two numbers on an index";
    return success();
  }
  return emitError() << "unknown attribute '" << name << "'";
}

LogicalResult StrewDialect::verifyRegionArgAttribute(Operation *op, unsigned, unsigned index,
                                                     NamedAttribute attribute) {
  auto function = dyn_cast<FunctionOpInterface>(op);
  if (!function)
    return op->emitError() << attribute.getName() << " belongs on a function's argument";
  bool hasArgument = !function.isExternal() && index < function.front().getNumArguments();
  Location loc = hasArgument ? function.getArgument(index).getLoc() : op->getLoc();
  auto error = [&] {
    StringRef name = hasArgument ? getArgumentName(function.getArgument(index)) : "";
    return emitError(loc) << "argument "
                          << (name.empty() ? std::to_string(index) : "'" + name.str() + "'")
                          << ": ";
  };
  return verifyBoundaryAttribute(function, function.getArgumentTypes()[index],
                                 function.getArgAttrDict(index), attribute, error);
}

/// The argument that an alias or a gradient names.
static FailureOr<unsigned> verifyTwin(FunctionOpInterface function, unsigned index,
                                      NamedAttribute attribute, ErrorEmitter emitError) {
  auto number = dyn_cast<IntegerAttr>(attribute.getValue());
  if (!number || number.getValue().uge(function.getNumArguments()))
    return emitError() << "'" << attribute.getName().getValue()
                       << "' must be the number of one of the " << function.getNumArguments()
                       << " arguments";
  auto argument = static_cast<unsigned>(number.getValue().getZExtValue());
  Type type = function.getResultTypes()[index];
  if (!isa<RankedTensorType>(type) || type != function.getArgumentTypes()[argument])
    return emitError() << (attribute.getName() == kAliasAttr ? "it aliases"
                                                             : "it is the gradient of")
                       << " argument " << argument << ", so both must have one tensor type";
  return argument;
}

static LogicalResult verifyAlias(FunctionOpInterface function, unsigned index, unsigned argument,
                                 ErrorEmitter emitError) {
  // The last aliased result checks them all, which keeps thousands of them linear.
  auto aliasOf = [&](unsigned result) {
    return function.getResultAttrOfType<IntegerAttr>(result, kAliasAttr);
  };
  if (llvm::none_of(llvm::seq(index + 1, function.getNumResults()), aliasOf)) {
    DenseMap<uint64_t, unsigned> takers;
    for (unsigned result : llvm::filter_to_vector(llvm::seq(index + 1), aliasOf))
      if (auto [taker, isNew] =
              takers.try_emplace(aliasOf(result).getValue().getLimitedValue(), result);
          !isNew)
        return mlir::emitError(function.getLoc())
               << "result " << result << ": result " << taker->second
               << " already aliases argument " << taker->first;
  }

  auto order = function.getResultAttrOfType<DenseI64ArrayAttr>(index, kStrideOrderAttr);
  auto given = function.getArgAttrOfType<DenseI64ArrayAttr>(argument, kStrideOrderAttr);
  if (order && (given ? order != given : !llvm::is_sorted(llvm::reverse(order.asArrayRef()))))
    return emitError() << "it aliases argument " << argument << ", whose stride order differs";
  return success();
}

LogicalResult StrewDialect::verifyRegionResultAttribute(Operation *op, unsigned, unsigned index,
                                                        NamedAttribute attribute) {
  auto function = dyn_cast<FunctionOpInterface>(op);
  if (!function)
    return op->emitError() << attribute.getName() << " belongs on a function's result";
  auto error = [&] { return emitError(op->getLoc()) << "result " << index << ": "; };
  if (attribute.getName() == kAliasAttr || attribute.getName() == kGradientOfAttr) {
    FailureOr<unsigned> argument = verifyTwin(function, index, attribute, error);
    return succeeded(argument) && attribute.getName() == kAliasAttr
               ? verifyAlias(function, index, *argument, error)
               : LogicalResult(argument);
  }
  return verifyBoundaryAttribute(function, function.getResultTypes()[index],
                                 function.getResultAttrDict(index), attribute, error);
}

LogicalResult StrewDialect::verifyOperationAttribute(Operation *op, NamedAttribute attribute) {
  StringRef name = attribute.getName();
  if (name == kOperandShardingsAttr || name == kResultShardingsAttr) {
    auto list = dyn_cast<ArrayAttr>(attribute.getValue());
    if (!list || !llvm::all_of(list, llvm::IsaPred<ShardingAttr>))
      return op->emitOpError() << "'" << name << "' must be a list of shardings";
    return success();
  }
  if (name == kShardingAttr) {
    if (op->getNumResults() != 1)
      return op->emitOpError() << "needs exactly one result to have a '" << name << "'";
    return verifyShardingOf(op->getResult(0).getType(), attribute.getValue(), op,
                            [&] { return op->emitOpError(); });
  }
  if (name == kLikelyAttr) {
    if (!isa<ViewOp>(op) && op->getName().getStringRef() != "scf.if")
      return op->emitOpError() << "'" << name << "' belongs on a strew.view or an scf.if";
    return success();
  }
  if (name == kRuleAttr)
    return verifyRuleAttribute(op, attribute.getValue());
  if (name == kFrameworkOpAttr) {
    if (!isa<StringAttr>(attribute.getValue()))
      return op->emitOpError() << "'" << name << "' must be a string";
    return success();
  }
  if (name == kPipelineAttr)
    return verifyPipelineAttribute(op, attribute.getValue());
  if (name == kRecomputedAttr)
    return success();
  if (name == kMemoryLimitAttr || name == kReservedBytesAttr) {
    auto bytes = dyn_cast<IntegerAttr>(attribute.getValue());
    if (!isa<FunctionOpInterface>(op) || !bytes || !bytes.getType().isSignlessInteger(64))
      return op->emitOpError() << "'" << name << "' must be an i64, on a function";
    return success();
  }
  if (name == kPartitionedAttr) {
    auto mesh = dyn_cast<FlatSymbolRefAttr>(attribute.getValue());
    if (!isa<FunctionOpInterface>(op) || !mesh ||
        !SymbolTable::lookupNearestSymbolFrom<MeshOp>(op, mesh))
      return op->emitOpError() << "'" << name << "' must name a strew.mesh, on a function";
    return success();
  }
  return op->emitOpError() << "has the unknown attribute '" << name << "'";
}
