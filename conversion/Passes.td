#ifndef STREW_CONVERSION_PASSES_TD
#define STREW_CONVERSION_PASSES_TD

include "mlir/Pass/PassBase.td"

def ToHost : Pass<"strew-to-host", "::mlir::ModuleOp"> {
  let summary = "Turn the local program into kernels, products and collectives on strided memory";
  let description = [{
    Fuses pointwise ops into their consumers, folds transposes, broadcasts, slices and reshapes into
    strides, and writes results where they are wanted. It takes the products that the CPU's BLAS does.

    ```mlir
    %t = linalg.transpose ins(%w : tensor<8x4xf32>) outs(%e : tensor<4x8xf32>) permutation = [1, 0]
    %y = strew.einsum "mk,kn->mn" %x, %t : (tensor<2x4xf32>, tensor<4x8xf32>) -> tensor<2x8xf32>
    // becomes
    %b = strew_host.view %w[0] sizes [4, 8] strides [1, 4] : <f32>
    strew_host.product %a, %b to %c : <f32>, <f32> to <f32>
    ```
  }];
}

def GroupRows : Pass<"strew-group-rows", "::mlir::ModuleOp"> {
  let summary = "Join kernels that work row by row";
  let description = [{
    The four kernels of a softmax become one of four stages. A row's maximum and sum become
    `strew_host.local`s, and take no memory.
  }];
}

def TileChains : Pass<"strew-tile-chains", "::mlir::ModuleOp"> {
  let summary = "Run product, row-wise kernels and product a few rows at a time";
  let description = [{
    The chain moves into a `strew_host.parallel` over tiles of rows, and its temporaries shrink to
    one tile for each thread. Attention's scores then stay in the cache.
  }];
}

def ShareKernels : Pass<"strew-share-kernels", "::mlir::ModuleOp"> {
  let summary = "Share each large kernel among the rank's threads";
  let description = "The kernel moves into a `strew_host.parallel` over one of its parallel loops.";
}

def PlanMemory : Pass<"strew-plan-memory", "::mlir::ModuleOp"> {
  let summary = "Place all temporaries in one workspace";
  let description = [{
    Temporaries whose lives do not overlap share memory.

    ```mlir
    %t = strew_host.alloc %c512
    // becomes
    %workspace = strew_host.workspace %c1536
    %t = strew_host.advance %workspace by %c1024
    ```
  }];
  let options = [Option<"alignment", "alignment", "int64_t", "64", "In bytes: a power of two">];
}

def OutlineKernels : Pass<"strew-outline-kernels", "::mlir::ModuleOp"> {
  let summary = "Make one function of all kernels that are the same";
  let description = "Each kernel and copy becomes a `strew_host.launch`, with its loops merged.";
}

def ToCpu : Pass<"strew-to-cpu", "::mlir::ModuleOp"> {
  let summary = "Turn the local program into a host program for the CPU";
  let description = [{
    Runs `--strew-to-host`, `--strew-group-rows`, `--strew-tile-chains`, `--strew-share-kernels`,
    `--strew-plan-memory` and `--strew-outline-kernels`.
  }];
}

def CpuToLlvm : Pass<"strew-cpu-to-llvm", "::mlir::ModuleOp"> {
  let summary = "Lower a host program for the CPU to the LLVM dialect";
  let description = [{
    Kernels become loops, the other ops become calls to the runtime, and the module gains the symbol
    `strew_library`.
  }];
}

#endif // STREW_CONVERSION_PASSES_TD
