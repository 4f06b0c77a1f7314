// Annotates a program from outside, as the tools' flags do.

#ifndef STREW_TRANSFORMS_ANNOTATE_H
#define STREW_TRANSFORMS_ANNOTATE_H

#include "mlir/IR/BuiltinOps.h"

#include <string>
#include <vector>

namespace mlir::strew {

struct Annotations {
  /// With none: `main`, else the only public function.
  std::vector<std::string> entries;
  /// `dp=2,tp=4`. It replaces the axes of the module's mesh, if that has one.
  std::string mesh;
  /// `0=shard(0), replicate`, for the first entry. DTensor's spellings work too.
  std::vector<std::string> arguments;
  std::vector<std::string> results;
};

/// Also makes the entries the only public functions, and erases those that they do not reach.
LogicalResult annotate(ModuleOp module, const Annotations &annotations);

/// Makes the program one for a single rank, or leaves its regions alone on their mesh.
void eraseShardings(ModuleOp module);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_ANNOTATE_H
