// How messages speak of a program: in its author's words, and not by the ops that passes made of
// it. Frameworks leave those words in locations, which passes hand on.
//
//   An op, and its location                                 In a message
//   any, "layers.0.up/linear"("/src/model.py":12:0)         'linear' in layers.0.up at model.py:12
//   any, "jit(f)/mlp/tanh"(callsite("a.py":7:2 at ...))     'tanh' in mlp at a.py:7
//   a linalg.generic that adds, "sum.mlir":3:8              the addition at sum.mlir:3:8
//   scf.while, "sum.mlir":9:3                               'scf.while' at sum.mlir:9:3

#ifndef STREW_DIALECT_WORDING_H
#define STREW_DIALECT_WORDING_H

#include "mlir/IR/Location.h"
#include "mlir/IR/Operation.h"

#include <string>

namespace mlir::strew {

/// On a call of an external kernel that a framework runs for strew: the framework's name for the
/// op.
inline constexpr StringLiteral kFrameworkOpAttr = "strew.framework_op";

/// What a location says of the source. Any part may be missing.
struct SourceWords {
  /// The framework's name for the op.
  std::string op;
  /// The path of the PyTorch module, or JAX's named scopes.
  std::string module;
  /// The innermost frame.
  FileLineColLoc place;
};

SourceWords getSourceWords(Location loc);

/// `/src/model.py:12` or `sum.mlir:3:8`, or nothing.
std::string describePlace(Location loc);

/// `'linear' in layers.0.up`, or nothing if no framework named the op.
std::string nameOp(Location loc);
/// That, or else `the addition` or `'scf.while'`.
std::string nameOp(Operation *op);
/// The name and the place, without its folder.
std::string describeOp(Operation *op);

/// The name that the source gives an argument of a function, or nothing.
StringRef getArgumentName(BlockArgument argument);

} // namespace mlir::strew

#endif // STREW_DIALECT_WORDING_H
