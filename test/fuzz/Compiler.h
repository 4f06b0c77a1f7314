// What the fuzzers of the compiler's parsers share.

#ifndef STREW_TEST_FUZZ_COMPILER_H
#define STREW_TEST_FUZZ_COMPILER_H

#include "transforms/Passes.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/MLIRContext.h"
#include "mlir/IR/OwningOpRef.h"

namespace mlir::strew::fuzz {

/// Aborts unless the claim holds.
void require(bool holds, const char *claim);

/// One input's use of the compiler, which keeps its diagnostics to itself.
class Trial {
public:
  Trial();
  Trial(const Trial &) = delete;
  Trial &operator=(const Trial &) = delete;
  ~Trial();

  MLIRContext *context() const { return shared; }
  /// Passes on whether a step succeeded. One that did not must have said why.
  bool accepts(bool hasSucceeded) const;
  OwningOpRef<ModuleOp> parse(StringRef text) const;
  bool shard(ModuleOp module, const SpmdOptions &options = {}) const;

private:
  MLIRContext *shared;
  DiagnosticEngine::HandlerID handler;
  bool hasError = false;
};

} // namespace mlir::strew::fuzz

#endif // STREW_TEST_FUZZ_COMPILER_H
