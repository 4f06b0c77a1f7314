#include "test/gpu/simulator/Twin.h"

#include "test/gpu/simulator/Machine.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Analysis/ValueTracking.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Verifier.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/TargetSelect.h"

#include <cmath>

using namespace llvm;

namespace strew::sim {
namespace {

constexpr unsigned kSharedSpace = 3;
constexpr uint64_t kMostSharedBytes = 48 << 10;

[[noreturn]] void reject(const Twine &reason) {
  throw Rejection{cudaErrorInvalidKernelImage, reason.str()};
}

template <typename T>
T orReject(Expected<T> value) {
  if (!value)
    reject(toString(value.takeError()));
  return std::move(*value);
}

/// Moves a kernel's body into a coroutine of the form `TwinKernel::start`.
class KernelRewriter {
public:
  KernelRewriter(Function &kernel, TwinKernel &twin)
      : kernel(kernel), twin(twin), builder(kernel.getContext()), pointer(builder.getPtrTy()) {}

  void rewrite() {
    readLaunchBounds();
    SmallVector<Instruction *> body(make_pointer_range(instructions(kernel)));
    buildFrame();
    for (Instruction *instruction : body)
      rewrite(*instruction);
    coroutine->takeName(&kernel);
    kernel.eraseFromParent();
  }

private:
  void readLaunchBounds() {
    Attribute bounds = kernel.getFnAttribute("nvvm.maxntid");
    if (!bounds.isValid())
      return;
    twin.maxThreads = 1;
    for (StringRef size : split(bounds.getValueAsString(), ','))
      twin.maxThreads *= std::stoull(size.str());
  }

  BasicBlock *newBlock() { return BasicBlock::Create(builder.getContext(), "", coroutine); }

  void buildFrame() {
    Module &module = *kernel.getParent();
    coroutine = Function::Create(FunctionType::get(pointer, {pointer, pointer}, false),
                                 Function::ExternalLinkage, "", module);
    coroutine->setPresplitCoroutine();
    BasicBlock *entry = newBlock(), *body = &kernel.getEntryBlock();
    exit = newBlock();
    cleanup = newBlock();
    leave = newBlock();
    coroutine->splice(coroutine->end(), &kernel);

    builder.SetInsertPoint(entry);
    Value *null = ConstantPointerNull::get(pointer);
    Value *id =
        builder.CreateIntrinsic(Intrinsic::coro_id, {builder.getInt32(16), null, null, null});
    Value *size = builder.CreateIntrinsic(Intrinsic::coro_size, {builder.getInt64Ty()}, {});
    Value *memory = builder.CreateCall(
        module.getOrInsertFunction("aligned_alloc", pointer, size->getType(), size->getType()),
        {builder.getInt64(64),
         builder.CreateAnd(builder.CreateAdd(size, builder.getInt64(63)), -64)});
    Value *handle = builder.CreateIntrinsic(Intrinsic::coro_begin, {id, memory});
    for (Argument &argument : kernel.args()) {
      twin.parameterSizes.push_back(module.getDataLayout().getTypeStoreSize(argument.getType()));
      Value *slot = builder.CreateConstGEP1_64(pointer, coroutine->getArg(0), argument.getArgNo());
      argument.replaceAllUsesWith(builder.CreateAlignedLoad(
          argument.getType(), builder.CreateLoad(pointer, slot), Align(1)));
    }
    suspend(body);

    builder.SetInsertPoint(exit);
    suspend(cleanup, /*isFinal=*/true);
    builder.SetInsertPoint(cleanup);
    builder.CreateCall(module.getOrInsertFunction("free", builder.getVoidTy(), pointer),
                       builder.CreateIntrinsic(Intrinsic::coro_free, {id, handle}));
    builder.CreateBr(leave);
    builder.SetInsertPoint(leave);
    builder.CreateIntrinsic(Intrinsic::coro_end, {handle, builder.getFalse(), noToken()});
    builder.CreateRet(handle);
  }

  Value *noToken() { return ConstantTokenNone::get(builder.getContext()); }

  void suspend(BasicBlock *resume, bool isFinal = false) {
    Value *how =
        builder.CreateIntrinsic(Intrinsic::coro_suspend, {noToken(), builder.getInt1(isFinal)});
    SwitchInst *branch = builder.CreateSwitch(how, leave);
    branch->addCase(builder.getInt8(0), resume);
    branch->addCase(builder.getInt8(1), cleanup);
  }

  Value *field(size_t offset) {
    return builder.CreateConstGEP1_64(builder.getInt8Ty(), coroutine->getArg(1), offset);
  }

  /// Suspends just before `instruction`.
  void waitAt(Instruction &instruction, Thread::State state) {
    builder.CreateStore(builder.getInt32(state), field(offsetof(Thread, state)));
    BasicBlock *before = instruction.getParent(), *after = before->splitBasicBlock(&instruction);
    before->getTerminator()->eraseFromParent();
    builder.SetInsertPoint(before);
    suspend(after);
    builder.SetInsertPoint(&instruction);
  }

  void rewrite(Instruction &instruction) {
    builder.SetInsertPoint(&instruction);
    if (isa<ReturnInst>(instruction)) {
      builder.CreateBr(exit);
      instruction.eraseFromParent();
    } else if (isa<LoadInst, StoreInst>(instruction)) {
      redirect(instruction);
    } else if (auto *call = dyn_cast<CallInst>(&instruction)) {
      rewriteCall(*call);
    } else if (instruction.mayReadOrWriteMemory()) {
      reject(Twine("the instruction ") + instruction.getOpcodeName() + " is not simulated");
    }
  }

  void redirect(Instruction &access) {
    bool writes = isa<StoreInst>(access);
    Use &address = access.getOperandUse(writes ? 1 : 0);
    if (isa<AllocaInst>(getUnderlyingObject(address)))
      return;
    uint64_t bytes = kernel.getDataLayout().getTypeStoreSize(getLoadStoreType(&access));
    auto *type = FunctionType::get(pointer, {pointer, builder.getInt32Ty(), pointer}, false);
    address = builder.CreateCall(type, builder.CreateLoad(pointer, field(offsetof(Thread, access))),
                                 {coroutine->getArg(1), builder.getInt32(twin.sites.size()),
                                  builder.CreateAddrSpaceCast(address, pointer)});
    twin.sites.push_back({static_cast<uint32_t>(bytes),
                          static_cast<uint32_t>(getLoadStoreAlignment(&access).value()), writes});
  }

  Value *readRegister(StringRef name) {
    auto [vector, axis] = name.split('.');
    size_t offset = StringSwitch<size_t>(vector)
                        .Case("tid", offsetof(Thread, thread))
                        .Case("ntid", offsetof(Thread, blockSize))
                        .Case("ctaid", offsetof(Thread, block))
                        .Case("nctaid", offsetof(Thread, gridSize))
                        .Default(sizeof(Thread));
    if (offset == sizeof(Thread) || axis.size() != 1)
      reject("the register " + name + " is not simulated");
    return builder.CreateLoad(builder.getInt32Ty(), field(offset + 4 * (axis[0] - 'x')));
  }

  Value *shuffle(CallInst &call, Thread::State state) {
    const size_t offsets[] = {offsetof(Thread, mask), offsetof(Thread, value),
                              offsetof(Thread, lane), offsetof(Thread, clamp)};
    for (auto [operand, offset] : zip_equal(call.args(), offsets))
      builder.CreateStore(operand, field(offset));
    waitAt(call, state);
    auto *pair = dyn_cast<StructType>(call.getType());
    Value *value =
        builder.CreateLoad(call.getArgOperand(1)->getType(), field(offsetof(Thread, value)));
    if (!pair)
      return value;
    value = builder.CreateInsertValue(PoisonValue::get(pair), value, 0);
    return builder.CreateInsertValue(value, builder.getTrue(), 1);
  }

  void rewriteCall(CallInst &call) {
    Function *callee = call.getCalledFunction();
    if (!callee || !callee->isDeclaration())
      reject("calls within a kernel are not simulated");
    StringRef name = callee->getName();
    if (name == "llvm.trap") {
      waitAt(call, Thread::Trapped);
    } else if (!name.consume_front("llvm.nvvm.")) {
      return;
    } else if (name.consume_front("read.ptx.sreg.")) {
      call.replaceAllUsesWith(readRegister(name));
    } else if (name == "barrier.cta.sync.aligned.all") {
      waitAt(call, Thread::AtBarrier);
    } else if (name.starts_with("shfl.sync.bfly.")) {
      call.replaceAllUsesWith(shuffle(call, Thread::AtShuffleXor));
    } else if (name.starts_with("shfl.sync.idx.")) {
      call.replaceAllUsesWith(shuffle(call, Thread::AtShuffleIndex));
    } else {
      reject(callee->getName() + " is not simulated");
    }
    call.eraseFromParent();
  }

  Function &kernel;
  TwinKernel &twin;
  IRBuilder<> builder;
  PointerType *pointer;
  Function *coroutine = nullptr;
  BasicBlock *exit = nullptr;
  BasicBlock *cleanup = nullptr;
  BasicBlock *leave = nullptr;
};

template <typename T>
T reciprocalRoot(T x) {
  return 1 / std::sqrt(x);
}
template <typename T>
T integerPower(T x, int exponent) {
  return std::pow(x, exponent);
}
template <typename T>
int isNan(T x) {
  return std::isnan(x);
}
template <typename T>
int isInfinite(T x) {
  return std::isinf(x);
}
template <typename T>
int isFinite(T x) {
  return std::isfinite(x);
}

/// libdevice's functions are the C library's with a prefix, but for a few.
void bindLibdevice(Module &module, orc::LLJIT &jit) {
  auto address = [](auto *function) { return orc::ExecutorAddr::fromPtr(function); };
  const std::map<StringRef, orc::ExecutorAddr> own = {
      {"rsqrtf", address(reciprocalRoot<float>)}, {"rsqrt", address(reciprocalRoot<double>)},
      {"powif", address(integerPower<float>)},    {"powi", address(integerPower<double>)},
      {"isnanf", address(isNan<float>)},          {"isnand", address(isNan<double>)},
      {"isinff", address(isInfinite<float>)},     {"isinfd", address(isInfinite<double>)},
      {"finitef", address(isFinite<float>)},      {"isfinited", address(isFinite<double>)}};
  orc::SymbolMap symbols;
  for (Function &function : module) {
    StringRef name = function.getName();
    if (!function.isDeclaration() || !name.consume_front("__nv_"))
      continue;
    name.consume_front("fast_");
    if (auto found = own.find(name); found != own.end())
      symbols[jit.mangleAndIntern(function.getName())] = {found->second, JITSymbolFlags::Exported};
    else
      function.setName(name.str());
  }
  if (!symbols.empty())
    cantFail(jit.getMainJITDylib().define(orc::absoluteSymbols(std::move(symbols))));
}

void runPasses(Module &module, StringRef pipeline) {
  LoopAnalysisManager loops;
  FunctionAnalysisManager functions;
  CGSCCAnalysisManager components;
  ModuleAnalysisManager modules;
  PassBuilder passes;
  passes.registerModuleAnalyses(modules);
  passes.registerCGSCCAnalyses(components);
  passes.registerFunctionAnalyses(functions);
  passes.registerLoopAnalyses(loops);
  passes.crossRegisterProxies(loops, functions, components, modules);
  ModulePassManager manager;
  cantFail(passes.parsePassPipeline(manager, pipeline));
  manager.run(module, modules);
}

} // namespace

Twin compileTwin(std::string_view llvmIr) {
  InitializeNativeTarget();
  InitializeNativeTargetAsmPrinter();
  auto context = std::make_unique<LLVMContext>();
  SMDiagnostic diagnostic;
  std::unique_ptr<Module> module =
      parseIR(*MemoryBuffer::getMemBufferCopy(llvmIr), diagnostic, *context);
  if (!module)
    reject(diagnostic.getMessage());

  auto host = orReject(orc::JITTargetMachineBuilder::detectHost());
  host.setCodeGenOptLevel(CodeGenOptLevel::Less);
  std::shared_ptr<orc::LLJIT> jit =
      orReject(orc::LLJITBuilder().setJITTargetMachineBuilder(host).create());
  module->setDataLayout(jit->getDataLayout());
  module->setTargetTriple(jit->getTargetTriple());

  // As on the way to PTX, loads move and merge, so a false promise about a pointer shows.
  runPasses(*module, "function(early-cse<memssa>,loop-mssa(licm),gvn)");

  Twin twin{.code = jit};
  for (Function &function : make_early_inc_range(*module))
    if (function.getCallingConv() == CallingConv::PTX_Kernel)
      KernelRewriter(function, twin.kernels[function.getName().str()]).rewrite();
  bindLibdevice(*module, *jit);

  // Blocks run one at a time, so one copy of shared memory serves all.
  std::map<std::string, uint64_t> sharedSizes;
  for (GlobalVariable &global : module->globals()) {
    uint64_t bytes = module->getDataLayout().getTypeAllocSize(global.getValueType());
    if (global.getAddressSpace() != kSharedSpace || bytes > kMostSharedBytes)
      reject(global.getName() + " is not shared memory of at most 48 KiB");
    global.setLinkage(GlobalValue::ExternalLinkage);
    global.setInitializer(Constant::getNullValue(global.getValueType()));
    sharedSizes[global.getName().str()] = bytes;
  }

  std::string complaints;
  raw_string_ostream stream(complaints);
  if (verifyModule(*module, &stream))
    reject(complaints);
  // This level has only what splits coroutines.
  runPasses(*module, "default<O0>");
  cantFail(jit->addIRModule({std::move(module), std::move(context)}));
  for (auto &[name, kernel] : twin.kernels)
    kernel.start = orReject(jit->lookup(name)).toPtr<decltype(kernel.start)>();
  for (const auto &[name, bytes] : sharedSizes)
    twin.sharedMemory.emplace_back(orReject(jit->lookup(name)).toPtr<char *>(), bytes);
  return twin;
}

} // namespace strew::sim
