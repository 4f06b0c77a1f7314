"""The processes of a device mesh, as one context of strew's."""

import ctypes as c
import datetime
import re
import time
import weakref
from collections.abc import Callable, Generator, Sequence
from typing import Any

import torch
import torch.distributed as dist

from .. import _native
from .._native import Error
from .._ranks import Handle, Memory
from .._threads import interruptibly
from . import devices

# Rank 0 may compile for longer than a collective may take. If it dies, the others hear at once.
_SECONDS_TO_COMPILE = 24 * 3600.0
_MEETING_WORDS = 4
_ALIGNMENT = 256

type _Packets = Sequence[tuple[int, Any]]


class _Lost(Exception):
    def __init__(self, peer: int, code: int) -> None:
        self.peer, self.code = peer, code


class Workspace:
    """Memory for one launch. On the CPU it is used again, since new pages are slow."""

    def __init__(self, group: "Group", size: int) -> None:
        self._spare = group.spare_memory
        if group.is_on_gpus:
            room = size + _ALIGNMENT
            self._memory: Any = torch.empty(room, dtype=torch.uint8, device=group.device)
            start = self._memory.data_ptr()
            self.address: object = c.c_void_p(start + -start % _ALIGNMENT)
            return
        self._memory = self._spare.pop() if self._spare else None
        if not self._memory or self._memory.size < size:
            # A decoder asks for a little more with each token.
            grown = self._memory.size * 9 // 8 if self._memory else 0
            self._memory = None
            self._memory = Memory(group.context, group.rank, max(size, grown))
        self.address = self._memory

    def __del__(self) -> None:
        if isinstance(getattr(self, "_memory", None), Memory):
            self._spare[:] = [max([*self._spare, self._memory], key=lambda each: each.size)]


class Group:
    """`members` are the processes' ranks in torchrun's world, in the mesh's order."""

    def __init__(self, members: Sequence[int], device: Any) -> None:
        self.members, self.size, self.device = members, len(members), device
        self.rank = members.index(dist.get_rank()) if self.size > 1 else 0
        gpu = devices.find_gpu(device)
        number, self.target = gpu or (0, "cpu")
        self.is_on_gpus = gpu is not None
        self.spare_memory: list[Memory] = []
        # The last launch, while a GPU may still be running it.
        self.running: Handle | None = None
        self._interruption: BaseException | None = None
        options = _native.ContextOptions(
            target=_native.CUDA if gpu else _native.CPU,
            rank_count=self.size,
            rank=self.rank,
            threads_per_rank=torch.get_num_threads(),
        )
        ordinal = c.c_int32(number)
        options.devices = c.addressof(ordinal)
        if self.size > 1:
            self._transport = self._connect()
            options.launch, options.communicator = _native.TRANSPORT, c.addressof(self._transport)
            options.timeout_seconds = self._timeout.total_seconds()
        self.context = self.together(lambda: Handle("context", "create", c.byref(options)))
        self._words = (c.c_int64 * _MEETING_WORDS)()
        self._all_words = (c.c_int64 * (_MEETING_WORDS * self.size))()

    def _connect(self) -> _native.Transport:
        """A group of strew's own keeps its messages apart, and has Gloo even beside NCCL."""
        world = dist.group.WORLD
        self._timeout = world._get_backend(world._device_types[0]).options._timeout
        prefix = f"strew/{self.device.type}/{hash(tuple(self.members))}"
        store = dist.PrefixStore(prefix, dist.distributed_c10d._get_default_store())
        self._gloo = dist.ProcessGroupGloo(store, self.rank, self.size, self._timeout)
        watcher = self._watch_for_signals()
        next(watcher)
        return _native.Transport(
            exchange=_native.Exchange(self._exchange_for_c), poll=_native.Poll(watcher.send)
        )

    def _watch_for_signals(self) -> Generator[int, Any]:
        """Python runs signal handlers as this resumes. A function could not catch what they raise."""
        while True:
            try:
                while True:
                    yield self._interruption is not None
            except GeneratorExit:
                raise
            except BaseException as interruption:
                self._interruption = interruption

    def _exchange(self, sends: _Packets, receives: _Packets, seconds: float) -> None:
        peer, end = -1, time.monotonic() + seconds
        try:
            works = []
            for start, packets in (self._gloo.recv, receives), (self._gloo.send, sends):
                for peer, data in packets:
                    works.append((peer, start([data], peer, 0)))
            for awaited, work in works:
                peer = awaited
                work.wait(datetime.timedelta(seconds=max(end - time.monotonic(), 0.01)))
        except RuntimeError as error:
            is_late = time.monotonic() >= end - 0.01
            raise _Lost(
                peer, _native.DEADLINE_EXCEEDED if is_late else _native.UNAVAILABLE
            ) from error

    def _exchange_for_c(self, _: Any, *given: Any) -> int:
        def borrow(packets: Any, count: int) -> _Packets:
            spans = ((x.peer, (c.c_char * x.bytes).from_address(x.data)) for x in packets[:count])
            return [(peer, torch.frombuffer(span, dtype=torch.uint8)) for peer, span in spans]

        seconds, lost = given[4:]
        try:
            self._exchange(borrow(*given[:2]), borrow(*given[2:4]), seconds)
        except _Lost as loss:
            lost[0] = loss.peer
            return loss.code
        except BaseException as interruption:  # It cannot cross the runtime.
            self._interruption = interruption
            return _native.CANCELLED
        return _native.OK

    def together[T](self, step: Callable[[], T]) -> T:
        """Takes a step of the runtime that may wait for others. Errors name torchrun's ranks."""
        try:
            return step()
        except Error as error:
            if interruption := self._interruption:
                self._interruption = None
                raise interruption from None
            renumbered = re.sub(
                r"(?<=\brank )\d+", lambda number: str(self.members[int(number[0])]), str(error)
            )
            raise Error(renumbered) from None

    def meet(self, doing: str, key: int, *words: int) -> list[list[int]]:
        """Gives the ranks' values of each word, once all have come with the same key."""
        if self.size == 1:
            return [[word] for word in words]
        self._words[: 1 + len(words)] = [key, *words]
        gather = "context_all_gather", self.context, self._words, _MEETING_WORDS, self._all_words
        self.together(lambda: _native.call(*gather))
        keys, *columns = (self._all_words[i::_MEETING_WORDS] for i in range(1 + len(words)))
        for member, other in zip(self.members, keys, strict=True):
            if other != key:
                raise Error(
                    f"rank {self.members[self.rank]} {doing}, but rank {member} does something "
                    "else or has other shapes. All ranks must make the same calls, and read the "
                    "same results. To give each rank its own rows, pass "
                    "DTensor.from_local(rows, mesh, [Shard(0), ...])"
                )
        return columns

    def from_first(self, make: Callable[[], bytes]) -> bytes:
        """What `make` gives on the first rank. If it raises there, all do."""
        if self.size == 1:
            return make()
        if self.rank:
            message = interruptibly(self._receive)
            if message[0]:
                raise Error(f"rank {self.members[0]}: {message[1:].decode()}")
            return message[1:]
        try:
            made = make()
        except BaseException as failure:
            self._send(b"\1" + (str(failure) or type(failure).__name__).encode(errors="replace"))
            raise
        self._send(b"\0" + made)
        return made

    def _trade(self, sends: _Packets, receives: _Packets) -> None:
        try:
            self._exchange(sends, receives, _SECONDS_TO_COMPILE)
        except _Lost as loss:
            raise Error(f"rank {self.members[loss.peer]} has ended, or cannot be reached") from loss

    def _send(self, message: bytes) -> None:
        data = torch.frombuffer(bytearray(message), dtype=torch.uint8)
        parts = torch.tensor([len(data)], device="cpu"), data
        self._trade([(peer, part) for peer in range(1, self.size) for part in parts], [])

    def _receive(self) -> bytes:
        size = torch.zeros(1, dtype=torch.int64, device="cpu")
        self._trade([], [(0, size)])
        data = torch.empty(int(size), dtype=torch.uint8, device="cpu")
        self._trade([], [(0, data)])
        return bytes(data.numpy())


# By the world that they belong to, which a program may destroy and make anew.
_groups: weakref.WeakKeyDictionary[Any, dict[Any, Group]] = weakref.WeakKeyDictionary()
_loners: dict[Any, Group] = {}


def group_of(mesh: Any) -> Group:
    """The first call for a set of processes is collective."""
    known = _groups.setdefault(dist.group.WORLD, {})
    if mesh not in known:
        if mesh.get_coordinate() is None:
            raise ValueError(f"rank {dist.get_rank()} is not in {mesh}")
        key = tuple(mesh.mesh.flatten().tolist()), devices.current(mesh.device_type)
        known[mesh] = known[key] = known.get(key) or Group(*key)
    return known[mesh]


def alone_on(device: Any) -> Group:
    """This process by itself, which needs no process group."""
    if device not in _loners:
        _loners[device] = Group(
            [0], devices.current(device.type) if device.index is None else device
        )
    return _loners[device]
