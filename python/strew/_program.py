"""A compiled program, called on whole arrays."""

import ctypes as c
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _arrays, _native
from ._arrays import Array
from ._native import ask, call
from ._placements import suggest
from ._ranks import Call, Cancellation, Handle, Pieces, Tensor
from ._report import Report
from ._threads import Turns, interruptibly


@dataclass(frozen=True)
class Piece:
    """A rank's part of a kernel's argument or result. It is valid until the kernel returns."""

    data: Array
    global_shape: tuple[int, ...]
    offsets: tuple[int, ...]


type Kernel = Callable[[list[Piece], list[Piece]], None]


@dataclass(frozen=True)
class Convention:
    """How a framework's calls map to the entry's flat arguments and results."""

    # With none, keywords are the arguments' own names.
    flatten: Callable[[tuple[Any, ...], Mapping[str, Any]], Sequence[Any]] | None = None
    unflatten: Callable[[list[Array]], Any] = lambda flat: flat[0] if len(flat) == 1 else (*flat,)


def _to_piece(buffer: _native.Buffer, *, writable: bool) -> Piece:
    count, dtype = buffer.dimension_count, _arrays.to_dtype(buffer.type)
    data = np.empty(buffer.shape[:count], dtype)
    if data.size:
        memory = (c.c_char * data.nbytes).from_address(buffer.data)
        data = np.frombuffer(memory, dtype).reshape(data.shape)
    data.flags.writeable = writable
    return Piece(data, tuple(buffer.global_shape[:count]), tuple(buffer.offsets[:count]))


def _wrap(kernel: Kernel, failures: list[BaseException]) -> object:
    def run(pointer: Any) -> int:
        given = pointer.contents
        try:
            kernel(
                [_to_piece(b[0], writable=False) for b in given.arguments[: given.argument_count]],
                [_to_piece(b[0], writable=True) for b in given.results[: given.result_count]],
            )
        except BaseException as failure:  # It cannot cross the runtime, so the call raises it.
            failures.append(failure)
            return 1
        return 0

    return _native.Kernel(run)


class Program:
    """An entry with its ranks, which are threads of this process. `compile` and `load` make one."""

    def __init__(
        self,
        handle: Handle,
        entry: str | None,
        kernels: Mapping[str, Kernel],
        convention: Convention,
        report: Report | None = None,
    ) -> None:
        self._handle, self._convention, self._report = handle, convention, report
        self._entry = ask(c.c_int64(), "program_find_entry", handle, entry and entry.encode()).value
        counts = ask(_native.EntryInfo(), "entry_describe", handle, self._entry)
        self._arguments, self._results = (
            [Tensor(handle, self._entry, role, index) for index in range(count)]
            for role, count in enumerate([counts.argument_count, counts.result_count])
        )
        info = ask(_native.ProgramInfo(), "program_describe", handle)
        self._options = _native.ContextOptions(target=info.target, rank_count=info.rank_count)
        if kernels and info.target:
            raise ValueError("kernels written in Python run only on the CPU")
        self._failures: list[BaseException] = []
        self._kernels = {name: _wrap(kernel, self._failures) for name, kernel in kernels.items()}
        for name, kernel in self._kernels.items():
            call("program_bind_kernel", handle, name.encode(), kernel, None)

        self._turns = Turns()
        # Made by the first call, so that a plan for devices that are not here can still be read.
        self._context: Handle | None = None
        self._call: Call | None = None
        self._waiting: dict[Tensor, Array] = {}
        self._placed: dict[Tensor, Pieces] = {}
        self._placed_sizes: dict[Tensor, list[int]] = {}

    @property
    def report(self) -> Report:
        """The plan. A notebook shows it as a page."""
        if self._report is None:
            raise _native.Error("a loaded library has no report: use strew-compile --report")
        return self._report

    @property
    def argument_names(self) -> list[str]:
        return [argument.name for argument in self._arguments]

    def place(self, weights: Mapping[str, Any]) -> None:
        """Fixes arguments by name, so that calls leave them out.

        The next call copies them to the ranks, where they stay; do not change them before it. One
        that a result aliases is updated there by each call.
        """
        named = dict(zip(self.argument_names, self._arguments, strict=True))
        for name in weights.keys() - named.keys():
            raise ValueError(f"no argument is named {name!r}{suggest(name, named)}")
        arrays = {named[name]: named[name].accept(value) for name, value in weights.items()}
        with self._turns:
            self._waiting |= arrays
            self._placed_sizes |= {tensor: tensor.sizes(array) for tensor, array in arrays.items()}

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Takes the arguments that are not placed, as NumPy or DLPack arrays. Gives NumPy's."""
        free = [tensor for tensor in self._arguments if tensor not in self._placed_sizes]
        if self._convention.flatten:
            values = self._convention.flatten(inputs, named)
        else:
            rest = [tensor.name for tensor in free[len(inputs) :]]
            for name in named.keys() - set(rest):
                raise TypeError(f"no argument {name!r} is left to give{suggest(name, rest)}")
            values = [*inputs, *(named[name] for name in rest if name in named)]
        if len(values) != len(free):
            names = ", ".join(tensor.name for tensor in free)
            raise TypeError(f"expected {len(free)} arrays ({names}), but got {len(values)}")
        given = {t: t.accept(value) for t, value in zip(free, values, strict=True)}
        cancellation = Cancellation()

        def run() -> list[Array]:
            with self._turns:
                return self._run(given, cancellation)

        return self._convention.unflatten(interruptibly(run, cancellation.request))

    def _prepare(self, given: Mapping[Tensor, Array]) -> Call:
        known = self._placed_sizes | {t: t.sizes(array) for t, array in given.items()}
        sizes = [size for tensor in self._arguments for size in known[tensor]]
        self._context = self._context or Handle("context", "create", c.byref(self._options))
        if self._call is None or self._call.sizes != sizes or self._call.is_cancelled:
            self._call = None  # Or the ranks would hold two workspaces at once.
            self._call = Call(self._context, self._handle, self._entry, self._options, sizes)
        return self._call

    def _run(self, given: Mapping[Tensor, Array], cancellation: Cancellation) -> list[Array]:
        step = self._prepare(given)
        for tensor in list(self._waiting):
            self._placed[tensor] = step.scatter(tensor, self._waiting[tensor])
            del self._waiting[tensor]
        buffers = self._placed | {t: step.scatter(t, array) for t, array in given.items()}
        buffers |= {result: step.room_for(result) for result in self._results if result.alias < 0}
        self._failures.clear()
        try:
            cancellation.run(step, list(buffers.items()))
        except _native.Error as error:
            raise error from next(iter(self._failures), None)
        return [
            step.gather(r, buffers[r if r.alias < 0 else self._arguments[r.alias]])
            for r in self._results
        ]
