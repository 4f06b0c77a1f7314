"""Times GPT-2 through the PyTorch front end on two ranks, beside PyTorch itself on two threads."""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import strew
import torch
from transformers import AutoModelForCausalLM

from examples.gpt2 import MODEL, PLACEMENTS

# Batch and sequence.
SHAPES = [(1, 8), (1, 128), (1, 1024)]
REPEATS = 10


def median_seconds(model: Callable[[Any], Any], tokens: Any) -> float:
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        model(tokens)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> int:
    torch.set_grad_enabled(False)
    torch.set_num_threads(2)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(MODEL, use_cache=False).eval()
    failed = 0
    for shape in SHAPES:
        tokens = torch.randint(model.config.vocab_size, shape)
        program = strew.compile(model, tokens, mesh={"dp": 1, "tp": 2}, placements=PLACEMENTS)
        logits = model(tokens).logits.numpy()
        matches = np.abs(program(tokens).logits - logits).max() <= 1e-3 * np.abs(logits).max()
        failed += not matches
        ours, theirs = (1e3 * median_seconds(each, tokens) for each in (program, model))
        verdict = "ok  " if matches else "FAIL"
        print(f"{verdict}  {shape[0]}x{shape[1]}: strew {ours:.0f} ms, PyTorch {theirs:.0f} ms")
    print(f"{len(SHAPES) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
