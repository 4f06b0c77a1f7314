"""Deep nesting and long chains overflow no stack, even where the caller's is small."""

import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest

TOOLS = Path(os.environ["STREW_BIN"]).absolute()
STACK_BYTES = 256 << 10
DEPTH = 10_000
MAIN = "func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> { return %x : tensor<8xf32> }"


def chain(first, step):
    return "\n".join([first, *(step.format(old=n, new=n + 1) for n in range(DEPTH))]) + "\n"


def holding(attribute):
    return f"module attributes {{a.b = {attribute}}} {{ {MAIN} }}"


DEEP = {
    "signs": holding(f"affine_map<(i) -> ({'- ' * DEPTH}i)>"),
    "attributes": chain("#a0 = [1]", "#a{new} = [#a{old}]") + holding(f"#a{DEPTH}"),
    "types": chain("!a0 = f32", "!a{new} = tuple<!a{old}>") + holding(f"!a{DEPTH}"),
    "locations": chain('#a0 = loc("f":1:1)', "#a{new} = loc(callsite(#a{old} at #a0))")
    + f"{MAIN} loc(#a{DEPTH})",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def call(tool, *flags):
    def shrink():
        resource.setrlimit(resource.RLIMIT_STACK, (STACK_BYTES, STACK_BYTES))

    command = [TOOLS / tool, *flags]
    return subprocess.run(command, capture_output=True, text=True, preexec_fn=shrink, timeout=120)


@pytest.mark.parametrize("name", DEEP)
def test_text_and_bytecode(name):
    Path("deep.mlir").write_text(DEEP[name])
    for command in [
        ["strew-opt", "deep.mlir", "--emit-bytecode", "-o", "deep.mlirbc"],
        ["strew-compile", "deep.mlir", "--emit=spmd"],
        ["strew-run", "deep.mlirbc"],
    ]:
        done = call(*command)
        assert done.returncode == 0, done.stderr[:500]


def test_a_profile():
    Path("main.mlir").write_text(MAIN)
    Path("deep.json").write_text("[" * DEPTH + "]" * DEPTH)
    done = call("strew-compile", "main.mlir", "--emit=spmd", "--hardware=deep.json")
    assert done.returncode == 1 and "must be a JSON object" in done.stderr


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, "-q", "-p", "no:cacheprovider", *sys.argv[1:]]))
