"""Times a small Llama's training step and decoding on two processes, beside PyTorch's own ways.

./dev clients torchrun --standalone --nproc-per-node=2 -m bench.llama
"""

from functools import partial
from typing import Any

import strew
import torch
import torch.distributed as dist
import transformers
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from bench.turns import medians_in_turns

BATCH, SEQUENCE, PROMPT, NEW_TOKENS = 4, 256, 16, 32
CONFIG = transformers.LlamaConfig(
    vocab_size=8192,
    hidden_size=512,
    intermediate_size=1536,
    num_hidden_layers=4,
    num_attention_heads=8,
    num_key_value_heads=4,
)


def build() -> Any:
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(CONFIG)


def train(model: Any, optimizer: Any, tokens: Any) -> None:
    optimizer.zero_grad()
    model(input_ids=tokens, labels=tokens, use_cache=False).loss.backward()
    optimizer.step()


def main() -> None:
    mesh = init_device_mesh("cpu", (2,), mesh_dim_names=("x",))
    tokens = torch.randint(CONFIG.vocab_size, (BATCH, SEQUENCE), generator=torch.manual_seed(0))
    example = {"input_ids": tokens, "labels": tokens, "use_cache": False}
    prompt = tokens[:1, :PROMPT]
    trained, peer = strew.parallelize(build(), kwargs=example, mesh=mesh, auto=True), build()
    for part in *peer.model.layers, peer:
        fully_shard(part, mesh=mesh, reshard_after_forward=False)
    served = strew.parallelize(build().eval(), kwargs={"input_ids": prompt}, mesh=mesh, auto=True)

    def stepping(model: Any, rows: Any) -> Any:
        return partial(train, model, torch.optim.AdamW(model.parameters(), foreach=False), rows)

    def decoding(model: Any) -> Any:
        return partial(model.generate, prompt, max_new_tokens=NEW_TOKENS, do_sample=False)

    own_rows = tokens.chunk(2)[dist.get_rank()]
    steps = medians_in_turns(
        {"strew": stepping(trained, tokens), "FSDP2": stepping(peer, own_rows)}
    )
    texts = medians_in_turns({"strew": decoding(served), "one core": decoding(build().eval())})
    for job, medians, count in ("step", steps, 1), ("token", texts, NEW_TOKENS):
        for name, seconds in medians.items() if dist.get_rank() == 0 else ():
            print(f"a {job}, {name}: {1e3 * seconds / count:.1f} ms")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
