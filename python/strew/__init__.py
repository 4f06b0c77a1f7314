"""Shards and runs MLIR, PyTorch modules and JAX functions. See docs/clients.md."""

from ._compile import compile, load
from ._native import Error
from ._program import Piece, Program
from ._report import Report

__all__ = ["Error", "Piece", "Program", "Report", "compile", "load"]
