"""A compiled program, called on whole arrays."""

import ctypes as c
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from . import _arrays, _files, _native
from ._arrays import Array
from ._kernels import BoundKernels, Kernel
from ._native import ask
from ._placements import suggest
from ._ranks import Call, Cancellation, Handle, Pieces, Tensor
from ._report import Report
from ._threads import Turns, interruptibly


class Owner(Protocol):
    """A module that holds some of the arguments, and whose calls may change them or its inputs."""

    # The arguments that it holds.
    names: Sequence[str]
    # The name of an argument, by any other that it goes by.
    aliases: Mapping[str, str]
    # The arguments whose new values are the entry's last results.
    changed: Sequence[str]

    def bind(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], placed: Collection[str]
    ) -> Mapping[str, Any]:
        """A call's inputs, by their arguments' names."""

    def values(self, names: Collection[str]) -> dict[str, Any]:
        """What it holds now under these names."""

    def has_values(self) -> bool:
        """Whether it holds more than shapes."""

    def find_constants(self, names: Collection[str]) -> dict[str, Any]:
        """Those of `values` that a saved program keeps: no checkpoint has them, no call changes them."""

    def holds(self, values: Mapping[str, Any]) -> set[str]:
        """The names whose values are its own."""

    def check(self, values: Mapping[str, Any]) -> None:
        """Refuses a call with these values if `update` could not do what the module would."""

    def update(self, name: str, value: Any, new: Array) -> Any:
        """Shows the caller what became of `value`. Gives the tensor that has the new values."""

    def is_copied(self, name: str, value: Any) -> bool:
        """Whether `value` is as it was at the last `note_copy`."""

    def note_copy(self, name: str, value: Any) -> None: ...

    def forget_copy(self, name: str) -> None: ...


@dataclass(frozen=True)
class Convention:
    """How a framework's calls map to the entry's flat arguments and results."""

    # With none, keywords are the arguments' own names.
    flatten: Callable[[tuple[Any, ...], Mapping[str, Any]], Sequence[Any]] | None = None
    unflatten: Callable[[list[Array]], Any] = lambda flat: flat[0] if len(flat) == 1 else (*flat,)
    # It binds calls in place of `flatten`.
    owner: Owner | None = None
    # Makes the user's call of one that takes what `flatten` does.
    adapt: Callable[[Callable[..., Any]], Callable[..., Any]] = lambda call: call
    # What `flatten` gives but the entry lacks, since the function ignores it: names by position.
    unused: Mapping[int, str] = field(default_factory=dict)


class Program:
    """An entry with its ranks, which are threads of this process. `compile` and `load` make one."""

    def __init__(
        self,
        handle: Handle,
        entry: str | None,
        kernels: Mapping[str, Kernel],
        convention: Convention,
        report: Report | None = None,
        build_library: Callable[[Path, Mapping[str, Array]], bytes] | None = None,
    ) -> None:
        self._handle, self._convention, self._report = handle, convention, report
        self._owner, self._build_library = convention.owner, build_library
        self._entry = ask(c.c_int64(), "program_find_entry", handle, entry and entry.encode()).value
        counts = ask(_native.EntryInfo(), "entry_describe", handle, self._entry)
        self._arguments, self._results = (
            [Tensor(handle, self._entry, role, index) for index in range(count)]
            for role, count in enumerate([counts.argument_count, counts.result_count])
        )
        self._named = {argument.name: argument for argument in self._arguments}
        info = ask(_native.ProgramInfo(), "program_describe", handle)
        self._options = _native.ContextOptions(target=info.target, rank_count=info.rank_count)
        if kernels and info.target:
            raise ValueError("kernels written in Python run only on the CPU")
        self._kernels = BoundKernels(kernels)
        self._kernels.bind(handle)

        self._turns = Turns()
        # Made by the first call, so that a plan for devices that are not here can still be read.
        self._context: Handle | None = None
        self._call: Call | None = None
        self._waiting: dict[Tensor, Array] = {}
        self._placed: dict[Tensor, Pieces] = {}
        self._placed_sizes: dict[Tensor, list[int]] = {}
        self._placed_unused: set[str] = set()
        # The owner's arguments, unless `place` has given them other values.
        self._followed = set(self._owner.names if self._owner else ())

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
        that a result aliases is updated there by each call. A module's own tensor is copied again,
        and then followed as before.
        """
        unused = (weights.keys() - self._named.keys()).intersection(
            self._convention.unused.values()
        )
        weights = self._untie({name: weights[name] for name in weights if name not in unused})
        arrays = {self._named[n]: self._named[n].accept(value) for n, value in weights.items()}
        with self._turns:
            self._wait(arrays)
            self._placed_unused |= unused
            if self._owner:
                self._followed = self._followed - weights.keys() | self._owner.holds(weights)
                for name in weights:
                    self._owner.forget_copy(name)

    def _untie(self, weights: Mapping[str, Any]) -> dict[str, Any]:
        """A `state_dict` has a tied weight under each of its names. An argument has the first."""
        known = {name: value for name, value in weights.items() if name in self._named}
        aliases = self._owner.aliases if self._owner else {}
        for name, value in weights.items():
            if name in self._named:
                continue
            if first := aliases.get(name):
                one, other = map(self._named[first].accept, (known.setdefault(first, value), value))
                if not _arrays.has_same_bits(one, other):
                    raise ValueError(f"{name} is tied to {first}, but their values differ")
                continue
            # A library does not know the other names, and a checkpoint has a copy under each.
            knows_names = self._owner or self._convention.flatten
            is_tied = _arrays.is_same_memory if knows_names else _arrays.has_same_bits
            array, others = _arrays.to_array(value), map(_arrays.to_array, known.values())
            if not any(is_tied(array, other) for other in others):
                raise ValueError(f"no argument is named {name!r}{suggest(name, self._named)}")
        return known

    def _wait(self, arrays: Mapping[Tensor, Array]) -> None:
        self._waiting |= arrays
        self._placed_sizes |= {tensor: tensor.sizes(array) for tensor, array in arrays.items()}

    def save(
        self, path: str | os.PathLike[str], *, weights: str | os.PathLike[str] | None = None
    ) -> None:
        """Writes a library for `load` and strew-run, whose arguments keep their names.

        Of a module's tensors it holds only those that a `state_dict` lacks. With `weights`, the
        others and whatever is placed go to that .safetensors file.
        """
        if self._build_library is None:
            raise _native.Error("this program was loaded from a library: copy that file")
        held = self._owner.find_constants(self._followed) if self._owner else {}
        constants = {name: self._named[name].accept(value) for name, value in held.items()}
        files: dict[Path, _files.Contents] = {}
        if weights is not None:
            _files.check_output(Path(weights), ".safetensors", [Path(path)])
            with self._turns:
                arrays = {n: each for n, each in self._read_placed().items() if n not in constants}
            files[Path(weights)] = _files.as_safetensors(arrays)
        _files.write_all({Path(path): [self._build_library(Path(path), constants)]} | files)

    def _read_placed(self) -> dict[str, Array]:
        self._follow()
        arrays = dict(self._waiting)
        for tensor in self._placed.keys() - arrays.keys():
            if self._call is None:
                raise _native.Error(f"{tensor.name} cannot be read until a call has succeeded")
            arrays[tensor] = self._call.gather(tensor, self._placed[tensor])
        return {tensor.name: arrays[tensor] for tensor in self._arguments if tensor in arrays}

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Takes the arguments that are not placed, as NumPy or DLPack arrays. Gives NumPy's."""
        return self._convention.adapt(self._call_entry)(*inputs, **named)

    def _call_entry(self, /, *inputs: Any, **named: Any) -> Any:
        values = self._bind(inputs, named)
        given = {tensor: tensor.accept(value) for tensor, value in values.items()}
        cancellation = Cancellation()

        def run() -> list[Array]:
            with self._turns:
                return self._run(values, given, cancellation)

        return self._convention.unflatten(interruptibly(run, cancellation.request))

    def _bind(self, inputs: tuple[Any, ...], named: Mapping[str, Any]) -> dict[Tensor, Any]:
        if self._owner:
            bound = self._owner.bind(inputs, named, {each.name for each in [*self._placed_sizes]})
            return {self._named[name]: value for name, value in bound.items()}
        free = [tensor for tensor in self._arguments if tensor not in self._placed_sizes]
        if self._convention.flatten:
            values = self._drop_unused(self._convention.flatten(inputs, named))
        else:
            rest = [tensor.name for tensor in free[len(inputs) :]]
            for name in named.keys() - set(rest):
                raise TypeError(f"no argument {name!r} is left to give{suggest(name, rest)}")
            values = [*inputs, *(named[name] for name in rest if name in named)]
        if len(values) != len(free):
            names = ", ".join(tensor.name for tensor in free)
            raise TypeError(f"expected {len(free)} arrays ({names}), but got {len(values)}")
        return dict(zip(free, values, strict=True))

    def _drop_unused(self, values: Sequence[Any]) -> Sequence[Any]:
        """A call may give all that is not placed, or only what the entry takes."""
        leaves: list[Tensor | str] = [*self._arguments]
        for position, name in sorted(self._convention.unused.items()):
            leaves.insert(position, name)
        placed = {*self._placed_sizes, *self._placed_unused}
        left = [leaf for leaf in leaves if leaf not in placed]
        if len(values) != len(left):
            return values
        return [value for leaf, value in zip(left, values, strict=True) if isinstance(leaf, Tensor)]

    def _follow(self) -> dict[str, Any]:
        """The module's tensors. Those that have changed now wait to be copied."""
        if not self._owner:
            return {}
        values = self._owner.values(self._followed)
        for name, value in values.items():
            tensor = self._named[name]
            # One that still waits is a view, which may have changed again.
            if tensor in self._waiting or not self._owner.is_copied(name, value):
                self._wait({tensor: tensor.accept(value)})
                self._owner.note_copy(name, value)
        return values

    def _prepare(self, given: Mapping[Tensor, Array]) -> Call:
        known = self._placed_sizes | {t: t.sizes(array) for t, array in given.items()}
        sizes = [size for tensor in self._arguments for size in known[tensor]]
        self._context = self._context or Handle("context", "create", c.byref(self._options))
        if self._call is None or self._call.sizes != sizes or self._call.is_cancelled:
            self._call = None  # Or the ranks would hold two workspaces at once.
            self._call = Call(self._context, self._handle, self._entry, self._options, sizes)
        return self._call

    def _run(
        self, values: Mapping[Tensor, Any], given: Mapping[Tensor, Array], stop: Cancellation
    ) -> list[Array]:
        owner, changed = self._owner, self._owner.changed if self._owner else ()
        held = self._follow() | {tensor.name: value for tensor, value in values.items()}
        if owner:
            owner.check(held)
        step = self._prepare(given)
        for tensor in list(self._waiting):
            self._placed[tensor] = step.scatter(tensor, self._waiting[tensor])
            del self._waiting[tensor]
        buffers = self._placed | {t: step.scatter(t, array) for t, array in given.items()}
        buffers |= {result: step.room_for(result) for result in self._results if result.alias < 0}
        if owner:
            for name in changed:  # A call that fails may leave them half written.
                owner.forget_copy(name)
        with self._kernels.running(self._options.rank_count):
            stop.run(step, list(buffers.items()))

        def gather(result: Tensor) -> Array:
            home = result if result.alias < 0 else self._arguments[result.alias]
            return step.gather(result, buffers[home])

        count = len(self._results) - len(changed)
        for name, result in zip(changed, self._results[count:], strict=True):
            if owner and name in held:
                updated = owner.update(name, held[name], gather(result))
                if name in self._followed:
                    owner.note_copy(name, updated)
        return [gather(result) for result in self._results[:count]]
