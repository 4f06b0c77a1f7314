// Linked into a build of the compiler, this makes its libraries for the simulated device.

#include "conversion/gpu/Passes.h"
#include "test/gpu/simulator/Simulator.h"

#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/Bitcode/BitcodeWriter.h"
#include "llvm/IR/Module.h"

namespace mlir::strew::cuda {
namespace {

FailureOr<std::string> makeTwin(Operation *kernels) {
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> module = translateModuleToLLVMIR(kernels, context);
  if (!module)
    return failure();
  std::string bitcode;
  llvm::raw_string_ostream stream(bitcode);
  llvm::WriteBitcodeToFile(*module, stream);
  return ::strew::sim::twinImage(bitcode);
}

[[maybe_unused]] const bool isInstalled = (setImageMaker(makeTwin), true);

} // namespace
} // namespace mlir::strew::cuda
