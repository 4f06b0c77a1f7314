#include "conversion/Backend.h"
#include "tools/mains/Tools.h"
#include "transforms/Passes.h"

#include "mlir/Tools/mlir-lsp-server/MlirLspServerMain.h"
#include "llvm/Support/CommandLine.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  mlir::strew::registerSourceDialects(registry);
  mlir::strew::registerConversionDialects(registry);
  llvm::cl::SetVersionPrinter(mlir::strew::printVersion);
  return mlir::failed(mlir::MlirLspServerMain(argc, argv, registry)) ? 1 : 0;
}
