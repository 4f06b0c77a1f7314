#ifndef STREW_TRANSFORMS_PASSES_TD
#define STREW_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

class Strew_Pass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = [
    "::mlir::affine::AffineDialect", "::mlir::arith::ArithDialect", "::mlir::cf::ControlFlowDialect",
    "::mlir::complex::ComplexDialect", "::mlir::linalg::LinalgDialect", "::mlir::math::MathDialect",
    "::mlir::scf::SCFDialect", "::mlir::strew::StrewDialect", "::mlir::tensor::TensorDialect"
  ];
}

defvar Strew_CostOptions = [
  Option<"hardware", "hardware", "std::string", [{"cpu"}],
         "What prices are for: cpu, h100, a100 or a JSON profile">,
  Option<"widenReductions", "widen-reductions", "bool", "false",
         "Keep and send partial sums of bf16 as f32">,
  Option<"noImplicitCollectives", "no-implicit-collectives", "bool", "false",
         "Make any collective that no strew.redistribute asks for an error">,
  Option<"explains", "explain", "bool", "false", "Give each collective's cause as a remark">,
];

def AnnotatePass : Strew_Pass<"strew-annotate"> {
  let summary = "Annotates a file that another compiler wrote";
  let description = [{
    Does what the tools' `--entry`, `--mesh`, `--arg` and `--result` flags do. Functions that the
    entries do not reach are erased.

    ```
    --strew-annotate='mesh=dp=2,tp=4 arg={0=shard(0), replicate} result={0=S(0), R}'
    ```
  }];
  let options = [
    ListOption<"entries", "entry", "std::string",
               "The functions to keep; by default main, else the only public one">,
    Option<"mesh", "mesh", "std::string", "", "The mesh's axes, such as dp=2,tp=4">,
    ListOption<"arguments", "arg", "std::string", "An argument's number or name, = and its placements">,
    ListOption<"results", "result", "std::string", "A result's number, = and its placements">,
  ];
}

def DecomposeMatmulPass : Strew_Pass<"strew-decompose-matmul"> {
  let summary = "Rewrites `strew.matmul` as an einsum that keeps all dimensions apart";
  let description = [{
    Batch dimensions that broadcast are squeezed away.

    ```mlir
    %y = strew.matmul %x, %w : (tensor<8x16x32xf32>, tensor<1x32x64xf32>) -> tensor<8x16x64xf32>
    // becomes
    %v = strew.view %w : (tensor<1x32x64xf32>) -> tensor<32x64xf32>
    %y = strew.einsum "abd,dc->abc" %x, %v
        : (tensor<8x16x32xf32>, tensor<32x64xf32>) -> tensor<8x16x64xf32>
    ```
  }];
}

def NormalizePass : Strew_Pass<"strew-normalize"> {
  let summary = "Inlines calls and rewrites ops into the forms that have rules";
  let description = [{
    The passes below do this themselves where it is still to be done.

    | From | To |
    |---|---|
    | `strew.matmul` | `strew.einsum` |
    | `tensor.reshape`, `collapse_shape`, `expand_shape` | `strew.view` |
    | `strew.cat`, `strew.repeat` | `tensor.concat`; `linalg.broadcast` between views |
    | Elementwise ops on tensors, `linalg.map`, `linalg.softmax`, `tensor.generate` | `linalg.generic` |
    | Splat constants, `tensor.splat` | `linalg.fill` |
    | An `outs` that is never read | `tensor.empty` |
    | `strew.sharding` on an op or a callee's signature | `strew.redistribute` |
  }];
}

def FoldViewMatmulPass : Strew_Pass<"strew-fold-view-matmul"> {
  let summary = "Turns view -> matrix product -> view into an einsum";
  let description = [{
    Dimensions that were flattened for a product stay apart, through the pointwise ops and reductions
    around it too, and transposes and broadcasts of its operands become its indexing.

    ```mlir
    %f = strew.view %x : (tensor<8x16x32xf32>) -> tensor<128x32xf32>
    %p = strew.matmul %f, %w : (tensor<128x32xf32>, tensor<32x64xf32>) -> tensor<128x64xf32>
    %y = strew.view %p : (tensor<128x64xf32>) -> tensor<8x16x64xf32>
    // becomes
    %y = strew.einsum "abd,dc->abc" %x, %w
        : (tensor<8x16x32xf32>, tensor<32x64xf32>) -> tensor<8x16x64xf32>
    ```
  }];
}

def PropagatePass : Strew_Pass<"strew-propagate"> {
  let summary = "Chooses every open placement and each op's strategy, by cost";
  let description = [{
    Closes the shardings of arguments, results and redistributions, and records on each op what its
    operands and results must be. Strategies that are recorded already stay. An op that has no rule
    runs replicated, with a warning.

    ```mlir
    %y = strew.einsum "ac,cb->ab" %x, %w {
        strew.operand_shardings = [#strew.sharding<@mesh, [shard(1)]>,
                                   #strew.sharding<@mesh, [shard(0)]>],
        strew.result_shardings = [#strew.sharding<@mesh, [partial(sum)]>]} : ...
    ```
  }];
  let options = Strew_CostOptions;
}

def AutoShardPass : Strew_Pass<"strew-auto-shard"> {
  let summary = "Chooses all open placements and strategies together, within a limit on memory";
  let description = [{
    Records its choices as `--strew-propagate` does, and so gives a saved plan. It also uses axes
    that no annotation does, and its plan is never dearer than a propagated one that fits.
    [Planning](../planning.md) describes the solver.
  }];
  let options = !listconcat(Strew_CostOptions, [
    Option<"memoryLimit", "memory-limit", "std::string", "",
           "The most bytes that a rank may hold at once, such as 40GiB">,
  ]);
}

def PartitionPass : Strew_Pass<"strew-partition"> {
  let summary = "Makes the local program, with explicit collectives";
  let description = [{
    Follows the recorded strategies, after choosing any that are missing as `--strew-propagate` does.
    [The local program](../local-program.md) describes the result.
  }];
  let options = Strew_CostOptions;
}

#endif // STREW_TRANSFORMS_PASSES_TD
