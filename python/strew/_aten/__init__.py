"""A function of tensors, as the functional ATen graph that `--strew-import` reads.

trace     runs the function on fake tensors, and lists its ops with their source lines
lowered   takes those apart into ops that C++ lowers, by PyTorch's decompositions and by those
          of ops, special and layers; any other op stays whole
printer   prints them, with the arithmetic of sizes from sizes
kernels   lets PyTorch run the ops that stayed whole
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .lowered import decompose
from .printer import Printer
from .sizes import Symbols
from .trace import capture, faking


@dataclass(frozen=True)
class Graph:
    # One public function, @main. It takes every example, and returns the function's results and
    # then the new value of each input in `mutated`, which it aliases.
    text: str
    # What PyTorch runs for strew, by the names of the external kernels in `text`.
    kernels: Mapping[str, Any]
    # The positions of the inputs that the function changes, in rising order.
    mutated: Sequence[int]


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
        block, mutated = capture(function, fakes, root)
        used = decompose(block)
        printer = Printer(symbols, used, rules or {})
        return Graph(printer.module(block, mutated), printer.kernels, mutated)
