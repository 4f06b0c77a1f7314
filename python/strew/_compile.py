"""The ways to get a program."""

import dataclasses
import json
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from . import _compiler, _files, _native
from ._arrays import Array
from ._compiler import Request
from ._kernels import Kernel
from ._placements import Placements, to_flags
from ._program import Convention, Program
from ._progress import progress
from ._ranks import Context, Handle, load_library
from ._source import Source


def _read(
    model: Any,
    inputs: Sequence[Any],
    kwargs: Mapping[str, Any],
    dynamic_shapes: Any,
    rules: Mapping[Any, str],
) -> Source:
    # A model of a framework means that the framework is imported already.
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    if torch and isinstance(model, torch.nn.Module):
        from ._torch import modules

        return modules.export(model, inputs, kwargs, dynamic_shapes, rules)
    if inputs or kwargs or dynamic_shapes is not None:
        raise TypeError("only a torch.nn.Module takes example inputs and dynamic_shapes")
    if torch and isinstance(model, torch.export.ExportedProgram):
        from ._torch import exported

        return exported.export(model, rules)
    if rules:
        raise TypeError("rules are for PyTorch's ops; in MLIR, give the function a strew.rule")
    # What Flax's nnx.jit lowers holds one of JAX's.
    if jax and isinstance(getattr(model, "lowered", model), jax.stages.Lowered):
        from ._jax import lowered

        return lowered.export(model)
    if isinstance(model, os.PathLike):
        return Source(Path(model).read_bytes(), os.fspath(model))
    if isinstance(model, str | bytes | bytearray):
        return Source(model.encode() if isinstance(model, str) else bytes(model))
    raise TypeError(
        "expected MLIR text, a Path, a torch.nn.Module, an ExportedProgram or "
        "jax.jit(f).lower(...), "
        f"not {type(model).__name__}"
    )


def _emit(kind: int, request: Request, constants: Mapping[str, Array]) -> _compiler.Answer:
    """Compiles with these arguments made constants."""
    fixed = {request.argument_names.index(name): x.tobytes() for name, x in constants.items()}
    return _compiler.ask(dataclasses.replace(request.emitting(kind), constants=fixed))


def print_imported(source: Source, constants: Mapping[str, Array]) -> bytes:
    """The program in strew's own ops, with its names."""
    request = Request(source.text, source.name, source.argument_names)
    answer = _emit(_native.EMIT_IMPORTED, request, constants)
    answer.warn()
    return answer.output


def compile(
    model: Any,
    *inputs: Any,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    mesh: Mapping[str, int] | None = None,
    placements: Mapping[str, Placements] | None = None,
    results: Mapping[int, Placements] | None = None,
    auto: bool = False,
    memory_limit: int | str | None = None,
    target: str = "cpu",
    hardware: str | os.PathLike[str] = "",
    entry: str | None = None,
    widen_reductions: bool = False,
    kernels: Mapping[str, Kernel] | None = None,
    rules: Mapping[Any, str] | None = None,
    context: Context | None = None,
) -> Program:
    """Shards and compiles a model.

    Args:
      model: MLIR as text or a `Path`, a `torch.nn.Module`, a `torch.export.ExportedProgram`, or
        `jax.jit(f).lower(...)`.
      inputs: For a module, example tensors. Calls use the weights that it has at the time.
      kwargs: For a module, examples of its keyword arguments.
      dynamic_shapes: For a module, the sizes that calls may choose, as for `torch.export.export`.
      mesh: Each axis's size, unless the model has a mesh.
      placements: By patterns of argument names, in which `*` fits any text. The first to fit counts.
      results: Placements by the number of a flat result.
      auto: Whether the solver chooses what is left open, within `memory_limit` on each rank.
      kernels: A function for each external kernel. Ranks call it from their own threads.
      rules: For ops that PyTorch runs, how each may be divided: `{"lib::norm": "bD,D->bD"}`.
      context: Another program's, to share its ranks and the arrays that lie on them.

    The rest are as the flags of strew-compile.
    """
    if not isinstance(mesh or {}, Mapping):
        raise TypeError(f"mesh must be like {{'dp': 2, 'tp': 4}}, not a {type(mesh).__name__}")
    with progress("tracing"):
        source = _read(model, inputs, kwargs or {}, dynamic_shapes, rules or {})
    if target.strip().lower().startswith("cuda"):
        source.refuse_kernels("a program on GPUs")
    owner = source.convention.owner
    request = Request(
        source.text,
        source.name,
        source.argument_names,
        target=target,
        entry=entry,
        mesh=dict(mesh or {}),
        hardware=_compiler.locate_hardware(hardware),
        memory_limit=memory_limit,
        auto=auto,
        widen_reductions=widen_reductions,
    )
    if placements or results:
        signature = json.loads(_emit(_native.EMIT_SIGNATURE, request, {}).output)
        flags = to_flags(placements or {}, results or {}, signature, owner.aliases if owner else {})
        request = dataclasses.replace(request, flags=flags)
    answer = _compiler.ask_cached(request)
    answer.warn()

    def build_library(path: Path, constants: Mapping[str, Array]) -> bytes:
        source.refuse_kernels("a library")
        _files.check_output(path, ".so", [Path(model)] if isinstance(model, os.PathLike) else [])
        return (_emit(_native.EMIT_LIBRARY, request, constants) if constants else answer).output

    bound = {**source.kernels, **(kernels or {})}
    handle = load_library(answer.output)
    return Program(handle, entry, bound, source.convention, context, answer.report, build_library)


def load(
    path: str | os.PathLike[str],
    *,
    entry: str | None = None,
    kernels: Mapping[str, Kernel] | None = None,
    context: Context | None = None,
) -> Program:
    """Loads a library from strew-compile or `Program.save`. That runs its code, and needs no LLVM."""
    handle = Handle("program", "load", os.fsencode(os.path.abspath(path)))
    return Program(handle, entry, kernels or {}, Convention(), context)
