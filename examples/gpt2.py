"""Shards Hugging Face's GPT-2 on a 2 x 2 mesh, checks it against PyTorch, and continues prompts.

./dev clients python examples/gpt2.py          # with Megatron's placements
./dev clients python examples/gpt2.py --auto   # with none
"""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np
import strew
import torch
from torch.distributed.tensor import Replicate, Shard
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "openai-community/gpt2"
PROMPTS = ["The capital of France is a city", "Once upon a time there was a"]
NEW_TOKENS = 9

MESH = {"dp": 2, "tp": 2}
# GPT-2's linear layers hold [inputs, outputs]. The output head shares the table of embeddings.
PLACEMENTS: dict[str, Any] = {
    "input_ids": [Shard(0), Replicate()],
    "*.wte.weight": [Replicate(), Shard(0)],
    "*.c_attn.weight": {"tp": "shard(1, groups = 3)"},  # Queries, keys and values, each by head.
    "*.c_attn.bias": {"tp": "shard(0, groups = 3)"},
    "*.c_fc.weight": [Replicate(), Shard(1)],
    "*.c_fc.bias": [Replicate(), Shard(0)],
    "*.c_proj.weight": [Replicate(), Shard(0)],
    "*": [Replicate(), Replicate()],
}


def continue_greedily(model: Callable[[Any], Any], prompts: Any) -> Any:
    """Attention is causal, so what follows a position in the fixed-size input does not matter."""
    tokens = torch.nn.functional.pad(prompts, (0, NEW_TOKENS))
    for position in range(prompts.shape[1], tokens.shape[1]):
        tokens[:, position] = torch.as_tensor(model(tokens).logits[:, position - 1]).argmax(-1)
    return tokens


def main(auto: bool) -> strew.Report:
    torch.set_grad_enabled(False)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, use_cache=False).eval()
    prompts = tokenizer(PROMPTS, return_tensors="pt").input_ids
    expected = model.generate(
        prompts, attention_mask=torch.ones_like(prompts), max_new_tokens=NEW_TOKENS, do_sample=False
    )

    program = strew.compile(
        model, expected, mesh=MESH, placements=None if auto else PLACEMENTS, auto=auto
    )
    print(program.report)

    logits = model(expected).logits.numpy()
    error = np.abs(program(expected).logits - logits).max() / np.abs(logits).max()
    print(f"The logits differ from PyTorch's by {error:.1e} of the largest.")
    tokens = continue_greedily(program, prompts)
    print(*tokenizer.batch_decode(tokens), sep="\n")
    if not (error <= 1e-3 and torch.equal(tokens, expected)):
        raise SystemExit(f"PyTorch disagrees: it continues {tokenizer.batch_decode(expected)}")
    return program.report


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--auto", action="store_true", help="let the solver choose placements")
    main(parser.parse_args().auto)
