"""The ways to get a program."""

import ctypes as c
import json
import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from . import _files, _native
from ._arrays import Array
from ._native import Strings
from ._placements import Flags, Placements, to_flags
from ._program import Convention, Kernel, Program
from ._ranks import Handle
from ._report import Report
from ._source import Source
from ._threads import interruptibly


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


class _Compilation:
    """What the compiler made. One that Ctrl-C abandons is freed when it ends."""

    def __init__(
        self, source: Source, options: _native.CompileOptions, flags: Flags | None = None
    ) -> None:
        compiler, size = _native.compiler(), c.c_size_t(len(source.text))
        self._as_parameter_ = c.c_void_p()
        _native.release_with(self, compiler.strew_compilation_destroy, self._as_parameter_)
        if interruptibly(
            lambda: compiler.strew_compile(
                source.text, size, c.byref(options), c.byref(self._as_parameter_)
            )
        ):
            raise _native.Error((flags or Flags()).reword(self.get(_native.DIAGNOSTICS)).rstrip())

    def get(self, product: int) -> str:
        text: bytes = _native.compiler().strew_compilation_get(self, product, None)
        return text.decode(errors="replace")

    def output(self) -> bytes:
        size = c.c_size_t()
        get = _native.compiler()["strew_compilation_get"]  # A copy that does not stop at a zero.
        get.restype = c.POINTER(c.c_char)
        start = get(self, _native.OUTPUT, c.byref(size))
        return bytes(start[: size.value])

    def warn(self) -> None:
        if diagnostics := self.get(_native.DIAGNOSTICS):
            warnings.warn(diagnostics.rstrip(), stacklevel=3)


def _emit(
    kind: int, source: Source, given: _native.CompileOptions, constants: Mapping[str, Array]
) -> _Compilation:
    """Compiles with these arguments made constants."""
    options = _native.CompileOptions.from_buffer_copy(given)
    listed = [
        _native.Constant(source.argument_names.index(name), array.tobytes(), array.nbytes)
        for name, array in constants.items()
    ]
    options.emit, options.constant_count = kind, len(listed)
    options.constants = (_native.Constant * len(listed))(*listed)
    options.original = given  # It keeps the strings alive, also after Ctrl-C.
    return _Compilation(source, options)


def print_imported(source: Source, constants: Mapping[str, Array]) -> bytes:
    """The program in strew's own ops, with its names."""
    options = _native.CompileOptions(
        source_name=os.fsencode(source.name),
        argument_names=Strings(source.argument_names),
    )
    compilation = _emit(_native.EMIT_IMPORTED, source, options, constants)
    compilation.warn()
    return compilation.output()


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

    The rest are as the flags of strew-compile.
    """
    if not isinstance(mesh or {}, Mapping):
        raise TypeError(f"mesh must be like {{'dp': 2, 'tp': 4}}, not a {type(mesh).__name__}")
    source = _read(model, inputs, kwargs or {}, dynamic_shapes, rules or {})
    if target.strip().lower().startswith("cuda"):
        source.refuse_kernels("a program on GPUs")
    owner = source.convention.owner
    options = _native.CompileOptions(
        emit=_native.EMIT_SIGNATURE,
        source_name=os.fsencode(source.name),
        target=target.encode(),
        entries=Strings([entry] if entry else []),
        mesh=",".join(f"{axis}={size}" for axis, size in (mesh or {}).items()).encode(),
        argument_names=Strings(source.argument_names),
        # `save` may be called from another folder.
        hardware=os.fsencode(os.path.abspath(hardware) if os.path.isfile(hardware) else hardware),
        memory_limit=b"" if memory_limit is None else str(memory_limit).encode(),
        auto_shard=auto,
        widen_reductions=widen_reductions,
    )
    flags = Flags()
    if placements or results:
        signature = json.loads(_Compilation(source, options).output())
        flags = to_flags(placements or {}, results or {}, signature, owner.aliases if owner else {})
        options.arguments, options.results = Strings([*flags.arguments]), Strings([*flags.results])

    options.emit = _native.EMIT_CODE
    compilation = _Compilation(source, options, flags)
    compilation.warn()
    report = Report(
        json.loads(compilation.get(_native.REPORT_JSON) or "{}"),
        compilation.get(_native.REPORT_TABLE),
        compilation.get(_native.REPORT_HTML),
    )
    code = _native.compiler().strew_compilation_take_code(compilation)
    handle = Handle("program", "adopt", *map(c.c_void_p, (code.library, code.release, code.owner)))

    def build_library(path: Path, constants: Mapping[str, Array]) -> bytes:
        source.refuse_kernels("a library")
        _files.check_output(path, ".so", [Path(model)] if isinstance(model, os.PathLike) else [])
        return _emit(_native.EMIT_LIBRARY, source, options, constants).output()

    bound = {**source.kernels, **(kernels or {})}
    return Program(handle, entry, bound, source.convention, report, build_library)


def load(
    path: str | os.PathLike[str],
    *,
    entry: str | None = None,
    kernels: Mapping[str, Kernel] | None = None,
) -> Program:
    """Loads a library from strew-compile or `Program.save`. That runs its code, and needs no LLVM."""
    handle = Handle("program", "load", os.fsencode(os.path.abspath(path)))
    return Program(handle, entry, kernels or {}, Convention())
