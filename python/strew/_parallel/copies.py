"""Parameters in shardings that DTensor lacks, for as long as they do not change."""

from collections.abc import Callable, Mapping
from typing import Any

from torch.distributed.tensor import DTensor

from .._torch.stamps import Stamp
from .moves import Mover


class Copies:
    def __init__(
        self, move: Mover, wanted: Mapping[str, str], find: Callable[[], Mapping[str, Any]]
    ) -> None:
        self._move, self._wanted, self._find = move, wanted, find
        self._pieces: dict[str, Any] = {}
        self._stamps: list[tuple[int, Stamp]] = []

    def __getitem__(self, name: str) -> Any:
        return self._pieces[name]

    def _originals(self) -> dict[str, Any]:
        found = self._find().items()
        return {name: x for name, x in found if name in self._wanted and isinstance(x, DTensor)}

    def _stamp(self) -> list[tuple[int, Stamp]]:
        return [(x._version, Stamp(x._local_tensor)) for x in self._originals().values()]

    def are_stale(self) -> bool:
        then, now = ([(n, stamp.marks) for n, stamp in x] for x in (self._stamps, self._stamp()))
        return then != now

    def renew(self) -> None:
        """All ranks do this together."""
        self._pieces, self._stamps = {}, []
        originals = self._originals()
        pieces = self._move(originals, self._wanted)
        self._pieces, self._stamps = dict(zip(originals, pieces, strict=True)), self._stamp()
