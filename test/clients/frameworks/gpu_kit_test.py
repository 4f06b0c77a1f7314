"""The GPU kit's comparison with PyTorch, on the simulated device and a small block."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[3]
BUILT = ROOT / "bazel-bin/test/gpu"
SIZES = {"batch": 2, "seq": 24, "width": 64, "hidden": 96, "heads": 4, "kv_heads": 2}


def test_the_llama_block_agrees_with_pytorch_directly_and_from_a_graph(tmp_path):
    folder, log = tmp_path / "llama", tmp_path / "cudnn.log"
    folder.mkdir()
    (folder / "sizes.json").write_text(json.dumps(SIZES))
    script = [sys.executable, ROOT / "test/gpu/kit/llama_torch.py"]
    subprocess.run([*script, "trace", folder], check=True)
    for source in folder.glob("*.mlir"):
        command = [BUILT / "tools/strew-compile", source, "--target=cuda"]
        subprocess.run([*command, "-o", source.with_suffix(".so")], check=True)
    runner = tmp_path / "strew-kit"
    runner.write_text(
        f'#!/bin/sh\nLD_PRELOAD="{BUILT}/simulator/libsimulator.so" exec "{BUILT}/kit/strew-kit" "$@"\n'
    )
    runner.chmod(0o755)
    environment = {"KIT_DEVICE": "cpu", "KIT_LIBRARIES": "", "STREW_SIMULATED_CUDNN_LOG": str(log)}
    output = subprocess.check_output(
        [*script, "compare", folder, tmp_path], env=os.environ | environment, text=True
    )
    assert [line.split()[:2] for line in output.splitlines()] == [
        ["ok", "prefill:"],
        ["ok", "decode:"],
        ["ok", "training:"],
    ]
    # cuDNN is called in 20 direct launches, and in the capture of the graph.
    calls = [line.split()[0] for line in log.read_text().splitlines()]
    assert (calls.count("attention"), calls.count("attention_gradient")) == (3 * 21, 21)

    command = [
        BUILT / "tools/strew-compile",
        folder / "prefill.mlir",
        "--target=cuda",
        "--emit=gpu",
    ]
    text = subprocess.check_output(command, text=True)
    before, _, rest = text.partition("\n    } else {")
    usual = before + rest.partition("\n    }")[2]
    # As docs/gpu.md lists them.
    assert sum(map(usual.count, ["gpu.launch_func", "strew_cuda.cublas", "strew_cuda.cudnn"])) == 13
