#include "tools/mains/Flags.h"

#include "support/LargeStack.h"
#include "tools/mains/Tools.h"

#include "mlir/IR/AsmState.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/Support/MemoryBuffer.h"

#include <string>
#include <utility>
#include <vector>

namespace mlir::strew {

constexpr StringLiteral kByteOrderMark = "\xEF\xBB\xBF";

void printVersion(llvm::raw_ostream &stream) {
  stream << "strew 0.2.0, on LLVM " << LLVM_VERSION_STRING << "\n";
}

int runTool(int (*tool)(int, char **), int argc, char **argv) {
  int status = 1;
  if (!::strew::runOnLargeStack([&] { status = tool(argc, argv); }))
    llvm::errs() << "error: there is no room for a stack\n";
  return status;
}

/// Without the line end that a CRLF script leaves, or a byte-order mark and spaces around a value.
static std::string tidied(StringRef word) {
  word = word.rtrim("\r\n");
  auto [name, value] = word.split('=');
  if (!word.starts_with("--") || value.empty())
    return word.str();
  value.consume_front(kByteOrderMark);
  return (name + "=" + value.trim()).str();
}

void ProgramFlags::parse(int argc, char **argv, const llvm::cl::OptionCategory &own,
                         StringRef overview) {
  registerAsmPrinterCLOptions();
  registerPassManagerCLOptions();
  registerDefaultTimingManagerCLOptions();
  llvm::cl::HideUnrelatedOptions({&category, &own});
  llvm::cl::SetVersionPrinter(printVersion);
  std::vector<std::string> words;
  for (const char *word : ArrayRef(argv, argc))
    words.push_back(tidied(word));
  auto pointers = llvm::map_to_vector(words, [](const std::string &word) { return word.c_str(); });
  llvm::cl::ParseCommandLineOptions(argc, pointers.data(), overview);
  applyDefaultTimingManagerCLOptions(timing);
  wholeTime = timing.getRootScope();
}

DriverOptions ProgramFlags::driverOptions() {
  auto all = [](const List &list) { return std::vector(list.begin(), list.end()); };
  return {.target = target,
          .allowsTf32 = tf32,
          .keepsTemporariesApart = temporariesApart,
          .annotations = {all(entries), mesh, all(arguments), all(results)},
          .spmd = {.hardware = hardware,
                   .widenReductions = widenReductions,
                   .foldViewMatmul = !noFoldViewMatmul,
                   .solves = solves,
                   .memoryLimit = memoryLimit,
                   .noImplicitCollectives = noImplicitCollectives,
                   .explainsChoices = explainsChoices,
                   .schedules = !noSchedule,
                   .recompute = recompute,
                   .pipeline = pipeline,
                   .microbatches = microbatches,
                   .order = order,
                   .interleave = interleave},
          .instrument = [this](PassManager &manager) {
            // It fails only on flags that threads rule out, and the driver uses none.
            (void)applyPassManagerCLOptions(manager);
            manager.enableTiming(wholeTime);
          }};
}

LogicalResult ProgramFlags::load(Driver &driver) const {
  auto text = llvm::MemoryBuffer::getFileOrSTDIN(file);
  if (!text)
    return driver.error() << "cannot read " << file.getValue() << ": " << text.getError().message();
  return driver.load(std::move(*text));
}

} // namespace mlir::strew
