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
         "What prices are for: cpu, a100, h100, h200, b200 or a JSON profile">,
  Option<"widenReductions", "widen-reductions", "bool", "false",
         "Keep and send partial sums of bf16 as f32">,
  Option<"noImplicitCollectives", "no-implicit-collectives", "bool", "false",
         "Make any collective that no strew.redistribute asks for an error">,
  Option<"explains", "explain", "bool", "false", "Give each collective's cause as a remark">,
];

defvar Strew_PlanningOptions = !listconcat(Strew_CostOptions, [
  Option<"explainsChoices", "explain-choices", "bool", "false",
         "Give each op's strategy, and the prices of the next best, as a remark">,
]);

def ImportPass : Strew_Pass<"strew-import"> {
  let summary = "Imports PyTorch's ATen graph, and what JAX and torch-mlir write";
  let description = [{
    Replaces the ops of `aten`, `sdy`, `stablehlo` and `tm_tensor` that [the clients' page](../clients.md#jax)
    lists, and refuses the others. The tools run it first, without being asked.

    ```mlir
    "sdy.mesh"() <{mesh = #sdy.mesh<["a"=2]>, sym_name = "mesh"}> : () -> ()
    func.func @main(%x: tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [ {"a"} ]>})
    // becomes
    strew.mesh @mesh [a = 2]
    func.func @main(%x: tensor<8xf32> {strew.sharding = #strew.sharding<@mesh, [shard(0)]>})
    ```
  }];
}

def AnnotatePass : Strew_Pass<"strew-annotate"> {
  let summary = "Annotates a file that another compiler wrote";
  let description = [{
    Does what the tools' `--entry`, `--mesh`, `--arg` and `--result` flags do. Functions that the
    entries do not reach are erased.

    ```mlir
    func.func @main(%x: tensor<8xf32>)
    // with --strew-annotate='mesh=dp=2,tp=4 arg={0=shard(0), replicate}' becomes
    strew.mesh @mesh [dp = 2, tp = 4]
    func.func @main(%x: tensor<8xf32> {strew.sharding = #strew.sharding<@mesh, [shard(0), replicate]>})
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
    | An einsum of three or more tensors, or a `linalg.generic` that is one | Einsums of two, in the order that takes the least work, unless one loop nest is as cheap |
    | `tensor.reshape`, `collapse_shape`, `expand_shape` | `strew.view` |
    | `strew.cat`, `strew.repeat` | `tensor.concat`; `linalg.broadcast` between views |
    | Elementwise ops on tensors, `linalg.map`, `linalg.softmax`, `tensor.generate` | `linalg.generic` |
    | Splat constants, `tensor.splat` | `linalg.fill` |
    | An `outs` that is never read | `tensor.empty` |
    | `strew.sharding` on an op or a callee's signature | `strew.redistribute` |

    ```mlir
    %y = math.tanh %x : tensor<8xf32>
    // becomes
    %y = linalg.generic {...} ins(%x : tensor<8xf32>) outs(%empty : tensor<8xf32>) {
    ^bb0(%element: f32, %unused: f32):
      %t = math.tanh %element : f32
      linalg.yield %t : f32
    } -> tensor<8xf32>
    ```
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

def CheckBoundsPass : Strew_Pass<"strew-check-bounds"> {
  let summary = "Makes an index, a slice or a size that is out of range an error of the call";
  let description = [{
    Adds a check wherever it cannot prove that an access is in range. The checks are scalar, so they
    change no plan, and a second run adds none. An index that differs from element to element becomes
    a `strew.checked_index`.

    ```mlir
    %y = tensor.extract_slice %x[%at] [4] [1] : tensor<16xf32> to tensor<4xf32>
    // becomes
    %fits = arith.cmpi ule, %at, %c12 : index
    cf.assert %fits, "the slice of 'tensor.extract_slice' is out of range for dimension 0 of tensor<16xf32>"
    %y = tensor.extract_slice %x[%at] [4] [1] : tensor<16xf32> to tensor<4xf32>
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
    // With %w annotated shard(0),
    %y = strew.einsum "ac,cb->ab" %x, %w : ...
    // becomes
    %y = strew.einsum "ac,cb->ab" %x, %w {
        strew.operand_shardings = [#strew.sharding<@mesh, [shard(1)]>,
                                   #strew.sharding<@mesh, [shard(0)]>],
        strew.result_shardings = [#strew.sharding<@mesh, [partial(sum)]>]} : ...
    ```
  }];
  let options = !listconcat(Strew_PlanningOptions, [
    Option<"replicates", "replicate", "bool", "false", "Replicate all that is left open">,
  ]);
}

def AutoShardPass : Strew_Pass<"strew-auto-shard"> {
  let summary = "Chooses all open placements and strategies together, within a limit on memory";
  let description = [{
    Records its choices as `--strew-propagate` does, and so gives a saved plan. It also uses axes
    that no annotation does, and its plan is never dearer than a propagated one that fits.
    [Planning](../planning.md) describes the solver.

    ```mlir
    func.func @main(%x: tensor<256x256xf32>, %w: tensor<256x256xf32>) -> ...
    // becomes
    func.func @main(%x: tensor<256x256xf32> {strew.sharding = #strew.sharding<@mesh, [shard(0)]>},
                    %w: tensor<256x256xf32> {strew.sharding = #strew.sharding<@mesh, [replicate]>})
        -> ...
    ```
  }];
  let options = !listconcat(Strew_PlanningOptions, [
    Option<"memoryLimit", "memory-limit", "std::string", "",
           "The most bytes that a rank may hold at once, such as 40GiB">,
    ListOption<"reserve", "reserve", "int64_t",
               "For each function, the bytes of the limit to leave to a back end. If nothing fits "
               "then, the leanest plan is recorded, and the caller must check it">,
    Option<"recompute", "recompute", "std::string", "",
           "What --strew-schedule will recompute, if it is to run">,
  ]);
}

def PartitionPass : Strew_Pass<"strew-partition"> {
  let summary = "Makes the local program, with explicit collectives";
  let description = [{
    Follows the recorded strategies, after choosing any that are missing as `--strew-propagate` does.
    [The local program](../local-program.md) describes the result.

    ```mlir
    %y = strew.einsum "ac,cb->ab" %x, %w {strew.operand_shardings = ...}
        : (tensor<8x128xf32>, tensor<128x64xf32>) -> tensor<8x64xf32>
    // becomes
    %p = strew.einsum "ac,cb->ab" %x, %w : (tensor<8x32xf32>, tensor<32x64xf32>) -> tensor<8x64xf32>
    %y = strew.all_reduce %p over ["tp"] from <@mesh, [partial(sum)]> to <@mesh, [replicate]> ...
    ```
  }];
  let options = Strew_CostOptions;
}

def SchedulePass : Strew_Pass<"strew-schedule"> {
  let summary = "Recomputes what does not fit, and runs collectives beside other work";
  let description = [{
    It takes the local program. It also computes a loss in chunks, joins small collectives into
    buckets, and turns large ones into rings. Collectives overlap only if the hardware is a GPU.
    [The timeline](../timeline.md#the-schedule) describes each step.

    ```mlir
    %h = strew.einsum "ac,cb->ab" %x, %a : ...
    %b = strew.all_gather %piece over ["dp"] ...
    %y = strew.einsum "ac,cb->ab" %h, %b : ...
    // becomes
    %t = strew.start -> tensor<64x64xf32> { %0 = strew.all_gather %piece over ["dp"] ... }
    %h = strew.einsum "ac,cb->ab" %x, %a : ...
    %b = strew.wait %t : tensor<64x64xf32>
    %y = strew.einsum "ac,cb->ab" %h, %b : ...
    ```
  }];
  let options = [
    Strew_CostOptions[0],
    Option<"memoryLimit", "memory-limit", "std::string", "", "As for --strew-auto-shard">,
    Option<"recompute", "recompute", "std::string", [{"auto"}], "auto, none, selective or full">,
  ];
}

def MicrobatchPass : Strew_Pass<"strew-microbatch"> {
  let summary = "Makes the program of one microbatch, as the first step to a pipeline";
  let description = [{
    It takes a normalized program, and gives it the microbatch's number as a last argument. Barriers
    mark what is combined or joined over all microbatches. Until `--strew-stages`, the pipeline's axis
    has size 1, so that the other axes are planned as usual. See [pipelines](../pipelines.md).

    ```mlir
    %loss = sum(%x @ %w)
    // becomes
    %rows = tensor.extract_slice %x[%first, 0] ...
    %loss = strew.barrier sum(%rows @ %w) {pipeline.combines = 0}
    ```
  }];
  let options = [
    Option<"axis", "axis", "std::string", "", "The mesh axis that holds the stages">,
    Option<"microbatches", "microbatches", "int64_t", "0", "By default one for each stage">,
    Option<"order", "order", "std::string", [{"1f1b"}], "gpipe, 1f1b or zero-bubble">,
    Option<"interleave", "interleave", "int64_t", "1", "The stages on each rank">,
  ];
}

def StagesPass : Strew_Pass<"strew-stages"> {
  let summary = "Cuts the local program of a microbatch into stages, and orders their passes";
  let description = [{
    The result has a branch for each rank of the pipeline's axis, with that rank's passes over all
    microbatches. Other functions stay as they are.

    ```mlir
    scf.if %isFirst {
      %h = strew.einsum ...
      strew.exchange %h over ["pp"] from <@mesh, [on(0)]> to <@mesh, [on(1)]> ...
    } else {
      %h = strew.exchange %nothing over ["pp"] from <@mesh, [on(0)]> to <@mesh, [on(1)]> ...
      %y = strew.einsum ...
    }
    ```
  }];
  let options = [Strew_CostOptions[0]];
}

def ReportPass : Strew_Pass<"strew-report"> {
  let summary = "Prints each local program's collectives, flops, peak memory and modelled time";
  let description = [{
    It changes nothing, and prints the table of `strew-compile --report=-` to standard error. Right
    after `--strew-partition`, it also gives each collective's cause.

    ```
    %y = strew.all_reduce %p over ["tp"] ... : (tensor<8x64xf32>) -> tensor<8x64xf32>
    // is listed as
    #  collective  over  ranks  bytes    count  modelled  from            to
    1  all_reduce  tp    4      2.0 KiB  1      2.4 us    [partial(sum)]  [replicate]
    ```
  }];
  let options = [Strew_CostOptions[0]];
}

def PerturbPass : Strew_Pass<"strew-perturb"> {
  let summary = "Adds random errors as large as rounding's, for `strew-run --check`";
  let description = [{
    It takes a normalized program. An external kernel gives each run its seed. Results that are exact
    in any order of summation, such as counts, stay as they are.

    ```
    %y = math.exp %x : f32
    // becomes, within a linalg op
    %e = math.exp %x : f32
    %moved = arith.addf %e, %noise : f32
    %y = arith.select %is_exact, %e, %moved : f32
    ```
  }];
  let options = [Option<"allowsTf32", "tf32", "bool", "false", "Products of f32 may round to TF32">];
}

#endif // STREW_TRANSFORMS_PASSES_TD
