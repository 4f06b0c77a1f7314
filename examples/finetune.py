"""Fine-tunes a language model on a text file.

torchrun --standalone --nproc-per-node=4 finetune.py book.txt

Without torchrun it runs on one device, and prints the same losses.
"""

import argparse
import os
from pathlib import Path

import strew
import torch
import transformers
from torch.distributed.device_mesh import init_device_mesh

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", type=Path, nargs="?", default=__file__, help="by default, this script")
parser.add_argument("--model", default="distilbert/distilgpt2")
parser.add_argument("--steps", type=int, default=50)
options = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "cpu"
tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
# It comes in evaluation mode, without dropout, so that runs can be compared.
model = transformers.AutoModelForCausalLM.from_pretrained(options.model)
tokens = torch.tensor(tokenizer.encode(options.text.read_text("utf-8-sig"), verbose=False))


def batch(step: int) -> dict[str, object]:
    """Four stretches of the text, the same in every process."""
    starts = torch.randint(len(tokens), (4, 1), generator=torch.Generator().manual_seed(step))
    rows = tokens[(starts + torch.arange(64)) % len(tokens)].to(device)
    return {"input_ids": rows, "labels": rows, "use_cache": False}


if "WORLD_SIZE" in os.environ:
    mesh = init_device_mesh(device, (int(os.environ["WORLD_SIZE"]),))
    strew.parallelize(model, kwargs=batch(0), mesh=mesh, auto=True)
else:
    model.to(device)

optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)
for step in range(options.steps):
    loss = model(**batch(step)).loss
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    if os.environ.get("RANK", "0") == "0":
        print(f"step {step}: loss {loss.item():.4f}", flush=True)

if torch.distributed.is_initialized():
    torch.distributed.destroy_process_group()
