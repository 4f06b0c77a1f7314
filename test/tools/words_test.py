"""Errors and reports speak of the source, by the locations that frameworks give."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

T = "tensor<64x64xf32>"
FLAGS = ["--mesh=tp=2", "--arg=x=replicate", "--result=0=replicate"]


@pytest.fixture
def tool(tmp_path):
    def call(name, text, *flags):
        (tmp_path / "p.mlir").write_text(text)
        command = [Path(os.environ["STREW_BIN"], name).absolute(), "p.mlir", *flags]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return call


def gathering(op):
    """`op` makes %y, which must be whole, of the pieces of %x."""
    return f"""strew.mesh @mesh [tp = 2]
    func.func @main(%x: {T} {{strew.sharding = #strew.sharding<@mesh, [partial(sum)]>}})
        -> ({T} {{strew.sharding = #strew.sharding<@mesh, [replicate]>}}) {{
      %y = {op}
      return %y : {T}
    }}"""


TANH = f"math.tanh %x : {T}"
FRAMES = 'callsite("f"("/src/a.py":7:2 to :9) at "<module>"("/src/a.py":20:0))'


@pytest.mark.parametrize(
    ("op", "words"),
    [
        (f'{TANH} loc("layers.0.act/tanh"("/src/m.py":12:0))', "'tanh' in layers.0.act at m.py:12"),
        (f'{TANH} loc("/tanh"("/src/m.py":12:0))', "'tanh' at m.py:12"),
        (f'{TANH} loc("act/tanh")', "'tanh' in act"),
        (f'{TANH} loc("jit(f)/transpose(jvp(mlp))/while/body/tanh"({FRAMES}))',
         "'tanh' in mlp at a.py:7"),
        (f'{TANH} loc(callsite("max" at "jit(f)/jvp()/jit(relu)"({FRAMES})))', "'relu' at a.py:7"),
        (f'{TANH} loc(callsite("in/tanh"("b.py":3:0) at "jit(f)/out/jit(g)"({FRAMES})))',
         "'tanh' in out/in at b.py:3"),
        (f'{TANH} loc("tanh"(callsite("/site-packages/flax/linear.py":1:0 at {FRAMES})))',
         "'tanh' at a.py:7"),
        (TANH, "'math.tanh' at p.mlir:4:12"),
        (f"arith.mulf %x, %x : {T}", "the multiplication at p.mlir:4:12"),
        (f"strew.matmul %x, %x : ({T}, {T}) -> {T}", "the product at p.mlir:4:12"),
    ],
)  # fmt: skip
def test_a_cause_names_the_argument_and_the_op(tool, op, words):
    table = tool("strew-compile", gathering(op), "--report=-").stdout
    assert f"argument 'x' is annotated partial(sum), but {words} needs the reduced" in table


def layers(count):
    """Each has a product, and an op that its framework runs."""
    shard = "{strew.sharding = #strew.sharding<@mesh, [shard(0)]>}"
    weights = "".join(f', %w{i}: {T} {shard} loc("layers.{i}.weight")' for i in range(count))
    body = "".join(
        f"""%p{i} = strew.matmul %h{i}, %w{i} : ({T}, {T}) -> {T}
            loc("layers.{i}/linear"("model.py":2:0))
        %h{i + 1} = func.call @fft(%p{i}) {{strew.framework_op = "aten._fft_c2c"}} : ({T}) -> {T}
            loc("layers.{i}/fft"("model.py":3:0))\n"""
        for i in range(count)
    )
    return f"""strew.mesh @mesh [tp = 2]
    func.func private @fft({T}) -> {T}
    func.func @main(%h0: {T} loc("x"){weights}) -> {T} {{ {body} return %h{count} : {T} }}"""


def test_layers_are_folded_and_framework_ops_are_listed(tool, tmp_path):
    (tmp_path / "model.py").write_text("def forward(x):\n  x = self.linear(x)\n  return fft(x)\n")
    reports = ["--report=-", "--report=r.json", "--report=r.html"]
    done = tool("strew-compile", layers(12), *FLAGS, *reports)
    assert done.stderr == (
        "model.py:3: warning: 'fft' in layers.0 is not compiled: "
        "the framework runs aten._fft_c2c on whole tensors\n    return fft(x)\n"
    )
    rows = [line.split() for line in done.stdout.splitlines()]
    assert "layers.0.weight and 11 like it" in done.stdout and len(rows) < 20
    assert "'aten._fft_c2c' in layers.0 at model.py:3 and 11 like it" in done.stdout
    assert "aten._fft_c2c" in (tmp_path / "r.html").read_text()

    report = json.loads((tmp_path / "r.json").read_text())
    counts = [int(row[6]) for row in rows if row and row[0].isdigit()]
    assert sum(counts) == len(report["collectives"]) >= 12
    assert {each["module"] for each in report["collectives"]} == {f"layers.{i}" for i in range(12)}
    assert report["ops_without_rule"] == []
    assert report["framework_ops"] == [
        {"op": "aten._fft_c2c", "module": f"layers.{i}", "location": "model.py:3"}
        for i in range(12)
    ]


def test_a_saved_plan_keeps_the_words(tool):
    plan = tool("strew-compile", layers(2), *FLAGS, "--emit=plan").stdout
    tables = [
        tool("strew-compile", *given, "--report=-").stdout
        for given in [(layers(2), *FLAGS), [plan]]
    ]
    assert "'linear' in layers.0 at model.py:2" in tables[0] and tables[0] == tables[1]


def test_a_program_without_framework_ops_says_so(tool, tmp_path):
    assert "framework" not in tool("strew-compile", gathering(TANH), "--report=-").stdout
    tool("strew-compile", gathering(TANH), "--report=r.json")
    assert json.loads((tmp_path / "r.json").read_text())["framework_ops"] == []


def test_an_error_names_the_module_and_the_line(tool):
    text = """func.func @main(%x: f32) {
      %y = arith.truncf %x : f32 to f8E3M4 loc("head/to"("gone.py":5:0))
      return
    }"""
    message = tool("strew-compile", text, "--emit=spmd").stderr
    assert message.startswith("gone.py:5: error: 'to' in head: strew cannot hold elements")


def test_a_failed_check_names_the_module_and_the_line(tool):
    text = """func.func @main(%table: tensor<1xf32> loc("wte.weight"), %i: index) -> f32 {
      %y = tensor.extract %table[%i] : tensor<1xf32> loc("wte/embedding"("model.py":5:0))
      return %y : f32
    }"""
    assert ("model.py:5: an index of 'embedding' in wte is out of range for dimension 0") in tool(
        "strew-run", text
    ).stderr


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, "-q", "-p", "no:cacheprovider", *sys.argv[1:]]))
