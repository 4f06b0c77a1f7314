#ifndef STREW_DIALECT_INDEXED_OPS_TD
#define STREW_DIALECT_INDEXED_OPS_TD

include "dialect/tablegen/Base.td"
include "mlir/IR/EnumAttr.td"
include "mlir/Interfaces/DestinationStyleOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Strew_ScatterKind : I32EnumAttr<"ScatterKind", "how an update changes its element", [
    I32EnumAttrCase<"Set", 0, "set">,
    I32EnumAttrCase<"Add", 1, "add">,
    I32EnumAttrCase<"Multiply", 2, "multiply">,
    I32EnumAttrCase<"Max", 3, "max">,
    I32EnumAttrCase<"Min", 4, "min">]> {
  let cppNamespace = "::mlir::strew";
}

def Strew_Indices : RankedTensorOf<[I32, I64, Index]>;

def Strew_ScatterOp : Strew_Op<"scatter", [
    Pure, AttrSizedOperandSegments, DestinationStyleOpInterface]> {
  let summary = "Changes a table at indices that are known at run time";
  let description = [{
    ```mlir
    // table[ids[p], c] += rows[p, c]
    %new = strew.scatter add "pc,p->*c" %rows at %ids into %table
        : (tensor<?x8xf32>, tensor<?xi64>, tensor<100x8xf32>) -> tensor<100x8xf32>
    ```

    As in an einsum, each letter is a loop. The subscripts are those of the updates, then those of
    the indices, and after the arrow those of the table. Each `*` there takes the next tensor of
    indices. `0` stands for a dimension of size 1 that is broadcast.

    An update does `set`, `add`, `multiply`, `max` or `min`. Integers are signed, NaN is kept, and
    floats accumulate [as in any sum](../backends.md#sums). Updates of one element apply in order,
    with the alphabet's first letter as the outermost loop, so the last `set` wins on every target.
    An index out of range fails the call. With `drop`, its update is left out.

    A region may compute the updates, for one table or for several of one shape. It takes an element
    of each operand before `at`, and then one of each table. Only `set` may use the latter.

    ```mlir
    %new = strew.scatter set "p,p->*" %x at %ids into %table drop
        : (tensor<8xi32>, tensor<8xi32>, tensor<100xi32>) -> tensor<100xi32> by {
    ^bb0(%given: i32, %old: i32):
      %most = arith.maxui %old, %given : i32
      strew.update %most : i32
    }
    ```

    Ranks may divide any dimension of the table, and each applies the updates that fall to its piece.
    Except for `set`, they may also divide the other letters, which makes the table partial.
  }];
  let arguments = (ins Strew_ScatterKind:$kind, StrAttr:$subscripts,
                       Variadic<AnyRankedTensor>:$updates, Variadic<Strew_Indices>:$indices,
                       Variadic<AnyRankedTensor>:$tables, UnitAttr:$drop);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let regions = (region MaxSizedRegion<1>:$formula);
  let assemblyFormat = [{
    $kind $subscripts $updates (`at` $indices^)? `into` $tables (`drop` $drop^)? attr-dict
    `:` functional-type(operands, results) (`by` $formula^)?
  }];
  let builders = [
    // `maps` are those of the updates and of the indices. Their first loops are the tables'
    // dimensions, and those that none of them uses are the addressed ones.
    OpBuilder<(ins "ScatterKind":$kind, "ArrayRef<AffineMap>":$maps, "ValueRange":$updates,
                   "ValueRange":$indices, "ValueRange":$tables, "bool":$drop)>
  ];
  let extraClassDeclaration = [{
    MutableOperandRange getDpsInitsMutable() { return getTablesMutable(); }
    RankedTensorType getTableType() { return cast<RankedTensorType>(getTables()[0].getType()); }
    /// One for each operand. The loops are the tables' dimensions, and then the other letters.
    SmallVector<AffineMap> getIndexingMaps();
    /// The tables' dimension for each tensor of indices.
    SmallVector<int64_t> getAddressedDims();
    /// None for `set`.
    std::optional<Combiner> getCombiner();
  }];
  let hasVerifier = 1;
}

def Strew_UpdateOp : Strew_Op<"update", [Pure, HasParent<"ScatterOp">, Terminator]> {
  let summary = "Gives a `strew.scatter` the update for each of its tables";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
}

def Strew_RandomOp : Strew_Op<"random", [Pure]> {
  let summary = "Random bits, as a function of a key and of each element's index";
  let description = [{
    ```mlir
    %bits = strew.random %key sizes(%rows) : tensor<?x8xi32>
    ```

    The key is an i64, and an element's *counter* is its row-major position in the whole tensor. Its
    bits are Threefry-2x32, with 20 rounds, of the two. They equal those of `jax.random.bits`, for
    the key whose data is the upper and the lower half of `%key`.

    Ranks may divide any dimension, with no traffic and the same values. A user that needs another
    sharding makes its own piece.
  }];
  let arguments = (ins I64:$key, Variadic<Index>:$sizes);
  let results = (outs RankedTensorOf<[I8, I16, I32, I64]>:$result);
  let assemblyFormat = "$key (`sizes` `(` $sizes^ `)`)? attr-dict `:` type($result)";
  let builders = [
    OpBuilder<(ins "Value":$key, "ArrayRef<OpFoldResult>":$sizes, "Type":$element)>
  ];
  let hasVerifier = 1;
}

def Strew_Runs : RankedTensorOf<[I32, I64]>;

class Strew_GroupedOp<string mnemonic> : Strew_Op<mnemonic, [Pure]> {
  let arguments = (ins AnyRankedTensor:$lhs, AnyRankedTensor:$rhs, Strew_Runs:$ends,
                       Optional<Strew_Runs>:$starts);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = [{
    $lhs `,` $rhs `ends` $ends (`starts` $starts^)? attr-dict `:` functional-type(operands, results)
  }];
  let extraClassDeclaration = [{
    /// One for each operand and the result, over the loops of `GroupedLoop`.
    SmallVector<AffineMap> getIndexingMaps();
  }];
  let hasVerifier = 1;
}

def Strew_GroupedMatmulOp : Strew_GroupedOp<"grouped_matmul"> {
  let summary = "Multiplies each run of rows by a matrix of its own";
  let description = [{
    ```mlir
    %y = strew.grouped_matmul %x, %w ends %ends
        : (tensor<?x64xf32>, tensor<8x64x32xf32>, tensor<8xi32>) -> tensor<?x32xf32>
    ```

    Run g has the rows from `ends[g - 1]`, or from 0, up to `ends[g]`, and is multiplied by `w[g]`.
    A run may be empty, and rows in no run give zeros. The call fails if the ends fall, or lie past
    the last row. The result's elements may be wider than the operands'.

    Ranks may divide the groups, the rows, the columns and the contracted dimension. If they divide
    the groups, each multiplies only its own runs, and the result is a partial sum. For that,
    normalising adds `starts`, of which each but the first is the end before it. With those, runs
    are cut to the rows that there are, so the op means the same on a range of them.

    If an axis divides both the rows and the groups, [each run travels](../experts.md) to its matrix.

    The gradient of `%x` is this op again, on the transposed matrices.
  }];
}

def Strew_GroupedMatmulGradOp : Strew_GroupedOp<"grouped_matmul_grad"> {
  let summary = "The gradient of the matrices of a `strew.grouped_matmul`";
  let description = [{
    ```mlir
    %dw = strew.grouped_matmul_grad %x, %dy ends %ends
        : (tensor<?x64xf32>, tensor<?x32xf32>, tensor<8xi32>) -> tensor<8x64x32xf32>
    ```

    Matrix g is the transpose of run g of `%x` times that of `%dy`, or zeros if the run is empty.
    Ranks may divide every dimension. If they divide the rows, the result is a partial sum.
  }];
}

#endif // STREW_DIALECT_INDEXED_OPS_TD
