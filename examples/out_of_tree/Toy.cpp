// A compiler with a dialect of its own that uses strew as its back end:
//
//   toyc model.mlir model.so
//
// `toy.relu` tells strew how it may be divided. strew partitions the program around it, toyc prints
// that and lowers its op on the ranks' pieces, and strew compiles the rest.

#include "conversion/Backend.h"
#include "dialect/Elements.h"
#include "dialect/rules/Rule.h"
#include "support/OutputFile.h"
#include "transforms/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/SourceMgr.h"

#include <cstdint>
#include <string>

using namespace mlir;

namespace {

struct ReluOp : Op<ReluOp, OpTrait::OneOperand, OpTrait::OneResult, // NOLINT(bugprone-crtp-*)
                   mlir::strew::ShardingRuleOpInterface::Trait> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ReluOp)
  using Op::Op;
  static StringRef getOperationName() { return "toy.relu"; }
  static ArrayRef<StringRef> getAttributeNames() { return {}; }

  /// Each dimension may be divided, in the operand and the result together. The rule lists no
  /// linearity, so a partial operand is reduced first.
  mlir::strew::Rule getShardingRule() {
    mlir::strew::Rule rule = mlir::strew::getWholeRule(*this);
    for (int64_t dim = 0; dim < rule.tensors.front().type.getRank(); ++dim)
      rule.tie(dim);
    return rule;
  }
};

struct ToyDialect : Dialect {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ToyDialect)
  static StringRef getDialectNamespace() { return "toy"; }
  explicit ToyDialect(MLIRContext *context)
      : Dialect(getDialectNamespace(), context, TypeID::get<ToyDialect>()) {
    addOperations<ReluOp>();
  }
};

} // namespace

static void lowerRelu(ReluOp op) {
  IRRewriter rewriter(op);
  Location loc = op.getLoc();
  Value input = op.getOperand();
  Type element = getElementTypeOrSelf(input);
  auto relu = [&](ValueRange elements, ValueRange) -> Value {
    Value zero = mlir::strew::createZero(rewriter, loc, element);
    return rewriter.create<arith::MaximumFOp>(loc, elements[0], zero);
  };
  rewriter.replaceOp(op, mlir::strew::generate(rewriter, loc,
                                               tensor::getMixedSizes(rewriter, loc, input), element,
                                               input, relu));
}

int main(int argc, char **argv) {
  if (argc != 3) {
    llvm::errs() << "usage: toyc model.mlir model.so\n";
    return 1;
  }
  DialectRegistry registry;
  registry.insert<ToyDialect>();
  mlir::strew::registerSourceDialects(registry);
  mlir::strew::registerConversionDialects(registry);
  MLIRContext context(registry);
  llvm::SourceMgr sources;
  SourceMgrDiagnosticHandler diagnostics(sources, &context);
  OwningOpRef<ModuleOp> module = parseSourceFile<ModuleOp>(argv[1], sources, &context);

  PassManager passes(&context);
  mlir::strew::buildSpmdPipeline(passes, {});
  if (!module || failed(passes.run(*module)))
    return 1;
  module->print(llvm::outs());
  module->walk(lowerRelu);

  std::string library =
      mlir::strew::compileToArtifact(*module, {}, mlir::strew::Artifact::Library).value_or("");
  if (library.empty())
    return 1;
  ::strew::FileError error = ::strew::writeFileAtomically(argv[2], library);
  if (error)
    llvm::errs() << *error << "\n";
  return error ? 1 : 0;
}
