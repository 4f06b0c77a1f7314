#include "dialect/Limits.h"

#include "dialect/Elements.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

namespace mlir::strew {

/// The loops of a product must fit an einsum's 52 letters.
constexpr int64_t kMostDimensions = 48;
/// Keeps counts of bytes within 64 bits.
constexpr int kElementBits = 56;
constexpr int kMostBrackets = 512;
/// Fewer are left to the verifier, which knows whether the type is used.
constexpr int64_t kMostWrittenDimensions = 1024;

static std::string tooManyDimensions(int64_t count) {
  return "a tensor has " + std::to_string(count) + " dimensions; the most is " +
         std::to_string(kMostDimensions);
}

/// Even planning needs a zero and a NaN, which some narrow floats lack.
static LogicalResult verifyElementType(Type type, Location loc) {
  auto complex = dyn_cast<ComplexType>(type);
  auto real = dyn_cast<FloatType>(complex ? complex.getElementType() : type);
  if (!real || real.getWidth() >= 16 || isFloat8(type))
    return success();
  return emitError(loc) << "strew cannot hold elements of type " << type << "; "
                        << (complex ? "the parts of a complex number need 16 bits or more"
                                    : "its floats of under 16 bits are f8E4M3FN and f8E5M2");
}

static LogicalResult verifyType(Type type, Location loc) {
  if (failed(verifyElementType(getElementTypeOrSelf(type), loc)))
    return failure();
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor)
    return success();
  if (tensor.getRank() > kMostDimensions)
    return emitError(loc) << tooManyDimensions(tensor.getRank());
  // Empty and dynamic dimensions count as 1, since strides multiply the others regardless.
  int64_t room = int64_t{1} << kElementBits;
  for (int64_t size : tensor.getShape())
    room /= std::max<int64_t>(size, 1);
  if (room == 0)
    return emitError(loc) << type << " has more than 2^" << kElementBits << " elements";
  return success();
}

LogicalResult verifyTensorLimits(Operation *op) {
  auto fits = [&](Type type) { return succeeded(verifyType(type, op->getLoc())); };
  return success(llvm::all_of(op->getOperandTypes(), fits) &&
                 llvm::all_of(op->getResultTypes(), fits));
}

static LogicalResult verifyOp(Operation *op) {
  for (Region &region : op->getRegions())
    for (BlockArgument argument : region.getArguments())
      if (failed(verifyType(argument.getType(), argument.getLoc())))
        return failure();
  auto isNegative = [](int64_t size) { return size < 0 && ShapedType::isStatic(size); };
  if (auto pad = dyn_cast<tensor::PadOp>(op))
    if (llvm::any_of(pad.getStaticLow(), isNegative) ||
        llvm::any_of(pad.getStaticHigh(), isNegative))
      return pad.emitOpError("cannot pad by a negative amount; crop with tensor.extract_slice");
  if (auto rounding = dyn_cast<arith::TruncFOp>(op);
      rounding && isFloat8(getElementTypeOrSelf(rounding.getType())) &&
      rounding.getRoundingmode().value_or(arith::RoundingMode::to_nearest_even) !=
          arith::RoundingMode::to_nearest_even)
    return rounding.emitOpError("can round to an 8-bit float only to nearest, with ties to even");
  return verifyTensorLimits(op);
}

LogicalResult verifyLimits(Operation *root) {
  return failure(
      root->walk<WalkOrder::PreOrder>([](Operation *op) { return WalkResult(verifyOp(op)); })
          .wasInterrupted());
}

namespace {

struct Excess {
  size_t offset;
  std::string message;
};

} // namespace

/// MLIR takes quadratic time over nested regions and literals, and over a list of dimensions.
static std::optional<Excess> findExcess(StringRef text) {
  int depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    switch (text[at]) {
    case '"':
      for (++at; at < text.size() && text[at] != '"'; ++at)
        at += text[at] == '\\' ? 1 : 0;
      break;
    case '/':
      if (text.substr(at).starts_with("//"))
        at = std::min(text.find('\n', at), text.size());
      break;
    case '-':
      at += text.substr(at).starts_with("->") ? 1 : 0;
      break;
    case '(':
    case '[':
    case '{':
    case '<':
      if (!text.substr(at).starts_with("<=") && ++depth > kMostBrackets)
        return Excess{at, "brackets nest more than " + std::to_string(kMostBrackets) + " deep"};
      if (text[at] == '<')
        if (auto count = static_cast<int64_t>(
                text.slice(at, text.find_first_not_of("0123456789?x", at + 1)).count('x'));
            count > kMostWrittenDimensions)
          return Excess{at, tooManyDimensions(count)};
      break;
    case ')':
    case ']':
    case '}':
    case '>':
      depth = std::max(depth - 1, 0);
      break;
    default:
      break;
    }
  }
  return std::nullopt;
}

LogicalResult verifyNesting(llvm::SourceMgr &sources, MLIRContext &context) {
  const llvm::MemoryBuffer &file = *sources.getMemoryBuffer(sources.getMainFileID());
  std::optional<Excess> excess = isBytecode(file) ? std::nullopt : findExcess(file.getBuffer());
  if (!excess)
    return success();
  auto [line, column] =
      sources.getLineAndColumn(SMLoc::getFromPointer(file.getBufferStart() + excess->offset));
  return emitError(FileLineColLoc::get(&context, file.getBufferIdentifier(), line, column))
         << excess->message;
}

} // namespace mlir::strew
