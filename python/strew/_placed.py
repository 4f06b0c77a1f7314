"""The arguments that stay on the ranks between calls."""

from collections import UserDict
from collections.abc import Sequence

from ._ranks import Tensor
from ._stored import Stored


class Placed(UserDict[Tensor, Stored]):
    """Keeps what each call asks of them, so that a call's time does not grow with their number."""

    def __init__(self, arguments: Sequence[Tensor]) -> None:
        super().__init__()
        self.names: set[str] = set()
        # Those whose buffers the runtime has not been told of.
        self.unbound: set[Tensor] = set()
        self._free = dict.fromkeys(arguments)

    def __setitem__(self, tensor: Tensor, stored: Stored) -> None:
        self.data[tensor] = stored
        self.names.add(tensor.name)
        self.unbound.add(tensor)
        self._free.pop(tensor, None)

    @property
    def free(self) -> list[Tensor]:
        """The other arguments, in order."""
        return [*self._free]
