"""What a module takes and gives: containers of tensors, and plain values that tracing fixes."""

import inspect
import os
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree

from .._arrays import Array
from .._placements import suggest

# The keys that lead to a value from the parameters of `forward`: ("pair", "a") for `pair["a"]`.
type Path = tuple[str, ...]

_PLAIN = (type(None), bool, int, float, complex, str, bytes, torch.Size)
_PLAIN_OF_TORCH = (torch.dtype, torch.device, torch.layout, torch.memory_format)
# Numbers that are known only at run time, and the types of the tensors that carry them.
SYMBOLIC = {torch.SymInt: torch.int64, torch.SymFloat: torch.float64, torch.SymBool: torch.bool}


def _is_plain(value: Any) -> bool:
    return isinstance(value, (*_PLAIN, *_PLAIN_OF_TORCH))


def _is_same(first: Any, second: Any) -> bool:
    """Stricter than `==`, since 1, 1.0 and True promote differently. NaN is NaN."""
    return first is second or (_is_plain(first) and repr(first) == repr(second))


def _check_leaves(leaves: Sequence[Any], what: str) -> None:
    for leaf in leaves:
        if not _is_plain(leaf):
            hint = "; give it use_cache=False" if "Cache" in type(leaf).__name__ else ""
            raise TypeError(
                f"the {what} of a module must be tensors, plain values or containers of them, "
                f"not {type(leaf).__name__}{hint}"
            )


class Outputs:
    """The structure that a module returns, without the values that a call computes."""

    def __init__(self, structure: Any) -> None:
        leaves, self._tree = _pytree.tree_flatten(structure)
        self._is_tensor = [torch.is_tensor(leaf) for leaf in leaves]
        self._plain = {i: leaf for i, leaf in enumerate(leaves) if not self.is_computed(leaf)}
        _check_leaves(list(self._plain.values()), "outputs")

    @staticmethod
    def is_computed(leaf: Any) -> bool:
        return isinstance(leaf, (torch.Tensor, *SYMBOLIC))

    @staticmethod
    def tensors(structure: Any) -> list[Any]:
        return [
            leaf if torch.is_tensor(leaf) else torch.scalar_tensor(leaf, dtype=SYMBOLIC[type(leaf)])
            for leaf in filter(Outputs.is_computed, _pytree.tree_leaves(structure))
        ]

    def fill(self, arrays: list[Array]) -> Any:
        rest = iter(arrays)
        return self._tree.unflatten(
            self._plain[i] if i in self._plain else next(rest) if is_tensor else next(rest).item()
            for i, is_tensor in enumerate(self._is_tensor)
        )


def _leaves(root: Path, value: Any) -> dict[Path, Any]:
    return {
        (*root, *(_pytree.keystr((key,)).strip("[].'") for key in path)): leaf
        for path, leaf in _pytree.tree_flatten_with_path(value)[0]
    }


def _by_argument(bound: inspect.BoundArguments) -> dict[Path, dict[Path, Any]]:
    """The leaves of each argument. Every keyword that `**kwargs` takes counts as an argument."""
    arguments: dict[Path, Any] = {}
    for name, value in bound.arguments.items():
        if bound.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
            arguments |= {(name, key): each for key, each in value.items()}
        else:
            arguments[name,] = value
    return {root: _leaves(root, value) for root, value in arguments.items()}


class Inputs:
    """Binds a call as `forward` would, and then matches it to the examples by paths."""

    def __init__(
        self,
        signature: inspect.Signature,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        taken_names: Collection[str],
    ) -> None:
        given = (tuple(args), dict(kwargs))
        _check_leaves(
            [leaf for leaf in _pytree.tree_leaves(given) if not torch.is_tensor(leaf)],
            "example inputs",
        )
        # Each tensor becomes an object of its own, also one that is given twice.
        self._given = _pytree.tree_map_only(
            torch.Tensor, lambda each: each.detach().requires_grad_(each.requires_grad), given
        )
        self._bound = signature.bind(*self._given[0], **self._given[1])
        self._compiled = _by_argument(self._bound)
        self._defaults: dict[Path, dict[Path, Any]] = {
            (name,): _leaves((name,), parameter.default)
            for name, parameter in signature.parameters.items()
            if parameter.default is not parameter.empty
        }
        self._names: dict[Path, str] = {}
        self.examples: dict[str, Any] = {}
        for leaves in self._compiled.values():
            for path, leaf in leaves.items():
                if torch.is_tensor(leaf):
                    name = ".".join(path)
                    while name in taken_names or name in self.examples:
                        name = f"forward.{name}"
                    self._names[path], self.examples[name] = name, leaf

    def fill(self, tensors: Sequence[Any]) -> Any:
        """The examples' args and kwargs, with other tensors."""
        others = dict(zip(map(id, self.examples.values()), tensors, strict=True))
        return _pytree.tree_map_only(torch.Tensor, lambda each: others[id(each)], self._given)

    def dimensions(self, shapes: Any) -> list[dict[int, Any]]:
        """For each example, what `shapes` says of it, in the spelling of `torch.export.export`."""
        arguments = dict(self._bound.arguments)
        if isinstance(shapes, Mapping) and self._bound.signature.parameters:
            *_, last = self._bound.signature.parameters.values()
            if last.kind is last.VAR_KEYWORD and last.name not in shapes:
                arguments |= arguments.pop(last.name, {})
        found = dict(_find_dimensions(shapes, arguments, "dynamic_shapes"))
        return [found.get(id(example), {}) for example in self.examples.values()]

    def bind(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], placed: Collection[str]
    ) -> dict[str, Any]:
        """The value of each tensor that is not placed, by name."""
        left_out = {path for path, name in self._names.items() if name in placed}
        given = self._bind_without(left_out, args, kwargs)
        values = {}
        for root, leaves in given.items():
            compiled = self._compiled.get(root, self._defaults.get(root, {root: None}))
            for path, leaf in leaves.items():
                if path in self._names and path not in left_out:
                    values[self._names[path]] = leaf
                else:
                    self._check_fixed(path, leaf, compiled, is_placed=path in left_out)
            for path in compiled.keys() - leaves.keys() - left_out:
                raise TypeError(f"the module was compiled with {'.'.join(path)}, which is missing")
        for path, name in self._names.items():
            if values.get(name) is None and path not in left_out:
                raise TypeError(f"the module was compiled with {name}, which is missing")
        for root in self._compiled.keys() & self._defaults.keys() - given.keys():
            self._warn_of_default(root)
        return values

    def _bind_without(
        self, left_out: Collection[Path], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> dict[Path, dict[Path, Any]]:
        """Positions do not count the arguments that are placed."""

        def is_placed(*root: str) -> bool:
            paths = [path for path in self._names if path[: len(root)] == root]
            return bool(paths) and all(path in left_out for path in paths)

        signature, rest = self._bound.signature, None
        kept = []
        for name, parameter in signature.parameters.items():
            if parameter.kind is parameter.VAR_POSITIONAL:
                rest = name
            elif parameter.kind is not parameter.VAR_KEYWORD and is_placed(name):
                if name in kwargs:
                    raise TypeError(f"{name} is placed, so calls leave it out")
                continue
            kept.append(parameter)
        bound = signature.replace(parameters=kept).bind_partial(*args, **kwargs)
        if rest and left_out:
            extra = list(bound.arguments.get(rest, ()))
            for index in range(len(self._bound.arguments.get(rest, ()))):
                if is_placed(rest, str(index)):
                    extra.insert(index, None)
            bound.arguments[rest] = tuple(extra)
        return _by_argument(bound)

    def _check_fixed(
        self, path: Path, leaf: Any, compiled: Mapping[Path, Any], *, is_placed: bool
    ) -> None:
        name = ".".join(path)
        # None may hold a placed value's position in a list.
        if leaf is None and any(each[: len(path)] == path for each in self._names):
            return
        if is_placed:
            raise TypeError(f"{name} is placed, so calls leave it out")
        if path in compiled and _is_same(leaf, compiled[path]):
            return
        if path in compiled and _is_plain(leaf) and _is_plain(compiled[path]):
            raise ValueError(f"the module was compiled for {name}={compiled[path]!r}, not {leaf!r}")
        names = ", ".join(self.examples) or "no tensors"
        raise TypeError(f"the module was compiled for {names}, not {name}")

    def _warn_of_default(self, root: Path) -> None:
        """A call may leave out a plain value. A default of None is no value to mistake it for."""
        compiled, default = self._compiled[root], self._defaults[root]
        if self._names.keys() & compiled.keys() or default.get(root, ...) is None:
            return
        if compiled.keys() != default.keys() or not all(
            _is_same(leaf, default[path]) for path, leaf in compiled.items()
        ):
            (name,) = root
            warnings.warn(
                f"the call leaves out {name}, which stays {self._bound.arguments[name]!r} as it was "
                "compiled, and does not take its default",
                skip_file_prefixes=(os.path.dirname(os.path.dirname(__file__)),),
            )


def _find_dimensions(shapes: Any, value: Any, where: str) -> Iterator[tuple[int, dict[int, Any]]]:
    """The id of each tensor in `value`, with its part of `shapes`."""
    if shapes is None:
        return
    if not isinstance(shapes, Mapping | list | tuple):
        raise TypeError(f"{where} must be a dictionary, a tuple or None, not {shapes!r}")
    if torch.is_tensor(value):
        yield id(value), _read_dimensions(shapes, value.shape, where)
        return
    if _is_plain(value):
        raise ValueError(f"{where} is for {value!r}, but only a tensor has dimensions")
    if isinstance(shapes, Mapping):
        names = [str(key) for key in value] if isinstance(value, Mapping) else []
        for key, each in shapes.items():
            if not names or key not in value:
                raise ValueError(f"{where}[{key!r}] is for no example{suggest(str(key), names)}")
            yield from _find_dimensions(each, value[key], f"{where}[{key!r}]")
        return
    parts = _pytree.tree_leaves(value, is_leaf=lambda each: each is not value)
    if len(parts) != len(shapes):
        raise ValueError(f"{where} has {len(shapes)} entries for {len(parts)} examples")
    for index, (each, part) in enumerate(zip(shapes, parts, strict=True)):
        yield from _find_dimensions(each, part, f"{where}[{index}]")


def _read_dimensions(given: Any, shape: Sequence[int], where: str) -> dict[int, Any]:
    if not isinstance(given, Mapping):
        if len(given) != len(shape):
            raise ValueError(f"{where} has {len(given)} entries for {len(shape)} dimensions")
        given = dict(enumerate(given))
    symbolic = {}
    for index, size in given.items():
        if not isinstance(index, int) or not -len(shape) <= index < len(shape):
            raise ValueError(f"{where} names dimension {index!r}, but there are {len(shape)}")
        if isinstance(size, str | torch.export.Dim | type(torch.export.Dim.AUTO)):
            symbolic[index % len(shape)] = size
        elif size is not None and size != shape[index]:
            raise ValueError(
                f"{where}[{index}] must be a Dim, None or {shape[index]}, not {size!r}"
            )
    return symbolic
