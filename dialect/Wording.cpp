#include "dialect/Wording.h"

#include "dialect/Dialect.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"

#include <string>

namespace mlir::strew {

/// `mlp` of `transpose(jvp(mlp))`.
static StringRef withoutTransforms(StringRef scope) {
  return scope.substr(scope.rfind('(') + 1).rtrim(')');
}

/// The scopes that the author named: JAX adds its compiled functions and its control flow.
static std::string joinScopes(StringRef outer, StringRef inner) {
  SmallVector<StringRef> scopes;
  outer.split(scopes, '/');
  inner.split(scopes, '/');
  SmallVector<StringRef> named;
  for (auto [index, scope] : llvm::enumerate(scopes)) {
    bool isLoop = scope == "while" || (index > 0 && scopes[index - 1] == "while");
    if (!isLoop && !scope.contains("jit(") && !withoutTransforms(scope).empty())
      named.push_back(withoutTransforms(scope));
  }
  return llvm::join(named, "/");
}

static bool isInFramework(FileLineColLoc frame) {
  StringRef package = frame.getFilename().getValue().rsplit("-packages/").second.split('/').first;
  return llvm::is_contained<StringRef>({"equinox", "flax", "haiku", "jax", "optax", "torch"},
                                       package);
}

/// Of two frames, the inner one, unless only the outer one is the author's.
static FileLineColLoc chooseFrame(FileLineColLoc inner, FileLineColLoc outer) {
  return !inner || (outer && isInFramework(inner) && !isInFramework(outer)) ? outer : inner;
}

static FileLineColLoc findFrame(Location loc) {
  if (auto named = dyn_cast<NameLoc>(loc))
    return findFrame(named.getChildLoc());
  if (auto call = dyn_cast<CallSiteLoc>(loc))
    return chooseFrame(findFrame(call.getCallee()), findFrame(call.getCaller()));
  return loc->findInstanceOf<FileLineColLoc>();
}

SourceWords getSourceWords(Location loc) {
  if (auto fused = dyn_cast<FusedLoc>(loc); fused && !fused.getLocations().empty()) {
    const Location *placed = llvm::find_if(fused.getLocations(), findFrame);
    return getSourceWords(placed == fused.getLocations().end() ? fused.getLocations().front()
                                                               : *placed);
  }
  if (auto inlined = dyn_cast<CallSiteLoc>(loc)) {
    SourceWords words = getSourceWords(inlined.getCallee());
    SourceWords caller = getSourceWords(inlined.getCaller());
    // The ops of JAX's own functions have no place, and the author knows them by the call.
    if (!words.place && !caller.op.empty())
      return caller;
    words.module = joinScopes(caller.module, words.module);
    words.place = chooseFrame(words.place, caller.place);
    return words;
  }
  SourceWords words{.place = findFrame(loc)};
  auto named = dyn_cast<NameLoc>(loc);
  if (!named)
    return words;
  StringRef name = named.getName();
  // JAX may wrap the name in the op's kind and a colon. Older versions add the op's parameters.
  if (name.ends_with(":") && isa<NameLoc>(named.getChildLoc()))
    return getSourceWords(named.getChildLoc());
  if (name.starts_with("jit(") && name.ends_with("]"))
    name = name.split('[').first;
  size_t start = name.rfind('/') + 1;
  StringRef own = name.substr(start);
  words.op = own.contains("jit(") ? withoutTransforms(own).ltrim('_') : own;
  words.module = joinScopes("", name.take_front(start));
  return words;
}

std::string describePlace(Location loc) {
  FileLineColLoc place = getSourceWords(loc).place;
  if (!place)
    return "";
  StringRef file = place.getFilename();
  std::string line = llvm::formatv("{0}:{1}", file, place.getLine());
  return place.getColumn() == 0 || file.ends_with(".py")
             ? line
             : line + ":" + std::to_string(place.getColumn());
}

std::string nameOp(Location loc) {
  SourceWords words = getSourceWords(loc);
  if (words.op.empty())
    return "";
  return "'" + words.op + "'" + (words.module.empty() ? "" : " in " + words.module);
}

static std::string quoteName(Operation *op) {
  return "'" + op->getName().getStringRef().str() + "'";
}

static StringRef nameReduction(linalg::GenericOp op, ArrayRef<Operation *> steps) {
  Operation *last = op.getBody()->back().getOperand(0).getDefiningOp();
  if (!last || op->getNumResults() != 1)
    return "the reduction";
  StringRef combiner = last->getName().stripDialect();
  auto multiplies = [](Operation *step) {
    return step->getName().stripDialect().starts_with("mul");
  };
  if (combiner.starts_with("add"))
    return op.getNumDpsInputs() > 1 && llvm::any_of(steps, multiplies) ? "the product" : "the sum";
  return StringSwitch<StringRef>(combiner)
      .StartsWith("max", "the maximum")
      .StartsWith("min", "the minimum")
      .Default("the reduction");
}

/// Passes turn many ops into generic ones, so it is named by what its body does.
static std::string nameGeneric(linalg::GenericOp op) {
  auto steps = llvm::to_vector(llvm::make_pointer_range(op.getBody()->without_terminator()));
  llvm::erase_if(steps, [](Operation *step) { return step->hasTrait<OpTrait::ConstantLike>(); });
  if (op.getNumReductionLoops() > 0 && op->getNumResults() > 0)
    return nameReduction(op, steps).str();
  if (llvm::any_of(steps, llvm::IsaPred<tensor::ExtractOp>))
    return "the lookup";
  if (steps.empty() &&
      !llvm::all_of(op.getIndexingMapsArray(), [](AffineMap map) { return map.isPermutation(); }))
    return "the broadcast";
  if (steps.empty())
    return llvm::all_equal(op.getIndexingMapsArray()) ? "the copy" : "the transpose";
  if (steps.size() > 1)
    return "the elementwise op";
  return StringSwitch<std::string>(steps.front()->getName().stripDialect())
      .StartsWith("add", "the addition")
      .StartsWith("sub", "the subtraction")
      .StartsWith("mul", "the multiplication")
      .StartsWith("div", "the division")
      .StartsWith("cmp", "the comparison")
      .Cases("extf", "truncf", "extsi", "extui", "trunci", "the conversion")
      .Cases("sitofp", "uitofp", "fptosi", "fptoui", "the conversion")
      .Default(quoteName(steps.front()));
}

std::string nameOp(Operation *op) {
  if (std::string given = nameOp(op->getLoc()); !given.empty())
    return given;
  if (auto generic = dyn_cast<linalg::GenericOp>(op))
    return nameGeneric(generic);
  if (isa<EinsumOp>(op))
    return "the product";
  return isa<ViewOp>(op) ? "the reshape" : quoteName(op);
}

std::string describeOp(Operation *op) {
  std::string place = llvm::sys::path::filename(describePlace(op->getLoc())).str();
  return nameOp(op) + (place.empty() ? "" : " at " + place);
}

StringRef getArgumentName(BlockArgument argument) {
  auto named = dyn_cast<NameLoc>(argument.getLoc());
  StringRef name = named ? named.getName().getValue() : "";
  // A printer numbers the values that nobody named.
  StringRef number = name;
  number.consume_front("arg");
  return llvm::all_of(number, llvm::isDigit) ? "" : name;
}

} // namespace mlir::strew
