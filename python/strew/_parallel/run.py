"""A step's launches on torch's memory."""

import ctypes as c
import zlib
from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from .._aten.kernels import as_bytes
from .._native import Error
from . import layouts
from .deferred import Deferred
from .executable import Launch
from .group import Group
from .held import Contents, Held
from .joint import dtype_of
from .setting import Operand, Setting
from .stages import owner_in
from .step import Kind, Step


def to_buffer(piece: Any, group: Group) -> Any:
    """The piece itself, if it lies as compiled code expects."""
    is_ready = piece.is_contiguous() and not (piece.is_conj() or piece.is_neg())
    if is_ready and piece.device == group.device and not piece.data_ptr() % 16:
        return piece
    if piece.is_meta:
        raise Error("a tensor is on the meta device and has no values; see strew.load_weights")
    with torch.no_grad():
        return torch.empty(piece.shape, dtype=piece.dtype, device=group.device).copy_(piece)


def _checksum(tensor: Any) -> int:
    return zlib.crc32(as_bytes(tensor.detach().cpu()).data)


class Run:
    """A step on its operands: all of it, or its forward pass until `finish` asks for gradients."""

    def __init__(
        self,
        step: Step,
        operands: Sequence[Operand],
        symbols: tuple[int, ...],
        setting: Setting,
        seed: int | None = None,
    ) -> None:
        self.step, self.operands, self.symbols = step, operands, symbols
        self._parameters = setting.parameters
        joint, group, executable = step.joint, step.group, step.executable
        if seed is None:
            seed = int(torch.randint(2**62, (), device="cpu")) if joint.is_random else 0
        compared = step.compared if group.size > 1 else ()
        copies = setting.parameters.copies if setting.parameters and step.copied else None
        self._launch, self.seed = executable.start(
            [*[each.value.shape for each in operands], *symbols, (), *step.tangent_shapes(symbols)],
            symbols,
            [(step.names[i], _checksum(operands[i].piece)) for i in compared],
            seed,
            (copies.are_stale(), copies.renew) if copies else None,
        )
        self._pieces = [to_buffer(each.piece, group) for each in operands]
        for i, name in step.copied.items():
            self._pieces[i] = copies and copies[name]
        self._check_pieces(self._launch)
        self._numbers = (c.c_int64 * (len(symbols) + 1))(*symbols, self.seed)
        start = c.addressof(self._numbers)
        self._addresses = [each.data_ptr() for each in self._pieces]
        self._addresses += range(start, start + 8 * len(symbols) + 8, 8)
        if group.is_on_gpus:
            self._seed = torch.full((), self.seed, device=group.device)
            self._addresses[-1] = self._seed.data_ptr()

    def _check_pieces(self, launch: Launch) -> None:
        """DTensor.from_local takes any piece, and compiled code would read past a small one."""
        tensors = self.step.executable.arguments
        for operand, piece, tensor in zip(self.operands, self._pieces, tensors, strict=False):
            if isinstance(operand.value, DTensor) and piece.shape != launch.shapes(tensor)[1]:
                whole, due = map(list, launch.shapes(tensor))
                if self.step.stages and 0 in due:
                    continue
                raise ValueError(
                    f"{tensor.name} is {whole} as {tensor.sharding}, so this rank's piece must be "
                    f"{due}, not {list(piece.shape)}"
                )

    def _allocate(self, number: int, dtype: Any) -> Any:
        shape = self._launch.shapes(self.step.executable.results[number])[1]
        return torch.empty(shape, dtype=dtype, device=self.step.group.device)

    def _wrap(self, piece: Any, number: int, kind: Kind) -> Any:
        if kind == Kind.WHOLE:
            return piece
        tensor = self.step.executable.results[number]
        placements = layouts.to_placements(tensor.sharding)
        shape = self._launch.shapes(tensor)[0]
        if (stages := self.step.stages) and (owner := owner_in(tensor.sharding)) is not None:
            if kind == Kind.HELD:
                return stages.to_held(piece, owner, shape)
            return stages.to_dtensor(piece, tensor.sharding, shape)
        if number in self.step.heads:
            head, weights = self.step.heads[number]
            source = layouts.to_dtensor(piece, self.step.mesh, placements, shape)
            values = [self.operands[i].value for i in weights]
            return Deferred(head, source, values, kind == Kind.DTENSOR).to_tensor()
        if kind == Kind.HELD:
            return Held.of(Contents(piece, self.step.mesh, placements), shape)
        return layouts.to_dtensor(piece, self.step.mesh, placements, shape)

    def forward(self, changes_operands: bool = True) -> list[Any]:
        step, joint = self.step, self.step.joint
        mutated, pieces = joint.graph.mutated, self._pieces
        results = [self._allocate(i, dtype_of(each)) for i, each in enumerate(step.examples)]
        new = [pieces[i] for i in mutated]
        if step.pauses:
            # The gradient may need the old values, when the caller already has the new.
            new = list(map(torch.empty_like, new))
            for i in mutated:
                pieces[i] = pieces[i].clone()
                self._addresses[i] = pieces[i].data_ptr()
        late = [[0] * len(joint.seeded), [0] * len(joint.differentiated)]
        if step.stages:
            # A pipeline makes the gradients now, for a tangent of 1.
            self._ones = [torch.ones_like(results[joint.sources[i][1]]) for i in joint.seeded]
            self._gradients = self._allocate_gradients()
            late = [_addresses(self._ones), _addresses(self._gradients)]
        self._workspace = self._launch.take_workspace()
        self._launch.run(
            "launch_to_pause" if step.pauses else "launch",
            [*self._addresses, *late[0]],
            [*_addresses(results), *late[1], *_addresses(new)],
        )
        for i, piece in zip(mutated, new, strict=True) if changes_operands else ():
            operand = self.operands[i]
            if piece is not operand.piece:
                operand.piece.copy_(piece)
            torch._C._increment_version([operand.value])
        wrapped = [self._wrap(results[i], i, kind) for i, kind in enumerate(step.kinds)]
        if step.stages:
            self._wrap_gradients(self._gradients)
        if not step.pauses:
            self._end()
        return wrapped

    def before_changes(self) -> list[Operand]:
        """The operands with which to run a paused step again."""
        mutated = self.step.joint.graph.mutated
        return [
            each._replace(piece=self._pieces[i]) if i in mutated else each
            for i, each in enumerate(self.operands)
        ]

    def _allocate_gradients(self) -> list[Any]:
        numbered = enumerate(self.step.joint.differentiated, len(self.step.kinds))
        return [self._allocate(i, self.operands[number].piece.dtype) for i, number in numbered]

    def _wrap_gradients(self, gradients: list[Any]) -> None:
        for i, number in enumerate(self.step.joint.differentiated):
            if isinstance((operand := self.operands[number]).value, DTensor):
                gradients[i] = self._wrap(gradients[i], len(self.step.kinds) + i, Kind.DTENSOR)
            else:
                gradients[i] = gradients[i].to(operand.piece.device)

    def _scale_gradients(self, tangent: Any) -> dict[int, Any]:
        gradients, self._gradients = self._gradients, []
        if tangent.is_cuda or tangent != 1:
            for each in gradients:
                (layouts.piece_of(each) if isinstance(each, DTensor) else each).mul_(tangent)
        return dict(zip(self.step.joint.differentiated, gradients, strict=True))

    def finish(self, tangents: Sequence[Any]) -> dict[int, Any]:
        """The gradients, by the numbers of their operands."""
        step, joint, executable = self.step, self.step.joint, self.step.executable
        step.group.meet("computes gradients", hash((step.key, self.symbols, 1)))
        given = executable.arguments[len(self._addresses) :]
        pieces = [self._tangent_piece(*each) for each in zip(tangents, given, strict=True)]
        if step.stages:
            return self._scale_gradients(*pieces)
        first, gradients = len(step.kinds), self._allocate_gradients()
        self._launch.run(
            "resume",
            [*self._addresses, *_addresses(pieces)],
            [*[0] * first, *_addresses(gradients), *[0] * len(joint.graph.mutated)],
        )
        self._wrap_gradients(gradients)
        self._end()
        if self._parameters and (own := step.parameter_gradients(self.operands)):
            accumulation = self._parameters.accumulation
            accumulation.note_backward(next(iter(own.values())).value)
            for i in step.unreduced:
                name = step.names[joint.differentiated[i - first]]
                gradients[i - first] = accumulation.to_gradient(
                    name, own[i].value, gradients[i - first]
                )
        return dict(zip(joint.differentiated, gradients, strict=True))

    def _tangent_piece(self, tangent: Any, tensor: Any) -> Any:
        if isinstance(tangent, DTensor):
            placements = layouts.to_placements(tensor.sharding)
            return to_buffer(
                layouts.piece_of(tangent.redistribute(placements=placements)), self.step.group
            )
        piece = to_buffer(tangent.view(tangent.shape), self.step.group)
        (seen,) = self.step.group.meet("computes gradients", self.step.key, _checksum(piece))
        if len(set(seen)) > 1:
            raise Error(
                f"the {tensor.name} differs among the ranks, but a plain result is the whole, so "
                "all must compute the same loss from it. To give each rank its own rows, pass "
                "DTensor.from_local(rows, mesh, [Shard(0), ...]), which gives DTensors"
            )
        return piece

    def _end(self) -> None:
        self.step.executable.hand_back(self._launch)
        del self._launch, self._workspace


def _addresses(pieces: Sequence[Any]) -> list[int]:
    return [each.data_ptr() for each in pieces]
