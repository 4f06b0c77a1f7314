// MLIR's inliner is not used: it crashes on unregistered ops with regions, and leaves recursion and
// annotated signatures unreported.

#include "transforms/normalize/Normalize.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SetVector.h"

#include <cstdint>

namespace mlir::strew {
namespace {

class Inliner {
public:
  explicit Inliner(ModuleOp module) : symbols(module) {}

  /// Inlines the calls in `function`, after those in its callees.
  LogicalResult flatten(func::FuncOp function) {
    if (sizes.contains(function))
      return success();
    SmallVector<func::CallOp> calls;
    int64_t size = 0;
    function.walk([&](Operation *op) {
      ++size;
      if (auto call = dyn_cast<func::CallOp>(op))
        calls.push_back(call);
    });
    active.insert(function);
    for (func::CallOp call : calls) {
      auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
      if (!callee || callee.isExternal())
        continue;
      if (failed(verifyInlinable(call, callee)) || failed(flatten(callee)))
        return failure();
      size += sizes[callee];
      if (size > kMostOps)
        return call.emitError() << "inlining makes a function of more than " << kMostOps << " ops";
      inlineCall(call, callee);
      callees.insert(callee);
    }
    active.pop_back();
    sizes[function] = size;
    return success();
  }

  void erasePrivateCallees(ModuleOp module) {
    if (callees.empty())
      return;
    // Upstream's search for uses crashes on an unregistered op with a region.
    DenseSet<StringAttr> used;
    module.walk([&](Operation *op) {
      op->getAttrDictionary().walk(
          [&](SymbolRefAttr name) { used.insert(name.getRootReference()); });
    });
    for (func::FuncOp callee : callees)
      if (callee.isPrivate() && !used.contains(callee.getNameAttr()))
        callee.erase();
  }

private:
  static constexpr int64_t kMostOps = 4'000'000;
  static constexpr size_t kMostDepth = 256;

  LogicalResult verifyInlinable(func::CallOp call, func::FuncOp callee) const {
    if (active.contains(callee))
      return call.emitError() << "cannot inline the recursive call of @" << callee.getName();
    if (active.size() > kMostDepth)
      return call.emitError() << "calls nest more than " << kMostDepth << " deep";
    if (!callee.getBody().hasOneBlock())
      return callee.emitOpError("has several blocks; write its control flow with scf");
    if (callee->hasAttr(kPartitionedAttr))
      return call.emitError("cannot call a local program from one on whole tensors");
    return success();
  }

  static void inlineCall(func::CallOp call, func::FuncOp callee) {
    OpBuilder builder(call);
    auto placed = [&](Value value, ShardingAttr sharding) -> Value {
      return sharding ? builder.create<RedistributeOp>(call.getLoc(), value, sharding) : value;
    };
    IRMapping mapping;
    for (auto [index, operand] : llvm::enumerate(call.getOperands()))
      mapping.map(callee.getArgument(index),
                  placed(operand, callee.getArgAttrOfType<ShardingAttr>(index, kShardingAttr)));
    for (Operation &op : callee.front().without_terminator())
      builder.clone(op, mapping)->walk([&](Operation *copy) {
        copy->setLoc(CallSiteLoc::get(copy->getLoc(), call.getLoc()));
      });
    for (auto [index, result] : llvm::enumerate(callee.front().getTerminator()->getOperands())) {
      Value value = placed(mapping.lookup(result),
                           callee.getResultAttrOfType<ShardingAttr>(index, kShardingAttr));
      call.getResult(index).replaceAllUsesWith(
          placed(value, call->getAttrOfType<ShardingAttr>(kShardingAttr)));
    }
    call.erase();
  }

  SymbolTable symbols;
  /// The number of ops in each function that is done.
  DenseMap<Operation *, int64_t> sizes;
  llvm::SetVector<Operation *> active;
  llvm::SetVector<func::FuncOp> callees;
};

} // namespace

LogicalResult inlineCalls(ModuleOp module) {
  Inliner inliner(module);
  for (func::FuncOp function : module.getOps<func::FuncOp>())
    if (!function->hasAttr(kPartitionedAttr) && failed(inliner.flatten(function)))
      return failure();
  inliner.erasePrivateCallees(module);
  return success();
}

} // namespace mlir::strew
