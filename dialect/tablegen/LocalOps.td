#ifndef STREW_DIALECT_LOCAL_OPS_TD
#define STREW_DIALECT_LOCAL_OPS_TD

include "dialect/tablegen/Base.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Strew_CollectiveOpInterface : OpInterface<"CollectiveOpInterface"> {
  let cppNamespace = "::mlir::strew";
  let description = [{
    An op of the local program in which a group of ranks trades data. `getTransfer` says what moves.
  }];
  let methods = [
    InterfaceMethod<"The kind of collective.", "::strew::CollectiveKind", "getKind">,
    InterfaceMethod<"The names of the group's axes.", "::mlir::ArrayAttr", "getAxes">,
    InterfaceMethod<"The inputs' sharding.", "::mlir::strew::ShardingAttr", "getFrom">,
    InterfaceMethod<"The result's sharding.", "::mlir::strew::ShardingAttr", "getTo">,
    InterfaceMethod<"The result's global shape.", "::llvm::ArrayRef<int64_t>", "getShape">,
    InterfaceMethod<"The dynamic sizes of the global shape.", "::mlir::OperandRange", "getSizes">,
    InterfaceMethod<"The rank's pieces of the sources.", "::mlir::OperandRange", "getInputs">,
  ];
}

defvar Strew_Shardings =
    "`from` $from `to` $to `shape` custom<DimensionList>($shape) (`sizes` `(` $sizes^ `)`)? ";
defvar Strew_UnaryTypes = "attr-dict `:` functional-type($input, results)";

class Strew_CollectiveOp<string mnemonic, string kind> : Strew_Op<mnemonic, [
    Pure, AllElementTypesMatch<["input", "result"]>, Strew_CollectiveOpInterface,
    DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let arguments = (ins AnyRankedTensor:$input, Variadic<Index>:$sizes, StrArrayAttr:$axes,
                       Strew_ShardingAttr:$from, Strew_ShardingAttr:$to, DenseI64ArrayAttr:$shape);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat =
      !strconcat("$input `over` $axes ", Strew_Shardings, Strew_UnaryTypes);
  let extraClassDeclaration =
      "static CollectiveKind getKind() { return CollectiveKind::" # kind # "; }\n" #
      "OperandRange getInputs() { return getOperands().take_front(); }";
  let extraClassDefinition = [{
    LogicalResult $cppClass::verifySymbolUses(SymbolTableCollection &symbols) {
      return verifyCollective(*this, symbols);
    }
  }];
}

def Strew_AllReduceOp : Strew_CollectiveOp<"all_reduce", "AllReduce"> {
  let summary = "Combines partial values, and gives each rank of the group the result";
  let description = [{
    ```mlir
    %y = strew.all_reduce %x over ["tp"] from <@mesh, [shard(0), partial(sum)]>
        to <@mesh, [shard(0), replicate]> shape 8x16 : (tensor<4x16xf32>) -> tensor<4x16xf32>
    ```
  }];
}

def Strew_AllGatherOp : Strew_CollectiveOp<"all_gather", "AllGather"> {
  let summary = "Gives each rank of the group all of the group's pieces";
  let description = [{
    ```mlir
    %y = strew.all_gather %x over ["dp", "tp"] from <@mesh, [shard(0), shard(1)]>
        to <@mesh, [replicate, replicate]> shape 8x16 : (tensor<4x4xf32>) -> tensor<8x16xf32>
    ```
  }];
}

def Strew_ReduceScatterOp : Strew_CollectiveOp<"reduce_scatter", "ReduceScatter"> {
  let summary = "Combines partial values, and gives each rank of the group a piece of the result";
  let description = [{
    ```mlir
    %y = strew.reduce_scatter %x over ["tp"] from <@mesh, [replicate, partial(sum)]>
        to <@mesh, [replicate, shard(0)]> shape 8x16 : (tensor<8x16xf32>) -> tensor<2x16xf32>
    ```
  }];
}

def Strew_AllToAllOp : Strew_CollectiveOp<"all_to_all", "AllToAll"> {
  let summary = "Moves the group's axes from some dimensions to others";
  let description = [{
    ```mlir
    %y = strew.all_to_all %x over ["tp"] from <@mesh, [replicate, shard(0)]>
        to <@mesh, [replicate, shard(1)]> shape 8x16 : (tensor<2x16xf32>) -> tensor<8x4xf32>
    ```
  }];
}

def Strew_ExchangeOp : Strew_Op<"exchange", [
    Pure, AttrSizedOperandSegments, Strew_CollectiveOpInterface,
    DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Each rank fetches the elements it needs from the ranks that hold them";
  let description = [{
    `sources` gives each input's global shape and where it starts in the result; without it there is
    one input, of the result's shape. Elements that no source covers are unspecified. A window widens
    a rank's range [a, b) of a dimension to [a * stride, (b - 1) * stride + extent), which fetches a
    halo. Over no axes, an exchange is a local copy. An origin may be `?`: the operands after the
    result's dynamic sizes then give it, after the source's own size if that is `?` too.

    ```mlir
    %y = strew.exchange %a, %b over ["tp"] from <@mesh, [replicate, shard(0)]>
        to <@mesh, [replicate, shard(0)]> shape 12 sources(8 at [0], 4 at [8])
        : (tensor<2xf32>, tensor<1xf32>) -> tensor<3xf32>
    ```
  }];
  let arguments = (ins Variadic<AnyRankedTensor>:$inputs, Variadic<Index>:$sizes,
                       StrArrayAttr:$axes, Strew_ShardingAttr:$from, Strew_ShardingAttr:$to,
                       DenseI64ArrayAttr:$shape,
                       OptionalAttr<DenseI64ArrayAttr>:$source_shapes,
                       OptionalAttr<DenseI64ArrayAttr>:$source_origins,
                       OptionalAttr<DenseI64ArrayAttr>:$window_strides,
                       OptionalAttr<DenseI64ArrayAttr>:$window_extents);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = !strconcat("$inputs `over` $axes ", Strew_Shardings, [{
    `` custom<Sources>(ref($shape), $source_shapes, $source_origins)
    (`window_strides` $window_strides^ `window_extents` $window_extents)?
    attr-dict `:` functional-type($inputs, results)
  }]);
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    static CollectiveKind getKind() { return CollectiveKind::Exchange; }
  }];
}

def Strew_RaggedAllToAllOp : Strew_Op<"ragged_all_to_all", [
    Pure, AllElementTypesMatch<["input", "result"]>, Strew_CollectiveOpInterface,
    DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Sends each rank of the group a run of rows, of a length that is known at run time";
  let description = [{
    ```mlir
    %y = strew.ragged_all_to_all %x by %runs rows %n even %c8 over ["ep"]
        from <@mesh, [shard(0)]> to <@mesh, [shard(1)]> shape 2x2
        : (tensor<8x16xf32>, tensor<2x4xi64>) -> tensor<?x16xf32>
    ```

    `%runs` has a row for each rank of the group, in order: the first row and the number of rows of
    `%x` that go to it, and then the first row and the number of rows of `%y` that come from it.
    `%y` has `%n` rows, of which those in no run are unspecified. The call fails if a run lies
    outside its tensor. The shardings and the shape name the group, as those of the all-to-all that
    would trade one number between every two of its ranks.

    The rest only informs the timeline. `even` is what `%n` would be if the load were even, and
    `stays` says that no row would then leave its rank.
  }];
  let arguments = (ins AnyNon0RankedTensor:$input, 2DTensorOf<[I64]>:$runs, Index:$rows, Index:$even,
                       UnitAttr:$stays, StrArrayAttr:$axes, Strew_ShardingAttr:$from,
                       Strew_ShardingAttr:$to, DenseI64ArrayAttr:$shape);
  let results = (outs AnyNon0RankedTensor:$result);
  let assemblyFormat = [{
    $input `by` $runs `rows` $rows `even` $even (`stays` $stays^)? `over` $axes
    `from` $from `to` $to `shape` custom<DimensionList>($shape) attr-dict
    `:` `(` type($input) `,` type($runs) `)` `->` type($result)
  }];
  let extraClassDeclaration = [{
    static CollectiveKind getKind() { return CollectiveKind::AllToAll; }
    OperandRange getInputs() { return getOperands().take_front(2); }
    OperandRange getSizes() { return getOperands().take_front(0); }
  }];
}

def Strew_StartOp : Strew_Op<"start", [SingleBlock, NoRegionArguments]> {
  let summary = "Starts collectives, which run beside the ops up to their `strew.wait`";
  let description = [{
    ```mlir
    %t:2 = strew.start -> tensor<8x16xf32>, tensor<4xf32> {
      %0 = strew.all_gather %a over ["dp"] ...
      %1 = strew.all_gather %b over ["dp"] ...
      strew.started %0, %1 : tensor<8x16xf32>, tensor<4xf32>
    }
    %y = strew.einsum ...
    %a2, %b2 = strew.wait %t#0, %t#1 : tensor<8x16xf32>, tensor<4xf32>
    ```

    The body holds collectives of one kind and group, whose operands come from outside. They run
    one after the other. The results' only use is one
    `strew.wait` in the same block, which takes them all, in order. The collectives' inputs stay
    in memory until then. Collectives run in the order of their starts.

    A collective outside a `strew.start` is awaited at once. Neither op is pure, so that nothing
    but the schedule merges or moves them.
  }];
  let results = (outs Variadic<AnyRankedTensor>:$pending);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let assemblyFormat = "`->` type($pending) $bodyRegion attr-dict";
  let hasRegionVerifier = 1;
}

def Strew_StartedOp : Strew_Op<"started", [Pure, HasParent<"StartOp">, Terminator]> {
  let summary = "Ends a `strew.start` with the results of its collectives, in order";
  let arguments = (ins Variadic<AnyRankedTensor>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
}

def Strew_WaitOp : Strew_Op<"wait", [
    RangedTypesMatchWith<"each result has its operand's type", "pending", "values", "$_self">]> {
  let summary = "Gives the results of a `strew.start`, once they have arrived";
  let arguments = (ins Variadic<AnyRankedTensor>:$pending);
  let results = (outs Variadic<AnyRankedTensor>:$values);
  let assemblyFormat = "$pending attr-dict `:` type($pending)";
  let extraClassDeclaration = "StartOp getStart();";
  let hasVerifier = 1;
}

def Strew_LocalSliceOp : Strew_Op<"local_slice", [
    Pure, AllElementTypesMatch<["input", "result"]>,
    DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Keeps a rank's part of what it already holds";
  let description = [{
    ```mlir
    %y = strew.local_slice %x from <@mesh, [replicate, replicate]> to <@mesh, [shard(0), replicate]>
        shape 8x16 : (tensor<8x16xf32>) -> tensor<4x16xf32>
    ```
  }];
  let arguments = (ins AnyRankedTensor:$input, Variadic<Index>:$sizes, Strew_ShardingAttr:$from,
                       Strew_ShardingAttr:$to, DenseI64ArrayAttr:$shape);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = !strconcat("$input ", Strew_Shardings, Strew_UnaryTypes);
  let hasFolder = 1;
}

def Strew_AxisIndexOp : Strew_Op<"axis_index", [
    Pure, DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "The rank's coordinate on a mesh axis";
  let description = [{
    ```mlir
    %i = strew.axis_index @mesh["tp"]
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$mesh, StrAttr:$axis);
  let results = (outs Index:$result);
  let assemblyFormat = "$mesh `[` $axis `]` attr-dict";
}

#endif // STREW_DIALECT_LOCAL_OPS_TD
