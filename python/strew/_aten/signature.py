"""A printed graph, which takes its attributes only when its text is asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .sizes import Value


@dataclass(frozen=True)
class Marks:
    """What a caller adds to a graph. Attributes are as in MLIR, by position."""

    # Such as a mesh.
    preamble: str = ""
    arguments: Mapping[int, Sequence[str]] = field(default_factory=dict)
    results: Mapping[int, Sequence[str]] = field(default_factory=dict)
    # The sharding to which an argument is taken before any use.
    redistributions: Mapping[int, str] = field(default_factory=dict)


def _attributes(listed: Sequence[str] | None) -> str:
    return f" {{{', '.join(listed)}}}" if listed else ""


@dataclass(frozen=True)
class Graph:
    """One public function, @main.

    It takes every input, and returns the function's results and then the new value of each input in
    `mutated`.
    """

    declarations: Sequence[str]
    inputs: Sequence[Value]
    body: Sequence[str]
    outputs: Sequence[Value]
    # What PyTorch runs for strew, by the names of the external kernels.
    kernels: Mapping[str, Any]
    # The positions of the inputs that the function changes, in rising order.
    mutated: Sequence[int]
    # Those of the tensors whose elements it reads.
    used: frozenset[int]

    @property
    def aliases(self) -> dict[int, list[str]]:
        """The attributes with which the new values are written over the old."""
        first = len(self.outputs) - len(self.mutated)
        return {first + i: [f"strew.alias = {input}"] for i, input in enumerate(self.mutated)}

    def text(self, marks: Marks) -> str:
        arguments, moves = [], []
        for position, (name, kind) in enumerate(self.inputs):
            if sharding := marks.redistributions.get(position):
                moves.append(
                    f"  {name} = strew.redistribute {name}.given to {sharding} : {kind} loc(unknown)"
                )
                name += ".given"
            attributes = _attributes(marks.arguments.get(position))
            arguments.append(f"{name}: {kind}{attributes} loc(unknown)")
        results = (x.type + _attributes(marks.results.get(i)) for i, x in enumerate(self.outputs))
        names, types = (", ".join(each[part] for each in self.outputs) for part in range(2))
        return "\n".join(
            [
                marks.preamble,
                *self.declarations,
                f"func.func @main({', '.join(arguments)}) -> ({', '.join(results)}) {{",
                *moves,
                *self.body,
                f"  return {names}{names and ' : '}{types} loc(unknown)\n}} loc(unknown)\n",
            ]
        )
