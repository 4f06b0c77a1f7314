"""One graph for a forward pass and its gradient."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._functorch import config as fake_config

from .. import _aten
from .._aten import tracing
from .._aten.draws import Draws
from .._aten.sizes import expression, memory_order
from .._progress import progress
from .recorded import Recorded, as_function
from .replay import Replay, differentiate


@dataclass(frozen=True)
class Joint:
    """The graph takes the tensors, the symbols, a seed and the tangents.

    It gives the results, the gradients, and the new values of the tensors that it changes. A tangent
    is the gradient of a result.
    """

    graph: _aten.Graph
    # For each of Dynamo's outputs: ("result", n), ("operand", n) or ("number", n).
    sources: Sequence[tuple[str, int]]
    # For each result, the first of Dynamo's outputs that it is.
    outputs: Sequence[int]
    # The outputs that get a tangent.
    seeded: Sequence[int]
    # The outputs in whose place it gives the input of their head.
    deferred: Sequence[int]
    # For each gradient, the number of its tensor.
    differentiated: Sequence[int]
    is_random: bool
    # Whether the trace is right for these values of the symbols.
    holds_for: Callable[..., list[bool]]
    # The graph with static sizes, for such values.
    graph_at: Callable[[Sequence[int]], _aten.Graph]


class _Function:
    """What `capture` traces. It notes what it sees."""

    def __init__(
        self, recorded: Recorded, seeded: Sequence[int], deferred: Sequence[int], prefix: str
    ) -> None:
        self._deferred = deferred
        self._recorded, self._seeded, self._prefix = recorded, seeded, prefix
        self.sources: list[tuple[str, int]] = []
        self.outputs: list[int] = []
        self.differentiated: list[int] = []
        self.is_random = False

    def __call__(self, *flat: Any) -> list[Any]:
        recorded = self._recorded
        count, rest = len(recorded.tensor_positions), len(flat) - len(self._seeded) - 1
        operands, symbols, seed, tangents = (
            flat[:count],
            flat[count:rest],
            flat[rest],
            flat[rest + 1 :],
        )
        given = iter(operands)
        args = [
            next(given) if torch.is_tensor(each) else recorded.evaluator([each])(*symbols)[0]
            for each in recorded.inputs
        ]
        locator = tracing.Locator.current()
        locator.draws_dropout = True
        with Draws(seed) as draws, torch.set_grad_enabled(bool(self._seeded)):
            replay = Replay(recorded.module, locator, draws, self._prefix)
            replay.garbage_collect_values = not self._deferred
            outputs = list(replay.run(*args))
            for i in self._deferred:
                outputs[i] = replay.env[recorded.heads[i].source].detach()
            self.is_random = draws.stream > 0
            leaves = [i for i, each in enumerate(operands) if each.requires_grad]
            roots = [outputs[i] for i in self._seeded]
            gradients = differentiate(roots, tangents, [operands[i] for i in leaves])
        self.differentiated = [i for i, x in zip(leaves, gradients, strict=True) if x is not None]
        return self._sort(outputs, operands) + [each for each in gradients if each is not None]

    def _sort(self, outputs: Sequence[Any], operands: Sequence[Any]) -> list[Any]:
        results: list[Any] = []
        known = {id(each): ("operand", i) for i, each in enumerate(operands)}
        for position, (output, example) in enumerate(
            zip(outputs, self._recorded.outputs, strict=True)
        ):
            if self._recorded.can_work_out(example):
                self.sources.append(("number", position))
                continue
            if id(output) not in known:
                known[id(output)] = "result", len(results)
                self.outputs.append(position)
                results.append(output if torch.is_tensor(output) else _boxed(output))
            self.sources.append(known[id(output)])
        return results


def _boxed(number: Any) -> Any:
    return torch.scalar_tensor(number, dtype=dtype_of(number))


def dtype_of(example: Any) -> Any:
    if torch.is_tensor(example):
        return example.dtype
    kinds = {torch.SymBool: torch.bool, torch.SymFloat: torch.float64}
    return kinds.get(type(example), torch.int64)


def trace_joint(
    recorded: Recorded,
    values: Sequence[int],
    seeded: Sequence[int],
    device: Any,
    prefix: str,
    dtypes: Sequence[Any],
    defers: bool = False,
) -> Joint:
    """Traces at these values of the symbols, under the caller's autocast.

    `dtypes` are those in which the tensors are stored. `defers` leaves the logits of a training
    step out.
    """
    deferred = [i for i in recorded.heads if defers and seeded and i not in seeded]
    function = _Function(recorded, seeded, deferred, prefix)
    # strew's decompositions make their indices on the CPU, wherever their operands are.
    mixes_devices = fake_config.patch(fake_tensor_prefer_device_type=device.type)
    with progress("tracing"), mixes_devices, _aten.faking() as shapes:
        symbols = _aten.Symbols(shapes)
        numbers = [
            symbols.integer(str(symbol), value, recorded.is_size(symbol) and value > 1)
            for symbol, value in zip(recorded.symbols, values, strict=True)
        ]
        own_symbols = list(map(expression, numbers))

        def fake(example: Any, dtype: Any, is_leaf: bool) -> Any:
            sizes = recorded.evaluator(example.shape)(*numbers)
            order = memory_order(example) if is_leaf else range(len(sizes))
            made = torch.empty_permuted(sizes, [*order], dtype=dtype, device=example.device)
            return made.requires_grad_(is_leaf and bool(seeded) and example.requires_grad)

        operands = [
            fake(recorded.inputs[i], dtype, is_leaf=True)
            for i, dtype in zip(recorded.tensor_positions, dtypes, strict=True)
        ]
        tangents = [
            fake(recorded.outputs[i], recorded.outputs[i].dtype, is_leaf=False) for i in seeded
        ]
        seed = torch.empty((), dtype=torch.int64, device=device)
        captured = _aten.Captured(function, [*operands, *numbers, seed, *tangents], symbols)
        graph = captured.graph()
    guards = [each.expr for each in shapes.guards if each.expr.free_symbols <= {*own_symbols}]
    return Joint(
        graph,
        function.sources,
        function.outputs,
        seeded,
        deferred,
        function.differentiated,
        function.is_random,
        as_function(own_symbols, guards),
        captured.graph_at,
    )
