#include "test/fuzz/Compiler.h"

#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/Support/ErrorHandling.h"

#include <memory>

namespace mlir::strew::fuzz {

/// A context is slow to make, and never frees its attributes.
static MLIRContext *recentContext() {
  constexpr int kTrialsPerContext = 2000;
  static std::unique_ptr<MLIRContext> context;
  static int trials = 0;
  if (trials++ % kTrialsPerContext == 0) {
    DialectRegistry registry;
    registerSourceDialects(registry);
    context = std::make_unique<MLIRContext>(registry, MLIRContext::Threading::DISABLED);
    context->loadAllAvailableDialects();
    context->printOpOnDiagnostic(false);
  }
  return context.get();
}

void require(bool holds, const char *claim) {
  if (!holds)
    llvm::report_fatal_error(Twine("it is not true that ") + claim);
}

Trial::Trial()
    : shared(recentContext()),
      handler(shared->getDiagEngine().registerHandler([this](Diagnostic &diagnostic) {
        hasError |= diagnostic.getSeverity() == DiagnosticSeverity::Error;
      })) {}

Trial::~Trial() { shared->getDiagEngine().eraseHandler(handler); }

bool Trial::accepts(bool hasSucceeded) const {
  require(hasSucceeded || hasError, "a refusal has a message");
  return hasSucceeded;
}

OwningOpRef<ModuleOp> Trial::parse(StringRef text) const {
  OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(text, shared);
  accepts(static_cast<bool>(module));
  return module;
}

bool Trial::shard(ModuleOp module, const SpmdOptions &options) const {
  PassManager manager(shared);
  buildSpmdPipeline(manager, options);
  return accepts(succeeded(manager.run(module)));
}

} // namespace mlir::strew::fuzz
