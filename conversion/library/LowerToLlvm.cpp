#include "conversion/library/Library.h"
#include "conversion/library/Scalars.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ComplexToLLVM/ComplexToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Iterators.h"
#include "mlir/Rewrite/PatternApplicator.h"
#include "mlir/Transforms/DialectConversion.h"

namespace mlir::strew {

/// Last first, so that splitting a long block moves each op once.
static void expandChecks(func::FuncOp function) {
  SmallVector<host::CheckOp> checks;
  function.walk([&](host::CheckOp check) { checks.push_back(check); });

  ImplicitLocOpBuilder builder(function.getLoc(), function.getContext());
  Type status = builder.getI32Type();
  // LLVM's time is quadratic in the branches to one block.
  constexpr size_t kChecksPerExit = 32;
  Block *failure = nullptr;
  for (auto [number, check] : llvm::enumerate(llvm::reverse(checks))) {
    if (number % kChecksPerExit == 0) {
      failure = builder.createBlock(&function.getBody(), function.end(), status, function.getLoc());
      builder.create<func::ReturnOp>(failure->getArgument(0));
    }
    Block *rest = check->getBlock()->splitBlock(check->getNextNode());
    builder.setInsertionPoint(check);
    Value succeeded = builder.create<LLVM::ICmpOp>(LLVM::ICmpPredicate::eq, check.getStatus(),
                                                   builder.create<LLVM::ConstantOp>(status, 0));
    builder.create<LLVM::CondBrOp>(succeeded, rest, failure, check.getStatus());
    check.erase();
  }
}

/// Outer ops first, and otherwise last first, so that here too splitting moves each op once.
static LogicalResult flattenControlFlow(ModuleOp module) {
  RewritePatternSet owned(module.getContext());
  populateSCFToControlFlowConversionPatterns(owned);
  FrozenRewritePatternSet patterns(std::move(owned));
  PatternApplicator applicator(patterns);
  applicator.applyDefaultCostModel();
  SmallVector<Operation *> ops;
  module.walk<WalkOrder::PreOrder, ReverseIterator>([&](Operation *op) {
    if (op->getNumRegions() > 0 && isa<scf::SCFDialect>(op->getDialect()))
      ops.push_back(op);
  });
  PatternRewriter rewriter(module.getContext());
  for (Operation *op : ops)
    if (failed(applicator.matchAndRewrite(op, rewriter)))
      return op->emitOpError("cannot be lowered to branches");
  llvm::for_each(module.getOps<func::FuncOp>(), expandChecks);
  return success();
}

LogicalResult convertWithScalars(Operation *root, const ConversionTarget &target,
                                 const LLVMTypeConverter &types, RewritePatternSet patterns) {
  arith::populateArithToLLVMConversionPatterns(types, patterns);
  cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
  ub::populateUBToLLVMConversionPatterns(types, patterns);
  populateComplexToLLVMConversionPatterns(types, patterns);
  populateMathToLLVMConversionPatterns(types, patterns);
  if (failed(applyFullConversion(root, target, std::move(patterns))))
    return failure();
  SmallVector<UnrealizedConversionCastOp> casts;
  root->walk([&](UnrealizedConversionCastOp cast) { casts.push_back(cast); });
  reconcileUnrealizedCasts(casts);
  return success();
}

LogicalResult lowerToLlvmDialect(ModuleOp module) {
  if (failed(expandScalars(module)) || failed(flattenControlFlow(module)))
    return failure();
  MLIRContext *context = module.getContext();
  LLVMTypeConverter types(context);
  RewritePatternSet patterns(context);
  SymbolTableCollection symbols;
  populateFuncToLLVMConversionPatterns(types, patterns, &symbols);
  LLVMConversionTarget target(*context);
  target.addLegalOp<ModuleOp>();
  return convertWithScalars(module, target, types, std::move(patterns));
}

} // namespace mlir::strew
