#include "driver/Driver.h"
#include "tools/mains/Tools.h"

#include "mlir/Tools/mlir-lsp-server/MlirLspServerMain.h"
#include "llvm/Support/CommandLine.h"

static int serve(int argc, char **argv) {
  mlir::DialectRegistry registry;
  mlir::strew::registerDialects(registry);
  llvm::cl::SetVersionPrinter(mlir::strew::printVersion);
  return mlir::failed(mlir::MlirLspServerMain(argc, argv, registry)) ? 1 : 0;
}

int main(int argc, char **argv) { return mlir::strew::runTool(serve, argc, argv); }
