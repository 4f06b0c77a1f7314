"""Shards and runs MLIR, PyTorch modules and JAX functions. See docs/pytorch.md and clients.md."""

from ._compile import compile, load
from ._kernels import Piece
from ._native import Error
from ._parallelize import clip_grad_norm_, load_weights, parallelize, report
from ._program import Program
from ._ranks import Context
from ._report import Report
from ._resident import Resident

__all__ = [
    "Context",
    "Error",
    "Piece",
    "Program",
    "Report",
    "Resident",
    "clip_grad_norm_",
    "compile",
    "load",
    "load_weights",
    "parallelize",
    "report",
]
