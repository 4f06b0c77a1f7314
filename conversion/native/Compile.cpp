#include "conversion/native/Native.h"

#include "runtime/Abi.h"

#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/Transforms/Utils/Cloning.h"

namespace mlir::strew {

std::vector<std::string> hostCpuFeatures() {
  std::vector<std::string> names;
  for (const auto &feature : llvm::sys::getHostCPUFeatures())
    if (feature.second)
      names.push_back(feature.first().str());
  llvm::sort(names);
  return names;
}

namespace {

/// Kernels are plain loop nests, so a small part of -O3 gives the same code much sooner.
/// Combining instructions before vectorising would hide a masked reduction.
constexpr StringLiteral kKernelPasses =
    "sroa,early-cse,simplifycfg,"
    "loop-mssa(licm,loop-rotate,licm,simple-loop-unswitch),simplifycfg,"
    "loop(indvars,loop-deletion),inject-tli-mappings,loop-vectorize,"
    "instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm)";

/// LLVM's time is quadratic in the length of a block, as in a long chain of scalar ops.
void splitLongBlocks(llvm::Function &function) {
  constexpr size_t kLongestBlock = 512;
  SmallVector<llvm::Instruction *> starts;
  for (llvm::BasicBlock &block : function)
    for (auto [number, instruction] :
         llvm::enumerate(llvm::make_range(block.getFirstNonPHIOrDbgOrAlloca(), block.end())))
      if ((number + 1) % kLongestBlock == 0)
        starts.push_back(&instruction);
  // Last first, so that each instruction moves once.
  for (llvm::Instruction *start : llvm::reverse(starts))
    start->getParent()->splitBasicBlock(start);
}

class Compilation {
public:
  Compilation(ModuleOp source, Processor processor) : source(source), processor(processor) {}

  LogicalResult optimize() {
    module = translateModuleToLLVMIR(source, context, "strew");
    if (!module || failed(createMachine()))
      return failure();
    module->setTargetTriple(machine->getTargetTriple());
    module->setDataLayout(machine->createDataLayout());
    for (llvm::GlobalValue &global : module->global_values())
      if (!global.isDeclaration() && !global.hasLocalLinkage() &&
          global.getName() != ::strew::abi::kLibrarySymbol)
        global.setLinkage(llvm::GlobalValue::InternalLinkage);

    llvm::LoopAnalysisManager loops;
    llvm::FunctionAnalysisManager functions;
    llvm::CGSCCAnalysisManager components;
    llvm::ModuleAnalysisManager modules;
    llvm::PassBuilder builder(machine.get());
    builder.registerModuleAnalyses(modules);
    builder.registerCGSCCAnalyses(components);
    builder.registerFunctionAnalyses(functions);
    builder.registerLoopAnalyses(loops);
    builder.crossRegisterProxies(loops, functions, components, modules);
    llvm::FunctionPassManager passes;
    llvm::cantFail(builder.parsePassPipeline(passes, kKernelPasses));
    for (llvm::Function &function : *module) {
      function.setDoesNotThrow();
      if (function.hasOptNone())
        splitLongBlocks(function);
      else if (!function.isDeclaration())
        passes.run(function, functions);
    }
    return success();
  }

  std::string text() {
    std::string printed;
    llvm::raw_string_ostream(printed) << *module;
    return printed;
  }

  /// Entries only string calls together, so they are compiled apart from the kernels, as at -O0.
  /// At any other level LLVM's time grows much faster than their numbers of loops and buffers, even
  /// though they are marked `optnone`.
  FailureOr<Objects> objects() {
    for (llvm::GlobalValue &global : module->global_values()) {
      if (global.hasLocalLinkage()) {
        global.setLinkage(llvm::GlobalValue::ExternalLinkage);
        global.setVisibility(llvm::GlobalValue::HiddenVisibility);
      }
    }
    auto isKernel = [](const llvm::GlobalValue *global) {
      const auto *function = dyn_cast<llvm::Function>(global);
      return function && !function->isDeclaration() && !function->hasOptNone();
    };
    llvm::ValueToValueMapTy mapping;
    std::unique_ptr<llvm::Module> kernels = llvm::CloneModule(*module, mapping, isKernel);
    for (llvm::Function &function : *module)
      if (isKernel(&function))
        function.deleteBody();
    Objects emitted;
    if (failed(emit(*kernels, llvm::CodeGenOptLevel::Default, emitted)) ||
        failed(emit(*module, llvm::CodeGenOptLevel::None, emitted)))
      return failure();
    return emitted;
  }

private:
  LogicalResult emit(llvm::Module &part, llvm::CodeGenOptLevel level, Objects &emitted) {
    // The JIT may map the other object more than 2 GiB away, beyond the reach of a direct
    // reference.
    for (llvm::GlobalValue &global : part.global_values()) {
      if (global.isDeclaration()) {
        global.setVisibility(llvm::GlobalValue::DefaultVisibility);
        global.setDSOLocal(false);
      }
    }
    SmallString<0> bytes;
    llvm::raw_svector_ostream stream(bytes);
    llvm::legacy::PassManager passes;
    machine->setOptLevel(level);
    if (machine->addPassesToEmitFile(passes, stream, nullptr, llvm::CodeGenFileType::ObjectFile))
      return emitError(source.getLoc()) << "LLVM cannot write an object file for this machine";
    passes.run(part);
    emitted.emplace_back(bytes.str());
    return success();
  }

  /// Whether constants come near the 2 GiB that ordinary addresses reach.
  bool hasLargeData() {
    uint64_t bytes = 0;
    for (const llvm::GlobalVariable &global : module->globals())
      bytes += module->getDataLayout().getTypeAllocSize(global.getValueType());
    return bytes > (1U << 30);
  }

  LogicalResult createMachine() {
    static const bool isMissing =
        llvm::InitializeNativeTarget() || llvm::InitializeNativeTargetAsmPrinter();
    llvm::Triple triple(llvm::sys::getProcessTriple());
    std::string problem;
    const llvm::Target *target = llvm::TargetRegistry::lookupTarget(triple, problem);
    if (isMissing || !target)
      return emitError(source.getLoc()) << "LLVM cannot compile for this machine: " << problem;
    SmallVector<std::string> features;
    if (processor == Processor::This)
      for (const auto &feature : llvm::sys::getHostCPUFeatures())
        features.push_back(((feature.second ? "+" : "-") + feature.first()).str());
    machine.reset(target->createTargetMachine(
        triple, processor == Processor::This ? llvm::sys::getHostCPUName() : "generic",
        llvm::join(features, ","), llvm::TargetOptions(), llvm::Reloc::PIC_,
        hasLargeData() ? llvm::CodeModel::Medium : llvm::CodeModel::Small,
        llvm::CodeGenOptLevel::Default));
    return success();
  }

  ModuleOp source;
  Processor processor;
  llvm::LLVMContext context;
  std::unique_ptr<llvm::TargetMachine> machine;
  std::unique_ptr<llvm::Module> module;
};

} // namespace

FailureOr<std::string> toLlvmIr(ModuleOp module, Processor processor) {
  Compilation compilation(module, processor);
  if (failed(compilation.optimize()))
    return failure();
  return compilation.text();
}

FailureOr<Objects> toObjects(ModuleOp module, Processor processor) {
  Compilation compilation(module, processor);
  if (failed(compilation.optimize()))
    return failure();
  return compilation.objects();
}

} // namespace mlir::strew
