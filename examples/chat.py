"""Chats with a language model whose weights and cache are divided among processes.

torchrun --standalone --nproc-per-node=2 chat.py

It answers each line that you type, until Ctrl-D.
"""

import argparse
import os
import sys

import strew
import torch
import torch.distributed as dist
import transformers
from torch.distributed.device_mesh import init_device_mesh

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--tokens", type=int, default=100, help="the most in one answer")
options = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "cpu"
mesh = init_device_mesh(device, (int(os.environ["WORLD_SIZE"]),))
tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
example = tokenizer("Hello there", return_tensors="pt").to(device)
strew.parallelize(model, kwargs=example, mesh=mesh, auto=True)

is_first = dist.get_rank() == 0
printer = transformers.TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)
messages: list[dict[str, str]] = []
while True:
    # Only the first process reads the terminal, and all need the same prompt.
    if is_first:
        print("> ", end="", flush=True)
    line = [sys.stdin.readline() if is_first else ""]
    dist.broadcast_object_list(line)
    if not line[0]:
        break
    messages.append({"role": "user", "content": line[0].strip()})
    prompt = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt"
    )
    streamer = printer if is_first else None
    tokens = model.generate(**prompt.to(device), max_new_tokens=options.tokens, streamer=streamer)
    answer = tokenizer.decode(tokens[0, prompt.input_ids.shape[1] :], skip_special_tokens=True)
    messages.append({"role": "assistant", "content": answer})

dist.destroy_process_group()
