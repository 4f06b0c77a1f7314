#ifndef STREW_DIALECT_ATTENTION_OP_TD
#define STREW_DIALECT_ATTENTION_OP_TD

include "dialect/tablegen/Base.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Strew_AttentionTensor : RankedTensorOf<[F16, BF16, F32, F64]>;

class Strew_AnyAttentionOp<string mnemonic, list<string> alike>
    : Strew_Op<mnemonic, [Pure, SingleBlock, AllElementTypesMatch<alike>]> {
  let regions = (region SizedRegion<1>:$scoreRegion);
  let extraClassDeclaration = [{
    unsigned getBatchRank() { return getKey().getType().getRank() - 2; }
    /// The loops are those of the scores: batch..., rows..., key.
    unsigned getLoopCount() { return getQuery().getType().getRank(); }
    unsigned getQueryLoop() { return getLoopCount() - 2; }
    unsigned getKeyLoop() { return getLoopCount() - 1; }
    FloatType getScoreType() { return cast<FloatType>(getLogSumExp().getType().getElementType()); }

    /// For each operand and then each result, its dimensions in terms of the loops and two more:
    /// the features of keys, and those of values.
    SmallVector<AffineMap> getIndexingMaps();
    SmallVector<OpFoldResult> createLoopSizes(OpBuilder &builder);
  }];
  let hasRegionVerifier = 1;
}

def Strew_AttentionOp : Strew_AnyAttentionOp<"attention", ["query", "key", "value", "result"]> {
  let summary = "Scaled dot-product attention, which stores no array of queries by keys";
  let description = [{
    This is causal attention for 2 heads of keys, each of which 4 heads of queries share:

    ```mlir
    %y, %lse = strew.attention %q, %k, %v scale 0.125 with (%positions, %positions)
        at [affine_map<(h, g, i, j) -> (i)>, affine_map<(h, g, i, j) -> (j)>]
        : (tensor<2x4x16x64xf32>, tensor<2x16x64xf32>, tensor<2x16x64xf32>, tensor<16xi64>,
           tensor<16xi64>) -> (tensor<2x4x16x64xf32>, tensor<2x4x16xf32>) {
    ^bb0(%score: f32, %i: i64, %j: i64):
      %hidden = arith.constant 0xFF800000 : f32  // -infinity
      %isSeen = arith.cmpi sle, %j, %i : i64
      %masked = arith.select %isSeen, %score, %hidden : f32
      strew.score %masked : f32
    }
    ```

    | Tensor | Dimensions |
    |---|---|
    | `query` | batch..., rows..., features |
    | `key` | batch..., keys, features |
    | `value` | batch..., keys, value features |
    | `result` | batch..., rows..., value features |
    | `log_sum_exp` | batch..., rows... |

    There may be any number of batch dimensions, and one or more of rows: the last counts queries,
    and those before it count heads that share their keys.

    A *score* is the dot product of a query and a key, times `scale`. The region changes it, given
    one element of each of `inputs`. As in `linalg.generic`, an input's map picks the element, from
    the loops (batch..., rows..., key); its results are distinct loops, or 0 for a dimension of size
    1. So masks, windows, segments, run-time lengths, biases and soft caps are all regions. A
    region may use scalars from outside, but no tensors.

    A row's result is the values' sum, weighted by the softmax of its scores. If all of those are
    -infinity, the result is 0 and `log_sum_exp` is -infinity. `strew.score %s times %f` also
    multiplies the weight by `%f` after the softmax, as dropout does. `%f` may not depend on the score.

    A key is *hidden* from a row if the region selects or adds -1e9 or less. Unless all of the row's
    scores are that low, the key and its value may go unread, so a NaN in them may not reach the row.

    Scores, sums and `log_sum_exp` are f32, or f64 for f64. For 16-bit types, the exponentials are
    rounded to that type before they multiply the values.

    Ranks may divide the batch and the rows. They may divide the keys if the region only hides,
    scales or caps the score.
  }];
  let arguments = (ins Strew_AttentionTensor:$query, Strew_AttentionTensor:$key,
                       Strew_AttentionTensor:$value, Variadic<AnyRankedTensor>:$inputs,
                       F64Attr:$scale, DefaultValuedAttr<AffineMapArrayAttr, "{}">:$input_maps);
  let results = (outs Strew_AttentionTensor:$result, RankedTensorOf<[F32, F64]>:$log_sum_exp);
  let assemblyFormat = [{
    $query `,` $key `,` $value `scale` $scale (`with` ` ` `(` $inputs^ `)` `at` $input_maps)?
    attr-dict `:` functional-type(operands, results) $scoreRegion
  }];
  let builders = [
    // `changeScore` gets the score and the inputs' elements. Without it, scores stay as they are.
    OpBuilder<(ins "Value":$query, "Value":$key, "Value":$value, "double":$scale,
                   "ValueRange":$inputs, "ArrayRef<AffineMap>":$inputMaps,
                   "function_ref<Value(Value, ValueRange)>":$changeScore)>,
  ];
}

def Strew_AttentionGradOp : Strew_AnyAttentionOp<"attention_grad", [
    "query", "key", "value", "output", "output_grad", "query_grad", "key_grad", "value_grad"]> {
  let summary = "The gradients of a `strew.attention`, which store no array of queries by keys";
  let description = [{
    It takes the operands, the scale and the region of the attention, with both of its results and
    the gradient `%dy` of the first:

    ```mlir
    %dq, %dk, %dv, %dbias = strew.attention_grad %q, %k, %v gave %y, %lse from %dy scale 0.125
        with (%bias) at [affine_map<(h, i, j) -> (h, j)>]
        : (tensor<2x16x64xf32>, tensor<2x9x64xf32>, tensor<2x9x8xf32>, tensor<2x16x8xf32>,
           tensor<2x16xf32>, tensor<2x16x8xf32>, tensor<2x9xf32>)
        -> (tensor<2x16x64xf32>, tensor<2x9x64xf32>, tensor<2x9x8xf32>, tensor<2x9xf32>) {
    ^bb0(%score: f32, %shift: f32):
      %sum = arith.addf %score, %shift : f32
      strew.score %sum : f32
    }
    ```

    It gives the gradients of the query, the key and the value. Any further results are those of the
    first `inputs`, in order. Each has its tensor's type, and is summed over the loops that the tensor
    does not follow.

    The region is differentiated. Between the score, or such an input, and the changed score, it may
    add, subtract, multiply, divide, negate, select, convert, and take `tanh`, `exp` or `log`.

    The weights are computed again, as `exp(score - log_sum_exp)`. If the region adds a bias they are
    then divided by their sum, since a bias such as -1e30 leaves too few digits in `log_sum_exp`.

    Ranks may divide what they may divide of the attention. A gradient is then a partial sum on the
    axes that do not divide its own tensor.
  }];
  let arguments = (ins Strew_AttentionTensor:$query, Strew_AttentionTensor:$key,
                       Strew_AttentionTensor:$value, Strew_AttentionTensor:$output,
                       RankedTensorOf<[F32, F64]>:$log_sum_exp, Strew_AttentionTensor:$output_grad,
                       Variadic<AnyRankedTensor>:$inputs, F64Attr:$scale,
                       DefaultValuedAttr<AffineMapArrayAttr, "{}">:$input_maps);
  let results = (outs Strew_AttentionTensor:$query_grad, Strew_AttentionTensor:$key_grad,
                      Strew_AttentionTensor:$value_grad,
                      Variadic<Strew_AttentionTensor>:$input_grads);
  let assemblyFormat = [{
    $query `,` $key `,` $value `gave` $output `,` $log_sum_exp `from` $output_grad `scale` $scale
    (`with` ` ` `(` $inputs^ `)` `at` $input_maps)? attr-dict `:` functional-type(operands, results)
    $scoreRegion
  }];
  let builders = [
    // Copies the operands and the region of `forward`.
    OpBuilder<(ins "AttentionOp":$forward, "Value":$output, "Value":$logSumExp, "Value":$outputGrad,
                   CArg<"size_t", "0">:$inputGradCount)>,
  ];
}

def Strew_ScoreOp : Strew_Op<"score", [
    Pure, ParentOneOf<["AttentionOp", "AttentionGradOp"]>, SameTypeOperands, Terminator]> {
  let summary = "Gives the changed score of a `strew.attention`, and a factor for its weight";
  let arguments = (ins AnyFloat:$score, Optional<AnyFloat>:$factor);
  let hasCustomAssemblyFormat = 1;
  let builders = [OpBuilder<(ins "Value":$score), "build($_builder, $_state, score, Value());">];
}

#endif // STREW_DIALECT_ATTENTION_OP_TD
