// What a rank will really hold, found by planning its memory as the back end will.

#ifndef STREW_CONVERSION_HOST_FOOTPRINT_H
#define STREW_CONVERSION_HOST_FOOTPRINT_H

#include "conversion/ir/Ops.h"
#include "dialect/analysis/AssumedSizes.h"
#include "runtime/descriptor/Descriptor.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

#include <cstdint>
#include <optional>

namespace mlir::strew {

/// For a `SizeEvaluator` on a host program, which then knows every index.
std::optional<int64_t> assumeFirstRank(Value value, SizeEvaluator &sizes);

/// The bytes of the arguments, results, constants and workspace of an entry whose memory is
/// planned. Dynamic sizes are taken as the report takes them, and the rank has one thread.
int64_t footprintOf(host::EntryOp entry, ::strew::abi::Target target);

/// A copy of a function or an entry, with the meshes, on which a lowering can be tried.
class TrialModule {
public:
  explicit TrialModule(Operation *function);

  /// Says nothing on failure: what cannot be compiled is reported when it is.
  LogicalResult lower(function_ref<LogicalResult(ModuleOp)> lowering);

  ModuleOp module() { return *copy; }
  host::EntryOp entry() { return *copy->getOps<host::EntryOp>().begin(); }

private:
  OwningOpRef<ModuleOp> copy;
};

} // namespace mlir::strew

#endif // STREW_CONVERSION_HOST_FOOTPRINT_H
