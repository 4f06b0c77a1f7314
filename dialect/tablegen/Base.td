#ifndef STREW_DIALECT_BASE_TD
#define STREW_DIALECT_BASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"

def Strew_Dialect : Dialect {
  let name = "strew";
  let cppNamespace = "::mlir::strew";
  let summary = "Tensors spread over a mesh of ranks";
  let description = [{
    A program on whole tensors says how a few of them lie on a mesh. The sharded program computes
    what the unsharded one does for every placement; placements change only the cost.

    | Attribute | On | Meaning |
    |---|---|---|
    | `strew.sharding` | Arguments, results, ops with one result | How the tensor lies |
    | `strew.stride_order` | Arguments, results | Each dimension's place in a rank's memory, 0 being innermost |
    | `strew.alias` | Results | The number of the argument whose buffer is updated in place |
    | `strew.operand_shardings`, `strew.result_shardings` | Ops | The strategy that propagation chose |
  }];
  let useDefaultAttributePrinterParser = 1;
  let hasConstantMaterializer = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
  let dependentDialects = ["::mlir::arith::ArithDialect"];
  let extraClassDeclaration = [{
    void registerAttributes();
  }];
}

class Strew_Op<string mnemonic, list<Trait> traits = []> : Op<Strew_Dialect, mnemonic, traits>;

def Strew_PlacementAttr : AttrDef<Strew_Dialect, "Placement"> {
  let mnemonic = "placement";
  let summary = "What one mesh axis does with a tensor";
  let description = [{
    One of `replicate`, `shard(d)`, `shard(d, groups = 3)`, `shard(d, groups = [8, 2, 2])`,
    `shard(d, unit = 64)`, `split(2: shard(1), 4: shard(2))`, `partial(sum)` (also `max`, `min` and
    `prod`) and `?`. It is written inside a sharding.
  }];
  let parameters = (ins
    "PlacementKind":$kind,
    "int64_t":$dim,
    "int64_t":$groups,
    ArrayRefParameter<"int64_t", "the sizes of the groups, or of the parts of a split">:$sizes,
    "int64_t":$unit,
    "Combiner":$combiner,
    ArrayRefParameter<"PlacementAttr", "the parts of a split">:$parts
  );
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
}

def Strew_ShardingAttr : AttrDef<Strew_Dialect, "Sharding"> {
  let mnemonic = "sharding";
  let summary = "How a tensor lies on a mesh";
  let description = [{
    One placement for each axis of the mesh. They apply left to right, each to the piece that the one
    before left.

    ```mlir
    #strew.sharding<@mesh, [shard(0), partial(sum)]>
    ```
  }];
  let parameters = (ins "FlatSymbolRefAttr":$mesh, ArrayRefParameter<"PlacementAttr">:$placements);
  let hasCustomAssemblyFormat = 1;
  let extraClassDeclaration = [{
    static ShardingAttr from(FlatSymbolRefAttr name, const Mesh &mesh, const Sharding &sharding);

    /// Checks that this fits the mesh and a tensor of the given shape.
    LogicalResult verifyFits(const Mesh &mesh, ArrayRef<int64_t> shape,
                             function_ref<InFlightDiagnostic()> emitError) const;

    /// A sharding that fits as it is written, but with negative dimensions counted from the end.
    Sharding resolveLiterally(const Mesh &mesh, int64_t rank) const;

    /// The canonical form of a sharding that fits.
    Sharding resolve(const Mesh &mesh, ArrayRef<int64_t> shape) const;
  }];
}

#endif // STREW_DIALECT_BASE_TD
