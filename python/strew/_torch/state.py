"""Keeps a module's tensors and the ranks' copies of them alike."""

import itertools
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from .._arrays import Array, to_array
from .._native import Error
from .inputs import Inputs
from .slots import Slot, extent
from .stamps import Stamp

_IS_TRAINING = operator.attrgetter("training")
_TABLES = operator.attrgetter("_parameters", "_buffers", "_modules")


def _to_tensor(array: Array, dtype: Any) -> Any:
    # PyTorch takes neither bf16 nor fp8 from NumPy.
    bits = array.view(f"i{array.itemsize}") if array.itemsize < 4 else array
    return torch.from_numpy(bits).view(dtype)


@dataclass
class ModuleState:
    """A module's side of its program's calls. It is a `_program.Owner`."""

    # Every tensor that the module holds now, by each of its names.
    find_slots: Callable[[], Mapping[str, Slot]]
    inputs: Inputs
    names: Sequence[str]
    aliases: Mapping[str, str]
    changed: Sequence[str]
    # Those of `changed` that `forward` assigns, and does not write to.
    rebound: Collection[str] = ()
    # The module and its submodules, by their paths.
    modules: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._were_training = [*map(_IS_TRAINING, self.modules.values())]
        self._slots = self.find_slots()
        self._parameters = self._find_parameters(self._slots)
        self._members: list[Any] = []

    @staticmethod
    def _find_parameters(slots: Mapping[str, Slot]) -> set[str]:
        return {
            name
            for name, slot in slots.items()
            if slot.is_registered and isinstance(slot.tensor, torch.nn.Parameter)
        }

    def bind(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], placed: Collection[str]
    ) -> Mapping[str, Any]:
        if [*map(_IS_TRAINING, self.modules.values())] != self._were_training:
            pairs = zip(self.modules.items(), self._were_training, strict=True)
            path, was = next((path, was) for (path, each), was in pairs if each.training != was)
            mode = "train()" if was else "eval()"
            raise Error(f"{path or 'the module'} was compiled in {mode} mode; compile it again")
        return self.inputs.bind(args, kwargs, placed)

    def _current_slots(self) -> Mapping[str, Slot]:
        """Finds them anew only if something has been assigned, since that is slow."""
        tables = itertools.chain.from_iterable(map(_TABLES, self.modules.values()))
        members = [x for table in tables if table for item in table.items() for x in item]
        if (
            members
            and len(members) == len(self._members)
            and all(map(operator.is_, members, self._members))
            and all(slot.is_registered or slot.is_current() for slot in self._slots.values())
        ):
            return self._slots
        slots = self.find_slots()
        for name in self._find_parameters(slots) - self._parameters:
            raise Error(f"the module has gained the parameter {name}; compile it again")
        # Only the modules that were compiled are watched.
        known = {*map(id, self.modules.values())}
        is_watched = all(id(x) in known for x in members if isinstance(x, torch.nn.Module))
        is_whole = all(name in slots for name in (*self.names, *self.aliases))
        self._slots, self._members = slots, members if is_watched and is_whole else []
        return slots

    def values(self, names: Collection[str]) -> dict[str, Any]:
        slots = self._current_slots()
        tensors: dict[str, Any] = {}
        for name in (*self.names, *self.aliases):
            first = self.aliases.get(name, name)
            if first not in names:
                continue
            if name not in slots:
                raise Error(f"the module has lost {name}; compile it again")
            tensor = slots[name].tensor
            if tensor.is_meta:
                raise Error(
                    f"{name} is on the meta device and has no values, so the program has only a "
                    "report and a library; give the module its weights, or place them"
                )
            tied = tensors.setdefault(first, tensor)
            if (
                tied is not tensor
                and extent(tied) != extent(tensor)
                and not torch.equal(tied, tensor)
            ):
                raise Error(f"{name} was compiled as tied to {first}, but now they differ")
        return tensors

    def has_values(self) -> bool:
        slots = self.find_slots()
        return not any(slots[name].tensor.is_meta for name in self.names)

    def find_constants(self, names: Collection[str]) -> dict[str, Any]:
        slots = self.find_slots()
        saved = {self.aliases.get(name, name) for name, slot in slots.items() if slot.is_saved}
        known = {name for name, slot in slots.items() if not slot.tensor.is_meta}
        return self.values((known & set(names)) - saved - set(self.changed))

    def holds(self, values: Mapping[str, Any]) -> set[str]:
        slots = self.find_slots()
        return {
            name
            for name, value in values.items()
            if name in self.names and name in slots and torch.is_tensor(value)
            if not value.is_meta and extent(value) == extent(slots[name].tensor)
        }

    def check(self, values: Mapping[str, Any]) -> None:
        written = [name for name in self.changed if name in values and name not in self.rebound]
        if not written:
            return
        for name in written:
            value = values[name]
            if not (
                torch.is_tensor(value) or (isinstance(value, np.ndarray) and value.flags.writeable)
            ):
                raise TypeError(f"the module changes {name}, so give a tensor or a writable array")
        arrays = {
            name: to_array(value)
            for name, value in values.items()
            if getattr(value, "is_cpu", True)
        }
        for name, other in itertools.product(written, values):
            if name in arrays and other in arrays:
                overlaps = np.shares_memory(arrays[name], arrays[other])
            else:
                overlaps = values[name] is values[other]
            if overlaps and name != other:
                raise ValueError(f"the module changes {name}, so {other} cannot share its memory")

    def stamp(self, value: Any) -> Stamp:
        return Stamp(value)

    def update(self, name: str, value: Any, new: Array) -> Any:
        if not torch.is_tensor(value):
            value[...] = new
            return value
        if name not in self.rebound:
            with torch.inference_mode(value.is_inference()), torch.no_grad():
                return value.copy_(_to_tensor(new, value.dtype))
        # Whoever kept the old tensor still sees the old values.
        tensor = _to_tensor(new, value.dtype).to(value.device)
        if isinstance(value, torch.nn.Parameter):
            tensor = torch.nn.Parameter(tensor, value.requires_grad)
        for each, slot in self.find_slots().items():
            if self.aliases.get(each, each) == name:
                slot.assign(tensor)
        return tensor
