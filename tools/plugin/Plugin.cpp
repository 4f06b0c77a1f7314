// What `mlir-opt --load-dialect-plugin` and `--load-pass-plugin` look for.

#include "conversion/Backend.h"
#include "transforms/Passes.h"

#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "mlir/Tools/Plugins/PassPlugin.h"
#include "llvm/Config/llvm-config.h"

extern "C" mlir::DialectPluginLibraryInfo mlirGetDialectPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "strew", LLVM_VERSION_STRING,
          [](mlir::DialectRegistry *registry) {
            mlir::strew::registerSourceDialects(*registry);
            mlir::strew::registerConversionDialects(*registry);
          }};
}

extern "C" mlir::PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "strew", LLVM_VERSION_STRING, [] {
            mlir::strew::registerTransformPasses();
            mlir::strew::registerConversionPasses();
          }};
}
