"""Where a module keeps its tensors, and how others stand in for them while it is traced."""

import contextlib
import functools
import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree

# What every module has, such as `_buffers` and its hooks.
_MACHINERY = frozenset(vars(torch.nn.Module()))
# An attribute may contain itself, or be a vocabulary that each call would go through.
_DEEPEST, _LONGEST = 4, 4096


class Slot(NamedTuple):
    """`tensor` was at `holder[keys[0]][keys[1]]...`. A holder is such as a module's `_buffers`."""

    tensor: Any
    holder: Any
    keys: tuple[Any, ...]
    # Whether it is a parameter or a buffer, and no plain attribute.
    is_registered: bool
    # Whether a `state_dict` has it.
    is_saved: bool

    def is_current(self) -> bool:
        """Whether `tensor` is still there."""
        try:
            return functools.reduce(operator.getitem, self.keys, self.holder) is self.tensor
        except (LookupError, TypeError):
            return False

    def assign(self, tensor: Any) -> None:
        _replace(self.holder, self.keys, tensor)


def _replace(container: Any, keys: tuple[Any, ...], tensor: Any) -> Any:
    if not keys:
        return tensor
    changed = list(container) if type(container) is tuple else container
    changed[keys[0]] = _replace(container[keys[0]], keys[1:], tensor)
    return tuple(changed) if type(container) is tuple else changed


def _walk(
    items: Iterable[tuple[Any, Any]], keys: tuple[Any, ...] = ()
) -> Iterator[tuple[Any, Any]]:
    """The tensors and the containers among the items and inside them, each after its keys."""
    for key, value in items:
        if isinstance(value, torch.Tensor):
            yield (*keys, key), value
        elif type(value) in (dict, list, tuple) and len(keys) < _DEEPEST and len(value) <= _LONGEST:
            yield (*keys, key), value
            inner = value.items() if type(value) is dict else enumerate(value)
            yield from _walk(inner, (*keys, key))


def _attributes(module: Any) -> list[tuple[str, Any]]:
    return [item for item in vars(module).items() if item[0] not in _MACHINERY]


def _name(path: str, *keys: Any) -> str:
    return ".".join(map(str, (path, *keys) if path else keys))


def _is_dense(value: Any) -> bool:
    is_strided = isinstance(value, torch.Tensor) and value.layout is torch.strided
    return is_strided and not value.is_quantized and not value.is_nested


def find_slots(root: Any) -> dict[str, Slot]:
    """The parameters, the buffers, and then the tensors in other attributes, by all their names."""
    modules = list(root.named_modules(remove_duplicate=False))
    registered = {
        _name(path, key): Slot(
            value,
            getattr(module, kind),
            (key,),
            is_registered=True,
            is_saved=key not in module._non_persistent_buffers_set,
        )
        for kind in ("_parameters", "_buffers")
        for path, module in modules
        for key, value in getattr(module, kind).items()
        if _is_dense(value)
    }
    return registered | {
        _name(path, *keys): Slot(value, vars(module), keys, is_registered=False, is_saved=False)
        for path, module in modules
        for keys, value in _walk(_attributes(module))
        if _is_dense(value)
    }


def extent(tensor: Any) -> object:
    """Equal for tensors that are the same elements of the same memory."""
    if tensor.is_meta or not tensor.numel():
        return id(tensor)
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def first_names(slots: Mapping[str, Slot]) -> dict[str, str]:
    """For each name, the first that its tensor goes by. Loading a file ties only their memory."""
    first: dict[object, str] = {}
    return {name: first.setdefault(extent(slot.tensor), name) for name, slot in slots.items()}


def _is_lost(before: Any, after: Any) -> bool:
    """Whether this change is to the kind of state that a next call would read."""
    if type(before) in (int, float):
        return type(after) is not type(before) or after != before
    return before is None and any(map(torch.is_tensor, _pytree.tree_leaves(after)))


def _restore(name: str, container: Any, contents: Any) -> Iterator[str]:
    """Gives the names of what is lost by that."""
    if isinstance(container, list):
        if len(container) != len(contents) or any(map(_is_lost, contents, container)):
            yield name
        container[:] = contents
        return
    for key in container.keys() - contents.keys():
        del container[key]
    for key, before in contents.items():
        if (after := container.get(key, ...)) is not before:
            container[key] = before
            if _is_lost(before, after):
                yield _name(name, key)


@contextlib.contextmanager
def restored(root: Any, lost: set[str]) -> Iterator[None]:
    """Undoes what happens to the modules' attributes, so that no stand-in stays in them."""
    containers = []
    for path, module in root.named_modules():
        containers += [(path, vars(module)), *((path, vars(module).get(k)) for k in _MACHINERY)]
        containers += [(_name(path, *keys), each) for keys, each in _walk(_attributes(module))]
    saved = [
        (name, each, each.copy()) for name, each in containers if isinstance(each, dict | list)
    ]
    try:
        yield
    finally:
        for each in saved:
            lost.update(_restore(*each))
