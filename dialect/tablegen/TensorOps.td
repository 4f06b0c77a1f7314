#ifndef STREW_DIALECT_TENSOR_OPS_TD
#define STREW_DIALECT_TENSOR_OPS_TD

include "dialect/tablegen/Base.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Strew_MeshOp : Strew_Op<"mesh", [Symbol, HasParent<"::mlir::ModuleOp">]> {
  let summary = "A grid of ranks with named axes";
  let description = [{
    Ranks count row-major: the last axis is the fastest.

    ```mlir
    strew.mesh @mesh [dp = 2, tp = 4]
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, StrArrayAttr:$axis_names,
                       DenseI64ArrayAttr:$axis_sizes);
  let assemblyFormat = "$sym_name custom<MeshAxes>($axis_names, $axis_sizes) attr-dict";
  let builders = [OpBuilder<(ins "StringRef":$name, "const Mesh &":$mesh)>];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    Mesh getMesh();
  }];
}

def Strew_RedistributeOp : Strew_Op<"redistribute", [
    Pure, SameOperandsAndResultType, DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "The same value, so placed";
  let description = [{
    ```mlir
    %y = strew.redistribute %x to <@mesh, [?, shard(1)]> : tensor<8x16xf32>
    ```
  }];
  let arguments = (ins AnyRankedTensor:$input, Strew_ShardingAttr:$sharding);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "$input `to` $sharding attr-dict `:` type($result)";
  let hasFolder = 1;
}

def Strew_StrideOrderOp : Strew_Op<"stride_order", [Pure, SameOperandsAndResultType]> {
  let summary = "The same value, in a given order in memory";
  let description = [{
    Gives each dimension's place in a rank's buffer, 0 being innermost: `[2, 1, 0]` is row-major.

    ```mlir
    %y = strew.stride_order %x [2, 0, 1] : tensor<8x16x4xf32>
    ```
  }];
  let arguments = (ins AnyRankedTensor:$input, DenseI64ArrayAttr:$order);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "$input $order attr-dict `:` type($result)";
  let hasFolder = 1;
  let hasVerifier = 1;
}

def Strew_BarrierOp : Strew_Op<"barrier", [
    RangedTypesMatchWith<"results have the inputs' types", "inputs", "results",
                         "::mlir::TypeRange($_self)">]> {
  let summary = "The same values, with nothing shared, hoisted or prefetched across";
  let description = [{
    Values keep their shardings. A weight that passes a barrier is gathered again after it.

    ```mlir
    %w2, %g2 = strew.barrier %w, %g : tensor<8x4xf32>, tensor<4xf32>
    ```

    Partitioning makes one with `pause` for a function that has
    [late tensors](../local-program.md#pauses). It takes the results that are not late.
  }];
  let arguments = (ins Variadic<AnyType>:$inputs, UnitAttr:$pause);
  let results = (outs Variadic<AnyType>:$results);
  let assemblyFormat = "$inputs attr-dict `:` type($inputs)";
  let hasVerifier = 1;
}

def Strew_EndStageOp : Strew_Op<"stage", [Pure, AllTypesMatch<["input", "result"]>]> {
  let summary = "Ends a stage of a pipeline";
  let description = [{
    ```mlir
    %h2 = strew.stage %h : tensor<8x64xf32>
    ```

    It gives its input back. In [a pipeline](../pipelines.md), what it needs is in the stages so far,
    and what needs it in later ones. Only the forward pass is marked.
  }];
  let arguments = (ins AnyRankedTensor:$input);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
}

def Strew_MatmulOp : Strew_Op<"matmul", [Pure]> {
  let summary = "`torch.matmul`";
  let description = [{
    Operands have any rank from 1 up, and batch dimensions of static size 1 broadcast. The result's
    elements may be wider than the operands'. f16 and bf16 accumulate in f32.

    ```mlir
    %y = strew.matmul %x, %w : (tensor<8x16x32xf32>, tensor<32x64xf32>) -> tensor<8x16x64xf32>
    ```
  }];
  let arguments = (ins AnyRankedTensor:$lhs, AnyRankedTensor:$rhs);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "$lhs `,` $rhs attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Strew_EinsumOp : Strew_Op<"einsum", [Pure]> {
  let summary = "A contraction with an explicit output";
  let description = [{
    Multiplies its operands and sums over the letters that the output lacks. Element types are as for
    `strew.matmul`.

    ```mlir
    %y = strew.einsum "bsk,kn->bsn" %x, %w
        : (tensor<8x16x32xf32>, tensor<32x64xf32>) -> tensor<8x16x64xf32>
    ```
  }];
  let arguments = (ins StrAttr:$equation, Variadic<AnyRankedTensor>:$inputs);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "$equation $inputs attr-dict `:` functional-type(operands, results)";
  let builders = [
    OpBuilder<(ins "Type":$type, "ValueRange":$inputs, "ArrayRef<AffineMap>":$indexingMaps)>];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// One for each operand and one for the result. The result's loops come first, in its order.
    SmallVector<AffineMap> getIndexingMaps();
  }];
}

def Strew_ViewOp : Strew_Op<"view", [Pure, AllElementTypesMatch<["input", "result"]>]> {
  let summary = "A row-major reshape";
  let description = [{
    View, flatten, unflatten, squeeze and unsqueeze. `sizes` gives the result's dynamic sizes. Without
    it a single one is inferred, and several are the input's, in order.

    ```mlir
    %y = strew.view %x : (tensor<8x16x32xf32>) -> tensor<128x32xf32>
    %z = strew.view %t sizes(%b, %s) : (tensor<?x32xf32>) -> tensor<?x?x32xf32>
    ```
  }];
  let arguments = (ins AnyRankedTensor:$input, Variadic<Index>:$sizes);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat =
      "$input (`sizes` `(` $sizes^ `)`)? attr-dict `:` functional-type($input, results)";
  let builders = [OpBuilder<(ins "Type":$type, "Value":$input),
                            [{ build($_builder, $_state, type, input, ValueRange()); }]>];
  let hasFolder = 1;
  let hasVerifier = 1;
}

class Strew_UnaryOp<string mnemonic> : Strew_Op<mnemonic, [Pure]> {
  let arguments = (ins AnyRankedTensor:$input);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "$input attr-dict `:` functional-type(operands, results)";
  let hasFolder = 1;
  let hasVerifier = 1;
}

def Strew_RepeatOp : Strew_UnaryOp<"repeat"> {
  let summary = "`Tensor.repeat`, and so `expand`";
  let description = [{
    The result's type gives the counts, and may add leading dimensions. A dynamic dimension is kept
    as it is.

    ```mlir
    %y = strew.repeat %x : (tensor<1x4xf32>) -> tensor<2x8x12xf32>
    ```
  }];
}

def Strew_ViewAsRealOp : Strew_UnaryOp<"view_as_real"> {
  let summary = "Complex numbers as a last dimension of real and imaginary parts";
  let description = [{
    ```mlir
    %y = strew.view_as_real %x : (tensor<8xcomplex<f32>>) -> tensor<8x2xf32>
    ```
  }];
}

def Strew_ViewAsComplexOp : Strew_UnaryOp<"view_as_complex"> {
  let summary = "The inverse of `strew.view_as_real`";
  let description = [{
    ```mlir
    %y = strew.view_as_complex %x : (tensor<8x2xf32>) -> tensor<8xcomplex<f32>>
    ```
  }];
}

def Strew_CatOp : Strew_Op<"cat", [Pure]> {
  let summary = "`torch.cat`";
  let description = [{
    A negative `dim` counts from the end. An operand of rank 1 and size 0 is skipped.

    ```mlir
    %y = strew.cat %a, %b dim = -1 : (tensor<8x2xf32>, tensor<8x3xf32>) -> tensor<8x5xf32>
    ```
  }];
  let arguments = (ins Variadic<AnyRankedTensor>:$inputs, SI64Attr:$dim);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "$inputs `dim` `=` $dim attr-dict `:` functional-type(operands, results)";
  let hasFolder = 1;
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The operands that are not skipped.
    SmallVector<Value> getJoinedInputs();
    int64_t getJoinedDim() { return getDim() < 0 ? getDim() + getType().getRank() : getDim(); }
  }];
}

def Strew_CheckedIndexOp : Strew_Op<"checked_index", [NoMemoryEffect]> {
  let summary = "An index that must be less than a size";
  let description = [{
    Gives `index`. If the result is used and `index` is negative, or not less than `size`, the call
    fails with `message`. Unlike a `cf.assert`, it has no side effect, so a linalg op whose body holds
    it is sharded and fused like any other. A back end checks each distinct index once, before that op.

    ```mlir
    %row = strew.checked_index %id, %rows, "no such token"
    %element = tensor.extract %table[%row, %column] : tensor<4096x64xf32>
    ```
  }];
  let arguments = (ins Index:$index, Index:$size, StrAttr:$message);
  let results = (outs Index:$result);
  let assemblyFormat = "$index `,` $size `,` $message attr-dict";
}

#endif // STREW_DIALECT_TENSOR_OPS_TD
