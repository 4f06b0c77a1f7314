#ifndef STREW_DIALECT_EXTENSION_OPS_TD
#define STREW_DIALECT_EXTENSION_OPS_TD

include "dialect/tablegen/Base.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Strew_ShardingArrayAttr : TypedArrayAttrBase<Strew_ShardingAttr, "a list of shardings">;

def Strew_PerRankOp : Strew_Op<"local", [
    IsolatedFromAbove, RecursiveMemoryEffects, SingleBlock,
    DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "A region that each rank runs on its own pieces";
  let description = [{
    As JAX's `shard_map` and PyTorch's `local_map`. The operands are placed as `from` says, and the
    body gets the rank's pieces. What it yields is taken to lie as `to` says.

    An axis that the edges leave open stays automatic: the body's tensors are whole on it, and
    strew shards them as it does any others. The other axes are manual: on them the body may use
    collectives and `strew.axis_index`. After the pieces, the body takes the global size of each
    dynamic dimension of the operands, and yields that of each of the results.

    ```mlir
    %y = strew.local %x from [#strew.sharding<@mesh, [shard(0)]>]
        to [#strew.sharding<@mesh, [shard(0)]>] : (tensor<8xf32>) -> tensor<8xf32> {
    ^bb0(%piece: tensor<2xf32>):
      %squares = arith.mulf %piece, %piece : tensor<2xf32>
      strew.yield %squares : tensor<2xf32>
    }
    ```
  }];
  let arguments = (ins Variadic<AnyRankedTensor>:$inputs, Strew_ShardingArrayAttr:$from,
                       Strew_ShardingArrayAttr:$to);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let assemblyFormat =
      "$inputs `from` $from `to` $to attr-dict `:` functional-type(operands, results) $bodyRegion";
  let extraClassDeclaration = [{
    /// The first sharding of `from` and `to`, if there is one.
    ShardingAttr getFirstEdge();
    /// With those of the regions around it.
    AxisSet getManualAxes();
  }];
}

def Strew_PerRankYieldOp : Strew_Op<"yield", [Pure, HasParent<"PerRankOp">, Terminator]> {
  let summary = "Gives the rank's pieces of the results of a `strew.local`, and their dynamic sizes";
  let arguments = (ins Variadic<AnyTypeOf<[AnyRankedTensor, Index]>>:$pieces);
  let assemblyFormat = "attr-dict ($pieces^ `:` type($pieces))?";
}

def Strew_ExternalOp : Strew_Op<"external", [
    AttrSizedOperandSegments, DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Runs a kernel that the caller binds, on the rank's pieces";
  let description = [{
    What a call to a function without a body becomes in the local program. `global_types` and
    `shardings` describe the inputs and then the results, and `sizes` has their dynamic global sizes.

    ```mlir
    %y = strew.external "scale"(%x) of [tensor<8xf32>, tensor<8xf32>]
        placed [#strew.sharding<@mesh, [shard(0)]>, #strew.sharding<@mesh, [shard(0)]>]
        : (tensor<2xf32>) -> tensor<2xf32>
    ```
  }];
  let arguments = (ins StrAttr:$kernel, Variadic<AnyRankedTensor>:$inputs, Variadic<Index>:$sizes,
                       TypeArrayAttr:$global_types, Strew_ShardingArrayAttr:$shardings);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let assemblyFormat = [{
    $kernel `(` $inputs `)` `of` $global_types `placed` $shardings (`sizes` `(` $sizes^ `)`)?
    attr-dict `:` functional-type($inputs, results)
  }];
}

#endif // STREW_DIALECT_EXTENSION_OPS_TD
