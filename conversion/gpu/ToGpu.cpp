#include "conversion/fuse/Scatter.h"
#include "conversion/gpu/Ops.h"
#include "conversion/gpu/Passes.h"
#include "conversion/gpu/kernels/HelperKernels.h"
#include "conversion/gpu/kernels/Kernels.h"
#include "conversion/host/Passes.h"
#include "conversion/host/Sizes.h"
#include "conversion/ir/Signature.h"
#include "conversion/library/Library.h"
#include "conversion/library/Scalars.h"
#include "runtime/descriptor/Routines.h"
#include "support/DeadOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/CSE.h"

namespace mlir::strew::cuda {
namespace {

bool followsFromElements(Value value, DenseSet<Value> &seen) {
  Operation *op = value.getDefiningOp();
  if (!op || !seen.insert(value).second)
    return false;
  return isa<host::LoadOp>(op) || llvm::any_of(op->getOperands(), [&](Value operand) {
           return followsFromElements(operand, seen);
         });
}

/// Moves each kernel's prologue (DeviceScalars.cpp) before it, into its function.
void liftPrologues(ModuleOp module) {
  module.walk([](host::KernelOp kernel) {
    for (Operation &op : llvm::make_early_inc_range(*kernel.getBody())) {
      auto view = dyn_cast<host::ViewOp>(op);
      if (!isa<host::StageOp, host::LocalOp>(op) && !(view && isLocal(host::View::of(view))))
        op.moveBefore(kernel);
    }
  });
}

/// All threads see the same status, so none is missed at a barrier.
void lowerCheck(host::CheckOp check) {
  ImplicitLocOpBuilder builder(check.getLoc(), check);
  Value passes = builder.create<arith::CmpIOp>(arith::CmpIPredicate::eq, check.getStatus(),
                                               builder.create<arith::ConstantIntOp>(0, 32));
  Block *rest = builder.create<scf::IfOp>(passes, /*withElseRegion=*/false).thenBlock();
  Block *block = check->getBlock();
  rest->getOperations().splice(rest->begin(), block->getOperations(),
                               std::next(check->getIterator()), block->back().getIterator());
  check.erase();
}

void lowerPrologue(gpu::GPUFuncOp function, const StageCode &code) {
  auto loads = llvm::to_vector(function.getOps<host::LoadOp>());
  for (host::LoadOp load : llvm::reverse(loads)) {
    load.replaceAllUsesWith(code.gather(load));
    load.erase();
  }
  llvm::for_each(llvm::to_vector(function.getOps<host::CheckOp>()), lowerCheck);
}

/// Lets LLVM load through the read-only cache, and keep what it loaded across barriers. It must not
/// do that for what other threads write.
void markInputs(func::FuncOp outlined, ArrayRef<host::StageOp> stages, gpu::GPUFuncOp function) {
  DenseSet<Value> written;
  for (host::StageOp stage : stages)
    written.insert_range(llvm::map_range(stage.getOutputs(), host::rootOf));
  for (BlockArgument argument : outlined.getArguments())
    if (host::isPointer(argument.getType()) && !written.contains(argument) &&
        !outlined.getArgAttr(argument.getArgNumber(), kOverlapsAttr))
      for (StringRef name :
           {LLVM::LLVMDialect::getNoAliasAttrName(), LLVM::LLVMDialect::getReadonlyAttrName()})
        function.setArgAttr(argument.getArgNumber(), name, UnitAttr::get(function.getContext()));
}

/// Turns outlined kernels into `gpu.func`s, and their launches into `gpu.launch_func`s.
class KernelConverter {
public:
  KernelConverter(ModuleOp module, gpu::GPUModuleOp kernels)
      : module(module), kernels(kernels), divisibility(module) {}

  void run() {
    DenseMap<StringAttr, SmallVector<host::LaunchOp>> launches;
    module.walk([&](host::LaunchOp op) { launches[op.getCalleeAttr().getAttr()].push_back(op); });
    for (auto outlined : llvm::make_early_inc_range(module.getOps<func::FuncOp>()))
      convert(outlined, launches[outlined.getSymNameAttr()]);
    if (!assertions.empty())
      module->setAttr(kAssertionsAttr,
                      ArrayAttr::get(module.getContext(), assertions.getArrayRef()));
  }

private:
  void convert(func::FuncOp outlined, ArrayRef<host::LaunchOp> launches) {
    guardDivisions(outlined);
    auto kernel = *outlined.getOps<host::KernelOp>().begin();
    auto stages = llvm::to_vector(kernel.getOps<host::StageOp>());
    bool isPointwise = stages.size() == 1 && stages.front().getReductions() == 0;
    bool isScatter = !getAddresses(stages.front()).empty();
    StringRef kind = isPointwise          ? "map"
                     : isScatter          ? "scatter"
                     : stages.size() == 1 ? "reduce"
                                          : "rows";
    gpu::GPUFuncOp function =
        createKernel(kernels, outlined.getLoc(), (kind + "_" + Twine(count++)).str(),
                     outlined.getArgumentTypes());
    markInputs(outlined, stages, function);

    // The block itself moves, since what is known of its arguments goes by their identity.
    Operation *terminator = function.front().getTerminator();
    outlined.front().getTerminator()->erase();
    terminator->moveBefore(&outlined.front(), outlined.front().end());
    function.getBody().takeBody(outlined.getBody());
    outlined.erase();

    KernelBuilder builder(function);
    KernelState state{builder, divisibility};
    Value grid = isPointwise ? buildPointwiseKernel(state, stages.front())
                 : isScatter ? buildScatterKernel(state, stages.front())
                             : buildRowKernel(state, kernel);
    // Such a kernel loops over its blocks, so any grid will do.
    if (DenseSet<Value> seen; followsFromElements(grid, seen))
      grid = builder.index(kBlocksThatFillTheGpu);
    lowerPrologue(function, StageCode(state, stages.front()));
    kernel.erase();
    bool asserts = lowerAssertions(function);
    for (host::LaunchOp launch : launches) {
      if (!isZeroInteger(grid))
        replace(launch, function, grid, asserts);
      launch.erase();
    }
    if (isZeroInteger(grid))
      return function.erase();
    IRRewriter rewriter(function);
    DominanceInfo dominance;
    eliminateCommonSubExpressions(rewriter, dominance, function);
    removeDeadOps(function);
  }

  /// A kernel with assertions takes the failure flag as its last argument. The first failure stays.
  bool lowerAssertions(gpu::GPUFuncOp function) {
    Value flag;
    function.walk([&](cf::AssertOp op) {
      ImplicitLocOpBuilder builder(op.getLoc(), op);
      if (!flag) {
        (void)function.insertArgument(function.getNumArguments(),
                                      host::pointerType(op.getContext()), {}, op.getLoc());
        flag = function.getArguments().back();
      }
      Attribute message = builder.getStringAttr(assertionText(op));
      assertions.insert(message);
      auto branch = builder.create<scf::IfOp>(op.getArg(), /*withElseRegion=*/true);
      builder.setInsertionPointToStart(branch.elseBlock());
      int64_t number = llvm::find(assertions, message) - assertions.begin() + 1;
      Value isFirst = builder.create<arith::CmpIOp>(
          arith::CmpIPredicate::eq, builder.create<LLVM::LoadOp>(builder.getI32Type(), flag),
          builder.create<arith::ConstantIntOp>(0, 32));
      builder.setInsertionPointToStart(
          builder.create<scf::IfOp>(isFirst, /*withElseRegion=*/false).thenBlock());
      builder.create<LLVM::StoreOp>(builder.create<arith::ConstantIntOp>(number, 32), flag);
      op.erase();
    });
    return bool(flag);
  }

  static void replace(host::LaunchOp launch, gpu::GPUFuncOp function, Value grid, bool asserts) {
    ImplicitLocOpBuilder builder(launch.getLoc(), launch);
    Values arguments = launch.getArguments();
    if (asserts)
      arguments.push_back(builder.create<FailureFlagOp>(host::pointerType(builder.getContext())));
    IRMapping mapping;
    mapping.map(function.getArguments(), arguments);
    Value one = builder.create<arith::ConstantIndexOp>(1);
    Value threads = builder.create<arith::ConstantIndexOp>(function.getKnownBlockSize()->front());
    Value blocks = cloneTowards(grid, builder, mapping, llvm::IsaPred<OpResult>);
    builder.create<gpu::LaunchFuncOp>(function, gpu::KernelDim3{blocks, one, one},
                                      gpu::KernelDim3{threads, one, one}, Value(), arguments,
                                      builder.getType<gpu::AsyncTokenType>());
  }

  ModuleOp module;
  gpu::GPUModuleOp kernels;
  Divisibility divisibility;
  SetVector<Attribute> assertions;
  int count = 0;
};

void enqueueRoutine(host::RoutineOp op, bool allowsTf32) {
  if (allowsTf32) {
    NamedAttrList options(op.getOptions());
    options.set("tf32", UnitAttr::get(op.getContext()));
    op.setOptionsAttr(options.getDictionary(op.getContext()));
  }
  if (op.getRoutine() == ::strew::abi::routines::kScaledProduct)
    wrapIn<CublasOp>(op);
  else
    wrapIn<CudnnOp>(op);
}

/// Chains a block's asynchronous ops.
void threadTokens(Block &block) {
  Value token;
  auto wait = [&](Operation *before, ValueRange tokens) {
    OpBuilder builder(before);
    token =
        builder
            .create<gpu::WaitOp>(before->getLoc(), builder.getType<gpu::AsyncTokenType>(), tokens)
            .getAsyncToken();
  };
  for (Operation &op : llvm::make_early_inc_range(block)) {
    // What follows a pause is a launch of its own.
    if (isa<host::PauseOp>(op))
      token = nullptr;
    if (!isa<gpu::LaunchFuncOp, CublasOp, CudnnOp, NcclOp, AwaitOp>(op))
      continue;
    if (!token)
      wait(&op, {});
    if (auto await = dyn_cast<AwaitOp>(op)) {
      wait(await, {token, await.getCollective()});
      await.erase();
    } else if (auto launch = dyn_cast<gpu::LaunchFuncOp>(op)) {
      launch.getAsyncDependenciesMutable().append(token);
      token = launch.getAsyncToken();
    } else {
      op.setOperands(token);
      if (isa<CublasOp, CudnnOp>(op))
        token = op.getResult(0);
    }
  }
}

} // namespace

void mapKernels(ModuleOp module) {
  liftPrologues(module);

  OpBuilder builder(module.getContext());
  module->setAttr(gpu::GPUDialect::getContainerModuleAttrName(), builder.getUnitAttr());
  auto kernels = builder.create<gpu::GPUModuleOp>(module.getLoc(), "kernels");
  SymbolTable(module).insert(kernels);
  KernelConverter(module, kernels).run();
  for (auto entry : module.getOps<host::EntryOp>())
    entry.walk([&](host::CollectiveOp op) {
      Type element = op.getTarget().getType().getElementType();
      addHelperKernels(kernels, {getTransfer(op), toElementType(element)}, element);
    });
  for (auto entry : module.getOps<host::EntryOp>())
    entry.walk([&](host::FusedProductOp op) {
      addHelperKernels(kernels, describeProduct(op), op.getTarget().getType().getElementType());
    });
  if (kernels.getBody()->empty())
    kernels.erase();
}

void enqueueWork(ModuleOp module, bool allowsTf32) {
  for (auto entry : module.getOps<host::EntryOp>()) {
    entry.walk([&](Operation *op) {
      if (auto routine = dyn_cast<host::RoutineOp>(op))
        return enqueueRoutine(routine, allowsTf32);
      if (!host::isLibraryCall(op))
        return;
      if (allowsTf32)
        op->setAttr(kTf32Attr, UnitAttr::get(op->getContext()));
      wrapIn<CublasOp>(op);
    });
    entry.walk([](Block *block) { threadTokens(*block); });
    IRRewriter rewriter(entry);
    DominanceInfo dominance;
    eliminateCommonSubExpressions(rewriter, dominance, entry);
  }
}

} // namespace mlir::strew::cuda
