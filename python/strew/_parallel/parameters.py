"""A parallelized module's tensors: where it keeps them, and what stands in while it runs."""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from .._native import Error
from .._report import Report
from . import devices, layouts
from .accumulation import Accumulation
from .copies import Copies
from .held import Held
from .moves import Mover
from .replaced import refuse_if_replaced
from .setting import Operand, Options, Setting
from .stages import Stages

_CALL = "_compiled_call_impl"


def make_stand_in(tensor: Any, dtype: Any, device: Any) -> Any:
    """A parameter's has one element, and that shows if code ever computes with it."""
    with torch.inference_mode(False):
        filler = math.nan if tensor.is_floating_point() else 0
        wide = torch.full((), filler, dtype=dtype, device=device).expand(tensor.shape)
        if isinstance(tensor, torch.nn.Parameter):
            return torch.nn.Parameter(wide, tensor.requires_grad)
        # A buffer may be changed in place.
        return wide if isinstance(tensor, DTensor) else wide.contiguous()


class Parameters:
    """Dynamo refuses DTensors among plain tensors, so it is shown plain ones of the whole shape."""

    def __init__(self, root: Any, mesh: Any, options: Options) -> None:
        self.mesh, self.options = mesh, options
        if options.microbatches and not options.pipeline:
            raise ValueError("microbatches needs pipeline, the name of a mesh axis")
        self.stages = Stages(mesh, options.pipeline) if options.pipeline else None
        # Each is a module's `_parameters` or `_buffers`, a key in that, and the tensor's name.
        self.slots = [
            (getattr(module, kind), key, f"{path}.{key}" if path else key)
            for kind in ("_parameters", "_buffers")
            for path, module in root.named_modules(remove_duplicate=False)
            for key in getattr(module, kind)
        ]
        # The submodules whose calls enter strew, each with its entry. Within a call they are traced
        # like any other.
        self.entered: list[tuple[Any, Any]] = []
        # By name, the shardings that the user gave to inputs, and to parameters that are stored in
        # others. While the example is planned, it has those of all parameters.
        self.wanted: dict[str, str] = {}
        self.example_report: Report | None = None
        self._start_afresh()

    def _start_afresh(self) -> None:
        # Makes that of the last call.
        self.report: Callable[[], Report] | None = None
        self.is_hidden = False
        self._lock = threading.RLock()
        self._stand_ins: dict[str, Any] = {}
        # By name: a DTensor's spec and `requires_grad` at the last call, which fix its stand-in.
        self._seen: dict[str, tuple[Any, bool]] = {}
        # By name, the sharding of a spec that has been checked.
        self._checked: dict[str, tuple[Any, str]] = {}
        # By the identity of what the module holds during a call: its name, and the real tensor.
        self._real: dict[int, tuple[str, Any]] = {}
        self._whole = ", ".join(["replicate"] * self.mesh.ndim)
        move = Mover(self.mesh, self.options.hardware)
        self.copies = Copies(move, self.wanted, self._find_real)
        self.accumulation = Accumulation(self.mesh, move)

    def __getstate__(self) -> dict[str, Any]:
        kept = "mesh", "options", "stages", "slots", "entered", "wanted", "example_report"
        return {name: vars(self)[name] for name in kept}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        vars(self).update(state)
        self._start_afresh()
        self.enter_submodules()

    def enter_submodules(self) -> None:
        """PyTorch leaves this attribute out of a module's copies."""
        for module, entry in self.entered:
            vars(module)[_CALL] = entry

    def tensors(self) -> dict[str, Any]:
        """By all their names."""
        found = {name: holder.get(key) for holder, key, name in self.slots}
        return {name: tensor for name, tensor in found.items() if tensor is not None}

    def _find_real(self) -> dict[str, Any]:
        return dict(self._real.values()) if self.is_hidden else self.tensors()

    def replace(self, replacements: Mapping[int, Any]) -> None:
        """Puts each in the places of the tensor whose identity is its key."""
        for holder, key, _ in self.slots:
            if id(holder.get(key)) in replacements:
                holder[key] = replacements[id(holder[key])]

    def _stand_in_for(self, name: str, tensor: Any) -> Any:
        known, spec = self._stand_ins.get(name), getattr(tensor, "_spec", None)
        seen_spec, required_grad = self._seen.get(name, (None, False))
        if spec is seen_spec is not None and required_grad == tensor.requires_grad:
            return known
        self._seen[name] = spec, tensor.requires_grad
        converts = isinstance(tensor, torch.nn.Parameter) and tensor.is_floating_point()
        dtype = (converts and self.options.compute_dtype) or tensor.dtype
        if known is None or (known.requires_grad, known.dtype, known.shape) != (
            tensor.requires_grad,
            dtype,
            tensor.shape,
        ):
            known = self._stand_ins[name] = make_stand_in(
                tensor, dtype, devices.current(self.mesh.device_type)
            )
        return known

    @contextlib.contextmanager
    def hidden(self, is_example: bool) -> Iterator[None]:
        with self._lock:
            shown: dict[int, Any] = {}
            swapped = []
            try:
                for holder, key, name in self.slots:
                    if (real := holder.get(key)) is None:
                        continue
                    if id(real) not in shown:
                        # Before the plan, parameters are still whole, and may lack values.
                        is_pending = is_example and (
                            real.is_meta or isinstance(real, torch.nn.Parameter)
                        )
                        hides = is_pending or isinstance(real, DTensor)
                        shown[id(real)] = self._stand_in_for(name, real) if hides else real
                        self._real[id(shown[id(real)])] = name, real
                    if (stand_in := shown[id(real)]) is not real:
                        holder[key] = stand_in
                        swapped.append((holder, key, real))
                for holder in (each.__dict__ for each, _ in self.entered):
                    swapped.append((holder, _CALL, holder.pop(_CALL, None)))
                self.is_hidden = True
                yield
            finally:
                for holder, key, real in swapped:
                    holder[key] = real
                self.is_hidden = False
                self._real = {}

    def real(self, tensor: Any) -> Any:
        return self._real.get(id(tensor), (None, tensor))[1]

    def name_of(self, tensor: Any) -> str | None:
        return self._real.get(id(tensor), (None,))[0]

    def operand_for(self, tensor: Any, now: Setting) -> Operand | None:
        """For a tensor of the module's, or an input that the user has placed."""
        if id(tensor) not in self._real:
            refuse_if_replaced(tensor, "the model keeps it outside its modules too")
            wanted = self.wanted.get(now.input_names.get(id(tensor), ""))
            return (
                Operand(tensor, tensor, None, wanted)
                if wanted and type(tensor) is torch.Tensor
                else None
            )
        name, real = self._real[id(tensor)]
        spec, text = self._checked.get(name, (None, ""))
        if type(real) is DTensor and real._spec is spec and not real._local_tensor.is_meta:
            return Operand(real, real._local_tensor, text, self.wanted.get(name), True)
        if now.is_example and isinstance(real, torch.nn.Parameter):
            open_axes = ", ".join("?" * self.mesh.ndim)
            return Operand(real, real, self.wanted.get(name, open_axes), is_parameter=True)
        if real.is_meta and not now.is_example:
            raise Error(f"{name} is on the meta device and has no values; see strew.load_weights")
        if isinstance(real, Held):
            return None
        if not isinstance(real, DTensor):
            return Operand(real, real, self._whole)
        if self.stages and (sharding := self.stages.sharding_of(real)):
            return Operand(real, real._local_tensor, sharding, self.wanted.get(name), True)
        if real._spec.mesh != self.mesh:
            raise Error(f"{name} is on {real.device_mesh}, not on the model's {self.mesh}")
        sharding = layouts.to_text(real._spec.placements)
        self._checked[name] = real._spec, sharding
        return Operand(real, real._local_tensor, sharding, self.wanted.get(name), True)
