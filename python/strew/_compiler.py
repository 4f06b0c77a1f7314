"""Calls the compiler, unless the cache has its answer."""

import ctypes as c
import dataclasses
import json
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from . import _cache, _native
from ._native import Strings
from ._placements import Flags
from ._progress import progress
from ._report import Report
from ._threads import interruptibly


@dataclass(frozen=True)
class Request:
    """A source with the fields of `strew_compile_options`."""

    text: bytes
    source_name: str = "<source>"
    argument_names: Sequence[str] = ()
    emit: int = _native.EMIT_LIBRARY
    target: str = "cpu"
    entry: str | None = None
    mesh: Mapping[str, int] = field(default_factory=dict)
    flags: Flags = field(default_factory=Flags)
    hardware: str = ""
    memory_limit: int | str | None = None
    auto: bool = False
    widen_reductions: bool = False
    allow_tf32: bool = False
    # The bytes of the arguments that become constants, by position.
    constants: Mapping[int, bytes] = field(default_factory=dict)
    reported_sizes: Sequence[int] = ()
    recompute: str = "auto"
    counts_back_end: bool = True
    pipeline: str = ""
    microbatches: int = 0
    order: str = "1f1b"
    interleave: int = 1

    def emitting(self, emit: int) -> "Request":
        return dataclasses.replace(self, emit=emit)

    def digest(self) -> str:
        profile = Path(self.hardware).read_bytes() if os.path.isfile(self.hardware) else b""
        rest = dataclasses.replace(self, text=b"", constants=dict.fromkeys(self.constants, b""))
        toolkit = os.environb.get(b"STREW_CUDA_TOOLKIT", b"")
        return _cache.digest(
            [self.text, ascii(rest).encode(), profile, toolkit, *self.constants.values()]
        )


def locate_hardware(hardware: str | os.PathLike[str]) -> str:
    """A profile's name, or a path that holds in any folder."""
    return os.path.abspath(hardware) if os.path.isfile(hardware) else os.fspath(hardware)


@dataclass(frozen=True)
class Answer:
    output: bytes
    diagnostics: str
    report: Report

    def pack(self) -> bytes:
        texts = [self.diagnostics, *dataclasses.astuple(self.report)]
        return json.dumps(texts).encode() + b"\n" + self.output

    @staticmethod
    def unpack(packed: bytes) -> "Answer":
        texts, _, output = packed.partition(b"\n")
        diagnostics, *report = json.loads(texts)
        return Answer(output, diagnostics, Report(*report))

    def warn(self) -> None:
        if self.diagnostics:
            warnings.warn(self.diagnostics.rstrip(), stacklevel=3)


def _to_options(request: Request) -> _native.CompileOptions:
    constants = [_native.Constant(i, data, len(data)) for i, data in request.constants.items()]
    return _native.CompileOptions(
        emit=request.emit,
        source_name=os.fsencode(request.source_name),
        target=request.target.encode(),
        entries=Strings([request.entry] if request.entry else []),
        mesh=",".join(f"{axis}={size}" for axis, size in request.mesh.items()).encode(),
        arguments=Strings([*request.flags.arguments]),
        results=Strings([*request.flags.results]),
        argument_names=Strings(request.argument_names),
        hardware=os.fsencode(request.hardware),
        memory_limit=b"" if request.memory_limit is None else str(request.memory_limit).encode(),
        auto_shard=request.auto,
        widen_reductions=request.widen_reductions,
        allow_tf32=request.allow_tf32,
        constants=(_native.Constant * len(constants))(*constants),
        constant_count=len(constants),
        reported_sizes=(c.c_int64 * len(request.reported_sizes))(*request.reported_sizes),
        reported_size_count=len(request.reported_sizes),
        recompute=request.recompute.encode(),
        no_back_end=not request.counts_back_end,
        pipeline=request.pipeline.encode(),
        microbatches=request.microbatches,
        order=request.order.encode(),
        interleave=request.interleave,
    )


def _compile(request: Request) -> Answer:
    compiler, compilation, size = _native.compiler(), c.c_void_p(), c.c_size_t(len(request.text))

    def get(product: int) -> bytes:
        start = compiler.strew_compilation_get(compilation, product, c.byref(size))
        return bytes(start[: size.value])

    options = _to_options(request)
    try:
        failed = compiler.strew_compile(request.text, size, c.byref(options), c.byref(compilation))
        diagnostics, fields, *texts = (
            get(product).decode(errors="replace")
            for product in (_native.DIAGNOSTICS, *_native.REPORTS)
        )
        if failed:
            raise _native.Error(request.flags.reword(diagnostics).rstrip())
        report = Report(json.loads(fields or "{}"), *texts)
        return Answer(get(_native.OUTPUT), diagnostics, report)
    finally:
        compiler.strew_compilation_destroy(compilation)


def ask(request: Request) -> Answer:
    """For what is quick to make, or will not be asked for again."""
    with progress("compiling"):
        return interruptibly(lambda: _compile(request))


def ask_cached(request: Request) -> Answer:
    key = request.digest()
    if packed := _cache.read(key):
        return Answer.unpack(packed)
    answer = ask(request)
    _cache.write(key, answer.pack())
    return answer
