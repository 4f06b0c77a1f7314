#ifndef STREW_CONVERSION_GPU_OPS_TD
#define STREW_CONVERSION_GPU_OPS_TD

include "mlir/Dialect/GPU/IR/GPUBase.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Cuda_Dialect : Dialect {
  let name = "strew_cuda";
  let cppNamespace = "::mlir::strew::cuda";
  let summary = "Library calls among the `gpu` dialect's asynchronous ops";
  let description = [{
    Each block has one chain of tokens, which starts at a `gpu.wait async` of nothing and stands for
    the caller's stream. Collectives branch off it, and a `gpu.wait async` joins each again.
  }];
  let dependentDialects = ["::mlir::gpu::GPUDialect"];
}

class Cuda_Op<string mnemonic, list<Trait> traits = []> : Op<Cuda_Dialect, mnemonic, traits>;

class Cuda_CallOp<string mnemonic, string text>
    : Cuda_Op<mnemonic, [NoTerminator, RecursiveMemoryEffects, SingleBlock]> {
  let summary = text;
  let arguments = (ins Optional<GPU_AsyncToken>:$after);
  let results = (outs GPU_AsyncToken:$token);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let assemblyFormat = "`async` (`[` $after^ `]`)? $bodyRegion attr-dict";
}

def Cuda_CublasOp : Cuda_CallOp<"cublas", "Enqueues the product that it holds">;
def Cuda_CudnnOp : Cuda_CallOp<"cudnn", "Enqueues the routine that it holds">;
def Cuda_NcclOp : Cuda_CallOp<"nccl",
    "Enqueues the `strew_host.collective` that it holds, on the collectives' stream">;

def Cuda_AwaitOp : Cuda_Op<"await"> {
  let summary = "Where a collective must have ended";
  let description = "It keeps the collective's buffers alive until memory is planned.";
  let arguments = (ins GPU_AsyncToken:$collective, Variadic<AnyType>:$buffers);
  let assemblyFormat = "$collective `holds` $buffers attr-dict `:` type($buffers)";
}

def Cuda_FailureFlagOp : Cuda_Op<"failure_flag", [Pure]> {
  let summary = "The word in which a kernel stores the number of a failed assertion";
  let results = (outs AnyType:$pointer);
  let assemblyFormat = "attr-dict `:` type($pointer)";
}

#endif // STREW_CONVERSION_GPU_OPS_TD
