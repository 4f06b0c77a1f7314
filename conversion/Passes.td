#ifndef STREW_CONVERSION_PASSES_TD
#define STREW_CONVERSION_PASSES_TD

// The examples leave out types and operands that do not matter to them.

include "mlir/Pass/PassBase.td"

class Backend_Pass<string name> : Pass<name, "::mlir::ModuleOp">;

defvar Backend_Cuda = Option<"isCuda", "cuda", "bool", "false", "Choose for a GPU, not for the CPU">;
defvar Backend_Chip = Option<"chip", "chip", "std::string", "", "By default, sm_80 and sm_90">;

def FitTarget : Backend_Pass<"strew-fit-target"> {
  let summary = "Plans and partitions so that the back end's memory fits the limit too";
  let description = [{
    It runs `--strew-auto-shard` (or `--strew-propagate`, if there is no limit), `--strew-partition` and
    `--strew-report`, and asks the back end what a rank will really hold. If that is over the limit, it
    runs them again with less room. The tools use it whenever they have a limit or write a report.

    ```mlir
    func.func @main(%x: tensor<1024x256xf32>)
    // with --strew-fit-target=memory-limit=1MiB, on four ranks, becomes
    func.func @main(%x: tensor<256x256xf32>) attributes {strew.memory_limit = 1048576, strew.partitioned}
    ```
  }];
  let options = [
    Backend_Cuda,
    Option<"hardware", "hardware", "std::string", [{"cpu"}], "As for --strew-auto-shard">,
    Option<"memoryLimit", "memory-limit", "std::string", "", "As for --strew-auto-shard">,
  ];
}

// On tensors

def Generalize : Backend_Pass<"strew-generalize"> {
  let summary = "Leaves the local program few kinds of ops";
  let description = [{
    All computing becomes `linalg.generic`, and all joining `tensor.insert_slice`. Attention, scans, sorts
    and top-k are [expanded](../backends.md#attention). The flops of the products are counted first.
    Convolutions become [routines](../backends.md#routines), and with `cuda` other ops are offered as such.

    ```mlir
    %y = strew.einsum "mk,kn->mn" %x, %w
    // becomes
    strew_host.count_flops %c128
    %y = linalg.generic ins(%x, %w) outs(%zeros) { arith.mulf, arith.addf }
    ```
  }];
  let options = [Backend_Cuda];
}

def ExpandScatters : Backend_Pass<"strew-expand-scatters"> {
  let summary = "Makes a scatter visit only the rows that it updates";
  let description = [{
    A scatter arrives as an op that offers every update to every row. With `cuda` it stays one op, and
    the comparison that picks the row is marked. A table of f16 or bf16 to which updates are added is
    copied to f32 for that.

    ```mlir
    %y = linalg.generic ins(%ids, %updates) outs(%table)
    // becomes
    %y = scf.for %i iter_args(%t = %table) { extract_slice, linalg.generic, insert_slice }
    ```
  }];
  let options = [Backend_Cuda];
}

def SimplifyBodies : Backend_Pass<"strew-simplify-bodies"> {
  let summary = "Moves work into and out of the bodies of `linalg.generic`";
  let description = [{
    A body fetches an element that only it needs, and any input whose map divides. Sizes are computed
    before it, unused results are dropped, and `affine` ops become `arith`.

    ```mlir
    %s = tensor.extract %scale[]
    %y = linalg.generic ins(%x) { arith.mulf %in, %s }
    // becomes
    %y = linalg.generic ins(%x) { %s = tensor.extract %scale[], arith.mulf %in, %s }
    ```
  }];
}

def Fuse : Backend_Pass<"strew-fuse"> {
  let summary = "Chooses which results are never stored";
  let description = [{
    It marks a pointwise op, slice or reshape whose users will compute the elements that they need.

    ```mlir
    %e = linalg.generic ins(%x) { math.exp }
    %y = linalg.generic ins(%e) { arith.addf }
    // becomes
    %e = linalg.generic ins(%x) attrs = {strew_host.fused} { math.exp }
    %y = linalg.generic ins(%e) { arith.addf }
    ```
  }];
  let options = [Backend_Cuda];
}

def Bufferize : Backend_Pass<"strew-bufferize"> {
  let summary = "Turns tensors into kernels, products and collectives on strided memory";
  let description = [{
    Transposes, broadcasts, slices and reshapes become strides, and results are written where they are
    wanted.

    ```mlir
    %t = linalg.generic ins(%w)        // a transpose
    %y = linalg.generic ins(%x, %t)    // a matrix product
    // becomes
    %b = strew_host.view %w[0] sizes [4, 8] strides [1, 4]
    strew_host.product %a, %b to %c
    ```
  }];
  let options = [Backend_Cuda];
}

// On the host program, for both targets

def WidenSums : Backend_Pass<"strew-widen-sums"> {
  let summary = "Keeps accumulators in a type that loses no small terms";
  let description = [{
    Those of f16 and bf16 become f32. A sum of more than 8,192 terms, or of a dynamic number, becomes
    f64. Inputs and outputs keep their types.

    ```mlir
    ^bb0(%x: bf16, %sum: bf16): arith.addf %sum, %x
    // becomes
    ^bb0(%x: bf16, %sum: f32): %wide = arith.extf %x, arith.addf %sum, %wide
    ```
  }];
}

def SplitProducts : Backend_Pass<"strew-split-products"> {
  let summary = "Sums a very deep product in pieces";
  let description = [{
    The pieces are a batch, and a kernel adds their results in f64. If the depth is dynamic, a branch
    chooses when the program runs.

    ```mlir
    strew_host.product %a, %b to %c         // [1, 1048576] times [1048576, 8]
    // becomes
    strew_host.product %a, %b to %pieces    // 1024 of [1, 1024] times [1024, 8]
    strew_host.kernel { stage ins(%pieces) outs(%c) reductions 1 }
    ```
  }];
}

def GroupRows : Backend_Pass<"strew-group-rows"> {
  let summary = "Joins kernels that work row by row";
  let description = [{
    The four kernels of a softmax become one of four stages. A row's maximum and sum take no memory.
    Pointwise kernels over the same elements, such as an optimizer's, become one stage.

    ```mlir
    %max = strew_host.alloc
    strew_host.kernel rows 0 { stage }
    strew_host.kernel rows 0 { stage }
    // becomes
    strew_host.kernel rows 1 { %max = strew_host.local, stage, stage }
    ```
  }];
}

def PlanMemory : Backend_Pass<"strew-plan-memory"> {
  let summary = "Places all temporaries in one workspace";
  let description = [{
    Temporaries whose lives do not overlap share memory.

    ```mlir
    %t = strew_host.alloc %c512
    // becomes
    %workspace = strew_host.workspace %c1536
    %t = strew_host.advance %workspace by %c1024
    ```
  }];
  let options = [
    Option<"alignment", "alignment", "int64_t", "64", "In bytes: a power of two">,
    Option<"keepsApart", "apart", "bool", "false", "Allocates and frees each temporary by itself">
  ];
}

def OutlineKernels : Backend_Pass<"strew-outline-kernels"> {
  let summary = "Makes one function of all kernels that are the same";
  let description = [{
    Copies become kernels, and loops are merged where strides allow.

    ```mlir
    strew_host.kernel { stage ins(%x) outs(%y) }
    // becomes
    strew_host.launch @kernel_0(%x, %y)
    func.func private @kernel_0(%in, %out) { strew_host.kernel }
    ```
  }];
}

// For the CPU

def TileChains : Backend_Pass<"strew-tile-chains"> {
  let summary = "Runs a product, row-wise kernels and a product a few rows at a time";
  let description = [{
    The temporaries between them shrink to one tile for each thread, so attention's scores stay in the
    cache.

    ```mlir
    product, kernel, product
    // becomes
    strew_host.parallel %tiles { scf.for { product, kernel, product } }
    ```
  }];
}

def ShareKernels : Backend_Pass<"strew-share-kernels"> {
  let summary = "Shares each large kernel among the rank's threads";
  let description = [{
    ```mlir
    strew_host.kernel                                // 1024 rows
    // becomes
    strew_host.parallel %c32 { strew_host.kernel }   // a multiple of 32 rows
    ```

    Independent kernels that follow each other and do the same to different tensors, as an
    optimizer's do, share one `strew_host.parallel`.
  }];
}

def CpuToLlvm : Backend_Pass<"strew-cpu-to-llvm"> {
  let summary = "Lowers a host program for the CPU to the LLVM dialect";
  let description = [{
    Kernels become loops, and the other ops become calls to the runtime.

    ```mlir
    strew_host.entry @main
    // becomes
    llvm.func @strew.main.run
    llvm.mlir.global external constant @strew_library
    ```
  }];
}

// For CUDA

def SplitReductions : Backend_Pass<"strew-split-reductions"> {
  let summary = "Splits a long reduction with few rows, so that it fills the GPU";
  let description = [{
    ```mlir
    strew_host.stage reductions 1    // sizes [16777216]
    // becomes
    strew_host.stage reductions 1    // sizes [512, 32768]
    strew_host.stage reductions 1    // sizes [512]
    ```
  }];
}

def KeepScalarsOnDevice : Backend_Pass<"strew-keep-scalars-on-device"> {
  let summary = "Spares the host from waiting for a tensor's element";
  let description = [{
    Unless the host needs the scalar itself, each kernel that uses it computes it.

    ```mlir
    %at = strew_host.load %position[]
    %row = strew_host.view %cache[%at]
    strew_host.kernel { stage outs(%row) }
    // becomes
    strew_host.kernel { %at = load %position[], %row = view %cache[%at], stage outs(%row) }
    ```
  }];
}

def FuseBiases : Backend_Pass<"strew-fuse-biases"> {
  let summary = "Lets a product add a bias or a residual, and apply an activation or a gate";
  let description = [{
    It takes a product that starts from a row, or is followed by a kernel that does only what
    the library's epilogue can: see `strew_host.fused_product`.

    ```mlir
    strew_host.product %x, %w to %y
    strew_host.kernel { stage ins(%y, %bias) outs(%y) { arith.addf } }
    // becomes
    strew_host.fused_product %x, %w bias %bias to %y
    ```
  }];
  let options = [Option<"isCpu", "cpu", "bool", "false", "For oneDNN rather than cuBLASLt">];
}

def OverlapCollectives : Backend_Pass<"strew-overlap-collectives"> {
  let summary = "Moves collectives to their own stream, and awaits each where the schedule does";
  let description = [{
    An op that needs a collective's buffers awaits it sooner.

    ```mlir
    strew_host.in_flight 1
    strew_host.collective "all_gather" %piece to %b
    strew_host.product %x, %a to %h
    strew_host.in_flight 0
    // becomes
    %gather = strew_cuda.nccl async { strew_host.collective "all_gather" %piece to %b }
    strew_host.product %x, %a to %h
    strew_cuda.await %gather
    ```
  }];
}

def VersionKernels : Backend_Pass<"strew-version-kernels"> {
  let summary = "Gives a kernel with a dynamic last loop a version with wide accesses";
  let description = [{
    That version's sizes and strides are known to be multiples of 16 bytes. The host picks it if they are.

    ```mlir
    strew_host.kernel { ... sizes [4, %n] strides [%n, 1] ... }
    // becomes
    %m = arith.andi %n, %c-4
    scf.if %m == %n { strew_host.kernel { ... sizes [4, %m] strides [%m, 1] ... } } else { ... }
    ```
  }];
}

def MapKernels : Backend_Pass<"strew-map-kernels"> {
  let summary = "Gives each outlined kernel's loops to the GPU's threads";
  let description = [{
    It also adds the kernels that collectives need.

    ```mlir
    strew_host.launch @kernel_0(%x, %y)
    // becomes
    gpu.launch_func async @kernels::@map_0 blocks in (%c32) threads in (%c256) args(%x, %y)
    ```
  }];
}

def EnqueueWork : Backend_Pass<"strew-enqueue-work"> {
  let summary = "Orders launches, products and collectives with tokens";
  let description = [{
    ```mlir
    gpu.launch_func async @kernels::@map_0
    strew_host.product
    // becomes
    %1 = gpu.launch_func async [%0] @kernels::@map_0
    %2 = strew_cuda.cublas async [%1] { strew_host.product }
    ```
  }];
  let options = [Option<"allowsTf32", "tf32", "bool", "false", "Lets cuBLAS multiply f32 as TF32">];
}

def AssembleKernels : Backend_Pass<"strew-assemble-kernels"> {
  let summary = "Compiles the kernels to a cubin for each chip, and PTX for later ones";
  let description = [{
    ```mlir
    gpu.module @kernels
    // becomes
    gpu.binary @kernels
    ```
  }];
  let options = [Backend_Chip];
}

def GpuToLlvm : Backend_Pass<"strew-gpu-to-llvm"> {
  let summary = "Lowers a host program for CUDA to the LLVM dialect";
  let description = [{
    It compiles the kernels into one fat binary, and tokens become streams and events.

    ```mlir
    strew_host.entry @main
    gpu.module @kernels
    // becomes
    llvm.func @strew.main.run
    llvm.mlir.global external constant @strew_library
    ```
  }];
  let options = [Backend_Chip];
}

#endif // STREW_CONVERSION_PASSES_TD
