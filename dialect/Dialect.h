#ifndef STREW_DIALECT_DIALECT_H
#define STREW_DIALECT_DIALECT_H

#include "layout/Mesh.h"
#include "layout/Sharding.h"
#include "layout/Transfer.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include <cstdint>

namespace mlir::strew {

using ::strew::Axes;
using ::strew::CollectiveKind;
using ::strew::Combiner;
using ::strew::Cuts;
using ::strew::Mesh;
using ::strew::Placement;
using ::strew::Sharding;
using ::strew::SubAxis;
using ::strew::Transfer;

enum class PlacementKind : uint8_t { Replicate, Shard, Partial, Open, Split, On };

inline constexpr StringLiteral kShardingAttr = "strew.sharding";
inline constexpr StringLiteral kStrideOrderAttr = "strew.stride_order";
inline constexpr StringLiteral kAliasAttr = "strew.alias";
inline constexpr StringLiteral kOperandShardingsAttr = "strew.operand_shardings";
inline constexpr StringLiteral kResultShardingsAttr = "strew.result_shardings";
inline constexpr StringLiteral kPartitionedAttr = "strew.partitioned";
inline constexpr StringLiteral kGlobalTypeAttr = "strew.global_type";
inline constexpr StringLiteral kSizeOfAttr = "strew.size_of";

inline constexpr int64_t kMaxMeshAxes = 16;
inline constexpr int64_t kMaxMeshRanks = int64_t{1} << 20;

} // namespace mlir::strew

#include "dialect/Dialect.h.inc"

#define GET_ATTRDEF_CLASSES
#include "dialect/Attributes.h.inc"

#include "dialect/Interfaces.h.inc"

#define GET_OP_CLASSES
#include "dialect/Ops.h.inc"

namespace mlir::strew {

/// Checks that `sharding` names a mesh that `user` sees, and fits it and `shape`.
LogicalResult verifySharding(ShardingAttr sharding, Operation *user, ArrayRef<int64_t> shape,
                             function_ref<InFlightDiagnostic()> emitError);

} // namespace mlir::strew

#endif // STREW_DIALECT_DIALECT_H
