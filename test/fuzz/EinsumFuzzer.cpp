// An input is an equation. Its operands get the types that suit it, if any do.

#include "test/fuzz/Compiler.h"

#include "llvm/ADT/StringExtras.h"

#include <cstddef>
#include <string>

using namespace mlir;
using namespace mlir::strew;

static std::string typeOf(StringRef term) {
  std::string type = "tensor<";
  for (char letter : term)
    if (letter != ' ')
      type += letter == 'Z' ? "?x" : letter == 'z' ? "0x" : std::to_string(1 + (letter & 3)) + "x";
  return type + "f32>";
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  StringRef equation(data, size);
  auto [inputs, output] = equation.split("->");
  SmallVector<std::string> arguments, names, types;
  for (StringRef term : llvm::split(inputs, ',')) {
    bool isSharded = names.empty() && !term.trim(' ').empty();
    names.push_back("%a" + std::to_string(names.size()));
    types.push_back(typeOf(term));
    arguments.push_back(names.back() + ": " + types.back() +
                        (isSharded ? " {strew.sharding = #strew.sharding<@m, [shard(-1)]>}" : ""));
  }
  std::string text;
  llvm::raw_string_ostream stream(text);
  stream << "strew.mesh @m [x = 2]\nfunc.func @main(" << llvm::join(arguments, ", ") << ") -> "
         << typeOf(output) << " {\n%y = strew.einsum \"";
  llvm::printEscapedString(equation, stream);
  stream << "\" " << llvm::join(names, ", ") << " : (" << llvm::join(types, ", ") << ") -> "
         << typeOf(output) << "\nreturn %y : " << typeOf(output) << "\n}";

  fuzz::Trial trial;
  if (OwningOpRef<ModuleOp> module = trial.parse(text))
    trial.shard(*module);
  return 0;
}
