"""runtime/strew.h and capi/strew_compiler.h, through ctypes."""

import ctypes as c
import functools
import os
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

DYNAMIC = -(2**63)
ARGUMENT, RESULT = 0, 1
CPU, CUDA = 0, 1
THREADS, TRANSPORT = 0, 5
OK, DEADLINE_EXCEEDED, CANCELLED, UNAVAILABLE = 0, 5, 6, 7
EMIT_LIBRARY, EMIT_SPMD, EMIT_SIGNATURE, EMIT_IMPORTED = range(1, 5)
DIAGNOSTICS, OUTPUT, *REPORTS = range(6)

COMPILER = "capi", "libstrew_compiler.so"

_INTEGERS = c.POINTER(c.c_int64)
_STRINGS = c.POINTER(c.c_char_p)


class Error(Exception):
    """A program could not be compiled, loaded or run."""


def _fields(**types: Any) -> list[tuple[str, Any]]:
    return list(types.items())


class _Sized(c.Structure):
    _fields_ = _fields(struct_size=c.c_size_t)

    def __init__(self, **values: object) -> None:
        super().__init__(struct_size=c.sizeof(self), **values)


class Type(c.Structure):
    _fields_ = _fields(kind=c.c_int, bits=c.c_int32)


class Range(c.Structure):
    _fields_ = _fields(start=c.c_int64, size=c.c_int64)


class ProgramInfo(_Sized):
    _fields_ = _fields(
        target=c.c_int,
        rank_count=c.c_int64,
        axis_count=c.c_int64,
        axis_names=_STRINGS,
        axis_sizes=_INTEGERS,
    )


class EntryInfo(_Sized):
    _fields_ = _fields(
        name=c.c_char_p, argument_count=c.c_int64, result_count=c.c_int64, size_count=c.c_int64
    )


class TensorInfo(_Sized):
    _fields_ = _fields(
        name=c.c_char_p,
        type=Type,
        local_type=Type,
        dimension_count=c.c_int64,
        shape=_INTEGERS,
        stride_order=_INTEGERS,
        sharding=c.c_char_p,
        combiner=c.c_int,
        alignment=c.c_int64,
        alias=c.c_int64,
        on_host=c.c_int32,
        is_size=c.c_int32,
        is_late=c.c_int32,
    )


class PieceInfo(_Sized):
    _fields_ = _fields(
        global_shape=_INTEGERS,
        shape=_INTEGERS,
        strides=_INTEGERS,
        bytes=c.c_size_t,
        range_counts=_INTEGERS,
        ranges=c.POINTER(c.POINTER(Range)),
        partial_index=c.c_int64,
        replica_index=c.c_int64,
    )


class ContextOptions(_Sized):
    _fields_ = _fields(
        target=c.c_int,
        launch=c.c_int,
        rank_count=c.c_int64,
        rank=c.c_int64,
        communicator=c.c_void_p,
        devices=c.c_void_p,
        threads_per_rank=c.c_int64,
        timeout_seconds=c.c_double,
    )


class Packet(c.Structure):
    _fields_ = _fields(peer=c.c_int64, data=c.c_void_p, bytes=c.c_size_t)


_PACKETS = c.POINTER(Packet), c.c_int64
Exchange = c.CFUNCTYPE(c.c_int, c.c_void_p, *_PACKETS, *_PACKETS, c.c_double, _INTEGERS)
Poll = c.CFUNCTYPE(c.c_int32, c.c_void_p)


class Transport(_Sized):
    _fields_ = _fields(user_data=c.c_void_p, exchange=Exchange, poll=Poll, host=c.c_char_p)


class Buffer(_Sized):
    _fields_ = _fields(
        data=c.c_void_p,
        type=Type,
        dimension_count=c.c_int64,
        shape=_INTEGERS,
        strides=_INTEGERS,
        global_shape=_INTEGERS,
        offsets=_INTEGERS,
    )


class KernelCall(_Sized):
    _fields_ = _fields(
        user_data=c.c_void_p,
        rank=c.c_int64,
        argument_count=c.c_int64,
        arguments=c.POINTER(c.POINTER(Buffer)),
        result_count=c.c_int64,
        results=c.POINTER(c.POINTER(Buffer)),
    )


Kernel = c.CFUNCTYPE(c.c_int32, c.POINTER(KernelCall))


class Strings(c.Structure):
    _fields_ = _fields(items=_STRINGS, count=c.c_int64)

    def __init__(self, texts: Sequence[str]) -> None:
        super().__init__((c.c_char_p * len(texts))(*map(str.encode, texts)), len(texts))


class Constant(c.Structure):
    _fields_ = _fields(argument=c.c_int64, data=c.c_char_p, size=c.c_size_t)


class CompileOptions(_Sized):
    _fields_ = _fields(
        emit=c.c_int,
        source_name=c.c_char_p,
        target=c.c_char_p,
        entries=Strings,
        mesh=c.c_char_p,
        arguments=Strings,
        results=Strings,
        argument_names=Strings,
        hardware=c.c_char_p,
        memory_limit=c.c_char_p,
        auto_shard=c.c_int32,
        widen_reductions=c.c_int32,
        allow_tf32=c.c_int32,
        constants=c.POINTER(Constant),
        constant_count=c.c_int64,
        reported_sizes=_INTEGERS,
        reported_size_count=c.c_int64,
        recompute=c.c_char_p,
        no_schedule=c.c_int32,
        no_back_end=c.c_int32,
        pipeline=c.c_char_p,
        microbatches=c.c_int64,
        order=c.c_char_p,
        interleave=c.c_int64,
    )


def find(package: str, name: str) -> Path:
    """Looks in $STREW_LIBRARY_PATH, and then where a wheel, an archive or a build has it."""
    root = Path(__file__).absolute().parents[2]
    given = [Path(path) for path in os.environ.get("STREW_LIBRARY_PATH", "").split(":") if path]
    folders = [
        *given,
        Path(__file__).with_name("lib"),
        root / "lib",
        root / package,
        root / "bazel-bin" / package,
    ]
    for folder in folders:
        if (folder / name).exists():
            return folder / name
    raise Error(
        f"{name} is in none of {', '.join(map(str, folders))}: "
        "run `./dev bazel build //python:strew`, or set STREW_LIBRARY_PATH"
    )


@functools.cache
def compiler() -> c.CDLL:
    library = c.CDLL(find(*COMPILER))
    library.strew_compilation_get.restype = c.POINTER(c.c_char)
    return library


@functools.cache
def runtime() -> c.CDLL:
    library = c.CDLL(find("runtime", "libstrew_runtime.so"))
    library.strew_error_message.restype = c.c_char_p
    return library


@functools.cache
def _find_function(name: str) -> Any:
    function = getattr(runtime(), f"strew_{name}")
    function.restype = c.c_void_p
    return function


def call(name: str, *arguments: object) -> None:
    """Calls a function of the runtime that may give an error. Integers are passed as 64 bits."""
    passed = [c.c_int64(each) if isinstance(each, int) else each for each in arguments]
    if address := _find_function(name)(*passed):
        error = c.c_void_p(address)
        message = runtime().strew_error_message(error).decode(errors="replace")
        runtime().strew_error_destroy(error)
        raise Error(message)


def release_with(owner: object, release: Any, *arguments: object) -> None:
    """Calls `release` once `owner` is gone, but not at exit, when a call may still be running."""
    finalizer: Any = weakref.finalize(owner, release, *arguments)
    finalizer.atexit = False


def ask[T: (c.Structure | c.c_void_p | c.c_int64)](answer: T, name: str, *arguments: object) -> T:
    """Calls a function whose last parameter takes its answer."""
    call(name, *arguments, c.byref(answer))
    return answer
