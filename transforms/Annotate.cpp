#include "transforms/Annotate.h"

#include "dialect/Dialect.h"
#include "dialect/ExtensionOps.h"
#include "dialect/Limits.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/Verifier.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"

#include <cstdint>
#include <optional>
#include <string>

namespace mlir::strew {

using ErrorEmitter = function_ref<InFlightDiagnostic()>;

/// Without spaces, a byte-order mark, and brackets around the whole.
static StringRef unwrap(StringRef text) {
  text.consume_front("\xEF\xBB\xBF");
  text = text.trim();
  for (StringRef pair : {"[]", "()", "{}"})
    if (text.size() >= 2 && text.front() == pair.front() && text.back() == pair.back())
      return text.drop_front().drop_back().trim().rtrim(',');
  return text.rtrim(',');
}

static bool consumeEmptyParentheses(StringRef &text) {
  StringRef rest = text;
  if (!rest.consume_front("(") || !rest.ltrim().starts_with(")"))
    return false;
  text = rest.ltrim().drop_front();
  return true;
}

/// Rewrites DTensor's spellings, such as `Shard(dim=0)`, `S(0)`, `R` and `Partial()`, as the IR's.
static std::string respell(StringRef text) {
  std::string spelt;
  while (!text.empty()) {
    StringRef word = text.take_while([](char c) { return llvm::isAlpha(c) || c == '_'; });
    if (word.empty()) {
      if (text.front() != '\'' && text.front() != '"')
        spelt += llvm::isSpace(text.front()) ? ' ' : text.front();
      text = text.drop_front();
      continue;
    }
    text = text.drop_front(word.size()).ltrim();
    std::string lower = word.lower();
    if ((lower == "dim" || lower == "reduce_op") && text.consume_front("="))
      continue;
    StringRef name = StringSwitch<StringRef>(lower)
                         .Case("s", "shard")
                         .Case("r", "replicate")
                         .Case("p", "partial")
                         .Default(lower);
    spelt += name;
    if (name == "replicate")
      consumeEmptyParentheses(text);
    if (name == "partial" && (consumeEmptyParentheses(text) || !text.starts_with("(")))
      spelt += "(sum)";
    spelt += " ";
  }
  return spelt;
}

static ShardingAttr parsePlacements(StringRef text, MeshOp mesh, ErrorEmitter emitError) {
  MLIRContext *context = mesh.getContext();
  std::string source;
  llvm::raw_string_ostream(source)
      << "#strew.sharding<" << FlatSymbolRefAttr::get(mesh.getSymNameAttr()) << ", ["
      << respell(unwrap(text)) << "]>";
  std::string why;
  Attribute parsed;
  {
    ScopedDiagnosticHandler quiet(
        context, [&](Diagnostic &diagnostic) { why = why.empty() ? diagnostic.str() : why; });
    parsed = parseAttribute(source, context);
  }
  if (!parsed)
    emitError() << why;
  return dyn_cast_if_present<ShardingAttr>(parsed);
}

/// `dp=2,tp=4`, `dp=2 tp=4` or `{"dp": 2, "tp": 4}`.
static std::optional<Mesh> parseMesh(StringRef text, ErrorEmitter emitError) {
  Mesh mesh;
  text = unwrap(text);
  do {
    StringRef axis = text.split(',').first;
    auto [name, rest] = axis.split(axis.contains('=') ? '=' : ':');
    StringRef size = rest.ltrim().take_until(llvm::isSpace);
    mesh.names.push_back(name.trim().trim("'\"").str());
    if (size.getAsInteger(10, mesh.sizes.emplace_back())) {
      emitError() << "expected an axis as NAME=SIZE, not '" << axis.trim() << "'";
      return std::nullopt;
    }
    text = text.drop_front(size.end() - text.begin()).ltrim();
    text.consume_front(",");
  } while (!text.trim().empty());
  return mesh;
}

static Location flagLocation(MLIRContext *context, StringRef flag, StringRef value) {
  return NameLoc::get(StringAttr::get(context, "--" + flag + "=" + value));
}

static LogicalResult applyMesh(ModuleOp module, StringRef text) {
  Location loc = flagLocation(module.getContext(), "mesh", text);
  std::optional<Mesh> axes = parseMesh(text, [&] { return emitError(loc); });
  if (!axes)
    return failure();
  auto meshes = llvm::to_vector(module.getOps<MeshOp>());
  if (meshes.size() > 1)
    return emitError(loc, "the module has several meshes, so it is not clear which to replace");
  OpBuilder builder(module.getContext());
  auto mesh =
      builder.create<MeshOp>(loc, meshes.empty() ? "mesh" : meshes.front().getSymName(), *axes);
  if (!meshes.empty())
    meshes.front().erase();
  SymbolTable(module).insert(mesh, module.getBody()->begin());
  return mesh.verify();
}

static std::optional<unsigned> findArgument(func::FuncOp function, StringRef name) {
  name.consume_front("%");
  for (BlockArgument argument : function.getArguments())
    if (auto named = dyn_cast<NameLoc>(argument.getLoc()); named && named.getName() == name)
      return argument.getArgNumber();
  return std::nullopt;
}

static LogicalResult applySharding(func::FuncOp function, StringRef text, bool isArgument) {
  StringRef kind = isArgument ? "argument" : "result";
  Location loc = flagLocation(function.getContext(), isArgument ? "arg" : "result", text);
  auto error = [&] { return emitError(loc); };
  auto meshes = function->getParentOfType<ModuleOp>().getOps<MeshOp>();
  if (meshes.empty())
    return error() << "the program has no mesh; give one, such as --mesh=dp=2,tp=4";
  auto [target, placements] = unwrap(text).split('=');
  target = target.trim();
  ArrayRef<Type> types = isArgument ? function.getArgumentTypes() : function.getResultTypes();
  unsigned index = 0;
  if (target.getAsInteger(10, index)) {
    std::optional<unsigned> named = isArgument ? findArgument(function, target) : std::nullopt;
    if (!named)
      return error() << "expected the number" << (isArgument ? " or name of an " : " of a ") << kind
                     << " of @" << function.getName() << ", then '=' and its placements";
    index = *named;
  }
  if (index >= types.size())
    return error() << "there is no " << kind << " " << index << ": @" << function.getName()
                   << " has " << types.size();
  auto type = dyn_cast<RankedTensorType>(types[index]);
  if (!type)
    return error() << "only a ranked tensor has a sharding, not " << types[index];
  ShardingAttr sharding = parsePlacements(placements, *meshes.begin(), error);
  if (!sharding || failed(verifySharding(sharding, function, type.getShape(), error)))
    return failure();
  if (isArgument)
    function.setArgAttr(index, kShardingAttr, sharding);
  else
    function.setResultAttr(index, kShardingAttr, sharding);
  return success();
}

static FailureOr<SmallVector<func::FuncOp>> findEntries(ModuleOp module,
                                                        ArrayRef<std::string> names) {
  SmallVector<func::FuncOp> defined;
  for (func::FuncOp function : module.getOps<func::FuncOp>())
    if (!function.isExternal())
      defined.push_back(function);
  auto list = [](ArrayRef<func::FuncOp> functions) {
    return llvm::join(llvm::map_range(functions, [](func::FuncOp f) { return f.getName(); }), ", ");
  };
  auto named = [&](StringRef name) {
    return llvm::find_if(defined, [&](func::FuncOp f) { return f.getName() == name; });
  };
  if (defined.empty())
    return emitError(module.getLoc(), "the program has no function");
  SmallVector<func::FuncOp> entries;
  for (StringRef name : names) {
    const auto *found = named(name.trim().ltrim('@'));
    if (found == defined.end())
      return emitError(flagLocation(module.getContext(), "entry", name))
             << "there is no such function; the program has " << list(defined);
    entries.push_back(*found);
  }
  if (!entries.empty())
    return entries;
  if (const auto *found = named("main"); found != defined.end())
    return SmallVector<func::FuncOp>{*found};
  entries = llvm::filter_to_vector(defined, [](func::FuncOp f) { return f.isPublic(); });
  if (entries.size() != 1)
    return emitError(module.getLoc())
           << "no function is named main or is the only public one; choose with --entry among "
           << list(defined);
  return entries;
}

/// Other symbols go too, such as the unused seed that torch-mlir declares.
static void keepOnly(ModuleOp module, ArrayRef<func::FuncOp> entries) {
  SymbolTable symbols(module);
  llvm::SetVector<Operation *> reached(entries.begin(), entries.end());
  auto others = llvm::make_filter_range(module.getOps(), [&](Operation &op) {
    return !isa<MeshOp>(op) && isa<SymbolOpInterface>(op) && !llvm::is_contained(entries, &op);
  });
  for (size_t i = 0; i < reached.size() && !others.empty(); ++i)
    reached[i]->walk([&](Operation *op) {
      op->getAttrDictionary().walk([&](SymbolRefAttr name) {
        if (Operation *used = symbols.lookup(name.getRootReference()))
          reached.insert(used);
      });
    });
  for (Operation &op : llvm::make_early_inc_range(others)) {
    if (reached.contains(&op))
      SymbolTable::setSymbolVisibility(&op, SymbolTable::Visibility::Private);
    else
      op.erase();
  }
  for (func::FuncOp entry : entries)
    entry.setPublic();
}

/// A pass option's list is cut at the commas between placements too; this mends those cuts.
static SmallVector<std::string> rejoin(ArrayRef<std::string> pieces) {
  SmallVector<std::string> whole;
  for (StringRef piece : pieces) {
    if (whole.empty() || piece.take_until([](char c) { return c == '('; }).contains('=') ||
        piece.starts_with("("))
      whole.emplace_back(piece);
    else
      whole.back() += ", " + piece.str();
  }
  return whole;
}

LogicalResult annotate(ModuleOp module, const Annotations &annotations) {
  module.getContext()->loadDialect<StrewDialect>();
  FailureOr<SmallVector<func::FuncOp>> found = findEntries(module, annotations.entries);
  if (failed(found))
    return failure();
  ArrayRef<func::FuncOp> entries = found.value();
  keepOnly(module, entries);
  if (annotations.mesh.empty() && annotations.arguments.empty() && annotations.results.empty())
    return success();
  if (entries.front()->hasAttr(kPartitionedAttr))
    return emitError(entries.front()->getLoc(), "a local program cannot be annotated again");
  if (!annotations.mesh.empty() && failed(applyMesh(module, annotations.mesh)))
    return failure();
  for (const std::string &text : rejoin(annotations.arguments))
    if (failed(applySharding(entries.front(), text, /*isArgument=*/true)))
      return failure();
  for (const std::string &text : rejoin(annotations.results))
    if (failed(applySharding(entries.front(), text, /*isArgument=*/false)))
      return failure();
  return verify(module);
}

void eraseShardings(ModuleOp module) {
  bool hasRegions = module.walk([](PerRankOp) { return WalkResult::interrupt(); }).wasInterrupted();
  module.walk([&](Operation *op) {
    for (StringRef name : {kShardingAttr, kOperandShardingsAttr, kResultShardingsAttr})
      op->removeDiscardableAttr(name);
    if (auto function = dyn_cast<func::FuncOp>(op)) {
      // It was meant for a rank's pieces.
      for (StringRef name : {kMemoryLimitAttr, kReservedBytesAttr})
        function->removeDiscardableAttr(name);
      for (unsigned index : llvm::seq(function.getNumArguments()))
        function.removeArgAttr(index, kShardingAttr);
      for (unsigned index : llvm::seq(function.getNumResults()))
        function.removeResultAttr(index, StringAttr::get(op->getContext(), kShardingAttr));
    }
    if (isa<RedistributeOp>(op))
      op->replaceAllUsesWith(op->getOperands());
    if (isa<RedistributeOp>(op) || (isa<MeshOp>(op) && !hasRegions))
      op->erase();
  });
}

} // namespace mlir::strew
