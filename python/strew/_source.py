"""What a front end hands to the compiler."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ._kernels import Kernel
from ._native import Error
from ._program import Convention


@dataclass(frozen=True)
class Source:
    text: bytes
    name: str = "<source>"
    # Empty if the text names them.
    argument_names: Sequence[str] = ()
    convention: Convention = field(default_factory=Convention)
    # The ops that the framework runs itself.
    kernels: Mapping[str, Kernel] = field(default_factory=dict)

    def refuse_kernels(self, runner: str) -> None:
        if self.kernels:
            raise Error(f"{runner} cannot call PyTorch, which runs {', '.join(self.kernels)} here")
