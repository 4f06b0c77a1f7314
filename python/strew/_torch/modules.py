"""PyTorch's modules, as functions of their tensors and their inputs."""

import inspect
import traceback
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree

from .. import _aten
from .._aten.printer import check_elements
from .._native import Error
from .._program import Convention
from .._source import Source
from .inputs import Inputs, Outputs
from .slots import Slot, find_slots, first_names, restored
from .state import ModuleState

_GET_DATA, _SET_DATA = torch.Tensor.data.__get__, torch.Tensor.data.__set__


class _Watch(TorchFunctionMode):  # type: ignore[misc]
    """Sees which of some tensors are read, and refuses `x.data = y`, which a trace would miss."""

    def __init__(self, unread: set[int]) -> None:
        super().__init__()
        self._unread = unread
        self._data: list[tuple[Any, Any]] = []

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return function(*args, **(kwargs or {}))
        if self._unread:
            self._unread.difference_update(map(id, _pytree.tree_leaves((args, kwargs))))
        if function == _SET_DATA:
            # `x.data += y` ends by assigning what it has changed in place.
            if any(owner is args[0] and data is args[1] for owner, data in self._data):
                return None
            frame = next(
                each for each in traceback.extract_stack()[::-1] if each.name[:7] != "__torch"
            )
            raise Error(
                f"{frame.filename}:{frame.lineno}: strew cannot follow an assignment to .data; use copy_"
            )
        result = function(*args, **(kwargs or {}))
        if function == _GET_DATA:
            self._data.append((args[0], result))
        return result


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
        self.first = first_names(slots)
        self.state = {name: slots[name].tensor for name in self.first.values()}
        self.inputs = Inputs(inspect.signature(module.forward), args, kwargs, slots)
        # The tensors that are neither parameters nor buffers, until they are seen to be read.
        self.unread = {name for name in self.state if not slots[name].is_registered}
        self.rebound: set[str] = set()
        self.lost: set[str] = set()
        self.outputs = Outputs(None)

    def __call__(self, *flat: Any) -> list[Any]:
        state = dict(zip(self.state, flat, strict=False))
        args, kwargs = self.inputs.fill(flat[len(state) :])
        for name, tensor in self.state.items():
            if isinstance(tensor, torch.nn.Parameter):
                state[name]._is_param = True  # Then it is an instance of Parameter too.
        unread = {id(state[name]) for name in self.unread}
        with restored(self._module, self.lost):
            for name, slot in self._slots.items():
                slot.assign(state[self.first[name]])
            with _Watch(unread):
                outputs = self._module(*args, **kwargs)
            now = find_slots(self._module)
        after = {name: now[name].tensor if name in now else None for name in self._slots}
        self.outputs, results = Outputs(outputs), Outputs.tensors(outputs)
        moved = [new for name, new in after.items() if new is not state[self.first[name]]]
        unread -= set(map(id, results + moved))
        self.unread = {name for name in self.unread if id(state[name]) in unread}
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
    read_slots: Callable[[], Mapping[str, Slot]],
    first: Mapping[str, str],
    inputs: Inputs,
    outputs: Outputs,
    rebound: Collection[str] = (),
    modules: Mapping[str, Any] | None = None,
) -> Source:
    """For a graph that takes the state, under its `first` names, and then the inputs."""
    state = list(dict.fromkeys(first.values()))
    names = [*state, *inputs.examples]
    aliases = {name: primary for name, primary in first.items() if name != primary}
    changed = [names[position] for position in graph.mutated]
    owner = ModuleState(read_slots, inputs, state, aliases, changed, rebound, modules or {})
    convention = Convention(unflatten=outputs.fill, owner=owner)
    return Source(
        graph.text(_aten.Marks(results=graph.aliases)).encode(),
        f"<{title}>",
        names,
        convention,
        graph.kernels,
    )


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
    slots = find_slots(module)
    while True:
        function = _Function(module, slots, args, kwargs)
        check_elements({**function.state, **function.inputs.examples})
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
        lambda: find_slots(module),
        function.first,
        function.inputs,
        function.outputs,
        function.rebound,
        dict(module.named_modules()),
    )
