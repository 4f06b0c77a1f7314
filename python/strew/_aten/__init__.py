"""A function of tensors, as the functional ATen graph that `--strew-import` reads.

tracing    runs the function on fake tensors, and lists its ops with their source lines. It keeps
           attention whole with attention, and may leave random numbers to draws
lowered    takes those apart into ops that C++ lowers, by PyTorch's decompositions and by those
           of ops, special, layers and pooling; any other op stays whole
printer    prints them, with the arithmetic of sizes from sizes, as a graph of signature
kernels    lets PyTorch run the ops that stayed whole
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .lowered import decompose
from .printer import Printer
from .signature import Graph, Marks
from .sizes import Symbols
from .tracing import capture, faking

__all__ = ["Captured", "Graph", "Marks", "Symbols", "faking", "trace"]


class Captured:
    """As `trace`, for a caller that is `faking` and makes its own inputs: tensors and integers."""

    def __init__(
        self,
        function: Callable[..., Sequence[Any]],
        fakes: Sequence[Any],
        symbols: Symbols,
        root: Any = None,
    ) -> None:
        self._symbols = symbols
        self._block, self._mutated = capture(function, fakes, root)
        self._used = decompose(self._block)

    def graph(self, rules: Mapping[str, str] | None = None) -> Graph:
        return Printer(self._symbols, self._used, rules or {}).graph(self._block, self._mutated)

    def graph_at(self, values: Sequence[int]) -> Graph:
        """With these numbers in place of the symbols."""
        with self._symbols.fixed(values):
            return self.graph()


def trace(
    function: Callable[..., Sequence[Any]],
    examples: Sequence[Any],
    dynamic: Sequence[Mapping[int, Any]] = (),
    rules: Mapping[str, str] | None = None,
    root: Any = None,
) -> Graph:
    """Traces `function`, from flat tensors to a flat sequence of tensors, without gradients.

    Args:
      function: It is called on fake tensors. Other tensors that it reads become constants.
      examples: Real, fake or meta tensors, of which only the types and layouts are read.
      dynamic: For each example, its symbolic dimensions, each with a name or a `torch.export.Dim`.
        Dimensions of one name are equal. A call at sizes that the trace does not hold for fails.
      rules: A `strew.rule` for ops that PyTorch runs, by names such as "mylib.rms_norm".
      root: The module in which locations give the paths of submodules.
    """
    with faking() as shapes:
        symbols = Symbols(shapes)
        fakes = [
            symbols.fake(example, dynamic[position] if position < len(dynamic) else {})
            for position, example in enumerate(examples)
        ]
        return Captured(function, fakes, symbols, root).graph(rules)
