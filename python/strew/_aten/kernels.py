"""Lets PyTorch run an op that strew does not compile, as an external kernel."""

import threading
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree

from .._arrays import Array
from .tracing import SYMBOLIC, Call, tensors


def as_bytes(tensor: Any) -> Array:
    """The tensor's own memory if it is contiguous. NumPy lacks some of PyTorch's types."""
    flat = tensor.resolve_conj().resolve_neg().contiguous().as_strided([tensor.numel()], [1])
    data: Array = flat.view(torch.uint8).numpy()
    return data


class FrameworkOp:
    """Its operands are the op's tensors and then its symbolic numbers.

    Ranks that have the same pieces share one run of the op. So they agree even if it is random, and
    it draws what it would in PyTorch.
    """

    def __init__(self, call: Call, is_given: Sequence[bool]) -> None:
        self._op, self._is_given = call.op, is_given
        self._where = f"{call.place.file}:{call.place.line}: " if call.place.file else ""
        leaves, self._tree = _pytree.tree_flatten((list(call.args), call.kwargs))
        self._tensors = {i: x.dtype for i, x in enumerate(leaves) if isinstance(x, torch.Tensor)}
        self._numbers = [i for i, x in enumerate(leaves) if isinstance(x, SYMBOLIC)]
        self._leaves = [None if isinstance(x, (torch.Tensor, *SYMBOLIC)) else x for x in leaves]
        self._dtypes = [each.dtype for each in compress(tensors(call.result), is_given)]
        self._lock = threading.Lock()
        self.begin_call(ranks=1)

    def split(self, call: Call) -> tuple[list[Any], list[Any], list[Any]]:
        """The kernel's tensors, numbers and results."""
        leaves = _pytree.tree_leaves((list(call.args), call.kwargs))
        results = list(compress(tensors(call.result), self._is_given))
        return [leaves[i] for i in self._tensors], [leaves[i] for i in self._numbers], results

    def begin_call(self, ranks: int) -> None:
        self._ranks = ranks
        # In a loop the op runs in turns. These are by thread, by turn, and by turn and pieces.
        self._turns: Counter[int] = Counter()
        self._arrived: Counter[int] = Counter()
        self._runs: dict[int, dict[Any, Future[list[Any]]]] = {}

    def __call__(self, arguments: Sequence[Any], results: Sequence[Any]) -> None:
        pieces = tuple((each.offsets, each.data.shape) for each in arguments)
        own: Future[list[Any]] = Future()
        with self._lock:
            turn = self._turns[threading.get_ident()]
            self._turns[threading.get_ident()] += 1
            run = self._runs.setdefault(turn, {}).setdefault(pieces, own)
            self._arrived[turn] += 1
            if self._arrived[turn] == self._ranks:
                del self._runs[turn], self._arrived[turn]
        if run is own:
            try:
                own.set_result(self._run([each.data for each in arguments]))
            except BaseException as failure:
                own.set_exception(failure)
        for made, dtype, piece in zip(run.result(), self._dtypes, results, strict=True):
            if (made.dtype, made.shape) != (dtype, piece.data.shape):
                raise ValueError(
                    f"{self._where}{self._op} gave {made.dtype} {list(made.shape)}, but its fake "
                    f"implementation or its rule says {dtype} {list(piece.data.shape)}"
                )
            piece.data.reshape(-1).view(np.uint8)[:] = as_bytes(made)

    def _run(self, arrays: Sequence[Array]) -> list[Any]:
        leaves = list(self._leaves)
        for (position, dtype), array in zip(self._tensors.items(), arrays, strict=False):
            leaves[position] = torch.empty(array.shape, dtype=dtype, device="cpu")
            as_bytes(leaves[position])[:] = array.reshape(-1).view(np.uint8)
        for position, array in zip(self._numbers, arrays[len(self._tensors) :], strict=False):
            leaves[position] = array.item()
        args, kwargs = self._tree.unflatten(leaves)
        with torch.no_grad():
            return list(compress(tensors(self._op(*args, **kwargs)), self._is_given))
