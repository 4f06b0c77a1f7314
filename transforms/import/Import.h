// Reads what other compilers write: see docs/clients.md.

#ifndef STREW_TRANSFORMS_IMPORT_IMPORT_H
#define STREW_TRANSFORMS_IMPORT_IMPORT_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/DialectRegistry.h"
#include "mlir/IR/OwningOpRef.h"
#include "llvm/Support/SourceMgr.h"

namespace mlir {
class MlirOptMainConfig;
} // namespace mlir

namespace mlir::strew {

/// Stand-ins that parse the generic form of `sdy`, `stablehlo` and `tm_tensor`. They cannot share a
/// context with the real dialects.
void registerImportDialects(DialectRegistry &registry);

/// Parses the main file of `sources`, and leaves verifying it to the import pass. Null on an error,
/// which an op of an unknown dialect is.
OwningOpRef<ModuleOp> parseProgram(llvm::SourceMgr &sources, MLIRContext &context);

/// `--strew-import`: replaces the ops of the stand-in dialects, and verifies the module.
LogicalResult importModule(ModuleOp module);

/// Parses and imports.
OwningOpRef<ModuleOp> readProgram(llvm::SourceMgr &sources, MLIRContext &context);

/// Makes an `mlir-opt` import `text` before its own passes, if there may be anything to import.
void importFirst(MlirOptMainConfig &config, StringRef text);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_IMPORT_IMPORT_H
