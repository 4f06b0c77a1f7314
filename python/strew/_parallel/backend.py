"""The back end that `torch.compile` calls."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from .. import _native
from .._native import Error
from . import layouts, setting
from .executable import ask_first_rank
from .group import Group, alone_on, group_of
from .held import Held
from .joint import Joint, trace_joint
from .recorded import Recorded
from .run import Run
from .setting import Operand, Planned, Setting
from .step import Step


def _to_operand(tensor: Any, now: Setting) -> Operand:
    known = now.parameters and now.parameters.operand_for(tensor, now)
    if known:
        return known
    if isinstance(tensor, Held):
        own = tensor.contents.made()
        value = tensor if own.dtensor is None else own.dtensor
        if own.mesh != now.mesh:
            return Operand(value, own.read(tensor.shape), None)
        return Operand(value, own.piece, None if own.is_read else layouts.to_text(own.placements))
    if not isinstance(tensor, DTensor):
        return Operand(tensor, tensor, None)
    if tensor.device_mesh != now.mesh:
        raise Error(f"a graph runs on one mesh, not on {now.mesh} and {tensor.device_mesh}")
    tensor = layouts.with_known_placements(tensor)
    return Operand(tensor, layouts.piece_of(tensor), layouts.to_text(tensor.placements))


class _Call:
    """One call of a graph."""

    def __init__(self, compiled: "_Compiled", args: Sequence[Any]) -> None:
        self.compiled, recorded = compiled, compiled.recorded
        self.tensors = [args[i] for i in recorded.tensor_positions]
        self.symbols = recorded.symbol_values(args)
        self.setting = setting.current.get() or Setting(
            next((x.device_mesh for x in self.tensors if isinstance(x, DTensor)), None)
        )
        self.group = self._find_group()
        self.operands = [_to_operand(each, self.setting) for each in self.tensors]
        kind = self.group.device.type
        self.autocast = kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind)

    def _find_group(self) -> Group:
        if self.setting.mesh is not None:
            return group_of(self.setting.mesh)
        given = [*self.tensors, *filter(torch.is_tensor, self.compiled.recorded.outputs)]
        return alone_on(next((x.device for x in given if not x.is_cpu), torch.device("cpu")))

    def _names(self) -> list[str]:
        recorded, now = self.compiled.recorded, self.setting
        return [
            (now.parameters and now.parameters.name_of(tensor))
            or now.input_names.get(id(tensor))
            or recorded.names[position]
            for tensor, position in zip(self.tensors, recorded.tensor_positions, strict=True)
        ]

    def step(self, seeded: tuple[int, ...]) -> Step:
        """That for these operands, in which those outputs get tangents."""
        now, recorded = self.setting, self.compiled.recorded
        key = (
            now.mesh,
            now.gives_dtensors,
            seeded,
            *[(x.sharding, x.wanted, x.value.dtype) for x in self.operands],
        )
        known = [] if now.is_example else self.compiled.steps.setdefault(key, [])
        for step in known:
            if all(step.joint.holds_for(*self.symbols)):
                return step
        with torch.autocast(*self.autocast):
            dtypes = [each.value.dtype for each in self.operands]
            where = self.group.device, now.path
            defers = now.options.saves_memory
            joint = trace_joint(recorded, self.symbols, seeded, *where, dtypes, defers)
        known.append(self._make_step(joint))
        return known[-1]

    def _make_step(self, joint: Joint, unreduced: Mapping[int, str] | None = None) -> Step:
        given = self.operands, self._names(), self.symbols, self.setting, self.group
        return Step(self.compiled.recorded, joint, *given, unreduced)

    def accumulating(self, step: Step) -> Step:
        """The same, or if gradients add up over several passes, one that leaves them partial."""
        parameters, report = self.setting.parameters, step.executable.report
        if not (
            parameters
            and report
            and step.pauses
            and (gradients := step.parameter_gradients(self.operands))
        ):
            return step
        if not (unreduced := parameters.accumulation.choose(report, gradients)):
            return step
        key = tuple(unreduced.items())
        if key not in step.variants:
            step.variants[key] = self._make_step(step.joint, unreduced)
        return step.variants[key]

    def plan(self, seeded: tuple[int, ...]) -> Planned:
        step = self.step(seeded)
        self.group.meet("plans a model", step.key)
        report = ask_first_rank(self.group, step.request.emitting(_native.EMIT_SPMD)).report
        listed = zip(step.names, report["arguments"], strict=False)
        return Planned({name: each["sharding"] for name, each in listed}, report)

    def run(self, step: Step, seed: int | None = None) -> Run:
        run = Run(step, self.operands, self.symbols, self.setting, seed)
        if self.setting.parameters:
            self.setting.parameters.report = functools.partial(step.report, self.symbols)
        return run


class _Differentiated(torch.autograd.Function):  # type: ignore[misc]
    """The forward pass pauses, and its workspace holds what the backward pass needs."""

    @staticmethod
    def forward(context: Any, call: _Call, step: Step, *values: Any) -> Any:
        run = call.run(step)
        results = run.forward()
        call.operands = run.before_changes()
        context.call, context.step, context.run, context.seed = call, step, run, run.seed
        # Only so that autograd notices if one is changed in place.
        context.save_for_backward(
            *(each for i, each in enumerate(values) if i not in step.joint.graph.mutated)
        )
        context.set_materialize_grads(False)
        differentiable = call.compiled.recorded.differentiable
        context.mark_non_differentiable(
            *(
                x
                for x, i in zip(results, step.joint.outputs, strict=True)
                if i not in differentiable
            )
        )
        return tuple(results)

    @staticmethod
    def backward(context: Any, *tangents: Any) -> Any:
        if torch.is_grad_enabled():
            raise Error("strew has no gradients of gradients: leave out create_graph=True")
        _ = context.saved_tensors
        call, run, context.run = context.call, context.run, None
        pairs = zip(context.step.joint.outputs, tangents, strict=True)
        given = {output: tangent for output, tangent in pairs if tangent is not None}
        seeded = tuple(given)
        if seeded and (not run or seeded != run.step.joint.seeded):
            del run  # Its workspace can serve again.
            call.compiled.seeded = seeded
            run = call.run(call.step(seeded), context.seed)
            run.forward(changes_operands=False)
        gradients = run.finish(list(given.values())) if seeded else {}
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            context.call = None
        return None, None, *map(gradients.get, range(len(call.operands)))


class _Compiled:
    def __init__(self, module: Any) -> None:
        self.recorded = Recorded(module)
        self.steps: dict[Any, list[Step]] = {}
        # The outputs that got tangents last time. If others do, the forward pass runs again.
        self.seeded = self.recorded.likely_seeded()

    def __call__(self, *args: Any) -> Any:
        call = _Call(self, args)
        if call.setting.is_example:
            trains = self.recorded.has_loss or call.setting.is_training
            raise call.plan(self.seeded if trains else ())
        step = call.step(self.seeded)
        if self.seeded:
            step = call.accumulating(step)
            results = _Differentiated.apply(call, step, *[each.value for each in call.operands])
        else:
            with torch.no_grad():
                results = call.run(step).forward()
        return step.arrange(results, call.tensors, call.symbols)


def compile_graph(module: Any, _examples: Sequence[Any]) -> Callable[..., Any]:
    """`torch.compile(backend="strew")`. It compiles at the first call, when it sees real tensors."""
    return _Compiled(module)
