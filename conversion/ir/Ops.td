#ifndef STREW_CONVERSION_IR_OPS_TD
#define STREW_CONVERSION_IR_OPS_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/IR/OpBase.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Host_Dialect : Dialect {
  let name = "strew_host";
  let cppNamespace = "::mlir::strew::host";
  let summary = "What one rank does, in order, on strided memory";
  let description = [{
    The stage between the local program and a target. Beside these ops, a host program holds `scf`,
    `cf.assert`, and `arith`, `math` and `complex` on scalars. Memory is named by `!llvm.ptr`, and
    read and written only through views.
  }];
  let dependentDialects = ["::mlir::LLVM::LLVMDialect"];
  let useDefaultTypePrinterParser = 1;
}

def Host_ViewType : TypeDef<Host_Dialect, "View"> {
  let mnemonic = "view";
  let summary = "strided elements in memory";
  let description = "Always the result of a `strew_host.view`, which gives its sizes and strides.";
  let parameters = (ins "::mlir::Type":$elementType);
  let assemblyFormat = "`<` $elementType `>`";
}

def Host_Pointer : Type<CPred<"::mlir::strew::host::isPointer($_self)">, "pointer">,
                   BuildableType<"::mlir::strew::host::pointerType($_builder.getContext())">;

class Host_Op<string mnemonic, list<Trait> traits = []> : Op<Host_Dialect, mnemonic, traits>;

// The signature

def Host_EntryOp : Host_Op<"entry", [IsolatedFromAbove, SingleBlock, Symbol]> {
  let summary = "A function of the library";
  let description = "Its signature and attributes are those of the partitioned function.";
  let arguments = (ins SymbolNameAttr:$sym_name, FlatSymbolRefAttr:$mesh,
                       TypeAttrOf<FunctionType>:$signature, DictArrayAttr:$argument_attrs,
                       DictArrayAttr:$result_attrs);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let assemblyFormat = "$sym_name `on` $mesh $bodyRegion `:` $signature attr-dict";
}

def Host_ReturnOp : Host_Op<"return", [HasParent<"EntryOp">, Terminator]> {
  let summary = "Ends an entry, and gives the dynamic global sizes of its results";
  let arguments = (ins Variadic<Index>:$sizes);
  let assemblyFormat = "$sizes attr-dict";
}

class Host_BufferOp<string mnemonic> : Host_Op<mnemonic, [Pure]> {
  let summary = "The caller's buffer for a tensor " # mnemonic # ", dense in its stride order";
  let arguments = (ins I64Attr:$number);
  let results = (outs Host_Pointer:$pointer);
  let assemblyFormat = "$number attr-dict";
}
def Host_ArgumentOp : Host_BufferOp<"argument">;
def Host_ResultOp : Host_BufferOp<"result">;

def Host_ScalarArgumentOp : Host_Op<"scalar_argument", [Pure]> {
  let summary = "The value of a scalar argument";
  let arguments = (ins I64Attr:$number);
  let results = (outs AnyType:$value);
  let assemblyFormat = "$number attr-dict `:` type($value)";
}

def Host_ScalarResultOp : Host_Op<"scalar_result"> {
  let summary = "Sets a scalar result";
  let arguments = (ins I64Attr:$number, AnyType:$value);
  let assemblyFormat = "$number `=` $value attr-dict `:` type($value)";
}

def Host_GlobalSizeOp : Host_Op<"global_size", [Pure]> {
  let summary = "A dynamic size of a whole argument";
  let arguments = (ins I64Attr:$number, I64Attr:$dim);
  let results = (outs Index:$size);
  let assemblyFormat = "$number `dim` $dim attr-dict";
}

class Host_NumberOp<string mnemonic, string text> : Host_Op<mnemonic, [Pure]> {
  let summary = text;
  let results = (outs Index:$value);
  let assemblyFormat = "attr-dict";
}
def Host_RankOp : Host_NumberOp<"rank", "This rank's number on the mesh">;
def Host_WorkerCountOp : Host_NumberOp<"worker_count", "How many threads this rank has">;

// Memory

def Host_AllocOp : Host_Op<"alloc"> {
  let summary = "Memory that lives from its first use to its last";
  let description = [{
    `--strew-plan-memory` gives it a place in the workspace. One whose size has no bound that is
    known before the call stays, and the runtime allocates it.
  }];
  let arguments = (ins Index:$bytes);
  let results = (outs Res<Host_Pointer, "", [MemAlloc]>:$pointer);
  let assemblyFormat = "$bytes attr-dict";
}

def Host_FreeOp : Host_Op<"free"> {
  let summary = "Returns what the runtime allocated";
  let arguments = (ins Arg<Host_Pointer, "", [MemFree]>:$pointer);
  let assemblyFormat = "$pointer attr-dict";
}

def Host_WorkspaceOp : Host_Op<"workspace", [Pure, HasParent<"EntryOp">]> {
  let summary = "The caller's workspace, which must be this large";
  let arguments = (ins Index:$bytes);
  let results = (outs Host_Pointer:$pointer);
  let assemblyFormat = "$bytes attr-dict";
}

def Host_AdvanceOp : Host_Op<"advance", [Pure]> {
  let summary = "A pointer so many bytes further on";
  let arguments = (ins Host_Pointer:$base, Index:$bytes);
  let results = (outs Host_Pointer:$pointer);
  let assemblyFormat = "$base `by` $bytes attr-dict";
}

def Host_ConstantOp : Host_Op<"constant", [Pure]> {
  let summary = "Read-only elements, dense and row-major";
  let description = "With a `sharding`, they are the rank's piece of the value.";
  let arguments = (ins ElementsAttr:$value, OptionalAttr<AnyAttr>:$sharding);
  let results = (outs Host_Pointer:$pointer);
  let assemblyFormat = "attr-dict $value";
}

def Host_ViewOp : Host_Op<"view", [Pure, AttrSizedOperandSegments]> {
  let summary = "Element `i` is element `offset + sum(i * strides)` of `base`";
  let arguments = (ins Host_Pointer:$base, Variadic<Index>:$dynamic_offset,
                       Variadic<Index>:$dynamic_sizes, Variadic<Index>:$dynamic_strides,
                       DenseI64ArrayAttr:$static_offset, DenseI64ArrayAttr:$static_sizes,
                       DenseI64ArrayAttr:$static_strides);
  let results = (outs Host_ViewType:$view);
  let assemblyFormat = [{
    $base `` custom<DynamicIndexList>($dynamic_offset, $static_offset)
    `sizes` custom<DynamicIndexList>($dynamic_sizes, $static_sizes)
    `strides` custom<DynamicIndexList>($dynamic_strides, $static_strides)
    attr-dict `:` type($view)
  }];
  let hasVerifier = 1;
}

class Host_HasElementOf<string value> : TypesMatchWith<"the value is an element of the view",
    "view", value, "::llvm::cast<ViewType>($_self).getElementType()">;

def Host_LoadOp : Host_Op<"load", [Host_HasElementOf<"value">]> {
  let summary = "Reads one element, on the host or in a stage";
  let arguments = (ins Arg<Host_ViewType, "", [MemRead]>:$view, Variadic<Index>:$indices);
  let results = (outs AnyType:$value);
  let assemblyFormat = "$view `[` $indices `]` attr-dict `:` type($view)";
}

// Work

def Host_CopyOp : Host_Op<"copy", [AllTypesMatch<["source", "target"]>]> {
  let summary = "Copies between views of the same sizes that do not overlap";
  let arguments = (ins Arg<Host_ViewType, "", [MemRead]>:$source,
                       Arg<Host_ViewType, "", [MemWrite]>:$target);
  let assemblyFormat = "$source `to` $target attr-dict `:` type($source)";
}

def Host_KernelOp : Host_Op<"kernel", [NoTerminator, RecursiveMemoryEffects, SingleBlock]> {
  let summary = "Stages that run as one";
  let description = [{
    It holds `stage`s, and `local`s with their views. The first `rows` loops of all stages are the
    same parallel loops, and no row touches what another writes. In a kernel of several stages, a
    stage that reduces has no other parallel loop. A kernel of one stage has `rows = 0`.
  }];
  let arguments = (ins I64Attr:$rows);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let assemblyFormat = "`rows` $rows $bodyRegion attr-dict";
}

def Host_LocalOp : Host_Op<"local", [HasParent<"KernelOp">]> {
  let summary = "One element that is private to a row. Its views have only strides of 0";
  let arguments = (ins TypeAttr:$element_type);
  let results = (outs Res<Host_Pointer, "", [MemAlloc]>:$pointer);
  let assemblyFormat = "attr-dict `:` $element_type";
}

def Host_StageOp : Host_Op<"stage", [AttrSizedOperandSegments, HasParent<"KernelOp">, SingleBlock,
                                     DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "A nest of loops";
  let description = [{
    All its views have the same sizes, which are the loops'. Transposes, broadcasts, slices and a
    convolution's windows are in the strides. The body takes each loop's index, each input's element
    and, if the stage reduces, each output's value so far; it yields each output's element. It may
    use scalars from outside, `load`, `scf` and `cf.assert`.

    The last `reductions` loops reduce, in order. Outputs start from `inits`, or with none from what
    they hold. They have stride 0 along those loops, except in a stage that scatters: that has no
    `inits`, and updates memory in every iteration. An output overlaps an input only if the stage
    does not reduce and the two views are equal.

    Unless the stage scatters, a value so far may be a wider float than its output. It is converted
    once before the loops that reduce, and once after them.
  }];
  let arguments = (ins Variadic<Host_ViewType>:$inputs, Variadic<Host_ViewType>:$outputs,
                       Variadic<AnyType>:$inits, DefaultValuedAttr<I64Attr, "0">:$reductions);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let assemblyFormat = [{
    (`ins` `(` $inputs^ `:` type($inputs) `)`)? `outs` `(` $outputs `:` type($outputs) `)`
    (`reductions` $reductions^)? (`from` `(` $inits^ `:` type($inits) `)`)? $bodyRegion attr-dict
  }];
  let extraClassDeclaration = [{
    ::llvm::SmallVector<::mlir::OpFoldResult> getLoopSizes();
    bool scatters();
    size_t getLoopCount() { return getLoopSizes().size(); }
    size_t getParallelCount() { return getLoopCount() - getReductions(); }
    ::mlir::Block::BlockArgListType getIndices() {
      return getBody()->getArguments().take_front(getLoopCount());
    }
    ::mlir::Block::BlockArgListType getElements() {
      return getBody()->getArguments().slice(getLoopCount(), getInputs().size());
    }
    /// The inputs and then the outputs.
    ::mlir::OperandRange getViews() { return getOperands().drop_back(getInits().size()); }
    ::mlir::Block::BlockArgListType getAccumulators() {
      return getBody()->getArguments().drop_front(getLoopCount() + getInputs().size());
    }
  }];
  let hasVerifier = 1;
}

def Host_YieldOp : Host_Op<"yield", [Pure, HasParent<"StageOp">, Terminator]> {
  let summary = "Ends a stage's body";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
}

def Host_ProductOp : Host_Op<"product", [DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "A batch of matrix products, for BLAS";
  let description = [{
    The views are `[batch..., m, k]`, `[batch..., k, n]` and `[batch..., m, n]`. In each, one of the
    last two dimensions has stride 1 or size 1, and the other's stride spans it. Batch dimensions
    are merged where strides allow, and an input's batch stride may be 0. Any size may be 0.
  }];
  let arguments = (ins Host_ViewType:$lhs, Host_ViewType:$rhs, Host_ViewType:$target,
                       UnitAttr:$accumulates);
  let assemblyFormat = [{
    $lhs `,` $rhs `to` $target attr-dict `:` type($lhs) `,` type($rhs) `to` type($target)
  }];
}

def Host_FusedProductOp : Host_Op<"fused_product", [AttrSizedOperandSegments]> {
  let summary = "A `strew_host.product` with no batch, and an epilogue";
  let description = [{
    `target` is `activation(lhs x rhs + bias + addend) * factor`. The last three have the target's
    type and sizes, and the rows of all four are contiguous. `bias` has one row. `addend` may be the
    target. The activation is `relu`, `gelu` in its form with tanh, or `silu`. Only the CPU takes
    `silu` and a factor.
  }];
  let arguments = (ins Arg<Host_ViewType, "", [MemRead]>:$lhs, Arg<Host_ViewType, "", [MemRead]>:$rhs,
                       Arg<Host_ViewType, "", [MemWrite]>:$target,
                       Arg<Optional<Host_ViewType>, "", [MemRead]>:$bias,
                       Arg<Optional<Host_ViewType>, "", [MemRead]>:$addend,
                       Arg<Optional<Host_ViewType>, "", [MemRead]>:$factor,
                       OptionalAttr<StrAttr>:$activation);
  let assemblyFormat = [{
    $lhs `,` $rhs (`bias` $bias^ `:` type($bias))? (`plus` $addend^ `:` type($addend))?
    (`then` $activation^)? (`times` $factor^ `:` type($factor))? `to` $target attr-dict
    `:` type($lhs) `,` type($rhs) `to` type($target)
  }];
}

// Routines

def Host_RoutineOp : Host_Op<"routine", [AttrSizedOperandSegments]> {
  let summary = "Work for a library such as cuDNN or oneDNN";
  let description = [{
    `runtime/descriptor/Routines.h` lists the routines. `roles` names the sources and then the
    targets. An option is a unit, an integer, a float or an array of i64. No target overlaps another
    operand. The call fails if the library declines, unless an `offer` guards it.
  }];
  let arguments = (ins StrAttr:$routine, Arg<Variadic<Host_ViewType>, "", [MemRead]>:$sources,
                       Arg<Variadic<Host_ViewType>, "", [MemWrite]>:$targets, StrArrayAttr:$roles,
                       DictionaryAttr:$options);
  let assemblyFormat = [{
    $routine `(` $sources `)` `to` `(` $targets `)` `as` $roles $options attr-dict
    `:` functional-type($sources, $targets)
  }];
}

def Host_TensorRoutineOp : Host_Op<"tensor_routine", [AttrSizedOperandSegments, Pure]> {
  let summary = "A `routine` before bufferization";
  let description = [{
    Each result has the sizes of one of `shapes`, whose elements do not matter. `orders` has a stride
    order for each source and result, in which it must be dense. An empty one allows any strides
    that are multiples of `alignment` bytes, if the last is 1, and `[-1]` any order. Each
    operand starts at such a multiple.
  }];
  let arguments = (ins StrAttr:$routine, Variadic<AnyRankedTensor>:$sources,
                       Variadic<AnyRankedTensor>:$shapes, StrArrayAttr:$roles,
                       DictionaryAttr:$options, ArrayAttr:$orders, I64Attr:$alignment);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let assemblyFormat = [{
    $routine `(` $sources `)` `to` `(` $shapes `)` `as` $roles $options attr-dict
    `:` functional-type($sources, $shapes) `->` type($results)
  }];
}

def Host_OfferOp : Host_Op<"offer"> {
  let summary = "Whether libraries take the routines of a branch";
  let description = [{
    Its only user is an `scf.if`, whose other branch computes the same without them. It is false
    unless `condition` holds, and if a routine's sizes are not known before the call.
  }];
  let arguments = (ins Optional<I1>:$condition);
  let results = (outs I1:$accepted);
  let assemblyFormat = "(`when` $condition^)? attr-dict";
  let hasVerifier = 1;
}

def Host_PeekOp : Host_Op<"peek"> {
  let summary = "A flag that allows a faster way, or false where the host cannot wait for it";
  let description = "`flag` is a tensor or a view of one i1. A captured launch gets false.";
  let arguments = (ins Arg<AnyType, "", [MemRead]>:$flag);
  let results = (outs I1:$value);
  let assemblyFormat = "$flag attr-dict `:` type($flag)";
}

// Collectives and the rest

def Host_CollectiveOp : Host_Op<"collective", [AttrSizedOperandSegments]> {
  let summary = "A collective of the local program";
  let description = [{
    `transfer` has the attributes of the op that `kind` names, and `sizes` the dynamic sizes of the
    global shape. An all-reduce's source may be its target.
  }];
  let arguments = (ins Arg<Variadic<Host_ViewType>, "", [MemRead]>:$sources,
                       Arg<Host_ViewType, "", [MemWrite]>:$target, Variadic<Index>:$sizes,
                       StrAttr:$kind, DictionaryAttr:$transfer);
  let assemblyFormat = [{
    $kind $sources `to` $target (`sizes` `(` $sizes^ `)`)? $transfer attr-dict
    `:` type($sources) `to` type($target)
  }];
}

def Host_ExternalOp : Host_Op<"external", [AttrSizedOperandSegments]> {
  let summary = "A `strew.external`, on views that are dense and row-major";
  let arguments = (ins StrAttr:$kernel, Arg<Variadic<Host_ViewType>, "", [MemRead]>:$sources,
                       Arg<Variadic<Host_ViewType>, "", [MemWrite]>:$targets,
                       Variadic<Index>:$sizes, TypeArrayAttr:$global_types, ArrayAttr:$shardings);
  let assemblyFormat = [{
    $kernel `(` $sources `)` `to` `(` $targets `)` (`sizes` `(` $sizes^ `)`)? attr-dict
    `:` functional-type($sources, $targets)
  }];
}

def Host_BarrierOp : Host_Op<"barrier"> {
  let summary = "No work is moved across it";
  let assemblyFormat = "attr-dict";
}

def Host_InFlightOp : Host_Op<"in_flight"> {
  let summary = "From here on, only the last `count` collectives may still be running";
  let description = "A block starts with a count of 0, so each of its collectives is awaited at once.";
  let arguments = (ins I64Attr:$count);
  let assemblyFormat = "$count attr-dict";
}

def Host_PauseOp : Host_Op<"pause", [HasParent<"EntryOp">]> {
  let summary = "The results that are not late are complete, and the caller may resume later";
  let assemblyFormat = "attr-dict";
}

def Host_CountFlopsOp : Host_Op<"count_flops"> {
  let summary = "Adds to the `matmul_flops` of the statistics";
  let arguments = (ins Index:$flops);
  let assemblyFormat = "$flops attr-dict";
}

def Host_ParallelOp : Host_Op<"parallel", [NoTerminator, RecursiveMemoryEffects, SingleBlock]> {
  let summary = "Shares `[0, count)` among the rank's threads";
  let description = "The body takes the begin and end of a range, and the thread's number.";
  let arguments = (ins Index:$count);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let assemblyFormat = "$count $bodyRegion attr-dict";
}

// Lowering

def Host_LaunchOp : Host_Op<"launch"> {
  let summary = "Runs a kernel that `--strew-outline-kernels` made a function of";
  let arguments = (ins FlatSymbolRefAttr:$callee, Variadic<AnyType>:$arguments);
  let assemblyFormat = "$callee `(` $arguments `)` attr-dict `:` `(` type($arguments) `)`";
}

def Host_CheckOp : Host_Op<"check"> {
  let summary = "Returns `status` from the function unless it is zero";
  let arguments = (ins I32:$status);
  let assemblyFormat = "$status attr-dict";
}

#endif // STREW_CONVERSION_IR_OPS_TD
