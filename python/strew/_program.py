"""A compiled program, called on whole arrays."""

import ctypes as c
import os
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from . import _arrays, _dlpack, _files, _native
from ._arrays import Array
from ._calls import Call, Cancellation
from ._kernels import BoundKernels, Kernel
from ._native import ask
from ._placed import Placed
from ._placements import suggest
from ._ranks import Context, Handle, Tensor
from ._report import Report
from ._resident import Resident
from ._stored import Stored
from ._threads import interruptibly


class Stamp(Protocol):
    """A tensor as it was at one time."""

    # Equal for stamps of a tensor that has not changed.
    marks: Hashable

    def matches(self, value: Any, is_lent: bool) -> bool:
        """Whether `value` is that still. If the ranks read its own memory, its values may differ."""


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

    def stamp(self, value: Any) -> Stamp:
        """Of `value` as it is now."""


@dataclass(frozen=True)
class Convention:
    """How a framework's calls map to the entry's flat arguments and results."""

    # With none, keywords are the arguments' own names.
    flatten: Callable[[tuple[Any, ...], Mapping[str, Any]], Sequence[Any]] | None = None
    unflatten: Callable[[list[Any]], Any] = lambda flat: flat[0] if len(flat) == 1 else (*flat,)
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
        context: Context | None,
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
        self._written = {self._arguments[x.alias] for x in self._results if x.alias >= 0}
        self._sized = [x for x in self._arguments if x.is_size or _native.DYNAMIC in x.shape]
        self._made = [result for result in self._results if result.alias < 0]
        self.context = context or Context()
        self.context.admit(handle)
        if kernels and self.context.is_on_gpus:
            raise ValueError("kernels written in Python run only on the CPU")
        self._kernels = BoundKernels(kernels)
        self._kernels.bind(handle)

        self._call: Call | None = None
        self._placed = Placed(self._arguments)
        # Of the owner's tensors, as they were when the ranks got them.
        self._stamps: dict[str, Stamp] = {}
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

    @property
    def placed(self) -> dict[str, Resident]:
        """The placed arguments by name, to be read, or to be shared with another program."""
        with self.context.turns:
            self._follow()
            return {x.name: Resident(self._placed[x]) for x in self._arguments if x in self._placed}

    def place(self, weights: Mapping[str, Any]) -> None:
        """Fixes arguments by name, so that calls leave them out.

        The next call copies them to the ranks, where they stay; do not change them before it. One
        that a result aliases is updated there by each call. A `Resident` that lies as its argument
        must is shared. A module's own tensor is copied again, and then followed as before.
        """
        unused = (weights.keys() - self._named.keys()).intersection(
            self._convention.unused.values()
        )
        weights = self._untie({name: weights[name] for name in weights if name not in unused})
        stored = {
            self._named[name]: self._find_stored(self._named[name], value)
            or self._to_wait(self._named[name], value)
            for name, value in weights.items()
        }
        with self.context.turns:
            self._placed.update(stored)
            self._placed_unused |= unused
            if self._owner:
                own = self._owner.holds(weights)
                self._followed = self._followed - weights.keys() | own
                for name in own:
                    self._note_copy(name, weights[name])

    def _find_stored(self, tensor: Tensor, value: Any) -> Stored | None:
        stored = value.on_ranks() if isinstance(value, Resident) else None
        if not stored or not stored.serves(self.context, tensor):
            return None
        tensor.check(value.dtype, value.shape)
        # What a module lends must not be written.
        return None if stored.kept and tensor in self._written else stored

    def _to_wait(self, tensor: Tensor, value: Any) -> Stored:
        array = tensor.accept(value)
        stored = Stored(self.context, tensor, array.shape)
        stored.waiting = array
        return stored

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
            arrays = {n: np.asarray(each) for n, each in self.placed.items() if n not in constants}
            files[Path(weights)] = _files.as_safetensors(arrays)
        _files.write_all({Path(path): [self._build_library(Path(path), constants)]} | files)

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Takes the arguments that are not placed, as NumPy or DLPack arrays. Gives NumPy's.

        A result is a `Resident` if it aliases an argument, or if an argument was on a GPU.
        """
        return self._convention.adapt(self._call_entry)(*inputs, **named)

    def _call_entry(self, /, *inputs: Any, **named: Any) -> Any:
        values = self._bind(inputs, named)
        given = {tensor: self._accept(tensor, value) for tensor, value in values.items()}
        cancellation = Cancellation()

        def run() -> list[Any]:
            with self.context.turns:
                return self._run(values, given, cancellation)

        return self._convention.unflatten(interruptibly(run, cancellation.request))

    def _accept(self, tensor: Tensor, value: Any) -> Any:
        """An array, a value that stays on its GPU, or what is stored on the ranks already."""
        if stored := self._find_stored(tensor, value):
            return stored
        if isinstance(value, Resident) or not (
            self.context.is_on_gpus and _dlpack.is_on_gpu(value)
        ):
            return tensor.accept(value)
        lent = _dlpack.borrow(value)
        tensor.check(lent.dtype, lent.shape)
        return value

    def _bind(self, inputs: tuple[Any, ...], named: Mapping[str, Any]) -> dict[Tensor, Any]:
        if self._owner:
            bound = self._owner.bind(inputs, named, self._placed.names)
            return {self._named[name]: value for name, value in bound.items()}
        free = self._placed.free
        if self._convention.flatten:
            values = self._drop_unused(self._convention.flatten(inputs, named))
        elif not named:
            values = inputs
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
        if not self._convention.unused:
            return values
        leaves: list[Tensor | str] = [*self._arguments]
        for position, name in sorted(self._convention.unused.items()):
            leaves.insert(position, name)
        placed = {*self._placed, *self._placed_unused}
        left = [leaf for leaf in leaves if leaf not in placed]
        if len(values) != len(left):
            return values
        return [value for leaf, value in zip(left, values, strict=True) if isinstance(leaf, Tensor)]

    def _note_copy(self, name: str, value: Any) -> None:
        """The ranks have the owner's tensor as it is now, or will get it."""
        assert self._owner
        tensor = self._named[name]
        stamp = self._stamps[name] = self._owner.stamp(value)
        if tensor not in self._written:
            self._placed[tensor].kept = stamp
            self.context.copies[stamp.marks, tensor.layout_key] = self._placed[tensor]

    def _follow(self) -> dict[str, Any]:
        """The module's tensors. Those that have changed now wait to be copied."""
        if not self._owner or not self._followed:
            return {}
        values = self._owner.values(self._followed)
        for name, value in values.items():
            tensor, stamp = self._named[name], self._stamps.get(name)
            # One that still waits may be an old copy from a GPU.
            stored = self._placed[tensor] if stamp else None
            if stamp and stored and stored.waiting is None and stamp.matches(value, stored.is_lent):
                continue
            stamp = self._owner.stamp(value)
            shared = self.context.copies.get((stamp.marks, tensor.layout_key))
            if shared and shared.waiting is None and tensor not in self._written:
                self._placed[tensor], self._stamps[name] = shared, stamp
            else:
                self._placed[tensor] = self._to_wait(tensor, value)
                self._note_copy(name, value)
        return values

    def _prepare(self, given: Mapping[Tensor, Any]) -> Call:
        def readable(tensor: Tensor) -> Any:
            value = given[tensor] if tensor in given else self._placed[tensor]
            return value.gather() if tensor.is_size and isinstance(value, Stored) else value

        sizes = [size for tensor in self._sized for size in tensor.sizes(readable(tensor))]
        if self._call is None or self._call.sizes != sizes or self._call.is_cancelled:
            self._call = None  # Or the ranks would hold two workspaces at once.
            self._call = Call(self.context, self._handle, self._entry, sizes)
            self._placed.unbound.update(self._placed)
        return self._call

    def _bind_stored(self, step: Call, tensor: Tensor, stored: Stored) -> None:
        if stored.waiting is not None:
            layouts, is_followed = step.describe(tensor)[1], stored.kept is not None
            stored.scatter(layouts, stored.waiting, may_borrow=is_followed, seals=True)
        step.bind(tensor, stored)

    def _store_arguments(self, step: Call, given: Mapping[Tensor, Any]) -> dict[Tensor, Stored]:
        """Gives those that are not placed, and those that the call writes."""
        for tensor in self._placed.unbound:
            self._bind_stored(step, tensor, self._placed[tensor])
        self._placed.unbound.clear()
        buffers = {x: self._placed[x] for x in self._written if x not in given}
        for tensor, value in given.items():
            stored = buffers[tensor] = value
            if not isinstance(value, Stored):
                shape, layouts = step.describe(tensor)
                stored = buffers[tensor] = Stored(self.context, tensor, shape)
                stored.scatter(layouts, value, may_borrow=tensor not in self._written)
            self._bind_stored(step, tensor, stored)
        # Another thread may have placed one since this call was bound.
        self._placed.unbound.update(filter(self._placed.__contains__, given))
        return buffers

    def _run(
        self, values: Mapping[Tensor, Any], given: Mapping[Tensor, Any], stop: Cancellation
    ) -> list[Any]:
        owner, changed = self._owner, self._owner.changed if self._owner else ()
        held = self._follow() | {tensor.name: value for tensor, value in values.items()}
        if owner:
            owner.check(held)
        step = self._prepare(given)
        buffers = self._store_arguments(step, given)
        stays = self.context.is_on_gpus and any(map(_dlpack.is_on_gpu, values.values()))
        wholes: dict[Tensor, Array] = {}
        for result in self._made:
            shape, layouts = step.describe(result)
            buffers[result] = (
                Stored(self.context, result, shape) if stays else step.room_for(result)
            )
            if not stays:
                wholes[result] = np.empty(shape, result.local_dtype)
            buffers[result].make_room(layouts, wholes.get(result))
            step.bind(result, buffers[result])
        # A call that fails may leave them half written.
        for tensor in self._written:
            buffers[tensor].version += 1
            self._stamps.pop(tensor.name, None)
        with self._kernels.running(self.context.rank_count):
            stop.run(step)

        def home(result: Tensor) -> Stored:
            return buffers[result if result.alias < 0 else self._arguments[result.alias]]

        count = len(self._results) - len(changed)
        for name, result in zip(changed, self._results[count:], strict=True):
            if owner and name in held:
                updated = owner.update(name, held[name], home(result).gather())
                if name in self._followed:
                    self._note_copy(name, updated)
        return [
            home(result).gather(wholes[result]) if result in wholes else Resident(home(result))
            for result in self._results[:count]
        ]
