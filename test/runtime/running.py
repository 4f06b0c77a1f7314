"""Drives strew-run in a folder of its own."""

import os
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
STREW_RUN = str(Path(os.environ["STREW_BIN"], "strew-run").absolute())
STREW_COMPILE = str(Path(os.environ["STREW_BIN"], "strew-compile").absolute())


def placed(placements: str, more: str = "") -> str:
    """The attributes of an argument or result."""
    return f"{{strew.sharding = #strew.sharding<@mesh, [{placements}]>{more and ', ' + more}}}"


def identity(tensor: str, argument: str = "", result: str = "", mesh: str = "x = 2, y = 2") -> str:
    return f"""
        strew.mesh @mesh [{mesh}]
        func.func @main(%a: tensor<{tensor}> {argument}) -> (tensor<{tensor}> {result}) {{
          return %a : tensor<{tensor}>
        }}"""


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def compile(self, mlir: str, name: str = "program") -> str:
        (self.path / f"{name}.mlir").write_text(mlir)
        self.succeed([STREW_COMPILE, f"{name}.mlir", "-o", f"{name}.so"])
        return f"{name}.so"

    def call(self, command: list[str]) -> subprocess.CompletedProcess[str]:
        return subprocess.run(command, cwd=self.path, capture_output=True, text=True, timeout=120)

    def succeed(self, command: list[str]) -> str:
        """Returns what it said on standard error."""
        done = self.call(command)
        assert done.returncode == 0, done.stderr
        return done.stderr

    def fail(self, command: list[str]) -> str:
        """Returns the message, having checked that no file changed."""
        before = self.files()
        done = self.call(command)
        assert done.returncode == 1, done.stderr
        assert self.files() == before
        return done.stderr

    def files(self) -> dict[str, bytes]:
        return {path.name: path.read_bytes() for path in self.path.iterdir()}

    def save(self, name: str, array: Array) -> None:
        np.save(self.path / name, array)

    def load(self, name: str) -> Any:
        return np.load(self.path / name)
