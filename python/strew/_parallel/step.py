"""A traced graph, for one way in which its operands lie."""

import dataclasses
import enum
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from .. import _aten, _compiler, _native
from .._native import Error
from .._placements import Flags
from .._report import Report
from . import devices, layouts
from .executable import Executable, key_of
from .group import Group
from .joint import Joint
from .recorded import Recorded
from .setting import Operand, Setting

_PLAIN, _LATE, _BATCH = "strew.plain", "strew.late", "strew.batch"


class Kind(enum.Enum):
    """How a result reaches the caller."""

    WHOLE, HELD, DTENSOR = range(3)


def describe_mesh(mesh: Any) -> str:
    sizes = zip(layouts.names_of(mesh), layouts.axes_of(mesh).values(), strict=True)
    axes = (f"{name} = {size}" for name, size in sizes)
    return f"strew.mesh @mesh [{', '.join(axes)}]"


def base_request(group: Group, text: str) -> _compiler.Request:
    allows_tf32 = group.is_on_gpus and devices.allows_tf32()
    return _compiler.Request(text.encode(), "<torch>", target=group.target, allow_tf32=allows_tf32)


class Step:
    def __init__(
        self,
        recorded: Recorded,
        joint: Joint,
        operands: Sequence[Operand],
        names: Sequence[str],
        symbols: Sequence[int],
        setting: Setting,
        group: Group,
        unreduced: Mapping[int, str] | None = None,
    ) -> None:
        """`unreduced` has the shardings of the gradients that stay partial, by result."""
        self.unreduced = unreduced or {}
        # The same graph, for each way in which it leaves gradients partial.
        self.variants: dict[Any, Step] = {}
        # For each result that stands in for an output: its head, and the operands that this needs.
        self.heads = {
            result: (head, list(map(recorded.operand_number, head.weights)))
            for result, i in enumerate(joint.outputs)
            if i in joint.deferred and (head := recorded.heads[i])
        }
        self.joint, self.names, self.mesh, self.group = joint, names, setting.mesh, group
        self.examples = [recorded.outputs[i] for i in joint.outputs]
        for result, (head, _) in self.heads.items():
            self.examples[result] = head.source.meta["example_value"]
        self.stages = setting.parameters.stages if setting.parameters else None
        self.kinds = [self._kind_of(recorded, i, setting) for i in joint.outputs]
        self.pauses = bool(joint.seeded) and not self.stages
        if self.stages and [recorded.outputs[i].ndim for i in joint.seeded] not in ([], [0]):
            raise Error(
                "a pipeline runs its backward pass within the call, so the module must return a "
                "loss, and only that can be differentiated. For other results, use torch.no_grad()"
            )
        self._whole = ", ".join(["replicate"] * len(layouts.axes_of(self.mesh)))
        # Parameters that are used in another sharding, of which a copy is kept between calls.
        self.copied = {
            i: names[i]
            for i, each in enumerate(operands)
            if each.is_parameter
            and each.wanted
            and not (joint.seeded or self.stages or setting.is_example)
        }
        self.compared = [
            i for i, x in enumerate(operands) if not x.sharding and i in joint.graph.used
        ]
        if joint.graph.kernels and group.is_on_gpus:
            raise Error(f"on GPUs strew cannot run {', '.join(joint.graph.kernels)}")
        self._shapes = [
            recorded.evaluator(recorded.inputs[i].shape) for i in recorded.tensor_positions
        ]
        self._tangent_shapes = [recorded.evaluator(recorded.outputs[i].shape) for i in joint.seeded]
        self.request = self._to_request(operands, symbols, setting)
        self.key = key_of(recorded.key, joint.seeded, joint.graph.inputs, self.request.flags)
        self.executable = Executable(group, self.request, self.key, joint.graph.kernels)
        self._numbers = recorded.evaluator(
            recorded.outputs[i] for kind, i in joint.sources if kind == "number"
        )

    def tangent_shapes(self, symbols: Sequence[int]) -> list[Sequence[int]]:
        return [shape(*symbols) for shape in self._tangent_shapes]

    def _dynamic_sizes(self, symbols: Sequence[int]) -> dict[int, Sequence[int]]:
        """By argument: the shape of each that is dynamic, and the value of each integer."""
        shapes = [shape(*symbols) for shape in self._shapes]
        sizes = [*shapes, *([value] for value in symbols), [], *self.tangent_shapes(symbols)]
        types = (each.type for each in self.joint.graph.inputs)
        return {i: sizes[i] for i, kind in enumerate(types) if "?" in kind or kind == "index"}

    def report(self, symbols: Sequence[int]) -> Report:
        """Each rank can make it alone."""
        if not symbols and self.executable.report:
            return self.executable.report
        sizes = [size for some in self._dynamic_sizes(symbols).values() for size in some]
        request = dataclasses.replace(
            self.request.emitting(_native.EMIT_SPMD), reported_sizes=sizes
        )
        return _compiler.ask_cached(request).report

    def _kind_of(self, recorded: Recorded, output: int, setting: Setting) -> Kind:
        example = recorded.outputs[output]
        if not setting.parameters:
            return Kind.DTENSOR if isinstance(example, DTensor) else Kind.WHOLE
        if setting.gives_dtensors and output in recorded.direct:
            return Kind.DTENSOR
        is_number = not torch.is_tensor(example) or not example.dim()
        is_read = is_number or output in recorded.main or (self.stages and not self.joint.seeded)
        return Kind.WHOLE if is_read else Kind.HELD

    def _to_request(
        self, operands: Sequence[Operand], symbols: Sequence[int], setting: Setting
    ) -> _compiler.Request:
        joint, graph = self.joint, self.joint.graph
        arguments: dict[int, list[str]] = {i: [_PLAIN] for i in range(len(operands))}
        given = {i: each.sharding or self._whole for i, each in enumerate(operands)}
        moves = {}
        for i, each in enumerate(operands):
            if i in self.copied and each.wanted:
                given[i] = each.wanted
            elif each.wanted:
                moves[i] = f"<@mesh, [{each.wanted}]>"
        for i in self._find_batched(operands, setting) if self.stages else ():
            arguments[i].append(_BATCH)
        seed = len(operands) + len(symbols)
        given[seed] = self._whole
        for i, output in enumerate(joint.seeded, seed + 1):
            arguments[i] = [_PLAIN, _LATE]
            if self.kinds[joint.sources[output][1]] != Kind.DTENSOR:
                given[i] = self._whole
        for i, sizes in self._dynamic_sizes(symbols).items():
            typical = f"strew.typical = array<i64: {', '.join(map(str, sizes))}>"
            arguments.setdefault(i, []).append(typical)

        results: dict[int, list[str]] = {i: [_PLAIN] for i in range(len(self.kinds))}
        wanted = {i: self._whole for i, kind in enumerate(self.kinds) if kind == Kind.WHOLE}
        for i, kind in enumerate(self.kinds):
            if self.stages and kind != Kind.WHOLE:
                wanted[i] = self.stages.spell(
                    self._whole, "?" if kind == Kind.HELD else "replicate"
                )
        for i, example in enumerate(self.examples):
            if isinstance(example, DTensor) and all(map(layouts.is_known, example.placements)):
                wanted[i] = layouts.to_text(example.placements)
        for i, number in enumerate(joint.differentiated, len(self.kinds)):
            results[i] = [_LATE]
            if i in self.unreduced:
                wanted[i] = self.unreduced[i]
            elif operands[number].is_parameter:
                results[i].append(f"strew.gradient_of = {number}")
            else:
                wanted[i] = layouts.to_text(self.gradient_placements(operands[number]))
        if self.pauses:
            wanted |= {
                i: given[number] for i, number in zip(graph.aliases, graph.mutated, strict=True)
            }
        else:
            results |= graph.aliases

        text = graph.text(_aten.Marks(describe_mesh(self.mesh), arguments, results, moves))
        extras = [*(f"size{i}" for i in range(len(symbols))), "seed"]
        names = [*self.names, *extras, *(f"gradient of output {i}" for i in joint.seeded)]
        return dataclasses.replace(
            base_request(self.group, text),
            argument_names=names,
            flags=Flags(
                {f"{i}={text}": names[i] for i, text in given.items()},
                {f"{i}={text}": f"result {i}" for i, text in wanted.items()},
            ),
            hardware=setting.options.hardware,
            memory_limit=setting.options.memory_limit,
            auto=setting.options.auto,
            recompute=setting.options.recompute if joint.seeded else "auto",
            pipeline=self.stages.name if self.stages else "",
            microbatches=setting.options.microbatches,
            order=setting.options.order,
            interleave=setting.options.interleave,
        )

    def _find_batched(self, operands: Sequence[Operand], setting: Setting) -> list[int]:
        """The call's inputs whose first size is that of the first of them."""
        inputs = [
            i
            for name in setting.input_names.values()
            for i, each in enumerate(operands)
            if self.names[i] == name and each.value.ndim
        ]
        if not inputs:
            raise Error("a pipeline needs an input tensor, whose first dimension is the batch")
        return [i for i in inputs if len(operands[i].value) == len(operands[inputs[0]].value)]

    def parameter_gradients(self, operands: Sequence[Operand]) -> dict[int, Operand]:
        """By their numbers among the results."""
        numbered = enumerate(self.joint.differentiated, len(self.kinds))
        return {i: operands[number] for i, number in numbered if operands[number].is_parameter}

    def gradient_placements(self, operand: Operand) -> tuple[Any, ...]:
        if isinstance(operand.value, DTensor):
            return layouts.without_partials(operand.value.placements)
        return layouts.to_placements(self._whole)

    def arrange(
        self, results: Sequence[Any], args: Sequence[Any], symbols: Sequence[int]
    ) -> list[Any]:
        """Dynamo's outputs, given its tensor inputs."""
        numbers, outputs = iter(self._numbers(*symbols)), []
        for kind, number in self.joint.sources:
            if kind == "number":
                outputs.append(next(numbers))
            elif kind == "operand":
                outputs.append(args[number])
            else:
                is_tensor = torch.is_tensor(self.examples[number])
                outputs.append(results[number] if is_tensor else results[number].item())
        return outputs
