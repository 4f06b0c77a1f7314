"""PyTorch's modules, as functions of their tensors and their inputs."""

import contextlib
import inspect
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree

from . import _aten
from ._native import Error
from ._program import Convention
from ._source import Source
from ._torch_inputs import Inputs, Outputs
from ._torch_state import ModuleState, Slot, first_names, read

_PLACES: dict[str, Callable[[Any], Any]] = {
    "parameters": lambda module: module._parameters,
    "buffers": lambda module: module._buffers,
    "attributes": vars,
}


def _join(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key


def _find_slots(root: Any, places: Collection[str] = _PLACES) -> dict[str, Slot]:
    modules = list(root.named_modules(remove_duplicate=False))
    holders = [(path, _PLACES[place](module)) for place in places for path, module in modules]
    return {
        _join(path, key): (holder, key)
        for path, holder in holders
        for key, value in holder.items()
        if isinstance(value, torch.Tensor) and value.layout is torch.strided
    }


def _is_lost(before: Any, after: Any) -> bool:
    """Whether this change to an attribute is the kind of state that a next call would read."""
    if type(before) in (int, float):
        return type(after) is not type(before) or after != before
    return before is None and any(map(torch.is_tensor, _pytree.tree_leaves(after)))


@contextlib.contextmanager
def _restored(root: Any, lost: set[str]) -> Iterator[None]:
    """Undoes what happens to the modules' attributes, so that no stand-in stays in them."""
    saved: list[tuple[str, Any, Any]] = []
    for path, module in root.named_modules():
        held = [vars(module), *vars(module).values()]
        saved += [(path, each, dict(each)) for each in held if isinstance(each, dict)]
        saved += [("", each, list(each)) for each in held if type(each) is list]
    try:
        yield
    finally:
        for path, container, contents in saved:
            if isinstance(container, list):
                container[:] = contents
                continue
            for key in container.keys() - contents.keys():
                del container[key]
            for key, before in contents.items():
                if (after := container.get(key, ...)) is not before:
                    container[key] = before
                    if _is_lost(before, after):
                        lost.add(_join(path, str(key)))


class _Reads(TorchFunctionMode):  # type: ignore[misc]
    """Notes the ids of what PyTorch's functions are given."""

    def __init__(self) -> None:
        super().__init__()
        self.ids: set[int] = set()

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not torch.compiler.is_dynamo_compiling():
            self.ids.update(map(id, _pytree.tree_leaves((args, kwargs))))
        return function(*args, **(kwargs or {}))


class _Function:
    """A module's call on flat tensors: its state, and then its inputs. It notes what it sees."""

    def __init__(
        self,
        module: Any,
        slots: Mapping[str, Slot],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> None:
        self._module, self._slots = module, slots
        self.first = first_names({name: read(slot) for name, slot in slots.items()})
        self.state = {name: read(slots[name]) for name in self.first.values()}
        self.inputs = Inputs(inspect.signature(module.forward), args, kwargs, slots)
        # The tensors that are neither parameters nor buffers, until they are seen to be read.
        self.unread = self.state.keys() & _find_slots(module, ["attributes"]).keys()
        self.rebound: set[str] = set()
        self.lost: set[str] = set()
        self.outputs = Outputs(None)

    def __call__(self, *flat: Any) -> list[Any]:
        state = dict(zip(self.state, flat, strict=False))
        args, kwargs = self.inputs.fill(flat[len(state) :])
        reads = _Reads()
        with _restored(self._module, self.lost):
            for name, (holder, key) in self._slots.items():
                holder[key] = state[self.first[name]]
            with reads if self.unread else contextlib.nullcontext():
                outputs = self._module(*args, **kwargs)
            after = {name: read(slot) for name, slot in self._slots.items()}
        self.outputs, results = Outputs(outputs), Outputs.tensors(outputs)
        reads.ids.update(map(id, results))
        reads.ids.update(
            id(new) for name, new in after.items() if new is not state[self.first[name]]
        )
        self.unread = {name for name in self.unread if id(state[name]) not in reads.ids}
        return self._write_rebound(state, after, results)

    def _write_rebound(
        self, state: Mapping[str, Any], after: Mapping[str, Any], results: list[Any]
    ) -> list[Any]:
        """`self.total = self.total + x` becomes a change of the argument."""
        copies = {}
        for name, new in after.items():
            first = self.first[name]
            old = state[first]
            if first in self.unread:
                continue
            if new is not after[first]:
                raise Error(f"{name} and {first} are one tensor, and forward makes them two")
            if new is old:
                continue
            if not torch.is_tensor(new) or (new.dtype, new.shape) != (old.dtype, old.shape):
                raise Error(
                    f"forward turns {name} from {_describe(old)} into {_describe(new)}, but what a "
                    "module keeps between calls must keep its type and shape"
                )
            copies[first] = new.clone()
        self.rebound = set(copies)
        # A result, or another's new value, may be a view of the old one.
        results = [each.clone() for each in results] if copies else results
        for name, new in copies.items():
            state[name].copy_(new)
        return results


def _describe(value: Any) -> str:
    return f"{value.dtype}{list(value.shape)}" if torch.is_tensor(value) else repr(value)


def name_rules(rules: Mapping[Any, str]) -> dict[str, str]:
    """An op may be given as `torch.ops` has it, as `custom_op` returns it, or by either's name."""
    return {
        str(getattr(op, "_qualname", op)).replace("::", "."): rule for op, rule in rules.items()
    }


def to_source(
    title: str,
    graph: _aten.Graph,
    find_slots: Callable[[], Mapping[str, Slot]],
    first: Mapping[str, str],
    inputs: Inputs,
    outputs: Outputs,
    rebound: Collection[str] = (),
) -> Source:
    """For a graph that takes the state, under its `first` names, and then the inputs."""
    state = list(dict.fromkeys(first.values()))
    names = [*state, *inputs.examples]
    aliases = {name: primary for name, primary in first.items() if name != primary}
    changed = [names[position] for position in graph.mutated]
    owner = ModuleState(find_slots, inputs, state, aliases, changed, rebound)
    convention = Convention(unflatten=outputs.fill, owner=owner)
    return Source(graph.text.encode(), f"<{title}>", names, convention, graph.kernels)


def export(
    module: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    dynamic_shapes: Any,
    rules: Mapping[Any, str],
) -> Source:
    # ShapesCollection and AdditionalInputs.
    if hasattr(dynamic_shapes, "dynamic_shapes"):
        dynamic_shapes = dynamic_shapes.dynamic_shapes(module, tuple(args), dict(kwargs))
    slots = _find_slots(module)
    while True:
        function = _Function(module, slots, args, kwargs)
        examples = [*function.state.values(), *function.inputs.examples.values()]
        dynamic = [*({} for _ in function.state), *function.inputs.dimensions(dynamic_shapes)]
        graph = _aten.trace(function, examples, dynamic, rules=name_rules(rules), root=module)
        if not function.unread:
            break
        # Such as the last call's attention maps, which would be arguments for nothing.
        slots = {n: slot for n, slot in slots.items() if function.first[n] not in function.unread}
    if function.lost:
        warnings.warn(
            f"forward sets {', '.join(sorted(function.lost))}, but the program does not; "
            "keep state in a buffer",
            stacklevel=4,
        )
    return to_source(
        type(module).__name__,
        graph,
        lambda: _find_slots(module),
        function.first,
        function.inputs,
        function.outputs,
        function.rebound,
    )
