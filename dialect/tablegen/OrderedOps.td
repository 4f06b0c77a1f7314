#ifndef STREW_DIALECT_ORDERED_OPS_TD
#define STREW_DIALECT_ORDERED_OPS_TD

include "dialect/tablegen/Base.td"
include "mlir/IR/EnumAttr.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Strew_ScanKind : I32EnumAttr<"ScanKind", "what a scan accumulates", [
    I32EnumAttrCase<"Sum", 0, "sum">,
    I32EnumAttrCase<"Prod", 1, "prod">,
    I32EnumAttrCase<"Max", 2, "max">,
    I32EnumAttrCase<"Min", 3, "min">,
    I32EnumAttrCase<"LogSumExp", 4, "logsumexp">]> {
  let cppNamespace = "::mlir::strew";
}

def Strew_Positions : RankedTensorOf<[I32, I64]>;

def Strew_ScanOp : Strew_Op<"scan", [Pure, AllTypesMatch<["input", "values"]>]> {
  let summary = "Running sums, products or extrema along one dimension";
  let description = [{
    Element i of the result combines the elements from the first to i, or with `reverse` from the
    last to i, by `sum`, `prod`, `max`, `min` or `logsumexp`. Floats accumulate
    [as in any sum](../backends.md#sums).

    `max` and `min` keep NaN. They take integers as signed, unless the op says `unsigned` or they are
    booleans. A second result gives the position of each extremum: of several that are equal or NaN,
    the one that the scan met last, as in `torch.cummax`.

    Ranks may divide any dimension. Along `dim`, they gather one total from each.

    ```mlir
    %sums = strew.scan sum %x dim 1 : tensor<4x?xf32>
    %best, %where = strew.scan max %x dim 1 reverse : tensor<4x?xf32>, tensor<4x?xi64>
    ```
  }];
  let arguments = (ins Strew_ScanKind:$kind, AnyRankedTensor:$input, I64Attr:$dim,
                       UnitAttr:$reverse, UnitAttr:$is_unsigned);
  let results = (outs AnyRankedTensor:$values, Optional<Strew_Positions>:$positions);
  let assemblyFormat = [{
    $kind $input `dim` $dim oilist(`reverse` $reverse | `unsigned` $is_unsigned) attr-dict
    `:` type($input) (`,` type($positions)^)?
  }];
  let builders = [
    // With an integer type for `position`, the op has both results.
    OpBuilder<(ins "ScanKind":$kind, "Value":$input, "int64_t":$dim, CArg<"bool", "false">:$reverse,
                   CArg<"bool", "false">:$isUnsigned, CArg<"Type", "Type()">:$position)>
  ];
  let extraClassDeclaration = [{
    /// The element type in which a rank's total travels to the next.
    Type getCarryType();
    /// The state before any element. A state is a value of `element`, which may be wider than the
    /// op's own, and then its position if the op gives those.
    SmallVector<Value> createStart(OpBuilder &builder, Type element);
    /// The state after two stretches, of which the scan meets `earlier` first.
    SmallVector<Value> createJoin(OpBuilder &builder, ValueRange earlier, ValueRange later);
  }];
  let hasVerifier = 1;
}

def Strew_SortOp : Strew_Op<"sort", [
    Pure,
    RangedTypesMatchWith<"results have the inputs' types", "inputs", "results",
                         "::mlir::TypeRange($_self)">]> {
  let summary = "Sorts along one dimension, and keeps equal elements in their order";
  let description = [{
    The operands have one shape, and all are moved alike. They go by the first operand's elements,
    smallest first.

    | Word | Changes the order |
    |---|---|
    | None | As in NumPy and PyTorch: NaN is the largest, -0 equals +0, false is below true, and other integers are signed |
    | `descending` | The largest comes first |
    | `unsigned` | Integers are unsigned |
    | `total` | Floats go by IEEE's total order: -NaN, -inf, ..., -0, +0, ..., inf, NaN |

    For any other order, a region takes two elements of the first operand, two of the second, and so
    on. It says whether the first of the two must precede the second.

    Ranks may divide all dimensions but `dim`.

    ```mlir
    %sorted, %from = strew.sort %x, %iota dim 1 descending : tensor<4x?xf32>, tensor<4x?xi64>
    %bySize = strew.sort %x dim 1 : tensor<4x?xf32> by {
    ^bb0(%a: f32, %b: f32):
      %m = math.absf %a : f32
      %n = math.absf %b : f32
      %less = arith.cmpf olt, %m, %n : f32
      strew.precedes %less
    }
    ```
  }];
  let arguments = (ins Variadic<AnyRankedTensor>:$inputs, I64Attr:$dim, UnitAttr:$descending,
                       UnitAttr:$is_unsigned, UnitAttr:$total);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let regions = (region MaxSizedRegion<1>:$comparator);
  let assemblyFormat = [{
    $inputs `dim` $dim oilist(`descending` $descending | `unsigned` $is_unsigned | `total` $total)
    attr-dict `:` type($inputs) (`by` $comparator^)?
  }];
  let builders = [
    OpBuilder<(ins "ValueRange":$inputs, "int64_t":$dim, CArg<"ElementOrder", "{}">:$order)>,
    // `precedes` gets one element of each operand, twice, and gives an i1 through the builder.
    OpBuilder<(ins "ValueRange":$inputs, "int64_t":$dim,
                   "function_ref<Value(ValueRange, ValueRange)>":$precedes)>
  ];
  let extraClassDeclaration = [{
    ElementOrder getOrder() { return {getDescending(), getIsUnsigned(), getTotal()}; }
  }];
  let hasVerifier = 1;
}

def Strew_PrecedesOp : Strew_Op<"precedes", [Pure, HasParent<"SortOp">, Terminator]> {
  let summary = "Gives the answer of a `strew.sort`'s comparison";
  let arguments = (ins I1:$answer);
  let assemblyFormat = "$answer attr-dict";
}

def Strew_TopKOp : Strew_Op<"top_k", [Pure]> {
  let summary = "The largest elements along one dimension, and their positions";
  let description = [{
    The first k elements of a descending `strew.sort`, or with `smallest` of an ascending one. So of
    equal elements, the lowest position comes first. k is the results' size in `dim`. It is static,
    and the input must have at least as many elements there. In a local program, a rank's piece may
    have fewer, and the places that are left get the position -1.

    Ranks may divide any dimension. Along `dim`, they gather k candidates from each.

    ```mlir
    %best, %where = strew.top_k %x dim 1 : tensor<4x?xf32> -> tensor<4x5xf32>, tensor<4x5xi64>
    ```
  }];
  let arguments = (ins AnyRankedTensor:$input, I64Attr:$dim, UnitAttr:$smallest,
                       UnitAttr:$is_unsigned, UnitAttr:$total);
  let results = (outs AnyRankedTensor:$values, Strew_Positions:$positions);
  let assemblyFormat = [{
    $input `dim` $dim oilist(`smallest` $smallest | `unsigned` $is_unsigned | `total` $total)
    attr-dict `:` type($input) `->` type($values) `,` type($positions)
  }];
  let builders = [
    // It gives the first `k` in `order`, so the largest if that descends.
    OpBuilder<(ins "Value":$input, "int64_t":$dim, "int64_t":$k, "ElementOrder":$order,
                   "Type":$position)>
  ];
  let extraClassDeclaration = [{
    int64_t getK() { return getValues().getType().getDimSize(getDim()); }
    ElementOrder getOrder() { return {!getSmallest(), getIsUnsigned(), getTotal()}; }
  }];
  let hasVerifier = 1;
}

#endif // STREW_DIALECT_ORDERED_OPS_TD
