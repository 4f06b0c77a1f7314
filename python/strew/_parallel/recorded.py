"""What a graph of Dynamo's takes and gives."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP
from torch.utils._sympy.printers import PythonPrinter

from .._aten.sizes import expression
from .._aten.tracing import SYMBOLIC
from .deferred import find_head
from .executable import key_of


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def note_result(tensor: Any) -> None:
    """Tells the back end that the module returns this itself, and not within a cache or the like."""


def as_function(symbols: Sequence[Any], exprs: Iterable[Any]) -> Callable[..., list[Any]]:
    """From the values of the symbols, which may be symbolic again, to those of the expressions."""
    listed = ", ".join(map(PythonPrinter().doprint, exprs))
    function: Callable[..., list[Any]]
    function = eval(f"lambda {', '.join(map(str, symbols))}: [{listed}]", dict(SYMPY_INTERP))
    return function


def _example(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, torch.fx.Node) else node


class Recorded:
    """Takes the notes on results out of the graph."""

    def __init__(self, module: Any) -> None:
        self.module, graph = module, module.graph
        noted = []
        for node in graph.find_nodes(op="call_function", target=note_result):
            noted.append(node.args[0])
            graph.erase_node(node)
        module.recompile()
        self.key = key_of(module.code)
        placeholders = graph.find_nodes(op="placeholder")
        self.names = [node.name.removeprefix("l_").strip("_") for node in placeholders]
        self.inputs = list(map(_example, placeholders))
        self.tensor_positions = [i for i, x in enumerate(self.inputs) if torch.is_tensor(x)]
        nodes = list(graph.output_node().args[0])
        self.outputs = list(map(_example, nodes))
        # An input that is changed in place and returned is the very same example.
        seen = set(map(id, self.inputs))
        self.differentiable = []
        for position, example in enumerate(self.outputs):
            if getattr(example, "requires_grad", False) and id(example) not in seen:
                self.differentiable.append(position)
            seen.add(id(example))
        # The results that a caller surely reads: the numbers, such as a loss, or else the first.
        direct = [nodes.index(node) for node in noted if node in nodes]
        self.direct = frozenset(direct)
        losses = [i for i in direct if not self.outputs[i].dim()]
        self.has_loss = any(self.outputs[i].is_floating_point() for i in losses)
        self.main = losses if self.has_loss else direct[:1]

        heads = {i: find_head(nodes[i]) for i in direct if self.has_loss}
        # The outputs that can be made later, from less.
        self.heads = {i: head for i, head in heads.items() if head}
        self._placeholders = placeholders

        # Where a call shows each symbol: an input's dimension, or with None an integer input.
        self._sources: dict[Any, tuple[int, int | None]] = {}
        for position, example in enumerate(self.inputs):
            if isinstance(example, torch.SymInt) and expression(example).is_Symbol:
                self._sources.setdefault(expression(example), (position, None))
            for dim, size in enumerate(map(expression, getattr(example, "shape", ()))):
                if size.is_Symbol:
                    self._sources[size] = position, dim
        self.symbols = list(self._sources)

    def likely_seeded(self) -> tuple[int, ...]:
        """The outputs that a backward pass is expected to start from."""
        main = [i for i in self.main if i in self.differentiable]
        return tuple(main[:1] or self.differentiable)

    def operand_number(self, placeholder: Any) -> int:
        return self.tensor_positions.index(self._placeholders.index(placeholder))

    def is_size(self, symbol: Any) -> bool:
        return self._sources[symbol][1] is not None

    def symbol_values(self, args: Sequence[Any]) -> tuple[int, ...]:
        places = self._sources.values()
        return tuple([args[i] if dim is None else args[i].shape[dim] for i, dim in places])

    def can_work_out(self, example: Any) -> bool:
        """Whether it is a number that depends on no tensor's values."""
        if not isinstance(example, SYMBOLIC):
            return not torch.is_tensor(example)
        return bool(expression(example).free_symbols <= self._sources.keys())

    def evaluator(self, numbers: Iterable[Any]) -> Callable[..., list[Any]]:
        """A function of the symbols' values."""
        return as_function(self.symbols, [n if n is None else expression(n) for n in numbers])
