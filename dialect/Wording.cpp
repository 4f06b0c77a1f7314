#include "dialect/Wording.h"

#include "dialect/Dialect.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"

#include <optional>
#include <string>

namespace mlir::strew {

/// The scopes of a name such as `jit(f)/transpose(jvp(mlp))/tanh`, which ends in the op's own. A
/// compiled function is no scope.
static std::string joinScopes(StringRef outer, StringRef inner) {
  SmallVector<StringRef> scopes;
  outer.split(scopes, '/');
  inner.split(scopes, '/');
  llvm::erase_if(scopes, [](StringRef scope) {
    return scope.empty() || scope.contains("jit(") || scope.contains("()");
  });
  return llvm::join(scopes, "/");
}

SourceWords getSourceWords(Location loc) {
  if (auto fused = dyn_cast<FusedLoc>(loc); fused && !fused.getLocations().empty())
    return getSourceWords(fused.getLocations().front());
  if (auto inlined = dyn_cast<CallSiteLoc>(loc)) {
    SourceWords words = getSourceWords(inlined.getCallee());
    SourceWords caller = getSourceWords(inlined.getCaller());
    words.module = joinScopes(caller.module, words.module);
    words.place = words.place ? words.place : caller.place;
    return words.op.empty() && !caller.op.empty() ? caller : words;
  }
  SourceWords words{.place = loc->findInstanceOf<FileLineColLoc>()};
  auto named = dyn_cast<NameLoc>(loc);
  if (!named)
    return words;
  StringRef name = named.getName();
  // JAX may wrap the name in the op's kind and a colon.
  if (name.ends_with(":") && isa<NameLoc>(named.getChildLoc()))
    return getSourceWords(named.getChildLoc());
  // Older versions of it add the op's parameters.
  name = name.take_until([](char c) { return c == '['; }).rtrim(':');
  size_t start = name.rfind('/') + 1;
  words.op = name.substr(start);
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

std::string nameOp(Operation *op) {
  std::string given = nameOp(op->getLoc());
  return given.empty() ? "'" + op->getName().getStringRef().str() + "'" : given;
}

std::string describeOp(Operation *op) {
  std::string place = llvm::sys::path::filename(describePlace(op->getLoc())).str();
  return nameOp(op) + (place.empty() ? "" : " at " + place);
}

StringRef getArgumentName(BlockArgument argument) {
  auto named = dyn_cast<NameLoc>(argument.getLoc());
  return named ? named.getName().getValue() : "";
}

} // namespace mlir::strew
