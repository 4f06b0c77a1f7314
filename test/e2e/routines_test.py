"""Attention, convolutions and special products. On a GPU, these are strew's own kernels."""

import json
import os

import pytest

from test.conversion.harness import call
from test.e2e.routines import CASES, attention_text
from test.e2e.sharded import main


@pytest.mark.parametrize("name", CASES)
def test_results(name, monkeypatch):
    monkeypatch.setenv("STREW_SIMULATED_CUDNN_DECLINES", "1")
    CASES[name]().check()


@pytest.mark.parametrize("element", ["f32", "bf16"])
@pytest.mark.parametrize("padded", [False, True])
def test_the_memory_of_attention_and_its_gradient_is_linear(element, padded, tmp_path):
    def peak(length):
        text = attention_text(length, length, 64, True, 0, padded, True, element)
        (tmp_path / "layer.mlir").write_text(text)
        flags = [*os.environ.get("STREW_FLAGS", "").split(), f"--report={tmp_path}/report.json"]
        done = call("strew-compile", tmp_path / "layer.mlir", *flags, "--emit=spmd", "-o", "-")
        assert done.returncode == 0, done.stderr
        return json.loads((tmp_path / "report.json").read_text())["peak_bytes"]

    assert peak(16384) <= 16 * peak(1024)


if __name__ == "__main__":
    main(__file__)
